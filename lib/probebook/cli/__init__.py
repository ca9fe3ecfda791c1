"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import os
import sys
from collections.abc import Sequence

from probebook.cli.parser import parsers
from probebook.errors import ProbebookError
from probebook.options import environment


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = parsers()[0].parse_args(arguments)
    try:
        with environment(PROBEBOOK_SCHEDULER=getattr(parsed, "scheduler", None) or ""):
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
