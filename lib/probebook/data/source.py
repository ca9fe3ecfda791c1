"""What `--data` names: rows, and the recipe that goes with them."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from probebook.data import reviews
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.files import read_file
from probebook.data.files.header import Columns
from probebook.data.hub import HubRows, read_folder, read_hub
from probebook.data.labels import HALVES
from probebook.data.negations import with_negations
from probebook.data.pairs import Pair
from probebook.data.recipes import SIDES, Recipe, as_tuples
from probebook.data.rows import FileRow, Row, column_names, find_value, plain_name, text_in
from probebook.data.templates import names_in
from probebook.errors import ProbebookError
from probebook.options import DataOptions

_FILE_SUFFIX = re.compile(r"\.(csv|tsv|jsonl?|parquet|xlsx)$", re.IGNORECASE)
# After any data set's name, this adds Farquhar et al.'s distracting words.
BANANA = "+banana"
STATEMENT = "statement"
_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Source:
    name: str
    origin: str
    rows: Sequence[Row]
    recipe: Recipe
    group: str = ""  # The column whose values are kept on one side of a split.

    @property
    def noun(self) -> str:
        return "statements" if self.recipe.single else "pairs"

    def pair(self, index: int, seed: int) -> Pair:
        return self._made(self._grouped, index, seed)

    def contests(self, index: int, seed: int) -> list[Pair]:
        return self._made(self.recipe.contests, index, seed)

    def pairs(self, seed: int) -> Iterator[Pair]:
        return (self.pair(index, seed) for index in range(len(self.rows)))

    def find(self, wanted: Iterable[tuple[int, str]], seed: int) -> dict[str, Pair]:
        """By hash, the pairs that were made as these rows of some copy of the data, if it has them.

        Chance follows a row's number, so a row that has moved is tried with each old luck.
        """
        found, missing, numbers, errors = {}, set(), {}, []
        for number, expected in wanted:
            try:
                pair = self.pair(number, seed) if number < len(self.rows) else None
            except ProbebookError as error:
                pair = None
                errors.append(error)
            if pair and pair.hash == expected:
                found[expected] = pair
            else:
                missing.add(expected)
                numbers[self.recipe.luck(number, seed)] = number
        for index in range(len(self.rows)):
            if not missing:
                break
            row = self.rows[index]
            with contextlib.suppress(ProbebookError):  # A row that gives no pair was not recorded.
                for pair in (self.recipe.pair(row, number, seed) for number in numbers.values()):
                    if (key := pair.hash) in missing:
                        missing.remove(key)
                        found[key] = replace(pair, row=index)
        if missing and errors:
            raise errors[0]
        return found

    def place(self, index: int) -> str:
        row = self.rows[index]
        return f"{self.name}, row {index + 1}" + (
            f" ({row.place})" if isinstance(row, FileRow) else ""
        )

    def _grouped(self, row: Row, index: int, seed: int) -> Pair:
        pair = self.recipe.pair(row, index, seed)
        if not self.group:
            return pair
        return replace(pair, group=plain_name(value := text_in(row, self.group)) or value)

    def _made(self, make: Callable[[Row, int, int], _Made], index: int, seed: int) -> _Made:
        try:
            return make(self.rows[index], index, seed)
        except ProbebookError as error:
            raise ProbebookError(f"{self.place(index)}: {error}") from None


def open_source(data: str, options: DataOptions, like: Recipe | None = None) -> Source:
    """Open a benchmark, the bundled reviews, a file or a hub dataset, tried in that order.

    A named data set's own recipe gives way to `like`, a stored one, and both to the options.
    """
    if data.endswith(BANANA):
        plain = open_source(data.removesuffix(BANANA), options, like)
        return replace(plain, name=plain.name + BANANA, recipe=replace(plain.recipe, banana=True))
    if options.negations:
        if not Path(options.negations).is_file():
            raise ProbebookError(f"There is no file {options.negations}, which --negations names.")
        column = options.statement_column or (like and like.statement) or STATEMENT
        alone = replace(options, negations=None, statement_column=column)
        source = open_source(data, alone, like)
        bare = DataOptions(encoding=options.encoding, sheet=options.sheet)
        return with_negations(source, open_source(options.negations, bare, source.recipe))
    benchmark, path, name = BENCHMARKS.get(data), Path(data), data
    own = benchmark.recipe if benchmark else reviews.RECIPE if data == reviews.NAME else Recipe()
    recipe = _with_options(own if like is None else _like(own, like), options)
    sides = [side for side in SIDES if any(side in names_in(one) for one in recipe.templates)]
    # With no recipe, the columns say whether the rows are ready pairs or single statements.
    undecided = like is None and not (recipe.templates or recipe.right or recipe.statement)
    rows: Sequence[Row]
    if benchmark and options.data_dir:
        origin, rows = "local folder", HubRows(read_folder(Path(options.data_dir), data))
    elif benchmark:
        origin, rows = "hub", HubRows(read_hub(benchmark.hub_id, benchmark.config, benchmark.split))
    elif data == reviews.NAME:
        origin, rows = "bundled", reviews.rows()
    elif path.is_file():
        needed = tuple(dict.fromkeys(recipe.prompt_columns + recipe.answer_columns))
        columns = Columns(needed, recipe.label_column, tuple(sides), (STATEMENT,) * undecided)
        rows = read_file(path, columns, options.encoding, options.sheet)
        name, origin = path.name, "file"
    elif data.count("/") == 1 and not path.parent.exists() and not _FILE_SUFFIX.search(data):
        origin, rows = "hub", HubRows(read_hub(data, options.subset, options.split))
        recipe = replace(recipe, label_names=rows.label_names(recipe.label_column))
    else:
        raise ProbebookError(
            f"{data!r} is not a file, a hub dataset (owner/name) or one of "
            f"{', '.join([*BENCHMARKS, reviews.NAME])}. A folder of benchmarks goes in --data-dir."
        )
    if not len(rows):
        raise ProbebookError(f"{data} has no rows.")
    if undecided and _has(rows, STATEMENT) and not all(_has(rows, half) for half in HALVES):
        recipe = replace(recipe, statement=STATEMENT)
    if options.group and not _has(rows, options.group):
        raise ProbebookError(
            f"{name} has no column {options.group!r} for --group, only {column_names(rows[0])}."
        )
    if (options.label_column or options.label_map) and not _has(rows, recipe.label_column):
        raise ProbebookError(
            f"{name} has no column {recipe.label_column!r}, only {column_names(rows[0])}."
            + " Name the labels' column with --label-column." * (not options.label_column)
        )
    shadowed = tuple(side for side in sides if side in recipe.shadowed or _has(rows, side))
    recipe = replace(recipe, shadowed=shadowed)
    if not recipe.prompt_columns + recipe.answer_columns:
        raise ProbebookError(
            f"The template names no column of {name}, which has {column_names(rows[0])}."
        )
    return Source(name, origin, rows, recipe, options.group or "")


def _like(own: Recipe, stored: Recipe) -> Recipe:
    """A probe of ready pairs brings no template, so a named data set keeps its own."""
    if own.templates and not (stored.templates or stored.right or stored.statement):
        return replace(own, read_at=stored.read_at)
    names = own.label_names or stored.label_names
    return replace(stored, banana=False, negations="", label_names=names)


def _with_options(recipe: Recipe, options: DataOptions) -> Recipe:
    entries = options.label_map
    if isinstance(entries, Mapping):
        entries = tuple(f"{label}={answer}" for label, answer in entries.items())
    given: dict[str, Any] = {
        "templates": tuple(options.template),
        "answers": as_tuples(options.answers),
        "label_column": options.label_column,
        "label_map": tuple(entries),
        "right": _in_braces(options.right),
        "wrong": _in_braces(options.wrong),
        "statement": options.statement_column,
        "read_at": options.read_at != "end" and options.read_at,
    }
    unused: dict[str, Any] = {"answers": (), "swap": False} if options.right else {}
    return replace(recipe, **unused | {name: value for name, value in given.items() if value})


def _in_braces(column: str | None) -> str | None:
    return f"{{{column}}}" if column and "{" not in column else column


def _has(rows: Sequence[Row], column: str) -> bool:
    """The rows of a JSON file need not all have the same columns."""
    return any(
        find_value(row, column) for row in ([rows[0]] if isinstance(rows, HubRows) else rows)
    )
