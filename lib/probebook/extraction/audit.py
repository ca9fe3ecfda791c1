"""Check an activation file against the model and the data that it claims to come from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from probebook.extraction.model import model_of
from probebook.extraction.pairs import extract_answers, extract_states
from probebook.options import ExtractionOptions
from probebook.store.activations import Activations

# Storing as float16 rounds by up to 2⁻¹¹ of a value, and other hardware adds a little. A model that
# computes in half precision rounds at every layer, and differently in another batch.
_TOLERANCES = {"float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}


@dataclass(frozen=True)
class Audit:
    """Differences are relative to the largest value in the same state vector."""

    hashed: int
    extracted: int
    states: float
    zero_shot: float | None
    tolerance: float

    def __str__(self) -> str:
        answers = "" if self.zero_shot is None else f", {self.zero_shot:.1e} in the answers"
        return (
            f"{self.hashed} rows match; on {self.extracted} of them the largest difference is "
            f"{self.states:.1e} in the states{answers} (limit {self.tolerance:.0e})"
        )

    @property
    def passed(self) -> bool:
        return self.states <= self.tolerance and (self.zero_shot or 0) <= self.tolerance


def audit(
    path: Path,
    *,
    rows: int,
    seed: int | None = None,
    model: str | None = None,
    data: str | None = None,
    options: ExtractionOptions,
) -> Audit:
    """Compare every row's hash with the data, and re-extract `rows` random rows, uncached."""
    stored = Activations.load(path)
    about = stored.provenance
    pairs = stored.pairs(data or about["data"], options)
    loaded = model_of(about, model, options)
    chosen = np.random.default_rng(seed).permutation(len(pairs))[:rows]
    some, answers = [pairs[k] for k in chosen], stored.zero_shot is not None
    fresh = extract_states(loaded, some, stored.layers, cache=False, zero_shot=answers)
    states = max(_difference(stored.states[part][chosen], fresh[part]) for part in stored.states)
    zero_shot = None
    if stored.zero_shot is not None:
        if "zero_shot" not in fresh:
            asked = np.flatnonzero(~np.isnan(stored.zero_shot[:, 0, 0]))
            chosen = np.random.default_rng(seed).permutation(asked)[:rows]
            fresh["zero_shot"] = extract_answers(loaded, [pairs[k] for k in chosen], cache=False)
        zero_shot = _difference(stored.zero_shot[chosen], fresh["zero_shot"])
    extracted = min(rows, len(pairs))
    return Audit(len(pairs), extracted, states, zero_shot, _TOLERANCES[about["dtype"]])


def _difference(stored: np.ndarray, fresh: np.ndarray) -> float:
    largest = np.maximum(np.abs(fresh).max(-1), np.finfo(np.float32).tiny)
    return float((np.abs(stored - fresh).max(-1) / largest).max())
