"""Run a vision model, and read one state for each image."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from probebook.errors import ProbebookError
from probebook.extraction import architecture
from probebook.extraction.architecture import forward_arguments, takes_images_alone, tower_path
from probebook.extraction.batching import Batcher, Outputs, in_groups, release_memory
from probebook.extraction.checkpoint import Checkpoint
from probebook.extraction.image_files import open_image
from probebook.extraction.model import unwrap
from probebook.probes.inputs import is_whole_number

# How many tokens an image counts as, in a batch's budget.
_TOKENS_PER_IMAGE = 256
# A model has a class token if one of its parameters has such a name.
_CLASS_TOKEN = re.compile("(cls|class)_(token|emb)")


def extract_images(
    model: Any, images: Sequence[Any], *, layer: Any = -1, processor: Any = None, **options: Any
) -> NDArray[np.float32]:
    """Return the images' states, `(images, d)`, or `(images, layers, d)` for a list or "all".

    `_pool_layers` says which state that is. `model` is a name, with the `options` of `Checkpoint`,
    or a loaded network, with its `processor`.
    """
    for number in layer if isinstance(layer, list) else [layer]:
        if layer != "all" and not is_whole_number(number):
            raise ProbebookError(f"Layer {number!r} is out of range: give a whole number or 'all'.")
    if isinstance(model, str | os.PathLike):
        checkpoint = Checkpoint(os.fspath(model), **options)
        name, device = checkpoint.name, checkpoint.device
        tower = _vision_tower(checkpoint.empty_network(transformers.AutoModel), name)
        processor = checkpoint.load(transformers.AutoImageProcessor, "preprocessor_config.json")
        # The whole network is kept, because weights that are offloaded last only as long as it.
        model = checkpoint.load_network(transformers.AutoModel, tower)
    else:
        model = unwrap(model)
        if takes_images_alone(model.base_model):  # Leave out a classifier's head.
            model = model.base_model
        name, device = type(model).__name__, architecture.input_device(model)
        tower = _vision_tower(model, name)
        if not callable(processor):
            raise ProbebookError(
                f"A loaded vision model needs its processor, and processor is {processor!r:.40}. "
                "Pass processor=AutoImageProcessor.from_pretrained(name)."
            )
    states = _run(model.get_submodule(tower), processor, images, layer, name, device)
    del model  # Let go of the weights, so that their memory can be released.
    release_memory()
    return states if layer == "all" or isinstance(layer, list) else states[:, 0]


def _vision_tower(network: Any, name: str) -> str:
    """Name the module that turns an image into states, and refuse a network that has none."""
    tower = tower_path(network, "vision_model")
    if not takes_images_alone(network.get_submodule(tower)):
        raise ProbebookError(
            f"{name} is a {type(network).__name__}, which does not give a state for an "
            "image alone. Use a vision model, or give it texts."
        )
    # SigLIP with a classifier on top has no text tower, but keeps the vision tower's name.
    return "vision_model" if hasattr(network, "vision_model") else tower


def _run(
    network: Any, processor: Any, images: Sequence[Any], layer: Any, name: str, device: torch.device
) -> NDArray[np.float32]:
    """Open and run the images a batch at a time, and return the states `(images, layers, d)`."""
    arguments = forward_arguments(network)
    has_class_token = any(_CLASS_TOKEN.search(key) for key, _ in network.named_parameters())

    def prepare(index: int) -> dict[str, Tensor]:
        # One at a time: a processor that keeps proportions would pad an image to its neighbours'.
        image = open_image(images[index], f"inputs[{index}]")
        inputs = processor(images=[image], return_tensors="pt")
        return {key: values for key, values in inputs.items() if key in arguments}

    @torch.no_grad()
    def forward(prepared: list[dict[str, Tensor]]) -> Outputs:
        batch = {key: torch.cat([one[key] for one in prepared]).to(device) for key in prepared[0]}
        batch["pixel_values"] = batch["pixel_values"].to(next(network.parameters()).dtype)
        output = network(**batch, output_hidden_states=True, return_dict=True)
        states = _pool_layers(output, has_class_token, batch.get("pixel_attention_mask"))
        if layer != "all":
            numbers = layer if isinstance(layer, list) else [layer]
            for number in numbers:
                if not -len(states) <= number < len(states):
                    raise ProbebookError(
                        f"Layer {number!r} is out of range: {name} has layers 0 to "
                        f"{len(states) - 1}."
                    )
            states = [states[number] for number in numbers]
        if len({state.shape for state in states}) > 1:
            raise ProbebookError(f"The layers of {name} differ in width. Ask for one.")
        return {"states": torch.stack([state.float().cpu() for state in states], dim=1)}

    def run_batch(indices: list[int]) -> Outputs:
        prepared = [prepare(index) for index in indices]
        outputs = in_groups(forward, prepared, key=lambda inputs: inputs["pixel_values"].shape)
        bar.update(len(indices))
        return outputs

    batcher, lengths = Batcher.for_device(device), [_TOKENS_PER_IMAGE] * len(images)
    with _reading(network), tqdm(total=len(images), desc=name, unit=" images", delay=1) as bar:
        batches = batcher.batches(run_batch, range(len(images)), lengths)  # They stay in order.
        return torch.cat([outputs["states"] for _, outputs in batches]).numpy()


@contextmanager
def _reading(network: Any) -> Iterator[None]:
    """Turn off dropout, masking and TF32 for one job, and then put each back as it was."""
    settings: list[tuple[Any, str, Any]] = []
    if hasattr(network.config, "mask_ratio"):  # A masked autoencoder hides patches at random.
        settings.append((network.config, "mask_ratio", 0.0))
    # By default CUDA rounds the inputs of a float32 convolution to TF32, which has three digits.
    if hasattr(torch.backends.cudnn, "conv"):  # Since torch 2.9.
        settings.append((torch.backends.cudnn.conv, "fp32_precision", "ieee"))
    else:
        settings.append((torch.backends.cudnn, "allow_tf32", False))
    with architecture.without_dropout(network), ExitStack() as restore:
        for owner, name, value in settings:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def _pool_layers(output: Any, has_class_token: bool, mask: Tensor | None) -> list[Tensor]:
    """Reduce each layer to `(images, d)`: its class token if it has one, else its patches' mean.

    A transformer with no class token may have a pooling of its own, which gives its last layer.
    """
    last = output.last_hidden_state  # Some models list their last layer before its normalisation.

    def pool(state: Tensor) -> Tensor:
        if state.ndim == 4:  # A feature map.
            channels_last = state.shape[1] == state.shape[2] != state.shape[3]
            return state.mean((1, 2) if channels_last else (2, 3))
        if state.ndim != 3:
            raise ValueError(f"its states have {state.ndim} axes")
        if has_class_token and state.shape[1] == last.shape[1]:  # PVT adds it in its last stage.
            return state[:, 0]
        if mask is None:
            return state.mean(1)
        return (state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    hidden_states = getattr(output, "hidden_states", None) or ()
    inner = [pool(state) for state in hidden_states[:-1]]
    pooler_output = getattr(output, "pooler_output", None)
    if last.ndim == 3 and not has_class_token and pooler_output is not None:
        return [*inner, pooler_output.flatten(1)]
    return [*inner, pool(last)]
