"""Several seeds, the fitted probes, and intervals over test rows and seeds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import probebook as pb


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)


@pytest.fixture
def cells(planted):
    train = np.arange(200) < 100
    return [
        pb.Cell("m", "", data, *planted(200, templates=1, signal=0.5, seed=seed), train)
        for seed, data in enumerate("ab")
    ]


def test_several_seeds_give_the_rows_of_one_call_for_each(cells, caplog):
    methods = {"CCS": pb.CCS(restarts=1), "Random": "Random"}
    table = pb.compare_cells(cells, methods, seed=range(4, 6), epochs=5)
    assert list(table["seed"]) == [4, 5] * 4
    for seed, rows in table.groupby("seed"):
        alone = pb.compare_cells(cells, methods, seed=seed, epochs=5)
        pd.testing.assert_frame_equal(rows.drop(columns="seed").reset_index(drop=True), alone)
    pb.mean_over_cells(table)
    assert "several rows" not in caplog.text


@pytest.mark.parametrize("seed", [[], [1, 1], [0, -1], "01"])
def test_bad_seeds_are_refused(cells, seed):
    with pytest.raises(pb.ProbebookError, match="seed must"):
        pb.compare_cells(cells, ["PCA"], seed=seed)


def test_the_probe_is_the_one_that_a_plain_fit_gives_also_from_the_cache(cells):
    cell = cells[0]
    methods = {"CCS": pb.CCS(), "MD": pb.MD("auto"), "Mean": pb.MassMean(), "PCA": "PCA"}
    for _ in range(2):
        table = pb.compare_cells(cell, methods, seed=[3], epochs=20, arrays=True)
        ccs, md, mass_mean, by_name = table["probe"]
        plain = pb.CCS(epochs=20, random_state=3).fit(cell.X_train, cell.y_train)
        assert ccs.get_params() == plain.get_params()
        np.testing.assert_array_equal(ccs.predict_proba(cell.X), plain.predict_proba(cell.X))
        assert md.lam_ == pb.MD("auto").fit(cell.X_train).lam_
        assert mass_mean.score(cell.X_test, cell.y_test) == table["signed accuracy"][2]
        assert by_name is None


def test_any_estimator_comes_back_with_the_sign_of_its_answers(cells):
    y = cells[0].y.copy()
    y[:50] = -1  # So a label-free probe is fitted without labels, and turned round afterwards.
    cell = replace(cells[0], y=y)
    methods = {
        "Random": pb.RandomProbe(),
        "Steps": make_pipeline(pb.RandomProbe()),
        "Logistic": make_pipeline(pb.Displacements(), LogisticRegression()),
    }
    for row in pb.compare_cells(cell, methods, seed=range(6), arrays=True).itertuples():
        np.testing.assert_array_equal(row.probe.predict(cell.X[:, 0]), row.answers[0, :, 0])


def test_draws_equal_a_plain_bootstrap_of_seeds_and_rows():
    right = np.random.default_rng(0).random((3, 2, 40)) < 0.7
    both = zip(pb.intervals.resamples(3, "s"), pb.intervals.resamples(40, "r"), strict=True)
    plain = [right[seeds][..., rows].mean((0, 2)) for seeds, rows in both]
    draws = pb.intervals.over_seeds(pb.intervals.resample(right, name="r"), name="s")
    np.testing.assert_allclose(draws, np.transpose(plain))


def test_the_interval_over_rows_agrees_with_an_independent_bootstrap(cells):
    methods = {"Random": pb.RandomProbe(), "PCA": "PCA"}
    table = pb.compare_cells(cells, methods, seed=range(3), arrays=True)
    rng, leads = np.random.default_rng(0), []
    for cell in cells:
        answers = np.vstack(list(table[table["data"] == cell.data]["answers"]))[:, cell.test, 0]
        right = answers == cell.y_test
        right ^= right.mean(1, keepdims=True) < 0.5
        lead = right[3:].astype(float) - right[:3]
        seeds, rows = rng.integers(3, size=(4000, 3, 1)), rng.integers(100, size=(4000, 1, 100))
        leads.append([lead.mean(), *lead[seeds, rows].mean((1, 2))])
    value, *draws = np.mean(leads, axis=0)

    means = pb.mean_over_cells(table, against="Random", over="rows")
    assert means.loc["PCA", "lead"] == pytest.approx(value)
    expected = np.quantile(draws, [0.025, 0.975])
    assert list(means.loc["PCA", ["low", "high"]]) == pytest.approx(expected, abs=0.01)
    assert list(means.loc["Random", ["lead", "low", "high"]]) == [0, 0, 0]
    with pytest.raises(pb.ProbebookError, match="arrays=True"):
        pb.mean_over_cells(table.drop(columns="resamples"), over="rows")
