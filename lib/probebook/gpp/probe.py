"""GPP on a file's activations, normalised as the other probes normalise them."""

from typing import Any

from probebook.gpp.arrays import to_numpy
from probebook.gpp.estimator import GPP
from probebook.gpp.posterior import Measures
from probebook.probes.baselines import Baseline
from probebook.probes.inputs import Floats, Labels


class GPPProbe(Baseline):
    """`GPP` on pairs' `Displacements`, or on standardised statements.

    Its latent mean is a linear function divided by the query's length, so the margin of that
    function gives the same answers, and there is a direction to export.
    """

    def __init__(self, eps: float = 0.1, strength: float = 5.0) -> None:
        self.eps, self.strength = eps, strength

    def measures(self, X: Any, answer_order: Any = None) -> Measures:
        """As `GPP.measures`."""
        return self._gpp.measures(self._rows(self._centred(X, answer_order)))

    def observe(self, rows: Floats, y: Labels) -> GPP:
        """The posterior follows from its observations, so they are what a file keeps."""
        self._observations = {"observed": rows, "observed_labels": y}
        self._gpp = GPP(self.eps, self.strength).fit(rows, y)
        return self._gpp

    def _solve(self, rows: Floats, y: Labels) -> tuple[Floats, float]:
        true, false = self.observe(rows, y)._latents or []
        weights = to_numpy(true.weights - false.weights)
        return weights[:-1], weights[-1]
