"""The best use of a few labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probebook.evaluation import scoring
from probebook.evaluation.claims import Claim
from probebook.evaluation.intervals import Estimate
from probebook.evaluation.questions.rules import OPEN, Ruled
from probebook.gpp.baselines import logistic_logits
from probebook.gpp.estimator import GPP
from probebook.probes.choosing import AUTO
from probebook.probes.inputs import Floats, Labels

SIGN, LAMBDA, LOGISTIC = "sign of MD, auto", "λ and sign of MD", "logistic regression"


@dataclass(frozen=True)
class Spent:
    """By (labels, use): mean plain accuracy on the training pairs not drawn, and test draws."""

    training: dict[tuple[int, str], float]
    test: dict[tuple[int, str], Floats]

    def frame(self) -> pd.DataFrame:
        rows = [(use, count, *Estimate.of(draws)) for (count, use), draws in self.test.items()]
        return pd.DataFrame(rows, columns=["use", "labels", "test accuracy", "low", "high"])

    def advice(self) -> pd.DataFrame:
        """For each number of labels, the use that does best on the other training pairs."""
        rows = []
        for count in dict.fromkeys(count for count, _ in self.test):
            keys = (key for key in self.test if key[0] == count)
            best, second, *_ = sorted(keys, key=lambda key: -self.training[key])
            lead = Estimate.of(self.test[best] - self.test[second])
            rows.append((count, best[1], self.test[best][0], second[1], *lead))
        columns = ["labels", "spend them on", "test accuracy", "runner-up", "lead", "low", "high"]
        return pd.DataFrame(rows, columns=columns)

    def claim(self) -> Claim:
        count = min(8, max(count for count, _ in self.test))
        return Claim(
            f"{count} labels are better spent on λ than on logistic regression",
            OPEN,
            "The lead in mean test accuracy",
            "above",
            0,
            Estimate.of(self.test[count, LAMBDA] - self.test[count, LOGISTIC]),
        )


def spend(ruled: Sequence[Ruled], repeats: int, seed: int) -> Spent:
    training, test = defaultdict(list), defaultdict(list)
    for one in ruled:
        cell, hits = one.cell, defaultdict(list)
        for count, _, chosen in cell.label_draws(repeats, seed):
            rest = np.setdiff1d(np.flatnonzero(cell.known), chosen)
            for use, margins in _uses(one, chosen).items():
                right = (margins > 0) == cell.y
                training[count, use].append(right[rest if len(rest) else chosen].mean())
                hits[count, use].append(right[cell.test])
        draws = scoring.draws(cell, np.array([np.mean(rows, axis=0) for rows in hits.values()]))
        for key, column in zip(hits, draws.T, strict=True):
            test[key].append(column)
    shared = [key for key in test if len(test[key]) == len(ruled)]
    return Spent(
        {key: float(np.mean(training[key])) for key in shared},
        {key: scoring.average(test[key]) for key in shared},
    )


def _uses(one: Ruled, chosen: np.ndarray) -> dict[str, Floats]:
    """Every pair's margin, for each way to spend the chosen pairs' labels."""
    u, y = one.cell.displacements, one.cell.y[chosen]
    # A pair reversed has the other label, so logistic regression always sees both classes.
    mirrored = np.vstack([u[chosen], -u[chosen]]), np.concatenate([y, 1 - y])
    return {
        SIGN: _best_signed(one.found[AUTO] @ u.T, chosen, y),
        LAMBDA: _best_signed(one.found["path"] @ u.T, chosen, y),
        LOGISTIC: logistic_logits(*mirrored, u, C=0.5)[0],
        "GPP": GPP().fit(u[chosen], y).measures(u).latent_mean,
    }


def _best_signed(margins: Floats, chosen: np.ndarray, y: Labels) -> Floats:
    """The row that is right, or wrong, most often. Its mean margin breaks a tie between signs."""
    agreement = margins[:, chosen] * (2 * y - 1)
    votes = np.sign(agreement).sum(1)
    best = np.abs(votes).argmax()
    return margins[best] * np.sign(votes[best] or agreement[best].sum())
