"""Solve LDA's linear system, at a cost that follows the smaller of n and d.

As in scikit-learn, each class is standardised, its covariance is shrunk towards a multiple of the
identity (Ledoit and Wolf, 2004), and the classes are averaged by their sizes. The result is
Σ = RᵀR + D, for n weighted rows R and a diagonal D. With fewer rows than features, Woodbury's
identity solves it without a matrix `(d, d)`.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
from sklearn.preprocessing import StandardScaler

from probebook.probes.inputs import Floats

# Beside standardised values, anything smaller is rounding error in float64.
_NEGLIGIBLE = 1e-12


def solve_within_class_covariance(classes: Sequence[Floats], vector: Floats) -> Floats:
    """Return Σ⁻¹ times the vector, where Σ is the shrunk covariance within the classes of rows."""
    count = sum(len(rows) for rows in classes)
    weighted_rows = []
    diagonal = np.zeros(len(vector))
    for rows in classes:
        scaler = StandardScaler()
        standardised = scaler.fit_transform(rows)
        shrinkage = ledoit_wolf_shrinkage(standardised)
        mean_variance = np.mean(standardised**2)
        weighted_rows.append(np.sqrt((1 - shrinkage) / count) * (rows - scaler.mean_))
        diagonal += len(rows) / count * shrinkage * mean_variance * scaler.scale_**2
    R = np.concatenate(weighted_rows)

    if diagonal.max() < _NEGLIGIBLE:
        # Nothing was shrunk, as with two rows in each class, so Σ may have no inverse.
        pseudoinverse = scipy.linalg.pinv(R, atol=_NEGLIGIBLE)
        return pseudoinverse @ (pseudoinverse.T @ vector)

    # With each feature divided by √D, the system is (WᵀW + I)x = b.
    root = np.sqrt(diagonal)
    W, b = R / root, vector / root
    if len(W) < len(b):
        x = b - W.T @ _solve_plus_identity(W @ W.T, W @ b)
    else:
        x = _solve_plus_identity(W.T @ W, b)
    return x / root


def ledoit_wolf_shrinkage(Z: Floats) -> float:
    """Return the weight, from 0 to 1, that the identity gets beside the covariance S = ZᵀZ/n."""
    n, d = Z.shape
    gram = Z @ Z.T if n < d else Z.T @ Z  # The two have the same sum of squares.
    squared_norm = np.sum(gram**2) / n**2  # |S|²
    squared_lengths = np.sum(Z**2, axis=1)
    distance_to_identity = squared_norm - squared_lengths.mean() ** 2 / d  # |S − (tr S / d) I|²
    sampling_error = (np.mean(squared_lengths**2) - squared_norm) / n
    if sampling_error <= 0 or distance_to_identity <= 0:
        return 0.0
    return float(min(sampling_error / distance_to_identity, 1))


def _solve_plus_identity(gram: Floats, vector: Floats) -> Floats:
    """Solve (G + I)x = vector, for a Gram matrix G."""
    return scipy.linalg.solve(gram + np.eye(len(gram)), vector, assume_a="positive definite")
