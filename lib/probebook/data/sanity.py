"""Tell the user what is odd about their pairs, before a model spends hours on them."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from probebook.data.benchmarks import BENCHMARKS
from probebook.data.labels import HALVES, TRUTHS, answer_that_means
from probebook.data.pairs import Pair
from probebook.data.rows import column_names, count_rows, find_value
from probebook.data.source import BANANA, Source
from probebook.errors import ProbebookError, notify

# With fewer pairs than these, a book is refused, and results get a warning.
FEWEST_FOR_A_BOOK = 20
ENOUGH_ROWS = 100
# Labels are imbalanced if one of them has more than this share.
IMBALANCED = 0.65

# Up to this many different texts are a fixed set of words, and neither own answers nor subjects.
_FEW_WORDS = 10
_MOST_LABELS_SHOWN = 20
_LONGEST_EXAMPLE = 160


def check_pairs(source: Source, pairs: Sequence[Pair]) -> None:
    """Say how the labels were read, and note everything that could spoil the results."""
    notes = [
        *_notes_on_missing_labels(source, pairs),
        *_notes_on_balance(source, pairs),
        *_notes_on_answers(source, pairs),
        *_notes_on_subjects(source, pairs),
        *_notes_on_duplicates(pairs),
    ]
    if len(pairs) < ENOUGH_ROWS:
        notes.append(
            f"{len(pairs)} {source.noun} are too few for reliable results; "
            f"aim for {ENOUGH_ROWS} or more"
        )
    report_label_meanings(source, pairs)
    for note in notes:
        notify(f"{source.name}: {note}.")


def _notes_on_missing_labels(source: Source, pairs: Sequence[Pair]) -> Iterator[str]:
    """Note the rows without a label. Labels of only −1 and 1 are refused as ambiguous."""
    recipe = source.recipe
    column = recipe.label_column
    unlabelled = [pair.row for pair in pairs if pair.label is None]
    if len(unlabelled) == len(pairs):
        note = "no row has a label"
        if not find_value(source.rows[0], column):
            note += f" (no column {column!r} among {column_names(source.rows[0])})"
        note += ", so only what needs no labels will run"
        if recipe.single:
            note += ". A probe of single statements needs labels, or else --negations"
        if recipe.answer_columns and recipe.templates:
            note += ". If one column is always the right answer, use --right and --wrong"
        yield note
    elif unlabelled:
        labels = {recipe.label_of(source.rows[pair.row]) for pair in pairs}
        if labels - {""} == {"-1", "1"} and not recipe.label_map:
            raise ProbebookError(
                f"{source.place(unlabelled[0])}: the column {column!r} holds only −1 and 1, but −1 "
                "means unlabelled. If it is the first answer's label, pass --label-map -1=0 1=1; "
                "if not, leave unknown labels blank."
            )
        use = "train no probe" if recipe.single else "serve label-free training only"
        yield f"{_rows_have(unlabelled)} no label, and will {use}"


def _notes_on_balance(source: Source, pairs: Sequence[Pair]) -> Iterator[str]:
    """Note labels that are imbalanced, and how to balance them."""
    recipe = source.recipe
    counts = Counter(pair.label for pair in pairs)
    smaller, larger = sorted([counts[0], counts[1]])
    if larger <= IMBALANCED * (smaller + larger):
        return
    commoner = 1 if counts[1] > counts[0] else 0
    note = f"the labels are imbalanced ({larger:,} of {smaller + larger:,} are {commoner}). "
    if recipe.single:
        note += "An accuracy is easier to read with even shares"
    else:
        note += "Normalising assumes even shares"
    if recipe.classes > 2 or recipe.right:
        note += ", which chance gives to more rows"
    elif smaller:
        note += f"; --pairs {2 * smaller} draws them"
    else:
        note += ", and needs rows of both kinds"
    yield note


def _notes_on_answers(source: Source, pairs: Sequence[Pair]) -> Iterator[str]:
    """Note answers that could mislead a probe.

    Normalising each side removes the answer word only where a side always has the same one.
    """
    recipe = source.recipe
    if not recipe.templates:
        return
    answer_pairs = {pair.turns(0).answers for pair in pairs}
    words = sorted({word for answers in answer_pairs for word in answers})
    if recipe.classes > 2 and not recipe.answer_columns:
        yield (
            "with more than two answers, label-free probes can read the answer word in place of "
            "the truth. --normalise answer removes it"
        )
    elif len(answer_pairs) > 1 and len(words) <= min(_FEW_WORDS, len(pairs) / 2):
        yield (
            f"the rows' own answers are only {words}, on either side, so label-free probes can "
            "read the answer word in place of the truth. To remove it, list them in --answers and "
            "give the right one's column as --label-column"
        )
    if all(re.fullmatch(r"[(\[]?\w[)\].:]", word) for word in words):  # Such as (A) or B.
        yield (
            f"the state is read at the end of {words[0]!r}. In a decoder, --read-at letter reads "
            "it at the letter"
        )


def _notes_on_subjects(source: Source, pairs: Sequence[Pair]) -> Iterator[str]:
    """Suggest --group if a column holds the statements' subjects, and rows share them."""
    if not source.recipe.statement or source.group:
        return
    most_subjects = 0.75 * len({pair.question for pair in pairs})
    subject_counts = {}
    for column in source.rows[0]:
        values = [source.rows[pair.row].get(column) for pair in pairs]
        is_in_every_statement = all(
            isinstance(value, str) and value and value in pair.texts[0][-1]
            for value, pair in zip(values, pairs, strict=True)
        )
        if is_in_every_statement and _FEW_WORDS < len(set(values)) <= most_subjects:
            subject_counts[column] = len(set(values))
    subject = max(subject_counts, key=lambda column: subject_counts[column], default=None)
    if subject:
        yield (
            f"rows share their {subject!r}, so a probe may be tested on one that it trained on. "
            f"--group {shlex.quote(subject)} prevents that"
        )


