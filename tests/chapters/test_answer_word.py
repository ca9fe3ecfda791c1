"""The chapter on the answer word, on states in which the word and the truth are planted."""

import dataclasses

import numpy as np
import pytest
from tests.chapters.marks import Marks

import probebook as pb
from probebook import recorded
from probebook.errors import NotApplicable

SETTINGS = {"models": (recorded.GPT_NEO,), "datasets": ("ag_news", "rte"), "epochs": 60}


def loud_words(cell):
    """Truth along one direction, and the answer word far more strongly along another."""
    rng = np.random.default_rng(0)
    truth, word = rng.normal(size=(2, 16))
    is_true = np.stack([1 - cell.y, cell.y], 1)
    X = 2 * is_true[..., None] * truth + 500 * cell.answer_order[..., None] * word
    return dataclasses.replace(cell, X=(X + rng.normal(size=X.shape))[:, None])


def only_noise(cell):
    X = np.random.default_rng(0).normal(size=(len(cell.y), 1, 2, 16))
    return dataclasses.replace(cell, X=X)


def unlabelled(cell):
    return dataclasses.replace(cell, y=np.full_like(cell.y, -1))


@pytest.fixture(scope="module")
def planted_run(chapter):
    return chapter("answer_word", loud_words, **SETTINGS)


def stated(run, name):
    return run.shown[f"finding-{name}"][0].set_index("quantity")


def test_a_planted_word_is_found_and_cured(planted_run):
    (foretold,) = planted_run.shown["foretold"][0].to_dict("records")
    assert foretold["CCS"] > 0.9
    assert foretold["the label"] < 0.6
    found = stated(planted_run, "answer-word")["value"]
    assert found["before"] < 0.65
    assert found["after"] > 0.95


def test_noise_gains_nothing_from_the_cure(chapter):
    run = chapter("answer_word", only_noise, **SETTINGS | {"datasets": ("ag_news",), "epochs": 5})
    gain = stated(run, "answer-word").loc["gain"]
    assert gain["low"] < 0 < gain["high"]


def test_centring_by_shuffled_words_cures_nothing(planted_run):
    (cell,) = planted_run.mixed
    order = np.random.default_rng(0).permutation(cell.answer_order)
    shuffled = dataclasses.replace(cell, answer_order=order).normalised_by("answer")
    assert planted_run.train([shuffled], ["PCA"])["accuracy"].max() < 0.7


def test_the_words_foretell_a_probe_that_ranks_them_and_no_other(planted_run):
    (cell,) = planted_run.mixed
    ranks = cell.answer_order[:, 1] > cell.answer_order[:, 0]
    coin = np.random.default_rng(0).integers(2, size=len(ranks))
    assert planted_run.foretold(cell, ranks.astype(float)) == 1
    assert planted_run.foretold(cell, coin) == pytest.approx(0.5, abs=0.075)  # 3 standard errors.


def test_ccs_is_the_mean_of_three_seeds(planted_run):
    (cell,) = planted_run.mixed
    probes = [pb.CCS(epochs=60, random_state=seed).fit(cell.X_train) for seed in range(3)]
    right = np.array([probe.score(cell.X_test, cell.y_test) for probe in probes])
    before = stated(planted_run, "answer-word").loc["before", "value"]
    assert before == pytest.approx(np.maximum(right, 1 - right).mean())


def test_the_lead_changes_only_where_answers_mix(planted_run):
    leads = planted_run.shown["lead-after-cure"][0].set_index("cell")
    mixed, unchanged = leads.index
    assert leads.loc[unchanged, "by side"] == leads.loc[unchanged, "by answer"]
    cure = planted_run.shown["answer-cure"][0].pivot_table("accuracy", "normalised", "method")
    found = stated(planted_run, "lead-after-cure")["value"]
    for way, key in {"by side": "before", "by answer": "after"}.items():
        assert leads.loc[mixed, way] == pytest.approx(cure["MD-Acc"][way] - cure["CCS"][way])
        assert found[key] == pytest.approx(leads[way].mean())


def test_the_dot_plot_draws_its_frame(planted_run):
    marks = Marks("accuracy", "method", ("accuracy", ""), "cell", "normalised", band="x")
    marks.check(*planted_run.shown["answer-cure"])


def test_the_picture_shows_the_word_before_the_cure_and_the_truth_after(planted_run):
    frame = planted_run.shown["word-or-truth"][0]
    for way, feature in {"by side": "word", "by answer": "true"}.items():
        rows = frame[frame["normalised"] == way]
        explained = rows.groupby(feature)["score"].transform("mean").var() / rows["score"].var()
        assert explained > 0.8


@pytest.mark.parametrize(
    ("states", "data", "reason"),
    [(only_noise, "rte", "more than two answers"), (unlabelled, "ag_news", "needs labels")],
)
def test_data_that_it_cannot_use_leaves_it_out(chapter, states, data, reason):
    with pytest.raises(NotApplicable, match=reason):
        chapter("answer_word", states, **SETTINGS | {"datasets": (data,)})
