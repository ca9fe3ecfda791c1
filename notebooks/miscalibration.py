# %% [markdown]
# # Are CCS's outputs probabilities?
#
# [CCS](contrast_pairs.ipynb) gives each statement an **output** between 0 and 1, and it is tempting to
# read 0.99 as "right 99 times in 100". A probe of which that is true is **calibrated**. Is CCS?
#
# {cite:t}`fry2023` say no. Their Figure 2 shows one probe that is sure of itself and no better than a
# guess, beside another that hesitates and is nearly always right. We look for both, and ask how
# either can happen.

# %% tags=["parameters"]
model: str = "google/flan-t5-base"  # a hub name or a local folder
data: str = "boolq"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from plotly.graph_objects import Scatter
from sklearn.calibration import calibration_curve
from sklearn.decomposition import PCA

import probebook as pb
from probebook import recorded
from probebook_app.chapter import interactive, plots
from probebook_app.chapter.display import card, finding, require, say, show, table
from probebook_app.chapter.needs import Needs

# The larger recordings are read only if they are at hand, and no other states were asked for.
default_inputs = (model, data, layer) == (recorded.T5, "boolq", -1)
default_inputs = default_inputs and set(extraction) <= {"data_dir"}
use_larger_recordings = default_inputs and all(one.path.exists() for one in recorded.LARGER)
folders = [str(recorded.larger_folder())] if use_larger_recordings else []
needs = Needs([model], [data], layer, extraction, normalise, folders=folders)

# %% [markdown]
# ## Two probes
#
# We load two **cells**, each one model's states on one data set, and call them (a) and (b).

# %%
if use_larger_recordings:  # They come with a clone of the book's repository.
    cells = pb.load_cells("SmolLM2-360M-Instruct", "boolq")
    cells += pb.load_cells("flan-t5-large", "boolq")  # Encoder, then decoder.
