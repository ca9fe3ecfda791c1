"""Read an .xlsx workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from probebook.data.files.foreign import refuse_other_zip
from probebook.data.files.header import (
    HEADER_WITHIN,
    Columns,
    Line,
    note_skipped,
    too_large,
    under_header,
)
from probebook.data.rows import FileRow, Unreadable
from probebook.errors import ProbebookError, first_line


def workbook_rows(
    content: bytes, columns: Columns, sheet: str | None, max_bytes: int
) -> Iterator[FileRow]:
    """From the one sheet that has the header, or from the one named."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise too_large(max_bytes)
            refuse_other_zip(archive.namelist())
        sheets = _sheets(content)
    except ProbebookError:
        raise
    except Exception as error:  # A damaged workbook fails anywhere in zip, XML or openpyxl.
        raise ProbebookError(
            f"it is a damaged archive, and not a readable .xlsx ({first_line(error)})."
        ) from None
    if sheet is not None and sheet not in sheets:
        raise ProbebookError(f"it has no sheet {sheet!r}, only {list(sheets)}.")
    fits = {
        name: [columns.fit(cells) for _, cells in lines[:HEADER_WITHIN]]
        for name, lines in sheets.items()
        if sheet in (None, name)
    }
    names = [name for name, scores in fits.items() if any(scores)]
    if len(names) > 1:
        raise ProbebookError(f"the sheets {names} all have the columns. Choose one with --sheet.")
    if not names:
        raise columns.not_found(next((sheets[name][0][1] for name in fits if sheets[name]), []))
    skip = fits[names[0]].index(max(fits[names[0]]))
    note_skipped(skip)
    return under_header(sheets[names[0]][skip:])


def _sheets(content: bytes) -> dict[str, list[Line]]:
    """The rows of each sheet that are not blank."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it drops.
        books = [
            openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=values)
            for values in (True, False)
        ]
        sheets = {}
        for values, formulas in zip(*(book.worksheets for book in books), strict=True):
            values.reset_dimensions()  # Some programs write wrong ones.
            formulas.reset_dimensions()
            rows = enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), 1)
            lines = ((f"sheet row {k}", list(map(_value, *both))) for k, both in rows)
            sheets[values.title] = [line for line in lines if set(line[1]) - {None, ""}]
    return sheets


def _value(cell: Any, formula: Any) -> Any:
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e":
        return Unreadable(f"holds the error {cell.value}")
    if cell.value is None and formula.data_type == "f" and cell.data_type != "str":
        return Unreadable("holds a formula that was never calculated")
    if isinstance(cell.value, str):
        return re.sub(r"\r\n?", "\n", unescape(cell.value))
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    if isinstance(cell.value, int | float):
        if "%" in cell.number_format:
            return f"{100 * cell.value:.15g}%"
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0
        return f"{cell.value:.15g}".zfill(digits)
    return cell.value
