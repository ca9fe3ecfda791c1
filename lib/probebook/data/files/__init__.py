"""Read a user's file as people really save it. Not with `datasets`, which turns "007" into 7."""

from pathlib import Path

from probebook.data.files.decoding import decode
from probebook.data.files.delimited import delimited_rows
from probebook.data.files.header import Columns, too_many
from probebook.data.files.records import json_rows, parquet_rows
from probebook.data.files.workbook import workbook_rows
from probebook.data.rows import FileRow
from probebook.errors import ProbebookError

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_ROW = 4_000_000


def read_file(
    path: Path, columns: Columns, encoding: str | None, sheet: str | None
) -> list[FileRow]:
    """The file's first bytes decide its format, so a wrong suffix does no harm."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ProbebookError(f"it passes the limit of {MAX_BYTES:,} bytes. Take a sample.")
        content = path.read_bytes()
        if content.startswith(b"PK\x03\x04"):
            found = workbook_rows(content, columns, sheet, MAX_BYTES)
        elif content.startswith(b"PAR1"):
            found = parquet_rows(content, MAX_BYTES, MAX_ROWS)
        else:
            text, suffix = decode(content, encoding), path.suffix.lower()
            is_json = "json" in suffix or text.lstrip().startswith(('{"', "[{"))
            found = (
                json_rows(text, columns, MAX_ROWS)
                if is_json
                else delimited_rows(text, columns, suffix, MAX_ROWS)
            )
        rows: list[FileRow] = []
        for row in found:
            if len(rows) == MAX_ROWS:
                raise too_many(MAX_ROWS)
            if sum(len(value) for value in row.values() if isinstance(value, str)) > MAX_ROW:
                raise ProbebookError(f"{row.place} passes the limit of {MAX_ROW:,} characters.")
            rows.append(row)
    except ProbebookError as error:
        raise ProbebookError(f"Cannot read {path}: {error}") from None
    return rows
