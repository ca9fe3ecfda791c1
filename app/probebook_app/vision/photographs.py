"""Name and load the embeddings of ImageNet's photographs, and of CIFAR-10's with people's votes.

They are among the larger recordings, so a wheel does not have them.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from probebook import recorded
from probebook.probes.inputs import Floats
from probebook.store.tensorfile import EMBEDDINGS
from probebook_app.vision.embedded import Embedded

RESNET = "microsoft/resnet-50"
REVISIONS = {
    recorded.VISION: recorded.REVISIONS[recorded.VISION],
    RESNET: "34c2154c194f829b11125337b98c8f5f9965ff19",
}
_TITLES = {recorded.VISION: "DINOv2", RESNET: "ResNet-50"}

# Each file, and the model that made it.
IMAGENET = {
    "dinov2-small--imagenet.safetensors": recorded.VISION,
    "resnet-50--imagenet.safetensors": RESNET,
}
CIFAR = "dinov2-small--cifar-10h.safetensors"
FILES = {**IMAGENET, CIFAR: recorded.VISION}

# The first and the last of ImageNet's classes in each run of a concept. Row k shows class k.
_CLASSES = {
    "animal": [(0, 397)],
    "dog": [(151, 268)],
    "bird": [(7, 24), (80, 100), (127, 146)],
    "food or plant": [(924, 969), (984, 998)],
}


def imagenet_paths(folder: str | Path = "") -> list[Path]:
    """List the ImageNet files that are at hand: each from `folder`, or else as recorded."""
    paths = []
    for name in IMAGENET:
        is_own = folder and Path(folder, name).exists()
        paths.append(Path(folder if is_own else recorded.larger_folder(), name))
    return [path for path in paths if path.exists()]


def load_imagenet(folder: str | Path = "") -> list[Embedded]:
    """Load each model's embeddings of one photograph of each ImageNet class, if they are at hand.

    The concepts are "dog", "bird", "food or plant", "animal", and "object" for all but animals.
    """
    concepts = {
        name: np.isin(np.arange(1000), np.concatenate([np.arange(a, b + 1) for a, b in runs]))
        for name, runs in _CLASSES.items()
    }
    concepts["object"] = ~concepts["animal"]
    models = []
    for path in imagenet_paths(folder):
        _, tensors = EMBEDDINGS.read(path)
        X, noise = (tensors[name].astype(np.float64) for name in ("images", "noise"))
        models.append(Embedded(f"{_TITLES[IMAGENET[path.name]]}, ImageNet", X, noise, concepts))
    return models


@dataclass(frozen=True)
class Voted:
    """CIFAR-10's test images, in the test set's order.

    Attributes:
        X: DINOv2's embedding of each.
        label: The name of its class, according to CIFAR-10.
        votes: How many people chose each class, with a column for each (Peterson et al., 2019).
    """

    X: Floats
    label: pd.Series
    votes: pd.DataFrame


def load_cifar(path: Path) -> Voted:
    """Load the embeddings of CIFAR-10's test images, with CIFAR-10H's votes."""
    about, tensors = EMBEDDINGS.read(path)
    label = pd.Series(np.array(about["classes"])[tensors["classes"]])
    votes = pd.DataFrame(tensors["votes"].astype(np.int64), columns=about["classes"])
    return Voted(tensors["images"].astype(np.float64), label, votes)
