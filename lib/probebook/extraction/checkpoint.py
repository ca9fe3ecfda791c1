"""Find a model on the hub or in a folder, pin its revision, and load its weights."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import cached_file

from probebook.disk import cache_folder, file_digest
from probebook.errors import ProbebookError, first_line
from probebook.extraction.fast_cpu import use_fast_kernels
from probebook.hardware import choose_device

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


class Checkpoint:
    """The device "auto" has accelerate spread the weights, within `max_memory` ("cpu=8GiB", …)."""

    def __init__(
        self,
        name: str | Path,
        *,
        revision: str | None = None,
        device: str | None = None,
        dtype: str = "float32",
        trust_remote_code: bool = False,
        max_memory: Sequence[str] = (),
    ) -> None:
        if dtype not in _DTYPES:
            raise ProbebookError(f"dtype must be one of {list(_DTYPES)}, not {dtype!r}.")
        if max_memory and (device != "auto" or not all("=" in limit for limit in max_memory)):
            raise ProbebookError("--max-memory needs --device auto, and limits such as 0=20GiB.")
        self.dtype, self.device = dtype, choose_device(None if device == "auto" else device)
        self._placement = _placement(max_memory) if device == "auto" else {}
        folder = Path(name).resolve() if Path(name).is_dir() else None
        self.name, self.location = (folder.name, str(folder)) if folder else (str(name),) * 2
        with self.loading():
            config_file = cached_file(self.location, "config.json", revision=revision)
            # A hub file is cached under its commit, so the config, tokenizer and weights all
            # come from that commit even if the branch moves meanwhile.
            self.revision = _hash_files(folder) if folder else Path(config_file).parent.name
        self._source = {"revision": self.revision, "trust_remote_code": trust_remote_code}
        self.config = self.load(transformers.AutoConfig)

    def load(self, auto: Any, **options: Any) -> Any:
        with self.loading():
            return auto.from_pretrained(self.location, **self._source, **options)

    def load_network(self, auto: Any) -> Any:
        network, report = self.load(
            auto, dtype=_DTYPES[self.dtype], output_loading_info=True, **self._placement
        )
        # transformers fills missing weights with noise. Only a pooler's do not reach the states.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise ProbebookError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}.")
        if self._placement:
            return network.eval()
        if self.device.type == "cpu" and self.dtype == "float32":
            use_fast_kernels(network)
        return network.to(self.device).eval()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Silence the report on unused heads, and turn a failure into one line."""
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            yield
        except Exception as error:  # Each file format and HTTP client has exceptions of its own.
            words, advice = str(error), ""
            if "gated" in words:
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


def _hash_files(folder: Path) -> str:
    """A local model's revision: a hash of the files that transformers can read."""
    total = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        is_weights = path.suffix in (".safetensors", ".bin") and "model" in path.name
        if is_weights or path.suffix in (".json", ".model", ".txt", ".py", ".jinja"):
            total.update(path.name.encode() + bytes.fromhex(file_digest(path)))
    return total.hexdigest()
