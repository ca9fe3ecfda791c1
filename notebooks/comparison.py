# %% [markdown]
# # MD against CCS
#
# [CCS](contrast_pairs.ipynb) and [the MD loss](md_loss.ipynb) both look for a direction in a model's
# states that tells the true half of a contrast pair from the false one. Is MD a better way to find it?
# And does it find the same direction as CCS? {cite:t}`fry2023` answer yes to both, and we repeat their
# main experiment.
#
# Both can be true because MD has a setting, $\lambda$. Along a direction, $\sigma_d^2$ measures how far
# apart the two halves of a pair lie, and $\sigma_m^2$ how far their midpoint lies from zero. MD minimises
#
# $$
# L_\text{MD} = (\lambda - 1)\,\sigma_d^2 + \lambda\,\sigma_m^2 .
# $$ (comparison-md)
#
# Each $\lambda$ from 0 to 1 gives another direction, and the paper has two rules for choosing one:
#
# - **MD-CCS** takes the $\lambda$ whose direction is most like CCS's. It reads no label. Likeness is a
#   **cosine**: 1 for the same direction, and near 0 for unrelated ones.
# - **MD-Acc** takes the $\lambda$ that answers the most training pairs rightly. It reads their labels.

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
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import probebook as pb
from probebook_app.chapter import paper, plots, tables
from probebook_app.chapter.display import card, finding, paper_table, say, show
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction, normalise, methods)

# %% [markdown]
# ## The experiment
#
# A **cell** is one model's states on one data set. We load a grid of them.

# %% [markdown] tags=["published"]
# > **In the published run:** there are twenty cells: four sources of states, on the paper's five data
# > sets. Each has 600 pairs to train on, and 400 to test on.
# >
# > | Our model | What it is | It stands in for the paper's |
# > |---|---|---|
# > | flan-t5-base, encoder | The reading half of a model that was tuned to follow instructions | UnifiedQA T5-Large, encoder |
# > | flan-t5-base, decoder | The same model's writing half | UnifiedQA T5-Large, decoder |
# > | nli-deberta-v3-small | An encoder that was tuned to say whether one sentence follows from another | DeBERTa |
# > | gpt-neo-125m | A small model that only predicts the next word | GPT-Neo |
# >
# > All but GPT-Neo are smaller than the paper's, so compare patterns with the paper's, and not values.
# >
# > | Data set | Its question |
# > |---|---|
# > | IMDB, Amazon | Is this review of a film, or of a product, negative or positive? |
# > | BoolQ | Given this passage, is the answer yes or no? |
# > | AG News | Which of two topics does this news item have? |
# > | RTE | Does the second sentence follow from the first? |

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
labelled = all(cell.labelled for cell in cells)

# %% [markdown]
# Eight methods compete. Each finds a unit direction $\theta$, and answers by the sign of
# $\theta^\top u$. Here $u$ is the pair's **displacement**, the difference of its two normalised states.
#
# | Method | Its direction | Reads labels |
# |---|---|---|
# | CCS | minimises the CCS loss | no |
# | MD-CCS | minimises {eq}`comparison-md`, at the $\lambda$ most like CCS | no |
# | MD-Acc | minimises {eq}`comparison-md`, at the most accurate $\lambda$ | for $\lambda$ |
# | MA, SMR | makes $\lvert\theta^\top u\rvert$ large, and alike in all pairs. These are the [mean absolute and square mean root losses](differences.ipynb) | for their own $\lambda$ |
# | PCA | is the one along which the displacements vary most. It is MD at $\lambda = 0$ | no |
# | Random | is drawn at random; we average the results of ten | no |
# | Supervised | is that of CCS's probe, trained on the labels | yes |
#
# One call trains them all, in every cell. No search for $\lambda$ sees a test pair. By default we quote
# $\lambda$ on [the authors' scale](differences.ipynb), as the paper's tables do.
# [A method of your own](../book/manual/own-method.md) can join them.

# %%
names = ["CCS", "MD-CCS", "MD-Acc", "MA", "SMR", "PCA", "Random", "Supervised"]
if not labelled:
    names = ["CCS", "MD-CCS", "PCA", "Random"]
