# %% [markdown]
# # The Beta GP
#
# A probe that says 0.5 may mean "this is a borderline case" or "I have no idea". **Gaussian Process
# Probes** (GPP) {cite:p}`wang2023` tell the two apart, by keeping a whole distribution over linear
# probes in place of one. Given a few labelled inputs, the **observations**, GPP reports three things
# about a new input, the **query**: the **judged probability** of label 1, how fuzzy the concept is
# there (**alea**), and how sure it is of that probability (**episteme**). There is nothing to train.
#
# We did not have the body of that paper. This part follows the seminar slides of
# {cite:t}`shin2024`, which give the method in full, and the authors' code in `google-research/gpax`.

# %% tags=["parameters"]
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds

# %% tags=["hide-input"]
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.stats
from matplotlib.figure import Figure
from scipy.special import entr, expit, log_expit, logit, softmax
from sklearn.base import clone

import probebook as pb
from probebook.book import interactive, plots
from probebook.book.display import say, show, table

# %% [markdown]
# ## The prior
#
# The **prior** is what GPP believes before any observation. Let $a$ be a network's activations, or
# hidden state, for an input, and $g(a)$ the probability that its label $y$ is 1. A natural belief
# about a probability is the distribution $\text{Beta}(\alpha, \beta)$, in which $\alpha$ and
# $\beta$ act as counts of ones and zeros. GPP starts from a small count $\varepsilon$ of each.
#
# A Beta variable is $x_\alpha / (x_\alpha + x_\beta)$, where each $x$ is a Gamma variable of that
# count. Following {cite:t}`milios2018`, GPP swaps a Gamma of count $c$ for the log-normal with the
# same mean and variance. Then each $f = \log x$ is Gaussian, with the variance and mean
#
# $$
# \begin{aligned}
# v(c) &= \log(1/c + 1), \\
# t(c) &= \log c - v(c)/2 ,
# \end{aligned}
# $$
#
# and $g = \operatorname{sigmoid}(f_\alpha - f_\beta)$. To let one input inform another, $f_\alpha$
# and $f_\beta$ are independent **Gaussian processes**: random functions whose values are jointly
# Gaussian. Each has the mean $t(\varepsilon)$, and its covariance between two inputs is the
# **kernel**
#
# $$
# k(a, a') = \frac{v(\varepsilon)\,(a^\top a' + 1)}{\sqrt{\lVert a\rVert^2 + 1}\,\sqrt{\lVert a'\rVert^2 + 1}} .
# $$
#
# That is a multiple of the cosine between $[a, 1]$ and $[a', 1]$, so each draw of $g$ parts the two
# labels by a hyperplane, as a linear probe does. This prior is the **Beta GP**.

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


@plots.styled()
def prior_histograms(frame: pd.DataFrame) -> Figure:
    groups = frame.groupby("eps")
    figure, axes = plots.panels(groups.ngroups, height=2.9, sharey=True)
    for panel, (eps, bins) in zip(axes, groups, strict=True):
        edges = [*bins["from"], 1]
        panel.stairs(
            bins["GPP"], edges, fill=True, color=plots.BLUE, alpha=0.7, label="GPP's prior"
        )
        panel.stairs(bins["Beta"], edges, color=plots.ORANGE, linewidth=1.8, label="Beta(ε, ε)")
        panel.set(title=f"ε = {eps:g}", xlabel="probability g")
    axes[0].set_ylabel("probability of the bin")
    plots.legend(figure)
    return figure


priors = prior_bins([0.01, 0.1, 1.0])
show(
    "gpp-priors",
    priors,
    prior_histograms(priors),
    caption="A small ε expects g near 0 or 1. The imitation is rough: GPP's prior puts less weight "
    "on the very ends than the Beta distribution does.",
    alt="Histograms of GPP's prior over the probability g for three values of epsilon, each with "
    "the outline of the Beta distribution that it imitates.",
)

# %% [markdown]
# ## The posterior
#
# A label adds $s$ to its own count, where the **strength** $s$ says how much one label weighs. So
# observation $i$, with activations $a_i$ and label $y_i$, has the counts
#
# $$
# \begin{aligned}
# c_{\alpha i} &= \varepsilon + s\,y_i , \\
# c_{\beta i} &= \varepsilon + s\,(1 - y_i) .
# \end{aligned}
# $$
#
# GPP treats each count as a noisy measurement of $f_\alpha(a_i)$ or $f_\beta(a_i)$, with the **target**
# $t(c)$ and the **noise variance** $v(c)$. What remains is Gaussian process regression, done twice.
# Let $K$ hold the kernel between every two observations, and $k_a$ that between each of them and a
# query $a$. For $j = \alpha$ and $j = \beta$, add the noise to $K$ and take the prior mean from the
# targets:
#
# $$
# \begin{aligned}
# K_j &= K + \operatorname{diag} v(c_j), \\
# r_j &= t(c_j) - t(\varepsilon) .
# \end{aligned}
# $$
#
# Given the observations, the logit $f = f_\alpha - f_\beta$ is again a Gaussian process, the
# **posterior**. Its mean and covariance are
#
# $$
# m(a) = k_a^\top \left(K_\alpha^{-1} r_\alpha - K_\beta^{-1} r_\beta\right) ,
# $$
#
# $$
# \begin{aligned}
# C(a, a') = {} & 2\,k(a, a') \\
# & - k_a^\top \left(K_\alpha^{-1} + K_\beta^{-1}\right) k_{a'} .
# \end{aligned}
# $$
#
# We call $C(a, a)$ the **latent variance**. It depends on the labels only through the noise.


