"""Turn models and data sets into `Activations`: check them, draw a sample, and run the models.

`extract_all` does so from names, for the commands and the book. It calls `extract_pairs` for one
model and one sample, which calls `extract_states` and `extract_answers` for the arrays.
"""

import functools
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probebook import recorded
from probebook.errors import ProbebookError, notify
from probebook.extraction.batching import Outputs
from probebook.extraction.model import CHAT_DATE, Chat, Reading
from probebook.extraction.states import Layers, pooled_states
from probebook.extraction.text_checks import Inputs, check_chats_differ, check_tokens
from probebook.settings import SCHEDULER
from probebook.splits import UNLABELLED
from probebook.store.activations import EXTRACTOR_VERSION, Activations
from probebook_app.data.benchmarks import BENCHMARKS
from probebook_app.data.pairs import Pair, answer_order, are_known_by_word
from probebook_app.data.recipes import is_legacy
from probebook_app.data.rows import count_rows
from probebook_app.data.sampling import Sample, draw
from probebook_app.data.sanity import check_pairs, note_word_counts
from probebook_app.data.source import BANANA, Source, open_source
from probebook_app.extracting.job_model import JobModel, has_revisions
from probebook_app.extracting.machine import describe_device
from probebook_app.extracting.pair_pass import encoder_decoder_answers, pair_states
from probebook_app.extracting.shards import run_in_shards
from probebook_app.options import ExtractionOptions

# An encoder-decoder needs a second pass to answer, so it answers only this many training pairs.
ZERO_SHOT_PAIRS = 200

_RECORDED_LIBRARIES = ("probebook", "torch", "transformers", "tokenizers", "datasets", "numpy")
_PROMPT_COLUMN_ADVICE = (
    "give the prompt a column: --template '{prompt}' --answers '{negative}' '{positive}'"
)


# Several models on several data sets


def extract_all(
    jobs: Mapping[recorded.Subject, int | str],
    options: ExtractionOptions,
    *,
    part: str | None = None,
    needs_layer: int = -1,
    fewest: int = 1,
    zero_shot: bool = True,
) -> Iterator[Activations]:
    """Yield the activations of each job in turn. The models of one data set share its sample.

    Everything that can be checked without the weights is checked first.

    Args:
        jobs: The layer, or "all", for each pair of a model and a data set.
        options: How to read the data, and how to run the models.
        part: The only part to keep. By default every part is kept.
        needs_layer: A layer that each model must have, where all its layers are extracted.
        fewest: The number of different pairs that each sample must have.
        zero_shot: Whether the models also give their own answers.
    """
    sources, models = _open_all(jobs, options, part, needs_layer)
    samples = {}
    for data, source in sources.items():
        readers = [models[job] for job in jobs if job[1] == data]
        samples[data] = _draw_sample(data, source, readers, options, fewest)

    # One model is in memory at a time. Results that wait for their turn are mapped from disk.
    waiting = list(jobs)
    finished = {}
    for model in dict.fromkeys(models.values()):
        own_jobs = [job for job in jobs if models[job] is model]
        for job in own_jobs:
            _, data = job
            finished[job] = extract_pairs(
                model,
                samples[data],
                max_tokens=options.max_tokens,
                layer=jobs[job],
                parts=[part] if part else [],
                zero_shot=zero_shot,
                pool=options.pool,
            )
            if job == own_jobs[-1]:
                model.unload()
            while waiting and waiting[0] in finished:
                yield finished.pop(waiting.pop(0))


