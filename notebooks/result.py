# %% [markdown]
# # The result in brief
#
# Can a straight line through a model's hidden states tell true from false? The **hidden states**
# are the numbers that a model computes as it reads, and a **probe** is a small classifier of them. We fit
# two probes on training rows, and count their right answers on test rows that they have not seen.

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** the model is flan-t5-base, which Google tuned to follow instructions. It is
# > asked whether a film review is positive (IMDB), and whether one text implies another (RTE). A book
# > about [your own model or data](../book/manual/tutorial.md) opens with the same results for yours.

# %% tags=["parameters"]
models: list[str] = ["google/flan-t5-base"]  # hub names or local folders; [""] for activation files
datasets: list[str] = ["imdb", "rte"]  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre by answer word first; "auto" where the words vary
methods: list[str] = []  # your own, each as "FILE.py:NAME"
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import contextlib

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

import probebook as pb
from probebook.probes.baselines import Logistic
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, say, show, table
from probebook_app.chapter.needs import Needs
from probebook_app.loading import load_with_all_layers
from probebook_app.probing import description, report, scores, transfer
from probebook_app.probing.layers import at_layer

needs = Needs(
    models, datasets, "all", extraction, normalise, methods, statements=True, concludes=False
)

# %% [markdown]
# ## Does a probe beat chance?
#
# The **supervised** probe is logistic regression. The **label-free** probe is
# MD, the [Midpoint-Displacement loss](md_loss.ipynb), which learns from pairs of opposite statements, and
# needs labels only to know which end of its direction is "true". A **cell** is one model's states on one data set. If it holds
# several layers, each probe chooses one on the training rows. It is tested there, and at `layer`.
#
# A probe **beats chance** if its answers follow the test labels more closely than luck would have
# them: by Fisher's exact test, at 2.5% divided by the number of such tests. `probebook fit` uses that
# test too, and the build decides by it which chapters to run. Beside an accuracy stands the share of
# the **commoner label**, which is the score of always giving that label.

# %%
cells = load_with_all_layers(models, datasets, layer, extraction)
probes = {"supervised": Logistic(), "label-free": pb.MD("auto")}

labelled = any(cell.labelled for cell in cells)
if labelled:
    readers = scores.score_readers(cells, probes, normalise)
else:
    readers = scores.score_agreement(cells, probes["label-free"], normalise, epochs, seed)
winners = scores.winners(readers)  # the rows in which a probe beats chance


# %% tags=["scores", "hide-input"]
def row_name(row: pd.Series, rows: pd.DataFrame) -> str:
    """A reader's name, with its layer if any probe of the cell chose one."""
    if not row["probe"] or not rows["chosen"].any():
        return row["reader"]
    part = f"{row['part']} " if rows.query("probe")["part"].nunique() > 1 else ""
    return f"{row['reader']}, {part}layer {row['layer']:.0f}"


@plots.styled()
def beside_chance(frame: pd.DataFrame, label: str) -> Figure:
    """A panel for each cell, with a dot and an interval for each reader."""
    groups = frame.groupby("cell", sort=False)
    height = 0.6 + 0.35 * groups.ngroups + 0.3 * len(frame)
    figure, axes = plots.panels(1, groups.ngroups, height=height, sharex=True)
    for panel, (title, rows) in zip(axes, groups, strict=True):
        y = range(len(rows))
        level = rows["chance"].iloc[0] if labelled else 0.5
        name = "commoner label" if labelled else "unrelated"
        panel.axvline(level, color=plots.GREY, linestyle=":")
        panel.text(level + 0.006, len(rows) - 0.55, name, color=plots.GREY, size=9)
        panel.hlines(y, rows["low"], rows["high"], plots.BLUE)
        panel.plot(rows["value"], y, "o", color=plots.BLUE)
        panel.set(title=title, xlim=(min(0.3, frame["low"].min() - 0.03), 1.02))
        plots.rows_axis(panel, [row_name(row, rows) for _, row in rows.iterrows()])
    axes[-1].xaxis.set_major_formatter("{x:.0%}")
    axes[-1].set_xlabel(label)
    return figure


scored = readers.dropna(subset="value")
if labelled:
    measure, caption = "accuracy", ["Accuracy on the test rows, with 95% intervals."]
