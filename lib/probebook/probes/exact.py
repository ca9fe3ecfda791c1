"""The exact minimum of the MD loss.

With D = UᵀU/n and M = VᵀV/n the loss is θᵀ((λ−1)D + λM)θ, so on the unit sphere its minimum is
that matrix's lowest eigenvector.
"""

from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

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
            # An eigenvector's sign depends on the LAPACK build. Make its largest entry positive.
            self._solved[lam] = direction * np.sign(direction[np.abs(direction).argmax()]), loss
        return self._solved[lam]

    def spectrum(self, lam: float, count: int) -> Floats:
        """The lowest `count` eigenvalues: the losses of the best mutually orthogonal directions."""
        return scipy.linalg.eigvalsh(_combined(*self._smaller_moments, lam))[:count]

    def auto_lambda(self) -> float:
        """The λ whose solution has the highest σ_d² / (σ_m² + α), for M's mean eigenvalue α.

        If ρ is that ratio's maximum, its maximiser is the top eigenvector of D − ρM, which is MD's
        solution at λ = ρ / (1 + ρ). Without α it would hide where the midpoints happen to vanish.
        """
        D, M = self._smaller_moments
        shrunk = M + (np.trace(M) / self._u.shape[1] + self._noise) * np.eye(len(M))
        ratio = scipy.linalg.eigvalsh(D, shrunk)[-1]
        return float(ratio / (1 + ratio))

    def _solve(self, lam: float) -> tuple[Floats, float]:
        """Directions outside the span have no loss, so a negative loss shows that we are inside."""
        found = self._lanczos(lam) if lam <= _LANCZOS_LAMBDA else None
        if found is None and not self._wide:
            found = _lowest(self._moments, lam)
        if found is not None and found[1] < -self._noise:
            return found
        basis, moments = self._span
        direction, loss = _lowest(moments, lam)
        return basis @ direction, loss

    def _lanczos(self, lam: float) -> tuple[Floats, float] | None:
        u, v, size = self._u, self._v, self._u.shape[1]
        if size < 100:
            return None

        def times(x: Floats) -> Floats:
            if "_moments" in vars(self):
                return _combined(self._moments[0] @ x, self._moments[1] @ x, lam)
            return _combined(u @ x @ u, v @ x @ v, lam) / len(u)

        operator = scipy.sparse.linalg.LinearOperator((size, size), times, dtype=np.float64)
        start = np.random.RandomState(0).standard_normal(len(u)) @ u
        try:
            values, vectors = scipy.sparse.linalg.eigsh(
                operator, 1, which="SA", v0=start, ncv=20, maxiter=10, tol=1e-8
            )
        except scipy.sparse.linalg.ArpackError:
            return None
        return vectors[:, 0], float(values[0])

    @property
    def _smaller_moments(self) -> tuple[Floats, Floats]:
        return self._span[1] if self._wide else self._moments

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        return _second_moment(self._u), _second_moment(self._v)

    @cached_property
    def _span(self) -> tuple[Floats, tuple[Floats, Floats]]:
        """An orthonormal basis `(d, rank)` of the data, and D and M in that basis."""
        data = np.concatenate([self._u, self._v])
        gram = data @ data.T if self._wide else data.T @ data
        values, vectors = scipy.linalg.eigh(gram, driver="evd")
        kept = values > self._noise * len(self._u)
        roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
        basis = data.T @ (vectors / roots) if self._wide else vectors
        u, v = np.split(vectors * roots if self._wide else data @ basis, 2)
        return basis, (_second_moment(u), _second_moment(v))


def _combined(D: Floats, M: Floats, lam: float) -> Floats:
    """The loss's matrix, or its product with a vector."""
    return (lam - 1) * D + lam * M


def _second_moment(rows: Floats) -> Floats:
    return rows.T @ rows / len(rows)


def _lowest(moments: tuple[Floats, Floats], lam: float) -> tuple[Floats, float]:
    matrix = _combined(*moments, lam)
    values, vectors = scipy.linalg.eigh(matrix, subset_by_index=[0, 0], check_finite=False)
    if not len(values):  # LAPACK can miss an eigenvalue that lies in a tight cluster.
        values, vectors = scipy.linalg.eigh(matrix)
    return vectors[:, 0], float(values[0])
