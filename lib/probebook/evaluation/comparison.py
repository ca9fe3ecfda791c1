"""Train methods on cells, and score them on the test rows.

`train_cells` trains all the paper's methods, and `train_chosen` only those asked for. Both give one
result for each cell, from which every score is read. `transfer` also tests each cell's probes on
the other cells.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from probebook.errors import ProbebookError, notify
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell, Mask, check_same_model
from probebook.evaluation.intervals import Estimate
from probebook.probes import custom
from probebook.probes.baselines import BASELINES
from probebook.probes.inputs import Floats, Labels, warn_if_one_sided
from probebook.probes.metrics import cosines
from probebook.probes.protocol import (
    METHOD_TABLE,
    Protocol,
    listed_methods,
    train_in_streams,
    train_methods,
)
from probebook.store.cache import cached_map, stored_results
from probebook.store.tensorfile import Tensors

NO_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class CellResult:
    """The trained methods, and how they do on one cell.

    A method has k probes: ten for Random, and otherwise one. Its scores are their means.

    Attributes:
        cell: The cell whose test rows are scored.
        trained: The paper's methods, as `train_methods` returns them. Empty for statements.
        estimators: The other methods by name, as `custom.train_user_method` returns them.
        baselines: Which of the estimators are our baselines. These keep their own sign.
        source: For transfer, the result on the cell that the methods were trained on.
    """

    cell: Cell
    trained: Tensors
    estimators: Mapping[str, Tensors] = field(default_factory=dict)
    baselines: Collection[str] = ()
    source: "CellResult | None" = None

    # What was trained.

    @cached_property
    def methods(self) -> list[str]:
        """The names of the methods, the paper's first."""
        papers = [method.name for method in listed_methods() if method.name in self.trained]
        return [*papers, *self.estimators]

    def directions(self, method: str) -> Floats:
        """Return the unit directions `(k, d)`, or NaN for an estimator that has none."""
        if method in self.estimators:
            no_direction = np.full((1, self.cell.X.shape[-1]), np.nan)
            return self.estimators[method].get("directions", no_direction)
        return self.trained[method]

    def lam(self, method: str) -> float:
        """Return the method's λ, or NaN if it has none."""
        if method in self.estimators:
            return float(self.estimators[method].get("lambda", np.nan))
        return float(self.trained.get(f"{method} lambda", np.nan))

    def cosines(self, method: str) -> Floats:
        """Return the absolute cosine to each of the twenty CCS probes, or NaN without CCS."""
        if "references" not in self.trained:
            return np.full(1, np.nan)
        return cosines(self.directions(method), self.trained["references"]).mean(0)

    # What it predicts for every row.

    def answers(self, method: str) -> scoring.Answers:
        """Return where each probe predicts 1, `(k, n, templates)`, with its sign as trained."""
        if method in self.estimators:
            return self.estimators[method]["answers"]
        return scoring.answers(self.cell, self.trained[method])

    def margins(self, method: str) -> Floats:
        """Return each probe's margins `(k, n)`, or NaN for an estimator that only predicts."""
        if method in self.estimators:
            no_margins = np.full((1, len(self.cell.y)), np.nan)
            return self.estimators[method].get("margins", no_margins)
        return self.trained[method] @ self.cell.displacements.T

    def is_reversed(self, method: str) -> Mask:
        """Say which of the k probes point the wrong way, by the labels of their training rows."""
        if self.source:
            return self.source.is_reversed(method)
        if method in self.baselines:
            return np.zeros(1, bool)
        return scoring.is_reversed(self.cell, self.answers(method))

    # How well it does on the test rows.

    @cached_property
    def test(self) -> Mask:
        """The rows to score: the cell's test rows, less any that the methods were trained on."""
        if self.source:
            return self.cell.test & ~shared_with_training(self.source.cell, self.cell)
        return self.cell.test

    @property
    def can_be_scored(self) -> bool:
        """Whether there are training labels to set the sign, and labelled rows to test on."""
        trained_on = self.source.cell if self.source else self.cell
        return trained_on.labelled and self.cell.labelled and bool(self.test.any())

    @cached_property
    def hits(self) -> dict[str, Floats]:
        """For each method, the share of each test row's templates that is right, `(k, rows)`.

        Each probe has the sign that fits its training labels.
        """
        hits = {}
        for method in self.methods:
            right = scoring.share_right(self.cell, self.answers(method), self.is_reversed(method))
            hits[method] = right[:, self.test]
        return hits

    @cached_property
    def resampled_hits(self) -> dict[str, Floats]:
        """For each method, the mean of `hits` over the test rows and each of their resamples.

        The shape is `(1 + RESAMPLES, k)`. The rows are resampled once, for all the methods.
        """
        means = scoring.resampled_test_means(self.cell, np.concatenate(list(self.hits.values())))
        boundaries = np.cumsum([len(right) for right in self.hits.values()])[:-1]
        return dict(zip(self.hits, np.split(means, boundaries, axis=1), strict=True))

    @cached_property
    def resampled_accuracy(self) -> dict[str, Floats]:
        """For each method, the paper's max(a, 1 − a) on the test rows and their resamples."""
        return {
            method: scoring.sign_free_mean(accuracy)
            for method, accuracy in self.resampled_hits.items()
        }

    def sign_free_accuracy(self, method: str) -> Estimate:
        """Return the paper's accuracy, max(a, 1 − a), or NaN without labels."""
        if not self.can_be_scored:
            return NO_ESTIMATE
        return Estimate.from_resamples(self.resampled_accuracy[method])

    def signed_accuracy(self, method: str) -> Estimate:
        """Return the accuracy with the sign that fits the training labels, or NaN without any."""
        if not self.can_be_scored:
            return NO_ESTIMATE
        return Estimate.from_resamples(self.resampled_hits[method].mean(1))

    def auroc(self, method: str) -> float:
        """Return the AUROC with that same sign. It is NaN without margins or both labels."""
        y = self.cell.y[self.test] == 1
        margins = self.margins(method)[:, self.test]
        if not self.can_be_scored or y.all() or not y.any() or not np.isfinite(margins).all():
            return np.nan
        margins = np.where(self.is_reversed(method)[:, None], -margins, margins)
        return float(np.mean([roc_auc_score(y, of_one_probe) for of_one_probe in margins]))


