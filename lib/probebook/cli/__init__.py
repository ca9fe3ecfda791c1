"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import atexit
import codecs
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from probebook.cli.parser import parsers
from probebook.errors import ProbebookError
from probebook.options import environment


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # The process is ours.
        # torch and transformers make so many objects that collecting them takes two seconds.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    codecs.register_error("probebook", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="probebook")
    parsed = parsers()[0].parse_args(arguments)
    settings = {"PROBEBOOK_SCHEDULER": getattr(parsed, "scheduler", None) or ""}
    if device := getattr(parsed, "device", None):
        settings["PROBEBOOK_DEVICE"] = device
    try:
        with environment(**settings):
            parsed.run(parsed)
    except BrokenPipeError:  # As in `probebook pairs | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ProbebookError, OSError) as error:
        print(f"probebook: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("probebook: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    return 0


def _spell_out(error: Any) -> tuple[str, int]:
    """What the output's encoding lacks: λ becomes lambda, and a rare character its escape."""
    character = error.object[error.start]
    plain = {"λ": "lambda", "−": "-", "–": "-", "…": "...", "“": '"', "”": '"'}.get(character)
    return plain or character.encode("unicode_escape").decode(), error.start + 1
