"""A model at a pinned revision, and the loading of its weights."""

import copy
import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from probebook.disk import cache_folder
from probebook.errors import ProbebookError, first_line
from probebook.extraction.adapter import adapt, base_of, check_fit
from probebook.extraction.batching import is_out_of_memory
from probebook.extraction.downloads import no_extra_downloads
from probebook.extraction.fast_cpu import use_fast_kernels
from probebook.extraction.location import ADAPTER_CONFIG, Location
from probebook.hardware import choose_device
from probebook.parallel import SCHEDULER

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


class Checkpoint:
    """The device "auto" has accelerate spread the weights, within `max_memory` ("cpu=8GiB", …).

    `files` are those that were named. If they hold an adapter, `base` may be another model's.
    """

    def __init__(
        self,
        name: str | Path,
        *,
        revision: str | None = None,
        base_revision: str | None = None,
        device: str | None = None,
        dtype: str = "float32",
        trust_remote_code: bool = False,
        max_memory: Sequence[str] = (),
    ) -> None:
        if dtype not in _DTYPES:
            raise ProbebookError(f"dtype must be one of {list(_DTYPES)}, not {dtype!r}.")
        if max_memory and (device != "auto" or not all("=" in limit for limit in max_memory)):
            raise ProbebookError("--max-memory needs --device auto, and limits such as 0=20GiB.")
        self.dtype, self._trusted = dtype, trust_remote_code
        self._device = None if device == "auto" else device
        if not os.environ.get(SCHEDULER):  # A cluster's client need not have the workers' device.
            self.device = choose_device(self._device)
        self._placement = _placement(max_memory) if device == "auto" else {}
        self.location = str(name)
        with self.loading():
            self.files = self.base = Location.find(name, revision)
            if (adapter := self.files.read(ADAPTER_CONFIG)) is not None:
                self.base = base_of(self.files, adapter, base_revision)
        self.name, self.location = self.files.name, self.files.path
        self.revision, self.has_adapter = self.files.revision, adapter is not None
        self.config = self.load(transformers.AutoConfig)
        self.config.return_dict = True
        if "/" in str(self.config._attn_implementation):  # The name of a kernel on the hub.
            self.config._attn_implementation = None

    @functools.cached_property
    def device(self) -> torch.device:
        return choose_device(self._device)

    def load(self, auto: Any, own_if: str | None = None, **options: Any) -> Any:
        """From the base model, or from an adapter that has the file `own_if`."""
        with self.loading():
            is_own = own_if and self.has_adapter and self.files.read(own_if) is not None
            where = self.files if is_own else self.base
            return auto.from_pretrained(
                where.path, revision=where.revision, trust_remote_code=self._trusted, **options
            )

    def skeleton(self, auto: Any) -> Any:
        """The network without its weights, which shows what it takes and costs no memory."""
        config = copy.deepcopy(self.config)
        own_class = getattr(config, "auto_map", {}).get(auto.__name__) if self._trusted else None
        with self.loading():
            build = functools.partial(auto.from_config, trust_remote_code=False)
            if own_class:  # `from_config` would run the code of the main branch.
                revision = None if "--" in own_class else self.base.revision
                build = get_class_from_dynamic_module(own_class, self.base.path, revision=revision)
            with torch.device("meta"):
                network = build(config)
            if self.has_adapter:
                check_fit(self.files, network)
        return network

    def load_network(self, auto: Any, used: str = "") -> Any:
        """The network, ready to run. Only the weights whose names start with `used` must exist."""
        options = {"config": copy.deepcopy(self.config), "dtype": _DTYPES[self.dtype]}
        options |= {"use_kernels": False, "output_loading_info": True}
        if self.has_adapter:
            # Have transformers look for an adapter where there is none. Loading one, it would
            # report on that alone, and not on the base weights.
            options["adapter_kwargs"] = {"subfolder": "no adapter"}
        network, report = self.load(auto, **options, **self._placement)
        # It fills missing weights with noise. Only a pooler's do not reach the states.
        missing = [k for k in report["missing_keys"] if k.startswith(used) and "pooler" not in k]
        if missing:
            raise ProbebookError(
                f"{self.name} lacks {len(missing)} weights, such as {min(missing)}."
            )
        with self.loading():
            if self.has_adapter:
                adapt(network, self.files)
            if self.files.has_changed or self.base.has_changed:
                raise ProbebookError(f"The files of {self.name} changed while in use. Start again.")
            if self._placement:
                return network.eval()
            if self.device.type == "cpu" and self.dtype != "float16":
                use_fast_kernels(network)
            return network.to(self.device).eval()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Silence the report on unused heads, and turn a failure into one line."""
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            with no_extra_downloads():
                yield
        except ProbebookError:
            raise
        except Exception as error:  # Each file format and HTTP client has exceptions of its own.
            words, advice = str(error), ""
            if is_out_of_memory(error):
                raise ProbebookError(
                    f"The weights of {self.location!r} do not fit in memory. "
                    "Try --dtype bfloat16, --device auto or a smaller model."
                ) from None
            if "gated repo" in words:
                advice = " Accept its terms on huggingface.co, and run `hf auth login`."
            elif "trust_remote_code" in words:
                advice = " If you trust its code, pass --trust-remote-code."
            raise ProbebookError(
                f"Cannot load the model {self.location!r}: {first_line(error)}{advice}"
            ) from None
        finally:
            transformers.logging.set_verbosity(verbosity)
            transformers.logging.enable_progress_bar()


def _placement(max_memory: Sequence[str]) -> dict[str, Any]:
    limits = (limit.split("=", 1) for limit in max_memory)
    return {
        "device_map": "auto",
        "max_memory": {int(key) if key.isdecimal() else key: size for key, size in limits} or None,
        "offload_folder": str(cache_folder("offload")),
    }
