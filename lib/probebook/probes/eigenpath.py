"""The lowest eigenvalues of (λ − 1)D + λM along λ, without a full decomposition at each.

At a high λ they lie close together, just below zero, in a spectrum that reaches far above it, and
plain Lanczos crawls. But for a shift σ a little below them, they are the largest by far of
(A − σI)⁻¹. Cholesky's factorisation applies that inverse, and exists only if σ is below them all.

Every large product is SciPy's. NumPy brings a BLAS of its own, and their idle threads take each
other's cores.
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
    """For positive semi-definite `D` and `M`, of which only the lower triangles are read.

    Eigenvalues within `noise` of zero count as zero.
    """

    def __init__(self, D: Floats, M: Floats, noise: float) -> None:
        self.D, self.M, self._noise = np.asfortranarray(D), np.asfortranarray(M), noise
        self._room = np.empty_like(self.D)  # New memory for each λ would cost as much as a solve.
        self._earlier: dict[float, Floats] = {}  # Each solution x, with Dx and Mx.

    def lowest(self, lam: float, count: int = 1) -> tuple[Floats, Floats]:
        """The lowest `count` eigenvalues in rising order, and the first one's unit vector."""
        found = self._shifted(lam, count) if len(self.D) >= SMALL else None
        values, x = found or self._dense(lam, count)
        self._earlier[lam] = np.stack([x, by(self.D)(x), by(self.M)(x)])
        return values, x

    def _shifted(self, lam: float, count: int) -> tuple[Floats, Floats] | None:
        """None where they are not found quickly."""
        (estimate, x), zero = self._estimate(lam), -self._noise
        shift = min(_MARGIN * estimate if self._earlier else self._floor(lam), zero)
        lower, is_negative = None, False  # Where to go if zero turns out to be too high.
        for _ in range(_MOST_SHIFTS):
            if (solve := inverse(self._matrix(lam, shift))) is None:
                estimate, is_negative = shift, True
                shift = 2 * shift if shift < zero else lower or self._floor(lam)
                continue
            if shift < zero and estimate > shift / _CLOSE:  # It may be far too low. Look roughly.
                if (rough := largest(solve, x, tolerance=_ROUGH)) is None:
                    return None
                estimate, x, lower = shift + 1 / rough[0][0], rough[1], shift / 30
                if estimate > shift / _CLOSE:
                    blind = is_negative and estimate >= zero
                    shift = lower if blind else min(_MARGIN * estimate, zero)
                    continue
            if (
                found := largest(solve, stirred(x), count, basis=10 if shift < zero else 30)
            ) is None:
                return None
            values = shift + 1 / found[0]
            # Lanczos finds a repeated eigenvalue once, and zero is the one that repeats.
            clear = count == 1 or values[-1] < zero or values[0] > self._noise
            return (values, found[1]) if clear else None
        return None

    def _floor(self, lam: float) -> float:
        return _MARGIN * (lam - 1) * self._top_of_D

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
        found = largest(by(self.D), stirred(np.zeros(len(self.D))), tolerance=_ROUGH)
        return found[0][0] if found else np.trace(self.D)

    def _matrix(self, lam: float, shift: float = 0.0) -> Floats:
        scaled = np.multiply(self.D, lam - 1, out=self._room)
        flat = blas.daxpy(self.M.ravel("F"), scaled.ravel("F"), a=lam)
        flat[:: len(self.D) + 1] -= shift
        return flat.reshape(self.D.shape, order="F")

    def _dense(self, lam: float, count: int) -> tuple[Floats, Floats]:
        matrix, count = self._matrix(lam), min(count, len(self.D))
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=[0, count - 1])
        if len(values) < count:  # LAPACK can miss an eigenvalue that lies in a tight cluster.
            values, vectors = scipy.linalg.eigh(matrix)
        return values[:count], vectors[:, 0]


def combined(D: Floats, M: Floats, lam: float) -> Floats:
    """The loss's matrix, or its product with something."""
    return (lam - 1) * D + lam * M


def by(matrix: Floats) -> Product:
    """x ↦ matrix x, for a symmetric matrix in Fortran's order, from its lower triangle."""
    return lambda x: blas.dsymv(1.0, matrix, x, lower=True)


def inverse(matrix: Floats) -> Product | None:
    """x ↦ matrix⁻¹x, if the symmetric `matrix` is positive definite. It is overwritten."""
    factor, failed = lapack.dpotrf(matrix, lower=True, clean=False, overwrite_a=True)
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
