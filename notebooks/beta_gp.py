# %% [markdown]
# # The Beta GP
#
# A probe that says 0.5 may mean "this is a borderline case" or "I have no idea". Gaussian Process
# Probes (GPP; Wang et al., 2023) tell the two apart, by keeping a whole distribution over linear
# probes in place of one. There is nothing to train: the posterior has a closed form.
#
# We did not have the body of that paper. This part follows Shin Yun Seop's seminar slides on it,
# which give the posterior in full, and the authors' code in `google-research/gpax`.

# %% tags=["parameters"]
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds

# %% tags=["hide-input"]
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.stats
from matplotlib.figure import Figure
from scipy.special import logit
from sklearn.base import clone

import probebook as pb
from probebook.book import style
from probebook.book.display import say, show, table

# %% [markdown]
# ## The prior
#
# Let $g(a)$ be the probability that an input with activations $a$ has label 1. A natural belief
# about a probability is a Beta distribution, and a Beta variable is $x_\alpha / (x_\alpha + x_\beta)$
# for two Gamma variables. GPP replaces each Gamma by the log-normal with the same mean and variance:
#
# $$
# g = \sigma(f_\alpha - f_\beta), \qquad f_\alpha, f_\beta \sim \mathcal{GP}(\mu, k)
# $$
#
# To imitate $\text{Beta}(\varepsilon, \varepsilon)$ it takes $v = \log(1/\varepsilon + 1)$ and
# $\mu = \log\varepsilon - v/2$. The kernel is a cosine, so a draw is a linear probe:
#
# $$
# k(a, a') = v\,\frac{a^\top a' + 1}{\sqrt{\lVert a\rVert^2 + 1}\,\sqrt{\lVert a'\rVert^2 + 1}}
# $$

# %% tags=["hide-input"]
POINT = np.ones((1, 2))


def prior_bins(values: Sequence[float], bins: int = 20) -> pd.DataFrame:
    """For each ε, the prior probability that g falls in each bin."""
    edges, frames = np.linspace(0, 1, bins + 1), []
    for eps in values:
        deviation = np.sqrt(pb.GPP(eps).fit([], []).measures(POINT).latent_variance[0])
        columns = {"eps": eps, "from": edges[:-1]}
        columns["GPP"] = np.diff(scipy.stats.norm.cdf(logit(edges), scale=deviation))
        columns["Beta"] = np.diff(scipy.stats.beta.cdf(edges, eps, eps))
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


@style.styled()
def prior_histograms(frame: pd.DataFrame) -> Figure:
    groups = frame.groupby("eps")
    figure, axes = style.panels(groups.ngroups, height=2.9, sharey=True)
    for panel, (eps, bins) in zip(axes, groups, strict=True):
        edges = [*bins["from"], 1]
        panel.stairs(
            bins["GPP"], edges, fill=True, color=style.BLUE, alpha=0.7, label="GPP's prior"
        )
        panel.stairs(bins["Beta"], edges, color=style.ORANGE, linewidth=1.8, label="Beta(ε, ε)")
        panel.set(title=f"ε = {eps:g}", xlabel="g")
    axes[0].set_ylabel("probability of the bin")
    style.legend(figure)
    return figure


priors = prior_bins([0.01, 0.1, 1.0])
show(
    "gpp-priors",
    priors,
    prior_histograms(priors),
    caption="A small ε expects g near 0 or 1. The imitation is close at ε = 1, and much less "
    "extreme than the Beta distribution for a small ε.",
    alt="Histograms of GPP's prior over the probability g for three values of epsilon, each with "
    "the outline of the Beta distribution that it imitates.",
)

# %% [markdown]
# ## What an observation does
#
# A positive label would turn $\text{Beta}(\varepsilon, \varepsilon)$ into
# $\text{Beta}(\varepsilon + s, \varepsilon)$, where the **strength** $s$ says how much one label
# counts. GPP takes the log-normal of each of those two Gammas as a noisy observation of $f_\alpha$
# or $f_\beta$. What remains is ordinary Gaussian process regression, done twice.


