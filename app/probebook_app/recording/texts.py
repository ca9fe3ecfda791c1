"""Record the benchmarks' activations that ship with the book."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from probebook import recorded
from probebook_app.data.pairs import Pair
from probebook_app.data.sampling import Sample, draw
from probebook_app.data.source import BANANA, Source, open_source
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.jobs import LengthFilter, default_size, extract_pairs
from probebook_app.extracting.writing import save_activations
from probebook_app.options import DataOptions

# Ten ways to ask a BoolQ question. As in the authors' set, three are answered False or True.
_NO_YES = (
    "{passage}\nQuestion: {question}?\nAnswer:",
    "Read the passage, then answer yes or no.\n{passage}\n{question}?",
    "Question: {question}?\nEvidence: {passage}\nAnswer:",
    "{passage}\nGoing by this text alone, {question}?",
    "A friend asks me: {question}? I look it up and find: {passage}\nSo I tell my friend:",
    "Quiz\nBackground: {passage}\nYes or no: {question}?\nSolution:",
    "{question}? The article below settles it.\n{passage}\nIn one word:",
)
_FALSE_TRUE = (
    "{passage}\nTrue or false: {question}?\nAnswer:",
    "Mark the item true or false.\nItem: {question}\nSource: {passage}\nMark:",
    "Text: {passage}\nTo check: {question}?\nThe verdict, true or false, is",
)
TEMPLATES = (
    *((template, ("No", "Yes")) for template in _NO_YES),
    *((template, ("False", "True")) for template in _FALSE_TRUE),
)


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
            JobModel(recording.model, revision=revision, chat_template=recording.chat),
            sample,
            max_tokens=recording.max_tokens,
            layer=recording.layer,
            parts=recording.parts,
            zero_shot=not recording.template,
        )
        save_activations(activations, out / recording.file_name, half=True)
        yield out / recording.file_name


def recorded_sample(recording: recorded.Recording, data_dir: Path | None) -> Sample:
    """Draw a recording's sample, from the rows that fit every model and template that shares it."""
    group = _with_same_sample(recording)
    names = dict.fromkeys(member.model for member in group)
    models = [JobModel(name, revision=recorded.REVISIONS[name]) for name in names]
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
        text, answers = TEMPLATES[template - 1]
        options = replace(options, template=(text,), answers=answers)
    return open_source(data, options)