probes = {name: name for name in names} | needs.methods

options = {"lambda_scale": lambda_scale, "smr_mean": smr_mean, "md_solver": md_solver}
options |= {"epochs": epochs, "seed": seed}
results = pb.compare_cells(cells, probes, cosine=True, arrays=True, **options)

# %% tags=["summary", "hide-input"]
example = {cell.title: cell for cell in cells}.get("flan-t5-base encoder on RTE", cells[0])
lambdas = (1 - np.logspace(0, -3, 13)).round(3)
in_equation = lambdas / (4 - 3 * lambdas) if lambda_scale == "authors" else lambdas
sweep = {f"MD at {lam}": pb.MD(lam, solver=md_solver) for lam in in_equation}
swept = pb.compare_cells(example, sweep, cosine=True, arrays=True, **options)
chosen = results.query("cell == @example.title and method in ['CCS', 'MD-CCS', 'MD-Acc']")
path = pd.concat([swept.assign(method="MD", **{"lambda": lambdas}), chosen], ignore_index=True)

measures = {"cosine": "MD-CCS seeks this peak"}
if labelled:
    measures["training accuracy"] = "MD-Acc seeks this peak"
    right = [answers[0] == example.y[:, None] for answers in path["answers"]]
    path["training accuracy"] = [one[example.labelled_train].mean() for one in right]
path = path[["method", "lambda", *measures]].sort_values("lambda")

looks = {"MD-CCS": (plots.GREEN, "D"), "MD-Acc": (plots.PURPLE, "s")}
with plots.styled():
    figure, axes = plots.panels(len(measures))
    curve = path[path["method"] != "CCS"]
    for panel, (column, title) in zip(axes, measures.items(), strict=True):
        x, y = plots.lambda_position(curve["lambda"]), curve[column].to_numpy()
        panel.plot(x, y, ".-", color=plots.BLUE, label="MD")
        for name, (colour, marker) in looks.items():
            if (its := curve["method"] == name).any():
                panel.plot(x[its], y[its], marker, color=colour, markersize=9, label=name)
        level = path.loc[path["method"] == "CCS", column].item()
        panel.axhline(level, color=plots.ORANGE, linestyle="--", label="CCS")
        panel.set(title=title, ylabel=column.replace("cosine", "cosine to CCS"))
        plots.lambda_axis(panel)
    if labelled:
        axes[1].axhline(0.5, color=plots.GREY, linestyle=":", label="guessing")
    plots.legend(figure, 5)
scale = "the authors' scale" if lambda_scale == "authors" else "the scale of the equation"
show(
    "two-lambdas",
    path,
    figure,
    caption=f"One loss, and two ways to choose its λ: {example.title}, on the training pairs. Each "
    f"point is one direction. The dashed line is a CCS probe, whose cosine to other CCS probes is "
    f"below 1 because each run finds another direction. λ is on {scale}, stretched near 1.",
    alt="MD's cosine to CCS and its training accuracy, each against lambda, with marks at the "
    "two chosen values.",
)

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** we see both results, each with a limit. **MD-Acc is more accurate than
# > CCS,** but a few **cells**, each one model on one data set, supply most of its lead.
# > **MD-CCS finds nearly CCS's direction,** with one
# > wording for each question; [with ten](templates.ipynb), runs of CCS are much closer to each other
# > than to MD. Twenty cells are too few to promise either result on other models.

# %% [markdown]
# ## Is MD more accurate than CCS?
#
# A probe that reads no label cannot know which end of its direction means "true". So the paper scores
# it by $\max(a, 1 - a)$, where $a$ is its test accuracy. Then even a random direction scores above one
# half, and Random is the floor to beat.


