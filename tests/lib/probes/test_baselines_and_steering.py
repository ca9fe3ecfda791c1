"""The supervised baselines, against NumPy and scikit-learn, and the vector for steering."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probebook as pb
from probebook.gpp.probe import GPPProbe
from probebook.probes.baselines import LDA, Logistic
from probebook_app.loading import find_recording

PLAIN = [
    (pb.MassMean(), NearestCentroid()),
    (LDA(), LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
    (Logistic(), LogisticRegression()),
    (GPPProbe(), pb.GPP()),
]


@pytest.mark.parametrize(("ours", "plain"), PLAIN, ids=lambda one: type(one).__name__)
@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("d", [12, 90])
def test_a_baseline_answers_as_the_plain_one_also_once_saved(
    ours, plain, single, d, planted, tmp_path
):
    X, y = planted(200, d, templates=2, signal=0.4)
    train = (np.arange(200) < 100) & ((y == 1) | (np.arange(200) % 2 == 0))  # Uneven labels.
    if single:
        X, steps = X[:, 0, 1], [] if isinstance(ours, pb.MassMean) else [StandardScaler()]
    else:
        steps = [pb.Displacements()]
    expected = make_pipeline(*steps, plain).fit(X[train], y[train])
    pb.save_probe(ours.fit(X[train], y[train]), tmp_path / "p")
    loaded = pb.load_probe(tmp_path / "p")
    assert loaded.predict(X).tolist() == expected.predict(X).tolist()
    assert 0 < loaded.predict(X).mean() < 1
    if isinstance(ours, GPPProbe):
        np.testing.assert_allclose(loaded.measures(X), plain.measures(steps[0].transform(X)))


def test_displacements_are_equation_1(planted):
    X, _ = planted(templates=3)
    z = (X - X[:50].mean(0)) / X[:50].std(0)
    found = pb.Displacements().fit(X[:50]).transform(X)
    np.testing.assert_allclose(found, (z[:, :, 1] - z[:, :, 0]).mean(1), atol=1e-9)


def test_with_few_labels_gpp_needs_the_displacements_normalised():
    X, y, train, _ = pb.load_activations(find_recording("google/flan-t5-small", "reviews").path)
    few = np.flatnonzero(train)[:8]
    raw, normalised = (
        pb.GPP().fit(u[few], y[few]).score(u[~train], y[~train])
        for u in (X[:, 0, 1] - X[:, 0, 0], pb.Displacements().fit(X[train]).transform(X))
    )
    assert raw < 0.7 < 0.85 < normalised


def test_mass_mean_steers_by_the_difference_of_the_means(planted):
    X, y = planted()
    A = X[:, 1]
    probe, difference = pb.MassMean().fit(A, y), A[y == 1].mean(0) - A[y == 0].mean(0)
    np.testing.assert_allclose(probe.direction_ * probe.norm_, difference)
    np.testing.assert_allclose(pb.steering_vector(probe, A, y).vector, difference)
    with pytest.raises(pb.ProbebookError, match="does not hold its class gap"):
        pb.steering_vector(probe)


def test_a_label_free_probe_steers_by_what_truth_adds_and_reads_by_another_vector():
    rng = np.random.default_rng(0)
    y, scale = np.arange(4000) % 2, np.array([1, 1, 10, 10, 0.1])
    truth = np.array([3, 0, 30, -30, 0.3])
    X = rng.normal(size=(4000, 2, 5)) * scale + np.stack([1 - y, y], 1)[..., None] * truth
    X[:, 0] += 50  # What negation adds.
    probe = pb.MD().fit(X).orient(X[:9], y[:9])
    np.testing.assert_allclose(pb.steering_vector(probe, X).vector / scale, truth / scale, atol=0.1)
    reading = probe.raw_weights()[0].mean((0, 1))
    assert reading @ truth / np.linalg.norm(reading) / np.linalg.norm(truth) < 0.2
    assert pb.steering_vector(probe.orient(X, 1 - y), X).vector @ truth < 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: pb.MassMean().fit(X), "needs labels"),
        (lambda X, y: pb.MassMean().fit(X, 0 * y), "needs both"),
        (lambda X, y: pb.MassMean().fit(X[:, 0, 0], y), r"\(n, d\) for single statements"),
        (lambda X, y: pb.MassMean().fit(X, y).predict(X[:, 1]), "fitted on pairs"),
        (lambda X, y: Logistic().fit(0 * X[:, 1], y), "nothing to probe"),
    ],
)
def test_bad_input_is_named(call, message, planted):
    with pytest.raises(pb.ProbebookError, match=message):
        call(*planted())
