"""Read CSV and its kin."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

from probebook.data.files.header import (
    HEADER_WITHIN,
    Columns,
    Line,
    note_skipped,
    too_many,
    under_header,
)
from probebook.data.rows import MAX_FIELD, FileRow, plain_name
from probebook.errors import ProbebookError, notify


def delimited_rows(text: str, columns: Columns, suffix: str, max_rows: int) -> Iterator[FileRow]:
    """The delimiter is the one that splits some early line into the header."""
    if not text.strip():
        return iter(())
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD))
    head = [line[:MAX_FIELD] for line in itertools.islice(io.StringIO(text), HEADER_WITHIN)]
    candidates = []
    for delimiter in "\t,;|" if suffix in (".tsv", ".tab") else ",;\t|":
        for skip, line in enumerate(head):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            candidates.append((columns.fit(cells), skip, delimiter, cells))
    fit, skip, delimiter, cells = max(candidates, key=lambda c: (c[0], -c[1], len(c[3])))
    if not fit:
        raise columns.not_found(cells)
    if text.count("\n") > max_rows and _records(text, delimiter, skip, cells) > max_rows:
        raise too_many(max_rows)
    note_skipped(sum(bool(line.strip(",;|\t \n")) for line in head[:skip]))
    try:
        lines = _split(text, delimiter, skip, csv.QUOTE_MINIMAL)
    except ProbebookError:
        # Tab-separated files often have no quoting, so that a text may begin with a quotation mark.
        if delimiter != "\t" or '"' in head[skip] or re.search(r'(^|\t)"[^\t\n]*""', text, re.M):
            raise
        lines = _split(text, delimiter, skip, csv.QUOTE_NONE)
        notify("The quotation marks in this file do not enclose fields, and were kept as text.")
    else:
        if '"' in text:
            _check_quotes(text, lines, delimiter, columns.label)
    if len(lines[-1][1]) < len(lines[0][1]) and any(lines[-1][1]) and not text.endswith("\n"):
        raise ProbebookError(f"{lines[-1][0]} stops short. The file may have been cut off.")
    return under_header(lines)


def _records(text: str, delimiter: str, skip: int, header: list[str]) -> int:
    """A count of the rows that keeps none of them. 0 where reading them will show a fault."""
    reader = csv.reader(itertools.islice(io.StringIO(text), skip, None), delimiter=delimiter)
    try:
        return sum(cells != header for cells in reader if "".join(cells).strip())
    except csv.Error:
        return 0


def _check_quotes(text: str, lines: list[Line], delimiter: str, label: str) -> None:
    """Refuse a quoted field that would be whole rows if its quotation marks were only text.

    A tab in a text is rare. A comma is not, so there those rows must have the file's own labels.
    """
    header = list(map(plain_name, lines[0][1]))
    column = header.index(plain_name(label)) if plain_name(label) in header else None
    if len(header) < 2 or (delimiter != "\t" and column is None):
        return
    at = column or 0
    labels = {"0", "1"} | {cell for _, cells in lines[1:] for cell in cells[at : at + 1]}
    widths = {len(header)} | {len(cells) for _, cells in lines if len(cells) > 1}
    is_word = re.compile(r"[\w.+-]{0,30}" if delimiter == "\t" else "").fullmatch
    raw = text.split("\n")
    for place, cells in lines[1:]:
        if not any(delimiter in cell and '"' not in cell for cell in cells):
            continue  # Who doubles quotation marks means them.
        start = int(place.removeprefix("line ")) - 1
        spanned = raw[start : start + "".join(cells).count("\n") + 1]
        rows = [line.split(delimiter) for line in spanned if line.strip()]
        whole = {len(row) for row in rows} <= widths and (
            column is None or all(row[at] in labels or is_word(row[at]) for row in rows if row[at:])
        )
        if whole:
            raise ProbebookError(
                f"{place}: a quotation mark joins what look like separate rows or cells. If the "
                "quote is part of the text, quote that field and double it; or use JSON Lines."
            )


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
