# %% [markdown]
# # Why does CCS work?
#
# {cite:t}`fry2023` give two explanations that they do not test directly. CCS avoids directions in
# which the pairs' midpoints are large, and they say that this is because its sigmoid saturates, or
# flattens out. And they say that CCS owes its accuracy to the paired data, and not to its loss. We
# test each explanation by taking the supposed cause away.

# %% [markdown] tags=["published", "summary"]
# **CCS avoids large midpoints even with no sigmoid,** because its loss penalises them directly. It
# does need the pairs. But we cannot say that they matter more than the choice of loss.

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
from dataclasses import replace

import numpy as np
import pandas as pd
import seaborn
import torch

import probebook as pb
from probebook.evaluation import intervals
from probebook_app.chapter import plots
from probebook_app.chapter.display import card, finding, require, say, show, table
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction, normalise)

# %% [markdown]
# We average over cells, each of which is one model's states on one data set. First we train three
# probes that read no label, to compare with: CCS from three seeds, [MD](md_loss.ipynb) with a
# $\lambda$ that it [sets for itself](no_labels.ipynb), and PCA of the displacements.

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
require(all(cell.labelled for cell in cells), "it needs labels, and some of the data has none")

seeds = range(seed, seed + 3)
ccs = pd.concat(
    pb.compare_cells(cells, {"CCS": pb.CCS()}, epochs=epochs, seed=s, arrays=True) for s in seeds
)
probes = {"MD": pb.MD("auto", solver=md_solver), "PCA": "PCA"}
others = pb.compare_cells(cells, probes, epochs=epochs, seed=seed, arrays=True)

# %% [markdown]
# ## Take the saturation away
#
# Let $\phi^+$ and $\phi^-$ be a pair's normalised states, and $\theta$ a unit direction. Along it,
# $\sigma_d^2$ is the mean square of the displacement $\phi^+ - \phi^-$. Likewise $\sigma_m^2$ is that of
# $\phi^+ + \phi^-$, which is twice the midpoint. We call $\sigma_m^2 / (\sigma_d^2 + \sigma_m^2)$ the
# **midpoints' share**. It is 0 if the two halves of each pair mirror each other, and ½ if they are
# unrelated. PCA seeks a large $\sigma_d^2$ alone, so it shows the share of a probe that ignores
# midpoints.
#
# The paper's section 3.2 considers CCS with weights of a fixed length $c$. A large midpoint pushes
# both halves into the same flat end of the sigmoid, where their outputs cannot differ. The paper
# concludes that CCS's trade-off between displacements and midpoints is "purely an artifact" of this
# saturation.
#
# If so, CCS should stop avoiding midpoints when we swap the sigmoid for its tangent at zero, a
# straight line that never saturates. We train both kinds, at three lengths and from three seeds.

# %%
OUTPUTS = {"sigmoid": torch.sigmoid, "straight line": lambda z: 0.5 + z / 4}
LENGTHS = [0.01, 0.1, 1.0]


