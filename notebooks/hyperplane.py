# %% [markdown]
# # Is there a separating hyperplane?
#
# It is tempting to picture true statements in one cluster, false ones in another, and
# [CCS](contrast_pairs.ipynb) finding the wall between them. That wall would be the **hyperplane**: the
# flat boundary on which the probe's logit is 0, and its output 0.5. {cite:t}`fry2023` argue that CCS
# needs no such wall, since it only has to **rank** the two halves of each pair. Are they right, and
# how much does it matter?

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
from probebook_app.chapter import pair_lines, plots
from probebook_app.chapter.display import card, finding, require, show
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction, normalise, example=(model, data))

# %% [markdown]
# ## Two ways to read one probe
#
# Suppose that a pair's true half has the logit −1, and its false half −3. The hyperplane judges each
# statement alone. Both are below 0, so it calls both false, and gets one of the two right. Ranking
# calls the higher one true and the other false, and gets both right.
#
# Ranking is what CCS does. It picks the positive half when $\tfrac12(p^+ + 1 - p^-)$ is above 0.5,
# which is when the outputs have $p^+ > p^-$. The sigmoid only ever rises, so that is when
# $\theta^\top\phi^+ + b > \theta^\top\phi^- + b$. Cancel the bias, and you have {eq}`hyperplane-rank`.
#
# The two rules agree on a pair that straddles the hyperplane. If both halves lie on the same side of
# it, the hyperplane gets just one right. So ranking's **gain**, its accuracy minus the hyperplane's, is
#
# $$
# \text{gain} = s \left(a - \tfrac12\right) ,
# $$ (hyperplane-gain)
#
# where $s$ is the share of pairs that lie wholly on one side, and $a$ is ranking's accuracy on those.
#
# ## The experiment
#
# A **cell** is one model's states on one data set. A model's encoder and decoder count as two models.
# We load a grid of cells, and one more example for the paper's Figure 1.

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
example = pb.load_cells(model, data, layer=layer, **extraction)[-1].normalised_by(normalise)
require(all(cell.labelled for cell in [example, *cells]), "it needs labels, and the data has none")

# %% [markdown] tags=["published"]
# > **In the published run:** the grid has four models and the paper's five data sets.
# >
# > | Data set | A pair asks |
# > |---|---|
# > | IMDB | whether a film review is positive |
# > | Amazon | whether a product review is positive |
# > | BoolQ | a yes-or-no question about a short passage |
# > | AG News | which of two topics a news item has |
# > | RTE | whether one sentence follows from another |
# >
# > GPT-Neo, which only continues text, is of a family that the paper uses. The others are small
# > stand-ins for its models: flan-t5-base's encoder and decoder, and DeBERTa, an encoder trained to
# > judge whether one sentence follows from another.

# %% [markdown]
# We train CCS on each cell from three seeds. As in the paper, each seed keeps the best of ten random
# starts.


# %%
def train(cells: list[pb.Cell]) -> list[np.ndarray]:
    """Return each cell's logits, as (seeds, pairs, templates, halves)."""
    ccs, seeds = {"CCS": pb.CCS()}, range(seed, seed + 3)
    fits = pb.compare_cells(cells, ccs, epochs=epochs, seed=seeds, arrays=True)
    probes = fits["probe"].to_numpy().reshape(len(cells), len(seeds))
    return [np.stack([one.logits(cell.X) for one in probes[k]]) for k, cell in enumerate(cells)]


*grid_logits, example_logits = train([*cells, example])

# %% [markdown]
# Then we score the test statements by each rule. `pb.intervals` turns a score into **draws**: its own
# value, and then its values when the test pairs and the seeds are drawn again. Draws can be subtracted
# and averaged like the scores, and their spread gives a 95% interval.


