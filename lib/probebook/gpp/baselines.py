"""What GPP is compared with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.svm import SVC

from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats, Labels

MEMBERS = 100


def logistic_logits(
    observed: Floats, targets: Any, queries: Floats, counts: Any = None, *, C: float = 1.0
) -> Floats:
    """scikit-learn's default logistic regression, for each row of `counts` at once: `(k, M)`.

    `counts` `(k, N)` weighs the observations, and `targets` may lie between 0 and 1. One batch of
    Newton steps in the span of the observations takes the place of k fits.
    """
    a, q = (torch.tensor(rows, dtype=torch.float64) for rows in (observed, queries))
    if len(a) < a.shape[1]:
        basis = torch.linalg.qr(a.T).Q
        a, q = a @ basis, q @ basis
    a, q = (torch.nn.functional.pad(rows, (0, 1), value=1.0) for rows in (a, q))
    y = torch.tensor(targets, dtype=a.dtype)
    count = torch.tensor(np.ones((1, len(a))) if counts is None else counts, dtype=a.dtype)
    ridge = torch.full((a.shape[1],), 1 / C, dtype=a.dtype)
    ridge[-1] = 1e-12  # The intercept is not penalised.

    def objective(w: torch.Tensor) -> torch.Tensor:
        z = w @ a.T
        return (count * (torch.logaddexp(z, 0 * z) - y * z)).sum(-1) + (ridge * w**2).sum(-1) / 2

    weights = a.new_zeros(len(count), a.shape[1])
    lengths = 0.5 ** torch.arange(8, dtype=a.dtype)[:, None, None]
    for _ in range(200):
        p = (weights @ a.T).sigmoid()
        gradient = (count * (p - y)) @ a + ridge * weights
        hessian = (a.T * (count * p * (1 - p))[:, None]) @ a + ridge.diag()
        step = torch.cholesky_solve(gradient[..., None], torch.linalg.cholesky(hessian))[..., 0]
        if (gradient * step).sum(1).max() < 1e-8:
            return ((weights - step) @ q.T).numpy()
        tried = weights - lengths * step
        weights = tried[objective(tried).argmin(0), torch.arange(len(count))]
    raise ProbebookError("Logistic regression did not converge.")


@dataclass(frozen=True)
class Ensemble:
    judged_probability: Floats
    episteme: Floats


def lpe(observed: Floats, y: Labels, queries: Floats, rng: np.random.RandomState) -> Ensemble:
    """The linear probe ensemble: logistic regressions on bootstrap samples that hold both classes.

    Its episteme is minus the entropy of a Gaussian with the members' variance. With two
    observations all members are the same, so that variance has a floor.
    """
    if len(set(y)) < 2:
        raise ProbebookError("The ensemble needs observations of both classes.")
    counts = np.empty((0, len(y)))
    while len(counts) < MEMBERS:
        chosen = rng.randint(len(y), size=(MEMBERS, len(y)))
        mixed = chosen[np.ptp(y[chosen], axis=1) > 0]
        counts = np.vstack([counts, (mixed[..., None] == np.arange(len(y))).sum(1)])
    members = expit(logistic_logits(observed, y, queries, counts[:MEMBERS]))
    variance = np.maximum(members.var(0), 1e-16)
    return Ensemble(members.mean(0), -np.log(2 * np.pi * np.e * variance) / 2)


def svm_margin(observed: Floats, y: Labels, queries: Floats) -> Floats:
    svm = SVC(kernel="linear", tol=1e-6).fit(observed, y)
    return queries @ svm.coef_[0] + svm.intercept_[0]


def max_prob(observed: Floats, y: Labels, queries: Floats) -> Floats:
    """The logit of max(p, 1 − p), which ranks as it does but never rounds to a tie at 1."""
    return np.abs(logistic_logits(observed, y, queries)[0])


def mahalanobis(observed: Floats, y: Labels, queries: Floats) -> Floats:
    """Minus the squared distance to the nearer class mean, under the summed class covariances."""
    classes = [observed[y == label] for label in (0, 1)]
    deviations = np.concatenate([(c - c.mean(0)) / np.sqrt(len(c)) for c in classes])
    # The covariance is DᵀD, so D's pseudo-inverse whitens. The cut is above float16's rounding.
    whiten = np.linalg.pinv(deviations, rtol=1e-4)
    return -np.min([(((queries - c.mean(0)) @ whiten) ** 2).sum(1) for c in classes], axis=0)


def nearest_cosine(observed: Floats, queries: Floats) -> Floats:
    """Each query's cosine to the observation that is most like it."""
    return cosine_similarity(queries, observed).max(1)


def mirrored_logits(observed: Floats, y: Labels, queries: Floats) -> Floats:
    """Logistic regression on displacements. A pair reversed has the other label, so it always
    sees both classes, and has no intercept."""
    both = np.vstack([observed, -observed]), np.concatenate([y, 1 - y])
    return logistic_logits(*both, queries, C=0.5)[0]
