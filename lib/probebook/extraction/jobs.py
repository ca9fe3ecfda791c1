"""From the names of models and data sets to activations."""

import functools
import math
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from probebook import recorded
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.pairs import UNLABELLED, Pair
from probebook.data.sampling import Sample, draw
from probebook.data.sanity import check_pairs
from probebook.data.source import BANANA, Source, open_source
from probebook.errors import ProbebookError, notify
from probebook.extraction.model import Model
from probebook.extraction.shards import EXTRACTOR_VERSION, run_in_shards
from probebook.extraction.states import Layers, answer_log_probabilities, last_states, pair_states
from probebook.hardware import describe_device
from probebook.options import ExtractionOptions
from probebook.parallel import SCHEDULER
from probebook.store.activations import Activations

# The activations of a sample of contrast pairs, with a record of how they were made.


# An encoder-decoder needs a second pass to answer, so it answers only this many training pairs.
ZERO_SHOT_PAIRS = 200
_OWN_TURNS = "give the prompt a column: --template '{prompt}' --answers '{negative}' '{positive}'"


class Fits:
    """A test of whether every statement of a pair is short enough for every model."""

    def __init__(self, models: Sequence[Model], max_tokens: int) -> None:
        self._models, self._max_tokens = models, max_tokens
        self._least_limit = math.inf  # The --max-tokens that would let a refused pair in.

    def __call__(self, pair: Pair) -> bool:
        longest = 0
        for model in self._models:
            length = max(len(t) for k in range(len(pair.texts)) for t in _tokens(model, pair, k))
            if length > model.max_tokens:
                return False
            longest = max(longest, length)
        if longest > self._max_tokens:
            self._least_limit = min(self._least_limit, longest)
        return longest <= self._max_tokens

    def advice(self) -> str:
        """What to do about the pairs that have been refused."""
        if self._least_limit < math.inf:
            return f"Raise --max-tokens: the shortest that was left out has {self._least_limit}."
        model = min(self._models, key=lambda model: model.max_tokens)
        return (
            f"{model.name} takes at most {model.max_tokens} tokens. Shorten the texts, or choose "
            "another model."
        )


def check_reading(model: Model, source: Source, example: Pair) -> None:
    """Refuse to read what the model's last token is not, and show a split that was guessed."""
    if source.recipe.read_at == "letter":
        (marked,), (bare,) = (model.tokenize(["A"], special=special) for special in (True, False))
        if model.kind != "decoder" or (marked[-1:] != bare[-1:] and not model.chat_template):
            raise ProbebookError(
                f"--read-at letter needs a decoder that adds no token after the text, and "
                f"{model.name} is not one."
            )
    if model.chat_template and not (example.parts or example.stated):
        prompt, answers = example.turns(0)
        notify(
            f"Ready pairs do not say where the prompt ends. In row {example.row + 1} the user's "
            f"turn ends {prompt[-60:]!r}, and the assistant's begins {answers[0][:60]!r} or "
            f"{answers[1][:60]!r}. To choose, {_OWN_TURNS}."
        )


def _tokens(model: Model, pair: Pair, template: int) -> list[list[int]]:
    if not model.chat_template:
        return model.tokenize(pair.texts[template])
    if pair.stated:
        return model.tokenize_chats([[text] for text in pair.texts[template]])
    prompt, answers = pair.turns(template)
    if not all(turn.strip() for turn in (prompt, *answers)):
        cause = f"Its statements share no opening words, or differ in none: {_OWN_TURNS}"
        raise ProbebookError(
            f"Row {pair.row + 1}: under --chat-template the "
            f"{'assistant' if prompt.strip() else 'user'}'s turn would be empty. "
            f"{'Give a prompt and answers that are not blank' if pair.parts else cause}."
        )
    return model.tokenize_chats([[prompt, answer] for answer in answers])


def extract_pairs(
    model: Model,
    sample: Sample,
    *,
    max_tokens: int,
    layer: int | str = -1,
    parts: Sequence[str] = (),
    cache: bool = True,
    zero_shot: bool = True,
) -> Activations:
    """Run `model` on a sample that was drawn under `max_tokens`. By default keep every part.

    Without `zero_shot` the model gives no answers, and runs only as far as the layer.
    """
    pairs = sample.pairs
    layers = {part: model.layers(part, layer) for part in parts or model.parts}
    states = extract_states(model, pairs, layers, cache=cache, zero_shot=zero_shot)
    answers = states.pop("zero_shot", None)
    if zero_shot and model.kind == "encoder-decoder" and model.has_lm_head and not pairs[0].stated:
        asked = np.flatnonzero(sample.train)[:ZERO_SHOT_PAIRS]
        answers = np.full((len(pairs), len(pairs[0].texts), 2), np.nan, np.float32)
        answers[asked] = extract_answers(model, [pairs[k] for k in asked], cache=cache)
    libraries = ("probebook", "torch", "transformers", "tokenizers", "datasets", "numpy")
    return Activations(
        states=states,
        layers=layers,
        labels=np.array([UNLABELLED if p.label is None else p.label for p in pairs], np.int8),
        train=sample.train,
        rows=np.array([pair.row for pair in pairs], np.int64),
        hashes=[pair.hash for pair in pairs],
        answer_order=np.array([pair.order for pair in pairs], np.int16),
        zero_shot=answers,
        groups=sample.groups,
        provenance={
            "extractor_version": EXTRACTOR_VERSION,
            "model": model.name,
            "revision": model.revision,
            **model.provenance,
            "kind": model.kind,
            "depths": model.depths,
            "dtype": model.dtype,
            "device": "a Dask cluster"
            if os.environ.get(SCHEDULER)
            else describe_device(model.device),
            "chat_template": model.chat_template,
            "data": sample.source.name,
            "origin": sample.source.origin,
            "source_rows": len(sample.source.rows),
            **asdict(sample.source.recipe),
            "group": sample.source.group,
            "seed": sample.seed,
            "max_tokens": max_tokens,
            "examined": sample.examined,
            "too_long": sample.too_long,
            "versions": {"python": platform.python_version()} | {n: version(n) for n in libraries},
        },
    )


