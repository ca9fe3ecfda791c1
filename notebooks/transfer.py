# %% [markdown]
# # Borrowed labels, and few labels
#
# The paper suggests two more ways round its need for labels. One might choose $\lambda$ once, on
# some other data set. Or one might choose it with only a few labels.

# %% tags=["parameters"]
models: list[str] = [
    "google/flan-t5-base",
    "cross-encoder/nli-deberta-v3-small",
    "EleutherAI/gpt-neo-125m",
]
datasets: list[str] = ["imdb", "amazon_polarity", "boolq", "ag_news", "rte"]
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
repeats: int = 12
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
from probebook.book.display import require, say, show, table, verdicts
from probebook.figures import questions as figures
from probebook.figures.curves import curves
from probebook.probes.protocol import Protocol
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.loading import load_cells
from probebook.evaluation.questions import few_labels, rules, transfer

# %% [markdown]
# ## Does λ transfer?
#
# Leave one data set out. Among ten values of $\lambda$, take the one with the best mean training
# accuracy in the cells that remain, and use it on the cells left out. Then do the same with a model.

# %% tags=["hide-input"]
cells = load_cells(models, datasets, layer, extraction)
require(all(cell.known.sum() >= 2 for cell in cells), "it needs labels, and the data has too few")
ruled = rules.apply_rules(cells)
left_out = transfer.lambdas(ruled, Comparison(cells, Protocol(epochs, seed)))

# %% tags=["remove-input"]
if len(left_out):
    table(
        "transfer-lambda",
        left_out,
        "Mean test accuracy with a borrowed λ, on the scale of equation 6, and paired 95% intervals.",
    )
else:
    say("This run has one model and one data set, so there is nothing to leave out.")

# %% [markdown]
# ## Does the direction?
#
# If a probe had found truth itself, it would work on any topic. We carry the direction of
# `pb.MD("auto")`, with its sign, to the other data sets. Each keeps its own normalisation, which
# needs no labels.

# %% tags=["remove-input"]
if len(datasets) > 1:
    carried = transfer.directions(ruled)
    show(
        "transfer-direction",
        carried,
        figures.carried(carried),
        caption="Plain test accuracy. The diagonal is each probe at home, white is chance, and "
        "orange means that the sign is reversed.",
        alt="For each model, a grid of accuracies, by the data set that a probe was fitted on and "
        "the one that it was tested on.",
    )
else:
    say("This run has one data set, so there is nowhere to carry it.")

# %% [markdown] tags=["published"]
# Much carries over, but read the columns before the rows. In flan-t5-base's sentiment cells the
# contrast is so strong that even a random direction scores well above chance.

# %% [markdown]
# ## What to do with a few labels
#
# Draw 2, 4, … 128 random training pairs, and reveal their labels. They can set just the sign of
# `pb.MD("auto")`. They can choose $\lambda$ too, with a tie going to the lowest. Or they can train a
# supervised probe on the displacements: logistic regression, or [GPP](beta_gp.ipynb). Here the
# accuracy is plain, so a wrong sign costs.

# %%
spent = few_labels.spend(ruled, repeats, seed)

# %% tags=["remove-input"]
uses = spent.frame()
show(
    "few-labels",
    uses,
    curves(uses, "labels", "test accuracy", "use"),
    caption=f"Four uses of the same labels, averaged over the cells and {repeats} draws. Bands are "
    "95% intervals over test pairs.",
    alt="Test accuracy against the number of labels, for four ways of spending them.",
)

# %% [markdown]
# ## Advice
#
# For each number of labels we name the use that does best on the *other training pairs*, and only
# then look at its test accuracy. Where the interval of its lead spans zero, either will do.

# %% tags=["remove-input"]
table("advice", spent.advice(), "With this many labels, do this. The intervals are paired.")

# %% [markdown] tags=["published"]
# In short: with no labels, use `pb.MD("auto")`. With two or four, the choice hardly matters. From eight, train a
# supervised probe, and take GPP if you want probabilities. Choosing $\lambda$ with them, whether they
# are few or borrowed, gains next to nothing over the automatic rule.

# %% tags=["summary", "remove-input"]
verdicts("transfer", [*transfer.claims(ruled, left_out), spent.claim()])

# %% [markdown]
# ## Limits
#
# The advice is a mean over cells that differ greatly. Where a model has no clear contrast, only the
# supervised probes improve with labels. They also answer another question: what *can* be read from
# the states, and not what stands out in them.
#
# **Try it.** Set `models` to `["EleutherAI/gpt-neo-125m"]`, and see how the advice changes.
