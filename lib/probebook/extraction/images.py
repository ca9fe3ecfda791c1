"""The states of a vision model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
import transformers
from numpy.typing import NDArray

from probebook.errors import ProbebookError, first_line
from probebook.extraction.batching import Batcher, Outputs, progress_bar
from probebook.extraction.checkpoint import Checkpoint

# What an image counts for against the batch's budget of tokens.
_TOKENS = 256


def extract_images(
    name: str | Path, images: Sequence[Any], *, layer: int | str = -1, **options: Any
) -> NDArray[np.float32]:
    """A transformer's class token, or the mean of a feature map. `options` are `Checkpoint`'s."""
    model = Checkpoint(name, **options)
    processor = model.load(transformers.AutoImageProcessor)
    network = model.load_network(transformers.AutoModel)

    @torch.inference_mode()
    def forward(indices: list[int]) -> Outputs:
        batch = processor([_open(images[k], k) for k in indices], return_tensors="pt")
        pixels = batch["pixel_values"].to(model.device, network.dtype)
        output = network(pixel_values=pixels, output_hidden_states=True)
        # Some models list their last layer before its normalisation.
        states = [*output.hidden_states[:-1], output.last_hidden_state]
        if layer != "all" and not (isinstance(layer, int) and -len(states) <= layer < len(states)):
            raise ProbebookError(
                f"Layer {layer!r} is out of range: {model.name} has layers 0 to {len(states) - 1}."
            )
        chosen = states if isinstance(layer, str) else [states[layer]]
        pooled = [s.mean((2, 3)) if s.ndim == 4 else s[:, 0] for s in chosen]
        if len({state.shape for state in pooled}) > 1:
            raise ProbebookError(f"The layers of {model.name} differ in width. Ask for one.")
        return {"states": torch.stack([state.float().cpu() for state in pooled], 1)}

    lengths = [_TOKENS] * len(images)
    with progress_bar(sum(lengths), model.name) as bar:
        outputs = Batcher.for_device(model.device).run(forward, range(len(images)), lengths, bar)
    return (outputs["states"] if layer == "all" else outputs["states"][:, 0]).numpy()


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