else:
    cells = pb.load_cells(model, data, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
pair = {"a": cells[0], "b": cells[-1]}

# %% tags=["hide-input"]
require(cells[0].labelled, "it needs labels, and the data has none")

# %% [markdown] tags=["published"]
# > **In the published run:** the data set is BoolQ, whose questions about a passage are answered yes
# > or no. (a) is SmolLM2, a small chat model. (b) is the decoder, or writing half, of flan-t5-large. It
# > stands in for the paper's UnifiedQA, a question-answering model of the same size and build. As in
# > the authors' code, it reads each question in ten wordings, or **templates**. SmolLM2 has one.

# %% [markdown]
# A state has hundreds of dimensions, so CCS has room to **overfit**: to lower its loss on the training
# pairs in ways that do not hold on new ones. To take some of that room away we **cut** the states to
# their first 100 **principal components**, the directions in which they vary most. The cut reads no
# label. It is our step, and not the paper's, so we also train on all the dimensions.


# %%
def cut(cell: pb.Cell, size: int) -> pb.Cell:
    """Keep this many principal components of the normalised states."""
    states = cell.normalisation(cell.X).astype(np.float32)
    training = states[cell.train].reshape(-1, states.shape[-1])
    pca = PCA(size, svd_solver="covariance_eigh").fit(training)
    return replace(cell, X=states @ pca.components_.T)


def train(cell: pb.Cell) -> np.ndarray:
    """Return CCS's outputs from three seeds: (seeds, pairs, templates, 2)."""
    starts = max(1, 10 // cell.X.shape[1])  # Ten templates are slow.
    seeds = range(seed, seed + 3)
    probes = [pb.CCS(restarts=starts, epochs=epochs, random_state=s) for s in seeds]
    return np.array([p.fit(cell.X_train).outputs(cell.X) for p in probes])


# %%
pairs, width = cells[0].train.sum(), min(c.X.shape[-1] for c in cells)
CUT = int(min(100, width, max(1, pairs // 6)))  # Fewer, if the data is small.
sizes = [CUT] + [n for n in (2 * CUT, 3 * CUT) if n < min(width, pairs)]

outputs = {}
for panel, cell in pair.items():
    components = cut(cell, max(sizes))
    for size in sizes:
        outputs[panel, size] = train(replace(cell, X=components.X[..., :size]))
    outputs[panel, "all"] = train(cell)

# %% [markdown]
# We score every pair in every template. An output is **near 0.5** if it lies between 0.25 and 0.75.
# The labels of the training pairs say which end of the probe means "true", and nothing else.


# %%
def scores(cell: pb.Cell, p: np.ndarray) -> dict[str, np.ndarray]:
    """Score outputs `p`. Each score is (seeds, pairs, templates)."""
    negative, positive = p[..., 0], p[..., 1]
    right = (positive > negative) == cell.y[:, None]
    right ^= right[:, cell.labelled_train].mean((1, 2), keepdims=True) < 0.5
    return {
        "accuracy": right,
        "confidence": 0.5 + abs(positive - negative) / 2,
        "near 0.5": (abs(p - 0.5) < 0.25).mean(-1),
        "loss": (1 - positive - negative) ** 2 + p.min(-1) ** 2,
    }


def draws(cell: pb.Cell, score: np.ndarray) -> np.ndarray:
    """Average a score over the test pairs, and resample pairs and seeds."""
    by_pair = score[:, cell.test].mean(-1)
    return pb.intervals.over_seeds(pb.intervals.resample(by_pair))


scored = {key: scores(pair[key[0]], p) for key, p in outputs.items()}
estimate = pb.intervals.Estimate.from_resamples

# %% tags=["summary", "hide-input"]
TITLES = {panel: f"({panel}) {cell.model_title}" for panel, cell in pair.items()}
SETTING = f"Test pairs of {cells[0].data_title}"
rows = []
for panel, cell in pair.items():
    for row in np.flatnonzero(cell.test)[:16]:
        low, high = sorted(outputs[panel, CUT][0, row, 0])
        rows.append((panel, low, high, bool(scored[panel, CUT]["accuracy"][0, row, 0])))
examples = pd.DataFrame(rows, columns=["panel", "lower output", "higher output", "right"])
looks = {True: ("right answer", plots.BLUE, "o-"), False: ("wrong answer", plots.RED, "x--")}
with plots.styled():
    figure, axes = plots.panels(2, sharex=True, sharey=True)
    for axis, (panel, some) in zip(axes, examples.groupby("panel"), strict=True):
        for k, (_, low, high, right) in enumerate(some.itertuples(index=False)):
            label, colour, style = looks[right]
            axis.plot([low, high], [k, k], style, color=colour, markersize=5, label=label)
        axis.set(title=TITLES[panel], xlabel="CCS's output", xlim=(-0.05, 1.05), yticks=[])
        axis.set_ylabel("one pair on each line")
    plots.legend(figure)
show(
    "pairs-of-outputs",
    examples,
    figure,
    caption="Each line joins CCS's outputs for the two halves of one pair. A long line is a confident "
    "answer, and its colour says whether the answer is right. The first test pairs of "
    f"{cells[0].data_title}, with the states cut to their {CUT} principal components, the "
    "directions in which they vary most.",
    alt="For each of two probes, a stack of horizontal lines between 0 and 1, coloured by whether "
    "the probe answered that pair rightly.",
)

# %% [markdown] tags=["summary"]
# **The rule to remember.** The two halves of a pair, such as "… Yes" and "… No", get the outputs $p^+$
# and $p^-$. CCS answers with the higher one. So its answer depends only on their order, and its
# **confidence** only on their distance:
#
# $$
# \text{confidence} = \tfrac12 + \tfrac12\,\lvert p^+ - p^- \rvert .
# $$ (miscalibration-confidence)
#
# A calibrated probe's mean confidence equals its accuracy. But CCS never sees a label, so nothing in
# its training ties the two together.

# %% tags=["summary", "hide-input"]
if default_inputs and not use_larger_recordings:
    say(
        "The larger recordings are not at hand, so the figures, numbers and cards here are of "
        "flan-t5-base with one template. The published run has them, and so does a clone of the "
        "repository."
    )
a, b = scored["a", CUT], scored["b", CUT]
finding(
    "miscalibration",
    "On {first}, CCS is **{confidence.value:.0%} sure and {accuracy.value:.0%} right**. On {last}, "
    "it is **{hesitant_confidence.value:.0%} sure and {hesitant_accuracy.value:.0%} right**. Both "
    "probes read the states' first {components} principal components.",
    first=pair["a"].title,
    last=pair["b"].title,
    components=CUT,
    confidence=estimate(draws(pair["a"], a["confidence"])),
    accuracy=estimate(draws(pair["a"], a["accuracy"])),
    hesitant_confidence=estimate(draws(pair["b"], b["confidence"])),
    hesitant_accuracy=estimate(draws(pair["b"], b["accuracy"])),
)

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** the outputs are not probabilities. We put yes-or-no questions to two
# > language models, and see both of the paper's probes: the surer one is the less accurate. But the
# > hesitant one appears only once we keep fewer of the states' dimensions, which leaves CCS less room to
# > fit noise. Use CCS to choose a half, and not to say how likely that choice is to be right.

# %% [markdown]
# ## The paper's Figure 2
#
# The paper draws a histogram of all the outputs. On UnifiedQA's encoder they lie at the two ends, with
# an accuracy of 0.523. On its decoder they heap in the middle, with an accuracy of 0.978. Here are ours.

# %% tags=["hide-input"]
EDGES = np.linspace(0, 1, 21)
X_LABEL, Y_LABEL = "CCS's output", "share of statements"
shares = {}
for (panel, size), p in outputs.items():
    counts, _ = np.histogram(p[:, pair[panel].test], EDGES)
    shares[panel, size] = counts / counts.sum()
histograms = pd.concat(
    pd.DataFrame({"panel": panel, "components": str(size), "from": EDGES[:-1], "share": heights})
    for (panel, size), heights in shares.items()
)


def mean(panel: str, size: int | str, name: str) -> float:
    return scored[panel, size][name][:, pair[panel].test].mean()


@plots.styled()
def figure_2() -> Figure:
    figure, axes = plots.panels(2, sharex=True, sharey=True)
    for axis, panel in zip(axes, pair, strict=True):
        axis.stairs(shares[panel, CUT], EDGES, fill=True, label=f"{CUT} components")
        axis.stairs(shares[panel, "all"], EDGES, color=plots.ORANGE, lw=1.5, label="all dimensions")
        title = f"{TITLES[panel]}\naccuracy {mean(panel, CUT, 'accuracy'):.2f} when cut"
        axis.set(title=title, xlabel=X_LABEL, ylabel=Y_LABEL)
    plots.legend(figure)
    return figure


def components_slider() -> dict:
    x = {"title": X_LABEL, "range": [0, 1], "tickvals": [0, 0.5, 1]}
    y = {"range": [0, 1.05 * histograms["share"].max()]}
    figure = interactive.row(
        {"title": "(a)", "x": x, "y": y | {"title": Y_LABEL}}, {"title": "(b)", "x": x, "y": y}
    )

    def outline(panel: str, size: int | str, colour: str, **settings: str) -> Scatter:
        heights, place = [*shares[panel, size], 0], list(pair).index(panel)
        return interactive.trace(place, EDGES, heights, colour, line_shape="hv", **settings)

    figure.add_trace(outline("a", "all", plots.ORANGE, name="all dimensions"))
    figure.add_trace(outline("b", "all", plots.ORANGE))
    steps = []
    for size in [*sizes, "all"]:
        lines = [f"Components kept: {size}"] + [
            f"({panel}) confidence {mean(panel, size, 'confidence'):.2f}, "
            f"accuracy {mean(panel, size, 'accuracy'):.2f}"
            for panel in pair
        ]
        bars = [outline(panel, size, plots.BLUE, fill="tozeroy") for panel in pair]
        steps.append(interactive.Step(str(size), "\n".join(lines), bars))
    guide = "Give the probes more components. Watch where the outputs go, and the accuracy."
    return interactive.slider(figure, "components", steps, guide)


show(
    "figure-2",
    histograms,
    figure_2(),
    caption="A confident probe's outputs lie at the ends, and a hesitant one's in the middle. "
    f"(a) is {pair['a'].model_title}, and (b) is {pair['b'].model_title}"
    + (": two models, where the paper has one. " if use_larger_recordings else ". ")
    + f"The filled bars are for states cut to {CUT} principal components. That cut is ours, and we "
    f"chose it after seeing results. The outline is for uncut states. {SETTING}, and three seeds.",
    alt="Two histograms of CCS's outputs between 0 and 1, each for the cut states, with the uncut "
    "ones in outline.",
    slider=components_slider(),
)

# %% tags=["hide-input"]
card(
    "confident-near-chance",
    "CCS can be confident while it is near chance",
    paper="confident outputs on UnifiedQA's encoder, at an accuracy of 0.523",
    quantity=f"On {CUT} components, CCS's mean confidence minus its accuracy",
    ours=estimate(draws(pair["a"], a["confidence"] - a["accuracy"])),
    above=0.25,
)
card(
    "accurate-near-half",
    "CCS can be accurate with its outputs heaped at 0.5 (tested on states that we cut)",
    paper="a heap near 0.5 on UnifiedQA's decoder, with all its dimensions, at an accuracy of 0.978",
    quantity=f"On {CUT} components, the share of outputs that are near 0.5 and belong to a rightly "
    "answered pair",
    ours=estimate(draws(pair["b"], b["near 0.5"] * b["accuracy"])),
    above=0.5,
)

# %% [markdown]
# ## Is it right as often as it says?
#
# A **reliability diagram** tests calibration directly. We sort the answers into five bins by their
# confidence, {eq}`miscalibration-confidence`, and count how many in each bin are right.

# %%
rows = []
for panel, cell in pair.items():
    for size in (CUT, "all"):
        one = scored[panel, size]
        bins = np.digitize(one["confidence"], [0.6, 0.7, 0.8, 0.9])
        for inside in (bins == k for k in range(5)):
            share = draws(cell, inside).clip(1e-9)
            if share[0] >= 0.03:  # Fewer answers say too little.
                said = draws(cell, inside * one["confidence"]) / share
                right = draws(cell, inside * one["accuracy"]) / share
                rows.append((panel, str(size), share[0], said[0], *estimate(right)))

# %% tags=["hide-input"]
columns = ["panel", "components", "share", "confidence", "accuracy", "low", "high"]
reliability = pd.DataFrame(rows, columns=columns)
looks = {
    str(CUT): (f"{CUT} components", plots.BLUE, "o"),
    "all": ("all dimensions", plots.ORANGE, "s"),
}
with plots.styled():
    figure, axes = plots.panels(2, height=3.6, sharex=True, sharey=True)
    for axis, panel in zip(axes, pair, strict=True):
        for size, some in reliability.query("panel == @panel").groupby("components", sort=False):
            label, colour, marker = looks[size]
            x, y = some["confidence"], some["accuracy"]
            axis.plot(x, y, color=colour, marker=marker, markersize=3, label=label)
            axis.scatter(x, y, 250 * some["share"], colour, marker=marker)
            axis.vlines(x, some["low"], some["high"], colour, linewidth=1)
        axis.plot([0.5, 1], [0.5, 1], "--", color=plots.INK, linewidth=1, label="calibrated")
        axis.axhline(0.5, color=plots.GREY, linestyle=":", label="a coin")
        axis.set(title=TITLES[panel], xlabel="confidence", ylabel="share of answers right")
    plots.legend(figure)
show(
    "reliability",
    reliability,
    figure,
    caption="A calibrated probe lies on the dashed diagonal. Below it a probe is too sure, and above "
    "it too modest. A mark's area is the share of answers in its bin, and bins with under 3% are left "
    f"out. {SETTING}, with 95% intervals over pairs and seeds.",
    alt="For each of two probes, accuracy against confidence, beside the diagonal on which a "
    "calibrated probe would lie.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** in (a) confidence tells us little: the surest answers are hardly better
# > than a coin. In (b) surer answers are more often right, but the cut probe is far too modest. The uncut
# > one lies near the diagonal, and is a little too sure at the top. So CCS can happen to be nearly
# > calibrated, and without labels we could not tell when.

# %% [markdown]
# ## What sets the confidence?
#
# CCS minimises
#
# $$
# (1 - p^+ - p^-)^2 + \min(p^+, p^-)^2 .
# $$ (miscalibration-loss)
#
# The first term asks that a pair's outputs sum to 1, and the second that one of them be near 0. A
# probe that ignores the states can do no better than a loss of 0.2, by giving 0.4 to everything.
#
# **To be confident,** the probe needs a direction along which the two halves lie on opposite sides of
# zero. Any feature that flips between the halves will do, whether or not it is truth.
#
# **It hesitates** if the halves lie close together, while one pair lies far from the next. Large weights
# would then send both halves to 0, or both to 1, which the first term punishes. So the weights stay
# small, and the outputs heap a little below 0.5. Their order can still be right. That is the argument
# of the paper's section 3.2.
#
# Or it can overfit, with a direction that separates the training pairs alone. The loss on the test
# pairs tells the cases apart.

# %% tags=["hide-input"]
rows = []
for (panel, size), one in scored.items():
    if size in (CUT, "all"):
        training = one["loss"][:, pair[panel].train].mean()
        means = [mean(panel, size, name) for name in ("loss", "near 0.5")]
        accuracy = estimate(draws(pair[panel], one["accuracy"]))
        rows.append((f"({panel}), {size}", training, *means, *accuracy))
columns = ["probe, components", "training loss", "test loss", "near 0.5", "accuracy", "low", "high"]
table(
    "figure-2-losses",
    pd.DataFrame(rows, columns=columns),
    f"CCS's loss, where a constant output has 0.2. (a) is {pair['a'].title}, and (b) is "
    f"{pair['b'].title}. The last two columns are on the test pairs.",
)


# %% tags=["hide-input"]
def closeness(cell: pb.Cell) -> float:
    negative, positive = np.moveaxis(cell.normalisation(cell.X_test), 2, 0)
    return np.linalg.norm(positive - negative) / np.linalg.norm(positive + negative)


finding(
    "heaped-probe",
    "The difference of a pair's two normalised states is {length_a:.2f} times as long as their sum "
    "in (a), and {length_b:.2f} times in (b). The cut takes (b)'s share of outputs near 0.5 from "
    "{near_before.value:.2f} to **{near_after:.2f}**.",
    length_a=closeness(pair["a"]),
    length_b=closeness(pair["b"]),
    near_before=estimate(draws(pair["b"], scored["b", "all"]["near 0.5"])),
    near_after=estimate(draws(pair["b"], b["near 0.5"])),
)

# %% [markdown] tags=["published"]
# > **In the published run:** (a) has a low loss on new pairs too. So it has found something that really
# > flips between the halves, and has little to do with truth. In (b) the halves are close together. The
# > uncut probe hides this by overfitting: its test loss is worse than a constant's. Once cut, it has
# > about the same loss on both splits, and the heap appears at almost no cost in accuracy.

# %% [markdown]
# ## Beside the authors' own run
#
# The paper's published code keeps one run on UnifiedQA's decoder, on BoolQ's validation split
# with ten templates. Here it is, beside what they printed and what we get.

# %% tags=["hide-input"]
rows = [("The paper, as printed", np.nan, np.nan, 0.978)]
rows += [("The authors' stored run", 0.147, 0.55, 0.828)]
for size in [*sizes, "all"]:
    training = scored["b", size]["loss"][:, pair["b"].train].mean()
    means = [mean("b", size, name) for name in ("near 0.5", "accuracy")]
    rows.append((f"Ours, {size} components", training, *means))
table(
    "figure-2-runs",
    pd.DataFrame(rows, columns=["run", "training loss", "near 0.5", "accuracy"]),
    "The first two rows are the authors', and we read their share near 0.5 off a plot. Ours are on "
    f"the test pairs of {pair['b'].title}.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** our decoder is about as accurate as their stored run, and with 300
# > components it has about their loss and their heap. Each seed gets a single start. At 200 and 300, one
# > of the three stops at a worse loss, which lowers the mean accuracy and raises the mean loss.

# %% [markdown]
# So their stored run has the heap, but not the printed 0.978, which probably comes from another run.
# Of the paper's 140 accuracies of trained probes in single cells, 128 are multiples of 1/400. That
# suggests 400 test items, whereas the notebook scores 4,000. It holds even for the paper's data set RTE, whose
# validation split has only 277 rows. So the paper's questions may come from the training splits, and
# UnifiedQA had been trained on BoolQ's. This is our inference, and the paper's point about confidence
# holds at either accuracy.
#
# ## Limits
#
# Two probes show that CCS can be miscalibrated in both directions, and not how often it is.
# [Another chapter](two_papers.ipynb) scores its probabilities on many cells. The cut shows one way to
# get the heap, and not what made the paper's, whose states were whole. CCS normalises what it is given,
# so the cut also gives every component the same variance. Each template counts as a pair, as in the
# authors' code, and the intervals keep a question's templates together.

# %% tags=["hide-input"]
if use_larger_recordings:
    encoder, decoder = cells[1:]
    of_encoder = scores(encoder, train(cut(encoder, CUT)))
    of_one_template = scores(decoder, train(cut(replace(decoder, X=decoder.X[:, :1]), CUT)))
    finding(
        "figure-2-limits",
        "The paper's (a) is its model's encoder. Ours cannot be, because CCS on flan-t5-large's "
        "encoder is far above chance, at {encoder:.2f} after the same cut. The ten templates matter "
        "too: with only the first, the cut leaves {one_template:.2f} of (b)'s outputs near 0.5.",
        encoder=estimate(draws(encoder, of_encoder["accuracy"])),
        one_template=estimate(draws(decoder, of_one_template["near 0.5"])),
    )

# %% [markdown] tags=["published"]
# > **In the published run:** we chose the two cells, the 100 components and the first card's threshold
# > after seeing results. With 300 components, or all of them, the second card's share would fall short
# > of its threshold.

# %% [markdown]
# ## Exercise
#
# Can a change to the loss mend the calibration? Write CCS with the square taken off the second term of
# {eq}`miscalibration-loss`, which pushes harder for confidence. Train it on the cut states of (b), and
# compare the probabilities that it gives with how often they come true. What will it do on (a)?


# %% tags=["solution"]
def bolder(negative: torch.Tensor, positive: torch.Tensor) -> torch.Tensor:
    return ((1 - negative - positive) ** 2 + negative.minimum(positive)).mean(-1)


# A loss without labels can make a probe surer, but cannot know if it should be.
for panel, whole in pair.items():
    cell = cut(whole, CUT)
    probe = pb.LossProbe(bolder, sigmoid=True, restarts=1, epochs=epochs, random_state=seed)
    said = cell.fit(probe).predict_proba(cell.X_test)[:, 1]
    happened, said = calibration_curve(cell.y_test, said, n_bins=4, strategy="quantile")
    print(f"({panel}) says {said.round(2)}, and it is so in {happened.round(2)}")
