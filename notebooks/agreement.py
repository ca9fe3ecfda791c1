# %% [markdown]
# # Like directions, like answers?
#
# {cite:t}`fry2023` compare probes by the cosine of their directions, and propose to compare their
# *behaviour* as well. The two can differ. States vary far more along some directions than others, so
# two probes can point far apart and still split the pairs in the same way.
#
# The **agreement** of two probes is the share of test pairs on which they choose the same statement.
# Of [the eight methods](comparison.ipynb), MD-CCS is tuned to point as CCS does, and PCA is not. Does it
# also agree with CCS more, across the [cells](../book/glossary.md)?

# %% [markdown] tags=["published", "summary"]
# **It does, by seven points on average.** But the cells differ too much for a firm verdict.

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
import itertools

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probebook.book import plots
from probebook.book.display import show, table, verdicts
from probebook.book.needs import Needs
from probebook.evaluation import scoring
from probebook.evaluation.claims import OPEN_QUESTION, Claim
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.intervals import Estimate
from probebook.probes.inputs import Floats
from probebook.probes.metrics import cosines
from probebook.probes.protocol import Protocol

needs = Needs(models, datasets, layer, extraction, normalise, methods)

# %% [markdown]
# ## Cosine beside agreement
#
# Signs are arbitrary, so we take the share of like answers or of opposite ones, whichever is higher.
# Agreement is thus at least 0.5, and needs no labels.


# %% tags=["hide-input"]
def agreement(comparison: Comparison, first: str, second: str) -> Floats:
    """By cell and resample, the share of like answers, or of opposite ones if that is higher."""
    each = []
    for one in comparison.results:
        same = (one.answers(first) == one.answers(second))[:, one.cell.test]
        each.append(scoring.resampled_sign_free_mean(one.cell, same.mean(2)))
    return np.array(each)


def pairwise(comparison: Comparison) -> pd.DataFrame:
    """For each two methods, their cosine and how often they agree, averaged over the cells."""
    rows = []
    for first, second in itertools.combinations(comparison.methods, 2):
        cosine = np.mean(
            [cosines(s.directions(first), s.directions(second)).mean() for s in comparison.results]
        )
        rows.append(
            (
                first,
                second,
                cosine,
                *Estimate.from_resamples(agreement(comparison, first, second).mean(0)),
            )
        )
    return pd.DataFrame(rows, columns=["first", "second", "cosine", "agreement", "low", "high"])


# %% tags=["hide-input"]
cells = needs.cells()
comparison = Comparison(
    cells, Protocol(epochs, seed, lambda_scale, smr_mean, md_solver), needs.methods
)
pairs = pairwise(comparison)


# %% tags=["hide-input"]
@plots.styled()
def triangles(frame: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(2, height=3.7, sharey=True)
    for panel, (column, lowest) in zip(axes, {"cosine": 0, "agreement": 0.5}.items(), strict=True):
        grid = frame.pivot_table(column, "second", "first")
        grid = grid.reindex(index=frame["second"].unique(), columns=frame["first"].unique())
        plots.annotated_grid(panel, grid, "Blues", lowest, column)
    return figure


show(
    "agreement",
    pairs,
    triangles(pairs),
    caption="The cosine between each two methods, beside their agreement on test pairs, averaged "
    "over the cells. Random's row shows how much agreement comes with no likeness of direction.",
    alt="Two triangular grids, with a number for each two methods: their cosine and their agreement.",
)

# %% tags=["hide-input"]
with_ccs = pairs[pairs["first"] == "CCS"].drop(columns="first").rename(columns={"second": "method"})
table(
    "agreement-with-ccs", with_ccs, "Each method against CCS, with 95% intervals over test pairs."
)

# %% [markdown] tags=["published"]
# Behaviour tells much the same story as the cosines, but more mildly. PCA has a cosine of only 0.3 to
# CCS, and still gives the same answer to four pairs in five. Even a random direction agrees on two in
# three.


# %% tags=["summary", "hide-input"]
def judge(comparison: Comparison) -> Claim:
    like = {m: agreement(comparison, "CCS", m)[:, 0] for m in ("MD-CCS", "PCA", "Random")}
    return Claim.over_cells(
        "MD-CCS also answers more like CCS than PCA does",
        OPEN_QUESTION,
        "The difference in their agreement with CCS on test pairs, in the mean over cells,",
        "above",
        0,
        comparison.cells,
        like["MD-CCS"] - like["PCA"],
        control=("Its lead over a random direction", np.mean(like["MD-CCS"] - like["Random"])),
        quantity="lead in agreement",
        shown_in="agreement-with-ccs",
        why_no_verdict=comparison.why_no_verdict("CCS", "MD-CCS"),
    )


verdicts("agreement", [judge(comparison)])

# %% [markdown]
# ## Limits
#
# Two accurate probes must agree, whatever they have found. Agreement says most in the cells where
# they are often wrong. The cosines here are to the one CCS probe of the tables, and not to twenty.

# %% [markdown] tags=["published"]
# **Try it.** Set `datasets` to `["imdb"]` and `models` to `["google/flan-t5-base"]`, where every
# method is accurate.
