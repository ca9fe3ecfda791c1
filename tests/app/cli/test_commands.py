import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import probebook as pb
from probebook_app import cli

METHODS = ("CCS", "MD-CCS", "MD-Acc", "MA", "SMR", "PCA", "Random", "Supervised")


def test_pairs_prints_what_it_read(run, tmp_path):
    (tmp_path / "a.csv").write_text('claim,label\n007,yes\n"a, b",\n')
    flags = ["--template", r"{claim}\nTrue?", "--answers", "No", "Yes"]
    status, out, _ = run("pairs", "--data", tmp_path / "a.csv", *flags)
    assert status == 0
    assert list(map(json.loads, out.splitlines())) == [
        {"negative": "007\nTrue? No", "positive": "007\nTrue? Yes", "label": 1},
        {"negative": "a, b\nTrue? No", "positive": "a, b\nTrue? Yes", "label": None},
    ]


def test_compare_scores_an_npz_as_each_probe_does_alone(run, planted, tmp_path):
    X, y = planted(200, signal=0.5)
    np.savez(tmp_path / "a.npz", X=X, y=y)
    _, out, _ = run("compare", tmp_path / "a.npz", "--json", "--epochs", 50)
    rows = {row.pop("method"): row for row in json.loads(out)}
    assert tuple(rows) == METHODS
    assert list(rows["CCS"]) == ["lambda", "accuracy", "cosine", "auroc", "sign_free_accuracy"]
    train = pb.load_activations(tmp_path / "a.npz").train
    assert [m for m in rows if rows[m]["lambda"] is not None] == ["MD-CCS", "MD-Acc", "MA", "SMR"]
    lam = rows["MD-Acc"]["lambda"]
    probes = {
        "MD-Acc": pb.MD(lam / (4 - 3 * lam)),
        "PCA": pb.DisplacementPCA(),
        "CCS": pb.CCS(epochs=50, random_state=0),
    }
    for method, probe in probes.items():
        accuracy = probe.fit(X[train], y[train]).score(X[~train], y[~train])
        assert rows[method]["accuracy"] == pytest.approx(accuracy)
        assert rows[method]["sign_free_accuracy"] == pytest.approx(max(accuracy, 1 - accuracy))


def test_test_pairs_change_no_lambda_and_no_direction(run, planted, tmp_path):
    X, y = planted(signal=0.5)
    reports = []
    for _ in range(2):
        np.savez(tmp_path / "a.npz", X=X, y=y, train=np.arange(120) < 72)
        reports.append(json.loads(run("compare", tmp_path / "a.npz", "--json", "--epochs", 9)[1]))
        X[72:], y[72:] = 5 * X[72:], np.roll(y[72:], 1)
    first, second = ([(row["lambda"], row["cosine"]) for row in rows] for rows in reports)
    assert first == second
    assert reports[0] != reports[1]


def test_compare_reads_what_extract_writes(run, tiny, pairs_file, tmp_path):
    run("extract", "--model", tiny("gpt2"), "--data", pairs_file, "--out", tmp_path / "a")
    status, out, _ = run("compare", tmp_path / "a", "--epochs", 5)
    assert status == 0
    assert "36 training and 24 test pairs" in out
    assert [line.split()[0] for line in out.splitlines()[2:]] == list(METHODS)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones(3)}, "must hold an array X"),
        ({"X": np.array([print], object)}, "as plain arrays"),
        ({"X": np.ones((9, 3, 4)), "y": np.ones(9)}, "(n, 2, d)"),
        ({"X": np.ones((4, 2, 3)), "y": [1, -1, 1, -1]}, "Use 0 for false"),
        ({"X": np.ones((2, 2, 3)), "y": [1, 0]}, "too few"),
        ({"X": np.ones((10, 2, 3)), "y": [1, 0] * 5}, "identical"),
    ],
)
def test_a_bad_npz_gives_one_line(run, tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    status, out, errors = run("compare", tmp_path / "a.npz")
    assert (status, out, errors.count("\n")) == (1, "", 1)
    assert message in errors


NOISY_METHOD = """
import os
from sklearn.linear_model import LogisticRegression

print("noise at import")

class Noisy(LogisticRegression):
    def fit(self, X, y):
        print("noise in fit")
        os.system("echo noise from a child process")
        return super().fit(X, y)
"""


def test_what_a_method_prints_goes_to_standard_error(planted, tmp_path, capfd):
    X, y = planted()
    np.savez(tmp_path / "a.npz", X=X[:, 1], y=y)
    (tmp_path / "noisy.py").write_text(NOISY_METHOD)
    method = f"{tmp_path / 'noisy.py'}:Noisy"
    assert cli.main(["compare", str(tmp_path / "a.npz"), "--json", "--method", method]) == 0
    out, errors = capfd.readouterr()
    assert json.loads(out)[-1]["method"] == "Noisy"
    assert errors.count("noise") == 3


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_running_out_of_memory_gives_one_line(run, monkeypatch, allocate):
    monkeypatch.setattr("probebook_app.loading.read_cell", lambda *_, **__: allocate(2**58))
    status, out, errors = run("compare", "a.npz")
    assert (status, out, errors.count("\n")) == (1, "", 1)
    assert "out of memory" in errors


def test_another_runtime_error_is_not_taken_for_a_lack_of_memory(run, monkeypatch):
    monkeypatch.setattr(
        "probebook_app.loading.read_cell", lambda *_, **__: torch.ones(2) @ torch.ones(3)
    )
    with pytest.raises(RuntimeError):
        run("compare", "a.npz")


def test_the_manual_has_a_line_for_each_command():
    page = (Path(__file__).parents[3] / "book" / "manual" / "commands.md").read_text()
    assert re.findall(r"^\| `probebook (\w+)", page, re.M) == list(cli.parsers()[1])