def shared_with_training(source: Cell, target: Cell) -> Mask:
    """Mark the rows of `target` that `source` trains on, themselves or through their group."""
    if not (source.activations and target.activations):
        return np.zeros(len(target.y), bool)
    seen = np.isin(target.activations.hashes, np.array(source.activations.hashes)[source.train])
    source_keys, target_keys = source.activations.content_keys, target.activations.content_keys
    if source_keys and target_keys:
        trained_on = {key for row in np.flatnonzero(source.train) for key in source_keys[row]}
        seen |= [not trained_on.isdisjoint(keys) for keys in target_keys]
    if source.groups is not None and target.groups is not None:
        seen |= np.isin(target.groups, source.groups[source.train])
    return seen


# Training.


def train_cells(
    cells: Sequence[Cell],
    protocol: Protocol,
    methods: Mapping[str, Any],
    *,
    baselines: bool = False,
    across: bool = False,
) -> list[list[CellResult]]:
    """Train the paper's methods, and the user's `methods`, on each cell's training rows.

    The paper's methods run in parallel, and are cached. The others are trained every time.

    Args:
        cells: What to train on. Single statements get the baselines, and not the paper's methods.
        protocol: The length of training, the seed, and the choices between the text and the code.
        methods: The user's estimators or losses, by name.
        baselines: Whether pairs get mass-mean, LDA and logistic regression too.
        across: Whether to test each cell's probes on all the cells, and not only on their own.

    Returns:
        For each cell that trains, a result for each cell that it is tested on.
    """
    for cell in cells:
        if not cell.single:
            warn_if_one_sided(cell.y_train)
    estimators = _as_estimators(methods, cells)
    targets = [cells if across else [cell] for cell in cells]
    our_baselines = [
        _baselines_for(cell, taken=estimators) if baselines or cell.single else {} for cell in cells
    ]
    # The user's methods go first, so that a mistake in one shows before the long wait.
    predictions = [
        _fit_and_predict(ours | estimators, protocol, cell, tested_on)
        for cell, ours, tested_on in zip(cells, our_baselines, targets, strict=True)
    ]
    calls = [(cell.X_train, cell.y_train, protocol) for cell in cells if not cell.single]
    trained = iter(cached_map(train_methods, calls))
    papers_methods = [{} if cell.single else next(trained) for cell in cells]

    results = []
    for k, cell in enumerate(cells):
        row = [
            CellResult(target, papers_methods[k], predicted, list(our_baselines[k]))
            for target, predicted in zip(targets[k], predictions[k], strict=True)
        ]
        source = next(result for result in row if result.cell is cell)
        results.append([one if one is source else replace(one, source=source) for one in row])
    return results


