"""Every method, trained on one set of pairs. The estimators and the protocol both come here."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from probebook.errors import ProbebookError
from probebook.hardware import check_device, choose_device
from probebook.probes import losses, slopes, vinc
from probebook.probes.exact import ExactMD
from probebook.probes.inputs import Floats, Labels, check_count, check_positive
from probebook.probes.metrics import hits, sign_free
from probebook.probes.normalisation import Normalisation
from probebook.probes.shortcuts import unedited
from probebook.probes.slopes import Objective

if TYPE_CHECKING:
    from torch import Tensor

# Normalised halves closer than this differ by float32's rounding and nothing else.
_SAME_HALVES = 1e-4


@dataclass(frozen=True)
class Probes:
    """k probes: `weights` is `(k, d)`, in normalised space; `bias` and `loss` are `(k,)`."""

    weights: Floats
    bias: Floats
    loss: Floats

    def __getitem__(self, which: slice | list[int]) -> Probes:
        return Probes(self.weights[which], self.bias[which], self.loss[which])

    @property
    def directions(self) -> Floats:
        return self.weights / np.linalg.norm(self.weights, axis=1, keepdims=True)

    def best(self) -> Probes:
        return self[[int(self.loss.argmin())]]


class Trainer:
    """Normalises `pairs`, `(n, templates, 2, d)`, and trains on every template of every pair.

    Constant features are left out, and get a weight of zero. Only descent imports torch.
    """

    def __init__(
        self,
        pairs: Floats,
        *,
        epochs: int = 1000,
        learning_rate: float = 0.01,
        random_state: Any = None,
        device: str | None = None,
        normalisation: Normalisation | None = None,
    ) -> None:
        check_device(device)
        check_count("epochs", epochs)
        check_positive("learning_rate", learning_rate)
        self.normalisation = normalisation or Normalisation.of(pairs)
        self._varies = self.normalisation.gain.any(axis=(0, 1))
        halves = self.normalisation(pairs).reshape(-1, *pairs.shape[2:])
        halves = halves if self._varies.all() else halves[..., self._varies]
        self._negative, self._positive = halves[:, 0], halves[:, 1]
        self._u = self._positive - self._negative
        if max(self._u.max(initial=0), -self._u.min(initial=0)) <= _SAME_HALVES:
            raise ProbebookError(
                "The two halves of every pair are identical, or differ only by a constant that "
                "normalisation removes, so there is no contrast to probe. Check the statements; "
                "layer 0 often looks like this."
            )
        self._templates = pairs.shape[1]
        self._epochs, self._learning_rate = epochs, learning_rate
        self._rng = check_random_state(random_state)
        self._device = device

    def reseeded(self, random_state: Any) -> Trainer:
        """The same pairs with starts of its own, so that it can train beside this one."""
        other = copy.copy(self)
        other._rng = check_random_state(random_state)
        return other

    def ccs(self, count: int) -> Probes:
        return self._sigmoid_probes(losses.ccs, slopes.ccs, count, slice(None))

    def supervised(self, y: Labels, count: int) -> Probes:
        """Pairs with a negative label are unlabelled, and take no part."""
        labels = y.repeat(self._templates)
        known = labels[labels >= 0]
        truth, targets = self.tensor(known), self.tensor(np.concatenate([1 - known, known]))
        slope = functools.partial(slopes.supervised, targets=targets)
        loss = functools.partial(losses.supervised, y=truth)
        return self._sigmoid_probes(loss, slope, count, np.tile(labels >= 0, 2))

    def md_exact(self, lams: Sequence[float]) -> Probes:
        """An edited loss has no known solution, and is trained."""
        return self.eigenvectors(lams) if unedited("md") else self.md_gradient(lams)

    def eigenvectors(self, lams: Sequence[float]) -> Probes:
        directions, loss = zip(*map(self.exact.solve, lams), strict=True)
        return self._probes(np.array(directions), np.array(loss))

    def vinc(self, variance: float, negation: float) -> Probes:
        halves = np.stack([self._negative, self._positive], axis=1)
        halves = halves.reshape(-1, self._templates, *halves.shape[1:])
        direction, loss = vinc.solve(halves, variance, negation)
        return self._probes(direction[None], np.array([loss]))

    def md_gradient(self, lams: Sequence[float]) -> Probes:
        lam = self.tensor(lams)

        def loss(projections: Tensor) -> Tensor:
            sigma_d2, sigma_m2 = (projections**2).unflatten(1, (2, -1)).mean(-1).unbind(1)
            return losses.md(sigma_d2, sigma_m2, lam)

        features = _stacked(self._u, self._positive + self._negative)
        return self._probes(
            *self._descend(Objective(loss), features, self._starts(len(lams)), unit=True)
        )

    def ma(self, lams: Sequence[float]) -> Probes:
        lam = self.tensor(lams)
        objective = Objective(lambda s: losses.ma(s, lam), lambda s: slopes.ma(s, lam[:, None]))
        return self.minimise(objective, self.random(len(lams)))

    def smr(self, lams: Sequence[float], mean: losses.SmrMean) -> Probes:
        lam = self.tensor(lams)
        objective = Objective(
            lambda s: losses.smr(s, lam, mean), lambda s: slopes.smr(s, lam[:, None], mean)
        )
        return self.minimise(objective, self.random(len(lams)))

    def minimise(self, objective: Objective, start: Probes) -> Probes:
        """Train `start` on any loss of the separations θᵀu, which come as `(k, pairs)`."""
        weights = start.weights[:, self._varies]
        return self._probes(*self._descend(objective, self._u, weights, unit=True))

    def minimise_on_halves(self, loss: Callable[[Tensor, Tensor], Tensor], count: int) -> Probes:
        """Train on any loss of the two halves' projections, which come as `(k, pairs)` each."""
        objective = Objective(lambda projections: loss(*projections.chunk(2, dim=1)))
        features = _stacked(self._negative, self._positive)
        return self._probes(*self._descend(objective, features, self._starts(count), unit=True))

    def accuracy(self, directions: Floats, y: Labels) -> Floats:
        """The paper's metric `(k,)` on the labelled pairs."""
        u = self._u.reshape(len(y), self._templates, -1)
        return sign_free(hits(directions[:, self._varies], u, y).mean(1))

    def random(self, count: int) -> Probes:
        return self._probes(self._starts(count), np.zeros(count))

    @cached_property
    def exact(self) -> ExactMD:
        return ExactMD(self._u, self._positive + self._negative)

    def _sigmoid_probes(
        self,
        loss: Callable[[Tensor, Tensor], Tensor],
        slope: Callable[[Tensor], Tensor],
        count: int,
        rows: Any,
    ) -> Probes:
        """σ(θᵀφ + b). The bias is the weight of one more feature, and starts at zero."""
        features = _stacked(self._negative, self._positive)[rows]
        features = np.pad(features, [(0, 0), (0, 1)], constant_values=1)
        weights, final = self._descend(
            Objective(lambda logits: loss(*logits.sigmoid().chunk(2, dim=1)), slope),
            features,
            np.column_stack([self._starts(count), np.zeros(count)]),
            unit=False,
        )
        return Probes(self._probes(weights[:, :-1], final).weights, weights[:, -1], final)

    def _descend(
        self, objective: Objective, features: NDArray[Any], start: Floats, *, unit: bool
    ) -> tuple[Floats, Floats]:
        from probebook.probes.descent import descend

        return descend(
            objective,
            features,
            start,
            unit=unit,
            epochs=self._epochs,
            learning_rate=self._learning_rate,
            device=choose_device(self._device, mps=False),
        )

    def _starts(self, count: int) -> Floats:
        draws = self._rng.standard_normal((count, self._u.shape[1]))
        return draws / np.linalg.norm(draws, axis=1, keepdims=True)

    def _probes(self, weights: Floats, loss: Floats) -> Probes:
        full = np.zeros((len(weights), np.size(self._varies)))
        full[:, self._varies] = weights
        return Probes(full, np.zeros(len(weights)), loss)

    def tensor(self, values: Any) -> Tensor:
        with torch.inference_mode(False):
            device = choose_device(self._device, mps=False)
            return torch.tensor(np.asarray(values, np.float32), device=device)


def _stacked(first: Floats, second: Floats) -> NDArray[np.float32]:
    """Descent is in float32, so a copy in float64 would only take memory."""
    return np.concatenate([first, second], dtype=np.float32)
