"""Where in a network each layer's states pass, found by watching one forward pass.

Families differ in what they name their blocks, and in what they list as a layer. So a layer's site
is the module that gives, or takes, the very values that `extract` reads.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from probebook.extraction import architecture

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
