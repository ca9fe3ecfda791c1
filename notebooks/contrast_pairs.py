# %% [markdown]
# # Contrast pairs and CCS
#
# Can we find where a language model keeps "true" and "false", without telling it which is which?
# **Contrast-Consistent Search** (CCS) {cite:p}`burns2022` bets on one property of truth: of a
# statement and its opposite, exactly one holds. It trains a **probe**, a small classifier that
# reads the model's hidden state, to respect that.
#
# This part of the book recomputes *Comparing Optimization Targets for Contrast-Consistent Search*
# {cite:p}`fry2023`, which asks what such a probe really learns. We call it "the paper", and use its
# equation numbers. First, we follow one pair of statements from text to prediction.

# %% tags=["parameters"]
model: str = "google/flan-t5-small"  # a hub name or a local folder
data: str = "reviews"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import probebook as pb
from probebook.book import plots
from probebook.book.display import say, show, table
from probebook.book.needs import Needs
from probebook.data.pairs import Pair
from probebook.evaluation.cells import Cell
from probebook.evaluation.loading import load_texts
from probebook.probes import losses
from probebook.probes.normalisation import Normalisation
from probebook.probes.search import RESTARTS
from probebook.probes.training import Trainer

needs = Needs([model], [data], layer, extraction, normalise)

# %% [markdown]
# ## From text to vectors
#
# Take a question with two possible answers, and append each answer in turn. The two statements are
# a **contrast pair**, and the wording around the question is its **template**. We call the halves
# *negative* and *positive* after their answers, whichever is true. The pair's **label** $y$ is 1 if
# the positive half is the true one, and 0 if not.
#
# The model reads each statement alone, and we keep one **hidden state** for it, a vector of $d$
# features from one layer: $\phi^-$ and $\phi^+$. Some models have two parts, an encoder and a
# decoder, with a state in each. One part's states on one data set are a **cell**, as in the paper's
# tables. A probe learns from a cell's training pairs, and is scored on its test pairs. In the code,
# `pb` is this book's library, and `needs` loads the chapter's cells.

# %%
cell = needs.cell()
cell

# %% tags=["hide-input"]
SIDES = ("negative", "positive")


def first_test_pair(cell: Cell, texts: list[Pair] | None) -> pd.DataFrame:
    index = int(cell.test.argmax())
    statements = texts[index].texts[0] if texts else ("(not stored with the activations)",) * 2
    truth = [("false", "true")[int(side == cell.y[index])] for side in (0, 1)]
    frame = pd.DataFrame({"half": SIDES, "statement": statements, "truth": truth})
    return frame if cell.y[index] >= 0 else frame.drop(columns="truth")


pair = first_test_pair(cell, load_texts(cell, data, extraction))
table("example-pair", pair, f"The first test pair of {cell.data_title}.")
where = "its start token" if cell.model_title.endswith(" decoder") else "the last token"
origin = f": the {cell.part}'s state at {where}" if cell.part else ""
if cell.activations and "pool" in cell.activations.provenance:
    origin = f": the mean of the {cell.part}'s states over its tokens"
say(f"Each statement becomes {cell.X.shape[-1]} numbers{origin}.")

# %% [markdown] tags=["published"]
# These reviews were made for this book. A language model wrote their phrases, and a rule put them
# together and labelled them. Phrases recur between training and test pairs, so the set is good for
# examples and is no benchmark. Later chapters use the paper's data sets.

