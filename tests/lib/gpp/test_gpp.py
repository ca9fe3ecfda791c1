"""GPP against its authors' implementation, the formulas written out, and adaptive integration.

gpp-values.json holds posteriors from github.com/google-research/gpax, computed in float64.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
import torch
from scipy.special import expit, log_expit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import probebook as pb
from probebook.gpp import estimator, prior
from probebook.gpp.posterior import Measures, Rows, features

CASES = json.loads(Path(__file__).with_name("gpp-values.json").read_text())
SHAPES = [(0, 5), (1, 5), (4, 9), (6, 5), (7, 5), (60, 5)]


def problem(n, d, seed=0):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(n, d))
    return A, (A[:, 0] + 0.5 * rng.normal(size=n) > 0).astype(int), rng.normal(size=(6, d))


def dense(A, y, Q, eps=(0.1, 0.1), s=5.0):
    """The slides' appendix, with explicit inverses: the latent mean and covariance."""
    mean, covariance = 0, 0
    for sign, label, e in ((1, 1, eps[0]), (-1, 0, eps[1])):
        v = np.log(1 / e + 1)

        def k(a, b, v=v):
            return v * (a @ b.T + 1) / np.sqrt(np.outer((a**2).sum(1) + 1, (b**2).sum(1) + 1))

        noise = np.log(1 / (e + s * (y == label)) + 1)
        target, mu = np.log(e + s * (y == label)) - noise / 2, np.log(e) - v / 2
        inverse = np.linalg.inv(k(A, A) + np.diag(noise))
        mean = mean + sign * (mu + k(Q, A) @ inverse @ (target - mu))
        covariance = covariance + k(Q, Q) - k(Q, A) @ inverse @ k(A, Q)
    return mean, covariance


def expectation(function, mean, variance):
    sd = np.sqrt(variance)
    return scipy.integrate.quad(
        lambda z: function(mean + sd * z) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi),
        -10, 10, points=[0, np.clip(-mean / sd, -9, 9)], epsabs=1e-10, limit=200,
    )[0]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_matches_the_authors_implementation(case):
    gpp = pb.GPP(eps=case["eps"], strength=case["strength"]).fit(case["observed"], case["labels"])
    for name, values in gpp.measures(case["queries"])._asdict().items():
        np.testing.assert_allclose(values, case[name], atol=1e-6, rtol=0)


@pytest.mark.parametrize(("n", "d"), SHAPES)
@pytest.mark.parametrize("eps", [(0.1, 0.1), (0.02, 3.0)])
def test_both_forms_match_the_formulas(n, d, eps):
    A, y, Q = problem(n, d)
    gpp, (mean, covariance) = pb.GPP(eps, 7.0).fit(A, y), dense(A, y, Q, eps, 7.0)
    np.testing.assert_allclose(gpp.measures(Q).latent_mean, mean, atol=1e-9)
    np.testing.assert_allclose(gpp.measures(Q).latent_variance, np.diag(covariance), atol=1e-9)
    np.testing.assert_allclose(gpp.latent_covariance(Q), covariance, atol=1e-9)


@pytest.mark.parametrize("eps", [1e-6, 1e-3, 0.1, 10])
@pytest.mark.parametrize("strength", [0.01, 5, 1000])
@pytest.mark.parametrize(("n", "d"), [(0, 5), (3, 9), (300, 5)])
def test_the_measures_match_adaptive_integration(eps, strength, n, d):
    A, y, Q = problem(n, d)
    got = pb.GPP(eps, strength).fit(A, y).measures(np.vstack([Q[:2], A[:1]]))
    for judged, alea, episteme, m, v in zip(*got, strict=True):
        entropy = expectation(lambda f: -expit(f) * log_expit(f) - expit(-f) * log_expit(-f), m, v)
        softplus = expectation(lambda f: np.logaddexp(0, f), m, v)
        expected = (
            expectation(expit, m, v),
            entropy,
            2 * softplus - m - np.log(2 * np.pi * np.e * v) / 2,
        )
        assert (judged, alea, episteme) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("n", "d"), SHAPES)
def test_samples_have_the_posteriors_moments(n, d):
    A, y, Q = problem(n, d)
    draws = pb.GPP().fit(A, y).sample(Q, 40_000, random_state=0)
    logits, (mean, covariance) = np.log(draws / (1 - draws)), dense(A, y, Q)
    scale = covariance.max()  # 0.03 is four standard errors of a covariance at this many draws.
    np.testing.assert_allclose(logits.mean(0), mean, atol=0.03 * np.sqrt(scale))
    np.testing.assert_allclose(np.cov(logits.T), covariance, atol=0.03 * scale)


