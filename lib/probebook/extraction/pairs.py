"""The activations of a sample of contrast pairs, with a record of how they were made."""

import functools
import os
import platform
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from probebook.data.pairs import UNLABELLED, Pair, split_answers
from probebook.data.sampling import Sample
from probebook.errors import ProbebookError
from probebook.extraction.forward import Layers, answer_log_probabilities, pair_states
from probebook.extraction.model import Model
from probebook.extraction.shards import EXTRACTOR_VERSION, run_in_shards
from probebook.hardware import describe_device
from probebook.parallel import SCHEDULER
from probebook.store.activations import Activations

# An encoder-decoder needs a second pass to answer, so it answers only this many training pairs.
ZERO_SHOT_PAIRS = 200


def fits(models: Sequence[Model], max_tokens: int) -> Callable[[Pair], bool]:
    """A test of whether every statement of a pair is short enough for every model."""
    return lambda pair: all(
        len(tokens) <= min(max_tokens, model.max_tokens)
        for model in models
        for halves in pair.texts
        for tokens in model.tokenize_pair(halves)
    )


def extract_pairs(
    model: Model,
    sample: Sample,
    *,
    max_tokens: int,
    layer: int | str = -1,
    parts: Sequence[str] = (),
    cache: bool = True,
) -> Activations:
    """Run `model` on a sample that was drawn under `max_tokens`. By default keep every part."""
    pairs = sample.pairs
    layers = {part: model.layers(part, layer) for part in parts or model.parts}
    states = extract_states(model, pairs, layers, cache=cache)
    zero_shot = states.pop("zero_shot", None)
    if model.kind == "encoder-decoder" and model.has_lm_head:
        asked = np.flatnonzero(sample.train)[:ZERO_SHOT_PAIRS]
        zero_shot = np.full((len(pairs), len(pairs[0].texts), 2), np.nan, np.float32)
        zero_shot[asked] = extract_answers(model, [pairs[k] for k in asked], cache=cache)
    libraries = ("probebook", "torch", "transformers", "tokenizers", "datasets", "numpy")
    return Activations(
        states=states,
        layers=layers,
        labels=np.array([UNLABELLED if p.label is None else p.label for p in pairs], np.int8),
        train=sample.train,
        rows=np.array([pair.row for pair in pairs], np.int64),
        hashes=[pair.hash for pair in pairs],
        answer_order=np.array([pair.order for pair in pairs], np.int16),
        zero_shot=zero_shot,
        provenance={
            "extractor_version": EXTRACTOR_VERSION,
            "model": model.name,
            "revision": model.revision,
            **model.provenance,
            "kind": model.kind,
            "dtype": model.dtype,
            "device": "a Dask cluster"
            if os.environ.get(SCHEDULER)
            else describe_device(model.device),
            "chat_template": model.chat_template,
            "data": sample.source.name,
            "origin": sample.source.origin,
            "source_rows": len(sample.source.rows),
            **asdict(sample.source.recipe),
            "seed": sample.seed,
            "max_tokens": max_tokens,
            "examined": sample.examined,
            "too_long": sample.too_long,
            "versions": {"python": platform.python_version()} | {n: version(n) for n in libraries},
        },
    )


def extract_states(
    model: Model, pairs: Sequence[Pair], layers: Layers, *, cache: bool
) -> dict[str, NDArray[np.float32]]:
    """Per part, the states `(pairs, templates, 2, layers, d)`; a causal model adds `zero_shot`."""
    templates = len(pairs[0].texts)

    def item(index: int) -> list[list[int]]:
        pair = pairs[index // templates]
        negative, positive = model.tokenize_pair(pair.texts[index % templates])
        if negative == positive:
            raise ProbebookError(
                f"Row {pair.row + 1}: both statements are the same tokens to {model.name}. "
                "Use answers that its tokenizer can tell apart."
            )
        return [negative, positive]

    lengths = [2 * max(map(len, item(k))) for k in range(len(pairs) * templates)]
    forward = functools.partial(pair_states, layers=layers)
    outputs = run_in_shards(model, forward, item, lengths, task=["states", layers], cache=cache)
    return {name: out.reshape(len(pairs), -1, *out.shape[1:]) for name, out in outputs.items()}


def extract_answers(model: Model, pairs: Sequence[Pair], *, cache: bool) -> NDArray[np.float32]:
    """An encoder-decoder's log-probabilities `(pairs, templates, 2)` of the two answers."""
    questions = [split_answers(*halves) for pair in pairs for halves in pair.texts]
    items = [
        [*model.tokenize([prompt]), *model.tokenize(answers, special=False)]
        for prompt, answers in questions
    ]
    lengths = [sum(map(len, item)) for item in items]
    outputs = run_in_shards(
        model, answer_log_probabilities, items.__getitem__, lengths, task=["answers"], cache=cache
    )
    return outputs["zero_shot"].reshape(len(pairs), -1, 2)