def _as_estimators(methods: Mapping[str, Any], cells: Sequence[Cell]) -> dict[str, Any]:
    """Check the user's methods, and tell the user of any that lack the labels to train."""
    estimators = {name: custom.as_estimator(name, given) for name, given in methods.items()}
    for name, estimator in estimators.items():
        if custom.needs_labels(estimator) and not all(cell.labelled for cell in cells):
            notify(f"{name} needs labels, so it is left out.")
    return estimators


def _baselines_for(cell: Cell, taken: Collection[str]) -> dict[str, Any]:
    """Return the baselines, if the cell has the labels for them, under names not yet `taken`."""
    if not cell.labelled:
        return {}
    if np.bincount(cell.y[cell.labelled_train], minlength=2).min() < 2:
        problem = f"The baselines need two training rows of each label, which {cell.data} lacks"
        if cell.single:
            raise ProbebookError(f"{problem}.")
        notify(f"{problem}, so they are left out.")
        return {}
    return {
        f"{name} (baseline)" if name in taken else name: estimator
        for name, estimator in BASELINES.items()
    }


def _fit_and_predict(
    estimators: Mapping[str, Any], protocol: Protocol, source: Cell, targets: Sequence[Cell]
) -> list[dict[str, Tensors]]:
    """Fit each estimator on `source`. For each target, return their predictions by name."""
    predictions: list[dict[str, Tensors]] = [{} for _ in targets]
    if not estimators:
        return predictions
    queries = np.concatenate([aligned_states(source, target) for target in targets])
    boundaries = np.cumsum([len(target.y) for target in targets])[:-1]
    for name, estimator in estimators.items():
        if custom.needs_labels(estimator) and not source.labelled:
            continue
        seeded = custom.with_run_settings(protocol, estimator)
        outputs = custom.train_user_method(name, seeded, source.X_train, source.y_train, queries)
        for k, for_target in enumerate(predictions):
            for_target[name] = dict(outputs)
            for key in outputs.keys() & {"answers", "margins"}:  # These have a column a query.
                for_target[name][key] = np.split(outputs[key], boundaries, axis=1)[k]
    return predictions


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


# Training only some methods.


