"""GPP computes in NumPy on the CPU, and in torch on other devices. The two spell it alike."""

import sys
from typing import Any

import numpy as np
import scipy.linalg

Array = Any  # A NumPy array or scalar, or a torch tensor.


def library_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def beside(other: Array, values: Any) -> Array:
    """The NumPy array `values`, in the library and on the device of `other`."""
    xp = library_of(other)
    return values if xp is np else xp.asarray(np.array(values, order="C"), device=other.device)


def to_numpy(array: Array) -> Any:
    return array if library_of(array) is np else array.cpu().numpy()


def solve_lower(lower: Array, right: Array) -> Array:
    if (xp := library_of(lower)) is not np:
        return xp.linalg.solve_triangular(lower, right, upper=False)
    if not right.size:  # An old SciPy refuses.
        return right
    return scipy.linalg.solve_triangular(lower, right, lower=True, check_finite=False)
