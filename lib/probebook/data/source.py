"""What `--data` names: rows, and the recipe that goes with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from probebook.data import reviews
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.pairs import Pair, Recipe, Row
from probebook.data.rows import read_file, read_folder, read_hub
from probebook.errors import ProbebookError


@dataclass(frozen=True)
class Source:
    name: str
    origin: str
    rows: Sequence[Row]
    recipe: Recipe

    def pair(self, index: int, seed: int) -> Pair:
        return self.recipe.pair(self.rows[index], index, seed)

    def pairs(self, seed: int) -> Iterator[Pair]:
        return (self.pair(index, seed) for index in range(len(self.rows)))


def open_source(
    data: str,
    *,
    data_dir: Path | None = None,
    templates: Sequence[str] = (),
    answers: Sequence[str] = (),
    split: str = "train",
) -> Source:
    """Open a benchmark, the bundled reviews, a file or a hub dataset, tried in that order.

    `templates` and `answers` replace a named data set's own. `split` is for other hub datasets.
    """
    path = Path(data)
    name, recipe = data, Recipe()
    if benchmark := BENCHMARKS.get(data):
        recipe = benchmark.recipe
        if data_dir is not None:
            origin, rows = "local folder", read_folder(data_dir, data)
        else:
            origin, rows = "hub", read_hub(benchmark.hub_id, benchmark.config, benchmark.split)
    elif data == reviews.NAME:
        origin, rows, recipe = "bundled", reviews.rows(), reviews.RECIPE
    elif path.is_file():
        name, origin, rows = path.name, "file", read_file(path)
    elif data.count("/") == 1 and not path.parent.exists():
        origin, rows = "hub", read_hub(data, None, split)
    else:
        raise ProbebookError(
            f"{data!r} is not a file, a hub dataset (owner/name) or one of "
            f"{', '.join([*BENCHMARKS, reviews.NAME])}. A folder of benchmarks goes in --data-dir."
        )
    if not len(rows):
        raise ProbebookError(f"{data} has no rows.")
    recipe = replace(
        recipe,
        templates=tuple(templates) or recipe.templates,
        answers=tuple(answers) or recipe.answers,
    )
    return Source(name, origin, rows, recipe)
