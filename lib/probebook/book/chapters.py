"""The book's sources, and the parameters and needs that each chapter declares."""

import ast
import copy
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jupytext
import yaml
from nbformat import NotebookNode

from probebook.errors import ProbebookError, first_line
from probebook.options import Declared, annotation_of

if TYPE_CHECKING:
    from probebook.book.needs import Needs

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the sources inside the package. A checkout has them at its root.
SOURCES = _PACKAGE / "_sources" if (_PACKAGE / "_sources").is_dir() else _PACKAGE.parents[1]
# The chapter that a book about the user's own model or data opens with.
RESULT = "result"


@dataclass(frozen=True)
class Chapter:
    name: str
    part: str

    @property
    def source(self) -> Path:
        return SOURCES / "notebooks" / f"{self.name}.py"

    def read(self) -> NotebookNode:
        return copy.deepcopy(_parsed(self.source.read_text("utf-8")))

    def code(self) -> str:
        return "\n".join(cell.source for cell in self.read().cells if cell.cell_type == "code")

    def published_seconds(self) -> int:
        """How long the committed notebook took, as a guess at the next run."""
        path = self.source.with_suffix(".ipynb")
        return (
            json.loads(path.read_bytes())["metadata"]["probebook"]["seconds"]
            if path.exists()
            else 1
        )

    @cached_property
    def parameters(self) -> dict[str, Declared]:
        """Each name that the cell tagged "parameters" assigns."""
        defaults, declared = self._run("parameters", {}), {}
        for line in ast.parse(self._tagged("parameters")).body:
            if isinstance(line, ast.AnnAssign) and line.value:
                name = ast.unparse(line.target)
                declared[name] = Declared(ast.unparse(line.annotation), defaults[name])
            elif isinstance(line, ast.Assign):
                names = (n.id for t in line.targets for n in ast.walk(t) if isinstance(n, ast.Name))
                declared |= {n: Declared(annotation_of(defaults[n]), defaults[n]) for n in names}
        return declared

    def needs(self, values: Mapping[str, Any]) -> "Needs":
        """What the cell tagged "needs" declares, given these parameters."""
        from probebook.book.needs import Needs

        return self._run("needs", self.resolve(values)).get("needs", Needs())

    def changes(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that this chapter declares and that differ from its defaults."""
        declared = self.parameters
        return {k: v for k, v in values.items() if k in declared and v != declared[k].default}

    def resolve(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values.get(name, default) for name, (_, default) in self.parameters.items()}

    def _tagged(self, tag: str) -> str:
        return "\n".join(c.source for c in self.read().cells if tag in c.metadata.get("tags", ()))

    def _run(self, tag: str, names: dict[str, Any]) -> dict[str, Any]:
        try:
            exec(self._tagged(tag), names)
        except Exception as error:
            raise ProbebookError(
                f"The {tag} of the chapter {self.name} raised {type(error).__name__}: "
                f"{first_line(error)}"
            ) from error
        return names


@cache
def _parsed(text: str) -> NotebookNode:
    return jupytext.reads(text, fmt="py")


def title_of(notebook: NotebookNode) -> str:
    """Its first heading."""
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    heading = re.search(r"(?m)^#+ (.+)", re.sub(r"(?s)<!--.*?-->", "", prose))
    return heading[1] if heading else "Untitled"


def all_chapters() -> list[Chapter]:
    """The notebooks of the table of contents, in order."""
    contents = yaml.safe_load((SOURCES / "_toc.yml").read_text("utf-8"))
    return [
        Chapter(entry["file"].removeprefix("notebooks/"), part["caption"])
        for part in contents["parts"]
        for entry in part["chapters"]
        if entry["file"].startswith("notebooks/")
    ]
