"""Read rows with `datasets`: from the hub, or from a local copy of a benchmark."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probebook.errors import ProbebookError, first_line
from probebook_app.data.rows import Row, arrow_rows, find_column

HUB_TIMEOUT_SECONDS = 5


class HubRows(Sequence[Row]):
    """The rows of a `datasets.Dataset`, each decoded when it is asked for."""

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
            return arrow_rows(self._dataset.with_format("arrow")[index])[0]

    def label_names(self, column: str) -> tuple[str, ...]:
        """Return what the data set calls its labels 0, 1, …, if it says."""
        features = getattr(self._dataset, "features", {})
        feature = features.get(find_column(features, column))
        return tuple(getattr(feature, "names", ()))

    def name_labels(self, column: str) -> None:
        """Put the classes' names in the place of their numbers. −1 becomes a blank."""
        names = dict(enumerate(self.label_names(column)))
        column = find_column(self._dataset.features, column) or column
        labels = [names.get(number, "") for number in self._dataset[column][:]]
        self._dataset = self._dataset.remove_columns(column).add_column(column, labels)


def read_folder(folder: Path, name: str) -> Sequence[Row]:
    """Read a benchmark from `NAME.jsonl` or `NAME.parquet`, which has the hub's columns."""
    import datasets

    datasets.disable_progress_bars()
    readers = {".jsonl": datasets.Dataset.from_json, ".parquet": datasets.Dataset.from_parquet}
    for suffix, read in readers.items():
        path = folder / f"{name}{suffix}"
        if path.is_file():
            try:
                return read(str(path))
            except (datasets.exceptions.DatasetsError, ValueError, StopIteration) as error:
                cause = first_line(error.__cause__ or error)
                raise ProbebookError(f"Cannot read {path}: {cause}") from None
    raise ProbebookError(f"{folder} holds neither {name}.jsonl nor {name}.parquet.")


def read_hub(hub_id: str, config: str | None, split: str) -> Sequence[Row]:
    """Load a hub data set, or only look in the cache if the hub does not answer at once."""
    import datasets
    import huggingface_hub

    was_offline = datasets.config.HF_HUB_OFFLINE
    unreachable = None
    try:
        if not huggingface_hub.is_offline_mode():  # `datasets` would try again for minutes.
            huggingface_hub.dataset_info(hub_id, timeout=HUB_TIMEOUT_SECONDS)
    except Exception as error:  # The HTTP client's exceptions share no base with the hub's.
        datasets.config.HF_HUB_OFFLINE = True
        unreachable = first_line(error)
    try:
        return datasets.load_dataset(hub_id, config, split=split)
    except Exception as error:
        raise ProbebookError(_explain_failure(hub_id, error, unreachable)) from None
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline


def _explain_failure(hub_id: str, error: Exception, unreachable: str | None) -> str:
    """Say why a data set did not load, and which flag would help."""
    cause = f"Cannot get the dataset {hub_id!r} from the Hugging Face hub"
    cause += f" ({unreachable or first_line(error)})."
    subsets = re.search(r"(available configs|Available|in the cache): (.+)", str(error))
    if subsets:
        if subsets[1] == "in the cache":
            return f"{cause} The cache holds only these, for --subset: {subsets[2]}."
        return f"The dataset {hub_id!r} needs --subset with one of {subsets[2]}."
    if str(error).startswith("Unknown split"):
        return f"The dataset {hub_id!r} needs another --split: {first_line(error)}"
    return (
        f"{cause} For local rows, pass --data-dir FOLDER with a benchmark's name, or --data FILE."
    )