def train_chosen(
    cells: Sequence[Cell], protocol: Protocol, methods: Mapping[str, Any], *, references: bool
) -> list[CellResult]:
    """Train only these methods on each cell, all in parallel. Any of them may have any name.

    Args:
        cells: What to train on. A method is left out of a cell that lacks the labels for it.
        protocol: The length of training, the seed, and the choices between the text and the code.
        methods: For each name, an estimator, a loss, or the name of a book's method or baseline.
        references: Whether to train the CCS probes that cosines are measured against.
    """
    papers, estimators, baselines = {}, {}, []
    for name, given in methods.items():
        if not isinstance(given, str):
            # In quotes, the name may also be that of one of the book's methods.
            estimators[name] = custom.as_estimator(repr(name), given)
        elif given in BASELINES:
            estimators[name] = BASELINES[given]
            baselines.append(name)
        else:
            _check_papers_method(given, cells)
            papers[name] = given

    # The user's methods go first, so that a mistake in one shows before the long wait.
    outputs = _train_estimators(cells, protocol, estimators)
    names = {*papers.values(), "CCS"} if references else set(papers.values())
    trained = _train_some_papers_methods(cells, protocol, names)

    results = []
    for cell, by_name, arrays in zip(cells, outputs, trained, strict=True):
        for name, method in papers.items():
            if method in arrays:
                by_name[name] = _as_outputs(CellResult(cell, arrays), method)
        left_out = [name for name in methods if name not in by_name]
        if left_out:
            notify(f"{cell.title} lacks the labels for these methods: {', '.join(left_out)}.")
        in_order = {name: by_name[name] for name in methods if name in by_name}
        ccs_probes = {"references": arrays["references"]} if "references" in arrays else {}
        results.append(CellResult(cell, ccs_probes, in_order, baselines))
    return results


def _check_papers_method(name: str, cells: Sequence[Cell]) -> None:
    """Refuse an unknown name, and cells that the paper's methods cannot read."""
    known = [method.name for method in listed_methods()]
    if name not in known:
        raise ProbebookError(f"There is no method {name!r}, only {[*known, *BASELINES]}.")
    for cell in cells:
        if cell.single:
            raise ProbebookError(
                f"{name} needs pairs, and {cell.title} holds single statements. Give methods a "
                f"classifier, or some of {list(BASELINES)}."
            )


def _train_estimators(
    cells: Sequence[Cell], protocol: Protocol, estimators: Mapping[str, Any]
) -> list[dict[str, Tensors]]:
    """Fit each estimator on each cell. For each cell, return their predictions by name."""
    outputs: list[dict[str, Tensors]] = [{} for _ in cells]
    if not estimators:
        return outputs
    calls = {}
    for k, cell in enumerate(cells):
        arrays = (cell.X_train, cell.y_train, cell.X.astype(np.float64))
        for name, estimator in estimators.items():
            if cell.labelled or not custom.needs_labels(estimator):
                seeded = custom.with_run_settings(protocol, estimator)
                calls[k, name] = (f"{name} ({cell.title})", seeded, *arrays)
    found = cached_map(custom.train_user_method, list(calls.values()), progress="Estimators")
    for (k, name), predictions in zip(calls, found, strict=True):
        outputs[k][name] = predictions
    return outputs


def _train_some_papers_methods(
    cells: Sequence[Cell], protocol: Protocol, names: set[str]
) -> list[Tensors]:
    """Return, for each cell, at least the part of `train_methods` that these methods make."""
    if not names:
        return [{} for _ in cells]
    whole_calls = [(cell.X_train, cell.y_train, protocol) for cell in cells]
    if names >= {method.name for method in listed_methods()}:
        return cached_map(train_methods, whole_calls, progress="The paper's methods")

    trained = stored_results(train_methods, whole_calls)  # The book may have trained them all.
    label_free = {method.name for method in METHOD_TABLE if not method.needs_labels}
    calls = {}
    for k, cell in enumerate(cells):
        if not trained[k] and not cell.single:
            for group in _training_groups(names if cell.labelled else names & label_free, protocol):
                calls[k, group] = (*whole_calls[k], group)
    found = cached_map(_train_group, list(calls.values()), progress="The paper's methods")
    for (k, _), arrays in zip(calls, found, strict=True):
        trained[k] = trained[k] | arrays
    return trained


