# %% [markdown]
# # The answer word
#
# The two halves of a contrast pair end in different words, and a probe could tell them apart by that
# alone. [Normalising each side](contrast_pairs.ipynb) hides the word, provided that each side *has*
# one word, such as "Yes" or "No". What does a probe read if there are more than two answers?
#
# Take AG News, a data set of news items on four topics. A pair sets an item's true topic against
# another, in random order: "… Answer: sports" and "… Answer: business". Every word turns up on both
# sides, and so is not hidden. CCS can then be consistent and confident just by ranking the words, so
# that "sports" always beats "business", whatever the news.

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
from dataclasses import replace

import numpy as np
import pandas as pd

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, require, show, table
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction)

# %% [markdown]
# ## What the probes read
#
# A **cell** is one model's states on one data set. We take the cells whose sides mix several answers,
# and train four of [the comparison's probes](comparison.ipynb) on each. CCS, from three seeds, reads no
# label. Nor does **PCA**, the direction in which a pair's halves differ most. **MD-Acc** is
# [the MD loss](md_loss.ipynb), with its setting $\lambda$ chosen by training accuracy. The
# **supervised** probe is trained on the labels.

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
mixed = [cell for cell in cells if cell.mixes_answers]

# %% tags=["hide-input"]
require(bool(mixed), "no data set has more than two answers")
require(all(cell.labelled for cell in cells), "it needs labels, and some of the data has none")


# %%
def train(cells: list[pb.Cell], others: list[str]) -> pd.DataFrame:
    """Score CCS from three seeds, and the other methods from one."""
    options = {"epochs": epochs, "arrays": True}
    ccs = pb.compare_cells(cells, {"CCS": pb.CCS()}, seed=range(seed, seed + 3), **options)
    options |= {"lambda_scale": lambda_scale, "md_solver": md_solver}
    return pd.concat([ccs, pb.compare_cells(cells, others, seed=[seed], **options)])


others = ["MD-Acc", "PCA", "Supervised"]
by_side = train(mixed, others)

# %% [markdown]
# Can we foretell a probe's choice without reading the question? For each probe we make a lookup table
# from the training pairs: given the two answer words, which half does it usually choose? Then we
# count how often that foretells its choice on a test pair. A probe that reads only the words
# scores 1. A probe that reads only the truth scores the same as the label does, in the last column below.


# %%
def foretold(cell: pb.Cell, chosen: np.ndarray) -> float:
    """Score the lookup table. `chosen` is 1 where the positive half wins."""
    words = pd.Series(map(tuple, cell.answer_order))
    usual = pd.Series(chosen)[cell.train].groupby(words).mean()
    guess = words.map(usual.to_dict()) > 0.5
    return np.where(guess, chosen, 1 - chosen)[cell.test].mean()


rows = []
for cell in mixed:
    for run in by_side[by_side["cell"] == cell.title].itertuples():
        chosen = run.answers[0].mean(1)  # Over the templates.
        rows.append((cell.title, run.method, foretold(cell, chosen)))
    rows.append((cell.title, "the label", foretold(cell, cell.y.clip(0))))

# %% tags=["hide-input"]
table(
    "foretold",
    pd.DataFrame(rows, columns=["cell", "method", "share"])
    .pivot_table("share", "cell", "method", sort=False)
    .rename_axis(columns=None)
    .reset_index(),
    "The share of a probe's choices on test pairs that the two answer words foretell. CCS's is the "
    "mean of three seeds.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** in three cells of four, CCS reads the words and almost nothing else. MD-Acc
# > and PCA read them too, at least in part. The supervised probe ignores them, so the states do hold
# > something better.

# %% [markdown]
# ## The cure
#
# We centre by answer, as in {eq}`answer_word-centring`, and train again.

# %%
centred = [cell.normalised_by("answer") for cell in mixed]
by_answer = train(centred, others)

runs = {"by side": by_side, "by answer": by_answer}
both = pd.concat(one.assign(normalised=way) for way, one in runs.items())

# %% tags=["summary", "hide-input"]
example = mixed[0]
names = example.activations.provenance.get("answers") if example.activations else None
commonest = pd.Series(example.answer_order[example.test].ravel()).value_counts().index[:6]
words = {k: f"“{names[k]}”" if names else f"answer {k}" for k in sorted(commonest)}
strips = []
for cell, (way, one) in zip((example, centred[0]), runs.items(), strict=True):
    probe = one.query("method == 'CCS'")["probe"].iloc[0]
    strip = {
        "normalised": way,
        "word": cell.answer_order[cell.test].ravel(),
        "true": np.column_stack([1 - cell.y_test, cell.y_test]).ravel(),
        "score": probe.project(cell.X_test)[:, 0].ravel(),
    }
    strips.append(pd.DataFrame(strip)[:300].query("word in @commonest"))
with plots.styled():
    figure, axes = plots.panels(2, sharey=True)
    titles = ("each side normalised", "each word's mean removed first")
    for panel, title, strip in zip(axes, titles, strips, strict=True):
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(strip))
        y = strip["word"].map(list(words).index) + jitter
        kinds = ("false statement", "true statement")
        plots.scatter_by_label(panel, strip["score"], y, strip["true"], size=14, names=kinds)
        plots.rows_axis(panel, list(words.values()))
        panel.set(title=title, xlabel="position along CCS's direction")
    plots.legend(figure)
