# %% [markdown]
# # Borrowed labels, and few labels
#
# MD-Acc chooses the weight $\lambda$ of [the MD loss](md_loss.ipynb) with every training label.
# {cite:t}`fry2023` suggest two ways round that: choose $\lambda$ once, on some other data set, or choose
# it with only a few labels. We try both, and ask whether the direction itself carries over to another
# data set. Every verdict is over [cells](../book/glossary.md).

# %% [markdown] tags=["published", "summary"]
# **A borrowed $\lambda$ costs two or three points. From eight labels on, a supervised probe is the
# best use of them.** These are means over our cells, which differ too much for any verdict to be
# firm.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
repeats: int = 12
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import probebook as pb
from probebook.book import plots
from probebook.book.display import require, say, show, table, verdicts
from probebook.book.needs import Needs
from probebook.book.plots import curves
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import OPEN_QUESTION, Claim
from probebook.evaluation.comparison import Comparison, RuleResult, train_lambda_rules
from probebook.evaluation.intervals import Estimate
from probebook.gpp.uncertainty_baselines import mirrored_logits
from probebook.probes.inputs import Floats, Labels
from probebook.probes.metrics import sign_free
from probebook.probes.protocol import Protocol
from probebook.probes.search import AUTO, RULE_LAMBDAS

needs = Needs(models, datasets, layer, extraction, normalise)

# %% [markdown]
# ## Does λ transfer?
#
# Leave one data set out. Among ten values of $\lambda$, take the one with the best mean training
# accuracy in the cells that remain, and use it on the cells left out. Then do the same with a model.

# %% tags=["hide-input"]
LEFT_OUT = {"data set": "data", "model": "model"}


def borrowed(rule_results: Sequence[RuleResult], field: str) -> list[int]:
    """For each cell, the place on the grid with the best training accuracy in the other groups."""
    training = np.array(
        [
            sign_free(scoring.training_accuracy(one.cell, one.trained["path"]))
            for one in rule_results
        ]
    )
    groups = np.array([getattr(one.cell, field) for one in rule_results])
    if len(set(groups)) < 2:
        return []
    return [training[groups != group].mean(0).round(12).argmax() for group in groups]


def draws_at(rule_results: Sequence[RuleResult], places: Sequence[int]) -> Floats:
    return np.array(
        [
            scoring.resampled_sign_free_accuracy(one.cell, one.trained["path"][[k]])
            for one, k in zip(rule_results, places, strict=True)
        ]
    )


def borrow_lambda(rule_results: Sequence[RuleResult], comparison: Comparison) -> pd.DataFrame:
    rows = []
    for name, field in LEFT_OUT.items():
        if best := borrowed(rule_results, field):
            test = draws_at(rule_results, best).mean(0)
            lead = Estimate.from_resamples(test - comparison.resampled_accuracy("MD-Acc"))
            rows.append((name, RULE_LAMBDAS[best].min(), RULE_LAMBDAS[best].max(), test[0], *lead))
    columns = ["left out", "lowest λ", "highest λ", "test", "lead over MD-Acc", "low", "high"]
    return pd.DataFrame(rows, columns=columns)


cells = needs.cells()
require(
    all(cell.labelled_train.sum() >= 2 for cell in cells),
    "it needs labels, and the data has too few",
)
rule_results = train_lambda_rules(cells)
comparison = Comparison(cells, Protocol(epochs, seed, lambda_scale, smr_mean, md_solver))
left_out = borrow_lambda(rule_results, comparison)

# %% tags=["hide-input"]
if len(left_out):
    table(
        "transfer-lambda",
        left_out,
        "Mean test accuracy with a borrowed λ, on the scale of equation 6, and paired 95% intervals.",
    )
else:
    say("This run has one model and one data set, so there is nothing to leave out.")

# %% [markdown] tags=["published"]
# A borrowed $\lambda$ loses two or three points against MD-Acc, and one or two against [the
# automatic rule](no_labels.ipynb), though we chose that rule on these cells.

# %% [markdown]
# ## Does the direction?
#
# If a probe had found truth itself, it would work on any topic. We carry the direction of
# [MD with automatic λ](no_labels.ipynb), with its sign, to the other data sets. Each keeps its own
# normalisation, which needs no labels.


# %% tags=["hide-input"]
def routes(rule_results: Sequence[RuleResult]) -> list[tuple[RuleResult, RuleResult]]:
    pairs = itertools.product(rule_results, repeat=2)
    return [(a, b) for a, b in pairs if (a.cell.model, a.cell.part) == (b.cell.model, b.cell.part)]


def carry(direction: Floats, source: Cell, target: Cell) -> float:
    return scoring.hits_on_test(target, scoring.oriented(source, direction)).mean()


def carry_directions(rule_results: Sequence[RuleResult]) -> pd.DataFrame:
    """One data set's direction and sign, scored on another that keeps its own normalisation."""
    return pd.DataFrame(
        {"model": source.cell.model_title, "from": source.cell.data_title}
        | {
            "to": target.cell.data_title,
            "accuracy": carry(source.trained[AUTO], source.cell, target.cell),
        }
        for source, target in routes(rule_results)
    )


