"""A probe that minimises a loss of the user's own."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probebook.errors import ProbebookError, first_line
from probebook.probes.estimators import SigmoidProbe
from probebook.probes.inputs import Labels
from probebook.probes.search import ACCURACY_INTERVAL, Interval, search_lambda
from probebook.probes.training import Probes, Trainer


@dataclass(eq=False, repr=False)
class LossProbe(SigmoidProbe):
    """A probe that minimises your own loss. All its restarts train in one batch.

    Args:
        loss: `loss(negative, positive)` gets the normalised halves, projected on unit directions,
            as torch tensors `(probes, pairs)`. It returns one loss for each probe, `(probes,)`.
            A third argument gets each probe's λ, `(probes,)`.
        lam: For a loss with a third argument: a number, or an interval `(low, high)` to search
            for the best training accuracy, as the paper does. The default is the paper's
            interval, (0, 0.99). A search needs labels.
        sigmoid: Give the loss two probabilities, σ(θᵀφ + b), in place of the projections. The probe
            then learns θ's length and the bias b, and has `logits`, `outputs` and `predict_proba`.
            With CCS's loss it is `CCS`, which describes the remaining arguments.

    Attributes:
        lam_: The λ in use, if the loss has one.
    """

    loss: Callable[..., Tensor] | None
    lam: float | Interval | None = None
    _: KW_ONLY
    sigmoid: bool = False

    def needs_labels(self) -> bool:
        """Tell whether λ is searched for, which takes labels."""
        return isinstance(self._lambda_or_interval(), tuple)

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        if not callable(self.loss):
            raise ProbebookError(
                f"loss must be a function, not {self.loss!r}. A saved LossProbe holds no code: to "
                "fit it again, call set_params(loss=...) first."
            )
        if hasattr(self, "lam_"):  # An earlier fit may have had a loss with a λ.
            del self.lam_
        lam = self._lambda_or_interval()
        if lam is None:
            return self._minimise(trainer, self.restarts, lams=None)
        if isinstance(lam, tuple):
            if y is None:
                raise ProbebookError("Searching for λ needs labels: call fit(X, y), or set lam.")
            train = functools.partial(self._train_at, trainer)
            accuracy = functools.partial(trainer.accuracy, y=y)
            lam = search_lambda(train, accuracy, interval=lam)
        self.lam_: float = lam
        return self._train_at(trainer, [lam] * self.restarts)

    def _train_at(self, trainer: Trainer, lams: Sequence[float]) -> Probes:
        return self._minimise(trainer, len(lams), trainer.tensor(lams))

    def _minimise(self, trainer: Trainer, count: int, lams: Tensor | None) -> Probes:
        """Train `count` probes on the user's loss, and check its gradient at the first epoch."""
        checked = False

        def loss(negative: Tensor, positive: Tensor) -> Tensor:
            nonlocal checked
            # The user's loss gets copies, so it may change its arguments in place.
            arguments = [negative.clone(), positive.clone()]
            if lams is not None:
                arguments.append(lams.clone())
            values = self._call_loss(arguments, count)
            if not checked:
                _check_gradient(values, negative, positive, centred=not self.sigmoid)
                checked = True
            return values

        train = trainer.train_sigmoids if self.sigmoid else trainer.train_directions
        probes = train(loss, [trainer.negative, trainer.positive], count)
        if not np.isfinite(probes.loss).all():
            raise ProbebookError("The loss became NaN or infinite in training.")
        return probes

    def _call_loss(self, arguments: list[Tensor], count: int) -> Tensor:
        """Call the user's loss, and check that it gives one value for each of `count` probes."""
        assert self.loss is not None
        try:
            values = self.loss(*arguments)
        except Exception as error:
            raise ProbebookError(
                f"The loss raised {type(error).__name__}: {first_line(error)}. It gets torch "
                "tensors (probes, pairs), and λ as (probes,)."
            ) from error
        if not isinstance(values, Tensor) or values.shape != (count,):
            got = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise ProbebookError(
                f"The loss must return a torch tensor with one value for each probe, of the shape "
                f"({count},), not {got}. Average over the pairs with .mean(-1)."
            )
        return values

    def _lambda_or_interval(self) -> float | Interval | None:
        """Return the fixed λ, or the interval to search, or None if the loss has no λ."""
        if self.lam is None:
            return ACCURACY_INTERVAL if required_arguments(self.loss) == 3 else None
        ends: Any = self.lam if isinstance(self.lam, tuple | list) else (self.lam, self.lam)
        finite = all(isinstance(end, Real) and np.isfinite(float(end)) for end in ends)
        if len(ends) != 2 or not finite or ends[0] > ends[1]:
            raise ProbebookError(
                f"lam must be a number or an interval (low, high), not {self.lam!r}."
            )
        low, high = float(ends[0]), float(ends[1])
        return low if low == high else (low, high)


def required_arguments(function: Any) -> int:
    """Count the positional arguments that a call must give. It is 0 if they cannot be read."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return 0
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(
        parameter.kind in positional and parameter.default is parameter.empty
        for parameter in parameters
    )


def _check_gradient(values: Tensor, negative: Tensor, positive: Tensor, *, centred: bool) -> None:
    """Refuse a loss that is not finite, has no gradient, or mixes the probes of a batch."""
    if not values.isfinite().all():
        raise ProbebookError("The loss is NaN or infinite at the random start.")
    if not values.requires_grad:
        raise ProbebookError("The loss has no gradient. Write it in differentiable torch.")
    # The first probe's loss must not depend on the others' projections, or all would train wrongly.
    gradients = torch.autograd.grad(
        values[0], [negative, positive], retain_graph=True, materialize_grads=True
    )
    if any(gradient[1:].nan_to_num().any() for gradient in gradients):
        raise ProbebookError(
            "One probe's loss depends on the other probes. Reduce over the last axis alone, as in "
            ".mean(-1, keepdim=True)."
        )
    # Projections are centred, so a gradient that is the same for all pairs adds up to zero too.
    gradients = torch.autograd.grad(
        values.sum(), [negative, positive], retain_graph=True, materialize_grads=True
    )
    if all((gradient == (gradient[:, :1] if centred else 0)).all() for gradient in gradients):
        raise ProbebookError(
            "The loss has no gradient at any random start, so training would not move. Steps such "
            "as sign() and round() have none: use a smooth function, such as tanh(). Nor has a "
            "plain mean of the projections, which normalisation makes zero."
        )
