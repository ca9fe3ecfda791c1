# %% [markdown]
# # Learning the prior
#
# GPP leaves $\varepsilon$ and $s$ to the researcher. The slides end by asking whether they could be
# learnt from the observations, and whether the prior has to be symmetric. This chapter is our own
# answer.

# %% tags=["parameters"]
embeddings: str = ""  # a folder from `probebook record`; by default the recorded ones
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
repeats: int = 12
seed: int = 0

# %% tags=["needs", "hide-input"]
import itertools

import numpy as np
import pandas as pd
from sklearn.base import clone

import probebook as pb
from probebook.book.charts import curves
from probebook.book.display import show, table, verdicts
from probebook.book.needs import about_images
from probebook.evaluation import intervals
from probebook.evaluation.claims import Claim
from probebook.evaluation.intervals import Estimate, over_repeats
from probebook.probes.metrics import (
    calibration_error,
)
from probebook.vision.embedded import Images, load_images

needs = about_images(embeddings)

# %% [markdown]
# ## What to maximise
#
# A Gaussian process is usually tuned by the marginal likelihood of its targets. Here that would be
# a mistake. The targets are made from $\varepsilon$ and $s$, so two settings would be scored on
# different data, and the winner would be the one whose targets are easiest to predict.
#
# The *labels* stay the same. So we maximise the probability of each label given all the others:
#
# $$
# \sum_i \log p(y_i \mid y_{-i})
# $$
#
# That needs no refitting. Say that a latent function has the posterior mean $m$ and variance $h$ at
# an observation, whose target is $t$ and whose noise variance is $n$. Without that observation they
# would be
#
# $$
# m_{-i} = \frac{m - t\,h/n}{1 - h/n}, \qquad h_{-i} = \frac{h}{1 - h/n} .
# $$
#
# A weak prior, of deviation 2 on each logarithm, keeps the search near the given values.
# `pb.GPP(learn_prior="symmetric")` fits $\varepsilon$ and $s$. With `"asymmetric"`, $f_\alpha$ and
# $f_\beta$ each get their own $\varepsilon$.
#
# ## Does it help?
#
# | Concept | Scenes | Fashion-MNIST |
# |---|---|---|
# | balanced | a warm object | a pullover, a coat or footwear |
# | imbalanced | all three surfaces warm, one in eight | a shirt, one in ten |
# | noisy | the balanced one, with a fifth of the labels flipped | the same |

# %% tags=["hide-input"]
COUNTS = (8, 32, 128)
PRIORS = {"default": None, "symmetric": "symmetric", "asymmetric": "asymmetric"}
FLIPPED = 0.2


def held_out(images: Images, gpp: pb.GPP, repeats: int, seed: int) -> pd.DataFrame:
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


# %%
results = held_out(load_images(embeddings), pb.GPP(eps, strength), repeats, seed)

# %% tags=["hide-input"]
by = ["images", "concept", "prior", "observations"]
layout = {"split": ["images", "concept"], "columns": 3, "share": False}
loss = over_repeats(results, by, "log loss")
show(
    "prior-log-loss",
    loss,
    curves(loss, "observations", "log loss", "prior", **layout),
    caption="Log loss on held-out images, in nats; lower is better. Bands are 95% intervals over "
    f"{repeats} draws, and each panel has its own scale.",
    alt="Six panels of log loss against observations, for the default prior and two learnt ones.",
)

# %% tags=["hide-input"]
error = over_repeats(results, by, "calibration error")
show(
    "prior-calibration",
    error,
    curves(error, "observations", "calibration error", "prior", **layout),
    caption="Calibration error on the same images.",
    alt="Six panels of calibration error against observations, for the same three priors.",
)

# %% [markdown]
# ## What it learns


# %% tags=["hide-input"]
def learnt(results: pd.DataFrame) -> pd.DataFrame:
    """The mean asymmetric prior at the most observations."""
    last = results[(results["prior"] == "asymmetric") & (results["observations"] == COUNTS[-1])]
    return (
        last.groupby(["images", "concept"], sort=False)[list(last.columns[-3:])]
        .mean()
        .reset_index()
    )


table(
    "prior-learnt",
    learnt(results),
    "The asymmetric prior after 128 observations, averaged over the draws. A smaller ε expects "
    "a crisper concept.",
)

# %% [markdown] tags=["published"]
# So the prior can be learnt, given a few dozen labels. The gain is largest on noisy concepts, where the
# strength falls, and on the crisp balanced concept of the scenes. With eight labels of a rare concept,
# learning does harm. A second $\varepsilon$ earns nothing here, so prefer `"symmetric"`.


# %% tags=["summary", "hide-input"]
def judge(results: pd.DataFrame) -> list[Claim]:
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


verdicts("prior", judge(results))

# %% [markdown]
# ## Limits
#
# $\varepsilon$ sets both the prior's mean and its variance, and trades against $s$. So the learnt
# values are not sharply determined, and should not be read as a measurement of the concept. The
# search is local, and its cost is that of a few dozen fits with gradients.
#
# **Try it.** Set `eps` to 0.001, and see how much of a poor default is repaired.
