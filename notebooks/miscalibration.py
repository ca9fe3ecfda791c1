# %% [markdown]
# # Are CCS's outputs probabilities?
#
# CCS gives numbers between 0 and 1, and its loss is motivated by the laws of probability. Does
# 0.99 then mean "right 99 times in 100"? The paper says no. In its Figure 2 an encoder is confident
# and at chance, while a decoder is hesitant and nearly always right.

# %% tags=["parameters"]
model: str = "google/flan-t5-base"  # a hub name or a local folder
data: str = "boolq"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
import probebook as pb
from probebook.book.display import require, show, table, verdicts
from probebook.figures import ccs as figures
from probebook.evaluation import calibration
from probebook.evaluation.loading import load_cells

# %% [markdown]
# ## The paper's Figure 2
#
# We train one probe on each part of the model, and count its outputs on the test statements.

# %% tags=["hide-input"]
cells = load_cells([model], [data], layer, extraction)
require(cells[0].labelled, "it needs labels, and the data has none")
fitted = [(cell, cell.fit(pb.CCS(epochs=epochs, random_state=seed))) for cell in cells]

# %% tags=["remove-input"]
histograms = calibration.histograms(fitted)
show(
    "figure-2",
    histograms,
    figures.output_histograms(histograms),
    caption=f"Figure 2: CCS's outputs on both halves of the test pairs of {cells[0].data_title}. "
    "Mass at the two ends is confidence.",
    alt="Histograms of the CCS probe's outputs between 0 and 1, one for each part of the model.",
)

# %% [markdown] tags=["published"]
# Our flan-t5-base stands in for the paper's UnifiedQA T5-Large. Its encoder is confident, as the
# paper's is. Its decoder is confident too: we do not see the paper's heap of outputs around 0.5.

# %% [markdown]
# ## Confidence against accuracy
#
# A histogram cannot show whether confidence is deserved. A **reliability diagram** can. It sorts
# the test pairs into ten bins by $\bar p$, and asks in each bin how often the positive statement
# was the true one.

# %% tags=["remove-input"]
reliability = calibration.reliability(fitted)
show(
    "reliability",
    reliability,
    figures.reliability_diagrams(reliability),
    caption="A calibrated probe would follow the diagonal; a flatter one is overconfident. A "
    f"dot's area grows with its share of the test pairs of {cells[0].data_title}, and its line is a "
    "95% interval.",
    alt="Reliability diagrams: the share of true positive statements against the probability that "
    "CCS gave them, beside the diagonal.",
)

# %% [markdown]
# Three numbers sum this up. **Confidence** is the mean of $\max(\bar p, 1 - \bar p)$, which for a
# calibrated probe equals its accuracy. The **Brier score** is the mean of $(\bar p - y)^2$;
# answering 0.5 to everything scores 0.25. The **calibration error** is the diagram's mean distance
# from the diagonal, weighted by the bins' sizes.

# %% tags=["remove-input"]
table(
    "calibration",
    calibration.scores(fitted),
    "On the test pairs, with 95% intervals. The probes take their sign from the training labels.",
)

# %% [markdown]
# ## Confidence is only a length
#
# Multiply $\theta$ and $b$ by a positive factor. The displacement rule gives the same answers, yet
# the outputs crowd towards 0.5 or fly to the ends. Nothing in the CCS loss ties that length to how
# often the probe is right: the confidence term simply pushes it up.

# %% tags=["remove-input"]
rescaled = calibration.rescaled(*fitted[-1])
show(
    "rescaled",
    rescaled,
    figures.confidence_by_scale(rescaled),
    caption=f"Confidence follows the length of θ, and accuracy does not. Test pairs of {cells[-1].title}.",
    alt="Mean confidence and accuracy against the factor on the probe's weights. Confidence rises "
    "from one half towards one.",
)

# %% tags=["summary", "remove-input"]
verdicts("miscalibration", calibration.claims(fitted))

# %% [markdown]
# ## Limits
#
# The second verdict asks whether *training* leaves an accurate probe near 0.5 in this setting. That
# such a probe can exist is never in doubt, as the last figure shows. The calibration error is
# biased upwards on few pairs, so the first verdict rests on confidence against accuracy.
#
# **Try it.** Set `epochs` to 10, and see where the outputs lie before training has stretched them.