# %% [markdown]
# ## A loss that needs no labels
#
# All the negative halves make one **side**, and the positive halves the other. First **normalise**
# each side on its own, feature by feature. Here $\mu^\pm$ and $\sigma^\pm$ are that side's mean and
# standard deviation over the training pairs. This is equation 1, and from now on $\phi^\pm$ is the
# result:
#
# $$
# \phi^\pm \leftarrow \frac{\phi^\pm - \mu^\pm}{\sigma^\pm}
# $$
#
# The probe has $d$ weights $\theta$, which point in its **direction**, and a bias $b$. It turns each
# half into a **logit** $\theta^\top\phi + b$, and that into an output between 0 and 1:
#
# $$
# \begin{gathered}
# p^\pm = \operatorname{sigmoid}(\theta^\top\phi^\pm + b), \\
# \operatorname{sigmoid}(z) = 1 / (1 + e^{-z})
# \end{gathered}
# $$
#
# If the outputs were probabilities of truth, $p^+$ and $p^-$ would add up to 1. CCS asks for that,
# and also for one of the two to be small, since otherwise answering 0.5 to everything would do. Its
# loss, equation 2, is the mean over the training pairs of
#
# $$
# \underbrace{(1 - p^+ - p^-)^2}_\text{consistency}
# + \underbrace{\min(p^+, p^-)^2}_\text{confidence} .
# $$
#
# No label appears in it. Here is the whole method, beside the library's. Both begin at one random
# start, fixed by a **seed**, and each **epoch** is one step of gradient descent:

# %%
X = cell.X_train  # (pairs, templates, 2 halves, d features)
phi = torch.tensor((X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1)).flatten(0, 1)

start = np.random.RandomState(seed).standard_normal(X.shape[-1])
theta = torch.tensor(start / np.linalg.norm(start), requires_grad=True)
b = torch.zeros(1, requires_grad=True)
optimiser = torch.optim.AdamW([theta, b], lr=0.01)
for _ in range(epochs):
    p_neg, p_pos = torch.sigmoid(phi @ theta + b).T
    loss = ((1 - p_pos - p_neg) ** 2 + torch.minimum(p_pos, p_neg) ** 2).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

direction = (theta / theta.norm()).detach().numpy()
library = pb.CCS(restarts=1, epochs=epochs, random_state=seed).fit(X)
print(f"cosine between the two directions: {abs(direction @ library.direction_):.4f}")

# %% [markdown]
# The **cosine** of two directions is 1 if they are the same, and near 0 if they are unrelated. We
# always drop its sign, because the loss hardly tells a probe from its opposite. Which end means
# "true" is the probe's **sign**, and we take that from the training labels, if there are any. From
# here on, as in the paper, we train from ten random starts and keep the probe with the lowest loss.

# %%
ccs = cell.fit(pb.CCS(epochs=epochs, random_state=seed))


# %% tags=["hide-input"]
def steps(cell: Cell, ccs: pb.CCS) -> pd.DataFrame:
    """The first test pair at each stage, under the first template."""
    pair = cell.X_test[:1]
    stages = {
        "first feature, raw": pair[..., 0],
        "first feature, normalised": cell.normalisation(pair)[..., 0],
        "logit θᵀφ + b": ccs.logits(pair),
        "output p": ccs.outputs(pair),
    }
    rows = [(stage, *values[0, 0]) for stage, values in stages.items()]
    return pd.DataFrame(rows, columns=["stage", *SIDES])


table("example-steps", steps(cell, ccs), "The first test pair, at each stage of the probe.")

# %% [markdown]
# The two outputs are two opinions on one question. Equation 3 averages them, and the probe chooses
# the positive statement when the average is above one half:
#
# $$
# \bar p = \tfrac12\left(p^+ + (1 - p^-)\right)
# $$

# %% tags=["hide-input"]
p_bar = ccs.predict_proba(cell.X_test[:1])[0, 1]
say(f"Here p̄ is {p_bar:.3f}, so CCS chooses the {SIDES[int(p_bar > 0.5)]} statement.")

# %% [markdown]
# ## Why each side is normalised
#
# Truth is not the only thing that differs within a pair. The answer word differs too, and always
# in the same way. A probe that detects that word is perfectly consistent, perfectly confident and
# useless. Normalising the sides *separately* removes whatever all the positive halves share. To see
# what that buys, train CCS twice: once with one mean and deviation for both sides, and once as
# intended.


