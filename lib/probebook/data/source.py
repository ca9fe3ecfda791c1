"""What `--data` names: rows, and the recipe that goes with them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from probebook.data import reviews
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.files import read_file
from probebook.data.files.header import Columns
from probebook.data.hub import read_folder, read_hub
from probebook.data.pairs import Pair, Recipe
from probebook.data.rows import FileRow, Row, find_column
from probebook.errors import ProbebookError
from probebook.options import DataOptions

_FILE_SUFFIX = re.compile(r"\.(csv|tsv|jsonl?|parquet|xlsx)$", re.IGNORECASE)
# After any data set's name, this adds Farquhar et al.'s distracting words.
BANANA = "+banana"


@dataclass(frozen=True)
class Source:
    name: str
    origin: str
    rows: Sequence[Row]
    recipe: Recipe

    def pair(self, index: int, seed: int) -> Pair:
        try:
            return self.recipe.pair(self.rows[index], index, seed)
        except ProbebookError as error:
            raise ProbebookError(f"{self.place(index)}: {error}") from None

    def pairs(self, seed: int) -> Iterator[Pair]:
        return (self.pair(index, seed) for index in range(len(self.rows)))

    def place(self, index: int) -> str:
        row = self.rows[index]
        return f"{self.name}, row {index + 1}" + (
            f" ({row.place})" if isinstance(row, FileRow) else ""
        )


def open_source(data: str, options: DataOptions) -> Source:
    """Open a benchmark, the bundled reviews, a file or a hub dataset, tried in that order.

    The options' templates and answers replace a named data set's own.
    """
    if data.endswith(BANANA):
        plain = open_source(data.removesuffix(BANANA), options)
        return replace(plain, name=plain.name + BANANA, recipe=replace(plain.recipe, banana=True))
    benchmark, path, name = BENCHMARKS.get(data), Path(data), data
    own = benchmark.recipe if benchmark else reviews.RECIPE if data == reviews.NAME else Recipe()
    templates, answers = (
        tuple(options.template) or own.templates,
        tuple(options.answers) or own.answers,
    )
    recipe = Recipe(templates, answers, own.swap, options.label_column or own.label_column)
    rows: Sequence[Row]
    if benchmark and options.data_dir:
        origin, rows = "local folder", read_folder(Path(options.data_dir), data)
    elif benchmark:
        origin, rows = "hub", read_hub(benchmark.hub_id, benchmark.config, benchmark.split)
    elif data == reviews.NAME:
        origin, rows = "bundled", reviews.rows()
    elif path.is_file():
        columns = Columns(recipe.columns, recipe.label_column)
        rows = read_file(path, columns, options.encoding, options.sheet)
        name, origin = path.name, "file"
    elif data.count("/") == 1 and not path.parent.exists() and not _FILE_SUFFIX.search(data):
        origin, rows = "hub", read_hub(data, options.subset, options.split)
    else:
        raise ProbebookError(
            f"{data!r} is not a file, a hub dataset (owner/name) or one of "
            f"{', '.join([*BENCHMARKS, reviews.NAME])}. A folder of benchmarks goes in --data-dir."
        )
    if not len(rows):
        raise ProbebookError(f"{data} has no rows.")
    if options.label_column and not any(find_column(row, options.label_column) for row in rows):
        raise ProbebookError(
            f"{name} has no column {options.label_column!r}, only {list(rows[0])}."
        )
    return Source(name, origin, rows, recipe)
