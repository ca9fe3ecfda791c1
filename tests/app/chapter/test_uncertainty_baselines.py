import numpy as np
import pytest
import scipy.linalg
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestNeighbors

from probebook.errors import ProbebookError
from probebook_app.chapter import uncertainty_baselines
from probebook_app.chapter.logistic import PENALTIES, logistic_logits, tuned_penalty


def problem(n, d, scale=1):
    rng = np.random.default_rng(0)
    return scale * rng.normal(size=(n, d)) + 1, np.arange(n) % 2, scale * rng.normal(size=(7, d))


@pytest.mark.parametrize(("n", "d", "scale"), [(2, 9, 1), (12, 30, 20), (80, 5, 1), (40, 30, 20)])
def test_a_batch_of_logistic_regressions_is_scikit_learns(n, d, scale):
    A, y, Q = problem(n, d, scale)
    counts = np.random.default_rng(1).integers(0, 3, (3, n)) + (np.arange(n) < 2)
    for got, count in zip(logistic_logits(A, y, Q, counts), counts, strict=True):
        judge = LogisticRegression(solver="newton-cholesky", tol=1e-12)
        expected = judge.fit(A.repeat(count, 0), y.repeat(count)).decision_function(Q)
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_the_ensemble_varies_only_where_the_bootstrap_can():
    rng = np.random.RandomState(0)
    A, y, Q = problem(2, 4)
    two = uncertainty_baselines.lpe(A, y, Q, rng)
    expected = LogisticRegression(tol=1e-10).fit(A, y).predict_proba(Q)[:, 1]
    np.testing.assert_allclose(two.judged_probability, expected, atol=1e-5)
    assert (
        uncertainty_baselines.lpe(*problem(10, 4), rng).episteme.max() < two.episteme.min() < np.inf
    )


@pytest.mark.parametrize(("n", "d"), [(6, 9), (80, 5)])
def test_mahalanobis_is_scikit_learns_shrunk_distance_to_the_nearer_class(n, d):
    A, y, Q = problem(n, d)
    means = [A[y == k].mean(0) for k in (0, 1)]
    judge = LedoitWolf().fit(np.vstack([A[y == k] - means[k] for k in (0, 1)]))
    expected = -np.min([judge.mahalanobis(Q - mean) for mean in means], axis=0)
    np.testing.assert_allclose(uncertainty_baselines.mahalanobis(A, y, Q), expected)


def test_mahalanobis_notices_a_step_out_of_the_observations_span():
    A, y, _ = problem(6, 9)
    away = scipy.linalg.null_space(A)[:, 0]
    near, far = uncertainty_baselines.mahalanobis(A, y, np.array([A[0], A[0] + 10 * away]))
    assert far < near - 10


@pytest.mark.parametrize("y", [[0, 1], [1, 1, 1, 1]])
def test_mahalanobis_refuses_observations_without_a_spread_or_a_second_class(y):
    A, _, Q = problem(len(y), 5)
    with pytest.raises(ProbebookError, match="at least three observations, of both classes"):
        uncertainty_baselines.mahalanobis(A, np.array(y), Q)


def test_the_nearest_cosine_is_scikit_learns():
    A, _, Q = problem(5, 3)
    A[0] = Q[0] = 0
    np.testing.assert_allclose(
        uncertainty_baselines.nearest_cosine(A, Q), cosine_similarity(Q, A).max(1)
    )


@pytest.mark.parametrize("signal", [0.3, 1.0])
def test_the_tuned_penalty_is_the_one_that_scikit_learns_search_chooses(signal):
    A, y, _ = problem(24, 30, scale=2)
    A += signal * y[:, None]
    judge = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    search = GridSearchCV(judge, {"C": PENALTIES}, cv=4, scoring="neg_log_loss").fit(A, y)
    assert tuned_penalty(A, y) == search.best_params_["C"]


def test_the_ensemble_tells_members_that_doubt_from_members_that_differ():
    said = uncertainty_baselines.Ensemble(np.array([[0.0, -30.0], [0.0, 30.0]]))
    assert said.judged_probability == pytest.approx([0.5, 0.5])
    assert said.alea == pytest.approx([np.log(2), 0], abs=1e-9)
    assert said.latent_variance == pytest.approx([0, 900])


def test_several_neighbours_are_scikit_learns():
    A, _, Q = problem(9, 4)
    distances, _ = NearestNeighbors(n_neighbors=3, metric="cosine").fit(A).kneighbors(Q)
    np.testing.assert_allclose(uncertainty_baselines.nearest_cosine(A, Q, 3), 1 - distances.mean(1))
