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
from probebook_app.options import Parameter, annotation_of

if TYPE_CHECKING:
    from probebook_app.chapter.needs import Needs

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the sources inside the package. A checkout has them at its root.
SOURCES = _PACKAGE / "_sources" if (_PACKAGE / "_sources").is_dir() else _PACKAGE.parents[1]
# The chapter that a book about the user's own model or data opens with.
RESULT = "result"
_USUAL_SECONDS = 15  # For a chapter that has never run.


@dataclass(frozen=True)
class Chapter:
    """A notebook of the book: its file's name without the suffix, and its part's caption."""

    name: str
    part: str

    @property
    def source(self) -> Path:
        """The Jupytext script that the chapter is written as."""
        return SOURCES / "notebooks" / f"{self.name}.py"

    def read(self) -> NotebookNode:
        """Return the chapter as a notebook that has not been executed."""
        return copy.deepcopy(_parsed(self.source.read_text("utf-8")))

    def expected_seconds(self) -> list[float]:
        """Guess how long each code cell will take, from the committed notebook.

        If the cells are no longer the same in number, they share its time equally.
        """
        count = max(sum(cell.cell_type == "code" for cell in self.read().cells), 1)
        path = self.source.with_suffix(".ipynb")
        record = json.loads(path.read_bytes())["metadata"]["probebook"] if path.exists() else {}
        if len(record.get("cell_seconds", ())) == count:
            return record["cell_seconds"]
        return [(record.get("seconds") or _USUAL_SECONDS) / count] * count

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The type and default of each name that the notebook cell tagged "parameters" assigns.

        If that cell is also tagged "not-for-build", it is for papermill alone, and there are none.
        """
        if self._tagged("not-for-build"):
            return {}
        defaults = self._run("parameters", {})
        declared = {}
        for line in ast.parse(self._tagged("parameters")).body:
            if isinstance(line, ast.AnnAssign) and line.value:
                name = ast.unparse(line.target)
                declared[name] = Parameter(ast.unparse(line.annotation), defaults[name])
            elif isinstance(line, ast.Assign):
                for name in _assigned_names(line):
                    declared[name] = Parameter(annotation_of(defaults[name]), defaults[name])
        return declared

    def needs(self, values: Mapping[str, Any]) -> "Needs":
        """Return what the notebook cell tagged "needs" declares, given these parameters."""
        from probebook_app.chapter.needs import Needs

        return self._run("needs", self.resolve(values)).get("needs", Needs())

    def changes(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of `values` that this chapter declares, and that are not its defaults."""
        return {
            name: value
            for name, value in values.items()
            if name in self.parameters and value != self.parameters[name].default
        }

    def resolve(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return every parameter of this chapter: from `values`, or else its default."""
        return {name: values.get(name, default) for name, (_, default) in self.parameters.items()}

    def _tagged(self, tag: str) -> str:
        """Return the text of the notebook cells that have this tag."""
        cells = [cell for cell in self.read().cells if tag in cell.metadata.get("tags", ())]
        return "\n".join(cell.source for cell in cells)

    def _run(self, tag: str, names: dict[str, Any]) -> dict[str, Any]:
        """Execute the notebook cells with this tag, and return their globals, which are `names`."""
        try:
            exec(self._tagged(tag), names)
        except Exception as error:
            raise ProbebookError(
                f"The {tag} of the chapter {self.name} raised {type(error).__name__}: "
                f"{first_line(error)}"
            ) from error
        return names


def _assigned_names(assignment: ast.Assign) -> list[str]:
    """Return the names on the left of an assignment, which may be several, as in `a, b = 1, 2`."""
    names = []
    for target in assignment.targets:
        names += [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]
    return names


@cache
def _parsed(text: str) -> NotebookNode:
    return jupytext.reads(text, fmt="py")


def title_of(notebook: NotebookNode) -> str:
    """Return a notebook's first heading."""
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    without_comments = re.sub(r"(?s)<!--.*?-->", "", prose)
    heading = re.search(r"(?m)^#+ (.+)", without_comments)
    return heading[1] if heading else "Untitled"


def all_chapters() -> list[Chapter]:
    """Return the notebooks of the table of contents, in order."""
    contents = yaml.safe_load((SOURCES / "_toc.yml").read_text("utf-8"))
    found = []
    for part in contents["parts"]:
        for entry in part["chapters"]:
            for page in [entry, *entry.get("sections", ())]:
                if page["file"].startswith("notebooks/"):
                    found.append(Chapter(page["file"].removeprefix("notebooks/"), part["caption"]))
    return found
