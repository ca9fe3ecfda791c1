"""Train on one cell, and test on another.

A probe keeps the sign that fits its training labels. The cell that it is tested on is normalised by
its own training rows, without their labels; single statements are only centred.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.base import clone

from probebook.errors import ProbebookError
from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell, aligned_states, check_same_model, shared_with_training
from probebook.evaluation.comparison import Result
from probebook.evaluation.intervals import NO_ESTIMATE, Estimate
from probebook.probes.estimators import PairProbe
from probebook_app.probing.layers import at_layer, stored_layers


def table(results: Sequence[Result]) -> pd.DataFrame:
    """Tabulate the results of `compare_all`.

    Returns:
        A row for each `method`, cell `trained on` and cell `tested on`. The signed `accuracy` and
        the `auroc` are over that many `test rows`. There are also `lambda` and the `cosine` to
        CCS. What does not apply is NaN.
    """
    return pd.DataFrame(
        {
            "method": result.method,
            "trained on": result.source.data_title,
            "tested on": result.target.data_title,
            "lambda": result.predictions.lam,
            "accuracy": result.signed_accuracy.value,
            "cosine": result.cosine,
            "auroc": result.auroc,
            "sign_free_accuracy": np.nan if result.target.single else result.accuracy.value,
            "test rows": result.test.sum(),
        }
        for result in results
    )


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
