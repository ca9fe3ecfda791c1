# %% [markdown]
# # Are CCS's outputs probabilities?
#
# CCS gives numbers between 0 and 1, and its loss is motivated by the laws of probability. Does
# 0.99 then mean "right 99 times in 100"? If so, its outputs are **calibrated**. {cite:t}`fry2023`
# say no, and call it miscalibration. They probe both parts of one model: the *encoder*, which reads
# the text, and the *decoder*, which writes the reply. In their Figure 2 the encoder's probe is
# confident and at chance, while the decoder's is hesitant and nearly always right.

# %% [markdown] tags=["published", "summary"]
# This chapter shows how to measure calibration, and a trap: with one template, CCS memorises its
# training pairs. So it gives no verdict. [A later chapter](templates.ipynb) tries ten templates, as
# the authors did, and then fewer dimensions.

# %% tags=["parameters"]
model: str = "google/flan-t5-base"  # a hub name or a local folder
data: str = "boolq"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit

import probebook as pb
from probebook.book import plots
from probebook.book.display import require, show, table, verdicts
from probebook.book.needs import Needs
from probebook.evaluation import intervals
from probebook.evaluation.calibration import (
    FittedCells,
    loss_on,
    output_shares,
    overconfidence_claim,
    scores,
    underconfidence_claim,
)
from probebook.evaluation.cells import Cell
from probebook.probes.metrics import probability_bins

needs = Needs([model], [data], layer, extraction, normalise)

# %% [markdown]
# ## The paper's Figure 2
#
# We train one probe on each part of the model, and count its outputs on the test statements.

# %% tags=["hide-input"]
cells = needs.cells()
require(cells[0].labelled, "it needs labels, and the data has none")
fitted = [(cell, cell.fit(pb.CCS(epochs=epochs, random_state=seed))) for cell in cells]

# %% tags=["hide-input"]
histograms = output_shares(fitted)
show(
    "figure-2",
    histograms,
    plots.output_histograms(histograms),
    caption=f"Figure 2: CCS's outputs on both halves of the test pairs of {cells[0].data_title}. "
    "Mass at the two ends is confidence.",
    alt="Histograms of the CCS probe's outputs between 0 and 1, one for each part of the model.",
)

# %% [markdown] tags=["published"]
# Our flan-t5-base stands in for the paper's UnifiedQA T5-Large. Both of its parts are confident,
# and we do not see the paper's heap of outputs around 0.5. But the next section shows that this
# comparison is not a fair one.

# %% [markdown]
# ## Has the probe only memorised?
#
# With more dimensions than training pairs, some direction makes every pair consistent and
# confident, whatever the pairs mean. So compare the loss on training and on test pairs. The best
# *constant* output is 0.4, and its loss is 0.2. A probe that does worse than that on test pairs is
# overfitted, and its confidence says little about CCS with enough data.


# %% tags=["hide-input"]
def overfitting(fitted: FittedCells) -> pd.DataFrame:
    rows = [
        (
            cell.model_title,
            cell.X_train[..., 0, 0].size,
            cell.X.shape[-1],
            loss_on(ccs, cell.X_train),
            loss_on(ccs, cell.X_test),
        )
        for cell, ccs in fitted
    ]
    return pd.DataFrame(
        rows, columns=["states", "training pairs", "dimensions", "training loss", "test loss"]
    )


table("overfitting", overfitting(fitted), "The CCS loss. Each template of a pair counts as a pair.")

# %% [markdown] tags=["published"]
# Both probes have memorised their training pairs. We have one template, and so 600 pairs in 768
# dimensions. The authors had ten templates, which makes 6,000 in 1,024. So what follows is true of
# an overfitted CCS.

# %% [markdown]
# ## Confidence against accuracy
#
# A histogram cannot show whether confidence is deserved. A **reliability diagram** can. It sorts
# the test pairs into ten bins, and asks in each bin how often the positive statement was the true
# one. The histograms counted the outputs $p^+$ and $p^-$ on single statements. The bins go by the
# probe's answer for the whole pair, $\bar p = \frac12 (p^+ + 1 - p^-)$.

# %% tags=["hide-input"]
BINS = 10


def bin_by_confidence(fitted: FittedCells) -> pd.DataFrame:
    """For each bin of p̄ that holds test pairs: its mean, and how often the positive was true."""
    rows = []
    for cell, ccs in fitted:
        stated = ccs.predict_proba(cell.X_test)[:, 1]
        bins = probability_bins(stated, BINS)
        for inside in (bins == k for k in np.unique(bins)):
            observed = intervals.share(cell.y_test[inside])
            rows.append((cell.model_title, inside.mean(), stated[inside].mean(), *observed))
    return pd.DataFrame(rows, columns=["states", "share", "stated", "observed", "low", "high"])


