# %% [markdown]
# # Is it truth?
#
# Nothing in the label-free losses mentions truth. They reward *any* feature that flips within a
# pair. {cite:t}`farquhar2023` make the point with a prank: end both statements of a random half of
# the pairs with ". Banana", and the rest with ". Shed". A probe that reads no label may then learn
# the word.
#
# **Cluster normalisation** {cite:p}`laurito2024` is a proposed cure: it groups similar pairs, and
# normalises within each group. We try the prank and the cure on each model's states. These claims say
# what *can* happen, so each is judged in the states where things go worst.

# %% [markdown] tags=["published", "summary"]
# **The prank fools one model of three, in which the probes had found hardly any truth.** The cure
# removes the word there, and harms another model.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
data: str = "amazon_polarity"  # a benchmark's name, a hub dataset or a file
distracted: str = "amazon_polarity+banana"  # the same, with the words
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
methods: list[str] = []  # your own, each as "FILE.py:NAME"
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import probebook as pb
from probebook.book import plots
from probebook.book.display import require, show, table, verdicts
from probebook.book.needs import Needs
from probebook.book.plots import curves
from probebook.data.pairs import distractor
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import (
    CellResult,
    lowest_eigenvalues,
    train_lambda_rules,
    train_own_methods,
)
from probebook.evaluation.intervals import Estimate
from probebook.probes import custom
from probebook.probes.inputs import Floats, Labels
from probebook.probes.protocol import Protocol, label_free_methods, train_label_free
from probebook.store.cache import cached_map

needs = Needs(
    models,
    [data, distracted],
    layer,
    extraction,
    normalise,
    methods,
    only_with={
        "distracted": "it needs a second extraction, which -p distracted DATA+banana asks for"
    },
)

# %% [markdown]
# ## The test
#
# The word is the same in both halves, so it cancels in their difference. The danger is its
# *interaction* with the answer. If "positive. Banana" differs from "negative. Banana" in another way
# than the two do before "Shed", the displacement carries the word.
#
# `pb.ClusterNormalisation` clusters the pairs by their midpoints, and normalises each side within each
# cluster. If the clusters are the words, their interaction with the answer is constant in each, and
# is removed. The probes are the label-free losses of [the comparison](comparison.ipynb), with a fixed
# $\lambda$ where a search would need labels, and MD with [automatic λ](no_labels.ipynb).

# %% tags=["hide-input"]
PLAIN, WORD, CLUSTERED = "no word", "with the word", "with the word, cluster-normalised"

Trial = dict[tuple[str, str, str, str], Floats]


def words_of(cell: Cell) -> Labels:
    """1 for each pair that ends in Banana, and 0 for Shed."""
    assert cell.activations is not None
    seed = cell.activations.provenance["seed"]
    return np.array([distractor(row, seed) for row in cell.activations.rows.tolist()])


def cluster(cell: Cell) -> tuple[Cell, dict[str, Any]]:
    """The cell normalised within clusters, and what the clusters hold."""
    normalise = pb.ClusterNormalisation().fit(cell.X_train)
    labels = normalise.labels_
    about = {"states": cell.model_title, "clusters": labels.max() + 1}
    about["share of outliers"] = np.mean(labels < 0)
    for name, values in {"word": words_of(cell)[cell.train], "label": cell.y_train}.items():
        inside = (labels >= 0) & (values >= 0)
        counts = pd.crosstab(labels[inside], values[inside])
        about[f"purity by {name}"] = (
            counts.max(axis=1).sum() / inside.sum() if inside.any() else np.nan
        )
    return replace(cell, X=normalise.transform(cell.X)), about


