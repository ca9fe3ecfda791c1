"""GPP computes in NumPy on the CPU, and in torch on other devices. The two spell it alike.

SciPy's solvers would be no quicker: the idle threads of its BLAS take the cores of NumPy's.
"""

import sys
from typing import Any

import numpy as np

Array = Any  # A NumPy array or scalar, or a torch tensor.


def library_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def beside(other: Array, values: Any) -> Array:
    """The NumPy array `values`, in the library and on the device of `other`."""
    xp = library_of(other)
    return values if xp is np else xp.asarray(np.array(values, order="C"), device=other.device)


def to_numpy(array: Array) -> Any:
    return array if library_of(array) is np else array.cpu().numpy()
