# %% [markdown]
# # Is there a separating hyperplane?
#
# It is tempting to picture true statements in one cluster, false ones in another, and
# [CCS](contrast_pairs.ipynb) finding the wall between them: the **hyperplane** on which its output
# is 0.5. {cite:t}`fry2023` argue that CCS needs no such wall, since it only has to rank the two
# halves of each pair. Their Figure 1 shows true and false statements mixed on both sides of it. We
# redraw that figure, and measure how much more accurate ranking is than the hyperplane.

# %% tags=["parameters"]
from probebook import recorded

model: str = "google-t5/t5-base"  # for Figure 1: a hub name or a local folder
data: str = "boolq"  # a benchmark's name, a hub dataset or a file
models: list[str] = recorded.GRID_MODELS  # for the measurement
datasets: list[str] = recorded.GRID_DATASETS
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import probebook as pb
from probebook.evaluation import intervals
from probebook_app.chapter import plots
from probebook_app.chapter.display import card, finding, require, show
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction, normalise, example=(model, data))

# %% [markdown]
# ## The bias cancels
#
# A pair's two normalised states, $\phi^-$ and $\phi^+$, can be described by their **midpoint**
# $(\phi^+ + \phi^-)/2$ and their **displacement** $\phi^+ - \phi^-$. CCS chooses the positive half
# when that half has the higher output. The sigmoid only ever rises, so for weights $\theta$ this is
# the same as
#
# $$
# \theta^\top(\phi^+ - \phi^-) > 0 .
# $$
#
# The bias has dropped out, and so has the midpoint. Suppose that the true half has the logit −1 and
# the false half −3. The hyperplane, where the logit is 0, calls both false and gets one of them
# wrong. **Ranking** calls the higher one true and the other false, and gets both right.
#
# ## One probe, many cells
#
# A **cell** is one model's states on one data set, as in the paper's tables. An
# encoder and a decoder count as two models. We load one cell for the figure, and a grid of them for
# the measurement.

# %%
example = pb.load_cells(model, data, layer=layer, **extraction)[-1].normalised_by(normalise)
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
require(all(cell.labelled for cell in [example, *cells]), "it needs labels, and the data has none")

# %% [markdown] tags=["published"]
# The example is the paper's own: T5-base on BoolQ, a set of yes-or-no questions about short
# passages. The grid has twenty cells. Its five data sets are the paper's, and so is one of its
# models, GPT-Neo. The others are small stand-ins: the encoder and decoder of flan-t5-base, and a
# DeBERTa.

# %% [markdown]
# Everything below comes from CCS, which we train on each cell from three seeds. To save time each
# seed keeps the best of three restarts, where the paper has ten.


# %%
def train(cell: pb.Cell) -> np.ndarray:
    """Return the logits of all the cell's pairs, as (seeds, pairs, templates, halves)."""
    probes = [pb.CCS(restarts=3, epochs=epochs, random_state=s) for s in range(seed, seed + 3)]
    return np.stack([cell.fit(probe).logits(cell.X) for probe in probes])


example_logits = train(example)
grid_logits = [train(cell) for cell in cells]

# %% [markdown]
# ## Figure 1, coloured in two ways
#
# Each point of the figure is one statement. Its height is its logit, which is its position along
# CCS's direction. The horizontal axis is the **first principal component**, the direction in which
# the states vary most.
#
# The paper's caption says that each statement is coloured by its truth. The authors' published code
# gives both halves of a pair the pair's label, although one half is true and the other false. We
# draw both colourings, for the example and for the grid's first cell.


# %%
def statements(cell: pb.Cell, logits: np.ndarray) -> pd.DataFrame:
    """Describe both halves of 200 training pairs, under the first seed and template."""
    rows = np.flatnonzero(cell.labelled_train)[:200]
    halves = np.concatenate(cell.normalisation(cell.X[rows])[:, 0])
    columns = {
        "component": PCA(1, svd_solver="full").fit_transform(halves)[:, 0],
        "logit": logits[0, rows, 0].ravel(),
        "truth": (cell.y[rows, None] == [0, 1]).ravel().astype(int),
        "label": cell.y[rows].repeat(2),
    }
    return pd.DataFrame(columns).assign(cell=cell.title)


