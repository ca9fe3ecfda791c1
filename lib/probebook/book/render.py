"""Lay out the executed notebooks and the prose, and have Jupyter Book render them."""

import base64
import contextlib
import errno
import io
import os
import re
import shutil
import warnings
from collections.abc import Mapping
from pathlib import Path

import nbformat
import yaml
from jupyter_book.sphinx import build_sphinx

from probebook.book import (
    chapters,
    confirming,
    downloads,
    edition,
    extension,
    folder,
    interactive,
    numbers,
    pages,
)
from probebook.book.summaries import summaries
from probebook.disk import writing
from probebook.errors import ProbebookError


def render_published(out: Path, helps: Mapping[str, str]) -> Path:
    with folder.claim(out):
        return render(chapters.SOURCES / "notebooks", out, helps, published=True)


def render(notebooks: Path, out: Path, helps: Mapping[str, str], *, published: bool) -> Path:
    """Write `out/html` and `out/results`. A failure leaves the previous ones as they were.

    `helps` is each command's help text, for the manual.
    """
    run = {
        c: nbformat.read(notebooks / f"{c.name}.ipynb", as_version=4)
        for c in chapters.all_chapters()
    }
    stage = out.resolve() / "stage"
    shutil.rmtree(stage, ignore_errors=True)
    try:
        with writing(out):
            _lay_out(run, stage / "source", helps, published=published)
            _run_sphinx(stage / "source", stage / "html")
            _write_results(run, stage / "results")
            _copy(stage / "results", stage / "html" / "results")
            _write_files(run, stage / "html", published=published)
            with folder.replacing(out / "html"), folder.replacing(out / "results"):
                for name in ("html", "results"):
                    (stage / name).rename(out / name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
    return out / "html" / "index.html"


def _copy(source: Path, target: Path) -> None:
    """Unlike `copytree`, it stops at the first error, and does not copy read-only modes."""
    target.mkdir(parents=True)
    for path in source.iterdir():
        if path.is_dir():
            _copy(path, target / path.name)
        else:
            shutil.copyfile(path, target / path.name)


def _lay_out(run: pages.Run, source: Path, helps: Mapping[str, str], *, published: bool) -> None:
    _copy(chapters.SOURCES / "book", source / "book")
    config = yaml.safe_load((chapters.SOURCES / "_config.yml").read_bytes())
    config["sphinx"]["config"]["html_theme_options"] |= extension.buttons(published=published)
    (source / "_config.yml").write_text(yaml.safe_dump(config), "utf-8")
    # At the root, the landing page becomes index.html itself and not a redirect.
    (source / "book" / "index.md").rename(source / "index.md")
    contents = (
        (chapters.SOURCES / "_toc.yml")
        .read_text("utf-8")
        .replace("root: book/index", "root: index")
    )
    (source / "_toc.yml").write_text(contents, "utf-8")
    parts = summaries(run, helps, published=published)
    for path in source.rglob("*.md"):
        try:
            prose = path.read_text("utf-8")
        except UnicodeDecodeError:
            raise ProbebookError(f"Save the page {path.relative_to(source)} as UTF-8.") from None
        path.write_text(pages.prose_page(prose, parts, published=published), "utf-8")
    (source / "notebooks").mkdir()
    interactive.copy_library(run.values(), source / "book" / "_static")
    second = confirming.second_verdicts(run.values()) if published else None
    for chapter, notebook in run.items():
        page = pages.chapter_page(notebook, published=published, second=second, name=chapter.name)
        nbformat.write(page, source / "notebooks" / f"{chapter.name}.ipynb")
    edition.adapt(run, source)


def _write_files(run: pages.Run, html: Path, *, published: bool) -> None:
    """The figures, and each chapter's download in place of Sphinx's copy of the rearranged page."""
    references = downloads.read_references(chapters.SOURCES / "book" / "references.bib")
    for chapter, notebook in run.items():
        whole = nbformat.writes(downloads.notebook(notebook, references, published=published))
        files = {f"_sources/notebooks/{chapter.name}.ipynb": whole.encode()}
        for path, content in (files | dict(pages.pictures(notebook))).items():
            (html / path).parent.mkdir(parents=True, exist_ok=True)
            (html / path).write_bytes(content)


def _run_sphinx(source: Path, html: Path) -> None:
    with (
        contextlib.redirect_stderr(io.StringIO()) as report,
        warnings.catch_warnings(action="ignore"),  # Python's own. Sphinx's are in the report.
        contextlib.redirect_stdout(io.StringIO()),
    ):
        try:
            failure = build_sphinx(
                source,
                html,
                noconfig=True,
                path_config=source / "_config.yml",
                confoverrides={
                    "external_toc_path": str(source / "_toc.yml"),
                    "latex_individualpages": False,
                },
                quiet=True,
                warningiserror=True,
                keep_going=True,
            )
        except Exception as error:  # Its handler of errors writes a log, and may fail too.
            failure = error
    if isinstance(failure, KeyboardInterrupt):
        raise failure
    if failure:
        plain = re.sub(r"\x1b\[[\d;]*m", "", report.getvalue()).replace(f"{source}/", "")
        # Sphinx reports a failed write as a warning or as a crash, by where it happens.
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(code) in f"{plain}{failure}":
                raise OSError(code, os.strerror(code))
        raise ProbebookError(f"Sphinx could not render the book:\n{plain.strip() or failure}")


def _write_results(run: pages.Run, results: Path) -> None:
    results.mkdir()
    for data in (data for notebook in run.values() for data in numbers.carried_by(notebook)):
        packed = data[numbers.MIME]
        path = results / f"{packed['name']}.csv"
        path.write_text(numbers.to_csv(numbers.unpack(packed)), "utf-8")
        if "latex" in packed:
            path.with_suffix(".tex").write_text(packed["latex"], "utf-8")
        if "image/png" in data:
            path.with_suffix(".png").write_bytes(base64.b64decode(data["image/png"]))
