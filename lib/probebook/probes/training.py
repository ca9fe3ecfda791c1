"""Train linear probes on one set of contrast pairs, many probes at a time.

`Trainer` normalises the pairs, and minimises whichever loss an estimator hands to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from torch import Tensor
from torch.optim.adamw import adamw

from probebook.errors import ProbebookError
from probebook.hardware import choose_device
from probebook.probes.exact import ExactMD
from probebook.probes.inputs import Floats, Labels, check_count, check_positive
from probebook.probes.metrics import sign_free
from probebook.probes.normalisation import Normalisation

# From one or more tensors `(k, pairs)`, for k probes, to one loss for each probe, `(k,)`.
Loss = Callable[..., Tensor]

# Normalised halves closer than this differ by float32's rounding and nothing else.
_SAME_HALVES = 1e-4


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
    """Normalises `pairs`, `(n, templates, 2, d)`, and trains probes on them.

    Each template of a pair counts as a pair of its own. Constant features are left out, and get a
    weight of zero. Random starts come from one generator, so they depend on what this trainer has
    trained before.

    Attributes:
        negative, positive: The normalised halves φ⁻ and φ⁺, `(n · templates, features that vary)`.
        u: The displacements φ⁺ − φ⁻.
    """

    def __init__(
        self,
        pairs: Floats,
        *,
        epochs: int = 1000,
        learning_rate: float = 0.01,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self._device = choose_device(device, mps=False)
        check_count("epochs", epochs)
        check_positive("learning_rate", learning_rate)
        self._epochs = epochs
        self._learning_rate = learning_rate
        self._rng = check_random_state(random_state)

        self.templates = pairs.shape[1]
        self.normalisation = Normalisation.of(pairs)
        self._feature_varies = self.normalisation.gain.any(axis=(0, 1))
        halves = self.normalisation(pairs).reshape(-1, *pairs.shape[2:])
        if not self._feature_varies.all():
            halves = halves[..., self._feature_varies]
        self.negative, self.positive = halves[:, 0], halves[:, 1]
        self.u = self.positive - self.negative
        if np.abs(self.u).max(initial=0) <= _SAME_HALVES:
            raise ProbebookError(
                "The two halves of every pair are identical, or differ only by a constant that "
                "normalisation removes, so there is no contrast to probe. Check the statements; "
                "layer 0 often looks like this."
            )

    @property
    def v(self) -> Floats:
        """The sums φ⁺ + φ⁻, which are twice the midpoints."""
        return self.positive + self.negative

    @cached_property
    def exact(self) -> ExactMD:
        """The solver of eigenproblems in the second moments of `u` and `v`."""
        return ExactMD(self.u, self.v)

    def train_directions(self, loss: Loss, on: Sequence[Floats], count: int) -> Probes:
        """Train `count` probes on a loss that gets θᵀx/|θ| for each array x in `on`.

        The length of θ itself stays free, as in the authors' code.
        """

        def loss_of_weights(theta: Tensor, features: Tensor) -> Tensor:
            projections = (theta @ features) * (theta * theta).sum(1, keepdim=True).rsqrt()
            return loss(*projections.chunk(len(on), dim=1))

        rows = np.concatenate(on, dtype=np.float32)
        weights, final_loss = self._descend(loss_of_weights, rows, self._random_starts(count))
        return self._as_probes(weights, np.zeros(count), final_loss)

    def train_sigmoids(self, loss: Loss, on: Sequence[Floats], count: int) -> Probes:
        """Train `count` probes on a loss that gets σ(θᵀx + b) for each array x in `on`."""

        def loss_of_weights(theta: Tensor, features: Tensor) -> Tensor:
            return loss(*(theta @ features).sigmoid().chunk(len(on), dim=1))

        # The bias is the weight of one more feature, which is always 1. It starts at zero.
        rows = np.pad(np.concatenate(on, dtype=np.float32), [(0, 0), (0, 1)], constant_values=1)
        start = np.column_stack([self._random_starts(count), np.zeros(count)])
        weights, final_loss = self._descend(loss_of_weights, rows, start)
        return self._as_probes(weights[:, :-1], weights[:, -1], final_loss)

    def solved(self, solutions: Sequence[tuple[Floats, float]]) -> Probes:
        """Make probes of exact solutions, each a unit direction and its loss."""
        directions, minima = zip(*solutions, strict=True)
        return self._as_probes(np.array(directions), np.zeros(len(minima)), np.array(minima))

    def random(self, count: int) -> Probes:
        """Draw unit vectors uniformly at random. Their losses are given as zero."""
        return self._as_probes(self._random_starts(count), np.zeros(count), np.zeros(count))

    def accuracy(self, directions: Floats, y: Labels) -> Floats:
        """Return each direction's max(a, 1 − a), for its accuracy a on the labelled pairs."""
        labelled = y >= 0
        u = self.u.reshape(len(y), self.templates, -1)[labelled]
        chooses_positive = u @ directions[:, self._feature_varies].T > 0
        return sign_free((chooses_positive == y[labelled, None, None]).mean((0, 1)))

    @torch.inference_mode(False)  # Autograd refuses a tensor that was made in inference mode.
    def tensor(self, values: Any) -> Tensor:
        """Convert values that a loss needs, such as λ, to float32 on the training device."""
        return torch.tensor(np.asarray(values, np.float32), device=self._device)

    @torch.inference_mode(False)  # The caller may have switched gradients off.
    @torch.enable_grad()
    def _descend(self, loss: Loss, rows: NDArray[Any], start: Floats) -> tuple[Floats, Floats]:
        """Minimise `loss(θ, rowsᵀ)` by full-batch AdamW. Return θ `(k, d)` and its losses `(k,)`.

        The k probes are the rows of θ, which begins at `start`. Each loss depends on its own row
        alone, and AdamW updates every weight on its own, so minimising the sum trains them just as
        they would train apart.
        """
        features = torch.as_tensor(rows, device=self._device).T.contiguous()
        theta = self.tensor(start).contiguous().requires_grad_()
        take_step = _adamw_on(theta, self._learning_rate)
        for _ in range(self._epochs):
            (gradient,) = torch.autograd.grad(loss(theta, features).sum(), theta)
            take_step(gradient)

        final_loss = loss(theta, features).detach()
        if not theta.isfinite().all():
            raise ProbebookError(
                f"Training diverged. Lower the learning rate from {self._learning_rate}, and check "
                "that the loss's gradient is finite."
            )
        return theta.detach().cpu().double().numpy(), final_loss.cpu().double().numpy()

    def _random_starts(self, count: int) -> Floats:
        draws = self._rng.standard_normal((count, self.u.shape[1]))
        return draws / np.linalg.norm(draws, axis=1, keepdims=True)

    def _as_probes(self, weights: Floats, bias: Floats, loss: Floats) -> Probes:
        """Make probes of these weights, with zeros for the features that were left out."""
        all_weights = np.zeros((len(weights), np.size(self._feature_varies)))
        all_weights[:, self._feature_varies] = weights
        return Probes(all_weights, bias, loss)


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
