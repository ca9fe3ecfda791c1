# %% [markdown]
# # Two checks
#
# Before relying on a label-free probe, ask two things. Does it do any better than simply asking the
# model? And did it find one clear feature, or pick among several?

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first

# %% tags=["needs", "hide-input"]
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.stats
import seaborn

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, say, show, table
from probebook_app.chapter.needs import Needs
from probebook_app.probing.report import note_on_unifiedqa

needs = Needs(models, datasets, layer, extraction, normalise)

# %% [markdown]
# ## Is the probe better than asking?
#
# The probe is MD, which [needs no labels](no_labels.ipynb) but to know which end of its direction is
# "true". We fit it in each **cell**, which is one model's states on one data set.

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
probe = {"MD, auto": pb.MD("auto")}
fits = pb.compare_cells(cells, probe, arrays=True)

# %% [markdown]
# The model's **own answer** is the half of a pair that it finds the likelier. Models often favour one
# answer word whatever the question. The **calibrated** answer removes that bias, by putting the
# threshold at the median of the training pairs. Normalising does the same for a probe, so that is the
# fair rival. The probe's **lead** is its accuracy less the calibrated answers', on the same pairs.


# %%
def against_asking(cells: list[pb.Cell], fits: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for cell, answers in zip(cells, fits["answers"], strict=True):
        calibrated = cell.model_answers(calibrated=True)
        known = (calibrated >= 0) & (cell.y >= 0)
        if cell.part == "decoder" and cell.labelled and known.any():
            # An encoder-decoder needs a second pass to answer, so it was asked only training pairs.
            split = "test" if (known & cell.test).any() else "training"
            pairs = known & (cell.test if split == "test" else cell.train)
            asking = (calibrated == cell.y)[pairs]
            probing = (answers[0] == cell.y[:, None]).mean(1)[pairs]
            names = (cell.model_title, cell.data_title, f"{pairs.sum()} {split}")
            lead = pb.intervals.mean(probing - asking)
            rows.append((*names, asking.mean(), probing.mean(), *lead))
    columns = ["model", "data", "pairs", "asking", "MD", "lead", "low", "high"]
    return pd.DataFrame(rows, columns=columns)


asked = against_asking(cells, fits)

# %% tags=["hide-input"]
if len(asked):
    caption = (
        "The accuracy of the calibrated answers and of MD, and MD's lead with its 95% interval."
    )
    table("zero-shot", asked, " ".join([caption, *note_on_unifiedqa(cells)]))
else:
    say("This check needs labels and the model's own answers, and this run lacks one or the other.")

# %% [markdown] tags=["published"]
# > **In the published run:** normalised as in the paper, the probe is clearly ahead in no cell.

# %% [markdown]
# ### With more than two answers
#
# There a probe can read [the answer word](answer_word.ipynb) in place of the truth. **Centring by
# answer** cures that with no labels, by subtracting each word's mean state. The model may favour some
# words too. So, to be fair, we also subtract each word's mean from its log-probabilities.


# %%
def without_the_words(cell: pb.Cell) -> pb.Cell:
    """Centre both the states and the model's log-probabilities by answer."""
    log_p = cell.activations.zero_shot.transpose(0, 2, 1).copy()  # (pairs, 2, templates)
    for word in np.unique(cell.answer_order):
        ends_in_it = cell.answer_order == word
        known = ends_in_it & cell.train[:, None] & np.isfinite(log_p).all(2)
        log_p[ends_in_it] -= log_p[known].mean(0) if known.any() else np.nanmean(log_p[cell.train])
    activations = replace(cell.activations, zero_shot=log_p.transpose(0, 2, 1))
    return replace(cell.normalised_by("answer"), activations=activations)


was_asked = set(zip(asked["model"], asked["data"], strict=True))
centred = [
    without_the_words(cell)
    for cell in cells
    if cell.mixes_answers and (cell.model_title, cell.data_title) in was_asked
]
if centred:
    asked_centred = against_asking(centred, pb.compare_cells(centred, probe, arrays=True))

# %% tags=["hide-input"]
if centred:
    table("zero-shot-centred", asked_centred, "The same, with both sides centred by answer.")
else:
    say("No model was asked a question with more than two answers.")

# %% [markdown] tags=["published"]
# > **In the published run:** centring does little for asking. For the probe it does a great deal in
# > one cell: GPT-Neo's states hold a news item's topic, though its answers are near chance. We had seen
# > [what centring does there](answer_word.ipynb) before we made this comparison. And there the
# > probe [needs labels for its sign](no_labels.ipynb).

# %% [markdown]
# ## Is there one feature?
#
# MD looks for a direction along which the two halves of a pair move oppositely, so that their
# covariance is negative. Take the most negative covariance along any direction, and then the most
# negative at right angles to that. (They are the lowest two eigenvalues of the matrix below.)
# **Flatness** is the second as a share of the first. Near 0, one feature stands out. Near 1, the probe
# had several to choose from. This check needs no labels.


# %%
def flatness(cell: pb.Cell) -> float:
    halves = cell.normalisation(cell.X_train)
    negative, positive = (halves[:, :, side].reshape(-1, halves.shape[-1]) for side in (0, 1))
    covariance = negative.T @ positive / len(negative)
    first, *others = scipy.linalg.eigvalsh(covariance + covariance.T)
    if first > -1e-9:  # In no direction do the halves move oppositely.
        return np.nan
    return min([*others, 0]) / first


spectra = pd.DataFrame(
    {
        "model": [cell.model_title for cell in cells],
        "data": [cell.data_title for cell in cells],
        "flatness": [abs(flatness(cell)) for cell in cells],
        "accuracy": fits["signed accuracy"],
    }
)
both = spectra.dropna()

# %% tags=["hide-input"]
if len(both) >= 5:
    with plots.styled():
        figure, (panel,) = plots.panels(height=3.6)
        seaborn.scatterplot(
            both, x="flatness", y="accuracy", hue="model", style="model", s=55, ax=panel
        )
        for level in {cell.chance for cell in cells if cell.labelled}:
            panel.axhline(level, color=plots.GREY, linestyle=":", label="chance")
        panel.set(xlim=(-0.03, 1.03), ylim=(min(0.4, both["accuracy"].min() - 0.03), 1.03))
        panel.set(xlabel="flatness, on the training pairs", ylabel="MD's test accuracy")
        panel.get_legend().remove()
        plots.legend(figure, 3)
    show(
        "flatness",
        both,
        figure,
        caption="Flatness against the accuracy of MD. Each point is one model on one data set.",
        alt="A scatter plot of MD's test accuracy against flatness.",
    )
else:
    caption = (
        "Flatness on the training pairs: near 0 for one clear feature, and near 1 for several. It is "
        "blank if the halves move oppositely in no direction."
    )
    table("flatness", spectra if len(both) else spectra.drop(columns="accuracy"), caption)

# %% [markdown]
# With several cells, we average the lead over them, and correlate flatness with accuracy.


# %%
def mean_lead(asked: pd.DataFrame) -> pd.Series:
    """Give the lead with an interval over the cells or, if there is only one, over its pairs."""
    if len(asked) == 1:
        return asked.iloc[0]
    return pb.mean_over_cells(asked.assign(method="MD"), column="lead").loc["MD"]


can_correlate = len(both) >= 10 and both["accuracy"].nunique() >= 5
if can_correlate:
    ranks = scipy.stats.rankdata(both[["flatness", "accuracy"]], axis=0)
    correlation = pb.intervals.bootstrap(lambda a, b: np.corrcoef(a, b)[0, 1], *ranks.T)

# %% tags=["summary", "hide-input"]
if len(asked):
    finding(
        "asking",
        "**The probe's lead over asking the model is {lead:.3f} in accuracy,** {scope}.",
        lead=mean_lead(asked),
        scope=f"in the mean over {len(asked)} cases" if len(asked) > 1 else "on the same pairs",
    )
if centred:
    cured = pd.concat([asked, asked_centred]).drop_duplicates(["model", "data"], keep="last")
    finding(
        "asking-centred",
        "With the answer word taken out of both, the lead is {lead:.3f}.",
        lead=mean_lead(cured),
    )
if can_correlate:
    finding(
        "flatness",
        "Flatness, which is low where one feature stands out, has a rank correlation of "
        "{correlation:.2f} with the probe's accuracy.",
        correlation=correlation,
    )
elif spectra["flatness"].notna().any():
    finding(
        "flatness",
        "The second clearest feature is {flatness:.2f} times as strong as the clearest{scope}.",
        flatness=spectra["flatness"].median(),
        scope=", in the median case" if len(cells) > 1 else "",
    )

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** the probe is no better than asking, with one exception. Once the answer
# > word is taken out, it is far ahead for GPT-Neo on AG News. Where one feature stands out, the probe
# > tends to be accurate.

# %% [markdown]
# ## Limits
#
# A clear feature [can be the wrong one](distractors.ipynb), so flatness can warn but cannot
# reassure. The correlation's interval takes the cells to be independent, though they share models and
# data, so it is too narrow. The probe takes its sign from labels, and the model's answers do not.
#
# **Try it.** Put `pb.DisplacementPCA()` in place of `pb.MD("auto")`. Does asking look better still?
