"""Learn GPP's ε and s from the observations.

The latent targets depend on ε and s, so the Gaussian marginal likelihood of the targets does not
compare across settings. The probability of each label given all the others does.
"""

import numpy as np
import scipy.optimize
import torch
from torch import Tensor

from probebook.gpp.posterior import Latent, LogNormal, Rows, Sums, quadrature
from probebook.probes.inputs import Floats

# Each of log ε and log s has a Gaussian prior of this deviation around the given value. Without
# it, labels that a hyperplane separates would send ε to zero.
DEVIATION = 2.0
_LOWEST, _HIGHEST = 1e-6, 1e3


def leave_one_out(rows: Rows, observed: Rows | Sums, setting: Tensor) -> Tensor:
    """Compute log p(label | the other observations) for each row, at `setting` = (ε_α, ε_β, s).

    `observed` holds the same observations as `rows`, in either form. A posterior at its own
    observation is the leave-one-out posterior times that observation's Gaussian likelihood, so
    dividing by the likelihood gives the leave-one-out moments.
    """
    eps_alpha, eps_beta, strength = setting
    means, variances = [], []
    for label, eps in ((1, eps_alpha), (0, eps_beta)):
        latent = Latent.given(observed, label, eps, strength)
        mean, variance = latent.mean(rows.features), latent.variance(rows.features)
        target, noise = LogNormal.like_gamma(eps + strength * (rows.labels == label))
        leverage = variance / noise
        means.append((mean - leverage * target) / (1 - leverage))
        variances.append(variance / (1 - leverage))
    f, weights = quadrature(
        means[0] - means[1], variances[0] + variances[1], prior_variance(setting)
    )
    towards_label = torch.where(rows.labels[:, None], f, -f)
    return torch.log(torch.sigmoid(towards_label.clamp(min=-700)) @ weights)


def prior_variance(setting: Tensor) -> float:
    """The variance of f = f_α − f_β before any observation."""
    return LogNormal.like_gamma(setting[:2]).variance.sum().item()


def learn(rows: Rows, given: Tensor, *, symmetric: bool) -> Tensor:
    """Find the (ε_α, ε_β, s) that best predict each label from the rest.

    The search starts from `given`, and runs over the logarithms. `symmetric` ties the two ε.
    """
    if rows.is_wide:  # Only the features' inner products count, and N coordinates keep those.
        rows = Rows(torch.linalg.qr(rows.features.T).R.T, rows.labels)
    observed = rows if rows.is_wide else rows.sums()
    free = [0, 2] if symmetric else [0, 1, 2]

    def setting_at(shift: Floats) -> Tensor:
        shifts = shift[[0, 0, 1]] if symmetric else shift
        return given * given.new_tensor(np.exp(shifts))

    def objective(shift: Floats) -> float:
        log_likelihood = leave_one_out(rows, observed, setting_at(shift)).sum().item()
        return ((shift / DEVIATION) ** 2).sum() / 2 - log_likelihood

    # A start outside the usual bounds widens them.
    bounds = [
        (min(np.log(_LOWEST / start), 0), max(np.log(_HIGHEST / start), 0))
        for start in given[free].tolist()
    ]
    result = scipy.optimize.minimize(
        objective,
        np.zeros(len(free)),
        jac="3-point",
        method="L-BFGS-B",
        bounds=bounds,
        options={"gtol": 1e-3},
    )
    return setting_at(result.x)
