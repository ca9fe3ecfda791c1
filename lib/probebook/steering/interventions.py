"""The file of recorded interventions. See the manual's file formats."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probebook.probes.inputs import Floats
from probebook.store.tensorfile import Format, Tensors

INTERVENTIONS = Format("a file of interventions", "probebook.interventions", 1)


class Push(NamedTuple):
    """The arguments of `steer`. A vector of zeros leaves the model untouched."""

    vector: Floats
    ablate: bool = False


@dataclass(frozen=True)
class Interventions:
    """`about["runs"][run]["pushes"]` lists (direction, strength), with None for an ablation."""

    about: dict[str, Any]
    tensors: Tensors

    @classmethod
    def load(cls, path: Path) -> "Interventions":
        return cls(*INTERVENTIONS.read(path))

    @property
    def vectors(self) -> dict[str, Floats]:
        """What a strength of 1 adds."""
        return dict(zip(self.about["directions"], self.tensors["vectors"], strict=True))

    def pushes(self, run: str) -> list[Push]:
        vectors = self.vectors | {"": np.zeros_like(self.tensors["vectors"][0])}
        return [
            Push(vectors[name] * (1 if strength is None else strength), strength is None)
            for name, strength in self.about["runs"][run]["pushes"]
        ]

    def leads(self, run: str) -> pd.DataFrame:
        """A row for each statement, indexed by its label, and a column for each push.

        A column is (direction, strength), (direction, "ablated"), or ("", 0) for no push.
        """
        pushes = self.about["runs"][run]["pushes"]
        columns = [(name, "ablated" if size is None else size) for name, size in pushes]
        return pd.DataFrame(
            self.tensors[f"{run}/leads"].astype(np.float64),
            pd.Index(self.tensors[f"{run}/labels"], name="label"),
            pd.Index(columns, tupleize_cols=False),
        )
