"""`pb.steer`: change a network's states while it runs, by forward hooks.

Families of models differ in what they name their blocks, and in what they list as a layer. So the
place to hook is found by watching one forward pass: a layer's site is the module that gives, or
takes, the very values that `extract` reads.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import PreTrainedModel

from probebook.errors import ProbebookError, notify
from probebook.extraction import architecture
from probebook.extraction.batching import one_text_at_a_time
from probebook.probes.inputs import as_numbers, is_whole_number
from probebook.steering.positions import Positions

# A function from a layer's states, `(texts, tokens, d)`, to the states that replace them.
Change = Callable[[Tensor], Tensor]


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
            find its layers. Inside the context, whatever `torch.compile` made runs uncompiled.
        vector: `(d,)`, NumPy or torch, in the units of the raw states.
        layers: Indices into `hidden_states`, as for `extract`: 0 is the embeddings, k the output
            of the k-th block, and the last is after the final norm. Each gets the whole vector.
        ablate: Add nothing, but remove each state's component along the vector.
        tokens: Which positions to change: an index, a slice, a list, or booleans
            `(texts, tokens)`. By default all. They count along the whole text, with its padding
            and its cached tokens. So `generate` gives the text that it would with
            `use_cache=False`, or is refused where it cannot. But with a cache, -1 pushes every
            new token and keeps the earlier pushes, and a warning says so.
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
    with hooked(network, sites, make_push(values[None], torch.tensor([bool(ablate)])), tokens):
        yield


def make_push(vectors: Tensor, ablate: Tensor) -> Change:
    """Make the change that adds `vectors[k]` to text k, or removes its direction if `ablate[k]`.

    A single vector serves every text.
    """
    added = vectors * ~ablate[:, None]
    removed = nn.functional.normalize(vectors, eps=1e-300) * ablate[:, None]

    def change(states: Tensor) -> Tensor:
        precise = states.to(torch.promote_types(states.dtype, torch.float32))
        unit = removed[:, None].to(precise)
        component = (precise * unit).sum(-1, keepdim=True) * unit
        return (precise + added[:, None].to(precise) - component).to(states.dtype)

    return change


class Site(NamedTuple):
    """Where a layer's states, of `width` features, pass: into or out of the module `name`."""

    name: str
    is_input: bool
    width: int

    def hook(self, network: nn.Module, change: Change) -> RemovableHandle:
        """Apply `change` here, ahead of other hooks such as those that list `hidden_states`."""

        def changed(value: Any) -> Any:
            return (change(value[0]), *value[1:]) if isinstance(value, tuple) else change(value)

        module = network.get_submodule(self.name)
        if self.is_input:
            return module.register_forward_pre_hook(lambda _, inputs: changed(inputs), prepend=True)
        return module.register_forward_hook(lambda _, __, output: changed(output), prepend=True)


@contextmanager
def hooked(network: Any, sites: list[Site], change: Change, tokens: Any) -> Iterator[None]:
    """Apply `change` at each of the sites, for as long as the context lasts.

    `tokens` is as for `steer`. A forward pass that goes round a site is an error, and a context
    that changes no token ends with a warning.
    """
    positions = None if tokens is None else Positions(tokens)
    reached: set[Site] = set()
    has_changed = False

    def change_chosen(site: Site, states: Tensor) -> Tensor:
        nonlocal has_changed
        reached.add(site)
        if positions is None:
            has_changed = True
            return change(states)
        chosen = positions.mask(*states.shape[:2])
        has_changed = has_changed or bool(chosen.any())
        return torch.where(chosen[..., None].to(states.device), change(states), states)

    def check_pass(*_: Any) -> None:
        missed = [site.name for site in sites if site not in reached]
        if missed:
            raise ProbebookError(
                f"This forward pass ran no hook of {missed[0]}, so it was not steered there. Use "
                "the model as transformers loads it, with no module traced, fused or skipped."
            )

    stack = _model_around(network, sites)
    with ExitStack() as undo:
        # Compiled code does not see the hooks that were added after it first ran.
        undo.enter_context(torch.compiler.set_stance("force_eager"))
        undo.enter_context(stack.register_forward_pre_hook(lambda *_: reached.clear()))
        undo.enter_context(stack.register_forward_hook(check_pass))
        if positions is not None:
            start_pass = stack.register_forward_pre_hook(positions.start_pass, with_kwargs=True)
            undo.enter_context(start_pass)
            undo.enter_context(one_text_at_a_time())  # `extract`'s padding would move positions.
        for site in sites:
            undo.enter_context(site.hook(network, partial(change_chosen, site)))
        yield
    if not has_changed:
        notify(
            "pb.steer changed nothing: either these layers of this network did not run inside it, "
            "or tokens chose no position."
        )


