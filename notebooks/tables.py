# %% [markdown]
# # The tables, cell by cell
#
# [The comparison](comparison.ipynb) defines the methods, and averages over data sets. This page is for
# looking things up: it has Tables 3 to 14 of {cite:t}`fry2023`, with an entry for each model and data
# set.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
methods: list[str] = []  # your own, each as "FILE.py:NAME"
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from collections.abc import Sequence

import pandas as pd
import seaborn
import torch
from matplotlib.figure import Figure

from probebook.book import plots
from probebook.book.display import paper_table, say, show, table
from probebook.book.needs import Needs
from probebook.evaluation import tables
from probebook.evaluation.cells import Cell
from probebook.evaluation.comparison import Comparison
from probebook.probes import losses
from probebook.probes.protocol import Protocol
from probebook.probes.training import Trainer

needs = Needs(models, datasets, layer, extraction, normalise, methods)

# %% tags=["hide-input"]
cells = needs.cells()
comparison = Comparison(
    cells, Protocol(epochs, seed, lambda_scale, smr_mean, md_solver), needs.methods
)

# %% [markdown] tags=["published"]
# Our models are smaller stand-ins for the paper's, GPT-Neo apart, and our templates differ. Patterns
# can be compared, and values cannot. UQA is the paper's UnifiedQA T5-Large.

# %% [markdown]
# ## Accuracies
#
# These are $\max(a, 1 - a)$, for a test accuracy $a$. Bold marks the best method apart from Supervised.
# The heat map's CSV also has each entry's 95% interval, and its accuracy when the training labels
# choose the sign. Its column `paper` is the paper's accuracy.


# %% tags=["hide-input"]
@plots.styled()
def heat_maps(values: pd.DataFrame, label: str, lowest: float) -> Figure:
    """Every cell and method: ours and, beside it, the paper's."""
    sources = {"ours": "Ours", "paper": "The paper's"}
    shown = [source for source in sources if values[source].notna().any()]
    values = values.assign(cell=plots.cell_names(values))
    cells, methods = values["cell"].unique(), values["method"].unique()
    figure, axes = plots.panels(len(shown), height=1.9 + 0.23 * len(cells), sharey=True)
    for panel, source in zip(axes, shown, strict=True):
        grid = values.pivot_table(source, "cell", "method").reindex(index=cells, columns=methods)
        seaborn.heatmap(
            grid, vmin=lowest, vmax=1, cmap="viridis", cbar=False, ax=panel, linewidths=0.4,
            xticklabels=True, yticklabels=True,
        )  # fmt: skip
        panel.set(title=sources[source], xlabel="", ylabel="")
        panel.tick_params(length=0, labelsize=9.5)
        panel.tick_params(axis="x", rotation=90)
        panel.tick_params(axis="y", rotation=0)
    figure.colorbar(axes[0].collections[0], ax=axes, label=label, aspect=max(2 * len(cells), 8))
    return figure


if comparison.labelled:
    show(
        "cells",
        comparison.frame.assign(paper=tables.papers_values(comparison, "accuracy")),
        heat_maps(tables.beside_the_paper(comparison, "accuracy"), "test accuracy", 0.5),
        caption="Test accuracy in every cell. A row of one colour is a cell in which the choice of "
        "method hardly matters.",
        alt="Heat maps of test accuracy, with a row for each model and data set and a column for "
        "each method.",
    )
else:
    say("The data has no labels, so there are no accuracies.")

# %% tags=["hide-input"]
paper_table(*tables.model_tables(comparison, "accuracy"))

# %% [markdown]
# ## Cosines to CCS
#
# Bold marks the method closest to CCS, apart from CCS itself.

# %% tags=["hide-input"]
likeness = tables.beside_the_paper(comparison, "cosine")
show(
    "cell-cosines",
    likeness,
    heat_maps(likeness, "mean cosine to 20 CCS probes", 0),
    caption="How like CCS each direction is, in every cell. CCS's own column is the yardstick.",
    alt="Heat maps of the cosine to CCS, with a row for each model and data set and a column for "
    "each method.",
)

# %% tags=["hide-input"]
paper_table(*tables.model_tables(comparison, "cosine"))

# %% [markdown]
# ## The chosen λ
#
# A tie goes to the lowest $\lambda$. Training accuracy is often nearly flat in $\lambda$, so a
# single pair can decide between distant values.

# %% tags=["hide-input"]
scale = "the authors' scale" if lambda_scale == "authors" else "the scale of equation 6"
say(f"MD's λ is on {scale}. The paper's values are always on the authors' scale.")
paper_table(*tables.model_tables(comparison, "lambda"))

# %% [markdown]
# ## A steady view of MA and SMR
#
# Over a thousand epochs these two losses amplify rounding, so their entries above can differ on
# another processor. Their first steps do not. If two runs differ in those tables and not in this
# one, the cause is rounding and not the losses.


# %% tags=["hide-input"]
def short_runs(cells: Sequence[Cell], seed: int, mean: str) -> pd.DataFrame:
    rows = []
    for cell in cells:
        trainer, lams = Trainer(cell.X_train, epochs=5, random_state=seed), [0.5] * 10
        separations = torch.tensor(
            cell.by_template[cell.train] @ trainer.md_exact([0]).directions[0]
        ).ravel()
        at_pca = losses.ma(separations, 0.5).item(), losses.smr(separations, 0.5, mean).item()
        reached = trainer.ma(lams).loss.mean(), trainer.smr(lams, mean).loss.mean()
        rows.append((cell.model_title, cell.data_title, *at_pca, *reached))
    return pd.DataFrame(
        rows, columns=["model", "dataset", "MA at PCA", "SMR at PCA", "MA, trained", "SMR, trained"]
    )


table(
    "short-runs",
    short_runs(cells, seed, smr_mean),
    "The training loss at λ = ½: along PCA's direction, and after five epochs from ten starts.",
)
