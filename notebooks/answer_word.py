# %% [markdown]
# # The answer word
#
# [Normalising each side](contrast_pairs.ipynb) hides the answer word from a probe, provided that each
# side *has* one word. But take a data set with four topics, such as AG News. A pair sets the true
# topic against another, in random order, so every word turns up on both sides and survives. A probe
# can then be consistent and confident by ranking the words: "sports" always beats "business".
#
# We test whether it does, and try a cure, **centring by answer**: subtract each word's mean state.
# Then we ask whether MD-Acc, the MD loss with its $\lambda$ tuned for accuracy, keeps its lead over CCS
# across the [cells](../book/glossary.md).

# %% [markdown] tags=["published", "summary"]
# **On AG News CCS mostly reads the answer word.** The cure lifts it to a supervised probe's
# accuracy in three cells of four. MD-Acc's lead stays about as large, and as uncertain.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probebook.book import plots
from probebook.book.display import require, say, show, table, verdicts
from probebook.book.needs import Needs
from probebook.evaluation import paper, scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.intervals import Estimate
from probebook.probes.inputs import Floats
from probebook.probes.protocol import Protocol, methods_without_search, train_without_search
from probebook.store.cache import cached_map

needs = Needs(models, datasets, layer, extraction)

# %% [markdown]
# ## Answers from the two words alone
#
# For each probe we make a lookup table from its answers on the training pairs: given the two words,
# which half does it usually choose? Then we count how often the table foretells its answer on a
# test pair. A probe that read only truth would score as the label itself does, in the last column.
# A probe that read only the words would score 1.

# %% tags=["hide-input"]
METHODS = ("CCS", "MD-Acc", "PCA", "Random", "Supervised")


def foretold(cell: Cell, answers: scoring.Answers) -> float:
    """The share of test answers that are the usual training answer for their two words."""
    words = np.unique(cell.answer_order, axis=0, return_inverse=True)[1].ravel()
    shares = []
    for chosen in answers.mean(2):
        usual = np.bincount(words[cell.train], chosen[cell.train] - 0.5, words.max() + 1) > 0
        shares.append(np.where(usual[words], chosen, 1 - chosen)[cell.test].mean())
    return np.mean(shares)


def foretold_by_method(comparison: Comparison) -> pd.DataFrame:
    return pd.DataFrame(
        {"cell": one.cell.title}
        | {method: foretold(one.cell, one.answers(method)) for method in METHODS}
        | {"the label": foretold(one.cell, (one.cell.y == 1)[None, :, None])}
        for one in comparison.results
    )


cells, protocol = needs.cells(), Protocol(epochs, seed, lambda_scale, smr_mean, md_solver)
mixed = [cell for cell in cells if cell.mixes_answers]
require(bool(mixed), "no data set has more than two answers")
require(all(cell.labelled for cell in cells), "it needs labels, and some of the data has none")
by_side = Comparison(mixed, protocol)
table(
    "foretold",
    foretold_by_method(by_side),
    "The share of test answers that the two words foretell.",
)

# %% [markdown] tags=["published"]
# CCS, MD-Acc and PCA all read the words in part, and in two cells CCS reads nothing else. Even a
# random direction mostly follows them, so they must be a large part of the displacements. The
# supervised probe ignores them.

# %% [markdown]
# ## The cure
#
# Subtract from each half the mean of all the training halves that end in the same word, and then
# normalise each side as before. That reads no label:

# %%
by_answer = Comparison([cell.normalised_by("answer") for cell in mixed], protocol)


# %% tags=["hide-input"]
def before_and_after(by_side: Comparison, by_answer: Comparison) -> pd.DataFrame:
    frames = [
        c.frame.assign(normalised=name)
        for name, c in {"by side": by_side, "by answer": by_answer}.items()
    ]
    frame = pd.concat(frames, ignore_index=True).query("method in @METHODS")
    return frame[["model", "dataset", "normalised", "method", "accuracy", "low", "high"]]


@plots.styled()
def cure_dots(frame: pd.DataFrame) -> Figure:
    groups = frame.groupby(["model", "dataset"], sort=False)
    columns, rows = min(groups.ngroups, 2), (groups.ngroups + 1) // 2
    figure, axes = plots.panels(columns, rows, height=0.9 + 2 * rows, sharex=True, sharey=True)
    looks = {"by side": (plots.ORANGE, "s"), "by answer": (plots.BLUE, "o")}
    for panel, (title, scores) in zip(axes, groups, strict=False):
        for name, some in scores.groupby("normalised", sort=False):
            (colour, marker), y = looks[name], np.arange(len(some))
            panel.hlines(y, some["low"], some["high"], colour)
            panel.plot(some["accuracy"], y, marker, color=colour, markersize=5, label=name)
        panel.set_title("\n".join(title), fontsize=10.5)
        plots.rows_axis(panel, list(some["method"]))
    for panel in axes[groups.ngroups :]:
        panel.set_visible(False)
    figure.supxlabel("test accuracy", fontsize=10.5)
    plots.legend(figure)
    return figure


