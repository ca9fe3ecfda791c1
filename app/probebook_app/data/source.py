"""Open what `--data` names, as its rows and the recipe that makes pairs of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from probebook.errors import EmptyText, ProbebookError
from probebook.splits import shuffled_indices
from probebook_app.data import reviews
from probebook_app.data.benchmarks import BENCHMARKS
from probebook_app.data.files import read_file
from probebook_app.data.hub import HubRows, read_folder, read_hub
from probebook_app.data.labels import HALVES, pick_answer, plain_label
from probebook_app.data.pairs import Pair
from probebook_app.data.recipes import ANSWER_PLACEHOLDERS, Recipe, as_tuples, placeholders
from probebook_app.data.rows import (
    MESSAGES,
    Columns,
    FileRow,
    NegatedRow,
    Row,
    column_names,
    find_value,
    is_chat,
    join_accents,
    optional_text,
    plain_name,
    required_text,
    why_missing,
)
from probebook_app.options import DataOptions

# After any data set's name, this adds Farquhar et al.'s distracting words.
BANANA = "+banana"
# The column of single statements, unless --statement-column names another.
STATEMENT = "statement"

_FILE_SUFFIX = re.compile(r"\.(csv|tsv|jsonl?|parquet|xlsx)$", re.IGNORECASE)
_NEGATIONS_RULE = "Each row of --negations must negate the same row of --data."
# This many misplaced negations, one after another, show that the file has slipped there.
_MISPLACED_IN_A_ROW = 5
# Labels are imbalanced if one of them has more than this share.
IMBALANCED = 0.65
# So many rows, drawn at random, tell whether the truth keeps to one side.
_ROWS_LOOKED_AT = 1000


@dataclass(frozen=True)
class Source:
    """A data set's rows and its recipe. An error in making a pair names the row."""

    name: str
    origin: str  # "file", "hub", "local folder" or "bundled".
    rows: Sequence[Row]
    recipe: Recipe
    group: str = ""  # The column whose values are kept on one side of a split.

    @property
    def noun(self) -> str:
        """What messages call the rows."""
        if self.recipe.messages:
            return "chats"
        return "statements" if self.recipe.single else "pairs"

    def place(self, index: int) -> str:
        """Say where a row is, as in "mine.csv, row 2 (line 3)"."""
        row = self.rows[index]
        if isinstance(row, FileRow):
            return f"{self.name}, row {index + 1} ({row.place})"
        return f"{self.name}, row {index + 1}"

    def pair(self, index: int, seed: int) -> Pair:
        """Make the pair of the row at `index`."""
        row = self.rows[index]
        try:
            pair = self.recipe.pair(row, index, seed)
            if not self.group:
                return pair
            group = required_text(row, self.group)
            return replace(pair, group=plain_name(group) or group)
        except ProbebookError as error:
            raise ProbebookError(f"{self.place(index)}: {error}") from None

    def pairs(self, seed: int) -> Iterator[Pair]:
        """Make every row's pair, in order."""
        return (self.pair(index, seed) for index in range(len(self.rows)))

    def pairs_to_score(self, index: int, seed: int) -> list[Pair]:
        """Make the pairs that the row at `index` is scored on: none, if its text is empty."""
        row = self.rows[index]
        try:
            return self.recipe.pairs_to_score(row, index, seed)
        except EmptyText:
            return []
        except ProbebookError as error:
            raise ProbebookError(f"{self.place(index)}: {error}") from None

    def in_given_order(self) -> "Source":
        """Return the source with each row's halves as it has them. Only training needs another."""
        return replace(self, recipe=replace(self.recipe, shuffled=False))

    def find(self, wanted: Iterable[tuple[int, str]], seed: int) -> dict[str, Pair]:
        """Find stored pairs again, given the row index and the hash of each. The keys are hashes.

        Rows may have moved since. Random choices such as the order of the answers follow a row's
        index, so a moved row is matched again under the choices of each old index.
        """
        found = {}
        missing = set()
        old_indices = {}  # One index for each different set of random choices.
        errors = []
        for index, expected in wanted:
            try:
                pair = self.pair(index, seed) if index < len(self.rows) else None
            except ProbebookError as error:
                pair = None
                errors.append(error)
            if pair is not None and pair.hash == expected:
                found[expected] = pair
            else:
                missing.add(expected)
                old_indices[self.recipe.random_choices(index, seed)] = index
        for index in range(len(self.rows)):
            if not missing:
                break
            row = self.rows[index]
            for old_index in old_indices.values():
                try:
                    pair = self.recipe.pair(row, old_index, seed)
                except ProbebookError:
                    break  # A row that gives no pair was not stored.
                if pair.hash in missing:
                    missing.remove(pair.hash)
                    found[pair.hash] = replace(pair, row=index)
        if missing and errors:
            raise errors[0]
        return found


