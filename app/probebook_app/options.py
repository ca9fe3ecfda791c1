"""The options that lead from a data set to activations, which commands and chapters share.

Each option is declared once, as a field of `DataOptions` or `ExtractionOptions`. Its flag, its
help and the check of its type all come from there. Chapters' parameters are checked the same way.
"""

import difflib
import itertools
from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, NamedTuple

import yaml

from probebook.errors import ProbebookError

# The types that options have, and what messages call them.
_TEXT = "str"
_NUMBER = "int"
_SWITCH = "bool"
_TEXTS = "list[str]"
_ANSWERS = "list[str | list[str]]"
_LABEL_MAP = "dict | list[str]"
_IN_WORDS = {
    _TEXT: "text",
    _NUMBER: "a whole number",
    _SWITCH: "true or false",
    _TEXTS: "a list of texts",
    _ANSWERS: "a list of texts, or one such list for each template",
    _LABEL_MAP: "a list of LABEL=ANSWER",
}


def _option(default: Any, help_text: str, **argparse_settings: Any) -> Any:
    """Declare a field whose metadata are the arguments of `add_argument` for its flag."""
    return field(default=default, metadata={"help": help_text, **argparse_settings})


def _option_type(option: Field[Any]) -> str:
    """Return the type of the values that a user may give for an option."""
    if option.name == "answers":
        return _ANSWERS
    if option.name == "label_map":
        return _LABEL_MAP
    if option.name == "chat_template":
        return _SWITCH
    if option.default is None:
        return _NUMBER if option.metadata.get("type") is int else _TEXT
    return annotation_of(option.default)


class _CollectAnswers(Action):
    """Collects each --answers together with the number of templates that came before it."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: Any = None
    ) -> None:
        templates_before = len(namespace.template or ())
        earlier = namespace.answers or []
        namespace.answers = [*earlier, (templates_before, values)]


@dataclass(frozen=True)
class DataOptions:
    """How to read a data set and make pairs of it. Each field is a flag of the command line."""

    data_dir: str | None = _option(
        None, "read the benchmarks from NAME.jsonl or NAME.parquet here", metavar="FOLDER"
    )
    template: tuple[str, ...] = _option(
        (),
        r"a prompt with {column} placeholders and \n for a line break; may be repeated",
        action="append",
        type=lambda text: text.replace(r"\n", "\n"),
        metavar="TEXT",
    )
    answers: tuple[str | tuple[str, ...], ...] = _option(
        (),
        "what follows the prompt: the right answer for label 0, for label 1, and so on. "
        "'{column}' is each row's own. Repeat it after templates that are answered differently",
        action=_CollectAnswers,
        nargs="+",
        metavar="ANSWER",
    )
    label_column: str | None = _option(
        None, "where the labels are (default: label)", metavar="NAME"
    )
    label_map: tuple[str, ...] | Mapping[str, str] = _option(
        (),
        "the answer that each label picks, as in entailment=Yes not_entailment=No",
        action="extend",
        nargs="+",
        metavar="LABEL=ANSWER",
    )
    right: str | None = _option(
        None,
        "in place of answers and labels: the column of each row's right answer",
        metavar="COLUMN",
    )
    wrong: str | None = _option(
        None, "the column of its wrong answer; the two are paired in random order", metavar="COLUMN"
    )
    statement_column: str | None = _option(
        None,
        "where single statements or chats are, which need no template (default: statement)",
        metavar="NAME",
    )
    negations: str | None = _option(
        None, "pair each statement with its negation, the same row of this file", metavar="FILE"
    )
    group: str | None = _option(
        None,
        "rows that share this column's value stay on one side of every split",
        metavar="COLUMN",
    )
    read_at: str = _option(
        "end", "end, or letter for the answer's last letter or digit: the A of (A)", metavar="WHERE"
    )
    encoding: str | None = _option(None, "a text file's, such as cp1251 (default: detected)")
    sheet: str | None = _option(None, "the sheet of a workbook to read")
    subset: str | None = _option(None, "the configuration of a hub dataset that is not a benchmark")
    split: str = _option("train", "the split of a hub dataset that is not a benchmark")
    sample_seed: int = _option(
        0, "seeds the sample, the split and the order of answers", type=int, metavar="N"
    )

    def __post_init__(self) -> None:
        """Refuse a value of the wrong type, or out of range."""
        for option in fields(self):
            value = getattr(self, option.name)
            if value is option.default:
                continue
            annotation = _option_type(option)
            is_valid = _has_type(value, annotation)
            wanted = _IN_WORDS[annotation]
            if annotation == _NUMBER:
                lowest = 0 if option.name == "sample_seed" else 1
                is_valid = is_valid and lowest <= value < 2**32
                wanted += f", at least {lowest}"
            if not is_valid:
                raise ProbebookError(f"{flag(option.name)} must be {wanted}, not {value!r}.")
        texts = [answer for answer in self.answers if isinstance(answer, str)]
        if 0 < len(texts) < len(self.answers):
            raise ProbebookError(f"--answers must be {_IN_WORDS[_ANSWERS]}.")
        if self.read_at not in ("end", "letter"):
            raise ProbebookError(f"--read-at must be end or letter, not {self.read_at!r}.")


@dataclass(frozen=True)
class ExtractionOptions(DataOptions):
    """The data options, and how to sample the rows and run the model on them."""

    pairs: int | None = _option(
        None,
        "draw a balanced sample of this size (default: 1000 of a benchmark, else every row)",
        type=int,
        metavar="N",
    )
    max_tokens: int | None = _option(
        None, "leave out rows longer than this (default: the model's limit)", type=int, metavar="N"
    )
    pool: str = _option(
        "last",
        "last for the last token's state, or mean over a text or a chat's last message",
        metavar="HOW",
    )
    revision: str | None = _option(None, "the model's branch, tag or commit")
    dtype: str = _option("float32", "float32, bfloat16 or float16")
    device: str | None = _option(
        None, "such as cuda:1, or auto to spread a large model (default: CUDA, MPS, CPU)"
    )
    max_memory: tuple[str, ...] = _option(
        (), "with --device auto, limits such as 0=20GiB cpu=60GiB", nargs="+", metavar="LIMIT"
    )
    chat_template: bool | None = _option(
        None,
        "put the texts in the model's chat format (default: a prompt and its answers, if the "
        "model has one)",
        action=BooleanOptionalAction,
    )
    trust_remote_code: bool = _option(
        False, "run code that comes with the model", action="store_const", const=True
    )

    def __post_init__(self) -> None:
        """Refuse a value of the wrong type, or out of range."""
        super().__post_init__()
        if self.pool not in ("last", "mean"):
            raise ProbebookError(f"--pool must be last or mean, not {self.pool!r}.")

    def for_model(self) -> dict[str, Any]:
        """Return the options that loading a model takes."""
        names = ("revision", "dtype", "device", "max_memory", "chat_template", "trust_remote_code")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "ExtractionOptions":
        """Build the options from a mapping, and refuse a name that is not one of them."""
        known = [option.name for option in fields(cls)]
        unknown = [name for name in values if name not in known]
        if unknown:
            raise ProbebookError(f"{unknown[0]!r} is not an extraction option; those are {known}.")
        return cls(**values)


# Options from the command line


def flag(name: str) -> str:
    """Return an option's flag, such as --data-dir for data_dir."""
    return "--" + name.replace("_", "-")


