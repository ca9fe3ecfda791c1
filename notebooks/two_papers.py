# %% [markdown]
# # The two papers meet
#
# CCS needs no labels, but [its outputs need not be probabilities](miscalibration.ipynb). GPP gives
# probabilities, but needs labels. How many labels buy better probabilities than CCS's? This
# experiment is ours, and is in neither paper.

# %% tags=["parameters"]
models: list[str] = [
    "google/flan-t5-base",
    "cross-encoder/nli-deberta-v3-small",
    "EleutherAI/gpt-neo-125m",
]
datasets: list[str] = ["imdb", "amazon_polarity", "boolq", "ag_news", "rte"]
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
repeats: int = 12
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
import probebook as pb
from probebook.book.display import require, say, show, table, verdicts
from probebook.figures import comparison as figures
from probebook.figures.curves import curves
from probebook.probes.protocol import Protocol
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.gpp import meeting
from probebook.evaluation.intervals import over_repeats
from probebook.evaluation.loading import load_cells

# %% [markdown]
# ## Probabilities for a few labels
#
# GPP observes the normalised displacements $\phi^+ - \phi^-$ of a few random training pairs. Its
# rival spends the same labels on **Platt scaling**, a sigmoid fitted to CCS's margin. Plain CCS gets
# its sign for free, from all the training labels. We compare Brier scores, which reward both
# accuracy and calibration: answering 0.5 to everything scores 0.25.

# %% tags=["hide-input"]
cells = load_cells(models, datasets, layer, extraction)
require(all(cell.known.sum() >= 2 for cell in cells), "it needs labels, and the data has too few")
scored, gpp = Comparison(cells, Protocol(epochs, seed)).scored, pb.GPP(eps, strength)
scores = meeting.brier_scores(scored, gpp, repeats, seed)

# %% tags=["remove-input"]
brier = over_repeats(scores, ["model", "method", "labels"], "Brier")
brier = brier.rename(columns={"Brier": "Brier score"})
show(
    "brier",
    brier,
    curves(brier, "labels", "Brier score", "method", split=["model"], level=0.25),
    caption="Brier score on the test pairs, averaged over the data sets; lower is better. Bands are "
    f"95% intervals over {repeats} draws of the labels, and the dotted line is answering 0.5.",
    alt="Brier score against the number of labels for GPP and for Platt-scaled CCS, with a flat line "
    "for plain CCS, in a panel for each model.",
)

# %% tags=["remove-input"]
table(
    "labels-needed",
    meeting.labels_needed(scores),
    "How many labels each method needs for its mean Brier score to stay below plain CCS's. Where "
    "CCS is worse than 0.25, mere modesty beats it.",
)

# %% [markdown]
# ## Knowing when not to answer
#
# Give GPP the most labels above, and let it answer only the test pairs that it is surest of.

# %% tags=["remove-input"]
abstaining = meeting.abstention(scored, gpp, repeats, seed)
kept = over_repeats(abstaining, ["abstaining by", "coverage"], "accuracy")
kept = kept.rename(columns={"coverage": "share of pairs answered"})
show(
    "abstention",
    kept,
    curves(kept, "share of pairs answered", "accuracy", "abstaining by", log=False),
    caption="GPP's accuracy on the test pairs that it answers, averaged over all cells. It keeps "
    "those with the least alea, the most episteme or the least latent variance.",
    alt="Accuracy against the share of pairs answered, for three ways of choosing them.",
)

# %% [markdown]
# ## Another data set
#
# Does the variance warn us when a probe is carried to other data? We hand each probe the test pairs
# of the other data sets, normalised as if they were its own.

# %% tags=["remove-input"]
shifted = meeting.elsewhere(scored, gpp, repeats, seed)
if len(shifted):
    aurocs = over_repeats(shifted, ["model", "dataset"], "AUROC").rename(columns={"AUROC": "value"})
    show(
        "elsewhere",
        aurocs,
        figures.leads(aurocs, "AUROC of the latent variance", level=0.5),
        caption="The chance that a pair from another data set has more latent variance than one from "
        "the probe's own. Rows name where the probe was fitted.",
        alt="For each model and data set, an AUROC with its interval, beside a line at one half.",
    )
else:
    say("This run has one data set, so there is nowhere to carry the probe.")

# %% tags=["summary", "remove-input"]
verdicts("two-papers", meeting.claims(scores, abstaining, shifted))

# %% [markdown]
# ## Limits
#
# The intervals cover the draw of the labels, and not that of the test pairs. GPP keeps its default
# prior, and uses the unlabelled pairs only to normalise. Another data set also has another prompt,
# so a rise in variance may be about the prompt and not the topic.
#
# **Try it.** Set `datasets` to `["imdb", "amazon_polarity"]`, which ask nearly the same question.
