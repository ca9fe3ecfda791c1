"""The progress bar's estimate, against schedules that are worked out by hand."""

import pytest

from probebook_app.book import execute
from probebook_app.book.chapters import Chapter
from probebook_app.book.progress import Timing, estimate


def test_the_build_lasts_as_long_as_its_busiest_kernel():
    timings = [Timing([100, 300]), Timing([150]), Timing([50])]
    assert estimate(timings, kernels=1, now=0) == (0, 600)
    assert estimate(timings, kernels=2, now=0) == (0, 400)


def test_the_estimate_moves_within_a_cell_and_stops_at_its_end():
    timings = [Timing([100, 300], times=[0])]
    assert [estimate(timings, 1, now)[1] for now in (10, 60, 500)] == [390, 340, 300]
    assert estimate(timings, 1, 60)[0] == pytest.approx(0.15)
    timings[0].has_ended = True
    assert estimate(timings, 1, 60) == (1, 0)


@pytest.mark.parametrize("pace", [0.5, 2])
def test_the_first_cell_tells_a_machines_pace(pace):
    timings = [Timing([200, 300], times=[0, 200 * pace])]
    assert estimate(timings, 1, 200 * pace)[1] == pytest.approx(300 * pace, rel=0.05)


def test_the_longest_chapter_starts_first(tmp_path, monkeypatch):
    monkeypatch.setattr(execute, "_MOST_KERNELS", 1)
    monkeypatch.setattr(execute, "execute", lambda *_: None)
    monkeypatch.setattr(Chapter, "expected_seconds", lambda chapter: [len(chapter.name)])
    done = execute.execute_all({Chapter(name, ""): {} for name in ("a", "ccc", "bb")}, tmp_path)
    assert [chapter.name for chapter, _ in done] == ["ccc", "bb", "a"]
