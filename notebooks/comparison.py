# %% [markdown]
# # Eight methods compared
#
# Does [the MD loss](md_loss.ipynb) find the same direction as [CCS](contrast_pairs.ipynb), and can
# it find a better one? {cite:t}`fry2023` answer yes to both, with two settings of MD's weight
# $\lambda$. We repeat their main experiment, and add the uncertainty that their tables leave out.

# %% [markdown] tags=["published", "summary"]
# **We see both results, each with a limit.** Tuned to resemble CCS (MD-CCS), MD finds nearly its
# direction. That is with one template, or wording, for each data set. [With ten](templates.ipynb),
# runs of CCS are much closer to each other than to MD. Tuned on the training labels (MD-Acc), MD is
# more accurate than CCS, but a few models and data sets supply most of that lead.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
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
import math

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import probebook as pb
from probebook.evaluation import intervals
from probebook_app.chapter import paper, plots, tables
from probebook_app.chapter.display import card, finding, paper_table, show
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction, normalise, methods)

# %% [markdown]
# ## The methods
#
# Each method finds a unit direction $\theta$. It answers a question by the sign of $\theta^\top u$,
# where the displacement $u$ is the difference between the pair's two normalised states.
#
# | Method | Its direction | Reads labels |
# |---|---|---|
# | CCS | minimises the CCS loss | no |
# | MD-CCS | minimises the MD loss, at the $\lambda$ that makes it most like CCS | no |
# | MD-Acc | minimises the MD loss, at the $\lambda$ with the best training accuracy | for $\lambda$ |
# | MA, SMR | minimises a loss below, with $\lambda$ chosen as for MD-Acc | for $\lambda$ |
# | PCA | is the first principal component of the displacements | no |
# | Random | is drawn at random; we average the results of ten | no |
# | Supervised | is that of CCS's probe, trained on the labels | yes |
#
# The **mean absolute** (MA) and **square mean root** (SMR) losses want $s = \lvert\theta^\top u\rvert$
# to be large, and to have a small standard deviation over the training pairs. We follow the authors'
# code, from which [their text differs](differences.ipynb):
#
# $$
# \begin{aligned}
# L_\text{MA} &= \lambda \operatorname{std}(s) - (1 - \lambda) \operatorname{mean}(s) \\
# L_\text{SMR} &= \lambda \operatorname{std}(s) - (1 - \lambda) \operatorname{mean}(\sqrt s)^2
# \end{aligned}
# $$
#
# One call trains them all in every cell, which is one model's states on one data set. No search for
# $\lambda$ sees a test pair. [A method of your own](../book/manual/own-method.md) can join them.

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
labelled = all(cell.labelled for cell in cells)

names = ["CCS", "MD-CCS", "MD-Acc", "MA", "SMR", "PCA", "Random", "Supervised"]
if not labelled:
    names = ["CCS", "MD-CCS", "PCA", "Random"]
probes = {name: name for name in names} | needs.methods
options = {"lambda_scale": lambda_scale, "smr_mean": smr_mean, "md_solver": md_solver}
options |= {"epochs": epochs, "seed": seed}
results = pb.compare_cells(cells, probes, cosine=True, arrays=True, **options)

# %% [markdown] tags=["published"]
# The five data sets ask whether a review is favourable (IMDB and Amazon), a yes-or-no question
# about a passage (BoolQ), which of two topics a news item has (AG News), and whether one sentence
# follows from another (RTE). Our flan-t5-base and DeBERTa stand in for the paper's larger UnifiedQA
# and DeBERTa, so compare patterns with the paper's, and not values. [An appendix](tables.ipynb) has
# every cell.

# %% [markdown]
# ## Does MD find CCS's direction?
#
# The paper takes the cosine between a method's direction and each of twenty runs of CCS, ignores
# its sign, and averages. The same direction gives 1, and an unrelated one nearly 0.


