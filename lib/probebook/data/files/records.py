"""Formats whose values carry their columns' names: JSON, JSON Lines and Parquet."""

import json
import re
from collections.abc import Iterator
from typing import Any

from probebook.data.arrow import python_rows
from probebook.data.files.header import Columns, too_large, too_many
from probebook.data.rows import FileRow, Unreadable, find_value
from probebook.errors import ProbebookError, first_line

_GAP = re.compile(r"[\s,]*")


def json_rows(text: str, columns: Columns, max_rows: int) -> Iterator[FileRow]:
    """Objects one after another, a list of them, or an object that wraps one such list."""
    if text.count("\n{") > max_rows - text.startswith("{"):
        raise too_many(max_rows)
    # Numbers stay as they were written, so that 1.10 is not read as 1.1.
    decoder = json.JSONDecoder(
        object_pairs_hook=_object,
        parse_int=str,
        parse_float=str,
        parse_constant=lambda word: None if word == "NaN" else word,
    )
    position, line = 0, 1
    while (gap := _GAP.match(text, position)) and gap.end() < len(text):
        first, line = position == 0, line + gap[0].count("\n")
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            near = text[max(error.pos - 9, 0) : error.pos + 20]
            raise ProbebookError(
                f"line {error.lineno} is not JSON at {near!r} "
                f"({error.msg}). JSON allows no comments, and no comma before a closing bracket."
            ) from None
        except RecursionError:
            raise ProbebookError(f"line {line} is nested too deeply.") from None
        if first and isinstance(value, dict) and not text[position:].strip():
            value = _unwrapped(value, columns)
        if isinstance(value, list):
            if len(value) > max_rows:
                raise too_many(max_rows)
            yield from (_row(item, f"item {k} of the list") for k, item in enumerate(value, 1))
        else:
            yield _row(value, f"line {line}")
        line += text.count("\n", gap.end(), position)


def parquet_rows(content: bytes, max_bytes: int, max_rows: int) -> Iterator[FileRow]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if file.metadata.num_rows > max_rows or sum(g.total_byte_size for g in groups) > max_bytes:
            raise ProbebookError(
                f"it passes the limit of {max_rows:,} rows, or of {max_bytes:,} bytes unpacked."
            )
        if len(set(names := file.schema_arrow.names)) < len(names):
            raise ProbebookError(f"two of its columns have the same name: {names}.")
        count = size = 0
        for batch in file.iter_batches(256):
            if (size := size + batch.nbytes) > max_bytes:
                raise too_large(max_bytes)
            for item in python_rows(batch):
                yield _row(item, f"record {(count := count + 1)}")
    except (pyarrow.ArrowException, OSError) as error:
        raise ProbebookError(f"it is damaged Parquet ({first_line(error)}).") from None


def _object(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in entries:
        found[name] = Unreadable("is given twice") if found.get(name, value) != value else value
    return found


def _unwrapped(value: dict[str, Any], columns: Columns) -> Any:
    """One row; {"data": [rows]}; or whole columns as pandas and `datasets` write them.

    The rows are wherever the columns are.
    """
    parts, own = list(value.values()), columns.fit_of_object(value)
    fits = {
        name: columns.fit_of_object(part[0])
        for name, part in value.items()
        if isinstance(part, list) and part and isinstance(part[0], dict)
    }
    best = max([own, *fits.values()])
    lists = [name for name in fits if fits[name] == best]
    if own and own == best:
        if lists:
            raise ProbebookError(
                f"it could be one row, or the rows in {lists[0]!r}. Put the rows alone in a list."
            )
        return value
    if not best and any(find_value(value, name) for name in columns.needed + columns.instead):
        lists = []
    if len(lists) > 1:
        raise ProbebookError(f"it holds several lists of rows: {lists}. Keep one.")
    if lists:
        return value[lists[0]]
    if parts and all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        parts = [[part[key] for key in parts[0]] for part in parts]
    if parts and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
    return value


def _row(value: Any, place: str) -> FileRow:
    if not isinstance(value, dict):
        raise ProbebookError(f"{place} is not an object with named fields.")
    row = FileRow({name: v.strip() if type(v) is str else v for name, v in value.items()})
    row.place = place
    return row
