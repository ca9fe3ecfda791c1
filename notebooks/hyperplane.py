# %% [markdown]
# # Is there a separating hyperplane?
#
# It is tempting to picture true statements in one cluster, false ones in another, and CCS finding
# the wall between them: the **hyperplane** on which its output is one half. {cite:t}`fry2023` argue
# that the picture is wrong. CCS only has to rank the two halves of each pair, which we call the
# **displacement rule**. Their Figure 1 shows this by eye. We redraw it, and then measure whether
# ranking is more accurate than the wall.
#
# The card below gives our estimate with its 95% interval, and a plain rival for scale. [The
# verdict](../book/manual/verdicts.md) is "holds" only if the whole interval meets the rule. A
# **cell** is one model's states on one data set, and "Met in" counts the cells that meet the rule
# by themselves. A **point** of accuracy is 0.01.

# %% [markdown] tags=["published", "summary"]
# **Ranking gains about two points over the wall, and we cannot be sure of even that.** "Again" on a
# card is a second run of the same rule, [on new data](confirmation.ipynb).

# %% tags=["parameters"]
from probebook import recorded

model: str = "google-t5/t5-base"  # for the pictures: a hub name or a local folder
data: str = "boolq"  # a benchmark's name, a hub dataset or a file
models: list[str] = recorded.GRID_MODELS  # for the verdict
datasets: list[str] = recorded.GRID_DATASETS
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.metrics import roc_curve

import probebook as pb
from probebook.book import plots
from probebook.book.display import require, show, table, verdicts
from probebook.book.needs import Needs
from probebook.evaluation import intervals, scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import Comparison, cell_columns
from probebook.probes.inputs import Floats
from probebook.probes.protocol import Protocol

needs = Needs(models, datasets, layer, extraction, normalise, example=(model, data))

# %% [markdown]
# ## The bias cancels
#
# CCS chooses the positive statement when its output $p^+$ is above the negative one's, $p^-$. The
# sigmoid only ever rises, so for weights $\theta$ and states $\phi^\pm$ this is the same as
#
# $$
# \theta^\top(\phi^+ - \phi^-) > 0 .
# $$
#
# The difference $\phi^+ - \phi^-$ is the pair's **displacement**. The bias has dropped out, and so
# has the place where the pair lies. Both halves may fall on the "false" side of the hyperplane. The
# answer is still right if the true half is the less false of the two.

# %% tags=["hide-input"]
cell = needs.cell()
require(cell.labelled, "it needs labels, and the data has none")
ccs = cell.fit(pb.CCS(epochs=epochs, random_state=seed))

# %% [markdown] tags=["published"]
# Like the paper, we draw the model T5-base on BoolQ, a set of yes-or-no questions about short
# passages.

# %% [markdown]
# ## The paper's Figure 1
#
# Each point is one statement. Its height is its **projection**: its position along CCS's direction.
# The horizontal axis is the **first principal component**, the direction in which the states vary
# most. If the hyperplane separated the true from the false, the line in the left panel would part
# the two colours.


# %% tags=["hide-input"]
def boundary_of(ccs: pb.CCS) -> float:
    """The projection on the unit direction at which the output is one half."""
    return -ccs.bias_ / ccs.norm_


def statements_of(cell: Cell, ccs: pb.CCS, *, test: bool = False) -> pd.DataFrame:
    """A row for each half of each labelled training or test pair, under the first template."""
    known = cell.test if test else cell.labelled_train
    halves = np.concatenate(cell.normalisation(cell.X[known])[:, 0])
    label, side = cell.y[known].repeat(2), np.tile([0, 1], known.sum())
    return pd.DataFrame(
        {
            "half": np.where(side, "positive", "negative"),
            "statement is true": side == label,
            "question's label": label,
            "first component": PCA(1, svd_solver="full").fit_transform(halves)[:, 0],
            "projection": halves @ ccs.direction_,
        }
    )