# %%
def score(cell: pb.Cell, logits: np.ndarray) -> pd.DataFrame:
    """Return a column of draws for each share of the test statements."""
    own, label = logits[:, cell.test], cell.y_test[:, None, None]
    other, truth = own[..., ::-1], label == [0, 1]  # `other` is the pair's other half.
    flags = {
        "hyperplane": (own > 0) == truth,
        "ranking": (own > other) == truth,
        "one side": (own > 0) == (other > 0),
        "by label": (own > 0) == label,  # For the paper's Figure 1, below.
    }
    by_pair = np.stack(list(flags.values()), axis=1).mean(axis=(3, 4))
    draws = pb.intervals.over_seeds(pb.intervals.resample(by_pair, cell.data), cell.title)
    return pd.DataFrame(draws.T, columns=list(flags)).eval("gain = ranking - hyperplane")


estimate = pb.intervals.Estimate.from_resamples
scores = list(map(score, cells, grid_logits))
mean = sum(scores) / len(scores)
gains = pd.DataFrame(estimate(one["gain"]) for one in scores)

# %% tags=["summary", "hide-input"]
most = gains["value"].argmax()
pictured, heights = cells[most], grid_logits[most][0]
pairs = pair_lines.halves(pictured, np.stack([heights, heights], axis=-1), 25)
pairs["x"] = pairs.groupby("pair")["y"].mean().rank(method="first").to_numpy().repeat(2)
ends = pairs.pivot(index="x", columns="truth", values="y")
one_side = ends[ends[0] * ends[1] > 0]
rescued = one_side[one_side[1] > one_side[0]]
with plots.styled():
    figure, (panel,) = plots.panels(height=4)
    pair_lines.draw(panel, pairs, size=45)
    panel.axhline(0, color=plots.INK, linewidth=1.2, label="the hyperplane")
    if len(rescued):
        # The plainest such pair is long, and far from the hyperplane.
        place = np.minimum(rescued[1] - rescued[0], rescued.abs().min(axis=1)).idxmax()
        pair = rescued.loc[place]
        panel.plot([place, place], pair, color=plots.GREEN, linewidth=11, alpha=0.3, zorder=1)
        is_above = pair[1] > 0
        panel.annotate(
            f"The hyperplane calls both halves {'true' if is_above else 'false'}.\n"
            "Ranking still picks the right one.",
            (place, pair.mean()),
            (0.03, 0.87) if is_above else (0.97, 0.04),
            textcoords="axes fraction",
            ha="left" if is_above else "right",
            arrowprops={"arrowstyle": "->", "color": plots.GREEN, "shrinkB": 7},
        )
    panel.set(xlabel="pairs, in the order of their midpoints", xticks=[], ylabel="logit θᵀφ + b")
    plots.legend(figure)
show(
    "one-side",
    pairs.rename(columns={"x": "place", "y": "logit"}),
    figure,
    caption="Ranking is right whenever the dot is above the cross. The hyperplane also needs the two "
    f"on opposite sides of it. CCS on the first {len(ends)} test pairs of {pictured.title}: of the "
    "models and data sets here, the case in which ranking gains most.",
    alt="Pairs drawn as vertical lines between the logits of their false and true halves, over a "
    "horizontal line at zero.",
)

# %% [markdown] tags=["summary"]
# **The rule to remember.** With weights $\theta$ and a pair's normalised states $\phi^\pm$, CCS picks
# the positive half when
#
# $$
# \theta^\top(\phi^+ - \phi^-) > 0 .
# $$ (hyperplane-rank)
#
# Only the **displacement** $\phi^+ - \phi^-$ counts. Neither the bias $b$ nor the pair's **midpoint**
# appears, so a pair can slide anywhere and keep its answer.

# %% [markdown]
# ## What ranking gains

# %% tags=["hide-input"]
gains = gains.assign(
    model=[cell.model_title for cell in cells], dataset=[cell.data_title for cell in cells]
)
measure = "ranking's accuracy minus the hyperplane's"
show(
    "hyperplane-gains",
    gains[["model", "dataset", "value", "low", "high"]],
    plots.dot_plot(
        gains.rename(columns={"value": measure}), measure, ["model", "dataset"], level=0
    ),
    caption="Ranking beats the hyperplane where a dot lies right of the line. CCS on each cell's "
    "test pairs, with 95% intervals over seeds and pairs.",
    alt="For each model and data set, the gain in accuracy with its interval, beside a line at zero.",
)
share, gain = mean.loc[0, ["one side", "gain"]]
if share > 0:
    finding(
        "one-side",
        "On average, {share:.0%} of the test pairs lie on one side of the hyperplane. Ranking gets "
        "{right:.0%} of those right, where the hyperplane gets half of their statements.",
        share=share,
        right=0.5 + gain / share,
    )
