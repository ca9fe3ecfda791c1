"""Make a forward pass's `hidden_states` show what a user's hooks on the blocks have done.

transformers lists the states by hooks of its own, which stay on the blocks after a first pass. A
hook that is added later runs after those, so the next block receives states that are not listed.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import nn


def run_with_user_hooks(blocks: Sequence[nn.Module], run: Callable[[], Any]) -> Any:
    """Call `run`. Where a hook has replaced a layer's states, list what the next block received."""
    # For each layer: its states before and after the hooks of the block that makes them, and then
    # before and after those of the block that takes them.
    seen: dict[int, list[Any]] = defaultdict(list)

    def note_input(layer: int, _: nn.Module, args: tuple[Any, ...], kwargs: Any) -> None:
        seen[layer].append(args[0] if args else kwargs.get("hidden_states"))

    def note_output(layer: int, _: nn.Module, __: Any, output: Any) -> None:
        seen[layer].append(output[0] if isinstance(output, tuple | list) else output)

    with ExitStack() as hooks:
        for layer, block in enumerate(blocks):
            before, after = partial(note_input, layer), partial(note_output, layer + 1)
            for first in (True, False):
                on_input = block.register_forward_pre_hook(before, prepend=first, with_kwargs=True)
                hooks.enter_context(on_input)
                hooks.enter_context(block.register_forward_hook(after, prepend=first))
        output = run()

    name = "decoder_hidden_states" if hasattr(output, "decoder_hidden_states") else "hidden_states"
    listed = list(getattr(output, name))
    if not any(listed[0] is states for states in seen[0]):
        return output  # This model lists other states than its blocks' inputs, as XLNet does.
    for layer in range(len(blocks)):
        *made, given, received = seen[layer] or [None, None]
        if given is not received or (made and made[0] is not made[-1]):
            listed[layer] = received
    setattr(output, name, tuple(listed))
    return output
