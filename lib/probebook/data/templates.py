"""Texts with {column} placeholders. Prompts and answers are both written so."""

import functools
import string
from collections.abc import Callable

from probebook.errors import ProbebookError


def names_in(template: str) -> list[str]:
    return [name for _, name in _pieces(template) if name]


def fill(template: str, value: Callable[[str], str]) -> str:
    return "".join(text + (value(name) if name else "") for text, name in _pieces(template))


def literal(text: str) -> str:
    """The template that gives `text`."""
    return text.replace("{", "{{").replace("}", "}}")


@functools.lru_cache(1024)
def _pieces(template: str) -> list[tuple[str, str | None]]:
    """As `str.format` parses it, but a placeholder is a column's name and never an expression."""
    try:
        pieces = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ProbebookError(
            f"The template {template!r} is malformed ({error}). Write a literal brace twice."
        ) from None
    if any(name == "" or spec or conversion for _, name, spec, conversion in pieces):
        raise ProbebookError(
            f"The template {template!r} needs plain {{column}} names in braces. "
            "Write a literal brace twice."
        )
    return [(text, name) for text, name, *_ in pieces]
