"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import io
import os
import sys
from collections.abc import Sequence

from probebook.cli.parser import parsers
from probebook.errors import ProbebookError
from probebook.options import environment


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default the one in `sys.argv`, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # Its encoding may lack λ.
    parser, _ = parsers()
    parsed = parser.parse_args(arguments)

    # These two flags travel in the environment, so that they reach kernels and workers.
    variables = {"PROBEBOOK_SCHEDULER": getattr(parsed, "scheduler", None) or ""}
    if getattr(parsed, "device", None):
        variables["PROBEBOOK_DEVICE"] = parsed.device
    try:
        with environment(**variables):
            parsed.run(parsed)
    except BrokenPipeError:  # As in `probebook pairs | head`. Discard what is still buffered.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ProbebookError, OSError) as error:
        print(f"probebook: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("probebook: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    return 0