# %% tags=["hide-input"]
def one_observation(eps: float) -> pd.DataFrame:
    """The mean of g after one positive label at the query itself, for each strength."""
    strengths = np.logspace(-2, 2, 17)
    judged = [pb.GPP(eps, s).fit(POINT, [1]).predict_proba(POINT)[0, 1] for s in strengths]
    exact = (eps + strengths) / (2 * eps + strengths)
    return pd.DataFrame({"strength": strengths, "GPP": judged, "Beta": exact})


@style.styled()
def strength_lines(frame: pd.DataFrame) -> Figure:
    figure, (panel,) = style.panels(height=3.0)
    panel.plot(frame["strength"], frame["GPP"], "o-", markersize=4, label="GPP")
    panel.plot(frame["strength"], frame["Beta"], "--", label="Beta(ε + s, ε)")
    style.log_axis(panel, [0.01, 0.1, 1, 10, 100], "strength s")
    panel.set_ylabel("mean of g")
    style.legend(figure)
    return figure


updated = one_observation(eps)
show(
    "gpp-strength",
    updated,
    strength_lines(updated),
    caption=f"The strength sets how far one positive label moves the belief at that same input. ε = {eps:g}.",
    alt="The mean of g after one positive label rises from one half towards one with the strength, "
    "for GPP and for the exact Beta update.",
)

# %% [markdown]
# ## Three measures
#
# At a query, the posterior is a distribution over $g$. GPP sums it up in three numbers:
#
# - The **judged probability** is the mean of $g$.
# - **Alea** is the label's expected entropy. It is high when the concept itself is fuzzy there.
# - **Episteme** is minus the entropy of $g$. Mind the sign: it is high when the probe is *sure*.
#
# The slides' Figure 1 follows them as observations accumulate. We observe one input again and
# again, with a fixed share of positive labels.


# %% tags=["hide-input"]
def accumulating(gpp: pb.GPP) -> pd.DataFrame:
    """The measures at one input, observed again and again with a fixed share of positive labels."""
    rows = []
    for share in (0.5, 0.75, 1.0):
        for count in (0, 4, 8, 16, 32, 64, 128):
            fitted = clone(gpp).fit(POINT.repeat(count, 0), np.arange(count) < share * count)
            rows.append((share, count, *np.ravel(fitted.measures(POINT)[:3])))
    return pd.DataFrame(rows, columns=["share", "observations", "judged", "alea", "episteme"])


# %%
gpp = pb.GPP(eps=eps, strength=strength)
measures = accumulating(gpp)

# %% tags=["hide-input"]
MEASURES = {
    "judged": "judged probability",
    "alea": "alea (fuzziness)",
    "episteme": "episteme (sureness)",
}


@style.styled()
def measure_lines(frame: pd.DataFrame) -> Figure:
    figure, axes = style.panels(3, height=3.1)
    for panel, (column, title) in zip(axes, MEASURES.items(), strict=True):
        for (share, line), marker in zip(frame.groupby("share"), style.MARKERS, strict=False):
            panel.plot(
                range(len(line)),
                line[column],
                marker=marker,
                markersize=4,
                label=f"{share:.0%} positive",
            )
        panel.set_xticks(range(0, len(line), 2), list(line["observations"].astype(str))[::2])
        panel.set(title=title, xlabel="observations")
    style.legend(figure)
    return figure


show(
    "gpp-figure-1",
    measures,
    measure_lines(measures),
    caption="After the slides' Figure 1. Observations raise episteme whatever they say, while alea "
    "settles at a level that depends on how mixed they are. Entropies are in nats.",
    alt="Judged probability, alea and episteme against the number of observations, for labels that "
    "are 50, 75 and 100 per cent positive.",
)
last = measures.query("share == 0.75").iloc[-1]
say(
    f"GPP averages logits and not labels, so it need not converge to the true share. With 75% of "
    f"{last['observations']:.0f} labels positive, it judges the probability to be {last['judged']:.2f}."
)

# %% [markdown]
# ## Fuzzy is not the same as unknown
#
# Put observations along a line in the plane: label 0 on the left, 1 on the right, and a mixture
# in the middle. Then ask about A, in the mixture, and about B, far from everything.

