"""Read the formats that have a header row: CSV, TSV and xlsx.

People put titles above the header, and separate fields with commas, semicolons, tabs or bars. We
know which columns we need, so the header is the row that names them, and the delimiter is the one
that splits it so.
"""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from probebook.errors import ProbebookError, first_line, notify
from probebook_app.data.rows import (
    MAX_FIELD,
    Columns,
    FileRow,
    Unreadable,
    count_rows,
    over_limit,
    plain_name,
    stripped,
)

# The header must be among this many rows at the top.
HEADER_WITHIN = 50

# Markdown: a code fence, the rule under a table's header, and the starts of headings and items.
FENCE = re.compile(r"^[ \t]*(`{3,}|~{3,}) ?[\w+-]*[ \t]*$", re.MULTILINE)
_RULE = re.compile(r"[:\s]*[-=]{3}[-=:\s]*")
_HEADING = re.compile(r"#+ ")
_BULLET = re.compile(r"([-*+•]|\d+[.)]) +")
# In these files, a comma divides fields only if it divides the header.
_TYPED = (".txt", ".md")


class _RawRow(NamedTuple):
    """A row's fields before they have names, and its line in the file or its row in the sheet."""

    number: int
    fields: list[Any]


def _named_rows(table: Sequence[_RawRow], unit: str) -> Iterator[FileRow]:
    """Name each row's fields after the header, which comes first. `unit` is what `number` counts.

    Blank rows and repeats of the header are skipped.
    """
    header = [str(field or "").strip() for field in table[0].fields]
    while not header[-1]:
        header.pop()
    width = len(header)
    for number, raw_fields in table[1:]:
        fields = [stripped(field) for field in raw_fields]
        if _is_blank(fields) or fields[:width] == header:
            continue
        if not _is_blank(fields[width:]):
            raise ProbebookError(
                f"{unit} {number} has a value beyond the header's last column, {header[-1]!r}. "
                "A text that holds the delimiter needs quotation marks."
            )
        row = FileRow({}, f"{unit} {number}")
        for name, field in itertools.zip_longest(header, fields[:width]):
            if name:
                row[name] = Unreadable("is in the header twice") if name in row else field
        yield row


def _is_blank(fields: Sequence[Any]) -> bool:
    return all(field in ("", None) for field in fields)


def _note_skipped(count: int) -> None:
    if count:
        notify(f"Skipped {count_rows(count)} above the header.")


def _no_header(columns: Columns, first_row: Sequence[Any]) -> ProbebookError:
    shown = [str(field)[:40] for field in first_row[:12]]
    wanted = [str(list(columns.needed)), *(str([name]) for name in columns.alternatives)]
    return ProbebookError(
        f"no header row names the columns {' or '.join(wanted)}; the first row is {shown}. Other "
        "columns need --statement-column, --template and --answers, or --right and --wrong."
    )


# CSV and TSV


class _Header(NamedTuple):
    """A line that may be the header, as one delimiter splits it."""

    score: int
    lines_above: int
    delimiter: str
    fields: list[str]


def delimited_rows(text: str, columns: Columns, suffix: str, max_rows: int) -> Iterator[FileRow]:
    """Read the rows of a CSV or TSV file, whose lines end in a line feed."""
    if not text.strip():
        return iter(())
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD))
    top = [line[:MAX_FIELD] for line in itertools.islice(io.StringIO(text), HEADER_WITHIN)]
    header = _find_header(top, columns, suffix)
    if text.count("\n") > max_rows and _count_records(text, header) > max_rows:
        raise over_limit(max_rows, "rows")
    titles = [line for line in top[: header.lines_above] if FENCE.sub("", line).strip(",;|\t \n")]
    _note_skipped(len(titles))
    try:
        table = _split(text, header, quoted=True)
    except ProbebookError:
        # With tabs or bars there is often no quoting, so a text may begin with a quotation mark.
        quotes_header = '"' in top[header.lines_above]
        doubles_quotes = re.search(r'(^|[\t|])"[^\t\n]*""', text, re.MULTILINE)
        if header.delimiter not in "\t|" or quotes_header or doubles_quotes:
            raise
        table = _split(text, header, quoted=False)
        notify("The quotation marks in this file do not enclose fields, and were kept as text.")
    else:
        if '"' in text:
            _refuse_stray_quotes(text, table, header.delimiter, columns.label)
    last = table[-1]
    table = _without_markdown(table)
    is_short = last in table and len(last.fields) < len(table[0].fields) and any(last.fields)
    if is_short and not text.endswith("\n"):
        raise ProbebookError(f"line {last.number} stops short. The file may have been cut off.")
    if suffix in _TYPED and len(header.fields) == 1:
        table = _without_bullets(table)
    return _named_rows(table, "line")


