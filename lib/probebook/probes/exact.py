"""The exact minimum of the MD loss.

With D = UᵀU/n and M = VᵀV/n the loss is θᵀ((λ−1)D + λM)θ, so on the unit sphere its minimum is
that matrix's lowest eigenvector.
"""

from functools import cached_property

import numpy as np
import scipy.linalg
import torch

from probebook.probes import losses
from probebook.probes.inputs import Floats

# Variance below this share of the largest is rounding error in float64.
_RANK_TOLERANCE = 1e-11


class ExactMD:
    """Solves for any λ on the displacements `u` and the sums `v`, both `(n, d)`."""

    def __init__(self, u: Floats, v: Floats) -> None:
        self._u, self._v = u, v
        self._solved: dict[float, tuple[Floats, float]] = {}

    def solve(self, lam: float) -> tuple[Floats, float]:
        """The best unit direction within the span of the data, and its loss."""
        if lam not in self._solved:
            self._solved[lam] = self._solve(lam)
        return self._solved[lam]

    def _solve(self, lam: float) -> tuple[Floats, float]:
        """A direction outside the span has a loss of zero and separates nothing. So the span is
        needed only where no loss is negative, or where it is the smaller space to work in.
        """
        if self._u.shape[1] <= 2 * len(self._u):
            direction, loss = _lowest(self._moments, lam)
            if loss < -_RANK_TOLERANCE * sum(map(np.trace, self._moments)):
                return _signed(direction), loss
        basis, moments = self._span
        direction, loss = _lowest(moments, lam)
        return _signed(basis @ direction), loss

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        return _second_moment(self._u), _second_moment(self._v)

    @cached_property
    def _span(self) -> tuple[Floats, tuple[Floats, Floats]]:
        """An orthonormal basis `(d, rank)` of the data, and D and M in that basis."""
        data = np.concatenate([self._u, self._v])
        wide = data.shape[1] > len(data)
        values, vectors = scipy.linalg.eigh(data @ data.T if wide else data.T @ data, driver="evd")
        kept = values > _RANK_TOLERANCE * values[-1]
        basis = data.T @ (vectors[:, kept] / np.sqrt(values[kept])) if wide else vectors[:, kept]
        return basis, (_second_moment(self._u @ basis), _second_moment(self._v @ basis))


def _second_moment(rows: Floats) -> Floats:
    return rows.T @ rows / len(rows)


def _lowest(moments: tuple[Floats, Floats], lam: float) -> tuple[Floats, float]:
    matrix = losses.md(torch.from_numpy(moments[0]), torch.from_numpy(moments[1]), lam).numpy()
    values, vectors = scipy.linalg.eigh(matrix, subset_by_index=[0, 0])
    if not len(values):  # LAPACK can miss an eigenvalue that lies in a tight cluster.
        values, vectors = scipy.linalg.eigh(matrix)
    return vectors[:, 0], float(values[0])


def _signed(direction: Floats) -> Floats:
    """An eigenvector's sign depends on the LAPACK build. Make its largest entry positive."""
    return direction * np.sign(direction[np.abs(direction).argmax()])