# %% tags=["hide-input"]
def outputs_by_normalisation(cell: Cell, epochs: int, seed: int) -> pd.DataFrame:
    """CCS's outputs on test pairs, under the first template, and whether they choose rightly."""
    pairs = cell.X_train
    both_sides = np.concatenate([pairs, pairs[:, :, ::-1]])
    frames = []
    for name, source in {"both sides together": both_sides, "each side apart": pairs}.items():
        normalise = Normalisation.of(source)
        trainer = Trainer(pairs, epochs=epochs, random_state=seed, normalisation=normalise)
        probe = trainer.ccs(RESTARTS).best()
        outputs = cell.orient(pb.CCS().set_trained(normalise, probe)).outputs(cell.X_test)
        frame = pd.DataFrame(outputs[:, 0], columns=list(SIDES))
        frames.append(frame.assign(normalised=name, label=cell.y_test, loss=probe.loss[0]))
    return pd.concat(frames, ignore_index=True)


# %% tags=["hide-input"]
outputs = outputs_by_normalisation(cell, epochs, seed)


# %% tags=["hide-input"]
@plots.styled()
def outputs_on_the_loss(outputs: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(2, height=3.7, sharex=True, sharey=True)
    grid = torch.meshgrid(*[torch.linspace(0, 1, 101)] * 2, indexing="xy")
    loss = losses.ccs(grid[0][..., None], grid[1][..., None])
    for panel, (name, pairs) in zip(axes, outputs.groupby("normalised", sort=False), strict=True):
        lines = panel.contour(
            *grid, loss, [0.02, 0.1, 0.25, 0.5], colors=plots.GREY, linewidths=0.6
        )
        panel.clabel(lines, fontsize=9, fmt="%g")
        plots.scatter_by_label(panel, pairs["negative"], pairs["positive"], pairs["label"], size=24)
        panel.set(title=str(name).capitalize())
        panel.set(xlabel="output p⁻ on the negative half", xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
    axes[0].set_ylabel("output p⁺ on the positive half")
    plots.legend(figure)
    return figure


show(
    "normalisation-outputs",
    outputs,
    outputs_on_the_loss(outputs),
    caption="The loss, drawn as contours, is lowest in two corners. It does not care whether the "
    f"pairs fill one of them or both. Each point is a test pair of {cell.title}.",
    alt="Two scatter plots of the probe's output on the positive half against that on the negative "
    "half, over contours of the CCS loss: with the sides normalised together, and apart.",
)


# %% tags=["hide-input"]
def normalisation_effect(outputs: pd.DataFrame) -> pd.DataFrame:
    chosen = outputs["positive"] > outputs["negative"]
    columns = {"training loss": outputs["loss"], "share answered positive": chosen}
    if (outputs["label"] >= 0).all():
        columns["test accuracy"] = chosen == outputs["label"]
    return pd.DataFrame(columns).groupby(outputs["normalised"], sort=False).mean().reset_index()


table(
    "normalisation",
    normalisation_effect(outputs),
    "A probe that reads the answer word answers positive always, or never.",
)

# %% [markdown] tags=["published"]
# With the sides normalised together, CCS reaches a *lower* loss and gives every review the same
# answer. A low loss shows that the probe found some feature that flips within a pair. It does not
# show that the feature is truth.

# %% tags=["summary", "hide-input"]
if cell.labelled:
    say(
        f"On test pairs of {cell.data_title}, read by {cell.model_title}, CCS picks the true statement "
        f"with an accuracy of {ccs.score(cell.X_test, cell.y_test):.3f}, where guessing gives 0.5. "
        "Labels tell it only which of its two answers to call true."
    )

# %% [markdown]
# ## Limits
#
# Normalising removes what is constant on each side. Any other feature that flips within a pair
# remains, and can satisfy the loss as well as truth does. The statistics come from the training
# pairs alone, so a test pair gets the same answer whatever else is tested with it.

# %% [markdown] tags=["published"]
# **Try it.** Set `layer` to 2, and see whether the contrast is there yet.
