"""Rows through `datasets`: from the hub, or from a local copy of a benchmark."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probebook.data.arrow import python_rows
from probebook.data.rows import Row, find_column
from probebook.errors import ProbebookError, first_line

HUB_TIMEOUT_SECONDS = 5


class HubRows(Sequence[Row]):
    """A data set's rows. A value that cannot be decoded matters only if its column is used."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        try:
            return self._dataset[index]
        except IndexError:
            raise
        except Exception:  # Dates, images and sounds each fail in their own way.
            return python_rows(self._dataset.with_format("arrow")[index])[0]

    def label_names(self, column: str) -> tuple[str, ...]:
        """What the data set calls its labels 0, 1, …, if it says."""
        features = getattr(self._dataset, "features", {})
        return tuple(getattr(features.get(find_column(features, column)), "names", ()))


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
    """From the cache of `datasets` alone, if the hub does not answer at once."""
    import datasets
    import huggingface_hub

    offline, unreachable = datasets.config.HF_HUB_OFFLINE, None
    try:
        if not huggingface_hub.is_offline_mode():  # `datasets` would try again for minutes.
            huggingface_hub.dataset_info(hub_id, timeout=HUB_TIMEOUT_SECONDS)
    except Exception as error:  # The HTTP client's exceptions share no base with the hub's.
        datasets.config.HF_HUB_OFFLINE, unreachable = True, first_line(error)
    try:
        return datasets.load_dataset(hub_id, config, split=split)
    except Exception as error:
        raise ProbebookError(_failure(hub_id, error, unreachable)) from None
    finally:
        datasets.config.HF_HUB_OFFLINE = offline


def _failure(hub_id: str, error: Exception, unreachable: str | None) -> str:
    cause = f"Cannot get the dataset {hub_id!r} from the Hugging Face hub"
    cause += f" ({unreachable or first_line(error)})."
    if subsets := re.search(r"(available configs|Available|in the cache): (.+)", str(error)):
        if subsets[1] == "in the cache":
            return f"{cause} The cache holds only these, for --subset: {subsets[2]}."
        return f"The dataset {hub_id!r} needs --subset with one of {subsets[2]}."
    if str(error).startswith("Unknown split"):
        return f"The dataset {hub_id!r} needs another --split: {first_line(error)}"
    return (
        f"{cause} For local rows, pass --data-dir FOLDER with a benchmark's name, or --data FILE."
    )
