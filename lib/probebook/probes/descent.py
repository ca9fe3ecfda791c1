"""The matrix product of the training loop, for the benchmarks to time alone."""

from collections.abc import Callable

from torch import Tensor


def product(matrix: Tensor, batch: int) -> Callable[[Tensor], Tensor]:
    """Return the function x ↦ x @ matrix.T."""
    return lambda x: x @ matrix.T
