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
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
from probebook.book.display import require, say, show, table
from probebook.figures.curves import curves
from probebook.probes.protocol import Protocol
from probebook.evaluation import layers
from probebook.evaluation.cells import Cell
from probebook.evaluation.loading import find_activations, load_texts

# %% [markdown]
# ## Every layer
#
# Choosing the layer by test accuracy would flatter the result. So each probe is fitted on three
# quarters of the training pairs, and the layer is chosen on the remaining quarter. Without labels we
# choose by **contrast**, $\sigma_d^2 / (\sigma_d^2 + \sigma_m^2)$, which is 1 where the halves of
# every pair mirror each other. "MD, auto" is [MD with a label-free $\lambda$](no_labels.ipynb).

# %% tags=["hide-input"]
activations = find_activations(model, data, "all", extraction)
require(max(map(len, activations.layers.values())) > 1, "only the last layer is recorded")
sweep = layers.sweep(activations, Protocol(epochs, seed))

# %% tags=["remove-input"]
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

# %% tags=["remove-input"]
best = layers.chosen(sweep)
table("chosen-layers", best, "The layer that each method chooses without the test pairs.")

# %% tags=["summary", "remove-input"]
part, layer = best.set_index("method").loc["MD, auto", ["part", "layer"]]
say(f"For {last.model} on {last.data_title}, MD chooses layer {layer} of the {part}.")

# %% [markdown]
# ## Reading the pairs
#
# We fit MD again at that layer, on all the training pairs. A margin of 1 is as firm as its average
# answer.

# %% tags=["remove-input"]
cell = Cell.of(activations, part, layer)
texts = load_texts(cell, data, extraction)
if texts is None:
    say("Activation files hold no text. Pass --data-dir to see this benchmark's pairs.")
elif len(examples := layers.examples(cell, texts)):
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
