"""`pb.steer`: change a network's states while it runs."""

import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from probebook.errors import ProbebookError
from probebook.extraction import architecture
from probebook.probes.inputs import as_numbers

# Where in a network each layer's states pass, found by watching one forward pass.
#
# Families differ in their blocks, and in what they list as a layer. So a layer's site
# is the module that gives, or takes, the very values that `extract` reads.


Change = Callable[[Tensor], Tensor]


class Site(NamedTuple):
    """The states, of `width` features, are the input or else the output of the named module."""

    name: str
    is_input: bool
    width: int

    def hook(self, network: nn.Module, change: Change) -> RemovableHandle:
        """It goes before other hooks, such as those that list `hidden_states`."""
        module = network.get_submodule(self.name)
        if self.is_input:
            return module.register_forward_pre_hook(
                lambda _, given: _changed(given, change), prepend=True
            )
        return module.register_forward_hook(
            lambda _, __, output: _changed(output, change), prepend=True
        )


def sites_of(network: Any) -> dict[str, list[Site | None]]:
    """Per part, each layer's site; None where no one module handles that layer alone."""
    # Kept on the network. A table of networks would enter the fingerprint of all code that steers.
    if "_probebook_sites" not in vars(network):
        network._probebook_sites = _find(network)
    return network._probebook_sites


def _changed(value: Any, change: Change) -> Any:
    return (change(value[0]), *value[1:]) if isinstance(value, tuple) else change(value)


def _find(network: Any) -> dict[str, list[Site | None]]:
    seen: list[tuple[Site, Tensor]] = []
    calls: Counter[str] = Counter()

    def note(name: str, is_input: bool, _: nn.Module, *values: Any) -> None:
        calls[name] += is_input
        state = values[-1][0] if isinstance(values[-1], tuple) and values[-1] else values[-1]
        # A module beside the stream, such as a rotary embedding, may be given the states too.
        is_block = name.rpartition(".")[2].isdecimal()
        if isinstance(state, Tensor) and state.ndim == 3 and (is_block or not is_input):
            seen.append((Site(name, is_input, state.shape[-1]), state.clone()))

    with ExitStack() as undo, torch.no_grad():
        for name, module in network.named_modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
            undo.enter_context(module.register_forward_pre_hook(partial(note, name, True)))
            if not isinstance(module, nn.Embedding):  # `inputs_embeds` would go round it.
                undo.enter_context(module.register_forward_hook(partial(note, name, False)))
        listed = _all_states(network)

    def site(states: Tensor) -> Site | None:
        """The innermost module that makes them; failing that, the block that takes them."""
        same = (s for s, held in seen if calls[s.name] == 1 and held.cpu().equal(states.cpu()))
        return next(same, None)

    return {part: list(map(site, layers)) for part, layers in listed.items()}


def _all_states(network: Any) -> dict[str, list[Tensor]]:
    """Each part's layers on a few tokens. The last is the one after the final norm."""
    kind = architecture.kind_of(network.config)
    ids = torch.tensor([[5, 7, 4, 6, 8]], device=network.device)
    options = {"output_hidden_states": True, "return_dict": True}
    output = architecture.text_stack(network, kind)(input_ids=ids, **options)
    last = output.get("last_hidden_state", output.hidden_states[-1])
    listed = {kind.split("-")[0]: [*output.hidden_states[:-1], last]}
    if kind == "encoder-decoder":
        decoded = network(encoder_outputs=output, decoder_input_ids=ids[:, 2:], **options)
        listed["decoder"] = list(decoded.decoder_hidden_states)
    return listed


