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
    np.testing.assert_allclose(one.logits, one.library.logits(cell.X_test), atol=1e-3)
    for seed, run in enumerate(one.runs.loc["Sides apart"].itertuples()):
        probe = cell.fit(pb.CCS(restarts=1, epochs=100, random_state=seed))
        np.testing.assert_allclose(run.outputs, probe.outputs(cell.X_test), atol=1e-3)
        np.testing.assert_array_equal(run.answers, probe.predict(cell.X_test))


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
    assert "normalisation-outputs" in shown
    assert "finding-first-probe" not in shown
    assert list(shown["finding-normalisation"][0]["quantity"]) == ["loss_together", "loss_apart"]
