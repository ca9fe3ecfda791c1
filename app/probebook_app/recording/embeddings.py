"""Record the embeddings behind the GPP chapters."""

import functools
import hashlib
import io
import zipfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import PIL.Image
import torch
import transformers
from numpy.typing import NDArray
from tqdm import trange

from probebook import recorded
from probebook.disk import file_digest
from probebook.errors import ProbebookError
from probebook.extraction.images import extract_images
from probebook.hardware import choose_device
from probebook.store.tensorfile import EMBEDDINGS, Tensors, cached
from probebook_app.extracting.machine import describe_device
from probebook_app.vision import image_datasets, networks, photographs, scenes
from probebook_app.vision.embedded import THUMBNAILS
from probebook_app.vision.scenes import Images

TRAINING_SCENES, HELD_OUT_SCENES, EPOCHS = 30_000, 2_000, 3
FASHION_PER_CLASS, THUMBNAILS_PER_CLASS = 100, 10
NOISE_IMAGES = 200

PHOTOGRAPH_NOISE_IMAGES, PHOTOGRAPH_PIXELS = 100, 256
CIFAR_PIXELS = 112  # Half of DINOv2's usual side, which is four times as fast.
_IMAGES_A_STEP = 100  # What a killed run can lose.
_IMAGENET_ZIP, _CIFAR_ZIP, _VOTES = "imagenet-1000.zip", "cifar-10-test.zip", "cifar-10h-votes.csv"
_FASHION_TERMS = "Copyright 2017 Zalando SE, under the MIT licence."
_IMAGENET_TERMS = (
    "The photographs are ImageNet's (Russakovsky et al., 2015), for non-commercial research."
)
_CIFAR_TERMS = (
    "The images and classes are CIFAR-10's (Krizhevsky, 2009), which states no licence. The votes "
    "are CIFAR-10H, collected by Peterson, Battleday, Griffiths and Russakovsky (2019), under "
    "CC BY-NC-SA 4.0: https://creativecommons.org/licenses/by-nc-sa/4.0/"
)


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
    """Embed a balanced sample of Fashion-MNIST's test images, and noise. Keep a few to show."""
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
    write_thumbnails(out, np.array(both))
    return out / recorded.FASHION


def write_thumbnails(out: Path, images: Images) -> None:
    """Keep the first queries of each class, and the first noise, of `record_fashion`'s images."""
    garments, noise = images[:-NOISE_IMAGES], images[-NOISE_IMAGES:]
    by_class = np.arange(len(garments)).reshape(-1, FASHION_PER_CLASS)
    positions = by_class[:, 1::2][:, :THUMBNAILS_PER_CLASS].ravel()
    tensors: Tensors = {"positions": positions, "images": garments[positions]}
    tensors["noise"] = noise[:THUMBNAILS_PER_CLASS]
    EMBEDDINGS.write(out / THUMBNAILS, {"data": "Fashion-MNIST", "terms": _FASHION_TERMS}, tensors)


def photograph_sources(chosen: list[str], data_dir: Path | None) -> dict[str, Path]:
    """Find the files that the chosen recordings are made of, in `data_dir` or a folder in it."""
    names = [_IMAGENET_ZIP] if set(chosen) & set(photographs.IMAGENET) else []
    if photographs.CIFAR in chosen:
        names += [_CIFAR_ZIP, _VOTES]
    sources = {}
    for name in names:
        found = [*data_dir.glob(name), *data_dir.glob(f"*/{name}")] if data_dir else []
        if not found:
            raise ProbebookError(f"--data-dir must hold {name}. Status says how it was made.")
        sources[name] = found[0]
    return sources


def record_photographs(chosen: list[str], sources: dict[str, Path], out: Path) -> Iterator[Path]:
    """Write each chosen recording of photographs, and yield its path. A killed run resumes."""
    for name, model in photographs.FILES.items():
        if name not in chosen:
            continue
        embed = _embed_cifar if name == photographs.CIFAR else _embed_imagenet
        about, tensors = embed(model, sources)
        about |= {"model": model, "revision": photographs.REVISIONS[model]}
        about |= _environment(choose_device(None), recorded.SEED)
        EMBEDDINGS.write(out / name, about, tensors)
        yield out / name


