# %% [markdown]
# # Like directions, like answers?
#
# {cite:t}`fry2023` compare probes by the **cosine** of their directions, which is 1 for the same
# direction and near 0 for unrelated ones. They propose to compare the probes'
# answers as well. The two can differ. States vary far more along some directions than others, so two
# probes can point far apart and still split the pairs in the same way. How much does a cosine to CCS
# say about answering as CCS does?

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** a high cosine means similar answers, but **a low one need not mean
# > different answers.** Cosines make the methods look further apart than they behave.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
methods: list[str] = []  # your own, each as "FILE.py:NAME"
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
import seaborn

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction, normalise, methods)

# %% [markdown]
# ## Cosine beside agreement
#
# We take three of [the compared methods](comparison.ipynb). MD-CCS is tuned to point as CCS does, PCA
# is not, and Random is not trained at all. Each is fitted in every **cell**, which is one model's
# states on one data set. So is CCS, from three seeds.

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]

rivals = {"MD-CCS": "MD-CCS", "PCA": "PCA", "Random": "Random", **needs.methods}
settings = {"epochs": epochs, "seed": seed, "lambda_scale": lambda_scale, "md_solver": md_solver}
probes = pb.compare_cells(cells, rivals, arrays=True, **settings)
seeds = range(seed, seed + 3)
ccs = pb.compare_cells(cells, {"CCS": pb.CCS()}, epochs=epochs, seed=seeds, arrays=True)

# %% [markdown]
# The **agreement** of two probes is the share of test pairs on which they choose the same statement.
# A probe's sign is arbitrary, so we take the share of equal answers or of opposite ones, whichever is
# higher. Agreement is thus at least 0.5, and needs no labels.

# %%
is_test = {cell.title: cell.test for cell in cells}
rows = []
for pair in probes.merge(ccs, on="cell", suffixes=("", "_ccs")).itertuples():
    cosine = np.abs(pair.directions @ pair.directions_ccs.T).mean()
    same = (pair.answers == pair.answers_ccs)[:, is_test[pair.cell]].mean((1, 2))
    rows.append((pair.model, pair.data, pair.method, cosine, np.maximum(same, 1 - same).mean()))

keys = ["model", "data", "method"]
by_seed = pd.DataFrame(rows, columns=[*keys, "cosine", "agreement"])
likeness = by_seed.groupby(keys, sort=False, as_index=False).mean()
agreements = pb.mean_over_cells(likeness, against="PCA", column="agreement")

# %% tags=["hide-input"]
with plots.styled():
    figure, (panel,) = plots.panels(height=3.8)
    looks = {"hue": "method", "style": "method"}
    seaborn.scatterplot(likeness, x="cosine", y="agreement", **looks, s=45, alpha=0.85, ax=panel)
    panel.axhline(0.5, color=plots.GREY, linestyle=":", label="unrelated answers")
    panel.set(xlabel="cosine to CCS", ylabel="agreement with CCS on test pairs", xlim=(-0.03, 1.03))
    panel.get_legend().remove()
    plots.legend(figure)
show(
    "agreement",
    likeness,
    figure,
    caption="A probe's agreement with CCS's answers, against its cosine to CCS. A mark is one method on "
    "one model and data set, in the mean over CCS's seeds.",
    alt="A scatter plot of agreement with CCS against the cosine to CCS, for each method and cell.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** on the right, probes that point as CCS does also answer as it does. On the
# > left, anything can happen. In some cells one contrast so dominates the displacements that even random
# > directions mostly give CCS's answers. The cosines differ a little from
# > [the comparison's](comparison.ipynb), which are to other runs of CCS.

# %% tags=["summary", "hide-input"]
cosines = likeness.groupby("method")["cosine"].mean()
finding(
    "agreement",
    "PCA has a mean cosine of {pca_cosine:.2f} to CCS, and gives the same answer on "
    "**{pca:.0%}** of the test pairs. MD-CCS has a cosine of {md_cosine:.2f}, and agrees on {md:.0%}. "
    "A random direction has {random_cosine:.2f}, and agrees on {random:.0%}. MD-CCS's agreement "
    "differs from PCA's by {lead:.2f}. Any 95% interval is over models and data sets.",
    pca_cosine=cosines["PCA"],
    md_cosine=cosines["MD-CCS"],
    random_cosine=cosines["Random"],
    pca=agreements["agreement"]["PCA"],
    md=agreements["agreement"]["MD-CCS"],
    random=agreements["agreement"]["Random"],
    lead=agreements.loc["MD-CCS"],
)

# %% [markdown]
# ## Limits
#
# Two accurate probes must agree, whatever they have found. So agreement says most where they are
# often wrong. It also speaks only of pairs like these: probes that point apart may part ways on other
# data.
#
# **Try it.** Add `"Supervised": "Supervised"` to `rivals`, to see whether a probe that was told the
# labels answers as CCS does.
