"""Find the tokens of a forward pass that `pb.steer` is to change.

Positions count along the whole text. A pass that goes on from a cache, as those of `generate` do,
sees only the text's end, and cannot change the tokens that are in the cache. So it changes what a
pass over the whole text would change, or is refused. The exception is a position such as -1, which
follows the newest token.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache

from probebook.errors import ProbebookError, notify

_FORMS = "Give an index, a slice, a list of positions, or booleans (texts, tokens)."
# The arguments in which some models, such as RWKV and XLNet, take a cache of their own kind.
_OTHER_CACHES = ("cache", "past_key_values", "cache_params", "state", "mems", "past_buckets_states")


class Positions:
    """The positions that `tokens`, as `steer` takes it, chooses in each pass of one context."""

    def __init__(self, tokens: Any) -> None:
        self._index = tokens if isinstance(tokens, slice) else _as_index(tokens)
        self._cached = 0  # How many tokens come before those of the current pass.
        self._first_seen: int | None = None  # The lowest position in any pass so far.
        self._has_warned = False

    def start_pass(self, _: nn.Module, inputs: tuple[Any, ...], named: dict[str, Any]) -> None:
        """Note how many tokens the pass finds in its cache. This is a forward pre-hook."""
        self._cached = _cached_tokens(inputs, named)

    def mask(self, texts: int, length: int) -> Tensor:
        """Mark the chosen tokens among those of the current pass, `(texts, length)`."""
        chosen = self._in_whole_text(texts, self._cached + length)
        if self._first_seen is None or self._cached < self._first_seen:
            self._first_seen = self._cached
        if chosen[:, : self._first_seen].any():
            raise ProbebookError(
                f"tokens chooses some of the first {self._first_seen} tokens, which were in the "
                "cache before this pb.steer began. Positions count from the start of the whole "
                "text. Fill the cache inside pb.steer, or choose later tokens."
            )
        if self._cached > self._first_seen and _counts_from_end(self._index):
            self._note_moving_end(chosen)
        return chosen[:, self._cached :]

    def _note_moving_end(self, chosen: Tensor) -> None:
        """Let positions that follow the newest token push each one in turn, and refuse others."""
        if not chosen[:, -1].all():
            raise ProbebookError(
                "tokens counts from the end, which moves as the text grows, but a token in the "
                "cache cannot be pushed later. Give use_cache=False, or count from the start."
            )
        if not self._has_warned:
            self._has_warned = True
            notify(
                "tokens counts from the end, so every new token is pushed, and stays pushed in the "
                "cache. use_cache=False would give another text. After a prompt of n tokens, "
                "slice(n - 1, None) pushes its last token and every new one either way."
            )

    def _in_whole_text(self, texts: int, length: int) -> Tensor:
        mask = torch.zeros(texts, length, dtype=torch.bool)
        try:
            if isinstance(self._index, Tensor) and self._index.ndim == 2:
                return self._index.expand_as(mask)
            mask[:, self._index] = True
        except (IndexError, RuntimeError, TypeError, ValueError):
            raise ProbebookError(
                f"tokens does not fit this forward pass, of {texts} texts and {length} tokens. "
                f"{_FORMS} Under generate, where the texts grow, give positions in the prompt or "
                "a slice."
            ) from None
        return mask


def _as_index(tokens: Any) -> Tensor:
    """Convert positions or a mask to a tensor on the CPU. Refuse what could be either."""
    try:
        index = torch.as_tensor(tokens).cpu()
    except (RuntimeError, TypeError, ValueError):
        raise ProbebookError(f"tokens cannot be {tokens!r}. {_FORMS}") from None
    if index.ndim > 2:
        raise ProbebookError(f"tokens cannot have {index.ndim} dimensions. {_FORMS}")
    if index.dtype == torch.bool:
        return index

    zeros_and_ones = bool(((index == 0) | (index == 1)).all())
    if index.ndim == 2:
        # An attention mask is taken for booleans. But [[1], [0]] may be a position for each text.
        if zeros_and_ones and index.shape[1] > 1:
            return index.bool()
        raise ProbebookError(
            "tokens has a row for each text, so it must be booleans (texts, tokens). For a mask, "
            "give mask.bool(). For a position in each text, give "
            "torch.arange(length) == torch.tensor([[5], [3]])."
        )
    if zeros_and_ones and index.numel() > 2:
        raise ProbebookError(
            "tokens has only zeros and ones, which would be read as the positions 0 and 1. For a "
            "mask, give booleans."
        )
    return index


def _counts_from_end(index: slice | Tensor) -> bool:
    if isinstance(index, slice):
        return any(bound is not None and bound < 0 for bound in (index.start, index.stop))
    return bool((index < 0).any())


def _cached_tokens(inputs: tuple[Any, ...], named: dict[str, Any]) -> int:
    """Count the tokens in the cache among a forward pass's arguments, if there is one."""
    for value in (*inputs, *named.values()):
        if isinstance(value, Cache):
            # In a hybrid model, such as RecurrentGemma, only some layers count their tokens.
            layers = getattr(value, "self_attention_cache", value).layers
            counting = [layer for layer in layers if hasattr(layer, "get_seq_length")]
            if counting or not layers:
                return max((int(layer.get_seq_length()) for layer in counting), default=0)
    if any(named.get(name) is not None for name in _OTHER_CACHES):
        raise ProbebookError(
            "This model's cache does not count its tokens, so the positions in tokens cannot be "
            "found. Give use_cache=False, or leave tokens out to push them all."
        )
    return 0