@pytest.mark.parametrize("learn_prior", [None, "asymmetric"])
def test_partial_fit_equals_fit_across_the_change_of_form(learn_prior, monkeypatch):
    A, y, Q = problem(30, 8)
    whole = [
        pb.GPP(learn_prior=learn_prior).fit(A[:n], y[:n]).measures(Q) for n in (0, 3, 9, 10, 30)
    ]
    monkeypatch.setattr(estimator, "_CHUNK", 4)
    gpp = pb.GPP(learn_prior=learn_prior)
    for start, end, expected in zip((0, 0, 3, 9, 10), (0, 3, 9, 10, 30), whole, strict=True):
        got = gpp.partial_fit(A[start:end], y[start:end], classes=[0, 1]).measures(Q)
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_what_is_kept_does_not_grow_with_the_observations():
    few, many = (len(pickle.dumps(pb.GPP().fit(*problem(n, 20)[:2]))) for n in (50, 5000))
    assert many < 1.01 * few


@pytest.mark.parametrize("d", [2, 200])
def test_contradiction_is_fuzzy_but_known_and_agreement_is_neither_fuzzy_nor_unknown(d):
    a = np.ones((1, d))
    unseen, split, agreed = (
        Measures(*np.ravel(pb.GPP().fit(a.repeat(len(y), 0), y).measures(a)))
        for y in ([], [0, 1] * 20, [1] * 40)
    )
    assert split.judged_probability == pytest.approx(0.5)
    assert agreed.judged_probability > 0.98
    assert agreed.alea < unseen.alea < split.alea
    assert unseen.episteme < min(split.episteme, agreed.episteme)


def test_is_a_scikit_learn_classifier_that_takes_tensors():
    A, y, Q = problem(80, 4)
    assert cross_val_score(pb.GPP(), A, y, cv=3, scoring="roc_auc").min() > 0.8
    gpp = pickle.loads(pickle.dumps(clone(pb.GPP(eps=(0.1, 0.2))).fit(torch.tensor(A), y)))
    np.testing.assert_array_equal(gpp.predict(Q), gpp.predict_proba(torch.tensor(Q)).argmax(1))
    assert gpp.predict_proba(Q[:0]).shape == (0, 2)


@pytest.mark.parametrize(("n", "d"), [(5, 9), (25, 3)])
def test_leave_one_out_equals_refitting(n, d):
    A, y, _ = problem(n, d)
    rows = Rows(features(torch.tensor(A)), torch.tensor(y == 1))
    setting = torch.tensor([0.05, 0.4, 3.0], dtype=torch.float64)
    closed = prior.leave_one_out(rows, rows if n < d else rows.sums(), setting).exp()
    for k in range(n):
        rest = pb.GPP((0.05, 0.4), 3.0).fit(np.delete(A, k, 0), np.delete(y, k))
        assert closed[k] == pytest.approx(rest.predict_proba(A[k : k + 1])[0, y[k]], abs=1e-7)


def test_a_learnt_prior_follows_the_labels():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(200, 30))
    crisp, coin, rare = (A[:, 0] > 0, rng.uniform(size=200) < 0.5, rng.uniform(size=200) < 0.1)
    with torch.inference_mode():
        sure, unsure = (pb.GPP(learn_prior="symmetric").fit(A, y) for y in (crisp, coin))
    assert sure.eps_[0] == sure.eps_[1] < 0.1 < unsure.eps_[0]
    for_one, for_zero = pb.GPP(learn_prior="asymmetric").fit(A, rare).eps_
    assert for_one < for_zero


@pytest.mark.parametrize(
    ("gpp", "A", "y", "message"),
    [
        (pb.GPP(0), [[1.0]], [1], "eps must"),
        (pb.GPP((1, 2, 3)), [[1.0]], [1], "eps must"),
        (pb.GPP(strength=np.inf), [[1.0]], [1], "strength must"),
        (pb.GPP(learn_prior=True), [[1.0]], [1], "learn_prior must"),
        (pb.GPP(), [[np.nan]], [1], "NaN"),
        (pb.GPP(), [1.0, 2.0], [1, 0], r"shape \(N, d\)"),
        (pb.GPP(), [[1.0]], [2], "holds 2"),
        (pb.GPP(), [[1.0]], [1, 0], r"shape \(1,\)"),
    ],
)
def test_bad_input_is_named(gpp, A, y, message):
    with pytest.raises(pb.ProbebookError, match=message):
        gpp.fit(A, y)
    with pytest.raises(NotFittedError):
        gpp.measures([[1.0]])


def test_a_refused_batch_loses_no_observation():
    A, y, Q = problem(9, 4)
    gpp = pb.GPP().fit(A, y)
    with pytest.raises(pb.ProbebookError, match=r"3 features.* 4"):
        gpp.partial_fit(A[:, 1:], y)
    np.testing.assert_allclose(gpp.measures(Q).latent_mean, dense(A, y, Q)[0])
