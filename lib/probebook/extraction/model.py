"""A language model and its tokenizer, and what kind of model it is."""

import functools
import gc
import json
import sys
import threading
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from probebook.errors import ProbebookError
from probebook.extraction import architecture
from probebook.extraction.batching import Batcher, release_memory
from probebook.extraction.checkpoint import Checkpoint
from probebook.extraction.tokenizer import CHAT_DATE, load_tokenizer
from probebook.options import ExtractionOptions


class Model(Checkpoint):
    """The weights load when first needed. `options` are those of `Checkpoint`."""

    def __init__(self, name: str | Path, *, chat_template: bool = False, **options: Any) -> None:
        super().__init__(name, **options)
        with self.loading():
            self._examine()
        self.tokenizer = load_tokenizer(self)
        if chat_template and not self.tokenizer.chat_template:
            raise ProbebookError(f"{self.name} has no chat template. Leave out --chat-template.")
        self.chat_template, self._options = chat_template, options
        self.lock = threading.Lock()
        # What the trials in `shortcuts` have found.
        self.causal: bool | None = None
        self.shortcuts: dict[str, frozenset[str]] = {}

    def _examine(self) -> None:
        """Learn what needs no weights, and refuse a model that gives no states for a text."""
        self.kind = architecture.kind_of(self.config)
        self._auto = architecture.auto_class(self.config, self.kind)
        skeleton = self.skeleton(self._auto)
        stack = architecture.text_stack(skeleton, self.kind)
        depths = {part: architecture.depth(self.config, part) for part in self.parts}
        if not architecture.takes_text_alone(self.config, stack) or None in depths.values():
            raise ProbebookError(
                f"{self.name} is a {type(skeleton).__name__}, which does not give a state for each "
                "token of a text alone. Use a language model."
            )
        self.depths = {part: depth or 0 for part, depth in depths.items()}
        self.class_name = f"{type(skeleton).__module__}.{type(skeleton).__name__}"
        self._used = architecture.tower(skeleton, "text_model") if self.kind == "encoder" else ""
        self._positions = architecture.positions(self.config, self.parts[0], stack)
        self.vocabulary = architecture.vocabulary(stack)
        self.start_token, self.can_start = None, True
        if self.kind == "encoder-decoder":
            generation = self.base.read("generation_config.json") or {}
            self.start_token = architecture.start_token(self.config, generation)
            # These start from the text's own last token, which names its language.
            from_text = self.config.model_type in ("mbart", "plbart")
            self.can_start = from_text or self.start_token is not None
        self.has_lm_head = self.can_start and architecture.can_answer(self.config, self.kind)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the name travels to a worker, which loads the model once for all its tasks."""
        options = self._options | {"revision": self.revision, "chat_template": self.chat_template}
        options["base_revision"] = self.base.revision
        return _shared_model, (self.location, json.dumps(options))

    @property
    def provenance(self) -> dict[str, str]:
        """What else the states depend on, for some models."""
        about = {"chat_date": CHAT_DATE.date().isoformat()} if self.chat_template else {}
        if self.base is not self.files:
            about |= {"base_model": self.base.name, "base_revision": self.base.revision}
        return about

    @cached_property
    def batcher(self) -> Batcher:
        return Batcher.for_device(self.device)

    @property
    def parts(self) -> tuple[str, ...]:
        """The stacks that have states. The last one is the default."""
        return tuple(self.kind.split("-"))

    @property
    def max_tokens(self) -> int:
        """The longest text that the model was made for."""
        limits = (self._positions, self.tokenizer.model_max_length)
        return int(min((limit for limit in limits if limit and limit > 0), default=sys.maxsize))

    def layers(self, part: str, layer: int | str) -> list[int]:
        """The indices into `hidden_states` that `layer` names; 0 is the embeddings."""
        if part not in self.parts:
            raise ProbebookError(f"{self.name} has no {part!r}, only {' and '.join(self.parts)}.")
        if part == "decoder" and not self.can_start:
            raise ProbebookError(
                f"{self.name} does not say which token its decoder starts from. Set "
                "decoder_start_token_id in its config.json, or use --part encoder."
            )
        count = self.depths[part] + 1
        if layer not in (-1, count - 1) and not architecture.has_inner_states(self.config):
            raise ProbebookError(
                f"Only the last layer of {self.name} holds one state for each token. Ask for that."
            )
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
        highest = max((max(ids, default=0) for ids in encoded["input_ids"]), default=0)
        if highest >= self.vocabulary:
            token = self.tokenizer.convert_ids_to_tokens(highest)
            raise ProbebookError(
                f"The tokenizer of {self.name} has the token {token!r}, for which the model has no "
                "embedding. Use the tokenizer that the model was trained with."
            )
        return encoded["input_ids"]

    def tokenize_chats(self, turns: Sequence[Sequence[str]]) -> list[list[int]]:
        """Each chat is the user's turn, and may add the assistant's. It stops at its last token."""
        roles = ("user", "assistant")
        chats = [
            [{"role": role, "content": text} for role, text in zip(roles, chat, strict=False)]
            for chat in turns
        ]
        texts = self.tokenizer.apply_chat_template(
            chats, tokenize=False, continue_final_message=True
        )
        return self.tokenize(texts, special=False)

    @cached_property
    def network(self) -> Any:
        return self.load_network(self._auto, self._used)

    def unload(self) -> None:
        """Free the weights. They load again if needed."""
        if "network" in vars(self):
            network = weakref.ref(vars(self).pop("network"))
            if network() is not None:  # Hooks, such as accelerate's, tie it into cycles.
                gc.collect()
            release_memory()


def model_of(about: dict[str, Any], location: str | None, options: ExtractionOptions) -> Model:
    """The very model that a file's provenance names. A local one needs its `location`."""
    if location is None and len(about["revision"]) == 64 and not Path(about["model"]).is_dir():
        raise ProbebookError(f"{about['model']} was a local folder. Say where it is with --model.")
    names = ("revision", "base_revision", "dtype", "chat_template")
    settings = {name: about[name] for name in names if name in about}
    model = Model(location or about["model"], **options.for_model() | settings)
    if not _is_at(model, about):
        raise ProbebookError(f"{model.name} is not the version of {about['model']} that was used.")
    return model


@functools.lru_cache(1)
def _shared_model(location: str, options: str) -> Model:
    model = Model(location, **json.loads(options))
    if not _is_at(model, json.loads(options)):
        raise ProbebookError(f"A worker has another version of the model at {location}.")
    return model


def _is_at(model: Model, about: dict[str, Any]) -> bool:
    base = about.get("base_revision", model.base.revision)
    return (model.revision, model.base.revision) == (about["revision"], base)
