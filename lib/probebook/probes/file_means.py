"""Centre each new row on the nearest of the means of the files that a probe was fitted on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probebook.probes.inputs import Floats


@dataclass(frozen=True)
class FileMeans:
    """Moves each row from the nearest file's mean to the common centre. No row affects another.

    Attributes:
        means: `(files, templates, halves, d)`.
        centre: Where the training rows of every file were moved to, `(templates, halves, d)`.
        gain: The probe's 1/σ, in that shape. Distances are measured in training deviations.
        either_order: Whether the pairs are statements and their negations, which a user may give
            either way round. The halves are then read in the order that lies nearer to a mean.
    """

    means: Floats
    centre: Floats
    gain: Floats
    either_order: bool = False

    @classmethod
    def of(cls, means: Floats, gain: Floats, *, either_order: bool = False) -> "FileMeans":
        """Take the mean of the files' means as the centre."""
        return cls(means, means.mean(0), gain, either_order)

    def __call__(self, states: Floats) -> Floats:
        """Order and centre the states. A statement alone counts as the positive half of a pair."""
        states = exchange_halves(states, self.reversed(states))
        shifts = self.centre - self.means[self.distances(states).argmin(0)]
        return states + shifts[:, :, -states.shape[2] :]

    def reversed(self, states: Floats) -> NDArray[np.bool_]:
        """Mark the pairs whose halves come in the opposite order to the training pairs'."""
        if not self.either_order:
            return np.zeros(len(states), bool)
        return self.distances(states[:, :, ::-1]).min(0) < self.distances(states).min(0)

    def distances(self, states: Floats) -> Floats:
        """Return the squared distance from each mean to each row, `(files, n)`."""
        halves = slice(-states.shape[2], None)
        means, gain = self.means[:, :, halves], self.gain[:, halves]
        return np.array([np.square((states - mean) * gain).sum((1, 2, 3)) for mean in means])


def exchange_halves(pairs: Floats, rows: NDArray[np.bool_]) -> Floats:
    """Exchange the halves in these rows of `(n, templates, 2, …)`."""
    exchanged = pairs.copy()
    exchanged[rows] = pairs[rows, :, ::-1]
    return exchanged
