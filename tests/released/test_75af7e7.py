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
        assert_same(program.read_probe(name), EXPECTED["probes"][name], STORED_STATES)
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
        assert_same(now, {key: before[key] for key in set(before) - texts}, STORED_STATES)
        for key in texts - {"readme"}:
            assert now[key] == before[key], key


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
def test_the_program_fits_the_same_probe(name):
    Path(f"{name}.probe.safetensors").unlink()
    program.fit(name)
    assert_same(program.read_probe(name), EXPECTED["probes"][name], FLOAT32)
    assert_same_scores(name)


@pytest.mark.parametrize("name", PICKLES)
def test_the_program_fits_the_same_estimator(name, fitted):
    found = program.estimator_answers(name, fitted[name])
    assert_same(found, EXPECTED["estimators"][name], FLOAT32)


@pytest.mark.parametrize("name", program.EXPERIMENTS)
def test_the_programs_experiment_gives_the_same_numbers(name):
    assert_same(program.EXPERIMENTS[name](), EXPECTED["experiments"][name], FLOAT32)
