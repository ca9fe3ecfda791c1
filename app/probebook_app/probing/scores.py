"""Score probes on a user's states, and decide whether any of them beats chance.

This is the one place that decides it. The build, its landing page and the chapters `result` and
`layers` all read the column "beats chance" of `score_readers`. A "reader" is whatever answers a
question: a probe, the model itself, or a classifier that only counts the words.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from probebook.errors import ProbebookError, notify
from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell, Mask, select_rows
from probebook.evaluation.experiments import compare_cells
from probebook.evaluation.intervals import Estimate
from probebook.probes.baselines import Baseline, Logistic
from probebook.probes.estimators import CCS, MD, PairProbe
from probebook.probes.inputs import Labels
from probebook_app.data.word_counts import stored_word_counts
from probebook_app.probing.chance import SIGNIFICANCE_LEVEL, chance_p_value
from probebook_app.probing.layers import at_layer, cross_validate, has_layers

SUPERVISED, LABEL_FREE = "supervised", "label-free"
ZERO_SHOT, WORD_COUNTS = "zero-shot", "word counts"
# With no labels, the label-free probe is scored by its agreement with these.
WITH_CCS, WITH_MODEL = "with CCS", "with the model"
ON_TRAINING = "on training pairs"

# The probes that the build decides by. The chapters `result` and `layers` show the same two.
PROBES: Mapping[str, PairProbe] = {SUPERVISED: Logistic(), LABEL_FREE: MD("auto")}

# What a row of scores holds unless it says otherwise, in the order of the columns.
_DEFAULTS: dict[str, Any] = {
    "cell": "",
    "reader": "",
    "probe": False,
    "part": "",
    "layer": np.nan,
    "chosen": False,  # The training rows chose this layer.
    "given": False,  # It is the layer that the parameter `layer` names.
    "value": np.nan,
    "low": np.nan,
    "high": np.nan,
    "chance": np.nan,
    "rows": 0,
    "note": "",
    "p": np.nan,
}


def title(cell: Cell) -> str:
    """Name a cell's model and data set, whichever part and layer it holds."""
    return f"{cell.model_title.removesuffix(f' {cell.part}')} on {cell.data_title}"


def can_read(probe: PairProbe, cell: Cell) -> bool:
    """Say whether the cell has the labels, or the pairs, that the probe needs."""
    if probe.needs_labels() and not cell.labelled:
        return False
    return isinstance(probe, Baseline) or not cell.single


# The test


def _against_chance(cell: Cell, rows: Mask, answers: Labels) -> dict[str, Any]:
    """Return the accuracy of the answers to these rows, with its interval and Fisher's p."""
    y = cell.y[rows]
    p = chance_p_value(y, answers, select_rows(cell.groups, rows))
    return intervals.share(answers == y)._asdict() | {"rows": len(y), "p": p}


def score_readers(
    cells: Sequence[Cell], probes: Mapping[str, PairProbe], normalise: str
) -> pd.DataFrame:
    """Score the probes, the model's own answers and word counts on each cell that has labels.

    A probe has a row for the layer that the training rows chose, and one for the cell's own layer.
    A row "beats chance" if its p is below `SIGNIFICANCE_LEVEL` divided by the number of probes'
    rows, which is Bonferroni's correction. The layers that were not chosen need none, because they
    never meet the test rows. The column "chance" is the commoner test label's share.
    """
    rows = []
    for cell in cells:
        if not cell.labelled:
            continue
        scored = []
        for name, probe in probes.items():
            if can_read(probe, cell):
                scored += _score_probe(cell, name, probe, normalise)
        scored += _score_model(cell) + _score_word_counts(cell)
        rows += [_DEFAULTS | {"cell": title(cell), "chance": cell.chance} | row for row in scored]
    frame = _as_frame(rows)
    tests = max(frame["probe"].sum(), 1)
    frame["beats chance"] = frame.pop("p") < SIGNIFICANCE_LEVEL / tests
    # A file keeps the word counts' accuracy and not their answers, so their interval decides.
    frame["beats chance"] |= (frame["reader"] == WORD_COUNTS) & (frame["low"] > frame["chance"])
    return frame


