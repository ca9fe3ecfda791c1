# %% [markdown]
# # Eight methods compared
#
# The main experiment of {cite:t}`fry2023` trains eight kinds of probe in every **cell**, that is, on
# each model's states for each data set. Two of them are [the MD loss](md_loss.ipynb), with its weight
# $\lambda$ chosen in different ways. The paper concludes that **MD-CCS**, whose $\lambda$ gives the
# highest cosine to CCS, finds nearly CCS's direction. And **MD-Acc**, whose $\lambda$ gives the best
# training accuracy, is more accurate than CCS. **MA**, **SMR** and **PCA** are rivals that look at the
# displacements alone. We repeat the experiment, and add the uncertainty that its tables leave out.

# %% [markdown] tags=["published", "summary"]
# **MD-CCS is nearly as like CCS as two runs of CCS are like each other.** MD-Acc is five points
# more accurate than CCS on average, but a few cells supply that lead, so it may not recur
# elsewhere. A probe trained on the labels is nine points better still.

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
import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.stats
import torch
from matplotlib.figure import Figure

import probebook as pb
from probebook.book import plots
from probebook.book.display import paper_table, say, show, table, verdicts
from probebook.book.needs import Needs
from probebook.evaluation import paper, scoring, tables
from probebook.evaluation.claims import Claim, Side
from probebook.evaluation.comparison import Comparison, cell_columns
from probebook.evaluation.intervals import Estimate
from probebook.probes import losses
from probebook.probes.metrics import sign_free
from probebook.probes.protocol import WIDE_SEARCH, Protocol

needs = Needs(models, datasets, layer, extraction, normalise, methods)

# %% [markdown]
# ## The methods
#
# | Method | Its direction |
# |---|---|
# | CCS | minimises [the CCS loss](contrast_pairs.ipynb) |
# | MD-CCS, MD-Acc | minimises the MD loss |
# | MA, SMR | minimises a loss below, with $\lambda$ chosen as for MD-Acc |
# | PCA | is the first principal component of the displacements |
# | Random | is drawn at random; we average the results of ten |
# | Supervised | is that of CCS's probe, trained on the labels by squared error |
#
# Let $s = \lvert\theta^\top u\rvert$ be the size of a pair's displacement $u$ along a unit vector
# $\theta$. The **mean absolute** (MA) and **square mean root** (SMR) losses want $s$ to be large, and
# alike in all the training pairs. With std for the standard deviation, and $\lambda$ from 0 to 1:
#
# $$
# \begin{aligned}
# L_\text{MA} &= \lambda \operatorname{std}(s) - (1 - \lambda) \operatorname{mean}(s) \\
# L_\text{SMR} &= \lambda \operatorname{std}(s) - (1 - \lambda) \operatorname{mean}(\sqrt s)^2
# \end{aligned}
# $$
#
# These are the losses of the authors' code, and [their text differs](differences.ipynb). Both are
# minimised by gradient descent. Here they are at one direction, beside the library's:

# %%
cells = needs.cells()
X, lam = cells[0].X_train, 0.5

phi = (X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1)
u = (phi[:, :, 1] - phi[:, :, 0]).reshape(-1, X.shape[-1])
along = u @ pb.DisplacementPCA().fit(X).direction_
s = np.abs(along)
ma = lam * s.std() - (1 - lam) * s.mean()
smr = lam * s.std() - (1 - lam) * np.sqrt(s).mean() ** 2

along = torch.tensor(along)
print(f"MA  {ma:.4f}, library {losses.ma(along, lam):.4f}")
print(f"SMR {smr:.4f}, library {losses.smr(along, lam, 'square-mean-root'):.4f}")

# %% [markdown]
# We choose $\lambda$ as the paper's Appendix C does. A search tries eleven values from 0 to 0.99
# (for MD-CCS, from 0.9 to 0.999), and then eleven around the best, with three seeds at each. The
# final probe has the lowest loss of ten. None of this sees a test pair. MD's $\lambda$ has [two
# scales](md_loss.ipynb), and the paper's tables use the authors'. [A method of your
# own](../book/manual/own-method.md) joins every table.

# %% tags=["hide-input"]
protocol = Protocol(epochs, seed, lambda_scale, smr_mean, md_solver)
comparison = Comparison(cells, protocol, needs.methods)

