"""What a caller can rely on, for every probe."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import probebook as pb

FAST = {"epochs": 120, "restarts": 2, "random_state": 0}
LABEL_FREE = [
    pb.CCS(**FAST),
    pb.MD(0.3),
    pb.MD(0.3, solver="gradient", **FAST),
    pb.MA(0.2, **FAST),
    pb.SMR(0.2, **FAST),
    pb.SMR(0.2, mean="square-mean-root", **FAST),
    pb.DisplacementPCA(),
    pb.VINC(),
    pb.RandomProbe(random_state=0),
]


@pytest.fixture(params=[*LABEL_FREE, pb.SupervisedProbe(**FAST)], ids=lambda p: type(p).__name__)
def probe(request):
    return clone(request.param)


@pytest.mark.parametrize("templates", [None, 3])
def test_finds_a_planted_truth_on_new_pairs(probe, planted, templates):
    X, y = planted(200, templates=templates)
    probe.fit(X[:120], y[:120])
    assert np.linalg.norm(probe.direction_) == pytest.approx(1)
    assert probe.predict(X[120:]).shape == (80,)
    assert probe.score(X[120:], y[120:]) > (0.5 if isinstance(probe, pb.RandomProbe) else 0.95)


@pytest.mark.parametrize("templates", [None, 3])
def test_a_pair_scores_the_same_alone(probe, planted, templates):
    X, y = planted(templates=templates)
    together = probe.fit(X, y).decision_function(X)
    assert [probe.decision_function(X[k : k + 1])[0] for k in range(9)] == list(together[:9])


@pytest.mark.parametrize("probe", LABEL_FREE, ids=lambda p: type(p).__name__)
def test_labels_decide_only_the_sign(probe, planted):
    X, y = planted()
    blind, told, lied_to = (clone(probe).fit(X, labels) for labels in (None, y, 1 - y))
    np.testing.assert_array_equal(told.direction_, -lied_to.direction_)
    assert abs(blind.direction_ @ told.direction_) == pytest.approx(1, abs=1e-12)
    assert told.score(X, y) > 0.5 > lied_to.score(X, y)


def test_constant_features_change_nothing_even_if_they_vary_later(probe, planted):
    X, y = planted()
    padded = np.concatenate([np.full((*X.shape[:-1], 2), 0.1), X], axis=-1)
    expected = clone(probe).fit(X, y).decision_function(X)
    probe.fit(padded, y)
    padded[..., 1, :2] = 1e6
    np.testing.assert_allclose(probe.decision_function(padded), expected, atol=1e-9)


def test_each_side_and_template_has_its_own_normalisation(probe, planted):
    X, y = planted(templates=2)
    rng = np.random.default_rng(0)
    moved = X * rng.uniform(0.01, 100, X.shape[1:]) + rng.normal(0, 100, X.shape[1:])
    expected = clone(probe).fit(X, y).decision_function(X)
    np.testing.assert_allclose(probe.fit(moved, y).decision_function(moved), expected, atol=1e-4)


def test_works_with_scikit_learn_and_pickle(probe, planted):
    X, y = planted()
    assert cross_val_score(probe, X, y, cv=2, scoring="roc_auc").min() > 0.5
    copy = pickle.loads(pickle.dumps(probe.fit(X, y)))
    np.testing.assert_array_equal(copy.decision_function(X), probe.decision_function(X))


def test_lambda_can_be_searched(planted):
    search = GridSearchCV(pb.MD(), {"lam": [1.0, 0.2]}, cv=2).fit(*planted())
    assert search.best_params_ == {"lam": 0.2}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_takes_tensors_where_gradients_are_off(probe, planted, mode):
    X, y = planted()
    tensor = torch.tensor(X).bfloat16().requires_grad_()
    expected = clone(probe).fit(tensor.detach().float().numpy(), y).direction_
    with mode():
        probe.fit(tensor, torch.tensor(y).bool())
    np.testing.assert_array_equal(probe.direction_, expected)
    assert probe.predict(tensor).shape == y.shape


def test_seeds_matter(planted):
    X, _ = planted()
    first, again, other = (pb.CCS(epochs=5, random_state=s).fit(X).direction_ for s in (0, 0, 1))
    assert (first == again).all()
    assert not np.allclose(first, other)


@pytest.mark.parametrize("templates", [None, 3])
def test_ccs_probabilities_follow_equation_3_and_agree_with_predict(planted, templates):
    X, y = planted(templates=templates, signal=0.3)
    ccs = pb.CCS(**FAST).fit(X, y)
    outputs = ccs.outputs(X).reshape(len(X), -1, 2).mean(1)
    np.testing.assert_allclose(ccs.predict_proba(X)[:, 1], (outputs[:, 1] + 1 - outputs[:, 0]) / 2)
    np.testing.assert_array_equal(ccs.predict_proba(X).argmax(1), ccs.predict(X))
    opposite = pb.CCS(**FAST).fit(X, 1 - y)
    np.testing.assert_allclose(opposite.outputs(X), 1 - ccs.outputs(X), atol=1e-12)


def test_bad_arrays_are_named(probe, planted):
    X, y = planted()
    holed = X.copy()
    holed[7, 1, 3] = np.nan
    for arguments, message in [
        ((holed, y), r"NaN .* X\[7, 1, 3\]"),
        ((X[:, 0], y), r"shape \(n, 2, d\)"),
        ((X[:0], y[:0]), r"shape \(n, 2, d\)"),
        ((X[:1], y[:1]), "at least 2"),
        ((X[:, [0, 0]], y), "identical"),
        ((X[:, [0, 0]] + [[0], [5]], y), "identical"),
        ((X.astype(str), y), "real numbers"),
        ((X, y[1:]), r"shape \(120,\)"),
        ((X, 2 * y - 1), "holds -1"),
    ]:
        with pytest.raises(pb.ProbebookError, match=message):
            probe.fit(*arguments)
    with pytest.raises(NotFittedError):
        probe.predict(X)
    with pytest.raises(pb.ProbebookError, match=r"11 features.* 1 and 12"):
        probe.fit(X, y).predict(X[..., 1:])


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        (pb.MD(1.5), "lam must"),
        (pb.MA(float("nan")), "lam must"),
        (pb.MD(solver="adam"), "solver must"),
        (pb.SMR(mean="median"), "mean must"),
        (pb.CCS(restarts=0), "restarts must"),
        (pb.CCS(epochs=2.5), "epochs must"),
        (pb.CCS(learning_rate=-1), "learning_rate must"),
        (pb.CCS(device="abacus"), "device 'abacus'"),
        (pb.SupervisedProbe(), "needs labels"),
    ],
)
def test_bad_settings_are_named(probe, message, planted):
    with pytest.raises(pb.ProbebookError, match=message):
        probe.fit(planted()[0])


def test_the_probes_load_no_heavy_library():
    code = "import sys, probebook; probebook.CCS; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"transformers", "datasets", "matplotlib", "IPython", "nbformat"}
    assert "sklearn" in loaded and not heavy & set(loaded)
