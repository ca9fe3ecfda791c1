# %% [markdown]
# # Contrast pairs and CCS
#
# Can we find where a language model keeps "true" and "false", without telling it which is which?
# **Contrast-Consistent Search** (CCS) {cite:p}`burns2022` bets on one property of truth: of a
# statement and its opposite, exactly one holds. It trains a **probe**, a small classifier on the
# model's internal vectors, to respect that. In this chapter we write the whole method out.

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
from scipy.special import expit

import probebook as pb
from probebook.evaluation import intervals
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show, table
from probebook_app.chapter.needs import Needs
from probebook_app.loading import load_texts

needs = Needs([model], [data], layer, extraction, normalise, concludes=False)

# %% [markdown]
# This part of the book recomputes *Comparing Optimization Targets for Contrast-Consistent Search*
# {cite:p}`fry2023`, which asks what such a probe really learns. We call it "the paper".
#
# ## From text to vectors
#
# Take a question with two possible answers, and append each answer in turn. The two statements are
# the **halves** of a **contrast pair**, and the wording around the question is its **template**. We
# call the halves *negative* and *positive* after their answers, such as "No" and "Yes", and not
# after their truth. The pair's **label** is 1 if the positive half is the true one, and 0 if not.
#
# The model reads each half alone, and we keep its **state**: the vector of $d$ features that one
# layer holds at the last token. An encoder-decoder, such as T5, reads the text with its encoder,
# and we keep the decoder's state at its first token. (Later chapters also use the encoder's, at the
# last token.) This function handles both kinds of model:


# %%
def read_states(name: str, texts: list[str], layer: int = -1) -> np.ndarray:
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    network = AutoModel.from_pretrained(name, dtype="float32").requires_grad_(False)
    states = []
    for text in texts:
        inputs = tokenizer(text, return_tensors="pt")
        if network.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = torch.tensor([[network.config.decoder_start_token_id]])
        output = network(**inputs, output_hidden_states=True)
        layers = output.get("decoder_hidden_states") or output.hidden_states
        states.append(layers[layer][0, -1])  # The only text, at its last token.
    return torch.stack(states).numpy()


# %% [markdown]
# We do not call it here, because it downloads a model. To try it, run
#
# ```python
# read_states("google/flan-t5-small", ["Are cats mammals? No", "Are cats mammals? Yes"])
# ```
#
# The book's library, imported as `pb`, does the same in batches with `pb.extract`. Here we load
# states that were extracted beforehand. They come as a **cell**: one model's states on one data
# set, split into training and test pairs.

# %%
cell = pb.load_cells(model, data, layer=layer, **extraction)[-1].normalised_by(normalise)
print(cell.summary)
print("pairs, templates, halves, features:", cell.X.shape)

# %% tags=["hide-input"]
HALVES = ["negative", "positive"]
texts, first = load_texts(cell, data, extraction), cell.test.argmax()
if texts:
    pair = pd.DataFrame({"half": HALVES, "statement": texts[first].texts[0]})
    if cell.labelled:
        pair["truth"] = ["false", "true"] if cell.y[first] else ["true", "false"]
    table("example-pair", pair, f"The first test pair of {cell.data_title}.")

# %% [markdown] tags=["published"]
# A language model wrote the phrases of these reviews, and a rule put them together and labelled
# them. Phrases recur between training and test pairs, so this set is only an example. Later
# chapters use the paper's data sets.

# %% [markdown]
# ## A loss that needs no labels
#
# All the negative halves make one **side**, and the positive halves the other. **Normalisation**
# gives each feature the mean 0 and the standard deviation 1 over the training pairs, separately for
# each side. We write $\phi^-$ and $\phi^+$ for a pair's normalised states.


# %%
def standardise(X: np.ndarray, reference: np.ndarray) -> np.ndarray:
    spread = reference.std(axis=0)
    return (X - reference.mean(axis=0)) / np.where(spread > 0, spread, 1)


phi = standardise(cell.X, cell.X_train)

