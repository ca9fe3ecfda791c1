"""Train linear probes on one set of contrast pairs, many probes at a time.

`gradient_descent` is the training loop. `Trainer` normalises the pairs, and hands each method's
loss to that loop or to the exact solver. The estimators and the paper's protocol both use it.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from torch import Tensor
from torch.optim.adamw import adamw

from probebook.errors import ProbebookError
from probebook.hardware import choose_device
from probebook.probes import losses
from probebook.probes.exact import ExactMD, solve_vinc
from probebook.probes.inputs import Floats, Labels, check_count, check_positive
from probebook.probes.metrics import share_correct, sign_free
from probebook.probes.normalisation import Normalisation

# From the projections of k probes, `(k, rows)`, to one loss for each probe, `(k,)`.
Loss = Callable[[Tensor], Tensor]
# The same, from the negative and the positive halves, `(k, pairs)` each.
PairLoss = Callable[[Tensor, Tensor], Tensor]

# Normalised halves closer than this differ by float32's rounding and nothing else.
_SAME_HALVES = 1e-4


@torch.inference_mode(False)  # The caller may have switched gradients off.
@torch.enable_grad()
def gradient_descent(
    loss: Loss,
    features: NDArray[Any],
    start: Floats,
    *,
    unit_length: bool,
    epochs: int,
    learning_rate: float,
    device: torch.device,
) -> tuple[Floats, Floats]:
    """Train k probes by full-batch AdamW, and return their weights `(k, d)` and losses `(k,)`.

    The probes are the rows of one matrix θ. Each loss depends on its own row alone, and AdamW
    updates every weight on its own, so minimising the sum trains them just as they would train
    apart.

    Args:
        loss: Gets the projections of the features on each probe.
        features: `(rows, d)`.
        start: The first weights, `(k, d)`.
        unit_length: Project on θ/|θ|. The length of θ itself stays free, as in the authors' code.
    """
    columns = torch.as_tensor(features, dtype=torch.float32, device=device).T.contiguous()
    theta = torch.tensor(start, dtype=torch.float32, device=device).contiguous().requires_grad_()
    take_step = _adamw_on(theta, learning_rate)

    def current_losses() -> Tensor:
        projections = theta @ columns
        if unit_length:
            projections = projections * (theta * theta).sum(1, keepdim=True).rsqrt()
        return loss(projections)

    for _ in range(epochs):
        (gradient,) = torch.autograd.grad(current_losses().sum(), theta)
        take_step(gradient)

    final_losses = current_losses()
    if not theta.isfinite().all():
        raise ProbebookError(
            f"Training diverged. Lower the learning rate from {learning_rate}, and check that the "
            "loss's gradient is finite."
        )
    return _to_float64(theta), _to_float64(final_losses)


def _adamw_on(theta: Tensor, learning_rate: float) -> Callable[[Tensor], None]:
    """Return a function that takes one step of `torch.optim.AdamW` on θ, given its gradient.

    This is torch's functional form of that class, with the class's defaults. The class imports
    torch's compiler and wraps every step, which makes a comparison take a fifth longer.
    """
    weights = theta.detach()  # It shares θ's memory.
    average, average_square = torch.zeros_like(weights), torch.zeros_like(weights)
    steps_taken = weights.new_zeros(())

    def take_step(gradient: Tensor) -> None:
        adamw(
            params=[weights],
            grads=[gradient.contiguous()],
            exp_avgs=[average],
            exp_avg_sqs=[average_square],
            max_exp_avg_sqs=[],
            state_steps=[steps_taken],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=0.01,
            eps=1e-8,
            maximize=False,
        )

    return take_step


@dataclass(frozen=True)
class Probes:
    """A batch of k trained probes.

    Attributes:
        weights: `(k, d)`, in normalised space.
        bias: `(k,)`. It is zero for the methods that have none.
        loss: `(k,)`, on the training pairs.
    """

    weights: Floats
    bias: Floats
    loss: Floats

    def __getitem__(self, which: slice | list[int]) -> "Probes":
        return Probes(self.weights[which], self.bias[which], self.loss[which])

    @property
    def directions(self) -> Floats:
        """The weights at unit length."""
        return self.weights / np.linalg.norm(self.weights, axis=1, keepdims=True)

    def best(self) -> "Probes":
        """Return a batch of one: the probe with the lowest loss."""
        return self[[int(self.loss.argmin())]]


class Trainer:
    """Normalises `pairs`, `(n, templates, 2, d)`, and trains probes on them by any method.

    Each template of a pair counts as a pair of its own. Constant features are left out, and get a
    weight of zero. A method trains `count` probes, or one for each λ in `lams`. Their random starts
    come from one generator, so they depend on what this trainer has trained before.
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
        self._device = choose_device(device, mps=False)
        check_count("epochs", epochs)
        check_positive("learning_rate", learning_rate)
        self._epochs = epochs
        self._learning_rate = learning_rate
        self._rng = check_random_state(random_state)
        self._templates = pairs.shape[1]

        self.normalisation = normalisation or Normalisation.of(pairs)
        self._feature_varies = self.normalisation.gain.any(axis=(0, 1))
        halves = self.normalisation(pairs).reshape(-1, *pairs.shape[2:])
        if not self._feature_varies.all():
            halves = halves[..., self._feature_varies]
        self._negative = halves[:, 0]
        self._positive = halves[:, 1]
        self._u = self._positive - self._negative
        if np.abs(self._u).max(initial=0) <= _SAME_HALVES:
            raise ProbebookError(
                "The two halves of every pair are identical, or differ only by a constant that "
                "normalisation removes, so there is no contrast to probe. Check the statements; "
                "layer 0 often looks like this."
            )

    def reseeded(self, random_state: Any) -> Self:
        """Return a trainer of the same pairs that has a random generator of its own."""
        other = copy.copy(self)
        other._rng = check_random_state(random_state)
        return other

    # The methods that train by gradient descent.

    def ccs(self, count: int) -> Probes:
        """Train probes on the CCS loss."""
        return self._train_sigmoid_probes(losses.ccs, self._negative, self._positive, count)

    def supervised(self, y: Labels, count: int) -> Probes:
        """Train probes on the labels. A pair whose label is negative is unlabelled, and unused."""
        labels = y.repeat(self._templates)
        labelled = labels >= 0
        truth = self.tensor(labels[labelled])

        def loss(p_negative: Tensor, p_positive: Tensor) -> Tensor:
            return losses.supervised(p_negative, p_positive, y=truth)

        negative, positive = self._negative[labelled], self._positive[labelled]
        return self._train_sigmoid_probes(loss, negative, positive, count)

    def md_gradient(self, lams: Sequence[float]) -> Probes:
        """Train probes on the MD loss by gradient descent, as the paper does."""
        lam = self.tensor(lams)

        def loss(projections: Tensor) -> Tensor:
            along_u, along_v = projections.chunk(2, dim=1)
            return losses.md((along_u**2).mean(-1), (along_v**2).mean(-1), lam)

        features = _concatenate(self._u, self._positive + self._negative)
        return self._train_directions(loss, features, self._random_starts(len(lams)))

    def ma(self, lams: Sequence[float]) -> Probes:
        """Train probes on the Mean Absolute loss."""
        lam = self.tensor(lams)
        start = self.random(len(lams))
        return self.minimise(lambda separation: losses.ma(separation, lam), start)

    def smr(self, lams: Sequence[float], mean: losses.SmrMean) -> Probes:
        """Train probes on the Square Mean Root loss."""
        lam = self.tensor(lams)
        start = self.random(len(lams))
        return self.minimise(lambda separation: losses.smr(separation, lam, mean), start)

    def minimise(self, loss: Loss, start: Probes) -> Probes:
        """Train the probes `start` on any loss of the separations θᵀu, `(k, pairs)`."""
        return self._train_directions(loss, self._u, start.weights[:, self._feature_varies])

    def minimise_on_halves(self, loss: PairLoss, count: int) -> Probes:
        """Train probes on any loss of the projections θᵀφ⁻ and θᵀφ⁺, `(k, pairs)` each."""

        def loss_of_all_rows(projections: Tensor) -> Tensor:
            negative, positive = projections.chunk(2, dim=1)
            return loss(negative, positive)

        features = _concatenate(self._negative, self._positive)
        return self._train_directions(loss_of_all_rows, features, self._random_starts(count))

    # The methods that need no training.

    @cached_property
    def exact(self) -> ExactMD:
        """The exact solver of the MD loss on these pairs."""
        return ExactMD(self._u, self._positive + self._negative)

    def md_exact(self, lams: Sequence[float]) -> Probes:
        """Return the unit vector that minimises the MD loss at each λ: the lowest eigenvector."""
        directions, minima = zip(*(self.exact.solve(lam) for lam in lams), strict=True)
        return self._as_probes(np.array(directions), np.array(minima))

    def pca(self) -> Probes:
        """Return the first principal component of the displacements."""
        direction, loss = self.exact.principal_component()
        return self._as_probes(direction[None], np.array([loss]))

    def vinc(self, variance: float, negation: float) -> Probes:
        """Return the solution of VINC's eigenproblem."""
        halves = np.stack([self._negative, self._positive], axis=1)
        by_template = halves.reshape(-1, self._templates, *halves.shape[1:])
        direction, loss = solve_vinc(by_template, variance, negation)
        return self._as_probes(direction[None], np.array([loss]))

    def random(self, count: int) -> Probes:
        """Draw unit vectors uniformly at random. Their losses are given as zero."""
        return self._as_probes(self._random_starts(count), np.zeros(count))

    # What the methods share.

    def accuracy(self, directions: Floats, y: Labels) -> Floats:
        """Return each direction's max(a, 1 − a), for its accuracy a on the labelled pairs."""
        u = self._u.reshape(len(y), self._templates, -1)
        return sign_free(share_correct(directions[:, self._feature_varies], u, y).mean(1))

    @torch.inference_mode(False)  # Autograd refuses a tensor that was made in inference mode.
    def tensor(self, values: Any) -> Tensor:
        """Convert values that a loss needs, such as λ, to float32 on the training device."""
        return torch.tensor(np.asarray(values, np.float32), device=self._device)

    def _train_sigmoid_probes(
        self, loss: PairLoss, negative: Floats, positive: Floats, count: int
    ) -> Probes:
        """Train probes on a loss of their outputs σ(θᵀφ + b)."""

        def loss_of_logits(logits: Tensor) -> Tensor:
            p_negative, p_positive = logits.sigmoid().chunk(2, dim=1)
            return loss(p_negative, p_positive)

        # The bias is the weight of one more feature, which is always 1. It starts at zero.
        features = np.pad(_concatenate(negative, positive), [(0, 0), (0, 1)], constant_values=1)
        start = np.column_stack([self._random_starts(count), np.zeros(count)])
        trained, final_losses = self._descend(loss_of_logits, features, start, unit_length=False)
        weights, bias = trained[:, :-1], trained[:, -1]
        return Probes(self._with_constant_features(weights), bias, final_losses)

    def _train_directions(self, loss: Loss, features: NDArray[Any], start: Floats) -> Probes:
        """Train probes on a loss of the features' projections on unit vectors."""
        weights, final_losses = self._descend(loss, features, start, unit_length=True)
        return self._as_probes(weights, final_losses)

    def _descend(
        self, loss: Loss, features: NDArray[Any], start: Floats, *, unit_length: bool
    ) -> tuple[Floats, Floats]:
        return gradient_descent(
            loss,
            features,
            start,
            unit_length=unit_length,
            epochs=self._epochs,
            learning_rate=self._learning_rate,
            device=self._device,
        )

    def _random_starts(self, count: int) -> Floats:
        draws = self._rng.standard_normal((count, self._u.shape[1]))
        return draws / np.linalg.norm(draws, axis=1, keepdims=True)

    def _as_probes(self, weights: Floats, loss: Floats) -> Probes:
        return Probes(self._with_constant_features(weights), np.zeros(len(weights)), loss)

    def _with_constant_features(self, weights: Floats) -> Floats:
        """Put the features that were left out back in, with weights of zero."""
        full = np.zeros((len(weights), np.size(self._feature_varies)))
        full[:, self._feature_varies] = weights
        return full


def _concatenate(first: Floats, second: Floats) -> NDArray[np.float32]:
    """Join two sets of rows in float32, in which they are trained. It saves a copy in float64."""
    return np.concatenate([first, second], dtype=np.float32)


def _to_float64(values: Tensor) -> Floats:
    return values.detach().cpu().numpy().astype(np.float64)
