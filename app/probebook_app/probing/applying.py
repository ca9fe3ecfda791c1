"""The steps of `probebook score`: apply a saved probe to new rows, and check its answers there."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from probebook.errors import ProbebookError, notify
from probebook.evaluation.cells import Mask
from probebook.gpp.probe import GPPProbe
from probebook.probes.baselines import contrasts
from probebook.probes.estimators import PairProbe
from probebook.probes.file_means import FileMeans, exchange_halves
from probebook.probes.inputs import Floats, Labels
from probebook_app.data.pairs import Pair
from probebook_app.data.sampling import group_numbers
from probebook_app.data.source import Source
from probebook_app.probing.matching import was_trained_on
from probebook_app.probing.merging import merged_files

# What a GPP reports for each row, beside its margin.
GPP_MEASURES = ("judged_probability", "alea", "episteme")

# When a row is far from the training mean: in training deviations, as a root mean square over the
# features. A training row lies at about 1.
FAR_ROW = 2.0
# The same, for the mean of the rows. That of the training rows lies at 0.
FAR_MEAN = 0.5
# Fewer rows than this may all get one answer, or have an odd mean, by luck.
FEWEST_ROWS_TO_WARN = 8
# A statement alone is a negation if its squared distance from their mean is below this share of
# that from the statements' mean. Where the two kinds overlap, it is left as a statement.
NEARER = 0.5
# New rows are not centred on their own mean if there are fewer than this.
FEWEST_FOR_A_MEAN = 8


def check_probe_can_read(probe: PairProbe, source: Source) -> None:
    """Refuse rows of the wrong kind. A probe of pairs can read statements, but not the reverse."""
    if not _was_fitted_on_pairs(probe):
        if not source.recipe.single:
            raise ProbebookError("This probe reads single statements. Leave out --negations.")
    elif source.recipe.single:
        if measure_names(probe):
            kind = "GPP" if isinstance(probe, GPPProbe) else "probe"
            raise ProbebookError(f"This {kind} reads pairs. Give the rows' --negations.")
        notify("The probe was fitted on pairs. With no --negations, it reads each statement alone.")


def check_shape(probe: PairProbe, states: NDArray[Any]) -> None:
    """Refuse states of another width than the probe's, or under another number of templates."""
    templates, _, width = probe._normalisation.mean.shape
    if states.shape[-1] != width:
        raise ProbebookError(
            f"The probe reads {width} features, and the model gives {states.shape[-1]}. Name the "
            "model that it was fitted on, with --model."
        )
    if states.shape[1] != templates:
        raise ProbebookError(
            f"The probe was fitted on {templates} template(s), and these rows have "
            f"{states.shape[1]}. Give --template for each."
        )


def _was_fitted_on_pairs(probe: PairProbe) -> bool:
    return probe._normalisation.mean.shape[1] == 2


def centred_on(probe: PairProbe, states: NDArray[Any]) -> PairProbe:
    """Return a copy of a probe of several files, for which these rows are the only file."""
    files = probe._file_means
    assert files is not None
    mean = exchange_halves(states, files.reversed(states)).mean(0, np.float64)
    centred = copy.copy(probe)
    centred._file_means = replace(files, means=mean[None])
    return centred


def measure_names(probe: PairProbe) -> tuple[str, ...]:
    """Name what the probe reports for each row, beside its margin."""
    if isinstance(probe, GPPProbe):
        return GPP_MEASURES
    return ("judged_probability",) if hasattr(probe, "slope_") else ()


def margins_and_measures(
    probe: Any, states: NDArray[Any], order: Labels
) -> tuple[Floats, dict[str, Floats]]:
    """Return the margins of `states`, `(n, templates, halves, d)`, and other measures by name."""
    if states.shape[2] == 1 and _was_fitted_on_pairs(probe):
        return _margins_of_statements(probe, states, order), {}
    margins = probe.decision_function(states, order)
    if isinstance(probe, GPPProbe):
        measures = probe.measures(states, order)
        return margins, {name: getattr(measures, name) for name in GPP_MEASURES}
    if hasattr(probe, "slope_"):
        return margins, {"judged_probability": probe.predict_proba(states, order)[:, 1]}
    return margins, {}


