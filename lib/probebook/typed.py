"""Check a value against an annotation such as list[str], for options and chapters' parameters."""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

import yaml

from probebook.errors import ProbebookError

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
