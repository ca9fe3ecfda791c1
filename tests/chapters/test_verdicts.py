"""Whole chapters on noise and on a planted truth, and the new experiments against plain ones."""

import dataclasses
import zlib

import nbformat
import numpy as np
import pytest
import torch
from tests import regression

import probebook as pb
from probebook import recorded
from probebook.book import chapters, numbers
from probebook.book.needs import Needs
from probebook.gpp.posterior import features
from probebook.probes import losses

JUDGING = ["hyperplane", "miscalibration", "comparison", "mechanism", "answer_word", "two_papers"]
JUDGING += ["no_labels", "transfer", "agreement", "distractors", "checks"]


def synthetic(cell, signal):
    rng = np.random.default_rng(zlib.crc32(cell.title.encode()))
    truth = np.stack([1 - 2 * cell.y, 2 * cell.y - 1], 1)[:, None, :, None]
    return dataclasses.replace(cell, X=rng.normal(size=(len(cell.y), 1, 2, 8)) + signal * truth)


def noise(cell):
    return synthetic(cell, 0)


def signal(cell):
    return synthetic(cell, 0.25)


def verdicts(chapter, name, states):
    grid = {"models": (recorded.T5, recorded.GPT_NEO), "datasets": ("rte", "ag_news")}
    shown = chapter(name, states, **grid, repeats=1, epochs=10 if states is noise else 60).shown
    return {claim.text: claim.verdict for claim in shown["claims"]}


@pytest.mark.parametrize("name", JUDGING)
def test_noise_gives_no_verdict(chapter, name):
    assert set(verdicts(chapter, name, noise).values()) == {"cannot tell"}


def test_a_planted_truth_gives_firm_ones(chapter):
    assert verdicts(chapter, "hyperplane", signal) == {
        "CCS needs no separating hyperplane": "holds"
    }
    found = verdicts(chapter, "transfer", signal)
    assert found["The direction transfers to another data set"] == "holds"
    assert "cannot tell" not in found.values()


@pytest.mark.parametrize("loss", ["ma", "smr"])
def test_a_changed_ma_or_smr_loss_fails_the_comparison(chapter, monkeypatch, loss):
    notebooks, cell = chapters.SOURCES / "notebooks", Needs([recorded.DEBERTA], ["imdb"]).cell()
    carried = (
        data[numbers.MIME]
        for data in numbers.outputs_with_numbers(nbformat.read(notebooks / "tables.ipynb", 4))
    )
    (committed,) = (numbers.unpack(packed) for packed in carried if packed["name"] == "short-runs")
    then = committed.query("model == @cell.model_title and dataset == 'IMDB'")
    short_runs, rules = (
        chapter("tables").short_runs,
        regression.read_rules(notebooks / "tolerances.toml"),
    )

    def moved():
        frames = then, short_runs([cell], 0, "square-mean-root")
        outputs = ([{"data": {numbers.MIME: numbers.pack("short-runs", f)}}] for f in frames)
        return [
            c.where.split(", ")[-1] for c in regression.changes(*outputs, rules) if not c.tolerated
        ]

    assert moved() == []
    right = getattr(losses, loss)
    monkeypatch.setattr(
        losses, loss, lambda separation, lam, *rest: right(separation, 0.95 * lam, *rest)
    )
    assert moved()[0].endswith(f"{loss.upper()} at PCA")


def test_the_words_foretell_a_probe_that_ranks_them_and_no_other(chapter):
    cell = Needs([recorded.GPT_NEO], ["ag_news"]).cell()
    ranks = cell.answer_order[:, 1] > cell.answer_order[:, 0]
    coin = np.random.default_rng(0).uniform(size=len(ranks)) < 0.5
    ranking, tossing = (
        chapter("answer_word").foretold(cell, a[None, :, None]) for a in (ranks, coin)
    )
    assert (ranking, tossing) == (1, pytest.approx(0.5, abs=0.075))  # Three standard errors.


def test_a_short_ccs_probe_ignores_the_midpoints(chapter, planted):
    """To first order in its length, the loss is a constant less the mean size of θᵀu."""
    mechanism = chapter("mechanism")
    X, _ = planted(300, templates=1)
    found = mechanism.train_at_lengths(X, mechanism.Protocol(epochs=300))["cosines"]
    for link in mechanism.LINKS:
        assert found[mechanism.VARIANTS.index((link, 0.01)), 0] > 0.99
    assert found[mechanism.VARIANTS.index(("straight line", 10.0))].argmax() > 2


def test_shuffling_keeps_every_statement_on_its_side(chapter, planted):
    X, _ = planted(templates=2)
    shuffled = chapter("mechanism").unpaired(X, 0)
    np.testing.assert_array_equal(np.sort(shuffled, axis=0), np.sort(X, axis=0))
    assert (shuffled[:, :, 1] != X[:, :, 1]).mean() > 0.9


def test_a_constant_eps_makes_the_chapters_gp_the_librarys(chapter):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(25, 5)), np.arange(20) % 2
    eps, strength = torch.full((25,), 0.3, dtype=torch.float64), torch.tensor(2.0)
    left_out, queries = chapter("learning_the_prior").beta_gp(
        features(torch.tensor(X)), torch.tensor(y), eps, strength
    )
    for ours, rows, asked in ((queries, slice(20), X[20:]), (left_out[:1], slice(1, 20), X[:1])):
        found = pb.GPP(0.3, 2.0).fit(X[rows], y[rows]).measures(asked)
        expected = found.latent_mean / np.sqrt(1 + np.pi / 8 * found.latent_variance)
        np.testing.assert_allclose(ours, expected, atol=1e-6)
