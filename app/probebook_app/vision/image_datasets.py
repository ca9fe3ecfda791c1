"""Read the real 3D Shapes, and Fashion-MNIST."""

import gzip
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from probebook.errors import ProbebookError, first_line
from probebook_app.data.hub import read_hub
from probebook_app.vision import scenes
from probebook_app.vision.scenes import Images

FASHION_CLASSES = (
    "T-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
)
_FASHION_FILES = ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz")
_DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read_shapes(path: Path, indices: NDArray[np.int64]) -> Images:
    """Read these scenes from 3dshapes.h5. The file's own labels must confirm their factors."""
    try:
        with h5py.File(path) as file:
            images, labels = file["images"], file["labels"][:]
            if images.shape != (scenes.COUNT, scenes.SIZE, scenes.SIZE, 3):
                raise ValueError(f"its images have the shape {images.shape}")
            ranks = np.column_stack([np.unique(c, return_inverse=True)[1] for c in labels.T])
            if not np.array_equal(ranks, scenes.factors_of(np.arange(scenes.COUNT))):
                raise ValueError("its labels are not the six factors in their usual order")
            chosen = np.empty((len(indices), *images.shape[1:]), np.uint8)
            # The file is compressed in blocks of many scenes, so each block is read only once.
            block = images.chunks[0] if images.chunks else 1
            for start in np.unique(indices // block) * block:
                inside = (start <= indices) & (indices < start + block)
                chosen[inside] = images[start : start + block][indices[inside] - start]
    except (OSError, KeyError, ValueError) as error:
        raise ProbebookError(f"{path} is not 3dshapes.h5: {first_line(error)}.") from None
    return chosen


def read_fashion(folder: Path | None) -> tuple[Images, NDArray[np.uint8], str]:
    """Read the test images `(n, 28, 28)`, their classes and their origin."""
    for place, origin in ((folder, "local folder"), (_DEBIAN_FOLDER, "Debian's package")):
        if place and all((place / name).is_file() for name in _FASHION_FILES):
            images, labels = (
                gzip.decompress((place / name).read_bytes()) for name in _FASHION_FILES
            )
            pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
            return pixels, np.frombuffer(labels, np.uint8, offset=8), origin
    rows = read_hub("zalando-datasets/fashion_mnist", None, "test")
    pixels = np.array([np.asarray(row["image"]) for row in rows])
    return pixels, np.array([row["label"] for row in rows], np.uint8), "hub"