# %% tags=["hide-input"]
scale = "the authors' scale" if lambda_scale == "authors" else "the scale of equation 6"
say(
    f"This run has {len(cells)} cell{'s' * (len(cells) > 1)}. MD uses the {md_solver} solver, SMR's "
    f"mean is the {smr_mean.replace('-', ' ')}, and λ is on {scale}."
    + " Without labels there are no accuracies, and only the label-free methods remain."
    * (not comparison.labelled)
)

# %% [markdown] tags=["published"]
# The five data sets ask whether a review is favourable (IMDB and Amazon), a yes-or-no question
# about a passage (BoolQ), which of two topics a news item has (AG News), and whether one sentence
# follows from another (RTE).
#
# Our flan-t5-base stands in for the paper's UnifiedQA (UQA) T5-Large, and our DeBERTa for a larger
# one. GPT-Neo is the same. We use one template for each data set, where the authors used many. So
# compare the *pattern* across methods with the paper's, and not the values. [A later
# chapter](templates.ipynb) asks how far one template can be trusted.

# %% [markdown]
# ## Does MD find CCS's direction?
#
# Each method's direction is compared with twenty CCS probes from different seeds. Even CCS does not
# agree perfectly with those, so its own cosine is the yardstick.


# %% tags=["hide-input"]
@plots.styled()
def dots(table: pd.DataFrame, label: str) -> Figure:
    """A panel for each model of Table 1 or 2, with a dot for each method."""
    groups = table[table["row"] != "Average"].groupby("row", sort=False)
    columns = min(groups.ngroups, 2)
    rows = math.ceil(groups.ngroups / columns)
    figure, axes = plots.panels(columns, rows, height=0.8 + 2.2 * rows, sharex=True, sharey=True)
    for panel, (model, methods) in zip(axes, groups, strict=False):
        y = np.arange(len(methods))
        if methods["paper"].notna().any():
            panel.plot(
                methods["paper"], y, "s", color=plots.GREY, fillstyle="none", label="the paper's"
            )
        panel.plot(methods["ours"], y, "o", color=plots.BLUE, label="ours")
        panel.set_title(str(model))
        plots.rows_axis(panel, list(methods["method"]))
    for panel in axes[groups.ngroups :]:
        panel.set_visible(False)
    figure.supxlabel(label, fontsize=10.5)
    plots.legend(figure)
    return figure


table_2 = tables.summary_table(comparison, "cosine")
show(
    "cosines",
    table_2.frame.drop(columns="best"),
    dots(table_2.frame, "mean cosine to 20 CCS probes"),
    caption="How like CCS each method's direction is, averaged over the data sets.",
    alt="A dot plot for each model, of each method's mean cosine to CCS.",
)

# %% tags=["hide-input"]
paper_table(table_2)

# %% [markdown] tags=["published"]
# MD-CCS is the closest to CCS on every model, though it alone tunes its $\lambda$ for this cosine.
# A card's "share of CCS's own cosine" divides one mean over the cells by another. We also tried the
# mean of each cell's ratio, which one cell with a poor CCS probe inflates. We chose after seeing
# both, and the choice favours the paper.

# %% [markdown]
# The paper finds MD-CCS's $\lambda$ always close to 1, but it searches only from 0.9 upwards. We
# also search the whole range ("any λ"). Of MD-Acc's $\lambda$ it says that it often lies near 0 or near 1.


# %% tags=["hide-input"]
def searched_lambdas(comparison: Comparison) -> pd.DataFrame:
    """Each cell's λ for MD-CCS, for the same search over all of [0, 0.999], and for MD-Acc."""
    searches = ["MD-CCS", WIDE_SEARCH, *(["MD-Acc"] if comparison.labelled else [])]
    return pd.DataFrame(
        cell_columns(one.cell) | {"method": search, "lambda": one.lam(search)}
        for one, search in itertools.product(comparison.results, searches)
    )


