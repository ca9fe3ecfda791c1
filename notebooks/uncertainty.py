# %% [markdown]
# # Fuzzy concepts and unfamiliar inputs
#
# [GPP](beta_gp.ipynb) makes two promises. If a concept is fuzzy, so that images of one kind
# get the label only half of the time, GPP should say "one half". And if an image
# is unlike any that it has observed, GPP should say that it does not know. Does it keep them?

# %% [markdown] tags=["published", "summary"]
# **It keeps the first, as do averaged logistic regressions. It keeps the second in three tests of
# four.** In the fourth it rates random noise as more familiar than real images, which puts it behind
# the best simple methods on average.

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
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import probebook as pb
from probebook.evaluation import intervals
from probebook_app.chapter import plots
from probebook_app.chapter.display import card, finding, show
from probebook_app.chapter.needs import image_needs
from probebook_app.chapter.uncertainty_baselines import lpe, mahalanobis, max_prob, nearest_cosine
from probebook_app.vision.embedded import SECOND_CNNS, Embedded, load_images

needs = image_needs(embeddings)

# %% [markdown]
# ## Two models
#
# We probe the small network [M1](representations.ipynb) for scenes with a warm floor, and the
# pretrained `facebook/dinov2-small` for footwear, on photographs from Fashion-MNIST
# {cite:p}`xiao2017`. The slides do not show these experiments. The set-up comes from a third party's
# replication {cite:p}`gpaxmulticlass`, and the baselines from the authors' code. DINOv2 is our
# addition.

# %%
images = load_images(embeddings)
m1, dino = images.networks["M1"], images.fashion
gpp = pb.GPP(eps, strength)
COUNTS = [8, 32, 128]  # How many labelled images a probe observes.

# %% [markdown]
# ## A fuzzy concept
#
# To make a concept fuzzy, keep each positive label with some probability, and otherwise set it to 0.
# For an image that has the concept, that is then the **true probability** of label 1. We compare it
# with GPP's judged probability, and with that of **LPE**, the linear probe ensemble: the mean of a
# hundred logistic regressions, each fitted to a resample of the observations.


# %%
def judge_fuzzy(model: Embedded, concept: str) -> pd.DataFrame:
    Q, frames = model.X[model.test & model.concepts[concept]], []
    for count, repeat, true in itertools.product(COUNTS, range(repeats), [0.25, 0.5, 0.75, 1]):
        rng = np.random.RandomState([seed, count, repeat, int(100 * true)])
        A, crisp = model.balanced(concept, count, rng)
        y = np.zeros_like(crisp)
        while not y.any():  # LPE needs a positive label.
            y = crisp * (rng.uniform(size=count) < true)
        draw = {"images": model.title, "observations": count, "repeat": repeat, "true": true}
        for method, said in {"GPP": gpp.fit(A, y).measures(Q), "LPE": lpe(A, y, Q, rng)}.items():
            frames.append(pd.DataFrame(draw | {"method": method, "p": said.judged_probability}))
    return pd.concat(frames, ignore_index=True)


on_dino = judge_fuzzy(dino, "footwear")
fuzzy = pd.concat([judge_fuzzy(m1, "warm floor"), on_dino], ignore_index=True)
judged = intervals.over_repeats(
    fuzzy.query("observations == 128"), ["images", "method", "true"], "p"
)

# %% tags=["hide-input"]
judged = judged.rename(columns={"true": "true probability", "p": "judged probability"})
figure = plots.curves(
    judged, "true probability", "judged probability", "method", split=["images"], log=False
)
for panel in figure.axes:
    panel.axline((0, 0), slope=1, color=plots.GREY, linestyle=":", linewidth=1)
show(
    "fuzzy-judged",
    judged,
    figure,
    caption="A perfect probe would follow the dotted line. Means after 128 observations, on held-out "
    f"images that have the concept, with 95% intervals over {repeats} draws.",
    alt="Judged against true probability for GPP and LPE, on scenes and on Fashion-MNIST.",
)

# %% [markdown]
# A correct mean can hide much scatter between images. So we also correlate the true and the judged
# probability over single images. Only images with the concept count here. With the others included, a
# probe that found the concept and ignored its fuzziness would already score well. A probe that
# ignored the image, and gave the share of positive labels, would correlate too. The figure would
# expose it: half of the observations lack the concept, so such a probe would say only half
# of the true probability.


# %%
def correlations(fuzzy: pd.DataFrame) -> dict[str, NDArray]:
    """Each method's mean correlation, followed by its resamples over the draws."""
    draws = fuzzy.groupby(["method", "images", "observations", "repeat"])
    r = draws["true"].corr(fuzzy["p"]).reset_index(name="r")
    return {
        method: mean for (method,), mean in intervals.resampled_means(r, ["method"], "r").items()
    }


estimate = intervals.Estimate.from_resamples
r = correlations(fuzzy)
r_by_count = {n: correlations(part)["GPP"] for n, part in fuzzy.groupby("observations")}

