"""Tell the user what is odd about their pairs, before a model spends hours on them."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from probebook.data.pairs import Pair
from probebook.data.picks import tell_picks
from probebook.data.rows import column_names, find_value
from probebook.data.source import Source
from probebook.errors import ProbebookError, notify

FEWEST_FOR_A_BOOK = 20
FEW = 100
IMBALANCED = 0.65
# Up to this many different texts are a fixed set of words, and neither own answers nor subjects.
_FEW_WORDS = 10


def check_pairs(source: Source, pairs: Sequence[Pair]) -> None:
    single = source.recipe.single
    labels, column = Counter(pair.label for pair in pairs), source.recipe.label_column
    notes = []
    if labels[None] == len(pairs):
        has_column = find_value(source.rows[0], column)
        where = (
            "" if has_column else f" (no column {column!r} among {column_names(source.rows[0])})"
        )
        notes.append(f"no row has a label{where}, so only what needs no labels will run")
        if single:
            notes[-1] += ". A probe of single statements needs labels, or else --negations"
        if source.recipe.answer_columns and source.recipe.templates:
            notes[-1] += ". If one column is always the right answer, use --right and --wrong"
    elif labels[None]:
        unlabelled = [pair.row for pair in pairs if pair.label is None]
        texts = {source.recipe.label_of(source.rows[pair.row]) for pair in pairs}
        if texts - {""} == {"-1", "1"} and not source.recipe.label_map:
            raise ProbebookError(
                f"{source.place(unlabelled[0])}: the column {column!r} holds only −1 and 1, but −1 "
                "means unlabelled. If it is the first answer's label, pass --label-map -1=0 1=1; "
                "if not, leave unknown labels blank."
            )
        use = "train no probe" if single else "serve label-free training only"
        notes.append(f"{_rows(unlabelled)} no label, and will {use}")
    smaller, larger = sorted([labels[0], labels[1]])
    if larger > IMBALANCED * (smaller + larger):
        notes.append(
            f"the labels are imbalanced ({larger:,} of {smaller + larger:,} are "
            f"{int(labels[1] > labels[0])}). "
            + ("An accuracy is easier to read with" if single else "Normalising assumes")
            + " even shares"
            + _how_to_balance(source, smaller)
        )
    notes += _about_answers(source, pairs)
    if source.recipe.statement and not source.group and (subject := _subject(source, pairs)):
        notes.append(
            f"rows share their {subject!r}, so a probe may be tested on one that it trained on. "
            f"--group {shlex.quote(subject)} prevents that"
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
        notes.append(
            f"{len(pairs)} {source.noun} are too few for reliable results; aim for {FEW} or more"
        )
    tell_picks(source, pairs)
    for note in notes:
        notify(f"{source.name}: {note}.")


def _how_to_balance(source: Source, smaller: int) -> str:
    if source.recipe.classes > 2 or source.recipe.right:
        return ", which chance gives to more rows"
    return f"; --pairs {2 * smaller} draws them" if smaller else ", and needs rows of both kinds"


def _about_answers(source: Source, pairs: Sequence[Pair]) -> Iterator[str]:
    """Normalising each side removes the answer word only where a side always has the same one."""
    recipe = source.recipe
    if not recipe.templates:
        return
    answers = {pair.turns(0).answers for pair in pairs}
    words = sorted({word for two in answers for word in two})
    if recipe.classes > 2 and not recipe.answer_columns:
        yield (
            "with more than two answers, label-free probes can read the answer word in place of "
            "the truth. --normalise answer removes it"
        )
    elif len(answers) > 1 and len(words) <= min(_FEW_WORDS, len(pairs) / 2):
        yield (
            f"the rows' own answers are only {words}, on either side, so label-free probes can "
            "read the answer word in place of the truth. To remove it, list them in --answers and "
            "give the right one's column as --label-column"
        )
    if all(re.fullmatch(r"[(\[]?\w[)\].:]", word) for word in words):
        yield (
            f"the state is read at the end of {words[0]!r}. In a decoder, --read-at letter reads "
            "it at the letter"
        )


def _subject(source: Source, pairs: Sequence[Pair]) -> str | None:
    """The column, if any, with the most values that the statements name and several rows share."""
    counts = {}
    for column in source.rows[0]:
        values = [source.rows[pair.row].get(column) for pair in pairs]
        if all(
            isinstance(value, str) and value and value in pair.texts[0][-1]
            for value, pair in zip(values, pairs, strict=True)
        ):
            counts[column] = len(set(values))
    most = 0.75 * len({pair.question for pair in pairs})
    shared = [column for column, count in counts.items() if _FEW_WORDS < count <= most]
    return max(shared, key=counts.__getitem__, default=None)


def _contradict(one: Pair, other: Pair) -> bool:
    if one.label is None or other.label is None:
        return False
    if one.single:
        return one.label != other.label
    return one.texts[0][one.label] == other.texts[0][1 - other.label]


def _rows(rows: Sequence[int]) -> str:
    shown = ", ".join(str(row + 1) for row in rows[:5]) + ", …" * (len(rows) > 5)
    return f"row {shown} has" if len(rows) == 1 else f"{len(rows):,} rows ({shown}) have"
