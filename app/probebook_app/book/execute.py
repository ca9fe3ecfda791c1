"""Execute chapters with papermill, a few at a time, each in a new kernel of this Python."""

import functools
import itertools
import logging
import multiprocessing
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import joblib
import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from tqdm import tqdm

from probebook.errors import NotApplicable, ProbebookError, notify
from probebook.hardware import choose_device
from probebook.settings import environment
from probebook_app.book import progress
from probebook_app.book.chapters import Chapter, title_of
from probebook_app.book.progress import Timing
from probebook_app.extracting.machine import describe_device

FORMAT_VERSION = 1
_MOST_KERNELS = 4  # Each takes most of a gigabyte.
_LIBRARIES = ("probebook", "torch", "numpy", "scipy", "scikit-learn", "pandas", "matplotlib")
_KERNEL_COMMAND = [
    sys.executable,
    "-P",  # With `ignore_cwd`, this keeps a user's own random.py from being imported.
    "-m",
    "ipykernel_launcher",
    "-f",
    "{connection_file}",
    "--InteractiveShellApp.ignore_cwd=True",
    "--log-level=ERROR",
]


class _ThisPython(AsyncKernelManager):
    """Starts a kernel of this Python, even if Jupyter knows another one as "python3"."""

    @property
    def kernel_spec(self) -> KernelSpec:
        return KernelSpec(argv=_KERNEL_COMMAND, language="python")


def execute_all(
    changes: Mapping[Chapter, Mapping[str, Any]], folder: Path
) -> Iterator[tuple[Chapter, NotebookNode]]:
    """Execute several chapters at a time, and yield each with its notebook as it ends.

    Args:
        changes: For each chapter, the parameters that differ from its defaults.
        folder: Where IPython may keep its files, in place of the user's home.
    """
    if not changes:
        return
    kernels = min(joblib.cpu_count(), _MOST_KERNELS, len(changes))
    threads = joblib.cpu_count() // kernels
    variables = {
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(threads)),
        "IPYTHONDIR": str(folder.resolve()),
        "MATPLOTLIBRC": os.devnull,  # In place of the user's settings.
        "PYDEVD_DISABLE_FILE_VALIDATION": "1",  # Or an old ipykernel warns.
    }
    # The longest start first, so that none of them ends alone.
    timings = {chapter.name: Timing(chapter.expected_seconds()) for chapter in changes}
    order = sorted(changes, key=lambda chapter: -sum(timings[chapter.name].expected))
    timings = {chapter.name: timings[chapter.name] for chapter in order}

    def run(chapter: Chapter) -> tuple[Chapter, NotebookNode]:
        timing = timings[chapter.name]
        timing.tick()
        notebook = execute(chapter, changes[chapter], timing.tick)
        timing.has_ended = True
        return chapter, notebook

    # A failure does not wait for the other chapters. Their kernels exit when this process does.
    with (
        environment(**variables),
        ThreadPool(kernels) as pool,
        tqdm(desc="Chapters", total=1, bar_format=progress.BAR_FORMAT) as bar,
    ):
        results = pool.imap_unordered(run, order)
        while True:
            progress.show(bar, timings, kernels)
            try:
                yield results.next(timeout=1)
            except multiprocessing.TimeoutError:
                continue
            except StopIteration:
                return


def execute(
    chapter: Chapter, changes: Mapping[str, Any], after_cell: Callable[[], None] = lambda: None
) -> NotebookNode:
    """Return the executed notebook, or only its title if the chapter says it does not apply."""
    logging.getLogger("papermill").setLevel(logging.ERROR)
    times = [time.monotonic()]  # So the first cell's seconds include the kernel's start.

    def on_cell_executed(cell: NotebookNode, **_: Any) -> None:
        if "injected-parameters" not in cell.metadata.get("tags", ()):
            times.append(time.monotonic())
            after_cell()

    try:
        notebook = papermill.execute_notebook(
            chapter.read(),
            output_path=None,
            parameters=dict(changes),
            kernel_name="python3",
            language="python",
            progress_bar=False,
            kernel_manager_class=_ThisPython,
            on_cell_executed=on_cell_executed,
            # A graceful shutdown interrupts first, and idle workers would print a traceback.
            shutdown_kernel="immediate",
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == NotApplicable.__name__:
            return title_only(chapter, error.evalue)
        cause = "" if error.ename == ProbebookError.__name__ else f"{error.ename}: "
        raise ProbebookError(
            f"The chapter {chapter.name} failed in code cell {error.exec_count}: "
            f"{cause}{error.evalue}"
        ) from None
    except DeadKernelError:
        raise ProbebookError(
            f"The kernel died in the chapter {chapter.name}, perhaps for lack of memory."
        ) from None
    seconds = round(notebook.metadata["papermill"]["duration"])
    _prepare_for_storing(notebook, chapter.resolve(changes), seconds, left_out=None)
    cell_seconds = [round(end - start, 1) for start, end in itertools.pairwise(times)]
    notebook.metadata["probebook"]["cell_seconds"] = cell_seconds
    return notebook


def title_only(chapter: Chapter, reason: str) -> NotebookNode:
    """Return the notebook that stands for a chapter that is left out: its title, and the reason."""
    notebook = chapter.read()
    notebook.cells = [nbformat.v4.new_markdown_cell(f"# {title_of(notebook)}")]
    _prepare_for_storing(notebook, parameters={}, seconds=0, left_out=reason)
    return notebook


def versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that the chapters compute with."""
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def _prepare_for_storing(
    notebook: NotebookNode, parameters: Mapping[str, Any], seconds: int, left_out: str | None
) -> None:
    """Replace the timestamps and random ids with a record of the run, and report its warnings."""
    for index, cell in enumerate(notebook.cells):
        tags = cell.metadata.get("tags")
        cell.id = f"cell-{index}"
        cell.metadata = {"tags": tags} if tags else {}
    device = describe_device(choose_device(None, mps=False))
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "left_out": left_out,
        "parameters": parameters,
        "seconds": seconds,
        "hardware": f"{device}, {joblib.cpu_count()} cores",
        "versions": versions(),
    }
    warnings = _remove_warnings(notebook)
    for warning in warnings:
        _warn_once(warning)
    if warnings:
        record["notes"] = warnings
    notebook.metadata = nbformat.from_dict(
        {
            "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
            "language_info": {"name": "python", "pygments_lexer": "python"},
        }
    )
    notebook.metadata["probebook"] = record


def _remove_warnings(notebook: NotebookNode) -> list[str]:
    """Remove what the notebook wrote to standard error, and return each of its lines once."""
    warnings = []
    for cell in notebook.cells:
        for output in list(cell.get("outputs", ())):
            if output.get("name") == "stderr":
                warnings += _warning_lines(output.text)
                cell.outputs.remove(output)
    return list(dict.fromkeys(warnings))


def _warning_lines(stderr: str) -> list[str]:
    """Split the text into lines, dropping progress bars and the source lines of warnings."""
    plain = re.sub(r"(?m)^.*:\d+: (\w*Warning: .*)(\n  .*)?", r"\1", stderr)
    return [line for line in plain.split("\n") if line.strip() and "\r" not in line]


@functools.cache
def _warn_once(text: str) -> None:
    """Print a warning, unless another chapter has already given the same one."""
    notify(text)