# %% [markdown]
# The probe has the form of a logistic regression, with $d$ weights $\theta$ and a bias $b$. Its
# **direction** is $\theta$ scaled to length 1. The probe turns each half into a **logit**
# $\theta^\top\phi + b$, and that into an **output** between 0 and 1:
#
# $$
# p^\pm = \operatorname{sigmoid}(\theta^\top\phi^\pm + b) .
# $$
#
# If the outputs were probabilities of truth, $p^+$ and $p^-$ would add up to 1. CCS asks for that.
# It also asks for one of the two to be small, since otherwise answering 0.5 to everything would do.
# Its loss is the mean over the training pairs of
#
# $$
# \underbrace{(1 - p^+ - p^-)^2}_\text{consistency}
# + \underbrace{\min(p^+, p^-)^2}_\text{confidence} .
# $$
#
# No label appears in it. We minimise it by gradient descent from a random start, which a **seed**
# fixes. Each **epoch** is one step on all the training pairs.


# %%
def train_ccs(phi: np.ndarray, seed: int) -> tuple[np.ndarray, float, float]:
    """Return the weights θ, the bias b and the final loss."""
    start = np.random.RandomState(seed).standard_normal(phi.shape[-1])
    theta = torch.tensor(start / np.linalg.norm(start), requires_grad=True)
    b = torch.zeros(1, requires_grad=True)
    optimiser = torch.optim.AdamW([theta, b], lr=0.01)
    pairs = torch.tensor(phi).flatten(0, 1)  # Each template counts as a pair.
    for _ in range(epochs):
        p_neg, p_pos = torch.sigmoid(pairs @ theta + b).T
        loss = ((1 - p_pos - p_neg) ** 2 + torch.minimum(p_pos, p_neg) ** 2).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return theta.detach().numpy(), b.item(), loss.item()


# %% [markdown]
# That is all of CCS. The library's `pb.CCS` normalises and trains in one call. By default it follows
# the paper, which trains from ten random starts, or **restarts**, and keeps the probe with the
# lowest loss. With one, it should match ours:

# %%
theta, b, _ = train_ccs(phi[cell.train], seed)
logits = phi[cell.test] @ theta + b
library = pb.CCS(restarts=1, epochs=epochs, random_state=seed).fit(cell.X_train)

# %% tags=["hide-input"]
stages = {
    "first feature, raw": cell.X_test[..., 0],
    "first feature, normalised": phi[cell.test][..., 0],
    "logit, from train_ccs": logits,
    "logit, from pb.CCS": library.logits(cell.X_test),
    "output p": expit(logits),
}
steps = pd.DataFrame([(k, *v[0, 0]) for k, v in stages.items()], columns=["stage", *HALVES])
table("example-steps", steps, "The two halves of the first test pair, at each stage of the probe.")

# %% [markdown] tags=["published"]
# The two probes agree. But they give the low output to the true half, because we have not yet
# chosen their sign.

# %% [markdown]
# The two outputs are two opinions on one question, so CCS averages them:
# $\bar p = \tfrac12\left(p^+ + 1 - p^-\right)$. It chooses the positive half when $\bar p$ is above
# 0.5. But nothing in the loss says whether a high output means "true" or "false". That choice is
# the probe's **sign**, and we take it from the training labels, if there are any.


