"""The manual's examples, run as a newcomer would: from a wheel, in an empty folder."""

import functools
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import venv

import numpy as np
import pandas as pd
import pytest

import probebook as pb
from probebook_app import cli
from probebook_app.book import chapters

MANUAL = chapters.SOURCES / "book" / "manual"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (MANUAL / page).read_text(), re.S | re.M)


def test_every_command_in_the_docs_parses():
    texts = [path.read_text() for path in [*MANUAL.glob("*.md"), chapters.SOURCES / "README.md"]]
    commands = re.findall(r"^(?:\$ |\.venv/bin/)?probebook ([^|>#\n]+)", "\n".join(texts), re.M)
    assert len(commands) >= 12
    for command in commands:
        cli.parsers()[0].parse_args(shlex.split(command))


def test_every_public_name_and_every_parameter_is_documented():
    library, building = ((MANUAL / page).read_text() for page in ("library.md", "building.md"))
    assert [
        name for name in pb.__all__ if f":: probebook.{getattr(pb, name).__name__}\n" not in library
    ] == []
    parameters = {name for chapter in chapters.all_chapters() for name in chapter.parameters}
    assert [name for name in parameters if f"`{name}`" not in building] == []


def test_the_page_on_a_method_of_your_own_runs(run, planted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = planted(signal=3)
    np.savez("mine.npz", X=X, y=y)
    (_, mine), (commands,) = (blocks("own-method.md", kind) for kind in ("python", "bash"))
    (tmp_path / "mine.py").write_text(mine)
    lines = commands.replace("mine.safetensors", "mine.npz").splitlines()
    compared, _ = (run(*shlex.split(line)[1:])[1] for line in lines)
    rows = [line.split() for line in compared.splitlines()[-2:]]
    assert [(row[0], float(row[1]) > 0.9) for row in rows] == [
        ("Opposite", True),
        ("Nearest", True),
    ]
    assert pb.load_probe("absolute.safetensors").score(X[72:], y[72:]) > 0.9


def test_ccs_with_one_term_changed_takes_ten_lines(monkeypatch):
    program, _ = blocks("own-method.md", "python")
    assert len([line for line in program.splitlines() if line]) <= 10
    monkeypatch.setattr(pb, "compare_cells", functools.partial(pb.compare_cells, epochs=5))
    printed = []
    exec(program, {"print": lambda *values: printed.append(values)})
    (means,), *curves = printed
    assert means["low"]["Mine"] <= means["lead"]["Mine"] <= means["high"]["Mine"]
    assert sorted(method for method, _, _ in curves) == ["CCS"] * 3 + ["Mine"] * 3


def test_the_advice_for_16_labels_runs(planted, monkeypatch):
    X, y = planted(signal=3)
    train = np.arange(len(y)) < 72
    monkeypatch.setattr(pb, "load_activations", lambda path: (X, y, train, {}))
    printed = []
    exec(*blocks("probes.md", "python"), {"print": printed.append})
    assert np.mean((printed[0] > 0.5) == y[~train]) > 0.9


@pytest.mark.journey
def test_the_tutorial_runs_from_a_wheel(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, chapters.SOURCES], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 95e6  # PyPI takes 100 MB.
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([*pip, "--python", python, "install", "--no-deps", wheel], check=True)
    # The dependencies are borrowed. The .pth file of the editable install is not followed there.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (folder := tmp_path / "empty").mkdir()
    environment = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}

    def call(*command):
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)

    assert str(site) in call("python", "-c", "import probebook; print(probebook.__file__)")
    printed = call("bash", "-e", "-c", "".join(blocks("tutorial.md", "bash")))
    assert printed.count('"prediction"') == 2
    (tutorial,), (library,) = (blocks(page, "python") for page in ("tutorial.md", "library.md"))
    accuracy, answers = call("python", "-c", tutorial + library).splitlines()
    assert (float(accuracy) > 0.7, answers) == (True, "[1 0]")
    landing = (folder / "my-book/html/index.html").read_text()
    assert "mine.jsonl" in landing
    assert "about vision models" in landing
    assert set(pd.read_csv(folder / "my-book/results/cells.csv")["dataset"]) == {"mine.jsonl"}
