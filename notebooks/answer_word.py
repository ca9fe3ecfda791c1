# %% [markdown]
# # The answer word
#
# The two halves of a contrast pair end in different words, and a probe could tell them apart by that
# alone. [Normalising each side](contrast_pairs.ipynb) hides the word, provided that each side *has*
# one word, such as "Yes" or "No". What if there are more than two answers?
#
# Take AG News, whose articles have four topics. A pair sets the true topic against another, in random
# order, so every word turns up on both sides, and is not hidden. A probe can then be consistent and
# confident just by ranking the words: "sports" always beats "business". We test whether it does, try
# a cure, and ask what the cure does to [the comparison of CCS with MD](comparison.ipynb).

# %% [markdown] tags=["published", "summary"]
# **On AG News, CCS mostly reads the answer word, and not the truth.** Subtracting each
# word's mean state cures that for three of our four models. With its $\lambda$ tuned on labels, MD
# leads CCS by about as much after the cure as before, but a few models and data sets supply that
# lead.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd

import probebook as pb
from probebook.evaluation import intervals
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, require, show, table
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction)

# %% [markdown]
# ## What the probes read
#
# A cell is one model's states on one data set. We take the cells whose sides mix several answers,
# and train four probes on each: CCS with three seeds, PCA, a supervised probe, and MD-Acc, which is
# [the MD loss](md_loss.ipynb) with its $\lambda$ chosen by training accuracy.

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
mixed = [cell for cell in cells if cell.mixes_answers]

# %% tags=["hide-input"]
require(bool(mixed), "no data set has more than two answers")
require(all(cell.labelled for cell in cells), "it needs labels, and some of the data has none")


# %%
def train(cells: list[pb.Cell], others: list[str]) -> pd.DataFrame:
    """Score CCS with three seeds, and the other methods once."""
    options = {"epochs": epochs, "arrays": True}
    runs = [
        pb.compare_cells(cells, {"CCS": pb.CCS()}, seed=s, **options).assign(seed=s)
        for s in range(seed, seed + 3)
    ]
    options |= {"lambda_scale": lambda_scale, "md_solver": md_solver}
    runs.append(pb.compare_cells(cells, others, seed=seed, **options).assign(seed=seed))
    return pd.concat(runs, ignore_index=True)


others = ["MD-Acc", "PCA", "Supervised"]
by_side = train(mixed, others)

# %% [markdown]
# Can we foretell a probe's choice without reading the question? For each probe we make a lookup table
# from the training pairs: given the two answer words, which half does it usually choose? Then we
# count how often that foretells its choice on a test pair. A probe that reads only the words
# scores 1. A probe that reads only the truth scores the same as the label does, in the last column below.


# %%
def foretold(cell: pb.Cell, chosen: np.ndarray) -> float:
    """Score the lookup table. `chosen` is the share of templates that pick the positive half."""
    words = np.unique(cell.answer_order, axis=0, return_inverse=True)[1].ravel()
    votes = np.bincount(words[cell.train], chosen[cell.train] - 0.5, minlength=words.max() + 1)
    return np.where(votes[words] > 0, chosen, 1 - chosen)[cell.test].mean()


shares = []
for cell in mixed:
    for run in by_side[by_side["cell"] == cell.title].itertuples():
        shares.append((cell.title, run.method, foretold(cell, run.answers[0].mean(1))))
    shares.append((cell.title, "the label", foretold(cell, cell.y.clip(0))))
shares = pd.DataFrame(shares, columns=["cell", "method", "share"])

# %% tags=["hide-input"]
table(
    "foretold",
    shares.pivot_table("share", "cell", "method", sort=False)
    .rename_axis(columns=None)
    .reset_index(),
    "The share of a probe's choices on test pairs that the two answer words foretell. CCS's is the "
    "mean of three seeds.",
)

# %% [markdown] tags=["published"]
# In three cells of four, CCS reads the words and almost nothing else. MD-Acc and PCA read them too, at
# least in part. The supervised probe ignores them, so the states do hold something better.

# %% [markdown]
# ## The cure
#
# **Centring by answer** subtracts from each half the mean of all the training halves that end in the
# same word. Each side is then normalised as before. It reads no label. We train again, and resample
# the seeds and the test pairs together for 95% intervals.

# %%
by_answer = train([cell.normalised_by("answer") for cell in mixed], others)


def resampled(runs: pd.DataFrame) -> np.ndarray:
    """The mean accuracy of these runs, followed by its 2,000 resamples."""
    by_seed = np.column_stack([np.stack(r).mean(0) for _, r in runs.groupby("seed")["resamples"]])
    seeds = np.array(list(intervals.resamples(by_seed.shape[1], "seeds")))
    return np.take_along_axis(by_seed, seeds, axis=1).mean(1)


both = pd.concat([by_side.assign(normalised="by side"), by_answer.assign(normalised="by answer")])
estimate = intervals.Estimate.from_resamples
keys = ["cell", "method", "normalised"]
cure = pd.DataFrame(
    [(*key, *estimate(resampled(runs))) for key, runs in both.groupby(keys, sort=False)],
    columns=[*keys, "accuracy", "low", "high"],
)
ccs_before = resampled(by_side.query("method == 'CCS'"))
ccs_after = resampled(by_answer.query("method == 'CCS'"))

