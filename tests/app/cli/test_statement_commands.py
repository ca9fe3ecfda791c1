"""From a file of statements to a scored and exported probe, on a tiny model."""

import itertools
import json
import re

import numpy as np
import pytest
import torch
import transformers
from sklearn.metrics import roc_auc_score

import probebook as pb
from probebook.store.tensorfile import ACTIVATIONS, PROBE
from probebook_app.probing import applying

SUBJECTS = list(itertools.product(["cat", "dog", "bird", "tree"], ["sat", "ran", "flew", "on"]))


def texts(verb="is"):
    return [f"{a} {b} {verb} {word} it" for a, b in SUBJECTS for word in ("bad", "good")]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, verb in (("a.csv", "is"), ("not.csv", "is not")):
        rows = [f"{t},{(k + (verb != 'is')) % 2},{k // 2}" for k, t in enumerate(texts(verb))]
        (tmp_path / name).write_text("\n".join(["statement,label,subject", *rows]) + "\n")


def extract(run, model, *flags):
    usual = ["--data", "a.csv", "--group", "subject", "--layer", "all", "--out", "states"]
    assert run("extract", "--model", model, *usual, *flags)[0] == 0


def scored(run, model, *flags):
    status, out, errors = run("score", "probe", "--model", model, "--data", *flags)
    assert status == 0, errors
    return list(map(json.loads, out.splitlines())), errors


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_the_states_are_those_of_each_text_alone(run, tiny, files, tmp_path, kind):
    model = tiny(kind)
    plain = [pb.extract(model, texts(verb), layer=1) for verb in ("is not", "is")]
    for flags, expected in (
        ([], plain[1]),
        (["--negations", "not.csv"], np.stack(plain, 1)[:, None]),
    ):
        extract(run, model, *flags)
        X, y, *_ = pb.load_activations("states", layer=1)
        np.testing.assert_allclose(X, expected, atol=1e-3)
        assert y.tolist() == [0, 1] * 16
        assert ACTIVATIONS.header(tmp_path / "states")["format_version"] == 4
        assert run("audit", "states", "--model", model)[0] == 0
    (tmp_path / "not.csv").write_text((tmp_path / "not.csv").read_text().replace("cat", "mat"))
    assert run("audit", "states", "--model", model)[0] == 1


def test_under_a_chat_template_a_statement_is_the_users_turn(run, tiny, files, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("gpt2"))
    tokenizer.chat_template = (
        "{% for m in messages %}{{ 'a' if m.role == 'user' else 'the' }} {{ m.content }} mat "
        "{% endfor %}"
    )
    tokenizer.save_pretrained("chat")
    transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2")).save_pretrained("chat")
    extract(run, tmp_path / "chat", "--chat-template", "--negations", "not.csv")
    expected = pb.extract(tiny("gpt2"), [f"a {text}" for text in texts("is not")])
    np.testing.assert_allclose(pb.load_activations("states").X[:, 0, 0], expected, atol=1e-4)


def test_gpp_is_fitted_saved_and_scored_with_its_measures(run, tiny, files, tmp_path):
    extract(run, model := tiny("llama"))
    errors = run("fit", "states", "--layer", "all", "--method", "gpp", "--out", "probe")[2]
    layer = pb.load_probe("probe").about_["layer"]
    assert f"Layer {layer} is the best of the 3" in errors
    assert PROBE.header(tmp_path / "probe")["format_version"] == 5
    A, y, train, _ = pb.load_activations("states", layer=layer)
    z = (A - A[train].mean(0)) / A[train].std(0)
    expected = pb.GPP().fit(z[train], y[train]).measures(z)
    rows, errors = scored(run, model, "a.csv")
    for name in ("judged_probability", "alea", "episteme"):
        np.testing.assert_allclose([row[name] for row in rows], getattr(expected, name), atol=1e-3)
    assert f"trained on {train.sum()} of them" in errors
    assert "Warning" not in errors
    rows, errors = scored(run, model, "not.csv")
    right = np.mean([row["prediction"] == row["label"] for row in rows])
    auroc = roc_auc_score(1 - y, [row["margin"] for row in rows])
    assert f"Accuracy {right:.3f}, AUROC {auroc:.3f}, on 32" in errors
    assert "far from the probe's training data" in errors
    assert f"trained on {train.sum()} of them, or on their group" in errors
    flags = ["--model", model, "--data", "a.csv", "--negations", "not.csv"]
    assert "Leave out --negations" in run("score", "probe", *flags)[2]
    assert "needs pairs" in run("fit", "states", "--method", "ccs", "--out", "probe")[2]


