"""Make the recordings that ship with the book, and audit a file against its model and its data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from probebook import recorded
from probebook.data.pairs import Pair
from probebook.data.sampling import Sample, draw
from probebook.data.source import BANANA, Source, open_source
from probebook.extraction.jobs import (
    LengthFilter,
    default_size,
    extract_answers,
    extract_pairs,
    extract_states,
)
from probebook.extraction.model import Model, model_from_provenance
from probebook.options import DataOptions, ExtractionOptions
from probebook.store.activations import Activations

# Storing as float16 rounds by up to 2⁻¹¹ of a value, and other hardware adds a little. A model that
# computes in half precision rounds at every layer, and differently in another batch.
_AUDIT_TOLERANCES = {"float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}


# Recording


def record(
    recordings: Sequence[recorded.Recording], out: Path, data_dir: Path | None
) -> Iterator[Path]:
    """Write each recording into the folder `out`, and yield its path when it is complete."""
    samples: dict[tuple[recorded.Recording, ...], Sample] = {}
    for recording in recordings:
        group = _with_same_sample(recording)
        if group not in samples:
            samples[group] = recorded_sample(recording, data_dir)
        sample = samples[group]
        if recording.template:
            source = _open_source(recording.data, recording.template, data_dir)
            pairs = [source.pair(pair.row, sample.seed) for pair in sample.pairs]
            sample = replace(sample, source=source, pairs=pairs)
        if recording.first:
            sample = _first_pairs(sample, *recording.first)
        revision = recorded.REVISIONS[recording.model]
        activations = extract_pairs(
            Model(recording.model, revision=revision, chat_template=recording.chat),
            sample,
            max_tokens=recording.max_tokens,
            layer=recording.layer,
            parts=recording.parts,
            zero_shot=not recording.template,
        )
        activations.save(out / recording.file_name, half=True)
        yield out / recording.file_name


def recorded_sample(recording: recorded.Recording, data_dir: Path | None) -> Sample:
    """Draw a recording's sample, from the rows that fit every model and template that shares it."""
    group = _with_same_sample(recording)
    names = dict.fromkeys(member.model for member in group)
    models = [Model(name, revision=recorded.REVISIONS[name]) for name in names]
    fits = LengthFilter(models, recording.max_tokens)
    templates = dict.fromkeys(member.template for member in group)
    first, *others = (_open_source(recording.data, template, data_dir) for template in templates)

    def fits_every_template(pair: Pair) -> bool:
        return fits(pair) and all(fits(other.pair(pair.row, recording.seed)) for other in others)

    size = default_size(recording.data)
    return draw(first, size=size, seed=recording.seed, fits=fits_every_template)


def _first_pairs(sample: Sample, training: int, test: int) -> Sample:
    """Keep so many of a sample's first training pairs and of its first test pairs, in order."""
    of_each = [np.flatnonzero(sample.train)[:training], np.flatnonzero(~sample.train)[:test]]
    kept = np.sort(np.concatenate(of_each))
    return replace(
        sample,
        pairs=[sample.pairs[k] for k in kept],
        train=sample.train[kept],
        groups=None if sample.groups is None else sample.groups[kept],
    )


def _with_same_sample(recording: recorded.Recording) -> tuple[recorded.Recording, ...]:
    """List the recordings that share this one's sample. With distracting words, none does."""
    if recording.data.endswith(BANANA):
        return (recording,)
    return tuple(
        other
        for other in (*recorded.RECORDINGS, *recorded.LARGER)
        if other.data == recording.data
        and other.seed == recording.seed
        and other.max_tokens == recording.max_tokens
    )


def _open_source(data: str, template: int | None, data_dir: Path | None) -> Source:
    """Open a benchmark under its own template, or under one of the numbered ones."""
    options = DataOptions(data_dir=str(data_dir) if data_dir else None)
    if template:
        text, answers = recorded.TEMPLATES[template - 1]
        options = replace(options, template=(text,), answers=answers)
    return open_source(data, options)


# Auditing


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
    pairs = stored.pairs(data or provenance["data"], options)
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
