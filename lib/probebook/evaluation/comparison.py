"""Train methods on cells, and score them on the test rows.

`train_and_score` is the one engine under `compare`, `compare_cells` and `probebook compare`. It
trains each method, gets its `Predictions` for every row, and scores those as a `Result`. The
callers only choose the methods and the columns.

A method has k probes: ten for Random, and otherwise one. Its scores are their means.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell, Mask
from probebook.evaluation.intervals import Estimate
from probebook.probes import custom
from probebook.probes.baselines import BASELINES, Baseline
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats, check_both_labels
from probebook.probes.metrics import cosines
from probebook.probes.protocol import Protocol, method_named, train_group, training_rounds
from probebook.store.cache import Place, cached_map
from probebook.store.tensorfile import Tensors

# By what the table calls it: an estimator, or the name of a baseline or of a method of the paper.
Methods = Mapping[str, Any]


class Target(NamedTuple):
    """A cell to test on. Each cell is its own target, and in a transfer it has others too."""

    cell: Cell
    test: Mask  # The rows to score.
    states: Callable[[], Floats]  # Gives all the rows, as an estimator is to be asked about them.

    @classmethod
    def itself(cls, cell: Cell) -> "Target":
        """Make the target that tests a cell's probes on its own test rows."""
        return cls(cell, cell.test, lambda: cell.X.astype(np.float64))


class Predictions(NamedTuple):
    """What a method's k probes say of a cell's n rows. What an estimator does not give is NaN."""

    answers: Mask  # True where a probe predicts 1, (k, n, templates).
    margins: Floats  # (k, n)
    directions: Floats  # Unit vectors in normalised space, (k, d).
    lam: float
    probe: Any = None  # The fitted estimator, if it was kept.

    def reversed_where(self, reverse: Mask) -> "Predictions":
        """Turn round the probes that `reverse`, `(k,)`, marks."""
        sign = np.where(reverse, -1, 1)[:, None]
        answers = self.answers ^ reverse[:, None, None]
        probe = custom.reversed_probe(self.probe) if reverse.all() else self.probe
        return Predictions(answers, sign * self.margins, sign * self.directions, self.lam, probe)


@dataclass(frozen=True)
class Result:
    """How one method, trained on one cell, does on that cell or another.

    Attributes:
        method: What the table calls the method.
        source: The cell that it was trained on.
        target: The cell that it is tested on.
        predictions: For all the target's rows, with the sign that fits the training labels.
        test: The rows that are scored: the target's test rows, less any that were trained on.
        resampled: Each probe's accuracy on those rows and then on each of their resamples,
            `(1 + RESAMPLES, k)`. It is NaN without labels, and so is every score.
        cosine: The mean absolute cosine to twenty CCS probes, or NaN if there are none.
    """

    method: str
    source: Cell
    target: Cell
    predictions: Predictions
    test: Mask
    resampled: Floats
    cosine: float

    @property
    def signed_accuracy(self) -> Estimate:
        """The accuracy with the sign that fits the training labels."""
        return intervals.wilson(self.resampled[0].mean(), self.test.sum())

    @property
    def accuracy(self) -> Estimate:
        """The paper's max(a, 1 − a) on pairs, and the signed accuracy on single statements."""
        return intervals.wilson(self.resampled_accuracy[0], self.test.sum())

    @property
    def resampled_accuracy(self) -> Floats:
        """The `accuracy` on the test rows, and then on each resample.

        The test rows choose between a and 1 − a once, for all the resamples. Choosing anew would
        lift every resample of a probe that is at chance.
        """
        if self.target.single:
            return self.resampled.mean(1)
        return np.where(self.resampled[0] < 0.5, 1 - self.resampled, self.resampled).mean(1)

    @property
    def auroc(self) -> float:
        """The AUROC with the training labels' sign. It is NaN without margins or both labels."""
        y, margins = self.target.y[self.test] == 1, self.predictions.margins[:, self.test]
        if np.isnan(self.resampled).any() or y.all() or not y.any() or np.isnan(margins).any():
            return np.nan
        return float(np.mean([roc_auc_score(y, of_one_probe) for of_one_probe in margins]))


