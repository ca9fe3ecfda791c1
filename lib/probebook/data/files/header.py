"""Find a table's header row, and name the cells under it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from probebook.data.rows import FileRow, Row, Unreadable, find_value, plain_name
from probebook.errors import ProbebookError, notify

Line = tuple[str, list[Any]]  # Its place in the file, and its cells.

HEADER_WITHIN = 50


@dataclass(frozen=True)
class Columns:
    """The header is the row that names the `needed` columns. It may name the others.

    Failing that, it is the row that names the columns `instead`.
    """

    needed: tuple[str, ...]
    label: str
    optional: tuple[str, ...] = ()
    instead: tuple[str, ...] = ()

    def fit(self, cells: Sequence[Any]) -> int:
        """0 for a row that is not the header, and more for one that names more of the columns."""
        names = {plain_name(cell) for cell in cells if isinstance(cell, str)} - {""}
        others = [plain_name(name) in names for name in (self.label, *self.optional)]
        if names and names >= set(map(plain_name, self.needed)):
            return 2 + len(others) + sum(others)
        return (1 + sum(others)) * bool(
            self.instead and names >= set(map(plain_name, self.instead))
        )

    def fit_of_object(self, value: Row) -> int:
        """As `fit`, for a JSON object. Only single values count, so whole columns do not."""
        names = (*self.needed, *self.instead, self.label, *self.optional)
        found = {name: find_value(value, name) for name in names}
        return self.fit(
            [n for n, one in found.items() if one and not isinstance(one[1], list | dict)]
        )

    def not_found(self, first: Sequence[Any]) -> ProbebookError:
        shown = [str(cell)[:40] for cell in first[:12]]
        wanted = " or ".join(str(list(names)) for names in (self.needed, self.instead) if names)
        return ProbebookError(
            f"no header row names the columns {wanted}; the first row is {shown}. Other columns "
            "need --statement-column, --template and --answers, or --right and --wrong."
        )


def too_many(max_rows: int) -> ProbebookError:
    return ProbebookError(f"it passes the limit of {max_rows:,} rows. Take a sample.")


def too_large(max_bytes: int) -> ProbebookError:
    return ProbebookError(f"it passes the limit of {max_bytes:,} bytes unpacked.")


def note_skipped(count: int) -> None:
    if count:
        notify(f"Skipped {count} row{'s' * (count > 1)} above the header.")


def under_header(lines: Sequence[Line]) -> Iterator[FileRow]:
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
