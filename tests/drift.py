"""`make drift`: rebuild the book as other processors would compute it, and see what moves.

Prints, for each rule of notebooks/tolerances.toml, the largest change from the committed notebooks.
"""

import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import regression

from probebook_app.book import chapters

# oneDNN and OpenBLAS choose their own kernels, so they are varied too.
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "OPENBLAS_CORETYPE": "Haswell"}
SETTINGS = {
    "one-thread": {"OMP_NUM_THREADS": "1"},
    "aten-default": {"ATEN_CPU_CAPABILITY": "default"},
    "mkl-compatible": {"MKL_CBWR": "COMPATIBLE", "ATEN_CPU_CAPABILITY": "avx2", **AVX2},
}


def changes(out, rules):
    """Yield every value of the book built in `out`, with the committed value."""
    for chapter in chapters.all_chapters():
        path = Path("notebooks", f"{chapter.name}.ipynb")
        committed = nbformat.read(chapters.SOURCES / path, 4)
        rebuilt = nbformat.read(out / path, 4)
        for old, new in zip(committed.cells, rebuilt.cells, strict=True):
            yield from regression.changes(old.get("outputs", []), new.get("outputs", []), rules)


def main(root):
    """Build the book under `root` with each setting, and return whether anything moved too far."""
    rules = regression.read_rules(chapters.SOURCES / "notebooks" / "tolerances.toml")
    table = {"tolerance": {rule.name: rule.tolerance for rule in rules}}
    failures = []
    for name, variables in SETTINGS.items():
        out = root / name
        environment = os.environ | variables | {"PROBEBOOK_CACHE": str((out / "cache").resolve())}
        command = [sys.executable, "-m", "probebook", "build", "--out", out]
        subprocess.run(command, env=environment, check=True)
        largest = {}
        for change in changes(out, rules):
            largest[change.rule.name] = max(change.size, largest.get(change.rule.name, 0))
            if not change.tolerated:
                failures.append(f"{name}: {change}")
        table[name] = largest
    for failure in failures:
        print(failure)
    print(pd.DataFrame(table).to_string(float_format="{:.4f}".format))
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