# %% tags=["hide-input"]
@plots.styled()
def dots(table: pd.DataFrame, label: str, chance: bool = False) -> Figure:
    """Draw a panel for each model of Table 1 or 2, with a dot for each method."""
    groups = table[table["row"] != "Average"].groupby("row", sort=False)
    columns = min(groups.ngroups, 2)
    rows = math.ceil(groups.ngroups / columns)
    figure, axes = plots.panels(columns, rows, height=0.8 + 2.0 * rows, sharex=True, sharey=True)
    for panel, (model, row) in zip(axes, groups, strict=False):
        y = np.arange(len(row))
        if row["paper"].notna().any():
            panel.plot(row["paper"], y, "s", c=plots.GREY, fillstyle="none", label="the paper's")
        panel.plot(row["ours"], y, "o", color=plots.BLUE, label="ours")
        if chance:
            plots.mark_chance(panel, cells)
        panel.set_title(str(model))
        plots.rows_axis(panel, list(row["method"]))
    for panel in axes[groups.ngroups :]:
        panel.set_visible(False)
    figure.supxlabel(label, fontsize=10.5)
    plots.legend(figure)
    return figure


table_2 = tables.summary_table(results, cells, "cosine")
show(
    "cosines",
    table_2.frame.drop(columns="best"),
    dots(table_2.frame, "mean cosine to 20 CCS probes"),
    caption="The further right, the closer a method's direction is to CCS's. Directions come from "
    "the training pairs, and each panel is one model's mean over the data sets.",
    alt="A dot plot for each model, of each method's mean cosine to CCS.",
)

# %% tags=["hide-input"]
paper_table(table_2)

# %% [markdown]
# Runs of CCS disagree with each other, so no direction can score 1. The most to hope for, the
# **ceiling**, is the cosine of the runs' **consensus**: the direction closest to them all. (CCS's
# own entry is just one more run.) To measure it we train ten fresh runs, which the search for
# $\lambda$ has not seen, and compare each with the consensus of the other nine. A method's cosine
# to these runs will differ a little from the table's.


# %%
def ccs_runs(cell: pb.Cell, count: int = 10) -> np.ndarray:
    """Train CCS from `count` random starts at once, and return every run's direction."""
    phi = torch.tensor(cell.normalisation(cell.X_train), dtype=torch.float32).flatten(0, 1)
    start = torch.randn(count, phi.shape[-1], generator=torch.Generator().manual_seed(seed))
    theta = torch.nn.functional.normalize(start).requires_grad_()
    bias = torch.zeros(count, 1, requires_grad=True)
    halves = torch.cat(phi.unbind(1)).T.contiguous()
    optimiser = torch.optim.AdamW([theta, bias], lr=0.01, fused=True)
    for _ in range(epochs):
        negative, positive = torch.sigmoid(theta @ halves + bias).chunk(2, dim=1)
        loss = (1 - negative - positive) ** 2 + torch.minimum(negative, positive) ** 2
        optimiser.zero_grad()
        loss.mean(1).sum().backward()
        optimiser.step()
    return torch.nn.functional.normalize(theta).detach().numpy()


# %%
def cosines_to_consensus(runs: np.ndarray) -> list[float]:
    """Return each run's cosine to the first singular vector of the other runs."""
    cosines = []
    for k, run in enumerate(runs):
        consensus = np.linalg.svd(np.delete(runs, k, axis=0), full_matrices=False).Vh[0]
        cosines.append(abs(run @ consensus))
    return cosines


runs = [ccs_runs(cell) for cell in cells]
ceiling = np.array([cosines_to_consensus(of_cell) for of_cell in runs])  # (cells, runs)

# %% [markdown]
# By default we solve MD exactly, where the paper trains it by gradient descent. We try that too,
# with a shorter search than the paper's: four high values of $\lambda$, and one start at each.
# `pb.MD` takes $\lambda$ as in equation 6; on [the authors' scale](differences.ipynb) these run
# from 0.90 to 0.98.

# %%
descents = {
    f"λ = {lam}": pb.MD(lam, solver="gradient", restarts=1) for lam in (0.7, 0.8, 0.87, 0.93)
}
searched = pb.compare_cells(cells, descents, cosine=True, arrays=True, **options)
by_gradient = searched.loc[searched.groupby("cell", sort=False)["cosine"].idxmax()]


def cosines_to_runs(rows: pd.DataFrame) -> np.ndarray:
    """Return one method's cosine to each fresh run, as (cells, runs)."""
    both = zip(rows["directions"], runs, strict=True)
    return np.array([abs(directions @ of_cell.T).mean(0) for directions, of_cell in both])


