"""The model that the commands run: it answers, has a revision, and can be sent to a worker."""

import functools
import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probebook.errors import ProbebookError
from probebook.extraction.architecture import LM_AUTO_CLASSES
from probebook.extraction.model import CHAT_DATE, Chat, Model
from probebook.hardware import choose_device
from probebook.settings import SCHEDULER
from probebook_app.extracting.revisions import HashedLocation

# Model types whose head cannot score the answers of a batch.
_NO_BATCHED_ANSWERS = ("fsmt", "prophetnet")


class JobModel(Model):
    """A `Model` for the extraction of rows, whose states are stored with their provenance.

    Args:
        name: A hub name or a local folder.
        chat_template: Whether statements go through the tokenizer's chat template. With None, they
            do if the model is a decoder that has one.
        legacy: Whether to read inputs as for an earlier extractor's file. See `is_legacy`.
        max_memory: Limits for the device "auto", such as "0=20GiB" and "cpu=8GiB".
        options: Those of `Checkpoint`.

    Attributes:
        has_lm_head: Whether the model can give the probability of an answer.
    """

    _location_class = HashedLocation
    files: HashedLocation
    base: HashedLocation

    def __init__(
        self,
        name: str | Path,
        *,
        chat_template: bool | None = False,
        legacy: bool = False,
        max_memory: Sequence[str] = (),
        **options: Any,
    ) -> None:
        is_spread = options.get("device") == "auto"
        if max_memory and not (is_spread and all("=" in limit for limit in max_memory)):
            raise ProbebookError("--max-memory needs --device auto, and limits such as 0=20GiB.")
        # Refuse a bad device now, unless a cluster runs the model: only its workers need it.
        if not os.environ.get(SCHEDULER):
            self.device = choose_device(None if is_spread else options.get("device"))
        super().__init__(name, **options)
        if max_memory:
            self._spreading["max_memory"] = _limits_by_device(max_memory)
        if chat_template and not self.tokenizer.chat_template:
            raise ProbebookError(f"{self.name} has no chat template. Leave out --chat-template.")
        if chat_template is None:
            chat_template = self.kind == "decoder" and bool(self.tokenizer.chat_template)
        self.chat_template = chat_template
        self.legacy = legacy
        self._options = options | {"max_memory": max_memory}
        # The threads of a Dask worker share one model, and take turns to run it.
        self.lock = threading.Lock()
        self.causal: bool | None = None  # What `pair_pass.is_causal` has found out.

    def _read_architecture(self, network: Any, generation_config: dict[str, Any]) -> None:
        super()._read_architecture(network, generation_config)
        self.class_name = f"{type(network).__module__}.{type(network).__name__}"
        self.has_lm_head = (
            self._auto_class.__name__ in LM_AUTO_CLASSES
            and self.kind != "encoder"
            and self.config.model_type not in _NO_BATCHED_ANSWERS
            and not self._lacks_start_token
        )

    def load_network(self, auto_class: Any, used_module: str = "") -> Any:
        """Load the network, and refuse it if its files are no longer those of its revision."""
        network = super().load_network(auto_class, used_module)
        with self.loading():
            if self.files.has_changed or self.base.has_changed:
                raise ProbebookError(f"The files of {self.name} changed while in use. Start again.")
        return network

    @property
    def provenance(self) -> dict[str, str]:
        """What else the states depend on: the date given to a chat, and an adapter's base model."""
        provenance = {}
        if self.chat_template:
            provenance["chat_date"] = CHAT_DATE.date().isoformat()
        if self.base is not self.files:
            provenance["base_model"] = self.base.name
            provenance["base_revision"] = self.base.revision
        return provenance

    def tokenize(self, texts: Sequence[str], *, special: bool = True) -> list[list[int]]:
        """Return each text's token ids, neither padded nor cut, with special tokens if asked."""
        return self._encode(texts, add_special_tokens=special)["input_ids"]

    def tokenize_chats(self, chats: Sequence[Chat]) -> list[list[int]]:
        """Return the token ids of chats that stop at their last word, before the turn's end."""
        texts = self._render(chats, "a question and its answer", continue_final_message=True)
        return self.tokenize(texts, special=False)

    @functools.cached_property
    def added_tokens(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before every text, and those it puts after."""
        ids, start, stop, _ = self.read("a")
        return list(ids[:start]), list(ids[stop:])

    @property
    def text_start_token(self) -> int | None:
        """The token after which a causal model expects a text to begin, if it has one.

        A model with no start token has seen each text after the end token of the one before.
        """
        config = self.config.get_text_config()
        candidates = (
            self.tokenizer.bos_token_id,
            getattr(config, "bos_token_id", None),
            self.tokenizer.eos_token_id,
            getattr(config, "eos_token_id", None),
        )
        for token in candidates:
            if isinstance(token, int) and 0 <= token < self.vocabulary_size:
                return token
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the name and options. A worker loads the model once for all its tasks."""
        options = self._options | {
            "revision": self.revision,
            "base_revision": self.base.revision,
            "chat_template": self.chat_template,
        }
        return _model_on_worker, (self.location, json.dumps(options))


def _limits_by_device(max_memory: Sequence[str]) -> dict[int | str, str]:
    """Turn limits such as "0=20GiB" into the form that accelerate takes."""
    limits = (limit.split("=", 1) for limit in max_memory)
    return {int(device) if device.isdecimal() else device: size for device, size in limits}


@functools.lru_cache(1)
def _model_on_worker(location: str, options_json: str) -> JobModel:
    """Unpickle a model. The cache keeps it, and its weights, for the worker's next task."""
    options = json.loads(options_json)
    model = JobModel(location, **options)
    if not has_revisions(model, options):
        raise ProbebookError(f"A worker has another version of the model at {location}.")
    return model


def has_revisions(model: JobModel, expected: dict[str, Any]) -> bool:
    """Tell whether a model is at the expected "revision" and, if there is one, "base_revision"."""
    base_revision = expected.get("base_revision", model.base.revision)
    return model.files.is_at(expected["revision"]) and model.base.is_at(base_revision)