def open_source(data: str, options: DataOptions, stored: Recipe | None = None) -> Source:
    """Open a benchmark, the bundled reviews, a file or a hub dataset, tried in that order.

    A `stored` recipe, such as a saved probe's, overrides the data set's own. The options override
    both.
    """
    if data.endswith(BANANA):
        plain = open_source(data.removesuffix(BANANA), options, stored)
        return replace(plain, name=plain.name + BANANA, recipe=replace(plain.recipe, banana=True))
    if options.negations:
        return _open_with_negations(data, options.negations, options, stored)

    recipe = _apply_options(_default_recipe(data, stored), options)
    # With no recipe, the columns say whether the rows are ready pairs, statements or chats.
    may_be_statements = stored is None and recipe.for_ready_pairs
    name = data
    path = Path(data)
    rows: Sequence[Row]
    if data in BENCHMARKS and options.data_dir:
        origin = "local folder"
        rows = HubRows(read_folder(Path(options.data_dir), data))
    elif data in BENCHMARKS:
        origin = "hub"
        benchmark = BENCHMARKS[data]
        rows = HubRows(read_hub(benchmark.hub_id, benchmark.config, benchmark.split))
    elif data == reviews.NAME:
        origin = "bundled"
        rows = reviews.rows()
    elif path.is_file():
        origin = "file"
        name = path.name
        alternatives: tuple[str, ...] = (MESSAGES,) if recipe.messages else ()
        columns = Columns(
            needed=tuple(dict.fromkeys(recipe.prompt_columns + recipe.answer_columns)),
            label=recipe.label_column,
            optional=_answer_placeholders(recipe),
            alternatives=(STATEMENT, MESSAGES) if may_be_statements else alternatives,
        )
        rows = read_file(path, columns, options.encoding, options.sheet)
        if not recipe.legacy_accents:
            join_accents(rows)
    elif data.count("/") == 1 and not path.parent.exists() and not _FILE_SUFFIX.search(data):
        origin = "hub"
        rows = HubRows(read_hub(data, options.subset, options.split))
        recipe = replace(recipe, label_names=rows.label_names(recipe.label_column))
    else:
        raise ProbebookError(
            f"{data!r} is not a file, a hub dataset (owner/name) or one of "
            f"{', '.join([*BENCHMARKS, reviews.NAME])}. A folder of benchmarks goes in --data-dir."
        )
    if len(rows) == 0:
        raise ProbebookError(f"{data} has no rows.")

    if may_be_statements and not all(has_column(rows, half) for half in HALVES):
        if has_column(rows, STATEMENT):
            recipe = replace(recipe, statement=STATEMENT)
        else:
            recipe = replace(recipe, messages=_chat_column(rows))
    if recipe.messages and not has_column(rows, recipe.messages):
        recipe = replace(recipe, messages=_chat_column(rows) or recipe.messages)
    if recipe.statement and (stored is None or options.statement_column):
        column, value = find_value(rows[0], recipe.statement) or ("", None)
        if is_chat(value):
            recipe = replace(recipe, statement="", messages=column)
    if isinstance(rows, HubRows) and data not in BENCHMARKS and _follows_names(recipe, stored):
        rows.name_labels(recipe.label_column)
        recipe = replace(recipe, label_names=())
    shadowed = tuple(
        placeholder
        for placeholder in _answer_placeholders(recipe)
        if placeholder in recipe.shadowed or has_column(rows, placeholder)
    )
    source = Source(name, origin, rows, replace(recipe, shadowed=shadowed), options.group or "")
    _check_columns(source, options)
    if stored is None and _truth_keeps_to_one_side(source):
        return replace(source, recipe=replace(source.recipe, shuffled=True))
    return source


