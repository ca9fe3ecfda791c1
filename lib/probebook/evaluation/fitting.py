"""Fit one probe to keep, and say how good it is."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from probebook.data.pairs import Pair
from probebook.data.sampling import group_numbers
from probebook.data.source import Source
from probebook.errors import ProbebookError, notify
from probebook.evaluation.cells import Cell, pick
from probebook.evaluation.layer_choice import LEVEL, p_of_chance
from probebook.gpp.probe import GPPProbe
from probebook.probes.baselines import BASELINES, Baseline
from probebook.probes.custom import load_methods, under
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats, Labels
from probebook.probes.protocol import TABLE, Protocol
from probebook.probes.steering_vector import class_difference
from probebook.store.saved import check_savable

FOR_STATEMENTS = {name.lower(): probe for name, probe in BASELINES.items()} | {"gpp": GPPProbe()}


def estimator_for(cell: Cell, method: str | None, lam: float | None, seed: int) -> PairProbe:
    """What `--method` names, if it can be fitted on this cell and saved."""
    method = method or ("logistic" if cell.single else "md")
    ours = {row.flag: row.estimator for row in TABLE if row.flag} | FOR_STATEMENTS
    if method not in ours and ":" not in method:
        raise ProbebookError(f"--method must be {', '.join(ours)} or FILE.py:NAME, not {method!r}.")
    (given,) = [ours[method]] if method in ours else load_methods([method]).values()
    check_savable(given)
    probe = under(Protocol(seed=seed), given)
    if lam is not None and "lam" not in probe.get_params():
        raise ProbebookError(f"--lam is for a method that has a λ, and {method} has none.")
    if cell.single and not isinstance(probe, Baseline):
        raise ProbebookError(
            f"--method {method} needs pairs, and {cell.data} is single statements. Extract them "
            f"with --negations, or use one of {', '.join(FOR_STATEMENTS)}."
        )
    if probe.needs_labels() and not (cell.y >= 0).any():
        raise ProbebookError(
            f"--method {method} needs labels, and this file has none."
            + " Label-free methods need pairs: extract with --negations." * cell.single
        )
    return probe if lam is None else probe.set_params(lam=lam)


def fit_to_keep(cell: Cell, probe: PairProbe, order: Labels | None) -> None:
    """Fit the probe, give it the best sign that there is, and measure its class gap."""
    cell.fit(probe, order)
    answers = cell.model_answers(calibrated=True)
    asked = cell.train & (answers >= 0)
    if (cell.y >= 0).any():
        if not cell.labelled:
            notify("The probe has used all the labels, so there is no test accuracy.")
    elif asked.any():
        probe.orient(cell.X[asked], answers[asked], pick(order, asked))
        notify("There are no labels, so the model's own answers chose the probe's sign.")
    else:
        notify("There are no labels, so the sign is arbitrary: the probe may answer the opposite.")
    rows = cell.rows_for(probe)
    labels = cell.y[rows] if probe.needs_labels() else None
    probe.class_difference_ = class_difference(probe, cell.X[rows], labels, pick(order, rows))


def report_on_test(cell: Cell, probe: PairProbe, order: Labels | None) -> list[str]:
    margins, y = probe.decision_function(cell.X_test, pick(order, cell.test)), cell.y_test
    predicted = (margins > 0).astype(np.int64)
    lines = [f"Test AUROC: {roc_auc_score(y == 1, margins):.3f}"] if np.ptp(y) else []
    lines.append(f"Test accuracy: {(predicted == y).mean():.3f}")
    if p_of_chance(y, predicted, pick(cell.groups, cell.test)) >= LEVEL:
        lines.append(f"Warning: on {len(y):,} test {cell.noun}, that is not clearly above chance.")
    return lines


def about(cell: Cell, probe: PairProbe, layer: int) -> dict[str, Any]:
    """What the probe reads, and which rows it has seen."""
    if not (stored := cell.activations):
        return {}
    rows = cell.train | cell.rows_for(probe)
    return stored.provenance | {
        "part": cell.part,
        "layer": stored.layer_number(cell.part, layer),
        "trained_on": np.array(stored.hashes)[rows].tolist(),
        "trained_rows": stored.rows[rows].tolist(),
        "trained_groups": [] if cell.groups is None else np.unique(cell.groups[rows]).tolist(),
    }


# Apply a saved probe to new rows, and say whether its answers can be trusted there.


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
        ranking = (
            f"AUROC {roc_auc_score(y[rows], margins[rows]):.3f}" if both else "no AUROC (one label)"
        )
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
