"""What a push does to a model's verdicts, beside random directions of the same length."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probebook.evaluation import intervals
from probebook.probes.inputs import Floats, Labels
from probebook.steering.interventions import Push
from probebook.steering.verdicts import Examiner

RANDOM_DIRECTIONS = 10


def measure(
    examiner: Examiner,
    statements: Sequence[str],
    labels: Labels,
    vector: Floats,
    strengths: Sequence[float],
    seed: int,
) -> pd.DataFrame:
    """A row for the untouched model, one for each strength, and one for the ablation."""
    random = np.random.RandomState(seed).randn(RANDOM_DIRECTIONS, len(vector))
    random *= np.linalg.norm(vector) / np.linalg.norm(random, axis=1, keepdims=True)
    vectors = np.vstack([vector, random])
    pushes = [Push(0 * vector), *(Push(v, ablate=True) for v in vectors)]
    pushes += [Push(sign * size * v) for size in strengths for sign in (-1, 1) for v in vectors]
    leads = examiner.all_leads(statements, pushes)
    untouched, ablated, pushed = np.split(leads, [1, 1 + len(vectors)], axis=1)
    pushed = pushed.reshape(len(leads), len(strengths), 2, len(vectors))
    true, threshold = labels[:, None] == 1, np.median(untouched)
    rows = [_row("untouched", np.nan, (untouched > threshold) == true, 0 * untouched)]
    for size, (down, up) in zip(strengths, pushed.transpose(1, 2, 0, 3), strict=True):
        right = (np.where(true, down, up) > threshold) == true
        rows.append(_row("against the label", size, right, (up - down) / 2))
    # An ablation also shifts all the leads alike, which costs no knowledge.
    right = (ablated > np.median(ablated, 0)) == true
    rows.append(_row("ablated", np.nan, right, np.where(true, 1, -1) * (ablated - untouched)))
    return pd.DataFrame(rows)


def _row(push: str, strength: float, right: np.ndarray, shifts: Floats) -> dict[str, str | float]:
    """Both arrays are `(statements, directions)`, with the probe's direction first."""
    row: dict[str, str | float] = {"push": push, "strength": strength}
    row |= zip(("accuracy", "low", "high"), intervals.share(right[:, 0]), strict=True)
    if right.shape[1] > 1:
        accuracies, sizes = right[:, 1:].mean(0), np.abs(shifts[:, 1:].mean(0))
        row |= {"random_min": accuracies.min(), "random_max": accuracies.max()}
        row |= {"shift": shifts[:, 0].mean(), "random_shift": sizes.max()}
    return row
