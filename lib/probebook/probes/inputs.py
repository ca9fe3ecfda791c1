"""Check and convert the arrays and settings that a caller hands to a probe."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from probebook.errors import NotApplicable, ProbebookError, first_line, notify

Floats = NDArray[np.float64]
Labels = NDArray[np.int64]

# When this share of the pairs has one label, centring removes most of what the labels mean.
_NEARLY_ALL = 0.9
# A small draw from balanced pairs may be one-sided by luck. So many of one label are not.
_BEYOND_LUCK = 15
FLIP_HALF = (
    "Flip half of the pairs, and their labels: X[::2] = X[::2, ..., ::-1, :] and "
    "y[::2] = 1 - y[::2], in NumPy. `probebook extract` does so for ready pairs. If each side "
    "always ends in one word, draw as many pairs of each label instead."
)


def as_numbers(values: Any, name: str) -> NDArray[Any]:
    """Convert an array, a tensor on any device or nested lists to a finite NumPy array."""
    if isinstance(values, torch.Tensor):
        tensor = values.detach().cpu()
        # NumPy has no bfloat16.
        values = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ProbebookError(f"{name} is not an array of numbers: {first_line(error)}") from None
    if array.dtype.kind not in "biuf":
        raise ProbebookError(f"{name} must hold real numbers, not {array.dtype}.")
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ProbebookError(f"{name} holds NaN or infinite values, the first at {name}{where}.")
    return array


def as_pairs(X: Any) -> Floats:
    """Check the activations of contrast pairs, and return them as `(n, templates, 2, d)`."""
    pairs = as_numbers(X, "X").astype(np.float64, copy=False)
    if pairs.ndim not in (3, 4) or pairs.shape[-2] != 2 or not pairs.size:
        raise ProbebookError(
            f"X must have the shape (n, 2, d) or (n, templates, 2, d), not {pairs.shape}. "
            "X[..., 0, :] is the negative statement; for one pair, pass X[None]."
        )
    return pairs if pairs.ndim == 4 else pairs[:, None]


def as_labels(y: Any, count: int, allowed: Collection[int] = (0, 1)) -> Labels:
    """Check that `y` holds `count` labels, all of them `allowed`, and return them as integers."""
    labels = as_numbers(y, "y")
    if labels.shape != (count,):
        raise ProbebookError(f"y must have the shape ({count},), not {labels.shape}.")
    others = np.setdiff1d(labels, list(allowed))
    if others.size:
        raise ProbebookError(f"y must hold only 0 and 1, but holds {others[0]:g}.")
    return labels.astype(np.int64)


def check_both_labels(y: Any, most: float = _NEARLY_ALL) -> None:
    """Refuse pairs of which the share `most`, or more, have one label. −1 does not count."""
    if y is None:
        return
    labels = np.asarray(y.cpu() if isinstance(y, torch.Tensor) else y)
    values, counts = np.unique(labels[labels != -1], return_counts=True)
    if not counts.size or counts.max() < most * counts.sum():
        return
    message = (
        f"{counts.max():,} of the {counts.sum():,} labelled pairs have the same label, "
        f"{values[counts.argmax()]}. Each side is centred on its own mean, which removes a concept "
        f"that keeps to one side, so the probe cannot learn it. {FLIP_HALF}"
    )
    if 2 * counts.max() - counts.sum() >= _BEYOND_LUCK:
        raise NotApplicable(message)
    notify(f"Warning: {message}")


def as_answer_order(order: Any, count: int) -> Labels:
    """Check the numbers of the answers that end each half, `(count, 2)`, and return them."""
    answers = as_numbers(order, "answer_order")
    if answers.shape != (count, 2) or (answers % 1).any():
        raise ProbebookError(
            f"answer_order must hold whole numbers in the shape ({count}, 2), not "
            f"{answers.dtype} in {answers.shape}: which answer ends each half."
        )
    return answers.astype(np.int64)


def is_whole_number(value: Any) -> bool:
    """Tell whether a value is an integer of Python's or NumPy's. True and False are not."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_count(name: str, value: Any) -> None:
    """Refuse a setting that is not a whole number of at least 1."""
    if not is_whole_number(value) or value < 1:
        raise ProbebookError(f"{name} must be a whole number, at least 1, not {value!r}.")


def check_seed(seed: Any) -> None:
    """Refuse anything but a seed that NumPy takes, and that gives the same result each time."""
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise ProbebookError(f"seed must be from 0 to {2**32 - 1}, not {seed!r}.")


def check_positive(name: str, value: Any) -> None:
    """Refuse a setting that is not a finite number above 0."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ProbebookError(f"{name} must be a positive number, not {value!r}.")


def check_lambda(value: Any, name: str = "lam") -> None:
    """Refuse a setting that is not a number from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ProbebookError(f"{name} must be a number from 0 to 1, not {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[str | None, ...]) -> None:
    """Refuse a setting that is not one of the `choices`."""
    if value not in choices:
        allowed = " or ".join(repr(choice) for choice in choices)
        raise ProbebookError(f"{name} must be {allowed}, not {value!r}.")
