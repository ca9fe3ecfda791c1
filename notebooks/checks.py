# %% [markdown]
# # Two checks
#
# Before relying on a probe, ask two things. Does it do any better than simply asking the model? And
# did it find one clear feature, or pick among several?
#
# The probe here is MD, which [needs no labels](no_labels.ipynb) but to know which end of its direction
# is "true". "Asking" means taking the answer that the model finds the likelier, corrected for its
# bias towards one answer word. A **cell** is one model, or its encoder or decoder, on one data set.

# %% [markdown] tags=["published", "summary"]
# **On average the probe is two points behind asking the model,** which is too little for a firm
# verdict. Where one feature stands out, the probe tends to be accurate.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first

# %% tags=["needs", "hide-input"]
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probebook.book import plots
from probebook.book.display import say, show, table, verdicts
from probebook.book.needs import Needs
from probebook.book.plots import curves
from probebook.book.report import note_on_unifiedqa
from probebook.evaluation import intervals, scoring
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import RuleResult, lowest_eigenvalues, train_lambda_rules
from probebook.probes.search import AUTO

needs = Needs(models, datasets, layer, extraction, normalise)

# %% [markdown]
# ## Is the probe better than asking?
#
# The **zero-shot** answer is the one to which the model gives the higher probability. Models often
# favour one answer word whatever the question. The **calibrated** answer removes that bias, by
# putting the threshold at the median over the training pairs. Normalising does the same for a probe,
# so that is the fair rival. The probe, "MD, auto", is `pb.MD("auto")` with its sign from the training
# labels. Its **lead** is its accuracy less that of the calibrated answers.


# %% tags=["hide-input"]
def can_be_asked(one: RuleResult) -> bool:
    asked = one.cell.model_answers(calibrated=False) >= 0
    return one.cell.part == "decoder" and bool((asked & (one.cell.y >= 0)).any())


def zero_shot(rule_results: Sequence[RuleResult]) -> pd.DataFrame:
    """Accuracies on the test pairs, or on the training pairs that an encoder-decoder was asked."""
    rows = []
    for one in filter(can_be_asked, rule_results):
        cell = one.cell
        bare, calibrated = (cell.model_answers(calibrated=flag) for flag in (False, True))
        asked = (bare >= 0) & (cell.y >= 0)
        split = "test" if (asked & cell.test).any() else "training"
        asked &= cell.test if split == "test" else cell.train
        probe = cell.displacements @ scoring.oriented(cell, one.trained[AUTO])[0] > 0
        right = [(answers == cell.y)[asked].astype(float) for answers in (bare, calibrated, probe)]
        lead = intervals.mean(right[2] - right[1])
        names = (
            cell.model_title.removesuffix(" decoder"),
            cell.data_title,
            f"{asked.sum()}\n{split}",
        )
        rows.append((*names, *(values.mean() for values in right), *lead))
    columns = ["model", "dataset", "pairs", "zero-shot", "calibrated", "MD, auto", "its lead"]
    return pd.DataFrame(rows, columns=[*columns, "low", "high"])


# %% tags=["hide-input"]
rule_results = train_lambda_rules(needs.cells())
asked = zero_shot(rule_results)

# %% tags=["hide-input"]
if len(asked):
    table(
        "zero-shot",
        asked,
        "Accuracy, and the probe's lead over the calibrated answers with its paired 95% interval. An "
        "encoder-decoder needs a second pass to answer, so it is asked only some training pairs."
        + note_on_unifiedqa([one.cell for one in rule_results]),
    )
else:
    say("This check needs labels and the model's own answers, and this run lacks one or the other.")


# %% tags=["summary", "hide-input"]
def judge(rule_results: Sequence[RuleResult], asked: pd.DataFrame) -> Claim:
    cells = [one.cell for one in rule_results]
    return Claim.over_cells(
        "A label-free probe beats asking the model",
        "",
        "MD's accuracy less that of the model's calibrated answers, in the mean over cells,",
        "above",
        0,
        cells,
        asked["its lead"],
        control=(
            "Accuracy gained over the uncalibrated answers",
            np.mean(asked["MD, auto"] - asked["zero-shot"]),
        ),
        why_no_verdict=scoring.why_no_verdict(cells, [one.trained[AUTO] for one in rule_results]),
        headline=True,
        quantity="accuracy gained",
        shown_in="zero-shot",
    )


