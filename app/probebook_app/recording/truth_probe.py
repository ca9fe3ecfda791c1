"""Make the ready-made truth probe from the six recorded topics.

Its users bring other topics. So its method and its centring are chosen, and its probability is
calibrated, on the answers to each topic of a probe that was fitted on the other five.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from probebook.evaluation.cells import Cell
from probebook.probes.file_means import FileMeans
from probebook.probes.inputs import Floats
from probebook.recorded import truth
from probebook.store.saved_probes import save_probe
from probebook_app.loading import read_files
from probebook_app.probing.fitting import STATEMENT_METHODS, fit_for_saving, probe_metadata
from probebook_app.probing.merging import merge, with_raw_states

# Each row is centred on the nearest topic's mean, or all on one mean.
CENTRINGS = ("nearest topic", "one mean")


def record(folder: Path, out: Path) -> Path:
    """Write the probe into the folder `out`, from the topics' files in `folder`."""
    paths = [folder / name for name in truth.TOPIC_FILES]
    topics = read_files(paths, None, truth.READ_AT)
    y = np.concatenate([topic.y for topic in topics])
    margins = {
        (method, centring): _left_out_margins(topics, method, centring)
        for method in STATEMENT_METHODS
        for centring in CENTRINGS
    }
    accuracies = {choice: ((values > 0) == y).mean() for choice, values in margins.items()}
    best = max(accuracies, key=accuracies.__getitem__)

    probe = _fitted(topics, *best)
    # With no intercept, the probability is ½ at the probe's own threshold.
    calibration = LogisticRegression(fit_intercept=False).fit(margins[best][:, None], y)
    probe.slope_ = float(calibration.coef_[0, 0])
    about = probe_metadata(merge(topics), probe, topics, paths)
    about["left_out_accuracy"] = {", ".join(choice): accuracies[choice] for choice in accuracies}
    save_probe(probe, out / truth.PROBE, about)
    return out / truth.PROBE


def _left_out_margins(topics: Sequence[Cell], method: str, centring: str) -> Floats:
    """Score all the rows of each topic with a probe of the other topics' training rows."""
    margins = []
    for topic in topics:
        others = [other for other in topics if other is not topic]
        margins.append(_fitted(others, method, centring).decision_function(topic.X))
    return np.concatenate(margins)


def _fitted(topics: Sequence[Cell], method: str, centring: str) -> Any:
    probe, cell = clone(STATEMENT_METHODS[method]), merge(topics)
    if centring == "one mean":
        cell = with_raw_states(cell, topics)
    fit_for_saving(cell, probe, None, topics)
    if centring == "one mean":
        mean, gain = probe._normalisation.mean, probe._normalisation.gain
        probe._file_means = FileMeans.of(mean[None], gain, either_order=True)
    return probe
