"""The chapter on negations, on states with a planted general and polar direction."""

import dataclasses
import zlib

import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import roc_auc_score
from tests.chapters.marks import Marks, Squares

import probebook as pb

GENERAL, POLAR = np.linalg.qr(np.random.default_rng(0).normal(size=(16, 2)))[0].T


def only_noise(cell):
    rng = np.random.default_rng(zlib.crc32(cell.data.encode()))
    return dataclasses.replace(cell, X=rng.normal(size=(len(cell.y), 1, 2, 16)))


def polar_wins(cell):
    """The polar direction is twice the general one, and each topic and form has a large offset."""
    offsets = 10 * np.random.default_rng(zlib.adler32(cell.data.encode())).normal(size=(2, 16))
    signs = 2 * cell.y[:, None, None, None] - 1
    halves = np.stack([6 * POLAR - 3 * GENERAL, 6 * POLAR + 3 * GENERAL])
    return dataclasses.replace(cell, X=only_noise(cell).X + signs * halves + offsets)


def run_on(chapter, states):
    """`pb.load_cells` reads the larger recordings' states itself, so they are replaced after it."""
    cells = [states(cell) for cell in pb.load_cells("SmolLM2-1.7B-Instruct")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pb, "load_cells", lambda *_, **__: cells)
        return chapter("negation", states)


@pytest.fixture(scope="module")
def planted_run(chapter):
    return run_on(chapter, polar_wins)


@pytest.fixture(scope="module")
def noise_run(chapter):
    return run_on(chapter, only_noise)


def stated(run, name):
    return run.shown[f"finding-{name}"][0].set_index("quantity")


def test_a_planted_polar_direction_reverses_the_negations(planted_run):
    found = stated(planted_run, "negation")["value"]
    assert found["statements"] > 0.99
    assert found["negations"] < 0.01
    assert stated(planted_run, "negation-new-topic").loc["mass_mean", "low"] > 0.95


def test_offsets_between_topics_mislead_md_until_they_are_centred(planted_run):
    found = stated(planted_run, "negation-pooled")["value"]
    assert found["md_uncentred"] < 0.7
    assert found["md"] > 0.95


def test_the_plane_puts_each_kind_of_sentence_in_its_corner(planted_run):
    corners = planted_run.points.groupby(["form", "true"])[["general", "polar"]].mean()
    expected = np.array([[-3, 6], [3, -6], [-3, -6], [3, 6]]) / (2 * np.hypot(3, 6))
    np.testing.assert_allclose(corners, expected, atol=0.05)


def test_the_ratio_of_lengths_is_the_planted_one(planted_run):
    np.testing.assert_allclose(planted_run.foretold["length of p over g"], 2, atol=0.2)


def test_the_dashed_line_is_the_boundary_of_the_probe_of_statements(noise_run):
    points, figure = noise_run.shown["negation-plane"]
    cell = noise_run.topics["Spanish"]
    probe = pb.MassMean().fit(cell.X_train[:, 0, 1], cell.y_train)
    some = points[points["form"] == "statements"]
    above = some["polar"] > figure.axes[0].lines[-1].get_slope() * some["general"]
    assert above.tolist() == probe.predict(cell.X_test[:, 0, 1]).astype(bool).tolist()


def test_noise_shows_no_truth_in_the_plane_or_in_the_findings(noise_run):
    points = noise_run.points
    assert roc_auc_score(points["true"], points["general"]) == pytest.approx(0.5, abs=0.15)
    for name in ("negation", "negation-new-topic", "negation-pooled"):
        assert (stated(noise_run, name)["low"].dropna() < 0.5).all()


def test_the_aurocs_are_scikit_learns(noise_run):
    for row in noise_run.shown["negation-transfer"][0].itertuples():
        source, target = noise_run.topics[row.source], noise_run.topics[row.target]
        probe = pb.MassMean().fit(source.X_train[:, 0, 1], source.y_train)
        negations, statements = (probe.decision_function(target.X_test[:, 0, k]) for k in (0, 1))
        assert row.statements == pytest.approx(roc_auc_score(target.y_test, statements))
        assert row.negations == pytest.approx(roc_auc_score(1 - target.y_test, negations))


def test_ccs_averages_three_seeds_and_its_interval_includes_them(noise_run):
    runs = noise_run.runs.query("method == 'CCS' and source != target")
    means = runs.groupby(["target", "run"])[["statements", "negations"]].mean()
    grid = means.min(axis=1).unstack("run")
    assert grid.shape == (6, 3)
    assert grid.mean().nunique() == 3
    ccs = stated(noise_run, "negation-new-topic").loc["ccs", "value"]
    assert ccs == pytest.approx(grid.to_numpy().mean())
    # Where the topics agree, the seeds alone give Student's interval.
    seeds = np.linspace(0.5, 0.7, 6)
    expected = scipy.stats.t.interval(0.95, 5, seeds.mean(), scipy.stats.sem(seeds))
    assert noise_run.over_topics(np.tile(seeds, (6, 1)))[1:] == pytest.approx(expected)


def test_the_figures_draw_their_frames(noise_run):
    def kind(row):
        return f"{('false', 'true')[row['true']]} {row['form'][:-1]}"

    shown = noise_run.shown
    Marks("general", "polar", ("general", "polar"), series=kind).check(*shown["negation-plane"])
    for k, form in enumerate(["statements", "negations"]):
        Squares("target", "source", form, k).check(*shown["negation-transfer"])
    squares = Squares("target", "method", "AUROC", lambda row: f"trained on {row['trained on']}")
    squares.check(*shown["negation-methods"])