cure = before_and_after(by_side, by_answer)
show(
    "answer-cure",
    cure,
    cure_dots(cure),
    caption="Accuracy as max(a, 1 − a), normalised in both ways, with 95% intervals over test pairs.",
    alt="Dot plots of five methods' test accuracy, normalised by side and by answer, for each model.",
)

# %% [markdown] tags=["published"]
# In three cells CCS rises to the supervised probe's level. On GPT-Neo it stays near chance, while
# MD-Acc rises to that level. The cure does not help every method: PCA stays poor in two cells, and
# falls to chance on flan-t5-base's decoder.

# %% [markdown]
# ## How much of MD's lead survives?
#
# [The comparison](comparison.ipynb) normalises by side, as {cite:t}`fry2023` do. Here is MD-Acc's lead
# over CCS again, with the cure applied wherever it changes anything.


# %% tags=["hide-input"]
def lead(comparison: Comparison) -> Floats:
    return comparison.accuracies("MD-Acc") - comparison.accuracies("CCS")


whole = {
    way: Comparison([c.normalised_by(way) for c in cells], protocol) for way in ("side", "answer")
}
table(
    "lead-after-cure",
    pd.DataFrame(
        [
            (
                way,
                c.accuracies("CCS").mean(),
                c.accuracies("MD-Acc").mean(),
                lead(c).mean(),
                np.median(lead(c)),
            )
            for way, c in whole.items()
        ],
        columns=["normalised by", "CCS", "MD-Acc", "mean lead", "median lead"],
    ),
    "Test accuracy over all the cells, and MD-Acc's lead over CCS.",
)

# %% tags=["published", "hide-input"]
printed = paper.printed_by_cell("accuracy").xs("AG News", level="dataset")
say(
    f"On AG News the paper prints {printed['CCS'].min():.2f} to {printed['CCS'].max():.2f} for CCS, and "
    f"{printed['Supervised'].min():.2f} to {printed['Supervised'].max():.2f} for its supervised probe."
)


# %% [markdown] tags=["published"]
# Most of the mean lead survives, but it changes hands. It vanishes in three of the AG News cells,
# and the fourth, GPT-Neo's, now supplies over two fifths of it. In the median cell nothing is left.
#
# The answer word may also be why the paper's CCS is near chance on AG News. We could not run its
# models to find out. We found the fault by looking at our own results, and chose the cure with them
# in view.


# %% tags=["summary", "hide-input"]
def gain_from_shuffled_words(by_side: Comparison, protocol: Protocol) -> float:
    """CCS's gain from centring by words that are dealt out at random."""
    rng = np.random.RandomState(protocol.seed)
    cells = [
        replace(c, answer_order=rng.permutation(c.answer_order)).normalised_by("answer")
        for c in by_side.cells
    ]
    found = cached_map(
        train_without_search,
        [(c.X_train, c.y_train, protocol, methods_without_search("CCS")) for c in cells],
    )
    after = [
        scoring.resampled_sign_free_accuracy(c, one["CCS"])[0]
        for c, one in zip(cells, found, strict=True)
    ]
    return np.mean(after - by_side.accuracies("CCS"))


gains = [
    after.resampled_accuracy["CCS"] - before.resampled_accuracy["CCS"]
    for before, after in zip(by_side.results, by_answer.results, strict=True)
]
claims = [
    Claim(
        "With more than two answers, the answer word can hide the truth from CCS",
        "",
        "CCS's mean gain in test accuracy from centring by answer, in these cells,",
        "above",
        0.05,
        Estimate.from_resamples(scoring.average(gains)),
        quantity="accuracy gained by centring",
        shown_in="answer-cure",
        control=(
            "The gain from centring by shuffled words",
            gain_from_shuffled_words(by_side, protocol),
        ),
        why_no_verdict=scoring.why_no_verdict(
            mixed, [scoring.mass_mean(cell) for cell in mixed], fewest=1
        ),
        headline=True,
        cells_met=(sum(gain[0] > 0.05 for gain in gains), len(gains)) if len(gains) > 1 else (0, 0),
    ),
    Claim.over_cells(
        "MD-Acc still beats CCS once the answer word is removed",
        "",
        "MD-Acc's lead in test accuracy, in the mean over all cells,",
        "above",
        0,
        cells,
        lead(whole["answer"]),
        quantity="lead in accuracy",
        shown_in="lead-after-cure",
        control=("Its lead with the word left in", lead(whole["side"]).mean()),
        why_no_verdict=whole["answer"].why_no_verdict("CCS", "MD-Acc"),
    ),
]
verdicts("answer-word", claims)

# %% [markdown]
# ## Limits
#
# The cure reads no label, but pairs that hold the true answer are built from labels, as they are in
# the paper. Where one answer is true far more often than the others, the word is real evidence, and
# centring throws that away.
#
# On the command line the cure is `--normalise answer`. In Python it is `probe.fit(X, y,
# answer_order)`, and a saved probe keeps it.
#
# **Try it.** Run `probebook build --normalise answer` for the whole book with the word removed.