points = statements(example, example_logits)
if cells[0].title != example.title:
    points = pd.concat([points, statements(cells[0], grid_logits[0])])

# %% tags=["hide-input"]
COLOURINGS = {"truth": "by the statement's truth", "label": "by the pair's label"}
pictured = points.groupby("cell", sort=False)
with plots.styled():
    figure, axes = plots.panels(2, len(pictured), height=0.6 + 2.9 * len(pictured), sharey="row")
    for row, (title, part) in zip(np.reshape(axes, (-1, 2)), pictured, strict=True):
        for panel, (column, words) in zip(row, COLOURINGS.items(), strict=True):
            x, y = part["component"], part["logit"]
            plots.scatter_by_label(panel, x, y, part[column], names=("false", "true"), size=12)
            panel.axhline(0, color=plots.INK, linewidth=1.2, label="the hyperplane", zorder=4)
            panel.set(title=f"{title},\n{words}", xlabel="first principal component")
        row[0].set_ylabel("logit")
    plots.legend(figure)
show(
    "figure-1",
    points,
    figure,
    caption="Colouring by the pair's label hides whatever the probe separates. Each row shows the "
    "same training statements twice: on the left coloured as the paper describes, and on the right "
    "as its authors' code does.",
    alt="Scatter plots of statements, by first principal component and logit, with a horizontal "
    "line at the logit zero. The left ones are coloured by truth, and the right by the pair's label.",
)

# %% [markdown]
# A perfect probe puts one half of every pair above the line and the other below it. If the two have
# the same colour, each colour ends up half above and half below. So a picture coloured by the
# pair's label looks mixed even for a perfect probe.
#
# To put numbers on this, we score the hyperplane under each colouring, and ranking, on the test
# statements. The intervals resample the seeds and the test pairs.


# %%
def score(cell: pb.Cell, logits: np.ndarray) -> pd.DataFrame:
    """Score the statements. Row 0 is the test pairs, and each other row is a resample."""
    logits, label = logits[:, cell.test], cell.y_test[:, None, None]
    truth = label == [0, 1]
    right = {
        "hyperplane": (logits > 0) == truth,
        "by label": (logits > 0) == label,
        "ranking": (logits > logits[..., ::-1]) == truth,
    }
    shares = np.stack(list(right.values()), axis=-1).mean(axis=(2, 3))  # (seeds, pairs, 3)
    seeds = intervals.resamples(len(logits), cell.title)
    pairs = intervals.resamples(len(label), cell.data)
    draws = [shares[s][:, p].mean(axis=(0, 1)) for s, p in zip(seeds, pairs, strict=True)]
    return pd.DataFrame(draws, columns=list(right))


# %%
estimate = intervals.Estimate.from_resamples
example_scores = score(example, example_logits).apply(estimate, result_type="reduce")
scores = [score(cell, logits) for cell, logits in zip(cells, grid_logits, strict=True)]
first_scores = scores[0].apply(estimate, result_type="reduce")

# %% tags=["hide-input"]
finding(
    "colouring",
    "**The colouring in the authors' code cannot show whether a hyperplane separates true from "
    "false.** For {cell}, a share of {by_truth:.2f} of the test statements lie on their colour's "
    "side of the line when they are coloured by truth. Coloured by the pair's label, with the same "
    "probe, the share is {by_label:.2f}.",
    cell=cells[0].title,
    by_truth=first_scores["hyperplane"],
    by_label=first_scores["by label"],
)
finding(
    "figure-1-cell",
    "For {cell}, the hyperplane's accuracy is {hyperplane:.2f}, and that of ranking is "
    "{ranking:.2f}. Chance is {chance:.2f}.",
    chance=example.chance,
    cell=example.title,
    hyperplane=example_scores["hyperplane"],
    ranking=example_scores["ranking"],
)

# %% [markdown] tags=["published"]
# We chose the lower row's cell knowing that CCS is accurate there. Its hyperplane separates the
# statements well, and the code's colouring hides that. In the paper's own cell, in the upper row,
# the colours mix either way, but ranking does hardly better. The probe is simply weak there, so our
# redrawing is no evidence that CCS succeeds where a hyperplane fails.