def _truth_keeps_to_one_side(source: Source) -> bool:
    """Tell whether rows that bring their own two halves need them put in random order.

    Each side is centred on its own mean, which removes whatever keeps to one side. Where that is
    the truth, no probe can find it. Where it is a word such as "Yes", the order is worth keeping,
    unless the word is all that the labels say.
    """
    recipe = source.recipe
    if recipe.classes != 2 or not recipe.answer_columns or recipe.right or recipe.whole_column:
        return False
    count = len(source.rows)
    try:
        pairs = [source.pair(k, 0) for k in shuffled_indices(count, 0)[:_ROWS_LOOKED_AT]]
    except ProbebookError:  # It is raised again where that row is needed.
        return False
    labels = [pair.label for pair in pairs if pair.label is not None]
    commoner = max(labels.count(0), labels.count(1))
    # Fair coins would give a lead of this many standard deviations in one file of 200.
    if (
        commoner <= IMBALANCED * len(labels)
        or 2 * commoner - len(labels) < 2.8 * len(labels) ** 0.5
    ):
        return False
    lean: Counter[str] = Counter()
    for pair in pairs:
        negative, positive = (set(re.findall(r"\w+", text)) for text in pair.texts[0])
        lean.update(positive - negative)
        lean.subtract(negative - positive)
    has_word_on_one_side = max(map(abs, lean.values()), default=0) > len(pairs) / 3
    return commoner == len(labels) or not has_word_on_one_side


def _follows_names(recipe: Recipe, stored: Recipe | None) -> bool:
    """Tell whether the classes' names pick other answers than their numbers would.

    A stored recipe that holds these very names went by the numbers, and still does.
    """
    if recipe.label_map or (stored and stored.label_names == recipe.label_names):
        return False
    names = map(plain_label, recipe.label_names)
    try:
        picks = [pick_answer(name, recipe.label_targets, ()) for name in names]
    except ProbebookError:
        return False
    return picks != list(range(len(picks)))


def _default_recipe(data: str, stored: Recipe | None) -> Recipe:
    """Return the recipe that holds where the options say nothing."""
    if data in BENCHMARKS:
        own = BENCHMARKS[data].recipe
    elif data == reviews.NAME:
        own = reviews.RECIPE
    else:
        own = Recipe()
    if stored is None:
        return own
    if own.templates and stored.for_ready_pairs:
        # A probe of ready pairs brings no template, so a named data set keeps its own.
        return replace(own, read_at=stored.read_at)
    label_names = own.label_names or stored.label_names
    return replace(stored, banana=False, negations="", label_names=label_names)


def _apply_options(recipe: Recipe, options: DataOptions) -> Recipe:
    """Override a recipe with the options that were given."""
    label_map = options.label_map
    if isinstance(label_map, Mapping):
        label_map = tuple(f"{label}={answer}" for label, answer in label_map.items())
    settings: dict[str, Any] = {
        "templates": tuple(options.template),
        "answers": as_tuples(options.answers),
        "label_column": options.label_column,
        "label_map": tuple(label_map),
        "right": _in_braces(options.right),
        "wrong": _in_braces(options.wrong),
        "statement": options.statement_column,
    }
    changes = {name: value for name, value in settings.items() if value}
    if options.read_at != "end":
        changes["read_at"] = options.read_at
    if options.statement_column:  # A probe of chats can then read plain statements.
        changes["messages"] = ""
    if changes.get("answers", recipe.answers) != recipe.answers or options.statement_column:
        changes["shuffled"] = False
    if options.right:  # --right and --wrong take the place of the recipe's own answers.
        changes.setdefault("answers", ())
        changes["swap"] = False
    return replace(recipe, **changes)


def _in_braces(column: str | None) -> str | None:
    """Make a template of a bare column name."""
    if column and "{" not in column:
        return "{" + column + "}"
    return column


def _answer_placeholders(recipe: Recipe) -> tuple[str, ...]:
    """Return those of {first} and {second} that the templates use."""
    used = {name for template in recipe.templates for name in placeholders(template)}
    return tuple(name for name in ANSWER_PLACEHOLDERS if name in used)


def has_column(rows: Sequence[Row], column: str) -> bool:
    """Tell whether any row has a column. A JSON file's rows may differ; a hub data set's do not."""
    if isinstance(rows, HubRows):
        rows = [rows[0]]
    return any(find_value(row, column) for row in rows)


def _chat_column(rows: Sequence[Row]) -> str:
    """Return the column of chats: "messages", or else the one that holds chats, or else ""."""
    if has_column(rows, MESSAGES):
        return MESSAGES
    columns = [name for name, value in rows[0].items() if is_chat(value)]
    if len(columns) > 1:
        raise ProbebookError(f"{columns} all hold chats. Choose one with --statement-column.")
    return columns[0] if columns else ""


def _check_columns(source: Source, options: DataOptions) -> None:
    """Refuse options that name a column which the data does not have."""
    name, rows, recipe = source.name, source.rows, source.recipe
    if options.group and not has_column(rows, options.group):
        raise ProbebookError(
            f"{name} has no column {options.group!r} for --group, only {column_names(rows[0])}."
        )
    if (options.label_column or options.label_map) and not has_column(rows, recipe.label_column):
        advice = why_missing(rows[0], recipe.label_column)
        if not options.label_column:
            advice += " Name the labels' column with --label-column."
        raise ProbebookError(
            f"{name} has no column {recipe.label_column!r}, only {column_names(rows[0])}.{advice}"
        )
    if not recipe.prompt_columns and not recipe.answer_columns:
        raise ProbebookError(
            f"The template names no column of {name}, which has {column_names(rows[0])}."
        )


