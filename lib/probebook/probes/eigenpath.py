"""The lowest eigenvalues of (λ − 1)D + λM along λ, without a full decomposition at each.

At a high λ they lie close together, just below zero, in a spectrum that reaches far above it, and
plain Lanczos crawls. But for a shift σ a little below them, they are the largest by far of
(A − σI)⁻¹. Cholesky's factorisation applies that inverse, and exists only if σ is below them all.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse.linalg
from scipy.linalg import blas, lapack

from probebook.probes.inputs import Floats

Product = Callable[[Floats], Floats]

SMALL = 100  # Below this size a full decomposition is quicker.
_TOLERANCE, _ROUGH = 1e-10, 0.01
_MARGIN = 1.05  # How far beyond an estimate of the lowest eigenvalue the shift goes.
_CLOSE = 5  # A shift within this factor of it is not worth a new factorisation.
_MOST_SHIFTS = 12
_NEIGHBOURS = 4


class EigenPath:
    """For positive semi-definite `D` and `M`. Eigenvalues within `noise` of zero count as zero."""

    def __init__(self, D: Floats, M: Floats, noise: float) -> None:
        self.D, self.M, self._noise = D, M, noise
        self._earlier: dict[float, Floats] = {}  # Each solution x, with Dx and Mx.

    def lowest(self, lam: float, count: int = 1) -> tuple[Floats, Floats]:
        """The lowest `count` eigenvalues in rising order, and the first one's unit vector."""
        found = self._shifted(lam, count) if len(self.D) >= SMALL and lam < 1 else None
        values, x = found or self._dense(lam, count)
        self._earlier[lam] = np.stack([x, self.D @ x, self.M @ x])
        return values, x

    def _shifted(self, lam: float, count: int) -> tuple[Floats, Floats] | None:
        """None where the eigenvalues are not all negative, or are not found quickly."""
        estimate, x = self._estimate(lam)
        shift = _MARGIN * (estimate if estimate < -self._noise else (lam - 1) * self._top_of_D)
        for _ in range(_MOST_SHIFTS):
            if (solve := inverse(self._matrix(lam, shift))) is None:
                estimate, shift = shift, 2 * shift
                continue
            if estimate > shift / _CLOSE:  # The shift may be far too low. A rough solution tells.
                if (rough := largest(solve, x, tolerance=_ROUGH)) is None:
                    return None
                estimate, x = shift + 1 / rough[0][0], rough[1]
                if estimate > shift / _CLOSE:
                    shift = _MARGIN * estimate if estimate < -self._noise else shift / 30
                    continue
            if (found := largest(solve, stirred(x), count)) is None:
                return None
            values = shift + 1 / found[0]
            return (values, found[1]) if values[-1] < -self._noise else None
        return None

    def _estimate(self, lam: float) -> tuple[float, Floats]:
        """The best mixture of the solutions at the nearest λ. Its value is above the true one."""
        if not self._earlier:
            return np.inf, stirred(np.zeros(len(self.D)))
        near = sorted(self._earlier, key=lambda other: abs(other - lam))[:_NEIGHBOURS]
        X, DX, MX = np.stack([self._earlier[other] for other in near], axis=1)
        squares, axes = np.linalg.eigh(X @ X.T)
        mix = axes[:, squares > 1e-8] / np.sqrt(squares[squares > 1e-8])  # Makes X orthonormal.
        values, vectors = np.linalg.eigh(mix.T @ (combined(DX, MX, lam) @ X.T) @ mix)
        return values[0], mix @ vectors[:, 0] @ X

    @cached_property
    def _top_of_D(self) -> float:
        found = largest(self.D.dot, stirred(np.zeros(len(self.D))), tolerance=_ROUGH)
        return found[0][0] if found else np.trace(self.D)

    def _matrix(self, lam: float, shift: float = 0.0) -> Floats:
        flat = blas.daxpy(self.M.ravel(), (lam - 1) * self.D.ravel(), a=lam)
        flat[:: len(self.D) + 1] -= shift
        return flat.reshape(self.D.shape)

    def _dense(self, lam: float, count: int) -> tuple[Floats, Floats]:
        matrix, count = self._matrix(lam), min(count, len(self.D))
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=[0, count - 1])
        if len(values) < count:  # LAPACK can miss an eigenvalue that lies in a tight cluster.
            values, vectors = scipy.linalg.eigh(matrix)
        return values[:count], vectors[:, 0]


def combined(D: Floats, M: Floats, lam: float) -> Floats:
    """The loss's matrix, or its product with something."""
    return (lam - 1) * D + lam * M


def inverse(matrix: Floats) -> Product | None:
    """x ↦ matrix⁻¹x, if the symmetric `matrix` is positive definite. It is overwritten."""
    factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
    if failed:
        return None
    return lambda x: blas.dtrsv(factor, blas.dtrsv(factor, x, lower=True), lower=True, trans=1)


def largest(
    times: Product,
    start: Floats,
    count: int = 1,
    *,
    tolerance: float = _TOLERANCE,
    basis: int = 10,
) -> tuple[Floats, Floats] | None:
    """A symmetric map's top `count` eigenvalues, falling, and the first one's vector."""
    operator = scipy.sparse.linalg.LinearOperator((len(start),) * 2, times, dtype=np.float64)
    size = min(basis + 4 * (count - 1), len(start))
    try:
        values, vectors = scipy.sparse.linalg.eigsh(
            operator, count, which="LA", v0=start, ncv=size, maxiter=20, tol=tolerance
        )
    except scipy.sparse.linalg.ArpackError:
        return None
    return values[::-1], vectors[:, -1]


def stirred(vector: Floats) -> Floats:
    """Lanczos never leaves an eigenvector, which need not be the lowest."""
    return vector + 1e-5 * np.random.default_rng(0).standard_normal(len(vector))
