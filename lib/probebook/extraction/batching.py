"""Run items of like length together, under a token budget that shrinks when memory runs out."""

import gc
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from probebook.errors import ProbebookError, first_line

# Tell when a device's memory ran out, and give back what is no longer used.


_OUT_OF_MEMORY = (
    "out of memory",
    "allocate memory",  # The CPU's allocator, and mapping a file.
    "not enough memory",
    "bad_alloc",
    "_alloc_failed",  # cuBLAS, cuDNN and their kin.
    "invalid buffer size",  # MPS, for one tensor that is too large.
)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's own allocator has an exception for it. The others say it in words."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        words in str(error).lower() for words in _OUT_OF_MEMORY
    )


def release_memory() -> None:
    """torch keeps a GPU's freed memory for itself, where no other process can use it."""
    on_cuda, on_mps = torch.cuda.is_initialized(), torch.backends.mps.is_available()
    if on_cuda or on_mps:
        gc.collect()
        (torch.cuda if on_cuda else torch.mps).empty_cache()


Outputs = dict[str, Tensor]

# On a CPU larger batches are no faster, and pad more.
_BUDGETS = {"cpu": 2048, "mps": 4096, "cuda": 16384}


def progress_bar(tokens: int, title: str, done: int = 0) -> tqdm:
    """Counts tokens, not texts, so that the time left is right although texts come sorted."""
    return tqdm(
        total=tokens,
        initial=done,
        desc=title,
        unit=" tokens",
        unit_scale=True,
        delay=1,
        smoothing=0,
    )


def longest_first(lengths: Sequence[int]) -> list[int]:
    """Longest first, so that a lack of memory shows at the start of a run."""
    return sorted(range(len(lengths)), key=lambda k: -lengths[k])


def gather(pieces: Sequence[Mapping[str, Tensor]], order: Sequence[int]) -> Outputs:
    """Join results that were computed in `order`, and put them back in the items' order."""
    inverse = torch.tensor(order).argsort()
    return {name: torch.cat([piece[name] for piece in pieces])[inverse] for name in pieces[0]}


def in_groups(
    forward: Callable[[list[Any]], Outputs], items: Sequence[Any], key: Callable[[Any], Hashable]
) -> Outputs:
    """Run only those items together that have the same `key`."""
    groups: dict[Hashable, list[int]] = {}
    for index, item in enumerate(items):
        groups.setdefault(key(item), []).append(index)
    pieces = [forward([items[k] for k in group]) for group in groups.values()]
    return gather(pieces, [k for group in groups.values() for k in group])


@dataclass
class Batcher:
    """`budget` is the most tokens in a batch, padding included. One item always makes a batch."""

    budget: int

    @classmethod
    def for_device(cls, device: torch.device) -> "Batcher":
        return cls(_BUDGETS.get(device.type, _BUDGETS["cpu"]))

    def run(
        self,
        forward: Callable[[list[Any]], Outputs],
        items: Sequence[Any],
        lengths: Sequence[int],
        bar: tqdm | None = None,
    ) -> Outputs:
        order, pieces, start = longest_first(lengths), [], 0
        while start < len(order):
            longest = lengths[order[start]]
            batch = order[start : start + max(self.budget // longest, 1)]
            piece = _attempt(forward, [items[k] for k in batch])
            if piece is None:
                release_memory()
                if len(batch) == 1:
                    raise ProbebookError(
                        f"Out of memory on a single input of {longest} tokens. "
                        "Try the dtype bfloat16, shorter texts or a smaller model."
                    )
                self.budget = longest * len(batch) // 2
                continue
            if not all(values.isfinite().all() for values in piece.values()):
                raise ProbebookError(
                    "The model gave states that are NaN or infinite. "
                    "float16 overflows in many models: use the dtype float32 or bfloat16."
                )
            pieces.append(piece)
            start += len(batch)
            if bar is not None:
                bar.update(sum(lengths[k] for k in batch))
        return gather(pieces, order)


def _attempt(forward: Callable[[list[Any]], Outputs], batch: list[Any]) -> Outputs | None:
    """None if memory ran out. By then the traceback is gone, and the tensors that it held."""
    try:
        return forward(batch)
    except ProbebookError:
        raise
    except Exception as error:  # Each architecture fails in its own way.
        if is_out_of_memory(error):
            return None
        raise ProbebookError(
            f"The model cannot run on these inputs: {type(error).__name__}: {first_line(error)}"
        ) from error
