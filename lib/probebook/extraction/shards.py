"""Compute in shards that are kept on disk, so that a killed run resumes."""

from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
import transformers

from probebook.disk import cache_folder, digest
from probebook.extraction import states as forward_passes
from probebook.extraction.batching import Outputs, longest_first, progress_bar
from probebook.extraction.model import Model
from probebook.parallel import run_tasks
from probebook.store.fingerprint import fingerprint
from probebook.store.tensorfile import Spool, Tensors, read_cached, write_cached

# Raise this whenever a change to the extractor changes what it computes.
EXTRACTOR_VERSION = 1
SHARD_SIZE = 48

_MAKERS: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


def run_in_shards(
    model: Model,
    forward: Callable[[Model, list[Any]], Outputs],
    item: Callable[[int], Any],
    lengths: Sequence[int],
    *,
    task: Any,
    cache: bool = True,
) -> Tensors:
    """`forward` over `item(k)`, which is token ids, for each k. `task` names what it computes.

    A shard's key holds its tokens, so templates, seeds and tokenizers need no place in it. Only a
    few shards are in memory at a time: the results are mapped from a temporary file.
    """
    ((_, maker),) = run_tasks(_maker, [(0, [model])])
    settings = [EXTRACTOR_VERSION, model.revision, model.base.revision, model.dtype, maker, task]
    order = longest_first(lengths)
    shards = [order[k : k + SHARD_SIZE] for k in range(0, len(order), SHARD_SIZE)]
    spools: dict[str, Spool] = {}
    missing: dict[int, Path] = {}

    def keep(number: int, piece: Tensors) -> None:
        for name, values in piece.items():
            if name not in spools:
                spools[name] = Spool((len(lengths), *values.shape[1:]), values.dtype)
            spools[name].write(shards[number], values)

    def calls() -> Iterator[tuple[int, Sequence[Any]]]:
        for number in missing:
            shard = shards[number]
            yield number, (model, forward, list(map(item, shard)), [lengths[k] for k in shard])

    for number, shard in enumerate(shards):
        path = cache_folder("shards") / f"{digest([settings, list(map(item, shard))])}.safetensors"
        if cache and (piece := read_cached(path)):
            keep(number, piece)
        else:
            missing[number] = path
    left = {number: sum(lengths[k] for k in shards[number]) for number in missing}
    with progress_bar(sum(lengths), model.name, sum(lengths) - sum(left.values())) as bar:
        for number, (piece, made_by) in run_tasks(_signed, calls()):
            if cache and made_by == maker:  # A cluster's workers may differ.
                write_cached(missing[number], piece)
            keep(number, piece)
            bar.update(left[number])
    return {name: spool.mapped() for name, spool in spools.items()}


def _maker(model: Model) -> str:
    """A digest of the code, the libraries and the kind of device where the shards are computed."""
    if model not in _MAKERS:
        libraries = [torch.__version__, transformers.__version__]
        libraries += [version("peft")] if model.has_adapter else []
        code = fingerprint([forward_passes, type(model)])
        _MAKERS[model] = digest([code, libraries, model.class_name, model.device.type])
    return _MAKERS[model]


def _signed(model: Model, *arguments: Any) -> tuple[Tensors, str]:
    return _compute(model, *arguments), _maker(model)


def _compute(
    model: Model,
    forward: Callable[[Model, list[Any]], Outputs],
    items: list[Any],
    lengths: list[int],
) -> Tensors:
    with model.lock:  # A worker's threads share the model.
        outputs = model.batcher.run(lambda batch: forward(model, batch), items, lengths)
    return {name: values.numpy() for name, values in outputs.items()}
