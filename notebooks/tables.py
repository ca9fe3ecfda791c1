# %% [markdown]
# # The tables, cell by cell
#
# [The last chapter](comparison.ipynb) averaged over data sets. Here are the paper's Tables 3 to 14,
# which do not. A heat map comes before the accuracies and the cosines, and each table can be
# downloaded.

# %% tags=["parameters"]
models: list[str] = [
    "google/flan-t5-base",
    "cross-encoder/nli-deberta-v3-small",
    "EleutherAI/gpt-neo-125m",
]
datasets: list[str] = ["imdb", "amazon_polarity", "boolq", "ag_news", "rte"]
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
from probebook.book.display import paper_table, say, show
from probebook.figures import comparison as figures
from probebook.probes.protocol import Protocol
from probebook.evaluation import tables
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.loading import load_cells

# %%
cells = load_cells(models, datasets, layer, extraction)
comparison = Comparison(cells, Protocol(epochs, seed, lambda_scale, smr_mean, md_solver))

# %% [markdown] tags=["published"]
# Our models are smaller stand-ins for the paper's, GPT-Neo apart, and our prompts differ. Patterns
# can be compared, and values cannot.

# %% [markdown]
# ## Accuracies
#
# These are $\max(a, 1 - a)$ on the test pairs. Bold marks the best method apart from Supervised.
# The heat map's CSV also has each entry's 95% interval, and its accuracy when the training labels
# choose the sign.

# %% tags=["remove-input"]
if comparison.labelled:
    show(
        "cells",
        comparison.frame,
        figures.heat_maps(tables.beside_the_paper(comparison, "accuracy"), "test accuracy", 0.5),
        caption="Test accuracy in every cell. A row of one colour is a cell in which the choice of "
        "method hardly matters.",
        alt="Heat maps of test accuracy, with a row for each model and data set and a column for "
        "each method.",
    )
else:
    say("The data has no labels, so there are no accuracies.")

# %% tags=["remove-input"]
paper_table(*tables.model_tables(comparison, "accuracy"))

# %% [markdown]
# ## Cosines to CCS
#
# Bold marks the method closest to CCS, apart from CCS itself.

# %% tags=["remove-input"]
cosines = tables.beside_the_paper(comparison, "cosine")
show(
    "cell-cosines",
    cosines,
    figures.heat_maps(cosines, "mean cosine to 20 CCS probes", 0),
    caption="How like CCS each direction is, in every cell. The first column is the mark to aim at.",
    alt="Heat maps of the cosine to CCS, with a row for each model and data set and a column for "
    "each method.",
)

# %% tags=["remove-input"]
paper_table(*tables.model_tables(comparison, "cosine"))

# %% [markdown]
# ## The chosen λ
#
# A tie goes to the lowest $\lambda$. Training accuracy is often nearly flat in $\lambda$, so a
# single pair can decide between distant values.

# %% tags=["remove-input"]
scale = "the authors' scale" if lambda_scale == "authors" else "the scale of equation 6"
say(f"MD's λ is on {scale}. The paper's values are always on the authors' scale.")
paper_table(*tables.model_tables(comparison, "lambda"))