@plots.styled()
def reliability_diagrams(reliability: pd.DataFrame) -> Figure:
    groups = reliability.groupby("states", sort=False)
    figure, axes = plots.panels(groups.ngroups, height=3.7, sharey=True)
    for panel, (states, bins) in zip(axes, groups, strict=True):
        panel.plot([0, 1], [0, 1], "--", color=plots.GREY, linewidth=1, label="calibrated")
        panel.vlines(bins["stated"], bins["low"], bins["high"], color=plots.BLUE, linewidth=1)
        panel.scatter(
            bins["stated"], bins["observed"], 8 + 400 * bins["share"], plots.BLUE, zorder=3
        )
        panel.set(title=states, xlabel="probability given, p̄")
        panel.set(xlim=(-0.06, 1.06), ylim=(-0.06, 1.06))
    axes[0].set_ylabel("share that are true")
    plots.legend(figure)
    return figure


reliability = bin_by_confidence(fitted)
show(
    "reliability",
    reliability,
    reliability_diagrams(reliability),
    caption="A calibrated probe would follow the diagonal; a flatter one is overconfident. A "
    f"dot's area grows with its share of the test pairs of {cells[0].data_title}, and its line is a "
    "95% interval.",
    alt="Reliability diagrams: the share of true positive statements against the probability that "
    "CCS gave them, beside the diagonal.",
)

# %% [markdown]
# Three numbers sum this up. **Confidence** is the mean of $\max(\bar p, 1 - \bar p)$, which for a
# calibrated probe equals its accuracy. The **Brier score** is the mean of $(\bar p - y)^2$, where
# $y$ is 1 if the positive statement is true and 0 if not; answering 0.5 to everything scores 0.25.
# The **calibration error** is the diagram's mean distance from the diagonal, weighted by the bins'
# sizes.


# %% tags=["hide-input"]
table(
    "calibration",
    scores(fitted),
    "On the test pairs, with 95% intervals. The probes take their sign from the training labels.",
)

# %% [markdown]
# ## Confidence is only a length
#
# Multiply the probe's weights $\theta$ and its bias $b$ by a positive factor. The same half of each
# pair still scores higher, yet the outputs crowd towards 0.5 or fly to the ends. Nothing in the CCS
# loss ties that length to how often the probe is right: the confidence term simply pushes it up.
# Even so, the mean confidence need not reach 1. Where both halves get an output near 0, or both
# near 1, $\bar p$ stays near one half.


# %% tags=["hide-input"]
def rescale(cell: Cell, ccs: pb.CCS) -> pd.DataFrame:
    """Accuracy and confidence on the test pairs when θ and b are multiplied by a factor."""
    logits = ccs.logits(cell.X_test)
    rows = []
    for factor in np.logspace(-3, 1, 17):
        # σ(a) − σ(b) as σ(a)σ(−b) − σ(b)σ(−a), which keeps its sign where both round to 1.
        near, far = expit(factor * logits), expit(-factor * logits)
        lead = (near[..., 1] * far[..., 0] - near[..., 0] * far[..., 1]).mean(1)
        rows.append((factor, np.mean((lead > 0) == cell.y_test), 0.5 + np.abs(lead).mean() / 2))
    return pd.DataFrame(rows, columns=["factor", "accuracy", "confidence"])


@plots.styled()
def confidence_by_scale(rescaled: pd.DataFrame) -> Figure:
    figure, (panel,) = plots.panels(height=3.0)
    panel.plot(
        rescaled["factor"], rescaled["confidence"], "o-", markersize=4, label="mean confidence"
    )
    panel.plot(rescaled["factor"], rescaled["accuracy"], "--", color=plots.ORANGE, label="accuracy")
    panel.axvline(1, color=plots.GREY, linewidth=1, label="as trained")
    plots.log_axis(panel, [0.001, 0.01, 0.1, 1, 10], "factor on θ and b")
    panel.set(ylabel="on the test pairs")
    plots.legend(figure)
    return figure


rescaled = rescale(*fitted[-1])
show(
    "rescaled",
    rescaled,
    confidence_by_scale(rescaled),
    caption=f"Confidence follows the length of θ, and accuracy does not. Test pairs of {cells[-1].title}.",
    alt="Mean confidence and accuracy against the factor on the probe's weights. Confidence rises "
    "from one half as the factor grows, and accuracy stays level.",
)


# %% tags=["summary", "hide-input"]
claims = [
    overconfidence_claim(
        "CCS's outputs are not calibrated probabilities", *fitted[0], "calibration"
    ),
    underconfidence_claim("CCS can be accurate with outputs near 0.5", *fitted[-1], "figure-2"),
]
verdicts("miscalibration", claims)

# %% [markdown]
# ## Limits
#
# The second verdict asks whether *training* leaves an accurate probe near 0.5 in this setting. That
# such a probe can exist is never in doubt, as the last figure shows. The calibration error is
# biased upwards on few pairs, so the first verdict rests on confidence against accuracy.
#
# **Try it.** Set `epochs` to 10, and see where the outputs lie before training has stretched them.
