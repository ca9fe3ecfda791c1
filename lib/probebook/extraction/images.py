"""The states of a vision model."""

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
from probebook.extraction.architecture import inputs_of, tower
from probebook.extraction.batching import Batcher, Outputs, in_groups, progress_bar, release_memory
from probebook.extraction.checkpoint import Checkpoint

# What an image counts for against the batch's budget of tokens.
_TOKENS = 256
_CLASS_TOKEN = re.compile("(cls|class)_(token|emb)")


def extract_images(
    name: str | Path, images: Sequence[Any], *, layer: int | str = -1, **options: Any
) -> NDArray[np.float32]:
    """One state for each image, as `_pooled` chooses it. `options` are `Checkpoint`'s."""
    model = Checkpoint(name, **options)
    skeleton = model.skeleton(transformers.AutoModel)
    used = tower(skeleton, "vision_model")
    inputs = inputs_of(skeleton.get_submodule(used))
    if "pixel_values" not in inputs or inputs.keys() & {"input_ids", "decoder_input_ids"}:
        raise ProbebookError(
            f"{model.name} is a {type(skeleton).__name__}, which does not give a state for an "
            "image alone. Use a vision model, or give it texts."
        )
    if layer != "all" and (isinstance(layer, bool) or not isinstance(layer, int | np.integer)):
        raise ProbebookError(f"Layer {layer!r} is out of range: give a whole number or 'all'.")
    if hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0.0  # A masked autoencoder hides patches at random.
    processor = model.load(transformers.AutoImageProcessor, "preprocessor_config.json")
    network = model.load_network(transformers.AutoModel, used).get_submodule(used)
    has_class_token = any(_CLASS_TOKEN.search(name) for name, _ in network.named_parameters())

    @torch.inference_mode()
    def forward(prepared: list[Any]) -> Outputs:
        batch = {key: torch.cat([one[key] for one in prepared]) for key in prepared[0]}
        batch["pixel_values"] = batch["pixel_values"].to(next(network.parameters()).dtype)
        given = {key: values.to(model.device) for key, values in batch.items()}
        output = network(**given, output_hidden_states=True)
        pooled = _pooled(output, has_class_token, given.get("pixel_attention_mask"))
        if layer != "all" and not -len(pooled) <= int(layer) < len(pooled):
            raise ProbebookError(
                f"Layer {layer!r} is out of range: {model.name} has layers 0 to {len(pooled) - 1}."
            )
        chosen = pooled if layer == "all" else [pooled[int(layer)]]
        if len({state.shape for state in chosen}) > 1:
            raise ProbebookError(f"The layers of {model.name} differ in width. Ask for one.")
        return {"states": torch.stack([state.float().cpu() for state in chosen], 1)}

    def by_size(indices: list[int]) -> Outputs:
        """Some processors keep an image's proportions, and would pad it to its neighbours'."""
        each = (processor([_open(images[k], k)], return_tensors="pt") for k in indices)
        prepared = [{key: one[key] for key in one if key in inputs} for one in each]
        return in_groups(forward, prepared, lambda one: one["pixel_values"].shape)

    lengths = [_TOKENS] * len(images)
    with progress_bar(sum(lengths), model.name) as bar:
        outputs = Batcher.for_device(model.device).run(by_size, range(len(images)), lengths, bar)
    network = None
    release_memory()
    return (outputs["states"] if layer == "all" else outputs["states"][:, 0]).numpy()


def _pooled(output: Any, has_class_token: bool, mask: Tensor | None) -> list[Tensor]:
    """Per layer `(images, d)`: the class token if there is one, and else the mean of the patches.

    A transformer with no class token may have a pooling of its own, which gives its last layer.
    """
    last = output.last_hidden_state  # Some models list their last layer before its normalisation.

    def pool(state: Tensor) -> Tensor:
        if state.ndim == 4:
            channels_last = state.shape[1] == state.shape[2] != state.shape[3]
            return state.mean((1, 2) if channels_last else (2, 3))
        if state.ndim != 3:
            raise ValueError(f"its states have {state.ndim} axes")
        if has_class_token and state.shape[1] == last.shape[1]:  # PVT adds it in its last stage.
            return state[:, 0]
        if mask is None:
            return state.mean(1)
        return (state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    own = getattr(output, "pooler_output", None) if last.ndim == 3 and not has_class_token else None
    inner = (getattr(output, "hidden_states", None) or ())[:-1]
    return [*map(pool, inner), pool(last) if own is None else own.flatten(1)]


def _open(image: Any, index: int) -> PIL.Image.Image:
    try:
        if isinstance(image, Path):
            with PIL.Image.open(image) as file:
                image = PIL.ImageOps.exif_transpose(file)
        elif not isinstance(image, PIL.Image.Image):
            pixels = np.asarray(image)
            if (
                pixels.dtype != np.uint8
                or pixels.ndim < 2
                or pixels.shape[2:] not in ((), (3,), (4,))
            ):
                raise ValueError("an array must be uint8, of the shape (height, width[, 3 or 4])")
            image = PIL.Image.fromarray(pixels)
        if image.mode.startswith(("I", "F")):
            raise ValueError("it has more than 8 bits a channel, and converting would clip them")
        return image.convert("RGB")
    except (OSError, ValueError) as error:
        raise ProbebookError(
            f"inputs[{index}] is not a usable image: {first_line(error)}."
        ) from None
