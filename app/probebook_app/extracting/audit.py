"""Check an activation file against the model and the data that it claims to come from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from probebook.store.activations import Activations
from probebook_app.data.stored import stored_pairs
from probebook_app.extracting.jobs import extract_answers, extract_states, model_from_provenance
from probebook_app.options import ExtractionOptions

# Storing as float16 rounds by up to 2⁻¹¹ of a value, and other hardware adds a little. A model that
# computes in half precision rounds at every layer, and differently in another batch.
_AUDIT_TOLERANCES = {"float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}


@dataclass(frozen=True)
class Audit:
    """The result of an audit. A difference is a share of the largest value in the same vector.

    Attributes:
        hashed: The number of rows whose hash matches the data.
        extracted: The number of rows that were extracted again.
        states: The largest difference between a stored state and a fresh one.
        zero_shot: The same for the answers' log-probabilities, if the file has any.
        tolerance: The largest difference that passes.
    """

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
        """Whether the states and the answers are both within the tolerance."""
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
    """Check an activation file against the model and the data that it claims to come from.

    Every row's hash is compared with the data, and `rows` random rows are extracted again, without
    the cache. `model` and `data` say where those are, if the names in the file do not find them.
    """
    stored = Activations.load(path)
    provenance = stored.provenance
    pairs = stored_pairs(stored, data or provenance["data"], options)
    loaded = model_from_provenance(provenance, model, options)
    chosen = np.random.default_rng(seed).permutation(len(pairs))[:rows]
    has_answers = stored.zero_shot is not None
    fresh = extract_states(
        loaded,
        [pairs[k] for k in chosen],
        stored.layers,
        cache=False,
        zero_shot=has_answers,
        pool=provenance.get("pool", "last"),
        check=False,  # An audit asks only whether the states are those of the model.
    )
    state_difference = max(
        _largest_difference(states[chosen], fresh[part]) for part, states in stored.states.items()
    )
    answer_difference = None
    if stored.zero_shot is not None:
        if "zero_shot" not in fresh:  # An encoder-decoder answers in a second pass, on some rows.
            answered = np.flatnonzero(~np.isnan(stored.zero_shot[:, 0, 0]))
            chosen = np.random.default_rng(seed).permutation(answered)[:rows]
            fresh["zero_shot"] = extract_answers(loaded, [pairs[k] for k in chosen], cache=False)
        answer_difference = _largest_difference(stored.zero_shot[chosen], fresh["zero_shot"])
    return Audit(
        hashed=len(pairs),
        extracted=min(rows, len(pairs)),
        states=state_difference,
        zero_shot=answer_difference,
        tolerance=_AUDIT_TOLERANCES[provenance["dtype"]],
    )


def _largest_difference(stored: np.ndarray, fresh: np.ndarray) -> float:
    """Return the largest difference between two arrays, as a share of its fresh vector's peak."""
    peaks = np.maximum(np.abs(fresh).max(-1), np.finfo(np.float32).tiny)
    return float((np.abs(stored - fresh).max(-1) / peaks).max())
