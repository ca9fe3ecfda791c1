# %% [markdown]
# # The result in brief
#
# Can a straight line through a model's hidden states tell true from false? We ask three readers. A
# **supervised** probe is logistic regression, trained on the labels. A **label-free** probe is MD,
# which learns from pairs of opposite statements, and needs labels only to know which end of its
# direction is "true". The **zero-shot** answer needs no probe: it is the half of a pair that the
# model itself finds the likelier. **Chance** is what one scores by always giving the commoner label.

# %% [markdown] tags=["published", "summary"]
# A book about [your own model or data](../book/manual/tutorial.md) opens with this chapter's
# results. Here they are for one of our models.

# %% tags=["parameters"]
models: list[str] = ["google/flan-t5-base"]  # hub names or local folders; [""] for activation files
datasets: list[str] = ["imdb", "rte"]  # benchmarks, hub datasets or files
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
import math
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

import probebook as pb
from probebook.book import plots, report
from probebook.book.display import say, show, table
from probebook.book.needs import Needs
from probebook.evaluation.cells import Cell
from probebook.evaluation.comparison import transfer
from probebook.probes.protocol import MD_AUTO, Protocol

needs = Needs(models, datasets, layer, extraction, normalise, methods, statements=True)

# %% [markdown]
# ## What was read

# %% tags=["hide-input"]
cells = needs.cells(last=True)
facts = pd.DataFrame(report.facts(cells, layer).items(), columns=["", "this run"])
table("result-setting", facts, "The states behind this chapter's numbers.")


# %% tags=["summary", "hide-input"]
@plots.styled()
def beside_chance(frame: pd.DataFrame, label: str) -> Figure:
    """A panel for each model and data set, with a dot and an interval for each reader."""
    groups = frame.groupby("cell", sort=False)
    height = 0.6 + 1.15 * max(groups.ngroups, len(frame) / 3)
    figure, axes = plots.panels(1, groups.ngroups, height=height, sharex=True)
    left = min(0.3, frame["low"].min() - 0.03)
    for panel, (title, rows) in zip(axes, groups, strict=True):
        y, chance = range(len(rows)), rows["chance"].iloc[0]
        edges = [k - 0.5 for k in y], [k + 0.5 for k in y]
        panel.vlines(rows["chance"].fillna(chance), *edges, plots.GREY, linestyles=":")
        panel.text(chance + 0.005, len(rows) - 1.5, "chance", color=plots.GREY, size=9, va="center")
        panel.hlines(y, rows["low"], rows["high"], plots.BLUE)
        panel.plot(rows["value"], y, "o", color=plots.BLUE)
        for k, (value, note) in enumerate(rows[["value", "note"]].itertuples(index=False)):
            if pd.isna(value):
                panel.text(1.03, k, note, color=plots.GREY, ha="right", va="center")
            else:
                panel.text(1.04, k, report.percent(value), va="center")
        panel.set(title=title if groups.ngroups > 1 else "", xlim=(left, 1.03))
        plots.rows_axis(panel, list(rows["reader"]))
        panel.grid(False)
    axes[-1].xaxis.set_major_formatter("{x:.0%}")
    axes[-1].set_xlabel(label)
    return figure


def describe_readers(frame: pd.DataFrame) -> str:
    """The figure's caption, which explains each reader that has a score."""
    scored = set(frame.dropna(subset="value")["reader"])
    if report.WITH_CCS in scored:
        caption = (
            "How often MD answers a test pair as another reader does, with 95% intervals. "
            "Readers can agree on a feature that is not the truth."
        )
    else:
        caption = (
            "Accuracy on test rows that no probe was trained on, with 95% intervals. The "
            "supervised probe is logistic regression."
        )
    if report.LABEL_FREE in scored:
        caption += " The label-free one is MD, which takes only its sign from the training labels."
    if report.ZERO_SHOT in scored:
        caption += " Zero-shot is the model's own choice, less its bias for one half of the pairs."
    if (frame["note"] == "on training pairs").any():
        caption += (
            " An encoder-decoder needs a second pass to answer, so it was asked only training "
            "pairs, among which chance can differ."
        )
    if report.WORD_COUNTS in scored:
        caption += " Word counts is logistic regression on the text alone, with no model."
    return caption


readers = report.score_readers(cells, epochs, seed)
labelled = [cell for cell in cells if cell.labelled]
say(report.sentence(cells, readers))
if readers["value"].notna().any():
    measure = "accuracy" if labelled else "the label-free probe's agreement"
    show(
        "result",
        readers,
        beside_chance(readers, measure),
        caption=describe_readers(readers),
        alt=f"A dot with an interval for each reader's {'accuracy' if labelled else 'agreement'}, "
        "beside a line at chance.",
    )

# %% [markdown]
# ## Every method
#
# Three plain supervised probes are common in the field. **Mass-mean** points from the mean of the
# false statements to the mean of the true ones. **LDA**, linear discriminant analysis, corrects that
# direction for the spread of the states. **Logistic** is logistic regression. On pairs they stand
# beside [the paper's eight methods](comparison.ipynb), and beside "MD, auto", the label-free probe
# above, which [chooses its own setting](no_labels.ipynb).
#
# **AUROC** is the probability that a probe ranks a row with the label 1 above a row with the label 0.
# It ignores the threshold, and is ½ at chance.


# %% tags=["hide-input"]
def alike(cells: Sequence[Cell]) -> list[list[Cell]]:
    """The cells in groups that share a model and a layer, so that a direction carries over."""
    groups: dict[tuple[str, ...], list[Cell]] = {}
    for cell in cells:
        about = report.describe_cell(cell, layer)
        groups.setdefault((cell.model_name, about["revision"], about["layer"]), []).append(cell)
    return list(groups.values())


