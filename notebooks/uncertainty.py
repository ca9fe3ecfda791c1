# %% [markdown]
# # Fuzzy concepts and unfamiliar inputs
#
# Ranking well is not what [GPP](beta_gp.ipynb) is for. Its promise is to know when a concept is fuzzy,
# and when an input is unlike anything that it has seen. We test both, on scenes and on photographs.
#
# For a fuzzy concept, GPP's judged probability should follow the true one. An unfamiliar input should
# raise its latent variance, which we score by AUROC, where 0.5 is guessing. The baselines are **LPE**,
# an ensemble of logistic regressions; **MaxProb**, the confidence of one; and **Mahalanobis**, a
# distance to the nearer class. We also try **centred** embeddings, with the observations' mean taken
# away, and the plain cosine to the **nearest** observation.

# %% [markdown] tags=["published", "summary"]
# **GPP follows a fuzzy concept slightly better than LPE does.** It notices unfamiliar images in
# three tests of four, and in all four once the embeddings are centred and it has 32 observations.

# %% tags=["parameters"]
embeddings: str = ""  # a folder from `probebook record`; by default the recorded ones
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
repeats: int = 12
seed: int = 0

# %% tags=["needs", "hide-input"]
import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import probebook as pb
from probebook.book import plots
from probebook.book.display import show, verdicts
from probebook.book.needs import image_needs
from probebook.book.plots import curves
from probebook.evaluation import intervals
from probebook.evaluation.claims import Claim
from probebook.evaluation.intervals import Estimate, over_repeats
from probebook.gpp import uncertainty_baselines
from probebook.gpp.logistic import logistic_logits
from probebook.probes.inputs import Floats, Labels
from probebook.vision.embedded import Embedded, Images, load_images

needs = image_needs(embeddings)

# %% [markdown]
# ## Two kinds of image
#
# The first model is the network [M1](representations.ipynb), probed for a warm floor. The second is
# the pretrained `facebook/dinov2-small` on 1,000 test photographs of clothes from Fashion-MNIST
# {cite:p}`xiao2017`, probed for footwear. The slides do not show these experiments. We follow the
# replication {cite:p}`gpaxmulticlass`, and add the second model.
#
# ## A fuzzy concept
#
# Keep each positive label with some probability, the **level**, and otherwise flip it. We use 0.25,
# 0.5, 0.75 and 1. The true probability of label 1 is then known: the level for a positive image, and
# 0 for the rest.

# %% tags=["hide-input"]
COUNTS = (2, 8, 32, 128)
LEVELS = (0.25, 0.5, 0.75, 1.0)
QUERIES = 250


def settings(images: Images) -> list[tuple[Embedded, str, str]]:
    """Embeddings, the concept to probe, and the kind of image to hold out."""
    return [
        (images.networks["M1"], "warm floor", "capsule"),
        (images.fashion, "footwear", "bag or trouser"),
    ]


def blurred(
    A: Floats, y: Labels, level: float, rng: np.random.RandomState
) -> tuple[Floats, Labels]:
    """LPE needs both classes, so the labels are drawn until a positive one is left."""
    while not (kept := y * (rng.uniform(size=len(y)) < level)).any():
        pass
    return A, kept


def fuzzy(images: Images, gpp: pb.GPP, repeats: int, seed: int) -> pd.DataFrame:
    """A row for each query, when a positive label is kept with each probability of `LEVELS`."""
    frames = []
    for view, concept, _ in settings(images):
        rows = np.flatnonzero(~view.pool)
        rows = np.random.RandomState(seed).permutation(rows)[:QUERIES]
        for count, repeat, level in itertools.product(COUNTS, range(repeats), LEVELS):
            rng = np.random.RandomState([seed, count, repeat, LEVELS.index(level)])
            A, y = blurred(*view.balanced(concept, count, rng), level, rng)
            plain = expit(logistic_logits(A, y, view.X[rows])[0])
            fitted: dict[str, Any] = {"GPP": gpp.fit(A, y).measures(view.X[rows])}
            for method, found in {
                **fitted,
                "LPE": uncertainty_baselines.lpe(A, y, view.X[rows], rng),
            }.items():
                columns = {"images": view.title, "method": method, "observations": count}
                columns |= {"repeat": repeat, "level": level}
                columns |= {"true": level * view.concepts[concept][rows], "logistic": plain}
                frames.append(
                    pd.DataFrame(
                        columns | {"judged": found.judged_probability, "episteme": found.episteme}
                    )
                )
    return pd.concat(frames, ignore_index=True)


# %% tags=["hide-input"]
images, gpp = load_images(embeddings), pb.GPP(eps, strength)
queries = fuzzy(images, gpp, repeats, seed)