def share_of_ceiling(cosines: np.ndarray) -> intervals.Estimate:
    """Divide a mean cosine by the ceiling, and resample the runs for an interval."""
    return intervals.bootstrap(lambda a, b: a.mean() / b.mean(), cosines.T, ceiling.T)


md, pca, random = (
    cosines_to_runs(results[results["method"] == name]) for name in ("MD-CCS", "PCA", "Random")
)
gradient = cosines_to_runs(by_gradient)
gaps = results[results["method"] == "MD-CCS"].assign(gap=(ceiling - md).mean(1))
gap_over_cells = pb.mean_over_cells(gaps, column="gap").loc["MD-CCS"]

# %% tags=["hide-input"]
finding(
    "md-direction",
    "**MD-CCS has a cosine of {cosine:.2f} to the fresh runs, where the ceiling is {ceiling:.2f}.** "
    "As a share of the ceiling that is {share:.2f}, with a 95% interval over the runs. By gradient "
    "descent, MD's cosine is {gradient:.2f}, a share of {gradient_share:.2f}. PCA, which ignores the "
    "pairs' midpoints, has a share of {pca_share.value:.2f}, and a random direction "
    "{random_share.value:.2f}.",
    cosine=md.mean(),
    ceiling=ceiling.mean(),
    share=share_of_ceiling(md),
    gradient=gradient.mean(),
    gradient_share=share_of_ceiling(gradient),
    pca_share=share_of_ceiling(pca),
    random_share=share_of_ceiling(random),
)
card(
    "md-finds-ccs",
    "MD-CCS finds nearly CCS's direction",
    paper="A cosine of 0.63 to CCS, whose own is 0.78.",
    quantity="MD-CCS's cosine to CCS, as a share of the ceiling,",
    ours=share_of_ceiling(md),
    above=0.75,
)
if len(cells) > 1:
    finding(
        "md-direction-elsewhere",
        "Would it hold on other models and data sets? That is a second question, which needs an "
        "interval over cells: one that treats the models and the data sets as samples too. With "
        "that, the ceiling minus MD-CCS's cosine is {gap:.2f}.",
        gap=gap_over_cells,
    )

# %% [markdown] tags=["published"]
# Apart from CCS itself, MD-CCS is the closest method on every model, though it alone is tuned for
# this cosine. With the paper's optimiser we come near the paper's own value.
#
# **This is a result about one template.** We word each data set in one way, and the authors' code
# uses many. [With ten templates](templates.ipynb), runs of CCS agree with each other far more, and
# MD comes no closer to their consensus.

# %% [markdown]
# ## Is MD more accurate than CCS?
#
# The paper scores a probe by $\max(a, 1 - a)$, where $a$ is its test accuracy. That lets the test
# labels choose the sign, so even a random direction scores above one half, and Random is the floor
# to beat. Bold marks the best method apart from Supervised.

# %% tags=["hide-input"]
if labelled:
    table_1 = tables.summary_table(results, cells, "accuracy")
    show(
        "accuracies",
        table_1.frame.drop(columns="best"),
        dots(table_1.frame, "test accuracy", chance=True),
        caption="A method has found something only if it lies right of Random. Each panel is one "
        "model's test accuracy, averaged over the data sets.",
        alt="A dot plot for each model, of each method's mean test accuracy.",
    )

# %% tags=["hide-input"]
if labelled:
    paper_table(table_1)

# %% [markdown]
# The table has one seed of CCS, so to measure MD-Acc's lead over it we train three. In the code,
# `resamples` holds an accuracy, and then its value on 2,000 resamples of the test pairs, which all
# methods share. Each resample also draws three of CCS's seeds, with replacement.

# %%
if labelled:
    seeds = pd.concat(
        pb.compare_cells(cells, {"CCS": pb.CCS()}, epochs=epochs, seed=s, arrays=True)
        for s in range(seed, seed + 3)
    )
    ccs = np.stack(seeds["resamples"].to_list()).reshape(3, len(cells), -1)
    drawn = np.random.default_rng(seed).integers(3, size=ccs.shape)
    drawn[:, :, 0] = np.arange(3)[:, None]  # The estimate itself uses each seed once.
    ccs = np.take_along_axis(ccs, drawn, axis=0).mean(0)

    md_acc = results[results["method"] == "MD-Acc"]
    leads = np.stack(md_acc["resamples"].to_list()) - ccs  # (cells, resamples)
    lead = intervals.Estimate.from_resamples(leads.mean(0))
    over_cells = pb.mean_over_cells(md_acc.assign(lead=leads[:, 0]), column="lead").loc["MD-Acc"]