# Statements with their negations


def _open_with_negations(
    data: str, negations_file: str, options: DataOptions, stored: Recipe | None
) -> Source:
    """Pair each statement of `data` with the same row of another file, which negates it.

    The pairs keep the labels and the other columns of `data`.
    """
    if not Path(negations_file).is_file():
        raise ProbebookError(f"There is no file {negations_file}, which --negations names.")
    stored_column = stored.statement if stored else None
    column = options.statement_column or stored_column or STATEMENT
    source = open_source(data, replace(options, negations=None, statement_column=column), stored)
    file_options = DataOptions(encoding=options.encoding, sheet=options.sheet)
    negations = open_source(negations_file, file_options, source.recipe)
    _check_negations(source, negations)
    rows = []
    for index, (row, negated) in enumerate(zip(source.rows, negations.rows, strict=True)):
        place = row.place if isinstance(row, FileRow) else f"record {index + 1}"
        rows.append(NegatedRow(row, place, optional_text(negated, column)))
    return replace(source, rows=rows, recipe=replace(source.recipe, negations=negations.name))


def _check_negations(source: Source, negations: Source) -> None:
    """Check that the two files line up, by their lengths, their labels and their wording."""
    count = len(source.rows)
    if len(negations.rows) != count:
        raise ProbebookError(
            f"{source.name} has {count:,} rows and {negations.name} has "
            f"{len(negations.rows):,}. {_NEGATIONS_RULE}"
        )
    # A row with an empty text is left out here. It gets null in `score`, and is refused elsewhere.
    both = [source.pairs_to_score(k, 0) + negations.pairs_to_score(k, 0) for k in range(count)]
    plain = [row[0] for row in both if len(row) == 2]
    negated = [row[1] for row in both if len(row) == 2]
    same_label = [
        k
        for k, pair in enumerate(plain)
        if pair.label is not None and pair.label == negated[k].label
    ]
    if same_label:
        first = same_label[0]
        raise ProbebookError(
            f"{negations.place(negated[first].row)}: {negated[first].texts[0][0][:80]!r} has the "
            f"same label as {plain[first].texts[0][0][:80]!r}, which it should negate "
            f"({len(same_label):,} of {count:,} rows do). {_NEGATIONS_RULE} Its label must be the "
            "opposite, or blank."
        )
    # A file that has slipped can still have opposite labels, or none.
    better = _better_negations(plain, negated)
    for start in better:
        in_a_run = all(k in better for k in range(start, start + _MISPLACED_IN_A_ROW))
        if in_a_run or len(better) > count / 2:
            raise ProbebookError(
                f"{source.place(plain[start].row)}: {plain[start].texts[0][0][:80]!r} is more like "
                f"row {negated[better[start]].row + 1} of {negations.name} than like its own "
                f"({len(better):,} of {count:,} rows are out of step). {_NEGATIONS_RULE} If each "
                "does, put them in one file, as the columns negative and positive."
            )


def _better_negations(plain: Sequence[Pair], negated: Sequence[Pair]) -> dict[int, int]:
    """Map each statement's index to that of a negation more like it than its own, if there is one.

    The negations tried are those nearby, and the first few that have the statement's rarest word.
    """
    negated_words = [_words(statement) for statement in negated]
    rows_with = defaultdict(list)
    for k, words in enumerate(negated_words):
        for word in words:
            rows_with[word].append(k)
    better = {}
    for k, statement in enumerate(plain):
        words = _words(statement)
        with_rarest = min(filter(None, map(rows_with.get, sorted(words))), key=len, default=[])
        nearby = [(k + shift) % len(plain) for shift in (-2, -1, 1, 2)]
        others = [j for j in nearby + with_rarest[:10] if negated_words[j] != words]
        likeness = {j: _jaccard(words, negated_words[j]) for j in [k, *others]}
        best = max(likeness, key=likeness.__getitem__)
        if best != k:
            better[k] = best
    return better


def _words(statement: Pair) -> set[str]:
    return set(re.findall(r"\w+", plain_name(statement.texts[0][0])))


def _jaccard(one: set[str], other: set[str]) -> float:
    """Return the share of two texts' words that are in both."""
    return len(one & other) / max(len(one | other), 1)
