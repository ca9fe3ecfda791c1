"""Input that could give a wrong probe in silence: one-sided pairs, extreme scales, flat losses."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probebook as pb
from probebook.gpp.probe import GPPProbe
from probebook.probes.baselines import LDA, Logistic
from probebook_app.probing.export import export_arrays

BASELINES = [pb.MassMean(), LDA(), Logistic(), GPPProbe()]
OF_PAIRS = [
    pb.MD("auto"),
    pb.DisplacementPCA(),
    pb.VINC(),
    pb.RandomProbe(),
    *(kind(epochs=1) for kind in (pb.CCS, pb.SupervisedProbe, pb.MA, pb.SMR)),
    pb.LossProbe(lambda n, p: (n * p).mean(-1), epochs=1),
    pb.ClusterNormalisation(),
    make_pipeline(pb.Displacements(), pb.GPP()),
]


def name_of(estimator):
    return type(estimator).__name__


def true_half_last(X, y):
    return np.where(y[:, None, None] == 1, X, X[:, ::-1]), np.ones_like(y)


@pytest.mark.parametrize("estimator", OF_PAIRS, ids=name_of)
@pytest.mark.parametrize("others", [0, 5])
@pytest.mark.parametrize("label", [0, 1])
def test_pairs_of_one_label_are_refused(estimator, others, label, planted, caplog):
    X, y = planted()
    clone(estimator).fit(X, y)
    assert not caplog.text
    y[:others], y[others:] = 1 - label, label
    if others and hasattr(estimator, "steps"):  # Its classifier has a threshold to move.
        clone(estimator).fit(X, y)
        return
    with pytest.raises(pb.ProbebookError, match=f"{120 - others} of the 120.*Flip half"):
        clone(estimator).fit(X, torch.tensor(y))


def test_the_advice_in_the_refusal_works(planted, caplog):
    X, y = true_half_last(*planted())
    with pytest.raises(pb.ProbebookError) as refusal:
        pb.MD("auto").fit(X).orient(X, y)
    assert "X[::2] = X[::2, ..., ::-1, :] and y[::2] = 1 - y[::2]" in str(refusal.value)
    X, y = planted()
    X, y = true_half_last(X - X.mean(0), y)
    X[::2] = X[::2, ..., ::-1, :]
    y[::2] = 1 - y[::2]
    for count in (5, 50):
        true = np.flatnonzero(y)[:count]
        assert pb.MD("auto").fit(X).orient(X[true], y[true]).score(X, y) > 0.95
    assert not caplog.text


@pytest.mark.parametrize("baseline", BASELINES, ids=name_of)
def test_a_baseline_refuses_one_label_and_learns_from_uneven_ones(baseline, planted):
    with pytest.raises(pb.ProbebookError, match="Flip half"):
        clone(baseline).fit(*true_half_last(*planted()))
    X, y = planted(400, signal=4)
    uneven = (y == 1) | (np.arange(400) < 40)
    probe = clone(baseline).fit(X[uneven], y[uneven])
    assert probe.score(X[~uneven], y[~uneven]) > 0.9


@pytest.mark.parametrize("scale", [1e-250, 1e-6, 1e160, 1e250])
@pytest.mark.parametrize(
    ("probe", "single"),
    [(pb.MD("auto"), False), *((one, single) for one in BASELINES for single in (True, False))],
)
def test_the_scale_of_the_states_changes_nothing(probe, single, scale, planted):
    X, y = planted(signal=0.5)
    X, y = (X[:101, 1] if single else X[:101]), y[:101]
    usual, scaled = clone(probe).fit(X, y), clone(probe).fit(scale * X, y)
    assert scaled.predict(scale * X).tolist() == usual.predict(X).tolist()
    for name in ("direction", "steering_direction"):
        expected = export_arrays(usual)[name]
        np.testing.assert_allclose(export_arrays(scaled)[name], expected, atol=1e-6)
    gap = pb.steering_vector(scaled, scale * X, y).gap
    assert gap / scale == pytest.approx(pb.steering_vector(usual, X, y).gap)


def test_gpp_reads_huge_inputs_by_their_direction(planted):
    X, y = planted()
    large, huge = (scale * (X[:, 1] - X[:, 1].mean(0)) for scale in (1e20, 1e160))
    expected = pb.GPP().fit(large, y).predict_proba(large)
    np.testing.assert_allclose(pb.GPP().fit(huge, y).predict_proba(huge), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_states_beyond_floating_point_are_refused(planted):
    X, y = planted()
    with pytest.raises(pb.ProbebookError, match="too large or too small"):
        Logistic().fit(1e-315 * X, y)


@pytest.mark.parametrize(("n", "d"), [(200, 1), (200, 12), (40, 40), (30, 150), (6, 50), (4, 2)])
@pytest.mark.parametrize("correlated", [True, False])
def test_lda_is_scikit_learns(n, d, correlated):
    rng = np.random.default_rng(0)
    y = (np.arange(n) % 3 == 0).astype(int)
    X = rng.normal(size=(n, d)) + y[:, None] * rng.normal(size=d)
    if correlated:
        X += rng.normal(size=(n, 2)) @ rng.normal(size=(2, d))
    if d > 2:
        X[:, 0], X[y == 1, 1] = 3, 7  # One feature is constant, and one within a class.
    plain = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    expected = make_pipeline(StandardScaler(), plain).fit(X, y).decision_function(X)
    probe = LDA().fit(X, y)
    np.testing.assert_allclose(probe.norm_ * probe.decision_function(X), expected, rtol=1e-7)


def test_lda_on_two_rows_of_each_label_takes_the_pseudoinverse():
    X, y = np.random.default_rng(0).normal(size=(4, 30)), np.array([0, 0, 1, 1])
    Z = StandardScaler().fit_transform(X)
    covariance = (np.cov(Z[:2].T, bias=True) + np.cov(Z[2:].T, bias=True)) / 2
    expected = np.linalg.pinv(covariance, rcond=1e-10) @ (Z[2:].mean(0) - Z[:2].mean(0))
    probe = LDA().fit(X, y)
    np.testing.assert_allclose(probe.norm_ * probe.direction_, expected)


@pytest.mark.parametrize(
    "loss",
    [
        lambda n, p: (n.sign() * p.sign()).mean(-1),
        lambda n, p: (n - p).round().abs().mean(-1),
        lambda n, p: 0 * (n * p).mean(-1),
        lambda n, p: (p - n).mean(-1),
        lambda n, p, lam: lam * (n * p).sign().mean(-1),
    ],
)
def test_a_loss_whose_gradient_is_zero_is_refused(loss, planted):
    with pytest.raises(pb.ProbebookError, match="no gradient"):
        pb.LossProbe(loss, epochs=2, random_state=0).fit(*planted())
