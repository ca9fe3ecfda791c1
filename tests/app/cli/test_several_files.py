"""`fit FILE FILE…`, and `score` with the probe that it saves."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import probebook as pb
from probebook.store.activations import Activations
from probebook_app.extracting.writing import from_layer, save_activations

TOPICS = ("animal_class", "cities", "element_symb", "facts", "inventors", "sp_en_trans")
RECORDINGS = Path(__file__).parents[3] / "recordings"
PAIR_METHODS = ["md", "ccs", "ma", "smr", "pca", "vinc", "supervised"]
STATEMENT_METHODS = ["mass-mean", "lda", "logistic", "gpp"]


def accuracies(errors):
    found = re.findall(r"^(\S+): accuracy ([\d.]+) on", errors, re.M)
    return {Path(name).name: float(value) for name, value in found}


@pytest.fixture
def topics(run, tiny, tmp_path, monkeypatch):
    """`topics()` extracts two files, a and b, whose statements end in different words."""
    monkeypatch.chdir(tmp_path)
    subjects = [f"{a} {b}" for a in ("cat", "dog", "bird", "tree") for b in ("sat", "ran", "on")]
    for name, end in (("a", "it"), ("b", "the mat")):
        for prefix, verb in (("", "is"), ("not-", "is not")):
            lines = [
                f"{subject} {verb} {word} {end},{(k + bool(prefix)) % 2}"
                for subject in subjects
                for k, word in enumerate(("bad", "good"))
            ]
            Path(f"{prefix}{name}.csv").write_text("\n".join(["statement,label", *lines]))

    def extract(*, negations=False):
        for name in "ab":
            flags = ["--data", f"{name}.csv", "--layer", "all", "--out", name]
            if negations:
                flags += ["--negations", f"not-{name}.csv"]
            assert run("extract", "--model", tiny("llama"), *flags)[0] == 0

    return extract


@pytest.fixture
def score(run, tiny):
    def call(*flags):
        status, out, errors = run("score", "probe", "--model", tiny("llama"), "--data", *flags)
        assert status == 0, errors
        return [json.loads(line) for line in out.splitlines()], errors

    return call


@pytest.mark.parametrize(
    ("method", "single"),
    [(method, False) for method in PAIR_METHODS + STATEMENT_METHODS]
    + [(method, True) for method in STATEMENT_METHODS],
)
def test_an_offset_between_the_files_changes_nothing(run, planted, tmp_path, method, single):
    X, y = planted(120, signal=4)
    offset = 50 * np.random.default_rng(1).normal(size=X.shape[1:])
    if single:
        X, offset = X[:, 1], offset[1]
    np.savez(tmp_path / "a.npz", X=X[:60], y=y[:60])
    np.savez(tmp_path / "b.npz", X=X[60:] + offset, y=y[60:])
    files = [tmp_path / "a.npz", tmp_path / "b.npz"]
    status, _, errors = run("fit", *files, "--method", method, "--out", tmp_path / "probe")
    assert status == 0, errors
    assert list(accuracies(errors)) == ["a.npz", "b.npz"]
    assert min(accuracies(errors).values()) > 0.8


@pytest.mark.skipif(not RECORDINGS.is_dir(), reason="The larger recordings are only in a clone.")
def test_the_six_topics(run, tmp_path):
    files = [RECORDINGS / f"SmolLM2-1.7B-Instruct--{topic}.safetensors" for topic in TOPICS]
    errors = run("fit", *files, "--layer", 14, "--out", tmp_path / "md")[2]
    assert np.mean(list(accuracies(errors).values())) == pytest.approx(0.89, abs=0.01)
    about = pb.load_probe(tmp_path / "md").about_
    assert [file["file"] for file in about["files"]] == [file.name for file in files]
    assert len(about["trained_on"]) == sum(pb.load_activations(f).train.sum() for f in files)
    for name in ("gpp", "again"):
        run("fit", *files, "--layer", 14, "--method", "gpp", "--out", tmp_path / name)
    assert (tmp_path / "gpp").read_bytes() == (tmp_path / "again").read_bytes()
    assert (tmp_path / "gpp").stat().st_size < 4e6


def test_a_row_is_centred_on_the_nearest_file_whatever_else_is_scored(run, topics, score):
    topics()
    assert run("fit", "a", "b", "--layer", 1, "--method", "mass-mean", "--out", "probe")[0] == 0
    files = [pb.load_activations(name, layer=1) for name in "ab"]
    centred = [file.X - file.X[file.train].mean(0) for file in files]
    train = np.concatenate([file.train for file in files])
    y = np.concatenate([file.y for file in files])
    plain = pb.MassMean().fit(np.concatenate(centred)[train], y[train])

    for name, file, X in zip("ab", files, centred, strict=True):
        rows, errors = score(f"{name}.csv")
        margins = [row["margin"] for row in rows]
        np.testing.assert_allclose(margins, plain.decision_function(X), atol=1e-3)
        np.testing.assert_allclose(
            margins, pb.load_probe("probe").decision_function(file.X), atol=1e-3
        )
        assert f"trained on {file.train.sum()} of them" in errors
        assert "far from" not in errors
    Path("one.csv").write_text(f"statement\n{rows[3]['statement']}\n")
    assert score("one.csv")[0][0]["margin"] == pytest.approx(margins[3], abs=1e-3)

    own = [row["margin"] for row in score("b.csv", "--centre", "own")[0]]
    np.testing.assert_allclose(own, plain.decision_function(X - X.mean(0)), atol=1e-3)
    Path("far.csv").write_text(Path("a.csv").read_text().replace(" it,", " very yes,"))
    assert "far from" in score("far.csv")[1]
    assert "far from" in score("far.csv", "--centre", "own")[1]


def test_gpp_of_several_files_judges_pairs_and_a_layer_is_chosen(run, topics, score):
    topics(negations=True)
    errors = run("fit", "a", "b", "--layer", "all", "--method", "gpp", "--out", "probe")[2]
    assert "of the 3" in errors
    rows, _ = score("b.csv", "--negations", "not-b.csv")
    assert [row["judged_probability"] > 0.5 for row in rows] == [row["margin"] > 0 for row in rows]


def test_a_row_that_another_file_trains_on_is_not_tested(run, topics):
    topics()
    stored = Activations.load(Path("a"))
    train = stored.train.copy()
    train[np.flatnonzero(~train)[:3]] = True
    save_activations(replace(stored, train=train), Path("c"))
    errors = run("fit", "a", "c", "--out", "probe")[2]
    assert re.search(rf"^a: .* on {(~train).sum()} test statements. 3 are left out", errors, re.M)


def test_files_that_differ_are_refused_by_name(run, topics):
    topics()
    stored = Activations.load(Path("b"))
    for changed, cause in [
        (replace(stored, provenance=stored.provenance | {"model": "other"}), "different models"),
        (replace(stored, provenance=stored.provenance | {"pool": "mean"}), "pooling"),
        (replace(stored, provenance=stored.provenance | {"chat_template": True}), "chat-template"),
        (from_layer(stored, 1), "layer"),
    ]:
        save_activations(changed, Path("odd.safetensors"))
        layer = ["--layer", 2] if cause != "layer" else []
        status, _, errors = run("fit", "a", "b", "odd.safetensors", *layer, "--out", "probe")
        assert (status, "odd.safetensors" in errors, cause in errors) == (1, True, True), errors
    assert "odd.safetensors: " in run("fit", "a", "odd.safetensors", "--layer", 2, "--out", "p")[2]
    assert not Path("probe").exists()


def test_a_layer_can_be_named_beside_an_npz(run, topics):
    topics()
    stored = Activations.load(Path("a"))
    np.savez("a.npz", X=stored.select(layer=1), y=stored.labels, train=stored.train)
    assert run("fit", "a.npz", "b", "--layer", 1, "--out", "mixed")[0] == 0
    assert run("fit", "a", "b", "--layer", 1, "--out", "plain")[0] == 0
    mixed, plain = pb.load_probe("mixed"), pb.load_probe("plain")
    assert mixed.about_["layer"] == 1
    np.testing.assert_allclose(mixed.direction_, plain.direction_)
    assert "leave out" in run("fit", "a.npz", "--layer", 1, "--out", "alone")[2]
