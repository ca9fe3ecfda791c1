"""Compute in shards that are kept on disk, so that a killed run resumes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import transformers

from probebook.extraction.batching import Batcher, Outputs, gather, longest_first, progress_bar
from probebook.extraction.model import Model
from probebook.storage import cache_folder, digest, write_atomically

# Raise this whenever a change to the extractor changes what it computes.
EXTRACTOR_VERSION = 1
SHARD_SIZE = 48


def run_in_shards(
    model: Model,
    forward: Callable[[list[Any]], Outputs],
    items: Sequence[Any],
    lengths: Sequence[int],
    *,
    task: Any,
    cache: bool = True,
) -> Outputs:
    """`forward` over all `items`, which are token ids. `task` names what `forward` computes.

    A shard's key holds its tokens, so templates, seeds and tokenizers need no place in it.
    """
    settings = [
        EXTRACTOR_VERSION,
        [model.name, model.revision, model.dtype, model.device.type],
        [torch.__version__, transformers.__version__],
        task,
    ]
    order = longest_first(lengths)
    shards = [order[k : k + SHARD_SIZE] for k in range(0, len(order), SHARD_SIZE)]
    paths = [
        cache_folder("shards") / f"{digest([settings, [items[k] for k in shard]])}.safetensors"
        for shard in shards
    ]
    pieces = [_read(path) if cache else {} for path in paths]
    done = sum(
        lengths[k] for shard, kept in zip(shards, pieces, strict=True) if kept for k in shard
    )
    batcher = Batcher.for_device(model.device)
    with progress_bar(sum(lengths), model.name, done) as bar:
        for shard, path, piece in zip(shards, paths, pieces, strict=True):
            if piece:
                continue
            piece |= batcher.run(
                forward, [items[k] for k in shard], [lengths[k] for k in shard], bar
            )
            if cache:
                metadata = {"extractor_version": str(EXTRACTOR_VERSION)}
                write_atomically(path, safetensors.torch.save(piece, metadata))
    return gather(pieces, order)


def _read(path: Path) -> Outputs:
    """A finished shard; nothing if it is missing or damaged, so that it is computed again."""
    try:
        return safetensors.torch.load(path.read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError):
        return {}
