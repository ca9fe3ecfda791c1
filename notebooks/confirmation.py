# %% [markdown]
# # Does it hold on another model?
#
# We chose what to measure, and remedies such as [the automatic λ](no_labels.ipynb), after seeing
# results on the very states that judge them. That flatters them, and no interval allows for it. So do
# the main findings on CCS and MD recur on a language model that played no part in those choices?

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** in part. MD-CCS again finds CCS's direction, and the answer word again
# > hides the truth from CCS. But here plain PCA comes close to that direction too, and **MD's lead over
# > CCS all but vanishes.** A probe does no better than asking this model in its chat format.

# %% tags=["parameters"]
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd

import probebook as pb
from probebook import recorded
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show, table
from probebook_app.chapter.needs import Needs

needs = Needs(
    larger=[one.file_name for one in (*recorded.CONFIRMATION, *recorded.CONFIRMATION_CHAT)]
)

# %% tags=["hide-input"]
_ = needs.larger_paths()  # If one is missing, the chapter is left out.

# %% [markdown]
# ## The same measurements, twice
#
# A **cell** is one model's states on one data set, and the first run is the twenty cells of
# [the comparison](comparison.ipynb). The second model is SmolLM2-360M-Instruct, a small chat model of
# another family. We read it at layer 21 of 32, which we fixed beforehand. It has five cells: a new draw
# of pairs from each of the same data sets.

# %%
runs = {"first run": pb.load_cells(), "second model": pb.load_cells("SmolLM2-360M-Instruct")}
auto = {"MD, auto": pb.MD("auto")}


def train_ccs(cells: list[pb.Cell]) -> pd.DataFrame:
    seeds = range(seed, seed + 3)
    return pb.compare_cells(cells, {"CCS": pb.CCS()}, epochs=epochs, seed=seeds, arrays=True)


def over_cells(values: pd.Series) -> pb.intervals.Estimate:
    """Average values that are indexed by model and data set, as `pb.mean_over_cells` does."""
    return pb.intervals.over_grid(values.unstack().to_numpy(float))


# %% [markdown]
# We measure each method's cosine to twenty CCS probes, and MD's lead in test accuracy over CCS's mean of
# three seeds. "MD, auto" [chooses its λ without labels](no_labels.ipynb). On AG News we also measure
# what CCS gains once [the answer word](answer_word.ipynb) is removed. The paper's MA and SMR are left
# out to save time, since their searches are the slowest. Add them to `names` to see them.

# %%
names = ["CCS", "MD-CCS", "PCA"]
cosines, gains, autos = {}, {}, {}
for run, cells in runs.items():
    found = pb.compare_cells(cells, [*names, "MD-Acc"], cosine=True, epochs=epochs, seed=seed)
    cosine = found.pivot_table("cosine", ["model", "data"], "method")
    for method in names:
        cosines[run, method] = over_cells(cosine[method])

    ccs, autos[run] = train_ccs(cells), pb.compare_cells(cells, auto, seed=seed, arrays=True)
    scores = pd.concat([found[found["method"] == "MD-Acc"], autos[run], ccs])
    accuracy = scores.pivot_table("accuracy", ["model", "data"], "method")  # Averages the seeds.
    for method in ("MD-Acc", "MD, auto"):
        gains[run, method] = over_cells(accuracy[method] - accuracy["CCS"])

    cured = train_ccs([cell.normalised_by("answer") for cell in cells if cell.data == "ag_news"])
    news = pd.concat([ccs[ccs["data"] == "ag_news"], cured.assign(method="cured")])
    gain = pb.mean_over_cells(news, against="CCS", over="rows").loc["cured"]
    gains[run, "CCS, no answer word"] = pb.intervals.Estimate(*gain[["lead", "low", "high"]])

# %% tags=["hide-input"]
measures = {"cosine to CCS": cosines, "lead in test accuracy over CCS": gains}
both = pd.DataFrame(
    [
        (name, *key, *estimate)
        for name, found in measures.items()
        for key, estimate in found.items()
    ],
    columns=["measure", "run", "method", "value", "low", "high"],
)
show(
    "confirmed",
    both,
    plots.dot_plot(both, "value", "method", by="run", split="measure", level=0, share=""),
    caption="The first run's twenty cells beside SmolLM2-360M-Instruct's five. The 95% intervals "
    "are over cells, but the last row's is over AG News's test pairs and CCS's seeds. The first row "
    "is one CCS probe's cosine to the twenty others.",
    alt="Two dot plots with intervals, each for the first run and the second model: three methods' "
    "cosine to CCS, and three leads in accuracy over CCS.",
)

# %% tags=["hide-input"]
finding(
    "confirmed-direction",
    "On the second model, MD-CCS's cosine to CCS is {md.value:.2f}, and another CCS probe's is "
    "{ccs.value:.2f}. PCA's is **{pca.value:.2f}**, where it was {first_pca.value:.2f} in the first "
    "run. Removing the answer word changes CCS's accuracy on AG News by {word:.2f}.",
    ccs=cosines["second model", "CCS"],
    md=cosines["second model", "MD-CCS"],
    pca=cosines["second model", "PCA"],
    first_pca=cosines["first run", "PCA"],
    word=gains["second model", "CCS, no answer word"],
)

# %% [markdown] tags=["published"]
# > **In the published run:** on the first models PCA got about half as close to CCS as CCS itself does.
# > Here it gets most of the way. So "the other losses do not find CCS's direction" did not recur.

