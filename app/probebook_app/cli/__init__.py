"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor

from probebook.errors import ProbebookError, first_line
from probebook.settings import environment
from probebook_app.cli.parser import parsers

_MEMORY_ADVICE = "Free some memory, or use fewer rows, fewer layers or a smaller model."


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default the one in `sys.argv`, and return its exit status."""
    if arguments is None:  # The process is ours alone.
        # Importing torch makes very many lasting objects. Searching them for garbage, as they are
        # made and again at exit, would take about two seconds.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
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
    except BrokenExecutor:
        print(
            f"probebook: a worker process was killed, most likely because memory ran out. "
            f"{_MEMORY_ADVICE}",
            file=sys.stderr,
        )
        return 1
    except (MemoryError, RuntimeError, ImportError) as error:
        if not _is_out_of_memory(error):
            raise
        print(f"probebook: out of memory ({first_line(error)}). {_MEMORY_ADVICE}", file=sys.stderr)
        return 1
    return 0


def _is_out_of_memory(error: Exception) -> bool:
    """Tell whether an error means that memory ran out. Only a RuntimeError needs torch for that."""
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, ImportError):  # A compiled library did not fit.
        return "failed to map segment" in str(error)
    from probebook.extraction.batching import is_out_of_memory

    return is_out_of_memory(error)
