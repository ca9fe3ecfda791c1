"""The chapter `mechanism`: CCS without its sigmoid, and without its pairs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tests.chapters.marks import Marks

import probebook as pb
from probebook import recorded
from probebook.errors import NotApplicable

ONE_CELL = {"models": (recorded.GPT_NEO,), "datasets": ("rte",)}


def noise(cell):
    return replace(cell, X=np.random.default_rng(0).normal(size=(len(cell.y), 1, 2, 12)))


def truth_and_decoy(cell):
    """Three features hold the truth. Nine share a decoy, drawn anew for each half."""
    rng = np.random.default_rng(0)
    X = 0.3 * rng.normal(size=(len(cell.y), 1, 2, 12))
    X[..., :3] += np.stack([1 - 2 * cell.y, 2 * cell.y - 1], 1)[:, None, :, None]
    X[..., 3:] += rng.normal(size=(len(cell.y), 1, 2, 1))
    return replace(cell, X=X)


def unlabelled(cell):
    return replace(noise(cell), y=np.full_like(cell.y, -1))


def verdict(run, name):
    return run.shown[f"card-{name}"][0]["verdict"].item()


@pytest.fixture
def planted_run(chapter):
    return chapter("mechanism", truth_and_decoy, **ONE_CELL, epochs=1000)


def test_the_picture_draws_the_pairs_along_pcas_direction(chapter):
    run = chapter("mechanism")
    frame, figure = run.shown["midpoint-clouds"]
    rows = frame[frame["probe"] == "PCA"]
    Marks("midpoint", "half displacement", ("midpoint", "displacement")).check(rows, figure)
    halves = pb.DisplacementPCA().fit(run.example.X_train).project(run.example.X_test)[:, 0]
    expected = halves.mean(1)[: len(rows)] / halves.std()
    np.testing.assert_allclose(abs(rows["midpoint"]), abs(expected), atol=1e-5)


def test_the_share_is_that_of_a_probes_projections_on_the_test_pairs(chapter):
    run = chapter("mechanism")
    shares = []
    for cell in run.cells:
        negative, positive = pb.DisplacementPCA().fit(cell.X_train).project(cell.X_test)[:, 0].T
        shares.append(0.5 + np.mean(negative * positive) / np.mean(negative**2 + positive**2))
    assert run.pca[0] == pytest.approx(np.mean(shares))


def test_the_straight_lines_loss_is_the_equations_penalty_plus_the_confidence_term(planted_run):
    negative, positive = halves = np.random.default_rng(0).normal(size=(2, 1, 50))
    probe = planted_run.fixed_length_ccs(planted_run.OUTPUTS["straight line"], 3)
    penalty = 3**2 / 16 * (positive + negative) ** 2
    expected = penalty + (0.5 + 3 * halves.min(0) / 4) ** 2
    assert probe.loss(*torch.tensor(halves)).item() == pytest.approx(expected.mean())


def test_a_straight_line_avoids_a_planted_decoy(planted_run):
    assert planted_run.line[0] < 0.1 < planted_run.pca[0]
    assert verdict(planted_run, "saturation") == "not seen"
    assert planted_run.shuffling[0, 0] > 0.1


def test_noise_shows_neither_claim(chapter):
    run = chapter("mechanism", noise, **ONE_CELL)
    assert "card-saturation" not in run.shown
    assert verdict(run, "pairs-over-loss") != "seen"


def test_shuffling_keeps_every_statement_on_its_side_and_the_test_pairs_whole(chapter):
    run = chapter("mechanism")
    cell = run.cells[0]
    shuffled = run.shuffled(cell, 0)
    np.testing.assert_array_equal(np.sort(shuffled.X_train, axis=0), np.sort(cell.X_train, axis=0))
    np.testing.assert_array_equal(shuffled.X_test, cell.X_test)
    assert (shuffled.X_train[:, :, 1] != cell.X_train[:, :, 1]).mean() > 0.9


def test_the_card_compares_shuffling_with_each_cells_best_and_worst_loss(chapter):
    run = chapter("mechanism")
    ccs, unpaired = (rows.groupby("cell")["accuracy"].mean() for rows in (run.ccs, run.unpaired))
    three = run.others.pivot(index="cell", columns="method", values="accuracy").assign(CCS=ccs)
    expected = (ccs - unpaired - (three.max(axis=1) - three.min(axis=1))).mean()
    assert run.shown["card-pairs-over-loss"][0]["value"].item() == pytest.approx(expected)


def test_it_is_left_out_without_labels(chapter):
    with pytest.raises(NotApplicable, match="needs labels"):
        chapter("mechanism", unlabelled, **ONE_CELL)
