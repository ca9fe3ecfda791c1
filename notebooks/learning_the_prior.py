# %% [markdown]
# # Learning the prior
#
# [GPP](beta_gp.ipynb) leaves two numbers to the researcher: $\varepsilon$, the count that each label
# has before any observation, and the strength $s$ that one observation adds. The slides of
# {cite:t}`shin2024` end by asking whether they could be learnt. They also note that the prior need not
# be **symmetric**, with one $\varepsilon$ for both labels, nor the same for every input.
#
# This chapter is our own answer. We score a prior by its **log loss**: the mean of minus the logarithm
# of the probability that it gives to the right label, on images that it has not seen. Lower is better.

# %% [markdown] tags=["published", "summary"]
# **With 128 labels, learning $\varepsilon$ and $s$ helps a little.** With eight it gains nothing on
# average, and neither of the richer priors does better.

# %% tags=["parameters"]
embeddings: str = ""  # a folder from `probebook record`; by default the recorded ones
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
repeats: int = 12
seed: int = 0

# %% tags=["needs", "hide-input"]
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.optimize
import torch
from sklearn.base import clone
from sklearn.decomposition import PCA
from torch import Tensor

import probebook as pb
from probebook.book.display import show, table, verdicts
from probebook.book.needs import image_needs
from probebook.book.plots import curves
from probebook.evaluation import intervals
from probebook.evaluation.claims import Claim
from probebook.evaluation.intervals import Estimate, over_repeats
from probebook.gpp.posterior import LogNormal, features
from probebook.probes.inputs import Floats, Labels
from probebook.probes.metrics import calibration_error
from probebook.vision.embedded import Embedded, Images, load_images

needs = image_needs(embeddings)

# %% [markdown]
# ## What to maximise
#
# A Gaussian process is usually tuned by the marginal likelihood, the probability that it gives to its
# own targets. Here that would be a mistake. The targets are made from $\varepsilon$ and $s$, so two
# settings would be scored on different data, and the winner would be the one whose targets are
# easiest to predict.
#
# The *labels* stay the same. So we maximise the probability of each label $y_i$ given all the others,
# $y_{-i}$:
#
# $$
# \sum_i \log p(y_i \mid y_{-i})
# $$
#
# That needs no refitting. Say that one of [GPP's two processes](beta_gp.ipynb), $f_\alpha$ or
# $f_\beta$, has the posterior mean $m$ and variance $h$ at an observation, whose target is $t$ and
# whose noise variance is $v$. Without that observation they would be
#
# $$
# m_{-i} = \frac{m - t\,h/v}{1 - h/v}, \quad h_{-i} = \frac{h}{1 - h/v} .
# $$
#
# A weak penalty, a Gaussian of deviation 2 on each logarithm, keeps the search near the given values.
# `pb.GPP(learn_prior="symmetric")` fits $\varepsilon$ and $s$. With `"asymmetric"`, each label gets its
# own $\varepsilon$.
#
# ## Does it help?
#
# We try three concepts on each of [the two kinds of image](uncertainty.ipynb).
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


def problems(
    images: Images, count: int, repeat: int, seed: int
) -> Iterator[tuple[Embedded, str, Labels, Labels]]:
    """(images, concept, every label, the observed rows). Observations come in their natural shares."""
    settings = [(images.networks["M1"], "warm object", "all warm")]
    settings.append((images.fashion, "pullover, coat or footwear", "shirt"))
    for view, even, rare in settings:
        rng = np.random.RandomState([seed, count, repeat])
        chosen = rng.permutation(np.flatnonzero(view.pool))[:count]
        concepts = {"balanced": view.concepts[even], "imbalanced": view.concepts[rare]}
        concepts["noisy"] = view.concepts[even] ^ (rng.uniform(size=len(view.X)) < FLIPPED)
        for concept, labels in concepts.items():
            yield view, concept, labels.astype(np.int64), chosen


def log_loss(p: Floats, y: Labels) -> float:
    return -np.log(np.where(y, p, 1 - p)).mean()


