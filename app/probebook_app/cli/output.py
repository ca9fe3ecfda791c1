"""Standard output holds a command's results and nothing else, so that a program can read it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Send to standard error whatever is printed, as by a user's method or a model's own code.

    The file descriptor is redirected too, since workers and other child processes inherit it.
    """
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def as_json(frame: "pd.DataFrame") -> str:
    """Format a table as a list of objects."""
    return frame.to_json(orient="records", indent=2)
