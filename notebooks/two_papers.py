# %% [markdown]
# # The two papers meet
#
# CCS needs no labels, but [its outputs need not be probabilities](miscalibration.ipynb).
# [GPP](beta_gp.ipynb) gives probabilities, but needs labels. How many labels buy better probabilities
# than CCS's? This experiment is ours, and is in neither paper.
#
# We compare **Brier scores**, the mean squared gap between a probability and the label. Lower is
# better, and answering 0.5 to everything scores 0.25. The same labels could instead go to logistic
# regression, or to **Platt scaling**, which fits a new sigmoid to CCS. We also ask whether GPP knows
# when to abstain, by its episteme or sureness, and whether its latent variance notices another data
# set. Every verdict is over [cells](../book/glossary.md).

# %% [markdown] tags=["published", "summary"]
# **In most cells two labels are enough to beat CCS's probabilities, because those are poor.** But
# logistic regression does as well as GPP with the same labels.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
repeats: int = 12
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import probebook as pb
from probebook.book import plots
from probebook.book.display import require, say, show, table, verdicts
from probebook.book.needs import Needs
from probebook.book.plots import curves
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import CellResult, Comparison
from probebook.evaluation.intervals import over_repeats
from probebook.gpp.logistic import logistic_logits
from probebook.gpp.uncertainty_baselines import mirrored_logits, nearest_cosine
from probebook.probes.inputs import Floats, Labels
from probebook.probes.protocol import Protocol

needs = Needs(models, datasets, layer, extraction, normalise)

# %% [markdown]
# ## Probabilities for a few labels
#
# GPP and logistic regression observe the normalised displacements $\phi^+ - \phi^-$ of a few random
# training pairs. Platt scaling sees the same pairs' **margins** under CCS: the positive half's logit
# minus the negative one's. Plain CCS gets its sign for free, from all the training labels.

# %% tags=["hide-input"]
PLATT, LOGISTIC = "CCS, Platt-scaled", "logistic regression"


def platt(scores: Floats, y: Labels, queries: Floats) -> Floats:
    """A sigmoid fitted to the scores `(n, 1)`, with Platt's softened targets."""
    positives, scale = y.sum(), np.abs(scores).max() or 1
    targets = np.where(y, (positives + 1) / (positives + 2), 1 / (len(y) - positives + 2))
    return expit(logistic_logits(scores / scale, targets, queries / scale, C=1e6)[0])


def brier_scores(
    scored: Sequence[CellResult], gpp: pb.GPP, repeats: int, seed: int
) -> pd.DataFrame:
    """On the test pairs, with the same random labels for GPP and for Platt scaling."""
    rows = []
    for one in scored:
        cell, u = one.cell, one.cell.displacements
        p_bar, margin = one.ccs.predict_proba(cell.X)[:, 1], np.diff(one.ccs.logits(cell.X)).mean(1)
        for count, repeat, chosen in cell.labelled_subsets(repeats, seed):
            y = cell.y[chosen]
            stated = {
                "GPP": gpp.fit(u[chosen], y).predict_proba(u[cell.test])[:, 1],
                PLATT: platt(margin[chosen], y, margin[cell.test]),
                "CCS": p_bar[cell.test],
                LOGISTIC: expit(mirrored_logits(u[chosen], y, u[cell.test])),
            }
            for method, p in stated.items():
                brier = np.mean((p - cell.y_test) ** 2)
                rows.append((cell.model_title, cell.data_title, method, count, repeat, brier))
    return pd.DataFrame(rows, columns=["model", "dataset", "method", "labels", "repeat", "Brier"])


cells = needs.cells()
require(
    all(cell.labelled_train.sum() >= 2 for cell in cells),
    "it needs labels, and the data has too few",
)
scored, gpp = (
    Comparison(cells, Protocol(epochs, seed, lambda_scale, smr_mean, md_solver)).results,
    pb.GPP(eps, strength),
)
scores = brier_scores(scored, gpp, repeats, seed)

# %% tags=["hide-input"]
brier = over_repeats(scores, ["model", "method", "labels"], "Brier")
brier = brier.rename(columns={"Brier": "Brier score"})
show(
    "brier",
    brier,
    curves(brier, "labels", "Brier score", "method", split=["model"], level=0.25),
    caption="Brier score on the test pairs, averaged over the data sets; lower is better. Bands are "
    f"95% intervals over {repeats} draws of the labels, and the dotted line is answering 0.5.",
    alt="Brier score against the number of labels for GPP, logistic regression and Platt-scaled CCS, with a flat line "
    "for plain CCS, in a panel for each model.",
)