# %% [markdown]
# ## The probe against asking the model
#
# One can also ask a model which answer it finds likelier, with the threshold at the median of the
# training pairs. Does MD with automatic $\lambda$ do better, and do the model's answers give it
# [the right sign](no_labels.ipynb)?
#
# The second model was tuned on chats, and its recording is of plain text. After seeing the results,
# we asked it again through its chat template, on 50 training and 100 test pairs of each data set. We
# score both ways of asking on those pairs, against the same probe.


# %%
def against_asking(run: str, cell: pb.Cell, log_p: np.ndarray) -> dict[str, float | str]:
    """`log_p` holds the two answers' log-probabilities for each pair, or NaN if it was not asked."""
    preference = log_p[:, 1] - log_p[:, 0]
    asked = np.isfinite(preference)
    answers = preference > np.median(preference[asked & cell.train])
    probe = autos[run].set_index("cell")["answers"][cell.title].ravel()
    scored = asked & cell.test if (asked & cell.test).any() else asked
    agreement = np.mean((probe == answers)[asked & cell.train])
    return {
        "model": cell.model,
        "data": cell.data_title,
        "on the answers": np.median(np.exp(log_p[scored]).sum(1)),
        "asking": np.mean((answers == cell.y)[scored]),
        "probe": np.mean((probe == cell.y)[scored]),
        "right sign": (agreement - 0.5) * (np.mean((probe == cell.y)[cell.test]) - 0.5) > 0,
    }


# %%
rows = {"first run": [], "plain text": [], "chat (afterwards)": []}
for cell in runs["first run"]:
    if cell.part == "decoder":
        rows["first run"].append(
            against_asking("first run", cell, cell.activations.zero_shot[:, 0])
        )

chats = pb.load_cells(datasets=[one.path for one in recorded.CONFIRMATION_CHAT])
for cell, chat in zip(runs["second model"], chats, strict=True):
    again = np.isin(cell.activations.rows, chat.activations.rows)
    plain, in_chat = np.full((2, len(again), 2), np.nan)
    plain[again] = cell.activations.zero_shot[again, 0]
    in_chat[again] = chat.activations.zero_shot[:, 0]
    rows["plain text"].append(against_asking("second model", cell, plain))
    rows["chat (afterwards)"].append(against_asking("second model", cell, in_chat))

asking = {way: pd.DataFrame(found).set_index(["model", "data"]) for way, found in rows.items()}
leads = {way: over_cells(one["probe"] - one["asking"]) for way, one in asking.items()}

# %% tags=["hide-input"]
second = pd.concat(asking, names=["asked in"]).drop("first run").droplevel("model").reset_index()
table(
    "confirmed-asking",
    second,
    "SmolLM2-360M-Instruct, on the same 100 test pairs of each data set: the median probability "
    "that it puts on the two answers together, the accuracy of asking it, and the probe's. The "
    "probe's accuracy takes its sign from the training labels.",
)

# %% tags=["hide-input"]
finding(
    "confirmed-asking",
    "The probe's lead over asking the second model is {plain:.2f} in plain text. Through the chat "
    "template it is **{chat:.2f}**. In the first run's decoders it was {first:.2f}, though "
    "flan-t5-base was asked only on training pairs. The sign is right in {plain_signs} of {cells} "
    "cells in plain text, and in {chat_signs} as a chat. In the first run it was right in "
    "{first_signs} of {first_cells}.",
    plain=leads["plain text"],
    chat=leads["chat (afterwards)"],
    plain_signs=asking["plain text"]["right sign"].sum(),
    chat_signs=asking["chat (afterwards)"]["right sign"].sum(),
    cells=len(chats),
    first=leads["first run"],
    first_signs=asking["first run"]["right sign"].sum(),
    first_cells=len(asking["first run"]),
)

# %% [markdown] tags=["published"]
# > **In the published run:** in plain text the model puts almost no probability on either answer, so
# > the probe's lead there says little about what the model can tell us. Asked as a chat, it does as well
# > as the probe on average. Even then it seldom gives our answer words for the reviews, and almost never
# > for AG News, so a better prompt might do better still. With so few training pairs, the threshold and
# > the sign are noisy.

# %% [markdown]
# ## Limits
#
# This is one more language model, with the same data sets and templates. Its intervals speak of other
# data sets, and not of other models. This page does not test the chapters on images or on negation.
# And the new pairs were drawn from the same pools of rows as the first:

# %%
first_rows = {cell.data: cell.activations.rows for cell in runs["first run"]}
seen = [np.isin(cell.activations.rows, first_rows[cell.data]) for cell in runs["second model"]]

# %% tags=["hide-input"]
finding(
    "confirmed-overlap",
    "Of the second model's rows, **{share:.0%}** were also in the first run.",
    share=np.mean(seen),
)

# %% [markdown] tags=["published"]
# > **In the published run:** the check is also only partly blind. Two of the five recordings existed
# > before we had fixed what to test. We tested more of the book's findings on this model than this page
# > shows: no firm verdict was reversed, but five cells left most of them undecided. The measurements on
# > this page, and the interval over cells, were chosen with both runs known.

# %% tags=["summary", "hide-input"]
finding(
    "confirmed-lead",
    "MD-Acc's lead in accuracy over CCS is {first.value:.3f} in the first run, and **{second:.3f}** "
    "on the second model. With λ chosen without labels, it goes from {first_auto.value:.3f} to "
    "{second_auto.value:.3f}.",
    first=gains["first run", "MD-Acc"],
    second=gains["second model", "MD-Acc"],
    first_auto=gains["first run", "MD, auto"],
    second_auto=gains["second model", "MD, auto"],
)

# %% [markdown]
# **Try it.** Replace `pb.MD("auto")` with `pb.DisplacementPCA()`, to see how much of its leads plain
# PCA already has.
