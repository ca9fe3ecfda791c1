import numpy as np
import pytest

import probebook as pb


@pytest.mark.parametrize(("n", "d"), [(120, 12), (20, 150)])
def test_with_one_template_it_is_md_at_one_half(planted, n, d):
    X, _ = planted(n, d)
    assert abs(pb.VINC().fit(X).direction_ @ pb.MD(0.5).fit(X).direction_) == pytest.approx(1)


@pytest.mark.parametrize(("a", "b"), [(0, 0.5), (0.7, 0.2)])
def test_it_is_the_top_eigenvector_of_the_three_covariances(planted, a, b):
    X, _ = planted(templates=3, signal=0.5)
    phi, d = (X - X.mean(0)) / X.std(0), X.shape[-1]
    joint = np.cov(phi.mean(1).reshape(len(X), -1).T, bias=True)
    variance, negation = (joint[:d, :d] + joint[d:, d:]) / 2, (joint[:d, d:] + joint[d:, :d]) / 2
    within = np.mean([np.cov(pair[:, side].T, bias=True) for pair in phi for side in (0, 1)], 0)
    top = np.linalg.eigh(a * variance - (1 - b) * within - b * negation).eigenvectors[:, -1]
    assert abs(pb.VINC(variance=a, negation=b).fit(X).direction_ @ top) == pytest.approx(1)


def test_it_ignores_a_contrast_that_the_templates_do_not_share(planted):
    X, y = planted(300, templates=4, signal=1)
    rng = np.random.default_rng(1)
    X = X + rng.normal(size=(300, 4, 1, 1)) * np.outer([-4, 4], rng.normal(size=12))
    assert pb.MD(0.5).fit(X, y).score(X, y) < 0.75 < 0.9 < pb.VINC().fit(X, y).score(X, y)
