"""A probe that minimises a loss of the user's own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from probebook.errors import ProbebookError, first_line
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Labels
from probebook.probes.search import ACCURACY_INTERVAL, Interval, search_lambda
from probebook.probes.training import Probes, Trainer

if TYPE_CHECKING:
    from torch import Tensor


class LossProbe(PairProbe):
    """The unit direction that minimises your own loss. All its restarts train in one batch.

    Args:
        loss: `loss(negative, positive)` gets the normalised halves, projected on the directions,
            as torch tensors `(probes, pairs)`. It returns one loss for each probe, `(probes,)`.
            A third argument gets each probe's λ, `(probes,)`.
        lam: For a loss with a third argument: a number, or an interval `(low, high)` to search
            for the best training accuracy, as the paper does. The default is the paper's
            interval, (0, 0.99). A search needs labels. The remaining arguments are those of `CCS`.

    Attributes:
        lam_: The λ in use, if the loss has one.
    """

    def __init__(
        self,
        loss: Callable[..., Tensor] | None,
        lam: float | Interval | None = None,
        *,
        restarts: int = 10,
        epochs: int = 1000,
        learning_rate: float = 0.01,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.loss, self.lam = loss, lam
        self.restarts, self.epochs, self.learning_rate = restarts, epochs, learning_rate
        self.random_state, self.device = random_state, device

    def needs_labels(self) -> bool:
        return isinstance(self._lambda(), tuple)

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        if not callable(self.loss):
            raise ProbebookError(
                f"loss must be a function, not {self.loss!r}. A saved LossProbe holds no code: to "
                "fit it again, call set_params(loss=...) first."
            )
        self.__dict__.pop("lam_", None)
        if (lam := self._lambda()) is None:
            return self._minimise(trainer, self.restarts)
        if isinstance(lam, tuple):
            if y is None:
                raise ProbebookError("Searching for λ needs labels: call fit(X, y), or set lam.")
            train = functools.partial(self._train_at, trainer)
            lam = search_lambda(train, functools.partial(trainer.accuracy, y=y), lam)
        self.lam_ = lam
        return self._train_at(trainer, [lam] * self.restarts)

    def _train_at(self, trainer: Trainer, lams: Sequence[float]) -> Probes:
        return self._minimise(trainer, len(lams), trainer.tensor(lams))

    def _minimise(self, trainer: Trainer, count: int, *lam: Tensor) -> Probes:
        checked = False

        def loss(negative: Tensor, positive: Tensor) -> Tensor:
            nonlocal checked
            values = self._call(negative.clone(), positive.clone(), *map(torch.clone, lam))
            if not checked:
                _check_gradient(values, negative, positive)
                checked = True
            return values

        probes = trainer.minimise_on_halves(loss, count)
        if not np.isfinite(probes.loss).all():
            raise ProbebookError("The loss became NaN or infinite in training.")
        return probes

    def _call(self, negative: Tensor, *others: Tensor) -> Tensor:
        assert self.loss is not None
        try:
            values = self.loss(negative, *others)
        except Exception as error:
            raise ProbebookError(
                f"The loss raised {type(error).__name__}: {first_line(error)}. It gets torch "
                "tensors (probes, pairs), and λ as (probes,)."
            ) from error
        if not isinstance(values, torch.Tensor) or values.shape != (len(negative),):
            got = tuple(values.shape) if isinstance(values, torch.Tensor) else type(values).__name__
            raise ProbebookError(
                f"The loss must return a torch tensor with one value for each probe, of the shape "
                f"({len(negative)},), not {got}. Average over the pairs with .mean(-1)."
            )
        return values

    def _lambda(self) -> float | Interval | None:
        if self.lam is None:
            return ACCURACY_INTERVAL if required_arguments(self.loss) == 3 else None
        ends: Any = self.lam if isinstance(self.lam, tuple | list) else (self.lam, self.lam)
        finite = all(isinstance(end, Real) and np.isfinite(float(end)) for end in ends)
        if len(ends) != 2 or not finite or ends[0] > ends[1]:
            raise ProbebookError(
                f"lam must be a number or an interval (low, high), not {self.lam!r}."
            )
        return float(ends[0]) if ends[0] == ends[1] else (float(ends[0]), float(ends[1]))


def required_arguments(function: Any) -> int:
    """How many positional arguments a call must give; 0 if that cannot be read."""
    try:
        arguments = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return 0
    return sum(a.default is a.empty and a.kind < a.VAR_POSITIONAL for a in arguments)


def _check_gradient(values: Tensor, *halves: Tensor) -> None:
    """Probes share a batch, so a loss that looks across them would train each of them wrongly."""
    if not values.isfinite().all():
        raise ProbebookError("The loss is NaN or infinite at the random start.")
    if not values.requires_grad:
        raise ProbebookError("The loss has no gradient. Write it in differentiable torch.")
    slopes = torch.autograd.grad(values[0], halves, retain_graph=True, materialize_grads=True)
    if any(slope[1:].nan_to_num().any() for slope in slopes):
        raise ProbebookError(
            "One probe's loss depends on the other probes. Reduce over the last axis alone, as in "
            ".mean(-1, keepdim=True)."
        )