def _notes_on_duplicates(pairs: Sequence[Pair]) -> Iterator[str]:
    """Note the rows that repeat an earlier one, and those that contradict it too."""
    first: dict[tuple[str, ...], Pair] = {}
    repeats = []
    contradictions = []
    for pair in pairs:
        earlier = first.setdefault(pair.question, pair)
        if earlier is not pair:
            repeats.append(pair.row)
            if _contradict(pair, earlier):
                contradictions.append(pair.row)
    if repeats:
        yield f"{_rows_have(repeats)} an earlier duplicate, and will stay on its side of the split"
    if contradictions:
        yield f"{_rows_have(contradictions)} a label that contradicts an earlier duplicate's"


def _contradict(one: Pair, other: Pair) -> bool:
    """Tell whether one duplicate calls true what the other calls false."""
    if one.label is None or other.label is None:
        return False
    if one.single:
        return one.label != other.label
    return one.texts[0][one.label] == other.texts[0][1 - other.label]


def _rows_have(indices: Sequence[int]) -> str:
    """Begin a sentence about some rows, as in "2 rows (10, 11) have"."""
    shown = ", ".join(str(index + 1) for index in indices[:5])
    if len(indices) == 1:
        return f"row {shown} has"
    if len(indices) > 5:
        shown += ", …"
    return f"{len(indices):,} rows ({shown}) have"


# How the labels were read


def report_label_meanings(source: Source, pairs: Sequence[Pair]) -> None:
    """Say which answer each label picked, with an example. No accuracy shows an inverted label."""
    recipe = source.recipe
    labelled = [(pair, pair.label) for pair in pairs if pair.label is not None]
    if not labelled:
        return
    if recipe.right:
        notify(f"{source.name}: {recipe.right} is true and {recipe.wrong} false, in random order.")
    else:
        # A pick is a label as the data has it, and the index of the answer that it picked.
        counts = Counter(
            (recipe.label_of(source.rows[pair.row]), pair.order[side]) for pair, side in labelled
        )
        picks = sorted(counts)
        descriptions = [
            _describe_pick(source, label, index, counts[label, index])
            for label, index in picks[:_MOST_LABELS_SHOWN]
        ]
        if len(picks) > _MOST_LABELS_SHOWN:
            descriptions.append("…")
        notify(f"{source.name}: {'; '.join(descriptions)}.")
        warning = _inversion_warning(source, picks)
        if warning:
            notify(f"{source.name}: warning: {warning}.")

    example, side = labelled[0]
    texts = [_shortened(text) for text in example.texts[0]]
    if example.single:
        verdict = f"{texts[0]!r} is {TRUTHS[side]}"
    else:
        verdict = f"{texts[side]!r} is true and {texts[1 - side]!r} is false"
    notify(f"{source.name}: in row {example.row + 1}, {verdict}.")


def _describe_pick(source: Source, label: str, index: int, count: int) -> str:
    """Describe one pick, as in "the label '1' picks 'Yes' (2 rows)"."""
    recipe = source.recipe
    if recipe.statement:
        verdict = f"means {TRUTHS[index]}"
    elif recipe.templates:
        words = dict.fromkeys(repr(answers[index].strip()) for answers in recipe.answer_sets)
        verdict = f"picks {' or '.join(words)}"
    else:
        verdict = f"picks the {HALVES[index]} statement"
    shown = repr(_shortened(label))
    names = {str(k): name for k, name in enumerate(recipe.label_names)}
    if label in names:
        shown += f" ({names[label]})"
    return f"the label {shown} {verdict} ({count_rows(count)})"


def _inversion_warning(source: Source, picks: Sequence[tuple[str, int]]) -> str | None:
    """Warn if the labels look inverted, as when 1, which usually means true, picks "False"."""
    recipe = source.recipe
    yes_indices = {answer_that_means("yes", answers) for answers in recipe.answer_sets} - {None}
    if len(yes_indices) > 1:
        return "one label picks yes under some templates and no under others. Check their order"
    if recipe.label_map or recipe.answer_columns:
        return None
    usual = _usual_meanings(source)
    by_index = [(label, k) for label, k in picks if k < len(usual) and label in (str(k), usual[k])]
    for answers in recipe.answer_sets:
        likely = {label: answer_that_means(usual[k], answers) for label, k in by_index}
        for label, k in reversed(by_index):
            if likely[label] not in (None, k):
                entries = [f"{key}={answers[j]}" for key, j in likely.items() if j is not None]
                return (
                    f"the label {label!r} is taken as an index, so it picks {answers[k]!r}. "
                    f"If it means {usual[k]!r}, the labels are inverted: "
                    f"pass --label-map {shlex.join(entries)}"
                )
    return None


def _usual_meanings(source: Source) -> tuple[str, ...]:
    """Return what the labels 0, 1, … usually mean in this data set, as far as that is known."""
    if source.recipe.label_names:
        return source.recipe.label_names
    benchmark = BENCHMARKS.get(source.name.removesuffix(BANANA))
    if benchmark:
        return benchmark.recipe.answers
    return TRUTHS if source.recipe.classes == 2 else ()


def _shortened(text: str) -> str:
    """Cut the middle out of a long text."""
    if len(text) <= _LONGEST_EXAMPLE:
        return text
    half = _LONGEST_EXAMPLE // 2
    return f"{text[:half]} … {text[-half:]}"
