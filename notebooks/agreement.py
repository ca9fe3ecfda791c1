# %% [markdown]
# # Like directions, like answers?
#
# The paper compares probes by the cosine of their directions, and proposes to compare their
# *behaviour* as well. The two can differ. Activations vary far more along some directions than
# others, so two probes can point far apart and still split the pairs in the same way.

# %% tags=["parameters"]
models: list[str] = [
    "google/flan-t5-base",
    "cross-encoder/nli-deberta-v3-small",
    "EleutherAI/gpt-neo-125m",
]
datasets: list[str] = ["imdb", "amazon_polarity", "boolq", "ag_news", "rte"]
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
from probebook.book.display import show, table, verdicts
from probebook.figures import questions as figures
from probebook.probes.protocol import Protocol
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.loading import load_cells
from probebook.evaluation.questions import agreement

# %% [markdown]
# Two probes **agree** on a test pair if they choose the same statement. Signs are arbitrary, so we
# take the share of like answers or of opposite ones, whichever is higher. That needs no labels.

# %%
cells = load_cells(models, datasets, layer, extraction)
comparison = Comparison(cells, Protocol(epochs, seed))
pairs = agreement.pairwise(comparison)

# %% tags=["remove-input"]
show(
    "agreement",
    pairs,
    figures.pairwise(pairs),
    caption="The cosine between each two methods, beside their agreement on test pairs, averaged "
    "over the cells. Random's row shows how much agreement comes with no likeness of direction.",
    alt="Two triangular grids, with a number for each two methods: their cosine and their agreement.",
)

# %% tags=["remove-input"]
with_ccs = pairs[pairs["first"] == "CCS"].drop(columns="first").rename(columns={"second": "method"})
table(
    "agreement-with-ccs", with_ccs, "Each method against CCS, with 95% intervals over test pairs."
)

# %% [markdown] tags=["published"]
# Behaviour tells the same story as the cosines, but much more mildly. PCA points far from CCS, and
# still gives the same answer to most pairs.

# %% tags=["summary", "remove-input"]
verdicts("agreement", [agreement.claim(comparison)])

# %% [markdown]
# ## Limits
#
# Two accurate probes must agree, whatever they have found. Agreement says most in the cells where
# they are often wrong. The cosines here are to the one CCS probe of the tables, and not to twenty.
#
# **Try it.** Set `datasets` to `["imdb"]` and `models` to `["google/flan-t5-base"]`, where every
# method is accurate.
