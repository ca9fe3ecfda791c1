"""GPP runs in torch on a GPU. Here that path runs on the CPU, against NumPy's."""

import numpy as np
import pytest
import torch

import probebook as pb
from probebook.gpp import estimator


@pytest.mark.parametrize("count", [0, 5, 40])
@pytest.mark.parametrize("options", [{}, {"centre": True}, {"learn_prior": "asymmetric"}])
def test_torch_and_numpy_give_one_posterior(count, options, monkeypatch):
    rng = np.random.default_rng(count)
    A, y, Q = rng.normal(size=(count, 8)), np.arange(count) % 2, rng.normal(size=(6, 8))

    def results():
        gpp = pb.GPP(**options).fit(A[:3], y[:3]).partial_fit(A[3:], y[3:])
        return gpp, [*gpp.measures(Q), gpp.latent_covariance(Q), gpp.sample(Q, 3, random_state=0)]

    plain, expected = results()
    monkeypatch.setattr(estimator, "accelerator", lambda name: torch.device("cpu"))
    in_torch, found = results()
    assert isinstance(plain._setting, np.ndarray) and isinstance(in_torch._setting, torch.Tensor)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-7)


def test_a_probe_that_holds_tensors_takes_more_observations(monkeypatch):
    """As one pickled by the first release does."""
    A, y = np.random.default_rng(0).normal(size=(20, 4)), np.arange(20) % 2
    with monkeypatch.context() as patch:
        patch.setattr(estimator, "accelerator", lambda name: torch.device("cpu"))
        old = pb.GPP().fit(A[:3], y[:3])
    found = old.partial_fit(A[3:], y[3:]).measures(A)
    np.testing.assert_allclose(found, pb.GPP().fit(A, y).measures(A), atol=1e-9)
