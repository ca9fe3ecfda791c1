"""Choosing λ, and the sign, without labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probebook.evaluation import intervals, scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.intervals import Estimate
from probebook.probes.choosing import AUTO, RULES, train_rules
from probebook.probes.inputs import Floats
from probebook.probes.metrics import sign_free
from probebook.store.cache import cached_map
from probebook.store.tensorfile import Tensors

OPEN = "an open question"
# A sign is worth getting right only for a probe that is this accurate on the training pairs.
USEFUL = 0.6


@dataclass(frozen=True)
class Ruled:
    """One cell, and what `train_rules` found on its training pairs."""

    cell: Cell
    found: Tensors

    def accuracy_draws(self, rule: str) -> Floats:
        return scoring.sign_free_draws(self.cell, self.found[rule])


def apply_rules(cells: Sequence[Cell]) -> list[Ruled]:
    return list(map(Ruled, cells, cached_map(train_rules, [(cell.X_train,) for cell in cells])))


def against_md_acc(ruled: Sequence[Ruled], comparison: Comparison) -> pd.DataFrame:
    """Each rule's mean accuracy, and its paired lead over MD-Acc."""
    each = {rule: [(one.cell, one.found[rule]) for one in ruled] for rule in RULES}
    each |= {
        m: [(one.cell, one.found[m]) for one in comparison.scored] for m in ("PCA", "CCS", "MD-Acc")
    }
    rows = []
    for name, found in each.items():
        training = np.mean([sign_free(scoring.training_accuracy(*one)) for one in found])
        test = scoring.average(scoring.sign_free_draws(*one) for one in found)
        rows.append(
            (name, training, test[0], *Estimate.of(test - comparison.accuracy_draws("MD-Acc")))
        )
    return pd.DataFrame(
        rows, columns=["rule", "training", "test", "lead over MD-Acc", "low", "high"]
    )


def auto_leads(ruled: Sequence[Ruled], comparison: Comparison) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": one.cell.model_title, "dataset": one.cell.data_title}
        | {"lambda": float(one.found[f"{AUTO} lambda"])}
        | Estimate.of(one.accuracy_draws(AUTO) - other.accuracy_draws["MD-Acc"])._asdict()
        for one, other in zip(ruled, comparison.scored, strict=True)
    )


def signs(ruled: Sequence[Ruled]) -> pd.DataFrame:
    """Where the model can answer: is the sign that agrees with its answers the right one?"""
    rows = []
    for one in ruled:
        cell, answers = one.cell, one.cell.model_answers(calibrated=True)
        if (asked := cell.train & (answers >= 0)).any():
            direction = one.found[AUTO]
            agreement = np.mean((cell.displacements[asked] @ direction[0] > 0) == answers[asked])
            right = scoring.hits_on_test(cell, direction if agreement >= 0.5 else -direction).mean()
            useful = sign_free(scoring.training_accuracy(cell, direction)[0]) > USEFUL
            rows.append((cell.model_title, cell.data_title, sign_free(agreement), right, useful))
    columns = ["model", "dataset", "agreement with the model", "test accuracy", "useful"]
    return pd.DataFrame(rows, columns=columns)


def claims(ruled: Sequence[Ruled], comparison: Comparison, signed: pd.DataFrame) -> list[Claim]:
    auto = scoring.average(one.accuracy_draws(AUTO) for one in ruled)
    found = [
        Claim(
            text,
            OPEN,
            f"The lead of MD with λ = auto over {rival}, in mean test accuracy,",
            "above",
            threshold,
            Estimate.of(auto - comparison.accuracy_draws(rival)),
        )
        for text, rival, threshold in (
            ("Without labels, MD comes within a point of MD-Acc", "MD-Acc", -0.01),
            ("Without labels, MD beats CCS", "CCS", 0),
        )
    ]
    if len(signed):
        found.append(
            Claim(
                "The model's own answers give the sign",
                OPEN,
                "The share of cells in which that sign makes the test accuracy exceed one half",
                "above",
                0.5,
                intervals.share(signed["test accuracy"] > 0.5),
            )
        )
    return found
