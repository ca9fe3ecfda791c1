"""Saved probes, and the commands that fit, apply and export them."""

import json
from pathlib import Path

import numpy as np
import pytest

import probebook as pb
from probebook import recorded
from probebook_app.loading import find_recording

FAST = {"epochs": 5, "random_state": np.random.RandomState(0)}
PROBES = [pb.CCS(**FAST), pb.MD("auto"), pb.SMR(np.float32(0.5), **FAST), pb.DisplacementPCA()]


@pytest.mark.parametrize("probe", PROBES, ids=lambda p: type(p).__name__)
def test_a_loaded_probe_is_the_saved_one(probe, planted, tmp_path):
    X, y = planted(templates=2)
    pb.save_probe(probe.fit(X, y), tmp_path / "p", {"model": "m", "layer": 3})
    loaded = pb.load_probe(tmp_path / "p")
    np.testing.assert_array_equal(loaded.decision_function(X), probe.decision_function(X))
    assert (type(loaded), loaded.about_) == (type(probe), {"model": "m", "layer": 3})
    weights, offsets = loaded.raw_weights()
    np.testing.assert_allclose((X * weights).sum(-1) + offsets, probe.project(X), atol=1e-9)


def test_a_probe_stored_in_version_1_still_opens(planted):
    X, y = planted()
    probe = pb.load_probe(Path(__file__).parents[2] / "released/files/probe-version-1.safetensors")
    expected = pb.MD(0.3).fit(X, y).decision_function(X)
    np.testing.assert_allclose(probe.decision_function(X), expected, atol=1e-8)


def test_the_kinds_of_file_are_not_confused(planted, tmp_path):
    activations = recorded.RECORDINGS[1].path
    with pytest.raises(pb.ProbebookError, match="not a saved probe"):
        pb.load_probe(activations)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(pb.ProbebookError, match="exists and is not"):
        pb.save_probe(pb.MD().fit(planted()[0]), tmp_path / "notes")


def test_the_models_answers_orient_a_probe_without_labels():
    X, y, train, answers = pb.load_activations(find_recording(recorded.T5, "rte").path)
    asked = train & (answers >= 0)
    for wrong_way in (y, 1 - y):
        probe = pb.MD().fit(X[train], wrong_way[train]).orient(X[asked], answers[asked])
        assert probe.score(X[~train], y[~train]) > 0.7
    assert (asked.sum(), answers[asked].mean()) == (200, 0.5)


def test_fit_score_and_export(run, tiny, pairs_file, tmp_path):
    states, probe, model = tmp_path / "states", tmp_path / "probe", tiny("t5")
    run("extract", "--model", model, "--data", pairs_file, "--out", states, "--layer", "all")
    assert run("fit", states, "--part", "encoder", "--layer", -2, "--out", probe)[0] == 0
    X, y, train, _ = pb.load_activations(states, part="encoder", layer=1)
    expected = pb.MD("auto").fit(X[train], y[train]).decision_function(X)
    pairs_file.write_text(pairs_file.read_text() + f"{'cat ' * 70}no,{'cat ' * 70}yes,1\n")
    _, out, _ = run("score", probe, "--data", pairs_file, "--model", model)
    *scored, too_long = map(json.loads, out.splitlines())
    np.testing.assert_allclose([row["margin"] for row in scored], expected, atol=1e-3)
    assert too_long["prediction"] is None
    assert "--model" in run("score", probe, "--data", pairs_file)[2]
    assert (
        "not the version" in run("score", probe, "--data", pairs_file, "--model", tiny("bart"))[2]
    )
    assert run("export", probe, "--out", tmp_path / "raw.npz")[0] == 0
    raw = np.load(tmp_path / "raw.npz")
    np.testing.assert_allclose(
        np.diff((X * raw["weights"]).sum(-1) + raw["offsets"]).ravel(), expected, atol=1e-4
    )
    assert run("export", probe, "--out", pairs_file)[0] == 1


def test_new_rows_get_their_answers_in_the_order_that_the_probe_learnt(run, tiny, tmp_path):
    """RTE lists Yes first, but its positive half is Yes."""
    words = ["cat", "dog", "bird", "tree", "mat"]
    rows = [
        {"premise": a, "hypothesis": b, "label": k % 2} for k, a in enumerate(words) for b in words
    ]
    data, states, probe = tmp_path / "rte.jsonl", tmp_path / "states", tmp_path / "probe"
    data.write_text("\n".join(map(json.dumps, rows)))
    flags = ["--model", tiny("gpt2"), "--data", "rte", "--data-dir", tmp_path]
    run("extract", *flags, "--pairs", 20, "--out", states)
    run("fit", states, "--out", probe)
    as_benchmark, as_file = (
        run("score", probe, *flags, *more)[1] for more in ([], ["--data", data])
    )
    assert as_file == as_benchmark
    assert json.loads(as_file.splitlines()[0])["positive"].endswith(" Yes")
