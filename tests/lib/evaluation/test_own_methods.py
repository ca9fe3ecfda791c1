"""`pb.compare` and `--method`, with a researcher's own estimators."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import probebook as pb
from probebook.probes import protocol
from probebook_app.probing import fitting

FILE = """
import probebook as pb
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

def product(negative, positive):
    return (negative * positive).mean(-1)

Mine = pb.LossProbe(product, epochs=40, random_state=3)
Near = make_pipeline(FunctionTransformer(lambda X: X[:, 1] - X[:, 0]), KNeighborsClassifier())
CCS, number = Mine, 5
"""


def product(negative, positive):
    return (negative * positive).mean(-1)


def on_differences(model):
    return make_pipeline(FunctionTransformer(lambda X: X[:, 1] - X[:, 0]), model)


@pytest.fixture
def files(planted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = planted(200, signal=0.5)
    np.savez("a.npz", X=X, y=y)
    (tmp_path / "mine.py").write_text(FILE)
    return X, y


def test_each_row_is_what_the_estimator_does_alone(planted):
    X, y = planted(200, signal=0.5)
    mine = {
        "Mine": pb.LossProbe(product, epochs=30, random_state=0),
        "Logistic": on_differences(LogisticRegression(max_iter=2000)),
        "Clustered": make_pipeline(pb.ClusterNormalisation(), pb.MD(0.3)),
    }
    train = np.arange(200) < 120
    frame = pb.compare(X, y, methods=mine, train=train, epochs=5)
    pd.testing.assert_frame_equal(frame[:8], pb.compare(X, y, train=train, epochs=5))
    rows = frame.set_index("method")
    for name, estimator in mine.items():
        predicted = clone(estimator).fit(X[:120], y[:120]).predict(X[120:])
        assert rows["accuracy"][name] == pytest.approx(np.mean(y[120:] == predicted))
    assert rows.loc[list(mine), "cosine"].isna().tolist() == [False, True, False]
    assert rows["lambda"]["Clustered"] == 0.3
    assert not hasattr(mine["Mine"], "direction_")


@pytest.mark.parametrize("unlabelled", [0, 30])
def test_a_copy_of_our_method_gets_our_row(planted, unlabelled):
    X, y = planted(templates=2, signal=0.5)
    y[:unlabelled] = -1
    rows = pb.compare(X, y, methods={"Copy": pb.CCS}, epochs=20, seed=4).set_index("method")
    pd.testing.assert_series_equal(rows.loc["Copy"], rows.loc["CCS"], check_names=False, atol=1e-5)


def test_without_labels_a_supervised_method_is_left_out(planted, caplog):
    mine = {"Mine": product, "Logistic": on_differences(LogisticRegression())}
    frame = pb.compare(planted()[0], methods=mine, epochs=5)
    assert list(frame["method"]) == ["CCS", "MD-CCS", "PCA", "Random", "Mine"]
    assert "Logistic needs labels" in caplog.text


@pytest.mark.parametrize(
    ("mine", "message"),
    [
        ({"a": LogisticRegression()}, r"a failed on X of the shape \(72, 2, 12\)"),
        ({"a": on_differences(LinearRegression())}, "must predict 0 or 1"),
        ({"PCA": product}, "Choose another name"),
        ([product], "must map names"),
    ],
)
def test_a_bad_method_is_named(planted, mine, message):
    with pytest.raises(pb.ProbebookError, match=message):
        pb.compare(*planted(), methods=mine, epochs=2)


def test_compare_takes_files_and_notices_an_edit(files, run, tmp_path):
    def rows():
        flags = ["--method", "mine.py:Mine", "--method", "mine.py:Near", "--epochs", 5, "--json"]
        return json.loads(run("compare", "a.npz", *flags)[1])

    before = rows()
    assert [row["method"] for row in before[8:]] == ["Mine", "Near"]
    assert list(before[8]) == list(pb.compare(*files, epochs=5))
    (tmp_path / "mine.py").write_text(FILE.replace("return (", "return-("))
    assert rows()[8]["cosine"] != before[8]["cosine"]


def test_a_users_method_is_trained_anew_every_time(planted, tmp_path):
    weight_file = tmp_path / "weight"

    def reads_a_file(negative, positive):
        return float(weight_file.read_text()) * product(negative, positive)

    cosines = []
    for weight in ("1", "-1"):
        weight_file.write_text(weight)
        frame = pb.compare(*planted(), methods={"Mine": reads_a_file}, epochs=5)
        cosines.append(frame["cosine"].iloc[-1])
    assert cosines[0] != cosines[1]


def test_fit_saves_a_probe_that_outlives_its_file(files, run, tmp_path):
    X, y = files
    assert run("fit", "a.npz", "--method", "mine.py:Mine", "--out", "p")[0] == 0
    (tmp_path / "mine.py").unlink()
    train = pb.load_activations("a.npz").train
    expected = pb.LossProbe(product, epochs=40, random_state=3).fit(X[train], y[train])
    np.testing.assert_allclose(pb.load_probe("p").direction_, expected.direction_)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("mine.py:Near", "holds no code"),
        ("mine.py:Other", "does not define Other"),
        ("mine.py:number", "not int"),
        ("mine.py:CCS", "Choose another name"),
        ("mine.py", "FILE.py:NAME"),
        ("none.py:Mine", "no file none.py"),
        ("a.npz:Mine", "Running a.npz raised"),
    ],
)
def test_a_bad_method_flag_gives_one_line(files, run, method, message):
    status, _, errors = run("fit", "a.npz", "--method", method, "--out", "p")
    assert (status, errors.count("\n")) == (1, 1)
    assert message in errors


def test_one_more_row_in_the_table_is_one_more_method_everywhere(files, run, monkeypatch):
    before = pb.compare(*files, epochs=5)
    table = (*protocol.METHOD_TABLE, protocol.Method("New", pb.MA(0.1), (0, 0.2), True, "new"))
    for module in (protocol, fitting):
        monkeypatch.setattr(module, "METHOD_TABLE", table)
    # The cache notices an edit to the source, but not a patch.
    monkeypatch.setenv("PROBEBOOK_CACHE", str(Path("another-cache").resolve()))
    after = pb.compare(*files, epochs=5)
    pd.testing.assert_frame_equal(after[:8], before)
    assert (after["method"][8], after["lambda"][8] <= 0.2) == ("New", True)
    assert run("fit", "a.npz", "--method", "new", "--out", "p")[0] == 0
    assert pb.load_probe("p").lam == 0.1
