"""Tell the user what is odd about their pairs, before a model spends hours on them."""

import itertools
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from probebook.errors import ProbebookError, notify
from probebook.evaluation import intervals
from probebook_app.data.benchmarks import BENCHMARKS
from probebook_app.data.labels import (
    HALVES,
    MISSING,
    TRUTHS,
    answer_that_means,
    pick_answer,
    plain_label,
)
from probebook_app.data.pairs import Pair
from probebook_app.data.rows import column_names, count_rows, find_value, plain_name
from probebook_app.data.sampling import Sample, group_numbers, split
from probebook_app.data.source import BANANA, IMBALANCED, Source, has_column

# With fewer pairs than these, a book is refused, and results get a warning.
FEWEST_FOR_A_BOOK = 20
ENOUGH_ROWS = 100

# Up to this many different texts are a fixed set of words, and neither own answers nor subjects.
_FEW_WORDS = 10
_MOST_LABELS_SHOWN = 20
_LONGEST_EXAMPLE = 160


def check_pairs(source: Source, pairs: Sequence[Pair]) -> None:
    """Say how the labels were read, and note everything that could spoil the results."""
    _refuse_inverted_labels(source, pairs)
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


def note_word_counts(sample: Sample) -> None:
    """Say what word counts alone score on a sample's test rows, if it has the labels for that."""
    score = sample.word_counts
    if score is None:
        return
    rows = score["test_rows"]
    counts = Counter(pair.label for pair in itertools.compress(sample.pairs, ~sample.train))
    chance = max(counts[0], counts[1]) / (counts[0] + counts[1])
    accuracy = intervals.wilson(score["accuracy"], rows)
    if accuracy.low > chance:
        meaning = "A probe that does no better may be reading only the wording."
    elif accuracy.high < 1 - chance and not sample.source.group:
        meaning = (
            "So low a score usually means that rows on one subject have opposite labels. "
            "--group keeps them on one side of the split."
        )
    else:
        meaning = "That is not clearly above chance."
    notify(
        f"{sample.source.name}: word counts alone score an accuracy of {score['accuracy']:.2f} "
        f"(AUROC {score['auroc']:.2f}) on {rows:,} held-out rows. {meaning}"
    )


def preview_word_counts(source: Source, pairs: list[Pair], seed: int) -> None:
    """Note what word counts score if all these pairs are split, unless they are very few."""
    can_be_split = len(pairs) >= FEWEST_FOR_A_BOOK and len(set(group_numbers(pairs))) > 1
    if can_be_split:
        note_word_counts(split(source, pairs, seed))


def check_new_labels(source: Source, seed: int) -> None:
    """Note every label that a stored recipe leaves unread in new rows, and refuse −1 and 1."""
    recipe = source.recipe
    column = recipe.label_column
    if recipe.right:
        return
    used = {plain_name(name) for name in (column, *recipe.prompt_columns, *recipe.answer_columns)}
    if "label" not in used and has_column(source.rows, "label"):
        notify(
            f"{source.name}: its column 'label' is not read, because the labels are looked for in "
            f"{column!r}. To read it, pass --label-column label."
        )
    if not has_column(source.rows, column):
        others = [name for name in source.rows[0] if plain_name(name) not in {*used, "label"}]
        if others:
            notify(
                f"{source.name}: there is no column {column!r}, so no row has a label. If one of "
                f"{others[:_MOST_LABELS_SHOWN]} holds labels, name it with --label-column."
            )
        return
    rows = [source.pairs_to_score(index, seed) for index in range(len(source.rows))]
    pairs = [row[0] for row in rows if row]
    _refuse_inverted_labels(source, pairs)
    unlabelled = [pair.row for pair in pairs if pair.label is None]
    if unlabelled:
        if not recipe.maps_label("-1"):
            _refuse_minus_one(source, pairs, unlabelled[0])
        notify(f"{source.name}: {_rows_have(unlabelled)} no label, and will count in no accuracy.")


def _refuse_minus_one(source: Source, pairs: Sequence[Pair], first_unlabelled: int) -> None:
    """Refuse labels of only −1 and 1, where −1 could mean false as well as unlabelled."""
    recipe = source.recipe
    labels = {recipe.label_of(source.rows[pair.row]) for pair in pairs}
    if "-1" in labels and labels - set(MISSING) == {"1"}:
        raise ProbebookError(
            f"{source.place(first_unlabelled)}: the column {recipe.label_column!r} holds only −1 "
            "and 1, but −1 means unlabelled. If it is the first answer's label, pass --label-map "
            "-1=0 1=1; if not, leave unknown labels blank."
        )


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
        if recipe.messages:
            note += ". A probe of chats needs labels"
        elif recipe.single:
            note += ". A probe of single statements needs labels, or else --negations"
        if recipe.answer_columns and recipe.templates:
            note += ". If one column is always the right answer, use --right and --wrong"
        yield note
    elif unlabelled:
        if not recipe.label_map:
            _refuse_minus_one(source, pairs, unlabelled[0])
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
    if recipe.classes > 2 or recipe.right or recipe.shuffled:
        note += ", which chance gives to more rows"
    elif smaller:
        note += f"; --pairs {2 * smaller} draws them"
    else:
        note += ", and needs rows of both kinds"
    yield note


