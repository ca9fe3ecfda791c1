"""The methods that GPP is compared with. Each takes observations, and scores some queries.

A score for unfamiliar input is higher where the query is familiar.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.covariance import ledoit_wolf
from sklearn.metrics.pairwise import cosine_similarity

from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats, Labels
from probebook_app.chapter.logistic import logistic_logits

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
    return Ensemble(members.mean(0), -(1 + np.log(2 * np.pi * variance)) / 2)


def max_prob(observed: Floats, y: Labels, queries: Floats) -> Floats:
    """Give the logit of max(p, 1 − p), which ranks as that does but never rounds to a tie at 1."""
    return np.abs(logistic_logits(observed, y, queries)[0])


def mahalanobis(observed: Floats, y: Labels, queries: Floats) -> Floats:
    """Give minus the squared Mahalanobis distance to the nearer class mean.

    The classes share one covariance, shrunk towards a sphere by Ledoit and Wolf's rule. GPP's
    authors use a pseudo-inverse, which ignores every direction that the observations do not span.
    """
    if len(set(y)) < 2 or len(y) < 3:
        raise ProbebookError("Mahalanobis needs at least three observations, of both classes.")
    means = np.array([observed[y == label].mean(0) for label in (0, 1)])
    covariance, _ = ledoit_wolf(observed - means[y], assume_centered=True)
    precision = np.linalg.inv(covariance)
    distances = [((queries - mean) @ precision * (queries - mean)).sum(1) for mean in means]
    return -np.min(distances, axis=0)


def nearest_cosine(observed: Floats, queries: Floats) -> Floats:
    """Give each query's cosine to the observation that is most like it."""
    return cosine_similarity(queries, observed).max(1)
