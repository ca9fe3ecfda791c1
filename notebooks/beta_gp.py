# %% [markdown]
# # The Beta GP: two kinds of doubt
#
# A **probe** is a small classifier that reads a concept, such as "is a sphere", from a network's
# **embedding** of an input: the numbers in one of its hidden layers. A probe that says 0.5 may mean
# "this is a borderline case" or "I have never seen anything like it". Can it tell us which?
#
# **Gaussian Process Probes** (GPP) {cite:p}`wang2023` can, by keeping a whole distribution over linear
# probes in place of one. GPP is given a few labelled inputs, the **observations**, and is asked about a
# new input, the **query**. There is nothing to train.

# %% tags=["parameters"]
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds

# %% tags=["hide-input"]
import itertools

import numpy as np
import pandas as pd
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from matplotlib.ticker import LogLocator
from scipy.special import entr, expit, log_expit, logit, softmax
from sklearn.decomposition import PCA

import probebook as pb
from probebook_app.chapter import interactive, plots
from probebook_app.chapter.display import finding, show, table
from probebook_app.vision import scenes
from probebook_app.vision.embedded import load_images

images = load_images()
network, factors = images.networks["M2"], scenes.factors_of(images.indices)
X, shape, large = network.X, np.array(scenes.SHAPES)[factors[:, 4]], network.concepts["large"]

# %% [markdown]
# ## An example
#
# `X` holds a small network's embeddings of 2,000 pictures that we rendered, and `shape` names the
# solid in each. The network is [the next chapter's M2](representations.ipynb), which was taught shapes
# and sizes. We make up a concept. Cylinders are labelled 0 and spheres 1. Capsules, which are a bit of
# both, get each label in turn, as if people disagreed about them. No cube is labelled at all.

# %%
PATTERNS = {"cylinder": [0, 0], "sphere": [1, 1], "capsule": [0, 1]}
labelled = np.concatenate([np.flatnonzero(shape[:1000] == name)[:16] for name in PATTERNS])
answers = np.concatenate([np.tile(pattern, 8) for pattern in PATTERNS.values()])

gpp = pb.GPP(eps, strength).fit(X[labelled], answers)
said = gpp.measures(X[1000:1400])  # The queries are other pictures.
doubts = pd.DataFrame(said._asdict()).assign(shape=shape[1000:1400])

# %% tags=["summary", "hide-input"]
ROLES = {  # Each shape's name, colour and marker, and the place of its picture in the panel.
    "cylinder": ("no", plots.BLUE, "x", (0.08, 0.11)),
    "sphere": ("yes", plots.ORANGE, "o", (0.92, 0.11)),
    "capsule": ("borderline", plots.GREEN, "s", (0.5, 0.49)),
    "cube": ("never seen", plots.PURPLE, "^", (0.87, 0.8)),
}
with plots.styled():
    figure, (panel,) = plots.panels(height=4.6)
    for name, (role, colour, marker, place) in ROLES.items():
        points = doubts.loc[doubts["shape"] == name, ["judged_probability", "latent_variance"]]
        panel.scatter(*points.to_numpy().T, 22, colour, marker=marker, alpha=0.6, label=name)
        first_large = points.index[large[1000 + points.index]][0]
        picture = OffsetImage(scenes.render(images.indices[[1000 + first_large]])[0], zoom=0.7)
        frame = {"xycoords": "axes fraction", "pad": 0, "bboxprops": {"ec": colour, "lw": 5}}
        panel.add_artist(AnnotationBbox(picture, place, **frame))
        words = {"ha": "center", "size": 16, "weight": "bold", "color": colour}
        panel.text(place[0], place[1] + 0.11, role, transform=panel.transAxes, **words)
    panel.set(xlim=(-0.1, 1.1), xticks=[0, 0.5, 1], yscale="log")
    panel.set_ylim(0.75 * doubts["latent_variance"].min(), None)
    panel.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    panel.minorticks_off()
    panel.set_xlabel("judged probability of “yes”", size=16)
    panel.set_ylabel("latent variance", size=16)
    panel.tick_params(labelsize=14)