def _without_markdown(table: list[_RawRow]) -> list[_RawRow]:
    """Drop code fences, rules, and the prose outside the fences. The last fence closes a block."""
    header, *rows = table
    kept = []
    prose = []
    is_outside = any(map(_is_fence, rows))
    for row in reversed(rows):
        line = "".join(row.fields)
        fills_columns = len(row.fields) >= len(header.fields) > 1
        if _is_fence(row):
            is_outside = not is_outside
        elif is_outside and line.strip() and not fills_columns:
            prose.append(row)
        elif not _RULE.fullmatch(line):
            kept.append(row)
    if prose:
        notify(f"Skipped {count_rows(len(prose))} outside the fence, from line {prose[-1].number}.")
    return [header, *reversed(kept)]


def _is_fence(row: _RawRow) -> bool:
    """Tell whether a row holds a code fence and nothing else, not even a label."""
    filled = [field for field in row.fields if field.strip()]
    return len(filled) == 1 and bool(FENCE.fullmatch(filled[0]))


def _without_bullets(table: list[_RawRow]) -> list[_RawRow]:
    """Drop the headings of a typed list, and its bullets or numbers if every item has one."""
    header, *rows = table
    rows = [row for row in rows if any(row.fields) and not _HEADING.match(row.fields[0])]
    if all(_BULLET.match(row.fields[0]) for row in rows):
        for row in rows:
            row.fields[0] = _BULLET.sub("", row.fields[0], count=1)
    return [header, *rows]


def _find_header(lines: Sequence[str], columns: Columns, suffix: str) -> _Header:
    """Try each delimiter on each line, and return the split that names the most columns.

    A tie goes to the earlier line, then to the split with more fields, then to the usual delimiter.
    """
    delimiters = "\t,;|" if suffix in (".tsv", ".tab", *_TYPED) else ",;\t|"
    candidates = []
    for delimiter in delimiters:
        for lines_above, line in enumerate(lines):
            fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            score = columns.score(fields, below="".join(lines[lines_above + 1 : lines_above + 2]))
            candidates.append(_Header(score, lines_above, delimiter, fields))
    best = max(
        candidates, key=lambda header: (header.score, -header.lines_above, len(header.fields))
    )
    if best.score == 0:
        raise _no_header(columns, best.fields)
    return best


def _count_records(text: str, header: _Header) -> int:
    """Count the rows without holding them in memory."""
    lines = itertools.islice(io.StringIO(text), header.lines_above, None)
    reader = csv.reader(lines, delimiter=header.delimiter)
    try:
        return sum(fields != header.fields for fields in reader if "".join(fields).strip())
    except csv.Error:
        return 0  # `_split` reports the fault, with its line.


