"""Equation 1: standardise each side of the pairs, and each template, on its own."""

from dataclasses import dataclass

import numpy as np

from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats, Labels


@dataclass(frozen=True)
class Normalisation:
    """The map x ↦ (x − mean) · gain, which standardises every feature. Call it on pairs.

    Attributes:
        mean: `(templates, 2, d)`.
        gain: 1/σ in the same shape, or 0 for a feature that never varied.
    """

    mean: Floats
    gain: Floats

    @classmethod
    def of(cls, pairs: Floats) -> "Normalisation":
        """Measure the means and standard deviations of `pairs`, `(n, templates, 2, d)`."""
        if len(pairs) < 2:
            raise ProbebookError("Normalising takes at least 2 training pairs.")
        # Subtracting the first pair makes a constant feature exactly zero. Subtracting the mean
        # could leave rounding error, which the gain would then magnify.
        shifted = pairs - pairs[0]
        centre = shifted.mean(0)
        shifted -= centre
        # Squares overflow above 1e154 and vanish below 1e-162, so each feature is first brought
        # near 1. Dividing by a power of two loses no digit.
        largest = np.maximum(shifted.max(0), -shifted.min(0))
        _, exponent = np.frexp(largest)
        unit = np.ldexp(np.ones_like(largest), exponent)
        shifted /= unit
        deviation = unit * np.sqrt(np.einsum("n...,n...->...", shifted, shifted) / len(pairs))
        gain = np.divide(1, deviation, out=np.zeros(deviation.shape), where=deviation > 0)
        if not (np.isfinite(deviation).all() and np.isfinite(gain).all()):
            raise ProbebookError(
                "The states are too large or too small for floating point to normalise. Multiply "
                "them by a constant that brings them nearer to 1."
            )
        return cls(pairs[0] + centre, gain)

    @property
    def standard_deviation(self) -> Floats:
        """The standard deviation σ of each feature."""
        return np.divide(1, self.gain, out=np.zeros(self.gain.shape), where=self.gain > 0)

    def check(self, pairs: Floats) -> None:
        """Refuse pairs that have other numbers of templates or features."""
        if pairs.shape[1:] != self.mean.shape:
            raise ProbebookError(
                f"X has {pairs.shape[1]} template(s) and {pairs.shape[3]} features, but the probe "
                f"was fitted on {self.mean.shape[0]} and {self.mean.shape[2]}."
            )

    def __call__(self, pairs: Floats) -> Floats:
        """Return the normalised pairs."""
        self.check(pairs)
        normalised = pairs - self.mean
        normalised *= self.gain
        return normalised


@dataclass(frozen=True)
class AnswerMeans:
    """Centres each half of a pair on the mean of the halves that end in the same answer.

    With more than two answers each word appears on both sides, so equation 1 leaves it in.

    Attributes:
        answers: The numbers of the answers seen in training, sorted.
        means: Their means, `(answers, templates, d)`.
    """

    answers: Labels
    means: Floats

    @classmethod
    def of(cls, pairs: Floats, order: Labels) -> "AnswerMeans":
        """Measure each answer's mean. `order`, `(n, 2)`, says which answer ends each half."""
        answers, counts = np.unique(order, return_counts=True)
        if np.median(counts) < 2:
            raise ProbebookError(
                "Most answers end only one statement, so centring by answer would leave nothing."
            )
        halves = pairs.swapaxes(1, 2)
        return cls(answers, np.array([halves[order == answer].mean(0) for answer in answers]))

    def __call__(self, pairs: Floats, order: Labels) -> Floats:
        """Return the centred pairs. An answer that training never saw gets the mean of all."""
        mean_of_all = self.means.mean(0, keepdims=True)
        means = np.concatenate([self.means, mean_of_all])
        seen = np.isin(order, self.answers)
        rows = np.where(seen, self.answers.searchsorted(order), len(means) - 1)
        return pairs - means[rows].swapaxes(1, 2)
