"""Batched training against one probe at a time, and the exact solver against the loss itself."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

import probebook as pb
from probebook.probes import losses
from probebook.probes.training import Trainer

LAMS = [0.1, 0.4, 0.6]


def halves(X):
    normalised = torch.tensor((X - X.mean(0)) / X.std(0))
    return normalised[:, 0], normalised[:, 1]


def plain_loss(method, theta, bias, X, y, lam):
    negative, positive = halves(X)
    if method in ("ccs", "supervised"):
        outputs = (negative @ theta + bias).sigmoid(), (positive @ theta + bias).sigmoid()
        if method == "ccs":
            return losses.ccs(*outputs)
        return losses.supervised(*outputs, torch.tensor(y))
    u, v = ((positive + sign * negative) @ theta / theta.norm() for sign in (-1, 1))
    if method == "md_gradient":
        return losses.md((u**2).mean(), (v**2).mean(), lam)
    return losses.ma(u, lam) if method == "ma" else losses.smr(u, lam, "root-mean-square")


@pytest.mark.parametrize(
    ("method", "probe"),
    [
        ("ccs", pb.CCS(restarts=3)),
        ("supervised", pb.SupervisedProbe(restarts=3)),
        ("md_gradient", pb.MD(solver="gradient")),
        ("ma", pb.MA()),
        ("smr", pb.SMR()),
    ],
)
def test_a_batch_trains_like_plain_autograd_on_each_probe(planted, method, probe):
    X, y = planted()
    # `fit` shows only the best probe of a batch, and never mixes several λ in one.
    trainer = Trainer(X[:, None], epochs=40, random_state=1)
    batch = probe._train_at(trainer, LAMS) if hasattr(probe, "lam") else probe._train(trainer, y)
    starts = Trainer(X[:, None], random_state=1).random(3).weights
    for k, lam in enumerate(LAMS):
        theta = torch.tensor(starts[k], requires_grad=True)
        bias = torch.zeros((), dtype=torch.float64, requires_grad=True)
        optimiser = torch.optim.AdamW([theta, bias], lr=0.01)
        for _ in range(40):
            optimiser.zero_grad()
            plain_loss(method, theta, bias, X, y, lam).backward()
            optimiser.step()
        # float32 against float64 over 40 steps, in which the weights move by about 0.3.
        np.testing.assert_allclose(batch.weights[k], theta.detach(), atol=1e-4)
        assert batch.bias[k] == pytest.approx(bias.item(), abs=1e-4)
        final = plain_loss(method, theta, bias, X, y, lam).item()
        assert batch.loss[k] == pytest.approx(final, abs=1e-4)


@pytest.mark.parametrize(("n", "d"), [(120, 12), (30, 40), (10, 60)])
@pytest.mark.parametrize("lam", [0.0, 0.3, 0.9])
def test_exact_md_is_stationary_and_beats_its_neighbours(planted, n, d, lam):
    X, y = planted(n, d)
    theta = torch.tensor(pb.MD(lam).fit(X).direction_, requires_grad=True)
    loss = plain_loss("md_gradient", theta, 0, X, y, lam)
    loss.backward()
    assert theta.grad.abs().max() < 1e-9
    for step in torch.randn(50, d, generator=torch.Generator().manual_seed(0)):
        assert plain_loss("md_gradient", theta + 0.02 * step, 0, X, y, lam) > loss


def test_gradient_md_converges_to_the_exact_direction(planted):
    X, _ = planted()
    exact = pb.MD(0.3).fit(X).direction_
    early, late = (
        pb.MD(0.3, solver="gradient", epochs=epochs, restarts=1, random_state=0).fit(X).direction_
        for epochs in (2, 500)
    )
    assert abs(early @ exact) < 0.9 < 0.9999 < abs(late @ exact)


@pytest.mark.parametrize(("n", "d"), [(120, 12), (10, 60)])
def test_pca_is_scikit_learns_first_component(planted, n, d):
    X, _ = planted(n, d)
    negative, positive = halves(X)
    component = PCA(1, svd_solver="full").fit((positive - negative).numpy()).components_[0]
    assert abs(pb.DisplacementPCA().fit(X).direction_ @ component) == pytest.approx(1)


def test_md_at_one_half_solves_the_contrastive_eigenproblem(planted):
    X, _ = planted()
    negative, positive = halves(X)
    lowest = torch.linalg.eigh(negative.T @ positive + positive.T @ negative).eigenvectors[:, 0]
    assert abs(pb.MD(0.5).fit(X).direction_ @ lowest.numpy()) == pytest.approx(1)


def test_exact_md_never_hides_between_two_copies_of_a_feature(planted):
    X, _ = planted()
    X = np.concatenate([X, X[..., :1]], axis=-1)
    assert pb.MD(1.0).fit(X).decision_function(X).std() > 0.1


@pytest.mark.parametrize(
    ("name", "probe"),
    [
        ("ccs", pb.CCS()),
        ("supervised", pb.SupervisedProbe()),
        ("md", pb.MD(solver="gradient")),
        ("ma", pb.MA()),
        ("smr", pb.SMR()),
    ],
)
def test_an_edited_loss_is_what_trains(planted, monkeypatch, name, probe):
    X, y = planted()
    probe.set_params(epochs=100, restarts=1, random_state=0)
    before = probe.fit(X, y).direction_
    original = getattr(losses, name)
    monkeypatch.setattr(losses, name, lambda *args, **kwargs: -original(*args, **kwargs))
    assert abs(probe.fit(X, y).direction_ @ before) < 0.99


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("probe", [pb.SupervisedProbe(), pb.MA()])
def test_training_works_where_the_caller_has_switched_gradients_off(planted, mode, probe):
    X, y = planted()
    expected = probe.set_params(epochs=20, random_state=0).fit(X, y).direction_
    with mode():
        np.testing.assert_array_equal(probe.fit(X, y).direction_, expected)