def _open_all(
    jobs: Mapping[recorded.Subject, int | str],
    options: ExtractionOptions,
    part: str | None,
    needs_layer: int,
) -> tuple[dict[str, Source], dict[recorded.Subject, JobModel]]:
    """Open every data set and each job's model, and report all their problems in one error."""
    problems = []
    sources = {}
    for data in dict.fromkeys(data for _, data in jobs):
        try:
            source = sources[data] = open_source(data, options)
            if source.origin == "file":
                pairs = list(source.pairs(options.sample_seed))  # This refuses a bad row.
                if options.pairs:  # A balanced sample would hide what is odd about the file.
                    check_pairs(source, pairs)
        except ProbebookError as error:
            problems.append(str(error))
    models = {}
    open_model = functools.cache(functools.partial(JobModel, **options.for_model()))
    for job, layer in jobs.items():
        name, data = job
        # By default, only a prompt and its answers go through a chat template.
        has_prompt = data in sources and sources[data].recipe.templates
        chat_template = options.chat_template if has_prompt else bool(options.chat_template)
        try:
            model = models[job] = open_model(name, chat_template=chat_template)
            poolable = model.parts_to_pool(options.pool)
            for kept_part in [part] if part else poolable:
                model.layers(kept_part, needs_layer if layer == "all" else layer)
                if kept_part not in poolable:
                    raise ProbebookError(
                        f"The decoder of {model.name} reads only its start token, so --pool mean "
                        "has nothing to average. Use --part encoder."
                    )
        except ProbebookError as error:
            problems.append(str(error))
    if problems:
        raise ProbebookError("\n".join(dict.fromkeys(problems)))
    return sources, models


def _draw_sample(
    data: str, source: Source, models: Sequence[JobModel], options: ExtractionOptions, fewest: int
) -> Sample:
    """Draw a sample of the pairs that fit all these models, and check that it can be used."""
    fits = LengthFilter(models, options.max_tokens)
    size = options.pairs or default_size(data)
    sample = draw(source, size=size, seed=options.sample_seed, fits=fits, advice=fits.advice)
    for model in models:
        check_read_position(model, source, sample.pairs[0])
        if source.recipe.messages:
            check_chats_differ(model, _texts_with_tokens(model, sample.pairs))
    if sample.too_long and size is None:
        notify(
            f"{source.name}: {count_rows(sample.too_long)} left out as too long. {fits.advice()}"
        )
    if source.origin != "file" or size is None:  # Otherwise the whole file has been checked.
        check_pairs(source, sample.pairs)
    count = len({pair.question for pair in sample.pairs})
    if count < fewest:
        raise ProbebookError(
            f"{source.name} gives too few {source.noun}: {count} different ones, of {fewest} "
            "needed."
        )
    note_word_counts(sample)
    return sample


def default_size(data: str) -> int | None:
    """Return how many pairs to sample: as in the recordings for a benchmark, else None, for all."""
    return recorded.PAIRS if data.removesuffix(BANANA) in BENCHMARKS else None


# One model on one sample


def extract_pairs(
    model: JobModel,
    sample: Sample,
    *,
    max_tokens: int | None,
    layer: int | str = -1,
    parts: Sequence[str] = (),
    cache: bool = True,
    zero_shot: bool = True,
    pool: str = "last",
) -> Activations:
    """Run a model on a sample, and return its activations with a record of how they were made.

    Args:
        model: The model to run.
        sample: The pairs, single statements or chats to run it on.
        max_tokens: The limit under which the sample was drawn, for the record.
        layer: A layer's number, or "all".
        parts: The parts to keep. By default every part that can be pooled so is kept.
        cache: Whether to read and write shards in the cache.
        zero_shot: Whether the model also answers. If not, it runs only as far as the layer.
        pool: "last" for the last token's state, or "mean" for the mean over the tokens.
    """
    pairs = sample.pairs
    layers = {part: model.layers(part, layer) for part in parts or model.parts_to_pool(pool)}
    states = extract_states(model, pairs, layers, cache=cache, zero_shot=zero_shot, pool=pool)
    answers = states.pop("zero_shot", None)
    if (
        zero_shot
        and model.kind == "encoder-decoder"
        and model.has_lm_head
        and not pairs[0].is_statement
    ):
        asked = np.flatnonzero(sample.train)[:ZERO_SHOT_PAIRS]
        answers = np.full((len(pairs), len(pairs[0].texts), 2), np.nan, np.float32)
        answers[asked] = extract_answers(model, [pairs[k] for k in asked], cache=cache)
    labels = [UNLABELLED if pair.label is None else pair.label for pair in pairs]
    provenance = _provenance(model, sample, max_tokens, pool)
    by_word = bool(sample.source.recipe.answer_columns) and are_known_by_word(pairs)
    if by_word:
        provenance["answers_by_word"] = True
    return Activations(
        states=states,
        layers=layers,
        labels=np.array(labels, np.int8),
        train=sample.train,
        rows=np.array([pair.row for pair in pairs], np.int64),
        hashes=[pair.hash for pair in pairs],
        answer_order=np.array(answer_order(pairs, by_word=by_word), np.int16),
        zero_shot=answers,
        groups=sample.groups,
        content_keys=[pair.content_keys for pair in pairs],
        provenance=provenance,
    )