else:
    measure = "the label-free probe's agreement"
    caption = [
        "How often MD answers a test pair as another reader does, with 95% intervals. CCS is the "
        "mean of three seeds. Readers can agree on a feature that is not the truth."
    ]
if scores.ZERO_SHOT in set(scored["reader"]):
    caption.append("Zero-shot is the model's own choice, less its bias for one half of the pairs.")
if scores.ON_TRAINING in set(scored["note"]):
    caption.append("An encoder-decoder is asked only training pairs, as it needs a second pass.")
if scores.WORD_COUNTS in set(scored["reader"]):
    caption.append("Word counts is logistic regression on the text alone, with no model.")
if len(scored):
    show(
        "result",
        scored,
        beside_chance(scored, measure),
        caption=" ".join(caption),
        alt="A dot with an interval for each reader, beside a dotted line at what luck would give.",
    )

# %% tags=["hide-input"]
facts = pd.DataFrame(description.facts(cells, layer).items(), columns=["", "this run"])
table("result-setting", facts, "What was read.")

# %% [markdown]
# ## The states
#
# We draw the test rows of each cell, at the layer of a probe that beats chance if there is one. A
# point is a statement, or the difference between a pair's halves. Across is the supervised probe's
# **margin**, which is positive where it answers 1. Upwards is the first **principal component**, the
# direction of greatest spread, of what that margin does not explain. Both axes come from the
# training rows alone: with more features than rows,
# a probe can separate *any* labels on the rows that it was fitted on.


# %%
def project(cell: pb.Cell) -> pd.DataFrame:
    """The test rows on two axes. Without labels, those are the first two principal components."""
    states, train = cell.displacements, cell.train  # normalised by the training rows
    if cell.labelled:
        x = cell.fit(clone(probes["supervised"])).decision_function(cell.X)[:, None]
    else:
        x = PCA(1, random_state=seed).fit(states[train]).transform(states)
    rest = states - LinearRegression().fit(x[train], states[train]).predict(x)
    y = np.zeros_like(x)
    if rest[train].std() > 1e-6:  # Or else the states lie on one line.
        y = PCA(1, random_state=seed).fit(rest[train]).transform(rest)
    points = pd.DataFrame({"x": x[:, 0], "y": y[:, 0], "label": cell.y})[cell.test]
    return points.assign(cell=scores.title(cell), layer=cell.layer, part=cell.part)


best = [cell.normalised_by(normalise) for cell in scores.best_layers(cells, readers)]
best = [cell for cell in best if {0, 1} <= set(cell.y_train)]  # as a supervised probe needs
pictured = best if labelled else [cell for cell in cells if cell.displacements.std() > 1e-6]
points = [project(cell) for cell in pictured]


# %% tags=["states", "hide-input"]
@plots.styled()
def clouds(frame: pd.DataFrame) -> Figure:
    """A panel for each cell, with a point for each test row."""
    groups = frame.groupby("cell", sort=False)
    columns = min(groups.ngroups, 2)
    rows = (groups.ngroups + 1) // 2
    figure, axes = plots.panels(columns, rows, height=0.7 + 2.6 * rows)
    names = ("label 0", "label 1") if cells[0].single else ("negative is true", "positive is true")
    for panel, (title, part) in zip(axes, groups, strict=False):
        plots.scatter_by_label(panel, part["x"], part["y"], part["label"], size=16, names=names)
        first = part.iloc[0]
        panel.set_title(
            f"{title}\n{first['part']} layer {first['layer']}" if first["part"] else title
        )
    for panel in axes[groups.ngroups :]:
        panel.set_visible(False)
    across = "the supervised probe's margin" if labelled else "first principal component"
    figure.supxlabel(across, fontsize=10.5)
    figure.supylabel("first component of the rest", fontsize=10.5)
    plots.legend(figure)
    return figure


if points:
    drawn = pd.concat(part.head(200) for part in points)
    show(
        "result-states",
        drawn,
        clouds(drawn),
        caption="The states of up to 200 test rows, on axes that were fitted on the training rows.",
        alt="Scatter plots of the test rows' states in two dimensions, marked by their labels.",
    )

