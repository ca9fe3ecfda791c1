"""Open rows with the recipe that a stored file records, and find that file's own rows again."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from probebook.errors import ProbebookError
from probebook.splits import UNLABELLED
from probebook.store.activations import Activations
from probebook_app.data.pairs import Pair
from probebook_app.data.recipes import Recipe
from probebook_app.data.sanity import check_new_labels
from probebook_app.data.source import Source, open_source
from probebook_app.options import DataOptions


def open_with_stored_recipe(about: dict[str, Any], data: str, options: DataOptions) -> Source:
    """Open new rows with the recipe that a file's provenance records, and check their labels."""
    source = open_source(data, options, Recipe.stored_in(about))
    check_new_labels(source, about.get("seed", 0))
    return source


def stored_pairs(activations: Activations, data: str, options: DataOptions) -> list[Pair]:
    """Rebuild the pairs behind the states from the rows of `data`, finding each by its hash."""
    negations = activations.provenance.get("negations")
    if negations and not options.negations:
        negations_file = Path(data).parent / negations
        if not negations_file.is_file():
            raise ProbebookError(f"Say where {negations} is, with --negations.")
        options = replace(options, negations=str(negations_file))
    source = open_source(data, options, Recipe.stored_in(activations.provenance))
    wanted = list(zip(activations.rows.tolist(), activations.hashes, strict=True))
    found = source.find(wanted, activations.provenance["seed"])
    lost = [row for row, expected in wanted if expected not in found]
    if lost:
        raise ProbebookError(
            f"Row {lost[0] + 1} of {source.name} is not the row that these activations were "
            f"extracted from, nor is any other. It lacks {len(lost):,} of those rows."
        )
    pairs = [found[expected] for expected in activations.hashes]
    labels = [UNLABELLED if pair.label is None else pair.label for pair in pairs]
    if labels != activations.labels.tolist():
        raise ProbebookError(f"The activations' labels are not those of {source.name}.")
    return pairs