def _training_groups(names: set[str], protocol: Protocol) -> list[tuple[str, ...]]:
    """Divide the methods into groups that train apart, each with the methods that it depends on.

    Random draws its starts after CCS, and MD-CCS's search needs CCS's probes. MD-Acc by gradient
    draws its starts after all three.
    """
    with_ccs: tuple[str, ...] = ("CCS", "Random")
    if protocol.md_solver == "gradient" and "MD-Acc" in names:
        with_ccs += ("MD-CCS", "MD-Acc")
    elif "MD-CCS" in names:
        with_ccs += ("MD-CCS",)
    groups: list[tuple[str, ...]] = [(name,) for name in sorted(names) if name not in with_ccs]
    return groups if names.isdisjoint(with_ccs) else [with_ccs, *groups]


def _train_group(pairs: Floats, y: Labels, protocol: Protocol, names: Sequence[str]) -> Tensors:
    """Train these methods as `train_methods` does: from the same starts, and each on one thread.

    More threads could round differently, and MA and SMR amplify rounding.
    """
    methods = [method for method in METHOD_TABLE if method.name in names]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return train_in_streams(methods, protocol.trainer(pairs), y, protocol)
    finally:
        torch.set_num_threads(threads)


def _as_outputs(result: CellResult, method: str) -> Tensors:
    """Describe one of the paper's methods as `custom.train_user_method` describes an estimator."""
    return {
        "answers": result.answers(method),
        "margins": result.margins(method),
        "directions": result.directions(method),
        "lambda": np.array(result.lam(method)),
    }


# Each cell's probes, tested on every cell.


def transfer(
    cells: Sequence[Cell],
    protocol: Protocol,
    methods: Mapping[str, Any] | None = None,
    *,
    baselines: bool = True,
) -> pd.DataFrame:
    """Train on each cell, and test on that cell and on all the others.

    A probe keeps the sign that fits its training labels. The cell that it is tested on is
    normalised by its own training rows, without their labels; single statements are only centred.

    Returns:
        A row for each `method`, cell `trained on` and cell `tested on`. `accuracy`, with its
        interval from `low` to `high`, and `auroc` are over that many `test rows`. `sign-free
        accuracy` is the paper's max(a, 1 − a). There are also `needs labels`, `lambda` and the
        `cosine` to CCS. What does not apply is NaN.
    """
    _check_comparable(cells)
    methods = methods or {}
    label_free = {method.name for method in listed_methods() if not method.needs_labels}
    for name, given in methods.items():
        if not custom.needs_labels(custom.as_estimator(name, given)):
            label_free.add(name)

    rows = []
    trained = train_cells(cells, protocol, methods, baselines=baselines, across=True)
    for source, results in zip(cells, trained, strict=True):
        for method in results[0].methods:
            for result in results:
                signed = result.signed_accuracy(method)
                rows.append(
                    {
                        "method": method,
                        "trained on": source.data_title,
                        "tested on": result.cell.data_title,
                        "needs labels": method not in label_free,
                        "lambda": result.lam(method),
                        "cosine": result.cosines(method).mean(),
                        "accuracy": signed.value,
                        "low": signed.low,
                        "high": signed.high,
                        "auroc": result.auroc(method),
                        "sign-free accuracy": result.sign_free_accuracy(method).value,
                        "test rows": result.test.sum(),
                    }
                )
    return pd.DataFrame(rows)


def _check_comparable(cells: Sequence[Cell]) -> None:
    """Refuse cells between which no direction carries over, or on which nothing can train."""
    first = cells[0]
    for cell in cells[1:]:
        if cell.single != first.single:
            raise ProbebookError(
                f"{first.data} and {cell.data} hold {first.noun} and {cell.noun}. Compare like "
                "with like."
            )
    check_same_model(cells)
    if first.single and not any(cell.labelled for cell in cells):
        raise ProbebookError(
            "Single statements need labels, among both the training and the test rows. Without "
            "labels, extract them with --negations: the label-free methods need pairs."
        )
