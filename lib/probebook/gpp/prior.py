"""Learn ε and s from the observations.

The latent targets depend on ε and s, so the Gaussian marginal likelihood of the targets does not
compare across settings. The probability of each label given all the others does.
"""

from contextlib import nullcontext

import numpy as np
import scipy.optimize
from threadpoolctl import threadpool_limits

from probebook.gpp.arrays import Array, beside, library_of, to_numpy
from probebook.gpp.posterior import Latent, LogNormal, Rows, Sums, nodes
from probebook.probes.inputs import Floats

# Each of log ε and log s has a Gaussian prior of this deviation around the given value. Without
# it, labels that a hyperplane separates would send ε to zero.
DEVIATION = 2.0
_LOG_BOUNDS = (np.log(1e-6), np.log(1e3))


def leave_one_out(rows: Rows, seen: Rows | Sums, setting: Array) -> Array:
    """log p(label | the other observations) for each row, at `setting` = (ε_α, ε_β, s).

    A posterior at its own observation is the leave-one-out one times that observation's Gaussian
    likelihood, so dividing by the likelihood gives the leave-one-out moments.
    """
    xp, means, variances, largest = library_of(setting), [], [], 0.0
    for label, eps in ((1, setting[0]), (0, setting[1])):
        mean, variance = Latent.given(seen, label, eps, setting[2]).moments(rows.features)
        target, noise = LogNormal.like_gamma(eps + setting[2] * (rows.labels == label))
        leverage = variance / noise
        means.append((mean - leverage * target) / (1 - leverage))
        variances.append(variance / (1 - leverage))
        largest += LogNormal.like_gamma(eps).variance.item()
    f, weights = nodes(means[0] - means[1], variances[0] + variances[1], largest)
    signed = xp.where(rows.labels[:, None], f, -f)
    return xp.log(1 / (1 + xp.exp(-signed.clip(min=-700))) @ weights)


def learn(rows: Rows, given: Array, *, symmetric: bool) -> Array:
    """The (ε_α, ε_β, s) that best predict each label from the rest. `symmetric` ties the two ε."""
    if rows.is_wide:  # Only the features' inner products count, and N coordinates keep those.
        rows = Rows(library_of(given).linalg.qr(rows.features.T)[1].T, rows.labels)
    seen = rows if rows.is_wide else rows.sums()
    which = [0, 0, 1] if symmetric else [0, 1, 2]

    def setting(shift: Floats) -> Array:
        return given * beside(given, np.exp(shift[which]))

    def objective(shift: Floats) -> float:
        fit = leave_one_out(rows, seen, setting(shift)).sum().item()
        return ((shift / DEVIATION) ** 2).sum() / 2 - fit

    starts = np.log(to_numpy(given))[[0, 2] if symmetric else which]
    bounds = [(min(_LOG_BOUNDS[0] - c, 0), max(_LOG_BOUNDS[1] - c, 0)) for c in starts]
    # The optimiser wakes SciPy's threads, which would take a small problem's cores from NumPy's.
    with threadpool_limits(1, "blas") if 30 < len(rows.labels) < 500 else nullcontext():
        found = scipy.optimize.minimize(
            objective, np.zeros(len(bounds)), jac="3-point", method="L-BFGS-B", bounds=bounds,
            options={"gtol": 1e-3},
        )  # fmt: skip
    return setting(found.x)