# %% [markdown]
# ## Other probes
#
# **Mass-mean** points from the mean of the false statements to the mean of the true ones. **LDA**,
# linear discriminant analysis, corrects that direction for the spread of the states. On pairs we add
# two of [the label-free methods of Fry et al.](comparison.ipynb), and any methods of yours. **CCS**,
# Contrast-Consistent Search, seeks confident probabilities for a pair's halves that add up to 1. **PCA**
# takes the first principal component of the halves' differences.
# **AUROC** is the probability that a probe ranks a row with the label 1 above a row with
# the label 0. Guessing gives ½.

# %%
others = {"Mass-mean": "Mass-mean", **needs.methods}
if not cells[0].single:
    others |= {"PCA": pb.DisplacementPCA()}

compared = []
for cell in best:
    runs = [pb.compare_cells(cell, others, epochs=epochs, seed=seed)]
    with contextlib.suppress(pb.ProbebookError):  # LDA needs some spread within each label.
        runs.append(pb.compare_cells(cell, ["LDA"]))
    if not cell.single:
        for s in range(seed, seed + 3):
            runs.append(pb.compare_cells(cell, {"CCS": pb.CCS()}, epochs=epochs, seed=s))
    compared.append((cell, pd.concat(runs)))

# %% tags=["methods", "hide-input"]
for number, (cell, runs) in enumerate(compared, 1):
    estimates = [pb.intervals.wilson(share, cell.test.sum()) for share in runs["signed accuracy"]]
    rows = pd.DataFrame(estimates).assign(method=list(runs["method"]), auroc=list(runs["auroc"]))
    rows = rows.groupby("method", sort=False, as_index=False).agg(
        accuracy=("value", "mean"),
        low=("low", "min"),
        high=("high", "max"),
        AUROC=("auroc", "mean"),
    )
    where = cell.title if cell.layer is None else f"{cell.title}, layer {cell.layer}"
    caption = [f"{where}: accuracy on the test {cell.noun}, with its 95% interval."]
    if not cell.single:
        caption.append("CCS is the mean of three seeds, and its interval spans theirs.")
    if scores.title(cell) not in set(winners["cell"]):
        caption.append("Among so many, one can look good by luck.")
    table(f"result-methods-{number}", rows, " ".join(caption))
if not compared:
    say("These scores need labels of both kinds, so there is no table here.")

# %% [markdown]
# ## Transfer
#
# A probe that has found truth should work on another topic. We test each probe that beats chance on
# the same layer of the other data sets, keeping its sign. The new states are normalised by their own
# training rows, without their labels. A test row that the probe was trained on is left out.

# %%
by_title = {scores.title(cell): cell for cell in cells if cell.labelled}
rows = []
for _, winner in winners.drop_duplicates(["cell", "reader"]).iterrows():
    source = at_layer(by_title[winner["cell"]], winner["part"], winner["layer"])
    for title, target in by_title.items():
        if title != winner["cell"]:
            accuracy, count = transfer.accuracy(probes[winner["reader"]], source, target, normalise)
            names = (winner["reader"], winner["cell"], target.data_title)
            rows.append((*names, *accuracy, target.chance, count))
columns = ["probe", "trained on", "tested on", "accuracy", "low", "high", "chance", "test rows"]
carried = pd.DataFrame(rows, columns=columns).dropna()

# %% tags=["transfer", "hide-input"]
if len(carried):
    table(
        "result-transfer",
        carried,
        "Accuracy on another data set's test rows, at the layer where the probe beat chance, with "
        "its 95% interval. Far below one half, the probe answers the wrong way round.",
    )

# %% tags=["hide-input"]
if carried.empty:
    say("This needs a probe that beats chance, and a second labelled data set of the same model.")

# %% tags=["summary", "hide-input"]
for number, paragraph in enumerate(report.paragraphs(cells, readers), 1):
    finding(f"result-{number}", paragraph.template, **paragraph.values)

# %% [markdown]
# ## Limits
#
# An interval covers the choice of test rows, and takes them to be independent. It does not cover
# the prompt. A probe that reads the labels need not read truth: anything that goes with them in this
# data serves as well, such as a word, a length or a subject that it has met in training. Nor does an
# accuracy show that the model uses what the probe reads. And a probe that fails to beat chance may
# only lack rows.
#
# **Try it.** In `probes`, put `pb.MassMean()` in place of `Logistic()`, and run the chapter again.