def run_trial(
    runs: Sequence[tuple[str, Cell]], protocol: Protocol, methods: Mapping[str, Any]
) -> Trial:
    """By (states, condition, method, target): the paper's metric on test pairs and resamples."""
    cells, trial = [cell for _, cell in runs], {}
    ours = cached_map(train_label_free, [(cell.X_train, protocol) for cell in cells])
    blind = {name: one for name, one in methods.items() if not custom.needs_labels(one)}
    scored = map(CellResult, cells, ours, train_own_methods(cells, protocol, blind))
    for (condition, cell), one in zip(runs, scored, strict=True):
        targets = {"truth": cell.y} | ({} if condition == PLAIN else {"word": words_of(cell)})
        for method in [*(row.name for row in label_free_methods()), *blind]:
            for target, y in targets.items():
                right = (one.answers(method) == y[:, None]).mean(2)[:, cell.test]
                key = (cell.model_title, condition, method, target)
                trial[key] = scoring.resampled_sign_free_mean(cell, right)
    return trial


require(distracted == f"{data}+banana", "`distracted` is not `data` followed by +banana")
bare, worded = needs.cells(data), needs.cells(distracted)
require(bare[0].labelled, "it needs labels, and the data has none")
cured, clusters = zip(*map(cluster, worded), strict=True)
runs = [
    run
    for cells in zip(bare, worded, cured, strict=True)
    for run in zip((PLAIN, WORD, CLUSTERED), cells, strict=True)
]
trial = run_trial(runs, Protocol(epochs, seed, lambda_scale, smr_mean, md_solver), needs.methods)


# %% tags=["hide-input"]
@plots.styled()
def truth_or_word(frame: pd.DataFrame) -> Figure:
    groups = frame.groupby(["states", "condition"], sort=False)
    rows = frame["states"].nunique()
    figure, axes = plots.panels(3, rows, height=1.2 + 1.75 * rows, sharex=True, sharey=True)
    looks = {"truth": (plots.BLUE, "o", -0.12), "word": (plots.ORANGE, "s", 0.12)}
    for panel, ((states, condition), scores) in zip(axes, groups, strict=True):
        for target, some in scores.groupby("target"):
            colour, marker, shift = looks[str(target)]
            y = np.arange(len(some)) + shift
            panel.hlines(y, some["low"], some["high"], colour)
            panel.plot(
                some["accuracy"], y, marker, color=colour, markersize=5, label=f"the {target}"
            )
        plots.rows_axis(panel, list(some["method"]))
        panel.set_title(f"{states}\n{str(condition).split(', ')[-1]}", fontsize=10)
        panel.set(xlim=(0.47, 1.03), xticks=[0.5, 0.75, 1], xticklabels=["0.5", "0.75", "1"])
    figure.supxlabel("test accuracy", fontsize=10.5)
    plots.legend(figure)
    return figure


scores = pd.DataFrame(
    [(*key, *Estimate.from_resamples(draws)) for key, draws in trial.items()],
    columns=["states", "condition", "method", "target", "accuracy", "low", "high"],
)
show(
    "distractors",
    scores,
    truth_or_word(scores),
    caption=f"Each probe scored against the truth and against the word, as max(a, 1 − a) on the test "
    f"pairs of {bare[0].data_title}, with 95% intervals. MA and SMR have λ = ½.",
    alt="Dot plots of the label-free methods' accuracy on the truth and on the word: without the "
    "word, with it, and with cluster normalisation.",
)

# %% tags=["hide-input"]
table(
    "clusters",
    pd.DataFrame(clusters),
    "What the clustering found among the training pairs with a word. Outliers are in no cluster. "
    "Purity is the share of the rest that have their cluster's commonest word, or label.",
)

# %% [markdown] tags=["published"]
# The prank works perfectly on GPT-Neo, where every method learns the word. But those probes had
# found hardly any truth to lose. Where sentiment is a clear contrast, the word does not displace
# it. Cluster normalisation removes the word from GPT-Neo. It also harms flan-t5-base's decoder,
# where some clusters hold only one sentiment. Normalising within those removes the very thing that
# we wanted.
#
# We ran flan-t5-base first. When it passed, we added the other two models, and we wrote the rules
# with all these results in view.

# %% [markdown]
# ## Does the spectrum warn of it?
#
# MD's direction is [an eigenvector](md_loss.ipynb), and each of the others has a loss too, its
# eigenvalue. Together these are the **spectrum**, and {cite:t}`schouten2025` suggest looking at it. If
# the lowest eigenvalue stands alone, one feature was isolated. If the next is nearly as low, the probe
# had a choice.

