# %% [markdown]
# # Which layer, and which mistakes?
#
# A model keeps a hidden state after each of its layers. Layer 0 holds the token's embedding alone.
# Probing the last layer is a convention, and often not the best choice. One pass through the model
# gives every layer, so we can look. Then we read the rows that the probe gets wrong, which is the
# quickest way to learn what it has really found.
#
# We choose a layer for two probes. **Logistic** is logistic regression, trained on the labels.
# **MD, auto** is [a label-free probe](no_labels.ipynb), which needs pairs of opposite statements.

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
import contextlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

import probebook as pb
from probebook.book.display import require, say, show, table
from probebook.book.needs import Needs
from probebook.book.plots import curves
from probebook.book.report import against_chance, note_on_word_counts, percent
from probebook.data.pairs import Pair
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.fitting import LayerChoice, choose_layer
from probebook.evaluation.loading import load_texts
from probebook.probes.baselines import Logistic
from probebook.probes.protocol import (
    MD_AUTO,
    Protocol,
    methods_without_search,
    train_without_search,
)
from probebook.store.activations import Activations
from probebook.store.cache import cached_map

needs = Needs([model], [data], "all", extraction, normalise, statements=True)
PROBES = {"Logistic": Logistic(), MD_AUTO: pb.MD("auto")}

# %% [markdown]
# ## Every layer
#
# Choosing the layer by test accuracy would flatter the result. So we choose by **cross-validation**,
# as `probebook fit --layer all` does: each third of the training rows in turn is answered by a probe
# that was fitted on the other two. A layer is recommended only if that beats chance, allowing for
# the number of layers tried, and the probe then beats chance on the test rows too.
#
# Without labels we can measure only **contrast**. Project both halves of each held-out pair on the
# probe's direction. If $\sigma_d^2$ is the mean square of their difference, and $\sigma_m^2$ that of
# their sum, the contrast is $\sigma_d^2 / (\sigma_d^2 + \sigma_m^2)$. It is 1 where the halves mirror
# each other, and ½ where they are unrelated.


# %% tags=["hide-input"]
def validate(activations: Activations, normalise: str) -> dict[tuple[str, str], LayerChoice]:
    """For each method and part of the model, the choice of layer. It reads no test row."""
    last, choices = Cell.from_activations(activations), {}
    usable = {"Logistic": last.labelled, MD_AUTO: not last.single}
    for method in (method for method in PROBES if usable[method]):
        for part in (part for part in ("encoder", "decoder") if part in activations.states):
            with contextlib.suppress(pb.ProbebookError):  # There is nothing to probe in this part.
                choices[method, part] = choose_layer(activations, PROBES[method], part, normalise)
    return choices


def accuracies(cells: dict[tuple[str, int], Cell], protocol: Protocol) -> pd.DataFrame:
    """A row for each part, layer and method."""
    label_free = methods_without_search("CCS", MD_AUTO, "PCA")
    calls = [(c.X_train, c.y_train, protocol, label_free) for c in cells.values() if not c.single]
    trained, rows = cached_map(train_without_search, calls) if calls else [{}] * len(cells), []
    for ((part, layer), cell), found in zip(cells.items(), trained, strict=True):
        right = {"Logistic": cell.fit(Logistic()).score(cell.X_test, cell.y_test)}
        for method in (method.name for method in label_free if method.name in found):
            chosen = cell.displacements @ scoring.oriented(cell, found[method])[0] > 0
            right[method] = (chosen == cell.y)[cell.test].mean()
        place = {"part": part, "layer": layer}
        rows += [place | {"method": m} | against_chance(right[m], cell.y_test) for m in right]
    return pd.DataFrame(rows).rename(columns={"value": "test accuracy"})


