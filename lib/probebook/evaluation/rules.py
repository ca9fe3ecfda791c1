"""The former home of the label-free rules for λ, which are in `comparison`."""

from probebook.evaluation.comparison import Ruled, apply_rules, spectra

__all__ = ["Ruled", "apply_rules", "spectra"]
