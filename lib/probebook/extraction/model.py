"""A language model with its tokenizer: its parts and layers, and the tokens of a text or a chat."""

import copy
import functools
import gc
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from probebook.errors import ProbebookError, first_line
from probebook.extraction import architecture
from probebook.extraction.batching import Batcher, release_memory
from probebook.extraction.chats import check_chat, is_text_part, split_reply, text_of, with_mark
from probebook.extraction.checkpoint import Checkpoint, refuse_prompt_adapter
from probebook.probes.inputs import is_whole_number

# The date that a chat template is always told. Llama 3's templates fall back on this one.
CHAT_DATE = datetime(2024, 7, 26)
# With no files to read, transformers makes a tokenizer of special tokens and a word mark or two.
_SMALLEST_VOCABULARY = 4
# Stands in for a message's content, to show where a template puts it. It is in no alphabet.
_PLACEHOLDER = "\ue000\ue001"

# Messages, each with a "role" and a "content".
Chat = Sequence[Mapping[str, Any]]
# The token ids of one text.
Tokens = Sequence[int]


class Reading(NamedTuple):
    """The tokens of a text or a chat, and which of them are read.

    Attributes:
        ids: Every token that the model is given.
        start: With `stop`, `ids[start:stop]` are a text's own tokens, without those that the
            tokenizer adds, or those of the text of a chat's last message, after any <think> block.
        last: The index of the token that the pooling "last" reads.
    """

    ids: Tokens
    start: int
    stop: int
    last: int = -1

    @classmethod
    def whole(cls, ids: Tokens) -> "Reading":
        """Make the reading of bare token ids, which all count as the text's own."""
        return cls(ids, 0, len(ids))

    @property
    def own_length(self) -> int:
        """The number of the input's own tokens."""
        return self.stop - self.start


@dataclass(frozen=True)
class Shortcuts:
    """The ways to save work that a model allows. `states.safe_shortcuts` finds them by trial.

    Attributes:
        early_stop: The pass ends at the deepest layer that is wanted. Not in Mamba, for example.
        padding: Texts of different lengths share a batch. Not in FNet or ConvBERT, for example.
        pairs_in_one_pass: One pass over a causal model's pairs gives their states and answers.
        prefix_cache: In that pass, the prefix that a pair's texts share runs only once.
    """

    early_stop: bool = False
    padding: bool = False
    pairs_in_one_pass: bool = False
    prefix_cache: bool = False


class VisionModelError(ProbebookError):
    """A model that was opened to read texts reads only images."""