def given_options(arguments: Namespace) -> dict[str, Any]:
    """Return the extraction options that were on the command line."""
    given = {}
    for option in fields(ExtractionOptions):
        value = getattr(arguments, option.name, None)
        if value is not None:
            given[option.name] = value
    if given.get("answers"):
        templates = len(given.get("template", ()))
        given["answers"] = _answers_by_template(given["answers"], templates)
    return given


def _answers_by_template(collected: list[tuple[int, list[str]]], templates: int) -> list[Any]:
    """Give each template its list of answers, from what `_CollectAnswers` collected.

    Each --answers serves the templates just before it. If the command begins with --answers, each
    serves those just after it.
    """
    positions = [position for position, _ in collected]
    answer_lists = [answers for _, answers in collected]
    if len(answer_lists) == 1:
        return answer_lists[0]
    answers_come_first = positions[0] == 0
    edges = [*positions, templates] if answers_come_first else [0, *positions]
    group_sizes = [end - start for start, end in itertools.pairwise(edges)]
    if 0 in group_sizes or edges[-1] != templates:
        return answer_lists  # The flags do not alternate, so there must be one list a template.
    by_template = []
    for answers, size in zip(answer_lists, group_sizes, strict=True):
        by_template += [answers] * size
    return by_template


# Parameters of a build. Their types are text, such as "list[str]", as a chapter's source has them.


class Parameter(NamedTuple):
    """A parameter's type and its default."""

    annotation: str
    default: Any


def declared_options() -> dict[str, Parameter]:
    """Return each extraction option as a chapter would declare it."""
    return {
        option.name: Parameter(_option_type(option), option.default)
        for option in fields(ExtractionOptions)
    }


def annotation_of(value: Any) -> str:
    """Return the type of a value, as an annotation. An empty list is taken to be of texts."""
    if isinstance(value, list | tuple):
        item_type = annotation_of(value[0]) if value else "str"
        return f"list[{item_type}]"
    return type(value).__name__


def parse_typed_values(
    values: Mapping[str, Any], declared: Mapping[str, Parameter]
) -> dict[str, Any]:
    """Convert parameters to their declared types, and refuse an unknown name or a wrong type.

    A list may be empty only if its default is.
    """
    checked = {}
    for name, given in values.items():
        if name not in declared:
            close = difflib.get_close_matches(str(name), declared, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"There are {sorted(declared)}."
            raise ProbebookError(f"There is no parameter {name!r}. {hint}")
        annotation, default = declared[name]
        wrong_type = f"The parameter {name} must be of the type {annotation}, not {given!r}."
        value = given
        if isinstance(given, str):
            try:
                value = _parse(given, annotation)
            except (yaml.YAMLError, ValueError):
                raise ProbebookError(wrong_type) from None
        if not _has_type(value, annotation) or (value == [] and default):
            raise ProbebookError(wrong_type)
        checked[name] = value
    return checked


def _parse(text: str, annotation: str) -> Any:
    """Parse text that stands for a number, a truth value, a list or a mapping."""
    value = text
    if annotation.startswith(("list", "dict")):
        # BaseLoader leaves every item as text, so that the answers No and Yes stay words.
        value = yaml.load(text, yaml.BaseLoader)
    return _validate(value, annotation, strict=False)


def _has_type(value: Any, annotation: str) -> bool:
    """Tell whether a value has a type. A whole number is also a float, but True is no number."""
    try:
        _validate(_tuples_as_lists(value), annotation, strict=True)
    except ValueError:
        return False
    return True


def _validate(value: Any, annotation: str, *, strict: bool) -> Any:
    """Return the value as the annotated type, or raise ValueError. Unless `strict`, "3" is 3."""
    from pydantic import PydanticUserError, TypeAdapter  # Imported here to keep --help instant.

    type_as_text: Any = annotation  # pydantic reads it as a forward reference.
    try:
        return TypeAdapter(type_as_text).validate_python(value, strict=strict)
    except PydanticUserError as error:  # The annotation names a type that is not built in.
        raise ValueError(annotation) from error


def _tuples_as_lists(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_tuples_as_lists(item) for item in value]
    return value