def train_and_score(
    cells: Sequence[Cell],
    methods: Sequence[Methods],
    protocol: Protocol,
    *,
    cosine: bool = False,
    targets: Sequence[Sequence[Target]] | None = None,
    in_this_process: bool = False,
    keep_probes: bool = False,
) -> list[list[Result]]:
    """Train methods on each cell's training rows, and score them on test rows.

    Args:
        cells: What to train on.
        methods: Those of each cell. One is left out if the cell lacks the labels that it needs.
        protocol: The length of training, the seed, and the choices between the text and the code.
        cosine: Whether to train the CCS probes that cosines are measured against.
        targets: Where each cell's probes are tested, itself among them. By default there alone.
        in_this_process: Whether estimators train here, uncached and with no progress bar.
        keep_probes: Whether the predictions hold each fitted estimator that was not given by name.

    Returns:
        For each cell, a result for each of its methods on each cell that it is tested on.
    """
    for cell, given in zip(cells, methods, strict=True):
        if not cell.single and any(map(_needs_even_labels, given.values())):
            check_both_labels(cell.y_train)
    methods = [_trainable(given, cell) for given, cell in zip(methods, cells, strict=True)]
    targets = targets or [[Target.itself(cell)] for cell in cells]

    # The estimators go first, so that a mistake in a user's shows before the long wait.
    calls = _estimator_calls(
        cells, targets, methods, protocol, name_cell=not in_this_process, keep=keep_probes
    )
    if in_this_process:
        outputs = iter([custom.train_user_method(*call) for call in calls])
    else:
        outputs = iter(cached_map(custom.train_user_method, list(calls), "Estimators"))
    names = [[one for one in given.values() if _is_from_paper(one)] for given in methods]
    trained = train_papers_methods(
        cells, names, protocol, references=cosine, progress=not in_this_process
    )

    results = []
    for cell, tested_on, given, arrays in zip(cells, targets, methods, trained, strict=True):
        predictions = {}
        for name, method in given.items():
            if _is_from_paper(method):
                found = [_papers_predictions(method, arrays, target.cell) for target in tested_on]
            else:
                # The outputs are in the order of `_estimator_calls`, which is that of these loops.
                output, probe = next(outputs), None
                if keep_probes and not isinstance(method, str):
                    probe = custom.fitted_probe(custom.with_run_settings(protocol, method), output)
                found = _estimators_predictions(output, tested_on, probe)
            keeps_its_sign = isinstance(method, str) and method in BASELINES
            predictions[name] = found if keeps_its_sign else _oriented(found, cell, tested_on)
        results.append(_score(cell, tested_on, predictions, arrays.get("references")))
    return results


# 1. Train.


def _is_from_paper(method: Any) -> bool:
    """Tell whether this names one of the paper's methods, and is no baseline or estimator."""
    return isinstance(method, str) and method not in BASELINES


def _estimator(method: Any) -> Any:
    return BASELINES[method] if isinstance(method, str) else method


def _needs_even_labels(method: Any) -> bool:
    """Tell whether this is a probe of ours that, unlike a baseline, has no threshold to move."""
    lacks_threshold = isinstance(method, PairProbe) and not isinstance(method, Baseline)
    return lacks_threshold or _is_from_paper(method)


def _trainable(methods: Methods, cell: Cell) -> Methods:
    """Leave out the methods that need labels, if the cell lacks them."""

    def needs_labels(method: Any) -> bool:
        if _is_from_paper(method):
            return method_named(method).needs_labels
        return custom.needs_labels(_estimator(method))

    return {name: one for name, one in methods.items() if cell.labelled or not needs_labels(one)}


def _estimator_calls(
    cells: Sequence[Cell],
    targets: Sequence[Sequence[Target]],
    methods: Sequence[Methods],
    protocol: Protocol,
    *,
    name_cell: bool,
    keep: bool,
) -> Iterator[tuple[Any, ...]]:
    """Yield the arguments of `train_user_method` for each estimator of each cell, in order."""
    for cell, tested_on, given in zip(cells, targets, methods, strict=True):
        estimators = {
            name: _estimator(one) for name, one in given.items() if not _is_from_paper(one)
        }
        if not estimators:
            continue
        queries = np.concatenate([target.states() for target in tested_on])
        arrays = (cell.X_train, cell.y_train, queries)
        for name, estimator in estimators.items():
            name_in_errors = f"{name} ({cell.title})" if name_cell else name
            whole = keep and not custom.is_all_arrays(estimator)
            yield name_in_errors, custom.with_run_settings(protocol, estimator), *arrays, whole


