"""Read rows from a file or from the hub."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

from probebook.data.pairs import Row
from probebook.errors import ProbebookError, first_line

HUB_TIMEOUT_SECONDS = 5


def read_file(path: Path) -> Sequence[Row]:
    """A user's file. Text formats bypass `datasets`, which would turn "007" into a number."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".csv", ".tsv"):
            return _read_table(path, "\t" if suffix == ".tsv" else ",")
        if suffix in (".json", ".jsonl"):
            return _read_json(path)
    except UnicodeDecodeError as error:
        raise ProbebookError(f"{path} is not UTF-8 ({error.reason}). Save it as UTF-8.") from None
    if suffix == ".parquet":
        return _read_dataset(path)
    raise ProbebookError(f"Cannot read {path}: expected .csv, .tsv, .json, .jsonl or .parquet.")


def read_folder(folder: Path, name: str) -> Sequence[Row]:
    """A benchmark's local copy, `NAME.jsonl` or `NAME.parquet`, in the hub's columns."""
    for suffix in (".jsonl", ".parquet"):
        if (path := folder / f"{name}{suffix}").is_file():
            return _read_dataset(path)
    raise ProbebookError(f"{folder} holds neither {name}.jsonl nor {name}.parquet.")


def check_hub(hub_id: str) -> None:
    """Fail within seconds where `datasets` would retry for minutes."""
    import huggingface_hub

    if huggingface_hub.is_offline_mode():
        return
    try:
        huggingface_hub.dataset_info(hub_id, timeout=HUB_TIMEOUT_SECONDS)
    except Exception as error:  # The HTTP client's exceptions share no base with the hub's.
        raise _unreachable(hub_id, error) from None


def read_hub(hub_id: str, config: str | None, split: str) -> Sequence[Row]:
    import datasets

    check_hub(hub_id)
    try:
        return datasets.load_dataset(hub_id, config, split=split)
    except (OSError, ValueError) as error:
        raise _unreachable(hub_id, error) from None


def _unreachable(hub_id: str, error: Exception) -> ProbebookError:
    return ProbebookError(
        f"Cannot get the dataset {hub_id!r} from the Hugging Face hub ({first_line(error)}). "
        "To work from local rows, pass --data-dir FOLDER with a benchmark's name, or --data FILE."
    )


def _read_dataset(path: Path) -> Sequence[Row]:
    import datasets

    datasets.disable_progress_bars()
    read = datasets.Dataset.from_json if path.suffix == ".jsonl" else datasets.Dataset.from_parquet
    try:
        return read(str(path))
    except (datasets.exceptions.DatasetsError, ValueError, StopIteration) as error:
        raise ProbebookError(
            f"Cannot read {path}: {first_line(error.__cause__ or error)}"
        ) from None


def _read_table(path: Path, delimiter: str) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, strict=True)
        rows: list[Row] = []
        try:
            header = [name.strip() for name in next(reader, [])]
            if len(set(header)) < len(header):
                raise csv.Error(f"the header {header} repeats a name")
            for cells in filter(any, reader):
                if len(cells) != len(header):
                    raise csv.Error(f"{len(cells)} fields under a header of {len(header)}")
                rows.append(dict(zip(header, cells, strict=True)))
        except csv.Error as error:
            raise ProbebookError(f"{path}, line {reader.line_num}: {error}.") from None
    return rows


def _read_json(path: Path) -> list[Row]:
    text = path.read_text(encoding="utf-8-sig")
    is_list = text.lstrip().startswith("[")
    rows: list[Row] = []
    for offset, chunk in enumerate([text] if is_list else text.split("\n")):
        try:
            if chunk.strip():
                rows += json.loads(chunk) if is_list else [json.loads(chunk)]
        except json.JSONDecodeError as error:
            raise ProbebookError(f"{path}, line {offset + error.lineno}: {error.msg}.") from None
    if not all(isinstance(row, dict) for row in rows):
        raise ProbebookError(f"{path} must hold one JSON object per row.")
    return rows