# %% tags=["hide-input"]
if labelled:
    by_cell = pd.DataFrame([intervals.Estimate.from_resamples(draws) for draws in leads])
    by_cell.insert(0, "model", [cell.model_title for cell in cells])
    by_cell.insert(1, "dataset", [cell.data_title for cell in cells])
    measure = "MD-Acc's test accuracy minus CCS's"
    show(
        "leads",
        by_cell,
        plots.dot_plot(
            by_cell.rename(columns={"value": measure}), measure, ["model", "dataset"], level=0
        ),
        caption="MD-Acc's lead comes from the cells that lie right of the line. The bars are 95% "
        "intervals over the test pairs and CCS's seeds.",
        alt="For each model and data set, the difference in accuracy between MD-Acc and CCS, with "
        "its interval, beside a line at zero.",
    )

# %% tags=["hide-input"]
if labelled:
    finding(
        "md-acc-lead",
        "**On these cells, MD-Acc's lead over CCS is {lead:.3f}.** In the median cell it is "
        "{median:.3f}.",
        lead=lead,
        median=np.median(leads[:, 0]),
    )
    card(
        "md-beats-ccs",
        "MD-Acc is more accurate than CCS",
        paper="A lead of 0.045, which it calls tentative.",
        quantity="MD-Acc's lead in test accuracy",
        ours=lead,
        above=0,
    )

# %% tags=["hide-input"]
if labelled and len(cells) > 1:
    printed = paper.printed_by_cell("accuracy")
    papers_leads = printed["MD-Acc"] - printed["CCS"]
    finding(
        "md-acc-lead-elsewhere",
        "With the interval over cells, the lead is {lead:.3f}. The paper's own tables give "
        "{paper:.3f} by the same interval, and {paper_median:.3f} in their median cell.",
        lead=over_cells,
        paper=intervals.over_grid(papers_leads.unstack().to_numpy()),
        paper_median=papers_leads.median(),
    )

# %% [markdown] tags=["published"]
# So the lead replicates, and a few cells supply it, in our run as in the paper's. Neither run can
# promise it on other models and data. Two of our three largest leads are on AG News, where CCS reads
# [the answer word](answer_word.ipynb). Plain PCA is also ahead of CCS on average.

# %% tags=["summary", "hide-input"]
sentence = "MD-CCS's cosine to CCS is {cosine:.2f}, where {ceiling:.2f} is the most to hope for."
values = {"cosine": md.mean(), "ceiling": ceiling.mean()}
if labelled:
    accuracy = results.groupby("method")["accuracy"].mean()
    sentence += (
        " MD-Acc's test accuracy is {md_acc:.2f} and CCS's is {ccs:.2f}. A "
        "random direction scores {random:.2f}, and a probe trained on the labels {supervised:.2f}."
    )
    values |= {"md_acc": accuracy["MD-Acc"], "ccs": ccs[:, 0].mean(), "lead": lead}
    values |= {"random": accuracy["Random"], "supervised": accuracy["Supervised"]}
finding("comparison", sentence, **values)

# %% [markdown]
# ## Limits
#
# MD-Acc chooses $\lambda$ with every training label, and CCS reads none, so the contest is uneven.
# [An appendix](no_labels.ipynb) chooses $\lambda$ without labels. No interval here covers the
# choice of template. The paper sets no threshold for "nearly"; ours is three quarters of the
# ceiling. Where runs of CCS scatter widely, nine give a poor consensus. The ceiling is then too
# low, which flatters MD.

# %% [markdown] tags=["published"]
# We chose that ceiling, its threshold, and the short search's values of $\lambda$ after seeing
# results. So too with the cards' intervals: by the interval over cells, the second card would be
# undecided. flan-t5 was fine-tuned on BoolQ and RTE, among other tasks, so it may have seen some of
# our questions.

# %% [markdown]
# **Try it.** Add `"MD, auto": pb.MD("auto")` to `probes`. It reads no label, and joins both tables.
# How much of MD-Acc's lead does it keep?
