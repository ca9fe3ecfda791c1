"""Read the rows of a user's file: CSV, TSV, xlsx, JSON, JSON Lines or Parquet.

Values stay as they were written. That rules out `datasets`, which turns "007" into 7. The formats
that have a header row are in `spreadsheets`.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import charset_normalizer

from probebook.errors import ProbebookError, first_line, notify
from probebook_app.data.rows import (
    Columns,
    FileRow,
    Numeral,
    Unreadable,
    arrow_rows,
    count_characters,
    find_value,
    over_limit,
    stripped,
)
from probebook_app.data.spreadsheets import FENCE, delimited_rows, workbook_rows

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_ROW_CHARACTERS = 4_000_000

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_START_OF_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_BETWEEN_JSON_VALUES = re.compile(r"[\s,]*")


def read_file(
    path: Path, columns: Columns, encoding: str | None, sheet: str | None
) -> list[FileRow]:
    """Read all the rows of a file, or raise an error that names it."""
    rows: list[FileRow] = []
    try:
        if path.stat().st_size > MAX_BYTES:
            raise over_limit(MAX_BYTES, "bytes")
        for row in _rows_in(path, columns, encoding, sheet):
            if len(rows) == MAX_ROWS:
                raise over_limit(MAX_ROWS, "rows")
            if count_characters(row) > MAX_ROW_CHARACTERS:
                raise ProbebookError(
                    f"{row.place} passes the limit of {MAX_ROW_CHARACTERS:,} characters."
                )
            rows.append(row)
    except ProbebookError as error:
        raise ProbebookError(f"Cannot read {path}: {error}") from None
    return rows


def _rows_in(
    path: Path, columns: Columns, encoding: str | None, sheet: str | None
) -> Iterator[FileRow]:
    """Choose the format by the file's first bytes, so that a wrong suffix does no harm."""
    content = path.read_bytes()
    if content.startswith(b"PK\x03\x04"):  # A zip archive, as every .xlsx is.
        return workbook_rows(content, columns, sheet, MAX_BYTES)
    if content.startswith(b"PAR1"):
        return _parquet_rows(content)
    text = _decode(content, encoding)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip("\x1a\x00")  # DOS's end-of-file mark, and padding.
    # Files that were concatenated each bring a byte-order mark.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n")
    suffix = path.suffix.lower()
    unfenced = FENCE.sub("", text)  # No line of JSON is a fence, though one in a CSV field may be.
    if "json" in suffix or _START_OF_JSON.match(unfenced):
        return _json_rows(unfenced, columns)
    return delimited_rows(text, columns, suffix, MAX_ROWS)