# %% tags=["hide-input"]
def one_observation(eps: float) -> pd.DataFrame:
    """The mean of g after one positive label at the query itself, for each strength."""
    strengths = np.logspace(-2, 2, 17)
    judged = [pb.GPP(eps, s).fit(POINT, [1]).predict_proba(POINT)[0, 1] for s in strengths]
    exact = (eps + strengths) / (2 * eps + strengths)
    return pd.DataFrame({"strength": strengths, "GPP": judged, "Beta": exact})


@plots.styled()
def strength_lines(frame: pd.DataFrame) -> Figure:
    figure, (panel,) = plots.panels(height=3.0)
    panel.plot(frame["strength"], frame["GPP"], "o-", markersize=4, label="GPP")
    panel.plot(frame["strength"], frame["Beta"], "--", label="Beta(ε + s, ε)")
    plots.log_axis(panel, [0.01, 0.1, 1, 10, 100], "strength s")
    panel.set_ylabel("mean of g after one label 1")
    plots.legend(figure)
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
# At a query, $f$ is Gaussian with mean $m$ and variance $C$, and $g = \operatorname{sigmoid}(f)$.
# Write $\mathbb E$ for a mean over $f$. Entropy measures how unpredictable something is; with natural
# logarithms its unit is the **nat**. The judged probability is $\mathbb E[g]$. Alea is the entropy
# that the label would keep even if we knew $g$, which is at most $\log 2 = 0.69$:
#
# $$
# -\mathbb E\left[g \log g + (1 - g) \log(1 - g)\right]
# $$
#
# Episteme is *minus* the entropy of $g$ itself, so it is high when the probe is sure:
#
# $$
# -\tfrac12 \log(2\pi e\,C) - \mathbb E\left[\log\big(g\,(1 - g)\big)\right]
# $$
#
# Here is all of GPP, on twelve invented observations `A` and two queries `Q`. SciPy's `expit` is
# the sigmoid, and `entr(g)` is $-g \log g$.


# %%
rng = np.random.RandomState(0)
A, y, Q = rng.normal(size=(12, 3)), rng.randint(2, size=12), rng.normal(size=(2, 3))

psi = np.column_stack([np.vstack([A, Q]), np.ones(14)])
psi /= np.linalg.norm(psi, axis=1, keepdims=True)
v = np.log(1 / eps + 1)
kernel, prior_mean = v * psi @ psi.T, np.log(eps) - v / 2
K, k_a = kernel[:12, :12], kernel[12:, :12]

m, C = 0, 2 * kernel[12:, 12:]
for sign, c in ((+1, eps + strength * y), (-1, eps + strength * (1 - y))):
    noise = np.log(1 / c + 1)
    target = np.log(c) - noise / 2
    weights = k_a @ np.linalg.inv(K + np.diag(noise))
    m += sign * weights @ (target - prior_mean)
    C -= weights @ k_a.T

z = np.linspace(-8, 8, 801)  # A mean over f is a weighted sum over this grid.
f, w = m[0] + np.sqrt(C[0, 0]) * z, softmax(-(z**2) / 2)
judged = w @ expit(f)
alea = w @ (entr(expit(f)) + entr(expit(-f)))
episteme = -np.log(2 * np.pi * np.e * C[0, 0]) / 2 - w @ (log_expit(f) + log_expit(-f))

# %% tags=["hide-input"]
library = pb.GPP(eps, strength).fit(A, y)
names = ["judged probability", "alea", "episteme", "mean m", "latent variance", "covariance"]
both = {
    "quantity": names,
    "the lines above": [judged, alea, episteme, m[0], C[0, 0], C[0, 1]],
    "pb.GPP": [*np.array(library.measures(Q))[:, 0], library.latent_covariance(Q)[0, 1]],
}
table("gpp-by-hand", pd.DataFrame(both), "At the first query. The covariance is with the second.")

# %% [markdown]
# ## As observations arrive
#
# The slides' Figure 1 follows the three measures as observations accumulate. We observe one input
# again and again, with a fixed share of positive labels.


# %% tags=["hide-input"]
def accumulating(gpp: pb.GPP) -> pd.DataFrame:
    """The measures at one input, observed again and again with a fixed share of positive labels."""
    rows = []
    for share in (0.5, 0.75, 1.0):
        for count in (0, 4, 8, 16, 32, 64, 128):
            fitted = clone(gpp).fit(POINT.repeat(count, 0), np.arange(count) < share * count)
            rows.append((share, count, *np.ravel(fitted.measures(POINT))))
    names = ["judged", "alea", "episteme", "latent mean", "latent variance"]
    return pd.DataFrame(rows, columns=["share", "observations", *names])


