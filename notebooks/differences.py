# %% [markdown]
# # Where the paper and its code differ
#
# {cite:t}`fry2023` published their code, which made this book possible. Does it do what their text
# says? Mostly it does, and this page lists the exceptions for anyone who replicates the paper. We
# read `CCSPaper.ipynb` in `ash-ai-safety-hub/g3-nandi`, at commit `ebf7430`. The printed results may
# have come from another version, so a difference need not be an error in them.

# %% tags=["parameters"]
model: str = "cross-encoder/nli-deberta-v3-small"  # a hub name or a local folder
data: str = "amazon_polarity"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import pandas as pd

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, require, show, table
from probebook_app.chapter.needs import Needs

needs = Needs([model], [data], layer, extraction, normalise)

# %% [markdown]
# ## The differences
#
# As in [the MD loss](md_loss.ipynb), $u$ is a pair's displacement, $v$ is twice its midpoint, and
# $\theta$ is a direction. Let $\mu$ and $\sigma$ be the mean and the standard deviation of
# $\lvert\theta^\top u\rvert$ over the training pairs. The **Mean Absolute** (MA) loss,
# $\lambda\sigma - (1 - \lambda)\mu$, asks for displacements that are large and of like size. The
# **Square Mean Root** (SMR) loss is the same with another mean, given in row 3.
#
# | | The text | The code | This book |
# |---|---|---|---|
# | 1. The sign in MA and SMR | $\lambda\sigma + (1 - \lambda)\mu$, which shrinks the displacements | $\lambda\sigma - (1 - \lambda)\mu$ | The code's |
# | 2. The scale of MD's $\lambda$ | $\sigma_m^2$ comes from $v$ | From $v/2$, so its $\lambda$ is $\lambda / (4 - 3\lambda)$ in equation 6 | `pb.MD` takes the text's. Searches and tables use the code's, **the authors' scale** |
# | 3. SMR's mean | The root of the mean of $(\theta^\top u)^2$, which gives PCA at $\lambda = 0$ | The square of the mean of $\sqrt{\lvert\theta^\top u\rvert}$. The paper's Table 7 agrees with this | `pb.SMR` defaults to the text's. The tables use the code's |
# | 4. PCA | The displacements' direction of most variance | Of least variance. The tables look unaffected: their PCA matches MD at $\lambda = 0$ | The text's |
# | 5. The paper's Figure 1 | Training statements, coloured by truth, against the first principal component | Test statements, coloured by the pair's label, against row 4's direction made orthogonal to $\theta$ | [The text's, with both colourings](hyperplane.ipynb) |
# | 6. Normalisation | Each side apart | For each template, with statistics from training and test pairs | For each template, from training pairs only |
# | 7. The search for $\lambda$ | Three fresh probes at each value | One probe, trained on from value to value | The text's |
# | 8. Templates | Not mentioned | All those in the PromptSource collection, each scored apart. But most printed accuracies are multiples of 1/400, as if from one | Any number, each scored apart |
# | 9. The supervised probe | CCS's structure, with no loss named | Squared error on both halves | The same, with the label as the positive half's target |
#
# The code also settles what the text leaves open, and we follow it:
#
# - Training is full-batch AdamW, at its default weight decay. $\theta$ starts at length 1. MD, MA and
#   SMR divide it by its length inside the loss, and never reset it.
# - A tie in a search goes to the first $\lambda$. Cosines are absolute values, and an accuracy $a$
#   is reported as $\max(a, 1 - a)$.
# - Question and answer both go to an encoder, which is read at its last token. The decoder sees only
#   its start token. Prompts that are too long are dropped.
# - AG News becomes a choice between the true topic and one other, in random order.
#
# Two printed numbers need a note. In the paper's Table 4, CCS's accuracy on AG News is 0.5924. That
# repeats its cosine in Table 8, and may be a slip. And the chance that two random directions in 1,024 dimensions have a
# cosine of 0.63 or more is $\frac12 I_{1 - 0.63^2}(511.5, \frac12) \approx 9 \times 10^{-115}$, where
# $I$ is the regularised incomplete beta function. The paper has $10^{-237}$, and its point stands.
#
# ## Do they matter?
#
# Rows 1 to 4 change a loss, so we train each both ways on one cell (one model on one data set). MA
# and SMR have $\lambda = 0$. MD has 0.98, a typical value in the paper's tables. A direction's **cosine
# to CCS** is 1 if it is CCS's own, and near 0 if it is unrelated.