def held_out(images: Images, gpp: pb.GPP, repeats: int, seed: int) -> pd.DataFrame:
    """Log loss and calibration error on the queries, beside the loss of always giving the base rate."""
    rows = []
    for count, repeat, (prior, mode) in itertools.product(COUNTS, range(repeats), PRIORS.items()):
        for view, concept, labels, chosen in problems(images, count, repeat, seed):
            fitted = clone(gpp).set_params(learn_prior=mode).fit(view.X[chosen], labels[chosen])
            p, y = fitted.predict_proba(view.X[~view.pool])[:, 1], labels[~view.pool]
            constant = log_loss((labels[chosen].sum() + 1) / (count + 2), y)
            scores = log_loss(p, y), calibration_error(y, p), constant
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
        "constant",
    ]
    return pd.DataFrame(rows, columns=[*names, "log₁₀ ε for 1", "log₁₀ ε for 0", "log₁₀ s"])


# %% tags=["hide-input"]
images, gpp = load_images(embeddings), pb.GPP(eps, strength)
results = held_out(images, gpp, repeats, seed)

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

# %% [markdown]
# Log loss rewards both ranking and honest probabilities. The **calibration error** looks at the second
# alone. Sort the images into ten bins by their judged probability, and in each take the gap between
# its mean and the share of positive labels. The error is the mean gap, weighted by the bins' sizes.

