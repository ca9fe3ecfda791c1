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
        # Measured from the first pair, a constant is exactly zero. From its mean it might not be.
        shifted = pairs - pairs[0]
        centre = shifted.mean(0)
        shifted -= centre
        deviation = np.sqrt(np.einsum("n...,n...->...", shifted, shifted) / len(pairs))
        gain = np.divide(1, deviation, out=np.zeros(deviation.shape), where=deviation > 0)
        return cls(pairs[0] + centre, gain)

    def check(self, pairs: Floats) -> Floats:
        if pairs.shape[1:] != self.mean.shape:
            raise ProbebookError(
                f"X has {pairs.shape[1]} template(s) and {pairs.shape[3]} features, but the probe "
                f"was fitted on {self.mean.shape[0]} and {self.mean.shape[2]}."
            )
        return pairs

    def __call__(self, pairs: Floats) -> Floats:
        centred = self.check(pairs) - self.mean
        return np.multiply(centred, self.gain, out=centred)

    def displacements(self, pairs: Floats) -> Floats:
        """u = φ⁺ − φ⁻, as `(n, templates, d)`."""
        normalised = self(pairs)
        return normalised[:, :, 1] - normalised[:, :, 0]
