# %% [markdown]
# # Why does CCS work?
#
# [CCS](contrast_pairs.ipynb) has three parts: pairs of opposite statements, a sigmoid that turns a
# state into an output between 0 and 1, and a loss. Which of them does the work? {cite:t}`fry2023` give
# two answers that they do not test directly:
#
# 1. CCS chooses its direction as it does because the sigmoid **saturates**, or flattens out at its ends.
# 2. It owes its accuracy to the pairs, and not to its particular loss.
#
# We test each by taking the supposed cause away.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import card, finding, require, say, show, table
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction, normalise)

# %% [markdown]
# ## Three probes to compare with
#
# We average over **cells**, each one model's states on one data set: by default the twenty of
# [the comparison](comparison.ipynb). First we train three probes that read no label. One is CCS, from
# three seeds. One is [MD](md_loss.ipynb), which seeks large displacements and small midpoints, in a
# balance that it [sets for itself](no_labels.ipynb). And **PCA** takes the direction in which the
# displacements vary most, so it shows what a probe finds if it ignores the midpoints.

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
require(all(cell.labelled for cell in cells), "it needs labels, and some of the data has none")

seeds = range(seed, seed + 3)
options = {"epochs": epochs, "arrays": True}
ccs = pb.compare_cells(cells, {"CCS": pb.CCS()}, seed=seeds, **options)
probes = {"MD, auto": pb.MD("auto", solver=md_solver), "PCA": "PCA"}
others = pb.compare_cells(cells, probes, seed=[seed], **options)

# %% [markdown]
# ## Take the saturation away
#
# The paper's section 3.2 considers CCS with weights of a fixed length $c$. A large midpoint pushes
# both halves into the same flat end of the sigmoid, where their outputs cannot differ. The paper
# concludes that CCS's trade-off between displacements and midpoints is "purely an artifact" of this
# saturation.
#
# If so, CCS should stop avoiding midpoints when we swap the sigmoid for its tangent at zero, a
# straight line that never saturates. We train both kinds, with $c = 1$.

# %%
OUTPUTS = {"sigmoid": torch.sigmoid, "straight line": lambda z: 0.5 + z / 4}


