"""Train on one cell, and test on another.

A probe keeps the sign that fits its training labels. The cell that it is tested on is normalised by
its own training rows, without their labels; single statements are only centred.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from probebook.errors import ProbebookError
from probebook.evaluation import intervals
from probebook.evaluation.arrays import compare_all, compare_table
from probebook.evaluation.cells import Cell
from probebook.evaluation.comparison import Result, Target
from probebook.evaluation.intervals import NO_ESTIMATE, Estimate
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats
from probebook.probes.protocol import Protocol
from probebook_app.probing.layers import at_layer, stored_layers
from probebook_app.probing.matching import check_same_model, shared_with_training


def compare_across(
    cells: Sequence[Cell], protocol: Protocol, methods: Mapping[str, Any], *, baselines: bool
) -> list[Result]:
    """Train the methods on each cell, as `compare_all` does, and test them on every cell."""
    first = cells[0]
    for cell in cells[1:]:
        if cell.single != first.single:
            raise ProbebookError(
                f"{first.data} and {cell.data} hold {first.noun} and {cell.noun}. Compare like "
                "with like."
            )
    check_same_model(cells)
    targets = [[_target(source, cell) for cell in cells] for source in cells]
    return compare_all(cells, protocol, methods, baselines=baselines, targets=targets)


def _target(source: Cell, cell: Cell) -> Target:
    """Test the source's probes on a cell's test rows, less any that the source trains on."""
    if cell is source:
        return Target.itself(cell)
    test = cell.test & ~shared_with_training(source, cell)
    return Target(cell, test, partial(aligned_states, source, cell))


def aligned_states(source: Cell, target: Cell) -> Floats:
    """Move the target's states to the source's mean and, for pairs, to its spread.

    An estimator keeps the source's normalisation. On these states, that has the effect which the
    target's own normalisation has on the originals.
    """
    if target is source:
        return target.X.astype(np.float64)
    if target.single:
        return target.X - target.normalisation.mean + source.normalisation.mean
    normalised = target.normalisation(target.X)
    if target.X.shape[1] != source.X.shape[1]:  # The numbers of templates differ.
        normalised = normalised.mean(1, keepdims=True)
    return normalised * source.normalisation.standard_deviation + source.normalisation.mean


def table(results: Sequence[Result]) -> pd.DataFrame:
    """Tabulate the results of `compare_across`.

    Returns:
        A row for each `method`, cell `trained on` and cell `tested on`. The signed `accuracy` and
        the `auroc` are over that many `test rows`. There are also `lambda` and the `cosine` to
        CCS. What does not apply is NaN.
    """
    frame = compare_table(results)
    frame.insert(1, "trained on", [result.source.data_title for result in results])
    frame.insert(2, "tested on", [result.target.data_title for result in results])
    frame["test rows"] = [result.test.sum() for result in results]
    return frame


def accuracy(probe: PairProbe, source: Cell, target: Cell, normalise: str) -> tuple[Estimate, int]:
    """Fit a probe on `source`, and score it on the same layer of `target`, as `compare` does.

    Returns:
        The accuracy, and the number of test rows that the probe was not trained on. They are NaN
        and 0 if the target is of another model, or lacks that layer.
    """
    if (source.part, source.layer) in stored_layers(target):
        target = at_layer(target, source.part, source.layer)
    test = target.test & ~shared_with_training(source, target)
    try:
        check_same_model([source, target])
    except ProbebookError:
        return NO_ESTIMATE, 0
    # An .npz file names no model, so it is not matched with a file that does.
    if not test.any() or (source.activations is None) != (target.activations is None):
        return NO_ESTIMATE, 0
    source, target = source.normalised_by(normalise), target.normalised_by(normalise)
    answers = source.fit(clone(probe)).predict(aligned_states(source, target)[test])
    return intervals.share(answers == target.y[test]), int(test.sum())
