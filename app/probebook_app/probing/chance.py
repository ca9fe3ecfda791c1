"""Test whether a probe's predictions follow the labels more closely than luck would have them."""

import numpy as np
from scipy.stats import fisher_exact

from probebook.probes.inputs import Labels

# The test is one-sided, so this level goes with the 95% intervals beside it.
SIGNIFICANCE_LEVEL = 0.025


def chance_p_value(y: Labels, predicted: Labels, groups: Labels | None = None) -> float:
    """Return how often predictions that ignore the rows would do as well, by Fisher's exact test.

    It holds for uneven labels too. Where the rows of a group tend to share both their label and
    their prediction, they count for less.
    """
    confusion = np.bincount(2 * y + predicted, minlength=4).reshape(2, 2)
    if groups is not None:
        design_effect = min(_design_effect(y, groups), _design_effect(predicted, groups))
        confusion = np.rint(confusion / max(design_effect, 1))
    return float(fisher_exact(confusion, alternative="greater").pvalue)


def _design_effect(values: Labels, groups: Labels) -> float:
    """Return how many rows are worth one: 1 if independent, a group's size if its rows agree."""
    centred = values - values.mean()
    _, group_of_row = np.unique(groups, return_inverse=True)
    group_sums = np.bincount(group_of_row, weights=centred)
    return float(group_sums @ group_sums / (centred @ centred or 1))
