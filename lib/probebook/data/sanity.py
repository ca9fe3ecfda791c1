"""Tell the user what is odd about their pairs, before a model spends hours on them."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from probebook.data.benchmarks import BENCHMARKS
from probebook.data.labels import HALVES, TRUTHS, meant
from probebook.data.pairs import Pair
from probebook.data.rows import column_names, find_value
from probebook.data.source import BANANA, Source
from probebook.errors import ProbebookError, notify

# Tell the user which answer each label picked, so that an inverted label cannot pass unseen.


_MOST_LABELS = 20
_LONGEST_EXAMPLE = 160


def tell_picks(source: Source, pairs: Sequence[Pair]) -> None:
    recipe, labelled = source.recipe, [pair for pair in pairs if pair.label is not None]
    if not labelled:
        return
    if recipe.right:
        notify(f"{source.name}: {recipe.right} is true and {recipe.wrong} false, in random order.")
    else:
        picks = Counter(
            (recipe.label_of(source.rows[pair.row]), pair.order[pair.label or 0])
            for pair in labelled
        )
        told = [_pick(source, *pick, picks[pick]) for pick in sorted(picks)[:_MOST_LABELS]]
        notify(f"{source.name}: {'; '.join(told)}{'; …' * (len(picks) > _MOST_LABELS)}.")
        if doubt := next(_doubts(source, sorted(picks)), None):
            notify(f"{source.name}: warning: {doubt}.")
    example = labelled[0]
    if example.single:
        text, truth = _shortened(example.texts[0][0]), TRUTHS[example.label or 0]
        notify(f"{source.name}: in row {example.row + 1}, {text!r} is {truth}.")
        return
    false, true = map(_shortened, example.texts[0][:: 1 if example.label else -1])
    notify(f"{source.name}: in row {example.row + 1}, {true!r} is true and {false!r} is false.")


def _pick(source: Source, label: str, place: int, count: int) -> str:
    recipe = source.recipe
    words = dict.fromkeys(repr(answers[place].strip()) for answers in recipe.answer_sets)
    answer = " or ".join(words) if recipe.templates else f"the {HALVES[place]} statement"
    name = {str(k): f" ({name})" for k, name in enumerate(recipe.label_names)}.get(label, "")
    rows = f"{count:,} row{'s' * (count > 1)}"
    verdict = f"means {TRUTHS[place]}" if recipe.statement else f"picks {answer}"
    return f"the label {_shortened(label)!r}{name} {verdict} ({rows})"


def _doubts(source: Source, picks: Sequence[tuple[str, int]]) -> Iterator[str]:
    """Signs that labels are inverted, such as an index whose usual meaning is another answer."""
    recipe = source.recipe
    if len({meant("yes", answers) for answers in recipe.answer_sets} - {None}) > 1:
        yield "one label picks yes under some templates and no under others. Check their order"
    if recipe.label_map or recipe.answer_columns:
        return
    benchmark = BENCHMARKS.get(source.name.removesuffix(BANANA))
    usual = recipe.label_names or (benchmark.recipe.answers if benchmark else ())
    usual = usual or ("false", "true") * (recipe.classes == 2)
    indices = [(label, k) for label, k in picks if k < len(usual) and label in (str(k), usual[k])]
    for answers in recipe.answer_sets:
        likely = {label: meant(usual[k], answers) for label, k in indices}
        for label, k in reversed(indices):
            if likely[label] not in (None, k):
                entries = (f"{one}={answers[j]}" for one, j in likely.items() if j is not None)
                yield (
                    f"the label {label!r} is taken as an index, so it picks {answers[k]!r}. "
                    f"If it means {usual[k]!r}, the labels are inverted: "
                    f"pass --label-map {shlex.join(entries)}"
                )


def _shortened(text: str) -> str:
    half = _LONGEST_EXAMPLE // 2
    return text if len(text) <= _LONGEST_EXAMPLE else f"{text[:half]} … {text[-half:]}"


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