@plots.styled()
def transfer_grids(frame: pd.DataFrame) -> Figure:
    groups = frame.groupby("model", sort=False)
    columns = min(groups.ngroups, 2)
    rows = math.ceil(groups.ngroups / columns)
    figure, axes = plots.panels(columns, rows, height=1.3 + 2.2 * rows, sharex=True, sharey=True)
    names = frame["from"].unique()
    for panel, (model, routes) in zip(axes, groups, strict=False):
        grid = routes.pivot_table("accuracy", "from", "to").reindex(index=names, columns=names)
        plots.annotated_grid(panel, grid, "PuOr", 0, str(model))
    for panel in axes[groups.ngroups :]:
        panel.set_visible(False)
    figure.supxlabel("tested on", fontsize=10.5)
    figure.supylabel("fitted on", fontsize=10.5)
    return figure


if len(datasets) > 1:
    carried = carry_directions(rule_results)
    show(
        "transfer-direction",
        carried,
        transfer_grids(carried),
        caption="Plain test accuracy. The diagonal is each probe at home, white is chance, and "
        "orange means that the sign is reversed.",
        alt="For each model, a grid of accuracies, by the data set that a probe was fitted on and "
        "the one that it was tested on.",
    )
else:
    say("This run has one data set, so there is nowhere to carry it.")

# %% [markdown] tags=["published"]
# Most columns are nearly of one colour: accuracy depends more on where a probe is tested than on
# where it was fitted. The clearest exception is the encoder's probe from AG News, which works only
# at home. And on RTE, the decoder's other probes fall well short of its own. Some of this transfer
# is easy: in flan-t5-base's IMDB and Amazon cells, even a random direction scores well above
# chance.

# %% [markdown]
# ## What to do with a few labels
#
# Draw 2, 4, … 128 random training pairs, and reveal their labels. They can set just the sign of
# `pb.MD("auto")`. They can choose $\lambda$ too, with a tie going to the lowest. Or they can train a
# supervised probe on the displacements: logistic regression, or [GPP](beta_gp.ipynb). Here the
# accuracy is plain, and not $\max(a, 1 - a)$, so a wrong sign costs. All the training pairs, labelled or
# not, serve to normalise. With `few` for the rows that have labels, GPP's line is:
#
# ```python
# displace = pb.Displacements().fit(X_train)
# gpp = pb.GPP().fit(displace.transform(X_train[few]), y_train[few])
# gpp.predict(displace.transform(X_test))
# ```

# %% tags=["hide-input"]
SIGN, LAMBDA, LOGISTIC = "sign of MD, auto", "λ and sign of MD", "logistic regression"


def best_signed(margins: Floats, chosen: np.ndarray, y: Labels) -> Floats:
    """The row that is right, or wrong, most often. Its mean margin breaks a tie between signs."""
    agreement = margins[:, chosen] * (2 * y - 1)
    votes = np.sign(agreement).sum(1)
    best = np.abs(votes).argmax()
    return margins[best] * np.sign(votes[best] or agreement[best].sum())


def margins_by_use(one: RuleResult, chosen: np.ndarray) -> dict[str, Floats]:
    """Every pair's margin, for each way to spend the chosen pairs' labels."""
    u, y = one.cell.displacements, one.cell.y[chosen]
    return {
        SIGN: best_signed(one.trained[AUTO] @ u.T, chosen, y),
        LAMBDA: best_signed(one.trained["path"] @ u.T, chosen, y),
        LOGISTIC: mirrored_logits(u[chosen], y, u),
        "GPP": pb.GPP().fit(u[chosen], y).predict(u) - 0.5,  # Only the sign is used.
    }


@dataclass(frozen=True)
class Spent:
    """By (labels, use): mean plain accuracy on the training pairs not drawn, and test draws."""

    training: dict[tuple[int, str], float]
    test: dict[tuple[int, str], Floats]
    by_cell: dict[tuple[int, str], Floats]

    def frame(self) -> pd.DataFrame:
        rows = [
            (use, count, *Estimate.from_resamples(draws))
            for (count, use), draws in self.test.items()
        ]
        return pd.DataFrame(rows, columns=["use", "labels", "test accuracy", "low", "high"])

    def advice(self) -> pd.DataFrame:
        """For each number of labels, the use that does best on the other training pairs."""
        rows = []
        for count in dict.fromkeys(count for count, _ in self.test):
            keys = (key for key in self.test if key[0] == count)
            best, second, *_ = sorted(keys, key=lambda key: -self.training[key])
            lead = Estimate.from_resamples(self.test[best] - self.test[second])
            rows.append((count, best[1], self.test[best][0], second[1], *lead))
        columns = ["labels", "spend them on", "test accuracy", "runner-up", "lead", "low", "high"]
        return pd.DataFrame(rows, columns=columns)


