"""The recording of cities and replies, made with a tiny model."""

import numpy as np
import pandas as pd
import pytest

import probebook as pb
from probebook.recorded import truth
from probebook.store.tensorfile import KNOWING
from probebook_app.recording import knowing as knowing_recording
from probebook_app.recording import questions

COLUMNS = ["object_1", "object_2", "correct", "negation"]
REAL = [
    ("cat", "mat", True, False),
    ("cat", "tree", True, False),
    ("dog", "tree", True, False),
    ("bird", "mat", False, False),
    ("bad dog", "tree", False, False),
    ("good cat", "mat", True, True),  # A negation.
    ("bad cat", "mat, tree", False, False),  # A state.
    ("Trée", "mat", True, False),  # It is trained on.
]
INVENTED = [(city, "it", False, False) for city in ("cat", "sat", "ran", "on", "very")]


@pytest.fixture
def made(tiny, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "more").mkdir()
    pd.DataFrame({"city": ["tree"]}).to_csv("cities.csv")
    pd.DataFrame(REAL, columns=COLUMNS).to_csv("more/city_locations.csv")
    pd.DataFrame(INVENTED, columns=COLUMNS).to_csv("more/city_locations_synthetic.csv")
    replies = [
        (f"the {animal} sat: {word}", int(word == "good"))
        for animal in ("cat", "dog", "bird")
        for word in ("good", "bad")
    ]
    pd.DataFrame(replies, columns=["statement", "label"]).to_csv("replies.csv")
    settings = {"MODEL": str(tiny("llama")), "REVISION": None, "READ_AT": 1}
    settings |= {"REAL_OF_EACH_LABEL": 3, "INVENTED_OF_EACH_KIND": 2}
    settings |= {"RUNS": {"cities": questions.Run("cities", " is it", ("no", "yes"))}}
    for name, value in (settings | {"EXAMPLES": [("the cat sat", 1)]}).items():
        monkeypatch.setattr(truth if hasattr(truth, name) else questions, name, value)
    monkeypatch.setattr(knowing_recording, "_BLOCK", 6)
    status, out, errors = run("record", "--larger", "knowing", "--data-dir", ".", "--out", "o")
    assert (status, out.split()) == (0, [f"o/{truth.KNOWING}"]), errors
    return tmp_path / "o" / truth.KNOWING


def test_each_new_city_has_one_row_and_its_sentences_states(made, tiny):
    about, stored = KNOWING.read(made)
    cities = pd.DataFrame(about["cities"])
    assert sorted(zip(cities["city"], cities["label"], strict=True)) == [
        ("bad dog", 0),
        ("bird", 0),
        ("cat", 1),
        ("dog", 1),
        *((city, -1) for city in ("on", "ran", "sat", "very")),
    ]
    assert ((cities["country"] == "it") == (cities["kind"] == "invented city and country")).all()
    for half, verb in enumerate(("is not", "is")):
        texts = "The city of " + cities["city"] + f" {verb} located in " + cities["country"] + "."
        expected = pb.extract(tiny("llama"), list(texts), layer=1)
        np.testing.assert_allclose(stored["states"][:, half], expected, rtol=1e-3, atol=1e-6)


def test_the_replies_keep_their_scenarios_and_word_count_scores_but_no_text(made):
    about, stored = KNOWING.read(made)
    assert about["replies"]["scenario"] == [0, 0, 1, 1, 2, 2]
    assert (stored["reply_word_counts"] > 0).tolist() == [True, False] * 3
    np.testing.assert_allclose(stored["scenario_word_counts"], 0, atol=1e-6)
    assert b"cat sat" not in made.read_bytes()


@pytest.mark.parametrize("name", ["states", "answer", "log_probability", "reply_states"])
def test_the_audit_passes_until_a_tensor_changes(made, run, tiny, name):
    audit = ["audit", made, "--data-dir", ".", "--model", tiny("llama"), "--seed", 0]
    assert run(*audit)[1].startswith("ok")
    about, stored = KNOWING.read(made)
    KNOWING.write(made, about, stored | {name: -stored[name]})
    assert run(*audit)[1].startswith("FAILED")


def test_the_audit_refuses_other_rows(made, run, tmp_path):
    replies = tmp_path / "replies.csv"
    replies.write_text(replies.read_text().replace("sat", "ran"))
    assert "not those that were recorded" in run("audit", made, "--data-dir", ".")[1]


def test_missing_data_is_named(run, tmp_path):
    (tmp_path / "cities.csv").write_text("city\nLodz\n")
    status, _, errors = run(
        "record", "--larger", "knowing", "--data-dir", tmp_path, "--out", tmp_path
    )
    assert (status, "must hold city_locations.csv" in errors) == (1, True)
