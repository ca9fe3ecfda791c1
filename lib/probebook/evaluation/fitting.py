"""Fit one probe to keep, and say how good it is."""

from typing import Any

import numpy as np

from probebook.errors import ProbebookError, notify
from probebook.evaluation.cells import Cell, pick
from probebook.evaluation.layer_choice import LEVEL, p_of_chance
from probebook.evaluation.method_files import load_methods
from probebook.gpp.probe import GPPProbe
from probebook.probes.baselines import BASELINES, Baseline
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Labels
from probebook.probes.methods import TABLE
from probebook.probes.metrics import auroc
from probebook.probes.own import under
from probebook.probes.protocol import Protocol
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
    lines = [f"Test AUROC: {auroc(y == 1, margins):.3f}"] if np.ptp(y) else []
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
