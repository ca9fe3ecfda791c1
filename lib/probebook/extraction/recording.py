"""Record the activations that ship with the book."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from probebook import recorded
from probebook.data.pairs import Pair
from probebook.data.sampling import Sample, draw
from probebook.data.source import BANANA, Source, open_source
from probebook.extraction.jobs import (
    Fits,
    default_size,
    extract_answers,
    extract_pairs,
    extract_states,
)
from probebook.extraction.model import Model, model_of
from probebook.options import DataOptions, ExtractionOptions
from probebook.store.activations import Activations

# Check an activation file against the model and the data that it claims to come from.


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


def recorded_sample(recording: recorded.Recording, data_dir: Path | None) -> Sample:
    """The rows that fit every model and template which share this recording's sample."""
    sharing = _sharing(recording)
    models = [
        Model(n, revision=recorded.REVISIONS[n]) for n in dict.fromkeys(r.model for r in sharing)
    ]
    short, seed = Fits(models, recording.max_tokens), recording.seed
    first, *others = (
        _source(recording.data, k, data_dir) for k in dict.fromkeys(r.template for r in sharing)
    )

    def fits_all(pair: Pair) -> bool:
        return short(pair) and all(short(source.pair(pair.row, seed)) for source in others)

    return draw(first, size=default_size(recording.data), seed=seed, fits=fits_all)


def record(
    recordings: Sequence[recorded.Recording], out: Path, data_dir: Path | None
) -> Iterator[Path]:
    """Write each recording into `out`, and yield its path when it is complete."""
    samples: dict[tuple[recorded.Recording, ...], Sample] = {}
    for recording in recordings:
        if (sharing := _sharing(recording)) not in samples:
            samples[sharing] = recorded_sample(recording, data_dir)
        sample = samples[sharing]
        if recording.template:
            source = _source(recording.data, recording.template, data_dir)
            pairs = [source.pair(pair.row, sample.seed) for pair in sample.pairs]
            sample = replace(sample, source=source, pairs=pairs)
        activations = extract_pairs(
            Model(recording.model, revision=recorded.REVISIONS[recording.model]),
            sample,
            max_tokens=recording.max_tokens,
            layer=recording.layer,
            parts=recording.parts,
            zero_shot=not recording.template,
        )
        activations.save(out / recording.file_name, half=True)
        yield out / recording.file_name


def _sharing(recording: recorded.Recording) -> tuple[recorded.Recording, ...]:
    """The recordings of one sample. With distracting words, each model has its own."""
    if recording.data.endswith(BANANA):
        return (recording,)
    same = operator.attrgetter("data", "seed", "max_tokens")
    return tuple(r for r in (*recorded.RECORDINGS, *recorded.LARGER) if same(r) == same(recording))


def _source(data: str, template: int | None, data_dir: Path | None) -> Source:
    options = DataOptions(data_dir=str(data_dir) if data_dir else None)
    if template:
        text, answers = recorded.TEMPLATES[template - 1]
        options = replace(options, template=(text,), answers=answers)
    return open_source(data, options)