def _provenance(
    model: JobModel, sample: Sample, max_tokens: int | None, pool: str
) -> dict[str, Any]:
    """Describe the model, the data and the software, so that the states can be made again."""
    device = "a Dask cluster" if os.environ.get(SCHEDULER) else describe_device(model.device)
    libraries = {name: version(name) for name in _RECORDED_LIBRARIES}
    provenance = {
        "extractor_version": EXTRACTOR_VERSION,
        "model": model.name,
        "revision": model.revision,
        **model.provenance,
        "kind": model.kind,
        "depths": model.depths,
        "dtype": model.dtype,
        "device": device,
        "chat_template": model.chat_template,
        "data": sample.source.name,
        "origin": sample.source.origin,
        "source_rows": len(sample.source.rows),
        **sample.source.recipe.as_provenance(),
        "group": sample.source.group,
        "seed": sample.seed,
        "max_tokens": max_tokens,
        "examined": sample.examined,
        "too_long": sample.too_long,
        "versions": {"python": platform.python_version(), **libraries},
    }
    if pool != "last":
        provenance["pool"] = pool
    if sample.source.recipe.messages:
        provenance["chat_date"] = CHAT_DATE.date().isoformat()
    if sample.word_counts is not None:
        provenance["word_counts"] = sample.word_counts
    return provenance


def extract_states(
    model: JobModel,
    pairs: Sequence[Pair],
    layers: Layers,
    *,
    cache: bool,
    zero_shot: bool = False,
    pool: str = "last",
    check: bool = True,
) -> dict[str, NDArray[np.float32]]:
    """Return the states of some pairs: for each part, `(pairs, templates, 2, layers, d)`.

    With `zero_shot`, a causal model adds its answers' log-probabilities, `(pairs, templates, 2)`,
    under that name. Single statements and chats have 1 in place of the 2, and no answers. `pool`
    is "last" or "mean". With `check`, the tokens go through `check_tokens` before the weights load.
    """
    if check:
        check_tokens(model, _texts_with_tokens(model, pairs))
    are_decoder_pairs = model.kind == "decoder" and not pairs[0].single
    zero_shot = zero_shot and are_decoder_pairs and model.has_lm_head
    states = _run_rows(model, pairs, layers, pool, zero_shot and pool == "last", cache)
    if zero_shot and pool != "last":
        # The pass that answers reads a pair's shared prefix once, and keeps none of its states.
        states = _run_rows(model, pairs, layers, "last", True, cache) | states
    return states


