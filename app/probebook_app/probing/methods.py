"""Run the files that hold a user's methods. Each may import the modules in its own folder.

Python has one module of each name, so a method could silently get another folder's `utils.py`. An
import inside a function would do so long after loading. The imports are therefore read from the
source first, and such a clash is refused.
"""

import ast
import filecmp
import importlib
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probebook.errors import ProbebookError, first_line
from probebook.probes.custom import as_estimator

# What the last call of `run_method_files` added to `sys.path`, and may have added to `sys.modules`.
_added_folders: set[str] = set()
_added_modules: set[str] = set()


def run_method_files(paths: Sequence[Path]) -> dict[Path, dict[str, Any]]:
    """Run each Python file, and return what it defines."""
    if not paths:
        return {}
    _forget_earlier_files()
    for path in paths:
        if not path.is_file():
            raise ProbebookError(f"There is no file {path}.")
        folder = str(path.resolve().parent)
        if folder not in sys.path:
            sys.path.append(folder)
            _added_folders.add(folder)
    for path in paths:
        for name, own_file in _own_modules(path, path.resolve().parent).items():
            _check_not_hidden(path, name, own_file)
            package = name.partition(".")[0]
            if package not in sys.modules:
                _added_modules.add(package)

    # A file may put more folders on `sys.path` as it runs, whose modules can clash in the same way.
    definitions = {}
    later_modules = []
    for path in dict.fromkeys(paths):
        known_folders = set(sys.path)
        definitions[path] = _run(path)
        for folder in set(sys.path) - known_folders:
            later_modules.append((path, _own_modules(path, Path(folder))))
    for path, modules in later_modules:
        for name, own_file in modules.items():
            _check_not_hidden(path, name, own_file)
    return definitions


def _run(path: Path) -> dict[str, Any]:
    try:
        return runpy.run_path(str(path), run_name="probebook_method")
    except (Exception, SystemExit) as error:
        raise ProbebookError(
            f"Running {path} raised {type(error).__name__}: {first_line(error)}"
        ) from error


def _forget_earlier_files() -> None:
    """Unload the modules of earlier methods, which may be another folder's, or edited since."""
    sys.path[:] = [folder for folder in sys.path if folder not in _added_folders]
    for name in list(sys.modules):
        if name.partition(".")[0] in _added_modules:
            del sys.modules[name]
    _added_folders.clear()
    _added_modules.clear()
    importlib.invalidate_caches()


def _check_not_hidden(method: Path, name: str, own_file: Path) -> None:
    """Refuse a method's module if Python would find a different one of that name first."""
    candidates = (_module_file(Path(folder), name) for folder in sys.path)
    first = next(file for file in candidates if file)
    if not filecmp.cmp(first, own_file, shallow=False):
        raise ProbebookError(
            f"{method} imports {name}, and would get {first} in place of its own {own_file}: "
            "Python has one module of each name. Rename one of the two."
        )


def _own_modules(method: Path, folder: Path) -> dict[str, Path]:
    """Find the modules in a folder that a method imports, directly or through one another."""
    found: dict[str, Path] = {}
    unread = [method]
    while unread:
        source = unread.pop()
        package = () if source == method else source.parent.relative_to(folder).parts
        for name in _imported_names(source, package):
            file = _module_file(folder, name)
            if file and name not in found:
                found[name] = file
                unread.append(file)
    return found


def _imported_names(source: Path, package: tuple[str, ...]) -> list[str]:
    """List the modules that a file of this package may import: for `a.b`, both `a` and `a.b`."""
    try:
        tree = ast.parse(source.read_bytes())
    except (SyntaxError, ValueError, OSError):
        return []  # Running the file will report it.
    imported = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                imported += [alias.name.split(".") for alias in node.names]
            case ast.ImportFrom():
                parent = node.module.split(".") if node.module else []
                if node.level:  # A relative import.
                    parent = [*package[: len(package) + 1 - node.level], *parent]
                imported += [[*parent, alias.name] for alias in node.names]
            case ast.Call(args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(node.func).endswith(("import_module", "__import__")):
                    imported.append(name.split("."))
    return [".".join(parts[:end]) for parts in imported for end in range(1, len(parts) + 1)]


def _module_file(folder: Path, name: str) -> Path | None:
    """Return the source of the module or package of this name in the folder, if it has one."""
    stem = folder.joinpath(*name.split("."))
    for file in (stem / "__init__.py", Path(f"{stem}.py")):
        if file.is_file():
            return file
    return None


def load_methods(entries: Sequence[str]) -> dict[str, Any]:
    """Run the file of each entry FILE.py:NAME, and return the estimators by name."""
    files = {}
    for entry in entries:
        file, _, name = entry.rpartition(":")
        if not file or not name.isidentifier():
            raise ProbebookError(f"A method of your own is given as FILE.py:NAME, not {entry!r}.")
        if name in files:
            raise ProbebookError(f"Two methods are called {name}. Rename one of them.")
        files[name] = Path(file).expanduser()

    definitions = run_method_files(list(files.values()))
    methods = {}
    for name, path in files.items():
        defined = definitions[path]
        if name not in defined:
            names = [other for other in defined if not other.startswith("_")]
            raise ProbebookError(f"{path} does not define {name}, only {names}.")
        methods[name] = as_estimator(name, defined[name])
    return methods