show(
    "two-doubts",
    doubts[["shape", "judged_probability", "latent_variance"]],
    figure,
    caption="GPP's two kinds of doubt. Each mark is a held-out picture, as a small network embeds it. "
    "GPP saw 16 cylinders labelled no, 16 spheres labelled yes, 16 capsules with mixed labels, and no "
    "cube. Higher up, on a logarithmic scale, fewer observations resemble the picture.",
    alt="A scatter plot of judged probability against latent variance, with a cluster and a small "
    "picture for each of four shapes: cubes, spheres, cylinders and capsules.",
)

# %% [markdown] tags=["summary"]
# **The rule to remember.** A linear probe turns an embedding $a$ into one number, the **logit** $f$,
# and a sigmoid turns that into the probability $g$ of the label 1. GPP's logit is a Gaussian:
#
# $$
# \begin{aligned}
# g(a) &= \operatorname{sigmoid} f(a), \\
# f(a) &\sim \mathcal N\big(m(a),\, C(a, a)\big) .
# \end{aligned}
# $$ (beta_gp-rule)
#
# The mean $m$ says which way the labels point. The **latent variance** $C$ falls as observations
# like $a$ arrive, whether or not their labels agree. The **judged probability** is the mean of $g$.

# %% tags=["summary", "hide-input"]
middles = doubts.groupby("shape").median()
finding(
    "two-doubts",
    "Here the judged probability is {fuzzy:.2f} for a typical capsule, whose labels disagree, and "
    "{unknown:.2f} for a typical cube, which GPP has never seen. The cube's latent variance is "
    "**{ratio:.0f} times** the capsule's. We built this example to show the idea, and it is no test.",
    fuzzy=middles.loc["capsule", "judged_probability"],
    unknown=middles.loc["cube", "judged_probability"],
    ratio=middles.loc["cube", "latent_variance"] / middles.loc["capsule", "latent_variance"],
)

# %% [markdown]
# The rest of this chapter opens up `fit` and `measures`. It follows the slides of {cite:t}`shin2024`,
# which give the method in full, and the authors' code in `google-research/gpax`. We did not have the
# body of their paper, which is "the paper" in this part of the book.
#
# ## The prior
#
# The **prior** is what GPP believes before any observation. Start with one input. A natural belief
# about its probability $g$ is the distribution $\text{Beta}(\alpha, \beta)$, in which $\alpha$ and
# $\beta$ act as counts of ones and zeros. Its mean is $\alpha / (\alpha + \beta)$, and larger counts
# make it narrower. GPP has two settings, and both are counts:
#
# | Setting | The authors' default, and ours | Meaning |
# |---|---|---|
# | $\varepsilon$, or `eps` | $\varepsilon = 0.1$ | The count that each label starts with. $\text{Beta}(0.1, 0.1)$ expects $g$ near 0 or near 1, and does not know which |
# | $s$, the `strength` | $s = 5$ | What one observation adds to its label's count. One label 1 gives $\text{Beta}(5.1, 0.1)$, whose mean is 0.98 |
#
# Counts say nothing about any other input. Gaussians can, so GPP approximates the Beta with them
# {cite:p}`milios2018`. A draw from the Beta is $x_\alpha / (x_\alpha + x_\beta)$, where each $x$ is
# a positive random number (a Gamma variable) whose mean and variance both equal its count $c$. GPP
# keeps that mean and variance, but takes $\log x$ to be Gaussian. Call the two logarithms
# $f_\alpha$ and $f_\beta$. Their variance $v$ and mean $t$ depend on the count:
#
# $$
# \begin{aligned}
# v(c) &= \log(1/c + 1), \\
# t(c) &= \log c - v(c)/2 .
# \end{aligned}
# $$ (beta_gp-counts)
#
# Then $g = \operatorname{sigmoid}(f_\alpha - f_\beta)$. To let one input inform another, $f_\alpha$
# and $f_\beta$ are independent **Gaussian processes**: random functions whose values are jointly
# Gaussian. Each has the mean $t(\varepsilon)$, and its covariance between two inputs is the
# **kernel**
#
# $$
# k(a, a') = \frac{v(\varepsilon)\,(a^\top a' + 1)}{\sqrt{\lVert a\rVert^2 + 1}\,\sqrt{\lVert a'\rVert^2 + 1}} .
# $$ (beta_gp-kernel)
#
# That is a multiple of the cosine between $[a, 1]$ and $[a', 1]$, so inputs that point the same way
# get similar probabilities. Each draw of $g$ separates the two labels by a **hyperplane**, a flat
# boundary, as a linear probe does. This prior is the **Beta GP**.

