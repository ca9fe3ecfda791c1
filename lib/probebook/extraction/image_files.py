"""Open an image as a viewer shows it. This needs no model, and does not import transformers."""

import os
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps

from probebook.errors import ProbebookError, first_line


def open_image(image: Any, where: str = "This") -> PIL.Image.Image:
    """Turn a path, an array or a PIL image into RGB, as a viewer shows it on a white page.

    An error names the path, or else `where`.
    """
    try:
        if isinstance(image, str | os.PathLike):
            where = repr(os.fspath(image))
            with PIL.Image.open(os.fspath(image)) as file:
                image = PIL.ImageOps.exif_transpose(file)
        elif not isinstance(image, PIL.Image.Image):
            pixels = np.asarray(image)
            has_image_shape = pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,))
            if pixels.dtype != np.uint8 or not has_image_shape:
                raise ValueError("an array must be uint8, of the shape (height, width[, 3 or 4])")
            image = PIL.Image.fromarray(pixels)
        if image.mode.startswith("I;16"):  # Pillow's own conversion would clip 16-bit grey at 255.
            image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError("its 32-bit values have no fixed white. Save it with 8 or 16 bits")
        if image.has_transparency_data:
            page = PIL.Image.new("RGBA", image.size, "white")
            image = PIL.Image.alpha_composite(page, image.convert("RGBA"))
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ProbebookError(f"{where} is not a usable image: {first_line(error)}.") from None
