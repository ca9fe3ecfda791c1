"""From bytes to text."""

import codecs
import re

from probebook.data.files.foreign import refuse_binary, refuse_foreign
from probebook.errors import ProbebookError, notify

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# What Windows-1252 makes of another alphabet, or of a Mac's accents: long runs of accented
# letters, or a capital or a sign in the middle of a word.
_NOT_WESTERN = re.compile("[^\x00-\x7f’‘“”«»…–—\xa0]{4}|[a-z][À-ÞŽŠŒŸƒˆ‡†‰¹³][a-z]|[a-z][ŽŒŸˆ]")


def decode(content: bytes, encoding: str | None) -> str:
    """Lines end in \\n, whatever they ended in."""
    refuse_foreign(content)
    known = encoding or _evident(content)
    try:
        text = content.decode(known or "utf-8")
    except LookupError:
        raise ProbebookError(f"there is no encoding called {encoding!r}.") from None
    except UnicodeDecodeError as error:
        if not encoding and not content.startswith(tuple(_MARKS)):
            refuse_binary(content)
        text = "" if known else _western(content)
        if not text:
            line = content[: error.start].count(b"\n") + 1
            raise ProbebookError(
                f"line {line} is not {known or 'UTF-8'}. Save it as UTF-8, or pass --encoding."
            ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\x00")
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def _evident(content: bytes) -> str | None:
    """What a byte-order mark names, or UTF-16 where one of the first two bytes is 0."""
    if marked := [name for mark, name in _MARKS.items() if content.startswith(mark)]:
        return marked[0]
    return "utf-16-be" if content[:1] == b"\0" else "utf-16-le" if content[1:2] == b"\0" else None


def _western(content: bytes) -> str:
    """The text as Windows-1252, or nothing if it is partly UTF-8 or looks like something else."""
    text = content.decode("cp1252", errors="replace")
    if (
        "\ufffd" in text
        or _NOT_WESTERN.search(text)
        or not content.decode(errors="ignore").isascii()
    ):
        return ""
    notify("The file is not UTF-8, and was read as Windows-1252. --encoding names another.")
    return text