class Model(Checkpoint):
    """A language model and its tokenizer. The weights load when `network` is first used.

    The arguments are those of `Checkpoint`.

    Attributes:
        kind: "encoder", "decoder" or "encoder-decoder".
        depths: The number of blocks in each part.
        start_token: The token that an encoder-decoder's decoder reads first, if it is fixed.
    """

    # Whether inputs are read as the extractor read them before its version 3, for a stored file.
    legacy = False

    def __init__(self, name: str | Path, **options: Any) -> None:
        super().__init__(name, **options)
        with self.loading():
            self.kind = architecture.kind_of(self.config)
            self._auto_class = architecture.auto_class(self.config, self.kind)
            generation_config = None
            if self.kind == "encoder-decoder":
                generation_config = self.base.read_json("generation_config.json")
            self._read_architecture(self.empty_network(self._auto_class), generation_config or {})
        self.tokenizer = self._load_tokenizer()
        self.shortcuts: dict[str, Shortcuts] = {}  # What `states.safe_shortcuts` has found so far.

    def _read_architecture(self, network: Any, generation_config: dict[str, Any]) -> None:
        """Learn what needs no weights, and refuse a model that gives no states for a text."""
        if architecture.takes_images_alone(network):
            raise VisionModelError(f"{self.name} reads only images. Use a language model.")
        stack = architecture.text_stack(network, self.kind)
        depths = {part: architecture.depth(self.config, part) for part in self.parts}
        if not architecture.takes_text_alone(self.config, stack) or None in depths.values():
            raise ProbebookError(
                f"{self.name} is a {type(network).__name__}, which does not give a state for each "
                "token of a text alone. Use a language model."
            )
        self.depths = {part: depth for part, depth in depths.items() if depth is not None}
        self.vocabulary_size = architecture.vocabulary_size(stack)
        self._max_positions = architecture.max_positions(self.config, self.parts[0], stack)
        self._used_module = ""
        if self.kind == "encoder":
            self._used_module = architecture.tower_path(network, "text_model")

        self.start_token = None
        self._lacks_start_token = False
        if self.kind == "encoder-decoder":
            self.start_token = architecture.start_token(self.config, generation_config)
            # These two start from the text's own last token, which names its language.
            starts_from_text = self.config.model_type in ("mbart", "plbart")
            self._lacks_start_token = self.start_token is None and not starts_from_text

    def _load_tokenizer(self) -> Any:
        """Load the tokenizer, and refuse the empty one that transformers makes of no files."""
        no_tokenizer = ProbebookError(
            f"{self.name} has no tokenizer files, or they hold no vocabulary. "
            "Save its tokenizer beside the weights, with save_pretrained."
        )
        try:
            tokenizer = self.load(transformers.AutoTokenizer, "tokenizer_config.json")
        except ProbebookError:
            if self.base.holds_whole_model and self.base.read_json("tokenizer_config.json") is None:
                raise no_tokenizer from None
            raise
        special = {*tokenizer.all_special_ids, *getattr(tokenizer, "added_tokens_decoder", ())}
        if len(tokenizer) - len(special) < _SMALLEST_VOCABULARY:
            raise no_tokenizer
        return tokenizer

    # What the model has

    @property
    def parts(self) -> tuple[str, ...]:
        """The parts that have states: "encoder", "decoder" or both. The last is the default."""
        return tuple(self.kind.split("-"))

    @property
    def max_tokens(self) -> int:
        """The length of the longest text that the model was made for."""
        limits = (self._max_positions, self.tokenizer.model_max_length)
        return int(min((limit for limit in limits if limit and limit > 0), default=sys.maxsize))

    def parts_to_pool(self, pool: str | None) -> tuple[str, ...]:
        """List the parts that can be pooled so. An encoder-decoder's decoder reads no text."""
        if self.kind == "encoder-decoder" and pool != "last":
            return ("encoder",)
        return self.parts

    def layers(self, part: str, layer: int | str) -> list[int]:
        """Turn a layer's number, or "all", into indices of `hidden_states`; 0 is the embeddings."""
        if part not in self.parts:
            raise ProbebookError(f"{self.name} has no {part!r}, only {' and '.join(self.parts)}.")
        if part == "decoder" and self._lacks_start_token:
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
        if not is_whole_number(layer) or not -count <= int(layer) < count:
            raise ProbebookError(
                f"Layer {layer!r} is out of range: the {part} of {self.name} has layers 0 (the "
                f"embeddings) to {count - 1}. Negative numbers count from the end; 'all' takes all."
            )
        return [int(layer) % count]

    # Tokens

    def read(self, content: str | Chat, pool: str | None = None) -> Reading:
        """Tokenize a text or a chat, and find its own tokens among those that are added to it.

        For the pooling "mean", a causal model's position 0 is left out, unless it is all there is.
        Its state can be a hundred times as long as the others, so a mean would measure the length.
        """
        reading = self._read_text(content) if isinstance(content, str) else self._read_chat(content)
        if pool == "mean" and self.kind == "decoder" and reading.stop > 1 and not self.legacy:
            return reading._replace(start=max(reading.start, 1))
        return reading

    def _read_text(self, text: str) -> Reading:
        """Tokenize a text. If it already has the tokenizer's special tokens, it gets them once."""
        encoded = self._encode([text], return_special_tokens_mask=True)
        ids, is_added = encoded["input_ids"][0], encoded["special_tokens_mask"][0]
        places = [index for index, added in enumerate(is_added) if not added]
        if not places:
            return Reading(ids, 0, 0)
        start, stop = places[0], places[-1] + 1
        opening, own, closing = ids[:start], ids[start:stop], ids[stop:]
        if not self.legacy and own[:start] == opening:
            own = own[start:]
        if not self.legacy and own[-len(closing) :] == closing:
            own = own[: -len(closing)]
        return Reading([*opening, *own, *closing], start, start + len(own))

    def _read_chat(self, messages: Chat) -> Reading:
        """Put a chat through the template, and find the tokens of its last message's content.

        The template writes all the special tokens, so the tokenizer adds none. A token that lies
        across the content's edge counts, unless all that it has of the content is white space.
        """
        if not self.tokenizer.chat_template:
            raise ProbebookError(
                f"{self.name} has no chat template. Use a chat model, or write the chat as a text."
            )
        if not self.tokenizer.is_fast:
            raise ProbebookError(
                f"The tokenizer of {self.name} does not say where in a text its tokens are, so a "
                "message cannot be found. Use a fast tokenizer, or write the chat as a text."
            )
        chat = check_chat(messages, legacy=self.legacy)
        try:
            text, begin, end = self._find_last_content(chat)
        except ProbebookError:
            # Many templates take only text as a content, and neither a list of parts nor null.
            as_texts = [message | {"content": text_of(message)} for message in chat]
            if as_texts == chat:
                raise
            text, begin, end = self._find_last_content(as_texts)
        encoded = self._encode([text], add_special_tokens=False, return_offsets_mapping=True)
        own = []
        for index, (left, right) in enumerate(encoded["offset_mapping"][0]):
            is_inside = begin <= left and begin < right <= end
            overlap = text[max(left, begin) : min(right, end)]
            if is_inside or overlap.strip():
                own.append(index)
        if not own:
            raise ProbebookError(f"The last message is no tokens to {self.name}.")
        return Reading(encoded["input_ids"][0], own[0], own[-1] + 1, last=own[-1])

    def _find_last_content(self, messages: Chat) -> tuple[str, int, int]:
        """Return a chat as one text, and the characters where its last content begins and ends.

        A search for the content could find the same words elsewhere, or miss them if the template
        trims them. So the chat is also written with a placeholder, to see what stands around it.
        """
        if not self.legacy:
            self._check_messages_are_written(messages)
        *earlier, last = messages
        reasoning, reply = split_reply(last, legacy=self.legacy)
        stand_in: Any = reasoning + _PLACEHOLDER
        if isinstance(last["content"], list):
            other_parts = [part for part in last["content"] if not is_text_part(part)]
            stand_in = [*other_parts, {"type": "text", "text": stand_in}]
        with_placeholder = [*earlier, {**last, "content": stand_in}]
        text, outline = self._render([list(messages), with_placeholder], "this chat")
        before, placeholder, after = outline.rpartition(_PLACEHOLDER)
        if placeholder and text.endswith(after):
            end = len(text) - len(after)
            if text.startswith(before):
                return text, len(before), end
            # What comes before depends on the content, as where a template sets reasoning apart.
            for content in (reply, reply.strip()):
                if text[:end].endswith(content):
                    return text, end - len(content), end
        raise ProbebookError(
            f"The chat template of {self.name} leaves out or rewrites the last message, so its "
            "tokens cannot be found. End the chat on another message, or write it as a text."
        )

    def _check_messages_are_written(self, messages: Chat) -> None:
        """Refuse a chat if the template leaves out a message. A mark in each one shows that."""
        marks = []
        for number, message in enumerate(messages):
            # Where a template prints parts as a Python list, the placeholder does not survive.
            content = message["content"]
            has_parts = isinstance(content, list) and any(map(is_text_part, content))
            marks.append(f"@@{number}{_PLACEHOLDER if has_parts else ''}@@")
        marked = list(map(with_mark, messages, marks))
        (text,) = self._render([marked], "this chat")
        for index, message in enumerate(messages):
            if marked[index] != message and marks[index] not in text:
                raise ProbebookError(
                    f"message {index + 1} ({message['role']}) never reaches the model, since the "
                    f"chat template of {self.name} leaves it out. Write it into a message that the "
                    "template keeps, or use another model."
                )

    def _render(self, chats: Sequence[Chat], what: str, **options: Any) -> list[str]:
        """Write each chat as one text, by the chat template. `what` names them in an error."""
        try:
            template = _with_fixed_date(self.tokenizer.get_chat_template())
            return self.tokenizer.apply_chat_template(
                chats, chat_template=template, tokenize=False, **options
            )
        except Exception as error:  # A template can raise anything.
            raise ProbebookError(
                f"The chat template of {self.name} fails on {what}: {first_line(error)}"
            ) from None

    def _encode(self, texts: Sequence[str], **options: Any) -> Any:
        """Call the tokenizer, and refuse a token that the model has no embedding for."""
        encoded = self.tokenizer(list(texts), verbose=False, **options)
        highest = max((max(ids, default=0) for ids in encoded["input_ids"]), default=0)
        if highest >= self.vocabulary_size:
            token = self.tokenizer.convert_ids_to_tokens(highest)
            raise ProbebookError(
                f"The tokenizer of {self.name} has the token {token!r}, for which the model has no "
                "embedding. Use the tokenizer that the model was trained with."
            )
        return encoded

    # The weights

    @functools.cached_property
    def network(self) -> Any:
        """The transformers model, with its weights, on its device and in evaluation mode."""
        return self.load_network(self._auto_class, self._used_module)

    @property
    def stack(self) -> Any:
        """The module of the network that a text goes into. It has no head."""
        return architecture.text_stack(self.network, self.kind)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold the model for one job, and free its weights afterwards."""
        try:
            yield
        finally:
            self.unload()

    @functools.cached_property
    def batcher(self) -> Batcher:
        """The model's batcher, which remembers how large a batch has fitted in memory."""
        return Batcher.for_device(self.device)

    def unload(self) -> None:
        """Free the weights. They load again if they are needed."""
        if "network" not in vars(self):
            return
        network = weakref.ref(self.network)
        del self.network
        if network() is not None:  # Hooks, such as accelerate's, tie it into reference cycles.
            gc.collect()
        release_memory()