# %% tags=["hide-input"]
finding(
    "fuzzy-correlation",
    "GPP's correlation is {few:.2f} with eight observations, and {many:.2f} with 128. Over both "
    "models and all three counts, it is {gpp:.2f}, and LPE's is {lpe:.2f}.",
    few=estimate(r_by_count[8]),
    many=estimate(r_by_count[128]),
    gpp=estimate(r["GPP"]),
    lpe=estimate(r["LPE"]),
)
card(
    "fuzzy-labels",
    "GPP's judged probability follows fuzzy labels",
    paper="no number in the slides",
    quantity="Over both models and 8 to 128 observations, its correlation with the true probability",
    ours=estimate(r["GPP"]),
    above=0.5,
)

# %% [markdown]
# ## Unfamiliar inputs
#
# Now keep one kind of image out of the observations: the scenes with a capsule, or the bags and
# trousers. Can a probe tell those from the kinds that it has observed? Can it tell images of random
# noise? Each method below scores how familiar a query is.
#
# - **GPP** calls it familiar if its [latent variance](beta_gp.ipynb) is low.
# - **LPE** does if its regressions agree, and **MaxProb** if one logistic regression is confident.
# - **Mahalanobis** does if it is near a class's mean, in units of the observations' spread. A few
#   observations estimate that spread badly, so we **shrink** it towards an equal spread in all
#   directions (Ledoit and Wolf's rule). The authors' code uses a pseudo-inverse, which ignores the
#   directions that no observation spans.
#
# The last three are the authors' baselines. We add the cosine to the **nearest** observation, and
# GPP on **centred** embeddings, from which the observations' mean is taken away.


# %%
def familiarity(
    A: NDArray, y: NDArray, Q: NDArray, rng: np.random.RandomState
) -> dict[str, NDArray]:
    centred = clone(gpp).set_params(centre=True)
    return {
        "GPP": -gpp.fit(A, y).measures(Q).latent_variance,
        "LPE": lpe(A, y, Q, rng).episteme,
        "MaxProb": max_prob(A, y, Q),
        "Mahalanobis": mahalanobis(A, y, Q),
        "nearest cosine": nearest_cosine(A, Q),
        "GPP, centred": -centred.fit(A, y).measures(Q).latent_variance,
    }


# %% [markdown]
# We measure each by AUROC: the chance that a familiar image gets a higher score than an unfamiliar
# one. Two models and two kinds of unfamiliar image make four tests.


# %%
def detect(model: Embedded, concept: str, unseen: str) -> pd.DataFrame:
    Q, is_unseen, rows = np.vstack([model.X[model.test], model.noise]), model.concepts[unseen], []
    kinds = np.append(
        np.where(is_unseen[model.test], unseen, "familiar"), ["noise"] * len(model.noise)
    )
    for count, repeat in itertools.product(COUNTS, range(repeats)):
        rng = np.random.RandomState([seed, count, repeat])
        scores = familiarity(*model.balanced(concept, count, rng, among=~is_unseen), Q, rng)
        for kind, method in itertools.product([unseen, "noise"], scores):
            tested = np.isin(kinds, ["familiar", kind])
            auroc = roc_auc_score(kinds[tested] == "familiar", scores[method][tested])
            rows.append((model.title, kind, method, count, repeat, auroc))
    columns = ["images", "unfamiliar", "method", "observations", "repeat", "AUROC"]
    return pd.DataFrame(rows, columns=columns)


detected_by_dino = detect(dino, "footwear", "bag or trouser")
detected = pd.concat([detect(m1, "warm floor", "capsule"), detected_by_dino])
aurocs = intervals.over_repeats(detected, ["images", "unfamiliar", "method"], "AUROC")

# %% tags=["hide-input"]
with plots.styled():
    figure, axes = plots.panels(2, 2, height=4.8, sharex=True, sharey=True)
    tests = aurocs.groupby(["images", "unfamiliar"], sort=False)
    for panel, ((title, kind), rows) in zip(axes, tests, strict=True):
        colours = np.where(rows["method"].str.startswith("GPP"), plots.BLUE, plots.GREY)
        panel.hlines(range(len(rows)), rows["low"], rows["high"], colours)
        panel.scatter(rows["AUROC"], range(len(rows)), 22, colours, zorder=3)
        panel.axvline(0.5, color=plots.GREY, linestyle=":", linewidth=1)
        panel.set_title(f"{title}\nunfamiliar: {kind}")
        plots.rows_axis(panel, list(rows["method"]))
    figure.supxlabel("AUROC, familiar against unfamiliar", fontsize=10.5)
show(
    "unfamiliar",
    aurocs,
    figure,
    caption="Left of the dotted line, a method takes the unfamiliar images for the more familiar. "
    "Held-out images, in the mean over 8, 32 and 128 observations, with 95% intervals over "
    f"{repeats} draws.",
    alt="Four panels, one for each test, with the AUROC of GPP, centred GPP and four baselines.",
)

