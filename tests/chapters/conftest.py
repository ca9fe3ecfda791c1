"""Chapters run in this process, on a few features and epochs, to get at what they define."""

import dataclasses
import functools
from types import SimpleNamespace

import joblib
import pytest

from probebook import recorded
from probebook.evaluation.cells import Cell
from probebook_app.book import chapters
from probebook_app.chapter import display, numbers

SMALL = {"models": [recorded.T5], "datasets": ["imdb", "ag_news", "rte"], "epochs": 5, "repeats": 2}


def narrow(cell):
    return dataclasses.replace(cell, X=cell.X[..., :16])


def keep_numbers(shown, output, **_):
    """Keep the frame of a finding, a card or one of the paper's tables."""
    if numbers.MIME in output:
        shown[output[numbers.MIME]["name"]] = numbers.unpack(output[numbers.MIME]), None


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)


@pytest.fixture(scope="session")
def chapter(tmp_path_factory):
    """`chapter("transfer")` has the chapter's names, and in `shown` each (frame, figure)."""
    cache, whole = tmp_path_factory.mktemp("cache"), Cell.from_activations

    @functools.cache
    def run(name, states=narrow, **parameters):
        shown = {}
        names = {"__name__": "__main__", "shown": shown}
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PROBEBOOK_CACHE", str(cache))
            patch.setattr(joblib, "cpu_count", lambda: 1)
            patch.setattr(
                Cell, "from_activations", lambda *given, **named: states(whole(*given, **named))
            )
            patch.setattr(display, "show", lambda n, *both, **_: shown.update({n: both}))
            patch.setattr(display, "table", lambda n, frame, _: shown.update({n: (frame, None)}))
            patch.setattr(display, "display", functools.partial(keep_numbers, shown))
            source = chapters.Chapter(name, "")
            for cell in source.read().cells:
                if cell.cell_type == "code":
                    exec(cell.source, names)
                if "parameters" in cell.metadata.get("tags", ()):
                    names |= source.changes(SMALL | parameters) if source.parameters else parameters
        return SimpleNamespace(**names)

    return run
