"""The guard on the committed notebooks can fail, and fails for the right reasons."""

import os
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
from tests.regression import Rule, changes

from probebook.evaluation import intervals
from probebook_app.book import chapters
from probebook_app.chapter import display, numbers

NOTEBOOKS = chapters.SOURCES / "notebooks"
RULES = [Rule("chaotic", 0.2, rows=["|MA|"]), Rule("stable", 0.01)]


def moved(then, now):
    return [change.where for change in changes([then], [now], RULES) if not change.tolerated]


def figure(ccs=0.5, ma=0.5, name="MA", pixels="a"):
    frame = pd.DataFrame({"method": ["CCS", name], "accuracy": [ccs, ma]})
    return {"data": {"image/png": pixels, numbers.MIME: numbers.pack("t", frame)}}


def test_a_figure_is_judged_by_its_numbers():
    assert moved(figure(), figure(0.4999, 0.65, pixels="b")) == []
    assert moved(figure(), figure(ccs=0.52)) == ["t, row 1 (CCS), accuracy"]
    assert moved(figure(), figure(ma=float("nan"))) == ["t, row 2 (MA), accuracy"]
    assert moved(figure(), figure(name="SMR")) == ["t, row 2 (MA), method"]
    assert moved(figure(), {"text": "0.5"}) == ["the kinds of output"]


def estimate(hits):
    frame = pd.DataFrame([intervals.mean(hits)])
    return {"data": {numbers.MIME: numbers.pack("t", frame)}}


@pytest.mark.parametrize("seed", range(20))
def test_pairs_that_change_sides_fail_by_the_estimate_and_never_by_its_interval(seed):
    rng = np.random.default_rng(seed)
    hits = rng.uniform(size=400) < rng.uniform(0.5, 0.97)
    lost = rng.permutation(np.flatnonzero(hits))
    four, five = (hits & ~np.isin(np.arange(400), lost[:count]) for count in (4, 5))
    assert moved(estimate(hits), estimate(four)) == []
    assert moved(estimate(hits), estimate(five)) == ["t, row 1 (), value"]


@pytest.mark.parametrize(("low", "failing"), [(-0.001, []), (-0.05, ["low"])])
def test_a_verdict_may_turn_only_with_an_end_that_lay_at_its_threshold(monkeypatch, low, failing):
    cards = []
    monkeypatch.setattr(display, "display", lambda data, **_: cards.append({"data": data}))
    for end in (0.002, low):
        ours = intervals.Estimate(0.1, end, 0.2)
        display.card("c", "C", paper="p", quantity="Q", ours=ours, above=0)
    assert [where.split()[-1] for where in moved(*cards)] == failing


def test_an_interval_that_really_changes_fails():
    hits = np.arange(400) % 2
    assert moved(estimate(hits), estimate(hits[:100])) == ["t, row 1 (), low", "t, row 1 (), high"]


@pytest.mark.parametrize(
    ("now", "passes"),
    [
        ("holds at 0.499, 20", True),
        ("holds at 0.520, 20", False),
        ("fails at 0.500, 20", False),
        ("holds at −0.500, 20", False),
        ("holds at 0.500, 19", False),
    ],
)
def test_text_is_judged_by_its_words_and_numbers(now, passes):
    assert (moved({"text": "holds at 0.500, 20"}, {"text": now}) == []) == passes


@pytest.mark.parametrize(
    ("then", "now", "passes"),
    [
        ("cosine 1.000000", "cosine 0.999999", True),
        ("cosine 1.000000", "cosine 0.999500", False),
        ("gap 2.2e-16", "gap 8.9e-15", True),
        ("gap 2.2e-16", "gap 1.0e-03", False),
    ],
)
def test_a_printed_check_is_held_to_its_digits(then, now, passes):
    assert (moved({"text": then}, {"text": now}) == []) == passes


def test_each_notebook_is_a_chapter_and_matches_its_source():
    listed = chapters.all_chapters()
    assert {path.stem for path in NOTEBOOKS.glob("*.ipynb")} == {c.name for c in listed}
    for chapter in listed:
        committed = nbformat.read(NOTEBOOKS / f"{chapter.name}.ipynb", 4)
        source, executed = (
            [
                (cell.cell_type, cell.source, cell.metadata.get("tags", []))
                for cell in notebook.cells
            ]
            for notebook in (chapter.read(), committed)
        )
        assert source == executed, f"{chapter.name}.ipynb is out of date: run `make refresh`."
        assert all(cell.get("execution_count", 1) for cell in committed.cells)


def test_no_committed_notebook_shows_a_bare_value_which_could_be_a_path_of_this_machine():
    for path in NOTEBOOKS.glob("*.ipynb"):
        cells = nbformat.read(path, 4).cells
        kinds = {output.output_type for cell in cells for output in cell.get("outputs", ())}
        assert kinds <= {"display_data", "stream"}, path.name


@pytest.fixture
def nbval(tmp_path):
    """Runs nbval on a copy of one chapter, against a copy of the library."""
    (tmp_path / "notebooks").mkdir()
    for name in ("conftest.py", "tolerances.toml", "contrast_pairs.ipynb"):
        shutil.copy(NOTEBOOKS / name, tmp_path / "notebooks")
    (tmp_path / "tests").symlink_to(chapters.SOURCES / "tests")
    library = tmp_path / "lib" / "probebook"
    shutil.copytree(chapters.SOURCES / "lib" / "probebook", library, copy_function=os.symlink)

    def call():
        command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "-x"]
        environment = os.environ | {"PYTHONPATH": str(library.parent)}
        return subprocess.run(
            [*command, "notebooks/contrast_pairs.ipynb"],
            cwd=tmp_path,
            env=environment,
            text=True,
            capture_output=True,
        )

    return call


def test_nbval_fails_when_a_loss_is_changed(nbval, tmp_path):
    path = tmp_path / "lib" / "probebook" / "probes" / "losses.py"
    source = path.read_text()
    path.unlink()  # It is a link to the real one.
    path.write_text(source.replace("consistency + hedging", "consistency + hedging / 2"))
    result = nbval()
    assert result.returncode == 1
    assert "allowed: everything else" in result.stdout


def test_nbval_fails_on_an_unexecuted_notebook(nbval, tmp_path):
    nbformat.write(
        chapters.Chapter("contrast_pairs", "").read(),
        tmp_path / "notebooks" / "contrast_pairs.ipynb",
    )
    result = nbval()
    assert result.returncode == 1
    assert "never executed" in result.stdout
