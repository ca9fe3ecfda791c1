"""Run a vision model, and read one state for each image."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from probebook.errors import ProbebookError, first_line
from probebook.extraction.architecture import forward_arguments, tower_path
from probebook.extraction.batching import Batcher, Outputs, in_groups, progress_bar, release_memory
from probebook.extraction.checkpoint import Checkpoint

# How many tokens an image counts as, in a batch's budget.
_TOKENS_PER_IMAGE = 256
# A model has a class token if one of its parameters has such a name.
_CLASS_TOKEN = re.compile("(cls|class)_(token|emb)")


def extract_images(
    name: str | Path, images: Sequence[Any], *, layer: Any = -1, **options: Any
) -> NDArray[np.float32]:
    """Return the images' states, `(images, d)`, or `(images, layers, d)` for a list or "all".

    `_pool_layers` says which state that is. `options` are those of `Checkpoint`.
    """
    model = Checkpoint(name, **options)
    empty = model.empty_network(transformers.AutoModel)
    tower = tower_path(empty, "vision_model")
    arguments = forward_arguments(empty.get_submodule(tower))
    needs_text = "input_ids" in arguments or "decoder_input_ids" in arguments
    if "pixel_values" not in arguments or needs_text:
        raise ProbebookError(
            f"{model.name} is a {type(empty).__name__}, which does not give a state for an "
            "image alone. Use a vision model, or give it texts."
        )
    numbers = layer if isinstance(layer, list) else [layer]
    for number in numbers:
        if layer != "all" and (
            isinstance(number, bool) or not isinstance(number, int | np.integer)
        ):
            raise ProbebookError(f"Layer {number!r} is out of range: give a whole number or 'all'.")
    if hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0.0  # Otherwise a masked autoencoder hides patches at random.
    processor = model.load(transformers.AutoImageProcessor, "preprocessor_config.json")
    # The whole network is kept, because weights that are offloaded last only as long as it does.
    whole_network = model.load_network(transformers.AutoModel, tower)
    network = whole_network.get_submodule(tower)
    has_class_token = any(_CLASS_TOKEN.search(name) for name, _ in network.named_parameters())

    def prepare(index: int) -> dict[str, Tensor]:
        # One at a time: a processor that keeps proportions would pad an image to its neighbours'.
        inputs = processor([_open_image(images[index], index)], return_tensors="pt")
        return {key: values for key, values in inputs.items() if key in arguments}

    @torch.inference_mode()
    def forward(prepared: list[dict[str, Tensor]]) -> Outputs:
        batch = {
            key: torch.cat([inputs[key] for inputs in prepared]).to(model.device)
            for key in prepared[0]
        }
        batch["pixel_values"] = batch["pixel_values"].to(next(network.parameters()).dtype)
        output = network(**batch, output_hidden_states=True)
        states = _pool_layers(output, has_class_token, batch.get("pixel_attention_mask"))
        if layer != "all":
            for number in numbers:
                if not -len(states) <= number < len(states):
                    raise ProbebookError(
                        f"Layer {number!r} is out of range: {model.name} has layers 0 to "
                        f"{len(states) - 1}."
                    )
            states = [states[number] for number in numbers]
        if len({state.shape for state in states}) > 1:
            raise ProbebookError(f"The layers of {model.name} differ in width. Ask for one.")
        return {"states": torch.stack([state.float().cpu() for state in states], dim=1)}

    def run_batch(indices: list[int]) -> Outputs:
        prepared = [prepare(index) for index in indices]
        return in_groups(forward, prepared, key=lambda inputs: inputs["pixel_values"].shape)

    batcher = Batcher.for_device(model.device)
    lengths = [_TOKENS_PER_IMAGE] * len(images)
    with progress_bar(sum(lengths), model.name) as bar:
        states = batcher.run(run_batch, range(len(images)), lengths, bar)["states"].numpy()
    network = whole_network = None  # Let go of the weights, so that their memory can be released.
    release_memory()
    return states if layer == "all" or isinstance(layer, list) else states[:, 0]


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


def _open_image(image: Any, index: int) -> PIL.Image.Image:
    """Turn a path, an array or a PIL image into an RGB image. `index` names it in an error."""
    try:
        if isinstance(image, Path):
            with PIL.Image.open(image) as file:
                image = PIL.ImageOps.exif_transpose(file)
        elif not isinstance(image, PIL.Image.Image):
            pixels = np.asarray(image)
            has_image_shape = pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,))
            if pixels.dtype != np.uint8 or not has_image_shape:
                raise ValueError("an array must be uint8, of the shape (height, width[, 3 or 4])")
            image = PIL.Image.fromarray(pixels)
        if image.mode.startswith(("I", "F")):
            raise ValueError("it has more than 8 bits a channel, and converting would clip them")
        return image.convert("RGB")
    except (OSError, ValueError) as error:
        raise ProbebookError(
            f"inputs[{index}] is not a usable image: {first_line(error)}."
        ) from None
