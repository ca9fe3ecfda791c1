"""`make drift`: rebuild the book as other processors would compute it, and see what moves.

Prints, for each rule of notebooks/tolerances.toml, the largest change from the committed notebooks.
"""

import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd

from probebook.book import chapters, regression

# oneDNN does the training's matrix products and OpenBLAS the eigenvectors, so they are varied too.
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "OPENBLAS_CORETYPE": "Haswell"}
SETTINGS = {
    "one-thread": {"OMP_NUM_THREADS": "1"},
    "aten-default": {"ATEN_CPU_CAPABILITY": "default"},
    "mkl-compatible": {"MKL_CBWR": "COMPATIBLE", "ATEN_CPU_CAPABILITY": "avx2", **AVX2},
}


def changes(out, rules):
    for chapter in chapters.all_chapters():
        then, now = (
            nbformat.read(folder / "notebooks" / f"{chapter.name}.ipynb", 4).cells
            for folder in (chapters.SOURCES, out)
        )
        for old, new in zip(then, now, strict=True):
            yield from regression.changes(old.get("outputs", []), new.get("outputs", []), rules)


def main(root):
    rules = regression.read_rules(chapters.SOURCES / "notebooks" / "tolerances.toml")
    largest, failures = {"tolerance": {rule.name: rule.tolerance for rule in rules}}, []
    for name, variables in SETTINGS.items():
        out = root / name
        environment = os.environ | variables | {"PROBEBOOK_CACHE": str((out / "cache").resolve())}
        command = [sys.executable, "-m", "probebook", "build", "--out", out]
        subprocess.run(command, env=environment, check=True)
        sizes = largest[name] = {}
        for change in changes(out, rules):
            sizes[change.rule.name] = max(change.size, sizes.get(change.rule.name, 0))
            if not change.tolerated:
                failures.append(f"{name}: {change}")
    print(*failures, pd.DataFrame(largest).to_string(float_format="{:.4f}".format), sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
