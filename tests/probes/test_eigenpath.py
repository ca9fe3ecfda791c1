"""The iterative eigensolvers, against NumPy's full decomposition."""

import numpy as np
import pytest
import scipy.linalg

from probebook.probes import vinc
from probebook.probes.eigenpath import EigenPath
from probebook.probes.exact import ExactMD

LAMBDAS = [0.95, 0.0, 0.3, 0.31, 0.7, 0.999, 0.9, 1.0, 0.5]


def rows(seed, n, d=120):
    """Columns of very different scales, in a random orientation."""
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.normal(size=(d, d))).Q
    return rng.normal(size=(n, d)) / np.arange(1, d + 1) ** rng.uniform(0.3, 1.2) @ turn


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n", [70, 150, 900])
def test_every_lambda_in_any_order_has_numpys_solution(seed, n):
    u, v = rows(seed, n), rows(seed + 9, n)
    D, M, exact = u.T @ u / n, v.T @ v / n, ExactMD(u, v)
    for lam in LAMBDAS:
        matrix = (lam - 1) * D + lam * M
        direction, loss = exact.solve(lam)
        values = np.linalg.eigvalsh(matrix)
        assert loss == pytest.approx(values[0], abs=1e-10)
        np.testing.assert_allclose(matrix @ direction, loss * direction, atol=1e-7)
        np.testing.assert_allclose(exact.spectrum(lam, 3), values[:3], atol=1e-10)
    ratio = scipy.linalg.eigvalsh(D, M + np.trace(M) / len(M) * np.eye(len(M)))[-1]
    assert exact.auto_lambda() == pytest.approx(ratio / (1 + ratio), abs=1e-8)


@pytest.mark.parametrize(("lams", "sign"), [(np.linspace(0.9, 0, 9), -1), ([1, 0.99999], 1)])
def test_a_path_needs_no_full_decomposition(monkeypatch, lams, sign):
    u, v = rows(0, 900), rows(1, 900)
    monkeypatch.delattr(EigenPath, "_dense")
    path = EigenPath(u.T @ u, v.T @ v, 1e-9)
    assert all(sign * path.lowest(lam)[0] > 0 for lam in lams)


@pytest.mark.parametrize("lam", [0.3334, 0.34, 0.6])
def test_the_last_solution_is_given_up_when_another_overtakes_it(lam):
    """The axes are eigenvectors at every λ, and the second passes the first at λ = ⅓."""
    D, M = np.diag([3, 2.5, *np.linspace(1, 0, 118)]), np.diag([1, 0, *np.ones(118)])
    path = EigenPath(D, M, 1e-9)
    assert abs(path.lowest(0.33)[1][0]) == pytest.approx(1)
    assert abs(path.lowest(lam)[1][1]) == pytest.approx(1)


@pytest.mark.parametrize("templates", [1, 3])
def test_vinc_by_lanczos_is_vinc_by_decomposition(templates, monkeypatch):
    halves = rows(0, 400 * templates).reshape(200, templates, 2, -1)
    quick = vinc.solve(halves, 0.2, 0.5)
    monkeypatch.setattr(vinc, "SMALL", np.inf)
    for ours, full in zip(quick, vinc.solve(halves, 0.2, 0.5), strict=True):
        np.testing.assert_allclose(ours, full, atol=1e-8)


def test_a_positive_minimum_stays_in_the_span_of_rows_that_fill_few_dimensions():
    basis = np.linalg.qr(rows(0, 150, 150)).Q[:110]
    u, v = rows(1, 400, 110), rows(2, 400, 110)
    direction, loss = ExactMD(u @ basis, v @ basis).solve(1.0)
    assert loss == pytest.approx(np.linalg.eigvalsh(v.T @ v / 400)[0])
    assert np.linalg.norm(basis @ direction) == pytest.approx(1)
