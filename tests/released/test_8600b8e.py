"""What commit 8600b8e offered keeps working, and the files that it wrote keep opening.

Its program wrote most of `8600b8e/stored/`. Of the rest, `declared.json` is what `flags` and
`parameters` below gave at that commit, and the notebook is its executed `confirmation`. The
interventions are a few rows and features of one run of its recording, written by that commit.
"""

import json
import pickle
import runpy
import symtable
from pathlib import Path
from types import SimpleNamespace

import jupytext
import nbformat
import numpy as np
import pytest
from sklearn.base import clone

import probebook as pb
from probebook_app.chapter import numbers
from probebook_app.cli.parser import parsers
from probebook_app.steering.interventions import Interventions

RELEASE = Path(__file__).with_name("8600b8e")
STORED = RELEASE / "stored"
NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
program = SimpleNamespace(**runpy.run_path(str(RELEASE / "program_8600b8e.py")))
EXPECTED = json.loads((STORED / "answers.json").read_text())
DECLARED = json.loads((STORED / "declared.json").read_text())
PICKLES = pickle.loads((STORED / "pickles.pickle").read_bytes())
FITTED_IN_PYTHON = [name for name in PICKLES if name not in program.FITS]
OF_THE_PROTOCOL = ["lambda_scale", "smr_mean", "md_solver"]
NEVER_READ = {
    **dict.fromkeys(["agreement", "answer_word", "no_labels"], ("smr_mean",)),
    **dict.fromkeys(["differences", "distractors", "hyperplane"], OF_THE_PROTOCOL),
    **dict.fromkeys(["result", "two_papers"], OF_THE_PROTOCOL),
    "confirmation": ["repeats"],
    "layers": [*OF_THE_PROTOCOL, "epochs", "seed"],
    "mechanism": ["lambda_scale", "smr_mean"],
    "templates": ["smr_mean", "md_solver"],
    "transfer": [*OF_THE_PROTOCOL, "epochs"],
}

EXACT = 1e-6  # The same arithmetic in float64, perhaps in another order.
FLOAT32 = 1e-3  # A forward pass, twenty steps of training, or the search for GPP's prior.
TRAINED = 0.02  # After a thousand steps, AdamW still circles the minimum of a loss with corners.
SAMPLED = 0.02  # Four standard errors of the difference of two means of 20,000 probabilities.

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def assert_same(found, expected, tolerance):
    for name, values in expected.items():
        allowed = SAMPLED if name == "mean of samples" else tolerance
        assert np.shape(found[name]) == np.shape(values), name
        np.testing.assert_allclose(found[name], values, rtol=allowed, atol=allowed, err_msg=name)


def flags(parser):
    """Describe each flag of one command."""
    return {
        flag: {
            "nargs": action.nargs,
            "choices": list(action.choices or []),
            "required": action.required,
            "default": json.loads(json.dumps(action.default, default=str)),
        }
        for action in parser._actions
        for flag in action.option_strings
    }


def parameters(path):
    """Return the defaults in a notebook's cell of parameters, as JSON holds them."""
    cells = jupytext.read(path).cells
    source = "\n".join(c.source for c in cells if "parameters" in c.metadata.get("tags", []))
    values = {}
    exec(source, values)
    symbols = symtable.symtable(source, path.name, "exec").get_symbols()
    assigned = [symbol.get_name() for symbol in symbols if symbol.is_assigned()]
    return json.loads(json.dumps({name: values[name] for name in assigned}))


@pytest.fixture(scope="module")
def fitted():
    return program.estimators()


def test_every_argument_keeps_its_place_and_default():
    now = program.signatures()
    for name, arguments in EXPECTED["signatures"].items():
        positional = [argument for argument in arguments if "POSITIONAL" in argument[1]]
        assert now[name][: len(positional)] == positional, name
        for argument in now[name]:
            is_required = "_empty" in argument[2] and not argument[1].startswith("VAR_")
            assert argument in arguments or not is_required, name
        for argument in arguments:
            assert argument in now[name], name


def test_bad_input_raises_the_public_error():
    with pytest.raises(pb.ProbebookError) as raised:
        pb.load_probe(STORED / "rows.csv")
    assert isinstance(raised.value, ValueError)


@pytest.mark.parametrize("command", DECLARED["flags"])
def test_every_flag_keeps_its_values_and_default(command):
    now = flags(parsers()[1][command])
    released = DECLARED["flags"][command]
    for flag, before in released.items():
        assert now[flag]["nargs"] == before["nargs"], flag
        if now[flag]["choices"]:
            assert set(before["choices"]) <= set(now[flag]["choices"]), flag
        if flag == "--normalise":  # The changelog's restoring step is to name the old default.
            assert before["default"] in (None, *now[flag]["choices"])
        elif before["default"] is not None:  # None leaves the default to the command.
            assert now[flag]["default"] == before["default"], flag
    for flag in now:
        if now[flag]["required"]:
            assert released[flag]["required"], flag