# %% [markdown]
# ## From prior to posterior, one observation at a time
#
# The **posterior** is what GPP believes after the observations. Before its formulas, watch it form. To
# draw it, we keep only cylinders and spheres, and only the two directions in which their embeddings vary
# most: their first two **principal components**. In that plane, a hyperplane is a line. The
# observations come in turn: a small cylinder, a small sphere, a large cylinder, a large sphere.

# %%
kinds = [(shape == name) & size for size in (~large, large) for name in ("cylinder", "sphere")]
two = np.column_stack([np.flatnonzero(kind)[:50] for kind in kinds]).ravel()
plane = PCA(2, whiten=True, svd_solver="full").fit_transform(X[two])
is_sphere = (shape[two] == "sphere").astype(int)

after = {n: pb.GPP(eps, strength).fit(plane[:n], is_sphere[:n]) for n in (0, 1, 2, 3, 4, 32)}

# %% tags=["hide-input"]
edge, rows = np.array([-2.4, 2.4]), []
with plots.styled():
    figure, axes = plots.panels(3, 2, height=5.3, sharex=True, sharey=True)
    for panel, (n, posterior) in zip(axes, after.items(), strict=True):
        # A probe's logit times the length of [a, 1] is linear in a, so three points give its line.
        g = posterior.sample([[0, 0], [1, 0], [0, 1]], draws=20, random_state=0)
        origin, across, up = (logit(g) * np.sqrt([1, 2, 2])).T
        heights = -(origin + np.outer(edge, across - origin)) / (up - origin)
        panel.plot(edge, heights, color=plots.GREY, linewidth=0.6)
        for label, name in enumerate(["cylinder", "sphere"]):
            _, colour, marker, _ = ROLES[name]
            panel.scatter(*plane[is_sphere == label].T, 8, colour, marker=marker, alpha=0.2)
            style = {"marker": marker.replace("x", "X"), "edgecolor": plots.INK, "zorder": 3}
            seen = plane[:n][is_sphere[:n] == label]
            panel.scatter(*seen.T, 70, colour, **style, label=f"observed {name}")
        panel.set(title=f"{n} observation{'' if n == 1 else 's'}" if n else "the prior")
        panel.set(xlabel="first component", ylabel="second component", xlim=edge, ylim=edge)
        panel.label_outer()
        others = posterior.measures(plane[32:])
        right = np.where(is_sphere[32:], others.judged_probability, 1 - others.judged_probability)
        rows.append((n, right.mean(), others.latent_variance.mean()))
    plots.legend(figure)
forming = pd.DataFrame(
    rows, columns=["observations", "probability of the label", "latent variance"]
)
show(
    "prior-to-posterior",
    forming,
    figure,
    caption="GPP is a distribution over linear probes. Each grey line is the boundary of one of 20 "
    "probes drawn from it. Under the prior the lines run anywhere, and each observation makes those "
    "that disagree with it rarer. Pale marks are the unobserved cylinders and spheres, as the network M2 embeds them.",
    alt="Six panels of points in a plane, with twenty lines in each, after 0, 1, 2, 3, 4 and 32 "
    "observations of cylinders and spheres.",
)

# %% [markdown]
# ## The posterior's formulas
#
# A label adds the strength $s$ to its own count. So observation $i$, with the embedding $a_i$ and the
# label $y_i$, has the counts
#
# $$
# \begin{aligned}
# c_{\alpha i} &= \varepsilon + s\,y_i , \\
# c_{\beta i} &= \varepsilon + s\,(1 - y_i) .
# \end{aligned}
# $$
#
# GPP treats each count as a noisy measurement of $f_\alpha(a_i)$ or $f_\beta(a_i)$, with the
# **target** $t(c)$ and the **noise variance** $v(c)$ of {eq}`beta_gp-counts`. A large count is a
# high and precise measurement, and the count $\varepsilon$ is a vague one at the prior's mean.
# Updating a Gaussian process on such measurements is called regression, and has an exact formula.
# Let $K$ hold the kernel between every two observations, and $k_a$ that between each of them and a
# query $a$. For $j = \alpha$ and $j = \beta$, add the noise to $K$ and subtract the prior mean from
# the targets:
#
# $$
# \begin{aligned}
# K_j &= K + \operatorname{diag} v(c_j), \\
# r_j &= t(c_j) - t(\varepsilon) .
# \end{aligned}
# $$
#
# Given the observations, the logit $f = f_\alpha - f_\beta$ is again a Gaussian process, as
# {eq}`beta_gp-rule` said. Its mean and covariance are
#
# $$
# m(a) = k_a^\top \left(K_\alpha^{-1} r_\alpha - K_\beta^{-1} r_\beta\right) ,
# $$ (beta_gp-mean)
#
# $$
# \begin{aligned}
# C(a, a') = {} & 2\,k(a, a') \\
# & - k_a^\top \left(K_\alpha^{-1} + K_\beta^{-1}\right) k_{a'} .
# \end{aligned}
# $$ (beta_gp-covariance)
#
# In words, the mean is a vote of the observations, each weighted by its likeness to the query. The
# variance is the prior's, less what similar observations explain. If none is like the query, $k_a$
# is near zero, and both stay as the prior had them.

# %% [markdown]
# Here are those equations on twelve invented observations `A` and two queries `Q`. First the kernel,
# {eq}`beta_gp-kernel`:

# %%
rng = np.random.RandomState(0)
A, y, Q = rng.normal(size=(12, 3)), rng.randint(2, size=12), rng.normal(size=(2, 3))

psi = np.column_stack([np.vstack([A, Q]), np.ones(14)])  # Each row is [a, 1].
psi /= np.linalg.norm(psi, axis=1, keepdims=True)
v = np.log(1 / eps + 1)
kernel, prior_mean = v * psi @ psi.T, np.log(eps) - v / 2
K, k_a = kernel[:12, :12], kernel[12:, :12]

# %% [markdown]
# Then the two regressions, which give {eq}`beta_gp-mean` and {eq}`beta_gp-covariance`:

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
# $\mathbb E$ for a mean over $f$. GPP reports three things. The judged probability of label 1 is
# $\mathbb E[g]$. The other two are named after *aleatoric* uncertainty, which more labels cannot
# remove, and *epistemic* uncertainty, which they can.
#
# **Alea** says how fuzzy the concept is there. It is the entropy, or unpredictability, that the label
# would keep even if we knew $g$:
#
# $$
# -\mathbb E\left[g \log g + (1 - g) \log(1 - g)\right]
# $$ (beta_gp-alea)
#
# **Episteme** says how sure GPP is of $g$. It is *minus* the entropy of $g$, so high means sure:
#
# $$
# -\tfrac12 \log(2\pi e\,C) - \mathbb E\left[\log\big(g\,(1 - g)\big)\right]
# $$ (beta_gp-episteme)
#
# Both are in **nats**, the unit of entropy with natural logarithms. A fair coin has 0.69, the most
# that alea can be. SciPy's `expit` is the sigmoid, and `entr(g)` is $-g \log g$.

