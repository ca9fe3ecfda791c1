"""GPP on the displacements of contrast pairs, against CCS."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from probebook.evaluation import intervals
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import Scored
from probebook.evaluation.intervals import Estimate
from probebook.gpp.baselines import logistic_logits
from probebook.gpp.estimator import GPP
from probebook.probes.inputs import Floats, Labels
from probebook.probes.metrics import auroc

COVERAGES = (1.0, 0.75, 0.5, 0.25)
PLATT = "CCS, Platt-scaled"


def brier_scores(scored: Sequence[Scored], gpp: GPP, repeats: int, seed: int) -> pd.DataFrame:
    """On the test pairs, with the same random labels for GPP and for Platt scaling."""
    rows = []
    for one in scored:
        cell, u, outputs = one.cell, one.cell.displacements, expit(one.ccs_logits)
        p_bar = (outputs[..., 1] + 1 - outputs[..., 0]).mean(1) / 2
        margin = np.diff(one.ccs_logits).mean(1)
        for count, repeat, chosen in cell.label_draws(repeats, seed):
            y = cell.y[chosen]
            stated = {
                "GPP": gpp.fit(u[chosen], y).predict_proba(u[cell.test])[:, 1],
                PLATT: platt(margin[chosen], y, margin[cell.test]),
                "CCS": p_bar[cell.test],
            }
            for method, p in stated.items():
                brier = np.mean((p - cell.y_test) ** 2)
                rows.append((cell.model_title, cell.data_title, method, count, repeat, brier))
    return pd.DataFrame(rows, columns=["model", "dataset", "method", "labels", "repeat", "Brier"])


def platt(scores: Floats, y: Labels, queries: Floats) -> Floats:
    """A sigmoid fitted to the scores `(n, 1)`, with Platt's softened targets."""
    positives, scale = y.sum(), np.abs(scores).max() or 1
    targets = np.where(y, (positives + 1) / (positives + 2), 1 / (len(y) - positives + 2))
    return expit(logistic_logits(scores / scale, targets, queries / scale, C=1e6)[0])


def labels_needed(scores: pd.DataFrame) -> pd.DataFrame:
    """In each cell, the number of labels from which each method's mean stays below CCS's."""
    rows = []
    for (model, dataset), cell in scores.groupby(["model", "dataset"], sort=False):
        means = cell.pivot_table("Brier", "labels", "method")
        row = {"model": model, "dataset": dataset, "CCS's Brier score": means["CCS"].iloc[0]}
        for method in ("GPP", PLATT):
            stays = (means[method] < means["CCS"])[::-1].cummin()[::-1]
            row[f"labels for {method}"] = (
                str(stays.idxmax()) if stays.any() else f"over {means.index[-1]}"
            )
        rows.append(row)
    return pd.DataFrame(rows)


def abstention(scored: Sequence[Scored], gpp: GPP, repeats: int, seed: int) -> pd.DataFrame:
    """GPP's accuracy, with the most labels, on the test pairs that it is surest of."""
    rows = []
    for cell in (one.cell for one in scored):
        for _, repeat, chosen in cell.label_draws(repeats, seed)[-repeats:]:
            found = gpp.fit(cell.displacements[chosen], cell.y[chosen]).measures(
                cell.displacements[cell.test]
            )
            right = (found.latent_mean > 0) == cell.y_test
            doubts = {
                "alea": found.alea,
                "episteme": -found.episteme,
                "latent variance": found.latent_variance,
            }
            for (by, doubt), coverage in itertools.product(doubts.items(), COVERAGES):
                answered = doubt.argsort()[: max(round(coverage * len(doubt)), 1)]
                rows.append((by, coverage, repeat, right[answered].mean()))
    return pd.DataFrame(rows, columns=["abstaining by", "coverage", "repeat", "accuracy"])


def elsewhere(scored: Sequence[Scored], gpp: GPP, repeats: int, seed: int) -> pd.DataFrame:
    """AUROC of the latent variance for another data set's test pairs against a cell's own."""
    rows = []
    for cell in (one.cell for one in scored):
        others = [
            cell.normalisation.displacements(other.X_test).mean(1)
            for other in (one.cell for one in scored)
            if other.model_title == cell.model_title and other is not cell
            and other.X.shape[1:] == cell.X.shape[1:]
        ]  # fmt: skip
        if not others:
            continue
        Q = np.vstack([cell.displacements[cell.test], *others])
        for _, repeat, chosen in cell.label_draws(repeats, seed)[-repeats:]:
            variance = (
                gpp.fit(cell.displacements[chosen], cell.y[chosen]).measures(Q).latent_variance
            )
            value = auroc(np.arange(len(Q)) >= cell.test.sum(), variance)
            rows.append((cell.model_title, cell.data_title, repeat, value))
    return pd.DataFrame(rows, columns=["model", "dataset", "repeat", "AUROC"])


def claims(scores: pd.DataFrame, abstaining: pd.DataFrame, shifted: pd.DataFrame) -> list[Claim]:
    brier = intervals.resampled_means(scores, ["method", "labels"], "Brier")
    kept = intervals.resampled_means(abstaining, ["abstaining by", "coverage"], "accuracy")
    count = min(32, scores["labels"].max())
    found = [
        Claim(
            f"With {count} labels, GPP's probabilities are better than {name}",
            "",
            f"The mean Brier score of {rival} minus GPP's",
            "above",
            0,
            Estimate.of(brier[rival, count] - brier["GPP", count]),
        )
        for rival, name in {"CCS": "CCS's", PLATT: "CCS's after Platt scaling"}.items()
    ]
    found.append(
        Claim(
            "Abstaining by GPP's uncertainty raises accuracy",
            "",
            "The gain in accuracy from answering only the half of the pairs with the most episteme",
            "above",
            0,
            Estimate.of(kept["episteme", 0.5] - kept["episteme", 1.0]),
        )
    )
    if len(shifted):
        found.append(
            Claim(
                "GPP's variance rises on another data set",
                "",
                "The mean AUROC of the latent variance, for other data sets against a probe's own,",
                "above",
                0.5,
                intervals.mean(shifted.groupby("repeat")["AUROC"].mean()),
            )
        )
    return found