def fixed_length_ccs(cell: pb.Cell) -> np.ndarray:
    """Train CCS's direction alone, and return it as (seeds, outputs, lengths, d)."""
    phi = torch.tensor(cell.normalisation(cell.X_train), dtype=torch.float32).flatten(0, 1)
    halves = torch.cat(phi.unbind(1)).T.contiguous()
    shape = (len(seeds), len(OUTPUTS), len(LENGTHS), phi.shape[-1])
    start = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    theta = torch.nn.functional.normalize(start, dim=-1).requires_grad_()
    optimiser = torch.optim.AdamW([theta], lr=0.01, fused=True)
    for _ in range(1 + epochs // 3):  # Fewer than usual, to save time.
        weights = torch.tensor(LENGTHS)[:, None] * torch.nn.functional.normalize(theta, dim=-1)
        both = zip(OUTPUTS.values(), (weights @ halves).unbind(1), strict=True)
        negative, positive = torch.stack([output(z) for output, z in both]).chunk(2, dim=-1)
        loss = (1 - negative - positive) ** 2 + torch.minimum(negative, positive) ** 2
        optimiser.zero_grad()
        loss.mean(-1).sum().backward()
        optimiser.step()
    return torch.nn.functional.normalize(theta, dim=-1).detach().numpy()


# %% [markdown]
# We measure the share on the test pairs, so that overfitting cannot lower it. The intervals come
# from resampling those pairs and the seeds together.


# %%
def midpoint_share(cell: pb.Cell, directions: np.ndarray) -> np.ndarray:
    """Return the share along each direction: on the test pairs, and then on their resamples."""
    negative, positive = np.inner(cell.normalisation(cell.X_test), directions).swapaxes(0, 2)
    m2 = ((positive + negative) ** 2).mean(0)  # For each pair, over its templates.
    d2 = ((positive - negative) ** 2).mean(0)
    resamples = intervals.resamples(len(m2), cell.data)
    counts = np.array([np.bincount(rows, minlength=len(m2)) for rows in resamples])
    return np.tensordot(m2, counts, (0, 1)) / np.tensordot(m2 + d2, counts, (0, 1))


def over_seeds(values: np.ndarray) -> np.ndarray:
    """Average over the first axis, the seeds, drawing them anew for each resample on the last."""
    drawn = np.random.default_rng(seed).integers(len(values), size=values.shape)
    resampled = np.take_along_axis(values, drawn, axis=0).mean(0)
    resampled[..., 0] = values[..., 0].mean(0)  # The estimate itself uses each seed once.
    return resampled


# %%
by_cell = [over_seeds(midpoint_share(cell, fixed_length_ccs(cell))) for cell in cells]
shares = np.mean(by_cell, axis=0)  # (outputs, lengths, resamples)

pca_directions = others.loc[others["method"] == "PCA", "directions"]
pca_by_cell = [
    midpoint_share(cell, one[0]) for cell, one in zip(cells, pca_directions, strict=True)
]
pca = np.mean(pca_by_cell, axis=0)

sigmoid, line = shares[:, LENGTHS.index(1.0)]
kept = intervals.Estimate.from_resamples((pca - line) / (pca - sigmoid))

# %% tags=["hide-input"]
curves = pd.DataFrame(
    [
        (output, length, *intervals.Estimate.from_resamples(draws))
        for output, of_output in zip(OUTPUTS, shares, strict=True)
        for length, draws in zip(LENGTHS, of_output, strict=True)
    ],
    columns=["output", "length", "share", "low", "high"],
)
with plots.styled():
    figure, (panel,) = plots.panels()
    seaborn.lineplot(
        curves,
        x="length",
        y="share",
        hue="output",
        style="output",
        markers=True,
        errorbar=None,
        ax=panel,
    )
    panel.axhline(pca[0], color=plots.GREY, linestyle=":", label="PCA, which ignores midpoints")
    plots.log_axis(panel, LENGTHS, "length c of the weights")
    panel.set(ylabel="midpoints' share", ylim=(0, None))
    panel.legend(loc="lower left")
show(
    "mechanism",
    curves,
    figure,
    caption="The further a line falls below PCA's, the more that probe avoids midpoints. Measured on "
    "the test pairs, and averaged over all the models and data sets.",
    alt="The midpoints' share against the length of the weights, for CCS with a sigmoid and with a "
    "straight line, beside a level line for PCA.",
)

# %% tags=["hide-input"]
finding(
    "midpoints-without-sigmoid",
    "Along PCA's direction the midpoints' share is {pca:.2f}. At c = 1, CCS has {sigmoid:.2f} with "
    "the sigmoid, and {line:.2f} with the straight line.",
    pca=intervals.Estimate.from_resamples(pca),
    sigmoid=intervals.Estimate.from_resamples(sigmoid),
    line=intervals.Estimate.from_resamples(line),
)
if intervals.Estimate.from_resamples(pca - sigmoid).low > 0:
    card(
        "saturation",
        "CCS avoids large midpoints only because the sigmoid saturates",
        paper="An argument, with no experiment.",
        quantity="The straight line's fall below PCA's share, divided by the sigmoid's,",
        ours=kept,
        below=0.5,
    )
else:
    say(
        "Here CCS does not clearly avoid midpoints even with the sigmoid, so there is nothing to explain."
    )

# %% [markdown] tags=["published"]
# The two lines nearly coincide, so the trade-off survives without saturation. It fades as the
# weights shorten, with or without the sigmoid.

# %% [markdown]
# The loss has its own reason to avoid midpoints. The straight line's outputs are
# $p^\pm = \frac12 + \frac c4 \theta^\top\phi^\pm$, so CCS's consistency term is exactly
#
# $$
# (1 - p^+ - p^-)^2 = \frac{c^2}{16}\left(\theta^\top(\phi^+ + \phi^-)\right)^2 .
# $$
#
# Its mean is $c^2\sigma_m^2 / 16$, which is MD's penalty on midpoints. It grows as $c^2$, while the
# confidence term's reward for large displacements starts out growing only as $c$. So the longer the
# weights, the more the penalty counts, and nothing has to saturate.
#
# ## Take the pairing away
#
# The paper's section 5 says that the paired data drives CCS's success, and that the loss is not
# essential. So we shuffle the positive halves among the training pairs. Every statement is still
# there, but the two halves of a pair no longer belong together. The test pairs stay whole. Each
# seed has its own shuffle.


# %%
def shuffled(cell: pb.Cell, seed: int) -> pb.Cell:
    """Give each training pair the positive half of another."""
    X, rows = cell.X.copy(), np.flatnonzero(cell.train)
    X[rows, :, 1] = X[np.random.default_rng(seed).permutation(rows), :, 1]
    return replace(cell, X=X)


probe = {"CCS, shuffled pairs": pb.CCS()}
unpaired = pd.concat(
    pb.compare_cells([shuffled(c, s) for c in cells], probe, epochs=epochs, seed=s, arrays=True)
    for s in seeds
)

# %% [markdown]
# If the data matters more than the loss, then shuffling should cost more accuracy than a poor choice
# of loss does. For that we take the gap in accuracy between the best and the worst of CCS, MD and
# PCA, in each cell. The best differs from cell to cell, so the mean gap can exceed the gaps between
# the table's averages.

# %%
accuracy = {}  # For each method, (cells, resamples).
for method, rows in pd.concat([ccs, others, unpaired]).groupby("method", sort=False):
    draws = np.stack(rows["resamples"].to_list())
    accuracy[method] = over_seeds(draws.reshape(-1, len(cells), draws.shape[1]))

shuffling = accuracy["CCS"] - accuracy["CCS, shuffled pairs"]
choice = np.ptp([accuracy[method] for method in ["CCS", *probes]], axis=0)
excess = shuffling - choice
by_cell = ccs[: len(cells)].assign(excess=excess[:, 0])
over_cells = pb.mean_over_cells(by_cell, column="excess").loc["CCS"]


# %% tags=["hide-input"]
def mean_of(draws: np.ndarray) -> intervals.Estimate:
    """Estimate the mean over the cells, from their resamples."""
    return intervals.Estimate.from_resamples(draws.mean(0))


table(
    "unpaired",
    pd.DataFrame(
        [(method, *mean_of(draws)) for method, draws in accuracy.items()],
        columns=["probe", "accuracy", "low", "high"],
    ),
    "Accuracy on whole test pairs, as max(a, 1 − a), averaged over all the models and data sets. "
    f"Chance is {np.mean([cell.chance for cell in cells]):.2f}, and the intervals are over test "
    "pairs and seeds.",
)

# %% tags=["hide-input"]
finding(
    "pairs-and-loss",
    "Shuffling costs CCS {shuffling:.3f} in accuracy. Choosing a cell's worst method in place of "
    "its best costs {choice:.3f}, on average.",
    shuffling=mean_of(shuffling),
    choice=mean_of(choice),
)
card(
    "pairs-over-loss",
    "The paired data matters more than the loss",
    paper="Several losses reach a similar accuracy. It does not try unpaired data.",
    quantity="The cost of shuffling minus the cost of the worst loss",
    ours=mean_of(excess),
    above=0,
)
if len(cells) > 1:
    finding(
        "pairs-and-loss-elsewhere",
        "With an interval that also treats the models and the data sets as samples, that difference "
        "is {excess:.2f}.",
        excess=over_cells,
    )

# %% [markdown] tags=["published"]
# CCS needs the pairs: without them it is no more accurate than a random direction is in [the
# comparison](comparison.ipynb). But the wrong choice of loss costs about as much.

# %% tags=["summary", "hide-input"]
finding(
    "mechanism",
    "Midpoints make up {pca:.0%} of the variance along PCA's direction. Along CCS's, with weights "
    "of a fixed length, they make up {sigmoid:.0%}, or {line:.0%} with no sigmoid. Shuffling the "
    "pairs costs CCS {shuffling.value:.2f} in accuracy. Choosing the worst of three losses in place "
    "of the best, for each model and data set, costs {choice.value:.2f}.",
    pca=pca[0],
    sigmoid=sigmoid[0],
    line=line[0],
    shuffling=mean_of(shuffling),
    choice=mean_of(choice),
)

# %% [markdown]
# ## Limits
#
# The first test's probes have a fixed length, no bias and a shorter training than ordinary CCS. We
# stop at $c = 1$, since the straight line's outputs run ever further outside 0 to 1. The
# test asks whether saturation is needed, and not whether it plays any part. In the second, probes
# trained on shuffled pairs still gain from the pairing at test time. The best and the worst loss
# are picked on the test pairs, so noise alone opens a gap between them, which counts against the
# paper.

# %% [markdown] tags=["published"]
# We chose the midpoints' share as the measure, and the first card's threshold, after seeing
# results. The second card turns on details: with one run of CCS on each shuffle in place of the
# best of ten, it favours the paper. We saw both, and kept the best of ten because CCS on whole
# pairs has that too.

# %% [markdown]
# **Try it.** Put 0.001 at the front of `LENGTHS`. The penalty on midpoints should then nearly
# vanish. How close to PCA's does the share come?