@pytest.mark.parametrize("notebook", DECLARED["parameters"])
def test_every_notebook_keeps_the_parameters_that_it_read(notebook):
    now = parameters(NOTEBOOKS / f"{notebook}.py")
    declared = DECLARED["parameters"][notebook]
    released = {key: declared[key] for key in declared if key not in NEVER_READ.get(notebook, [])}
    assert {name: now[name] for name in released} == released


@pytest.mark.parametrize("name", FITTED_IN_PYTHON)
def test_an_estimator_fits_as_it_did(name, fitted):
    assert_same(program.answers(name, fitted[name]), EXPECTED["estimators"][name], FLOAT32)


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_estimator_answers_as_it_did(name):
    estimator = pickle.loads(PICKLES[name])
    assert repr(clone(estimator)) == repr(estimator)
    pickled_again = pickle.loads(pickle.dumps(estimator))
    tolerance = FLOAT32 if "GPP-learn" in name else EXACT
    for one in (estimator, pickled_again):
        assert_same(program.answers(name, one), EXPECTED["estimators"][name], tolerance)


def test_a_pickled_gpp_remembers_its_columns():
    gpp = pickle.loads(PICKLES["statements.GPP-DataFrame"])
    rows = program.as_frame(program.arrays("statements")["X"])
    with pytest.raises(ValueError, match=r"column|feature names"):
        gpp.predict(rows[list("edcba")])


def test_a_pickled_steering_vector_is_as_it_was():
    steering = pickle.loads((STORED / "steering-vector.pickle").read_bytes())
    direction, gap = steering
    assert {"direction": direction.tolist(), "gap": gap} == EXPECTED["steering vector"]
    np.testing.assert_allclose(steering.vector, steering.gap * steering.direction)


@pytest.mark.parametrize(
    "name", [*program.FITS, "pairs.LossProbe", "centred.MD", "statements.MassMean"]
)
def test_a_saved_probe_answers_as_it_did_and_can_be_saved_again(name, tmp_path):
    loaded, unpickled = pb.load_probe(STORED / f"{name}.safetensors"), pickle.loads(PICKLES[name])
    assert loaded.get_params() == unpickled.get_params()
    pb.save_probe(loaded, tmp_path / "loaded")
    pb.save_probe(unpickled, tmp_path / "unpickled")
    assert pb.load_probe(tmp_path / "loaded").about_ == loaded.about_
    for probe in (loaded, *map(pb.load_probe, [tmp_path / "loaded", tmp_path / "unpickled"])):
        assert_same(program.answers(name, probe), EXPECTED["estimators"][name], EXACT)


@pytest.mark.parametrize("name", program.FITS)
def test_a_saved_probe_exports_as_it_did(name, tmp_path):
    program.command("export", STORED / f"{name}.safetensors", "--out", tmp_path / "now.npz")
    with np.load(tmp_path / "now.npz") as now, np.load(STORED / f"{name}.npz") as before:
        assert set(before) <= set(now)
        assert_same(now, {key: before[key] for key in before if key != "readme"}, EXACT)


@pytest.mark.parametrize("name", program.FITS)
@pytest.mark.usefixtures("earlier_split_and_scores")
def test_the_fit_command_finds_the_same_direction(name, tmp_path):
    probe = pb.load_probe(program.fit(name, tmp_path))
    is_trained = name.split(".")[1] in ("ccs", "ma", "smr", "supervised")
    expected = {key: EXPECTED["estimators"][name][key] for key in ("direction_", "weights")}
    assert_same(program.answers(name, probe), expected, TRAINED if is_trained else FLOAT32)


@pytest.mark.usefixtures("earlier_split_and_scores")
def test_the_comparison_gives_the_same_accuracies():
    assert_same(program.comparison(), EXPECTED["comparison"], FLOAT32)


def test_extracting_and_steering_give_the_same_states():
    assert_same(program.states(), EXPECTED["states"], FLOAT32)


@pytest.mark.parametrize("kind", program.ROWS)
def test_stored_activations_and_probes_still_meet_their_model_and_rows(kind):
    assert_same(program.use_files(kind, STORED), EXPECTED["files"][kind], FLOAT32)


@pytest.mark.parametrize("kind", program.ROWS)
def test_the_commands_lead_from_rows_to_the_same_answers(kind, tmp_path):
    program.extract_and_fit(kind, tmp_path)
    assert_same(program.use_files(kind, tmp_path), EXPECTED["files"][kind], FLOAT32)


def test_recorded_interventions_open_whole():
    recorded = Interventions.load(STORED / "interventions.safetensors")
    expected = DECLARED["interventions"]
    leads = recorded.leads(expected["run"])
    assert leads.index.tolist() == expected["labels"]
    assert [list(push) for push in leads.columns] == expected["pushes"]
    np.testing.assert_allclose(leads, expected["leads"])
    assert_same(recorded.vectors, expected["vectors"], EXACT)


def test_an_executed_notebook_gives_its_numbers():
    notebook = nbformat.read(STORED / "confirmation.ipynb.json", 4)
    tables = [numbers.unpack(data[numbers.MIME]) for data in numbers.outputs_with_numbers(notebook)]
    assert [table.to_csv(index=False) for table in tables] == DECLARED["tables"]
