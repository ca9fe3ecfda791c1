"""Equation 1: standardise each side of the pairs, and each template, on its own."""

from dataclasses import dataclass

import numpy as np

from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats


@dataclass(frozen=True)
class Normalisation:
    """Both fields are `(templates, 2, d)`. `gain` is 1/σ, or 0 for a feature that never varied."""

    mean: Floats
    gain: Floats

    @classmethod
    def of(cls, pairs: Floats) -> "Normalisation":
        if len(pairs) < 2:
            raise ProbebookError("Normalising takes at least 2 training pairs.")
        # The mean of a constant can be off by a rounding error, so σ > 0 would not tell.
        varies = np.ptp(pairs, axis=0) > 0
        gain = np.divide(1, pairs.std(0), out=np.zeros(varies.shape), where=varies)
        return cls(pairs.mean(0), gain)

    def __call__(self, pairs: Floats) -> Floats:
        if pairs.shape[1:] != self.mean.shape:
            raise ProbebookError(
                f"X has {pairs.shape[1]} template(s) and {pairs.shape[3]} features, but the probe "
                f"was fitted on {self.mean.shape[0]} and {self.mean.shape[2]}."
            )
        return (pairs - self.mean) * self.gain

    def displacements(self, pairs: Floats) -> Floats:
        """u = φ⁺ − φ⁻, as `(n, templates, d)`."""
        normalised = self(pairs)
        return normalised[:, :, 1] - normalised[:, :, 0]
