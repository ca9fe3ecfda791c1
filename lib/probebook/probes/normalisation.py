"""Equation 1: standardise each side of the pairs, and each template, on its own."""

from dataclasses import dataclass

import numpy as np

from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats, Labels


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

    @property
    def spread(self) -> Floats:
        """σ."""
        return np.divide(1, self.gain, out=np.zeros(self.gain.shape), where=self.gain > 0)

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


@dataclass(frozen=True)
class AnswerMeans:
    """The mean `(answers, templates, d)` of the halves that end in each of the `answers`.

    With more than two answers each word appears on both sides, so equation 1 leaves it in.
    """

    answers: Labels
    means: Floats

    @classmethod
    def of(cls, pairs: Floats, order: Labels) -> "AnswerMeans":
        """`order` is `(n, 2)`: which answer ends each half."""
        answers, counts = np.unique(order, return_counts=True)
        if np.median(counts) < 2:
            raise ProbebookError(
                "Most answers end only one statement, so centring by answer would leave nothing."
            )
        halves = pairs.swapaxes(1, 2)
        return cls(answers, np.array([halves[order == answer].mean(0) for answer in answers]))

    def __call__(self, pairs: Floats, order: Labels) -> Floats:
        """An answer that training never saw gets the mean of the others."""
        means = np.concatenate([self.means, self.means.mean(0, keepdims=True)])
        seen = np.isin(order, self.answers)
        return pairs - means[np.where(seen, self.answers.searchsorted(order), -1)].swapaxes(1, 2)