def test_a_probe_of_negation_pairs_scores_pairs_or_statements(run, tiny, files):
    extract(run, model := tiny("llama"), "--negations", "not.csv")
    run("fit", "states", "--out", "probe")
    X, y, train, _ = pb.load_activations("states")
    halves = pb.MD("auto").fit(X[train], y[train]).project(X)[:, 0]
    for flags, expected in (
        ([], halves[:, 1]),
        (["--negations", "not.csv"], np.diff(halves)[:, 0]),
    ):
        rows, errors = scored(run, model, "a.csv", *flags)
        np.testing.assert_allclose([row["margin"] for row in rows], expected, atol=1e-3)
        assert f"On the other {(~train).sum()}" in errors


@pytest.mark.parametrize("layer", [1, 2])
def test_the_export_names_the_module_whose_output_it_reads(run, tiny, files, layer):
    extract(run, model := tiny("llama"))
    run("fit", "states", "--layer", layer, "--method", "mass-mean", "--out", "probe")
    told = run("export", "probe", "--out", "raw.npz")[2]
    raw, (A, y, train, _) = np.load("raw.npz"), pb.load_activations("states", layer=layer)
    difference = A[train & (y == 1)].mean(0) - A[train & (y == 0)].mean(0)
    np.testing.assert_allclose(raw["class_gap"] * raw["steering_direction"], difference, atol=1e-5)
    margins = pb.load_probe("probe").decision_function(A)
    np.testing.assert_allclose(A @ raw["weights"][0, 0] + raw["offsets"][0, 0], margins, atol=1e-5)
    assert told.strip() == str(raw["readme"])
    assert re.findall(r"layers\[(\d)\]", told) == [str(raw["block"])]
    network, seen = transformers.AutoModel.from_pretrained(model), []
    module = network.norm if "Hook that norm" in told else network.layers[int(raw["block"])]
    module.register_forward_hook(lambda *call: seen.append(call[2]))
    with torch.no_grad():
        ids = transformers.AutoTokenizer.from_pretrained(model)(texts()[0])["input_ids"]
        network(torch.tensor([ids]))
    np.testing.assert_allclose(seen[0][0, -1], A[0], atol=1e-4)


def test_warnings_come_for_shifted_or_one_sided_rows_and_not_otherwise():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    A = rng.normal(size=(200, 1, 1, 50)) + 6 * y[:, None, None, None] * (np.arange(50) == 0)
    probe = pb.MassMean().fit(A[:100], y[:100])

    def warned(rows):
        found = " ".join(applying.shift_warnings(probe, rows, None, probe.decision_function(rows)))
        return "far from" in found, "same answer" in found

    sideways = np.arange(50) > 0
    assert warned(A[100:]) == warned(A[100:110]) == warned(A[100:101]) == (False, False)
    assert warned(A[100:] + 0.7 * sideways) == warned(A[100:101] + 3) == (True, False)
    assert warned(A[100::2]) == (False, True)


def test_fit_says_when_the_probe_is_at_chance(run, planted, tmp_path):
    for signal in (0, 2):
        X, y = planted(signal=signal)
        np.savez(tmp_path / "a.npz", X=X[:, 1], y=y)
        errors = run("fit", tmp_path / "a.npz", "--out", tmp_path / "probe")[2]
        assert ("not clearly above chance" in errors) == (not signal)
