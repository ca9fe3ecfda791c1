"""The steps of `probebook fit`: choose a method, fit one probe, test it, and describe it.

`layers.py` chooses the layer, and `merging.py` joins several files.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from probebook.errors import ProbebookError, notify
from probebook.evaluation.cells import Cell, Mask, select_rows
from probebook.gpp.probe import GPPProbe
from probebook.probes import custom
from probebook.probes.baselines import BASELINES, Baseline
from probebook.probes.estimators import PairProbe
from probebook.probes.file_means import FileMeans
from probebook.probes.inputs import Labels
from probebook.probes.protocol import METHOD_TABLE, Protocol
from probebook.probes.steering_vector import class_difference
from probebook.store.saved_probes import check_savable
from probebook_app.data.source import IMBALANCED
from probebook_app.data.word_counts import stored_word_counts
from probebook_app.probing.chance import SIGNIFICANCE_LEVEL, chance_p_value
from probebook_app.probing.merging import file_means, rows_of_each
from probebook_app.probing.methods import load_methods

# The methods that can read single statements, by their names after --method.
STATEMENT_METHODS = {name.lower(): probe for name, probe in BASELINES.items()} | {"gpp": GPPProbe()}


def estimator_for(cell: Cell, method: str | None, lam: float | None, seed: int) -> PairProbe:
    """Make the estimator that `--method` names. Refuse it unless it can be fitted and saved."""
    if not method:
        method = "logistic" if cell.single else "md"
    built_in = {row.flag: row.estimator for row in METHOD_TABLE if row.flag} | STATEMENT_METHODS
    if method in built_in:
        estimator = built_in[method]
    elif ":" in method:
        (estimator,) = load_methods([method]).values()
    else:
        raise ProbebookError(
            f"--method must be {', '.join(built_in)} or FILE.py:NAME, not {method!r}."
        )
    check_savable(estimator)
    probe = custom.with_run_settings(Protocol(seed=seed), estimator)

    if lam is not None:
        if "lam" not in probe.get_params():
            raise ProbebookError(f"--lam is for a method that has a λ, and {method} has none.")
        probe.set_params(lam=lam)
    if cell.single and not isinstance(probe, Baseline):
        raise ProbebookError(
            f"--method {method} needs pairs, and {cell.data} is single statements. Extract them "
            f"with --negations, or use one of {', '.join(STATEMENT_METHODS)}."
        )
    if probe.needs_labels() and not (cell.y >= 0).any():
        message = f"--method {method} needs labels, and this file has none."
        if cell.single:
            message += " Label-free methods need pairs: extract with --negations."
        raise ProbebookError(message)
    return probe


def fit_for_saving(
    cell: Cell, probe: PairProbe, order: Labels | None, sources: Sequence[Cell]
) -> bool:
    """Fit the probe, and give it its sign, its class difference for steering and its files' means.

    `sources` are the files' cells, which `cell` was merged from. Returns whether the sign is known.
    """
    cell.fit(probe, order)
    if not isinstance(probe, Baseline):  # A baseline has a threshold of its own.
        _centre_between_labels(cell, probe, order)
    if isinstance(probe, GPPProbe) and len(sources) > 1:
        _round_observations(probe)
    has_labels = bool((cell.y >= 0).any())
    if has_labels and not cell.labelled:
        notify("The probe has used all the labels, so there is no test accuracy.")
    has_sign = has_labels or _orient_by_model(cell, probe, order, sources)

    rows = cell.training_rows_for(probe)
    y = cell.y[rows] if probe.needs_labels() else None
    probe.class_difference_ = class_difference(probe, cell.X[rows], y, select_rows(order, rows))

    either_order = all(
        source.activations and source.activations.provenance.get("negations") for source in sources
    )
    if len(sources) > 1 or either_order:
        gain = probe._normalisation.gain
        probe._file_means = FileMeans.of(file_means(sources), gain, either_order=either_order)
    return has_sign


def _centre_between_labels(cell: Cell, probe: PairProbe, order: Labels | None) -> None:
    """Where most pairs have one label, centre the probe midway between the two labels' means.

    The plain mean lies among the commoner label's pairs, and many of those would be called wrong.
    """
    rows = cell.train & (cell.y >= 0)
    X, y, order = cell.X[rows], cell.y[rows], select_rows(order, rows)
    rarer, commoner = sorted(np.bincount(y, minlength=2))
    if not rarer or commoner <= IMBALANCED * len(y) or binomtest(rarer, len(y)).pvalue > 0.01:
        return
    if chance_p_value(y, probe.predict(X, order)) < SIGNIFICANCE_LEVEL:
        states = probe._check_and_centre(X.astype(np.float64), order)
        middle = (states[y == 0].mean(0) + states[y == 1].mean(0)) / 2
        probe._normalisation = replace(probe._normalisation, mean=middle)


def _orient_by_model(
    cell: Cell, probe: PairProbe, order: Labels | None, sources: Sequence[Cell]
) -> bool:
    """Give the probe the sign of the model's own answers, if they agree with it beyond chance."""
    answers = np.concatenate([source.model_answers(calibrated=True) for source in sources])
    rows = cell.train & (answers >= 0)
    reason = "no answers of the model's own"
    if rows.any():
        X, order, groups = cell.X[rows], select_rows(order, rows), select_rows(cell.groups, rows)
        predicted = probe.predict(X, order)
        p = min(chance_p_value(answers[rows], one, groups) for one in (predicted, 1 - predicted))
        if p < SIGNIFICANCE_LEVEL:
            probe.orient(X, answers[rows], order)
            notify("There are no labels, so the model's own answers chose the probe's sign.")
            return True
        reason = "the model's own answers agree with the probe no more than luck would"
    notify(f"The sign is unknown: there are no labels, and {reason}. A few labels would set it.")
    return False


