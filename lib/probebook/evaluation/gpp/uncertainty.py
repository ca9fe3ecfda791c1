"""Fuzzy concepts and unfamiliar inputs."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from probebook.evaluation import intervals
from probebook.evaluation.claims import Claim
from probebook.evaluation.intervals import Estimate
from probebook.gpp import baselines
from probebook.gpp.estimator import GPP
from probebook.probes.inputs import Floats, Labels
from probebook.probes.metrics import auroc
from probebook.vision.embedded import Embedded, Images

COUNTS = (2, 8, 32, 128)
LEVELS = (0.25, 0.5, 0.75, 1.0)
QUERIES = 250


def fuzzy(images: Images, gpp: GPP, repeats: int, seed: int) -> pd.DataFrame:
    """A row for each query, when a positive label is kept with each probability of `LEVELS`."""
    frames = []
    for view, concept, _ in _settings(images):
        rows = np.flatnonzero(~view.pool)
        rows = np.random.RandomState(seed).permutation(rows)[:QUERIES]
        for count, repeat, level in itertools.product(COUNTS, range(repeats), LEVELS):
            rng = np.random.RandomState([seed, count, repeat, LEVELS.index(level)])
            A, y = _blurred(*view.balanced(concept, count, rng), level, rng)
            fitted: dict[str, Any] = {"GPP": gpp.fit(A, y).measures(view.X[rows])}
            for method, found in {**fitted, "LPE": baselines.lpe(A, y, view.X[rows], rng)}.items():
                columns = {"images": view.title, "method": method, "observations": count}
                columns |= {"repeat": repeat, "level": level}
                columns |= {"true": level * view.concepts[concept][rows]}
                frames.append(
                    pd.DataFrame(
                        columns | {"judged": found.judged_probability, "episteme": found.episteme}
                    )
                )
    return pd.concat(frames, ignore_index=True)


def correlations(queries: pd.DataFrame) -> pd.DataFrame:
    """Pearson's correlation of true and judged probability, over the queries at all four levels."""
    groups = queries.groupby(["images", "method", "observations", "repeat"], sort=False)
    return groups["true"].corr(queries["judged"]).rename("correlation").reset_index()


def unfamiliar(images: Images, gpp: GPP, repeats: int, seed: int) -> pd.DataFrame:
    """AUROC for telling queries like the observations from a held-out kind, and from noise."""
    rows = []
    for view, concept, kind in _settings(images):
        strange = view.concepts[kind]
        groups = {
            "familiar": view.X[~view.pool & ~strange],
            f"held out: {kind}": view.X[~view.pool & strange],
        }
        groups["noise"] = view.noise
        Q, group = (
            np.vstack(list(groups.values())),
            np.repeat(list(groups), list(map(len, groups.values()))),
        )
        for count, repeat in itertools.product(COUNTS[1:], range(repeats)):
            rng = np.random.RandomState([seed, count, repeat])
            A, y = view.balanced(concept, count, rng, among=~strange)
            scores = {
                "GPP": -gpp.fit(A, y).measures(Q).latent_variance,
                "LPE": baselines.lpe(A, y, Q, rng).episteme,
                "MaxProb": baselines.max_prob(A, y, Q),
                "Mahalanobis": baselines.mahalanobis(A, y, Q),
            }
            for other, (method, score) in itertools.product(list(groups)[1:], scores.items()):
                both = np.isin(group, ["familiar", other])
                value = auroc(group[both] == "familiar", score[both])
                rows.append((view.title, other, method, count, repeat, value))
    columns = ["images", "unfamiliar", "method", "observations", "repeat", "AUROC"]
    return pd.DataFrame(rows, columns=columns)


def claims(tracked: pd.DataFrame, detected: pd.DataFrame) -> list[Claim]:
    correlation = intervals.resampled_means(tracked, ["method"], "correlation")
    aurocs = intervals.resampled_means(detected, ["method"], "AUROC")
    ours = aurocs.pop(("GPP",))
    return [
        Claim(
            "Judged probability tracks label noise better than LPE's",
            "",
            "GPP's lead in the correlation of judged and true probability, over both kinds of "
            "image and 2 to 128 observations,",
            "above",
            0,
            Estimate.of(correlation[("GPP",)] - correlation[("LPE",)]),
        ),
        Claim(
            "The latent variance detects unfamiliar inputs as well as the baselines",
            "",
            "GPP's mean AUROC minus that of the best baseline, over four tests and "
            "8 to 128 observations,",
            "above",
            -0.02,
            Estimate.of(ours - np.max(list(aurocs.values()), axis=0)),
        ),
    ]


def _settings(images: Images) -> list[tuple[Embedded, str, str]]:
    """Embeddings, the concept to probe, and the kind of image to hold out."""
    return [
        (images.networks["M1"], "warm floor", "capsule"),
        (images.fashion, "footwear", "bag or trouser"),
    ]


def _blurred(
    A: Floats, y: Labels, level: float, rng: np.random.RandomState
) -> tuple[Floats, Labels]:
    """LPE needs both classes, so the labels are drawn until a positive one is left."""
    while not (kept := y * (rng.uniform(size=len(y)) < level)).any():
        pass
    return A, kept
