"""Save a fitted probe, and load it. See the manual's file formats."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from probebook.errors import ProbebookError, notify
from probebook.gpp.estimator import GPP
from probebook.gpp.probe import GPPProbe
from probebook.probes.baselines import BASELINES, LDA, Logistic
from probebook.probes.estimators import PairProbe
from probebook.probes.file_means import FileMeans
from probebook.probes.inputs import Floats
from probebook.probes.loss_probe import LossProbe
from probebook.probes.normalisation import AnswerMeans, Normalisation
from probebook.probes.protocol import METHOD_TABLE
from probebook.store.activations import EXTRACTOR_VERSION
from probebook.store.tensorfile import PROBE, Tensors

_ESTIMATORS = [method.estimator for method in METHOD_TABLE] + list(BASELINES.values())
_CLASSES = [type(estimator) for estimator in _ESTIMATORS] + [LossProbe, GPPProbe]
# The classes that a file may name, by that name.
_KINDS = {kind.__name__: kind for kind in _CLASSES}
# The others are made by `probebook fit` alone.
_PUBLIC_KINDS = [name for name, kind in _KINDS.items() if kind not in (LDA, Logistic, GPPProbe)]


def check_savable(probe: Any) -> None:
    """Refuse an estimator whose class is not one of the library's probes."""
    kind = type(probe)
    if kind not in _CLASSES:
        raise ProbebookError(
            "A saved probe holds no code, so it must be one of probebook's own "
            f"{', '.join(_PUBLIC_KINDS)}, and not {kind.__module__}.{kind.__name__}. Pickle a "
            "subclass, or any other estimator."
        )


def save_probe(
    probe: PairProbe | GPP, path: str | Path, about: Mapping[str, Any] | None = None
) -> None:
    """Write a fitted probe, with its normalisation, as safetensors.

    Args:
        probe: Any of the probes. A `LossProbe` is saved without its loss, and a `GPP` with its
            observations or their sums.
        path: A new file, or one that holds a probe.
        about: What the probe reads, such as the model and the layer. It is stored as JSON, so
            arrays come back as lists, and keys as text. By default the probe's own `about_`, if it
            was loaded from a file and not fitted since.
    """
    if type(probe) is not GPP:
        check_savable(probe)
    check_is_fitted(probe)
    settings = {
        name: None if name == "loss" else np.asarray(value).tolist()
        for name, value in probe.get_params(deep=False).items()
    }
    if not isinstance(settings.get("random_state", 0), int):
        settings["random_state"] = None
    fitted = ("norm_", "bias_", "lam_", "slope_")
    scalars = {name: getattr(probe, name) for name in fitted if hasattr(probe, name)}
    if about is None:
        about = getattr(probe, "about_", {})
    about = _as_json(dict(about), "about")
    header = {"kind": type(probe).__name__, "settings": settings, "fitted": scalars, "about": about}
    # `about` may not say which release extracted the states. A loaded probe keeps its own.
    loaded = vars(probe) if hasattr(probe, "about_") else {}
    header["extractor_version"] = loaded.get("_extractor_version", EXTRACTOR_VERSION)
    PROBE.check_destination(Path(path))
    if isinstance(probe, GPP):
        header["settings"] = settings | {"device": None}  # The reader may not have that device.
        header["columns"] = list(getattr(probe, "feature_names_in_", ()))
        PROBE.write(Path(path), header, probe._as_arrays())
        return
    tensors = {"direction": probe.direction_, **vars(probe._normalisation)}
    means = probe._answer_means
    if means:
        tensors |= {"answers": means.answers, "answer_means": means.means}
    files = probe._file_means
    if files:
        tensors |= {"file_means": files.means, "either_order": np.array(files.either_order)}
    if hasattr(probe, "class_difference_"):
        tensors["class_difference"] = probe.class_difference_
    if isinstance(probe, GPPProbe):
        tensors |= probe._observations
    PROBE.write(Path(path), header, tensors)


def _as_json(value: Any, where: str) -> Any:
    """Convert a value to the types that JSON holds. `where` names it in an error."""
    if hasattr(value, "tolist"):  # An array, a tensor or a NumPy number.
        value = value.tolist()
    if isinstance(value, Mapping):
        entries = {}
        for key, item in value.items():
            plain_key = _as_json(key, f"A key of {where}")
            text = plain_key if isinstance(plain_key, str) else json.dumps(plain_key)
            if text in entries:
                raise ProbebookError(
                    f"Keys are stored as text, and two keys of {where} become {text!r}. Rename one."
                )
            entries[text] = _as_json(item, f"{where}[{key!r}]")
        return entries
    if isinstance(value, list | tuple):
        return [_as_json(item, f"{where}[{index}]") for index, item in enumerate(value)]
    if isinstance(value, Path):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise ProbebookError(
        f"{where} is a {type(value).__name__}, which a saved probe cannot hold. Give text, a "
        "number, a list or a dictionary."
    )


def load_probe(path: str | Path) -> Any:
    """Read a file from `save_probe` or `probebook fit`. Its description is in `about_`."""
    header, tensors = PROBE.read(Path(path))
    if header["kind"] == "GPP":
        return _load_gpp(header, tensors)
    if header["kind"] not in _KINDS:
        raise ProbebookError(
            f"{path} holds a kind of probe that is unknown here. Upgrade probebook."
        )
    probe = _KINDS[header["kind"]](**header["settings"])
    probe._normalisation = Normalisation(tensors["mean"], tensors["gain"])
    probe.direction_ = tensors["direction"]
    probe.classes_ = np.array([0, 1])
    probe.about_ = header["about"]
    probe._extractor_version = header.get("extractor_version", 2)
    if "answers" in tensors:
        probe._answer_means = AnswerMeans(tensors["answers"], tensors["answer_means"])
    file_means = tensors.get("file_means", _means_in_header(probe.about_))
    if len(file_means):
        either_order = bool(tensors.get("either_order"))
        probe._file_means = FileMeans.of(file_means, tensors["gain"], either_order=either_order)
    if "class_difference" in tensors:
        probe.class_difference_ = tensors["class_difference"]
    if isinstance(probe, GPPProbe):
        probe.observe(tensors["observed"], tensors["observed_labels"])
    for name, value in header["fitted"].items():
        setattr(probe, name, value)
    if probe.about_.get("sign") == "unknown":
        notify(f"The sign of {path} is unknown: its answer 1 may mean false. Fit it with labels.")
    return probe


def _means_in_header(about: Mapping[str, Any]) -> Floats:
    """Return the files' means from where version 4 kept them."""
    files = about["files"] if isinstance(about.get("files"), list) else []  # It may be a user's.
    records = [file for file in files if isinstance(file, dict) and "file" in file]
    return np.array([file["training_mean"] for file in records if "training_mean" in file])


def _load_gpp(header: dict[str, Any], tensors: Tensors) -> GPP:
    gpp: Any = GPP(**header["settings"])._from_arrays(tensors)
    gpp.eps = tuple(gpp.eps) if isinstance(gpp.eps, list) else gpp.eps
    gpp.about_, gpp._extractor_version = header["about"], header["extractor_version"]
    if header["columns"]:
        gpp.feature_names_in_ = np.array(header["columns"], object)
    return gpp