# %%
z = np.linspace(-8, 8, 801)  # A mean over f is a weighted sum over this grid.
f, w = m[0] + np.sqrt(C[0, 0]) * z, softmax(-(z**2) / 2)
judged = w @ expit(f)
alea = w @ (entr(expit(f)) + entr(expit(-f)))
episteme = -np.log(2 * np.pi * np.e * C[0, 0]) / 2 - w @ (log_expit(f) + log_expit(-f))

# %% [markdown]
# That is all of GPP. The library's `pb.GPP` gives the same numbers.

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
    "gpp-by-hand",
    pd.DataFrame(both),
    "Our lines and the library, at the first query. The last row is C between the two queries.",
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
        "Add observations, and the three beliefs about g in the top panel move apart. A belief's "
        "mean is the judged probability. Alea is high when the belief lies near one half, and "
        "episteme when it is narrow."
    )
    return interactive.slider(figure, "observations", steps, guide)


show(
    "gpp-figure-1",
    measures,
    figure,
    caption="More labels raise episteme, while alea settles at a level that depends on how mixed "
    "they are. Both are in nats. One invented input, after the slides' Figure 1.",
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
# The opening figure used the latent variance. Do alea and episteme tell the same two doubts apart?
# Put invented observations along a line in the plane: label 0 on the left, 1 on the right, and both
# in the middle. Then ask about the query A, in the mixture, and about B, far from everything.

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

# %% tags=["hide-input"]
finding(
    "fuzzy-or-unknown",
    "GPP judges the probability to be {mixed:.2f} at A, and {far:.2f} at B. Its episteme is "
    "{mixed_episteme:.2f} at A, and {far_episteme:.2f} at B. Higher is surer.",
    mixed=places.loc["A", "judged"],
    far=places.loc["B", "judged"],
    mixed_episteme=places.loc["A", "episteme"],
    far_episteme=places.loc["B", "episteme"],
)

# %% [markdown]
# ## Limits
#
# - **These examples were built to show the idea.** We made up the labels, and chose the network and
#   the shapes' roles after looking. [A later chapter](uncertainty.ipynb) tests both kinds of doubt
#   against plain baselines.
# - **An unfamiliar input need not get 0.5.** It borrows the label of whatever it partly resembles, as
#   the exercise shows. Read the variance beside the probability.
# - **The kernel sees only the direction of $[a, 1]$.** An input can be far away and still look familiar.
# - **Alea means "fuzzy" only where the latent variance is low.** Far from all observations it is the
#   prior's, whatever the input is like.
# - **Episteme is high near $g = 0$ or $1$** partly because the sigmoid squeezes any distribution there.
#   The latent variance is free of that, so use it to find unfamiliar inputs.
#
# [GPP on your own pictures](pictures.ipynb) runs all this on two folders of yours.

# %% [markdown]
# ## Exercise
#
# In the first example GPP never saw a cube. Give the four shapes their roles in every other order. Does
# the shape that is left out always get a probability near 0.5? Does it always get the highest variance?

# %% tags=["solution"]
outcomes = []
for *taught, left_out in itertools.permutations(scenes.SHAPES):
    chosen = np.concatenate([np.flatnonzero(shape[:1000] == name)[:16] for name in taught])
    said = pb.GPP(eps, strength).fit(X[chosen], answers).measures(X[1000:1400])
    medians = pd.DataFrame(said._asdict()).groupby(shape[1000:1400]).median()
    is_highest = medians["latent_variance"].idxmax() == left_out
    outcomes.append((medians.loc[left_out, "judged_probability"], is_highest))
probability, highest = np.transpose(outcomes)
print(f"Its judged probability runs from {probability.min():.2f} to {probability.max():.2f}.")
print(f"It has the highest latent variance in {highest.sum():.0f} of the {len(highest)} orders.")
