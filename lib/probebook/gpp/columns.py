"""The columns of a data frame, which must come in the order that they were observed in."""

from itertools import zip_longest
from typing import Any

import numpy as np

from probebook.errors import ProbebookError


def remember_columns(estimator: Any, X: Any) -> None:
    """As in scikit-learn, `feature_names_in_` is set only if all the names are text."""
    estimator._columns = names = list(getattr(X, "columns", ()))
    vars(estimator).pop("feature_names_in_", None)
    if names and all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, object)


def check_columns(estimator: Any, X: Any) -> None:
    """Columns that are not named by text may have any names, but not the same ones reordered."""
    seen, given = getattr(estimator, "_columns", []), list(getattr(X, "columns", ()))
    if not (seen and given) or seen == given:
        return
    named = all(isinstance(name, str) for name in (*seen, *given))
    if named or set(seen) == set(given):
        was, now = next(pair for pair in zip_longest(seen, given) if pair[0] != pair[1])
        raise ProbebookError(
            "The feature names must be those of fit, in the same order, but X has the column "
            f"{now!r} where {was!r} was."
        )
