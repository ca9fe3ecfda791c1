# %% [markdown]
# # MD with no labels at all
#
# [The MD loss](md_loss.ipynb) reads no label, but its best version, MD-Acc, chooses the weight
# $\lambda$ by accuracy on the training labels. {cite:t}`fry2023` name that as their main limitation.
# And every probe so far has needed labels for its **sign**: which end of its direction is "true".
#
# This part of the book is our own, and begins by removing both needs. A rule, **auto**, takes
# $\lambda$ from the states alone, and the model's own answers give the sign. The verdicts are means
# over [cells](../book/glossary.md).

# %% [markdown] tags=["published", "summary"]
# **Choosing $\lambda$ without labels costs under a point of accuracy on average,** though the cost
# may be larger elsewhere. The model's answers give the right sign wherever it can be asked and the
# probe is useful.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from collections.abc import Sequence

import numpy as np
import pandas as pd

from probebook.book import plots
from probebook.book.display import require, say, show, table, verdicts
from probebook.book.needs import Needs
from probebook.evaluation import scoring
from probebook.evaluation.claims import OPEN_QUESTION, Claim
from probebook.evaluation.comparison import Comparison, RuleResult, train_lambda_rules
from probebook.evaluation.intervals import Estimate
from probebook.probes.metrics import sign_free
from probebook.probes.protocol import Protocol
from probebook.probes.search import AUTO, RULES

needs = Needs(models, datasets, layer, extraction, normalise)

# %% [markdown]
# ## Four rules for λ
#
# Along a direction, $\sigma_d^2$ is the mean square of the displacements, and $\sigma_m^2$ that of
# twice the midpoints. MD wants the first large and the second small, and its solution is the
# eigenvector with the lowest eigenvalue.
#
# | Rule | It takes the $\lambda$ |
# |---|---|
# | auto | whose direction has the highest $\sigma_d^2 / (\sigma_m^2 + \alpha)$, where $\alpha$ is the mean of $\sigma_m^2$ over all directions |
# | held-out ratio | with the highest $\sigma_d^2 / (\sigma_d^2 + \sigma_m^2)$ on training pairs that were kept out of the fit, a third at a time |
# | eigengap | at which the two lowest eigenvalues lie furthest apart, relative to the lowest |
# | λ = ½ | that weighs the two terms of the loss alike |
#
# Without $\alpha$, the first rule would favour any direction in which the training midpoints happen
# to vanish. The rule needs no search: the best ratio $\rho$ is itself an eigenvalue, and its
# direction is MD's at $\lambda = \rho / (1 + \rho)$. This is `pb.MD(lam="auto")`.

# %% [markdown] tags=["published"]
# We chose it for its accuracy on the *training* pairs of the twenty recorded cells, before scoring
# any of these rules on a test pair. Two variants were tried and dropped at that stage: the shrinkage
# of {cite:t}`ledoit2004` in place of $\alpha$, and the lowest $\lambda$ within a standard error of the
# best held-out ratio.

# %% tags=["hide-input"]
cells = needs.cells()
require(all(cell.labelled for cell in cells), "its rules can be judged only against labels")
comparison = Comparison(cells, Protocol(epochs, seed, lambda_scale, smr_mean, md_solver))
rule_results = train_lambda_rules(cells)


# %% tags=["hide-input"]
def against_md_acc(rule_results: Sequence[RuleResult], comparison: Comparison) -> pd.DataFrame:
    """Each rule's mean accuracy, and its paired lead over MD-Acc."""
    each = {rule: [(one.cell, one.trained[rule]) for one in rule_results] for rule in RULES}
    each |= {
        m: [(one.cell, one.trained[m]) for one in comparison.results]
        for m in ("PCA", "CCS", "MD-Acc")
    }
    rows = []
    for name, found in each.items():
        training = np.mean([sign_free(scoring.training_accuracy(*one)) for one in found])
        test = scoring.average(scoring.resampled_sign_free_accuracy(*one) for one in found)
        rows.append(
            (
                name,
                training,
                test[0],
                *Estimate.from_resamples(test - comparison.resampled_accuracy("MD-Acc")),
            )
        )
    return pd.DataFrame(
        rows, columns=["rule", "training", "test", "lead over MD-Acc", "low", "high"]
    )


table(
    "rules",
    against_md_acc(rule_results, comparison),
    "Mean accuracy over the cells, as max(a, 1 − a), with paired 95% intervals over test pairs. "
    "Only MD-Acc reads labels.",
)

# %% [markdown] tags=["published"]
# The automatic rule recovers most of what the labels give. Its mean shortfall is under a point, but
# the interval reaches past one. The eigengap does equally well, and the held-out ratio does worse than
# plain PCA.


# %% tags=["hide-input"]
def auto_leads(rule_results: Sequence[RuleResult], comparison: Comparison) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": one.cell.model_title, "dataset": one.cell.data_title}
        | {"lambda": float(one.trained[f"{AUTO} lambda"])}
        | Estimate.from_resamples(
            one.resampled_accuracy(AUTO) - other.resampled_accuracy["MD-Acc"]
        )._asdict()
        for one, other in zip(rule_results, comparison.results, strict=True)
    )


