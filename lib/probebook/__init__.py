"""Probes for contrast pairs, and the activations to train them on.

The names in `__all__` and the module `intervals` are the public interface. Each loads when first
used, so that `probebook --help` is quick, and the probes work without transformers.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probebook.errors import ProbebookError as ProbebookError
    from probebook.evaluation import intervals as intervals
    from probebook.evaluation.arrays import compare as compare
    from probebook.evaluation.arrays import load_activations as load_activations
    from probebook.evaluation.cells import Cell as Cell
    from probebook.evaluation.experiments import compare_cells as compare_cells
    from probebook.evaluation.experiments import mean_over_cells as mean_over_cells
    from probebook.extraction.states import extract as extract
    from probebook.gpp.estimator import GPP as GPP
    from probebook.probes.baselines import MassMean as MassMean
    from probebook.probes.clusters import ClusterNormalisation as ClusterNormalisation
    from probebook.probes.displacements import Displacements as Displacements
    from probebook.probes.estimators import CCS as CCS
    from probebook.probes.estimators import MA as MA
    from probebook.probes.estimators import MD as MD
    from probebook.probes.estimators import SMR as SMR
    from probebook.probes.estimators import VINC as VINC
    from probebook.probes.estimators import DisplacementPCA as DisplacementPCA
    from probebook.probes.estimators import RandomProbe as RandomProbe
    from probebook.probes.estimators import SupervisedProbe as SupervisedProbe
    from probebook.probes.loss_probe import LossProbe as LossProbe
    from probebook.probes.metrics import sign_free_accuracy as sign_free_accuracy
    from probebook.probes.steering_vector import steering_vector as steering_vector
    from probebook.steering.hooks import steer as steer
    from probebook.store.saved_probes import load_probe as load_probe
    from probebook.store.saved_probes import save_probe as save_probe
    from probebook_app.loading import load_cells as load_cells

_PROBES = ("CCS", "MA", "MD", "SMR", "VINC", "DisplacementPCA", "RandomProbe", "SupervisedProbe")
_NAMES_IN = {
    "probebook.errors": ["ProbebookError"],
    "probebook.evaluation.arrays": ["compare", "load_activations"],
    "probebook.evaluation.cells": ["Cell"],
    "probebook.evaluation.experiments": ["compare_cells", "mean_over_cells"],
    "probebook.extraction.states": ["extract"],
    "probebook.gpp.estimator": ["GPP"],
    "probebook.probes.baselines": ["MassMean"],
    "probebook.probes.clusters": ["ClusterNormalisation"],
    "probebook.probes.displacements": ["Displacements"],
    "probebook.probes.estimators": _PROBES,
    "probebook.probes.loss_probe": ["LossProbe"],
    "probebook.probes.metrics": ["sign_free_accuracy"],
    "probebook.probes.steering_vector": ["steering_vector"],
    "probebook.steering.hooks": ["steer"],
    "probebook.store.saved_probes": ["load_probe", "save_probe"],
    "probebook_app.loading": ["load_cells"],  # It starts from the names of data sets.
}
__all__ = sorted(name for names in _NAMES_IN.values() for name in names)


def __getattr__(name: str) -> Any:
    if name == "intervals":
        return importlib.import_module("probebook.evaluation.intervals")
    for module, names in _NAMES_IN.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'probebook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "intervals"})
