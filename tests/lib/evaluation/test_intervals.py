"""Intervals over test pairs and over cells, against independent computations."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import probebook as pb
from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell


@pytest.fixture
def cell(planted):
    def make(model="m", data="d", **options):
        X, y = planted(200, templates=1, **options)
        return Cell(model, "decoder", data, X, y, np.arange(200) < 120)

    return make


@pytest.mark.parametrize("shape", [(1, 6), (6, 1)])
def test_one_row_or_column_gives_students_interval(shape):
    values = np.random.default_rng(0).normal(size=shape)
    expected = scipy.stats.ttest_1samp(values.ravel(), 0).confidence_interval()
    assert intervals.over_grid(values) == pytest.approx((values.mean(), *expected))


@pytest.mark.parametrize("spreads", [(0, 0, 1), (1, 1, 1), (3, 0, 1), (0, 3, 1), (1, 0, 1)])
def test_the_interval_covers_the_mean_of_all_models_and_data(spreads):
    rng, shapes = np.random.default_rng(0), [(4, 1), (1, 5), (4, 5)]
    grids = [
        sum(s * rng.normal(size=z) for s, z in zip(spreads, shapes, strict=True))
        for _ in range(1000)
    ]
    assert np.mean([low < 0 < high for _, low, high in map(intervals.over_grid, grids)]) > 0.92
    if max(spreads) == 3:  # Cells taken as independent would not.
        assert (
            np.mean(scipy.stats.ttest_1samp(np.reshape(grids, (-1, 20)), 0, axis=1).pvalue > 0.05)
            < 0.75
        )


def test_where_only_data_sets_differ_it_is_students_interval_over_their_means():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(4, 5))
    grid = 3 * rng.normal(size=5) + noise - noise.mean(1, keepdims=True)
    expected = scipy.stats.ttest_1samp(grid.mean(0), 0).confidence_interval()
    assert intervals.over_grid(grid)[1:] == pytest.approx(tuple(expected))


def test_a_lead_in_one_data_set_says_nothing_of_the_next():
    def lead(where):
        rows = [(model, data, "A", 0.3 * (data in where)) for model in "abcd" for data in "vwxyz"]
        table = pd.DataFrame(rows, columns=["model", "data", "method", "lead"])
        return pb.mean_over_cells(table, column="lead").loc["A"]

    assert lead("v")["low"] < 0 < lead("vwxyz")["low"]


def test_the_bootstrap_agrees_with_scipys():
    values = np.random.default_rng(0).exponential(size=400)
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", random_state=0)
    # Two Monte Carlo estimates of the ends of an interval that is 0.2 wide.
    assert intervals.mean(values) == pytest.approx(
        (values.mean(), *expected.confidence_interval), abs=0.01
    )


def test_the_signed_accuracy_cannot_peek_at_test_labels(cell):
    betrayed = cell(signal=3)
    betrayed = replace(betrayed, y=betrayed.y ^ ~betrayed.train)
    row = pb.compare_cells(betrayed, ["PCA"]).iloc[0]
    assert (row["accuracy"], row["signed accuracy"]) == (1, 0)


@pytest.mark.parametrize("seed", range(10))
def test_an_estimate_lies_inside_its_interval_even_at_chance(cell, seed):
    row = pb.compare_cells(cell(signal=0, seed=seed), ["Random"], epochs=1, seed=seed).iloc[0]
    assert row["low"] + 0.01 < row["accuracy"] < row["high"] - 0.01
    folded = intervals.bootstrap(
        lambda x: abs(x.mean()), np.array([-1.0, 1.0] * 5000) * np.arange(10000) % 7 - 3
    )
    assert folded.low <= folded.value <= folded.high


@pytest.mark.parametrize("signal", [0.3, 5])
def test_a_cells_interval_is_wilsons(cell, signal):
    table = pb.compare_cells(cell(signal=signal), ["PCA"], arrays=True)
    row = table.iloc[0]
    expected = scipy.stats.binomtest(round(80 * row["accuracy"]), 80).proportion_ci(method="wilson")
    assert (row["low"], row["high"]) == pytest.approx(tuple(expected))
    assert pb.mean_over_cells(table, over="rows")["low"].item() < row["accuracy"]


def test_few_cells_get_a_note_and_no_accuracy_beyond_one(caplog):
    accuracies = {"a": [0.95, 1, 0.9], "b": [0.6, 0.7, 0.5]}
    rows = [
        (model, data, "A", accuracies[model][data]) for model in accuracies for data in range(3)
    ]
    table = pd.DataFrame(rows, columns=["model", "data", "method", "accuracy"])
    assert intervals.over_grid(np.array([*accuracies.values()])).high > 1
    mean = pb.mean_over_cells(table).loc["A"]
    assert 0 <= mean["low"] < mean["accuracy"] < mean["high"] == 1
    assert "Two models are too few" in caplog.text


def test_a_cell_cannot_change_under_its_scores(planted):
    X, y = planted(200, templates=1)
    made = Cell("m", "", "d", X, y, np.arange(200) < 120)
    X[:] = 0
    assert made.X.any()
    for one in (made, copy.deepcopy(made)):
        for name in ("X", "y", "train", "held_out", "displacements"):
            with pytest.raises(ValueError, match="read-only"):
                getattr(one, name)[0] = 0