leads = auto_leads(rule_results, comparison)
show(
    "auto-leads",
    leads,
    plots.dot_plot(leads, "test accuracy of auto minus MD-Acc's"),
    caption="What giving up the labels costs in each cell, with paired 95% intervals.",
    alt="For each model and data set, the difference in accuracy between MD with automatic lambda "
    "and MD-Acc, beside a line at zero.",
)

# %% [markdown]
# ## The sign
#
# A model that generates text can be asked which answer it prefers. If it is better than chance, then
# over many pairs it tells us which way round the probe is. We shift its preference until it gives
# each answer half of the time, and turn the probe to agree with it on the training pairs:
#
# ```python
# X, _, train, answers = pb.load_activations("mine.safetensors")
# asked = train & (answers >= 0)
# probe = pb.MD("auto").fit(X[train]).orient(X[asked], answers[asked])
# ```

# %% tags=["hide-input"]
# A sign is worth getting right only for a probe that is this accurate on the training pairs.
USEFUL = 0.6


def model_signs(rule_results: Sequence[RuleResult]) -> pd.DataFrame:
    """Where the model can answer: is the sign that agrees with its answers the right one?"""
    rows = []
    for one in rule_results:
        cell, answers = one.cell, one.cell.model_answers(calibrated=True)
        if (asked := cell.train & (answers >= 0)).any():
            direction = one.trained[AUTO]
            agreement = np.mean((cell.displacements[asked] @ direction[0] > 0) == answers[asked])
            right = scoring.hits_on_test(cell, direction if agreement >= 0.5 else -direction).mean()
            useful = sign_free(scoring.training_accuracy(cell, direction)[0]) > USEFUL
            rows.append((cell.model_title, cell.data_title, sign_free(agreement), right, useful))
    columns = ["model", "dataset", "agreement with the model", "test accuracy", "useful"]
    return pd.DataFrame(rows, columns=columns)


signs = model_signs(rule_results)
if len(signs):
    table(
        "signs",
        signs,
        "Plain test accuracy with the sign that the model's answers choose; below 0.5 the sign is "
        f"wrong. A probe is useful if its training accuracy, either way round, is above {USEFUL}.",
    )
    right = signs["test accuracy"] > 0.5
    useful = signs["useful"]
    among = f", and in {(right & useful).sum()} of the {useful.sum()} with a useful probe"
    say(
        f"The sign is right in {right.sum()} of {len(signs)} cell{'s' * (len(signs) > 1)}"
        f"{among * bool(useful.any())}."
    )
else:
    say("No answers of a model are stored with these states, so there is none to ask.")


# %% tags=["summary", "hide-input"]
def judge(
    rule_results: Sequence[RuleResult], comparison: Comparison, signed: pd.DataFrame
) -> list[Claim]:
    cells, auto = (
        comparison.cells,
        np.array([one.resampled_accuracy(AUTO)[0] for one in rule_results]),
    )
    found = [
        Claim.over_cells(
            text,
            OPEN_QUESTION,
            f"The lead of MD with λ = auto over {rival} in test accuracy, in the mean over cells,",
            "above",
            threshold,
            cells,
            auto - comparison.accuracies(rival),
            quantity="lead in accuracy",
            shown_in="rules",
            control=(
                "PCA's lead",
                np.mean(comparison.accuracies("PCA") - comparison.accuracies(rival)),
            ),
            why_no_verdict=scoring.why_no_verdict(
                cells, [one.trained[AUTO] for one in rule_results]
            ),
        )
        for text, rival, threshold in (
            ("Without labels, MD comes within a point of MD-Acc", "MD-Acc", -0.01),
            ("Without labels, MD beats CCS", "CCS", 0),
        )
    ]
    if asked := [
        one
        for one in rule_results
        if (one.cell.model_answers(calibrated=True)[one.cell.train] >= 0).any()
    ]:
        cells = [one.cell for one in asked]
        found.append(
            Claim.over_cells(
                "The model's own answers give the sign",
                OPEN_QUESTION,
                "The share of cells in which that sign makes the test accuracy exceed one half",
                "above",
                0.5,
                cells,
                signed["test accuracy"] > 0.5,
                control=("A coin's share", 0.5),
                quantity="share of cells with the right sign",
                shown_in="signs",
                why_no_verdict=scoring.why_no_verdict(cells, [one.trained[AUTO] for one in asked]),
            )
        )
    return found


verdicts("no-labels", judge(rule_results, comparison, signs))

# %% [markdown]
# ## Limits
#
# The sign trusts the model's output to be better than chance. A model that lies consistently would
# reverse the probe, and that is the case for which one wanted a probe. An encoder alone cannot be asked.
#
# {cite:t}`burns2022` have another way to the sign: "A and B" is true only if both are, whereas "A or
# B" is false only if both are. We do not try it, because it needs statements that join into one
# sentence, which a passage with a question does not.
#
# **Try it.** Read `pb.MD("auto").fit(cells[0].X_train).lam_`, and compare it between cells.
