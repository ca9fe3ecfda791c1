"""Run inputs in batches of similar length, which shrink when memory runs out."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from probebook.errors import ProbebookError, first_line

# What a forward pass gives: named tensors, each with one row for each input.
Outputs = dict[str, Tensor]
Forward = Callable[[list[Any]], Outputs]

# The most tokens in a batch. On a CPU, larger batches are slower, and need more padding.
_TOKEN_BUDGETS = {"cpu": 1024, "mps": 4096, "cuda": 16384}

_OUT_OF_MEMORY_MESSAGES = (
    "out of memory",
    "allocate memory",  # The CPU's allocator, and mapping a file.
    "not enough memory",
    "bad_alloc",
    "_alloc_failed",  # cuBLAS, cuDNN and NVIDIA's other libraries.
    "invalid buffer size",  # MPS, for one tensor that is too large.
)

# Whether the running code is inside `one_text_at_a_time`.
RUNS_ALONE = ContextVar("runs_alone", default=False)


@contextmanager
def one_text_at_a_time() -> Iterator[None]:
    """Inside this context, each input has a plain forward pass to itself.

    That is for hooks that choose tokens by their place, which sorting and padding would change.
    """
    previous = RUNS_ALONE.set(True)
    try:
        yield
    finally:
        RUNS_ALONE.reset(previous)


@dataclass
class Batcher:
    """Splits inputs into batches of at most `budget` tokens, padding included.

    An input that is longer than the budget makes a batch by itself.
    """

    budget: int

    @classmethod
    def for_device(cls, device: torch.device) -> "Batcher":
        """Make a batcher with the usual budget for this kind of device."""
        return cls(_TOKEN_BUDGETS.get(device.type, _TOKEN_BUDGETS["cpu"]))

    def batches(
        self,
        forward: Forward,
        items: Sequence[Any],
        lengths: Sequence[int],
        bar: tqdm | None = None,
    ) -> Iterator[tuple[list[int], Outputs]]:
        """Call `forward` on the items, longest first. Yield each batch's indices and outputs."""
        order = longest_first(lengths)
        done = 0
        while done < len(order):
            longest = lengths[order[done]]
            size = 1 if RUNS_ALONE.get() else max(self.budget // longest, 1)
            batch = order[done : done + size]
            outputs = _run_if_it_fits(forward, [items[k] for k in batch])
            if outputs is None:
                release_memory()
                if len(batch) == 1:
                    raise ProbebookError(
                        f"Out of memory on a single input of {longest} tokens. "
                        "Try the dtype bfloat16, shorter texts or a smaller model."
                    )
                self.budget = longest * len(batch) // 2
                continue
            if not all(values.isfinite().all() for values in outputs.values()):
                raise ProbebookError(
                    "The model gave states that are NaN or infinite. "
                    "float16 overflows in many models: use the dtype float32 or bfloat16."
                )
            done += len(batch)
            if bar is not None:
                bar.update(sum(lengths[k] for k in batch))
            yield batch, outputs


def longest_first(lengths: Sequence[int]) -> list[int]:
    """Order the inputs' indices longest first, so that a lack of memory shows at the start."""
    return sorted(range(len(lengths)), key=lambda k: -lengths[k])


def in_groups(forward: Forward, items: Sequence[Any], key: Callable[[Any], Hashable]) -> Outputs:
    """Call `forward` on each group of items with the same `key`, and keep the items' order."""
    groups: dict[Hashable, list[int]] = {}
    for index, item in enumerate(items):
        groups.setdefault(key(item), []).append(index)
    results = [forward([items[k] for k in group]) for group in groups.values()]
    inverse = torch.tensor([k for group in groups.values() for k in group]).argsort()
    return {name: torch.cat([outputs[name] for outputs in results])[inverse] for name in results[0]}


def progress_bar(tokens: int, title: str, done: int = 0) -> tqdm:
    """Make a progress bar. It counts tokens, so that its time is right though texts come sorted."""
    return tqdm(
        total=tokens,
        initial=done,
        desc=title,
        unit=" tokens",
        unit_scale=True,
        delay=1,
        smoothing=0,
    )


# Running out of memory


def _run_if_it_fits(forward: Forward, batch: list[Any]) -> Outputs | None:
    """Call `forward`, and return None if memory ran out.

    Returning lets go of the traceback, and so of the tensors that it holds, before the next try.
    """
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


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error means that memory ran out. Most allocators only say so in words."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    message = str(error).lower()
    return any(words in message for words in _OUT_OF_MEMORY_MESSAGES)


def release_memory() -> None:
    """Give a GPU's freed memory back, which torch would otherwise keep from other processes."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        gc.collect()
        torch.mps.empty_cache()
