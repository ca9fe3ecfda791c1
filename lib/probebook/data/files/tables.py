"""Formats with a header row: delimited text and workbooks."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from probebook.data.rows import MAX_FIELD, FileRow, Unreadable, plain_name
from probebook.errors import ProbebookError, first_line, notify

Line = tuple[str, list[Any]]  # Its place in the file, and its cells.

_HEADER_WITHIN = 50


@dataclass(frozen=True)
class Columns:
    """The header is the row that names the `needed` columns."""

    needed: tuple[str, ...]
    label: str

    def fit(self, cells: Sequence[Any]) -> int:
        """0 for a row that is not the header, and more for one that also names the label."""
        names = {plain_name(cell) for cell in cells if isinstance(cell, str)} - {""}
        if not names or not names >= set(map(plain_name, self.needed)):
            return 0
        return 1 + (plain_name(self.label) in names)

    def not_found(self, first: Sequence[Any]) -> ProbebookError:
        shown = [str(cell)[:40] for cell in first[:12]]
        return ProbebookError(
            f"no header row names the columns {list(self.needed)}; the first row is {shown}. "
            "Other columns need --template and --answers."
        )


def delimited_rows(text: str, columns: Columns, suffix: str) -> Iterator[FileRow]:
    """The delimiter is the one that splits some early line into the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD))
    head = [line[:MAX_FIELD] for line in itertools.islice(io.StringIO(text), _HEADER_WITHIN)]
    candidates = []
    for delimiter in "\t,;|" if suffix in (".tsv", ".tab") else ",;\t|":
        for skip, line in enumerate(head):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            candidates.append(((columns.fit(cells), -skip, len(cells)), delimiter, cells))
    if not text.strip():
        return iter(())
    (fit, skip, _), delimiter, cells = max(candidates, key=lambda candidate: candidate[0])
    if not fit:
        raise columns.not_found(cells)
    _note_skipped(sum(bool(line.strip(",;|\t \n")) for line in head[:-skip] if skip))
    try:
        lines = _split(text, delimiter, -skip, csv.QUOTE_MINIMAL)
    except ProbebookError:
        # Tab-separated files often have no quoting, so that a text may begin with a quotation mark.
        if delimiter != "\t" or '"' in head[-skip] or re.search(r'(^|\t)"[^\t\n]*""', text, re.M):
            raise
        lines = _split(text, delimiter, -skip, csv.QUOTE_NONE)
        notify("The quotation marks in this file do not enclose fields, and were kept as text.")
    if len(lines[-1][1]) < len(lines[0][1]) and any(lines[-1][1]) and not text.endswith("\n"):
        raise ProbebookError(f"{lines[-1][0]} stops short. The file may have been cut off.")
    return _under_header(lines)


def workbook_rows(
    content: bytes, columns: Columns, sheet: str | None, max_bytes: int
) -> Iterator[FileRow]:
    """From the one sheet that has the header, or from the one named."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise ProbebookError(f"it passes the limit of {max_bytes:,} bytes unpacked.")
        sheets = _sheets(content)
    except ProbebookError:
        raise
    except Exception as error:  # A damaged workbook fails anywhere in zip, XML or openpyxl.
        raise ProbebookError(f"it is not a readable .xlsx ({first_line(error)}).") from None
    if sheet is not None and sheet not in sheets:
        raise ProbebookError(f"it has no sheet {sheet!r}, only {list(sheets)}.")
    fits = {
        name: [columns.fit(cells) for _, cells in lines[:_HEADER_WITHIN]]
        for name, lines in sheets.items()
        if sheet in (None, name)
    }
    names = [name for name, scores in fits.items() if any(scores)]
    if len(names) > 1:
        raise ProbebookError(f"the sheets {names} all have the columns. Choose one with --sheet.")
    if not names:
        raise columns.not_found(next((sheets[name][0][1] for name in fits if sheets[name]), []))
    skip = fits[names[0]].index(max(fits[names[0]]))
    _note_skipped(skip)
    return _under_header(sheets[names[0]][skip:])


def _note_skipped(count: int) -> None:
    if count:
        notify(f"Skipped {count} row{'s' * (count > 1)} above the header.")


def _split(text: str, delimiter: str, skip: int, quoting: Any) -> list[Line]:
    source = "".join(itertools.islice(io.StringIO(text), skip, None))
    if quoting != csv.QUOTE_NONE and '" ' in source:
        source = _without_padding(source, delimiter)
    reader = csv.reader(
        io.StringIO(source),
        delimiter=delimiter,
        quoting=quoting,
        skipinitialspace=True,
        strict=True,
    )
    lines, start = [], skip + 1
    try:
        for cells in reader:
            lines.append((f"line {start}", cells))
            start = skip + reader.line_num + 1
    except csv.Error as error:
        advice = "" if "limit" in str(error) else " Is a quotation mark left open, or not doubled?"
        raise ProbebookError(f"line {start}: {error}.{advice}") from None
    return lines


def _without_padding(text: str, delimiter: str) -> str:
    """Drop spaces after a closing quotation mark. Whole fields are matched, so no text changes."""
    ends = re.escape(delimiter) + r"\n"
    field = rf' *("(?:[^"]++|"")*+") *(?=[{ends}]|\Z)|[^{ends}]+'
    return re.sub(field, lambda found: found[1] or found[0], text)


def _under_header(lines: Sequence[Line]) -> Iterator[FileRow]:
    header = [str(cell or "").strip() for cell in lines[0][1]]
    while not header[-1]:
        header.pop()
    for place, raw in lines[1:]:
        cells = [cell.strip() if type(cell) is str else cell for cell in raw]
        if all(cell in ("", None) for cell in cells) or cells[: len(header)] == header:
            continue
        if any(cell not in ("", None) for cell in cells[len(header) :]):
            raise ProbebookError(
                f"{place} has a value beyond the header's last column, {header[-1]!r}. "
                "A text that holds the delimiter needs quotation marks."
            )
        row = FileRow()
        row.place = place
        for name, cell in itertools.zip_longest(header, cells[: len(header)]):
            row[name] = Unreadable("is in the header twice") if name in row else cell
        row.pop("", None)
        yield row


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