card(
    "hyperplane",
    "CCS needs no separating hyperplane",
    paper="The algebra above and its Figure 1, with no number.",
    quantity="Ranking's mean gain in accuracy over the hyperplane",
    ours=estimate(mean["gain"]),
    above=0,
)

# %% [markdown]
# That box is a **card**. It says whether we see a claim of the paper *in these cells*, by the interval
# over their test pairs and seeds. Whether the claim would hold for other models and data sets is a
# second question. `pb.mean_over_cells` answers it with an **interval over cells**, which allows for
# the luck of choosing these ones.
#
# We also ask whether the gain is special to CCS. **Mass-mean** is a plain probe that uses labels: it
# points from the mean false statement to the mean true one.


# %%
def mass_mean_gain(cell: pb.Cell) -> float:
    along = cell.normalisation(cell.X) @ cell.fit(pb.MassMean()).direction_
    return score(cell, along[None]).loc[0, "gain"]


of_ccs = gains.rename(columns={"dataset": "data"}).assign(method="CCS")
of_mass_mean = of_ccs.assign(method="mass-mean", value=[mass_mean_gain(cell) for cell in cells])
over_cells = pb.mean_over_cells(pd.concat([of_ccs, of_mass_mean]), column="value")

# %% tags=["hide-input"]
finding(
    "gain-over-cells",
    "Over cells, CCS's gain is {ccs:.3f}. Mass-mean's is {mass_mean:.3f}.",
    ccs=over_cells.loc["CCS"],
    mass_mean=over_cells.loc["mass-mean"],
    low=over_cells.loc["CCS", "low"],
    high=over_cells.loc["CCS", "high"],
)

# %% [markdown] tags=["published"]
# > **In the published run:** the gain is clear in these cells, but small, and three cells supply most of
# > it. The interval over cells includes 0, so the card would read "undecided" by that one. We chose which
# > interval decides a card after seeing both. Nor is the gain a special virtue of CCS: two halves are
# > better evidence than one, and mass-mean gains more from them.

# %% tags=["summary", "hide-input"]
sentence = (
    "On average over the models and data sets here, ranking has an accuracy of **{ranking:.3f}** and "
    "the hyperplane **{hyperplane:.3f}**."
)
if over_cells["low"].notna().all():
    sentence += (
        " With a 95% interval that allows for other models and data sets, the gain is "
        "{over_cells:.3f}."
    )
finding(
    "ranking",
    sentence,
    ranking=mean.loc[0, "ranking"],
    hyperplane=mean.loc[0, "hyperplane"],
    gain=estimate(mean["gain"]),
    over_cells=over_cells.loc["CCS"],
)

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** the paper is right that CCS needs no hyperplane, but in most of our tests
# > that matters little. Its Figure 1 cannot settle the question: the authors' code colours it so that
# > even a perfect probe would look mixed.

# %% [markdown]
# ## The paper's Figure 1, coloured in two ways
#
# The paper's evidence is a picture of true and false statements, mixed on both sides of the
# hyperplane. Each point is one statement, and its height is its logit. The horizontal axis only spreads
# the points out: it is the direction in which the states vary most, their **first principal
# component**.
#
# The caption says that each statement is coloured by its truth. But the authors' published code gives
# both halves the colour of the pair's label, although one half is true and the other false. A perfect
# probe puts one half of every pair above the line and the other below. So each colour ends up half
# above and half below, and even a perfect probe looks mixed. We draw both colourings, for the example
# and for the grid's first cell.


# %% tags=["hide-input"]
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


