"""One pair followed to its prediction, and what CCS learns if the sides are normalised together."""

import numpy as np
import pandas as pd
from scipy.special import expit

from probebook.data.pairs import Pair
from probebook.evaluation.cells import Cell
from probebook.probes.estimators import CCS
from probebook.probes.normalisation import Normalisation
from probebook.probes.protocol import RESTARTS, Protocol

SIDES = ("negative", "positive")


def first_test_pair(cell: Cell, texts: list[Pair] | None) -> pd.DataFrame:
    index = int(cell.test.argmax())
    statements = texts[index].texts[0] if texts else ("(not stored with the activations)",) * 2
    truth = [("false", "true")[int(side == cell.y[index])] for side in (0, 1)]
    frame = pd.DataFrame({"half": SIDES, "statement": statements, "truth": truth})
    return frame if cell.y[index] >= 0 else frame.drop(columns="truth")


def steps(cell: Cell, ccs: CCS) -> pd.DataFrame:
    """The first test pair at each stage, under the first template."""
    pair = cell.X_test[:1]
    stages = {
        "first feature, raw": pair[..., 0],
        "first feature, normalised": cell.normalisation(pair)[..., 0],
        "logit θᵀφ + b": ccs.project(pair) * ccs.norm_ + ccs.bias_,
        "output p": ccs.outputs(pair),
    }
    rows = [(stage, *values[0, 0]) for stage, values in stages.items()]
    return pd.DataFrame(rows, columns=["stage", *SIDES])


def outputs_by_normalisation(cell: Cell, protocol: Protocol) -> pd.DataFrame:
    """CCS's outputs on test pairs, under the first template, and whether they choose rightly."""
    pairs = cell.X_train
    both_sides = np.concatenate([pairs, pairs[:, :, ::-1]])
    frames = []
    for name, source in {"both sides together": both_sides, "each side apart": pairs}.items():
        normalise = Normalisation.of(source)
        probe = protocol.trainer(pairs, normalise).ccs(RESTARTS).best()
        outputs = expit(normalise(cell.X)[:, 0] @ probe.weights[0] + probe.bias)
        right = (outputs[:, 1] > outputs[:, 0]) == cell.y
        if cell.labelled and right[cell.known].mean() < 0.5:
            outputs = 1 - outputs
        frame = pd.DataFrame(outputs[cell.test], columns=list(SIDES))
        frames.append(frame.assign(normalised=name, label=cell.y_test, loss=probe.loss[0]))
    return pd.concat(frames, ignore_index=True)


def normalisation_effect(outputs: pd.DataFrame) -> pd.DataFrame:
    chosen = outputs["positive"] > outputs["negative"]
    columns = {"training loss": outputs["loss"], "share answered positive": chosen}
    if (outputs["label"] >= 0).all():
        columns["test accuracy"] = chosen == outputs["label"]
    return pd.DataFrame(columns).groupby(outputs["normalised"], sort=False).mean().reset_index()
