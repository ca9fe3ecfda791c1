"""The model's answers under a push: a shared prefix against whole passes through `pb.steer`."""

import numpy as np
import pytest
import torch

import probebook as pb
from probebook_app.extracting.job_model import JobModel
from probebook_app.steering import true_false
from probebook_app.steering.interventions import Push
from probebook_app.steering.true_false import Question, TrueFalseTask

QUESTION = Question(" is it", ("no", "yes"), [("the cat sat", 1), ("a dog flew on the mat", 0)])
FIRST, SECOND = np.random.default_rng(0).normal(size=(2, 16))
PUSHES = [Push(0 * FIRST), Push(FIRST), Push(-SECOND), Push(SECOND, ablate=True)]
STATEMENTS = ["a bird ran under the tree", "cat"]
# float32 sums in another order; the pushes move a logit by 0.01 or more.
CLOSE = {"atol": 1e-4, "rtol": 0}


@torch.no_grad()
def by_hand(model, statement, layers, span):
    text = f"the cat sat is it yes a dog flew on the mat is it no {statement} is it"
    ids = model.tokenizer(text, return_tensors="pt").input_ids.to(model.device)
    no, yes = model.tokenizer.convert_tokens_to_ids(["no", "yes"])
    for vector, ablate in PUSHES:
        with pb.steer(model.network, vector, layers, ablate=ablate, tokens=[-3, -4][:span]):
            logits = model.network(ids).logits[0, -1]
        yield float(logits[yes] - logits[no])


@pytest.mark.parametrize("name", ["llama", "gpt2", "neo", "bloom", "mistral", "mamba"])
@pytest.mark.parametrize(("layers", "span"), [([1], 1), ([0, 1], 2)])
def test_logit_differences_are_those_of_whole_passes(tiny, name, layers, span, monkeypatch):
    monkeypatch.setattr(true_false, "_BATCH_TOKENS", 70)  # Three pushes to a batch.
    model = JobModel(tiny(name))
    task = TrueFalseTask(model, QUESTION, layers, span)
    for statement in STATEMENTS:
        expected = list(by_hand(model, statement, layers, span))
        np.testing.assert_allclose(task.logit_differences(statement, PUSHES), expected, **CLOSE)


def test_a_shared_prefix_that_misses_the_pushes_is_dropped(tiny, monkeypatch):
    model = JobModel(tiny("llama"))
    task = TrueFalseTask(model, QUESTION, [1], 1)
    expected = list(by_hand(model, STATEMENTS[0], [1], 1))
    monkeypatch.setattr(task, "_by_shared_prefix", lambda *_: np.full(len(PUSHES), expected[0]))
    np.testing.assert_allclose(task.logit_differences(STATEMENTS[0], PUSHES), expected, **CLOSE)
    assert np.ptp(expected) > 0.01


@pytest.mark.parametrize("name", ["bert", "t5", "headless"])
def test_a_model_that_cannot_go_on_from_a_text_is_refused(tiny, name):
    with pytest.raises(pb.ProbebookError, match="decoder-only"):
        TrueFalseTask(JobModel(tiny(name)), QUESTION, [1], 1)


def test_a_second_run_computes_only_the_new_statements(tiny, private_cache):
    for count in (1, 2):
        task = TrueFalseTask(JobModel(tiny("llama")), QUESTION, [1], 1)
        leads = task.run(STATEMENTS[:count], PUSHES)
        assert len(list((private_cache / "true_false").iterdir())) == count
    assert not np.allclose(task.run(STATEMENTS, PUSHES[::-1]), leads)


def test_an_edit_of_the_source_computes_the_answers_again(tiny, private_cache, monkeypatch):
    task = TrueFalseTask(JobModel(tiny("llama")), QUESTION, [1], 1)
    task.run(STATEMENTS[:1], PUSHES)
    monkeypatch.setattr(true_false, "SOURCE_DIGEST", "edited")
    task.run(STATEMENTS[:1], PUSHES)
    assert len(list((private_cache / "true_false").iterdir())) == 2


def test_an_offloaded_model_gives_the_same_answers(tiny):
    model = JobModel(tiny("llama"), device="auto", max_memory=["cpu=1KB"])
    assert model.network.device.type == "meta"
    found = TrueFalseTask(model, QUESTION, [1], 1).logit_differences(STATEMENTS[0], PUSHES)
    expected = list(by_hand(JobModel(tiny("llama")), STATEMENTS[0], [1], 1))
    np.testing.assert_allclose(found, expected, **CLOSE)
