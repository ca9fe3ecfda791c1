"""Where the library defines a name that some code uses. It reads the sources, and runs nothing."""

import ast
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).parents[2]


class Place(NamedTuple):
    """A module, and a name in it such as "MD" or "MD.fit". Without a name, the module itself."""

    module: str
    name: str = ""


class Scope:
    """What the names in one module, or in one chapter, stand for."""

    def __init__(self, code: str, module: str = "") -> None:
        try:
            tree = ast.parse(code)
        except SyntaxError:  # A notebook may hold IPython's magics.
            tree = ast.parse("")
        self.module, self.lines = module, dict(_definitions(tree.body))
        self._imports = dict(_imports(tree))
        self._kinds: dict[str, set[str]] = {}
        for variable, kind in _kinds(tree):
            self._kinds.setdefault(variable, set()).add(kind)

    def follow(self, chain: Sequence[str]) -> list[Place | None]:
        """A place for each part of a dotted name, such as ["pb", "MD", "fit"]."""
        places = [owner := self.find(chain[0])]
        owner = owner or self._class_of(chain[0])
        for part in chain[1:]:
            places.append(owner := owner and _member(owner, part))
        return places

    def find(self, name: str) -> Place | None:
        if name in self._imports:
            return locate(self._imports[name])
        return Place(self.module, name) if self.module and name in self.lines else None

    def _class_of(self, variable: str) -> Place | None:
        """The one class of the library's that the variable is made from, or annotated with."""
        found = {self.follow(kind.split("."))[-1] for kind in self._kinds.get(variable, ())}
        classes = [place for place in found if place and place.name[:1].isupper()]
        return classes[0] if len(classes) == 1 else None


def locate(dotted: str) -> Place | None:
    package, *parts = dotted.split(".")
    place = Place(package) if package == "probebook" else None
    for part in parts:
        place = place and _member(place, part)
    return place


def path_of(module: str) -> Path:
    folder = _ROOT.joinpath(*module.split("."))
    return folder / "__init__.py" if folder.is_dir() else folder.with_suffix(".py")


@functools.cache
def scope_of(module: str) -> Scope:
    return Scope(path_of(module).read_text("utf-8"), module)


@functools.cache
def _member(owner: Place, part: str) -> Place | None:
    if owner.name:
        name = f"{owner.name}.{part}"
        return Place(owner.module, name) if name in scope_of(owner.module).lines else None
    # By the listing, since some file systems would take probebook.GPP for the folder gpp.
    if (path := path_of(owner.module)).name == "__init__.py" and any(
        entry.name in (part, f"{part}.py") for entry in path.parent.iterdir()
    ):
        return Place(inner) if path_of(inner := f"{owner.module}.{part}").exists() else None
    return scope_of(owner.module).find(part)


def _definitions(body: Sequence[ast.stmt], prefix: str = "") -> Iterator[tuple[str, int]]:
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield prefix + node.name, node.lineno
        if isinstance(node, ast.ClassDef):
            yield from _definitions(node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for name in ast.walk(node.targets[0] if isinstance(node, ast.Assign) else node.target):
                if isinstance(name, ast.Name):
                    yield prefix + name.id, node.lineno


def _imports(tree: ast.AST) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                yield alias.asname or package, alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom):
            yield from ((a.asname or a.name, f"{node.module}.{a.name}") for a in node.names)


def _kinds(tree: ast.AST) -> Iterator[tuple[str, str]]:
    """Each variable that is annotated with a class's name, or assigned from a call of one."""
    for node in ast.walk(tree):
        match node:
            case ast.arg(variable, ast.Name() | ast.Attribute() as kind):
                pass
            case ast.Assign([ast.Name(variable)], ast.Call(ast.Name() | ast.Attribute() as kind)):
                pass
            case _:
                continue
        if (written := ast.unparse(kind)).rpartition(".")[2][:1].isupper():
            yield variable, written