@contextmanager
def steer(
    network: Any,
    vector: Any,
    layers: Iterable[int],
    *,
    ablate: bool = False,
    tokens: Any = None,
    part: Literal["encoder", "decoder"] | None = None,
) -> Iterator[None]:
    """Inside this context, every forward pass of `network` has `vector` added to its states.

    Args:
        network: A language model of transformers. The first use runs it once on five tokens, to
            find its layers.
        vector: `(d,)`, NumPy or torch, in the units of the raw states.
        layers: Indices into `hidden_states`, as for `extract`: 0 is the embeddings, k the output
            of the k-th block, and the last is after the final norm. Each gets the whole vector.
        ablate: Add nothing, but remove each state's component along the vector.
        tokens: Which positions of each forward pass to change: an index, a slice, a list, or
            booleans `(texts, tokens)`. By default all. After its first pass, `generate` passes
            one token at a time.
        part: For an encoder-decoder; by default the decoder.
    """
    sites = find_sites(network, layers, part)
    values = torch.tensor(np.array(as_numbers(vector, "vector"), np.float64))
    for site in sites:
        if values.shape != (site.width,):
            raise ProbebookError(
                f"vector must have the states' shape ({site.width},), not {tuple(values.shape)}."
            )
    if ablate and not values.any():
        raise ProbebookError("vector is zero, so it has no direction to remove.")
    with changing(network, sites, pushing(values[None], torch.tensor([bool(ablate)]), tokens)):
        yield


def find_sites(network: Any, layers: Iterable[int], part: str | None = None) -> list[Site]:
    """Where these layers are, lowest first."""
    if not isinstance(network, torch.nn.Module) or not hasattr(network, "config"):
        raise ProbebookError(
            f"network must be a loaded model of transformers, not a {type(network).__name__}."
        )
    parts, name = sites_of(network), type(network).__name__
    if (part := part or list(parts)[-1]) not in parts:
        raise ProbebookError(f"{name} has no {part!r}, only {' and '.join(parts)}.")
    count, wanted = len(parts[part]), list(layers) if isinstance(layers, Iterable) else []
    if not wanted or not all(_is_whole(k) and -count <= k < count for k in wanted):
        raise ProbebookError(
            f"layers must be a list of numbers from 0 (the embeddings) to {count - 1}, not "
            f"{layers!r}. Negative numbers count from the end."
        )
    sites = {k: parts[part][k] for k in sorted(int(k) % count for k in wanted)}
    if len(sites) < len(wanted):
        raise ProbebookError(f"layers names a layer twice: {wanted}.")
    if lost := [k for k, site in sites.items() if site is None]:
        raise ProbebookError(
            f"Layer {lost[0]} of {name} cannot be steered: no module handles its states alone. "
            f"These can: {[k for k, site in enumerate(parts[part]) if site]}."
        )
    return list(filter(None, sites.values()))


@contextmanager
def changing(network: Any, sites: Iterable[Site], change: Change) -> Iterator[None]:
    with ExitStack() as undo:
        for site in sites:
            undo.enter_context(site.hook(network, change))
        yield


def pushing(vectors: Tensor, ablate: Tensor, tokens: Any) -> Change:
    """Text k gets `vectors[k]` added, or its direction removed if `ablate[k]`. One serves all."""
    added = vectors * ~ablate[:, None]
    removed = torch.nn.functional.normalize(vectors, eps=1e-300) * ablate[:, None]

    def change(states: Tensor) -> Tensor:
        wide = states.to(torch.promote_types(states.dtype, torch.float32))
        add, unit = (each[:, None].to(wide) for each in (added, removed))
        moved = (wide + add - (wide * unit).sum(-1, keepdim=True) * unit).to(states.dtype)
        return moved if tokens is None else moved.where(_chosen(tokens, states)[..., None], states)

    return change


def _chosen(tokens: Any, states: Tensor) -> Tensor:
    mask = torch.zeros(states.shape[:2], dtype=torch.bool, device=states.device)
    try:
        index = tokens if isinstance(tokens, slice) else torch.as_tensor(tokens).to(mask.device)
        if isinstance(index, Tensor) and index.ndim == 2:
            return mask | index.bool().expand_as(mask)
        mask[:, index] = True
    except (IndexError, RuntimeError, TypeError, ValueError):
        raise ProbebookError(
            f"tokens does not fit this forward pass, of {mask.shape[0]} texts and {mask.shape[1]} "
            "tokens. Give an index, a slice, a list of positions, or booleans of that shape."
        ) from None
    return mask


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
