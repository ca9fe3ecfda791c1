# %% [markdown]
# # Which layer, and which mistakes?
#
# A model keeps a **hidden state**, a list of numbers, after each of its layers. A **probe** is a small
# classifier of such states. Probing the last one is a convention, and
# often not the best choice. One pass through the model gives every layer, so we can look. Then we
# read the rows that the probe gets wrong, which is the quickest way to learn what it has found.

# %% tags=["parameters"]
model: str = "google/flan-t5-small"  # a hub name or a local folder
data: str = "reviews"  # a benchmark's name, a hub dataset or a file
models: list[str] = []  # several, in place of `model`
datasets: list[str] = []  # several, in place of `data`
layer: int = -1  # the layer to compare the chosen one with
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre by answer word first; "auto" where the words vary

# %% tags=["needs", "hide-input"]
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone

import probebook as pb
from probebook.probes.baselines import Logistic
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, require, say, show, table
from probebook_app.chapter.needs import Needs
from probebook_app.loading import load_texts, load_with_all_layers
from probebook_app.probing import report, scores
from probebook_app.probing.layers import at_layer, cross_validate, has_layers

models, datasets = models or [model], datasets or [data]
needs = Needs(models, datasets, "all", extraction, normalise, statements=True)

# %% [markdown]
# ## Every layer
#
# The probes are those of [the result](result.ipynb): logistic regression, which uses labels, and MD, the
# [Midpoint-Displacement loss](md_loss.ipynb), which needs only pairs of opposite statements.
# A **cell** is one model's states on one data set. Layer 0 holds the token's embedding
# alone, and often has nothing to probe.
#
# Choosing the layer by test accuracy would flatter the result. So we choose by **cross-validation**,
# as `probebook fit --layer all` does: each third of the training rows in turn is answered by a probe
# that was fitted on the other two.

# %%
cells = load_with_all_layers(models, datasets, layer, extraction)
probes = {"supervised": Logistic(), "label-free": pb.MD("auto")}

labelled = any(cell.labelled for cell in cells)
layered = [cell for cell in cells if has_layers(cell) and cell.labelled == labelled]
require(bool(layered), "only one layer is stored")
require(labelled or not cells[0].single, "single statements need labels")

# %%
rows = []
for cell in layered:
    for name, probe in probes.items():
        if scores.can_read(probe, cell):
            for tried in cross_validate(cell, probe, normalise).itertuples():
                states = at_layer(cell, tried.part, tried.layer).normalised_by(normalise)
                value = tried.contrast
                if labelled:
                    value = states.fit(clone(probe)).score(states.X_test, states.y_test)
                rows.append(
                    (scores.title(cell), name, tried.part, tried.layer, tried.chosen, value)
                )
require(bool(rows), "no probe can be fitted at any layer")

measure = "test accuracy" if labelled else "held-out contrast"
sweep = pd.DataFrame(rows, columns=["cell", "probe", "part", "layer", "chosen", measure])
readers = scores.score_readers(cells, probes, normalise)  # the test of the result


# %% tags=["hide-input"]
@plots.styled()
def by_layer(sweep: pd.DataFrame, levels: dict[str, float]) -> Figure:
    """A panel for each cell and part, with a line for each probe and a ring on its choice."""
    groups = sweep.groupby(["cell", "part"], sort=False)
    columns, rows = min(groups.ngroups, 2), (groups.ngroups + 1) // 2
    figure, axes = plots.panels(columns, rows, height=1 + 2.3 * rows, sharey=True)
    for panel, ((title, part), lines) in zip(axes, groups, strict=False):
        for name, colour, marker in zip(probes, plots.COLOURS, plots.MARKERS, strict=False):
            line = lines[lines["probe"] == name]
            if len(line):
                panel.plot(
                    line["layer"], line[measure], marker + "-", color=colour, ms=4, label=name
                )
        rings = lines[lines["chosen"]]
        panel.plot(rings["layer"], rings[measure], "ko", ms=11, fillstyle="none", label="chosen")
        level = "commoner label" if labelled else "unrelated halves"
        panel.axhline(levels[title], color=plots.GREY, linestyle=":", label=level)
        panel.set(title=f"{title}\n{part}", ylim=(min(0.4, sweep[measure].min() - 0.04), 1.04))
        panel.locator_params(axis="x", integer=True)
    for panel in axes[groups.ngroups :]:
        panel.set_visible(False)
    figure.supxlabel("layer", fontsize=10.5)
    figure.supylabel(measure, fontsize=10.5)
    plots.legend(figure)
    return figure


if labelled:
    levels = {scores.title(cell): cell.chance for cell in layered}
    caption = (
        "Accuracy on the test rows at each layer. A ring marks the layer that the training rows "
        "chose, which need not be the highest point."
    )
