"""Do methods with like directions give like answers?"""

import itertools

import numpy as np
import pandas as pd

from probebook.evaluation import scoring
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.intervals import Estimate
from probebook.evaluation.questions.rules import OPEN
from probebook.probes.inputs import Floats
from probebook.probes.metrics import cosines, sign_free


def pairwise(comparison: Comparison) -> pd.DataFrame:
    """For each two methods, their cosine and how often they agree, averaged over the cells."""
    rows = []
    for first, second in itertools.combinations(comparison.methods, 2):
        cosine = np.mean(
            [cosines(s.found[first], s.found[second]).mean() for s in comparison.scored]
        )
        rows.append((first, second, cosine, *Estimate.of(_agreement(comparison, first, second))))
    return pd.DataFrame(rows, columns=["first", "second", "cosine", "agreement", "low", "high"])


def claim(comparison: Comparison) -> Claim:
    return Claim(
        "MD-CCS also answers more like CCS than PCA does",
        OPEN,
        "The difference in their agreement with CCS on test pairs",
        "above",
        0,
        Estimate.of(_agreement(comparison, "CCS", "MD-CCS") - _agreement(comparison, "CCS", "PCA")),
    )


def _agreement(comparison: Comparison, first: str, second: str) -> Floats:
    """The share of like answers, or of opposite ones if that is higher. It reads no label."""
    each = []
    for one in comparison.scored:
        u = one.cell.by_template[one.cell.test]
        same = (u @ one.found[first].T > 0) == (u @ one.found[second].T > 0)
        each.append(sign_free(scoring.draws(one.cell, same.mean(1).T)).mean(1))
    return scoring.average(each)
