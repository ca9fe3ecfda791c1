"""Load a model's config and weights at a pinned revision, with its adapter if it has one."""

import copy
import functools
import importlib.util
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from probebook.disk import cache_folder, writing
from probebook.errors import ProbebookError, first_line
from probebook.extraction.batching import is_out_of_memory
from probebook.extraction.location import ADAPTER_CONFIG, Location
from probebook.hardware import choose_device
from probebook.settings import environment

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}

# Importing GPT-Neo's code makes transformers look for flash attention on the hub, even with
# USE_HUB_KERNELS=NO. LOCAL_KERNELS sends it to a place where there is none.
_FLASH_ATTENTION_KERNELS = ("flash-attn2", "vllm-flash-attn3", "flash-attn4", "aiter-flash-attn")
# With these variables, loading fetches only the model's own files: no kernel, which is code from
# the hub, and no second copy of weights that are in a .bin file.
_NO_EXTRA_DOWNLOADS = {
    "USE_HUB_KERNELS": "NO",
    "LOCAL_KERNELS": ":".join(
        f"kernels-community/{name}={os.devnull}" for name in _FLASH_ATTENTION_KERNELS
    ),
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}
# The variables belong to the whole process, and a Dask worker has several threads.
_ENVIRONMENT_LOCK = threading.RLock()


class Checkpoint:
    """A text or vision model on the hub or in a folder. Making one reads its config, not weights.

    Args:
        name: A hub name or a local folder, of a model or of a peft adapter.
        revision: A branch, tag or commit on the hub.
        base_revision: The same, for the model that an adapter goes on.
        device: A torch device, or "auto" to have accelerate spread the weights over all devices.
        dtype: "float32", "bfloat16" or "float16".
        trust_remote_code: Whether to run code that comes with the model.

    Attributes:
        files: The files that `name` refers to.
        base: The files of the weights. They differ from `files` for an adapter saved by itself.
    """

    _location_class = Location

    def __init__(
        self,
        name: str | Path,
        *,
        revision: str | None = None,
        base_revision: str | None = None,
        device: str | None = None,
        dtype: str = "float32",
        trust_remote_code: bool = False,
    ) -> None:
        if dtype not in _DTYPES:
            raise ProbebookError(f"dtype must be one of {list(_DTYPES)}, not {dtype!r}.")
        self.dtype = dtype
        self._trust_remote_code = trust_remote_code
        self._device_name = None if device == "auto" else device
        # The arguments of `from_pretrained` that spread a model over devices and the disk.
        self._spreading: dict[str, Any] = {"device_map": "auto"} if device == "auto" else {}

        self.location = str(name)
        with self.loading():
            self.files = self.base = self._location_class.find(name, revision)
            adapter_config = self.files.read_json(ADAPTER_CONFIG)
            if adapter_config is not None:
                self.base = _find_base_model(self.files, adapter_config, base_revision)
            saved_config = self.base.read_json("config.json") or {}
        self.name = self.files.name
        self.location = self.files.path
        self.revision = self.files.revision
        self.has_adapter = adapter_config is not None

        overrides: dict[str, Any] = {}
        if "/" in str(saved_config.get("attn_implementation")):  # The name of a kernel on the hub.
            overrides["attn_implementation"] = None
        self.config = self.load(transformers.AutoConfig, **overrides)
        self.config.return_dict = True

    @functools.cached_property
    def device(self) -> torch.device:
        """The device that the inputs go to."""
        return choose_device(self._device_name)

    def load(self, auto_class: Any, adapter_file: str | None = None, **options: Any) -> Any:
        """Call `from_pretrained` on the base model, or on the adapter if it has `adapter_file`."""
        with self.loading():
            source = self.base
            if self.has_adapter and adapter_file and self.files.read_json(adapter_file) is not None:
                source = self.files
            return auto_class.from_pretrained(
                source.path,
                revision=source.revision,
                trust_remote_code=self._trust_remote_code,
                **options,
            )

    def empty_network(self, auto_class: Any) -> Any:
        """Build the network without weights, which shows its modules and costs no memory."""
        config = copy.deepcopy(self.config)
        remote_class = getattr(config, "auto_map", {}).get(auto_class.__name__)
        with self.loading():
            if remote_class and self._trust_remote_code:
                # `from_config` would run the code of the main branch, and not of our revision.
                in_another_repository = "--" in remote_class
                revision = None if in_another_repository else self.base.revision
                build = get_class_from_dynamic_module(
                    remote_class, self.base.path, revision=revision
                )
            else:
                build = functools.partial(auto_class.from_config, trust_remote_code=False)
            with torch.device("meta"):
                network = build(config)
            if self.has_adapter:
                _check_adapter_fits(self.files, network)
        return network

    def load_network(self, auto_class: Any, used_module: str = "") -> Any:
        """Load the network, ready to run. Only the weights under `used_module` have to exist."""
        options = {
            "config": copy.deepcopy(self.config),
            "dtype": _DTYPES[self.dtype],
            "use_kernels": False,
            "output_loading_info": True,
            **self._spreading,
        }
        if self.has_adapter:
            # Have transformers look for the adapter where there is none. If it loaded one, it
            # would report on that alone, and not on missing weights of the base model.
            options["adapter_kwargs"] = {"subfolder": "no adapter"}
        with ExitStack() as cleanup:
            if self._spreading:
                options["offload_folder"] = cleanup.enter_context(_new_offload_folder())
            network, report = self.load(auto_class, **options)
            # From here on, the folder is removed with the network, or else when Python exits.
            weakref.finalize(network, cleanup.pop_all().close)
        # transformers fills missing weights with noise. Only a pooler's do not reach the states.
        missing = [
            key
            for key in report["missing_keys"]
            if key.startswith(used_module) and "pooler" not in key
        ]
        if missing:
            raise ProbebookError(
                f"{self.name} lacks {len(missing)} weights, such as {min(missing)}."
            )
        with self.loading():
            if self.has_adapter:
                _load_adapter(network, self.files)
            if not self._spreading:
                network.to(self.device)
        return network.eval()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Keep transformers quiet and from extra downloads, and turn a failure into one line."""
        try:
            with _ENVIRONMENT_LOCK, environment(**_NO_EXTRA_DOWNLOADS), _quiet_transformers():
                yield
        except ProbebookError:
            raise
        except Exception as error:  # Each file format and HTTP client has exceptions of its own.
            raise ProbebookError(_explain_failure(self.location, error)) from None


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide transformers' warnings and progress bars, and then leave both as the user had them."""

    def hidden_bar(make_bar: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return make_bar(*args, **options | {"disable": True})

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    # `disable_progress_bar` would also overwrite the settings of the hub's own bars.
    users_hook = transformers.logging.set_tqdm_hook(hidden_bar)
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        transformers.logging.set_tqdm_hook(users_hook)


def _explain_failure(location: str, error: Exception) -> str:
    """Say why a model did not load and, where that is known, what to do."""
    if is_out_of_memory(error):
        return (
            f"The weights of {location!r} do not fit in memory. "
            "Try --dtype bfloat16, --device auto or a smaller model."
        )
    message = f"Cannot load the model {location!r}: {first_line(error)}"
    if "gated repo" in str(error):
        return f"{message} Accept its terms on huggingface.co, and run `hf auth login`."
    if "trust_remote_code" in str(error):
        return f"{message} If you trust its code, pass --trust-remote-code."
    return message


def _new_offload_folder() -> tempfile.TemporaryDirectory[str]:
    """Make a folder for one network's offloaded weights, whose files are named by layer alone."""
    parent = cache_folder("offload")
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=parent)