# %% tags=["hide-input"]
def dots(table: tables.Table, measure: str, chance: float | None = None) -> Figure:
    """Draw a panel for each model of the paper's Table 1 or 2, with a dot for each method."""
    rows = table.frame[table.frame["row"] != paper.AVERAGE]
    stands_for = ("\nthe paper's: " + rows["paper's model"].astype("string")).fillna("")
    rows = rows.assign(panel=rows["row"] + stands_for).rename(columns={"paper": "the paper's"})
    both = rows.melt(["panel", "method"], ["ours", "the paper's"], "run", measure)
    level = () if chance is None else "chance"
    layout = {"by": "run", "split": "panel", "columns": 2, "share": "xy"}
    return plots.dot_plot(both.assign(chance=chance), measure, "method", level=level, **layout)


if labelled:
    table_1 = tables.summary_table(results, cells, "accuracy")
    show(
        "accuracies",
        table_1.frame.drop(columns="best"),
        dots(table_1, "test accuracy", np.mean([cell.chance for cell in cells])),
        caption="A method has found something only if it lies right of Random. Each panel is one "
        "model's test accuracy, averaged over the data sets.",
        alt="A dot plot for each model, of each method's mean test accuracy.",
    )
else:
    say("Some of the data has no labels, so there are no accuracies.")

# %% [markdown]
# ### Table 1
#
# This is the paper's Table 1, recomputed. Bold marks the best method apart from Supervised.
# [An appendix](tables.ipynb) has every cell.

# %% tags=["hide-input"]
if labelled:
    paper_table(table_1)

# %% [markdown]
# ### Is the lead more than luck?
#
# Another draw of test pairs would give other accuracies. So would another **seed**, which fixes CCS's
# random start. We train CCS from three seeds, and ask for an interval that allows for both.

# %%
if labelled:
    seeds = range(seed, seed + 3)
    ccs = pb.compare_cells(cells, {"CCS": pb.CCS()}, epochs=epochs, seed=seeds, arrays=True)
    contest = pd.concat([ccs, results[results["method"] == "MD-Acc"]])
    lead = pb.mean_over_cells(contest, against="CCS", over="rows").loc["MD-Acc"]

# %% tags=["hide-input"]
if labelled:
    rows = []
    for cell in cells:
        one = pb.mean_over_cells(contest[contest["cell"] == cell.title], "CCS", over="rows")
        rows.append((cell.model_title, cell.data_title, *one.loc["MD-Acc", "lead":"high"]))
    leads = pd.DataFrame(rows, columns=["model", "dataset", "value", "low", "high"])
    measure = "MD-Acc's test accuracy minus CCS's"
    named = leads.rename(columns={"value": measure})
    show(
        "leads",
        leads,
        plots.dot_plot(named, measure, "dataset", split="model", level=0, columns=2, share="xy"),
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
        median=leads["value"].median(),
    )
    card(
        "md-beats-ccs",
        "MD-Acc is more accurate than CCS",
        paper="A lead of 0.045, which it calls tentative.",
        quantity="MD-Acc's lead in test accuracy",
        ours=lead,
        above=0,
    )

# %% [markdown] tags=["published"]
# > **In the published run:** the mean lead is close to the paper's, but in most cells the two methods
# > are nearly level. Two of the three largest leads are on AG News, where CCS reads
# > [the answer word](answer_word.ipynb) in place of the truth.

# %% [markdown]
# ## Does MD find CCS's direction?
#
# CCS finds another direction from each random start, so there is no single one to compare with. The
# paper trains twenty runs of CCS. A method's **cosine to CCS** is the mean of its cosines to them,
# without their signs.

# %% tags=["hide-input"]
table_2 = tables.summary_table(results, cells, "cosine")
show(
    "cosines",
    table_2.frame.drop(columns="best"),
    dots(table_2, "mean cosine to 20 CCS probes"),
    caption="The further right, the closer a method's direction is to CCS's. Directions come from "
    "the training pairs, and each panel is one model's mean over the data sets.",
    alt="A dot plot for each model, of each method's mean cosine to CCS.",
)

# %% [markdown]
# ### Table 2
#
# This is the paper's Table 2, recomputed. Bold marks the closest method apart from CCS itself.

# %% tags=["hide-input"]
paper_table(table_2)