def _embed_imagenet(model: str, sources: dict[str, Path]) -> tuple[dict[str, Any], Tensors]:
    """Embed one photograph of each class, and noise. Sorted by name, they are in class order."""
    with zipfile.ZipFile(sources[_IMAGENET_ZIP]) as archive:
        images = [_unzip(archive, name) for name in sorted(archive.namelist())]
    shape = (PHOTOGRAPH_NOISE_IMAGES, PHOTOGRAPH_PIXELS, PHOTOGRAPH_PIXELS, 3)
    noise = np.random.RandomState(recorded.SEED).randint(256, size=shape, dtype=np.uint8)
    embeddings = _embed(model, [*images, *noise])
    about: dict[str, Any] = {"data": "ImageNet", "terms": _IMAGENET_TERMS}
    about["sha256"] = {_IMAGENET_ZIP: file_digest(sources[_IMAGENET_ZIP])}
    return about, {"images": embeddings[: len(images)], "noise": embeddings[len(images) :]}


def _embed_cifar(model: str, sources: dict[str, Path]) -> tuple[dict[str, Any], Tensors]:
    """Embed the image of each row of votes, enlarged and not cropped."""
    rows = pd.read_csv(sources[_VOTES])
    votes = rows.drop(columns=["file", "label"])
    with zipfile.ZipFile(sources[_CIFAR_ZIP]) as archive:
        images = [_unzip(archive, name) for name in rows["file"]]
    tensors: Tensors = {
        "images": _embed(model, images, size={"shortest_edge": CIFAR_PIXELS}, do_center_crop=False),
        "classes": votes.columns.get_indexer(pd.Index(rows["label"])).astype(np.uint8),
        "votes": votes.to_numpy(np.uint8),
    }
    about = {"data": "CIFAR-10H", "terms": _CIFAR_TERMS, "pixels": CIFAR_PIXELS}
    about["classes"] = list(votes.columns)
    about["sha256"] = {name: file_digest(sources[name]) for name in (_CIFAR_ZIP, _VOTES)}
    return about, tensors


def _unzip(archive: zipfile.ZipFile, name: str) -> Images:
    return np.array(PIL.Image.open(io.BytesIO(archive.read(name))).convert("RGB"))


def _embed(model: str, images: list[Images], **preparation: Any) -> NDArray[np.float16]:
    """Give each image's pooled state. `preparation` changes the settings of the model's processor.

    Each step is cached under its own pixels.
    """
    revision = photographs.REVISIONS[model]
    network = transformers.AutoModel.from_pretrained(model, revision=revision)
    network.to(choose_device(None))
    processor = transformers.AutoImageProcessor.from_pretrained(
        model, revision=revision, **preparation
    )

    def run(step: list[Images]) -> Tensors:
        return {"states": extract_images(network, step, processor=processor)}

    steps = []
    for start in trange(0, len(images), _IMAGES_A_STEP, desc=model):
        step = images[start : start + _IMAGES_A_STEP]
        pixels = hashlib.sha256(b"".join(image.tobytes() for image in step)).hexdigest()
        key = [model, revision, preparation, pixels]
        steps.append(cached("photographs", key, functools.partial(run, step))["states"])
    return np.concatenate(steps).astype(np.float16)


def _noise(rng: np.random.RandomState, like: Images) -> Images:
    return rng.randint(256, size=(NOISE_IMAGES, *like.shape[1:])).astype(np.uint8)


def _environment(device: torch.device, seed: int) -> dict[str, Any]:
    versions = {name: version(name) for name in ("probebook", "torch", "transformers", "numpy")}
    where = describe_device(device)
    return {"seed": seed, "dtype": "float32", "device": where, "versions": versions}