class LoadedModel(Model):
    """A network that the user has loaded, with its tokenizer. It has no files, and stays as it is.

    Args:
        network: A model of transformers, with or without a head, which peft or `torch.compile` may
            have wrapped.
        tokenizer: Its tokenizer.
    """

    def __init__(self, network: Any, tokenizer: Any) -> None:
        self.network = unwrap(network)
        self.name = type(self.network).__name__
        is_tokenizer = isinstance(tokenizer, transformers.PreTrainedTokenizerBase)
        if not is_tokenizer and not architecture.takes_images_alone(self.network):
            raise ProbebookError(
                f"A loaded model needs its tokenizer, and tokenizer is {tokenizer!r:.40}. Pass "
                "tokenizer=AutoTokenizer.from_pretrained(name)."
            )
        self.tokenizer = tokenizer
        # The config names the class that saved the weights, which may not be the one that has them.
        self.config = copy.deepcopy(self.network.config)
        self.config.architectures = [self.name]
        self.kind = architecture.kind_of(self.config)
        if self.kind == "encoder-decoder" and self.network.get_encoder() is self.network:
            raise ProbebookError(
                f"This {self.name} is one half of an encoder-decoder. Pass the whole model, with "
                "part='encoder' or part='decoder'."
            )
        generation_config = getattr(self.network, "generation_config", None)
        self._read_architecture(
            self.network, generation_config.to_dict() if generation_config else {}
        )
        self.dtype = str(self.network.dtype).removeprefix("torch.")
        self.device = architecture.input_device(self.network)
        self.shortcuts = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Turn dropout off for one job, and keep the weights."""
        with architecture.without_dropout(self.network):
            yield


def unwrap(network: Any) -> Any:
    """Return the transformers model inside any wrapper. peft has put its layers into that model."""
    modules = network.modules() if isinstance(network, torch.nn.Module) else ()
    models = [module for module in modules if isinstance(module, transformers.PreTrainedModel)]
    if not models or not hasattr(network, "config"):
        raise ProbebookError(
            "model must be a hub name, a folder or a loaded model of transformers, not a "
            f"{type(network).__name__}."
        )
    for adapter in getattr(network, "peft_config", {}).values():
        refuse_prompt_adapter(type(models[0]).__name__, vars(adapter))
    return models[0]


@functools.cache
def _with_fixed_date(template: str) -> str:
    """Make a chat template see `CHAT_DATE` as today, so that its tokens are the same every day.

    Templates get the date from `strftime_now`. transformers hands a template no function of ours,
    so a Jinja macro of that name goes in front. It replaces each code, such as %Y, with its value.
    """
    if "strftime_now" not in template:
        return template
    values = {f"%{c}": CHAT_DATE.strftime(f"%{c}") for c in "aAbBcCdDeFfGHIjmMpRSTuUVwWxXyYzZ"}
    without_zeros = {f"%-{c}": str(int(values[f"%{c}"])) for c in "dHIjmMS"}
    # A literal "%%" is set aside first, so that it does not start a code.
    replacements = [("%%", "\0"), *values.items(), *without_zeros.items(), ("\0", "%")]
    filters = "".join(f" | replace({old!r}, {new!r})" for old, new in replacements)
    macro = "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n"
    return macro + template