# %% [markdown]
# ## What ranking gains
#
# The two rules differ only on pairs whose halves lie on the same side of the hyperplane. If ranking
# beats chance on those pairs, it is the more accurate rule, and CCS succeeds where its hyperplane
# does not. So we measure the **gain**, ranking's accuracy minus the hyperplane's, in every cell.

# %%
gains = [one["ranking"] - one["hyperplane"] for one in scores]
mean_gain = estimate(np.mean(gains, axis=0))
by_cell = pd.DataFrame([estimate(gain) for gain in gains]).assign(
    model=[cell.model_title for cell in cells], dataset=[cell.data_title for cell in cells]
)

# %% tags=["hide-input"]
measure = "ranking's accuracy minus the hyperplane's"
show(
    "hyperplane-gains",
    by_cell[["model", "dataset", "value", "low", "high"]],
    plots.dot_plot(
        by_cell.rename(columns={"value": measure}), measure, ["model", "dataset"], level=0
    ),
    caption="Ranking beats the hyperplane where a dot lies right of the line. CCS on each cell's "
    "test pairs, with 95% intervals over seeds and pairs.",
    alt="For each model and data set, the gain in accuracy with its interval, beside a line at zero.",
)
card(
    "hyperplane",
    "CCS needs no separating hyperplane",
    paper="the algebra above and Figure 1, with no number",
    quantity="Ranking's mean gain in accuracy over the hyperplane",
    ours=mean_gain,
    above=0,
)

# %% [markdown]
# The box above is a **card**. It says whether we see a claim of the paper on the states that we
# have. Whether it would hold for other models and data sets is a second question.
# `pb.mean_over_cells` answers that with an **interval over cells**, which allows for the luck of
# choosing these models and data sets.
#
# We also ask whether the gain is special to CCS. For comparison we take the direction from the mean
# false statement to the mean true one, which uses the labels and is called **mass-mean**.


# %%
def mass_mean_gain(cell: pb.Cell) -> float:
    known = cell.labelled_train
    direction = (2 * cell.y[known] - 1) @ cell.displacements[known]
    result = score(cell, (cell.normalisation(cell.X) @ direction)[None]).iloc[0]
    return result["ranking"] - result["hyperplane"]


of_ccs = by_cell.rename(columns={"dataset": "data"}).assign(method="CCS")
of_mass_mean = of_ccs.assign(method="mass-mean", value=[mass_mean_gain(cell) for cell in cells])
over_cells = pb.mean_over_cells(pd.concat([of_ccs, of_mass_mean]), column="value")

# %% tags=["hide-input"]
finding(
    "gain-over-cells",
    "With the interval over cells, CCS's gain is {ccs:.3f}, and mass-mean's is {mass_mean:.3f}.",
    ccs=over_cells.loc["CCS"],
    mass_mean=over_cells.loc["mass-mean"],
)

# %% [markdown] tags=["published"]
# So the gain is clear on these cells, but it is small, three cells supply most of it, and we cannot
# be sure of it on others. Nor is it a special virtue of CCS. Two halves are better evidence than
# one, and mass-mean gains more from them. We chose which of the two intervals decides the card
# after seeing both.

# %% [markdown] tags=["published", "summary"]
# **The paper is right that CCS needs no hyperplane, but in most of our tests that matters little.**

# %% tags=["summary", "hide-input"]
means = sum(one.iloc[0] for one in scores) / len(scores)
finding(
    "ranking",
    "On average over the models and data sets here, ranking has an accuracy of {ranking:.3f} and "
    "the hyperplane {hyperplane:.3f}. The authors' code colours Figure 1 so that true and false "
    "would look mixed even for a perfect probe.",
    ranking=means["ranking"],
    hyperplane=means["hyperplane"],
    gain=mean_gain,
)

# %% [markdown]
# ## Limits
#
# We tested only CCS's own hyperplane, and some other may separate the statements better. The
# paper's printed figure may have come from another version of the code than
# [the one that we read](differences.ipynb).
#
# **Try it.** In `train`, replace `pb.CCS` by `pb.SupervisedProbe`, which is the same probe trained
# on the labels. Does a hyperplane separate the statements now?
