"""`--method FILE.py:NAME`: estimators from a user's own Python files."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probebook.errors import ProbebookError, first_line
from probebook.probes.own import as_estimator


def load_methods(entries: Sequence[str]) -> dict[str, Any]:
    """Run each file, and take the estimator or the loss of that name from it."""
    methods = {}
    for entry in entries:
        file, _, name = entry.rpartition(":")
        if not file or not name.isidentifier():
            raise ProbebookError(f"A method of your own is given as FILE.py:NAME, not {entry!r}.")
        if name in methods:
            raise ProbebookError(f"Two methods are called {name}. Rename one of them.")
        defined = _run(Path(file).expanduser())
        if name not in defined:
            names = [other for other in defined if not other.startswith("_")]
            raise ProbebookError(f"{file} does not define {name}, only {names}.")
        methods[name] = as_estimator(name, defined[name])
    return methods


def _run(path: Path) -> dict[str, Any]:
    """Like a script, it may import the files beside it."""
    if not path.is_file():
        raise ProbebookError(f"There is no file {path}.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        return runpy.run_path(str(path), run_name="probebook_method")
    except (Exception, SystemExit) as error:
        raise ProbebookError(
            f"Running {path} raised {type(error).__name__}: {first_line(error)}"
        ) from error
