"""Keep a fitted probe in a file, and read an activation file's arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

import probebook
from probebook.errors import ProbebookError
from probebook.probes.estimators import PairProbe
from probebook.probes.normalisation import Normalisation
from probebook.results.loading import read_cell
from probebook.tensorfile import PROBE

_KINDS = ("CCS", "MD", "MA", "SMR", "DisplacementPCA", "RandomProbe", "SupervisedProbe")


class PairArrays(NamedTuple):
    X: NDArray[Any]
    y: NDArray[np.int64]
    train: NDArray[np.bool_]
    model_answers: NDArray[np.int64]


def load_activations(path: str | Path, *, part: str | None = None, layer: int = -1) -> PairArrays:
    """Read a file from `probebook extract`.

    Args:
        path: The file.
        part: "encoder" or "decoder". By default the decoder, if there is one.
        layer: By default the last in the file.

    Returns:
        `X` of shape `(pairs, templates, 2, d)`; the labels `y`; the booleans `train`; and
        `model_answers`, the model's own calibrated choice in each pair. −1 marks a missing label
        or answer.
    """
    cell = read_cell(Path(path), part, layer)
    return PairArrays(cell.X, cell.y, cell.train, cell.model_answers(calibrated=True))


def save_probe(probe: PairProbe, path: str | Path, about: Mapping[str, Any] | None = None) -> None:
    """Write a fitted probe of contrast pairs, with its normalisation, as safetensors.

    Args:
        probe: Any of the probes but `GPP`.
        path: A new file, or one that holds a probe.
        about: What the probe reads, such as the model and the layer, in values that JSON can hold.
            By default the probe's own `about_`, if it was loaded from a file.
    """
    if type(probe).__name__ not in _KINDS:
        raise ProbebookError(f"save_probe takes one of {_KINDS}, not {type(probe).__name__}.")
    check_is_fitted(probe)
    settings = {name: np.asarray(value).tolist() for name, value in probe.get_params().items()}
    if not isinstance(settings.get("random_state", 0), int):
        settings["random_state"] = None
    scalars = {
        name: getattr(probe, name) for name in ("norm_", "bias_", "lam_") if hasattr(probe, name)
    }
    header = {"kind": type(probe).__name__, "settings": settings, "fitted": scalars}
    header["about"] = dict(getattr(probe, "about_", {}) if about is None else about)
    PROBE.check_destination(Path(path))
    PROBE.write(Path(path), header, {"direction": probe.direction_, **vars(probe._normalisation)})


def load_probe(path: str | Path) -> PairProbe:
    """Read a file from `save_probe` or `probebook fit`. What was said of it is in `about_`."""
    header, tensors = PROBE.read(Path(path))
    if header["kind"] not in _KINDS:
        raise ProbebookError(
            f"{path} holds a kind of probe that is unknown here. Upgrade probebook."
        )
    probe = getattr(probebook, header["kind"])(**header["settings"])
    probe._normalisation = Normalisation(tensors["mean"], tensors["gain"])
    probe.direction_, probe.classes_, probe.about_ = (
        tensors["direction"],
        np.array([0, 1]),
        header["about"],
    )
    vars(probe).update(header["fitted"])
    return probe
