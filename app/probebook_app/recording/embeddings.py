"""Record the embeddings behind the GPP chapters."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from probebook import recorded
from probebook.extraction.images import extract_images
from probebook.hardware import choose_device, describe_device
from probebook.store.tensorfile import EMBEDDINGS, Tensors
from probebook_app.vision import image_datasets, networks, scenes
from probebook_app.vision.scenes import Images

TRAINING_SCENES, HELD_OUT_SCENES, EPOCHS = 30_000, 2_000, 3
FASHION_PER_CLASS = 100
NOISE_IMAGES = 200


def record_scenes(out: Path, shapes_file: Path | None, seed: int = recorded.SEED) -> Path:
    """Train the three CNNs, and embed scenes that they never saw, and noise."""
    rng = np.random.RandomState(seed)
    indices = rng.permutation(scenes.COUNT)[: HELD_OUT_SCENES + TRAINING_SCENES]
    images = (
        image_datasets.read_shapes(shapes_file, indices) if shapes_file else scenes.render(indices)
    )
    held_out, training = slice(HELD_OUT_SCENES), slice(HELD_OUT_SCENES, None)
    noise = _noise(rng, images)
    tensors: Tensors = {"indices": indices[held_out], "gallery": images[:16]}
    for name in networks.NAMES:
        labels = networks.classes(name, scenes.factors_of(indices))
        network = networks.train(images[training], labels[training], epochs=EPOCHS, seed=seed)
        embeddings, predicted = networks.run(network, images[held_out])
        tensors[name] = embeddings.astype(np.float16)
        tensors[f"{name} is right"] = predicted == labels[held_out]
        tensors[f"{name} noise"] = networks.run(network, noise)[0].astype(np.float16)
    about = {"model": "three CNNs", "revision": "", "data": "scenes", "epochs": EPOCHS}
    about |= {"origin": "3dshapes.h5" if shapes_file else "rendered", "training": TRAINING_SCENES}
    about |= _environment(torch.device("cpu"), seed)
    EMBEDDINGS.write(out / recorded.SCENES, about, tensors)
    return out / recorded.SCENES


def record_fashion(out: Path, folder: Path | None) -> Path:
    """Embed a balanced sample of Fashion-MNIST's test images, and noise."""
    images, labels, origin = image_datasets.read_fashion(folder)
    rng = np.random.RandomState(recorded.SEED)
    order = rng.permutation(len(labels))
    rows = np.concatenate(
        [order[labels[order] == k][:FASHION_PER_CLASS] for k in np.unique(labels)]
    )
    revision = recorded.REVISIONS[recorded.VISION]
    both = [*images[rows], *_noise(rng, images)]
    embeddings = extract_images(recorded.VISION, both, revision=revision).astype(np.float16)
    tensors: Tensors = {"rows": rows, "classes": labels[rows]}
    tensors |= {"images": embeddings[: len(rows)], "noise": embeddings[len(rows) :]}
    about = {
        "model": recorded.VISION,
        "revision": revision,
        "data": "Fashion-MNIST",
        "origin": origin,
    }
    about |= _environment(choose_device(None), recorded.SEED)
    EMBEDDINGS.write(out / recorded.FASHION, about, tensors)
    return out / recorded.FASHION


def _noise(rng: np.random.RandomState, like: Images) -> Images:
    return rng.randint(256, size=(NOISE_IMAGES, *like.shape[1:])).astype(np.uint8)


def _environment(device: torch.device, seed: int) -> dict[str, Any]:
    versions = {name: version(name) for name in ("probebook", "torch", "transformers", "numpy")}
    where = describe_device(device)
    return {"seed": seed, "dtype": "float32", "device": where, "versions": versions}
