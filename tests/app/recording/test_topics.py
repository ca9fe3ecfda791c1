"""The recording of statements and interventions, made with a tiny model."""

import numpy as np
import pytest

import probebook as pb
from probebook.recorded import truth
from probebook.store.activations import Activations
from probebook_app.recording import questions
from probebook_app.recording import topics as truth_recording
from probebook_app.steering.interventions import INTERVENTIONS, Interventions

SUBJECTS = [
    f"{a} {b} {c}" for a in ("the", "a") for b in ("cat", "dog") for c in ("sat", "ran", "on")
]


@pytest.fixture
def made(tiny, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "statements").mkdir()
    for name, no in {"cities": "", "neg_cities": "not "}.items():
        rows = [
            f"{subject} {no}{word} it,{int((word == 'good') != bool(no))}"
            for subject in SUBJECTS
            for word in ("good", "bad")
        ]
        (tmp_path / f"statements/{name}.csv").write_text("\n".join(["statement,label", *rows]))
    names = [truth.file_name("cities"), truth.INTERVENTIONS]
    one = questions.Run("cities", " is it", ("no", "yes"), whole=True)
    settings = {"MODEL": str(tiny("llama")), "REVISION": None, "DTYPE": "float32", "PAIRS": 20}
    settings |= {"LAYERS": [1, 2], "READ_AT": 1, "PUSHED_LAYERS": [0, 1], "RUNS": {"one": one}}
    settings |= {"EXAMPLES": [("the cat sat", 1)], "file_name": lambda _: names[0]}
    for name, value in (settings | {"TOPICS": {"cities": ""}}).items():
        monkeypatch.setattr(truth if hasattr(truth, name) else questions, name, value)
    monkeypatch.setattr(truth_recording, "_PROBES", {"Mass-mean": pb.MassMean()})
    status, out, errors = run(
        "record", "--larger", "interventions", "--data-dir", ".", "--out", "o"
    )
    assert (status, out.split()) == (0, [f"o/{name}" for name in names]), errors
    return [tmp_path / "o" / name for name in names]


def test_a_subject_stays_on_one_side_and_only_test_rows_are_pushed(made):
    states, pushed = Activations.load(made[0]), Interventions.load(made[1])
    assert (states.labels.sum(), states.layers) == (10, {"decoder": [1, 2]})
    assert not set(states.rows[states.train] // 2) & set(states.rows[~states.train] // 2)
    assert pushed.tensors["one/rows"].tolist() == states.rows[~states.train].tolist()
    assert pushed.leads("one").index.tolist() == (1 - pushed.tensors["one/rows"] % 2).tolist()
    lengths = np.linalg.norm(pushed.tensors["vectors"], axis=1)
    np.testing.assert_allclose(lengths, [lengths[0]] * 13, rtol=1e-5)


def test_the_audit_passes_until_the_answers_or_the_rows_change(made, run, tiny, tmp_path):
    audit = ["audit", *made, "--data-dir", ".", "--model", tiny("llama"), "--seed", 0]
    assert run(*audit)[0] == 0
    stored = Interventions.load(made[1])
    INTERVENTIONS.write(
        made[1], stored.about, stored.tensors | {"vectors": -stored.tensors["vectors"]}
    )
    assert [line.split()[0] for line in run(*audit)[1].splitlines()] == ["ok", "FAILED"]
    for path in (tmp_path / "statements").iterdir():
        path.write_text(path.read_text().replace(" it,", " is it,"))
    assert "not those that were pushed" in run(*audit)[1]


def test_missing_data_is_named(run, tmp_path):
    status, _, errors = run("record", "--larger", "cities", "--out", tmp_path)
    assert (status, "must hold cities.csv" in errors) == (1, True)
