"""A cell is one model's states on one data set, split into training and test pairs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from probebook.data.benchmarks import BENCHMARKS
from probebook.data.pairs import UNLABELLED
from probebook.errors import ProbebookError
from probebook.probes.baselines import contrasts
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats, Labels, check_choice
from probebook.probes.normalisation import AnswerMeans, Normalisation
from probebook.store.activations import Activations

AnyProbe = TypeVar("AnyProbe", bound=PairProbe)


@dataclass(frozen=True, repr=False)
class Cell:
    """`X` is `(n, templates, 2, d)`. In `y`, −1 marks an unlabelled pair.

    `single` statements have one half, so their `X` is `(n, 1, 1, d)`. Rows that share a number in
    `groups` stay on one side of every split.
    """

    model: str
    part: str
    data: str
    X: NDArray[Any]
    y: Labels
    train: NDArray[np.bool_]
    activations: Activations | None = field(default=None)
    answer_order: Labels | None = None
    full_name: bool = False
    groups: Labels | None = None

    def __post_init__(self) -> None:
        if self.train.sum() < 2 or self.train.all():
            raise ProbebookError(
                f"{len(self.y)} {self.noun} are too few to split into training and test."
            )

    def __repr__(self) -> str:
        sizes = f"{self.train.sum()} training and {self.test.sum()} test {self.noun}"
        return f"<{self.title}: {sizes}>"

    @classmethod
    def of(cls, activations: Activations, part: str | None = None, layer: int = -1) -> "Cell":
        part, about = part or activations.default_part, activations.provenance
        X, y = activations.select(part, layer), activations.labels.astype(np.int64)
        order, groups = activations.answer_order.astype(np.int64), activations.groups
        names = (about["model"], part, about["data"])
        return cls(*names, X, y, activations.train, activations, order, groups=groups)

    @property
    def single(self) -> bool:
        """Whether the rows are single statements, which only the supervised baselines can read."""
        return self.X.shape[2] == 1

    @property
    def noun(self) -> str:
        return "statements" if self.single else "pairs"

    def folds(self, count: int = 3, seed: int = 0) -> list[NDArray[np.bool_]]:
        """Masks over all rows that divide the training rows, for validation. Groups stay whole."""
        rows = np.flatnonzero(self.train)
        groups = rows if self.groups is None else self.groups[rows]
        if (count := min(count, len(np.unique(groups)))) < 2:
            raise ProbebookError("The training rows are one group, so none can be held out.")
        # Each group goes to the fold that has the fewest of its labels so far.
        _, members = np.unique(groups, return_inverse=True)
        sizes = np.zeros((members.max() + 1, 3), np.int64)
        np.add.at(sizes, (members, self.y[rows]), 1)
        filled, places = np.zeros((count, 3), np.int64), np.empty(len(sizes), np.int64)
        for group in np.random.RandomState(seed).permutation(len(sizes)):
            places[group] = np.lexsort((filled.sum(1), filled @ sizes[group]))[0]
            filled[places[group]] += sizes[group]
        return [np.isin(np.arange(len(self.y)), rows[places[members] == k]) for k in range(count)]

    @property
    def mixes_answers(self) -> bool:
        """Whether a side has several answer words, which normalising by side would leave in."""
        return self.answer_order is not None and bool(np.ptp(self.answer_order, axis=0).any())

    def order_for(self, normalise: str) -> Labels | None:
        """The answers to centre by. With one word to a side that would change nothing."""
        check_choice("normalise", normalise, ("side", "answer"))
        if normalise == "answer" and self.answer_order is None:
            raise ProbebookError(
                f"To normalise by answer, {self.data} must give answer_order, of the shape (n, 2)."
            )
        return self.answer_order if normalise == "answer" and self.mixes_answers else None

    def normalised_by(self, normalise: str) -> "Cell":
        """By "answer", each half is first centred by its answer's mean over the training pairs."""
        if (order := self.order_for(normalise)) is None:
            return self
        return replace(self, X=AnswerMeans.of(self.X_train, order[self.train])(self.X, order))

    @property
    def model_title(self) -> str:
        """The model's short name, and the part where there are two."""
        name = self.model if self.full_name else self.model.rpartition("/")[2]
        both = self.activations and self.activations.provenance["kind"] == "encoder-decoder"
        return f"{name} {self.part}" if both else name

    @property
    def data_title(self) -> str:
        return BENCHMARKS[self.data].title if self.data in BENCHMARKS else self.data

    @property
    def title(self) -> str:
        return f"{self.model_title} on {self.data_title}"

    @property
    def labelled(self) -> bool:
        """Whether there are labels to learn from, and others to score on."""
        return all((self.y[side] >= 0).any() for side in (self.train, ~self.train))

    @property
    def test(self) -> NDArray[np.bool_]:
        """The pairs to score: where some have labels, only those."""
        return ~self.train & ((self.y >= 0) | (not self.labelled))

    @property
    def X_train(self) -> Floats:
        return self.X[self.train].astype(np.float64, copy=False)

    @property
    def X_test(self) -> Floats:
        return self.X[self.test].astype(np.float64, copy=False)

    @property
    def y_train(self) -> Labels:
        return np.where(self.known, self.y, UNLABELLED)[self.train]

    @property
    def y_test(self) -> Labels:
        return self.y[self.test]

    @property
    def known(self) -> NDArray[np.bool_]:
        """The training pairs that have labels, if some test pairs do too."""
        return self.train & (self.y >= 0) & self.labelled

    @property
    def _teaching(self) -> NDArray[np.bool_]:
        """Where nothing can be scored, a single probe may use every label."""
        return self.known if self.labelled else self.y >= 0

    @cached_property
    def normalisation(self) -> Normalisation:
        return Normalisation.of(self.X_train)

    @cached_property
    def by_template(self) -> Floats:
        """Every pair's normalised φ⁺ − φ⁻, `(n, templates, d)`; or each statement's φ."""
        return contrasts(self.normalisation(self.X))

    @cached_property
    def displacements(self) -> Floats:
        """`by_template`, averaged over the templates."""
        return self.by_template.mean(1)

    def model_answers(self, *, calibrated: bool) -> Labels:
        """The half that the model finds the likelier, or −1 where it was not asked.

        Calibrated, the threshold is the training pairs' median, which removes a model's bias for
        one answer word and reads no label.
        """
        scores = self.activations.zero_shot if self.activations else None
        if scores is None or np.isnan(scores[self.train]).all():
            return np.full(len(self.y), UNLABELLED)
        lead = np.diff(scores).mean((1, 2))
        threshold = np.nanmedian(lead[self.train]) if calibrated else 0
        return np.where(np.isnan(lead), UNLABELLED, lead > threshold)

    def label_draws(self, repeats: int, seed: int) -> list[tuple[int, int, NDArray[np.intp]]]:
        """(count, repeat, indices) for 2, 4, … 128 random training pairs with labels."""
        known, counts = np.flatnonzero(self.known), [2**k for k in range(1, 8)]
        return [
            (count, repeat, np.random.RandomState([seed, count, repeat]).permutation(known)[:count])
            for count in counts
            if count <= len(known)
            for repeat in range(repeats)
        ]

    def rows_for(self, probe: PairProbe) -> NDArray[np.bool_]:
        """The rows that `fit` trains this probe on."""
        return self._teaching if probe.needs_labels() else self.train

    def fit(self, probe: AnyProbe, order: Labels | None = None) -> AnyProbe:
        """Fit on the training pairs. A label-free probe takes its sign from those with labels."""
        rows = self.rows_for(probe)
        y = self.y[rows] if probe.needs_labels() else None
        return self.orient(probe.fit(self.X[rows], y, pick(order, rows)), order)

    def orient(self, probe: AnyProbe, order: Labels | None = None) -> AnyProbe:
        """Turn a fitted probe the way that the training labels say, if there are any."""
        rows = self._teaching
        return probe.orient(self.X[rows], self.y[rows], pick(order, rows)) if rows.any() else probe


def told_apart(cells: Sequence[Cell], names: Sequence[tuple[str, str]]) -> list[Cell]:
    """Where two models or data sets would share a title, give each the name that the user gave.

    `names` holds that (model, data) for each cell.
    """
    models, datasets = defaultdict(set), defaultdict(set)
    for cell, (model, data) in zip(cells, names, strict=True):
        models[cell.model_title].add(model)
        datasets[cell.data_title].add(data)
    return [
        replace(
            replace(cell, model=model, full_name=True)
            if len(models[cell.model_title]) > 1
            else cell,
            data=data if len(datasets[cell.data_title]) > 1 else cell.data,
        )
        for cell, (model, data) in zip(cells, names, strict=True)
    ]


def pick(order: Labels | None, rows: NDArray[np.bool_]) -> Labels | None:
    return None if order is None else order[rows]