else:
    levels = {scores.title(cell): 0.5 for cell in layered}
    caption = (
        "Without labels we can measure only contrast, on held-out training pairs. Project both "
        "halves on the probe's direction. If σ_d² is the mean square of their difference and σ_m² "
        "that of their sum, the contrast is σ_d² / (σ_d² + σ_m²). It is 1 where they mirror each other."
    )
show(
    "layers",
    sweep,
    by_layer(sweep, levels),
    caption=caption,
    alt=f"Lines of {measure} against the layer, for each probe and each part of the model.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** the model is flan-t5-small, whose encoder reads the text and whose decoder
# > answers. The reviews are invented, assembled from a few phrases, and their words give the label away.
# > So the curves show where this small model has gathered the sentiment into the token that we read, and
# > not that it knows anything hard.

# %% [markdown]
# ## Reading the mistakes
#
# A row's **margin** is how far it lies from the probe's threshold. We scale it so that 1 is as firm
# as the probe's average answer on the training rows. In each cell we take the last of the probes
# that beat chance at their chosen layer, and list the test rows that it gets wrong most firmly.
# Without labels we list those that it is least sure of.


# %%
def worst_rows(cell: pb.Cell, probe: pb.MD | Logistic) -> pd.Series:
    """The margins of six test rows, by the rows' numbers in the cell."""
    margins = pd.Series(cell.fit(clone(probe)).decision_function(cell.X))
    margins /= margins[cell.train].abs().mean()
    if not cell.labelled:
        return margins[margins[cell.test].abs().nsmallest(6).index]
    wrong = cell.test & ((margins > 0) != cell.y)
    return margins[margins[wrong].abs().nlargest(6).index]


choices = sweep[sweep["chosen"]]
if labelled:
    choices = scores.winners(readers).query("chosen").assign(probe=lambda rows: rows["reader"])
mistakes = []
for subject, cell in zip(needs.subjects, cells, strict=True):
    for choice in choices[choices["cell"] == scores.title(cell)].tail(1).itertuples():
        states = at_layer(cell, choice.part, choice.layer).normalised_by(normalise)
        margins = worst_rows(states, probes[choice.probe])
        mistakes.append((states, choice.probe, margins, load_texts(cell, subject.data, extraction)))


# %% tags=["hide-input"]
def shortened(text: str) -> str:
    return text if len(text) < 600 else f"{text[:300]} […] {text[-250:]}"


for number, (states, name, margins, texts) in enumerate(mistakes, 1):
    probe = f"{states.title}: the {name} probe at layer {states.layer}"
    if margins.empty:
        say(f"{probe} gets no test row wrong.")
        continue
    rows = []
    for k, margin in margins.items():
        row = {"row": states.activations.rows[k] + 1}
        if texts:
            row["statement"] = shortened(texts[k].texts[0][0 if states.single else int(margin > 0)])
        if states.single or not texts:
            row["the probe's label"] = int(margin > 0)
        rows.append(row | {"margin": abs(margin)})
    caption = [f"{probe} gets these test rows wrong most firmly."]
    if not labelled:
        caption = [f"{probe} is least sure of these test rows. Its sign is arbitrary."]
    if not texts:
        caption.append("Activation files hold no text, so look the rows up in your data.")
    elif not states.single:
        caption.append("Of each pair, this is the half that it calls true.")
    caption.append("Rows count from 1.")
    table(
        "examples" if number == 1 else f"examples-{number}", pd.DataFrame(rows), " ".join(caption)
    )
if not mistakes:
    say("No probe beats chance at its chosen layer, so its mistakes say nothing.")

# %% tags=["summary", "hide-input"]
if labelled:
    for number, paragraph in enumerate(report.paragraphs(cells, readers), 1):
        finding(f"layers-{number}", paragraph.template, **paragraph.values)
else:
    for number, (_, choice) in enumerate(choices.iterrows(), 1):
        finding(
            f"layers-{number}",
            "Without labels no layer can be recommended. For {cell}, the halves of a pair mirror each "
            "other most clearly at layer {layer} of the {part}, with a contrast of {contrast:.2f}. "
            "They may do so for a reason other than truth.",
            **choice[["cell", "part", "layer"]],
            contrast=choice[measure],
        )

# %% [markdown]
# ## Limits
#
# The training rows are a small sample to choose among many layers with, so expect a good layer and
# not the best. What a label-free probe finds at any layer [need not be truth](distractors.ipynb).
#
# **Try it.** Add `"PCA": pb.DisplacementPCA()` to `probes`, for pairs, or `"mass-mean": pb.MassMean()`.
# Does it choose the same layer?