# %% tags=["hide-input"]
most = queries[queries["observations"] == 128]
most = most.rename(columns={"true": "true probability", "judged": "judged probability"})
judged = over_repeats(most, ["images", "method", "true probability"], "judged probability")
judged = judged.sort_values("true probability", kind="stable")
figure = curves(
    judged, "true probability", "judged probability", "method", split=["images"], log=False
)
for panel in figure.axes:
    panel.axline((0, 0), slope=1, color="grey", linestyle=":", linewidth=1)
show(
    "fuzzy-judged",
    judged,
    figure,
    caption="Mean judged probability on held-out images after 128 observations. The dotted line is "
    f"the truth, and bands are 95% intervals over {repeats} draws.",
    alt="Judged against true probability for GPP and LPE, on scenes and on Fashion-MNIST.",
)

# %% [markdown]
# A right mean can hide much scatter between images. The correlation, taken over single images at
# all four levels, counts that too.


# %% tags=["hide-input"]
def correlate(queries: pd.DataFrame, column: str = "judged") -> pd.DataFrame:
    """Pearson's correlation of true and judged probability, over the queries at all four levels."""
    groups = queries.groupby(["images", "method", "observations", "repeat"], sort=False)
    return groups["true"].corr(queries[column]).rename("correlation").reset_index()


tracked = correlate(queries)
correlations = over_repeats(tracked, ["images", "method", "observations"], "correlation")
show(
    "fuzzy-correlation",
    correlations,
    curves(correlations, "observations", "correlation", "method", split=["images"]),
    caption="Pearson's correlation of judged and true probability on held-out images.",
    alt="The correlation of judged and true probability against observations, for GPP and LPE.",
)

# %% [markdown] tags=["published"]
# GPP's lead comes from the scenes. On Fashion-MNIST, LPE is level or slightly ahead until 128
# observations.

# %% [markdown]
# ## Sure of a half
#
# A probe should be able to become *sure* that a probability is one half, and should start out unsure.
# Episteme measures that. GPP's is minus the entropy of its posterior. LPE has no posterior, so it uses
# a Gaussian with the variance of its members. The two are different entropies: compare their shapes,
# and not their heights.


