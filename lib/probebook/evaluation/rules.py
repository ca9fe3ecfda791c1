"""Exact MD on each cell, with λ chosen by the rules that read no label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probebook.data.pairs import UNLABELLED
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.probes.inputs import Floats
from probebook.probes.search import FOLDS, train_rules
from probebook.store.cache import cached_map
from probebook.store.tensorfile import Tensors


@dataclass(frozen=True)
class Ruled:
    """One cell, and what `train_rules` found on its training pairs."""

    cell: Cell
    found: Tensors

    def accuracy_draws(self, rule: str) -> Floats:
        return scoring.sign_free_draws(self.cell, self.found[rule])


def apply_rules(cells: Sequence[Cell]) -> list[Ruled]:
    calls = [(cell.X_train, _folds(cell)) for cell in cells]
    return list(map(Ruled, cells, cached_map(train_rules, calls)))


def _folds(cell: Cell) -> list[NDArray[np.bool_]]:
    """Folds that keep the cell's groups whole, and read no label."""
    if cell.groups is None or len(np.unique(cell.groups[cell.train])) < 2:
        return []
    blind = replace(cell, y=np.full_like(cell.y, UNLABELLED))
    return [held[cell.train] for held in blind.folds(FOLDS)]


def spectra(ruled: Sequence[Ruled]) -> pd.DataFrame:
    """The lowest eigenvalues of the MD loss at λ = ½, as shares of the very lowest."""
    return pd.DataFrame(
        {
            "model": one.cell.model_title,
            "dataset": one.cell.data_title,
            "rank": rank,
            "share": share,
        }
        for one in ruled
        for rank, share in enumerate(one.found["spectrum"] / one.found["spectrum"][0], 1)
    )