def _round_observations(probe: GPPProbe) -> None:
    """Keep a GPP's standardised rows as float16, which makes its file a quarter of the size."""
    kept: dict[str, Any] = probe._observations
    probe.observe(kept["observed"].astype(np.float16), kept["observed_labels"])


def word_count_score(cell: Cell) -> str:
    """Say what word counts alone score on a cell's test rows, or return "" if it is not known."""
    score = stored_word_counts(cell.activations)
    if not score:
        return ""
    return f"Word counts alone: accuracy {score['accuracy']:.3f}, AUROC {score['auroc']:.3f}"


def report_on_each_file(
    cell: Cell,
    probe: PairProbe,
    order: Labels | None,
    sources: Sequence[Cell],
    paths: Sequence[Path],
) -> list[str]:
    """Return a line for each of the files that `cell` was merged from, with its test accuracy."""
    lines = []
    for source, path, rows in zip(sources, paths, rows_of_each(sources), strict=True):
        test = cell.test & rows
        if test.any():
            accuracy = probe.score(
                cell.X[test], cell.y[test], answer_order=select_rows(order, test)
            )
            line = f"{path}: accuracy {accuracy:.3f} on {test.sum():,} test {cell.noun}."
        else:
            line = f"{path}: no test accuracy, for lack of labelled test {cell.noun}."
        left_out = (rows & ~cell.train & ~cell.held_out).sum()
        if left_out:
            line += f" {left_out:,} are left out: another file trains on them or on their group."
        if word_count_score(source):
            line += f" {word_count_score(source)}."
        lines.append(line)
    return lines


def report_on_test(cell: Cell, probe: PairProbe, order: Labels | None) -> list[str]:
    """Return lines that give the test AUROC and accuracy, and warn if that may be chance."""
    y = cell.y_test
    margins = probe.decision_function(cell.X_test, select_rows(order, cell.test))
    predicted = (margins > 0).astype(np.int64)
    lines = []
    if len(np.unique(y)) == 2:
        lines.append(f"Test AUROC: {roc_auc_score(y == 1, margins):.3f}")
    lines.append(f"Commoner label's share: {cell.chance:.3f}")
    lines.append(f"Test accuracy: {(predicted == y).mean():.3f}")
    if chance_p_value(y, predicted, select_rows(cell.groups, cell.test)) >= SIGNIFICANCE_LEVEL:
        lines.append(f"Warning: on {len(y):,} test {cell.noun}, that is not clearly above chance.")
    return lines


# What is saved with a probe.

# The lists by which a probe knows its training rows.
_TRAINING_ROWS = ("trained_on", "trained_keys", "trained_rows", "trained_groups")
# What a file's provenance says of its own rows, and not of a probe that has others too.
_OF_ONE_FILE = ("source_rows", "examined", "too_long", "word_counts")


def probe_metadata(
    cell: Cell, probe: PairProbe, sources: Sequence[Cell], paths: Sequence[Path]
) -> dict[str, Any]:
    """Return what is saved with a probe: which states it reads, and which rows it has seen.

    With several files, each has such a record under "files", with its name.
    """
    trained = cell.train | cell.training_rows_for(probe)
    records = [
        _file_record(source, trained[rows])
        for source, rows in zip(sources, rows_of_each(sources), strict=True)
    ]
    if len(sources) == 1:
        return records[0]

    first_known = next((record for record in records if record), {})
    about = {name: value for name, value in first_known.items() if name not in _OF_ONE_FILE}
    about["data"] = cell.data
    for name in _TRAINING_ROWS:
        lists = [record[name] for record in records if name in record]
        if lists:
            about[name] = list(itertools.chain(*lists))
    about["files"] = [
        record | {"file": path.name} for record, path in zip(records, paths, strict=True)
    ]
    return about


def _file_record(cell: Cell, trained: Mask) -> dict[str, Any]:
    """Return a file's provenance, with the layer and the training rows. An `.npz` has none."""
    activations = cell.activations
    if not activations:
        return {}
    record: dict[str, Any] = activations.provenance | {
        "part": cell.part,
        "layer": cell.layer,
        "trained_on": np.array(activations.hashes)[trained].tolist(),
        "trained_rows": activations.rows[trained].tolist(),
        "trained_groups": [] if cell.groups is None else np.unique(cell.groups[trained]).tolist(),
    }
    if activations.content_keys is not None:
        keys_by_row = itertools.compress(activations.content_keys, trained)
        record["trained_keys"] = list(itertools.chain(*keys_by_row))
    return record
