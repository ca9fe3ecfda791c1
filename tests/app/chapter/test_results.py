"""What a build keeps of a result, and that the user's machine does not change it."""

import errno
import fcntl
import os
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from tests.regression import Rule, changes

from probebook.errors import ProbebookError
from probebook_app.book import folder
from probebook_app.chapter import interactive, markup, numbers, plots


def stored(frame):
    return numbers.unpack(numbers.pack("t", frame))


@pytest.mark.parametrize("value", [3e-9, -1.2345678e-12, 1e-300, 0.5, 123456789.25])
def test_a_number_keeps_its_significant_digits(value):
    frame = pd.DataFrame({"float": [value, 1], "mixed": [value, "text"]})
    row = numbers.to_csv(stored(frame)).splitlines()[1]
    assert [float(text) for text in row.split(",")] == [value, value]


def test_other_values_keep_their_kind():
    frame = pd.DataFrame({"n": [2**60], "flag": [True], "none": [np.nan], "text": ["é"]})
    assert numbers.to_csv(stored(frame)).splitlines()[1] == f"{2**60},True,,é"


def test_a_small_number_is_not_shown_as_zero_but_rounding_error_is():
    html = markup.frame_html(pd.DataFrame({"a": [0.5, 3e-9, 0.1 + 0.2 - 0.3], "b": 2e-30}))
    assert [html.count(f">{shown}<") for shown in ("0.500", "3e−09", "0.000")] == [1, 1, 1]
    assert html.count(">2e−30<") == 3
    assert interactive.trace(0, [3e-9], [1.23456], "red").x == (3e-9,)


def test_the_regression_check_sees_a_small_number_move():
    def table(value):
        return {"data": {numbers.MIME: numbers.pack("t", pd.DataFrame({"a": [value]}))}}

    def passes(old, new):
        return all(change.tolerated for change in changes([old], [new], [Rule("tight", 1e-12)]))

    assert not passes(table(3e-10), table(0.0))
    assert not passes({"text": "3.0e-09"}, {"text": "3.0e-08"})
    assert passes({"text": "3.0e-09"}, {"text": "3.1e-09"})


def drawn():
    frame = pd.DataFrame({"x": [1, 2], "y": [0.5, 0.7], "by": "λ ⓐ"})
    figure = plots.curves(frame, "x", "y", "by")
    return plots.png(figure), plots.pdf(figure)


def test_a_pdf_is_a_vector_drawing_with_truetype_fonts():
    _, pdf = drawn()
    assert pdf.startswith(b"%PDF")
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert b"/Subtype /Image" not in pdf


def test_a_figure_has_the_same_bytes_under_any_settings_and_in_any_process():
    png, pdf = drawn()
    users = {"text.usetex": True, "lines.linewidth": 9, "savefig.bbox": "tight"}
    with matplotlib.rc_context(users | {"pdf.use14corefonts": True, "font.weight": "bold"}):
        assert drawn() == (png, pdf)
    code = "import runpy, sys; sys.stdout.buffer.write(runpy.run_path(sys.argv[1])['drawn']()[1])"
    environment = os.environ | {"PYTHONHASHSEED": "7", "SOURCE_DATE_EPOCH": "0"}
    other = subprocess.run(
        [sys.executable, "-c", code, __file__], env=environment, capture_output=True, check=True
    )
    assert (other.stdout, other.stderr) == (pdf, b"")


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_folder_is_claimed_on_a_file_system_without_locks(code, tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    out = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt), folder.claim(out):
        raise KeyboardInterrupt
    assert not out.exists()
    with folder.claim(out):
        assert (out / folder.MARKER).exists()
    assert "without locks" in caplog.text


def test_a_lock_that_was_left_behind_is_no_obstacle_but_a_held_one_is(tmp_path):
    (tmp_path / ".lock").touch()
    with (
        folder.claim(tmp_path),
        pytest.raises(ProbebookError, match="Another build"),
        folder.claim(tmp_path),
    ):
        pass