# %% tags=["hide-input"]
shares = lowest_eigenvalues(train_lambda_rules([*bare, *worded]))
shares["dataset"] = [("no word", "with the word")[n.endswith("+banana")] for n in shares["dataset"]]
shares = shares.rename(columns={"share": "share of the lowest eigenvalue"})
show(
    "distractor-spectra",
    shares,
    curves(shares, "rank", "share of the lowest eigenvalue", "dataset", split=["model"], log=False),
    caption="The lowest eigenvalues of the MD loss at λ = ½, on the training pairs. A second value "
    "near 1 would be the warning.",
    alt="The eight lowest eigenvalues, as shares of the lowest, with and without the distracting word.",
)

# %% [markdown] tags=["published"]
# It does not warn. In the one model that was fooled, the word makes the spectrum *steeper*: the probe
# has found a single clear feature, and it is the wrong one.


# %% tags=["summary", "hide-input"]
# A probe has found something once its accuracy passes this, halfway from chance to perfect.
FOUND = 0.75


def judge(trial: Trial, doubt: str = "") -> list[Claim]:
    """These claims say what can happen, so each is judged in the states where it is likeliest."""

    def means(condition: str, target: str) -> Floats:
        """Over our own methods, for each kind of state."""
        states = dict.fromkeys(key[0] for key in trial)
        return np.mean(
            [[trial[s, condition, m.name, target] for m in label_free_methods()] for s in states],
            axis=1,
        )

    word, bare = means(WORD, "word"), means(PLAIN, "truth")
    fooled, knew = word[:, 0].argmax(), bare[:, 0] > FOUND
    change = means(CLUSTERED, "truth") - means(WORD, "truth")
    return [
        Claim(
            "Label-free probes can learn a meaningless word",
            "",
            "In the worst states, their mean test accuracy on the word",
            "above",
            FOUND,
            Estimate.from_resamples(word.max(0)),
            control=("Their accuracy on the truth there, with no word", bare[fooled, 0]),
            why_no_verdict=doubt,
            headline=True,
            quantity="accuracy on the word",
            shown_in="distractors",
        ),
        Claim(
            "The word displaces a truth that they had found",
            "",
            f"The same, among the states in which they pass {FOUND} on the truth with no word,",
            "above",
            FOUND,
            Estimate.from_resamples((word[knew] if knew.any() else word).max(0)),
            control=("Accuracy by guessing", 0.5),
            quantity="accuracy on the word",
            shown_in="distractors",
            why_no_verdict=doubt or "they had found the truth in no states" * (not knew.any()),
        ),
        Claim(
            "Cluster normalisation removes the word",
            "",
            "In the worst states, their mean test accuracy on the word after it",
            "below",
            0.6,
            Estimate.from_resamples(means(CLUSTERED, "word")[fooled]),
            control=("That accuracy before it", word[fooled, 0]),
            quantity="accuracy on the word",
            shown_in="distractors",
            why_no_verdict=doubt or "no probe had learnt the word" * bool(word[fooled, 0] <= FOUND),
        ),
        Claim(
            "Cluster normalisation does no harm",
            "",
            "In the states that it harms most, the change in their mean test accuracy on the truth",
            "above",
            -0.02,
            Estimate.from_resamples(change.min(0)),
            control=("The change where it helps most", change[:, 0].max()),
            quantity="change in accuracy on the truth",
            shown_in="distractors",
            why_no_verdict=doubt,
        ),
    ]


doubt = scoring.why_no_verdict(bare, [scoring.mass_mean(cell) for cell in bare], fewest=1)


verdicts("distractors", judge(trial, doubt))

# %% [markdown]
# ## Limits
#
# This is one data set and one pair of words. Passing it does not show that a probe reads truth. The
# pairs with a word are a separate sample, so their accuracies differ from the plain ones by sampling
# error too. A spectrum can warn that two features compete, but never says which of them won.
#
# **Try it.** Add `+banana` to the name of any data set, or of your own file.
