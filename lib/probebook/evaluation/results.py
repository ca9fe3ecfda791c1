"""The former home of `transfer`, which is in `comparison`."""

from probebook.evaluation.comparison import transfer

__all__ = ["transfer"]
