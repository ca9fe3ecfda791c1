"""A language model and its tokenizer, and what kind of model it is."""

import functools
import json
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import transformers
from transformers.models.auto import modeling_auto

from probebook.errors import ProbebookError
from probebook.extraction.batching import Batcher
from probebook.extraction.checkpoint import Checkpoint
from probebook.options import ExtractionOptions

Kind = Literal["encoder", "decoder", "encoder-decoder"]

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
        causal = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or any(
            name.endswith(_LM_HEADS) for name in config.architectures or ()
        )
    return "decoder" if causal else "encoder"


class Model(Checkpoint):
    """The weights load when first needed. `options` are those of `Checkpoint`."""

    def __init__(self, name: str | Path, *, chat_template: bool = False, **options: Any) -> None:
        super().__init__(name, **options)
        self.tokenizer = self.load(transformers.AutoTokenizer)
        if chat_template and not self.tokenizer.chat_template:
            raise ProbebookError(f"{self.name} has no chat template. Leave out --chat-template.")
        self.chat_template, self._options = chat_template, options
        self.batcher, self.lock = Batcher.for_device(self.device), threading.Lock()
        self.kind = kind_of(self.config)
        self.has_lm_head = self.kind != "encoder" and any(
            architecture.endswith(_LM_HEADS) for architecture in self.config.architectures or ()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the name travels to a worker, which loads the model once for all its tasks."""
        options = self._options | {"revision": self.revision, "chat_template": self.chat_template}
        return _shared_model, (self.location, json.dumps(options))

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

    def tokenize_chat(self, question: str, answers: Sequence[str]) -> list[list[int]]:
        """The user asks, and the assistant's turn stops after each answer."""
        chats = [
            [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            for answer in answers
        ]
        texts = self.tokenizer.apply_chat_template(
            chats, tokenize=False, continue_final_message=True
        )
        return self.tokenize(texts, special=False)

    @cached_property
    def network(self) -> Any:
        if not self.has_lm_head:
            auto = transformers.AutoModel
        elif self.kind == "decoder":
            auto = transformers.AutoModelForCausalLM
        else:
            auto = transformers.AutoModelForSeq2SeqLM
        return self.load_network(auto)

    def unload(self) -> None:
        """Free the weights. They load again if needed."""
        vars(self).pop("network", None)


def model_of(about: dict[str, Any], location: str | None, options: ExtractionOptions) -> Model:
    """The very model that a file's provenance names. A local one needs its `location`."""
    if location is None and len(about["revision"]) == 64 and not Path(about["model"]).is_dir():
        raise ProbebookError(f"{about['model']} was a local folder. Say where it is with --model.")
    settings = {
        name: about[name] for name in ("revision", "dtype", "chat_template") if name in about
    }
    model = Model(location or about["model"], **options.for_model() | settings)
    if model.revision != about["revision"]:
        raise ProbebookError(f"{model.name} is not the version of {about['model']} that was used.")
    return model


@functools.lru_cache(1)
def _shared_model(location: str, options: str) -> Model:
    model = Model(location, **json.loads(options))
    if model.revision != json.loads(options)["revision"]:
        raise ProbebookError(f"A worker has another version of the model at {location}.")
    return model
