"""A digest of a value, and of all the loaded code that it can reach.

It reads code objects and not files, so it describes what will run, also in a notebook or after a
file was edited. An installed library counts by its name and version.
"""

import copyreg
import dis
import functools
import importlib
import importlib.util
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash

from probebook.disk import digest

_PLAIN = (type(None), type(...), bool, int, float, complex, str)
_CODE = ("co_code", "co_consts", "co_names", "co_varnames", "co_argcount", "co_exceptiontable")
_OURS, _STANDARD = Path(__file__).parents[1], sysconfig.get_path("stdlib")


def fingerprint(value: Any) -> str:
    """Equal only for values that compute alike. One that cannot be read is unlike any other."""
    try:
        return digest(_Reader().read(value))
    except Exception:  # Whatever a user's object raises when it is taken apart.
        return uuid.uuid4().hex


class _Reader:
    def __init__(self) -> None:
        self._code: dict[int, int] = {}  # Functions, classes and modules are spelt out once.
        self._open: list[int] = []  # The containers that we are inside.

    def read(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return repr(value)
        if isinstance(value, FunctionType | type | ModuleType):
            return self._named(value)
        if id(value) in self._open:
            return ["inside", self._open.index(id(value))]
        self._open.append(id(value))
        found = [self.read(type(value)), self._contents(value)]
        self._open.pop()
        return found

    def _contents(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return xxhash.xxh3_128_hexdigest(value)
        if type(value) is np.ndarray and not value.dtype.hasobject:
            content = value.ravel().view(np.uint8).data
            return [str(value.dtype), value.shape, xxhash.xxh3_128_hexdigest(content)]
        if type(value) in (list, tuple, dict):
            return list(map(self.read, value.items() if isinstance(value, dict) else value))
        if isinstance(value, set | frozenset):
            return sorted(map(fingerprint, value))
        if isinstance(value, CodeType):
            return [self.read(getattr(value, name)) for name in _CODE]
        if isinstance(value, property | functools.cached_property):
            return self.read(value.fget if isinstance(value, property) else value.func)
        if hasattr(value, "__wrapped__"):
            return self.read(value.__wrapped__)
        reduce = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(parts, str):
            return [str(getattr(value, "__module__", "")), parts]
        return [self.read(list(part) if isinstance(part, Iterator) else part) for part in parts]

    def _named(self, value: Any) -> Any:
        if id(value) in self._code:
            return ["again", self._code[id(value)]]
        module = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
        is_function = isinstance(value, FunctionType)
        if _is_library(value.__globals__.get("__name__", "") if is_function else module):
            version = getattr(sys.modules.get(module.partition(".")[0]), "__version__", "")
            name = [module, getattr(value, "__qualname__", ""), str(version)]
            made = is_function and "<locals>" in value.__code__.co_qualname
            inner = getattr(value, "__wrapped__", None) or _enclosed(value) if made else None
            return [*name, self.read(inner)]
        self._code[id(value)] = len(self._code)
        if is_function:
            settings = [value.__defaults__, value.__kwdefaults__, _enclosed(value), vars(value)]
            return self.read([value.__code__, *settings, sorted(_reached(value).items())])
        members = [
            (name, member)
            for name, member in sorted(vars(value).items())
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
            if not name.startswith("__annotate")  # From Python 3.14, annotations are a function.
            if not (isinstance(member, ModuleType) and hasattr(value, "__path__"))
        ]
        return self.read([getattr(value, "__bases__", ()), members])


def _enclosed(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _reached(function: FunctionType) -> dict[str, Any]:
    """The globals that it reads, what it imports, and what it takes from a package of ours."""
    loaded, imported, names = _names(function.__code__)
    found = {name: function.__globals__[name] for name in loaded & function.__globals__.keys()}
    for name in imported:
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec and not _installed(spec.origin or ""):
            found[f"import {name}"] = importlib.import_module(name)
    packages = [(name, value) for name, value in found.items() if isinstance(value, ModuleType)]
    for name, package in packages:  # The list grows: a package may hold packages.
        if hasattr(package, "__path__") and not _is_library(package.__name__):
            for taken in (taken for taken in names if hasattr(package, taken)):
                member = found[f"{name}.{taken}"] = getattr(package, taken)
                if getattr(member, "__name__", "") == f"{package.__name__}.{taken}":
                    packages.append((f"{name}.{taken}", member))
    return found


@functools.lru_cache(4096)
def _names(code: CodeType) -> tuple[set[str], set[str], set[str]]:
    steps = list(dis.get_instructions(code))
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    imported = {step.argval for step in steps if step.opname == "IMPORT_NAME"}
    found = (loaded, imported, set(code.co_names))
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        for names, more in zip(found, _names(inner), strict=True):
            names |= more
    return found


def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    return top != "__main__" and (_installed(file) if file else top in sys.stdlib_module_names)


@functools.cache
def _installed(file: str) -> bool:
    path = Path(file)
    packaged = {"site-packages", "dist-packages"} & set(path.parts)
    standard = file.startswith((_STANDARD, "built-in", "frozen"))
    return bool(packaged or standard) and not path.is_relative_to(_OURS)
