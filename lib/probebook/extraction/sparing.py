"""Spare a network the work whose results nobody reads, while its own code runs.

What is left out becomes NaN. So a model that does need it fails plainly, in any precision.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_LINEAR = (nn.Linear, Conv1D)
# The names, within a block, of the linear layers that come after its tokens have been mixed.
_AFTER_MIXING = re.compile(
    r"\b(mlp|ffn|feed_forward|fc[12]|DenseReluDense|intermediate|output|o|(o|out|c)_proj|out_lin)\b"
)
# With more of its rows to compute than this share, moving them costs a layer more than it saves.
_WORTHWHILE = 0.9


def blocks_of(stack: nn.Module, depth: int) -> list[nn.Module]:
    """A stack's blocks, or none if they are not one plain list."""
    modules = getattr(stack, "language_model", stack).modules()
    lists = (list(module) for module in modules if isinstance(module, nn.ModuleList))
    return next((one for one in lists if len(one) == depth), [])


@contextmanager
def first_blocks(blocks: Sequence[nn.Module], count: int) -> Iterator[None]:
    """Only the first `count` blocks compute."""
    given: list[Any] = [None]

    def keep(_: nn.Module, __: Any, output: Any) -> None:
        is_state = isinstance(output, Tensor)
        blank = torch.full_like(output if is_state else output[0], torch.nan)
        given[0] = blank if is_state else (blank, *output[1:])

    with ExitStack() as undo:
        if count < len(blocks):
            undo.enter_context(blocks[count - 1].register_forward_hook(keep))
        for block in blocks[count:]:
            undo.enter_context(mock.patch.object(block, "forward", lambda *_, **__: given[0]))
        yield


def linear_layers(blocks: Iterable[nn.Module]) -> set[nn.Module]:
    return {layer for block in blocks for layer in block.modules() if isinstance(layer, _LINEAR)}


def tail_of(block: nn.Module) -> set[nn.Module]:
    """Its linear layers that feed no other token. For room in an expert, tokens may compete."""
    inner = dict(block.named_modules())
    if any("expert" in name for name in inner):
        return set()
    return {inner[name] for name in inner if _AFTER_MIXING.search(name)} & linear_layers([block])


def twins(texts: Sequence[Sequence[int]], span: range, *, causal: bool) -> Tensor:
    """For each position of `span` in each text, the flat index of the first with the same state.

    In a causal model, those are the tokens that end the same opening. Padding gets any state.
    """
    first: dict[Hashable, int] = {}
    found: list[int] = []
    for text in texts:
        context: Hashable = tuple(text[: span.start] if causal else text)
        tokens = text[span.start : span.stop]
        for token in tokens:
            found.append(context := first.setdefault((context, token), len(found)))
        found += [0] * (len(span) - len(tokens))
    return torch.tensor(found).view(len(texts), -1)


@contextmanager
def each_row_once(layers: Iterable[nn.Module], twin: Tensor) -> Iterator[None]:
    """The layers compute only the first of the rows that `twins` finds alike, and copy it."""
    computed, source = twin.flatten().unique(return_inverse=True)
    worthwhile = len(computed) <= _WORTHWHILE * len(source)
    with _on_rows(layers if worthwhile else (), twin.shape, computed, source):
        yield


@contextmanager
def only_rows(layers: Iterable[nn.Module], read: Tensor) -> Iterator[None]:
    """The layers compute only where `read`, `(texts, tokens)`, is true."""
    flat = read.flatten()
    source = (flat.cumsum(0) - 1).where(flat, flat.sum())
    with _on_rows(layers, read.shape, flat.nonzero()[:, 0], source, blank=True):
        yield


@contextmanager
def _on_rows(
    layers: Iterable[nn.Module],
    shape: torch.Size,
    computed: Tensor,
    source: Tensor,
    *,
    blank: bool = False,
) -> Iterator[None]:
    """Row k of an output is row `source[k]` of those `computed`, which a `blank` row may follow."""
    narrowed: set[nn.Module] = set()

    def narrow(layer: nn.Module, given: tuple[Tensor, ...]) -> Tensor | None:
        if len(given) != 1 or given[0].shape[:-1] != shape:
            return None
        narrowed.add(layer)
        return given[0].flatten(0, 1).index_select(0, computed)

    def widen(layer: nn.Module, _: Any, rows: Tensor) -> Tensor | None:
        if layer not in narrowed:
            return None
        narrowed.remove(layer)
        rows = nn.functional.pad(rows, (0, 0, 0, 1), value=torch.nan) if blank else rows
        return rows.index_select(0, source).unflatten(0, shape)

    with ExitStack() as undo:
        # Some models put the tokens' axis first, which a square batch would hide.
        for layer in layers if shape[0] != shape[1] else ():
            undo.enter_context(layer.register_forward_pre_hook(narrow))
            undo.enter_context(layer.register_forward_hook(widen, prepend=True))
        yield