# %% tags=["hide-input"]
@plots.styled()
def episteme_against_judged(queries: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(2, height=3.5, sharex=True)
    counts = list(queries["observations"].unique())
    for panel, (method, points) in zip(axes, queries.groupby("method", sort=False), strict=True):
        for count, colour, marker in zip(counts, plots.COLOURS, plots.MARKERS, strict=False):
            some = points[points["observations"] == count]
            panel.scatter(
                some["judged"], some["episteme"], 12, colour, marker=marker, alpha=0.6,
                linewidths=0, label=f"{count} observations",
            )  # fmt: skip
        panel.set(title=method, xlabel="judged probability", xlim=(0, 1))
    axes[0].set_ylabel("episteme, of the posterior")
    axes[1].set_ylabel("episteme, of a fitted Gaussian")
    plots.legend(figure)
    return figure


first = queries["images"].iloc[0]
one = queries.query("images == @first and repeat == 0 and level == 0.5")
one = one[["method", "observations", "judged", "episteme"]]
show(
    "fuzzy-episteme",
    one,
    episteme_against_judged(one),
    caption="With two observations all of LPE's resamples are the same, so it is as sure as our "
    f"floor on its variance allows. Held-out images of {first}, at the level 0.5, in one draw.",
    alt="Scatter plots of episteme against judged probability for GPP and LPE, coloured by the "
    "number of observations.",
)

# %% [markdown] tags=["published"]
# Near a judged probability of one half, GPP grows surer with observations. LPE is surest with the
# fewest. From eight observations on, both are surest near 0 and 1, where the sigmoid squeezes any
# spread.

# %% [markdown]
# ## Unfamiliar inputs
#
# Now we keep one kind of image out of the observations: the scenes with a capsule, or the bags and
# trousers. Can the probe tell those from the kinds that it has seen? Can it tell images of random
# noise? GPP calls an input unfamiliar if its latent variance is high, and LPE if its members
# disagree. Mahalanobis measures the distance to the nearer class mean in units of the observations'
# own spread.
#
# GPP's kernel is a cosine, and a network's embeddings often share a large common part, which makes
# every two of them look alike. That is the reason to centre them, as `pb.GPP(centre=True)` does.


# %% tags=["hide-input"]
def unfamiliar(images: Images, gpp: pb.GPP, repeats: int, seed: int) -> pd.DataFrame:
    """AUROC for telling queries like the observations from a held-out kind, and from noise."""
    rows, centred = [], clone(gpp).set_params(centre=True)
    for view, concept, kind in settings(images):
        strange = view.concepts[kind]
        groups = {
            "familiar": view.X[~view.pool & ~strange],
            f"held out: {kind}": view.X[~view.pool & strange],
        }
        groups["noise"] = view.noise
        Q, group = (
            np.vstack(list(groups.values())),
            np.repeat(list(groups), list(map(len, groups.values()))),
        )
        for count, repeat in itertools.product(COUNTS[1:], range(repeats)):
            rng = np.random.RandomState([seed, count, repeat])
            A, y = view.balanced(concept, count, rng, among=~strange)
            scores = {
                "GPP": -gpp.fit(A, y).measures(Q).latent_variance,
                "GPP, centred": -centred.fit(A, y).measures(Q).latent_variance,
                "LPE": uncertainty_baselines.lpe(A, y, Q, rng).episteme,
                "MaxProb": uncertainty_baselines.max_prob(A, y, Q),
                "Mahalanobis": uncertainty_baselines.mahalanobis(A, y, Q),
                "nearest, centred": uncertainty_baselines.nearest_cosine(
                    A - A.mean(0), Q - A.mean(0)
                ),
            }
            for other, (method, score) in itertools.product(list(groups)[1:], scores.items()):
                both = np.isin(group, ["familiar", other])
                value = roc_auc_score(group[both] == "familiar", score[both])
                rows.append((view.title, other, method, count, repeat, value))
    columns = ["images", "unfamiliar", "method", "observations", "repeat", "AUROC"]
    return pd.DataFrame(rows, columns=columns)


# %% tags=["hide-input"]
detected = unfamiliar(images, gpp, repeats, seed)

# %% tags=["hide-input"]
aurocs = over_repeats(detected, ["images", "unfamiliar", "method", "observations"], "AUROC")
show(
    "unfamiliar",
    aurocs,
    curves(aurocs, "observations", "AUROC", "method", split=["images", "unfamiliar"], level=0.5),
    caption="Telling familiar held-out images from unfamiliar ones. Below the dotted line, a score "
    "takes the unfamiliar images for the more familiar.",
    alt="Four panels of AUROC against observations, for GPP with and without centring and four baselines.",
)

# %% [markdown] tags=["published"]
# The verdicts' mean hides a split. Plain GPP is among the best in three of the tests, but it takes
# noise for *more* familiar than M1's scenes. Centring repairs that from 32 observations on; we chose
# it after seeing this failure. By 128 observations the nearest observation's cosine, centred
# likewise, is within 0.03 of centred GPP in all four tests. Mahalanobis is near or below chance with
# eight observations, and catches up by 128.


# %% tags=["summary", "hide-input"]
def judge(queries: pd.DataFrame, tracked: pd.DataFrame, detected: pd.DataFrame) -> list[Claim]:
    correlation = intervals.resampled_means(tracked, ["method"], "correlation")
    logistic = correlate(queries, "logistic")["correlation"].mean()
    aurocs = intervals.resampled_means(detected, ["method"], "AUROC")
    rivals = np.max([aurocs[(name,)] for name in ("LPE", "MaxProb", "Mahalanobis")], axis=0)
    nearest = ("The centred nearest cosine's lead", (aurocs[("nearest, centred",)] - rivals)[0])
    tracking = Claim(
        "Judged probability tracks label noise better than LPE's",
        "",
        "GPP's lead in the correlation of judged and true probability, over both kinds of "
        "image and 2 to 128 observations,",
        "above",
        0,
        Estimate.from_resamples(correlation[("GPP",)] - correlation[("LPE",)]),
        control=("One logistic regression's lead", logistic - correlation[("LPE",)][0]),
        quantity="lead in correlation",
        shown_in="fuzzy-correlation",
    )
    texts = {
        "GPP": "GPP's variance detects unfamiliar inputs as well as the baselines",
        "GPP, centred": "With centred embeddings, GPP's variance does as well as the baselines",
    }
    return [tracking] + [
        Claim(
            text,
            "",
            "Its mean AUROC minus that of the best of LPE, MaxProb and Mahalanobis, over these four "
            "tests and 8 to 128 observations,",
            "above",
            -0.02,
            Estimate.from_resamples(aurocs[(method,)] - rivals),
            control=nearest,
            headline=True,
            quantity="lead in AUROC",
            shown_in="unfamiliar",
        )
        for method, text in texts.items()
    ]


verdicts("uncertainty", judge(queries, tracked, detected))

# %% [markdown]
# ## Limits
#
# LPE needs both classes, so labels are drawn again until a positive one survives. With two
# observations that removes the fuzziness altogether. The capsules are unfamiliar to the probe, but
# M1 was trained on them. The baselines keep their default settings, as GPP does.
#
# **Try it.** Set `eps` to 1, a prior that expects fuzzy concepts.