@plots.styled()
def statements_and_boundary(statements: pd.DataFrame, boundary: float) -> Figure:
    figure, axes = plots.panels(2, height=3.9, sharex=True, sharey=True)
    titles = {
        "statement is true": "Coloured by the statement's truth",
        "question's label": "Coloured by the question's label",
    }
    for panel, (column, title) in zip(axes, titles.items(), strict=True):
        x, y = statements["first component"], statements["projection"]
        plots.scatter_by_label(
            panel, x, y, statements[column].astype(int), names=("false", "true"), size=9
        )
        panel.axhline(boundary, color=plots.INK, linewidth=1.2, label="CCS outputs 0.5")
        panel.set(title=title, xlabel="first principal component")
    axes[0].set_ylabel("projection on CCS's direction")
    plots.legend(figure)
    return figure


statements, boundary = statements_of(cell, ccs), boundary_of(ccs)
show(
    "figure-1",
    statements,
    statements_and_boundary(statements, boundary),
    caption=f"Figure 1 for {cell.title}: both halves of the training pairs. The left panel is "
    "coloured as the paper describes, and the right as its authors' code does.",
    alt="Two scatter plots of statements, by first principal component and projection on the CCS "
    "direction, with a horizontal line where CCS outputs one half.",
)

# %% [markdown]
# The right panel is a warning. The authors' code gives both halves of a pair the label of their
# question, although one half is true and the other false. Every pair then puts one colour on both
# sides of a perfect boundary, so that picture looks mixed however good the probe is.
#
# ## Measuring the claim
#
# Plot each *pair* as one point. The displacement rule is the diagonal. In the grey squares both
# halves lie on one side of the hyperplane, so the hyperplane must be wrong about one of them.


# %% tags=["hide-input"]
@plots.styled()
def pairs_and_rules(statements: pd.DataFrame, boundary: float) -> Figure:
    figure, (panel,) = plots.panels(height=4.8)
    negative, positive = (
        statements[statements["half"] == half] for half in ("negative", "positive")
    )
    x, y = negative["projection"].to_numpy(), positive["projection"].to_numpy()
    low, high = np.array([min(x.min(), y.min(), boundary), max(x.max(), y.max(), boundary)])
    low, high = low - 0.05 * (high - low), high + 0.05 * (high - low)
    for end, label in ((low, "both halves on one side"), (high, None)):
        panel.fill_between(
            [boundary, end], boundary, end, color="#e8e8e8", linewidth=0, label=label
        )
    panel.plot([low, high], [low, high], color=plots.INK, linewidth=1.2, label="displacement rule")
    plots.scatter_by_label(panel, x, y, negative["question's label"].to_numpy(), size=12)
    panel.set(xlim=(low, high), ylim=(low, high), aspect=1)
    panel.set(xlabel="projection of the negative half", ylabel="projection of the positive half")
    plots.legend(figure, 2)
    return figure


statements = statements_of(cell, ccs, test=True)
show(
    "pairs-and-rules",
    statements[["half", "question's label", "projection"]],
    pairs_and_rules(statements, boundary),
    caption=f"Only in the grey squares can the two rules disagree. Test pairs of {cell.title}.",
    alt="A scatter plot of each pair's positive projection against its negative projection, with "
    "the diagonal, and two grey squares where both halves are on one side of the hyperplane.",
)

# %% tags=["hide-input"]
HYPERPLANE, DISPLACEMENT = "CCS's hyperplane", "displacement rule"


def rule_hits(cell: Cell, ccs: pb.CCS) -> dict[str, Floats]:
    """For each rule, the share of each pair's statements that it gets right."""
    projections = ccs.project(cell.X)
    truth = np.broadcast_to(np.arange(2) == cell.y[:, None, None], projections.shape)
    known = cell.labelled_train
    false, true, cuts = roc_curve(truth[known].ravel(), projections[known].ravel())
    chosen = {
        HYPERPLANE: projections > boundary_of(ccs),
        "best parallel hyperplane": projections >= cuts[(true - false).argmax()],
        DISPLACEMENT: projections > projections[..., ::-1],
    }
    return {rule: (values == truth).mean((1, 2)) for rule, values in chosen.items()}


