"""A user's own methods: any scikit-learn estimator of pairs, or a bare loss function.

They are loaded from `--method FILE.py:NAME` or handed to `pb.compare`, and then trained beside the
book's methods.
"""

import contextlib
import copy
import inspect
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
from probebook.probes.normalisation import Normalisation
from probebook.probes.protocol import Protocol, listed_methods


def as_estimator(name: str, given: Any) -> Any:
    """Make an unfitted estimator from what a user gave.

    An estimator is copied, a class gets its default arguments, and a function becomes the loss of a
    `LossProbe`.
    """
    if not isinstance(name, str) or not name.strip():
        raise ProbebookError(f"A method's name must be text, not {name!r}.")
    if name in [method.name for method in listed_methods()]:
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
    """Tell whether an estimator, or the last step of a pipeline, cannot be fitted without `y`."""
    classifier = _last_step(estimator)
    if isinstance(classifier, PairProbe):
        return classifier.needs_labels()
    if required_arguments(classifier.fit) > 1:
        return True
    return hasattr(classifier, "__sklearn_tags__") and get_tags(classifier).target_tags.required


def with_run_settings(protocol: Protocol, estimator: Any) -> Any:
    """Return a copy of the estimator that has the run's seed and epochs, unless it set its own.

    That is every `random_state` left at None, and the `epochs` of our own probes left at 1,000.
    """
    estimator = clone(estimator, safe=False)
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    for full_name, value in parameters.items():
        step, _, name = full_name.rpartition("__")  # A pipeline calls them STEP__NAME.
        owner = parameters.get(step, estimator)
        if name == "random_state" and value is None:
            estimator.set_params(**{full_name: protocol.seed})
        elif name == "epochs" and isinstance(owner, PairProbe) and value == Protocol.epochs:
            estimator.set_params(**{full_name: protocol.epochs})
    return estimator


def train_user_method(
    name: str, estimator: Any, pairs: Floats, y: Labels, queries: Floats, whole: bool = False
) -> dict[str, Any]:
    """Fit a copy of a user's estimator on `pairs`, and ask it about `queries`.

    A negative label marks an unlabelled pair. Single statements come as `(n, 1, 1, d)`.

    Returns:
        Its "answers", `(1, queries, templates)`. If the estimator has them, also its "margins",
        `(1, queries)`, its "directions", `(1, d)`, and its "lambda". `fitted_probe` reads the
        rest: the fitted arrays of one of our own probes or, with `whole`, the estimator itself.
    """
    estimator = clone(estimator, safe=False)
    count, templates, halves, dimensions = queries.shape
    X_train, X_query = _in_simplest_shape(pairs), _in_simplest_shape(queries)
    labelled = y >= 0
    try:
        if labelled.all() or needs_labels(estimator):
            estimator.fit(X_train[labelled], y[labelled])
        else:
            estimator.fit(X_train)
        answers, margins = _answers_and_margins(estimator, X_query, are_pairs=halves == 2)
    except Exception as error:
        kind = "" if isinstance(error, ProbebookError) else f"{type(error).__name__}: "
        message = f"The method {name} failed on X of the shape {X_train.shape}."
        if halves == 2 and type(error) is ValueError:
            message += " If it needs rows (n, d), start its pipeline with pb.Displacements()."
        raise ProbebookError(f"{message} {kind}{first_line(error)}") from error
    if answers.shape[:1] != (count,) or answers.size not in (count, count * templates):
        raise ProbebookError(f"{name} must predict once for each pair, not {answers.shape}.")
    if not np.isin(answers, (0, 1)).all():
        raise ProbebookError(f"{name} must predict 0 or 1, not {np.unique(answers)[:5]}.")

    says_true = answers.reshape(count, -1) == 1
    found: dict[str, Any] = {"answers": np.broadcast_to(says_true, (1, count, templates))}
    if margins.shape == (count,) and np.isfinite(margins).all():
        found["margins"] = margins[None]
    classifier = _last_step(estimator)
    direction = getattr(classifier, "direction_", ())
    if np.shape(direction) == (dimensions,):
        found["directions"] = np.array([direction], np.float64) / np.linalg.norm(direction)
    # A user's `lam_` may be missing, None, or anything else that is not one number.
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        found["lambda"] = np.array(float(classifier.lam_))
    if whole:
        found["estimator"] = estimator
    elif is_all_arrays(estimator):
        found |= vars(estimator._normalisation)
        found |= {key: np.array(value) for key, value in vars(estimator).items() if key[-1] == "_"}
    return found


def is_all_arrays(estimator: Any) -> bool:
    """Tell whether this is one of our own linear probes, whose whole fit the cache can hold."""
    is_ours = type(estimator).__module__.startswith("probebook.probes.")
    return is_ours and isinstance(estimator, PairProbe)


def fitted_probe(unfitted: Any, found: dict[str, Any]) -> Any:
    """Return the estimator that `train_user_method` fitted, given an unfitted copy to fill in."""
    if "estimator" in found:
        return found["estimator"]
    unfitted._normalisation = Normalisation(found["mean"], found["gain"])
    for key, value in found.items():
        if key.endswith("_"):
            setattr(unfitted, key, value.copy() if value.ndim else value.item())
    return unfitted


def reversed_probe(estimator: Any) -> Any:
    """Return a copy with the opposite sign, if the estimator is or ends in a probe of pairs."""
    if not isinstance(_last_step(estimator), PairProbe):
        return estimator
    opposite = copy.deepcopy(estimator)
    _last_step(opposite).reverse()
    return opposite


def _in_simplest_shape(states: Floats) -> Floats:
    """Copy the states as `(n, d)` or `(n, 2, d)` where possible, which most estimators expect."""
    count, templates, halves, dimensions = states.shape
    if halves == 1:
        return states.reshape(-1, dimensions).copy()
    if templates == 1:
        return states.reshape(count, 2, dimensions).copy()
    return states.copy()


def _answers_and_margins(
    estimator: Any, X: Floats, *, are_pairs: bool
) -> tuple[NDArray[Any], Floats]:
    """Return the predictions, and the scores that rank them for an AUROC, which may be empty."""
    classifier = _last_step(estimator)
    inherits_our_predict = getattr(type(classifier), "predict", None) is PairProbe.predict
    if are_pairs and inherits_our_predict:
        # Like the book's methods, it then answers once for each template.
        if isinstance(estimator, Pipeline) and len(estimator.steps) > 1:
            projections = classifier.project(estimator[:-1].transform(X))
        else:
            projections = classifier.project(X)
        separations = np.diff(projections)
        return separations > 0, separations.reshape(len(X), -1).mean(1)

    answers = np.asarray(estimator.predict(X))
    if hasattr(estimator, "decision_function"):
        return answers, np.asarray(estimator.decision_function(X), np.float64)
    if hasattr(estimator, "predict_proba"):
        return answers, np.asarray(estimator.predict_proba(X), np.float64)[..., -1]
    return answers, np.empty(0)


def _last_step(estimator: Any) -> Any:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator
