"""Whole builds of the real book."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from tests.app.book.own_books import Book

from probebook import recorded
from probebook_app.book import chapters, parameters
from probebook_app.chapter import paper

pytestmark = pytest.mark.journey


def test_the_quick_preset_goes_from_text_to_html_and_writes_nowhere_else(tmp_path):
    def changed():
        return subprocess.check_output(["git", "status", "--porcelain"], cwd=chapters.SOURCES)

    before, folder = changed(), tmp_path / "empty"
    folder.mkdir()
    command = [sys.executable, "-m", "probebook", "build", "--preset", "quick"]
    page = (chapters.SOURCES / "book/manual/own-method.md").read_text()
    (tmp_path / "mine.py").write_text(page.split("```python")[2].split("```")[0])
    command += ["--method", "../mine.py:Opposite", "--method", "../mine.py:Nearest"]
    subprocess.run(command, cwd=folder, check=True)
    assert ([path.name for path in folder.iterdir()], changed()) == (["_build"], before)
    assert "google/flan-t5-small" in (folder / "_build/html/index.html").read_text()
    cells = pd.read_csv(folder / "_build/results/cells.csv").set_index(["model", "method"])
    assert cells["accuracy"]["flan-t5-small decoder", "CCS"] > 0.8
    assert cells["accuracy"]["flan-t5-small decoder", "Opposite"] > 0.8
    for name in ("accuracies", "result-methods-1", "agreement", "distractors"):
        text = (folder / f"_build/results/{name}.csv").read_text()
        assert "Opposite" in text
        assert ("Nearest" in text) == (name != "distractors")


def test_the_paper_preset_runs_on_local_stand_ins(run, tiny, tmp_path, monkeypatch):
    """Folders with the paper's names stand in for its models, and a folder for the hub's data."""
    monkeypatch.chdir(tmp_path)
    kinds = zip([*paper.MODELS, recorded.FIGURE_1], ["t5", "deberta", "neo", "t5"], strict=True)
    for name, kind in kinds:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(tiny(kind))
    rng = np.random.default_rng(0)
    columns = ["text", "title", "content", "passage", "question", "premise", "hypothesis"]
    for data in ("boolq", "rte"):
        words = (" ".join(rng.choice(["cat", "dog", "sat", "ran", "tree"], 6)) for _ in range(90))
        rows = [dict.fromkeys(columns, text) | {"label": k % 2} for k, text in enumerate(words)]
        (tmp_path / f"{data}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert parameters.PRESETS["paper"].live
    flags = ["--data-dir", ".", "--pairs", 60, "-p", "epochs", 20, "--data", "boolq"]
    status, _, errors = run("build", "--preset", "paper", *flags, "-p", "datasets", "[boolq, rte]")
    assert status == 0, errors
    assert len(pd.read_csv("_build/results/cells.csv")) == 4 * 2 * 8


def test_a_book_without_labels_keeps_awkward_text_as_text(run, tiny, tmp_path):
    rng = np.random.default_rng(0)
    awkward = "<script>x</script> $\\bad{$ {ref}`y` "
    texts = [
        awkward + " ".join(rng.choice(["cat", "dog", "sat", "ran", "tree"], 6)) for _ in range(40)
    ]
    data = tmp_path / "=<b>$\\bad{$_&.csv"
    pd.DataFrame({"The Text": texts}).to_csv(data, sep=";", index=False)
    flags = ["--template", "{the_text}", "--template", "is it {the_text}", "--answers", "no", "yes"]
    out = tmp_path / "out"
    status, _, errors = run(
        "build", "--model", tiny("bert"), "--data", data, *flags, "-p", "epochs", 20, "--out", out
    )
    assert status == 0, errors
    pages = {
        path.relative_to(out / "html").as_posix(): path.read_text()
        for path in out.glob("html/**/*.html")
    }
    assert not [name for name, page in pages.items() if "<script>x" in page or "=<b>$" in page]
    assert "&lt;script&gt;x" in pages["notebooks/layers.html"]
    assert "left out, because it needs labels" in pages["notebooks/hyperplane.html"]
    assert "MD-CCS finds nearly" in pages["index.html"]
    assert "MD-Acc is more accurate" not in pages["index.html"]
    built = Book(out)
    assert "With no labels, no accuracy can be measured" in built.landing
    assert "Label some rows" in built.landing
    assert "above chance" not in built.landing
    assert (built.links_to_left_out(), built.our_names()) == (set(), [])
    assert set(pd.read_csv(out / "results/cosine-1.csv")["data set"]) == {"'" + data.name}
    assert r"\$\textbackslash{}bad\{\$\_\&" in (out / "results/cosine-1.tex").read_text()
