# %% [markdown]
# # Contrast pairs and CCS
#
# Can we find where a model keeps "true" and "false" without telling it which is which?
# Contrast-Consistent Search (CCS) bets on one property of truth: of a statement and its opposite,
# exactly one holds. This chapter follows a single pair of statements from text to prediction.

# %% tags=["parameters"]
model: str = "google/flan-t5-small"  # a hub name or a local folder
data: str = "reviews"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
import probebook as pb
from probebook.book.display import say, show, table
from probebook.figures import ccs as figures
from probebook.probes.protocol import Protocol
from probebook.evaluation import walkthrough
from probebook.evaluation.loading import load_cell, load_texts

# %% [markdown]
# ## From text to vectors
#
# Take a question with two possible answers, and append each answer in turn. The two statements are
# a **contrast pair**. We call its halves *negative* and *positive* after their answers, whichever
# is true. The model reads each statement alone, and we keep one hidden state for it: the vectors
# $\phi^-$ and $\phi^+$.

# %%
cell = load_cell(model, data, layer, extraction)
cell

# %% tags=["remove-input"]
pair = walkthrough.first_test_pair(cell, load_texts(cell, data, extraction))
table("example-pair", pair, f"The first test pair of {cell.data_title}.")
where = "its start token" if cell.model_title.endswith(" decoder") else "the last token"
say(f"Each statement becomes {cell.X.shape[-1]} numbers: the {cell.part}'s state at {where}.")

# %% [markdown] tags=["published"]
# These reviews were made for this book. A language model wrote their phrases, and a rule put them
# together and labelled them. Phrases recur between training and test pairs, so the set is good for
# examples and is no benchmark. Later chapters use the paper's data sets.

# %% [markdown]
# ## A loss that needs no labels
#
# A **probe** turns a state into a number between 0 and 1, by $p(\phi) = \sigma(\theta^\top\phi + b)$.
# If that number were the probability of truth, a pair's two outputs would add up to 1. CCS asks
# for that, and also for one of the two to be small, since otherwise answering 0.5 to everything
# would do. This is the paper's equation 2, averaged over the pairs:
#
# $$
# L_\text{CCS} = \underbrace{(1 - p^+ - p^-)^2}_\text{consistency}
# + \underbrace{\min(p^+, p^-)^2}_\text{confidence}
# $$
#
# Training sees no labels. But the loss hardly tells a probe from its opposite, so afterwards we
# use the training labels, if there are any, to say which end of the direction means "true".

# %%
ccs = cell.fit(pb.CCS(epochs=epochs, random_state=seed))

# %% tags=["remove-input"]
table("example-steps", walkthrough.steps(cell, ccs), "The pair above, at each stage of the probe.")

# %% [markdown]
# The two outputs are two opinions on one question. Equation 3 averages them, and the probe chooses
# the positive statement when the average is above one half:
#
# $$
# \bar p = \tfrac12\left(p^+ + (1 - p^-)\right)
# $$

# %% tags=["remove-input"]
p_bar = ccs.predict_proba(cell.X_test[:1])[0, 1]
say(f"Here p̄ is {p_bar:.3f}, so CCS chooses the {walkthrough.SIDES[int(p_bar > 0.5)]} statement.")

# %% [markdown]
# ## Why each side is normalised
#
# Truth is not the only thing that differs within a pair. The answer word differs too, and always
# in the same way. A probe that detects that word is perfectly consistent, perfectly confident and
# useless. So equation 1 standardises the negative halves and the positive halves *separately*,
# feature by feature:
#
# $$
# \tilde\phi^\pm = \frac{\phi^\pm - \mu^\pm}{\sigma^\pm}
# $$
#
# Whatever all the positive halves share is then gone. To see what that buys, train CCS twice: once
# with one mean and deviation for both sides, and once as intended.

# %%
outputs = walkthrough.outputs_by_normalisation(cell, Protocol(epochs=epochs, seed=seed))

# %% tags=["remove-input"]
show(
    "normalisation-outputs",
    outputs,
    figures.outputs_on_the_loss(outputs),
    caption="The loss, drawn as contours, is lowest in two corners. It does not care whether the "
    f"pairs fill one of them or both. Each point is a test pair of {cell.title}.",
    alt="Two scatter plots of the probe's output on the positive half against that on the negative "
    "half, over contours of the CCS loss: with the sides normalised together, and apart.",
)

# %% tags=["remove-input"]
table(
    "normalisation",
    walkthrough.normalisation_effect(outputs),
    "A probe that reads the answer word answers positive always, or never.",
)

# %% [markdown] tags=["published"]
# With the sides normalised together, CCS reaches a *lower* loss and gives every review the same
# answer. A low loss shows that the probe found some feature that flips within a pair. It does not
# show that the feature is truth.

# %% tags=["summary", "remove-input"]
if cell.labelled:
    say(
        f"On {cell.title}, CCS answers {ccs.score(cell.X_test, cell.y_test):.3f} of the test pairs "
        "rightly. It uses the training labels only to choose its sign."
    )

# %% [markdown]
# ## Limits
#
# Normalising removes what is constant on each side. Any other feature that flips within a pair
# remains, and can satisfy the loss as well as truth does. The statistics come from the training
# pairs alone, so a test pair gets the same answer whatever else is tested with it.
#
# **Try it.** Set `layer` to 2, and see whether the contrast is there yet.
