"""Keep transformers from fetching more than a model's own files."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from transformers.utils import import_utils

from probebook.options import environment

# The settings are the process's, and a worker has several threads. The lock is behind a function
# because a shard's key digests the globals of this code, and a lock has no digest.
_lock = functools.cache(threading.RLock)


@contextmanager
def no_extra_downloads() -> Iterator[None]:
    """No kernel, which is code from the hub, and no second copy of weights in a .bin file."""
    settings = environment(USE_HUB_KERNELS="NO", DISABLE_SAFETENSORS_CONVERSION="1")
    # Importing GPT-Neo's code, among others, tries to fetch flash attention whatever the settings.
    probe = "is_flash_attn_kernel_fallback_available"
    with _lock(), settings, mock.patch.object(import_utils, probe, return_value=False, create=True):
        yield
