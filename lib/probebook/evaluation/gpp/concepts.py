"""The slides' Figure 2: which concepts can a probe read from which network, and how soon?"""

import itertools

import numpy as np
import pandas as pd

from probebook.evaluation import intervals
from probebook.evaluation.claims import Claim
from probebook.evaluation.intervals import Estimate
from probebook.gpp import baselines
from probebook.gpp.estimator import GPP
from probebook.probes.metrics import auroc
from probebook.vision.embedded import Images

COUNTS = (2, 4, 8, 16, 32, 64, 128)
COLOUR, GEOMETRY = "P1, colour", "P2, geometry"
TASKS = {COLOUR: ("warm floor", "warm wall", "warm object"), GEOMETRY: ("large", "round-topped")}


def learning_curves(images: Images, gpp: GPP, repeats: int, seed: int) -> pd.DataFrame:
    """Held-out AUROC. Repeats take a task's concepts in turn; all networks see the same scenes."""
    rows = []
    for task, count, repeat in itertools.product(TASKS, COUNTS, range(repeats)):
        concept = TASKS[task][repeat % len(TASKS[task])]
        for network, view in images.networks.items():
            rng = np.random.RandomState([seed, count, repeat])
            (A, y), Q = view.balanced(concept, count, rng), view.X[~view.pool]
            measures = gpp.fit(A, y).measures(Q)
            scores = {
                "GPP": measures.judged_probability,
                "LPE": baselines.lpe(A, y, Q, rng).judged_probability,
                "logistic regression": baselines.logistic_logits(A, y, Q)[0],
                "linear SVM": baselines.svm_margin(A, y, Q),
            }
            for method, score in scores.items():
                episteme = measures.episteme.mean() if method == "GPP" else np.nan
                value = auroc(view.concepts[concept][~view.pool], score)
                rows.append((task, network, method, count, repeat, value, episteme))
    columns = ["task", "network", "method", "observations", "repeat", "AUROC", "episteme"]
    return pd.DataFrame(rows, columns=columns)


def claims(curves: pd.DataFrame) -> list[Claim]:
    ours = curves[curves["method"] == "GPP"]
    aurocs = intervals.resampled_means(ours, ["observations", "task", "network"], "AUROC")
    episteme = intervals.resampled_means(ours, ["observations"], "episteme")

    def smaller_gap(count: int) -> Estimate:
        gaps = (aurocs[count, COLOUR, "M3"] - aurocs[count, COLOUR, "M2"],)
        return Estimate.of(
            np.minimum(*gaps, aurocs[count, GEOMETRY, "M2"] - aurocs[count, GEOMETRY, "M3"])
        )

    rises = np.diff([episteme[(count,)] for count in COUNTS], axis=0)
    return [
        Claim(
            "A probe finds the concepts that its model was trained on, and does worse on others",
            "the slides' Figure 2",
            "At 128 observations, the lesser of M3's lead in AUROC over M2 on colour and M2's over "
            "M3 on geometry",
            "above",
            0.05,
            smaller_gap(128),
        ),
        Claim(
            "About ten observations are enough to see that",
            "the slides' Figure 2",
            "The same at 8 observations",
            "above",
            0.05,
            smaller_gap(8),
        ),
        Claim(
            "Episteme rises with observations",
            "the slides' Figure 1",
            "The smallest rise in mean episteme over any doubling from 2 to 128",
            "above",
            0,
            Estimate.of(rises.min(0)),
        ),
    ]
