"""Does λ carry over to another data set or model? Does the direction?"""

import itertools
from collections.abc import Sequence

import pandas as pd

from probebook.evaluation import scoring
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.intervals import Estimate
from probebook.evaluation.questions.rules import OPEN, Ruled
from probebook.probes.choosing import AUTO, GRID
from probebook.probes.inputs import Floats
from probebook.probes.metrics import sign_free

_LEFT_OUT = {"data set": "data", "model": "model"}


def lambdas(ruled: Sequence[Ruled], comparison: Comparison) -> pd.DataFrame:
    """Each cell takes the λ with the best training accuracy on the other data sets, or models."""
    training = [sign_free(scoring.training_accuracy(one.cell, one.found["path"])) for one in ruled]
    rows = []
    for name, field in _LEFT_OUT.items():
        groups = [getattr(one.cell, field) for one in ruled]
        if len(set(groups)) < 2:
            continue
        best = [
            scoring.average(a for a, other in zip(training, groups, strict=True) if other != group)
            .round(12)
            .argmax()
            for group in groups
        ]
        test = scoring.average(
            scoring.sign_free_draws(one.cell, one.found["path"][[k]])
            for one, k in zip(ruled, best, strict=True)
        )
        lead = Estimate.of(test - comparison.accuracy_draws("MD-Acc"))
        rows.append((name, GRID[best].min(), GRID[best].max(), test[0], *lead))
    columns = ["left out", "lowest λ", "highest λ", "test", "lead over MD-Acc", "low", "high"]
    return pd.DataFrame(rows, columns=columns)


def directions(ruled: Sequence[Ruled]) -> pd.DataFrame:
    """One data set's direction and sign, scored on another that keeps its own normalisation."""
    return pd.DataFrame(
        {"model": source.cell.model_title, "from": source.cell.data_title}
        | {"to": target.cell.data_title, "accuracy": _carried(source, target)[0]}
        for source, target in _routes(ruled)
    )


def claims(ruled: Sequence[Ruled], left_out: pd.DataFrame) -> list[Claim]:
    found = [
        Claim(
            f"λ transfers to another {row['left out']}",
            OPEN,
            "Its lead in mean test accuracy over the cell's own MD-Acc",
            "above",
            -0.01,
            Estimate(row["lead over MD-Acc"], row["low"], row["high"]),
        )
        for row in left_out.to_dict("records")
    ]
    if away := [_carried(*route) for route in _routes(ruled) if route[0] is not route[1]]:
        found.append(
            Claim(
                "The direction transfers to another data set",
                "",
                "Its mean test accuracy there, with its own sign,",
                "above",
                0.6,
                Estimate.of(scoring.average(away)),
            )
        )
    return found


def _routes(ruled: Sequence[Ruled]) -> list[tuple[Ruled, Ruled]]:
    pairs = itertools.product(ruled, repeat=2)
    return [(a, b) for a, b in pairs if (a.cell.model, a.cell.part) == (b.cell.model, b.cell.part)]


def _carried(source: Ruled, target: Ruled) -> Floats:
    direction = scoring.signed(source.cell, source.found[AUTO])
    return scoring.draws(target.cell, scoring.hits_on_test(target.cell, direction))[:, 0]
