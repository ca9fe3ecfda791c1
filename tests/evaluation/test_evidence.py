"""Intervals over cells, and when there is no verdict."""

import dataclasses

import numpy as np
import pytest
import scipy.stats

from probebook.evaluation import intervals, scoring
from probebook.evaluation.cells import Cell, with_distinct_titles
from probebook.evaluation.claims import Claim, claims_frame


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


def test_a_lead_in_one_data_set_says_nothing_of_the_next(cell):
    cells = [cell(model, data) for model in "abcd" for data in "vwxyz"]
    one, every = (
        Claim.over_cells("", "", "", "above", 0, cells, [0.3 * (c.data in which) for c in cells])
        for which in ("v", "vwxyz")
    )
    assert (one.verdict, one.cells_met, every.verdict, every.cells_met) == (
        "inconclusive",
        (4, 20),
        "holds",
        (20, 20),
    )
    assert scoring.share_of_cells(cells, [True] * 20).low == pytest.approx(
        20 / (20 + 1.96**2), abs=1e-4
    )


@pytest.mark.parametrize("seed", range(10))
def test_an_estimate_lies_inside_its_interval_even_at_chance(cell, seed):
    noise, directions = cell(signal=0, seed=seed), np.random.default_rng(seed).normal(size=(10, 12))
    value, low, high = intervals.Estimate.from_resamples(
        scoring.resampled_sign_free_accuracy(noise, directions)
    )
    assert low + 0.01 < value < high - 0.01
    folded = intervals.bootstrap(
        lambda x: abs(x.mean()), np.array([-1.0, 1.0] * 5000) * np.arange(10000) % 7 - 3
    )
    assert folded.low <= folded.value <= folded.high


def test_each_reason_for_no_verdict(cell):
    def why_no_verdict(*cells):
        return scoring.why_no_verdict(cells, [scoring.mass_mean(c) for c in cells])

    clear = [cell(data=data) for data in "abcd"]
    assert why_no_verdict(*clear) == ""
    assert "this run has 3" in why_no_verdict(*clear[:3])
    assert "at chance" in why_no_verdict(*(cell(data=str(k), signal=0, seed=k) for k in range(4)))
    assert "one class" in why_no_verdict(
        *clear, dataclasses.replace(clear[0], y=clear[0].y | ~clear[0].train)
    )
    sure = Claim("", "", "", "above", 0, intervals.Estimate(2, 1, 3), why_no_verdict="of this")
    assert claims_frame([sure]).loc[0, ["verdict", "doubt"]].tolist() == ["cannot tell", "of this"]


def test_always_giving_the_common_answer_is_chance(cell):
    noise = cell(signal=0)
    y = (np.arange(200) % 10 > 0).astype(int)
    X = noise.X + np.where(noise.train, 0, 50)[:, None, None, None] * np.array([[-1], [1]])
    lopsided = dataclasses.replace(noise, X=X, y=y)
    for direction in (np.ones((1, 12)), -np.ones((1, 12))):
        assert "at chance" in scoring.why_no_verdict([lopsided], [direction], fewest=1)


@pytest.mark.parametrize(("signal", "reason"), [(0, "at chance"), (2, "")])
def test_without_labels_the_halves_must_oppose(cell, signal, reason):
    told = cell(signal=signal)
    blind = dataclasses.replace(told, y=0 * told.y - 1)
    found = scoring.why_no_verdict([blind], [scoring.mass_mean(told)], fewest=1)
    assert (reason in found, bool(found)) == (True, bool(reason))


def test_models_and_files_of_one_name_are_told_apart(cell):
    names = [(m, d) for m in ("alice/gpt2", "bob/gpt2", "eve/bert") for d in ("a/x.csv", "b/x.csv")]
    cells = with_distinct_titles(
        [cell(model.partition("/")[2], "x.csv") for model, _ in names], names
    )
    assert [c.title for c in cells[1::2]] == [
        f"{m} on b/x.csv" for m in ("alice/gpt2", "bob/gpt2", "bert")
    ]
