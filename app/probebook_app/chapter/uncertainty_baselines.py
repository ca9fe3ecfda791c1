"""The methods that GPP is compared with. Each takes observations, and scores some queries.

A score for unfamiliar input is higher where the query is familiar.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit
from sklearn.metrics.pairwise import cosine_similarity

from probebook.errors import ProbebookError
from probebook.probes.exact import span
from probebook.probes.inputs import Floats, Labels
from probebook.probes.shrinkage import ledoit_wolf_shrinkage
from probebook_app.chapter.logistic import logistic_logits

MEMBERS = 100


@dataclass(frozen=True)
class Ensemble:
    """The linear probe ensemble: its members' logits `(members, queries)`, and GPP's measures."""

    logits: Floats

    @property
    def judged_probability(self) -> Floats:
        """The members' mean probability."""
        return expit(self.logits).mean(0)

    @property
    def alea(self) -> Floats:
        """The members' mean entropy."""
        return entropy(expit(self.logits)).mean(0)

    @property
    def episteme(self) -> Floats:
        """Minus the entropy of a Gaussian with the variance of the members' probabilities.

        With two observations all members are the same, so that variance has a floor.
        """
        variance = np.maximum(expit(self.logits).var(0), 1e-16)
        return -(1 + np.log(2 * np.pi * variance)) / 2

    @property
    def latent_variance(self) -> Floats:
        """The variance of the members' logits."""
        return self.logits.var(0)


def entropy(p: Floats) -> Floats:
    """Give the entropy, in nats, of a label that is 1 with the probability `p`."""
    return entr(p) + entr(1 - p)


def lpe(
    observed: Floats, y: Labels, queries: Floats, rng: np.random.RandomState, C: float = 1.0
) -> Ensemble:
    """Fit the linear probe ensemble: logistic regressions on bootstrap samples of both classes.

    `C` is the inverse strength of their penalty, as in scikit-learn.
    """
    if len(set(y)) < 2:
        raise ProbebookError("The ensemble needs observations of both classes.")
    counts: list[Labels] = []
    while len(counts) < MEMBERS:
        for sample in rng.randint(len(y), size=(MEMBERS, len(y))):
            if y[sample].min() < y[sample].max():
                counts.append(np.bincount(sample, minlength=len(y)))
    return Ensemble(logistic_logits(observed, y, queries, counts[:MEMBERS], C=C))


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
    residuals = observed - means[y]
    shrinkage = ledoit_wolf_shrinkage(residuals)
    # The covariance is diagonal on the residuals' principal axes, and a sphere outside their span.
    axes, coordinates = span(residuals)
    sphere = shrinkage * np.mean(residuals**2)
    variances = sphere + (1 - shrinkage) * np.mean(coordinates**2, axis=0)
    distances = []
    for mean in means:
        offsets = queries - mean
        along_axes = (offsets @ axes) ** 2
        outside = np.sum(offsets**2, axis=1) - along_axes.sum(1)
        distances.append(along_axes @ (1 / variances) + outside / sphere)
    return -np.min(distances, axis=0)


def nearest_cosine(observed: Floats, queries: Floats, neighbours: int = 1) -> Floats:
    """Give each query's mean cosine to the `neighbours` observations that are most like it."""
    return np.sort(cosine_similarity(queries, observed))[:, -neighbours:].mean(1)
