"""`probebook steer`: its rows, its arithmetic and its refusals."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import probebook as pb
from probebook_app.data.pairs import Pair
from probebook_app.steering import experiment
from probebook_app.steering.true_false import TrueFalseTask

ANIMALS, VERBS = ["cat", "dog", "bird", "tree"], ["sat", "ran", "flew"]
SUBJECTS = [f"{a} {b} {c}" for a in ("the", "a") for b in ANIMALS for c in VERBS]
ASK = ["--question", "is it", "--words", "no", "yes"]


@pytest.fixture
def fitted(tiny, run, tmp_path, monkeypatch):
    """`fitted()` is the arguments that name a probe of a tiny model, and its data."""
    monkeypatch.chdir(tmp_path)
    for name, no in {"rows.csv": "", "not.csv": "not "}.items():
        lines = [
            f"{subject} {no}very {word} it,{int((word == 'good') != bool(no))},{subject}"
            for subject in SUBJECTS
            for word in ("good", "bad")
        ]
        (tmp_path / name).write_text("\n".join(["statement,label,who", *lines]))

    def make(*options, kind="llama", layer=1):
        data, model = ["--data", "rows.csv"], ["--model", tiny(kind)]
        assert run("extract", *model, *data, "--layer", layer, "--out", "x", *options)[0] == 0
        assert run("fit", "x", "--method", "mass-mean", "--out", "probe")[0] == 0
        return ["probe", *data, *model, *ASK]

    return make


@pytest.mark.parametrize("options", [[], ["--negations", "not.csv"]])
def test_the_shift_is_that_of_pb_steer_on_rows_of_new_groups(
    fitted, run, tiny, monkeypatch, options
):
    asked, whole = [], TrueFalseTask.run

    def spy(self, statements, pushes):
        asked.append((self.question, statements))
        return whole(self, statements, pushes)

    arguments = fitted("--group", "who", *options)
    monkeypatch.setattr(TrueFalseTask, "run", spy)
    status, out, errors = run("steer", *arguments, "--strengths", 3, "--rows", 12, "--json")
    assert status == 0, errors
    ((question, statements),), probe = asked, pb.load_probe("probe")
    trained = {SUBJECTS[row // 2] for row in probe.about_["trained_rows"]}
    assert len(set(statements)) == 12
    assert not trained & {" ".join(text.split()[:3]) for text in statements}
    assert all(text.rsplit(" very")[0] in trained for text, _ in question.examples)
    assert all(("good" in text) == label for text, label in question.examples)

    network = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("llama"))
    inputs = tokenizer(
        [f"{question.answered_examples}{s} is it" for s in statements], return_tensors="pt"
    )
    no, yes = tokenizer.convert_tokens_to_ids(["no", "yes"])

    def lead(size):
        vector = size * pb.steering_vector(probe).vector
        with torch.no_grad(), pb.steer(network, vector, [1], tokens=[-4, -3]):
            logits = network(inputs.input_ids).logits[:, -1]
        return float((logits[:, yes] - logits[:, no]).mean())

    assert json.loads(out)[1]["shift"] == pytest.approx((lead(3) - lead(-3)) / 2, rel=0.01)


def test_a_model_that_cannot_do_the_task_is_said_to(fitted, run, caplog):
    status, out, _ = run("steer", *fitted(), "--strengths", 1, "--rows", 10)
    assert (status, "10 held-out rows" in out) == (0, True)
    assert "cannot be shown to do this task" in caplog.text


@pytest.mark.parametrize(("vector", "opposed", "ablated"), [(0, 0, 0.5), (1, 1, 1)])
def test_a_direction_that_the_model_reads_is_told_from_one_that_it_ignores(
    vector, opposed, ablated
):
    """The lead is feature 0, plus a bias and a little of feature 2. Features 0 and 1 hold truth."""
    labels, basis = np.arange(40) % 2, np.eye(400)
    states = np.outer(labels - 0.5, basis[0] + basis[1]) + np.outer(np.arange(40) // 2, basis[2])

    def run(_, pushes):
        moved = (states - np.outer(states @ v, v) if gone else states + v for v, gone in pushes)
        return np.array([7 + h @ (basis[0] + basis[2] / 1000) for h in moved]).T

    task = SimpleNamespace(run=run)
    frame = experiment.measure(task, [""] * 40, labels, basis[vector], [0.25, 1], seed=0)
    assert frame["accuracy"].tolist() == [1, 1, opposed, ablated]
    assert frame["shift"][1:].tolist() == pytest.approx(np.array([0.25, 1, -0.5]) * (1 - vector))
    assert frame["random_min"][1:].tolist() == [1, 1, 1]
    # A random unit vector's share of one feature in 400 is about 0.05.
    assert 0.02 < frame["random_shift"][2] < 0.2


def test_a_random_direction_takes_its_stronger_sign_and_the_probe_keeps_its_own():
    """With one feature, every random direction is the model's own or its reverse."""
    labels = np.arange(20) % 2

    def run(_, pushes):
        return np.array([labels - 0.5 + vector[0] for vector, _ in pushes]).T

    frame = experiment.measure(SimpleNamespace(run=run), [""] * 20, labels, -np.ones(1), [1], 0)
    assert frame.loc[1, ["accuracy", "random_min", "random_max"]].tolist() == [1, 0, 0]


def test_what_cannot_work_is_refused(fitted, run, tmp_path):
    arguments = fitted()
    (tmp_path / "bare.csv").write_text("statement\nthe cat sat\na dog ran\n")
    (tmp_path / "few.csv").write_text("statement,label\nthe cat sat,1\na dog ran,0\n")
    for options, words in [
        (["--layers", 2], "no later token reads it"),
        (["--layers", 7], "out of range"),
        (["--words", "yes", "yes"], "apart"),
        (["--strengths", 0], "above 0"),
        (["--rows", 4], "at least 10"),
        (["--tokens", 500], "--tokens"),
        (["--data", "bare.csv"], "no labels"),
        (["--data", "few.csv"], "5 of each"),
    ]:
        status, _, errors = run("steer", *arguments, *options)
        assert (status, words in errors) == (1, True), errors
    assert "decoder-only" in run("steer", *fitted(kind="bert"))[2]


def test_chats_are_refused():
    messages = (("user", "is it good"), ("assistant", "yes"))
    chat = Pair(0, (("a transcript",),), 1, (0, 1), ("a transcript",), messages=messages)
    source = SimpleNamespace(name="chats.jsonl", pairs=lambda _: [chat])
    with pytest.raises(pb.ProbebookError, match=r"chats.jsonl holds chats.*pb.steer"):
        experiment.choose_rows(source, {"seed": 0}, 10, 0, lambda _: True)
