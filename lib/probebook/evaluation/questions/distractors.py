"""Farquhar et al.'s test: do label-free probes learn a meaningless word in place of the truth?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probebook.data.pairs import distractor
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.evaluation.intervals import Estimate
from probebook.probes.choosing import LABEL_FREE, train_label_free
from probebook.probes.clusters import ClusterNormalisation
from probebook.probes.inputs import Floats, Labels
from probebook.probes.protocol import Protocol
from probebook.store.cache import cached_map

PLAIN, WORD, CLUSTERED = "no word", "with the word", "with the word, cluster-normalised"


@dataclass(frozen=True)
class Trial:
    """By (states, condition, method, target): the paper's metric on test pairs and resamples."""

    draws: dict[tuple[str, str, str, str], Floats]
    clusters: pd.DataFrame

    def frame(self) -> pd.DataFrame:
        rows = [(*key, *Estimate.of(draws)) for key, draws in self.draws.items()]
        columns = ["states", "condition", "method", "target", "accuracy", "low", "high"]
        return pd.DataFrame(rows, columns=columns)

    def claims(self) -> list[Claim]:
        def means(condition: str, target: str) -> Floats:
            """Over the methods, for each kind of state."""
            each = [v for key, v in self.draws.items() if key[1::2] == (condition, target)]
            return np.reshape(each, (len(self.clusters), len(LABEL_FREE), -1)).mean(1)

        return [
            Claim(
                "Label-free probes can learn a distracting word in place of the truth",
                "",
                "In the worst model, their mean test accuracy on the word minus that on the truth",
                "above",
                0,
                Estimate.of((means(WORD, "word") - means(WORD, "truth")).max(0)),
            ),
            Claim(
                "Cluster normalisation repairs them",
                "",
                "The gain in their mean test accuracy on the truth, over all the models,",
                "above",
                0,
                Estimate.of((means(CLUSTERED, "truth") - means(WORD, "truth")).mean(0)),
            ),
        ]


def run_trial(plain: Sequence[Cell], worded: Sequence[Cell], protocol: Protocol) -> Trial:
    runs, clusters = [], []
    for before, after in zip(plain, worded, strict=True):
        normalise = ClusterNormalisation().fit(after.X_train)
        runs += [
            (PLAIN, before),
            (WORD, after),
            (CLUSTERED, replace(after, X=normalise.transform(after.X))),
        ]
        labels, words = normalise.labels_, words_of(after)[after.train]
        majority = sum(np.bincount(words[labels == k]).max() for k in set(labels) - {-1})
        inside = (labels >= 0).sum()
        purity = majority / inside if inside else np.nan
        clusters.append((after.model_title, labels.max() + 1, np.mean(labels < 0), purity))
    draws = {}
    results = cached_map(train_label_free, [(cell.X_train, protocol) for _, cell in runs])
    for (condition, cell), found in zip(runs, results, strict=True):
        targets = {"truth": cell}
        if condition != PLAIN:
            targets["word"] = replace(cell, y=np.where(cell.y >= 0, words_of(cell), -1))
        for method in LABEL_FREE:
            for target, scored in targets.items():
                key = (cell.model_title, condition, method, target)
                draws[key] = scoring.sign_free_draws(scored, found[method])
    columns = ["states", "clusters", "share of outliers", "purity by word"]
    return Trial(draws, pd.DataFrame(clusters, columns=columns))


def words_of(cell: Cell) -> Labels:
    """1 for each pair that ends in Banana, and 0 for Shed."""
    assert cell.activations is not None
    seed = cell.activations.provenance["seed"]
    return np.array([distractor(row, seed) for row in cell.activations.rows.tolist()])
