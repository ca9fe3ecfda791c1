"""Run independent tasks here, or on the Dask cluster that `$PROBEBOOK_SCHEDULER` names."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import joblib

from probebook.errors import ProbebookError, first_line, notify

Result = TypeVar("Result")
Calls = Iterable[tuple[int, Sequence[Any]]]

SCHEDULER, DEVICE = "PROBEBOOK_SCHEDULER", "PROBEBOOK_DEVICE"
CONNECT_SECONDS = 10


def run_tasks(
    function: Callable[..., Result], calls: Calls, processes: int = 1
) -> Iterator[tuple[int, Result]]:
    """(number, result) for each (number, arguments), as each ends. `calls` is read lazily."""
    task = functools.partial(_numbered, function, os.environ.get(DEVICE))
    if address := os.environ.get(SCHEDULER):
        return _on_cluster(address, task, iter(calls))
    # Each idle process would hold on to its copy of torch.
    parallel = joblib.Parallel(
        processes, return_as="generator_unordered", max_nbytes=None, idle_worker_timeout=10
    )
    return parallel(joblib.delayed(task)(*call) for call in calls)


def _numbered(
    function: Callable[..., Result], device: str | None, number: int, arguments: Sequence[Any]
) -> tuple[int, Result]:
    """A worker outlives the command that started it, so each task brings the caller's device."""
    if device is None:
        os.environ.pop(DEVICE, None)
    else:
        os.environ[DEVICE] = device
    return number, function(*arguments)


def _on_cluster(
    address: str,
    task: Callable[..., tuple[int, Result]],
    calls: Iterator[tuple[int, Sequence[Any]]],
) -> Iterator[tuple[int, Result]]:
    """The scheduler hands a dead worker's tasks to another. Only the client touches the cache."""
    try:
        import distributed

        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ImportError:
        raise ProbebookError("--scheduler needs Dask: install probebook's extra [dask].") from None
    except (OSError, ValueError) as error:
        raise ProbebookError(f"Cannot reach the scheduler {address}: {first_line(error)}") from None
    with client:
        if not client.nthreads():
            notify(f"Waiting for a worker to join {address}.")
        running = distributed.as_completed(loop=client.loop)
        while True:
            room = 2 * max(sum(client.nthreads().values()), 1) - running.count()
            for call in itertools.islice(calls, max(room, 0)):
                running.add(client.submit(functools.partial(task, *call), pure=False))
            if running.is_empty():
                return
            try:
                yield next(running).result()
            except distributed.KilledWorker:
                raise ProbebookError(
                    "One task killed several workers. Give them more memory."
                ) from None
