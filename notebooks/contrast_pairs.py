# %% [markdown]
# # Contrast pairs and CCS
#
# Can we find where a language model keeps "true" and "false", without telling it which is which?
#
# Give the model one question twice, with opposite answers: "Are cats mammals? No" and "Are cats
# mammals? Yes". These are the two **halves** of a **contrast pair**. We need not know the answer to
# know that exactly one half is true. The model turns each half into a **state**, a long vector of
# numbers. **Contrast-Consistent Search** (CCS) {cite:p}`burns2022` looks for a direction along which
# the two states of every pair fall on opposite sides, and bets that this direction is truth.

# %% tags=["parameters"]
model: str = "google/flan-t5-small"  # a hub name or a local folder
data: str = "reviews"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import textwrap
from os.path import commonprefix

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from scipy.special import expit

import probebook as pb
from probebook import recorded
from probebook_app.chapter import pair_lines, plots
from probebook_app.chapter.display import finding, show, table
from probebook_app.chapter.needs import Needs
from probebook_app.loading import load_texts

needs = Needs([model], [data], layer, extraction, normalise, concludes=False)

# %% [markdown]
# This part of the book recomputes *Comparing Optimization Targets for Contrast-Consistent Search*
# {cite:p}`fry2023`, which asks what CCS really finds. We call it "the paper", and you need not have
# read it. This chapter writes CCS out in full.
#
# ## One pair, from text to answer
#
# The book's library, `pb`, loads states that were extracted beforehand. They come as a **cell**: one
# model's states on one data set, split into training pairs and test pairs. We fit a probe to the
# training pairs, and follow one test pair through it.

# %%
cell = pb.load_cells(model, data, layer=layer, **extraction)[-1].normalised_by(normalise)
probe = cell.fit(pb.CCS(restarts=1, epochs=epochs, random_state=seed))
print(cell)
print("pairs, templates, halves, features:", cell.X.shape)

# %% tags=["summary", "hide-input"]
# With the default parameters we draw a recording of a larger model, whose picture is plainer.
pictured = cell
if (model, data, layer, extraction, normalise) == (recorded.SMALL, "reviews", -1, {}, "side"):
    pictured = pb.load_cells(recorded.T5, "amazon_polarity")[-1]
states = pictured.normalisation(pictured.X)
places = states @ pair_lines.plane(pictured, states)
lines = pair_lines.halves(pictured, places, 50)
of_all = ""
if pictured.labelled:
    negative, positive = places[pictured.test, 0, :, 0].T
    rightwards = ((positive > negative) == pictured.y_test).mean()
    of_all = f" Of all {len(negative)} test pairs, {rightwards:.0%} run rightwards."
with plots.styled():
    figure, (panel,) = plots.panels(height=4.6)
    pair_lines.draw(panel, lines, size=70)
    for marks in panel.collections:
        marks.set(linewidth=2, alpha=0.85)  # To be legible at half the size.
    panel.set(xticks=[], yticks=[])
    panel.set_xlabel(pair_lines.X_LABEL, size=16)
    panel.set_ylabel(pair_lines.Y_LABEL, size=16)
    figure.legend(loc="outside upper center", ncols=3, fontsize=16, handletextpad=0, reverse=True)
show(
    "pair-lines",
    lines,
    figure,
    caption="Each line is one contrast pair, and joins its false half to its true one. Where the "
    "lines point the same way, one direction tells true from false. These are the normalised states "
    f"of the first {len(lines) // 2} test pairs of {pictured.title}, seen in two of their "
    f"{states.shape[-1]} dimensions. Labels chose the colours and which end is left, but not the "
    f"plane.{of_all}",
    alt="Contrast pairs drawn as lines in a plane, each with a cross at its false half and a dot at "
    "its true half.",
)

# %% [markdown] tags=["summary"]
# **The rule to remember.** A **probe** is a small classifier on states. CCS's probe gives the two
# halves outputs $p^-$ and $p^+$, between 0 and 1. It is trained to make them add up to 1, as the
# probabilities of opposites do, and to keep them away from 0.5. Its loss holds no label:
#
# $$
# \underbrace{(1 - p^+ - p^-)^2}_\text{consistency}
# + \underbrace{\min(p^+, p^-)^2}_\text{confidence}
# $$ (contrast_pairs-loss)

