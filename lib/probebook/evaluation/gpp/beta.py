"""The Beta GP on invented observations, beside the Beta distribution that it imitates."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.stats
from scipy.special import logit
from sklearn.base import clone

from probebook.gpp.estimator import GPP

POINT = np.ones((1, 2))
PLACES = {"A, among mixed labels": (0.0, 0.0), "B, far from any label": (0.0, 3.5)}


def priors(values: Sequence[float], bins: int = 20) -> pd.DataFrame:
    """For each ε, the prior probability that g falls in each bin."""
    edges, frames = np.linspace(0, 1, bins + 1), []
    for eps in values:
        deviation = np.sqrt(GPP(eps).fit([], []).measures(POINT).latent_variance[0])
        columns = {"eps": eps, "from": edges[:-1]}
        columns["GPP"] = np.diff(scipy.stats.norm.cdf(logit(edges), scale=deviation))
        columns["Beta"] = np.diff(scipy.stats.beta.cdf(edges, eps, eps))
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def one_observation(eps: float) -> pd.DataFrame:
    """The mean of g after one positive label at the query itself, for each strength."""
    strengths = np.logspace(-2, 2, 17)
    judged = [GPP(eps, s).fit(POINT, [1]).predict_proba(POINT)[0, 1] for s in strengths]
    exact = (eps + strengths) / (2 * eps + strengths)
    return pd.DataFrame({"strength": strengths, "GPP": judged, "Beta": exact})


def accumulating(gpp: GPP) -> pd.DataFrame:
    """The measures at one input, observed again and again with a fixed share of positive labels."""
    rows = []
    for share in (0.5, 0.75, 1.0):
        for count in (0, 4, 8, 16, 32, 64, 128):
            fitted = clone(gpp).fit(POINT.repeat(count, 0), np.arange(count) < share * count)
            rows.append((share, count, *np.ravel(fitted.measures(POINT)[:3])))
    return pd.DataFrame(rows, columns=["share", "observations", "judged", "alea", "episteme"])


def strip() -> pd.DataFrame:
    """Observations along a line: 0 on the left, 1 on the right, and both in between."""
    x = np.linspace(-1, 3.5, 19)
    return pd.DataFrame({"x": [*-x, *x], "y": 0.0, "label": np.repeat([0, 1], len(x))})


def measures_at(gpp: GPP, points: pd.DataFrame) -> pd.DataFrame:
    judged, alea, episteme, *_ = gpp.measures(points[["x", "y"]].to_numpy())
    return points.assign(judged=judged, alea=alea, episteme=episteme)


def plane() -> pd.DataFrame:
    x, y = np.meshgrid(*[np.linspace(-4, 4, 41)] * 2)
    return pd.DataFrame({"x": x.ravel(), "y": y.ravel()})


def places() -> pd.DataFrame:
    return pd.DataFrame([(name, *xy) for name, xy in PLACES.items()], columns=["query", "x", "y"])