def extract_states(
    model: Model, pairs: Sequence[Pair], layers: Layers, *, cache: bool, zero_shot: bool = False
) -> dict[str, NDArray[np.float32]]:
    """Per part, the states `(pairs, templates, 2, layers, d)`.

    If asked, a causal model adds `zero_shot`. Single statements have one half, and none.
    """
    if pairs[0].single:
        return _single_states(model, pairs, layers, cache=cache)
    templates = len(pairs[0].texts)

    def item(index: int) -> list[list[int]]:
        pair = pairs[index // templates]
        negative, positive = _tokens(model, pair, index % templates)
        if negative == positive:
            raise ProbebookError(
                f"Row {pair.row + 1}: both statements are the same tokens to {model.name}. "
                "Use answers that its tokenizer can tell apart."
            )
        return [negative, positive]

    lengths = [2 * max(map(len, item(k))) for k in range(len(pairs) * templates)]
    zero_shot &= model.kind == "decoder"
    forward = functools.partial(pair_states, layers=layers, zero_shot=zero_shot)
    task = ["states", layers, zero_shot]
    outputs = run_in_shards(model, forward, item, lengths, task=task, cache=cache)
    return {name: out.reshape(len(pairs), -1, *out.shape[1:]) for name, out in outputs.items()}


def _single_states(
    model: Model, statements: Sequence[Pair], layers: Layers, *, cache: bool
) -> dict[str, NDArray[np.float32]]:
    def item(index: int) -> list[int]:
        if not (tokens := _tokens(model, statements[index], 0)[0]):
            raise ProbebookError(f"Row {statements[index].row + 1} is no tokens to {model.name}.")
        return tokens

    lengths = [len(item(k)) for k in range(len(statements))]
    forward = functools.partial(last_states, layers=layers)
    outputs = run_in_shards(model, forward, item, lengths, task=["single", layers], cache=cache)
    return {part: states[:, None, None] for part, states in outputs.items()}


def extract_answers(model: Model, pairs: Sequence[Pair], *, cache: bool) -> NDArray[np.float32]:
    """An encoder-decoder's log-probabilities `(pairs, templates, 2)` of the two answers."""
    questions = [pair.turns(k) for pair in pairs for k in range(len(pair.texts))]
    items = [
        [*model.tokenize([prompt]), *model.tokenize(answers, special=False)]
        for prompt, answers in questions
    ]
    lengths = [sum(map(len, item)) for item in items]
    outputs = run_in_shards(
        model, answer_log_probabilities, items.__getitem__, lengths, task=["answers"], cache=cache
    )
    return outputs["zero_shot"].reshape(len(pairs), -1, 2)


def default_size(data: str) -> int | None:
    """A benchmark is sampled as in the recordings. Of anything else, every row is taken."""
    return recorded.PAIRS if data.removesuffix(BANANA) in BENCHMARKS else None


def extract_all(
    jobs: Mapping[recorded.Subject, int | str],
    options: ExtractionOptions,
    *,
    part: str | None = None,
    needs_layer: int = -1,
    fewest: int = 1,
    zero_shot: bool = True,
) -> Iterator[Activations]:
    """Each job's activations in turn, at its layer. The models of one data set share its sample.

    Everything that can be checked without the weights is checked first: also that each model has
    `needs_layer`, and that each sample has `fewest` different pairs.
    """
    problems, sources, models = [], {}, {}
    for data in dict.fromkeys(data for _, data in jobs):
        try:
            source = sources[data] = open_source(data, options)
            if source.origin == "file":
                check_pairs(source, list(source.pairs(options.sample_seed)))
        except ProbebookError as error:
            problems.append(str(error))
    for name, layer in {name: layer for (name, _), layer in jobs.items()}.items():
        try:
            model = models[name] = Model(name, **options.for_model())
            for stack in [part] if part else model.parts:
                model.layers(stack, needs_layer if layer == "all" else layer)
        except ProbebookError as error:
            problems.append(str(error))
    if problems:
        raise ProbebookError("\n".join(problems))
    samples = {}
    for data, source in sources.items():
        size = options.pairs or default_size(data)
        readers = [models[name] for name, other in jobs if other == data]
        short, seed = Fits(readers, options.max_tokens), options.sample_seed
        samples[data] = draw(source, size=size, seed=seed, fits=short, advice=short.advice)
        for model in readers:
            check_reading(model, source, samples[data].pairs[0])
        if source.origin != "file":
            check_pairs(source, samples[data].pairs)
        if (count := len({pair.question for pair in samples[data].pairs})) < fewest:
            raise ProbebookError(
                f"{source.name} gives too few {source.noun}: {count} different ones, of {fewest} "
                "needed."
            )
    # One model is in memory at a time. Results that wait for their turn are mapped from disk.
    waiting, ready, parts = list(jobs), {}, [part] if part else []
    for name, model in models.items():
        own = [job for job in jobs if job[0] == name]
        for job in own:
            ready[job] = extract_pairs(
                model,
                samples[job[1]],
                max_tokens=options.max_tokens,
                layer=jobs[job],
                parts=parts,
                zero_shot=zero_shot,
            )
            if job == own[-1]:
                model.unload()
            while waiting and waiting[0] in ready:
                yield ready.pop(waiting.pop(0))
