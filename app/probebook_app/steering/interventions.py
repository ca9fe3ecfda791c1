"""Read the file of recorded interventions. See the manual's file formats."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probebook.probes.inputs import Floats
from probebook.store.tensorfile import Format, Tensors

INTERVENTIONS = Format("a file of interventions", "probebook.interventions", 1)


class Push(NamedTuple):
    """One push, as the arguments of `steer`. A vector of zeros leaves the model untouched."""

    vector: Floats
    ablate: bool = False


@dataclass(frozen=True)
class Interventions:
    """A model's recorded answers on statements, under pushes along several directions.

    `about["runs"][run]["pushes"]` lists (direction, strength). The direction "" is no push, and the
    strength None is an ablation.
    """

    about: dict[str, Any]
    tensors: Tensors

    @classmethod
    def load(cls, path: str | Path) -> "Interventions":
        """Read the file."""
        return cls(*INTERVENTIONS.read(Path(path)))

    @property
    def vectors(self) -> dict[str, Floats]:
        """For each direction, the vector that a strength of 1 adds."""
        return dict(zip(self.about["directions"], self.tensors["vectors"], strict=True))

    def pushes(self, run: str) -> list[Push]:
        """List a run's pushes, in the order of its columns."""
        vectors = self.vectors | {"": np.zeros_like(self.tensors["vectors"][0])}
        pushes = []
        for name, strength in self.about["runs"][run]["pushes"]:
            if strength is None:
                pushes.append(Push(vectors[name], ablate=True))
            else:
                pushes.append(Push(vectors[name] * strength))
        return pushes

    def leads(self, run: str) -> pd.DataFrame:
        """Give by how much the logit of the word for true leads that of the word for false.

        There is a row for each statement, indexed by its label, and a column for each push.
        A column is (direction, strength), (direction, "ablated"), or ("", 0) for no push.
        """
        pushes = self.about["runs"][run]["pushes"]
        columns = [(name, "ablated" if size is None else size) for name, size in pushes]
        return pd.DataFrame(
            self.tensors[f"{run}/leads"].astype(np.float64),
            pd.Index(self.tensors[f"{run}/labels"], name="label"),
            pd.Index(columns, tupleize_cols=False),
        )
