"""GPP on a file's activations, normalised as the other probes normalise them."""

from typing import Any

import numpy as np

from probebook.gpp.estimator import GPP
from probebook.gpp.posterior import Measures
from probebook.probes.baselines import Baseline, length
from probebook.probes.inputs import Floats, Labels


class GPPProbe(Baseline):
    """`GPP` on pairs' `Displacements`, or on standardised statements.

    Its latent mean is a linear function divided by the query's length, so the margin of that
    function gives the same answers, and there is a direction to export.
    """

    def __init__(self, eps: float = 0.1, strength: float = 5.0) -> None:
        self.eps = eps
        self.strength = strength

    def measures(self, X: Any, answer_order: Any = None) -> Measures:
        """Compute what the posterior says of each pair or statement, as `GPP.measures` does."""
        states = self._checked(X)
        said = self._gpp.measures(self._rows(self._check_and_centre(states, answer_order)))
        if self._file_means is None:
            return said
        opposite = self._file_means.reversed(states)
        judged, mean = said.judged_probability, said.latent_mean
        return said._replace(
            judged_probability=np.where(opposite, 1 - judged, judged),
            latent_mean=np.where(opposite, -mean, mean),
        )

    def observe(self, rows: Floats, y: Labels) -> GPP:
        """Fit the GPP to normalised rows, and keep them: a saved probe is restored from those."""
        self._observations = {"observed": rows, "observed_labels": y}
        self._gpp = GPP(self.eps, self.strength).fit(rows, y)
        return self._gpp

    def _solve(self, rows: Floats, y: Labels) -> tuple[Floats, float]:
        latents = self.observe(rows, y)._latents
        assert latents is not None
        alpha, beta = latents
        weights = (alpha.weights - beta.weights).cpu().numpy()
        return weights[:-1], weights[-1] / length(weights[:-1])
