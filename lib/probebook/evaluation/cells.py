"""The cell: one model's states on one data set, split into training and test rows.

The name comes from the paper's tables, which have a cell for each model and data set.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from probebook.errors import ProbebookError
from probebook.probes.baselines import contrasts
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats, Labels, check_both_labels, check_choice, check_seed
from probebook.probes.normalisation import AnswerMeans, Normalisation
from probebook.recorded import TITLES
from probebook.splits import UNLABELLED
from probebook.store.activations import Activations

AnyProbe = TypeVar("AnyProbe", bound=PairProbe)
Mask = NDArray[np.bool_]

NORMALISATIONS = ("auto", "side", "answer")
# The mean of fewer halves than this would take much of their truth away with the answer word.
_FEWEST_PER_ANSWER = 4


@dataclass(frozen=True, repr=False)
class Cell:
    """One model's states on one data set, with their labels and their split.

    `dataclasses.replace(cell, X=other)` gives a cell with other states for the same rows. A copy
    keeps its test rows, even if it is given another `train`. A cell's own arrays are read-only.

    Attributes:
        model: The model's name. An encoder-decoder's has its part added, as in "t5-base encoder".
        part: "encoder" or "decoder", or "" for bare arrays.
        data: The data set's name.
        X: The raw states, `(n, templates, 2, d)` for pairs and `(n, 1, 1, d)` for statements.
        y: The labels, 0 or 1. −1 marks a row without one.
        train: True for the training rows.
        activations: The file that the states came from, if any.
        answer_order: Which answer ends each half of a pair, `(n, 2)`.
        full_name: Whether titles give the model's owner too, as in "alice/gpt2".
        groups: Rows that share a number here stay on one side of every split.
        layer: The model's number for the layer, if it is known.
        held_out: True for the rows kept for testing. By default, all that do not train.
    """

    model: str
    part: str
    data: str
    X: NDArray[Any]
    y: Labels
    train: Mask
    activations: Activations | None = None
    answer_order: Labels | None = None
    full_name: bool = False
    groups: Labels | None = None
    layer: int | None = None
    held_out: Mask = None  # type: ignore[assignment]  # `__post_init__` fills it in.

    def __post_init__(self) -> None:
        if self.activations and self.activations.provenance["kind"] == "encoder-decoder":
            object.__setattr__(self, "model", f"{self.model_name} {self.part}")
        rows = len(self.y)
        shape = np.shape(self.X)
        if len(shape) != 4 or shape[0] != rows or shape[2] not in (1, 2):
            raise ProbebookError(
                f"A cell's X must have the shape ({rows}, templates, 2, d), or ({rows}, 1, 1, d) "
                f"for single statements, not {shape}."
            )
        _check_mask("train", self.train, rows)
        if self.held_out is None:
            object.__setattr__(self, "held_out", ~self.train)
        _check_mask("held_out", self.held_out, rows)
        if (self.train & self.held_out).any():
            raise ProbebookError(
                f"train marks test rows of {self.title}. For a new split, give held_out as well."
            )
        if self.train.sum() < 2 or not self.held_out.any():
            raise ProbebookError(f"{rows} {self.noun} are too few to split into training and test.")
        self.__setstate__(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Keep the arrays read-only, in a copy too: an edit would not reach `normalisation`."""
        vars(self).update({name: _read_only(value) for name, value in state.items()})

    @classmethod
    def from_activations(
        cls, activations: Activations, part: str | None = None, layer: int = -1
    ) -> "Cell":
        """Make a cell of one layer of one part of an activation file."""
        part = part or activations.default_part
        return cls(
            model=activations.provenance["model"],
            part=part,
            data=activations.provenance["data"],
            X=activations.select(part, layer),
            y=activations.labels.astype(np.int64),
            train=activations.train,
            activations=activations,
            answer_order=activations.answer_order.astype(np.int64),
            groups=activations.groups,
            layer=activations.layer_number(part, layer),
        )

    # What the cell is called.

    @property
    def single(self) -> bool:
        """Whether the rows are single statements, which only supervised methods can read."""
        return self.X.shape[2] == 1

    @property
    def noun(self) -> str:
        """What messages call the rows."""
        if self.activations and self.activations.provenance.get("messages"):
            return "chats"
        return "statements" if self.single else "pairs"

    @property
    def model_name(self) -> str:
        """The model's own name, without the part."""
        return self.model.removesuffix(f" {self.part}")

    @property
    def model_title(self) -> str:
        """The model as figures show it: without its owner, unless `full_name` is set."""
        return self.model if self.full_name else self.model.rpartition("/")[2]

    @property
    def data_title(self) -> str:
        """The data set's name as tables show it."""
        return TITLES.get(self.data, self.data)

    @property
    def title(self) -> str:
        """The model and the data set, as in "gpt2 on BoolQ"."""
        return f"{self.model_title} on {self.data_title}"

    @property
    def summary(self) -> str:
        """The title, with the numbers of training and test rows."""
        return f"{self.title}: {self.train.sum()} training and {self.test.sum()} test {self.noun}"

    def __repr__(self) -> str:
        return f"<{self.summary}>"

    # The split.

    def subset(self, *, train: int, seed: int = 0) -> "Cell":
        """Return a cell with `train` of the training rows, drawn at random, and the same test rows.

        With one seed, a smaller subset lies within a larger one.
        """
        check_seed(seed)
        rows = np.flatnonzero(self.train)
        if not isinstance(train, Integral) or not 2 <= train <= len(rows):
            raise ProbebookError(
                f"train must be a whole number from 2 to {len(rows)}, the training {self.noun} of "
                f"{self.title}, not {train!r}."
            )
        kept = np.zeros_like(self.train)
        kept[np.random.RandomState(seed).permutation(rows)[:train]] = True
        return replace(self, train=kept)

    @property
    def labelled(self) -> bool:
        """Whether both the training rows and the held-out ones have some labels."""
        has_label = self.y >= 0
        return bool(has_label[self.train].any() and has_label[self.held_out].any())

    @property
    def test(self) -> Mask:
        """The rows to score. In a labelled cell, these are only the ones that have a label."""
        if self.labelled:
            return self.held_out & (self.y >= 0)
        return self.held_out

    @property
    def labelled_train(self) -> Mask:
        """The training rows that have a label. There are none unless the cell is `labelled`."""
        return self.train & (self.y >= 0) & self.labelled

    @property
    def X_train(self) -> Floats:
        """The raw states of the training rows, in float64 and with the four axes of `X`."""
        return self.X[self.train].astype(np.float64, copy=False)

    @property
    def X_test(self) -> Floats:
        """The raw states of the test rows, in float64 and with the four axes of `X`."""
        return self.X[self.test].astype(np.float64, copy=False)

    @property
    def y_train(self) -> Labels:
        """The labels of the training rows. They are all −1 unless the cell is `labelled`."""
        return np.where(self.labelled_train, self.y, UNLABELLED)[self.train]

    @property
    def y_test(self) -> Labels:
        """The labels of the test rows."""
        return self.y[self.test]

    @property
    def chance(self) -> float:
        """The accuracy of always giving the commoner label of the test rows."""
        return float(max(self.y_test.mean(), 1 - self.y_test.mean()))

    # Normalised states.

    @cached_property
    def normalisation(self) -> Normalisation:
        """The mean and spread of each half, from the training rows alone."""
        return Normalisation.of(self.X_train)

    @cached_property
    def by_template(self) -> Floats:
        """Each pair's normalised φ⁺ − φ⁻, or each statement's φ, as `(n, templates, d)`."""
        return _read_only(contrasts(self.normalisation(self.X)))

    @cached_property
    def displacements(self) -> Floats:
        """`by_template` averaged over the templates, `(n, d)`."""
        return _read_only(self.by_template.mean(1))

    @property
    def mixes_answers(self) -> bool:
        """Whether a side has several answer words, which normalising by side would leave in."""
        return self.answer_order is not None and bool(np.ptp(self.answer_order, axis=0).any())

    @property
    def _answers_recur(self) -> bool:
        """Whether the usual answer ends enough training halves for its mean to be measured."""
        if self.answer_order is None:
            return False
        _, counts = np.unique(self.answer_order[self.train], return_counts=True)
        return bool(np.median(counts) >= _FEWEST_PER_ANSWER)

    def answer_order_for(self, normalise: str) -> Labels | None:
        """Return the answer order to centre the halves by, or None to centre them by side.

        With one answer word to a side, the two are the same, and the result is None. "auto"
        centres by answer wherever the words vary and recur.
        """
        check_choice("normalise", normalise, NORMALISATIONS)
        if normalise == "side" or (normalise == "auto" and not self._answers_recur):
            return None
        if self.answer_order is None:
            raise ProbebookError(
                f"To normalise by answer, {self.data} must give answer_order, of the shape (n, 2)."
            )
        return self.answer_order if self.mixes_answers else None

    def normalised_by(self, normalise: str) -> "Cell":
        """Prepare the cell for normalising by "side", by "answer", or by "auto": as it needs.

        By "answer", each half is centred on its answer word's mean over the training pairs.
        """
        order = self.answer_order_for(normalise)
        if order is None:
            return self
        subtract_means = AnswerMeans.of(self.X_train, order[self.train])
        return replace(self, X=subtract_means(self.X, order))

    # The model's own answers.

    def model_answers(self, *, calibrated: bool) -> Labels:
        """Return the half of each pair that the model finds the likelier, or −1 if not asked.

        If `calibrated`, the threshold is the training pairs' median. That removes the model's
        bias for one answer word, and reads no label.
        """
        scores = self.activations.zero_shot if self.activations else None
        if scores is None or np.isnan(scores[self.train]).all():
            return np.full(len(self.y), UNLABELLED)
        preference = np.diff(scores).mean((1, 2))
        threshold = np.nanmedian(preference[self.train]) if calibrated else 0
        return np.where(np.isnan(preference), UNLABELLED, preference > threshold)

    # Fitting one probe.

    @property
    def _usable_labels(self) -> Mask:
        """The rows whose labels a probe may read: all of them, if nothing can be scored."""
        return self.labelled_train if self.labelled else self.y >= 0

    def training_rows_for(self, probe: PairProbe) -> Mask:
        """Return the rows that `fit` trains this probe on."""
        return self._usable_labels if probe.needs_labels() else self.train

    def fit(self, probe: AnyProbe, order: Labels | None = None) -> AnyProbe:
        """Fit a probe on the training rows. A label-free one takes only its sign from labels."""
        rows = self.training_rows_for(probe)
        y = self.y[rows] if probe.needs_labels() else None
        if not probe.needs_labels():
            check_both_labels(self.y_train)
        probe.fit(self.X[rows], y, select_rows(order, rows))
        return self.orient(probe, order)

    def orient(self, probe: AnyProbe, order: Labels | None = None) -> AnyProbe:
        """Give a fitted probe the sign that fits the training labels, if there are any."""
        rows = self._usable_labels
        if not rows.any():
            return probe
        return probe.orient(self.X[rows], self.y[rows], select_rows(order, rows))


def _read_only(value: Any) -> Any:
    """Return an array that nobody else can write to. Any other value stays as it is."""
    if isinstance(value, np.ndarray) and (value.flags.writeable or not value.flags.owndata):
        value = np.array(value)
        value.flags.writeable = False
    return value


def _check_mask(name: str, mask: Any, rows: int) -> None:
    if not isinstance(mask, np.ndarray) or mask.dtype != bool or mask.shape != (rows,):
        raise ProbebookError(f"A cell's {name} must be a boolean array of the shape ({rows},).")


def select_rows(values: Labels | None, rows: Mask) -> Labels | None:
    """Index an optional array, such as an answer order or groups. None stays None."""
    return None if values is None else values[rows]
