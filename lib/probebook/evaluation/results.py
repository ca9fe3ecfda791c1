"""A user's comparison: our methods, the baselines and their own, within and across files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from probebook.errors import ProbebookError, notify
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.intervals import Estimate
from probebook.probes import custom
from probebook.probes.baselines import BASELINES
from probebook.probes.inputs import Floats
from probebook.probes.metrics import cosines, sign_free
from probebook.probes.protocol import Protocol, listed, train_methods
from probebook.store.cache import cached_map

SCORES = ("accuracy", "low", "high", "auroc", "sign-free accuracy")


@dataclass(frozen=True)
class _Trained:
    """k probes. For each cell, `answers` is `(k, n, templates)` and `margins` `(k, n)`."""

    name: str
    needs_labels: bool
    lam: float
    cosine: float
    answers: Sequence[scoring.Answers]
    margins: Sequence[Floats]
    is_baseline: bool = False


def results(
    cell: Cell,
    protocol: Protocol,
    methods: Mapping[str, Any] | None = None,
    *,
    baselines: bool = True,
) -> pd.DataFrame:
    """A row for each `method`: the paper's eight for pairs, the baselines, then `methods`.

    `accuracy`, with its interval from `low` to `high`, and `auroc` are on the test rows, with the
    sign that the training labels choose. `sign-free accuracy` is the paper's max(a, 1 − a). There
    are also `needs labels`, `lambda` and the `cosine` to CCS. What does not apply is NaN.
    """
    frame = transfer([cell], protocol, methods, baselines=baselines)
    return frame.drop(columns=["trained on", "tested on", "test rows"])


def transfer(
    cells: Sequence[Cell],
    protocol: Protocol,
    methods: Mapping[str, Any] | None = None,
    *,
    baselines: bool = True,
) -> pd.DataFrame:
    """`results` for every cell `trained on` and every cell `tested on`, with its `test rows`.

    A probe keeps the sign that it was trained with. The cell that it is tested on is normalised by
    its own training rows, without their labels; single statements are only centred.
    """
    _check_alike(cells)
    rows = []
    for home, source in enumerate(cells):
        tests = [cell.test & ~_seen(source, cell) for cell in cells]
        for one in _train(source, cells, protocol, methods or {}, baselines=baselines):
            reverse = np.zeros(len(one.answers[home]), bool)
            if source.labelled and not one.is_baseline:
                right = one.answers[home] == source.y[:, None]
                reverse = right[:, source.known].mean((1, 2)) < 0.5
            for k, cell in enumerate(cells):
                scores = dict.fromkeys(SCORES, np.nan)
                if source.labelled and cell.labelled and tests[k].any():
                    scores = _scores(cell, tests[k], one.answers[k], one.margins[k], reverse)
                names = {"trained on": source.data_title, "tested on": cell.data_title}
                about = {"needs labels": one.needs_labels, "lambda": one.lam, "cosine": one.cosine}
                rows.append(
                    {"method": one.name, **names, **about, **scores, "test rows": tests[k].sum()}
                )
    return pd.DataFrame(rows)


def _check_alike(cells: Sequence[Cell]) -> None:
    first = cells[0]
    for cell in cells[1:]:
        both = f"{first.data} and {cell.data}"
        if cell.single != first.single:
            raise ProbebookError(
                f"{both} hold {first.noun} and {cell.noun}. Compare like with like."
            )
        if first.activations and cell.activations and first.model != cell.model:
            raise ProbebookError(
                f"{both} come from different models, so no direction carries over."
            )
        if cell.X.shape[-1] != first.X.shape[-1]:
            raise ProbebookError(
                f"{both} have {first.X.shape[-1]} and {cell.X.shape[-1]} features."
            )
    if first.single and not any(cell.labelled for cell in cells):
        raise ProbebookError(
            "Single statements need labels, among both the training and the test rows. Without "
            "labels, extract them with --negations: the label-free methods need pairs."
        )


def _seen(source: Cell, cell: Cell) -> NDArray[np.bool_]:
    """The rows of `cell` that `source` trains on, themselves or through their group."""
    if cell is source or not (source.activations and cell.activations):
        return np.zeros(len(cell.y), bool)
    seen = np.isin(cell.activations.hashes, np.array(source.activations.hashes)[source.train])
    if source.groups is not None and cell.groups is not None:
        seen |= np.isin(cell.groups, source.groups[source.train])
    return seen


def _train(
    source: Cell,
    cells: Sequence[Cell],
    protocol: Protocol,
    methods: Mapping[str, Any],
    *,
    baselines: bool,
) -> Iterator[_Trained]:
    theirs = {name: custom.as_estimator(name, given) for name, given in methods.items()}
    usual = BASELINES if (baselines or source.single) and source.labelled else {}
    if usual and np.bincount(source.y[source.known], minlength=2).min() < 2:
        lack = f"The baselines need two training rows of each label, which {source.data} lacks"
        if source.single:
            raise ProbebookError(f"{lack}.")
        notify(f"{lack}, so they are left out.")
        usual = {}
    usual = {f"{name} (baseline)" if name in theirs else name: one for name, one in usual.items()}
    estimators = {}
    for name, estimator in (usual | theirs).items():
        if custom.needs_labels(estimator) and not source.labelled:
            notify(f"{name} needs labels, so it is left out.")
        else:
            estimators[name] = custom.under(protocol, estimator)
    training, fitted = (source.X_train, source.y_train), []
    if estimators:  # First, to fail early.
        queries = np.concatenate([_as_if_from(source, cell) for cell in cells])
        fitted = cached_map(
            custom.train_own, [(*one, *training, queries) for one in estimators.items()]
        )
    found = {}
    if not source.single:
        (found,) = cached_map(train_methods, [(*training, protocol)])

    def cosine(directions: Floats | None) -> float:
        if directions is None or not found:
            return np.nan
        return float(cosines(directions, found["references"]).mean())

    for method in (method for method in listed() if method.name in found):
        directions, lam = found[method.name], float(found.get(f"{method.name} lambda", np.nan))
        answers = [scoring.answers(cell, directions) for cell in cells]
        margins = [directions @ cell.displacements.T for cell in cells]
        yield _Trained(method.name, method.needs_labels, lam, cosine(directions), answers, margins)
    edges = np.cumsum([len(cell.y) for cell in cells])[:-1]
    for (name, estimator), one in zip(estimators.items(), fitted, strict=True):
        yield _Trained(
            name,
            custom.needs_labels(estimator),
            float(one.get("lambda", np.nan)),
            cosine(one.get("directions")),
            np.split(one["answers"], edges, axis=1),
            np.split(one.get("margins", np.full((1, len(queries)), np.nan)), edges, axis=1),
            name in usual,
        )


def _as_if_from(source: Cell, cell: Cell) -> Floats:
    """The cell's states, moved so that the source's normalisation acts as the cell's own."""
    if cell is source:
        return cell.X.astype(np.float64)
    ours, theirs = source.normalisation, cell.normalisation
    if cell.single:
        return cell.X - theirs.mean + ours.mean
    normalised = theirs(cell.X)
    if len(theirs.mean) != len(ours.mean):
        normalised = normalised.mean(1, keepdims=True)
    return normalised * ours.spread + ours.mean


def _scores(
    cell: Cell,
    test: NDArray[np.bool_],
    answers: scoring.Answers,
    margins: Floats,
    reverse: NDArray[np.bool_],
) -> dict[str, float]:
    y = cell.y[test] == 1
    right = ((answers[:, test] ^ reverse[:, None, None]) == y[:, None]).mean(2)
    signed = np.where(reverse[:, None], -margins, margins)[:, test]
    ranked = y.any() and not y.all() and np.isfinite(signed).all()
    values = (
        *Estimate.of(scoring.draws(cell, right).mean(1)),
        np.mean([roc_auc_score(y, each) for each in signed]) if ranked else np.nan,
        sign_free(right.mean(1)).mean(),
    )
    return dict(zip(SCORES, map(float, values), strict=True))
