"""Run independent tasks here, or on the Dask cluster that `$PROBEBOOK_SCHEDULER` names."""

import functools
import itertools
import os
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import joblib
from joblib.externals.loky import get_reusable_executor

from probebook.errors import ProbebookError, first_line, notify
from probebook.settings import DEVICE, SCHEDULER, environment

Result = TypeVar("Result")
Calls = Iterable[tuple[int, Sequence[Any]]]

CONNECT_SECONDS = 10


def run_tasks(
    function: Callable[..., Result], calls: Calls, processes: int = 1
) -> Iterator[tuple[int, Result]]:
    """Call `function` for each `(number, arguments)`, and yield `(number, result)` as each ends.

    `calls` is read lazily, so only a few calls' arguments are in memory at a time.
    """
    task = functools.partial(_run_task, function, os.environ.get(DEVICE))
    address = os.environ.get(SCHEDULER)
    if address:
        return _on_cluster(address, task, iter(calls))
    # Idle workers exit soon, because each holds a copy of torch in memory.
    parallel = joblib.Parallel(
        processes, return_as="generator_unordered", max_nbytes=None, idle_worker_timeout=10
    )
    return parallel(joblib.delayed(task)(*call) for call in calls)


def stop_workers() -> None:
    """End this process's idle workers, so that the next ones import their modules afresh."""
    get_reusable_executor(reuse=True).shutdown()


@contextmanager
def using_scheduler(address: str | None) -> Iterator[None]:
    """Send the tasks of this block to a Dask scheduler. None changes nothing."""
    if address is None:
        yield
        return
    if not isinstance(address, str):
        raise ProbebookError("scheduler must be an address, such as client.scheduler.address.")
    with environment(**{SCHEDULER: address}):
        yield


def _run_task(
    function: Callable[..., Result], device: str | None, number: int, arguments: Sequence[Any]
) -> tuple[int, Result]:
    """Make one call on the caller's device, and return its number with its result.

    A worker outlives the command that started it, so its own environment may name another device.
    """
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
    """Run the tasks on a Dask cluster, and yield their results as they end.

    The scheduler hands a dead worker's tasks to another. Workers need no access to the cache.
    """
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
        modules = _users_modules()
        running = distributed.as_completed(loop=client.loop)
        while True:
            # Keep two tasks submitted for each thread. Workers may join or leave meanwhile.
            threads = max(sum(client.nthreads().values()), 1)
            room = max(2 * threads - running.count(), 0)
            for call in itertools.islice(calls, room):
                pickled = _pickle_with_code(functools.partial(task, *call), modules)
                running.add(client.submit(_call_pickled, pickled, pure=False))
            if running.is_empty():
                return
            try:
                yield next(running).result()
            except distributed.KilledWorker:
                raise ProbebookError(
                    "One task killed several workers. Give them more memory."
                ) from None


def _users_modules() -> list[ModuleType]:
    """List the imported modules that are not Python's, an installed package's or probebook's."""
    found = []
    standard_library = sysconfig.get_path("stdlib")
    for name, module in list(sys.modules.items()):
        about = vars(module) if isinstance(module, ModuleType) else {}
        path = Path(about.get("__file__") or "")
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        is_pythons = path.is_relative_to(standard_library)
        is_ours = name.partition(".")[0] in ("probebook", "probebook_app")
        is_source = path.is_absolute() and path.suffix == ".py" and about["__name__"] == name
        if is_source and not (is_installed or is_pythons or is_ours):
            found.append(module)
    return found


def _pickle_with_code(value: Any, modules: Sequence[ModuleType]) -> bytes:
    """Pickle a value with the code that it uses from these modules, and not only their names.

    A worker that imported such a module would keep its first version, however it was edited.
    """
    import cloudpickle  # It comes with Dask.

    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as undo:
        for module in modules:
            if module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(value)


def _call_pickled(pickled: bytes) -> Any:
    return pickle.loads(pickled)()