# %%
cell = pb.load_cells(model, data, layer=layer, **extraction)[-1].normalised_by(normalise)
require(cell.labelled, "it needs labels, and the data has none")
readings = {
    "1. MA, text": pb.LossProbe(lambda negative, positive: (positive - negative).abs().mean(-1)),
    "1. MA, code": pb.MA(0),
    "2. MD, text": pb.MD(0.98),
    "2. MD, code": pb.MD(0.98 / (4 - 3 * 0.98)),
    "3. SMR, text": pb.SMR(0, mean="root-mean-square"),  # Both have the code's sign.
    "3. SMR, code": pb.SMR(0, mean="square-mean-root"),
    "4. PCA, text": pb.DisplacementPCA(),
    "4. PCA, code": pb.LossProbe(lambda negative, positive: (positive - negative).var(-1)),
}
results = pb.compare_cells(cell, readings, cosine=True, epochs=epochs, seed=seed)

# %% tags=["hide-input"]
columns = {"method": "reading", "cosine": "cosine to CCS"}
table(
    "readings",
    results[["method", "cosine", "accuracy", "low", "high"]].rename(columns=columns),
    f"Each loss as the text and as the code has it, for {cell.title}. The accuracy is on test "
    f"pairs, where chance is {cell.chance:.2f}.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** the text's MA and the code's PCA both shrink the displacements, and their
# > accuracy falls most of the way to chance. A printed $\lambda$ that is put straight into the paper's
# > equation 6 gives a direction less like CCS's. SMR's mean matters little here.

# %% [markdown]
# The text and the code both train MD by gradient descent, and this book solves it
# exactly. Do the two find the same direction?

# %%
rows = []
for lam in (0, 0.9, 0.95, 0.98, 0.999):
    exact = cell.fit(pb.MD(lam / (4 - 3 * lam)))
    descent = cell.fit(pb.MD(exact.lam, solver="gradient", epochs=epochs, random_state=seed))
    rows.append({"lambda": lam, "cosine": abs(exact.direction_ @ descent.direction_)})
convergence = pd.DataFrame(rows)

# %% tags=["hide-input"]
with plots.styled():
    figure, (panel,) = plots.panels(height=2.6)
    panel.plot(plots.lambda_position(convergence["lambda"]), convergence["cosine"], "o-")
    panel.set(ylabel="cosine to the exact solution", ylim=(0, 1.05))
    plots.lambda_axis(panel)
show(
    "convergence",
    convergence,
    figure,
    caption="A cosine below 1 means that gradient descent has not reached MD's minimum. The best of "
    f"ten runs of {epochs:,} epochs on the training pairs of {cell.title}, with λ on the authors' "
    "scale.",
    alt="The cosine between the direction found by gradient descent and the exact one, against lambda.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** they agree until $\lambda$ nears 1. At a value typical of those with which
# > the paper imitates CCS, gradient descent stops far from the minimum in this cell.
# > [The tables](tables.ipynb) show what that does to the results in every cell.

# %% tags=["summary", "hide-input"]
by_reading = results.set_index("method")
finding(
    "differences",
    "Take a printed λ of 0.98, and {cell}. MD has a cosine to CCS of {converted:.2f} on the code's "
    "scale, and {unconverted:.2f} on the text's. At that λ, the paper's gradient descent ends at a "
    "cosine of {descent:.2f} to the exact solution that this book uses.",
    cell=cell.title,
    converted=by_reading.loc["2. MD, code", "cosine"],
    unconverted=by_reading.loc["2. MD, text", "cosine"],
    descent=convergence.set_index("lambda").loc[0.98, "cosine"],
)

# %% [markdown]
# ## Limits
#
# One cell and one seed can show that a difference matters, but not that it never does. Rows 6 to 9
# are not measured here.
#
# **Try it.** Set `epochs` to 5000, and see how much closer gradient descent comes.