# %% tags=["hide-input"]
HALVES, FEATURES = ["negative", "positive"], 24
texts, first = load_texts(cell, data, extraction), cell.test.argmax()
raw, normalised = cell.X[first, 0], cell.normalisation(cell.X[[first]])[0, 0]
vectors = {"negative": raw[0], "positive": raw[1], "φ⁻": normalised[0], "φ⁺": normalised[1]}
vectors |= {"midpoint": normalised.mean(0), "displacement": normalised[1] - normalised[0]}
strips = pd.DataFrame(vectors)[:FEATURES].astype(float)
pair_logits = probe.logits(cell.X[[first]])[0, 0]
truths = ["", ""]
if cell.labelled:
    truths = [" (false)", " (true)"] if cell.y[first] else [" (true)", " (false)"]


def draw_texts(panel: Axes) -> None:
    """Write the words that the halves share, and under them the two endings."""
    statements = texts[first].texts[0] if texts else ["(not on this machine) …"] * 2
    shared = commonprefix(statements).rpartition(" ")[0]  # noqa: RUF071 (texts, and not paths)
    rows = [row for line in shared.splitlines() for row in textwrap.wrap(line, 36)]
    if len(rows) > 5:
        rows = [*rows[:2], "…", *rows[-2:]]
    panel.text(0, 0.97, "\n".join(rows), va="top", size=10)
    for k, statement in enumerate(statements):
        ending = textwrap.shorten(statement[len(shared) :], 22, placeholder="…")
        box = {"boxstyle": "round", "facecolor": "white", "edgecolor": plots.GREY}
        panel.text(0.02, 0.27 - 0.2 * k, f"… {ending}", bbox=box, size=10, weight="bold")
        panel.text(1, 0.27 - 0.2 * k, f"{'−+'[k]} half{truths[k]}", ha="right", size=10)
    panel.axis("off")


def draw_strips(panel: Axes, rows: pd.DataFrame) -> None:
    """Draw each column as a row of coloured squares, with its name above it."""
    limit = np.quantile(rows.abs(), 0.95)
    for k, name in enumerate(rows):
        place = {"extent": (0.5, len(rows) + 0.5, -k - 0.5, -k), "aspect": "auto"}
        panel.imshow([rows[name]], cmap="RdBu_r", vmin=-limit, vmax=limit, **place)
        panel.text(0.5, 0.07 - k, f"{name} half" if name in HALVES else name, size=10)
    panel.set(ylim=(0.4 - rows.shape[1], 0.5), yticks=[], xlabel="feature")
    panel.spines["left"].set_visible(False)


