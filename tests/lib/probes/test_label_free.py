"""The automatic λ and cluster normalisation."""

import numpy as np
import pytest
import scipy.linalg
from sklearn.pipeline import make_pipeline

import probebook as pb


def moments(X):
    phi = (X - X.mean(0)) / X.std(0)
    u, v = phi[:, 1] - phi[:, 0], phi[:, 1] + phi[:, 0]
    return u.T @ u / len(X), v.T @ v / len(X)


@pytest.mark.parametrize(("n", "d"), [(120, 12), (60, 110), (20, 150)])
def test_auto_solves_the_shrunk_generalised_eigenproblem_and_reads_no_label(planted, n, d):
    X, y = planted(n, d, signal=0.6)
    D, M = moments(X)
    top = scipy.linalg.eigh(D, M + np.trace(M) / d * np.eye(d))[1][:, -1]
    blind, told = pb.MD("auto").fit(X), pb.MD("auto").fit(X, y)
    assert abs(blind.direction_ @ top) == pytest.approx(np.linalg.norm(top))
    assert 0 < blind.lam_ == told.lam_ < 1
    assert abs(pb.MD(blind.lam_).fit(X).direction_ @ told.direction_) == pytest.approx(1)


@pytest.mark.parametrize(("n", "d"), [(200, 120), (80, 120), (30, 200)])
@pytest.mark.parametrize("signal", [0, 1])
@pytest.mark.parametrize("lam", [0, 0.5, 0.6, 0.95])
def test_exact_md_finds_the_lowest_eigenvector_at_every_shape(planted, n, d, signal, lam):
    X, _ = planted(n, d, signal=signal)
    D, M = moments(X)
    lowest = np.linalg.eigh((lam - 1) * D + lam * M).eigenvectors[:, 0]
    assert abs(pb.MD(lam).fit(X).direction_ @ lowest) == pytest.approx(1, abs=1e-8)


def test_cluster_normalisation_removes_a_planted_distractor(planted):
    X, y = planted(300, 30, signal=1)
    rng = np.random.default_rng(1)
    word = rng.choice([-1, 1], (300, 1, 1))
    X = X + word * (9 * rng.normal(size=30) + np.outer([-9, 9], rng.normal(size=30)))
    plain, cured = (
        pb.DisplacementPCA(),
        make_pipeline(pb.ClusterNormalisation(), pb.DisplacementPCA()),
    )
    assert plain.fit(X[:200], y[:200]).score(X[200:], y[200:]) < 0.65
    assert cured.fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.9
    np.testing.assert_array_equal(
        cured[0].transform(X[250:251]), cured[0].transform(X[200:])[50:51]
    )
