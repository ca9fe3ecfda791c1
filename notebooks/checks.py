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
import numpy as np
import pandas as pd
import scipy.linalg
import scipy.stats
import seaborn

import probebook as pb
from probebook.evaluation import intervals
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
fits = pb.compare_cells(cells, {"MD": pb.MD("auto")}, arrays=True)

# %% [markdown]
# The model's **own answer** is the half of a pair that it finds the likelier. Models often favour one
# answer word whatever the question. The **calibrated** answer removes that bias, by putting the
# threshold at the median of the training pairs. Normalising does the same for a probe, so that is the
# fair rival. The probe's **lead** is its accuracy less the calibrated answers', on the same pairs.

# %%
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
        rows.append((*names, asking.mean(), probing.mean(), *intervals.mean(probing - asking)))
columns = ["model", "data", "pairs", "asking", "MD", "lead", "low", "high"]
asked = pd.DataFrame(rows, columns=columns)

# %% tags=["hide-input"]
if len(asked):
    caption = (
        "The accuracy of the calibrated answers and of MD, and MD's lead with its 95% interval."
    )
    table("zero-shot", asked, " ".join([caption, *note_on_unifiedqa(cells)]))
else:
    say("This check needs labels and the model's own answers, and this run lacks one or the other.")

# %% [markdown] tags=["published"]
# In no cell is the probe clearly ahead. It is normalised as in the paper, so on AG News it is held
# back by [the answer word](answer_word.ipynb).

# %% [markdown]
# ## Is there one feature?
#
# MD looks for a direction along which the two halves of a pair move oppositely. So take the
# covariance between the normalised halves, and make it symmetric. Its lowest eigenvalue measures
# the best such direction, and the next one the best direction at right angles to that. **Flatness**
# is the second as a share of the first. Near 0, one feature stands out. Near 1, the probe had several
# to choose from. This check needs no labels.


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
if len(asked) > 1:
    lead = pb.mean_over_cells(asked.assign(method="MD"), column="lead").loc["MD"]
elif len(asked) == 1:
    lead = asked.iloc[0]

can_correlate = len(both) >= 10 and both["accuracy"].nunique() >= 5
if can_correlate:
    ranks = scipy.stats.rankdata(both[["flatness", "accuracy"]], axis=0)
    correlation = intervals.bootstrap(lambda a, b: np.corrcoef(a, b)[0, 1], *ranks.T)

# %% tags=["summary", "hide-input"]
if len(asked):
    finding(
        "asking",
        "**The probe's lead over asking the model is {lead:.3f} in accuracy,** {scope}.",
        lead=lead,
        scope=f"in the mean over {len(asked)} cases" if len(asked) > 1 else "on the same pairs",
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
# So on our models the probe is no better than asking. Where one feature stands out, it tends to be
# accurate.

# %% [markdown]
# ## Limits
#
# A clear feature [can be the wrong one](distractors.ipynb), so flatness can warn but cannot
# reassure. The correlation's interval takes the cells to be independent, though they share models and
# data, so it is too narrow. The probe takes its sign from labels, and the model's answers do not.
#
# **Try it.** Put `pb.DisplacementPCA()` in place of `pb.MD("auto")`. Does asking look better still?