@plots.styled()
def chosen_lambdas(frame: pd.DataFrame) -> Figure:
    groups = frame.groupby("method", sort=False)
    figure, (panel,) = plots.panels(height=1.3 + 0.23 * len(frame) / groups.ngroups)
    looks = [(".", plots.INK, "full"), ("o", plots.ORANGE, "none"), ("x", plots.BLUE, "full")]
    for (search, cells), (marker, colour, fill) in zip(groups, looks, strict=False):
        x, y = plots.lambda_position(cells["lambda"]), np.arange(len(cells))
        panel.plot(x, y, marker, color=colour, fillstyle=fill, markersize=8, label=search)
    plots.rows_axis(panel, plots.cell_names(cells))
    plots.lambda_axis(panel)
    plots.legend(figure)
    return figure


lambdas = searched_lambdas(comparison)
show(
    "lambdas",
    lambdas,
    chosen_lambdas(lambdas),
    caption=f"The λ that each search chose on the training pairs, on {scale}. The axis stretches "
    "the approach to 1.",
    alt="For each model and data set, markers at the lambda chosen by each search.",
)

# %% [markdown]
# ## Which is the most accurate?
#
# The paper scores a probe by $\max(a, 1 - a)$, where $a$ is its test accuracy. That lets the test
# labels choose the sign, so even a random direction scores above one half. Random is therefore the
# floor to beat. Bold marks the best method apart from Supervised.

# %% tags=["hide-input"]
if comparison.labelled:
    table_1 = tables.summary_table(comparison, "accuracy")
    show(
        "accuracies",
        table_1.frame.drop(columns="best"),
        dots(table_1.frame, "test accuracy"),
        caption="Each method's accuracy on the test pairs, averaged over the data sets.",
        alt="A dot plot for each model, of each method's mean test accuracy.",
    )

# %% tags=["hide-input"]
if comparison.labelled:
    paper_table(table_1)

# %% [markdown]
# ## How sure is that?
#
# We resample the test pairs 2,000 times, using the same draws for every method and model. The
# **signed accuracy** takes each probe's sign from the *training* labels, as one would have to in practice.


# %% tags=["hide-input"]
def averages(comparison: Comparison) -> pd.DataFrame:
    """Each method's mean accuracy and its interval, beside the mean with an honest sign."""
    signed = comparison.frame.groupby("method")["signed accuracy"].mean()
    rows = [
        (m, *Estimate.from_resamples(comparison.resampled_accuracy(m)), signed[m])
        for m in comparison.methods
    ]
    return pd.DataFrame(rows, columns=["method", "accuracy", "low", "high", "signed accuracy"])


if comparison.labelled:
    table(
        "mean-accuracy",
        averages(comparison),
        "Mean test accuracy over all cells, with 95% intervals.",
    )

# %% [markdown]
# Intervals that overlap can hide a clear difference, because the methods tend to fail on the same
# pairs. A paired comparison removes that shared noise.


# %% tags=["hide-input"]
def paired(comparison: Comparison, method: str) -> pd.DataFrame:
    """`method`'s lead over each other method: on average, and cell by cell."""
    rows = []
    for other in (name for name in comparison.methods if name != method):
        draws = [
            one.resampled_accuracy[method] - one.resampled_accuracy[other]
            for one in comparison.results
        ]
        leads = np.array([each[0] for each in draws]).round(10)
        estimate = Estimate.from_resamples(np.mean(draws, axis=0))
        p = scipy.stats.wilcoxon(leads[leads != 0]).pvalue if leads.any() else 1.0
        rows.append((other, *estimate, np.median(leads), sum(leads > 0), sum(leads < 0), p))
    columns = ["against", "mean lead", "low", "high", "median lead", "won", "lost", "p"]
    return pd.DataFrame(rows, columns=columns)


if comparison.labelled:
    table(
        "paired",
        paired(comparison, "MD-Acc"),
        "MD-Acc's lead in test accuracy. The interval is over test pairs, and so speaks of these "
        "cells. Won and lost count cells, and p is Wilcoxon's signed-rank test over them, with no "
        "correction for making several comparisons.",
    )


# %% tags=["hide-input"]
def leads_by_cell(comparison: Comparison, method: str, other: str) -> pd.DataFrame:
    """`method`'s lead over `other` in each cell, with its paired interval."""
    return pd.DataFrame(
        cell_columns(one.cell)
        | Estimate.from_resamples(
            one.resampled_accuracy[method] - one.resampled_accuracy[other]
        )._asdict()
        for one in comparison.results
    )