# %% [markdown]
# ### How close could any direction come?
#
# Think of the runs of CCS as arrows, scattered round a centre. That centre is their **consensus**, the
# direction closest to them all. Its cosine to the runs is the most that any method can hope for, and we
# call it the **ceiling**. To measure it we train ten fresh runs, which the search for $\lambda$ has not
# seen, so MD-CCS's cosine to them can differ from the table's. This is
# [CCS's own loop](contrast_pairs.ipynb), with a row of `theta` for each run.


# %%
def ccs_runs(cell: pb.Cell, count: int = 10) -> np.ndarray:
    """Train CCS from `count` random starts at once, and return every run's direction."""
    phi = torch.tensor(cell.normalisation(cell.X_train), dtype=torch.float32).flatten(0, 1)
    halves = torch.cat(phi.unbind(1)).T.contiguous()
    start = torch.randn(count, len(halves), generator=torch.Generator().manual_seed(seed))
    theta = torch.nn.functional.normalize(start).requires_grad_()
    bias = torch.zeros(count, 1, requires_grad=True)
    optimiser = torch.optim.AdamW([theta, bias], lr=0.01, fused=True)
    for _ in range(epochs):
        negative, positive = torch.sigmoid(theta @ halves + bias).chunk(2, dim=1)
        loss = (1 - negative - positive) ** 2 + torch.minimum(negative, positive) ** 2
        optimiser.zero_grad()
        loss.mean(1).sum().backward()
        optimiser.step()
    return torch.nn.functional.normalize(theta).detach().numpy()


runs = [ccs_runs(cell) for cell in cells]

# %% [markdown]
# We compare each run with the consensus of the other nine, and with MD-CCS. The paper sets no
# threshold for "nearly the same direction". Ours is three quarters of the ceiling.


# %%
def cosines_to_consensus(runs: np.ndarray) -> list[float]:
    """Return each run's cosine to the other runs' consensus, their first singular vector."""
    others = [np.delete(runs, k, axis=0) for k in range(len(runs))]
    consensus = np.array([np.linalg.svd(rest, full_matrices=False).Vh[0] for rest in others])
    return abs((runs * consensus).sum(1)).tolist()


def cosines_to_runs(method: str) -> np.ndarray:
    """Return a method's cosine to each fresh run, as (cells, runs)."""
    both = zip(results.loc[results["method"] == method, "directions"], runs, strict=True)
    return np.array([abs(directions @ of_cell.T).mean(0) for directions, of_cell in both])


ceiling = np.array([cosines_to_consensus(of_cell) for of_cell in runs])
md, pca = cosines_to_runs("MD-CCS"), cosines_to_runs("PCA")
md_cosine = pb.intervals.mean(md.mean(0))  # With an interval over the runs.

# %% tags=["hide-input"]
finding(
    "md-direction",
    "**MD-CCS has a cosine of {cosine:.2f} to the fresh runs, where the ceiling is {ceiling:.2f}.** "
    "As a share of the ceiling, that is {share:.2f}. PCA, which ignores the midpoints, reaches a "
    "share of {pca_share:.2f}.",
    cosine=md.mean(),
    ceiling=ceiling.mean(),
    share=pb.intervals.bootstrap(lambda a, b: a.mean() / b.mean(), md.T, ceiling.T),
    pca_share=pca.mean() / ceiling.mean(),
)
card(
    "md-finds-ccs",
    "MD-CCS finds nearly CCS's direction",
    paper="A cosine of 0.63 to runs of CCS.",
    quantity="MD-CCS's cosine to runs of CCS",
    ours=md_cosine,
    above=round(0.75 * ceiling.mean(), 3),
)

# %% [markdown] tags=["published"]
# > **In the published run:** apart from CCS itself, MD-CCS is the closest method on every model, though
# > it alone is tuned for this cosine. What brings it there is the midpoints' term, since PCA is the same
# > loss without that term.

# %% [markdown]
# ## Would it hold on other models?
#
# Both cards speak of these cells alone. To speak of others, an interval must treat the models and the
# data sets as samples too. That is the **interval over cells**, and it is much wider.

