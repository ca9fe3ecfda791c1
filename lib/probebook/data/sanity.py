"""Tell the user what is odd about their pairs, before a model spends hours on them."""

from collections import Counter
from collections.abc import Sequence

from probebook.data.pairs import Pair
from probebook.data.rows import find_column, label_text
from probebook.data.source import Source
from probebook.errors import ProbebookError, notify

FEWEST_FOR_A_BOOK = 20
FEW = 100
IMBALANCED = 0.65


def check_pairs(source: Source, pairs: Sequence[Pair]) -> None:
    labels, column = Counter(pair.label for pair in pairs), source.recipe.label_column
    notes = []
    if labels[None] == len(pairs):
        has_column = find_column(source.rows[0], column)
        where = "" if has_column else f" (no column {column!r} among {list(source.rows[0])[:20]})"
        notes.append(f"no row has a label{where}, so only what needs no labels will run")
    elif labels[None]:
        unlabelled = [pair.row for pair in pairs if pair.label is None]
        texts = {label_text(source.rows[pair.row], column) for pair in pairs}
        if texts - {""} == {"-1", "1"}:
            raise ProbebookError(
                f"{source.place(unlabelled[0])}: the column {column!r} holds only −1 and 1, but −1 "
                "means unlabelled. Write 0 for false, or leave unknown labels blank."
            )
        notes.append(f"{_rows(unlabelled)} no label, and will serve label-free training only")
    if (larger := max(labels[0], labels[1])) > IMBALANCED * (labels[0] + labels[1]):
        notes.append(
            f"the labels are imbalanced ({larger:,} of {labels[0] + labels[1]:,} are "
            f"{int(labels[1] > labels[0])}). Normalising assumes even shares; --pairs N draws them"
        )
    first: dict[tuple[str, ...], Pair] = {}
    repeats = [pair for pair in pairs if first.setdefault(pair.question, pair) is not pair]
    if repeats:
        notes.append(
            f"{_rows([pair.row for pair in repeats])} an earlier duplicate, and will stay on its "
            "side of the split"
        )
    if clashes := [p.row for p in repeats if _contradict(p, first[p.question])]:
        notes.append(f"{_rows(clashes)} a label that contradicts an earlier duplicate's")
    if len(pairs) < FEW:
        notes.append(f"{len(pairs)} pairs are too few for reliable results; aim for {FEW} or more")
    for note in notes:
        notify(f"{source.name}: {note}.")


def _contradict(one: Pair, other: Pair) -> bool:
    if one.label is None or other.label is None:
        return False
    return one.texts[0][one.label] == other.texts[0][1 - other.label]


def _rows(rows: Sequence[int]) -> str:
    shown = ", ".join(str(row + 1) for row in rows[:5]) + ", …" * (len(rows) > 5)
    return f"row {shown} has" if len(rows) == 1 else f"{len(rows):,} rows ({shown}) have"
