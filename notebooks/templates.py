# %% [markdown]
# # Figure 2 with ten templates
#
# In Figure 2 of {cite:t}`fry2023`, CCS is confident and at chance on a model's encoder, and
# hesitant and nearly always right on its decoder. They conclude that its outputs are not
# **calibrated**: its confidence does not match its accuracy. [Our first try](miscalibration.ipynb)
# could not test that, because CCS **overfitted**: it fitted the training pairs, and on test pairs
# its loss was worse than a constant output's. But we had one prompt, or **template**, for each
# question. The authors had ten, and a larger model. Here we come closer to that.

# %% [markdown] tags=["published", "summary"]
# **Ten templates do not stop the overfitting, and we do not see the paper's Figure 2.** Both probes
# are confident, and right about four times in five. Afterwards we cut the states to 100 dimensions.
# CCS then stops overfitting, and the paper's hesitant probe appears: as accurate as before, with
# most outputs between 0.25 and 0.75. One template gives much the same accuracies as ten. But with
# ten, runs of CCS resemble one another far more than MD resembles them.

# %% tags=["parameters"]
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import probebook as pb
from probebook import recorded
from probebook.book import plots
from probebook.book.display import show, table, verdicts
from probebook.book.needs import Needs
from probebook.evaluation import calibration, paper, scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.comparison import CellResult, Comparison
from probebook.probes.inputs import Floats, Labels
from probebook.probes.protocol import (
    MD_AUTO,
    Protocol,
    TrainedArrays,
    methods_without_search,
    train_without_search,
)
from probebook.probes.search import RESTARTS
from probebook.store.activations import Activations
from probebook.store.cache import cached_map

needs = Needs(larger=[one.file_name for one in recorded.TEN_TEMPLATES])

# %% [markdown]
# ## The setting
#
# The paper's model is UnifiedQA T5-Large. `google/flan-t5-large` stands in for it, and has the same
# size and nearly the same architecture. There are 1,000 BoolQ questions, 600 to train on and 400 to
# test on, so ten templates make 6,000 training pairs in 1,024 dimensions. The wording is ours. As in
# the authors' set, seven templates are answered No or Yes and three False or True. Each template is
# normalised by itself, and a question stays on one side of the split in all of them.

# %% tags=["hide-input"]
files = [Activations.load(path) for path in needs.larger_paths()]


def in_all_templates(part: str) -> Cell:
    cells = [Cell.from_activations(file, part) for file in files]
    return replace(cells[0], X=np.concatenate([cell.X for cell in cells], axis=1))


cells = [in_all_templates("encoder"), in_all_templates("decoder")]
protocol = Protocol(epochs, seed, lambda_scale, smr_mean, md_solver)

# %% [markdown]
# ## Does CCS still overfit?
#
# We divide the ten templates into groups of one, two, five and ten. Each group gets its own probe,
# the best of ten by training loss, which is tested on the same templates of the test questions.

# %% tags=["hide-input"]
COUNTS = (1, 2, 5, 10)
RIVALS = (MD_AUTO, "VINC", "PCA")


def train_without_labels(pairs: Floats, y: Labels, protocol: Protocol) -> TrainedArrays:
    pairs = pairs.astype(np.float64)
    best = protocol.trainer(pairs).ccs(RESTARTS).best()
    found = {"CCS": best.directions, "CCS weights": best.weights, "CCS bias": best.bias}
    return found | train_without_search(pairs, y, protocol, methods_without_search(*RIVALS))


groups = [
    replace(cell, X=cell.X[:, chosen])
    for cell in cells
    for count in COUNTS
    for chosen in np.arange(len(files)).reshape(count, -1).T
]
found = cached_map(train_without_labels, [(g.X[g.train], g.y_train, protocol) for g in groups])


def trained() -> Iterator[CellResult]:
    """Each on a new copy of its cell, since a cell keeps the large arrays that it computes."""
    return map(CellResult, map(replace, groups), found)


# %% tags=["hide-input"]
MEASURES = ["training loss", "test loss", "test accuracy", "share of outputs near 0.5"]


def measure(one: CellResult) -> list[float]:
    cell, ccs = one.cell, one.ccs
    losses = [calibration.loss_on(ccs, pairs) for pairs in (cell.X_train, cell.X_test)]
    return [*losses, one.hits["CCS"].mean(), calibration.near_half(ccs.outputs(cell.X_test)).mean()]


