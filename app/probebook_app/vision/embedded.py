"""Load the recorded embeddings of images, and draw observations from them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probebook import recorded
from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats, Labels
from probebook.store.tensorfile import EMBEDDINGS
from probebook_app.vision import networks, scenes
from probebook_app.vision.image_datasets import FASHION_CLASSES

Flags = NDArray[np.bool_]

# The folder of three more CNNs, which were trained from another seed and on other scenes.
SECOND_CNNS = (recorded.FOLDER / recorded.NEW_SCENES).parent
THUMBNAILS = "fashion-thumbnails.safetensors"


@dataclass(frozen=True)
class Embedded:
    """One model's embeddings `X` of some images, and `noise`, those of random pixels.

    `concepts` marks the images that have each concept. Even rows may be observed, and odd rows are
    the queries.
    """

    title: str
    X: Floats
    noise: Floats
    concepts: dict[str, Flags]

    @property
    def pool(self) -> Flags:
        """Which rows may be observed."""
        return np.arange(len(self.X)) % 2 == 0

    @property
    def test(self) -> Flags:
        """Which rows are kept as queries."""
        return ~self.pool

    def balanced(
        self, concept: str, count: int, rng: np.random.RandomState, among: Flags | bool = True
    ) -> tuple[Floats, Labels]:
        """Draw `count` observations from the rows `among`, half of them with the concept."""
        has = self.concepts[concept]
        allowed = self.pool & among
        sides = (np.flatnonzero(allowed & (has == label)) for label in (0, 1))
        rows = np.concatenate([rng.permutation(side)[: count // 2] for side in sides])
        return self.X[rows], has[rows].astype(np.int64)


@dataclass(frozen=True)
class Images:
    """All that the GPP chapters read.

    Attributes:
        networks: Each CNN's embeddings of the held-out scenes.
        fashion: DINOv2's embeddings of Fashion-MNIST.
        accuracies: How well each CNN does the task that it was trained on.
        gallery: A few of the scenes, to show.
        gallery_factors: Their six factors.
        about: How the scenes were recorded.
        indices: The number of each held-out scene, from which `scenes.render` draws it.
    """

    networks: dict[str, Embedded]
    fashion: Embedded
    accuracies: pd.DataFrame
    gallery: scenes.Images
    gallery_factors: scenes.Factors
    about: dict[str, Any]
    indices: NDArray[np.int64]


def load_images(folder: str | Path = "") -> Images:
    """Load the scenes and Fashion-MNIST: from `folder` if it has the file, or else as recorded."""
    paths = {name: recorded.FOLDER / name for name in (recorded.SCENES, recorded.FASHION)}
    if folder:
        own = {name: Path(folder, name) for name in paths if Path(folder, name).exists()}
        if not own:
            raise ProbebookError(f"There is no file {Path(folder, recorded.SCENES)}.")
        paths |= own
    about, shapes = EMBEDDINGS.read(paths[recorded.SCENES])
    _, fashion = EMBEDDINGS.read(paths[recorded.FASHION])

    factors = scenes.factors_of(shapes["indices"])
    concepts = scenes.concepts(factors)
    concepts["all warm"] = concepts["warm floor"] & concepts["warm wall"] & concepts["warm object"]
    concepts["capsule"] = factors[:, 4] == scenes.SHAPES.index("capsule")
    garment = np.array(FASHION_CLASSES)[fashion["classes"]]
    groups = {
        "footwear": ["sandal", "sneaker", "boot"],
        "pullover, coat or footwear": ["pullover", "coat", "sandal", "sneaker", "boot"],
        "bag or trouser": ["bag", "trouser"],
    }
    groups |= {name: [name] for name in FASHION_CLASSES}
    garments = {name: np.isin(garment, members) for name, members in groups.items()}
    tasks = ("colour, shape and size", "shape and size", "colour")
    accuracies = [
        (name, task, len(set(networks.classes(name, factors))), shapes[f"{name} is right"].mean())
        for name, task in zip(networks.NAMES, tasks, strict=True)
    ]

    def embedded(title: str, X: Any, noise: Any, flags: dict[str, Flags]) -> Embedded:
        return Embedded(title, X.astype(np.float64), noise.astype(np.float64), flags)

    return Images(
        {
            n: embedded(f"{n}, scenes", shapes[n], shapes[f"{n} noise"], concepts)
            for n in networks.NAMES
        },
        embedded("DINOv2, Fashion-MNIST", fashion["images"], fashion["noise"], garments),
        pd.DataFrame(accuracies, columns=["network", "trained on", "classes", "held-out accuracy"]),
        shapes["gallery"],
        factors[: len(shapes["gallery"])],
        about,
        shapes["indices"],
    )


def load_thumbnails(fashion: Embedded, kinds: list[str]) -> tuple[scenes.Images, Floats, list[str]]:
    """Give the pixels, the embeddings and the kind of a few of Fashion-MNIST's queries.

    A kind is a class, such as "bag", or "noise".
    """
    _, stored = EMBEDDINGS.read(recorded.FOLDER / THUMBNAILS)
    pixels, embeddings, names = [], [], []
    for kind in kinds:
        if kind == "noise":
            pixels.append(stored["noise"])
            embeddings.append(fashion.noise[: len(stored["noise"])])
        else:
            chosen = fashion.concepts[kind][stored["positions"]]
            pixels.append(stored["images"][chosen])
            embeddings.append(fashion.X[stored["positions"][chosen]])
        names += [kind] * len(pixels[-1])
    return np.concatenate(pixels), np.concatenate(embeddings), names
