"""Whether a loss is still the one that its shortcut was derived from.

A written-out gradient, or MD's eigenvector, is right for one formula only. No comparison of values
can show that a loss is that formula everywhere, so this compares the code that is loaded.
"""

import ast
import functools
import inspect
import zlib
from collections.abc import Callable
from types import CodeType
from typing import Any

from probebook.probes import losses

Slope = Callable[..., Any]

# What `checksum` gave for each function of `losses` when the shortcuts were derived.
_CHECKSUMS = {
    "ccs": "e2156a88",
    "md": "873cd0b1",
    "ma": "aeccc24c",
    "smr": "58725532",
    "supervised": "f8948262",
    "_deviation": "373b3320",
    "_root": "4a84970b",
}
_TINY = 1e-20


class Outdated(Exception):
    """The loss has been edited since its gradient was written."""


def checksum(function: ast.FunctionDef) -> str:
    """Of the arguments' names and the body, without the docstring, comments and layout."""
    body = function.body[ast.get_docstring(function) is not None :]
    lines = [*(argument.arg for argument in function.args.args), *map(ast.unparse, body)]
    return f"{zlib.crc32(' '.join(lines).encode()):08x}"


def _original_code() -> dict[str, CodeType]:
    """What the functions that still have their checksums compile to, in this version of Python."""
    try:
        tree = ast.parse(inspect.getsource(losses))
    except (OSError, SyntaxError):
        return {}
    functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
    same = {(f.name, f.lineno) for f in functions if checksum(f) == _CHECKSUMS.get(f.name)}
    compiled = compile(tree, "losses", "exec", dont_inherit=True).co_consts
    codes = (code for code in compiled if isinstance(code, CodeType))
    return {code.co_name: code for code in codes if (code.co_name, code.co_firstlineno) in same}


_ORIGINAL = _original_code()


def unedited(name: str) -> bool:
    """Whether `losses.NAME`, and all that it takes from `losses`, is as it was."""
    code, loaded = _ORIGINAL.get(name), getattr(losses, name)
    if code is None or not inspect.isfunction(loaded) or loaded.__code__ != code:
        return False
    if "TINY" in code.co_names and losses.TINY != _TINY:
        return False
    return all(unedited(used) for used in code.co_names if used in _CHECKSUMS)


def gradient_of(name: str) -> Callable[[Slope], Slope]:
    """Marks the gradient of `losses.NAME`. It raises `Outdated` once that loss is edited."""

    def mark(slope: Slope) -> Slope:
        @functools.wraps(slope)
        def guarded(*arguments: Any, **named: Any) -> Any:
            if not unedited(name):
                raise Outdated(name)
            return slope(*arguments, **named)

        return guarded

    return mark