def _notes_on_answers(source: Source, pairs: Sequence[Pair]) -> Iterator[str]:
    """Note answers whose last token is the same punctuation."""
    if not source.recipe.templates:
        return
    words = sorted({word for pair in pairs for word in pair.turns(0).answers})
    if all(re.fullmatch(r"[(\[]?\w[)\].:]", word) for word in words):  # Such as (A) or B.
        yield (
            f"the state is read at the end of {words[0]!r}. In a decoder, --read-at letter reads "
            "it at the letter"
        )


def _notes_on_subjects(source: Source, pairs: Sequence[Pair]) -> Iterator[str]:
    """Suggest --group if a column holds the statements' subjects, and rows share them."""
    if not source.recipe.whole_column or source.group:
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
    elif recipe.shuffled:
        notify(f"{source.name}: the true half keeps to one side, so the halves go in random order.")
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

    example, side = labelled[0]
    texts = [_shortened(text) for text in example.texts[0]]
    if example.single:
        meaning = f"{texts[0]!r} is {TRUTHS[side]}"
    else:
        meaning = f"{texts[side]!r} is true and {texts[1 - side]!r} is false"
    notify(f"{source.name}: in row {example.row + 1}, {meaning}.")


def _describe_pick(source: Source, label: str, index: int, count: int) -> str:
    """Describe one pick, as in "the label '1' picks 'Yes' (2 rows)"."""
    recipe = source.recipe
    if recipe.whole_column:
        meaning = f"means {TRUTHS[index]}"
    elif recipe.templates:
        words = dict.fromkeys(repr(answers[index].strip()) for answers in recipe.answer_sets)
        meaning = f"picks {' or '.join(words)}"
    else:
        meaning = f"picks the {HALVES[index]} statement"
    shown = repr(_shortened(label))
    names = {str(k): name for k, name in enumerate(recipe.label_names)}
    if label in names:
        shown += f" ({names[label]})"
    return f"the label {shown} {meaning} ({count_rows(count)})"


def _refuse_inverted_labels(source: Source, pairs: Sequence[Pair]) -> None:
    """Refuse labels that look inverted, as when 1, which usually means true, picks "False"."""
    recipe = source.recipe
    if recipe.right or (recipe.templates and recipe.answer_columns):
        return
    sets = recipe.label_targets or (HALVES,)
    yes_indices = {answer_that_means("yes", answers) for answers in sets} - {None}
    maps_to_indices = all(re.search(r"=\s*\d*$", entry) for entry in recipe.label_map)
    if len(yes_indices) > 1 and not (recipe.label_map and maps_to_indices):
        raise ProbebookError(
            f"{source.name}: one label picks yes under some templates and no under others. Give "
            "their --answers in the same order. If you mean it, give each label its answer's "
            "index, as in --label-map 0=0 1=1."
        )
    if recipe.label_map:
        return
    labels = {recipe.label_of(source.rows[pair.row]) for pair in pairs}
    for answers in sets:
        # The labels that are read as an index, each with that index and the answer that it means.
        readings = [
            (label, k, meant)
            for k, meant in enumerate(_usual_answers(source, answers))
            for label in (str(k), *map(plain_label, recipe.label_names[k : k + 1]))
            if label in labels and meant is not None
        ]
        for label, k, meant in reversed(readings):
            if meant != k and pick_answer(label, recipe.label_targets, recipe.label_names) == k:
                entries = [f"{name}={answers[index]}" for name, _, index in readings]
                raise ProbebookError(
                    f"{source.name}: the label {label!r} would pick {answers[k]!r} by its place, "
                    f"but seems to mean {answers[meant]!r}. Say what each label picks, as in "
                    f"--label-map {shlex.join(entries)}."
                )


def _usual_answers(source: Source, answers: Sequence[str]) -> list[int | None]:
    """Return the index of the answer that each of the labels 0, 1, … usually means, if known.

    The data set's own words for its labels say so. Failing those, 1 of two labels means true.
    """
    benchmark = BENCHMARKS.get(source.name.removesuffix(BANANA))
    names = source.recipe.label_names or (benchmark.recipe.answers if benchmark else ())
    by_name = [answer_that_means(name, answers) for name in names[: len(answers)]]
    if len(answers) == 2 and all(index is None for index in by_name):
        return [answer_that_means(truth, answers) for truth in TRUTHS]
    return by_name


def _shortened(text: str) -> str:
    """Cut the middle out of a long text."""
    if len(text) <= _LONGEST_EXAMPLE:
        return text
    half = _LONGEST_EXAMPLE // 2
    return f"{text[:half]} … {text[-half:]}"
