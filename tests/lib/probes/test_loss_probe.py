import pickle

import numpy as np
import pytest
import torch
from sklearn.model_selection import cross_val_score

import probebook as pb


def product(negative, positive):
    return (negative * positive).mean(-1)


def md(negative, positive, lam):
    sigma_d2, sigma_m2 = (((positive + sign * negative) ** 2).mean(-1) for sign in (-1, 1))
    return (lam - 1) * sigma_d2 + lam * sigma_m2


@pytest.mark.parametrize("templates", [None, 3])
@pytest.mark.parametrize(("loss", "lam", "exact"), [(product, None, 0.5), (md, 0.2, 0.2)])
def test_it_reaches_the_eigenvector(planted, templates, loss, lam, exact):
    """φ⁺φ⁻ is (v² − u²) / 4, which is MD at λ = ½."""
    X, _ = planted(templates=templates)
    probe = pb.LossProbe(loss, lam, epochs=400, random_state=0).fit(X)
    assert abs(probe.direction_ @ pb.MD(exact).fit(X).direction_) == pytest.approx(1, abs=1e-4)


def test_the_loss_gets_each_normalised_half_on_unit_directions_in_one_batch(planted):
    X, seen = planted()[0], []
    pb.LossProbe(lambda *both: seen.append(both) or product(*both), epochs=3).fit(X)
    phi = (X - X.mean(0)) / X.std(0)
    negative, positive = (half.detach().numpy() for half in seen[-1])
    directions = np.linalg.lstsq(phi[:, 0], negative.T)[0]
    np.testing.assert_allclose(np.linalg.norm(directions, axis=0), np.ones(10), atol=1e-4)
    np.testing.assert_allclose(phi[:, 1] @ directions, positive.T, atol=1e-4)
    assert len(seen) < 10


def test_lambda_is_searched_as_the_paper_does(planted):
    X, y = planted(signal=0.4)
    batches = []

    def spied(negative, positive, lam):
        batches.append((len(lam), len(lam.unique())))
        return md(negative, positive, lam)

    probe = pb.LossProbe(spied, epochs=300, random_state=0).fit(X, y)
    assert list(dict.fromkeys(batches)) == [(33, 11), (10, 1)]
    best = max(pb.MD(lam).fit(X, y).score(X, y) for lam in np.linspace(0, 0.99, 11))
    assert pb.MD(probe.lam_).fit(X, y).score(X, y) >= best > pb.MD(0.99).fit(X, y).score(X, y)
    assert 0.6 <= pb.LossProbe(md, (0.6, 0.7), epochs=5).fit(X, y).lam_ <= 0.7
    with pytest.raises(pb.ProbebookError, match="needs labels"):
        probe.fit(X)


def test_it_is_an_estimator_and_is_saved_without_its_code(planted, tmp_path):
    X, y = planted()
    mine = pb.LossProbe(lambda n, p, lam: md(n, p, lam), (0, 0.5), epochs=60, random_state=0)
    assert cross_val_score(mine, X, y, cv=2).min() > 0.9
    pb.save_probe(mine.fit(X, y), tmp_path / "p")
    loaded = pickle.loads(pickle.dumps(pb.load_probe(tmp_path / "p")))
    np.testing.assert_array_equal(loaded.decision_function(X), mine.decision_function(X))
    assert (loaded.loss, loaded.lam_) == (None, mine.lam_)
    with pytest.raises(pb.ProbebookError, match="holds no code"):
        loaded.fit(X, y)
    assert loaded.set_params(loss=md).fit(X, y).lam_ == mine.lam_


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda n, p: (n * p).mean(), r"one value for each probe, of the shape \(10,\), not \(\)"),
        (lambda n, p: n * p, "one value for each probe"),
        (lambda n, p: None, "not NoneType"),
        (lambda n, p: (n * p).mean(-1) / n.abs().mean(), "depends on the other probes"),
        (lambda n, p: (n > p).float().mean(-1), "no gradient"),
        (lambda n, p: n.log().mean(-1), "NaN or infinite"),
        (lambda n, p: torch.nothing(n), "The loss raised AttributeError"),
        ("product", "must be a function"),
    ],
)
def test_a_bad_loss_is_named(planted, loss, message):
    with pytest.raises(pb.ProbebookError, match=message):
        pb.LossProbe(loss, epochs=2, random_state=0).fit(planted()[0])


def ccs(negative, positive):
    return ((negative + positive - 1) ** 2 + torch.minimum(negative, positive) ** 2).mean(-1)


@pytest.mark.parametrize("templates", [None, 3])
def test_with_a_sigmoid_and_the_loss_of_ccs_it_is_ccs(planted, templates, tmp_path):
    X, y = planted(templates=templates)
    mine = pb.LossProbe(ccs, sigmoid=True, epochs=100, random_state=0).fit(X, y)
    theirs = pb.CCS(epochs=100, random_state=0).fit(X, y)
    pb.save_probe(mine, tmp_path / "p")
    for probe in (mine, pb.load_probe(tmp_path / "p")):
        for method in ("predict_proba", "logits", "decision_function"):
            expected = getattr(theirs, method)(X)
            np.testing.assert_allclose(getattr(probe, method)(X), expected, atol=1e-4)


def test_without_a_sigmoid_it_offers_no_probabilities():
    assert not hasattr(pb.LossProbe(product), "predict_proba")