# %% tags=["hide-input"]
error = over_repeats(results, by, "calibration error")
show(
    "prior-calibration",
    error,
    curves(error, "observations", "calibration error", "prior", **layout),
    caption="Calibration error on the same images; lower is better.",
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
# So the prior can be learnt, given a few dozen labels. With 128, the log loss falls by about 0.02
# on each concept of the scenes. On Fashion-MNIST it falls only with noisy labels, by 0.08. Noise is
# met as it should be, with a weaker label: $s$ falls from 5 to under 1, which makes its logarithm
# in the table negative. With eight labels of a rare concept, learning does harm. A second
# $\varepsilon$ earns nothing here, so prefer `"symmetric"`.

# %% [markdown]
# ## A prior that depends on the input
#
# The simplest such prior is $\log\varepsilon(a) = \log\varepsilon + w^\top z(a)$, where $z(a)$ holds an
# embedding's three leading principal components, found without labels. It can expect a crisp concept
# in one region and a fuzzy one in another. We fit the weights $w$ along with $\varepsilon$ and $s$, by
# the same objective and penalty, and compare with the same code at $w = 0$. Both
# approximate the judged probability by $\operatorname{sigmoid}(m / \sqrt{1 + \pi C / 8})$, where $m$
# and $C$ are the latent mean and variance.


# %% tags=["hide-input"]
def beta_gp(psi: Tensor, y: Tensor, eps: Tensor, strength: Tensor) -> tuple[Tensor, Tensor]:
    """Logits for the first len(y) rows, each left out in turn, and for the rows after them."""
    n, prior = len(y), LogNormal.like_gamma(eps)
    scaled = prior.variance.sqrt()[:, None] * psi
    kernel, means, variances = scaled @ scaled[:n].T, [], []
    for label in (1, 0):
        target, noise = LogNormal.like_gamma(eps[:n] + strength * (y == label))
        inverse = torch.linalg.inv(kernel[:n] + noise.diag())
        weights = inverse @ (target - prior.mean[:n])
        means.append(
            torch.cat([target - weights / inverse.diag(), prior.mean[n:] + kernel[n:] @ weights])
        )
        explained = (kernel[n:] @ inverse * kernel[n:]).sum(1)
        variances.append(torch.cat([1 / inverse.diag() - noise, prior.variance[n:] - explained]))
    logits = (means[0] - means[1]) / (1 + torch.pi / 8 * sum(variances)).sqrt()
    return logits[:n], logits[n:]


def fit_prior(X: Floats, z: Floats, y: Labels, gpp: pb.GPP) -> Floats:
    """The probabilities of the rows after the len(y) observed ones. `z` may have no columns."""
    psi, z, y = features(torch.tensor(X)), torch.tensor(z), torch.tensor(y)

    def logits(shift: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        eps = gpp.eps * (shift[0] + z[rows] @ shift[2:]).clamp(-8, 8).exp()
        return beta_gp(psi[rows], y, eps, gpp.strength * shift[1].exp())

    def objective(values: Floats) -> tuple[float, Floats]:
        shift = torch.tensor(values, requires_grad=True)
        fit = torch.nn.functional.logsigmoid(logits(shift, slice(len(y)))[0] * (2 * y - 1)).sum()
        loss = ((shift / 2) ** 2).sum() / 2 - fit
        return loss.item(), torch.autograd.grad(loss, shift)[0].numpy()

    size = 2 + z.shape[1]
    found = scipy.optimize.minimize(
        objective, np.zeros(size), jac=True, bounds=[(-6, 6)] * size, options={"gtol": 1e-2}
    )
    return logits(torch.tensor(found.x), slice(None))[1].sigmoid().numpy()


def input_dependent(images: Images, gpp: pb.GPP, repeats: int, seed: int) -> pd.DataFrame:
    rows, components = [], {}
    for repeat in range(repeats):
        for view, concept, labels, chosen in problems(images, COUNTS[-1], repeat, seed):
            if view.title not in components:
                pca = PCA(3, whiten=True, svd_solver="full").fit(view.X[view.pool])
                components[view.title] = pca.transform(view.X)
            order = np.concatenate([chosen, np.flatnonzero(~view.pool)])
            z = components[view.title][order]
            fixed, varying = (
                log_loss(fit_prior(view.X[order], part, labels[chosen], gpp), labels[~view.pool])
                for part in (z[:, :0], z)
            )
            rows.append((view.title, concept, repeat, fixed - varying))
    return pd.DataFrame(rows, columns=["images", "concept", "repeat", "fall in log loss"])


varying = input_dependent(images, gpp, repeats, seed)
table(
    "prior-by-input",
    over_repeats(varying, ["images", "concept"], "fall in log loss"),
    "What an ε that varies gains over one learnt ε, on held-out images after 128 observations, with 95% intervals over the draws.",
)


# %% [markdown] tags=["published"]
# It gains 0.005 at most, and on the noisy concepts it does harm. The verdict is borderline, since
# its interval ends just below zero. But none of our concepts is fuzzier in one region than in
# another by design, so this is a weak test of the idea.


# %% tags=["summary", "hide-input"]
def judge(results: pd.DataFrame, varying: pd.DataFrame) -> list[Claim]:
    loss = intervals.resampled_means(results, ["prior", "observations"], "log loss")
    constant = results.groupby("observations")["constant"].mean()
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
                Estimate.from_resamples(loss["default", count] - loss["symmetric", count]),
                quantity="fall in log loss",
                shown_in="prior-log-loss",
                control=(
                    "The fall from always giving the share of positive labels",
                    loss["default", count][0] - constant[count],
                ),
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
            Estimate.from_resamples(rare[("symmetric",)] - rare[("asymmetric",)]),
            quantity="further fall in log loss",
            shown_in="prior-log-loss",
            control=(
                "The fall from the default to a symmetric one",
                (rare[("default",)] - rare[("symmetric",)])[0],
            ),
        ),
        Claim(
            "An ε that depends on the input helps",
            "an open question",
            "The further fall in held-out log loss at 128 observations, over six concepts,",
            "above",
            0,
            intervals.mean(varying.groupby("repeat")["fall in log loss"].mean()),
            quantity="further fall in log loss",
            shown_in="prior-by-input",
            control=(
                "The fall from learning one ε",
                (loss["default", 128] - loss["symmetric", 128])[0],
            ),
        ),
    ]


verdicts("prior", judge(results, varying))

# %% [markdown]
# ## Limits
#
# $\varepsilon$ sets both the prior's mean and its variance, and trades against $s$. So the learnt
# values are not sharply determined, and should not be read as a measurement of the concept. The
# search is local, and its cost is that of a few dozen fits with gradients.
#
# **Try it.** Set `eps` to 0.001, and see how much of a poor default is repaired.