def spend(rule_results: Sequence[RuleResult], repeats: int, seed: int) -> Spent:
    training, test = defaultdict(list), defaultdict(list)
    for one in rule_results:
        cell, tested = one.cell, defaultdict(list)
        for count, _, chosen in cell.labelled_subsets(repeats, seed):
            rest = np.setdiff1d(np.flatnonzero(cell.labelled_train), chosen)
            for use, margins in margins_by_use(one, chosen).items():
                right = (margins > 0) == cell.y
                training[count, use].append(right[rest if len(rest) else chosen].mean())
                tested[count, use].append(right[cell.test])
        draws = scoring.resampled_test_means(
            cell, np.array([np.mean(rows, axis=0) for rows in tested.values()])
        )
        for key, column in zip(tested, draws.T, strict=True):
            test[key].append(column)
    shared = [key for key in test if len(test[key]) == len(rule_results)]
    return Spent(
        {key: float(np.mean(training[key])) for key in shared},
        {key: scoring.average(test[key]) for key in shared},
        {key: np.array(test[key])[:, 0] for key in shared},
    )


# %% tags=["hide-input"]
spent = spend(rule_results, repeats, seed)

# %% tags=["hide-input"]
uses = spent.frame()
show(
    "few-labels",
    uses,
    curves(uses, "labels", "test accuracy", "use"),
    caption=f"Four uses of the same labels, averaged over the cells and {repeats} draws. Bands are "
    "95% intervals over test pairs.",
    alt="Test accuracy against the number of labels, for four ways of spending them.",
)

# %% [markdown]
# ## Advice
#
# For each number of labels we name the use that does best on the *other training pairs*, and only
# then look at its test accuracy. Where the interval of its lead spans zero, either will do.

# %% tags=["hide-input"]
table("advice", spent.advice(), "With this many labels, do this. The intervals are paired.")

# %% [markdown] tags=["published"]
# In short: with no labels, use `pb.MD("auto")`. With two or four, the choice hardly matters. From
# eight, a supervised probe leads, by over eight points at 128; logistic regression and GPP do
# alike. Labels spent on $\lambda$ do about as well as those spent on the sign alone.


# %% tags=["summary", "hide-input"]
def carried_to(target: Cell, cells: Sequence[Cell], directions: Sequence[Floats]) -> float:
    """The mean accuracy of the directions that the same states gave on other data sets."""
    return np.mean(
        [
            carry(direction, source, target)
            for source, direction in zip(cells, directions, strict=True)
            if source.model_title == target.model_title and source is not target
        ]
    )


def judge(rule_results: Sequence[RuleResult], comparison: Comparison, spent: Spent) -> list[Claim]:
    cells, own = comparison.cells, comparison.accuracies("MD-Acc")
    auto, random = (
        [one.trained[AUTO] for one in rule_results],
        [s.trained["Random"] for s in comparison.results],
    )
    doubt, half = (
        scoring.why_no_verdict(cells, auto),
        [one.resampled_accuracy("λ = ½")[0] for one in rule_results],
    )
    found = [
        Claim.over_cells(
            f"λ transfers to another {name}",
            OPEN_QUESTION,
            "Its lead in test accuracy over the cell's own MD-Acc, in the mean over cells,",
            "above",
            -0.01,
            cells,
            draws_at(rule_results, best)[:, 0] - own,
            quantity="lead in accuracy over MD-Acc",
            shown_in="transfer-lambda",
            control=("The lead of a fixed λ = ½", np.mean(half - own)),
            why_no_verdict=doubt,
        )
        for name, field in LEFT_OUT.items()
        if (best := borrowed(rule_results, field))
    ]
    if len({cell.data for cell in cells}) > 1:
        found.append(
            Claim.over_cells(
                "The direction transfers to another data set",
                "",
                "Its test accuracy there, with its own sign and in the mean over cells,",
                "above",
                0.6,
                cells,
                [carried_to(cell, cells, auto) for cell in cells],
                quantity="accuracy there",
                shown_in="transfer-direction",
                control=(
                    "A random direction's accuracy",
                    np.mean([carried_to(c, cells, random) for c in cells]),
                ),
                why_no_verdict=doubt,
            )
        )
    count = min(8, max(count for count, _ in spent.test))
    lead = {
        use: spent.by_cell[count, use] - spent.by_cell[count, LOGISTIC] for use in (LAMBDA, SIGN)
    }
    return [
        *found,
        Claim.over_cells(
            f"{count} labels are better spent on λ than on logistic regression",
            OPEN_QUESTION,
            "The lead in test accuracy, in the mean over cells,",
            "above",
            0,
            cells,
            lead[LAMBDA],
            quantity="lead in accuracy",
            shown_in="few-labels",
            control=("The lead of setting only the sign", lead[SIGN].mean()),
            why_no_verdict=doubt,
        ),
    ]


verdicts("transfer", judge(rule_results, comparison, spent))

# %% [markdown]
# ## Limits
#
# The advice is a mean over cells, which can differ greatly. Where a model has no clear contrast, only the
# supervised probes improve with labels. They also answer another question: what *can* be read from
# the states, and not what stands out in them.

# %% [markdown] tags=["published"]
# **Try it.** Set `models` to `["EleutherAI/gpt-neo-125m"]`, and see how the advice changes.
