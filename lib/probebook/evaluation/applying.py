"""Apply a saved probe to new rows, and say whether its answers can be trusted there."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probebook.data.groups import group_numbers
from probebook.data.pairs import Pair
from probebook.data.source import Source
from probebook.errors import ProbebookError, notify
from probebook.gpp.probe import GPPProbe
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats, Labels
from probebook.probes.metrics import auroc

MEASURES = ("judged_probability", "alea", "episteme")
# In training deviations, as a root mean square over the features. A training row lies at about 1.
FAR_ROW = 2.0
# The same, for the mean of the rows. That of the training rows is 0.
FAR_MEAN = 0.5
# Fewer rows may all get one answer, or have an odd mean, by luck.
ENOUGH = 8


def check_rows(probe: PairProbe, source: Source) -> None:
    """A probe of pairs can judge a statement alone, as its positive half, but not the reverse."""
    single = probe._normalisation.mean.shape[1] == 1
    if single and not source.recipe.single:
        raise ProbebookError("This probe reads single statements. Leave out --negations.")
    if source.recipe.single and not single:
        if isinstance(probe, GPPProbe):
            raise ProbebookError("This GPP reads pairs. Give the rows' --negations.")
        notify("The probe was fitted on pairs. With no --negations, it reads each statement alone.")


def apply(
    probe: PairProbe, states: NDArray[Any], order: Labels
) -> tuple[Floats, dict[str, Floats]]:
    """The margins of `states`, `(n, templates, halves, d)`, and GPP's measures."""
    if states.shape[2] < probe._normalisation.mean.shape[1]:
        return probe.project(states.repeat(2, axis=2), order)[:, 0, 1], {}
    measures = probe.measures(states, order)._asdict() if isinstance(probe, GPPProbe) else {}
    return probe.decision_function(states, order), {k: measures[k] for k in MEASURES if measures}


def warnings(probe: PairProbe, states: NDArray[Any], order: Labels, margins: Floats) -> list[str]:
    found = []
    if far := _how_far(probe, states, order):
        found.append(
            f"Warning: these rows lie far from the probe's training data: {far}. Its answers may "
            "mean little here, or be reversed. Fit it on rows like these."
        )
    if len(margins) >= ENOUGH and not np.ptp((margins > 0).astype(np.int64)):
        found.append(
            f"Warning: all {len(margins):,} rows get the same answer, {int(margins[0] > 0)}. "
            "Unless they all deserve it, the probe's threshold does not carry over to them."
        )
    return found


def report(pairs: Sequence[Pair], margins: Floats, seen: NDArray[np.bool_]) -> Iterator[str]:
    """Accuracy and AUROC on the labelled rows, and again without those `seen` in training."""
    labelled = np.array([pair.label is not None for pair in pairs])
    y = np.array([pair.label == 1 for pair in pairs])

    def scores(rows: NDArray[np.bool_]) -> str:
        both = y[rows].any() and not y[rows].all()
        ranking = f"AUROC {auroc(y[rows], margins[rows]):.3f}" if both else "no AUROC (one label)"
        return f"{((margins > 0) == y)[rows].mean():.3f}, {ranking}"

    if labelled.any():
        yield f"Accuracy {scores(labelled)}, on {labelled.sum():,} labelled rows."
    if (old := labelled & seen).any():
        new = labelled & ~seen
        rest = f" On the other {new.sum():,}: accuracy {scores(new)}." if new.any() else ""
        yield f"The probe was trained on {old.sum():,} of them, or on their group.{rest}"


def trained_on(
    about: Mapping[str, Any], source: Source, pairs: Sequence[Pair]
) -> NDArray[np.bool_]:
    """Which of these rows of `source` a saved probe has seen, itself or through its group."""
    hashes = set(about.get("trained_on", ()))
    seen = np.array([pair.hash in hashes for pair in pairs])
    same_file = (about.get("data"), about.get("source_rows")) == (source.name, len(source.rows))
    if same_file and about.get("negations") and source.recipe.single:  # A hash covers both halves.
        seen |= np.isin([pair.row for pair in pairs], about.get("trained_rows", ()))
    if about.get("group"):
        with contextlib.suppress(ProbebookError):  # New rows need not have that column.
            grouped = [
                replace(source, group=about["group"]).pair(p.row, about["seed"]) for p in pairs
            ]
            seen |= np.isin(group_numbers(grouped), about.get("trained_groups", ()))
    return seen


def _how_far(probe: PairProbe, states: NDArray[Any], order: Labels) -> str:
    if probe._answer_means is not None:
        states = probe._answer_means(states, order)
    halves = slice(-states.shape[2], None)
    mean, gain = probe._normalisation.mean[:, halves], probe._normalisation.gain[:, halves]
    z = ((states - mean) * gain)[:, gain > 0]
    distances = np.sqrt((z**2).mean(1))
    if (far := (distances > FAR_ROW).sum()) > len(z) / 4:
        return f"{far:,} of {len(z):,} are over {FAR_ROW:g} times as far from its mean as is usual"
    if len(z) < ENOUGH:
        return ""
    # Less what sampling alone adds to the square of a mean.
    shift = np.sqrt(max((z.mean(0) ** 2 - z.var(0, ddof=1) / len(z)).mean(), 0))
    return f"their mean is {shift:.1f} standard deviations from its own" * bool(shift > FAR_MEAN)