# %% tags=["hide-input"]
def labels_needed(scores: pd.DataFrame) -> pd.DataFrame:
    """In each cell, the number of labels from which each method's mean stays below CCS's."""
    rows = []
    for (model, dataset), cell in scores.groupby(["model", "dataset"], sort=False):
        means = cell.pivot_table("Brier", "labels", "method")
        row = {"model": model, "dataset": dataset, "CCS's Brier score": means["CCS"].iloc[0]}
        for method in ("GPP", PLATT):
            stays = (means[method] < means["CCS"])[::-1].cummin()[::-1]
            row[f"labels for {method}"] = (
                str(stays.idxmax()) if stays.any() else f"over {means.index[-1]}"
            )
        rows.append(row)
    return pd.DataFrame(rows)


table(
    "labels-needed",
    labels_needed(scores),
    "How many labels each method needs for its mean Brier score to stay below plain CCS's. Where "
    "CCS is worse than 0.25, mere modesty beats it.",
)

# %% [markdown] tags=["published"]
# GPP needs only two labels in 14 of the 20 cells. But CCS is a weak rival, since [it
# overfits](miscalibration.ipynb), and in the mean it does worse than answering 0.5. GPP and
# logistic regression are alike, and over cells no lead is firm.

# %% [markdown]
# ## Knowing when not to answer
#
# Give GPP the largest number of labels above, and let it answer only the test pairs that it is surest
# of. Each of [its measures](beta_gp.ipynb) is a way to choose them.

# %% tags=["hide-input"]
COVERAGES = (1.0, 0.75, 0.5, 0.25)


def abstention(cells: Sequence[Cell], gpp: pb.GPP, repeats: int, seed: int) -> pd.DataFrame:
    """Accuracy, with the most labels, on the test pairs that a probe is surest of."""
    rows = []
    for cell in cells:
        for _, repeat, chosen in cell.labelled_subsets(repeats, seed)[-repeats:]:
            A, y, Q = cell.displacements[chosen], cell.y[chosen], cell.displacements[cell.test]
            found, logits = gpp.fit(A, y).measures(Q), mirrored_logits(A, y, Q)
            doubts = {
                "alea": found.alea,
                "episteme": -found.episteme,
                "latent variance": found.latent_variance,
                LOGISTIC: -np.abs(logits),
            }
            for (by, doubt), coverage in itertools.product(doubts.items(), COVERAGES):
                right = ((logits if by == LOGISTIC else found.latent_mean) > 0) == cell.y_test
                answered = doubt.argsort()[: max(round(coverage * len(doubt)), 1)]
                rows.append((cell.title, by, coverage, repeat, right[answered].mean()))
    return pd.DataFrame(rows, columns=["cell", "abstaining by", "coverage", "repeat", "accuracy"])


abstaining = abstention(cells, gpp, repeats, seed)
kept = over_repeats(abstaining, ["abstaining by", "coverage"], "accuracy")
kept = kept.rename(columns={"coverage": "share of pairs answered"})
show(
    "abstention",
    kept,
    curves(kept, "share of pairs answered", "accuracy", "abstaining by", log=False),
    caption="GPP's accuracy on the test pairs that it answers, averaged over all cells. It keeps "
    "those with the least alea, the most episteme or the least latent variance. Logistic regression keeps those furthest from 0.5.",
    alt="Accuracy against the share of pairs answered, for four ways of choosing them.",
)

# %% [markdown] tags=["published"]
# Abstaining works, best by alea or episteme. But logistic regression gains as much by it.

# %% [markdown]
# ## Another data set
#
# Does the variance warn us when a probe is carried to other data? We hand each probe the test pairs
# of the other data sets, normalised as if they were its own. The plain rival calls a pair strange if
# its cosine to the nearest observation is low.