# %% tags=["hide-input"]
PLACES = {"A, among mixed labels": (0.0, 0.0), "B, far from any label": (0.0, 3.5)}


def strip() -> pd.DataFrame:
    """Observations along a line: 0 on the left, 1 on the right, and both in between."""
    x = np.linspace(-1, 3.5, 19)
    return pd.DataFrame({"x": [*-x, *x], "y": 0.0, "label": np.repeat([0, 1], len(x))})


def measures_at(gpp: pb.GPP, points: pd.DataFrame) -> pd.DataFrame:
    judged, alea, episteme, *_ = gpp.measures(points[["x", "y"]].to_numpy())
    return points.assign(judged=judged, alea=alea, episteme=episteme)


def queries() -> pd.DataFrame:
    return pd.DataFrame([(name, *xy) for name, xy in PLACES.items()], columns=["query", "x", "y"])


# %%
observed = strip()
gpp.fit(observed[["x", "y"]], observed["label"])
places = measures_at(gpp, queries())


# %% tags=["hide-input"]
def plane() -> pd.DataFrame:
    x, y = np.meshgrid(*[np.linspace(-4, 4, 41)] * 2)
    return pd.DataFrame({"x": x.ravel(), "y": y.ravel()})


@style.styled()
def maps(grid: pd.DataFrame, observed: pd.DataFrame, places: pd.DataFrame) -> Figure:
    figure, axes = style.panels(3, height=3.5, sharex=True, sharey=True)
    for panel, (column, title) in zip(axes, MEASURES.items(), strict=True):
        values = grid.pivot_table(column, "y", "x")
        filled = panel.contourf(values.columns, values.index, values, 12, cmap="cividis")
        figure.colorbar(
            filled, ax=panel, location="bottom", ticks=list(filled.levels)[1::4], format="{x:.2g}"
        )
        for label, marker in ((0, "x"), (1, "o")):
            points = observed[observed["label"] == label]
            x, y = points["x"], points["y"] + 0.8 * (label - 0.5)
            colour = "#e8590c" if label else "#19c2ff"
            panel.plot(x, y, marker, markersize=3.5, color=colour, label=f"label {label}")
        for name, x, y in places[["query", "x", "y"]].itertuples(index=False):
            box = {"boxstyle": "circle,pad=0.12", "facecolor": "white", "edgecolor": style.INK}
            panel.text(x, y, name[0], ha="center", va="center", bbox=box, fontsize=9)
        panel.set(title=title, xlabel="first feature")
    axes[0].set_ylabel("second feature")
    style.legend(figure)
    return figure


grid = measures_at(gpp, plane())
show(
    "gpp-plane",
    grid,
    maps(grid, observed, places),
    caption="Alea peaks where labels were seen to disagree. Episteme is lowest where none were "
    "seen. The observations are invented, and lie on the line through A; the two labels are drawn apart.",
    alt="Three maps of a plane, of judged probability, alea and episteme, with a horizontal strip "
    "of observations and two marked queries.",
)

# %% tags=["hide-input"]
table("gpp-places", places.drop(columns=["x", "y"]), "The three measures at the two queries.")

# %% tags=["summary", "hide-input"]
a, b = places.to_dict("records")
say(
    f"In the example below, GPP judges two queries alike, at {a['judged']:.2f} and {b['judged']:.2f}. "
    f"Its episteme tells them apart: {a['episteme']:.2f} among mixed labels, and {b['episteme']:.2f} "
    "far from any."
)

# %% [markdown]
# ## Limits
#
# The kernel sees only the direction of $[a, 1]$, so an input can be far away and still look
# familiar. And episteme is high near $g = 0$ or $1$ partly because the sigmoid squeezes any
# distribution there. The variance of $f_\alpha - f_\beta$, the **latent variance**, is free of that.
#
# The authors estimate the measures from 100,000 draws. Each is a one-dimensional Gaussian integral,
# so the library uses quadrature.
#
# **Try it.** Set `strength` to 1, and see how the judged probability of the 75% labels changes.
