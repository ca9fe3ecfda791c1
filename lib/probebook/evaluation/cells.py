"""The cell: one model's states on one data set, split into training and test rows.

The name comes from the paper's tables, which have a cell for each model and data set.
"""

import hashlib
import itertools
from collections.abc import Hashable, Iterable, Sequence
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
from probebook.store.activations import Activations, is_legacy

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

    def folds(self, count: int = 3, seed: int = 0) -> list[Mask]:
        """Divide the training rows for cross-validation. Each fold is a mask over all the rows.

        Groups stay whole. In random order, each goes to the fold that has the fewest rows with
        its labels so far, and among equals to the smallest.
        """
        rows = np.flatnonzero(self.train)
        groups = rows if self.groups is None else self.groups[rows]
        names, group_of_row = np.unique(groups, return_inverse=True)
        count = min(count, len(names))
        if count < 2:
            raise ProbebookError("The training rows are one group, so none can be held out.")

        # The three columns count the labels 0, 1 and −1.
        labels_in_group = np.zeros((len(names), 3), np.int64)
        np.add.at(labels_in_group, (group_of_row, self.y[rows]), 1)
        labels_in_fold = np.zeros((count, 3), np.int64)
        fold_of_group = np.empty(len(names), np.int64)
        for group in np.random.RandomState(seed).permutation(len(names)):
            overlaps = labels_in_fold @ labels_in_group[group]
            fold = np.lexsort((labels_in_fold.sum(1), overlaps))[0]
            fold_of_group[group] = fold
            labels_in_fold[fold] += labels_in_group[group]

        fold_of_row = np.full(len(self.y), -1)
        fold_of_row[rows] = fold_of_group[group_of_row]
        return [fold_of_row == fold for fold in range(count)]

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


def check_same_model(cells: Sequence[Cell], names: Sequence[object] | None = None) -> None:
    """Refuse cells between which no direction carries over.

    They must have the same width and, as far as their files say, the same model, revision, part,
    layer and pooling. An `.npz` file says none of that. Messages call the cells by their `names`,
    which are by default those of their data.
    """
    named = list(zip(names or [cell.data for cell in cells], cells, strict=True))
    for (name, cell), (other_name, other) in itertools.combinations(named, 2):
        difference = _difference_in_origin(cell, other)
        if difference:
            raise ProbebookError(f"{name} and {other_name} {difference}")


def _difference_in_origin(first: Cell, second: Cell) -> str:
    """Say how the two cells' states differ in where they come from, or return ""."""
    if first.activations and second.activations:
        one, other = first.activations.provenance, second.activations.provenance
        if one["model"] != other["model"]:
            return (
                f"come from different models, {one['model']} and {other['model']}, so no direction "
                "carries over."
            )
        if any(one.get(key) != other.get(key) for key in ("revision", "base_revision")):
            return (
                f"come from different models: two versions of {one['model']}, or two folders of "
                "that name. Extract both with the same one."
            )
        if (first.part, first.layer) != (second.part, second.layer):
            return (
                f"give different layers: layer {first.layer} of the {first.part}, and layer "
                f"{second.layer} of the {second.part}. Choose one with --layer and --part."
            )
        pools = one.get("pool", "last"), other.get("pool", "last")
        if pools[0] != pools[1]:
            return f"differ in pooling: {pools[0]} and {pools[1]}. Extract both with one --pool."
        is_read_otherwise = pools[0] == "mean" or "messages" in one | other
        if is_read_otherwise and is_legacy(one) != is_legacy(other):
            return (
                "were extracted by releases that average tokens and read chats differently. "
                "Extract the older one again."
            )
    if first.X.shape[-1] != second.X.shape[-1]:
        return f"have {first.X.shape[-1]} and {second.X.shape[-1]} features."
    return ""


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


def shared_with_training(source: Cell, target: Cell) -> Mask:
    """Mark the rows of `target` that `source` trains on, themselves or through their group."""
    training_rows = itertools.compress(_row_keys(source), source.train)
    return was_trained_on(_row_keys(target), itertools.chain.from_iterable(training_rows))


def was_trained_on(rows: Iterable[Iterable[Hashable]], trained_keys: Iterable[Hashable]) -> Mask:
    """Mark the rows that share a key with a training row: a hash, a content key or a group."""
    trained = set(trained_keys)
    return np.array([not trained.isdisjoint(keys) for keys in rows], bool)


def _row_keys(cell: Cell) -> list[list[Hashable]]:
    """List the keys by which each row is known in other files."""
    if cell.activations is None:
        return [[key] for key in state_keys(cell.X)]
    rows: list[list[Hashable]] = [[row_hash] for row_hash in cell.activations.hashes]
    for row, keys in enumerate(rows):
        if cell.activations.content_keys:
            keys += cell.activations.content_keys[row]
        if cell.groups is not None:
            keys.append(int(cell.groups[row]))
    return rows


def state_keys(X: NDArray[Any]) -> list[str]:
    """Return a key that identical rows of `X` share, whichever way round a pair's halves are."""

    def key(half: NDArray[Any]) -> str:
        return hashlib.sha256((half + 0.0).tobytes()).hexdigest()[:32]  # −0.0 + 0.0 is 0.0.

    return ["".join(sorted(map(key, row.swapaxes(0, 1)))) for row in X]


def select_rows(values: Labels | None, rows: Mask) -> Labels | None:
    """Index an optional array, such as an answer order or groups. None stays None."""
    return None if values is None else values[rows]
