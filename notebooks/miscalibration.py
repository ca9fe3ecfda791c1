# %% [markdown]
# # Are CCS's outputs probabilities?
#
# CCS gives each statement a number between 0 and 1. Does 0.99 mean "right 99 times in 100"?
# {cite:t}`fry2023` say no. Their Figure 2 has two histograms of CCS's outputs, from the
# question-answering model UnifiedQA on BoolQ's yes-or-no questions. On the model's encoder the
# probe is confident, yet its accuracy is 0.523. On its decoder the outputs heap near 0.5, yet its
# accuracy is 0.978. How can either happen?

# %% [markdown] tags=["published", "summary"]
# **The outputs are not probabilities, and we see both histograms.** CCS is confident wherever some
# feature flips between a pair's two halves, even if that feature is not truth. It can be hesitant,
# however accurate, where the halves differ much less than one pair does from the next. We had to
# shrink their difference ourselves to see that heap.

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
from matplotlib.figure import Figure
from plotly.graph_objects import Scatter
from sklearn.decomposition import PCA

import probebook as pb
from probebook import recorded
from probebook.evaluation import intervals
from probebook.evaluation.intervals import Estimate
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
# ## Can CCS be confident near chance?
#
# We load some cells, each one model's states on one data set. The first and the last will make the
# two histograms.

# %%
if use_larger_recordings:  # They come with a clone of the book's repository.
    cells = pb.load_cells("SmolLM2-360M-Instruct", "boolq")
    cells += pb.load_cells("flan-t5-base decoder", "imdb")
    cells += pb.load_cells("flan-t5-large", "boolq")  # The encoder, and then the decoder.
