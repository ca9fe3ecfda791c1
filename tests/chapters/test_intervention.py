"""The chapter on steering: its push on a tiny model, and its reading of the recording."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tests.chapters.marks import Marks

import probebook as pb
from probebook.probes.baselines import Logistic
from probebook_app.extracting.job_model import JobModel
from probebook_app.recording import questions
from probebook_app.steering.interventions import Push
from probebook_app.steering.true_false import Question, TrueFalseTask

MANUAL = Path(__file__).parents[2] / "book/manual/steering.md"


@pytest.fixture(scope="module")
def recorded_run(chapter):
    """The chapter checks its vector against the recording, so it needs all the features."""
    return chapter("intervention", lambda cell: cell)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_the_push_on_view_is_the_one_that_is_recorded(recorded_run, tiny, name):
    model = JobModel(str(tiny(name)))
    question = Question(" is it good", ("no", "yes"), [("the cat sat", 1), ("a tree ran", 0)])
    statement, vector = "the bird flew on a mat", np.random.default_rng(0).normal(size=16)
    pushes = [0 * vector, vector, -vector]
    expected = TrueFalseTask(model, question, [0, 1], questions.SPAN).run(
        [statement], [Push(push) for push in pushes]
    )[0]
    text = question.answered_examples + statement
    found = [
        recorded_run.logit_difference(
            model.network, model.tokenizer, text, push, [0, 1], question.text, (" no", " yes")
        )
        for push in pushes
    ]
    assert found == pytest.approx(expected, abs=1e-4)
    assert abs(expected[1] - expected[2]) > 0.01


def test_the_defaults_on_view_are_the_recordings(recorded_run):
    about = recorded_run.recording.about
    layers, question, words = recorded_run.logit_difference.__defaults__
    assert list(layers) == about["layers"]
    assert question == about["runs"]["Spanish"]["question"]
    assert [word.strip() for word in words] == about["runs"]["Spanish"]["words"]


def test_the_other_recorded_vectors_are_those_of_their_probes(recorded_run):
    X, y, gap = recorded_run.X, recorded_run.y, recorded_run.class_gap
    probes = {
        "CCS": pb.CCS(random_state=recorded_run.recording.about["seed"], device="cpu"),
        "PCA": pb.DisplacementPCA(),
        "Mass-mean": pb.MassMean(),
        "Logistic": Logistic(),
    }
    for name, probe in probes.items():
        vector = gap * pb.steering_vector(probe.fit(X, y), X, y).direction
        assert np.linalg.norm(vector - recorded_run.recording.vectors[name]) < 0.02 * gap, name


def test_a_push_is_signed_by_the_label(recorded_run):
    """The threshold is 10. Pushes of 2 reverse the two verdicts that are within 2 of it."""
    untouched = np.array([5.0, 9, 11, 15])
    columns = pd.Index([("", 0), ("v", -0.5), ("v", 0.5)], tupleize_cols=False)
    table = pd.DataFrame(untouched[:, None] + [0, -2, 2], [0, 0, 1, 1], columns)
    assert recorded_run.against_truth(table, "v").value == 0.5
    assert recorded_run.against_truth(table, "v", -1).value == 1


def test_each_control_gets_its_more_damaging_sign_and_no_probe_does(recorded_run):
    for (topic, name), estimate in recorded_run.after.items():
        table = recorded_run.logits[topic]
        says_true = table > table[("", 0)].median()
        down, up = says_true[name, -0.5], says_true[name, 0.5]
        own = (down[1].sum() + (~up[0]).sum()) / len(table)
        opposite = (up[1].sum() + (~down[0]).sum()) / len(table)
        expected = own if name in recorded_run.PROBES else min(own, opposite)
        assert estimate.value == pytest.approx(expected), (topic, name)
    assert {name for _, name in recorded_run.after} == set(recorded_run.recording.vectors)


def test_the_manual_gives_the_chapters_accuracies(recorded_run):
    pushed = recorded_run.pushed.pivot_table("accuracy", "direction", "topic")
    pushed = pushed[["Spanish", "cities"]]
    random = pushed.loc[recorded_run.randoms]
    untouched = [estimate.value for estimate in recorded_run.untouched.values()]
    rows = [untouched, pushed.loc["Mass-mean"], pushed.loc["MD"], random.mean(), random.min()]
    for spanish, cities in rows:
        assert f"| {spanish:.2f} | {cities:.2f} |" in MANUAL.read_text()
    assert pushed["cities"][recorded_run.PROBES].idxmax() == "MD"


def test_the_picture_shows_a_middling_true_statement(recorded_run):
    _, figure = recorded_run.shown["steering-picture"]
    before, after = (bar.get_height() for bar in figure.axes[1].patches)
    true_ones = recorded_run.logits["cities"].loc[1]
    assert after == true_ones["MD", -0.5].median()
    assert true_ones[true_ones["MD", -0.5] == after][("", 0)].item() == before
    assert [text.get_text() for text in figure.axes[1].texts] == ["“True”", "“False”"]


def test_the_figures_draw_their_frames(recorded_run):
    def kind(row):
        return ("false statement", "true statement")[row["label"]]

    for strength in recorded_run.strengths:
        marks = Marks(strength, f"strength {strength:g}", ("strength", "logit"), series=kind)
        marks.check(*recorded_run.shown["steering-strengths"])
    frame, figure = recorded_run.shown["steering-controls"]
    is_random = frame["direction"].str.startswith("Random")
    labels = ("accuracy", "")
    Marks("accuracy", "direction", labels, "topic", band="x").check(frame[~is_random], figure)
    Marks("accuracy", "Ten random ones", labels, "topic").check(frame[is_random], figure)
