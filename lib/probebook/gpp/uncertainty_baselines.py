"""The methods that GPP is compared with. Each takes observations, and scores some queries.

A score for unfamiliar input is higher where the query is familiar.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.svm import SVC

from probebook.errors import ProbebookError
from probebook.gpp.logistic import logistic_logits
from probebook.probes.inputs import Floats, Labels

MEMBERS = 100


@dataclass(frozen=True)
class Ensemble:
    """What the linear probe ensemble says at each query."""

    judged_probability: Floats
    episteme: Floats


def lpe(observed: Floats, y: Labels, queries: Floats, rng: np.random.RandomState) -> Ensemble:
    """Fit the linear probe ensemble: logistic regressions on bootstrap samples of both classes.

    Its episteme is minus the entropy of a Gaussian with the members' variance. With two
    observations all members are the same, so that variance has a floor.
    """
    if len(set(y)) < 2:
        raise ProbebookError("The ensemble needs observations of both classes.")
    counts: list[Labels] = []
    while len(counts) < MEMBERS:
        for sample in rng.randint(len(y), size=(MEMBERS, len(y))):
            if y[sample].min() < y[sample].max():
                counts.append(np.bincount(sample, minlength=len(y)))
    members = expit(logistic_logits(observed, y, queries, counts[:MEMBERS]))
    variance = np.maximum(members.var(0), 1e-16)
    return Ensemble(members.mean(0), -np.log(2 * np.pi * np.e * variance) / 2)


def svm_margin(observed: Floats, y: Labels, queries: Floats) -> Floats:
    """Give each query's margin under a linear support vector machine."""
    svm = SVC(kernel="linear", tol=1e-6).fit(observed, y)
    return queries @ svm.coef_[0] + svm.intercept_[0]


def max_prob(observed: Floats, y: Labels, queries: Floats) -> Floats:
    """Give the logit of max(p, 1 − p), which ranks as that does but never rounds to a tie at 1."""
    return np.abs(logistic_logits(observed, y, queries)[0])


def mahalanobis(observed: Floats, y: Labels, queries: Floats) -> Floats:
    """Give minus the squared distance to the nearer class mean, under the summed covariances."""
    classes = [observed[y == label] for label in (0, 1)]
    deviations = np.concatenate([(rows - rows.mean(0)) / np.sqrt(len(rows)) for rows in classes])
    # The covariance is DᵀD, so D's pseudo-inverse whitens. The cut is above float16's rounding.
    whiten = np.linalg.pinv(deviations, rtol=1e-4)
    distances = [(((queries - rows.mean(0)) @ whiten) ** 2).sum(1) for rows in classes]
    return -np.min(distances, axis=0)


def nearest_cosine(observed: Floats, queries: Floats) -> Floats:
    """Give each query's cosine to the observation that is most like it."""
    return cosine_similarity(queries, observed).max(1)


def mirrored_logits(observed: Floats, y: Labels, queries: Floats) -> Floats:
    """Give the logits of a logistic regression on displacements, which has no intercept.

    A reversed pair has the opposite displacement and the other label. So the boundary passes
    through the origin, and observations of one class are enough.
    """
    return logistic_logits(observed, y, queries, intercept=False)[0]