def _margins_of_statements(probe: PairProbe, states: NDArray[Any], order: Labels) -> Floats:
    """Read each statement as a pair's positive half or, if clearly like one, as a negation."""
    weights, offsets = probe.raw_weights()
    margins = (_centred(probe, states, order)[:, 0, 0] * weights[0, 1]).sum(1) + offsets[0, 1]
    files = probe._file_means
    # Centred on their own mean, the statements are all taken to be of one kind.
    if not files or not files.either_order or files.means.shape[2] == 1:
        return margins
    negations = FileMeans.of(files.means[:, :, :1], files.gain[:, :1])
    is_negation = negations.distances(states).min(0) < NEARER * files.distances(states).min(0)
    as_negations = (negations(states)[:, 0, 0] * weights[0, 0]).sum(1) + offsets[0, 0]
    return np.where(is_negation, as_negations, margins)


def _centred(probe: PairProbe, states: NDArray[Any], order: Labels) -> Floats:
    """Centre pairs, or positive halves alone, by file and by answer as the probe does."""
    if probe._file_means is not None:
        states = probe._file_means(states)
    if probe._answer_means is not None:
        states = probe._answer_means(states, order[:, -states.shape[2] :])
    return states


def difference_of_means(probe: PairProbe, states: NDArray[Any], labels: Labels) -> Floats:
    """Return the mean true statement minus the mean false one, for a probe that holds none.

    Unlike `class_difference`, it takes pairs or statements, whichever the probe was fitted on.
    """
    check_shape(probe, states)
    sides = states.shape[2]
    rows = contrasts(states).mean(1) / sides
    return rows[labels == 1].mean(0) - rows[labels == 0].mean(0)


# How good the answers are, where there are labels.


def accuracy_report(pairs: Sequence[Pair], margins: Floats, seen: Mask) -> list[str]:
    """Return lines with the accuracy and AUROC, and again without the rows `seen` in training."""
    labelled = np.array([pair.label is not None for pair in pairs])
    y = np.array([pair.label == 1 for pair in pairs])
    lines = []
    if labelled.any():
        scores = _accuracy_and_auroc(y[labelled], margins[labelled])
        lines.append(f"Accuracy {scores}, on {labelled.sum():,} labelled rows.")
    old, new = labelled & seen, labelled & ~seen
    if old.any():
        line = f"The probe was trained on {old.sum():,} of them, or on their group."
        if new.any():
            scores = _accuracy_and_auroc(y[new], margins[new])
            line += f" On the other {new.sum():,}: accuracy {scores}."
        lines.append(line)
    return lines


def _accuracy_and_auroc(y: Mask, margins: Floats) -> str:
    accuracy = ((margins > 0) == y).mean()
    if y.all() or not y.any():
        return f"{accuracy:.3f}, no AUROC (one label)"
    return f"{accuracy:.3f}, AUROC {roc_auc_score(y, margins):.3f}"


# Which rows the probe has seen.


def seen_in_training(metadata: Mapping[str, Any], source: Source, pairs: Sequence[Pair]) -> Mask:
    """Mark the rows that a saved probe was trained on, themselves or through their group.

    A row is known by its content, wherever it stands. `doubt_about_seen` says where that fails.
    """
    seen = np.zeros(len(pairs), bool)
    records = merged_files(metadata) or [metadata]
    for record in records:
        if "trained_keys" in record:
            seen |= was_trained_on((pair.content_keys for pair in pairs), record["trained_keys"])
        if "trained_on" in record:
            seen |= _seen_by_hash(record, source, pairs)
        if record.get("trained_groups"):
            seen |= _seen_by_group(record, source, pairs)
    return seen


def doubt_about_seen(metadata: Mapping[str, Any], source: Source) -> str:
    """Say why `seen_in_training` may miss some of these rows, or return "" if it cannot."""
    records = merged_files(metadata) or [metadata]
    if not all("trained_on" in record for record in records):
        return "The probe does not list all its training rows, so any of these may be among them."
    if any(_needs_negations(record, source) for record in records):
        return (
            "It cannot be told for certain which of these rows the probe was trained on: its "
            "activations came from an earlier release, which knew a statement only together with "
            "its negation. Give --negations, or extract and fit again."
        )
    return ""


def _needs_negations(record: Mapping[str, Any], source: Source) -> bool:
    """Tell whether the record has only hashes of pairs, and the rows are statements alone."""
    return "trained_keys" not in record and bool(record.get("negations")) and source.recipe.single


