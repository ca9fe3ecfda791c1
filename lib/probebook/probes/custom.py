"""`--method FILE.py:NAME`: estimators from a user's own Python files."""

import inspect
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from probebook.errors import ProbebookError, first_line
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats, Labels
from probebook.probes.loss_probe import LossProbe, required_arguments
from probebook.probes.protocol import MD_AUTO, Protocol, listed

# A user's own methods: any scikit-learn estimator of pairs, or a bare loss.


def as_estimator(name: str, given: Any) -> Any:
    """An estimator as it is, a class with its defaults, or a function as a `LossProbe`'s loss."""
    if not isinstance(name, str) or not name.strip():
        raise ProbebookError(f"A method's name must be text, not {name!r}.")
    if name in (*(method.name for method in listed()), MD_AUTO):
        raise ProbebookError(f"One of the book's methods is called {name}. Choose another name.")
    if callable(given) and not hasattr(given, "fit"):
        return LossProbe(given)
    try:
        estimator = clone(given() if inspect.isclass(given) else given, safe=False)
    except (TypeError, RuntimeError, AttributeError) as error:
        raise ProbebookError(f"Cannot make the estimator {name}: {first_line(error)}") from error
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise ProbebookError(
            f"{name} must be a loss function, or an estimator with fit and predict, not "
            f"{type(given).__name__}."
        )
    return estimator


def needs_labels(estimator: Any) -> bool:
    last = _last_step(estimator)
    if isinstance(last, PairProbe):
        return last.needs_labels()
    tagged = hasattr(last, "__sklearn_tags__") and get_tags(last).target_tags.required
    return required_arguments(last.fit) > 1 or tagged


def under(protocol: Protocol, estimator: Any) -> Any:
    """A copy. Seeds left at None, and our probes' epochs left at 1,000, become the run's."""
    estimator = clone(estimator, safe=False)
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    for name, value in settings.items():
        step, _, setting = name.rpartition("__")
        ours = isinstance(settings.get(step, estimator), PairProbe)
        if setting == "random_state" and value is None:
            estimator.set_params(**{name: protocol.seed})
        elif setting == "epochs" and ours and value == Protocol.epochs:
            estimator.set_params(**{name: protocol.epochs})
    return estimator


def train_own(
    name: str, estimator: Any, pairs: Floats, y: Labels, queries: Floats
) -> dict[str, NDArray[Any]]:
    """Fit on `pairs`. Gives the "answers" `(1, queries, templates)`, and what else there is.

    That may be the "margins" `(1, queries)`, the "directions" and λ. A negative label marks an
    unlabelled pair. Single statements come as `(n, 1, 1, d)`.
    """
    estimator, (count, templates, halves, size) = clone(estimator, safe=False), queries.shape
    # An estimator gets the (n, d) or the (n, 2, d) that it was most likely written for.
    shape = (size,) if halves == 1 else (2, size) if templates == 1 else queries.shape[1:]
    X, Q = (each.reshape(-1, *shape).copy() for each in (pairs, queries))
    last, known = _last_step(estimator), y >= 0
    try:
        if known.all() or needs_labels(estimator):
            estimator.fit(X[known], y[known])
        else:
            estimator.fit(X)
        if getattr(type(last), "predict", None) is PairProbe.predict and halves == 2:
            steps = estimator.steps[:-1] if isinstance(estimator, Pipeline) else []
            leads = np.diff(last.project(estimator[:-1].transform(Q) if steps else Q))
            answers, margins = leads > 0, leads.reshape(count, -1).mean(1)
        else:
            answers, margins = np.asarray(estimator.predict(Q)), _margins(estimator, Q)
    except Exception as error:
        kind = "" if isinstance(error, ProbebookError) else f"{type(error).__name__}: "
        raise ProbebookError(
            f"The method {name} failed on X of the shape {X.shape}. {kind}{first_line(error)}"
        ) from error
    if answers.shape[:1] != (count,) or answers.size not in (count, count * templates):
        raise ProbebookError(f"{name} must predict once for each pair, not {answers.shape}.")
    if not np.isin(answers, (0, 1)).all():
        raise ProbebookError(f"{name} must predict 0 or 1, not {np.unique(answers)[:5]}.")
    found = {"answers": np.broadcast_to(answers.reshape(count, -1) == 1, (1, count, templates))}
    if margins.shape == (count,) and np.isfinite(margins).all():
        found["margins"] = margins[None]
    if np.shape(direction := getattr(last, "direction_", ())) == (size,):
        found["directions"] = np.array([direction], np.float64) / np.linalg.norm(direction)
    return found | ({"lambda": np.array(float(last.lam_))} if hasattr(last, "lam_") else {})


def _margins(estimator: Any, queries: Floats) -> Floats:
    """What ranks the queries, for an AUROC. It is empty if the estimator only predicts."""
    if hasattr(estimator, "decision_function"):
        return np.asarray(estimator.decision_function(queries), np.float64)
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(queries), np.float64)[..., -1]
    return np.empty(0)


def _last_step(estimator: Any) -> Any:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def load_methods(entries: Sequence[str]) -> dict[str, Any]:
    """Run each file, and take the estimator or the loss of that name from it."""
    methods = {}
    for entry in entries:
        file, _, name = entry.rpartition(":")
        if not file or not name.isidentifier():
            raise ProbebookError(f"A method of your own is given as FILE.py:NAME, not {entry!r}.")
        if name in methods:
            raise ProbebookError(f"Two methods are called {name}. Rename one of them.")
        defined = _run(Path(file).expanduser())
        if name not in defined:
            names = [other for other in defined if not other.startswith("_")]
            raise ProbebookError(f"{file} does not define {name}, only {names}.")
        methods[name] = as_estimator(name, defined[name])
    return methods


def _run(path: Path) -> dict[str, Any]:
    """Like a script, it may import the files beside it."""
    if not path.is_file():
        raise ProbebookError(f"There is no file {path}.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        return runpy.run_path(str(path), run_name="probebook_method")
    except (Exception, SystemExit) as error:
        raise ProbebookError(
            f"Running {path} raised {type(error).__name__}: {first_line(error)}"
        ) from error
