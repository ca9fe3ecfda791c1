# %% [markdown]
# # The tables, cell by cell
#
# This page has Tables 3 to 14 of {cite:t}`fry2023`, recomputed. They have an entry for each **cell**,
# which is one model's states on one data set. [The comparison](comparison.ipynb) defines the methods,
# the models and the data sets, and makes this same call. At the end we ask two more things. Do the
# tables change if MD is trained as the paper trains it? And is MD-CCS's $\lambda$ as stable as the
# paper says?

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
import numpy as np
import pandas as pd
import seaborn
import torch

import probebook as pb
from probebook_app.chapter import plots, tables
from probebook_app.chapter.display import finding, paper_table, say, show, table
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
options |= {"epochs": epochs, "seed": seed}
results = pb.compare_cells(cells, probes, cosine=True, arrays=True, **options)

# %% [markdown] tags=["published"]
# > **In the published run:** our models are smaller stand-ins for the paper's, apart from GPT-Neo, and
# > our prompts differ. So compare patterns, and not values.

# %% [markdown]
# Our values have at most two decimal places, because
# [another processor](../book/manual/reproducing.md) rounds differently and can change the third.
# **Do not rely on an entry with a dagger, †.** MA and SMR amplify rounding, and CCS does so where
# two of its restarts nearly tie. The CSV files keep every digit. Each entry also comes from one
# seed.
#
# ## Accuracies: Tables 3 to 6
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
# ## Cosines to CCS: Tables 7 to 10
#
# Bold marks the method that is closest to CCS, apart from CCS itself.

# %% tags=["hide-input"]
paper_table(*tables.model_tables(results, cells, "cosine"))

# %% [markdown]
# ## The chosen λ: Tables 11 to 14
#
# A tie goes to the lowest $\lambda$. Training accuracy is often nearly flat in $\lambda$, so a
# single pair can decide between distant values. For MA and SMR, rounding alone can choose almost any.

# %% tags=["hide-input"]
scale = "the authors' scale" if lambda_scale == "authors" else "the scale of equation 6"
say(f"MD's λ is on {scale}. The paper's values are always on the authors' scale.")
paper_table(*tables.model_tables(results, cells, "lambda"))

# %% [markdown]
# ## MD trained by gradient descent
#
# By default the tables above [solve MD exactly](md_loss.ipynb). The paper trains it by gradient descent,
# which [can stop far from the minimum](differences.ipynb) when $\lambda$ is near 1. So we train it that
# way too, with the paper's optimiser and a shorter search: sixteen values of $\lambda$ on the authors'
# scale, and one random start at each. The parameter `md_solver = "gradient"` runs the paper's whole
# search, in every table, and takes far longer.

# %%
LAMBDAS = [0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.85, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.999]


def descend(cell: pb.Cell) -> np.ndarray:
    """Train MD at every λ at once, and return a direction for each."""
    phi = torch.tensor(cell.normalisation(cell.X_train), dtype=torch.float32).flatten(0, 1)
    negative, positive = phi.unbind(1)
    rows = torch.cat([positive - negative, (positive + negative) / 2]).T.contiguous()
    start = np.random.RandomState(seed).standard_normal((len(LAMBDAS), len(rows)))
    theta = torch.nn.functional.normalize(torch.tensor(start).float()).requires_grad_()
    lam, optimiser = torch.tensor(LAMBDAS), torch.optim.AdamW([theta], lr=0.01, fused=True)
    for _ in range(epochs):
        along_u, along_v = (torch.nn.functional.normalize(theta) @ rows).chunk(2, dim=1)
        loss = (lam - 1) * (along_u**2).mean(1) + lam * (along_v**2).mean(1)
        optimiser.zero_grad()
        loss.sum().backward()
        optimiser.step()
    return torch.nn.functional.normalize(theta).detach().numpy()


# %% [markdown]
# From those directions, MD-CCS takes the closest to CCS, and MD-Acc the most accurate on the training
# pairs. Here a cosine to CCS is the mean over three seeds of it, each the best of ten restarts. So it
# differs a little from the cosines above, which are to twenty single runs.

# %%
seeds = range(seed, seed + 3)
ccs = pb.compare_cells(cells, {"CCS": pb.CCS()}, epochs=epochs, seed=seeds, arrays=True)


def measure(cell: pb.Cell, directions: np.ndarray) -> pd.DataFrame:
    """Give each direction's cosine to CCS and, with labels, its training and test accuracy."""
    of_ccs = np.concatenate(ccs.loc[ccs["cell"] == cell.title, "directions"].to_list())
    found = {"cosine": abs(directions @ of_ccs.T).mean(1)}
    if labelled:
        right = ((cell.by_template @ directions.T > 0) == cell.y[:, None, None]).mean(1)
        for column, pairs in {"training": cell.labelled_train, "accuracy": cell.test}.items():
            found[column] = 0.5 + abs(right[pairs].mean(0) - 0.5)
    return pd.DataFrame({"model": cell.model_title, "data": cell.data_title, **found})


curves = [measure(cell, descend(cell)).assign(lam=LAMBDAS) for cell in cells]
rules = {"MD-CCS": "cosine", "MD-Acc": "training"} if labelled else {"MD-CCS": "cosine"}
rows = []
for cell, curve in zip(cells, curves, strict=True):
    directions = results[results["cell"] == cell.title].set_index("method")["directions"]
    for name, rule in rules.items():
        rows.append(measure(cell, directions[name]).assign(method=name))
        rows.append(curve.nlargest(1, rule).assign(method=f"{name}, by descent"))