COLOURINGS = {"truth": "by the statement's truth", "label": "by the pair's label"}
MARKS = {
    "truth": [("false statement", plots.BLUE, "x"), ("true statement", plots.ORANGE, "o")],
    "label": [("pair's label is 0", plots.GREEN, "+"), ("pair's label is 1", plots.PURPLE, "s")],
}
points = statements(example, example_logits)
if cells[0].title != example.title:
    points = pd.concat([points, statements(cells[0], grid_logits[0])])
titles = points["cell"].unique()
with plots.styled():
    figure, axes = plots.panels(2, len(titles), height=0.8 + 2.9 * len(titles), sharey="row")
    for row, title in zip(np.reshape(axes, (-1, 2)), titles, strict=True):
        for panel, (column, words) in zip(row, COLOURINGS.items(), strict=True):
            for value, part in points[points["cell"] == title].groupby(column):
                name, colour, marker = MARKS[column][value]
                style = {"marker": marker, "alpha": 0.65, "linewidths": 0.8, "zorder": 3 - value}
                panel.scatter(part["component"], part["logit"], 12, colour, label=name, **style)
            panel.axhline(0, color=plots.INK, linewidth=1.2, zorder=4)
            panel.set(title=f"{title},\n{words}", xlabel="first principal component")
        row[0].set_ylabel("logit")
    plots.legend(figure, 2)
show(
    "figure-1",
    points,
    figure,
    caption="The paper's Figure 1, redrawn. Colouring by the pair's label hides whatever the probe "
    "separates. The same training statements are shown twice: coloured by truth, as the paper "
    "describes, and by the pair's label, as its authors' code does. The black line is the hyperplane.",
    alt="Scatter plots of statements, by first principal component and logit, with a horizontal "
    "line at the logit zero. Some are coloured by truth, and the others by the pair's label.",
)

# %% tags=["hide-input"]
finding(
    "colouring",
    "For {cell}, a share of {by_truth:.2f} of the test statements lie on their colour's side of the "
    "line when they are coloured by truth. Coloured by the pair's label, with the same probe, the "
    "share is {by_label:.2f}.",
    cell=cells[0].title,
    by_truth=estimate(scores[0]["hyperplane"]),
    by_label=estimate(scores[0]["by label"]),
)
example_scores = score(example, example_logits)
finding(
    "figure-1-cell",
    "For {cell}, the hyperplane's accuracy is {hyperplane:.2f}, and that of ranking is "
    "{ranking:.2f}. Chance is {chance:.2f}.",
    chance=example.chance,
    cell=example.title,
    hyperplane=estimate(example_scores["hyperplane"]),
    ranking=estimate(example_scores["ranking"]),
)

# %% [markdown] tags=["published"]
# > **In the published run:** we chose the IMDB cell knowing that CCS is accurate there. Its hyperplane
# > separates the statements well, and the code's colouring hides that. T5-base on BoolQ is the paper's
# > own example. There the colours mix either way, but ranking does hardly better. That probe is simply
# > weak, so our redrawing is no evidence that CCS succeeds where a hyperplane fails.

# %% [markdown]
# ## Limits
#
# We tested only CCS's own hyperplane, and some other may separate the statements better. The
# paper's printed figure may have come from another version of the code than
# [the one that we read](differences.ipynb).
#
# The midpoints play no part in CCS's answers, but they do in its training. That leads to [the
# Midpoint-Displacement loss](md_loss.ipynb).
#
# ## Exercise
#
# Perhaps the hyperplane is only in the wrong place. In the opening picture's cell, slide it up and
# down by changing the bias. Does any position catch up with ranking, even if the test labels choose it?

# %% tags=["solution"]
own = grid_logits[most][0, pictured.test]  # The first seed's.
truth = pictured.y_test[:, None, None] == [0, 1]
positions = np.quantile(own, np.linspace(0, 1, 201))
best = max(((own > position) == truth).mean() for position in [0, *positions])
print(f"The hyperplane as trained: {((own > 0) == truth).mean():.2f}")
print(f"At its best position: {best:.2f}")
print(f"Ranking: {((own > own[..., ::-1]) == truth).mean():.2f}")