def _seen_by_hash(record: Mapping[str, Any], source: Source, pairs: Sequence[Pair]) -> Mask:
    """Recognise training rows by a hash of their texts and label.

    That serves files without content keys, and texts that are the same but made of other columns.
    The texts depend on random choices that follow a row's index. So each row is made again under
    the choices of the training rows, and under each label.
    """
    trained_rows = record.get("trained_rows", [])
    if _needs_negations(record, source):
        # No hash can match. In what looks like the same file, the rows' numbers are the best guess.
        same_name = record.get("data") == source.name
        same_file = same_name and record.get("source_rows") == len(source.rows)
        return np.isin([pair.row for pair in pairs], trained_rows) & same_file

    hashes = set(record["trained_on"])
    recipe, seed = source.recipe, record["seed"]
    index_by_choices = {recipe.random_choices(index, seed): index for index in trained_rows}

    def was_seen(pair: Pair) -> bool:
        forms = [pair]
        if pair.label is not None:  # With more than two answers, the others give no single pair.
            row = source.rows[pair.row]
            forms += [recipe.pair(row, index, seed) for index in index_by_choices.values()]
        if pair.is_statement:
            forms += [replace(pair, texts=((text,),)) for text in pair.texts[0]]
        labelled_forms = (replace(form, label=label) for form in forms for label in (0, 1, None))
        return any(form.hash in hashes for form in labelled_forms)

    return np.array([was_seen(pair) for pair in pairs], bool)


def _seen_by_group(record: Mapping[str, Any], source: Source, pairs: Sequence[Pair]) -> Mask:
    """Mark the rows whose group was trained on. With no --group, that is a duplicate."""
    grouped = replace(source, group=record.get("group", ""))
    with_group = {}
    for index, pair in enumerate(pairs):
        with suppress(ProbebookError):  # A new row need not have that column, or a label.
            with_group[index] = grouped.pair(pair.row, record["seed"])
    groups = group_numbers(list(with_group.values()))
    seen = np.zeros(len(pairs), bool)
    seen[list(with_group)] = was_trained_on(([one] for one in groups), record["trained_groups"])
    return seen


# Signs of trouble that need no labels.


def shift_warnings(
    probe: PairProbe, states: NDArray[Any], order: Labels, margins: Floats
) -> list[str]:
    """Return warnings if the rows are unlike the training data, or all get the same answer."""
    warnings = []
    distance = _describe_distance(probe, states, order)
    if distance:
        warnings.append(
            f"Warning: these rows lie far from the probe's training data: {distance}. Its answers "
            "may mean little here, or be reversed. Fit it on rows like these."
        )
    answers = np.unique(margins > 0)
    if len(margins) >= FEWEST_ROWS_TO_WARN and len(answers) == 1:
        warnings.append(
            f"Warning: all {len(margins):,} rows get the same answer, {int(answers[0])}. "
            "Unless they all deserve it, the probe's threshold does not carry over to them."
        )
    return warnings


def _describe_distance(probe: PairProbe, states: NDArray[Any], order: Labels) -> str:
    """Say in what way the states are far from the probe's training data, or return ""."""
    states = _centred(probe, states, order)
    halves = slice(-states.shape[2], None)  # Both, or for a statement the positive one.
    mean, gain = probe._normalisation.mean[:, halves], probe._normalisation.gain[:, halves]
    z = ((states - mean) * gain)[:, gain > 0]

    far = (np.sqrt((z**2).mean(1)) > FAR_ROW).sum()
    if far > len(z) / 4:
        return f"{far:,} of {len(z):,} are over {FAR_ROW:g} times as far from its mean as is usual"
    # A calibrated probe's probabilities already allow for the shift to a new topic.
    if len(z) < FEWEST_ROWS_TO_WARN or hasattr(probe, "slope_"):
        return ""
    # Sampling alone adds the variance of the mean to its square, so that is taken off.
    squared_shift = (z.mean(0) ** 2 - z.var(0, ddof=1) / len(z)).mean()
    shift = np.sqrt(max(squared_shift, 0))
    if shift > FAR_MEAN:
        return f"their mean is {shift:.1f} standard deviations from its own"
    return ""
