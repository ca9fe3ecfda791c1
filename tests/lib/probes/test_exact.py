"""The exact solver, against NumPy's full decomposition."""

import numpy as np
import pytest
import scipy.linalg

import probebook as pb
from probebook.probes import losses
from probebook.probes.exact import ExactMD

LAMBDAS = [0.95, 0.0, 0.3, 0.31, 0.7, 0.999, 0.9, 1.0, 0.5]


def rows(seed, n, d=120):
    """Columns of very different scales, in a random orientation."""
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.normal(size=(d, d))).Q
    return rng.normal(size=(n, d)) / np.arange(1, d + 1) ** rng.uniform(0.3, 1.2) @ turn


@pytest.mark.parametrize("seed", range(2))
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
    ratio = scipy.linalg.eigvalsh(D, M + np.trace(M) / len(M) * np.eye(len(M)))[-1]
    assert exact.auto_lambda() == pytest.approx(ratio / (1 + ratio), abs=1e-8)


def test_a_positive_minimum_stays_in_the_span_of_rows_that_fill_few_dimensions():
    basis = np.linalg.qr(rows(0, 150, 150)).Q[:110]
    u, v = rows(1, 400, 110), rows(2, 400, 110)
    direction, loss = ExactMD(u @ basis, v @ basis).solve(1.0)
    assert loss == pytest.approx(np.linalg.eigvalsh(v.T @ v / 400)[0])
    assert np.linalg.norm(basis @ direction) == pytest.approx(1)


def test_an_edit_to_the_md_loss_changes_the_exact_solution_but_not_pca(planted, monkeypatch):
    X, _ = planted()
    at_half, at_one = pb.MD(0.5).fit(X).direction_, pb.MD(1.0).fit(X).direction_
    component = pb.DisplacementPCA().fit(X).direction_
    assert abs(at_half @ at_one) < 0.99
    monkeypatch.setattr(losses, "md", lambda sigma_d2, sigma_m2, lam: sigma_m2)
    np.testing.assert_allclose(pb.MD(0.5).fit(X).direction_, at_one)
    np.testing.assert_array_equal(pb.DisplacementPCA().fit(X).direction_, component)


def test_an_md_loss_that_is_no_eigenproblem_is_left_to_gradient_descent(planted, monkeypatch):
    X, y = planted()
    monkeypatch.setattr(losses, "md", lambda sigma_d2, sigma_m2, lam: sigma_m2 - sigma_d2**2)
    with pytest.raises(ValueError, match=r'not linear.*solver="gradient"'):
        pb.MD().fit(X)
    assert pb.MD(solver="gradient", epochs=100, random_state=0).fit(X, y).score(X, y) > 0.9
