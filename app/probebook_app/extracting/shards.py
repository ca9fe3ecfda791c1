"""Split a long extraction into shards that are cached on disk, so that a killed run resumes.

Shards are also the tasks that a Dask cluster shares out.
"""

import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from probebook import extraction
from probebook.disk import cache_folder, digest, source_digest, writing
from probebook.extraction.batching import Outputs, longest_first, progress_bar
from probebook.parallel import run_tasks
from probebook.store.activations import EXTRACTOR_VERSION
from probebook.store.tensorfile import Tensors, read_cached, write_cached
from probebook_app.extracting.job_model import JobModel

SHARD_SIZE = 48

# The code that a shard depends on: this folder, and the library's extraction. The digest is taken
# on import, so that it describes the code that runs even if a file is edited meanwhile.
_SOURCES = (__file__, extraction.__file__)
_SOURCE_DIGEST = digest([source_digest(Path(file).parent) for file in _SOURCES])

ModelForward = Callable[[JobModel, list[Any]], Outputs]


def run_in_shards(
    model: JobModel,
    forward: ModelForward,
    tokens_of: Callable[[int], Any],
    lengths: Sequence[int],
    *,
    task: Any,
    cache: bool = True,
) -> Tensors:
    """Run `forward` on every input, a shard at a time, and return its outputs in the inputs' order.

    Only a few shards are in memory at a time: the arrays are mapped from temporary files.

    Args:
        model: The model to pass to `forward`.
        forward: Computes named tensors from the model and a batch of inputs.
        tokens_of: Gives the tokens of the kth input. A shard's cache key holds these, so
            templates, seeds and tokenizers need no place in it.
        lengths: The number of tokens in each input.
        task: Says what `forward` computes, for the cache key. JSON must be able to hold it.
        cache: Whether to read and write shards in the cache.
    """
    ((_, software),) = run_tasks(_software_digest, [(0, [model])])  # On a worker, if there are any.
    settings = [EXTRACTOR_VERSION, model.revision, model.base.revision, model.dtype, software, task]
    order = longest_first(lengths)
    shards = [order[start : start + SHARD_SIZE] for start in range(0, len(order), SHARD_SIZE)]
    shard_lengths = [[lengths[k] for k in shard] for shard in shards]
    results: Tensors = {}

    def store(number: int, outputs: Tensors) -> None:
        for name, values in outputs.items():
            if name not in results:
                results[name] = _array_on_disk(len(lengths), like=values[0])
            results[name][shards[number]] = values

    missing: dict[int, Path] = {}
    for number, shard in enumerate(shards):
        key = digest([settings, [tokens_of(k) for k in shard]])
        path = cache_folder("shards") / f"{key}.safetensors"
        cached = read_cached(path) if cache else {}
        if cached:
            store(number, cached)
        else:
            missing[number] = path

    def calls() -> Iterator[tuple[int, Sequence[Any]]]:
        for number in missing:
            inputs = [tokens_of(k) for k in shards[number]]
            yield number, (model, forward, inputs, shard_lengths[number])

    tokens_left = sum(sum(shard_lengths[number]) for number in missing)
    with progress_bar(sum(lengths), model.name, done=sum(lengths) - tokens_left) as bar:
        for number, (outputs, worker_software) in run_tasks(_compute_shard, calls()):
            if cache and worker_software == software:  # A cluster's workers may differ.
                write_cached(missing[number], outputs)
            store(number, outputs)
            bar.update(sum(shard_lengths[number]))
    return {name: np.asarray(values) for name, values in results.items()}


def _compute_shard(
    model: JobModel, forward: ModelForward, inputs: list[Any], lengths: list[int]
) -> tuple[Tensors, str]:
    """Run one shard in batches, and return its outputs with a digest of what computed them."""
    with model.lock:
        # A shard's inputs come longest first, as the batches do, so they stay in order.
        batches = model.batcher.batches(functools.partial(forward, model), inputs, lengths)
        results = [outputs for _, outputs in batches]
    joined = {name: np.concatenate([one[name].numpy() for one in results]) for name in results[0]}
    return joined, _software_digest(model)


def _software_digest(model: JobModel) -> str:
    """Return a digest of the extractor's source, the libraries and the kind of device, here."""
    libraries = [torch.__version__, transformers.__version__]
    if model.has_adapter:
        libraries.append(version("peft"))
    return digest([_SOURCE_DIGEST, libraries, model.class_name, model.device.type])


def _array_on_disk(rows: int, like: NDArray[Any]) -> NDArray[Any]:
    """Make an array of rows like this one in a temporary file, which goes when the array does."""
    folder = cache_folder("shards")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            # Claim the space now. A full disk is an error here, but under a map it kills Python.
            file.writelines(bytes(like.nbytes) for _ in range(rows))
            file.flush()
            return np.memmap(file, like.dtype, mode="r+", shape=(rows, *like.shape))
