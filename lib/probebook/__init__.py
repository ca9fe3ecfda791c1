"""Probes for contrast pairs, and the activations to train them on.

The names in `__all__` and the module `intervals` are the public interface. Each loads when first
used, so that `probebook --help` is quick, and the probes work without transformers.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probebook.errors import ProbebookError
    from probebook.evaluation import intervals as intervals
    from probebook.evaluation.arrays import compare, load_activations
    from probebook.evaluation.cells import Cell
    from probebook.evaluation.experiments import compare_cells, mean_over_cells
    from probebook.extraction.states import extract
    from probebook.gpp.estimator import GPP
    from probebook.probes.baselines import MassMean
    from probebook.probes.clusters import ClusterNormalisation
    from probebook.probes.displacements import Displacements
    from probebook.probes.estimators import (
        CCS,
        MA,
        MD,
        SMR,
        VINC,
        DisplacementPCA,
        RandomProbe,
        SupervisedProbe,
    )
    from probebook.probes.loss_probe import LossProbe
    from probebook.probes.metrics import sign_free_accuracy
    from probebook.probes.steering_vector import steering_vector
    from probebook.steering.hooks import steer
    from probebook.store.saved_probes import load_probe, save_probe
    from probebook_app.loading import load_cells

__all__ = [
    "CCS",
    "GPP",
    "MA",
    "MD",
    "SMR",
    "VINC",
    "Cell",
    "ClusterNormalisation",
    "DisplacementPCA",
    "Displacements",
    "LossProbe",
    "MassMean",
    "ProbebookError",
    "RandomProbe",
    "SupervisedProbe",
    "compare",
    "compare_cells",
    "extract",
    "load_activations",
    "load_cells",
    "load_probe",
    "mean_over_cells",
    "save_probe",
    "sign_free_accuracy",
    "steer",
    "steering_vector",
]

_MODULES = {
    "CCS": "probes.estimators",
    "MA": "probes.estimators",
    "MD": "probes.estimators",
    "SMR": "probes.estimators",
    "VINC": "probes.estimators",
    "DisplacementPCA": "probes.estimators",
    "RandomProbe": "probes.estimators",
    "SupervisedProbe": "probes.estimators",
    "ClusterNormalisation": "probes.clusters",
    "load_activations": "evaluation.arrays",
    "load_probe": "store.saved_probes",
    "save_probe": "store.saved_probes",
    "compare": "evaluation.arrays",
    "Cell": "evaluation.cells",
    "compare_cells": "evaluation.experiments",
    "mean_over_cells": "evaluation.experiments",
    "LossProbe": "probes.loss_probe",
    "Displacements": "probes.displacements",
    "MassMean": "probes.baselines",
    "steering_vector": "probes.steering_vector",
    "GPP": "gpp.estimator",
    "ProbebookError": "errors",
    "extract": "extraction.states",
    "sign_free_accuracy": "probes.metrics",
    "steer": "steering.hooks",
}


def __getattr__(name: str) -> Any:
    if name == "load_cells":  # It starts from the names of data sets, so the application has it.
        return importlib.import_module("probebook_app.loading").load_cells
    if name == "intervals":
        return importlib.import_module("probebook.evaluation.intervals")
    if name not in _MODULES:
        raise AttributeError(f"module 'probebook' has no attribute {name!r}")
    return getattr(importlib.import_module(f"probebook.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "intervals"})