def _split(text: str, header: _Header, *, quoted: bool) -> list[_RawRow]:
    """Split the text into fields, from the header on. Unless `quoted`, quotation marks are text."""
    body = "".join(itertools.islice(io.StringIO(text), header.lines_above, None))
    if quoted and '" ' in body:
        body = _drop_spaces_around_quotes(body, header.delimiter)
    reader = csv.reader(
        io.StringIO(body),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    table = []
    line = header.lines_above + 1
    try:
        for fields in reader:
            table.append(_RawRow(line, fields))
            line = header.lines_above + reader.line_num + 1
    except csv.Error as error:
        advice = "" if "limit" in str(error) else " Is a quotation mark left open, or not doubled?"
        raise ProbebookError(f"line {line}: {error}.{advice}") from None
    return table


def _drop_spaces_around_quotes(text: str, delimiter: str) -> str:
    """Drop the spaces around quoted fields, which `csv` refuses after a closing quotation mark.

    Whole fields are matched, so nothing inside one changes.
    """
    field_end = re.escape(delimiter) + r"\n"
    quoted_field = rf' *("(?:[^"]++|"")*+") *(?=[{field_end}]|\Z)'
    other_field = rf"[^{field_end}]+"
    return re.sub(f"{quoted_field}|{other_field}", lambda match: match[1] or match[0], text)


def _refuse_stray_quotes(text: str, table: list[_RawRow], delimiter: str, label: str) -> None:
    """Refuse a quoted field that would be whole rows if its quotation marks were only text.

    Two stray quotation marks would otherwise swallow the rows between them. A tab in a text is
    rare. A comma is not, so there those rows must also have the file's own labels.
    """
    header = [plain_name(field) for field in table[0].fields]
    has_labels = plain_name(label) in header
    if len(header) < 2 or (delimiter != "\t" and not has_labels):
        return
    label_index = header.index(plain_name(label)) if has_labels else 0
    labels = {"0", "1"} | {
        fields[label_index] for _, fields in table[1:] if len(fields) > label_index
    }
    widths = {len(header)} | {len(fields) for _, fields in table if len(fields) > 1}

    def looks_like_a_row(line: str) -> bool:
        fields = line.split(delimiter)
        if len(fields) not in widths:
            return False
        if not has_labels or len(fields) <= label_index:
            return True
        field = fields[label_index]
        if field == "" or field in labels:
            return True
        return delimiter == "\t" and re.fullmatch(r"[\w.+-]{1,30}", field) is not None

    lines = text.split("\n")
    for number, fields in table[1:]:
        # A field with a quotation mark in it had that doubled, so its quoting was deliberate.
        if not any(delimiter in field and '"' not in field for field in fields):
            continue
        line_breaks = "".join(fields).count("\n")
        spanned = lines[number - 1 : number + line_breaks]
        if all(looks_like_a_row(line) for line in spanned if line.strip()):
            raise ProbebookError(
                f"line {number}: a quotation mark joins what look like separate rows or cells. If "
                "the quote is part of the text, quote that field and double it; or use JSON Lines."
            )


# Workbooks


def workbook_rows(
    content: bytes, columns: Columns, sheet: str | None, max_bytes: int
) -> Iterator[FileRow]:
    """Read the rows of an .xlsx file, from the sheet named or the only one that has the header."""
    sheets = _read_sheets(content, max_bytes)
    if sheet is not None:
        if sheet not in sheets:
            raise ProbebookError(f"it has no sheet {sheet!r}, only {list(sheets)}.")
        sheets = {sheet: sheets[sheet]}
    scores = {
        name: [
            columns.score(row.fields, below=str(table[k + 1 : k + 2]))
            for k, row in enumerate(table[:HEADER_WITHIN])
        ]
        for name, table in sheets.items()
    }
    names = [name for name in sheets if any(scores[name])]
    if len(names) > 1:
        raise ProbebookError(f"the sheets {names} all have the columns. Choose one with --sheet.")
    if not names:
        first_row = next((table[0].fields for table in sheets.values() if table), [])
        raise _no_header(columns, first_row)
    name = names[0]
    rows_above = scores[name].index(max(scores[name]))
    _note_skipped(rows_above)
    return _named_rows(sheets[name][rows_above:], "sheet row")


def _read_sheets(content: bytes, max_bytes: int) -> dict[str, list[_RawRow]]:
    """Read the rows that are not blank, by the name of their sheet."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise over_limit(max_bytes, "bytes unpacked")
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions that it drops.
            # openpyxl gives either a formula or its value, and `_field_text` needs both.
            values = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            formulas = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
            return {
                sheet.title: _read_sheet(sheet, formulas[sheet.title])
                for sheet in values.worksheets
            }
    except ProbebookError:
        raise
    except Exception as error:  # A damaged workbook fails anywhere in zip, XML or openpyxl.
        raise ProbebookError(
            f"it is a zip archive, but not a readable .xlsx ({first_line(error)}). "
            "Save the rows as CSV, JSON Lines, Parquet or xlsx."
        ) from None


def _read_sheet(values: Any, formulas: Any) -> list[_RawRow]:
    values.reset_dimensions()  # Some programs write wrong ones.
    formulas.reset_dimensions()
    table = []
    rows = zip(values.iter_rows(), formulas.iter_rows(), strict=True)
    for number, (value_row, formula_row) in enumerate(rows, 1):
        fields = list(map(_field_text, value_row, formula_row))
        if not _is_blank(fields):
            table.append(_RawRow(number, fields))
    return table


def _field_text(field: Any, formula: Any) -> Any:
    """Return a field of a sheet as text. A number keeps its leading zeros or its per cent sign."""
    from openpyxl.utils.escape import unescape

    if field.data_type == "e":
        return Unreadable(f"holds the error {field.value}")
    if field.value is None and formula.data_type == "f" and field.data_type != "str":
        return Unreadable("holds a formula that was never calculated")
    if isinstance(field.value, str):
        return re.sub(r"\r\n?", "\n", unescape(field.value))
    if isinstance(field.value, bool):
        return str(field.value).upper()
    if isinstance(field.value, int | float):
        if "%" in field.number_format:
            return f"{100 * field.value:.15g}%"
        digits = len(field.number_format) if re.fullmatch("0+", field.number_format) else 0
        return f"{field.value:.15g}".zfill(digits)
    return field.value  # Nothing, or a date, which is refused if its column is used.
