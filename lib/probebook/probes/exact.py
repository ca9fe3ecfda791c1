"""The exact minimum of the MD loss.

With D = UᵀU/n and M = VᵀV/n the loss is θᵀ((λ−1)D + λM)θ, so on the unit sphere its minimum is
that matrix's lowest eigenvector.
"""

from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.linalg import blas

from probebook.probes.eigenpath import SMALL, EigenPath, combined, largest, stirred
from probebook.probes.inputs import Floats

# Variance below this share of the total is rounding error in float64.
_RANK_TOLERANCE = 1e-12
# Up to this λ the lowest eigenvalue usually stands clear, and Lanczos finds it quickly.
_LANCZOS_LAMBDA = 0.6


class ExactMD:
    """Solves for any λ on the displacements `u` and the sums `v`, both `(n, d)`."""

    def __init__(self, u: Floats, v: Floats) -> None:
        self._u, self._v = u, v
        self._wide = u.shape[1] > 2 * len(u)
        self._noise = _RANK_TOLERANCE * (np.vdot(u, u) + np.vdot(v, v)) / len(u)
        self._solved: dict[float, tuple[Floats, float]] = {}

    def solve(self, lam: float) -> tuple[Floats, float]:
        """The best unit direction within the span of the data, and its loss."""
        if lam not in self._solved:
            direction, loss = self._solve(lam)
            self._solved[lam] = oriented(direction), loss
        return self._solved[lam]

    def spectrum(self, lam: float, count: int) -> Floats:
        """The lowest `count` eigenvalues: the losses of the best mutually orthogonal directions."""
        return self._smaller_path.lowest(lam, count)[0]

    def auto_lambda(self) -> float:
        """The λ whose solution has the highest σ_d² / (σ_m² + α), for M's mean eigenvalue α.

        If ρ is that ratio's maximum, its maximiser is the top eigenvector of D − ρM, which is MD's
        solution at λ = ρ / (1 + ρ). Without α it would hide where the midpoints happen to vanish.
        """
        D, M = self._smaller_path.D, self._smaller_path.M
        shrunk = M + (np.trace(M) / self._u.shape[1] + self._noise) * np.eye(len(M))
        root = scipy.linalg.cholesky(shrunk.T, check_finite=False)

        def whitened(x: Floats) -> Floats:
            return blas.dtrsv(root, D @ blas.dtrsv(root, x), trans=1)

        found = largest(whitened, stirred(np.zeros(len(M))), basis=20) if len(M) >= SMALL else None
        ratio = found[0][0] if found else scipy.linalg.eigvalsh(D, shrunk)[-1]
        return float(ratio / (1 + ratio))

    def _solve(self, lam: float) -> tuple[Floats, float]:
        """Directions outside the span have no loss, so a negative loss shows that we are inside."""
        found = self._lanczos(lam)
        if found is None and not self._wide:
            found = self._path.lowest(lam)
        if found is not None and found[0][0] < -self._noise:
            return found[1], float(found[0][0])
        basis, path = self._span
        losses, direction = path.lowest(lam)
        return basis @ direction, float(losses[0])

    def _lanczos(self, lam: float) -> tuple[Floats, Floats] | None:
        """Straight from the rows, for a fit that may never need D and M."""
        u, v = self._u, self._v
        if lam > _LANCZOS_LAMBDA or u.shape[1] < SMALL or vars(self).keys() & {"_path", "_span"}:
            return None
        start = np.random.default_rng(0).standard_normal(len(u)) @ u
        found = largest(
            lambda x: combined(u @ x @ u, v @ x @ v, lam) / -len(u), start, tolerance=1e-8, basis=20
        )
        return found and (-found[0], found[1])

    @property
    def _smaller_path(self) -> EigenPath:
        return self._span[1] if self._wide else self._path

    @cached_property
    def _path(self) -> EigenPath:
        return EigenPath(second_moment(self._u), second_moment(self._v), self._noise)

    @cached_property
    def _span(self) -> tuple[Floats, EigenPath]:
        """An orthonormal basis of the data, and the problem in that basis."""
        basis, coordinates = span(np.concatenate([self._u, self._v]))
        u, v = np.split(coordinates, 2)
        return basis, EigenPath(second_moment(u), second_moment(v), self._noise)


def span(rows: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis `(d, rank)` of the rows, and their coordinates in it."""
    wide = rows.shape[1] > len(rows)
    values, vectors = scipy.linalg.eigh(rows @ rows.T if wide else rows.T @ rows, driver="evd")
    kept = values > _RANK_TOLERANCE * values.sum()
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    return (rows.T @ (vectors / roots), vectors * roots) if wide else (vectors, rows @ vectors)


def second_moment(values: Floats) -> Floats:
    """The mean of xxᵀ over all axes but the last."""
    rows = values.reshape(-1, values.shape[-1])
    moment = rows.T @ rows
    return np.divide(moment, len(rows), out=moment)


def oriented(direction: Floats) -> Floats:
    """An eigenvector's sign depends on the solver. Make its largest entry positive."""
    return direction * np.sign(direction[np.abs(direction).argmax()])