else:
    cells = pb.load_cells(model, data, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
first, last = cells[0], cells[-1]

# %% tags=["hide-input"]
require(first.labelled, "it needs labels, and the data has none")

# %% [markdown] tags=["published"]
# flan-t5-large stands in for UnifiedQA, whose size it has. As in the authors' code, it reads each
# question in ten wordings, or **templates**. The other cells have one.

# %% [markdown]
# CCS gives the two halves of a pair the outputs $p^+$ and $p^-$. Its loss,
# $(1 - p^+ - p^-)^2 + \min(p^+, p^-)^2$, asks that they sum to 1 and that one be near 0. It answers
# with the higher half, and its **confidence** is $\frac12 + \frac12 |p^+ - p^-|$. If that were a
# real probability, its mean would equal the accuracy. We call an output **near 0.5** if it lies
# between 0.25 and 0.75.


# %%
def train(cell: pb.Cell) -> np.ndarray:
    """Return CCS's outputs from three seeds, as (seeds, pairs, templates, 2)."""
    restarts = max(1, 10 // cell.X.shape[1])  # Ten templates are slow, so they get one start.
    probes = [pb.CCS(restarts=restarts, epochs=epochs, random_state=seed + k) for k in range(3)]
    return np.array([probe.fit(cell.X_train).outputs(cell.X) for probe in probes])


unchanged = {cell.title: train(cell) for cell in cells}


# %%
def measure(cell: pb.Cell, outputs: np.ndarray, name: str, training: bool = False) -> Estimate:
    """Average one measure over the test pairs, with an interval that resamples seeds and pairs."""
    negative, positive = outputs[..., 0], outputs[..., 1]
    right = (positive > negative) == cell.y[:, None]
    right ^= right[:, cell.labelled_train].mean((1, 2), keepdims=True) < 0.5  # Choose the sign.
    confidence = 0.5 + abs(positive - negative) / 2
    near = (abs(outputs - 0.5) < 0.25).mean(-1)
    measures = {
        "accuracy": right,
        "confidence": confidence,
        "overconfidence": confidence - right,
        "near 0.5": near,
        "near 0.5 and right": near * right,
        "loss": (1 - positive - negative) ** 2 + np.minimum(positive, negative) ** 2,
    }
    values = measures[name][:, cell.train if training else cell.test].mean(-1)
    seeds, pairs = intervals.resamples(len(values), "seeds"), intervals.resamples(values.shape[1])
    means = [values[s][:, p].mean() for s, p in zip(seeds, pairs, strict=True)]
    return Estimate.from_resamples(np.array(means))


# %% tags=["hide-input"]
confident = {
    "confidence": measure(first, unchanged[first.title], "confidence"),
    "accuracy": measure(first, unchanged[first.title], "accuracy"),
}
finding(
    "confident-probe",
    "On the test pairs of {cell}, CCS's mean confidence is **{confidence:.2f}** and its accuracy is "
    "**{accuracy:.2f}**. Its loss on them is {loss:.2f}, where the best constant output has 0.2.",
    cell=first.title,
    loss=measure(first, unchanged[first.title], "loss"),
    **confident,
)

# %% [markdown] tags=["published"]
# So on SmolLM2 the probe has not merely memorised its training pairs: its loss is low on new ones
# too. It has found something that really does flip between the halves, and has little to do with
# truth. The loss reads no label, and cannot tell the difference.

# %% tags=["hide-input"]
card(
    "confident-near-chance",
    "CCS can be confident while it is near chance",
    paper="confident outputs on UnifiedQA's encoder, at an accuracy of 0.523",
    quantity="CCS's mean confidence minus its accuracy",
    ours=measure(first, unchanged[first.title], "overconfidence"),
    above=0.25,
)

# %% [markdown]
# ## Can it be accurate, and heaped at 0.5?
#
# A pair of normalised states $\phi^+$ and $\phi^-$ has a **midpoint**, $\frac12(\phi^+ + \phi^-)$,
# and a **displacement**, $\phi^+ - \phi^-$. Which half scores higher depends on the displacement
# alone. But to be confident, the probe must put the halves on opposite sides of its hyperplane.
#
# Suppose that midpoints are spread widely, and displacements are short. Large weights then send
# both halves to 0, or both to 1, which the loss punishes. That is the paper's own argument, in its
# section 3.2. The cheapest escape is to keep the weights small. The outputs then heap just below
# 0.5, since the constant output with the lowest loss is 0.4. The probe can still rank the halves as
# well as ever.
#
# To test this we multiply every displacement by a factor $\alpha$, keep the midpoints, and train
# again.


# %%
def shrunk(cell: pb.Cell, alpha: float) -> pb.Cell:
    """Move the halves of each pair towards their midpoint. CCS will normalise them again."""
    halves = cell.normalisation(cell.X).astype(np.float32)
    midpoints = halves.mean(2, keepdims=True)
    return replace(cell, X=midpoints + alpha * (halves - midpoints))


ALPHA = 0.25
small = {cell.title: train(shrunk(cell, ALPHA)) for cell in cells}
between = {alpha: train(shrunk(last, alpha)) for alpha in (0.4, 0.6)}
sweep = {**between, ALPHA: small[last.title], 1: unchanged[last.title]}

# %% tags=["hide-input"]
EDGES = np.linspace(0, 1, 21)
X_LABEL, Y_LABEL = "CCS's output", "share of statements"


def histogram(panel: str, cell: pb.Cell, alpha: float, outputs: np.ndarray) -> pd.DataFrame:
    counts, _ = np.histogram(outputs[:, cell.test], EDGES)
    columns = {"panel": panel, "alpha": alpha, "from": EDGES[:-1], "share": counts / counts.sum()}
    return pd.DataFrame(columns)


def shares(panel: str, alpha: float) -> np.ndarray:
    return histograms.query("panel == @panel and alpha == @alpha")["share"].to_numpy()


@plots.styled()
def figure_2() -> Figure:
    figure, (left, right) = plots.panels(2, sharex=True, sharey=True)
    left.stairs(shares("a", 1), EDGES, fill=True, color=plots.BLUE)
    right.stairs(shares("b", ALPHA), EDGES, fill=True, color=plots.BLUE, label=f"α = {ALPHA}")
    right.stairs(shares("b", 1), EDGES, color=plots.ORANGE, linewidth=1.5, label="α = 1")
    left.set(title=f"(a) {first.model_title}", xlabel=X_LABEL, ylabel=Y_LABEL)
    right.set(title=f"(b) {last.model_title}", xlabel=X_LABEL)
    right.legend(loc="upper center")
    return figure


def alpha_slider() -> dict:
    x = {"title": X_LABEL, "range": [0, 1], "tickvals": [0, 0.5, 1]}
    y = {"range": [0, 1.05 * histograms["share"].max()]}
    figure = interactive.row(
        {"title": "(a) unchanged", "x": x, "y": y | {"title": Y_LABEL}},
        {"title": "(b) shrunk by α", "x": x, "y": y},
    )

    def outline(panel: int, heights: np.ndarray, colour: str, **settings: str) -> Scatter:
        return interactive.trace(panel, EDGES, [*heights, 0], colour, line_shape="hv", **settings)

    figure.add_trace(outline(0, shares("a", 1), plots.BLUE, fill="tozeroy"))
    figure.add_trace(outline(1, shares("b", 1), plots.ORANGE, name="(b) at α = 1"))
    steps = []
    for alpha, outputs in sorted(sweep.items()):
        names = ("accuracy", "confidence", "near 0.5")
        values = ", ".join(f"{name}: {measure(last, outputs, name).value:.2f}" for name in names)
        bars = outline(1, shares("b", alpha), plots.BLUE, fill="tozeroy")
        steps.append(interactive.Step(f"{alpha:g}", f"(b) at α = {alpha:g}\n{values}", [bars]))
    guide = "Slide α up to 1, the model's own states. Watch the outputs in (b), and the accuracy."
    return interactive.slider(figure, "α", steps, guide)


histograms = pd.concat(
    [histogram("a", first, 1, unchanged[first.title])]
    + [histogram("b", last, alpha, outputs) for alpha, outputs in sorted(sweep.items())]
)
show(
    "figure-2",
    histograms,
    figure_2(),
    caption="A confident probe's outputs lie at the ends, and a hesitant one's in the middle. "
    f"(a) {first.title}. (b) {last.title}, with its displacements multiplied by α. Test pairs and "
    "three seeds, after the paper's Figure 2.",
    alt="Two histograms of CCS's outputs between 0 and 1. The second compares the model's own "
    "states with states whose displacements were shrunk.",
    slider=alpha_slider(),
)

# %% tags=["hide-input"]
heap = {
    "near_before": measure(last, sweep[1], "near 0.5"),
    "near_after": measure(last, sweep[ALPHA], "near 0.5"),
    "accuracy_before": measure(last, sweep[1], "accuracy"),
    "accuracy_after": measure(last, sweep[ALPHA], "accuracy"),
}
finding(
    "heaped-probe",
    "On {cell}, the share of outputs near 0.5 is {near_before:.2f} at α = 1, and "
    "**{near_after:.2f}** at α = {alpha}. Accuracy is {accuracy_before:.2f} and "
    "**{accuracy_after:.2f}**.",
    cell=last.title,
    alpha=ALPHA,
    **heap,
)
card(
    "accurate-near-half",
    "CCS can be accurate with its outputs heaped at 0.5 (tested on displacements that we shrank)",
    paper="a heap near 0.5 on UnifiedQA's decoder, whose states were not altered, at an accuracy "
    "of 0.978",
    quantity="After the shrinking, the share of outputs that are near 0.5 and belong to a "
    "rightly answered pair",
    ours=measure(last, sweep[ALPHA], "near 0.5 and right"),
    above=0.5,
)

# %% [markdown] tags=["published"]
# ## Why not 0.978?
#
# The authors' published notebook keeps one run on UnifiedQA's decoder, on BoolQ's validation split
# with ten templates. Here it is, beside what they printed and what we get.

# %% tags=["published", "hide-input"]
rows = [("The paper, as printed", np.nan, np.nan, 0.978, np.nan, np.nan)]
rows += [("The authors' stored run", 0.147, 0.55, 0.828, np.nan, np.nan)]
for alpha in (1, 0.4):
    loss = measure(last, sweep[alpha], "loss", training=True).value
    near = measure(last, sweep[alpha], "near 0.5").value
    accuracy = measure(last, sweep[alpha], "accuracy")
    rows.append((f"{last.model_title}, α = {alpha}", loss, near, *accuracy))
table(
    "figure-2-runs",
    pd.DataFrame(rows, columns=["run", "training loss", "near 0.5", "accuracy", "low", "high"]),
    "CCS on a decoder. The first two rows are the authors', on BoolQ, and their share near 0.5 is "
    f"read off a plot. The others are on the test pairs of {last.data_title}.",
)

# %% [markdown] tags=["published"]
# Their stored run is about as accurate as flan-t5-large. We picked α = 0.4 to match its training
# loss, and the heap is then of a similar size.
#
# The printed 0.978 probably comes from another run. The paper prints 140 accuracies of trained
# probes in single cells, and 128 are multiples of 1/400. That suggests 400 test items, whereas the
# notebook scores 4,000. The same holds for the data set RTE, whose validation split has only 277
# rows. So the tables' questions may come from the training splits, and UnifiedQA had been trained
# on BoolQ's. This is our inference, and the paper's point about confidence holds at either
# accuracy.

# %% [markdown]
# ## Does shrinking always make a heap?
#
# With more dimensions than training pairs, CCS can **overfit**: it can find a direction in which
# the training midpoints vanish, however short the displacements are. So we check every cell twice:
# **whole**, and **cut** to the directions in which its states vary most, which leaves less room to
# overfit.


# %%
def cut(cell: pb.Cell) -> pb.Cell:
    """Keep 100 principal components, or fewer if there are under six training pairs for each."""
    halves, width = cell.normalisation(cell.X).astype(np.float32), cell.X.shape[-1]
    pca = PCA(min(100, width, max(1, cell.train.sum() // 6)), svd_solver="covariance_eigh")
    pca.fit(halves[cell.train].reshape(-1, width))
    return replace(cell, X=halves @ pca.components_.T)


rows = []
for cell in cells:
    fewer = cut(cell)
    runs = {("whole", 1): unchanged[cell.title], ("whole", ALPHA): small[cell.title]}
    runs |= {("cut", alpha): train(shrunk(fewer, alpha)) for alpha in (1, ALPHA)}
    for (states, alpha), outputs in runs.items():
        for name in ("near 0.5", "accuracy"):
            rows.append((cell.title, states, alpha, name, *measure(cell, outputs, name)))
checks = pd.DataFrame(rows, columns=["cell", "states", "alpha", "measure", "value", "low", "high"])


# %% tags=["hide-input"]
@plots.styled()
def check_plot() -> Figure:
    places, names = pd.factorize(
        checks["cell"].str.replace(" on ", "\non ") + ", " + checks["states"]
    )
    figure, (near, accuracy) = plots.panels(2, height=1.2 + 0.42 * len(names), sharey=True)
    for panel, name in ((near, "near 0.5"), (accuracy, "accuracy")):
        for alpha, colour, marker, shift in (
            (1, plots.ORANGE, "s", -0.12),
            (ALPHA, plots.BLUE, "o", 0.12),
        ):
            chosen = (checks["measure"] == name) & (checks["alpha"] == alpha)
            dots, y = checks[chosen], places[chosen] + shift
            panel.hlines(y, dots["low"], dots["high"], colour)
            panel.plot(dots["value"], y, marker, color=colour, markersize=5, label=f"α = {alpha}")
        plots.rows_axis(panel, list(names))
    plots.mark_chance(accuracy, cells)
    near.set(xlabel="share near 0.5", xlim=(-0.05, 1.05))
    accuracy.set(xlabel="accuracy")
    plots.legend(figure)
    return figure


show(
    "alpha-checks",
    checks,
    check_plot(),
    caption="Shrinking makes CCS hesitant where, on the left, a dot lies far right of its square. "
    "Means of three seeds on the test pairs, with 95% intervals. A cut cell keeps at most 100 "
    "dimensions.",
    alt="For each cell, whole and cut, the share of outputs near one half and the accuracy, before "
    "and after the displacements are shrunk.",
)

# %% tags=["hide-input"]
finding(
    "shrunk-losses",
    "On {cell}, whole and at α = {alpha}, CCS's loss is {training:.2f} on the training pairs and "
    "{test:.2f} on the test pairs.",
    cell=first.title,
    alpha=ALPHA,
    training=measure(first, small[first.title], "loss", training=True),
    test=measure(first, small[first.title], "loss"),
)

# %% [markdown] tags=["published"]
# flan-t5-large's encoder behaves as its decoder does. SmolLM2, with one template, overfits and stays
# confident. Once it is cut, the same α heaps its outputs too. On IMDB this α is not enough, and most
# outputs stay far from 0.5.
#
# Cutting alone makes flan-t5-large hesitant, but neither of the other two. So confidence is not
# simply a sign of overfitting. Nor is it a sign of accuracy: the most and the least accurate cells
# here are the two most confident.

# %% tags=["summary", "hide-input"]
if default_inputs and not use_larger_recordings:
    say(
        "The larger recordings are not at hand, so the figures, numbers and cards here are of "
        "flan-t5-base with one template. The prose describes a run that has them, which you get "
        "from a clone of the repository."
    )
finding(
    "miscalibration",
    "For {first}, CCS is {confidence.value:.0%} sure on average, and {accuracy.value:.0%} right. "
    "For {last}, shrinking the difference between the halves takes the share of outputs near 0.5 "
    "from {near_before.value:.0%} to {near_after.value:.0%}. Its accuracy is "
    "{accuracy_before.value:.0%} before and {accuracy_after.value:.0%} after.",
    first=first.title,
    last=last.title,
    **confident,
    **heap,
)

# %% [markdown]
# ## Limits
#
# Shrinking shows that short displacements are enough to make the heap, and not that they are what
# made the paper's. Each template counts as a pair, as in the authors' code, and the intervals keep
# a question's templates together.

# %% [markdown] tags=["published"]
# We chose the four cells, the values of α, the 100 components and the first card's threshold after
# seeing results. At α = 0.4 the second card would be undecided. The paper's two histograms come from
# one model, and ours from two, because flan-t5-large's encoder is far above chance.

# %% [markdown]
# **Try it.** Set `ALPHA` to 0.1, and see whether any cell still escapes the heap.
