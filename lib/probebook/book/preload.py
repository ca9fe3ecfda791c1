"""What nearly every chapter imports. The process that forks the kernels imports it once."""

import gc
import importlib
import sys
import time
from pathlib import Path

_PACKAGE, _STARTED = Path(__file__).parents[1], time.time()

gc.disable()
for _module in (
    "torch", "seaborn", "sklearn.cluster", "ipykernel.kernelapp", "probebook.book.charts",
    "probebook.book.display", "probebook.book.needs", "probebook.evaluation.comparison",
    "probebook.gpp.uncertainty_baselines", "probebook.gpp.estimator", "probebook.probes.descent",
):  # fmt: skip
    importlib.import_module(_module)
gc.freeze()  # Or each kernel would walk through all these objects, and so copy their memory.
gc.enable()


def forget_if_stale(package: Path) -> None:
    """Import the library afresh if it was edited since, or if the build uses another copy."""
    if package != _PACKAGE or any(p.stat().st_mtime > _STARTED for p in package.rglob("*.py")):
        for name in [name for name in sys.modules if name.partition(".")[0] == "probebook"]:
            del sys.modules[name]