# Adapters: LoRA and the other kinds in peft that change a model's layers

_MERGE_ADVICE = "Merge it with peft's merge_and_unload, and use the result."


def refuse_prompt_adapter(name: str, config: dict[str, Any]) -> None:
    """Refuse an adapter that acts only when peft's own wrapper is given the tokens."""
    if config.get("num_virtual_tokens") or config.get("alora_invocation_tokens"):
        raise ProbebookError(
            f"The adapter of {name} works through the prompt's tokens. Only those that "
            "change the layers alike for every token, such as LoRA, can be used."
        )


def _find_base_model(adapter: Location, config: dict[str, Any], revision: str | None) -> Location:
    """Find the weights that an adapter goes on: those beside it, or else those its config names."""
    if importlib.util.find_spec("peft") is None:
        raise ProbebookError(
            f"{adapter.name} has an adapter, which needs peft: install probebook's extra [peft]."
        )
    refuse_prompt_adapter(adapter.name, config)
    if adapter.holds_whole_model:
        return adapter
    name = config.get("base_model_name_or_path")
    advice = "Set base_model_name_or_path in its adapter_config.json."
    if not name:
        raise ProbebookError(f"{adapter.name} is an adapter that names no base model. {advice}")
    not_found = f"{adapter.name} is an adapter for {name!r}, which cannot be found or read."
    try:
        base = type(adapter).find(name, revision or config.get("revision"))
    except (OSError, ValueError):
        raise ProbebookError(f"{not_found} {advice}") from None
    if base.read_json(ADAPTER_CONFIG) is not None:
        raise ProbebookError(
            f"{adapter.name} is an adapter for {name!r}, which has an adapter of its own. "
            f"{_MERGE_ADVICE}"
        )
    if base.read_json("config.json") is None:
        raise ProbebookError(f"{not_found} {advice}")
    return base


def _check_adapter_fits(adapter: Location, empty_network: Any) -> None:
    """Put the adapter on a network without weights, so that peft refuses it before any load."""
    import peft

    config = peft.PeftConfig.from_pretrained(adapter.path, revision=adapter.revision)
    if hasattr(config, "init_lora_weights"):
        config.init_lora_weights = True  # Some other initialisations read the base weights.
    peft.inject_adapter_in_model(config, copy.deepcopy(empty_network), low_cpu_mem_usage=True)


def _load_adapter(network: Any, adapter: Location) -> None:
    """Load an adapter into a network, and refuse weights that transformers would silently skip."""
    import peft

    if any(weight.is_meta for weight in network.parameters()):
        raise ProbebookError(
            f"The adapter of {adapter.name} cannot go on offloaded weights. {_MERGE_ADVICE}"
        )
    config = peft.PeftConfig.from_pretrained(adapter.path, revision=adapter.revision)
    saved = peft.load_peft_weights(adapter.path, device="cpu", revision=adapter.revision)
    # peft saves DoRA's magnitudes under an older name, which transformers does not know.
    weights = {re.sub("(magnitude_vector)$", r"\1.weight", key): saved[key] for key in saved}
    report = network.load_adapter(peft_config=config, adapter_state_dict=weights)
    # What is left over may belong to a task's head, which is not loaded and comes after the states.
    body = {name for name, _ in network.base_model.named_children()} - {"pooler"}
    unused = [key for key in report.unexpected_keys if body & set(key.split("."))]
    mismatched = [key for key in [*report.missing_keys, *unused] if "pooler" not in key]
    if mismatched:
        raise ProbebookError(
            f"The adapter of {adapter.name} does not fit its base model in {len(mismatched)} "
            f"weights, such as {min(mismatched)}. {_MERGE_ADVICE}"
        )