def train_papers_methods(
    cells: Sequence[Cell],
    names: Sequence[Collection[str]],
    protocol: Protocol,
    *,
    references: bool = False,
    progress: bool = False,
) -> list[Tensors]:
    """Train the named methods of each cell, and return the arrays that `train_group` describes.

    Each group of methods is cached on its own, so it is found again whatever else is asked for.
    With `references`, the twenty CCS probes are trained on every cell of pairs. With `progress`, a
    long wait shows a bar.
    """
    rounds = [
        training_rounds({*asked, "CCS"} if references and not cell.single else asked, protocol)
        for cell, asked in zip(cells, names, strict=True)
    ]
    trained: list[Tensors] = [{} for _ in cells]
    rows = {k: (cell.X_train, cell.y_train) for k, cell in enumerate(cells) if any(rounds[k])}
    title = "The paper's methods" if progress else ""
    # Workers take seconds to start, which one cell does not repay.
    places: list[Place] = ["threads", "caller"] if len(cells) == 1 else ["workers", "workers"]
    for round_index, place in enumerate(places):
        owners, calls = [], []
        for k, (pairs, y) in rows.items():
            for group in rounds[k][round_index]:
                by_cosine = method_named(group[0]).searches_by_cosine
                ccs_probes = trained[k]["references"] if by_cosine else None
                owners.append(k)
                calls.append((pairs, y, protocol, group, ccs_probes))
        found = cached_map(train_group, calls, title, run_on=place)
        for k, arrays in zip(owners, found, strict=True):
            trained[k] |= arrays
    return trained


# 2. Predict.


def _papers_predictions(method: str, trained: Tensors, target: Cell) -> Predictions:
    """Project the target's normalised pairs on the method's directions."""
    directions = trained[method]
    answers = np.moveaxis(target.by_template @ directions.T > 0, 2, 0)
    lam = float(trained.get(f"{method} lambda", np.nan))
    return Predictions(answers, directions @ target.displacements.T, directions, lam)


def _estimators_predictions(
    outputs: Tensors, targets: Sequence[Target], probe: Any
) -> list[Predictions]:
    """Divide what `train_user_method` returned among the targets whose rows it was asked about."""
    ends = np.cumsum([len(target.cell.y) for target in targets])
    answers = np.split(outputs["answers"], ends[:-1], axis=1)
    margins = np.split(outputs.get("margins", np.full((1, ends[-1]), np.nan)), ends[:-1], axis=1)
    directions = outputs.get("directions", np.full((1, targets[0].cell.X.shape[-1]), np.nan))
    lam = float(outputs.get("lambda", np.nan))
    return [
        Predictions(*rows, directions, lam, probe) for rows in zip(answers, margins, strict=True)
    ]


def _oriented(
    predictions: list[Predictions], source: Cell, targets: Sequence[Target]
) -> list[Predictions]:
    """Reverse, on every target, each probe that is wrong on most of its labelled training rows."""
    if not source.labelled:
        return predictions
    on_source = next(predictions[k] for k, target in enumerate(targets) if target.cell is source)
    right = on_source.answers == source.y[:, None]
    reverse = right[:, source.labelled_train].mean((1, 2)) < 0.5
    return [one.reversed_where(reverse) for one in predictions]


# 3. Score.


def _score(
    source: Cell,
    targets: Sequence[Target],
    predictions: Mapping[str, Sequence[Predictions]],
    references: Floats | None,
) -> list[Result]:
    """Score each method's predictions for each target. One method's results stay together."""
    by_method: dict[str, list[Result]] = {name: [] for name in predictions}
    for k, (target, test, _) in enumerate(targets):
        on_target = {name: found[k] for name, found in predictions.items()}
        resampled = _resampled_accuracies(source, target, test, on_target)
        for name, one in on_target.items():
            cosine = np.nan
            if references is not None:
                cosine = cosines(one.directions, references).mean(0).mean()
            by_method[name].append(Result(name, source, target, one, test, resampled[name], cosine))
    return [result for results in by_method.values() for result in results]


def _resampled_accuracies(
    source: Cell, target: Cell, test: Mask, predictions: Mapping[str, Predictions]
) -> dict[str, Floats]:
    """Return each method's `Result.resampled`. The rows are resampled once, for all the methods."""
    if not (predictions and source.labelled and target.labelled and test.any()):
        return {name: np.full((1 + intervals.RESAMPLES, 1), np.nan) for name in predictions}
    # The share of each test row's templates that is right, (k, rows).
    right = [(one.answers == target.y[:, None]).mean(2)[:, test] for one in predictions.values()]
    means = intervals.resample(np.concatenate(right), target.data).T
    ends = np.cumsum([len(probes) for probes in right])
    return dict(zip(predictions, np.split(means, ends[:-1], axis=1), strict=True))