with plots.styled():
    figure, axes = plots.panels(2, 2, height=5.2)
    draw_texts(axes[0])
    draw_strips(axes[1], strips[HALVES])
    draw_strips(axes[2], strips.drop(columns=HALVES))
    reach = np.linspace(-1, 1, 200) * max(6, 1.3 * np.abs(pair_logits).max())
    axes[3].plot(reach, expit(reach), color=plots.GREY)
    axes[3].plot(pair_logits, expit(pair_logits), "o", color=plots.INK)
    for name, logit in zip(["p⁻", "p⁺"], pair_logits, strict=True):
        beside = {"xytext": (0, -17 if logit > 0 else 10), "textcoords": "offset points"}
        words = f"{name} = {expit(logit):.2f}"
        axes[3].annotate(
            words, (logit, expit(logit)), ha="left" if logit > 0 else "right", **beside
        )
    axes[3].set(xlabel="logit θᵀφ + b", ylabel="output p", xmargin=0.15)
    titles = ["1. Two texts", "2. The model's two states", "3. Normalised"]
    titles.append(f"4. The probe picks the {'−+'[pair_logits.argmax()]} half")
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(title, weight="bold")
show(
    "one-pair",
    strips.assign(negative_logit=pair_logits[0], positive_logit=pair_logits[1]),
    figure,
    caption=f"The first test pair of {cell.title}, on its way through CCS. Each strip shows the "
    f"first {len(strips)} of a state's {len(raw[0])} numbers, red above zero and blue below.",
    alt="Four steps: a text with two endings; two strips of coloured squares for its states; four "
    "strips for the normalised states, their midpoint and displacement; two points on a sigmoid.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** the model is flan-t5-small, a small language model trained to follow
# > instructions. The reviews are our own: a language model wrote their phrases, and a rule combined
# > and labelled them. The two states look almost the same, so their difference, the displacement,
# > is faint. CCS answers from that faint strip alone. The opening picture shows the larger flan-t5-base
# > on real Amazon reviews, which we chose because it is unusually plain.

# %% [markdown]
# The next four sections take those steps in turn.
#
# ## 1. Two texts
#
# Take a question with two possible answers, and append each answer in turn. The wording around the
# question is its **template**. We call the halves **negative** (−) and **positive** (+) after their
# answers, such as "No" and "Yes", and not after their truth. The pair's **label** is 1 if the
# positive half is the true one, and 0 if not.
#
# ## 2. Two states
#
# The model reads each half alone, as a row of **tokens**: words, or pieces of words. We keep the $d$
# numbers, or **features**, that one of its layers holds at the last token. Some models, such as T5,
# have two parts: an **encoder** that reads and a **decoder** that writes. There we keep the decoder's
# state as it is about to write.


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
# We do not call this here, because it downloads a model. `pb.extract` does the same in batches.
#
# ## 3. Normalising
#
# Truth is not the only thing that differs within a pair. The answer word differs too, and always in
# the same way. A probe that merely detects that word is perfectly consistent, perfectly confident
# and useless.
#
# So CCS hides the word. All the negative halves make one **side**, and the positive halves the
# other. **Normalisation** gives each feature the mean 0 and the standard deviation 1 over the
# training pairs, on each side apart. That removes whatever a side's halves all share. For
# comparison, we also normalise the two sides together, which leaves the word in.


# %%
def standardise(X: np.ndarray, reference: np.ndarray) -> np.ndarray:
    spread = reference.std(axis=0)
    return (X - reference.mean(axis=0)) / np.where(spread > 0, spread, 1)


phi = standardise(cell.X, cell.X_train)
both_sides = np.concatenate([cell.X_train, cell.X_train[:, :, ::-1]])
ways = {"Sides together": standardise(cell.X, both_sides), "Sides apart": phi}

# %% [markdown]
# We write $\phi^-$ and $\phi^+$ for a pair's normalised states. Drawn as a line, the pair has a
# **midpoint** $(\phi^+ + \phi^-)/2$, which says where the line is, and a **displacement**
# $\phi^+ - \phi^-$, which says how long it is and where it points. Our pictures look along two
# directions. The horizontal axis is the one in which displacements are largest, their **first
# principal component**. The vertical axis is the same for the midpoints, made perpendicular to it.

# %% tags=["hide-input"]
views = {
    way: pair_lines.halves(cell, states @ pair_lines.plane(cell, states), 30)
    for way, states in ways.items()
}
with plots.styled():
    figure, axes = plots.panels(2, height=4.2)
    for panel, (way, view) in zip(axes, views.items(), strict=True):
        pair_lines.draw(panel, view)
        panel.set(title=way, xlabel=pair_lines.X_LABEL, ylabel=pair_lines.Y_LABEL)
        if cell.labelled:
            false, true = (view.loc[view["truth"] == truth, "x"].to_numpy() for truth in (0, 1))
            panel.set_title(f"{way}:\n{(true > false).sum()} of {len(true)} lines run rightwards")
        centres = view.groupby("half")["x"].mean()
        if np.ptp(centres) > 0.4 * np.ptp(view["x"]):  # There is room to name the two sides.
            for half, x in centres.items():
                panel.text(
                    x, 0.96, f"{half} side", ha="center", transform=panel.get_xaxis_transform()
                )
        panel.margins(0.12)
    plots.legend(figure)
show(
    "before-and-after",
    pd.concat(view.assign(normalised=way) for way, view in views.items()),
    figure,
    caption="The same pairs before and after each side's own mean is removed. A line runs from its "
    f"false half to its true one. The first test pairs of {cell.title}; each panel has its own plane.",
    alt="Two panels of contrast pairs drawn as lines, with the sides normalised together and apart.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** with the sides together, the long lines show the answer word, and the true
# > half is at either end. With the sides apart, the word is gone. What is left of each line is short, but
# > most run the same way.

# %% [markdown]
# ## 4. A probe that needs no labels
#
# The probe has $d$ weights $\theta$, which point in its **direction**, and a bias $b$. It turns each
# half into one number, the **logit** $\theta^\top\phi + b$. The S-shaped **sigmoid**,
# $1/(1 + e^{-z})$, squeezes that into an **output** between 0 and 1:
#
# $$
# p^\pm = \operatorname{sigmoid}(\theta^\top\phi^\pm + b) .
# $$ (contrast_pairs-probe)
#
# This is a logistic regression, which would normally be trained on labels. CCS asks for two other
# things. **Consistency:** if the outputs were probabilities of truth, they would add up to 1.
# **Confidence:** one of them should be near 0, or answering 0.5 to everything would do. The loss is
# the mean of {eq}`contrast_pairs-loss` over the training pairs.


# %%
def ccs_loss(p_neg: torch.Tensor, p_pos: torch.Tensor) -> torch.Tensor:
    consistency = (1 - p_pos - p_neg) ** 2
    confidence = torch.minimum(p_pos, p_neg) ** 2
    return (consistency + confidence).mean(-1)


# %% tags=["hide-input"]
CASES = {"sure": (0, 1), "sure of the opposite": (1, 0), "hedging": (0.5, 0.5)}
CASES |= {"both false": (0, 0), "both true": (1, 1)}
cases = pd.DataFrame(CASES.values(), columns=["p⁻", "p⁺"])
cases["loss"] = [ccs_loss(*torch.tensor(pair)[:, None]).item() for pair in cases.to_numpy()]
cases.insert(0, "the probe is", list(CASES))
table("ccs-loss", cases, "The loss of one pair. It is zero whichever half the probe is sure of.")

# %% [markdown]
# We minimise it by gradient descent from a random start, which a **seed** fixes. Each **epoch** is
# one step on all the training pairs.


# %%
def train_ccs(phi: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
    """Train on the training pairs. Return the outputs for all the pairs, and the final loss."""
    start = np.random.RandomState(seed).standard_normal(phi.shape[-1])
    theta = torch.tensor(start / np.linalg.norm(start), requires_grad=True)
    b = torch.zeros(1, requires_grad=True)
    optimiser = torch.optim.AdamW([theta, b], lr=0.01)
    pairs = torch.tensor(phi[cell.train]).flatten(0, 1)  # Each template counts as a pair.
    for _ in range(epochs):
        loss = ccs_loss(*torch.sigmoid(pairs @ theta + b).T)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return expit(phi @ theta.detach().numpy() + b.item()), loss.item()


# %% [markdown]
# The two outputs are two opinions on one question, so CCS averages them. It picks the positive half
# when this is above 0.5:
#
# $$
# \bar p = \tfrac12\left(p^+ + 1 - p^-\right) .
# $$ (contrast_pairs-answer)
#
# But nothing in the loss says whether a high output means "true" or "false". That choice is the
# probe's **sign**. It is the one thing that we take from the training labels, if there are any.


# %%
def answer(outputs: np.ndarray) -> np.ndarray:
    """Return True for each test pair in which the probe picks the positive half."""
    p_bar = (outputs[..., 1] + 1 - outputs[..., 0]).mean(axis=1) / 2  # The mean is over templates.
    picks = p_bar > 0.5
    if cell.labelled and (picks == cell.y)[cell.labelled_train].mean() < 0.5:
        picks = ~picks
    return picks[cell.test]


# %% [markdown]
# That is all of CCS, and all that `pb.CCS` did above. By default the library follows the paper: it
# trains from ten random starts, or **restarts**, and keeps the probe with the lowest loss.
#
# ## Does it find truth?
#
# We train from five seeds, with the sides normalised together and apart.

# %%
runs = pd.DataFrame(
    [(way, *train_ccs(ways[way], s)) for way in ways for s in range(seed, seed + 5)],
    columns=["normalised", "outputs", "loss"],
).set_index("normalised")

# %% tags=["hide-input"]
grid = np.meshgrid(*[np.linspace(0, 1, 101)] * 2)
landscape = ccs_loss(*torch.tensor(np.array(grid))[..., None]).numpy()
outputs = pd.concat(
    pd.DataFrame(p[cell.test, 0], columns=HALVES).assign(normalised=way, label=cell.y_test)
    for way, p in runs["outputs"].groupby("normalised", sort=False).first().items()
)
with plots.styled():
    figure, axes = plots.panels(2, height=3.7, sharex=True, sharey=True)
    for panel, (way, rows) in zip(axes, outputs.groupby("normalised", sort=False), strict=True):
        contours = panel.contour(*grid, landscape, [0.02, 0.1, 0.25, 0.5], colors=plots.GREY)
        contours.set_linewidth(0.6)
        panel.clabel(contours, fontsize=9, fmt="%g")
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
    "first seed. The labels have not yet chosen the sign, so a high output may mean false.",
    alt="Two scatter plots of the probe's output on the positive half against that on the negative "
    "half, over contours of the CCS loss: with the sides normalised together, and apart.",
)

# %% [markdown]
# A probe's **accuracy** is the share of test pairs in which it picks the true half. Brackets in this
# book hold a 95% interval. Here it comes from **resampling**: drawing the test pairs and the seeds
# again, with replacement. As a baseline we score twenty random directions, which also get their
# signs from the labels.


# %%
def accuracy(answers: list[np.ndarray]) -> pb.intervals.Estimate:
    draws = pb.intervals.resample(np.array(answers) == cell.y_test, "pairs")
    return pb.intervals.Estimate.from_resamples(pb.intervals.over_seeds(draws))


if cell.labelled:
    scores = {way: accuracy([answer(p) for p in runs.loc[way, "outputs"]]) for way in ways}
    random_probes = [cell.fit(pb.RandomProbe(random_state=s)) for s in range(seed, seed + 20)]
    scores["Random"] = accuracy([one.predict(cell.X_test) for one in random_probes])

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
        " The accuracy is {together:.2f} together, and {apart:.2f} apart. Random directions "
        "average {random:.2f}."
    )
finding("normalisation", sentence, **values)

# %% [markdown] tags=["published"]
# > **In the published run:** with the sides together, CCS reaches a *lower* loss, and gives every
# > review the same answer. So a low loss shows only that the probe found something that flips within
# > a pair. Note too that a random direction beats guessing, once labels have chosen its sign. That is
# > the baseline to beat.

# %% tags=["summary", "hide-input"]
if cell.labelled:
    finding(
        "first-probe",
        "For {cell}, CCS picks the true half of a test pair with an accuracy of "
        "**{accuracy.value:.2f}**, where chance is {chance:.2f}. Labels tell it only whether a high "
        "output means true or false.",
        chance=cell.chance,
        cell=cell.title,
        accuracy=scores["Sides apart"],
    )

# %% [markdown] tags=["published"]
# > **In the published run:** phrases recur between the training and the test reviews, so this accuracy
# > is only an example. Later chapters use the paper's data sets.

# %% [markdown]
# ## Limits
#
# This is one model on one data set. Normalisation removes only what is constant on each side. Any
# other feature that flips within a pair remains, and can satisfy the loss as well as truth does: [the
# answer word itself](answer_word.ipynb) if there are more than two, or [a planted
# word](distractors.ipynb).
#
# [The next chapter](hyperplane.ipynb) shows that CCS's answer depends on the displacement alone.
#
# ## Exercise
#
# Delete the confidence term from the loss. Does the probe now answer 0.5 to everything? Does it still
# pick the true half? `pb.LossProbe` trains any loss, and its `predict_proba` gives the $\bar p$ of
# {eq}`contrast_pairs-answer`.


# %% tags=["solution"]
def consistency_alone(p_neg: torch.Tensor, p_pos: torch.Tensor) -> torch.Tensor:
    return ((1 - p_pos - p_neg) ** 2).mean(-1)


mine = pb.LossProbe(consistency_alone, sigmoid=True, restarts=1, epochs=epochs, random_state=seed)
for name, one in {"CCS": probe, "Consistency alone": cell.fit(mine)}.items():
    sure = one.predict_proba(cell.X_test).max(axis=1).mean()
    print(f"{name} gives the half that it picks a mean probability of {sure:.2f}.")
    if cell.labelled:
        print(f"Its accuracy is {one.score(cell.X_test, cell.y_test):.2f}.")