if comparison.labelled:
    leads = leads_by_cell(comparison, "MD-Acc", "CCS")
    show(
        "leads",
        leads,
        plots.dot_plot(leads, "MD-Acc's test accuracy minus CCS's"),
        caption="Where MD-Acc's lead over CCS comes from, with paired 95% intervals.",
        alt="For each model and data set, the difference in accuracy between MD-Acc and CCS, with "
        "its interval, beside a line at zero.",
    )

# %% [markdown] tags=["published"]
# As in the paper, the mean lead over CCS comes from a few cells in which CCS does badly, and is
# under a point in the median cell. The mean lead is clear on these test pairs. But it varies so
# much between data sets that five are too few to promise it on a sixth. Two of the three largest
# leads are on AG News, where CCS reads [the answer word](answer_word.ipynb). The lead over MA is
# slighter still.

# %% [markdown]
# CCS has a second source of noise, which exact MD lacks: its random start.


# %% tags=["hide-input"]
def ccs_seeds(comparison: Comparison) -> pd.DataFrame:
    """In each cell, the test accuracy of the best of ten beside that of twenty single runs."""
    rows = []
    for one in comparison.results:
        right = scoring.hits_on_test(one.cell, one.trained["references"])
        spread = np.quantile(sign_free(right.mean(1)), [0, 0.5, 1])
        columns = dict(zip(("lowest", "median", "highest"), spread, strict=True))
        rows.append(
            cell_columns(one.cell) | columns | {"best of ten": one.resampled_accuracy["CCS"][0]}
        )
    return pd.DataFrame(rows)


@plots.styled()
def seed_spread(frame: pd.DataFrame) -> Figure:
    figure, (panel,) = plots.panels(height=1.3 + 0.23 * len(frame))
    y = np.arange(len(frame))
    panel.hlines(
        y, frame["lowest"], frame["highest"], plots.SKY, linewidth=6, label="range of 20 seeds"
    )
    panel.plot(frame["median"], y, "|", color=plots.INK, markersize=10, label="their median")
    panel.plot(
        frame["best of ten"], y, "o", color=plots.ORANGE, markersize=5, label="best of ten by loss"
    )
    panel.set_xlabel("CCS's test accuracy")
    plots.rows_axis(panel, plots.cell_names(frame))
    plots.legend(figure)
    return figure


if comparison.labelled:
    seeds = ccs_seeds(comparison)
    show(
        "ccs-seeds",
        seeds,
        seed_spread(seeds),
        caption="How much CCS's test accuracy depends on its seed. The tables use the best of ten "
        "further seeds, chosen by training loss.",
        alt="For each model and data set, the range and median of CCS's accuracy over twenty "
        "seeds, and the accuracy of the probe used in the tables.",
    )

# %% tags=["summary", "hide-input"]
OTHER_LOSSES = ["MA", "SMR", "PCA"]
# A direction counts as CCS's own from this share of the cosine that CCS has with itself.
NEARLY = 0.75
# One step of the paper's first grid from either end of it.
LOW_LAMBDA, HIGH_LAMBDA = 0.099, 0.891
LIKENESS, LEAD, SHARE = "share of CCS's own cosine", "lead in accuracy", "share of cells"


def likeness_claim(comparison: Comparison, text: str, methods: list[str], side: Side) -> Claim:
    """For the closest of `methods`. The interval of a ratio of means is by the delta method."""
    cells, own, printed = (
        comparison.cells,
        comparison.cosines("CCS"),
        paper.printed_by_cell("cosine").mean(),
    )
    closest = max((comparison.cosines(method) for method in methods), key=np.mean)
    share = closest.mean() / own.mean()
    claim = Claim.over_cells(
        text,
        f"{LIKENESS} {printed[methods].max() / printed['CCS']:.3f}",
        f"The mean cosine to CCS of {'the closest of ' * (len(methods) > 1)}{', '.join(methods)}, as a share of CCS's own,",
        side,
        NEARLY,
        cells,
        closest / own,
        control=("A random direction's share", comparison.cosines("Random").mean() / own.mean()),
        why_no_verdict=comparison.why_no_verdict("CCS", "MD-CCS"),
        headline=side == "above",
        quantity=LIKENESS,
        shown_in="cosines",
    )
    return replace(
        claim, ours=scoring.over_cells(cells, share + (closest - share * own) / own.mean())
    )


