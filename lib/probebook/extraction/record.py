"""Record the activations that ship with the book."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from probebook import recorded
from probebook.data.sampling import Sample, draw
from probebook.data.source import BANANA, open_source
from probebook.extraction.jobs import default_size
from probebook.extraction.model import Model
from probebook.extraction.pairs import extract_pairs, fits
from probebook.options import DataOptions


def recorded_sample(recording: recorded.Recording, data_dir: Path | None) -> Sample:
    """A sample must fit the tokenizer of every model that shares it."""
    data = recording.data
    source = open_source(data, DataOptions(data_dir=str(data_dir) if data_dir else None))
    models = [Model(name, revision=recorded.REVISIONS[name]) for name in _sharing(recording)]
    size = default_size(data)
    return draw(source, size=size, seed=recorded.SEED, fits=fits(models, recorded.MAX_TOKENS))


def record(
    recordings: Sequence[recorded.Recording], out: Path, data_dir: Path | None
) -> Iterator[Path]:
    """Write each recording into `out`, and yield its path when it is complete."""
    samples: dict[tuple[str, ...], Sample] = {}
    for recording in recordings:
        if (key := (recording.data, *_sharing(recording))) not in samples:
            samples[key] = recorded_sample(recording, data_dir)
        activations = extract_pairs(
            Model(recording.model, revision=recorded.REVISIONS[recording.model]),
            samples[key],
            max_tokens=recorded.MAX_TOKENS,
            layer=recording.layer,
            parts=recording.parts,
        )
        activations.save(out / recording.file_name, half=True)
        yield out / recording.file_name


def _sharing(recording: recorded.Recording) -> list[str]:
    """The models of one sample. With distracting words, each model has its own."""
    among = [recording] if recording.data.endswith(BANANA) else recorded.RECORDINGS
    return [other.model for other in among if other.data == recording.data]
