"""The plain way to do each job, for the benchmarks to measure against."""

import numpy as np
import torch
from scipy.special import entr, expit

from probebook.probes import losses

# How many probes of each kind the paper's protocol trains for one cell.
PROBES = {"CCS": 30, "Supervised": 10, "MD": 2 * 76 + 10, "MA": 76, "SMR": 76}


def one_probe(kind, X, y, lam=0.5, epochs=1000):
    """Autograd and AdamW on one probe, with u and v computed again at every step."""
    negative, positive = torch.tensor((X - X.mean(0)) / X.std(0), dtype=torch.float32).unbind(1)
    theta = torch.nn.functional.normalize(torch.randn(X.shape[-1]), dim=0).requires_grad_()
    bias, truth = torch.zeros((), requires_grad=True), torch.tensor(y, dtype=torch.float32)
    optimiser = torch.optim.AdamW([theta, bias], lr=0.01)
    for _ in range(epochs):
        if kind in ("CCS", "Supervised"):
            p = (negative @ theta + bias).sigmoid(), (positive @ theta + bias).sigmoid()
            loss = losses.ccs(*p) if kind == "CCS" else losses.supervised(*p, truth)
        else:
            unit = theta / theta.norm()
            u = (positive - negative) @ unit
            if kind == "MD":
                loss = losses.md((u**2).mean(), (((positive + negative) @ unit) ** 2).mean(), lam)
            else:
                loss = losses.ma(u, lam) if kind == "MA" else losses.smr(u, lam, "square-mean-root")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return theta.detach().numpy()


def gpp_by_sampling(A, y, Q, eps=0.1, s=5.0, draws=100_000):
    """The dense formulas, and the three measures from draws."""
    v = np.log(1 / eps + 1)

    def kernel(a, b):
        return v * (a @ b.T + 1) / np.sqrt(np.outer((a**2).sum(1) + 1, (b**2).sum(1) + 1))

    mean, covariance = 0, 2 * kernel(Q, Q)
    for sign, counts in ((1, eps + s * y), (-1, eps + s * (1 - y))):
        noise = np.log(1 / counts + 1)
        inverse = np.linalg.inv(kernel(A, A) + np.diag(noise))
        mean += sign * kernel(Q, A) @ inverse @ (np.log(counts / eps) - (noise - v) / 2)
        covariance -= kernel(Q, A) @ inverse @ kernel(A, Q)
    variance = np.diag(covariance)
    f = mean + np.sqrt(variance) * np.random.default_rng(0).standard_normal((draws, len(Q)))
    g = expit(f)
    entropy = np.log(2 * np.pi * np.e * variance) / 2 + mean - 2 * np.logaddexp(0, f).mean(0)
    return g.mean(0), (entr(g) + entr(1 - g)).mean(0), -entropy
