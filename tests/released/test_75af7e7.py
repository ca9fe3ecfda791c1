"""The files that commit 75af7e7 wrote keep their meaning, and its program keeps its numbers.

The tests of stored files fit nothing, so no new default may change their answers.
"""

import json
import pickle
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors import safe_open
from sklearn.base import clone

import probebook as pb

RELEASE = Path(__file__).with_name("75af7e7")
STORED = RELEASE / "stored"
program = SimpleNamespace(**runpy.run_path(str(RELEASE / "program_75af7e7.py")))
EXPECTED = json.loads((STORED / "answers.json").read_text())
PICKLES = pickle.loads((STORED / "pickles.pickle").read_bytes())

STORED_STATES = 1e-5  # The same float32 numbers, perhaps summed in another order.
FLOAT32 = 1e-3  # A forward pass, or twenty steps of training.

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(autouse=True)
def copy_of_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.fixture(scope="module")
def fitted():
    return program.estimators()


def assert_same(found, expected, tolerance):
    for name, values in expected.items():
        assert np.shape(found[name]) == np.shape(values), name
        np.testing.assert_allclose(found[name], values, tolerance, tolerance, err_msg=name)


def read_probe(name):
    """Return the program's reading of a probe, which is now centred by file as `score` always was.

    The changelog's restoring step for one linear function of raw states is `raw_weights`.
    """
    found = program.read_probe(name)
    if name.startswith("several"):
        X = pb.load_activations("pairs-plain.safetensors", layer=1).X[:4]
        projections = (X * found["weights"]).sum(-1) + found["offsets"]
        margins = projections[:, 0, 1] - projections[:, 0, 0]
        found |= {"project": projections, "decision_function": margins, "predict": margins > 0}
    return found


def expected_of(name):
    """Return the stored reading, without a GPP's measures if it has several files."""
    left_out = program.MEASURES if name == "several-gpp" else ()
    return {key: value for key, value in EXPECTED["probes"][name].items() if key not in left_out}


def assert_same_scores(name):
    found = program.score(name)
    for centre, lines in EXPECTED["scores"][name].items():
        for now, before in zip(found[centre], lines, strict=True):
            for key, value in before.items():
                if isinstance(value, float):
                    assert now[key] == pytest.approx(value, rel=FLOAT32, abs=FLOAT32), key
                else:
                    assert now[key] == value, key


# A stored file means the same.


@pytest.mark.parametrize("name", program.ACTIVATIONS)
def test_stored_activations_open_whole_and_still_meet_their_model_and_rows(name):
    assert_same(program.read_activations(name), EXPECTED["activations"][name], STORED_STATES)
    program.audit(name)


@pytest.mark.parametrize("name", program.PROBES)
def test_a_stored_probe_opens_whole_and_can_be_saved_again(name):
    path = Path(f"{name}.probe.safetensors")
    with safe_open(path, "np") as file:
        about = json.loads(file.metadata()["probebook.probe"])["about"]
    for _ in ("as stored", "saved again"):
        probe = pb.load_probe(path)
        assert {key: probe.about_[key] for key in about} == about
        assert_same(read_probe(name), expected_of(name), STORED_STATES)
        path.unlink()
        pb.save_probe(probe, path)


@pytest.mark.parametrize("name", program.PROBES)
def test_a_stored_probe_scores_new_rows_as_it_did(name):
    assert_same_scores(name)


@pytest.mark.parametrize("name", program.PROBES)
def test_a_stored_probe_exports_as_it_did(name):
    program.export(name, "now.npz")
    with np.load("now.npz") as now, np.load(f"{name}.npz") as before:
        texts = {key for key in before if before[key].dtype.kind == "U"}
        expected = {key: before[key] for key in set(before) - texts}
        if name.startswith("several"):  # It now holds the files' means too.
            expected["format_version"] = 4
        assert_same(now, expected, STORED_STATES)
        for key in texts - {"readme"}:
            assert now[key] == before[key], key


@pytest.mark.parametrize("name", ["several-md", "several-gpp"])
def test_a_stored_probe_of_several_files_answers_in_python_as_score_did(name):
    lines = EXPECTED["scores"][name]["default"]
    texts = [line[half] for line in lines for half in ("negative", "positive")]
    X = pb.extract("model", texts, layer=1).reshape(len(lines), 2, -1)
    margins = pb.load_probe(f"{name}.probe.safetensors").decision_function(X)
    np.testing.assert_allclose(margins, [line["margin"] for line in lines], atol=FLOAT32)


def test_a_probe_saved_from_python_answers_as_it_did():
    probe = pb.load_probe("python.probe.safetensors")
    assert (probe.about_["layer"], probe.about_["pool"]) == (1, "mean")
    assert_same(program.estimator_answers("MD", probe), EXPECTED["estimators"]["MD"], STORED_STATES)


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_estimator_answers_as_it_did(name):
    estimator = pickle.loads(PICKLES[name])
    assert repr(clone(estimator)) == repr(estimator)
    for one in (estimator, pickle.loads(pickle.dumps(estimator))):
        found = program.estimator_answers(name, one)
        assert_same(found, EXPECTED["estimators"][name], STORED_STATES)


# The program gives the same numbers.


@pytest.mark.parametrize("name", program.ACTIVATIONS)
def test_the_program_extracts_the_same_states(name, monkeypatch):
    flags = program.ACTIVATIONS[name]
    if "--template" in flags and "--chat-template" not in flags:  # The changelog's restoring step.
        monkeypatch.setitem(program.ACTIVATIONS, name, [*flags, "--no-chat-template"])
    Path(f"{name}.safetensors").unlink()
    program.extract(name)
    assert_same(program.read_activations(name), EXPECTED["activations"][name], FLOAT32)


@pytest.mark.parametrize("name", program.PROBES)
def test_the_program_fits_the_same_probe(name, monkeypatch):
    files, flags = program.PROBES[name]
    if name == "three-answers":  # The changelog's restoring step.
        monkeypatch.setitem(program.PROBES, name, (files, [*flags, "--normalise", "side"]))
    Path(f"{name}.probe.safetensors").unlink()
    program.fit(name)
    assert_same(read_probe(name), expected_of(name), FLOAT32)
    assert_same_scores(name)


@pytest.mark.parametrize("name", PICKLES)
def test_the_program_fits_the_same_estimator(name, fitted):
    found = program.estimator_answers(name, fitted[name])
    assert_same(found, EXPECTED["estimators"][name], FLOAT32)


@pytest.mark.parametrize("name", program.EXPERIMENTS)
@pytest.mark.usefixtures("earlier_split_and_scores")
def test_the_programs_experiment_gives_the_same_numbers(name):
    assert_same(program.EXPERIMENTS[name](), EXPECTED["experiments"][name], FLOAT32)