def _decode(content: bytes, encoding: str | None) -> str:
    """Turn bytes into text, in the encoding given or else in the one detected."""
    if encoding:
        try:
            return content.decode(encoding)
        except LookupError:
            raise ProbebookError(f"there is no encoding called {encoding!r}.") from None
        except UnicodeDecodeError as error:
            number = content[: error.start].count(b"\n") + 1
            raise ProbebookError(
                f"line {number} is not {encoding}. Save it as UTF-8, or pass another --encoding."
            ) from None
    if b"\0" not in content:  # With NULs, it may be UTF-16 that passes for UTF-8.
        with suppress(UnicodeDecodeError):
            return content.decode("utf-8")
    # Windows-1252 fits almost any bytes. If some are UTF-8's accents, it would garble those.
    has_utf8_accents = not content.decode("utf-8", errors="ignore").isascii()
    candidates = _UNICODE if has_utf8_accents else [*_UNICODE, "cp1252"]
    # Without preemptive_behaviour=False, a row that says "charset=cp1252" would be obeyed.
    match = charset_normalizer.from_bytes(
        content, cp_isolation=candidates, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ProbebookError(
            "it is not Parquet, xlsx, or text in one of UTF-8, UTF-16, UTF-32 and Windows-1252. "
            "Save the rows as CSV or JSON Lines in UTF-8, or pass --encoding."
        )
    text = str(match)
    if match.encoding == "cp1252" and not text.isascii():
        lines = enumerate(text.splitlines(), 1)
        number, line = next((number, line) for number, line in lines if not line.isascii())
        accent = next(k for k, character in enumerate(line) if not character.isascii())
        notify(
            f"The file is not UTF-8, and was read as Windows-1252, so that line {number} has "
            f"{line[max(accent - 40, 0) : accent + 60]!r}. If that is garbled, pass --encoding."
        )
    return text


# JSON and JSON Lines


def _json_rows(text: str, columns: Columns) -> Iterator[FileRow]:
    """Read objects one after another, a list of them, or one object that holds the whole table."""
    # Numbers stay as they were written, so that 1.10 is not read as 1.1.
    decoder = json.JSONDecoder(
        object_pairs_hook=_json_object,
        parse_int=Numeral,
        parse_float=Numeral,
        parse_constant=lambda word: None if word == "NaN" else word,
    )
    start = _next_json_value(text, 0)
    line = 1 + text.count("\n", 0, start)
    is_first = True
    while start < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            near = text[max(error.pos - 9, 0) : error.pos + 20]
            raise ProbebookError(
                f"line {error.lineno} is not JSON at {near!r} "
                f"({error.msg}). JSON allows no comments, and no comma before a closing bracket."
            ) from None
        except RecursionError:
            raise ProbebookError(f"line {line} is nested too deeply.") from None
        if is_first and isinstance(value, dict) and not text[end:].strip():
            value = _rows_in_object(value, columns)
        if isinstance(value, list):
            for number, item in enumerate(value, 1):
                yield _record(item, f"item {number} of the list")
        else:
            yield _record(value, f"line {line}")
        following = _next_json_value(text, end)
        line += text.count("\n", start, following)
        start = following
        is_first = False


def _next_json_value(text: str, position: int) -> int:
    """Return the first position from here on that is neither white space nor a comma."""
    gap = _BETWEEN_JSON_VALUES.match(text, position)
    return gap.end() if gap else position


def _json_object(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict, in which a key that was given two different values is unreadable."""
    values: dict[str, Any] = {}
    for name, value in entries:
        if name in values and values[name] != value:
            values[name] = Unreadable("is given twice")
        else:
            values[name] = value
    return values


def _rows_in_object(whole: dict[str, Any], columns: Columns) -> Any:
    """Find the rows of a file that is one JSON object. They are wherever the columns are.

    The object may be one row itself, hold a list of rows as in {"data": [...]}, or hold whole
    columns.
    """
    own_score = columns.score_object(whole)
    list_scores = {
        name: columns.score_object(value[0])
        for name, value in whole.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    best_score = max([own_score, *list_scores.values()])
    best_lists = [name for name, score in list_scores.items() if score == best_score]
    if own_score > 0 and own_score == best_score:
        if best_lists:
            raise ProbebookError(
                f"it could be one row, or the rows in {best_lists[0]!r}. "
                "Put the rows alone in a list."
            )
        return whole
    wanted = columns.needed + columns.alternatives
    has_whole_columns = best_score == 0 and any(find_value(whole, name) for name in wanted)
    if has_whole_columns or not best_lists:
        return _columns_to_rows(whole)
    if len(best_lists) > 1:
        raise ProbebookError(f"it holds several lists of rows: {best_lists}. Keep one.")
    return whole[best_lists[0]]


def _columns_to_rows(whole: dict[str, Any]) -> Any:
    """Transpose whole columns into a list of rows. Any other object is returned as it is."""
    columns = list(whole.values())
    if not columns:
        return whole
    # pandas writes each column as {row's index: value}, and `datasets` as a list.
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        columns = [[column[index] for index in columns[0]] for column in columns]
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(whole, values, strict=True)) for values in zip(*columns, strict=True)]
    return whole


def _record(value: Any, place: str) -> FileRow:
    """Make a row of a JSON object or a Parquet record."""
    if not isinstance(value, dict):
        raise ProbebookError(f"{place} is not an object with named fields.")
    return FileRow({name: stripped(field) for name, field in value.items()}, place)


# Parquet


def _parquet_rows(content: bytes) -> Iterator[FileRow]:
    """Read a Parquet file in small batches, since it may unpack to far more than its size."""
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        if file.metadata.num_rows > MAX_ROWS:
            raise over_limit(MAX_ROWS, "rows")
        groups = [file.metadata.row_group(k) for k in range(file.num_row_groups)]
        if sum(group.total_byte_size for group in groups) > MAX_BYTES:
            raise over_limit(MAX_BYTES, "bytes unpacked")
        names = file.schema_arrow.names
        if len(set(names)) < len(names):
            raise ProbebookError(f"two of its columns have the same name: {names}.")
        number = 0
        unpacked_bytes = 0
        for batch in file.iter_batches(256):
            unpacked_bytes += batch.nbytes
            if unpacked_bytes > MAX_BYTES:
                raise over_limit(MAX_BYTES, "bytes unpacked")
            for values in arrow_rows(batch):
                number += 1
                yield _record(values, f"record {number}")
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise ProbebookError(f"it is damaged Parquet ({first_line(error)}).") from None
