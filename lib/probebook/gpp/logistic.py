"""Many logistic regressions on the same observations at once, by Newton's method.

They differ only in how they weigh the observations, so their Hessians are alike. The mean one
preconditions conjugate gradients for them all, and no other is ever formed.
"""

from typing import Any

import numpy as np
from scipy.special import expit

from probebook.errors import ProbebookError
from probebook.probes.exact import span
from probebook.probes.inputs import Floats


def logistic_logits(
    observed: Floats,
    targets: Any,
    queries: Floats,
    counts: Any = None,
    *,
    C: float = 1.0,
    intercept: bool = True,
) -> Floats:
    """scikit-learn's default logistic regression, for each row of `counts`: `(k, queries)`.

    `counts` `(k, N)` weighs the observations, and `targets` may lie between 0 and 1.
    """
    rows, y = np.asarray(observed, np.float64), np.asarray(targets, np.float64)
    basis, rows = span(rows) if len(rows) < rows.shape[1] else (None, rows)
    rows = np.column_stack([rows, np.full(len(rows), float(intercept))])
    ridge = np.full(rows.shape[1], 1 / C)
    ridge[-1] = 1e-12  # The intercept is not penalised.
    weights = _newton(rows, y, np.ones((1, len(y))), ridge, np.zeros(len(ridge)))
    if counts is not None:
        weights = _newton(rows, y, np.asarray(counts, np.float64), ridge, weights[0])
    slopes = weights[:, :-1] if basis is None else weights[:, :-1] @ basis.T
    return slopes @ queries.T + weights[:, -1:]


def _newton(rows: Floats, y: Floats, counts: Floats, ridge: Floats, start: Floats) -> Floats:
    def losses(weights: Floats, counts: Floats) -> Floats:
        z = weights @ rows.T
        each = np.log1p(np.exp(-np.abs(z))) + np.maximum(z, 0) - y * z
        return (counts * each).sum(1) + weights**2 @ ridge / 2

    found, left = np.tile(start, (len(counts), 1)), np.arange(len(counts))
    for _ in range(200):
        weights, count = found[left], counts[left]
        p = expit(weights @ rows.T)
        gradient = (count * (p - y)) @ rows + ridge * weights
        step = _solve(rows, count * p * (1 - p), ridge, gradient)
        going = (gradient * step).sum(1) > 1e-11
        before, worse = losses(weights, count), np.flatnonzero(going)
        for _ in range(30):
            worse = worse[losses(weights[worse] - step[worse], count[worse]) > before[worse]]
            if not len(worse):
                break
            step[worse] /= 2
        found[left] -= step
        if not len(left := left[going]):
            return found
    raise ProbebookError("Logistic regression did not converge.")


def _solve(rows: Floats, curvature: Floats, ridge: Floats, gradient: Floats) -> Floats:
    """Each member's Newton step, to a few per cent."""
    scaled = rows * np.sqrt(curvature.mean(0))[:, None]
    hessian = scaled.T @ scaled + np.diag(ridge)
    if len(gradient) == 1:
        return np.linalg.solve(hessian, gradient[0])[None]
    inverse = np.linalg.inv(hessian)
    step, residual = np.zeros_like(gradient), gradient.copy()
    direction = residual @ inverse
    size = first = _dots(residual, direction)
    for _ in range(2 * len(ridge)):
        product = (direction @ rows.T * curvature) @ rows + ridge * direction
        length = size / (_dots(direction, product) + 1e-300)
        step += length * direction
        residual -= length * product
        guess = residual @ inverse
        size, previous = _dots(residual, guess), size
        if (size <= 1e-3 * first).all():
            break
        direction = guess + size / (previous + 1e-300) * direction
    return step


def _dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("kd,kd->k", a, b)[:, None]