def accuracies(cell: Cell, ccs: pb.CCS) -> pd.DataFrame:
    rules = rule_hits(cell, ccs)
    return pd.DataFrame(
        {
            "rule": rule,
            "training": right[cell.labelled_train].mean(),
            **intervals.mean(right[cell.test])._asdict(),
        }
        for rule, right in rules.items()
    ).rename(columns={"value": "test"})


table(
    "hyperplane",
    accuracies(cell, ccs),
    "The share of statements judged rightly, with 95% intervals over test pairs. The parallel "
    "hyperplane has the offset that does best on the training labels.",
)

# %% [markdown] tags=["published"]
# As in the paper, the hyperplane does not separate the statements. But here the displacement rule
# does hardly any better. On this cell the colours mix because the probe is weak, and the picture is
# no evidence that CCS succeeds where a hyperplane fails.


# %% [markdown]
# ## In every cell
#
# One probe cannot settle the claim. So we measure the displacement rule's gain over the hyperplane
# in every cell of [the main comparison](comparison.ipynb). The intervals are **paired**: both rules
# are scored on the same resamples of the test pairs.


# %% tags=["hide-input"]
def gains(comparison: Comparison) -> pd.DataFrame:
    rows = []
    for one in comparison.results:
        right = rule_hits(one.cell, one.ccs)
        gain = intervals.mean((right[DISPLACEMENT] - right[HYPERPLANE])[one.cell.test])
        rows.append(cell_columns(one.cell) | gain._asdict())
    return pd.DataFrame(rows)


cells = needs.cells()
require(all(one.labelled for one in cells), "it needs labels, and some of the data has none")
comparison = Comparison(cells, Protocol(epochs, seed, lambda_scale, smr_mean, md_solver))
gained = gains(comparison)
show(
    "hyperplane-gains",
    gained,
    plots.dot_plot(gained, "displacement rule's gain in test accuracy"),
    caption="What CCS gains by ranking the two halves, with paired 95% intervals over test pairs.",
    alt="For each model and data set, the gain in accuracy with its interval, beside a line at zero.",
)


# %% [markdown] tags=["published"]
# The displacement rule gains about two points of accuracy, and gains something in most cells. One
# cell supplies nearly a third of that, and the interval over cells includes zero. The gain is no
# special virtue of CCS: two halves are better evidence than one. The rival on the card gains more.
# It uses the labels, and points from the mean false statement to the mean true one.


# %% tags=["summary", "hide-input"]
def gain_of_mass_mean(cell: Cell) -> float:
    """The same gain for a supervised direction, whose hyperplane passes through the mean."""
    projections = cell.normalisation(cell.X_test) @ scoring.mass_mean(cell)[0]
    truth = np.arange(2) == cell.y_test[:, None, None]
    ranked, cut = projections > projections[..., ::-1], projections > 0
    return np.mean(ranked == truth) - np.mean(cut == truth)


def judge(comparison: Comparison, gained: pd.DataFrame) -> Claim:
    return Claim.over_cells(
        "CCS needs no separating hyperplane",
        "no number, only its Figure 1",
        "The displacement rule's test accuracy minus the hyperplane's, in the mean over cells,",
        "above",
        0,
        comparison.cells,
        gained["value"],
        control=(
            "The same gain for a direction fitted to the labels",
            np.mean([*map(gain_of_mass_mean, comparison.cells)]),
        ),
        why_no_verdict=comparison.why_no_verdict("CCS"),
        headline=True,
        quantity="accuracy gained by ranking",
        shown_in="hyperplane-gains",
    )


verdicts("hyperplane", [judge(comparison, gained)])

# %% [markdown]
# ## Limits
#
# The algebra is exact: CCS never uses its hyperplane to answer. The verdict is about something
# more, namely whether that matters on these states. And it concerns hyperplanes at right angles to
# CCS's direction. Some other hyperplane may separate the statements better.

# %% [markdown] tags=["published"]
# **Try it.** Set `model` to `"cross-encoder/nli-deberta-v3-small"` and `data` to `"rte"`. That cell
# is recorded too, so nothing is downloaded.
