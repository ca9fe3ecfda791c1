"""What GPP is compared with."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.svm import SVC

from probebook.errors import ProbebookError
from probebook.gpp.logistic import logistic_logits
from probebook.probes.inputs import Floats, Labels

MEMBERS = 100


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
    lengths = [np.sqrt(np.einsum("nd,nd->n", a, a)).clip(1e-150) for a in (observed, queries)]
    return (queries @ observed.T / lengths[0]).max(1) / lengths[1]


def mirrored_logits(observed: Floats, y: Labels, queries: Floats) -> Floats:
    """Logistic regression on displacements. A pair reversed has the other label, so there is no
    intercept, and one class is enough."""
    return logistic_logits(observed, y, queries, intercept=False)[0]
