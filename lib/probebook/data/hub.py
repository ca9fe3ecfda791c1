"""Rows through `datasets`: from the hub, or from a local copy of a benchmark."""

from collections.abc import Sequence
from pathlib import Path

from probebook.data.rows import Row
from probebook.errors import ProbebookError, first_line

HUB_TIMEOUT_SECONDS = 5


def read_folder(folder: Path, name: str) -> Sequence[Row]:
    """`NAME.jsonl` or `NAME.parquet`, in the hub's columns."""
    import datasets

    datasets.disable_progress_bars()
    readers = {".jsonl": datasets.Dataset.from_json, ".parquet": datasets.Dataset.from_parquet}
    for suffix, read in readers.items():
        if (path := folder / f"{name}{suffix}").is_file():
            try:
                return read(str(path))
            except (datasets.exceptions.DatasetsError, ValueError, StopIteration) as error:
                cause = first_line(error.__cause__ or error)
                raise ProbebookError(f"Cannot read {path}: {cause}") from None
    raise ProbebookError(f"{folder} holds neither {name}.jsonl nor {name}.parquet.")


def read_hub(hub_id: str, config: str | None, split: str) -> Sequence[Row]:
    import huggingface_hub

    try:
        if not huggingface_hub.is_offline_mode():  # `datasets` would try again for minutes.
            huggingface_hub.dataset_info(hub_id, timeout=HUB_TIMEOUT_SECONDS)
        import datasets

        return datasets.load_dataset(hub_id, config, split=split)
    except Exception as error:  # The HTTP client's exceptions share no base with the hub's.
        raise ProbebookError(
            f"Cannot get the dataset {hub_id!r} from the Hugging Face hub ({first_line(error)}). "
            "For local rows, pass --data-dir FOLDER with a benchmark's name, or --data FILE."
        ) from None