# %% tags=["hide-input"]
def elsewhere(scored: Sequence[CellResult], gpp: pb.GPP, repeats: int, seed: int) -> pd.DataFrame:
    """AUROC of the latent variance for another data set's test pairs against a cell's own."""
    rows = []
    for cell in (one.cell for one in scored):
        others = [
            cell.normalisation.displacements(other.X_test).mean(1)
            for other in (one.cell for one in scored)
            if other.model_title == cell.model_title and other is not cell
            and other.X.shape[1:] == cell.X.shape[1:]
        ]  # fmt: skip
        if not others:
            continue
        Q = np.vstack([cell.displacements[cell.test], *others])
        for _, repeat, chosen in cell.labelled_subsets(repeats, seed)[-repeats:]:
            variance = (
                gpp.fit(cell.displacements[chosen], cell.y[chosen]).measures(Q).latent_variance
            )
            A, strange = cell.displacements[chosen], np.arange(len(Q)) >= cell.test.sum()
            nearest = roc_auc_score(strange, -nearest_cosine(np.vstack([A, -A]), Q))
            rows.append(
                (
                    cell.model_title,
                    cell.data_title,
                    repeat,
                    roc_auc_score(strange, variance),
                    nearest,
                )
            )
    return pd.DataFrame(rows, columns=["model", "dataset", "repeat", "AUROC", "nearest"])


shifted = elsewhere(scored, gpp, repeats, seed)
if len(shifted):
    aurocs = over_repeats(shifted, ["model", "dataset"], "AUROC").rename(columns={"AUROC": "value"})
    show(
        "elsewhere",
        aurocs,
        plots.dot_plot(aurocs, "AUROC of the latent variance", level=0.5),
        caption="The chance that a pair from another data set has more latent variance than one from "
        "the probe's own. Rows name where the probe was fitted.",
        alt="For each model and data set, an AUROC with its interval, beside a line at one half.",
    )
else:
    say("This run has one data set, so there is nowhere to carry the probe.")


# %% [markdown] tags=["published"]
# The variance notices another data set in every cell. The plain rival comes close, as the card
# shows.


# %% tags=["summary", "hide-input"]
def judge(
    cells: Sequence[Cell], scores: pd.DataFrame, abstaining: pd.DataFrame, shifted: pd.DataFrame
) -> list[Claim]:
    count = min(32, *scores.groupby(["model", "dataset"])["labels"].max())
    brier = scores[scores["labels"] == count].pivot_table("Brier", ["model", "dataset"], "method")
    brier = brier.loc[[(cell.model_title, cell.data_title) for cell in cells]]
    kept = abstaining.pivot_table("accuracy", "cell", ["coverage", "abstaining by"])
    gain = (kept[0.5] - kept[1.0]).loc[[cell.title for cell in cells]]
    doubt = scoring.why_no_verdict(cells, [scoring.mass_mean(cell) for cell in cells])
    rivals = {"CCS": "CCS's", PLATT: "CCS's after Platt scaling", LOGISTIC: "logistic regression's"}
    found = [
        Claim.over_cells(
            f"With {count} labels, GPP's probabilities are better than {name}",
            "",
            f"The Brier score of {rival} minus GPP's, in the mean over cells,",
            "above",
            0,
            cells,
            brier[rival] - brier["GPP"],
            control=("The same lead for answering 0.5", brier[rival].mean() - 0.25),
            why_no_verdict=doubt,
            headline=rival == LOGISTIC,
            quantity="lead in Brier score",
            shown_in="brier",
        )
        for rival, name in rivals.items()
    ]
    found.append(
        Claim.over_cells(
            "Abstaining by GPP's uncertainty raises accuracy",
            "",
            "The gain from answering only the half of the pairs with the most episteme, in the mean over cells,",
            "above",
            0,
            cells,
            gain["episteme"],
            quantity="accuracy gained",
            shown_in="abstention",
            control=("Logistic regression's gain", gain[LOGISTIC].mean()),
            why_no_verdict=doubt,
        )
    )
    means = shifted.groupby(["model", "dataset"], sort=False).mean()
    if len(means) == len(cells):
        found.append(
            Claim.over_cells(
                "GPP's variance rises on another data set",
                "",
                "The latent variance's AUROC, for other data sets against a probe's own and in the mean over cells,",
                "above",
                0.5,
                cells,
                means["AUROC"],
                quantity="AUROC",
                shown_in="elsewhere",
                control=("The AUROC of the nearest observation's cosine", means["nearest"].mean()),
                why_no_verdict=doubt,
            )
        )
    return found


verdicts("two-papers", judge(cells, scores, abstaining, shifted))

# %% [markdown]
# ## Limits
#
# The figures' bands cover the draw of the labels alone, and the verdicts are over cells. GPP keeps its
# default prior, and uses the unlabelled pairs only to normalise. Another data set also has another
# template, so a rise in variance may be about the wording and not the topic.

# %% [markdown] tags=["published"]
# **Try it.** Set `datasets` to `["imdb", "amazon_polarity"]`, which ask nearly the same question.
