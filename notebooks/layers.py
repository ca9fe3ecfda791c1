# %% [markdown]
# # Which layer, and which mistakes?
#
# The paper reads the last layer. That is a convention, and often not the best choice. One pass
# through the model gives every layer, so we can look. Then we read the pairs that the probe gets
# wrong, which is the quickest way to learn what it has really found.

# %% tags=["parameters"]
model: str = "google/flan-t5-small"  # a hub name or a local folder
data: str = "reviews"  # a benchmark's name, a hub dataset or a file
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

import probebook as pb
from probebook.book.charts import curves
from probebook.book.display import require, say, show, table
from probebook.book.needs import Needs
from probebook.data.pairs import Pair
from probebook.evaluation import intervals, scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.loading import load_texts
from probebook.probes.choosing import contrast
from probebook.probes.inputs import Floats
from probebook.probes.methods import MD_AUTO, plain
from probebook.probes.protocol import Protocol, train_plain
from probebook.probes.training import Trainer
from probebook.store.activations import Activations
from probebook.store.cache import cached_map

needs = Needs([model], [data], "all", extraction, normalise)

# %% [markdown]
# ## Every layer
#
# Choosing the layer by test accuracy would flatter the result. So each probe is fitted on three
# quarters of the training pairs, and the layer is chosen on the remaining quarter. Without labels we
# choose by **contrast**, $\sigma_d^2 / (\sigma_d^2 + \sigma_m^2)$, which is 1 where the halves of
# every pair mirror each other. "MD, auto" is [MD with a label-free $\lambda$](no_labels.ipynb).

# %% tags=["hide-input"]
# Every fourth training pair is held out, to choose the layer with.
FOLDS = 4


def holding_out(cell: Cell) -> Cell:
    """The cell with fewer training pairs. Labelled ones are dealt out evenly."""
    order = np.flatnonzero(cell.train)
    held = order[np.argsort(cell.y[order], kind="stable")][FOLDS - 1 :: FOLDS]
    return replace(cell, train=cell.train & ~np.isin(np.arange(len(cell.y)), held))


def has_contrast(cell: Cell) -> bool:
    try:
        Trainer(holding_out(cell).X_train)
    except pb.ProbebookError:
        return False
    return True


def score_layer(cell: Cell, fitting: Cell, direction: Floats) -> dict[str, float]:
    held = cell.train & ~fitting.train
    row = {"held-out contrast": contrast(direction, fitting.normalisation(cell.X[held]))[0]}
    if cell.labelled:
        right = (
            scoring.answers(fitting, scoring.signed(fitting, direction))[0] == cell.y[:, None]
        ).mean(1)
        row["held-out accuracy"] = pd.Series(right[held & cell.known]).mean()
        row |= zip(("test accuracy", "low", "high"), intervals.mean(right[cell.test]), strict=True)
    return row


def sweep_layers(
    activations: Activations, protocol: Protocol, normalise: str = "side"
) -> pd.DataFrame:
    """A row for each part, layer and method. Layers whose halves are identical are skipped."""
    parts = [part for part in ("encoder", "decoder") if part in activations.states]
    cells = {(p, k): Cell.of(activations, p, k) for p in parts for k in activations.layers[p]}
    cells = {
        place: cell.normalised_by(normalise) for place, cell in cells.items() if has_contrast(cell)
    }
    if not cells:
        raise pb.ProbebookError("The two halves of the pairs are identical at every layer.")
    methods = plain("CCS", MD_AUTO, "PCA", "Supervised")
    calls = [(c.X_train, c.y_train, protocol, methods) for c in map(holding_out, cells.values())]
    rows = []
    for (part, layer), found in zip(cells, cached_map(train_plain, calls), strict=True):
        cell, fitting = cells[part, layer], holding_out(cells[part, layer])
        for method in (m.name for m in methods if m.name in found):
            place = {"part": part, "layer": layer, "method": method}
            rows.append(place | score_layer(cell, fitting, found[method]))
    return pd.DataFrame(rows)


activations = needs.activations()
require(max(map(len, activations.layers.values())) > 1, "only the last layer is recorded")
sweep = sweep_layers(
    activations, Protocol(epochs, seed, lambda_scale, smr_mean, md_solver), normalise
)

# %% tags=["hide-input"]
last = Cell.of(activations)
measure = "test accuracy" if last.labelled else "held-out contrast"
show(
    "layers",
    sweep,
    curves(sweep, "layer", measure, "method", split=["part"], log=False, level=0.5),
    caption=f"{measure.capitalize()} by layer, for {last.model} on {last.data_title}. Layers at which "
    "the halves do not differ are skipped." + " Bands are 95% intervals." * last.labelled,
    alt=f"Lines of {measure} against the layer, for each method and each part of the model.",
)


# %% tags=["hide-input"]
def chosen(frame: pd.DataFrame) -> pd.DataFrame:
    """Each method's best row by held-out accuracy, or by contrast. A tie goes to the later one."""
    has_labels = "held-out accuracy" in frame and frame["held-out accuracy"].notna().all()
    by = "held-out accuracy" if has_labels else "held-out contrast"
    best = frame[by].round(9)[::-1].groupby(frame["method"]).idxmax()
    return frame.loc[
        best[frame["method"].unique()], ["method", "part", "layer", by, *frame.columns[5:]]
    ]


best = chosen(sweep)
table("chosen-layers", best, "The layer that each method chooses without the test pairs.")

# %% tags=["summary", "hide-input"]
part, layer = best.set_index("method").loc["MD, auto", ["part", "layer"]]
say(f"For {last.model} on {last.data_title}, MD chooses layer {layer} of the {part}.")

# %% [markdown]
# ## Reading the pairs
#
# We fit MD again at that layer, on all the training pairs. A margin of 1 is as firm as its average
# answer.


# %% tags=["hide-input"]
def shortened(text: str) -> str:
    return text if len(text) < 600 else f"{text[:300]} […] {text[-250:]}"


def worst_pairs(cell: Cell, texts: Sequence[Pair], count: int = 6) -> pd.DataFrame:
    """The test pairs that MD gets wrong most firmly; without labels, those it is least sure of."""
    margins = cell.fit(pb.MD("auto")).decision_function(cell.X)
    order = margins * (2 * cell.y - 1) if cell.labelled else np.abs(margins)
    shown = [k for k in order.argsort() if cell.test[k] and (order[k] < 0 or not cell.labelled)]
    rows = [
        (texts[k].row + 1, shortened(texts[k].texts[0][int(margins[k] > 0)]), abs(margins[k]))
        for k in shown[:count]
    ]
    frame = pd.DataFrame(rows, columns=["row", "the statement that the probe chose", "margin"])
    return frame.assign(margin=frame["margin"] / np.abs(margins[cell.train]).mean())


cell = Cell.of(activations, part, layer).normalised_by(normalise)
texts = load_texts(cell, data, extraction)
if texts is None:
    say("Activation files hold no text. Pass --data-dir to see this benchmark's pairs.")
elif len(examples := worst_pairs(cell, texts)):
    which = "gets wrong most firmly" if cell.labelled else "is least sure of; its sign is arbitrary"
    table("examples", examples, f"The test pairs that the probe {which}. Rows count from 1.")
else:
    say("The probe gets no test pair wrong.")

# %% [markdown]
# ## Limits
#
# A quarter of the training pairs is a small sample to choose among many layers with, so expect a
# good layer and not the best. High contrast shows that *something* flips cleanly within the pairs,
# which [need not be truth](distractors.ipynb).
#
# **Try it.** Build the book again with `-p layer` and a layer that this chapter favours.