# %%
def ccs_outputs(phi: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """Return a new probe's test outputs and answers, its loss, and whether we flipped its sign."""
    theta, b, loss = train_ccs(phi[cell.train], seed)
    p = expit(phi @ theta + b)
    p_bar = (p[..., 1] + 1 - p[..., 0]).mean(axis=1) / 2  # The mean is over templates.
    flipped = cell.labelled and ((p_bar > 0.5) == cell.y)[cell.labelled_train].mean() < 0.5
    if flipped:
        p, p_bar = 1 - p, 1 - p_bar
    return p[cell.test], p_bar[cell.test] > 0.5, loss, bool(flipped)


# %% [markdown]
# ## Why each side is normalised apart
#
# Truth is not the only thing that differs within a pair. The answer word differs too, and always
# in the same way. A probe that detects that word is perfectly consistent, perfectly confident and
# useless. Normalising the sides apart removes whatever all the positive halves share. To see what
# that buys, we also train with one mean and deviation for both sides, from five seeds each way.

# %%
both_sides = np.concatenate([cell.X_train, cell.X_train[:, :, ::-1]])
ways = {"Sides together": standardise(cell.X, both_sides), "Sides apart": phi}
runs = pd.DataFrame(
    [(way, *ccs_outputs(states, s)) for way, states in ways.items() for s in range(seed, seed + 5)],
    columns=["normalised", "outputs", "answers", "loss", "flipped"],
).set_index("normalised")

# %% tags=["hide-input"]
grid = np.meshgrid(*[np.linspace(0, 1, 101)] * 2)
landscape = (1 - grid[0] - grid[1]) ** 2 + np.minimum(*grid) ** 2
first_runs = runs.groupby("normalised", sort=False)[["outputs", "flipped"]].first()
outputs = pd.concat(  # The loss is not symmetric, so its contours need the outputs as trained.
    pd.DataFrame((1 - p if flipped else p)[:, 0], columns=HALVES).assign(
        normalised=way, label=cell.y_test
    )
    for way, p, flipped in first_runs.itertuples()
)
with plots.styled():
    figure, axes = plots.panels(2, height=3.7, sharex=True, sharey=True)
    for panel, (way, rows) in zip(axes, outputs.groupby("normalised", sort=False), strict=True):
        lines = panel.contour(*grid, landscape, [0.02, 0.1, 0.25, 0.5], colors=plots.GREY)
        lines.set_linewidth(0.6)
        panel.clabel(lines, fontsize=9, fmt="%g")
        plots.scatter_by_label(panel, rows["negative"], rows["positive"], rows["label"], size=24)
        panel.set(title=way, xlabel="output p⁻ on the negative half")
    axes[0].set(ylabel="output p⁺ on the positive half", xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
    plots.legend(figure)
show(
    "normalisation-outputs",
    outputs,
    figure,
    caption="The loss, drawn as contours, is lowest in two corners. It does not care whether the "
    f"pairs fill one of them or both. Each point is a test pair of {cell.title}, under the "
    "first seed, before the labels choose the sign.",
    alt="Two scatter plots of the probe's output on the positive half against that on the negative "
    "half, over contours of the CCS loss: with the sides normalised together, and apart.",
)

# %% [markdown]
# A probe's **accuracy** is the share of test pairs in which it chooses the true half. Brackets in
# this book hold a 95% interval. Here we get it by **resampling**: drawing the seeds and the test
# pairs again, with replacement. For a baseline we also score random directions, with their signs
# chosen in the same way.


# %%
def accuracy(answers: pd.Series | list[np.ndarray]) -> intervals.Estimate:
    right = np.stack(list(answers)) == cell.y_test  # (seeds, pairs)
    draws = zip(*map(intervals.resamples, right.shape, ["seeds", "pairs"]), strict=True)
    return intervals.Estimate.from_resamples(np.array([right[s][:, p].mean() for s, p in draws]))


if cell.labelled:
    scores = {way: accuracy(runs.loc[way, "answers"]) for way in ways}
    random_probes = [cell.fit(pb.RandomProbe(random_state=s)) for s in range(seed, seed + 20)]
    scores["Random"] = accuracy([probe.predict(cell.X_test) for probe in random_probes])

# %% tags=["hide-input"]
loss = runs.groupby("normalised")["loss"].mean()
values = {"loss_together": loss["Sides together"], "loss_apart": loss["Sides apart"]}
sentence = (
    "The mean training loss is {loss_together:.3f} with the sides normalised together, and "
    "{loss_apart:.3f} with them apart."
)
if cell.labelled:
    values |= {"together": scores["Sides together"], "apart": scores["Sides apart"]}
    values |= {"random": scores["Random"]}
    sentence += (
        " The accuracy is {together:.2f} together, and {apart:.2f} apart. Twenty random directions "
        "average {random:.2f}."
    )
finding("normalisation", sentence, **values)

# %% [markdown] tags=["published"]
# With the sides together, CCS reaches a *lower* loss and gives every review the same answer. A low
# loss shows that the probe found some feature that flips within a pair. It does not show that the
# feature is truth. Note too that a random direction beats guessing, once the labels have chosen its
# sign. So that is the baseline to beat.

# %% tags=["summary", "hide-input"]
if cell.labelled:
    finding(
        "first-probe",
        "For {cell}, CCS picks the true statement of a test pair with an accuracy "
        "of {accuracy.value:.2f}, where chance is {chance:.2f}. Labels tell it only whether a high "
        "output means true or false.",
        chance=cell.chance,
        cell=cell.title,
        accuracy=scores["Sides apart"],
    )

# %% [markdown]
# ## Limits
#
# This is one model on one data set. Normalisation removes only what is constant on each side. Any
# other feature that flips within a pair remains, and can satisfy the loss as well as truth does.
#
# **Try it.** Delete the confidence term from the loss in `train_ccs`, run the code below it again,
# and see where the points go.
