# %% [markdown]
# # The Beta GP
#
# A probe that says 0.5 may mean "this is a borderline case" or "I have no idea". Can it tell us which?
# **Gaussian Process Probes** (GPP) {cite:p}`wang2023` can, by keeping a whole distribution over linear
# probes in place of one. GPP is given a few labelled inputs, the **observations**, and is asked about a
# new input, the **query**. There is nothing to train.
#
# The book follows the slides of {cite:t}`shin2024`, which give the method in full, and the authors'
# code in `google-research/gpax`. We did not have the body of their paper, which is "the paper" in
# this part of the book.

# %% tags=["parameters"]
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds

# %% tags=["hide-input"]
import itertools

import numpy as np
import pandas as pd
from scipy.special import entr, expit, log_expit, softmax

import probebook as pb
from probebook_app.chapter import interactive, plots
from probebook_app.chapter.display import finding, show, table

# %% [markdown]
# ## The prior
#
# The **prior** is what GPP believes before any observation. Let $a$ be a network's activations, or
# hidden state, for an input, and $g(a)$ the probability that its label $y$ is 1. A natural belief
# about a probability is the distribution $\text{Beta}(\alpha, \beta)$, in which $\alpha$ and
# $\beta$ act as counts of ones and zeros. GPP starts from a small count $\varepsilon$ of each,
# which expects $g$ to be near 0 or 1.
#
# Gaussians are easier to update, so GPP approximates the Beta with them {cite:p}`milios2018`. A
# draw from the Beta is $x_\alpha / (x_\alpha + x_\beta)$, where each $x$ is a positive random
# number (a Gamma variable) whose mean and variance both equal its count $c$. GPP keeps that mean
# and variance, but takes $\log x$ to be Gaussian. Call the two logarithms $f_\alpha$ and $f_\beta$.
# Each has the variance and mean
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
# $t(c)$ and the **noise variance** $v(c)$. Updating a Gaussian process on such measurements is
# called regression, and has an exact formula. Let $K$ hold the kernel between every two
# observations, and $k_a$ that between each of them and a query $a$. For $j = \alpha$ and
# $j = \beta$, add the noise to $K$ and subtract the prior mean from the targets:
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
# We call $C(a, a)$ the **latent variance**. It is low where the observations resemble the query.

# %% [markdown]
# Here are those equations on twelve invented observations `A` and two queries `Q`. First the kernel:

# %%
rng = np.random.RandomState(0)
A, y, Q = rng.normal(size=(12, 3)), rng.randint(2, size=12), rng.normal(size=(2, 3))

psi = np.column_stack([np.vstack([A, Q]), np.ones(14)])  # Each row is [a, 1].
psi /= np.linalg.norm(psi, axis=1, keepdims=True)
v = np.log(1 / eps + 1)
kernel, prior_mean = v * psi @ psi.T, np.log(eps) - v / 2
K, k_a = kernel[:12, :12], kernel[12:, :12]

# %% [markdown]
# Then the two regressions:

# %%
m, C = 0, 2 * kernel[12:, 12:]
for sign, c in ((+1, eps + strength * y), (-1, eps + strength * (1 - y))):
    noise = np.log(1 / c + 1)
    target = np.log(c) - noise / 2
    weights = k_a @ np.linalg.inv(K + np.diag(noise))
    m += sign * weights @ (target - prior_mean)
    C -= weights @ k_a.T

# %% [markdown]
# ## Three measures
#
# At a query, $f$ is Gaussian with mean $m$ and variance $C$, and $g = \operatorname{sigmoid}(f)$. Write
# $\mathbb E$ for a mean over $f$. GPP reports three things. The **judged probability** of label 1 is
# $\mathbb E[g]$.
#
# **Alea** says how fuzzy the concept is there. It is the entropy, or unpredictability, that the label
# would keep even if we knew $g$:
#
# $$
# -\mathbb E\left[g \log g + (1 - g) \log(1 - g)\right]
# $$
#
# **Episteme** says how sure GPP is of $g$. It is *minus* the entropy of $g$, so high means sure:
#
# $$
# -\tfrac12 \log(2\pi e\,C) - \mathbb E\left[\log\big(g\,(1 - g)\big)\right]
# $$
#
# Both are in **nats**, the unit of entropy with natural logarithms. SciPy's `expit` is the sigmoid,
# and `entr(g)` is $-g \log g$.

# %%
z = np.linspace(-8, 8, 801)  # A mean over f is a weighted sum over this grid.
f, w = m[0] + np.sqrt(C[0, 0]) * z, softmax(-(z**2) / 2)
judged = w @ expit(f)
alea = w @ (entr(expit(f)) + entr(expit(-f)))
episteme = -np.log(2 * np.pi * np.e * C[0, 0]) / 2 - w @ (log_expit(f) + log_expit(-f))

# %% [markdown]
# That is all of GPP. The library's `pb.GPP` gives the same numbers, and we use it from here on.

# %%
gpp = pb.GPP(eps, strength)
library = gpp.fit(A, y).measures(Q)
covariance = gpp.latent_covariance(Q)

# %% tags=["hide-input"]
names = ["judged probability", "alea", "episteme", "mean m", "latent variance", "covariance"]
both = {
    "quantity": names,
    "the lines above": [judged, alea, episteme, m[0], C[0, 0], C[0, 1]],
    "pb.GPP": [*np.array(library)[:, 0], covariance[0, 1]],
}
table(
    "gpp-by-hand", pd.DataFrame(both), "Both at the first query. The last row is C between the two."
)

# %% [markdown]
# ## As observations arrive
#
# The slides' Figure 1 follows the three measures as observations accumulate. We observe one input
# again and again, with a fixed share of positive labels, and then ask about that same input.

