"""Load a model and its tokenizer, and find out what kind of model it is."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from transformers.models.auto import modeling_auto
from transformers.utils import cached_file

from probebook.errors import ProbebookError, first_line
from probebook.extraction.kernels import use_fast_kernels
from probebook.hardware import choose_device

Kind = Literal["encoder", "decoder", "encoder-decoder"]

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
_LM_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def kind_of(config: Any) -> Kind:
    if config.is_encoder_decoder:
        return "encoder-decoder"
    if getattr(config, "use_bidirectional_attention", False) or not getattr(
        config, "is_causal", True
    ):
        return "encoder"
    # BERT and its kin can be either, and say which in `is_decoder`.
    if config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        causal = getattr(config, "is_decoder", False)
    else:
        causal = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    return "decoder" if causal else "encoder"


class Model:
    """A hub model or a local folder. The weights load when first needed."""

    def __init__(
        self,
        name: str | Path,
        *,
        revision: str | None = None,
        device: str | None = None,
        dtype: str = "float32",
    ) -> None:
        if dtype not in _DTYPES:
            raise ProbebookError(f"dtype must be one of {list(_DTYPES)}, not {dtype!r}.")
        self.device = choose_device(device)
        self.dtype = dtype
        self._location = str(name)
        folder = Path(name) if Path(name).is_dir() else None
        self.name = folder.resolve().name if folder else str(name)
        with self._loading():
            config_file = cached_file(self._location, "config.json", revision=revision)
            # A hub file is cached under its commit, so the config, tokenizer and weights all
            # come from that commit even if the branch moves meanwhile.
            self.revision = _hash_files(folder) if folder else Path(config_file).parent.name
            self._options = {"revision": self.revision, "trust_remote_code": False}
            self.config = transformers.AutoConfig.from_pretrained(self._location, **self._options)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                self._location, **self._options
            )
        self.kind = kind_of(self.config)
        self.has_lm_head = self.kind != "encoder" and any(
            architecture.endswith(_LM_HEADS) for architecture in self.config.architectures or ()
        )

    @property
    def parts(self) -> tuple[str, ...]:
        """The stacks that have states. The last one is the default."""
        return tuple(self.kind.split("-"))

    @property
    def max_tokens(self) -> int:
        """The longest text that the model was made for."""
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        return min(filter(None, (positions, self.tokenizer.model_max_length)))

    def layers(self, part: str, layer: int | str) -> list[int]:
        """The indices into `hidden_states` that `layer` names; 0 is the embeddings."""
        if part not in self.parts:
            raise ProbebookError(f"{self.name} has no {part!r}, only {' and '.join(self.parts)}.")
        names = ["num_decoder_layers", "decoder_layers"] if part != self.parts[0] else []
        config = self.config if len(self.parts) == 2 else self.config.get_text_config()
        depths = (getattr(config, name, None) for name in [*names, "num_hidden_layers"])
        count = next(filter(None, depths)) + 1
        if layer == "all":
            return list(range(count))
        if isinstance(layer, str | bool | float) or not -count <= layer < count:
            raise ProbebookError(
                f"Layer {layer!r} is out of range: the {part} of {self.name} has layers 0 (the "
                f"embeddings) to {count - 1}. Negative numbers count from the end; 'all' takes all."
            )
        return [int(layer) % count]

    def tokenize(self, texts: Sequence[str], *, special: bool = True) -> list[list[int]]:
        """Token ids, neither padded nor cut."""
        encoded = self.tokenizer(list(texts), add_special_tokens=special, verbose=False)
        return encoded["input_ids"]

    @cached_property
    def network(self) -> Any:
        if not self.has_lm_head:
            auto = transformers.AutoModel
        elif self.kind == "decoder":
            auto = transformers.AutoModelForCausalLM
        else:
            auto = transformers.AutoModelForSeq2SeqLM
        with self._loading():
            network, report = auto.from_pretrained(
                self._location, dtype=_DTYPES[self.dtype], output_loading_info=True, **self._options
            )
        # transformers fills missing weights with noise. Only a pooler's do not reach the states.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise ProbebookError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}.")
        if self.device.type == "cpu" and self.dtype == "float32":
            use_fast_kernels(network)
        return network.to(self.device).eval()

    def unload(self) -> None:
        """Free the weights. They load again if needed."""
        vars(self).pop("network", None)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Silence the report on unused heads, and turn a failure into one line."""
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()
        try:
            yield
        except (OSError, ValueError) as error:
            raise ProbebookError(
                f"Cannot load the model {self._location!r}: {first_line(error)}"
            ) from None
        finally:
            transformers.logging.set_verbosity(verbosity)


def _hash_files(folder: Path) -> str:
    """A local model's revision: a hash of the files that transformers can read."""
    total = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        is_weights = path.suffix in (".safetensors", ".bin") and "model" in path.name
        if is_weights or path.suffix in (".json", ".model", ".txt"):
            with path.open("rb") as file:
                total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()