def _as_frame(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Make a frame of rows of scores, whose columns have their types even if there is no row."""
    types = {name: type(value) for name, value in _DEFAULTS.items()}
    return pd.DataFrame(rows, columns=list(_DEFAULTS)).astype(types)


def _score_probe(cell: Cell, name: str, probe: PairProbe, normalise: str) -> list[dict[str, Any]]:
    """Score a probe at the layer that the training rows choose, if any, and at the cell's own."""
    given, chosen = (cell.part, cell.layer), None
    if has_layers(cell):
        tried = cross_validate(cell, probe, normalise)
        if len(tried):
            best = tried[tried["chosen"]].iloc[0]
            chosen = (best["part"], int(best["layer"]))

    rows = []
    for place in dict.fromkeys([chosen or given, given]):
        states = cell if place == given else at_layer(cell, *place)
        states = states.normalised_by(normalise)
        row: dict[str, Any] = {"reader": name, "probe": True, "part": states.part}
        row |= {"chosen": place == chosen, "given": place == given}
        if states.layer is not None:
            row["layer"] = states.layer
        try:
            answers = states.fit(clone(probe)).predict(states.X_test)
            row |= _against_chance(cell, cell.test, answers)
        except ProbebookError as error:
            notify(f"{cell.data_title}: {error}")
        rows.append(row)
    return rows


def _score_model(cell: Cell) -> list[dict[str, Any]]:
    """Score the model's own answers, less its bias for one half, if it was asked."""
    answers = cell.model_answers(calibrated=True)
    rows, note = _rows_to_score(cell, answered=(cell.y >= 0) & (answers >= 0))
    if not rows.any():
        return []
    return [{"reader": ZERO_SHOT, "note": note} | _against_chance(cell, rows, answers[rows])]


def _score_word_counts(cell: Cell) -> list[dict[str, Any]]:
    """Return what word counts alone scored on the cell's split, if its file has kept that."""
    stored = stored_word_counts(cell.activations)
    if not stored:
        return []
    accuracy = intervals.wilson(stored["accuracy"], stored["test_rows"])
    return [{"reader": WORD_COUNTS, "rows": stored["test_rows"]} | accuracy._asdict()]


def _rows_to_score(cell: Cell, answered: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], str]:
    """Choose the pairs on which to score the model's answers, with a note if not the test pairs."""
    if (answered & cell.test).any():
        return answered & cell.test, ""
    return answered, ON_TRAINING


# Reading the scores


def winners(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the rows, of a frame from `score_readers`, in which a probe beats chance."""
    return frame[frame["probe"] & frame["beats chance"]]


def headlines(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each cell and reader that has a score: the chosen layer's, if any."""
    return frame.dropna(subset="value").drop_duplicates(["cell", "reader"])


def given_away_by_words(frame: pd.DataFrame) -> list[str]:
    """Return the cells in which word counts beat chance, and reach every probe's interval."""
    titles = []
    for counts in frame[frame["reader"] == WORD_COUNTS].to_dict("records"):
        probes = frame[frame["probe"] & (frame["cell"] == counts["cell"])]
        if counts["beats chance"] and counts["value"] >= probes["low"].max():
            titles.append(counts["cell"])
    return titles


def best_layers(cells: Sequence[Cell], frame: pd.DataFrame) -> list[Cell]:
    """Return each cell that has scores, at the layer of its first probe that beats chance.

    If none does, it is the first probe's layer. The test accuracies have no other say.
    """
    fitted = frame[frame["probe"]].dropna(subset="value")
    ranked = fitted.sort_values("beats chance", ascending=False, kind="stable")
    first = ranked.drop_duplicates("cell").set_index("cell")
    return [
        at_layer(cell, first["part"][title(cell)], first["layer"][title(cell)])
        for cell in cells
        if title(cell) in first.index
    ]


# Pairs without labels


def score_agreement(
    cells: Sequence[Cell], probe: PairProbe, normalise: str, epochs: int, seed: int
) -> pd.DataFrame:
    """Score how often a label-free probe answers as CCS does, and as the model does.

    The frame has the columns of `score_readers`. CCS's row is the mean of three seeds, and its
    interval spans all three of theirs.
    """
    rows = []
    for given in cells:
        if given.single:
            continue
        cell = given.normalised_by(normalise)
        ours = clone(probe).fit(cell.X_train).predict(cell.X)
        by_seed = []
        for one_seed in range(seed, seed + 3):
            ccs = compare_cells(cell, {"CCS": CCS()}, epochs=epochs, seed=one_seed, arrays=True)
            theirs = ccs["answers"].iloc[0][0].mean(1) > 0.5
            by_seed.append(_agreement(cell, ours, theirs, cell.test))
        values, lows, highs = np.transpose(by_seed)
        with_ccs = Estimate(values.mean(), lows.min(), highs.max())._asdict()
        scored = [{"reader": WITH_CCS, "rows": cell.test.sum()} | with_ccs]

        answers = cell.model_answers(calibrated=True)
        asked, note = _rows_to_score(cell, answered=answers >= 0)
        if asked.any():
            with_model = _agreement(cell, ours, answers, asked)._asdict()
            scored.append({"reader": WITH_MODEL, "rows": asked.sum(), "note": note} | with_model)
        rows += [_DEFAULTS | {"cell": title(cell)} | row for row in scored]
    return _as_frame(rows).drop(columns="p").assign(**{"beats chance": False})


def _agreement(
    cell: Cell, ours: NDArray[Any], theirs: NDArray[Any], rows: NDArray[np.bool_]
) -> Estimate:
    """Return the share of these rows on which two readers agree.

    With no labels our sign is arbitrary, so it follows the other reader's training answers.
    """
    same = ours == theirs
    if same[cell.train & (theirs >= 0)].mean() < 0.5:
        same = ~same
    return intervals.share(same[rows])
