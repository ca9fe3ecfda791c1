"""The probes that need no training, because their best direction is an eigenvector.

With D = mean[uuᵀ] and M = mean[vvᵀ], the MD loss of a unit vector θ is θᵀAθ, for the matrix
A = (λ − 1)D + λM. Its minimum is A's lowest eigenvalue. PCA and VINC have the same form, with
other matrices.

Every problem is solved within the span of the data. A direction outside it has a loss of zero and
says nothing about any pair, but it would win whenever the other directions' losses are positive.
"""

import numpy as np
import scipy.linalg

from probebook.errors import ProbebookError
from probebook.probes import losses
from probebook.probes.inputs import Floats

# Variance below this share of the total is rounding error in float64.
_RANK_TOLERANCE = 1e-12


class ExactMD:
    """Minimises the MD loss at any λ, for the displacements `u` and the sums `v`, both `(n, d)`."""

    def __init__(self, u: Floats, v: Floats) -> None:
        self._basis, coordinates = span(np.concatenate([u, v]))
        self._D = _second_moment(coordinates[: len(u)])
        self._M = _second_moment(coordinates[len(u) :])
        self._rounding_error = _RANK_TOLERANCE * (np.trace(self._D) + np.trace(self._M))
        # A search for λ asks for most values several times.
        self._solutions: dict[float, tuple[Floats, float]] = {}

    def solve(self, lam: float) -> tuple[Floats, float]:
        """Return the unit vector that minimises the MD loss at λ, and its loss."""
        if lam not in self._solutions:
            self._solutions[lam] = _minimum(self._loss_matrix(lam), self._basis)
        return self._solutions[lam]

    def principal_component(self) -> tuple[Floats, float]:
        """Return the unit vector with the highest σ_d², and its loss, which is −σ_d²."""
        return _minimum(-self._D, self._basis)

    def auto_lambda(self) -> float:
        """Return the λ whose solution has the highest σ_d² / (σ_m² + α); α is M's mean eigenvalue.

        If ρ is that ratio's maximum, its maximiser is the top eigenvector of D − ρM, which is MD's
        solution at λ = ρ / (1 + ρ). Without α, the ratio would be highest in a direction where
        the training pairs' midpoints vanish by chance.
        """
        dimensions, rank = self._basis.shape
        alpha = np.trace(self._M) / dimensions + self._rounding_error
        ratio = scipy.linalg.eigvalsh(self._D, self._M + alpha * np.eye(rank))[-1]
        return float(ratio / (1 + ratio))

    def _loss_matrix(self, lam: float) -> Floats:
        """Return A = (λ − 1)D + λM: the loss, which is linear, applied to the two matrices.

        A loss that was edited into one that has no such matrix is refused.
        """
        matrix = losses.md(self._D, self._M, lam)
        # The trace is linear, so for a linear loss it does not matter which is applied first.
        loss_of_traces = losses.md(np.trace(self._D), np.trace(self._M), lam)
        if not np.isclose(np.trace(matrix), loss_of_traces, atol=self._rounding_error):
            raise ProbebookError(
                "losses.md is not linear in σ_d² and σ_m², so its minimum is not an eigenvector. "
                'Train it with MD(solver="gradient"), or set md_solver to "gradient".'
            )
        return matrix


def solve_vinc(halves: Floats, variance: float, negation: float) -> tuple[Floats, float]:
    """Return VINC's unit direction and its loss, for normalised halves `(n, templates, 2, d)`.

    The docstring of `estimators.VINC` defines the matrix and its two weights.
    """
    pair_count, templates, _, dimensions = halves.shape
    basis, coordinates = span(halves.reshape(-1, dimensions))
    halves = coordinates.reshape(pair_count, templates, 2, -1)

    means = halves.mean(1)  # Each statement's mean over the templates.
    cross_covariance = means[:, 0].T @ means[:, 1] / pair_count
    loss_matrix = negation * (cross_covariance + cross_covariance.T) / 2
    if variance > 0:
        loss_matrix -= variance * _second_moment(means)
    if templates > 1:
        loss_matrix += (1 - negation) * _second_moment(halves - means[:, None])
    if not loss_matrix.any():
        raise ProbebookError("With one template, VINC needs a variance or a negation above 0.")
    return _minimum(loss_matrix, basis)


def span(rows: Floats) -> tuple[Floats, Floats]:
    """Return an orthonormal basis `(d, rank)` of the rows, and their coordinates `(n, rank)`."""
    # XXᵀ and XᵀX have the same nonzero eigenvalues, so the smaller of the two is decomposed.
    is_wide = rows.shape[1] > len(rows)
    values, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    kept = values > _RANK_TOLERANCE * values.sum()
    singular_values, vectors = np.sqrt(values[kept]), vectors[:, kept]
    if is_wide:
        return rows.T @ (vectors / singular_values), vectors * singular_values
    return vectors, rows @ vectors


def _minimum(matrix: Floats, basis: Floats) -> tuple[Floats, float]:
    """Return the lowest eigenvector, taken from `basis` back to the features, and its value."""
    values, vectors = scipy.linalg.eigh(matrix, subset_by_index=[0, 0])
    # NumPy and SciPy each bring a BLAS, whose idle threads slow the other's. einsum uses neither.
    direction = np.einsum("dr,r->d", basis, vectors[:, 0])
    # An eigenvector's sign depends on the solver, so its largest entry is made positive.
    largest_entry = direction[np.abs(direction).argmax()]
    return direction * np.sign(largest_entry), float(values[0])


def _second_moment(values: Floats) -> Floats:
    """Return the mean of xxᵀ, over the vectors x that lie along the last axis."""
    rows = values.reshape(-1, values.shape[-1])
    return rows.T @ rows / len(rows)
