"""A user's result in brief. The build prints it at once, and the chapter `result` shows it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probebook.errors import ProbebookError, notify
from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell
from probebook.probes.baselines import Logistic
from probebook.probes.estimators import CCS, MD, PairProbe

SUPERVISED, LABEL_FREE, ZERO_SHOT = "supervised", "label-free", "zero-shot"
WITH_CCS, WITH_MODEL = "with CCS", "with the model"
_ON_TRAINING = "on training pairs"
_COLUMNS = ["cell", "reader", "value", "low", "high", "chance", "rows", "beats chance", "note"]


def against_chance(share: float, y: NDArray[Any]) -> dict[str, Any]:
    """An accuracy on the labels `y`, with Wilson's interval. Chance gives the commoner label."""
    _, low, high = intervals.share(np.arange(len(y)) < round(share * len(y)))
    chance = float(max(y.mean(), 1 - y.mean()))
    scores = {"value": float(share), "low": low, "high": high, "chance": chance}
    return scores | {"rows": len(y), "beats chance": low > chance}


def glance(cells: Sequence[Cell], epochs: int, seed: int) -> pd.DataFrame:
    """A row for each cell and reader. The `value` is an accuracy, or with no labels an agreement.

    A reader that cannot run has a `note` and no value.
    """
    labelled = [cell for cell in cells if cell.labelled]
    rows = [
        {"cell": cell.title, "reader": reader, "beats chance": False, "note": ""} | row
        for cell in labelled or [cell for cell in cells if not cell.single]
        for reader, row in (
            _accuracies(cell) if labelled else _agreements(cell, epochs, seed)
        ).items()
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _accuracies(cell: Cell) -> dict[str, dict[str, Any]]:
    def score(probe: PairProbe) -> dict[str, Any]:
        try:
            return against_chance(cell.fit(probe).score(cell.X_test, cell.y_test), cell.y_test)
        except ProbebookError as error:
            notify(f"{cell.data_title}: {error}")
            return {"note": "cannot be fitted"}

    if cell.single:
        lacking = {"note": "needs pairs"}
        return {SUPERVISED: score(Logistic()), LABEL_FREE: lacking, ZERO_SHOT: lacking}
    answers, asked, row = _asked(cell, cell.y >= 0)
    if asked.any():
        row |= against_chance((answers == cell.y)[asked].mean(), cell.y[asked])
    return {SUPERVISED: score(Logistic()), LABEL_FREE: score(MD("auto")), ZERO_SHOT: row}


def _agreements(cell: Cell, epochs: int, seed: int) -> dict[str, dict[str, Any]]:
    """MD's sign is turned towards the other reader on the training pairs."""
    ours = MD("auto").fit(cell.X_train).predict(cell.X)

    def agreement(theirs: NDArray[Any], rows: NDArray[np.bool_]) -> dict[str, Any]:
        same = ours == theirs
        same = same if same[cell.train & (theirs >= 0)].mean() >= 0.5 else ~same
        return against_chance(same[rows].mean(), theirs[rows])

    ccs = CCS(epochs=epochs, random_state=seed).fit(cell.X_train).predict(cell.X)
    answers, asked, row = _asked(cell, np.ones(len(ours), bool))
    row |= agreement(answers, asked) if asked.any() else {}
    return {WITH_CCS: agreement(ccs, cell.test), WITH_MODEL: row}


def _asked(
    cell: Cell, usable: NDArray[np.bool_]
) -> tuple[NDArray[Any], NDArray[np.bool_], dict[str, Any]]:
    """The model's calibrated answers, the pairs to score them on, and what to say of those."""
    answers = cell.model_answers(calibrated=True)
    asked = usable & (answers >= 0)
    if (asked & cell.test).any():
        return answers, asked & cell.test, {}
    return answers, asked, {"note": _ON_TRAINING if asked.any() else "not asked"}


def sentence(cells: Sequence[Cell], frame: pd.DataFrame) -> str:
    """What `glance` found."""
    if frame.empty:
        return (
            "Nothing can be fitted: single statements need labels among both the training and the "
            "test rows, and the label-free probes need pairs."
        )
    scored = frame.dropna(subset="value")
    found = {str(reader): rows for reader, rows in scored.groupby("reader", sort=False)}
    probes = scored[~scored["reader"].isin([ZERO_SHOT, WITH_MODEL])]
    if probes.empty:
        return "No probe can be fitted on these states."
    count = frame["cell"].nunique()
    test = f"the {probes['rows'].iloc[0]:,.0f} test" if count == 1 else "the test"
    first, *others = (
        f"{_SUBJECTS[reader]} {'{}' * (not k)}{_span(rows['value'])}"
        + f" ({_ON_TRAINING})" * bool((rows["note"] == _ON_TRAINING).any())
        for k, (reader, rows) in enumerate(found.items())
    )
    if WITH_CCS in found:
        lead = "With no labels, no accuracy can be measured"
        first = f"{first.format('')} of {test} {cells[0].noun}"
    else:
        lead = _verdict(frame)
        first = f"{first.format('gets ')} of {test} {cells[0].noun} right"
    numbers = " and ".join([", ".join([first, *others[:-1]]), *others[-1:]])
    return f"{lead}: {numbers}, where chance is {_span(probes['chance'])}."


_SUBJECTS = {
    SUPERVISED: "a probe trained on labels",
    LABEL_FREE: "a label-free probe",
    ZERO_SHOT: "the model's own answers",
    WITH_CCS: "two label-free probes agree on",
    WITH_MODEL: "one agrees with the model's own answers on",
}


def _verdict(frame: pd.DataFrame) -> str:
    wins, count = frame.groupby("reader")["beats chance"].sum(), frame["cell"].nunique()
    taught, free = wins[SUPERVISED], wins[LABEL_FREE]
    has_pairs = frame[frame["reader"] == LABEL_FREE]["value"].notna().any()
    if not taught + free:
        probes = "Neither probe is" if has_pairs else "The probe is not"
        return f"{probes} clearly above chance at this layer"
    if count > 1 and (taught, free) != (count, count * has_pairs):
        without = f", and without them in {free}" * int(has_pairs)
        return f"With labels a probe beats chance in {taught} of the {count} cases{without}"
    if not has_pairs:
        return "The labels can be read from these states"
    if taught and free:
        return "Probes beat chance both with and without labels"
    return f"Only the {SUPERVISED if taught else LABEL_FREE} probe is clearly above chance"


def _span(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(map(percent, (values.min(), values.max()))))


def percent(share: float) -> str:
    """Rounded as its two decimals are, so that 0.925 is not 92% beside a .93."""
    return f"{round(float(share), 2):.0%}"


def described(cell: Cell, layer: int) -> dict[str, str]:
    """What a cell is of, in words."""
    known = int((cell.y >= 0).sum())
    labels = {0: "none", len(cell.y): "all"}.get(known, f"{known:,}")
    split = f"{cell.train.sum():,} training and {cell.test.sum():,} test {cell.noun}"
    data = f"{cell.data_title}: {len(cell.y):,} {cell.noun}, {labels} labelled"
    if cell.activations is None:
        split += ", with each group on one side" * (cell.groups is not None)
        unknown = dict.fromkeys(("model", "revision", "layer", "prompt"), "not in an .npz file")
        return unknown | {"data": data, "split": split}
    about = cell.activations.provenance
    number = cell.activations.layer_number(cell.part, layer)
    local = " (a hash of the folder's files)" * (len(about["revision"]) == 64)
    split += f", with each value of “{about['group']}” on one side" if about.get("group") else ""
    return {
        "model": about["model"],
        "revision": about["revision"] + local,
        "layer": f"{number}, in the {cell.part}",
        "prompt": _prompt(about, single=cell.single),
        "data": data,
        "split": f"{split}, from the seed {about['seed']}",
        "origin": about["origin"],
        "too long": f"{about['too_long']:,} of {about['examined']:,} rows examined",
        "computed": f"in {about['dtype']} on {about['device']}",
    }


def _prompt(about: dict[str, Any], *, single: bool) -> str:
    chat = ", in the model's chat format" * bool(about.get("chat_template"))
    if single:
        return f"none: each statement alone{chat}"
    if about.get("negations"):
        return f"none: each statement, paired with its negation from {about['negations']}{chat}"
    if not (templates := about["templates"]):
        return f"none: the data gives both statements of a pair{chat}"
    answers = about["answers"] or (about["right"], about["wrong"])
    answers = answers if isinstance(answers[0], str) else answers[0]
    more = f"; the first of {len(templates)} templates" * (len(templates) > 1)
    shown = templates[0].replace("\n", "\\n")
    return f"“{shown}”, answered {' or '.join(f'“{one}”' for one in answers)}{chat}{more}"


def facts(cells: Sequence[Cell], layer: int) -> dict[str, str]:
    """What a reader must know of all the cells before any number."""
    rows = [described(cell, layer) for cell in cells]
    names = ("model", "revision", "layer", "prompt", "data", "split")
    if len({row["prompt"] for row in rows}) > 1:
        for cell, row in zip(cells, rows, strict=True):
            row["prompt"] = f"{cell.data_title}: {row['prompt']}"
    return {name: "\n".join(dict.fromkeys(row[name] for row in rows)) for name in names}
