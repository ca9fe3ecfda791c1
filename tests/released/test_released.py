"""What commit 9596a98 offered keeps working, and the files that it wrote keep opening."""

import json
import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest

import probebook as pb
from probebook_app import cli
from probebook_app.book import chapters
from probebook_app.chapter import numbers
from probebook_site import pages

FILES = Path(__file__).with_name("files")
EXPECTED, INTERFACE = (
    json.loads((FILES / f"{name}.json").read_text()) for name in ("expected", "interface")
)
program = SimpleNamespace(**runpy.run_path(str(FILES.with_name("program.py"))))
TRAINED = 1e-3  # Training is in float32, and processors round differently.


@pytest.mark.usefixtures("earlier_split_and_scores")
def test_the_program_gives_the_same_answers(tmp_path, monkeypatch):
    def read_sign_free(text):  # The paper's metric has moved to a column of its own.
        return [row | {"accuracy": row["sign_free_accuracy"]} for row in json.loads(text)]

    monkeypatch.setitem(program.commands.__globals__, "json", SimpleNamespace(loads=read_sign_free))
    found = {name: program.answers(name, one) for name, one in program.fitted().items()}
    found |= program.commands(tmp_path)
    for name, values in (EXPECTED["answers"] | EXPECTED["commands"]).items():
        np.testing.assert_allclose(found[name], values, atol=TRAINED, err_msg=name)


def test_every_argument_keeps_its_place_and_default():
    now = program.signatures()
    for name, arguments in EXPECTED["signatures"].items():
        kept = [argument for argument in now[name] if argument in arguments]
        assert kept == arguments, name
        positional = [argument for argument in arguments if "POSITIONAL" in argument[1]]
        assert now[name][: len(positional)] == positional, name


def test_every_flag_notebook_and_parameter_is_still_there():
    commands = cli.parsers()[1]
    for name, flags in INTERFACE["flags"].items():
        assert set(flags) <= {
            f for action in commands[name]._actions for f in action.option_strings
        }
    now = {chapter.name: chapter.resolve({}) for chapter in chapters.all_chapters()}
    never_read = {"layers": ["epochs", "seed"], "transfer": ["epochs"]}
    for name, defaults in INTERFACE["parameters"].items():
        defaults = {key: defaults[key] for key in defaults if key not in never_read.get(name, [])}
        assert {parameter: now[name][parameter] for parameter in defaults} == defaults, name


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", EXPECTED["answers"])
def test_pickled_and_saved_estimators_answer_as_they_did(name, tmp_path):
    stored = [pickle.loads((FILES / "estimators.pickle").read_bytes())[name]]
    if (FILES / f"{name}.safetensors").exists():
        stored.append(pb.load_probe(FILES / f"{name}.safetensors"))
        assert stored[1].about_ == {"layer": 3}
        assert stored[1].get_params() == stored[0].get_params()
        pb.save_probe(stored[0], tmp_path / "again")
        stored.append(pb.load_probe(tmp_path / "again"))
    for estimator in stored:
        assert repr(estimator)
        np.testing.assert_allclose(program.answers(name, estimator), EXPECTED["answers"][name])


@pytest.mark.parametrize("method", ["md", "ccs", "pca", "supervised"])
def test_a_fitted_probe_exports_as_it_did(method, run, tmp_path):
    assert run("export", FILES / f"fit-{method}.safetensors", "--out", tmp_path / "a.npz")[0] == 0
    now = np.load(tmp_path / "a.npz")
    for name, values in np.load(FILES / f"fit-{method}.npz").items():
        np.testing.assert_allclose(now[name], values)


def test_activations_open_whole():
    X, y, train, answers = pb.load_activations(FILES / "activations.safetensors")
    assert (X.shape, y.tolist(), train.sum()) == ((10, 1, 2, 512), [1, 0] * 5, 6)
    assert answers.tolist() == [-1, 1, 1, -1, 1, -1, -1, 0, 0, 0]
    margins = pb.load_probe(FILES / "numbers-probe.safetensors").decision_function(X[:3])
    np.testing.assert_allclose(margins, [-6.08295095, 10.27497357, 12.50885695])


@pytest.mark.journey
def test_stored_files_still_meet_their_model_and_rows(run):
    data = ["--data", FILES / "numbers.csv"]
    assert run("audit", FILES / "activations.safetensors", *data)[0] == 0
    first = json.loads(run("score", FILES / "numbers-probe.safetensors", *data)[1].splitlines()[0])
    assert first["margin"] == pytest.approx(-6.08295095, abs=0.01)


def test_an_executed_notebook_gives_its_numbers_and_its_page():
    notebook = nbformat.read(FILES / "agreement.ipynb.json", 4)
    tables = [numbers.unpack(data[numbers.MIME]) for data in numbers.outputs_with_numbers(notebook)]
    assert list(map(len, tables)) == [28, 7, 1]
    assert "results/agreement.csv" in nbformat.writes(pages.chapter_page(notebook, published=True))
