"""The two readings of each loss do what the table says, and its arithmetic is right."""

import dataclasses

import numpy as np
import pytest
import scipy.stats
from tests.chapters.marks import Marks, stretched

from probebook_app.book import chapters


def planted(cell):
    X = np.random.default_rng(0).normal(size=(len(cell.y), 1, 2, 6))
    X += 2 * (cell.y[:, None, None, None] == np.arange(2)[:, None])
    return dataclasses.replace(cell, X=X)


@pytest.fixture
def run(chapter):
    return chapter("differences", planted, epochs=150)


def test_only_the_readings_that_shrink_displacements_miss_a_planted_truth(run):
    readings = run.shown["readings"][0].set_index("reading")
    assert list(readings.index[readings["accuracy"] < 0.9]) == ["1. MA, text", "4. PCA, code"]


def test_the_codes_md_minimises_the_loss_on_midpoints(run):
    negative, positive = run.cell.normalisation(run.cell.X_train)[:, 0].swapaxes(0, 1)
    u, midpoint = positive - negative, (positive + negative) / 2
    expected = np.linalg.eigh(-0.02 * u.T @ u + 0.98 * midpoint.T @ midpoint).eigenvectors[:, 0]
    found = run.cell.fit(run.readings["2. MD, code"]).direction_
    assert abs(found @ expected) == pytest.approx(1, abs=1e-9)


def test_gradient_descent_converges_on_an_easy_problem_and_the_figure_draws_it(run):
    frame, figure = run.shown["convergence"]
    assert frame["cosine"][0] == pytest.approx(1, abs=1e-3)
    Marks(stretched, "cosine", ("λ", "cosine")).check(frame, figure)


def test_the_stated_chance_of_a_cosine_is_that_of_students_t():
    t = 0.63 * np.sqrt(1023 / (1 - 0.63**2))
    digit, exponent = f"{scipy.stats.t.sf(t, 1023):.0e}".split("e")
    text = chapters.Chapter("differences", "").source.read_text("utf-8")
    assert rf"{digit} \times 10^{{{exponent}}}" in text