show(
    "word-or-truth",
    pd.concat(strips).assign(word=lambda frame: frame["word"].map(words)),
    figure,
    caption="Does CCS sort the statements by their last word, or by their truth? Each mark is a test "
    f"statement of {example.title}, on the row of its answer word. A probe that reads the word moves "
    "whole rows. One that reads the truth splits every row by colour.",
    alt="Two strip plots of statements along CCS's direction, with a row for each answer word, "
    "before and after each word's mean state is removed.",
)

# %% [markdown] tags=["summary"]
# **The rule to remember.** With more than two answers, **centre by answer**. From a state $\phi$ that
# ends in the word $w$, subtract the mean $\mu_w$ of all the training states that end in $w$:
#
# $$
# \phi \;\leftarrow\; \phi - \mu_w .
# $$ (answer_word-centring)
#
# Then normalise each side as usual. This reads no label.

# %% tags=["hide-input"]
cure = pd.concat(
    pb.mean_over_cells(some, over="rows").reset_index().assign(cell=title, normalised=way)
    for (title, way), some in both.groupby(["cell", "normalised"], sort=False)
)
cure["chance"] = cure["cell"].map({cell.title: cell.chance for cell in mixed})
cure = cure[["cell", "method", "normalised", "chance", "accuracy", "low", "high"]]
show(
    "answer-cure",
    cure,
    plots.dot_plot(
        cure,
        "accuracy",
        "method",
        by="normalised",
        split="cell",
        level="chance",
        columns=2,
        share="xy",
    ),
    caption="Centring by answer helps where a square lies right of its dot. Test accuracy, with "
    "whichever sign scores better, as in the paper. The 95% intervals are over test pairs and CCS's "
    "seeds.",
    alt="For each cell, a dot plot of four probes' test accuracy, before and after centring by answer.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** in three cells CCS rises to the supervised probe's level. On GPT-Neo it
# > stays near chance, although MD-Acc, which has labels to choose its $\lambda$, rises to that level in
# > all four. The cure does not help every method: PCA stays poor in two cells, and falls to chance on
# > flan-t5-base's decoder.

# %% [markdown]
# To use the cure on your own data, call `probe.fit(X, y, answer_order)`, or add `--normalise answer` to
# a command.
#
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
for way, one in runs.items():
    two = pd.concat([*rest, one]).query("method in ['CCS', 'MD-Acc']")
    mean_lead[way] = pb.mean_over_cells(two, against="CCS").loc["MD-Acc"]
    accuracy = two.pivot_table("accuracy", "cell", "method")
    leads[way] = accuracy["MD-Acc"] - accuracy["CCS"]

# %% tags=["hide-input"]
leads = pd.DataFrame(leads).loc[[cell.title for cell in cells]]
moved = leads.loc[[cell.title for cell in mixed]]
if unchanged:
    moved.loc["the other cells' mean"] = leads.drop(moved.index).mean()
table(
    "lead-after-cure",
    moved.reset_index(),
    "MD-Acc's test accuracy minus CCS's, before the cure (by side) and after it (by answer). CCS's is "
    "the mean of three seeds.",
)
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
# > **In the published run:** the mean lead hardly changes, but different cells now supply it. It
# > vanishes in the three where CCS is cured. It appears on GPT-Neo, where the cure works for MD-Acc and
# > not for CCS, and that one cell now supplies nearly half of it. In the typical cell nothing is left,
# > and both intervals include zero.

# %% tags=["summary", "hide-input"]
of_ccs = both.query("method == 'CCS'").assign(method=lambda frame: frame["normalised"])
means = pb.mean_over_cells(of_ccs, over="rows")
finding(
    "answer-word",
    "Where the data has more than two answers, centring by answer takes CCS's mean test accuracy "
    "**from {before.value:.2f} to {after.value:.2f}**. That is a change of {gain:.2f}.",
    before=means.loc["by side"],
    after=means.loc["by answer"],
    gain=pb.mean_over_cells(of_ccs, against="by side", over="rows").loc["by answer"],
)

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** on AG News, CCS mostly reads the answer word, and not the truth. Centring
# > by answer cures that in three of our four sources of states. On average
# > [MD's lead over CCS](comparison.ipynb) survives the cure, but a few models and data sets supply it.

# %% [markdown]
# ## Limits
#
# The interval of CCS's gain covers seeds and test pairs, and says nothing of other models or data
# sets. The cure reads no label, but pairs that hold the true answer are built from labels, as they are
# in the paper. Where one answer is true far more often than the others, the word is real evidence, and
# centring throws that away.

# %% [markdown] tags=["published"]
# > **In the published run:** AG News is our only data set with more than two answers. We found the fault
# > by looking at our own results, and chose the cure with them in view. The fault may also be why the
# > paper's CCS is near chance on AG News: it prints 0.50 to 0.59, against about 0.95 with labels. But
# > apart from GPT-Neo our models only stand in for the paper's, so this is an inference.

# %% [markdown]
# ## Exercise
#
# Is it the words that matter, or would subtracting any groups' means do? Shuffle `answer_order` among
# the pairs of the first mixed cell, centre by those wrong words, and train CCS again.

# %% tags=["solution"]
wrong_words = np.random.default_rng(seed).permutation(mixed[0].answer_order)
sham = replace(mixed[0], answer_order=wrong_words).normalised_by("answer")
for name, cell in {"the right words": centred[0], "shuffled words": sham}.items():
    run = pb.compare_cells(cell, {"CCS": pb.CCS()}, epochs=epochs, seed=seed)
    print(f"Centred by {name}, CCS's accuracy is {run['accuracy'].item():.2f}.")