# %% tags=["hide-input"]
looks = {"by side": (plots.ORANGE, "s"), "by answer": (plots.BLUE, "o")}
columns, rows = min(len(mixed), 2), (len(mixed) + 1) // 2
with plots.styled():
    figure, panels = plots.panels(columns, rows, height=1 + 1.6 * rows, sharex=True, sharey=True)
    for panel, (title, scores) in zip(panels, cure.groupby("cell", sort=False), strict=False):
        for way, some in scores.groupby("normalised", sort=False):
            colour, marker = looks[way]
            panel.hlines(range(len(some)), some["low"], some["high"], colour)
            panel.plot(some["accuracy"], range(len(some)), marker, color=colour, ms=5, label=way)
        plots.mark_chance(panel, [cell for cell in mixed if cell.title == title])
        panel.set_title(title, fontsize=10)
        plots.rows_axis(panel, list(some["method"]))
    for panel in panels[len(mixed) :]:
        panel.set_visible(False)
    figure.supxlabel("test accuracy", fontsize=10.5)
    plots.legend(figure)
show(
    "answer-cure",
    cure,
    figure,
    caption="Centring by answer helps where a dot lies right of its square. Test accuracy, with "
    "whichever sign scores better, as in the paper, and its 95% interval.",
    alt="For each cell, a dot plot of four probes' test accuracy, before and after centring by answer.",
)

# %% [markdown] tags=["published"]
# In three cells CCS rises to the supervised probe's level. On GPT-Neo it stays near chance, although
# MD-Acc, which has labels to choose its $\lambda$, rises to that level in all four. The cure does not
# help every method: PCA stays poor in two cells, and falls to chance on flan-t5-base's decoder.

# %% [markdown]
# ## What happens to MD's lead?
#
# {cite:t}`fry2023` normalise by side, and find MD-Acc more accurate than CCS. Does that lead come from
# the answer word? We measure it over all the cells, with and without the cure. Cells with only two
# answers do not change. The intervals here are over cells: they treat the models and the data sets
# as samples.

# %%
unchanged = [cell for cell in cells if not cell.mixes_answers]
rest = [train(unchanged, ["MD-Acc"])] if unchanged else []
leads, mean_lead = {}, {}
for way, runs in {"by side": by_side, "by answer": by_answer}.items():
    runs = pd.concat([*rest, runs]).query("method in ['CCS', 'MD-Acc']")
    means = runs.groupby(["model", "data", "method"], sort=False, as_index=False)["accuracy"].mean()
    mean_lead[way] = pb.mean_over_cells(means, against="CCS").loc["MD-Acc"]
    accuracy = runs.pivot_table("accuracy", "cell", "method")
    leads[way] = accuracy["MD-Acc"] - accuracy["CCS"]
leads = pd.DataFrame(leads).loc[[cell.title for cell in cells]]

# %% tags=["hide-input"]
with plots.styled():
    figure, (panel,) = plots.panels(height=1.3 + 0.2 * len(leads))
    places = np.arange(len(leads))
    panel.axvline(0, color=plots.INK, linewidth=1)
    panel.hlines(places, leads["by side"], leads["by answer"], plots.GREY)
    for (way, (colour, marker)), size in zip(looks.items(), [7, 4.5], strict=True):
        panel.plot(leads[way], places, marker, color=colour, markersize=size, label=way)
    panel.set_xlabel("MD-Acc's test accuracy less CCS's")
    plots.rows_axis(panel, list(leads.index))
    plots.legend(figure)
show(
    "lead-after-cure",
    leads.reset_index(),
    figure,
    caption="Centring by answer moves MD-Acc's lead from the square to the dot. The lead is on "
    "test pairs, against the mean of three seeds of CCS.",
    alt="A dot plot of MD-Acc's lead over CCS in each cell, normalised by side and by answer.",
)

# %% tags=["hide-input"]
finding(
    "lead-after-cure",
    "Over all the cells, MD-Acc's mean lead is {before:.3f} before the cure and {after:.3f} after it. "
    "In the median cell it is {median_before:.3f} before and {median_after:.3f} after.",
    before=mean_lead["by side"],
    after=mean_lead["by answer"],
    median_before=leads["by side"].median(),
    median_after=leads["by answer"].median(),
)

# %% [markdown] tags=["published"]
# The mean lead hardly changes, but different cells now supply it. It vanishes in the three where CCS is
# cured. It appears on GPT-Neo, where the cure works for MD-Acc and not for CCS, and that one cell
# now supplies nearly half of it. In the typical cell nothing is left, and both intervals include
# zero.

# %% tags=["summary", "hide-input"]
finding(
    "answer-word",
    "Where the data has more than two answers, subtracting each answer word's mean state takes CCS's "
    "mean test accuracy from {before.value:.2f} to {after.value:.2f}, a change of {gain:.2f}.",
    before=estimate(ccs_before),
    after=estimate(ccs_after),
    gain=estimate(ccs_after - ccs_before),
)

# %% [markdown]
# ## Limits
#
# The interval of CCS's gain covers seeds and test pairs, and says nothing of other models or data
# sets. The cure reads no label, but pairs that hold the true answer are built from labels, as they are
# in the paper. Where one answer is true far more often than the others, the word is real evidence, and
# centring throws that away.

# %% [markdown] tags=["published"]
# AG News is our only data set with more than two answers. We found the fault by looking at our own
# results, and chose the cure with them in view. The fault may also be why the paper's CCS is near
# chance on AG News (the paper prints 0.50 to 0.59, and about 0.95 with labels). But apart from
# GPT-Neo our models only stand in for the paper's, so this is an inference.

# %% [markdown]
# **Try it.** Is it the words that matter, or would any centring do? Import `replace` from
# `dataclasses`, and in the cure put `replace(cell, answer_order=np.random.permutation(cell.answer_order))`
# in place of `cell`. To use the cure on your own data, add `--normalise answer` to a command, or call
# `probe.fit(X, y, answer_order)`.