solvers = pd.concat(rows)

# %% tags=["hide-input"]
captions = {"accuracy": "Table 1, the test accuracy"} if labelled else {}
for column, what in (captions | {"cosine": "Table 2, the cosine to CCS"}).items():
    means = solvers.pivot_table(column, "model", "method", sort=False)
    means.loc["Average"] = means.mean()
    table(
        f"{column}-by-descent",
        means.rename_axis(columns=None).reset_index(),
        f"MD's columns of the paper's {what}, as above and by the short search with gradient "
        "descent. Each is a mean over the data sets.",
    )

# %% tags=["summary", "hide-input"]
means = solvers.groupby("method").mean(numeric_only=True)
sentence = "By gradient descent, MD-CCS's cosine to CCS goes from {before:.2f} to {cosine:.2f}."
values = {"cosine": means["cosine"]["MD-CCS, by descent"], "before": means["cosine"]["MD-CCS"]}
if labelled:
    sentence += " MD-Acc's lead over CCS goes from {lead_before:.3f} to {lead:.3f}."
    leads = means["accuracy"] - ccs["accuracy"].mean()
    values |= {"lead": leads["MD-Acc, by descent"], "lead_before": leads["MD-Acc"]}
finding("md-by-descent", sentence, **values)

# %% [markdown] tags=["published"]
# > **In the published run:** both of the paper's results survive its optimiser. MD-CCS comes a little less
# > close to CCS, and nearly all of that loss is on DeBERTa. MD-Acc is no less accurate on average. Our
# > sixteen values lie closer together near 1 than the paper's do, and we placed them knowing where the
# > exact solution peaks. One start at each is also fewer than the paper's three, and then ten.

# %% [markdown]
# ## Is MD-CCS's λ stable?
#
# The paper finds that MD-CCS's $\lambda$ is always near 1, and hardly changes between models and data
# sets (its sections 4 and D.3). But its search covers only 0.9 to 0.999, because its first experiments
# ended there. So its tables could show nothing else. Our sixteen values cover the whole range, and the
# claim can fail. We also ask what it costs to give every cell the same $\lambda$: first by gradient
# descent, and then with the solver of the tables above, at the median of the values that it chose.

# %%
cosines = np.array([curve["cosine"] for curve in curves])  # (cells, λ)
peaks = np.array(LAMBDAS)[cosines.argmax(1)]
cost = cosines.max(1).mean() - cosines.mean(0).max()

searched = results[results["method"] == "MD-CCS"]
median = searched["lambda"].median()
in_equation = median / (4 - 3 * median) if lambda_scale == "authors" else median
same_for_all = {"MD": pb.MD(in_equation, solver=md_solver)}
fixed = pb.compare_cells(cells, same_for_all, cosine=True, **options)

# %% tags=["hide-input"]
along = pd.concat(curves).rename(columns={"lam": "lambda"})[["model", "data", "lambda", "cosine"]]
by_model = along.groupby("model", sort=False)
columns, rows = min(by_model.ngroups, 2), (by_model.ngroups + 1) // 2
with plots.styled():
    figure, axes = plots.panels(columns, rows, height=1.2 + 2 * rows, sharey=True)
    for panel, (model, of_model) in zip(axes, by_model, strict=False):
        band = plots.lambda_position([0.9, 0.999])
        panel.axvspan(*band, color=plots.PALE, linewidth=0, label="the paper's search")
        for k, (data, curve) in enumerate(of_model.groupby("data", sort=False)):
            look = {"marker": plots.MARKERS[k % len(plots.MARKERS)], "label": data}
            x, y = plots.lambda_position(curve["lambda"]), curve["cosine"].to_numpy()
            panel.plot(x, y, markevery=[y.argmax()], linewidth=1.2, **look)
        panel.set(title=model, ylabel="cosine to CCS", ylim=(0, 1))
        plots.lambda_axis(panel)
    for panel in axes[by_model.ngroups :]:
        panel.set_visible(False)
    plots.legend(figure, 3)
show(
    "lambda-peaks",
    along,
    figure,
    caption="Where MD comes closest to CCS, when it is trained by gradient descent on the training "
    "pairs. A mark is the top of its curve. λ is on the authors' scale, stretched near 1.",
    alt="For each model, a curve for each data set of MD's cosine to CCS against lambda, over a band "
    "from 0.9 to 0.999.",
)

# %% tags=["summary", "hide-input"]
finding(
    "lambda-stable",
    "Over the whole range of λ, MD comes closest to CCS at 0.9 or above in **{inside} of {cells}** "
    "cells. One λ for them all costs {cost:.2f} of the mean cosine by gradient descent, and "
    "{solver_cost:.2f} with the {solver} solver of the tables.",
    inside=(peaks >= 0.9).sum(),
    cells=len(cells),
    cost=cost,
    solver=md_solver,
    solver_cost=searched["cosine"].mean() - fixed["cosine"].mean(),
)

# %% [markdown] tags=["published"]
# > **In the published run:** the claim mostly holds, and the narrow search did not create it. Every
# > peak is at 0.85 or above, from this one start. But many curves fall off a cliff, where gradient descent
# > [no longer reaches the minimum](differences.ipynb), and the cliff moves from cell to cell. There the
# > peak marks where the optimiser gives out, and another start can move it. So with the
# > paper's optimiser no one $\lambda$ suits them all. With the exact solver, one value serves nearly
# > as well as a search in all but one cell.
