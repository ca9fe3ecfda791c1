"""The rules that judge the paper's claims about MD. Its own numbers are put through them too."""

import numpy as np

from probebook.evaluation import intervals, paper
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.intervals import Estimate
from probebook.probes.protocol import WIDE_SEARCH

OTHER_LOSSES = ["MA", "SMR", "PCA"]
# A direction counts as CCS's own from this share of the cosine that CCS has with itself.
NEARLY = 0.75
# One step of the paper's first grid from either end of it.
LOW_LAMBDA, HIGH_LAMBDA = 0.099, 0.891


def claims(comparison: Comparison) -> list[Claim]:
    return _direction_claims(comparison) + (
        _accuracy_claims(comparison) if comparison.labelled else []
    )


def _direction_claims(comparison: Comparison) -> list[Claim]:
    printed, own = paper.cells("cosine").mean(), comparison.cosine_draws("CCS")
    others = [method for method in OTHER_LOSSES if method in comparison.methods]
    closest = np.max([comparison.cosine_draws(method) for method in others], axis=0)
    return [
        Claim(
            "MD-CCS finds nearly CCS's direction",
            f"{printed['MD-CCS'] / printed['CCS']:.3f}",
            "MD-CCS's mean cosine to CCS, as a share of CCS's own,",
            "above",
            NEARLY,
            Estimate.of(comparison.cosine_draws("MD-CCS") / own),
        ),
        Claim(
            "The other losses do not",
            f"{printed[OTHER_LOSSES].max() / printed['CCS']:.3f}",
            f"The same share, for the closest of {', '.join(others)},",
            "below",
            NEARLY,
            Estimate.of(closest / own),
        ),
        Claim(
            "MD-CCS's λ is stable and near 1",
            f"{(paper.cells('lambda')['MD-CCS'] >= 0.9).mean():.3f}, searching from 0.9",
            "The share of cells in which a search of all [0, 0.999] ends at 0.9 or more",
            "above",
            0.75,
            intervals.share([one.lam(WIDE_SEARCH) >= 0.9 for one in comparison.scored]),
        ),
    ]


def _accuracy_claims(comparison: Comparison) -> list[Claim]:
    printed, ours = paper.cells("accuracy").mean(), comparison.accuracy_draws("MD-Acc")
    rivals = ["MD-CCS", *OTHER_LOSSES]
    best_rival = np.max([comparison.accuracy_draws(method) for method in rivals], axis=0)
    return [
        Claim(
            "MD-Acc beats CCS",
            f"{printed['MD-Acc'] - printed['CCS']:.3f}",
            "MD-Acc's lead in mean test accuracy",
            "above",
            0,
            Estimate.of(ours - comparison.accuracy_draws("CCS")),
        ),
        Claim(
            "MD-Acc beats the other label-free losses",
            f"{printed['MD-Acc'] - printed[rivals].max():.3f}",
            f"Its lead over the best of {', '.join(rivals)}",
            "above",
            0,
            Estimate.of(ours - best_rival),
        ),
        Claim(
            "MD-Acc's λ sits near 0 or 1",
            f"{np.mean([_is_extreme(lam) for lam in paper.cells('lambda')['MD-Acc']]):.3f}",
            f"The share of cells with λ at most {LOW_LAMBDA} or at least {HIGH_LAMBDA}",
            "above",
            0.5,
            intervals.share([_is_extreme(one.lam("MD-Acc")) for one in comparison.scored]),
        ),
    ]


def _is_extreme(lam: float) -> bool:
    return lam <= LOW_LAMBDA or lam >= HIGH_LAMBDA