# %%
point, rows = np.ones((1, 2)), []
for share, count in itertools.product([0.5, 0.75, 1.0], [0, 4, 8, 16, 32, 64, 128]):
    labels = np.arange(count) < share * count
    said = gpp.fit(point.repeat(count, axis=0), labels).measures(point)
    rows.append((share, count, *np.ravel(said)))
columns = ["judged", "alea", "episteme", "latent mean", "latent variance"]
measures = pd.DataFrame(rows, columns=["share", "observations", *columns])

# %% tags=["hide-input"]
MEASURES = {
    "judged": "judged probability",
    "alea": "alea (fuzziness)",
    "episteme": "episteme (sureness)",
}

with plots.styled():
    figure, axes = plots.panels(3, height=3.1)
    for panel, (column, title) in zip(axes, MEASURES.items(), strict=True):
        for (share, line), marker in zip(measures.groupby("share"), plots.MARKERS, strict=False):
            counts = line["observations"].astype(str)
            panel.plot(counts, line[column], marker=marker, ms=4, label=f"{share:.0%} positive")
        panel.set(title=title, xlabel="observations", xticks=counts[::2])
    plots.legend(figure)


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
            name = f"{share:.0%} positive" if panel == 1 else ""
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
        "Add observations, and the three beliefs about g in the top panel part. A belief's mean is "
        "the judged probability. Alea is high when the belief lies near one half, and episteme when "
        "it is narrow."
    )
    return interactive.slider(figure, "observations", steps, guide)


show(
    "gpp-figure-1",
    measures,
    figure,
    caption="Episteme keeps rising for every share, while alea settles at a level that depends on "
    "how mixed the labels are. Both are in nats. One invented input, after the slides' Figure 1.",
    alt="Judged probability, alea and episteme against the number of observations, for labels that "
    "are 50, 75 and 100 per cent positive.",
    slider=observation_slider(measures),
)

# %% tags=["hide-input"]
finding(
    "gpp-share",
    "GPP averages logits and not labels, so it need not settle on the true share. With 75% of 128 "
    "labels positive, it judges the probability to be {judged:.2f}.",
    judged=measures.query("share == 0.75")["judged"].iloc[-1],
)

# %% [markdown]
# ## Fuzzy is not the same as unknown
#
# Put observations along a line in the plane: label 0 on the left, 1 on the right, and both in the
# middle. Then ask about the query A, in the mixture, and about B, far from everything.

# %%
along = np.linspace(-1, 3.5, 19)
observed = pd.DataFrame({"x": [*-along, *along], "y": 0.0, "label": np.repeat([0, 1], 19)})
gpp.fit(observed[["x", "y"]], observed["label"])


def ask(points: pd.DataFrame) -> pd.DataFrame:
    said = gpp.measures(points)
    return points.assign(judged=said.judged_probability, alea=said.alea, episteme=said.episteme)


places = ask(pd.DataFrame({"x": [0.0, 0.0], "y": [0.0, 3.5]}, index=["A", "B"]))
grid = ask(pd.DataFrame(itertools.product(np.linspace(-4, 4, 41), repeat=2), columns=["x", "y"]))

# %% tags=["hide-input"]
with plots.styled():
    figure, axes = plots.panels(3, height=3.5, sharex=True, sharey=True)
    for panel, (column, title) in zip(axes, MEASURES.items(), strict=True):
        values = grid.pivot_table(column, "y", "x")
        filled = panel.contourf(values.columns, values.index, values, 12, cmap="cividis")
        ticks = list(filled.levels)[1::4]
        figure.colorbar(filled, ax=panel, location="bottom", ticks=ticks, format="{x:.2g}")
        for label, marker, colour, shift in [(0, "x", plots.SKY, -0.5), (1, "o", plots.RED, 0.5)]:
            points = observed[observed["label"] == label]
            style = {"markersize": 3.5, "color": colour, "label": f"label {label}"}
            panel.plot(points["x"], points["y"] + shift, marker, **style)
        box = {"boxstyle": "circle,pad=0.12", "facecolor": "white", "edgecolor": plots.INK}
        for name, place in places.iterrows():
            panel.text(place["x"], place["y"], name, ha="center", va="center", bbox=box, size=9)
        panel.set(title=title, xlabel="first feature")
    axes[0].set_ylabel("second feature")
    plots.legend(figure)
show(
    "gpp-plane",
    grid,
    figure,
    caption="The judged probability cannot tell A from B, and the other two measures can. The "
    "observations are invented, and all lie on the horizontal line through A. They are drawn "
    "just above and below it, so that both labels can be seen.",
    alt="Three maps of a plane, of judged probability, alea and episteme, with a horizontal strip "
    "of observations and two marked queries.",
)

# %% tags=["summary", "hide-input"]
finding(
    "fuzzy-or-unknown",
    "In an invented example below, GPP gives the probability {mixed:.2f} to a query among mixed "
    "labels, and {far:.2f} to one far from any label. It also reports how sure it is of each, as "
    "its **episteme**: {mixed_episteme:.2f} for the first, and {far_episteme:.2f} for the second. "
    "Higher is surer.",
    mixed=places.loc["A", "judged"],
    far=places.loc["B", "judged"],
    mixed_episteme=places.loc["A", "episteme"],
    far_episteme=places.loc["B", "episteme"],
)

# %% [markdown]
# ## Limits
#
# These examples were built to show the idea. [The next chapter](representations.ipynb) turns to real
# networks. The kernel sees only the direction of $[a, 1]$, so an input can be far away and still look
# familiar. And episteme is high near $g = 0$ or $1$ partly because the sigmoid squeezes any
# distribution there. The latent variance is free of that.
#
# **Try it.** Set `strength` to 1, and see how the judged probability of the 75% labels changes.
