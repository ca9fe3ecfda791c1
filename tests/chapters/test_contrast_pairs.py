"""What the first chapter writes out by hand is what the library does."""

import dataclasses

import numpy as np
import pytest
from tests.chapters.marks import Marks

import probebook as pb

TEXTS = ["the cat sat on the mat yes", "a dog ran no", "bird"]


def truth_and_answer_word(cell):
    """Plant the truth in four features, and a much larger answer word in the other four."""
    X = np.random.default_rng(0).normal(size=(len(cell.y), 2, 2, 8))
    X[..., :4] += 3 * (cell.y[:, None, None, None] == np.arange(2)[:, None])
    X[:, :, 1, 4:] += 30
    return dataclasses.replace(cell, X=X)


def unlabelled(cell):
    return dataclasses.replace(cell, X=cell.X[..., :16], y=np.full_like(cell.y, -1))


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert", "t5"])
@pytest.mark.parametrize("layer", [-1, 1])
def test_the_written_out_extraction_is_the_librarys(chapter, tiny, name, layer):
    folder = str(tiny(name))
    by_hand = chapter("contrast_pairs").read_states(folder, TEXTS, layer)
    np.testing.assert_allclose(by_hand, pb.extract(folder, TEXTS, layer=layer), atol=1e-5)


def test_the_written_out_ccs_is_the_librarys(chapter):
    one = chapter("contrast_pairs", truth_and_answer_word, epochs=100)
    cell = one.cell
    for seed, run in enumerate(one.runs.loc["Sides apart"].itertuples()):
        probe = pb.CCS(restarts=1, epochs=100, random_state=seed).fit(cell.X_train)
        np.testing.assert_allclose(run.outputs, probe.outputs(cell.X), atol=1e-3)
        signed = cell.orient(probe)
        np.testing.assert_array_equal(one.answer(run.outputs), signed.predict(cell.X_test))


def test_the_lines_show_the_word_before_normalising_and_the_truth_after(chapter):
    shown = chapter("contrast_pairs", truth_and_answer_word, epochs=100).shown

    def rightwards(frame, column, start, end):
        places = frame.pivot(index="pair", columns=column, values="x")
        return (places[end] > places[start]).mean()

    views = dict(list(shown["before-and-after"][0].groupby("normalised")))
    assert rightwards(views["Sides together"], "half", "negative", "positive") in (0, 1)
    assert rightwards(views["Sides apart"], "truth", 0, 1) == 1
    assert rightwards(shown["pair-lines"][0], "truth", 0, 1) == 1


def test_the_opening_picture_is_of_the_readers_own_states(chapter):
    assert chapter("contrast_pairs").pictured.title == "flan-t5-base decoder on Amazon"
    own = chapter("contrast_pairs", model="EleutherAI/gpt-neo-125m", data="imdb")
    assert own.pictured is own.cell
    marks = Marks(
        "x", "y", ("halves", "pairs"), series=lambda row: ("false half", "true half")[row["truth"]]
    )
    marks.check(*own.shown["pair-lines"])


def test_normalising_apart_finds_a_planted_truth_where_together_reads_the_word(chapter):
    one = chapter("contrast_pairs", truth_and_answer_word, epochs=100)
    found = one.shown["finding-normalisation"][0].set_index("quantity")
    assert found.loc["apart", "low"] > 0.95
    assert found.loc["together", "value"] < 0.8


def test_the_interval_includes_the_seeds(chapter):
    one = chapter("contrast_pairs")
    right, wrong = one.cell.y_test, 1 - one.cell.y_test
    assert one.accuracy([right, right, wrong]) == pytest.approx((2 / 3, 0, 1))


def test_the_figure_draws_its_frame(chapter):
    def series(row):
        return ("negative is true", "positive is true")[row["label"]]

    marks = Marks("negative", "positive", ("negative", "positive"), "normalised", series)
    marks.check(*chapter("contrast_pairs").shown["normalisation-outputs"])


def test_without_labels_there_is_a_figure_and_no_accuracy(chapter):
    shown = chapter("contrast_pairs", unlabelled).shown
    assert {"pair-lines", "one-pair", "before-and-after", "normalisation-outputs"} <= set(shown)
    assert "finding-first-probe" not in shown
    assert list(shown["finding-normalisation"][0]["quantity"]) == ["loss_together", "loss_apart"]