def compared(group: Sequence[Cell]) -> pd.DataFrame:
    """Every method, trained on each of these cells and tested on each."""
    protocol = Protocol(epochs, seed, lambda_scale, smr_mean, md_solver)
    auto = {} if group[0].single else {"(auto)": pb.MD("auto")}
    frame = transfer(group, protocol, auto | needs.methods)
    frame["method"] = frame["method"].replace("(auto)", MD_AUTO)
    return frame.assign(model=group[0].model_title)


def at_home(frame: pd.DataFrame, cell: Cell) -> pd.DataFrame:
    """The methods that were trained and tested on this cell, with Wilson's intervals."""
    names = {"model": cell.model_title, "trained on": cell.data_title, "tested on": cell.data_title}
    rows = frame[(frame[list(names)] == pd.Series(names)).all(axis=1)]
    scores = pd.DataFrame(report.against_chance(one, cell.y_test) for one in rows["accuracy"])
    return pd.DataFrame(
        {
            "method": rows["method"].to_numpy(),
            "uses labels": rows["needs labels"]
            .map({True: "yes", False: "for its sign"})
            .to_numpy(),
            "accuracy": scores["value"],
            "low": scores["low"],
            "high": scores["high"],
            "AUROC": rows["auroc"].to_numpy(),
        }
    )


fitted = set(readers.query("reader == 'supervised'").dropna(subset="value")["cell"])
scored = [cell for cell in labelled if cell.title in fitted]
everything = pd.concat(map(compared, alike(scored))) if scored else pd.DataFrame()

# %% tags=["methods", "hide-input"]
for number, cell in enumerate(scored, 1):
    table(
        f"result-methods-{number}",
        at_home(everything, cell),
        f"{cell.title}: accuracy on the {cell.test.sum():,} test {cell.noun}, with its 95% interval."
        + " The figure shows Logistic and “MD, auto”. Supervised is CCS's probe, trained on labels. "
        "Random is the mean of ten random directions: the floor for a probe that takes its sign "
        "from labels." * (not cell.single),
    )

# %% tags=["hide-input"]
if not scored:
    say("Accuracy and AUROC need labels of both kinds, so there is no table here.")

# %% [markdown]
# ## Transfer
#
# A probe that has found truth should work on another topic. We train on one data set and test on
# another, keeping the probe's sign. The new states are normalised by their own training rows, without
# their labels. A test row that the probe was trained on is left out.


# %% tags=["transfer", "hide-input"]
@plots.styled()
def matrices(frame: pd.DataFrame) -> Figure:
    """A heat map for each model and method."""
    groups = frame.groupby(["model", "method"], sort=False)
    size = frame["trained on"].nunique()
    columns = min(groups.ngroups, 2 if size < 4 else 1)
    rows = math.ceil(groups.ngroups / columns)
    names = 0.085 * min(frame["tested on"].str.len().max(), 30)  # They stand upright.
    height = 0.3 + (0.5 + names + 0.45 * size) * rows
    figure, axes = plots.panels(columns, rows, height=height, sharey=columns > 1 and rows == 1)
    for panel, ((model, method), part) in zip(axes, groups, strict=False):
        grid = part.pivot_table("accuracy", "trained on", "tested on", sort=False, dropna=False)
        title = f"{method}\n{model}" if frame["model"].nunique() > 1 else method
        plots.annotated_grid(panel, grid, "RdBu", 0, title)
    for panel in axes[groups.ngroups :]:
        panel.set_visible(False)
    figure.supxlabel("tested on", fontsize=10.5)
    figure.supylabel("trained on", fontsize=10.5)
    return figure


carried = pd.DataFrame()
if scored:
    several = everything.groupby("model")["tested on"].transform("nunique") > 1
    carried = everything[several].dropna(subset="accuracy")
    carried = carried.assign(away=carried["trained on"] != carried["tested on"])
if len(carried) and carried["away"].any():
    means = carried.pivot_table("accuracy", "method", "away", sort=False)
    kinds = {"Logistic": "the supervised probe", MD_AUTO: "the label-free one"}
    told = [
        f"{name} gets {report.percent(means.loc[method, True])} right, against "
        f"{report.percent(means.loc[method, False])} on its own"
        for method, name in kinds.items()
        if method in means.index
    ]
    say(f"Carried to another data set, {'; '.join(told)}. These are means over the data sets.")
    chosen = carried[carried["method"].isin(kinds)]
    chosen = chosen[["model", "method", "trained on", "tested on", "accuracy"]]
    show(
        "result-transfer",
        chosen,
        matrices(chosen),
        caption="Test accuracy of a probe that was trained on one data set and tested on another. "
        "White is one half. Red is below it: the probe answers the wrong way round.",
        alt="Heat maps of accuracy, by the data set trained on and the data set tested on.",
    )

# %% tags=["hide-input"]
if len(carried) and carried["away"].any():
    columns = ["model", "method", "trained on", "tested on", "accuracy", "auroc"]
    away = carried.query("away")[columns].rename(columns={"auroc": "AUROC"})
    means = away.groupby("method", sort=False)[["accuracy", "AUROC"]].mean().reset_index()
    table("result-carried", means, "Every method on the other data sets, in the mean.")
else:
    say("Transfer needs two labelled data sets, read at the same layer of the same model.")

# %% [markdown]
# ## Limits
#
# An interval covers the choice of test rows, and takes them to be independent. It does not cover
# the prompt or the layer. A probe that reads the labels need not read truth: anything that goes with
# them in this data serves as well, such as a word, a length or a subject that it has met in training.
# Nor does an accuracy show that the model uses what the probe reads.