# %% [markdown]
# The card below sets plain, uncentred GPP against whichever of LPE, MaxProb and our shrunk
# Mahalanobis has the best mean over the tests. We take "as well" to mean no more than 0.02 behind.


# %%
def lead(detected: pd.DataFrame, method: str) -> intervals.Estimate:
    """A method's mean AUROC, minus that of the best baseline."""
    auroc = intervals.resampled_means(detected, ["method"], "AUROC")
    best = np.max([auroc[(name,)] for name in ["LPE", "MaxProb", "Mahalanobis"]], axis=0)
    return estimate(auroc[(method,)] - best)


overall = intervals.over_repeats(detected, ["method"], "AUROC").set_index("method")
is_m1_noise = (detected["images"] == m1.title) & (detected["unfamiliar"] == "noise")
m1_noise = intervals.over_repeats(detected[is_m1_noise], ["method"], "AUROC").set_index("method")

# %% tags=["hide-input"]
card(
    "unfamiliar-inputs",
    "GPP's latent variance notices unfamiliar inputs as well as the baselines do",
    paper="no number in the slides",
    quantity="Over the four tests, its lead in AUROC over the best baseline",
    ours=lead(detected, "GPP"),
    above=-0.02,
)
finding(
    "unfamiliar-means",
    "Over the four tests, the mean AUROC is {gpp:.2f} for GPP, {mahalanobis:.2f} for Mahalanobis, "
    "{nearest:.2f} for the nearest cosine and {centred:.2f} for centred GPP.",
    gpp=overall.loc["GPP"],
    mahalanobis=overall.loc["Mahalanobis"],
    nearest=overall.loc["nearest cosine"],
    centred=overall.loc["GPP, centred"],
)
finding(
    "unfamiliar-noise",
    "On M1's noise, GPP's AUROC is {gpp:.2f}, and {centred:.2f} once centred. Over the other three "
    "tests, its lead over the best baseline is {others:.3f}.",
    gpp=m1_noise.loc["GPP"],
    centred=m1_noise.loc["GPP, centred"],
    others=lead(detected[~is_m1_noise], "GPP"),
)

# %% [markdown] tags=["published"]
# So one test decides the card, and Mahalanobis does badly there too. GPP's kernel is a cosine, and
# M1's embeddings share a large common part. Noise lands close to that common direction, which every
# observation has told GPP about. Centring removes the common part, and lifts GPP above guessing. The
# other three tests hardly need it.
#
# **We chose centring after seeing this failure,** and the shrinkage after seeing the pseudo-inverse do
# badly. So we check both cards, and centring, on a second M1, trained from another seed on other scenes.

# %% tags=["published"]
second = load_images(SECOND_CNNS).networks["M1"]
r_again = correlations(pd.concat([judge_fuzzy(second, "warm floor"), on_dino], ignore_index=True))
by_second = detect(second, "warm floor", "capsule")
lead_again = lead(pd.concat([by_second, detected_by_dino]), "GPP")
noise_again = intervals.over_repeats(by_second.query("unfamiliar == 'noise'"), ["method"], "AUROC")

# %% tags=["published", "hide-input"]
finding(
    "uncertainty-second",
    "With the book's second M1 in place of the first, the correlation is {correlation:.2f}, and GPP's "
    "lead over the best baseline is {lead:.2f}. Its AUROC on noise is {gpp:.2f}, and {centred:.2f} "
    "once centred.",
    correlation=estimate(r_again["GPP"]),
    lead=lead_again,
    gpp=noise_again.set_index("method").loc["GPP"],
    centred=noise_again.set_index("method").loc["GPP, centred"],
)

# %% tags=["summary", "hide-input"]
finding(
    "uncertainty",
    "On fuzzy labels, GPP's probabilities have a correlation of {correlation.value:.2f} with the "
    "true ones. At telling unfamiliar images from familiar ones its AUROC is {gpp.value:.2f}, where "
    "0.5 is guessing. The plain cosine to the nearest observation gets {nearest.value:.2f}.",
    correlation=estimate(r["GPP"]),
    gpp=overall.loc["GPP"],
    nearest=overall.loc["nearest cosine"],
)

# %% [markdown]
# ## Limits
#
# The intervals cover the draw of the observations, and four tests on two models say little about a
# third. The cards' thresholds are ours. No method was tuned. Stronger regularisation makes LPE's
# probabilities scatter less, so the correlations do not rank LPE and GPP. Our fuzziness is the same
# for every positive image, and drawing again until a positive label survives makes eight
# observations less fuzzy than we say. The capsules are unfamiliar to the probe, but M1 was trained
# on them.
#
# **Try it.** Set `eps` to 1, a prior that expects fuzzy concepts, and watch the first figure.
