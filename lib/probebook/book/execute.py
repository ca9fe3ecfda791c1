"""Run chapters with papermill."""

import functools
import logging
import platform
import re
import time
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import joblib
import nbformat
import papermill
from jupyter_client import KernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from tqdm import tqdm

from probebook.book.chapters import Chapter, title_of
from probebook.book.jupyter import SPEC, Kernels
from probebook.errors import NotApplicable, ProbebookError, notify
from probebook.hardware import choose_device, describe_device

FORMAT_VERSION = 1
_MOST_KERNELS = 4  # Each takes most of a gigabyte.
_LIBRARIES = ("probebook", "torch", "numpy", "scipy", "scikit-learn", "pandas", "matplotlib")


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def execute_all(
    changes: Mapping[Chapter, Mapping[str, Any]], folder: Path
) -> Iterator[tuple[Chapter, NotebookNode]]:
    """Run several chapters at a time, and yield each as it ends. Jupyter writes in `folder`."""
    workers = min(joblib.cpu_count(), _MOST_KERNELS, len(changes))
    if not workers:
        return
    weights = {chapter: chapter.published_seconds() + 1 for chapter in changes}
    layout = "{l_bar}{bar}| {elapsed} gone, {remaining} left"

    def run(chapter: Chapter) -> tuple[Chapter, NotebookNode]:
        with kernels.fresh() as kernel:
            return chapter, execute(chapter, changes[chapter], kernel)

    with (
        Kernels(folder, threads=joblib.cpu_count() // workers) as kernels,
        ThreadPool(workers) as pool,
        tqdm(desc="Chapters", total=sum(weights.values()), bar_format=layout, smoothing=0) as bar,
    ):
        for chapter, notebook in pool.imap_unordered(run, changes):
            bar.update(weights[chapter])
            yield chapter, notebook


def execute(chapter: Chapter, changes: Mapping[str, Any], kernel: KernelManager) -> NotebookNode:
    """The executed notebook, or only its title if the chapter says that it does not apply."""
    logging.getLogger("papermill").setLevel(logging.ERROR)
    start = time.monotonic()
    try:
        notebook = papermill.execute_notebook(
            chapter.read(), None, dict(changes), kernel_name="python3", language="python",
            progress_bar=False, km=kernel,
        )  # fmt: skip
    except papermill.PapermillExecutionError as error:
        if error.ename != NotApplicable.__name__:
            cause = "" if error.ename == ProbebookError.__name__ else f"{error.ename}: "
            raise ProbebookError(
                f"The chapter {chapter.name} failed in code cell {error.exec_count}: "
                f"{cause}{error.evalue}"
            ) from None
        return title_only(chapter, error.evalue)
    except DeadKernelError:
        raise ProbebookError(
            f"The kernel died in the chapter {chapter.name}, perhaps for lack of memory."
        ) from None
    return _described(notebook, chapter.resolve(changes), round(time.monotonic() - start), None)


def title_only(chapter: Chapter, reason: str) -> NotebookNode:
    """What stands for a chapter that is left out."""
    notebook = chapter.read()
    notebook.cells = [nbformat.v4.new_markdown_cell(f"# {title_of(notebook)}")]
    return _described(notebook, {}, 0, reason)


def _described(
    notebook: NotebookNode, parameters: Mapping[str, Any], seconds: int, left_out: str | None
) -> NotebookNode:
    notes = _clean(notebook)
    device = describe_device(choose_device(None, mps=False))
    notebook.metadata["probebook"] = {
        "format_version": FORMAT_VERSION,
        "left_out": left_out,
        "parameters": parameters,
        "seconds": seconds,
        "hardware": f"{device}, {joblib.cpu_count()} cores",
        "versions": versions(),
    } | ({"notes": notes} if notes else {})
    return notebook


@functools.cache
def _warn_once(text: str) -> None:
    """Several chapters may have the same thing to say."""
    notify(text)


def _notes_in(errors: str) -> list[str]:
    """Without progress bars, and without the place and the code that Python adds to a warning."""
    plain = re.sub(r"(?m)^.*:\d+: (\w*Warning: .*)(\n  .*)?", r"\1", errors)
    return [line for line in plain.split("\n") if line.strip() and "\r" not in line]


def _clean(notebook: NotebookNode) -> list[str]:
    """Remove timestamps and random ids. Warnings go to the terminal, and are returned."""
    notes = []
    language = {"name": "python", "pygments_lexer": "python"}
    notebook.metadata = nbformat.from_dict({"kernelspec": SPEC, "language_info": language})
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
        for output in [out for out in cell.get("outputs", ()) if out.get("name") == "stderr"]:
            notes += _notes_in(output.text)
            cell.outputs.remove(output)
    for note in notes:
        _warn_once(note)
    return list(dict.fromkeys(notes))
