"""Tell when a device's memory ran out, and give back what is no longer used."""

import gc

import torch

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