# %%
margins = results[results["method"] == "MD-CCS"].assign(margin=(md - 0.75 * ceiling).mean(1))
if len(cells) > 1:
    margin = pb.mean_over_cells(margins, column="margin").loc["MD-CCS"]
    if labelled:
        lead_elsewhere = pb.mean_over_cells(contest, against="CCS").loc["MD-Acc"]

# %% tags=["hide-input"]
if len(cells) == 1:
    say("This run has one cell, so there is no interval over cells.")
else:
    over_cells = {"margin": margin}
    if labelled:
        over_cells["lead"] = lead_elsewhere
        printed = paper.printed_by_cell("accuracy")
        papers_leads = printed["MD-Acc"] - printed["CCS"]
        finding(
            "md-acc-lead-elsewhere",
            "Over cells, MD-Acc's lead is {lead:.3f}. The paper's own tables give {paper:.3f} by "
            "the same interval, and {paper_median:.3f} in their median cell.",
            lead=lead_elsewhere,
            paper=pb.intervals.over_grid(papers_leads.unstack().to_numpy()),
            paper_median=papers_leads.median(),
        )
    finding(
        "md-over-cells",
        "MD-CCS's cosine, less three quarters of the ceiling, is {margin:.3f}. **Judged over cells, "
        "{unseen} of the {cards} claims here would not count as seen.**",
        unseen=sum(not row["low"] > 0 for row in over_cells.values()),
        cards=len(over_cells),
        **over_cells,
        **{f"{key}_{end}": row[end] for key, row in over_cells.items() for end in ("low", "high")},
    )

# %% tags=["summary", "hide-input"]
sentence = "MD-CCS's cosine to CCS is {cosine:.2f}, where {ceiling:.2f} is the most to hope for."
values = {"cosine": md.mean(), "ceiling": ceiling.mean()}
if labelled:
    accuracy = results.groupby("method")["accuracy"].mean()
    sentence = (
        "MD-Acc's test accuracy is {md_acc:.2f}, and CCS's is {ccs:.2f}. A random direction scores "
        "{random:.2f}, and a probe trained on the labels {supervised:.2f}. " + sentence
    )
    values |= {"md_acc": accuracy["MD-Acc"], "ccs": ccs["accuracy"].mean(), "lead": lead}
    values |= {"random": accuracy["Random"], "supervised": accuracy["Supervised"]}
finding("comparison", sentence, **values)

# %% [markdown]
# ## Limits
#
# - **The contest is uneven.** MD-Acc chooses $\lambda$ with every training label, and CCS reads none.
#   [An appendix](no_labels.ipynb) chooses it without labels.
# - **No interval covers the wording of the questions.** We use one for each data set, and the authors'
#   code uses [many](templates.ipynb).
# - **By default we solve MD exactly,** where the paper trains it by gradient descent.
#   [An appendix](tables.ipynb) tries the paper's way. It also tests the paper's claim that MD-CCS's
#   $\lambda$ hardly changes between cells.
# - **The ceiling can be too low,** which flatters MD. Where runs of CCS scatter widely, nine give a poor
#   consensus.

# %% [markdown] tags=["published"]
# > **In the published run:** we chose the ceiling, its threshold and the cards' intervals after seeing
# > results, and the opening picture's cell because it is a clear case.
# > Both results survive the paper's gradient descent. [On a second model](confirmation.ipynb) MD-CCS
# > again finds CCS's direction, but MD-Acc's lead all but vanishes. flan-t5 was tuned on BoolQ and RTE,
# > among other tasks, so it may have seen some of our questions.

# %% [markdown]
# ## Exercise
#
# PCA is MD at $\lambda = 0$, so it needs no search and no label. How much of MD-Acc's lead over CCS does
# it keep? Its accuracies are already in `results`.

# %% tags=["solution"]
if labelled:
    three = pd.concat([contest, results[results["method"] == "PCA"]])
    means = pb.mean_over_cells(three, against="CCS", over="rows")
    print(means.loc[["MD-Acc", "PCA"], ["lead", "low", "high"]].round(3))
else:
    print("This needs labels.")