if len(asked):
    verdicts("checks", [judge(list(filter(can_be_asked, rule_results)), asked)])

# %% [markdown] tags=["published"]
# In no cell is the probe clearly ahead of the calibrated answers, and in two it is behind. It is
# normalised as in the paper, and so on AG News it is held back by [the answer word](answer_word.ipynb).

# %% [markdown]
# ## Is there one feature?
#
# MD's loss rewards a direction along which the two halves of a pair differ, and penalises one along
# which they move together. Its weight $\lambda$, between 0 and 1, trades the two, and here we weigh
# them alike: $\lambda = \frac12$. The loss's lowest **eigenvalues** are then the losses of the best
# direction, of the best one at right angles to that, and so on. We call their list the **spectrum**,
# and give each as a share of the first.
#
# A steep drop after the first means that one feature stands out. A flat spectrum means that the
# probe had several to choose from. **Flatness** is the second one's share. This check needs no labels.

# %% tags=["hide-input"]
shares = lowest_eigenvalues(rule_results).rename(
    columns={"share": "share of the lowest eigenvalue"}
)
show(
    "spectra",
    shares,
    curves(shares, "rank", "share of the lowest eigenvalue", "dataset", split=["model"], log=False),
    caption="The lowest eigenvalues of the MD loss at λ = ½, on the training pairs. The lower the "
    "second point, the more clearly one feature stands out.",
    alt="The eight lowest eigenvalues, as shares of the lowest, for each model and data set.",
)


# %% tags=["hide-input"]
def second_eigenvalues(rule_results: Sequence[RuleResult]) -> pd.DataFrame:
    """The second eigenvalue as a share of the first, beside MD's test accuracy."""
    frame = (
        lowest_eigenvalues(rule_results)
        .query("rank == 2")
        .drop(columns="rank")
        .rename(columns={"share": "flatness"})
    )
    accuracy = [np.nan] * len(rule_results)
    if all(one.cell.labelled for one in rule_results):
        accuracy = [one.resampled_accuracy("λ = ½")[0] for one in rule_results]
    return frame.assign(accuracy=accuracy).dropna(axis=1)


@plots.styled()
def flatness_scatter(frame: pd.DataFrame) -> Figure:
    figure, (panel,) = plots.panels(height=3.6)
    for k, (model, cells) in enumerate(frame.groupby("model", sort=False)):
        colour, marker = (
            plots.COLOURS[k % len(plots.COLOURS)],
            plots.MARKERS[k % len(plots.MARKERS)],
        )
        panel.scatter(cells["flatness"], cells["accuracy"], 40, colour, marker=marker, label=model)
    panel.set(xlabel="flatness: second eigenvalue, as a share of the first", ylabel="test accuracy")
    plots.legend(figure, 2)
    return figure


flatness = second_eigenvalues(rule_results)
if len(flatness) >= 5 and "accuracy" in flatness:
    rho = flatness["flatness"].corr(flatness["accuracy"], method="spearman")
    show(
        "flatness",
        flatness,
        flatness_scatter(flatness),
        caption="Does a flat spectrum go with a poor probe? Each point is a cell, with MD at λ = ½ and "
        f"whichever sign scores better. Spearman's rank correlation is {rho:.2f}.".replace(
            "-", "−"
        ),
        alt="A scatter plot of test accuracy against the flatness of the spectrum.",
    )
else:
    table("flatness", flatness, "Flatness is near 0 for one clear feature, and near 1 for several.")

# %% [markdown] tags=["published"]
# Mostly it does. Every cell with a flatness under 0.3 has an accuracy of 0.75 or more, and only one
# of the others does.

# %% [markdown]
# ## Limits
#
# A clear feature [can be the wrong one](distractors.ipynb), so the spectrum can warn but cannot
# reassure. The probe reads its sign from labels here, and the zero-shot answers do not. Answers of
# unequal length are compared by their total log-probability.
#
# **Try it.** Set `models` and `datasets` to your own.