# %% tags=["hide-input"]
gpp = pb.GPP(eps=eps, strength=strength)
measures = accumulating(gpp)

# %% tags=["hide-input"]
MEASURES = {
    "judged": "judged probability",
    "alea": "alea (fuzziness)",
    "episteme": "episteme (sureness)",
}


@plots.styled()
def measure_lines(frame: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(3, height=3.1)
    for panel, (column, title) in zip(axes, MEASURES.items(), strict=True):
        for (share, line), marker in zip(frame.groupby("share"), plots.MARKERS, strict=False):
            panel.plot(
                range(len(line)),
                line[column],
                marker=marker,
                markersize=4,
                label=f"{share:.0%} positive",
            )
        panel.set_xticks(range(0, len(line), 2), list(line["observations"].astype(str))[::2])
        panel.set(title=title, xlabel="observations")
    plots.legend(figure)
    return figure


def observation_slider(frame: pd.DataFrame) -> dict:
    counts, shares = list(frame["observations"].unique()), list(frame["share"].unique())
    axis = {"title": "observations", "tickvals": [0, 2, 4, 6], "ticktext": counts[::2]}
    figure = interactive.panels(
        {
            "x": {"title": "probability g", "range": [0, 1]},
            "y": {"title": "belief, scaled to its peak", "range": [0, 1.05]},
        },
        *({"title": column, "x": axis | {"range": [-0.3, 6.3]}} for column in MEASURES),
    )
    trace, z = interactive.trace, np.linspace(-4, 4, 33)
    for (share, line), colour in zip(frame.groupby("share"), plots.COLOURS, strict=False):
        for panel, column in enumerate(MEASURES, 1):
            name = f"{share:.0%} positive" * (panel == 1)
            figure.add_trace(trace(panel, range(len(counts)), line[column], colour, name))

    steps = []
    for place, (count, rows) in enumerate(frame.groupby("observations")):
        moving, words = [], [f"After {count} observations"]
        for row in rows.to_dict("records"):
            colour = plots.COLOURS[shares.index(row["share"])]
            f = row["latent mean"] + np.sqrt(row["latent variance"]) * z
            density = softmax(-(z**2) / 2 - log_expit(f) - log_expit(-f))
            fill = {"fill": "tozeroy", "fillcolor": "rgba(120, 120, 120, 0.1)"}
            moving.append(trace(0, expit(f), density / density.max(), colour, **fill))
            for panel, column in enumerate(MEASURES, 1):
                dot = trace(panel, [place], [row[column]], colour, mode="markers", marker_size=10)
                moving.append(dot)
            values = ", ".join(f"{column} {row[column]:.2f}" for column in MEASURES)
            words.append(f"{row['share']:.0%}: {values}")
        steps.append(interactive.Step(str(count), "\n".join(words), moving))
    guide = (
        "Step through the observations. The top panel is the belief about g. Its mean is the judged "
        "probability. Alea is high when it lies near one half, and episteme when it is narrow."
    )
    return interactive.slider(figure, "observations", steps, guide)


show(
    "gpp-figure-1",
    measures,
    measure_lines(measures),
    caption="After the slides' Figure 1. Episteme keeps rising for every share, while alea "
    "settles at a level that depends on how mixed the labels are. Both are in nats.",
    alt="Judged probability, alea and episteme against the number of observations, for labels that "
    "are 50, 75 and 100 per cent positive.",
    slider=observation_slider(measures),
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


# %% tags=["hide-input"]
observed = strip()
gpp.fit(observed[["x", "y"]], observed["label"])
places = measures_at(gpp, queries())


# %% tags=["hide-input"]
def plane() -> pd.DataFrame:
    x, y = np.meshgrid(*[np.linspace(-4, 4, 41)] * 2)
    return pd.DataFrame({"x": x.ravel(), "y": y.ravel()})


@plots.styled()
def maps(grid: pd.DataFrame, observed: pd.DataFrame, places: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(3, height=3.5, sharex=True, sharey=True)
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
            box = {"boxstyle": "circle,pad=0.12", "facecolor": "white", "edgecolor": plots.INK}
            panel.text(x, y, name[0], ha="center", va="center", bbox=box, fontsize=9)
        panel.set(title=title, xlabel="first feature")
    axes[0].set_ylabel("second feature")
    plots.legend(figure)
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
    f"In an invented example below, GPP gives two queries the judged probabilities {a['judged']:.2f} and {b['judged']:.2f}. "
    f"Its episteme tells them apart: {a['episteme']:.2f} where it has seen mixed labels, and "
    f"{b['episteme']:.2f} far from any observation."
)

# %% [markdown]
# ## Limits
#
# The kernel sees only the direction of $[a, 1]$, so an input can be far away and still look
# familiar. And episteme is high near $g = 0$ or $1$ partly because the sigmoid squeezes any
# distribution there. The latent variance is free of that.
#
# The authors estimate the measures from 100,000 random draws of $f$. The library sums over a grid, as
# the lines above do.
#
# **Try it.** Set `strength` to 1, and see how the judged probability of the 75% labels changes.
