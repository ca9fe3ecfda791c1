"""Probes at every layer, the choice of one without the test pairs, and the pairs it gets wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from probebook.data.pairs import Pair
from probebook.errors import ProbebookError
from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell
from probebook.probes.choosing import contrast, train_plain
from probebook.probes.estimators import MD
from probebook.probes.metrics import hits
from probebook.probes.normalisation import Normalisation
from probebook.probes.protocol import Protocol
from probebook.store.activations import Activations
from probebook.store.cache import cached_map

# Every fourth training pair is held out, to choose the layer with.
FOLDS = 4


def sweep(activations: Activations, protocol: Protocol) -> pd.DataFrame:
    """A row for each part, layer and method. Layers whose halves are identical are skipped."""
    cells = {}
    for part in (p for p in ("encoder", "decoder") if p in activations.states):
        for layer in activations.layers[part]:
            cell = Cell.of(activations, part, layer)
            try:
                protocol.trainer(cell.X[_split(cell)[0]].astype(np.float64))
            except ProbebookError:
                continue
            cells[part, layer] = cell
    if not cells:
        raise ProbebookError("The two halves of the pairs are identical at every layer.")
    calls = [(c.X[_split(c)[0]], c.y[_split(c)[0]], protocol) for c in cells.values()]
    rows = []
    for ((part, layer), cell), found in zip(
        cells.items(), cached_map(train_plain, calls), strict=True
    ):
        fitted, held = _split(cell)
        normalise = Normalisation.of(cell.X[fitted].astype(np.float64))
        u = normalise.displacements(cell.X)
        for method in (m for m in ("CCS", "MD, auto", "PCA", "Supervised") if m in found):
            row: dict[str, Any] = {"part": part, "layer": layer, "method": method}
            row["held-out contrast"] = contrast(found[method], normalise(cell.X[held]))[0]
            if cell.labelled:
                sign = 1 if hits(found[method], u[fitted], cell.y[fitted]).mean() >= 0.5 else -1
                right = [hits(sign * found[method], u[s], cell.y[s])[0] for s in (held, cell.test)]
                test = intervals.mean(right[1])
                row["held-out accuracy"] = right[0].mean() if len(right[0]) else np.nan
                row |= {"test accuracy": test.value, "low": test.low, "high": test.high}
            rows.append(row)
    return pd.DataFrame(rows)


def chosen(frame: pd.DataFrame) -> pd.DataFrame:
    """Each method's best row by held-out accuracy, or by contrast. A tie goes to the later one."""
    has_labels = "held-out accuracy" in frame and frame["held-out accuracy"].notna().all()
    by = "held-out accuracy" if has_labels else "held-out contrast"
    best = frame[by].round(9)[::-1].groupby(frame["method"]).idxmax()
    return frame.loc[
        best[frame["method"].unique()], ["method", "part", "layer", by, *frame.columns[5:]]
    ]


def examples(cell: Cell, texts: Sequence[Pair], count: int = 6) -> pd.DataFrame:
    """The test pairs that MD gets wrong most firmly; without labels, those it is least sure of."""
    margins = cell.fit(MD("auto")).decision_function(cell.X)
    order = margins * (2 * cell.y - 1) if cell.labelled else np.abs(margins)
    shown = [k for k in order.argsort() if cell.test[k] and (order[k] < 0 or not cell.labelled)]
    rows = [
        (texts[k].row + 1, _shortened(texts[k].texts[0][int(margins[k] > 0)]), abs(margins[k]))
        for k in shown[:count]
    ]
    frame = pd.DataFrame(rows, columns=["row", "the statement that the probe chose", "margin"])
    return frame.assign(margin=frame["margin"] / np.abs(margins[cell.train]).mean())


def _split(cell: Cell) -> tuple[np.ndarray, np.ndarray]:
    """The training pairs to fit on, and those held out. Labelled ones are dealt out evenly."""
    order = np.flatnonzero(cell.train)
    order = order[np.argsort(cell.y[order], kind="stable")]
    held = order[FOLDS - 1 :: FOLDS]
    return np.setdiff1d(order, held), np.sort(held)


def _shortened(text: str) -> str:
    return text if len(text) < 600 else f"{text[:300]} […] {text[-250:]}"
