"""Centring by answer, in the estimators, in files and on the command line."""

import json

import numpy as np
import pytest
import safetensors.numpy

import probebook as pb
from probebook.store.tensorfile import PROBE


@pytest.fixture
def worded(planted):
    """Four answer words, each with a vector that is far longer than the truth's."""
    X, y = planted(400, 20, templates=2, signal=1)
    rng = np.random.default_rng(1)
    order = np.array([rng.permutation(4)[:2] for _ in y]) * 3
    return X + 8 * rng.normal(size=(10, 20))[order][:, None], y, order


def test_it_uncovers_a_truth_that_the_word_hides(worded):
    X, y, order = worded
    assert pb.DisplacementPCA().fit(X[:300], y[:300]).score(X[300:], y[300:]) < 0.75
    cured = pb.DisplacementPCA().fit(X[:300], y[:300], order[:300])
    assert cured.score(X[300:], y[300:], answer_order=order[300:]) > 0.9


def test_it_is_plain_subtraction_of_training_means(worded):
    X, y, order = worded
    centred = X.copy()
    for word in np.unique(order):
        mean = np.mean([X[k, :, side] for k, side in np.argwhere(order[:300] == word)], axis=0)
        for k, side in np.argwhere(order == word):
            centred[k, :, side] -= mean
    ours = pb.CCS(epochs=20, random_state=0).fit(X[:300], y[:300], order[:300])
    plain = pb.CCS(epochs=20, random_state=0).fit(centred[:300], y[:300])
    np.testing.assert_allclose(
        ours.predict_proba(X, order), plain.predict_proba(centred), atol=1e-4
    )


def test_with_one_word_to_a_side_it_changes_nothing(planted):
    X, y = planted()
    order = np.tile([1, 0], (len(y), 1))
    np.testing.assert_allclose(
        pb.MD().fit(X, y, order).decision_function(X, order), pb.MD().fit(X, y).decision_function(X)
    )


def test_bad_answers_are_refused_and_a_new_one_is_not_misread(worded):
    X, y, order = worded
    probe = pb.MD().fit(X, y, order)
    for call, message in [
        (lambda: probe.predict(X), "needs answer_order"),
        (lambda: probe.predict(X, order[:5]), r"shape \(400, 2\)"),
        (lambda: pb.MD().fit(X, y, np.arange(800).reshape(400, 2)), "only one statement"),
    ]:
        with pytest.raises(pb.ProbebookError, match=message):
            call()
    between, beyond, seen = (probe.project(X[:1], [[0, word]]) for word in (4, 99, 6))
    assert (between == beyond).all()
    assert (between != seen).any()
    assert probe.fit(X, y).predict(X).shape == y.shape


def test_the_commands_keep_it(worded, run, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    X, y, order = worded
    np.savez("a.npz", X=X, y=y, answer_order=order, train=np.arange(len(y)) < 240)

    def pca(*flags):
        return json.loads(run("compare", "a.npz", "--json", "--epochs", 2, *flags)[1])[5][
            "accuracy"
        ]

    assert (pca("--normalise", "answer") > 0.8, caplog.text) == (True, "")
    assert pca("--normalise", "side") < 0.65 < 0.8 < pca()
    assert pb.compare(X, y, answer_order=order, epochs=2)["accuracy"][5] > 0.8
    for way in ("side", "answer"):
        assert run("fit", "a.npz", "--normalise", way, "--out", "p")[0] == 0
        assert PROBE.header(tmp_path / "p")["format_version"] == 5
    expected = pb.MD("auto").fit(X[:240], y[:240], order[:240]).project(X, order)
    np.testing.assert_allclose(pb.load_probe("p").project(X, order), expected)
    run("export", "p", "--out", "raw.npz")
    raw = np.load("raw.npz")
    centred = X - raw["answer_means"][raw["answers"].searchsorted(order)].swapaxes(1, 2)
    np.testing.assert_allclose(
        (centred * raw["weights"]).sum(-1) + raw["offsets"], expected, atol=1e-9
    )
    np.savez("a.npz", X=X, y=y)
    assert "must give answer_order" in run("fit", "a.npz", "--normalise", "answer", "--out", "p")[2]


def test_score_centres_new_rows_by_their_answers(run, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [
        f"{' '.join(rng.choice(['sat', 'ran', 'on', 'mat', 'is'], 6))},{k % 3}" for k in range(45)
    ]
    (tmp_path / "a.csv").write_text("\n".join(["text,label", *rows]))
    where = ["--model", tiny("gpt2"), "--data", "a.csv"]
    run("extract", *where, "--template", "{text}", "--answers", "cat", "dog", "bird", "--out", "s")
    run("fit", "s", "--normalise", "answer", "--out", "p")
    margins = [json.loads(row)["margin"] for row in run("score", "p", *where)[1].splitlines()]
    X, y, train, _ = pb.load_activations("s")
    order = safetensors.numpy.load_file("s")["answer_order"]
    expected = pb.MD("auto").fit(X[train], y[train], order[train]).decision_function(X, order)
    np.testing.assert_allclose(sorted(margins), sorted(expected), atol=1e-3)
