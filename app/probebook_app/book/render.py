"""Copy the book's sources and its executed notebooks, and have Jupyter Book render them.

What the pages look like is up to the Sphinx extension in book/_ext/, which _config.yml names.
"""

import contextlib
import errno
import io
import os
import re
import shutil
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jupyter_book.sphinx import build_sphinx

from probebook.disk import writing
from probebook.errors import ProbebookError
from probebook_app.book import chapters, folder

_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def render_published(out: Path) -> Path:
    """Render the committed notebooks into `out`, and return the path of the landing page."""
    with folder.claim(out):
        return render(chapters.SOURCES / "notebooks", out, published=True)


def render(notebooks: Path, out: Path, *, published: bool) -> Path:
    """Write `out/html` and `out/results`, and return the path of the landing page.

    A failure leaves the previous ones as they were. `published` says that the notebooks ran with
    the book's own parameters.
    """
    stage = out.resolve() / "stage"
    settings = {"probebook_published": published}
    shutil.rmtree(stage, ignore_errors=True)
    try:
        with writing(out):
            _copy_sources(notebooks, stage / "source")
            _run_jupyter_book(stage / "source", stage / "html", settings)
            _copy_folder(stage / "html" / "results", stage / "results")
            with folder.replacing(out / "html"), folder.replacing(out / "results"):
                (stage / "html").rename(out / "html")
                (stage / "results").rename(out / "results")
    finally:
        shutil.rmtree(stage, ignore_errors=True)
    return out / "html" / "index.html"


def _copy_sources(notebooks: Path, target: Path) -> None:
    """Gather the pages of prose, the executed notebooks and the table of contents in one folder."""
    _copy_folder(chapters.SOURCES / "book", target / "book")
    (target / "notebooks").mkdir()
    for chapter in chapters.all_chapters():
        name = f"{chapter.name}.ipynb"
        if not (notebooks / name).exists():
            raise ProbebookError(
                f"{notebooks} has no {name}. `make refresh` executes a new chapter."
            )
        shutil.copyfile(notebooks / name, target / "notebooks" / name)
    # At the root, the landing page becomes index.html itself and not a redirect.
    (target / "book" / "index.md").rename(target / "index.md")
    contents = (chapters.SOURCES / "_toc.yml").read_text("utf-8")
    (target / "_toc.yml").write_text(contents.replace("root: book/index", "root: index"), "utf-8")


def _copy_folder(source: Path, target: Path) -> None:
    """Copy a folder. Unlike `copytree`, stop at the first error and keep no read-only mode."""
    target.mkdir(parents=True)
    for path in source.iterdir():
        if path.is_dir():
            _copy_folder(path, target / path.name)
        else:
            shutil.copyfile(path, target / path.name)


def _run_jupyter_book(source: Path, html: Path, settings: Mapping[str, Any]) -> None:
    """Build the site quietly. If Sphinx warns or fails, raise an error with what it said."""
    overrides = {"external_toc_path": str(source / "_toc.yml"), "latex_individualpages": False}
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as stderr,
        warnings.catch_warnings(action="ignore"),  # Python's own. Sphinx's go to stderr.
    ):
        try:
            # It returns 0, an exit status, or the exception that stopped it.
            failure = build_sphinx(
                source,
                html,
                noconfig=True,
                path_config=chapters.SOURCES / "_config.yml",
                confoverrides={**overrides, **settings},
                quiet=True,
                warningiserror=True,
                keep_going=True,
            )
        except Exception as error:  # Its handler of errors writes a log, and may fail too.
            failure = error
    if not failure:
        return
    if isinstance(failure, KeyboardInterrupt):
        raise failure
    # Sphinx wraps the errors that an extension raises.
    if isinstance(failure, Exception) and isinstance(failure.__cause__, ProbebookError):
        raise failure.__cause__
    report = _TERMINAL_COLOUR.sub("", stderr.getvalue()).replace(f"{source}/", "").strip()
    # Sphinx reports a full disk as a warning or as a crash, by where it happens.
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        if os.strerror(code) in f"{report}{failure}":
            raise OSError(code, os.strerror(code))
    raise ProbebookError(f"Sphinx could not render the book:\n{report or failure}")
