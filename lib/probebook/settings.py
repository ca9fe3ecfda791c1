"""The environment variables that probebook reads, and setting them for a block."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# Where work is done: the address of a Dask scheduler, and the name of a torch device.
SCHEDULER = "PROBEBOOK_SCHEDULER"
DEVICE = "PROBEBOOK_DEVICE"
# The folder of the cache.
CACHE = "PROBEBOOK_CACHE"


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set environment variables inside a `with` block, for kernels and workers to inherit."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
