"""Record the activations that ship with the book."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from probebook import recorded
from probebook.data.pairs import Pair
from probebook.data.sampling import Sample, draw
from probebook.data.source import BANANA, Source, open_source
from probebook.extraction.jobs import default_size
from probebook.extraction.model import Model
from probebook.extraction.pairs import Fits, extract_pairs
from probebook.options import DataOptions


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