def _run_rows(
    model: JobModel, pairs: Sequence[Pair], layers: Layers, pool: str, zero_shot: bool, cache: bool
) -> dict[str, NDArray[np.float32]]:
    """Tokenize and run each row under each template, a shard at a time."""
    templates = len(pairs[0].texts)

    def halves_of(index: int) -> list[Reading]:
        pair = pairs[index // templates]
        halves = _tokenize(model, pair, index % templates, pool)
        if any(half.own_length == 0 for half in halves):
            raise ProbebookError(f"Row {pair.row + 1} is no tokens to {model.name}.")
        if pool == "last" and not pair.single and halves[0] == halves[1]:
            raise ProbebookError(
                f"Row {pair.row + 1}: both statements are the same tokens to {model.name}. "
                "Use answers that its tokenizer can tell apart."
            )
        return halves

    rows = map(halves_of, range(len(pairs) * templates))
    lengths = [len(halves) * max(len(half.ids) for half in halves) for halves in rows]
    forward = functools.partial(_batch_states, layers=layers, pool=pool, zero_shot=zero_shot)
    task = ["states", layers, pool, zero_shot]
    outputs = run_in_shards(model, forward, halves_of, lengths, task=task, cache=cache)
    return {
        name: values.reshape(len(pairs), templates, *values.shape[1:])
        for name, values in outputs.items()
    }


def _batch_states(
    model: JobModel, rows: list[list[Reading]], layers: Layers, pool: str, zero_shot: bool
) -> Outputs:
    """Run one batch as `pb.extract` does, but a decoder's pairs with their shared prefix once."""
    texts = [half for halves in rows for half in halves]
    if model.kind == "decoder" and pool == "last" and len(rows[0]) == 2:
        outputs = pair_states(model, texts, layers, zero_shot=zero_shot)
    else:
        outputs = pooled_states(model, texts, layers, pool)
    return {name: values.unflatten(0, (len(rows), -1)) for name, values in outputs.items()}


def extract_answers(model: JobModel, pairs: Sequence[Pair], *, cache: bool) -> NDArray[np.float32]:
    """Return an encoder-decoder's log-probabilities of the two answers, `(pairs, templates, 2)`."""
    questions = []
    for pair in pairs:
        for template in range(len(pair.texts)):
            prompt, answers = pair.turns(template)
            questions.append([model.read(prompt).ids, *model.tokenize(answers, special=False)])
    lengths = [sum(map(len, question)) for question in questions]
    outputs = run_in_shards(
        model,
        encoder_decoder_answers,
        lambda index: questions[index],
        lengths,
        task=["answers"],
        cache=cache,
    )
    return outputs["zero_shot"].reshape(len(pairs), -1, 2)


# A pair's tokens, and the checks on them


def _tokenize(model: JobModel, pair: Pair, template: int, pool: str = "last") -> list[Reading]:
    """Tokenize a row's chat, or each of its statements under one template.

    With a chat template, a statement is a chat too. For its last token that chat stops at the
    answer. For the mean it goes on to the turn's end, as a row of chats does.
    """
    contents: Sequence[str | Chat]
    if pair.messages:
        contents = [pair.chat]
    elif model.chat_template:
        contents = chats = _as_chats(pair, template)
        if pool == "last":
            return [Reading.whole(ids) for ids in model.tokenize_chats(chats)]
    else:
        contents = pair.texts[template]
        if pool == "last":
            return [Reading.whole(model.read(text).ids) for text in contents]
    try:
        return [model.read(content, pool) for content in contents]
    except ProbebookError as error:
        raise ProbebookError(f"Row {pair.row + 1}: {error}") from None


def _texts_with_tokens(model: JobModel, pairs: Sequence[Pair]) -> Inputs:
    """Yield the row, the text or chat, and the token ids of every statement of the pairs."""
    for pair in pairs:
        for template, texts in enumerate(pair.texts):
            for text, reading in zip(texts, _tokenize(model, pair, template), strict=True):
                yield f"row {pair.row + 1}", pair.chat or text, reading.ids


def _as_chats(pair: Pair, template: int) -> list[Chat]:
    """Split each statement into the user's turn and, if it has an answer, the assistant's."""
    if pair.is_statement:
        return [[{"role": "user", "content": text}] for text in pair.texts[template]]
    prompt, answers = pair.turns(template)
    if not all(turn.strip() for turn in (prompt, *answers)):
        speaker = "assistant" if prompt.strip() else "user"
        if pair.parts:
            advice = "Give a prompt and answers that are not blank, or --no-chat-template"
        else:
            advice = (
                f"Its statements share no opening words, or differ in none: {_PROMPT_COLUMN_ADVICE}"
            )
        raise ProbebookError(
            f"Row {pair.row + 1}: in the chat format the {speaker}'s turn would be empty. {advice}."
        )
    question = {"role": "user", "content": prompt}
    return [[question, {"role": "assistant", "content": answer}] for answer in answers]


class LengthFilter:
    """Tests whether a pair is short enough for every one of the models, and any `max_tokens`.

    Call it with a pair. It remembers what it refused, so that `advice` can say what to do.
    """

    def __init__(self, models: Sequence[JobModel], max_tokens: int | None) -> None:
        self._models = models
        self._max_tokens = max_tokens
        # The lengths of the pairs that only `max_tokens` kept out.
        self._refused_lengths: set[int] = set()

    def __call__(self, pair: Pair) -> bool:
        longest = 0
        for model in self._models:
            length = max(
                len(reading.ids)
                for template in range(len(pair.texts))
                for reading in _tokenize(model, pair, template)
            )
            if length > model.max_tokens:
                return False
            longest = max(longest, length)
        if self._max_tokens and longest > self._max_tokens:
            self._refused_lengths.add(longest)
            return False
        return True

    def advice(self) -> str:
        """Say what to do about the pairs that have been refused."""
        if self._refused_lengths:
            shortest = min(self._refused_lengths)
            return f"Raise --max-tokens: the shortest that was left out has {shortest}."
        model = min(self._models, key=lambda model: model.max_tokens)
        return (
            f"{model.name} takes at most {model.max_tokens} tokens. Shorten the texts, or choose "
            "another model."
        )


def check_read_position(model: JobModel, source: Source, example: Pair) -> None:
    """Check that the model will read the pairs as the user means.

    `--read-at letter` is refused unless the answer's letter is the text's last token. If the split
    of a ready pair into a chat's turns has to be guessed, the guess is shown on the example.
    """
    if source.recipe.read_at == "letter":
        (with_special,) = model.tokenize(["A"])
        (without_special,) = model.tokenize(["A"], special=False)
        is_chat = model.chat_template or bool(example.messages)
        adds_end_token = with_special[-1:] != without_special[-1:] and not is_chat
        if model.kind != "decoder" or adds_end_token:
            raise ProbebookError(
                f"--read-at letter needs a decoder that adds no token after the text, and "
                f"{model.name} is not one."
            )
    if model.chat_template and not (example.parts or example.is_statement):
        prompt, answers = example.turns(0)
        notify(
            f"Ready pairs do not say where the prompt ends. In row {example.row + 1} the user's "
            f"turn ends {prompt[-60:]!r}, and the assistant's begins {answers[0][:60]!r} or "
            f"{answers[1][:60]!r}. To choose, {_PROMPT_COLUMN_ADVICE}."
        )


def model_from_provenance(
    provenance: dict[str, Any], location: str | None, options: ExtractionOptions
) -> JobModel:
    """Open the very model that made a file. A local one needs its folder as `location`."""
    name = provenance["model"]
    was_folder = len(provenance["revision"]) == 64  # A SHA-256, where a commit has 40 digits.
    if location is None and was_folder and not Path(name).is_dir():
        raise ProbebookError(f"{name} was a local folder. Say where it is with --model.")
    keys = ("revision", "base_revision", "dtype", "chat_template")
    settings = options.for_model()
    settings["chat_template"] = False  # Unless the file says otherwise.
    settings |= {key: provenance[key] for key in keys if key in provenance}
    model = JobModel(location or name, legacy=is_legacy(provenance), **settings)
    if not has_revisions(model, provenance):
        if model.files.is_at(provenance["revision"]):
            cause = f"its base model, {model.base.path}, has other files"
        else:
            cause = f"its revision is {model.revision[:12]}, not {provenance['revision'][:12]}"
        raise ProbebookError(
            f"The model at {model.location} is not the version that was used: {cause}. "
            f"Name the {name} that gave the states with --model, or extract them again."
        )
    return model