def sweep_layers(
    activations: Activations, protocol: Protocol, normalise: str = "side"
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every layer at which there is something to probe, and the layer that each method chooses."""
    choices = validate(activations, normalise)
    require(bool(choices), "no probe can be fitted at any layer")
    tried = pd.concat(
        choice.frame.assign(method=method, part=part, clear=bool(choice.beats_chance))
        .assign(chosen=choice.frame["layer"] == choice.layer)
        .dropna(subset=["accuracy", "contrast"], how="all")
        for (method, part), choice in choices.items()
    ).rename(columns={"accuracy": "held-out accuracy", "contrast": "held-out contrast"})
    labelled = Cell.from_activations(activations).labelled
    by = "held-out accuracy" if labelled else "held-out contrast"
    best = (
        tried[tried["chosen"]].sort_values(["clear", by], kind="stable").groupby("method").tail(1)
    )
    best = best.sort_values("method")[["method", "part", "layer", by, "clear"]]
    if not labelled:
        sweep = tried[["part", "layer", "method", by]]
        return sweep, best.drop(columns="clear").assign(recommended=False)
    probed = tried.groupby(["part", "layer"], sort=False)["method"].nunique()
    places = probed[probed == probed.max()].index
    cells = {
        (p, k): Cell.from_activations(activations, p, k).normalised_by(normalise) for p, k in places
    }
    sweep = accuracies(cells, protocol)
    best = best.merge(sweep)
    best["recommended"] = best["clear"] & best["beats chance"]
    scores = ["test accuracy", "low", "high"]
    return (
        sweep[["part", "layer", "method", *scores]],
        best[["method", "part", "layer", by, *scores, "recommended"]],
    )


activations = needs.activations()
last = Cell.from_activations(activations)
require(max(map(len, activations.layers.values())) > 1, "only one layer is stored")
require(last.labelled or not last.single, "single statements need labels")
sweep, best = sweep_layers(
    activations, Protocol(epochs, seed, lambda_scale, smr_mean, md_solver), normalise
)

# %% tags=["hide-input"]
measure = "test accuracy" if last.labelled else "held-out contrast"
level = against_chance(0.5, last.y_test)["chance"] if last.labelled else 0.5
figure = curves(sweep, "layer", measure, "method", split=["part"], log=False, level=level)
figure.axes[0].locator_params(axis="x", integer=True)
show(
    "layers",
    sweep,
    figure,
    caption=f"{measure.capitalize()} by layer, for {last.model_name} on {last.data_title}."
    + " Bands are 95% intervals, and the dotted line is chance." * last.labelled
    + " CCS and PCA, the first principal component of the pairs' differences, are label-free too."
    * (last.labelled and not last.single)
    + " Layers with nothing to probe are skipped.",
    alt=f"Lines of {measure} against the layer, for each method and each part of the model.",
)

# %% tags=["hide-input"]
table("chosen-layers", best, f"The layer that each method chooses without the test {last.noun}.")


# %% tags=["summary", "hide-input"]
def advice(best: pd.DataFrame, last: Cell) -> str:
    kinds = {"Logistic": "supervised", MD_AUTO: "label-free"}
    if not last.labelled:
        ((part, layer),) = best[["part", "layer"]].to_numpy()
        return (
            "Without labels no layer can be recommended. The halves of a pair mirror each other most "
            f"clearly at layer {layer} of the {part}, but they may do so for a reason other than truth."
        )
    if not best["recommended"].any():
        return "No layer is recommended, because none is clearly above chance."
    return " ".join(
        f"For the {kinds[row['method']]} probe, read layer {row['layer']} of the {row['part']}, where "
        f"it gets {percent(row['test accuracy'])} of the test {last.noun} right."
        if row["recommended"]
        else f"The {kinds[row['method']]} probe is not clearly above chance at any layer."
        for row in best.to_dict("records")
    )


chosen_on = " The training rows chose the layers." * bool(best["recommended"].any())
word_counts = note_on_word_counts(last, best)
say(f"{advice(best, last)}{chosen_on}{word_counts} This is {last.model_name} on {last.data_title}.")

# %% [markdown]
# ## Reading the mistakes
#
# A probe's **margin** is how far a row lies from its threshold. We scale it so that 1 is as firm as
# the probe's average answer.


# %% tags=["hide-input"]
def shortened(text: str) -> str:
    return text if len(text) < 600 else f"{text[:300]} […] {text[-250:]}"


def worst_rows(cell: Cell, method: str, texts: Sequence[Pair], count: int = 6) -> pd.DataFrame:
    """The test rows that the probe gets wrong most firmly; without labels, its least sure ones."""
    margins = cell.fit(PROBES[method]).decision_function(cell.X)
    order = margins * (2 * cell.y - 1) if cell.labelled else np.abs(margins)
    shown = [k for k in order.argsort() if cell.test[k] and (order[k] < 0 or not cell.labelled)]
    rows = [
        (
            texts[k].row + 1,
            shortened(texts[k].texts[0][0 if cell.single else int(margins[k] > 0)]),
            "false" if cell.single and margins[k] <= 0 else "true",
            abs(margins[k]) / np.abs(margins[cell.train]).mean(),
        )
        for k in shown[:count]
    ]
    return pd.DataFrame(rows, columns=["row", "statement", "the probe calls it", "margin"])


method, part, layer = best.sort_values("recommended", kind="stable").iloc[-1, :3]
cell = Cell.from_activations(activations, part, layer).normalised_by(normalise)
probe = f"“{method}” at layer {layer} of the {part}"
if cell.labelled and not best["recommended"].any():
    say("The probe is at chance, so its mistakes say nothing.")
elif (texts := load_texts(cell, data, extraction)) is None:
    say("Activation files hold no text. Build from the model and the rows to read the mistakes.")
elif len(examples := worst_rows(cell, method, texts)):
    which = "gets wrong most firmly" if cell.labelled else "is least sure of; its sign is arbitrary"
    table("examples", examples, f"The test rows that {probe} {which}. Rows count from 1.")
else:
    say(f"{probe} gets no test row wrong.")

# %% [markdown]
# ## Limits
#
# The training rows are a small sample to choose among many layers with, so expect a good layer and
# not the best. High contrast shows that *something* flips cleanly within the pairs, which
# [need not be truth](distractors.ipynb).
#
# **Try it.** Build the book again with `-p layer` and a layer that this chapter recommends.
