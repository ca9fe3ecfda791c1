"""The slides' open question: is a prior learnt from the observations better than the default?"""

import itertools

import numpy as np
import pandas as pd
from sklearn.base import clone

from probebook.evaluation import intervals
from probebook.evaluation.claims import Claim
from probebook.evaluation.intervals import Estimate
from probebook.gpp.estimator import GPP
from probebook.probes.metrics import calibration_error
from probebook.vision.embedded import Images

COUNTS = (8, 32, 128)
PRIORS = {"default": None, "symmetric": "symmetric", "asymmetric": "asymmetric"}
FLIPPED = 0.2


def held_out(images: Images, gpp: GPP, repeats: int, seed: int) -> pd.DataFrame:
    """Log loss and calibration error on the queries. Observations come in their natural shares."""
    settings = [(images.networks["M1"], "warm object", "all warm")]
    settings.append((images.fashion, "pullover, coat or footwear", "shirt"))
    rows = []
    for (view, even, rare), count, repeat in itertools.product(settings, COUNTS, range(repeats)):
        rng = np.random.RandomState([seed, count, repeat])
        chosen = rng.permutation(np.flatnonzero(view.pool))[:count]
        concepts = {"balanced": view.concepts[even], "imbalanced": view.concepts[rare]}
        concepts["noisy"] = view.concepts[even] ^ (rng.uniform(size=len(view.X)) < FLIPPED)
        for (concept, labels), (prior, mode) in itertools.product(concepts.items(), PRIORS.items()):
            fitted = clone(gpp).set_params(learn_prior=mode).fit(view.X[chosen], labels[chosen])
            p, y = fitted.predict_proba(view.X[~view.pool]), labels[~view.pool].astype(np.int64)
            scores = -np.log(p[np.arange(len(y)), y]).mean(), calibration_error(y, p[:, 1])
            setting = np.log10([*fitted.eps_, fitted.strength_])
            rows.append((view.title, concept, prior, count, repeat, *scores, *setting))
    names = [
        "images",
        "concept",
        "prior",
        "observations",
        "repeat",
        "log loss",
        "calibration error",
    ]
    return pd.DataFrame(rows, columns=[*names, "log₁₀ ε for 1", "log₁₀ ε for 0", "log₁₀ s"])


def learnt(results: pd.DataFrame) -> pd.DataFrame:
    """The mean asymmetric prior at the most observations."""
    last = results[(results["prior"] == "asymmetric") & (results["observations"] == COUNTS[-1])]
    return (
        last.groupby(["images", "concept"], sort=False)[list(last.columns[-3:])]
        .mean()
        .reset_index()
    )


def claims(results: pd.DataFrame) -> list[Claim]:
    loss = intervals.resampled_means(results, ["prior", "observations"], "log loss")
    rare = intervals.resampled_means(
        results[results["concept"] == "imbalanced"], ["prior"], "log loss"
    )
    return [
        *(
            Claim(
                f"ε and s can be learnt from {count} observations",
                "an open question",
                "The fall in held-out log loss from the default to a learnt symmetric prior, "
                "over six concepts,",
                "above",
                0,
                Estimate.of(loss["default", count] - loss["symmetric", count]),
            )
            for count in (COUNTS[-1], COUNTS[0])
        ),
        Claim(
            "An asymmetric prior helps with a rare concept",
            "an open question",
            "The further fall from a symmetric to an asymmetric prior, on the two imbalanced "
            "concepts and 8 to 128 observations,",
            "above",
            0,
            Estimate.of(rare[("symmetric",)] - rare[("asymmetric",)]),
        ),
    ]
