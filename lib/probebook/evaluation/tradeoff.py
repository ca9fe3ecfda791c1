"""MD along λ: the two spreads that it trades, its accuracy, and its likeness to CCS."""

import numpy as np
import pandas as pd

from probebook.evaluation.cells import Cell
from probebook.probes.inputs import Floats
from probebook.probes.metrics import cosines, hits, sign_free
from probebook.probes.normalisation import Normalisation
from probebook.probes.protocol import Protocol, train_ccs

# Evenly spaced in log(1 − λ), since nearly everything happens close to 1.
LAMBDAS = (1 - np.logspace(0, -3, 25)).round(4)


def along_lambda(cell: Cell, protocol: Protocol) -> pd.DataFrame:
    """A row for exact MD at each λ, then one for each of the twenty CCS probes and ten random."""
    trainer = protocol.trainer(cell.X_train)
    _, references = train_ccs(trainer)
    directions = {
        "MD": trainer.md_exact([protocol.text_lambda(lam) for lam in LAMBDAS]).directions,
        "CCS": references,
        "Random": trainer.random(10).directions,
    }
    frames = []
    for method, found in directions.items():
        frame = describe(cell, trainer.normalisation, found, references)
        if method == "CCS":  # Leave out each probe's cosine of 1 with itself.
            frame["cosine"] = (frame["cosine"] * len(found) - 1) / (len(found) - 1)
        frame.insert(0, "lambda", LAMBDAS if method == "MD" else np.nan)
        frame.insert(0, "method", method)
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def describe(
    cell: Cell, normalise: Normalisation, directions: Floats, references: Floats
) -> pd.DataFrame:
    """Each direction's spreads on the training pairs, cosine to CCS, and test accuracy."""
    negative, positive = np.concatenate(normalise(cell.X_train)).swapaxes(0, 1) @ directions.T
    columns = {
        "sigma_d": np.sqrt(((positive - negative) ** 2).mean(0)),
        "sigma_m": np.sqrt(((positive + negative) ** 2).mean(0)),
        "cosine": cosines(directions, references).mean(1),
    }
    if cell.labelled:
        right = hits(directions, normalise.displacements(cell.X_test), cell.y_test)
        columns["accuracy"] = sign_free(right.mean(1))
    return pd.DataFrame(columns)