def _model_around(network: nn.Module, sites: list[Site]) -> nn.Module:
    """Find the innermost model that holds all the sites, such as an encoder-decoder's decoder."""
    path = sites[0].name
    while path:
        path = path.rpartition(".")[0]
        module = network.get_submodule(path)
        holds_all = all(site.name.startswith(f"{path}.") for site in sites)
        if holds_all and isinstance(module, PreTrainedModel):
            return module
    return network


# For each network that has been watched, and each of its parts, the site of every layer.
_KNOWN_SITES: WeakKeyDictionary[nn.Module, dict[str, list[Site | None]]] = WeakKeyDictionary()


def find_sites(network: Any, layers: Iterable[int], part: str | None = None) -> list[Site]:
    """Find the sites of these layers, lowest first, or say why they cannot be steered."""
    name = type(network).__name__
    if not isinstance(network, nn.Module) or not hasattr(network, "config"):
        raise ProbebookError(f"network must be a loaded model of transformers, not a {name}.")
    if network not in _KNOWN_SITES:
        _KNOWN_SITES[network] = _watch(network)
    parts = _KNOWN_SITES[network]
    part = part or list(parts)[-1]
    if part not in parts:
        raise ProbebookError(f"{name} has no {part!r}, only {' and '.join(parts)}.")

    count = len(parts[part])
    wanted = list(layers) if isinstance(layers, Iterable) else []
    if not wanted or not all(is_whole_number(k) and -count <= k < count for k in wanted):
        raise ProbebookError(
            f"layers must be a list of numbers from 0 (the embeddings) to {count - 1}, not "
            f"{layers!r}. Negative numbers count from the end."
        )
    distinct = sorted({int(k) % count for k in wanted})
    if len(distinct) < len(wanted):
        raise ProbebookError(f"layers names a layer twice: {wanted}.")
    sites = []
    for layer in distinct:
        site = parts[part][layer]
        if site is None:
            raise ProbebookError(
                f"Layer {layer} of {name} cannot be steered: no module handles its states alone. "
                f"These can: {[k for k, other in enumerate(parts[part]) if other]}."
            )
        sites.append(site)
    return sites


def _watch(network: Any) -> dict[str, list[Site | None]]:
    """Run the network once, and give each layer's site: None if no one module handles it alone."""
    seen: list[tuple[Site, Tensor]] = []
    calls: Counter[str] = Counter()

    def note(name: str, value: Any, *, is_input: bool) -> None:
        states = value[0] if isinstance(value, tuple) and value else value
        if isinstance(states, Tensor) and states.ndim == 3:
            seen.append((Site(name, is_input, states.shape[-1]), states.cpu().clone()))

    def note_input(name: str, _: nn.Module, inputs: Any) -> None:
        calls[name] += 1
        # Only a numbered block counts. A rotary embedding, say, may be given the states too.
        if name.rpartition(".")[2].isdecimal():
            note(name, inputs, is_input=True)

    def note_output(name: str, _: nn.Module, __: Any, output: Any) -> None:
        note(name, output, is_input=False)

    with ExitStack() as undo, torch.no_grad(), torch.compiler.set_stance("force_eager"):
        undo.enter_context(architecture.without_dropout(network))
        for name, module in network.named_modules():
            undo.enter_context(module.register_forward_pre_hook(partial(note_input, name)))
            if not isinstance(module, nn.Embedding):  # `inputs_embeds` would go round it.
                undo.enter_context(module.register_forward_hook(partial(note_output, name)))
        states_by_part = _all_states(network)

    def site_of(states: Tensor) -> Site | None:
        """Give the innermost module that makes these states, or else the block that takes them."""
        for site, values in seen:
            if calls[site.name] == 1 and values.equal(states.cpu()):
                return site
        return None

    return {part: [site_of(layer) for layer in layers] for part, layers in states_by_part.items()}


def _all_states(network: Any) -> dict[str, list[Tensor]]:
    """Give each part's layers on a few tokens. The last is the one after the final norm."""
    kind = architecture.kind_of(network.config)
    ids = torch.tensor([[5, 7, 4, 6, 8]], device=architecture.input_device(network))
    options = {"output_hidden_states": True, "return_dict": True}
    output = architecture.text_stack(network, kind)(input_ids=ids, **options)
    layers = [*output.hidden_states[:-1], output.get("last_hidden_state", output.hidden_states[-1])]
    if kind != "encoder-decoder":
        return {kind: layers}
    decoded = network(encoder_outputs=output, decoder_input_ids=ids[:, 2:], **options)
    return {"encoder": layers, "decoder": list(decoded.decoder_hidden_states)}
