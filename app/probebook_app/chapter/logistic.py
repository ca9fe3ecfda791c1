"""Fit many logistic regressions to the same observations at once, by Newton's method.

This is scikit-learn's default model, and is tested against it. It exists for the bootstrap, which
scikit-learn would fit one member at a time, 45 times as slowly. The members differ only in how they
weigh the observations, so their Hessians are alike. The mean Hessian preconditions conjugate
gradients for them all, and no other is ever formed.
"""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.model_selection import StratifiedKFold

from probebook.errors import ProbebookError
from probebook.probes.exact import span
from probebook.probes.inputs import Floats, Labels

PENALTIES = np.logspace(-4, 1, 11)
_MOST_STEPS = 200
_MOST_HALVINGS = 30
# A member has converged when a Newton step promises less than this fall in its loss.
_CONVERGED = 1e-11


def logistic_logits(
    observed: Floats,
    targets: Any,
    queries: Floats,
    counts: Any = None,
    *,
    C: float = 1.0,
) -> Floats:
    """Fit a logistic regression for each row of `counts`, and give the logits `(k, queries)`.

    Args:
        observed: The inputs `(N, d)`.
        targets: Their labels `(N,)`, which may lie between 0 and 1.
        queries: Where the logits are wanted.
        counts: How often each member sees each observation, `(k, N)`. By default there is one
            member, which sees each once.
        C: The inverse strength of the L2 penalty, as in scikit-learn.
    """
    rows = np.asarray(observed, np.float64)
    y = np.asarray(targets, np.float64)
    basis = None
    if len(rows) < rows.shape[1]:  # The penalty keeps the weights in the span of the rows.
        basis, rows = span(rows)
    rows = np.column_stack([rows, np.ones(len(rows))])
    penalty = np.full(rows.shape[1], 1 / C)
    penalty[-1] = 1e-12  # The intercept is not penalised.

    weights = _newton(rows, y, np.ones((1, len(y))), penalty, np.zeros(len(penalty)))
    if counts is not None:
        weights = _newton(rows, y, np.asarray(counts, np.float64), penalty, weights[0])
    coefficients, intercepts = weights[:, :-1], weights[:, -1:]
    if basis is not None:
        coefficients = coefficients @ basis.T
    return coefficients @ queries.T + intercepts


def tuned_penalty(observed: Floats, y: Labels) -> float:
    """Choose `C` among `PENALTIES`, by the log loss in four-fold cross-validation."""
    folds = StratifiedKFold(4).split(observed, y)
    trains = np.array([np.isin(np.arange(len(y)), train) for train, _ in folds])
    _, rows = span(observed)  # Once, and not for each penalty.
    losses = []
    for C in PENALTIES:
        logits = logistic_logits(rows, y, rows, trains, C=C)
        losses.append((np.logaddexp(0, logits) - y * logits)[~trains].mean())
    return float(PENALTIES[np.argmin(losses)])


def _newton(rows: Floats, y: Floats, counts: Floats, penalty: Floats, start: Floats) -> Floats:
    """Minimise each member's penalised log loss from `start`, and give the weights `(k, d)`."""

    def loss(weights: Floats, counts: Floats) -> Floats:
        z = weights @ rows.T
        log_losses = np.log1p(np.exp(-np.abs(z))) + np.maximum(z, 0) - y * z
        return (counts * log_losses).sum(1) + weights**2 @ penalty / 2

    all_weights = np.tile(start, (len(counts), 1))
    active = np.arange(len(counts))  # The members that have not converged.
    for _ in range(_MOST_STEPS):
        weights, count = all_weights[active], counts[active]
        p = expit(weights @ rows.T)
        gradient = (count * (p - y)) @ rows + penalty * weights
        step = _newton_step(rows, count * p * (1 - p), penalty, gradient)
        improving = (gradient * step).sum(1) > _CONVERGED

        # Halve any step that would raise its member's loss.
        before = loss(weights, count)
        too_long = np.flatnonzero(improving)
        for _ in range(_MOST_HALVINGS):
            after = loss(weights[too_long] - step[too_long], count[too_long])
            too_long = too_long[after > before[too_long]]
            if not len(too_long):
                break
            step[too_long] /= 2

        all_weights[active] -= step
        active = active[improving]
        if not len(active):
            return all_weights
    raise ProbebookError("Logistic regression did not converge.")


def _newton_step(rows: Floats, curvature: Floats, penalty: Floats, gradient: Floats) -> Floats:
    """Solve Hessian × step = gradient for each member, to a few per cent."""
    scaled = rows * np.sqrt(curvature.mean(0))[:, None]
    mean_hessian = scaled.T @ scaled + np.diag(penalty)
    if len(gradient) == 1:
        return np.linalg.solve(mean_hessian, gradient[0])[None]

    # Preconditioned conjugate gradients, with a row for each member.
    preconditioner = np.linalg.inv(mean_hessian)
    step = np.zeros_like(gradient)
    residual = gradient.copy()
    direction = residual @ preconditioner
    error = first_error = _row_dots(residual, direction)
    for _ in range(2 * len(penalty)):
        hessian_product = (direction @ rows.T * curvature) @ rows + penalty * direction
        length = error / (_row_dots(direction, hessian_product) + 1e-300)
        step += length * direction
        residual -= length * hessian_product
        preconditioned = residual @ preconditioner
        previous_error, error = error, _row_dots(residual, preconditioned)
        if (error <= 1e-3 * first_error).all():
            break
        direction = preconditioned + error / (previous_error + 1e-300) * direction
    return step


def _row_dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("kd,kd->k", a, b)[:, None]
