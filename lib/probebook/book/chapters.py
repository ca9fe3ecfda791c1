"""The book's sources, and the parameters that each chapter declares."""

import ast
import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jupytext
import yaml
from nbformat import NotebookNode

from probebook.errors import ProbebookError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the sources inside the package. A checkout has them at its root.
SOURCES = _PACKAGE / "_sources" if (_PACKAGE / "_sources").is_dir() else _PACKAGE.parents[1]

_TYPES: dict[str, type] = {"int": int, "float": float, "str": str, "bool": bool, "dict": dict}


@dataclass(frozen=True)
class Chapter:
    name: str
    part: str

    @property
    def source(self) -> Path:
        return SOURCES / "notebooks" / f"{self.name}.py"

    def read(self) -> NotebookNode:
        return jupytext.read(self.source)

    def published_seconds(self) -> int:
        """How long the committed notebook took, as a guess at the next run."""
        path = self.source.with_suffix(".ipynb")
        return (
            json.loads(path.read_bytes())["metadata"]["probebook"]["seconds"]
            if path.exists()
            else 1
        )

    @cached_property
    def parameters(self) -> dict[str, tuple[str, Any]]:
        """Each parameter's annotation and default."""
        (cell,) = (c for c in self.read().cells if "parameters" in c.metadata.get("tags", ()))
        return {
            ast.unparse(line.target): (ast.unparse(line.annotation), ast.literal_eval(line.value))
            for line in ast.parse(cell.source).body
            if isinstance(line, ast.AnnAssign) and line.value
        }

    def changes(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that this chapter declares and that differ from its defaults."""
        declared = self.parameters
        return {k: v for k, v in values.items() if k in declared and v != declared[k][1]}

    def resolve(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values.get(name, default) for name, (_, default) in self.parameters.items()}


def all_chapters() -> list[Chapter]:
    """The notebooks of the table of contents, in order."""
    contents = yaml.safe_load((SOURCES / "_toc.yml").read_text("utf-8"))
    return [
        Chapter(entry["file"].removeprefix("notebooks/"), part["caption"])
        for part in contents["parts"]
        for entry in part["chapters"]
        if entry["file"].startswith("notebooks/")
    ]


def typed(values: Mapping[str, Any], annotations: Mapping[str, str]) -> dict[str, Any]:
    """Check names and types. Text that stands for a number, a list or a mapping is read as YAML."""
    checked = {}
    for name, given in values.items():
        if name not in annotations:
            close = difflib.get_close_matches(str(name), annotations, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"There are {sorted(annotations)}."
            raise ProbebookError(f"There is no parameter {name!r}. {hint}")
        try:
            checked[name] = _convert(given, annotations[name])
        except (yaml.YAMLError, ValueError):
            raise ProbebookError(
                f"The parameter {name} must be of the type {annotations[name]}, not {given!r}."
            ) from None
    return checked


def _convert(value: Any, annotation: str) -> Any:
    if isinstance(value, str) and annotation in ("int", "float"):
        return _TYPES[annotation](value)
    if isinstance(value, str) and annotation != "str":
        value = yaml.load(value, yaml.SafeLoader if annotation == "bool" else yaml.BaseLoader)
    if annotation.startswith("list[") and isinstance(value, list) and value:
        return [_convert(item, annotation[5:-1]) for item in value]
    if type(value) is not _TYPES.get(annotation):
        raise ValueError(annotation)
    return value