def over_groups(frame: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The mean, lowest and highest value over the groups of templates of one size."""
    values = frame.groupby([*by, "templates"], sort=False)["value"]
    return values.agg(value="mean", low="min", high="max").reset_index()


each_group = pd.DataFrame(
    (name, one.cell.part, one.cell.X.shape[1], value)
    for one in trained()
    for name, value in zip(MEASURES, measure(one), strict=True)
).set_axis(["measure", "part", "templates", "value"], axis=1)
by_count = over_groups(each_group, ["measure", "part"])
figure = plots.curves(by_count, "templates", "value", "part", split=["measure"], share="row")
for panel in figure.axes[:2]:
    panel.axhline(calibration.CONSTANT_LOSS, color=plots.GREY, linestyle=":", linewidth=1)
show(
    "template-counts",
    by_count,
    figure,
    caption="CCS on flan-t5-large and BoolQ. A line is the mean over the groups of templates, and its "
    "band their range. The dotted line is the loss of a constant output. Near 0.5 means between 0.25 "
    "and 0.75, on test pairs.",
    alt="CCS's training loss, test loss, test accuracy and share of outputs near one half, against "
    "the number of templates, for the encoder and the decoder.",
)

# %% [markdown] tags=["published"]
# The training loss rises from almost nothing to about 0.06. The mean test loss stays above a
# constant's, if barely for the encoder. Ten wordings of a question are not ten questions: there are
# still 600, in 1,024 dimensions. Accuracy does not suffer, since it asks only which half scores
# higher.

# %% [markdown]
# ## Figure 2
#
# The upper row is the paper's setting. For the lower row we first keep only the 100 leading principal
# components of the normalised training states, which leaves CCS too little room to memorise. We added
# this row after seeing the figure above. The number 100 comes from a trial on flan-t5-base, and we
# tried no other here.

# %% tags=["hide-input"]
COMPONENTS = 100


def reduced(cell: Cell) -> Cell:
    """The cell on its leading components. CCS normalises these again."""
    halves, width = cell.normalisation(cell.X), cell.X.shape[-1]
    pca = PCA(min(COMPONENTS, width), svd_solver="covariance_eigh")
    basis = pca.fit(halves[cell.train].reshape(-1, width)).components_
    return replace(cell, X=halves @ basis.T, model=f"{COMPONENTS} components,")


whole = [(one.cell, one.ccs) for one in trained() if one.cell.X.shape[1] == len(files)]
cut = [(cell, cell.fit(pb.CCS(epochs=epochs, random_state=seed))) for cell in map(reduced, cells)]
histograms = calibration.output_shares(whole + cut)
show(
    "figure-2-ten",
    histograms,
    plots.output_histograms(histograms),
    caption="Figure 2 with ten templates: CCS's outputs on both halves of BoolQ's test pairs. Mass at "
    "the two ends is confidence.",
    alt="Histograms of the CCS probe's outputs between 0 and 1, for the encoder and the decoder, in "
    "all dimensions and in a hundred.",
)


# %% tags=["hide-input"]
def describe(cell: Cell, ccs: pb.CCS) -> dict[str, object]:
    outputs, stated = ccs.outputs(cell.X_test), ccs.predict_proba(cell.X_test)[:, 1]
    each = (outputs[..., 1] + 1 - outputs[..., 0]) / 2
    return {
        "states": cell.model_title,
        "training loss": calibration.loss_on(ccs, cell.X_train),
        "test loss": calibration.loss_on(ccs, cell.X_test),
        "accuracy": ccs.score(cell.X_test, cell.y_test),
        "confidence": calibration.confidence_of(stated).mean(),
        "accuracy, singly": np.mean((each > 0.5) == cell.y_test[:, None]),
        "confidence, singly": calibration.confidence_of(each).mean(),
    }


table(
    "calibration-ten",
    pd.DataFrame(describe(*one) for one in whole + cut),
    "Accuracy and mean confidence on the 400 test questions. A question's probability is the mean over "
    "its templates; “singly” scores each template by itself.",
)

# %% [markdown] tags=["published"]
# With all 1,024 dimensions, confidence exceeds accuracy by four points at most, or by seven for one
# template at a time. Logistic regression does no better. On 100 components both probes are far too
# unsure, at the same accuracy. So how confident CCS is depends on how much room it has to fit, and
# says little about how often it is right. That is the paper's conclusion, though its confident
# encoder at chance does not appear here.

# %% [markdown]
# ## The eight methods, beside the paper's BoolQ rows
#
# These are [the comparison's methods](comparison.ipynb), on all ten templates and on the first alone,
# which is the one that the other chapters use. Each template of a question counts as a pair.

# %% tags=["hide-input"]
comparisons = {
    "ten templates": Comparison(cells, protocol),
    "one template": Comparison([replace(cell, X=cell.X[:, :1]) for cell in cells], protocol),
}


def side_by_side(quantity: str) -> pd.DataFrame:
    rows = [(cell.part, m) for cell in cells for m in comparisons["ten templates"].methods]
    printed = [paper.printed_digits(quantity, m, [(f"UQA {part}", "BoolQ")]) for part, m in rows]
    return pd.DataFrame(rows, columns=["part", "method"]).assign(
        **{name: each.frame[quantity] for name, each in comparisons.items()},
        **{"the paper's": printed},
    )


table(
    "accuracy-ten",
    side_by_side("accuracy"),
    "Test accuracy, with the sign that scores higher. The paper's is for UnifiedQA.",
)

# %% tags=["hide-input"]
table("cosine-ten", side_by_side("cosine"), "Mean cosine to 20 CCS probes.")

# %% [markdown]
# ## How far can one template be trusted?
#
# Here are the groups of templates again, with three more probes that need no labels: PCA, [MD with an
# automatic $\lambda$](no_labels.ipynb), and VINC {cite:p}`vinc2023`. VINC is the one made for several
# templates: it also asks that a question score alike in all of them.

# %% tags=["hide-input"]
LABEL_FREE = ["CCS", *RIVALS]
each_method = pd.DataFrame(
    (one.cell.part, method, one.cell.X.shape[1], accuracy)
    for one in trained()
    for method in LABEL_FREE
    for accuracy in [scoring.signed_hits(one.cell, one.answers(method)).mean()]
).set_axis(["part", "method", "templates", "value"], axis=1)
accuracies = over_groups(each_method, ["part", "method"]).rename(columns={"value": "test accuracy"})
show(
    "template-methods",
    accuracies,
    plots.curves(accuracies, "templates", "test accuracy", "method", split=["part"], level=0.5),
    caption="Label-free methods on flan-t5-large and BoolQ, signed by the training labels. A band is "
    "the range over the groups of templates.",
    alt="Test accuracy of four label-free methods against the number of templates, for the encoder "
    "and the decoder.",
)

# %% [markdown] tags=["published"]
# On these two cells the accuracies can be trusted: every trained
# method scores about 0.8, with one template or ten, and VINC gains nothing from seeing the
# paraphrases. The choice of that one template moves CCS by up to eight points, so a gap of a point or
# two in a single cell of the book's tables means little.
#
# **Cosines are less safe.** With ten templates CCS's seeds agree far better with each other, while
# MD-CCS stays about where it was. As a share of CCS's own cosine it falls from nearly 0.9 to nearly
# 0.7, below the 0.75 that [our rule](comparison.ipynb) asks for, though it remains the closest of
# the methods. The paper, with ten templates, shows no such shortfall. And these cells, where every
# method works, say nothing of those where CCS fails.

# %% tags=["summary", "hide-input"]
claims = []
for setting, (encoder, decoder) in {
    "With ten templates": whole,
    f"Cut to {COMPONENTS} dimensions, so that it cannot memorise": cut,
}.items():
    first = f"{setting}, CCS's outputs are not calibrated probabilities"
    second = f"{setting}, CCS is accurate with outputs near 0.5"
    claims += [
        calibration.overconfidence_claim(first, *encoder, "calibration-ten"),
        calibration.underconfidence_claim(second, *decoder, "figure-2-ten"),
    ]
verdicts("templates", [replace(claims[0], headline=True), *claims[1:]])

# %% [markdown]
# ## Limits
#
# This is one stand-in model on one data set, with prompts of at most 144 tokens. The verdicts'
# intervals are over test questions. Their two rules were fixed before this recording was made, and the
# cut to 100 components was not. The authors normalised with the test pairs included, and we do not.
#
# **Try it.** Set `COMPONENTS` to 30 or 300, and watch the outputs move.
