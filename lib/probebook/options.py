"""How to get from a data set to activations: the options that commands and chapters share."""

import difflib
import itertools
import os
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import Field, dataclass, field, fields
from typing import Any, NamedTuple

import yaml

from probebook.errors import ProbebookError

# Check a value against an annotation such as list[str], for options and chapters' parameters.


_TYPES: dict[str, type] = {"int": int, "float": float, "bool": bool, "dict": dict}


class Declared(NamedTuple):
    annotation: str
    default: Any


def has_type(value: Any, annotation: str) -> bool:
    if annotation.startswith("list["):
        items = isinstance(value, list | tuple)
        return items and all(has_type(item, annotation[5:-1]) for item in value)
    if " | " in annotation:
        return any(has_type(value, one) for one in annotation.split(" | ", 1))
    if annotation == "str":
        return isinstance(value, str)
    return type(value) is _TYPES.get(annotation) or (annotation, type(value)) == ("float", int)


def annotation_of(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"list[{annotation_of(value[0]) if value else 'str'}]"
    return type(value).__name__


def typed(values: Mapping[str, Any], declared: Mapping[str, Declared]) -> dict[str, Any]:
    """Check names and types. Text that stands for a number, a list or a mapping is read as YAML.

    A list may be empty only if its default is.
    """
    checked = {}
    for name, given in values.items():
        if name not in declared:
            close = difflib.get_close_matches(str(name), declared, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"There are {sorted(declared)}."
            raise ProbebookError(f"There is no parameter {name!r}. {hint}")
        annotation, default = declared[name]
        try:
            checked[name] = _read(given, annotation)
        except (yaml.YAMLError, ValueError):
            checked[name] = None
        if not has_type(checked[name], annotation) or (checked[name] == [] and default):
            raise ProbebookError(
                f"The parameter {name} must be of the type {annotation}, not {given!r}."
            )
    return checked


def _read(value: Any, annotation: str) -> Any:
    if isinstance(value, str) and annotation in ("int", "float"):
        return _TYPES[annotation](value)
    if isinstance(value, str) and not annotation.startswith("str"):
        value = yaml.load(value, yaml.SafeLoader if annotation == "bool" else yaml.BaseLoader)
    if annotation.startswith("list[") and isinstance(value, list):
        return [_read(item, annotation[5:-1]) for item in value]
    return value


_IN_WORDS = {"int": "a whole number", "str": "text", "list[str]": "a list of texts"}
_IN_WORDS["bool"] = "true or false"
# Options that can be written in two ways.
_EITHER = {"answers": "list[str | list[str]]", "label_map": "dict | list[str]"}
_IN_WORDS[_EITHER["answers"]] = "a list of texts, or one such list for each template"
_IN_WORDS[_EITHER["label_map"]] = "a list of LABEL=ANSWER"


def _option(default: Any, text: str, **argparse: Any) -> Any:
    return field(default=default, metadata={"help": text, **argparse})


class _Answers(Action):
    """Keeps each --answers with the number of templates that came before it."""

    def __call__(self, _: ArgumentParser, found: Namespace, values: Any, __: Any = None) -> None:
        found.answers = [*(found.answers or ()), (len(found.template or ()), values)]


@dataclass(frozen=True)
class DataOptions:
    """Each field is a flag of the command line, described by its metadata."""

    data_dir: str | None = _option(
        None, "read the benchmarks from NAME.jsonl or NAME.parquet here", metavar="FOLDER"
    )
    template: tuple[str, ...] = _option(
        (), r"a prompt with {column} placeholders and \n for a line break; may be repeated",
        action="append", type=lambda text: text.replace(r"\n", "\n"), metavar="TEXT",
    )  # fmt: skip
    answers: tuple[str | tuple[str, ...], ...] = _option(
        (), "what follows the prompt: the right answer for label 0, for label 1, and so on. "
        "'{column}' is each row's own. Repeat it after templates that are answered differently",
        action=_Answers, nargs="+", metavar="ANSWER",
    )  # fmt: skip
    label_column: str | None = _option(
        None, "where the labels are (default: label)", metavar="NAME"
    )
    label_map: tuple[str, ...] | Mapping[str, str] = _option(
        (), "the answer that each label picks, as in entailment=Yes not_entailment=No",
        action="extend", nargs="+", metavar="LABEL=ANSWER",
    )  # fmt: skip
    right: str | None = _option(
        None, "in place of answers and labels: the column of each row's right answer",
        metavar="COLUMN",
    )  # fmt: skip
    wrong: str | None = _option(
        None, "the column of its wrong answer; the two are paired in random order", metavar="COLUMN"
    )
    statement_column: str | None = _option(
        None, "where single statements are, which need no template (default: statement)",
        metavar="NAME",
    )  # fmt: skip
    negations: str | None = _option(
        None, "pair each statement with its negation, the same row of this file", metavar="FILE"
    )
    group: str | None = _option(
        None, "rows that share this column's value stay on one side of every split",
        metavar="COLUMN",
    )  # fmt: skip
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
        for option in fields(self):
            value, annotation = getattr(self, option.name), _annotation(option)
            valid, wanted = has_type(value, annotation), _IN_WORDS[annotation]
            if annotation == "int":
                lowest = int(option.default != 0)
                valid, wanted = valid and lowest <= value < 2**32, f"{wanted}, at least {lowest}"
            if not valid and value is not option.default:
                raise ProbebookError(f"{flag(option.name)} must be {wanted}, not {value!r}.")
        if len({isinstance(answer, str) for answer in self.answers}) > 1:
            raise ProbebookError(f"--answers must be {_IN_WORDS[_EITHER['answers']]}.")
        if self.read_at not in ("end", "letter"):
            raise ProbebookError(f"--read-at must be end or letter, not {self.read_at!r}.")


@dataclass(frozen=True)
class ExtractionOptions(DataOptions):
    pairs: int | None = _option(
        None, "draw a balanced sample of this size (default: 1000 of a benchmark, else every row)",
        type=int, metavar="N",
    )  # fmt: skip
    max_tokens: int = _option(512, "leave out rows longer than this", type=int, metavar="N")
    revision: str | None = _option(None, "the model's branch, tag or commit")
    dtype: str = _option("float32", "float32, bfloat16 or float16")
    device: str | None = _option(
        None, "such as cuda:1, or auto to spread a large model (default: CUDA, MPS, CPU)"
    )
    max_memory: tuple[str, ...] = _option(
        (), "with --device auto, limits such as 0=20GiB cpu=60GiB", nargs="+", metavar="LIMIT"
    )
    chat_template: bool = _option(
        False,
        "put the prompt and the answer in the model's chat format",
        action="store_const",
        const=True,
    )
    trust_remote_code: bool = _option(
        False, "run code that comes with the model", action="store_const", const=True
    )

    def for_model(self) -> dict[str, Any]:
        names = ("revision", "dtype", "device", "max_memory", "chat_template", "trust_remote_code")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "ExtractionOptions":
        known = [option.name for option in fields(cls)]
        if unknown := [name for name in values if name not in known]:
            raise ProbebookError(f"{unknown[0]!r} is not an extraction option; those are {known}.")
        return cls(**values)


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set variables for a while. That is how settings reach kernels and worker processes."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def given_options(arguments: Namespace) -> dict[str, Any]:
    """The extraction options that were on the command line."""
    values = {f.name: getattr(arguments, f.name, None) for f in fields(ExtractionOptions)}
    if values["answers"]:
        values["answers"] = _by_template(values["answers"], len(values["template"] or ()))
    return {name: value for name, value in values.items() if value is not None}


def _by_template(given: list[tuple[int, list[str]]], templates: int) -> list[Any]:
    """Each --answers serves the templates just before it, or, if it comes first, just after."""
    places, lists = [place for place, _ in given], [answers for _, answers in given]
    if len(lists) == 1:
        return lists[0]
    edges = [0, *places] if places[0] else [*places, templates]
    sizes = [end - start for start, end in itertools.pairwise(edges)]
    if not all(sizes) or edges[-1] != templates:
        return lists
    return [answers for answers, size in zip(lists, sizes, strict=True) for _ in range(size)]


def declared_options() -> dict[str, Declared]:
    """Each extraction option, as a chapter would declare it."""
    return {f.name: Declared(_annotation(f), f.default) for f in fields(ExtractionOptions)}


def _annotation(option: Field[Any]) -> str:
    if option.name in _EITHER:
        return _EITHER[option.name]
    if option.default is None:
        return "int" if option.metadata.get("type") is int else "str"
    return annotation_of(option.default)
