"""The exact minimum of the MD loss.

With D = UᵀU/n and M = VᵀV/n the loss is θᵀ((λ−1)D + λM)θ, so on the unit sphere its minimum is
that matrix's lowest eigenvector.
"""

from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.linalg import blas

from probebook.probes.eigenpath import SMALL, EigenPath, by, combined, largest, stirred
from probebook.probes.inputs import Floats

# Variance below this share of the total is rounding error in float64.
_RANK_TOLERANCE = 1e-12
# Up to this λ the lowest eigenvalue usually stands clear, and Lanczos finds it quickly.
_LANCZOS_LAMBDA = 0.6


class ExactMD:
    """Solves for any λ on the displacements `u` and the sums `v`, both `(n, d)`."""

    def __init__(self, u: Floats, v: Floats) -> None:
        self._u, self._v = np.ascontiguousarray(u), np.ascontiguousarray(v)
        self._wide = u.shape[1] > 2 * len(u)
        self._noise = _RANK_TOLERANCE * sum(np.einsum("nd,nd", x, x) for x in (u, v)) / len(u)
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
        shrunk = M.copy("F")
        shrunk[np.diag_indices(len(M))] += np.trace(M) / self._u.shape[1] + self._noise
        root = scipy.linalg.cholesky(shrunk, lower=True, check_finite=False)

        def whitened(x: Floats) -> Floats:
            return blas.dtrsv(root, by(D)(blas.dtrsv(root, x, lower=True, trans=1)), lower=True)

        found = largest(whitened, stirred(np.zeros(len(M))), basis=20) if len(M) >= SMALL else None
        ratio = found[0][0] if found else scipy.linalg.eigvalsh(D, shrunk)[-1]
        return float(ratio / (1 + ratio))

    def _solve(self, lam: float) -> tuple[Floats, float]:
        """Directions outside the span have no loss, so any other loss shows that we are inside."""
        found = self._lanczos(lam)
        if found is None and not self._wide:
            found = self._path.lowest(lam)
        if found is not None and abs(found[0][0]) > self._noise:
            return found[1], float(found[0][0])
        basis, path = self._span
        losses, direction = path.lowest(lam)
        return basis @ direction, float(losses[0])

    def _lanczos(self, lam: float) -> tuple[Floats, Floats] | None:
        """Straight from the rows, for a fit that may never need D and M."""
        u, v = self._u, self._v
        if lam > _LANCZOS_LAMBDA or u.shape[1] < SMALL or vars(self).keys() & {"_path", "_span"}:
            return None

        def times(x: Floats) -> Floats:
            Dx, Mx = (blas.dgemv(1, a.T, blas.dgemv(1, a.T, x, trans=1)) for a in (u, v))
            return combined(Dx, Mx, lam) / -len(u)

        start = blas.dgemv(1, u.T, np.random.default_rng(0).standard_normal(len(u)))
        found = largest(times, start, tolerance=1e-8, basis=16)
        return (-found[0], found[1]) if found and found[0][0] > self._noise else None

    @property
    def _smaller_path(self) -> EigenPath:
        return self._span[1] if self._wide else self._path

    @cached_property
    def _path(self) -> EigenPath:
        return EigenPath(_moment(self._u), _moment(self._v), self._noise)

    @cached_property
    def _span(self) -> tuple[Floats, EigenPath]:
        """An orthonormal basis of the data, and the problem in that basis."""
        basis, coordinates = span(np.concatenate([self._u, self._v]))
        u, v = np.split(coordinates, 2)
        return basis, EigenPath(_moment(u), _moment(v), self._noise)


def span(rows: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis `(d, rank)` of the rows, and their coordinates in it."""
    wide = rows.shape[1] > len(rows)
    values, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    kept = values > _RANK_TOLERANCE * values.sum()
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    return (rows.T @ (vectors / roots), vectors * roots) if wide else (vectors, rows @ vectors)


def _moment(rows: Floats) -> Floats:
    """The lower triangle of the mean of xxᵀ."""
    return blas.dsyrk(1 / len(rows), rows.T, lower=True)


def oriented(direction: Floats) -> Floats:
    """An eigenvector's sign depends on the solver. Make its largest entry positive."""
    return direction * np.sign(direction[np.abs(direction).argmax()])
