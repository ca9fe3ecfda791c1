# %% [markdown]
# # The tables, cell by cell
#
# This page is for looking things up. It has Tables 3 to 14 of {cite:t}`fry2023`, with an entry for
# each cell, which is one model's states on one data set. [The comparison](comparison.ipynb) defines
# the methods, and makes this same call.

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
import seaborn

import probebook as pb
from probebook_app.chapter import plots, tables
from probebook_app.chapter.display import paper_table, say, show
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction, normalise, methods, concludes=False)

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
labelled = all(cell.labelled for cell in cells)

names = ["CCS", "MD-CCS", "MD-Acc", "MA", "SMR", "PCA", "Random", "Supervised"]
if not labelled:
    names = ["CCS", "MD-CCS", "PCA", "Random"]
probes = {name: name for name in names} | needs.methods
options = {"lambda_scale": lambda_scale, "smr_mean": smr_mean, "md_solver": md_solver}
results = pb.compare_cells(cells, probes, cosine=True, epochs=epochs, seed=seed, **options)

# %% [markdown] tags=["published"]
# Our models are smaller stand-ins for the paper's, apart from GPT-Neo, and our prompts differ. So
# compare patterns, and not values. UQA is the paper's UnifiedQA T5-Large.

# %% [markdown]
# Our values have at most two decimal places, because
# [another processor](../book/manual/reproducing.md) rounds differently and can change the third.
# **Do not rely on an entry with a dagger, †.** MA and SMR amplify rounding, and CCS does so where
# two of its restarts nearly tie. The CSV files keep every digit. Each entry also comes from one
# seed.
#
# ## Accuracies
#
# These are $\max(a, 1 - a)$, for a test accuracy $a$, so none is below one half.
# Bold marks the highest before rounding, apart from Supervised. The heat map's CSV also has each
# entry's 95% interval, and its accuracy when the training labels choose the sign.

# %% tags=["hide-input"]
if labelled:
    entries = tables.beside_the_paper(results, cells, "accuracy")
    entries = entries[["model", "paper's model", "dataset", "method"]].join(
        [
            results[["lambda", "cosine", "accuracy", "low", "high", "signed accuracy"]],
            entries["paper"],
        ]
    )
    named = entries.assign(cell=plots.cell_names(entries))
    sources = {"accuracy": "Ours"}
    if entries["paper"].notna().any():
        sources["paper"] = "The paper's"
    with plots.styled():
        figure, axes = plots.panels(len(sources), height=1.9 + 0.23 * len(cells), sharey=True)
        for panel, (column, title) in zip(axes, sources.items(), strict=True):
            grid = named.pivot(index="cell", columns="method", values=column)
            grid = grid.loc[named["cell"].unique(), named["method"].unique()]
            ticks = {"xticklabels": True, "yticklabels": True}
            seaborn.heatmap(grid, vmin=0.5, vmax=1, cmap="viridis", cbar=False, ax=panel, **ticks)
            panel.set(title=title, xlabel="", ylabel="")
            panel.tick_params(axis="x", length=0, rotation=90)
            panel.tick_params(axis="y", length=0, rotation=0, labelsize=9.5)
        figure.colorbar(axes[0].collections[0], ax=axes, label="test accuracy")
    show(
        "cells",
        entries,
        figure,
        caption="Accuracy on the test pairs of every model and data set. In a row of one colour, "
        "the choice of method hardly matters.",
        alt="Heat maps of test accuracy, with a row for each model and data set and a column for "
        "each method.",
    )
else:
    say("Some of the data has no labels, so there are no accuracies.")

# %% tags=["hide-input"]
if labelled:
    paper_table(*tables.model_tables(results, cells, "accuracy"))

# %% [markdown]
# ## Cosines to CCS
#
# Bold marks the method that is closest to CCS, apart from CCS itself.

# %% tags=["hide-input"]
paper_table(*tables.model_tables(results, cells, "cosine"))

# %% [markdown]
# ## The chosen λ
#
# A tie goes to the lowest $\lambda$. Training accuracy is often nearly flat in $\lambda$, so a
# single pair can decide between distant values. For MA and SMR, rounding alone can choose almost any.

# %% tags=["hide-input"]
scale = "the authors' scale" if lambda_scale == "authors" else "the scale of equation 6"
say(f"MD's λ is on {scale}. The paper's values are always on the authors' scale.")
paper_table(*tables.model_tables(results, cells, "lambda"))