def fixed_length_ccs(output: Callable, c: float) -> pb.LossProbe:
    """CCS with weights of length c, no bias, and this in the sigmoid's place."""

    def loss(negative: torch.Tensor, positive: torch.Tensor) -> torch.Tensor:
        p, q = output(c * negative), output(c * positive)
        return ((1 - p - q) ** 2 + torch.minimum(p, q) ** 2).mean(-1)

    return pb.LossProbe(loss, restarts=1, epochs=1 + epochs // 3)


variants = {f"{name}, c = 1": fixed_length_ccs(output, 1) for name, output in OUTPUTS.items()}
fixed = pb.compare_cells(cells, variants, seed=[seed], **options)

# %% [markdown]
# How much does a direction $\theta$ avoid the midpoints? Along it, let $\sigma_d^2$ be the mean square
# of $\phi^+ - \phi^-$, and $\sigma_m^2$ that of $\phi^+ + \phi^-$. The **midpoints' share** is
#
# $$
# \frac{\sigma_m^2}{\sigma_d^2 + \sigma_m^2} .
# $$ (mechanism-share)
#
# It is 0 if the two halves of each pair mirror each other, and ½ if they are unrelated. We measure it
# on the test pairs, so that overfitting cannot lower it.


# %%
def midpoint_share(cell: pb.Cell, runs: pd.DataFrame) -> np.ndarray:
    """Return the share along these probes, resampled over pairs and seeds."""
    along = cell.normalisation(cell.X_test) @ np.vstack(runs["directions"]).T
    negative, positive = along.transpose(2, 3, 0, 1)  # (seeds, pairs, templates)
    m2 = pb.intervals.resample(((positive + negative) ** 2).mean(-1), cell.data)
    d2 = pb.intervals.resample(((positive - negative) ** 2).mean(-1), cell.data)
    return pb.intervals.over_seeds(m2 / (m2 + d2), cell.title)


tested = pd.concat([others.query("method == 'PCA'"), ccs, fixed])
shares = {}
for method, runs in tested.groupby("method", sort=False):
    by_cell = [midpoint_share(c, runs[runs["cell"] == c.title]) for c in cells]
    shares[method] = np.mean(by_cell, axis=0)

pca, sigmoid, line = shares["PCA"], shares["sigmoid, c = 1"], shares["straight line, c = 1"]
estimate = pb.intervals.Estimate.from_resamples

# %% tags=["summary", "hide-input"]
example = {(cell.model, cell.data): cell for cell in cells}.get(
    (recorded.DEBERTA, "amazon_polarity"), cells[0]
)
TITLES = {
    "PCA": "ignoring midpoints\n(PCA)",
    "sigmoid, c = 1": "CCS\nwith its sigmoid",
    "straight line, c = 1": "CCS\nwith no sigmoid",
}
of_example = tested[tested["cell"] == example.title].set_index("method")["directions"]
clouds = []
for method in TITLES:
    negative, positive = (example.normalisation(example.X_test)[:, 0] @ of_example[method][0]).T
    spread = np.std([negative, positive])
    cloud = {"probe": method, "label": example.y_test}
    cloud["midpoint"] = (positive + negative) / 2 / spread
    cloud["half displacement"] = (positive - negative) / 2 / spread
    clouds.append(pd.DataFrame(cloud)[:200])
with plots.styled():
    figure, axes = plots.panels(3, sharex=True, sharey=True)
    for panel, title, cloud in zip(axes, TITLES.values(), clouds, strict=True):
        x, y = cloud["midpoint"], cloud["half displacement"]
        plots.scatter_by_label(panel, x, y, cloud["label"], size=12)
        panel.axvline(0, color=plots.GREY, linewidth=0.8)
        panel.set(title=title, xlabel="midpoint")
    axes[0].set_ylabel("half the displacement")
    plots.legend(figure)
show(
    "midpoint-clouds",
    pd.concat(clouds),
    figure,
    caption="The taller and narrower a cloud, the more that probe avoids midpoints. Each mark is a test pair of "
    f"{example.title}, seen along the probe's direction, in standard deviations of the statements. A "
    "probe answers by the sign of the height. PCA takes the direction of the largest displacements. "
    "Both kinds of CCS have weights of length 1.",
    alt="Three scatter plots of displacement against midpoint: for PCA, for CCS with a sigmoid, and "
    "for CCS with a straight line in its place.",
)

# %% [markdown] tags=["summary"]
# **The equation to remember.** A pair's two normalised states, $\phi^+$ and $\phi^-$, have a
# **displacement** $\phi^+ - \phi^-$ and a **midpoint** $\frac12(\phi^+ + \phi^-)$. CCS prefers a
# direction $\theta$ along which the midpoints are small, and it needs no sigmoid for that. Give it the
# straight outputs $p^\pm = \frac12 + \frac c4\,\theta^\top\phi^\pm$, where $c$ is the length of its
# weights. Its demand that the two outputs sum to 1 is then exactly a penalty on the midpoint:
#
# $$
# (1 - p^+ - p^-)^2 = \frac{c^2}{16}\left(\theta^\top(\phi^+ + \phi^-)\right)^2 .
# $$ (mechanism-penalty)

# %% tags=["hide-input"]
ordinary = {title: np.vstack(runs) for title, runs in ccs.groupby("cell")["directions"]}
tested["cosine"] = [
    abs(ordinary[run.cell] @ run.directions[0]).mean() for run in tested.itertuples()
]
near = tested.groupby("method", sort=False)[["accuracy", "cosine"]].mean()
near.loc["CCS", "cosine"] = np.mean(  # Between different seeds.
    [abs(three @ three.T)[np.triu_indices(len(three), 1)] for three in ordinary.values()]
)
table(
    "mechanism",
    pd.DataFrame(
        [(method, *estimate(share), *near.loc[method]) for method, share in shares.items()],
        columns=["probe", "midpoints' share", "low", "high", "accuracy", "cosine to CCS"],
    ),
    "CCS with and without its sigmoid, on the test pairs, averaged over all the cells. The row CCS is "
    "the ordinary probe, which learns its own length. A cosine is 1 for the same direction and near "
    "0 for unrelated ones, and CCS's own is between its seeds.",
)

# %% tags=["hide-input"]
finding(
    "midpoints-without-sigmoid",
    "At c = 1, swapping the sigmoid for the straight line changes the share by **{change:.3f}**. "
    "Ordinary CCS learns its length, which in the median is {length:.1f}.",
    change=estimate(line - sigmoid),
    length=np.median([probe.norm_ for probe in ccs["probe"]]),
)
if estimate(pca - sigmoid).low > 0:
    card(
        "saturation",
        "CCS avoids large midpoints only because the sigmoid saturates",
        paper="An argument, with no experiment.",
        quantity="At length 1, the fraction of the sigmoid's drop from PCA's share that the line keeps",
        ours=estimate((pca - line) / (pca - sigmoid)),
        below=0.5,
    )
else:
    say(
        "Here CCS does not clearly avoid midpoints even with the sigmoid, so there is nothing to explain."
    )

# %% [markdown] tags=["published"]
# > **In the published run:** the straight line avoids midpoints almost as much as the sigmoid does, and
# > is as accurate. Both have about the share of ordinary CCS, whose weights are several times longer.
# > They are not the same probe, though: the sigmoid's direction is clearly nearer to ordinary CCS's. So
# > saturation does shape the direction, but the trade-off survives without it.

# %% [markdown]
# {eq}`mechanism-penalty` says why the length matters. Its mean is $c^2\sigma_m^2 / 16$, which is MD's
# penalty on midpoints, and it grows as $c^2$. The loss's other term rewards large displacements, and
# that reward starts out growing only as $c$. So the longer the weights, the more the penalty counts,
# and nothing has to saturate.
#
# ## Take the pairing away
#
# The paper's section 5 says that the paired data drives CCS's success, and that the loss is not
# essential. So we shuffle the positive halves among the training pairs. Every statement is still
# there, but the two halves of a pair no longer belong together. The test pairs stay whole. We
# shuffle twice, each time with another seed.


# %%
def shuffled(cell: pb.Cell, seed: int) -> pb.Cell:
    """Give each training pair the positive half of another."""
    X, rows = cell.X.copy(), np.flatnonzero(cell.train)
    X[rows, :, 1] = X[np.random.default_rng(seed).permutation(rows), :, 1]
    return replace(cell, X=X)


probe = {"CCS, shuffled pairs": pb.CCS()}
unpaired = pd.concat(
    pb.compare_cells([shuffled(c, s) for c in cells], probe, seed=[s], **options) for s in seeds[:2]
)
results = pd.concat([ccs, others, unpaired])
means = pb.mean_over_cells(results, over="rows")

# %% tags=["hide-input"]
table(
    "unpaired",
    means.drop(columns="cells").reset_index(names="probe"),
    "Accuracy on whole test pairs, with whichever sign scores better, averaged over all the cells. "
    f"Chance is {np.mean([cell.chance for cell in cells]):.2f}, and the 95% intervals are over test "
    "pairs and seeds.",
)

# %% [markdown]
# If the data matters more than the loss, then shuffling should cost more accuracy than a poor choice
# of loss does. For that we take the gap between the best and the worst of CCS, MD and PCA, in each
# cell. The best differs from cell to cell, so the mean gap can exceed the gaps in the table.

# %%
accuracy = {}  # For each method, (cells, resamples).
for method, runs in results.groupby("method"):
    by_cell = runs.groupby("cell", sort=False)["resamples"]
    accuracy[method] = np.array([pb.intervals.over_seeds(r, title) for title, r in by_cell])

shuffling = accuracy["CCS"] - accuracy["CCS, shuffled pairs"]
choice = np.ptp([accuracy["CCS"], accuracy["MD, auto"], accuracy["PCA"]], axis=0)
excess = shuffling - choice

# %% tags=["hide-input"]
finding(
    "pairs-and-loss",
    "Shuffling costs CCS {shuffling:.3f} in accuracy. Choosing a cell's worst method in place of "
    "its best costs {choice:.3f}, on average.",
    shuffling=estimate(shuffling.mean(0)),
    choice=estimate(choice.mean(0)),
)
card(
    "pairs-over-loss",
    "The paired data matters more than the loss",
    paper="Several losses reach a similar accuracy. It does not try unpaired data.",
    quantity="The cost of shuffling minus the cost of the worst loss",
    ours=estimate(excess.mean(0)),
    above=0,
)
if len(cells) > 1:
    by_cell = ccs.query("seed == @seed").assign(excess=excess[:, 0])
    finding(
        "pairs-and-loss-elsewhere",
        "With an interval that also treats the models and the data sets as samples, that difference "
        "is {excess:.2f}.",
        excess=pb.mean_over_cells(by_cell, column="excess").loc["CCS"],
    )

# %% [markdown] tags=["published"]
# > **In the published run:** CCS needs the pairs. Without them it is no more accurate than a random
# > direction is in [the comparison](comparison.ipynb). But the wrong choice of loss costs about as much.

# %% tags=["summary", "hide-input"]
finding(
    "mechanism",
    "Over all the models and data sets, midpoints make up {pca:.0%} of the variance along PCA's "
    "direction. Along CCS's, with weights of length 1, they make up **{sigmoid:.0%} with the sigmoid "
    "and {line:.0%} without it**. Shuffling the pairs costs CCS {shuffling.value:.2f} in accuracy. "
    "Choosing the worst of three losses in place of the best costs {choice.value:.2f}.",
    pca=pca[0],
    sigmoid=sigmoid[0],
    line=line[0],
    shuffling=estimate(shuffling.mean(0)),
    choice=estimate(choice.mean(0)),
)

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** with weights of length 1, CCS avoids midpoints almost as much without its
# > sigmoid as with it, though along a somewhat different direction. CCS does need the pairs. But
# > we cannot say that they matter more than the choice of loss.

# %% [markdown]
# ## Limits
#
# - **The first test's probes are not ordinary CCS.** They have a fixed length, no bias, one random
#   start and a third of the training. We stop at $c = 1$, since the straight line's outputs run ever
#   further outside 0 to 1. The test asks whether saturation is needed, and not whether it plays any part.
# - **Probes trained on shuffled pairs still gain from the pairing** when they are tested.
# - **The best and the worst loss are picked on the test pairs.** So noise alone opens a gap between
#   them, which counts against the paper.

# %% [markdown] tags=["published"]
# > **In the published run:** we chose the midpoints' share as the measure, and the first card's
# > threshold, after seeing results. The second card turns on details: with one run of CCS on each
# > shuffle in place of the best of ten, it favours the paper. We saw both, and kept the best of ten
# > because CCS on whole pairs has that too.

# %% [markdown]
# ## Exercise
#
# By {eq}`mechanism-penalty`, the penalty on midpoints should fade as the weights shorten. Train the
# straight line at ever shorter lengths on `example`, the cell of the figure. How near does the
# midpoints' share come to PCA's?

# %% tags=["solution"]
straight = OUTPUTS["straight line"]
shorter = {f"c = {c}": fixed_length_ccs(straight, c) for c in (1, 0.1, 0.01, 0.001)}
runs = pb.compare_cells(example, shorter | {"PCA": "PCA"}, seed=seed, **options)
for method, run in runs.groupby("method", sort=False):
    print(f"{method}: {estimate(midpoint_share(example, run)):.2f}")