def direction_claims(comparison: Comparison) -> list[Claim]:
    others = [method for method in OTHER_LOSSES if method in comparison.methods]
    return [
        likeness_claim(comparison, "MD-CCS finds nearly CCS's direction", ["MD-CCS"], "above"),
        likeness_claim(comparison, "The other losses do not", others, "below"),
        Claim.over_cells(
            "MD-CCS's λ is stable and near 1",
            f"{SHARE} {(paper.printed_by_cell('lambda')['MD-CCS'] >= 0.9).mean():.3f}, searching from 0.9",
            "The share of cells in which a search of all [0, 0.999] ends at 0.9 or more",
            "above",
            0.75,
            comparison.cells,
            [one.lam(WIDE_SEARCH) >= 0.9 for one in comparison.results],
            control=("The share for a λ drawn at random", 1 - 0.9 / 0.999),
            quantity=SHARE,
            shown_in="lambdas",
            why_no_verdict=comparison.why_no_verdict("CCS", "MD-CCS"),
        ),
    ]


def accuracy_claims(comparison: Comparison) -> list[Claim]:
    cells, printed = comparison.cells, paper.printed_by_cell("accuracy").mean()
    lead = {
        m: comparison.accuracies("MD-Acc") - comparison.accuracies(m) for m in comparison.methods
    }
    rivals = ["MD-CCS", *OTHER_LOSSES]
    doubt, control = (
        comparison.why_no_verdict("CCS", "MD-Acc"),
        ("Its lead over a random direction", lead["Random"].mean()),
    )
    return [
        Claim.over_cells(
            "MD-Acc beats CCS",
            f"{LEAD} {printed['MD-Acc'] - printed['CCS']:.3f}",
            "MD-Acc's lead in test accuracy, in the mean over cells,",
            "above",
            0,
            cells,
            lead["CCS"],
            control=control,
            why_no_verdict=doubt,
            headline=True,
            quantity=LEAD,
            shown_in="leads",
        ),
        Claim.over_cells(
            "MD-Acc beats the other label-free losses",
            f"{LEAD} {printed['MD-Acc'] - printed[rivals].max():.3f}",
            f"Its lead over the best of {', '.join(rivals)}",
            "above",
            0,
            cells,
            min((lead[m] for m in rivals), key=np.mean),
            quantity=LEAD,
            shown_in="paired",
            control=control,
            why_no_verdict=doubt,
        ),
        Claim.over_cells(
            "MD-Acc's λ sits near 0 or 1",
            f"{SHARE} {np.mean([is_extreme(lam) for lam in paper.printed_by_cell('lambda')['MD-Acc']]):.3f}",
            f"The share of cells with λ at most {LOW_LAMBDA} or at least {HIGH_LAMBDA}",
            "above",
            0.5,
            cells,
            [is_extreme(one.lam("MD-Acc")) for one in comparison.results],
            control=("The share for a λ drawn at random", 2 * LOW_LAMBDA / 0.99),
            quantity=SHARE,
            shown_in="lambdas",
            why_no_verdict=doubt,
        ),
    ]


def is_extreme(lam: float) -> bool:
    return lam <= LOW_LAMBDA or lam >= HIGH_LAMBDA


claims = direction_claims(comparison) + (accuracy_claims(comparison) if comparison.labelled else [])
verdicts("comparison", claims)

# %% [markdown]
# ## Limits
#
# MD-Acc, MA and SMR choose $\lambda$ with every training label, so they are not label-free in the
# way that CCS is. The tables' intervals cover the choice of test pairs, and so speak of these cells
# alone. The verdicts' intervals are [over cells](../book/manual/verdicts.md). Neither covers the
# choice of template, and with few pairs [CCS can overfit](miscalibration.ipynb). MA and SMR amplify
# rounding at high $\lambda$, so another processor can move their entries: see [Reproducing the
# results](../book/manual/reproducing.md).
#
# **Try it.** Set `md_solver` to `"gradient"` to train MD as the paper does.
