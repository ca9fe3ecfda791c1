"""Three small CNNs that differ only in what they are taught to tell apart."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import trange

from probebook_app.vision import scenes
from probebook_app.vision.scenes import Factors, Images

NAMES = ("M1", "M2", "M3")
WIDTH = 64
BATCH = 64


def classes(name: str, factors: Factors) -> NDArray[np.int64]:
    """Give the class of each scene, for the network `name` to learn.

    M2 has 8 classes of shape and size, M3 has 8 of colour, and M1 all 64 combinations.
    """
    has = scenes.concepts(factors)
    colour = 4 * has["warm floor"] + 2 * has["warm wall"] + has["warm object"]
    geometry = 2 * factors[:, 4] + has["large"]
    return {"M1": 8 * colour + geometry, "M2": geometry, "M3": colour}[name]


def train(images: Images, labels: NDArray[np.int64], *, epochs: int, seed: int) -> nn.Sequential:
    """Train a CNN. Its last module is the classifier, and what goes into that is the embedding."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, 16), (16, 32), (32, 32), (32, 32)):
            layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        embedding = [nn.Flatten(), nn.Linear(32 * 4 * 4, WIDTH), nn.ReLU()]
        network = nn.Sequential(*layers, *embedding, nn.Linear(WIDTH, int(labels.max()) + 1))
        batches = [b for _ in range(epochs) for b in torch.randperm(len(images)).split(BATCH)]
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=len(batches))
    for step in trange(len(batches), desc="Training a CNN", delay=1):
        chosen = batches[step].numpy()
        logits = network(_inputs(images[chosen]))
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits, torch.from_numpy(labels[chosen])).backward()
        optimiser.step()
        schedule.step()
    return network.eval()


@torch.inference_mode()
def run(network: nn.Sequential, images: Images) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Give each image's embedding and predicted class."""
    embeddings = torch.cat([network[:-1](batch) for batch in _inputs(images).split(256)])
    return embeddings.numpy(), network[-1](embeddings).argmax(1).numpy()


def _inputs(images: Images) -> Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255 - 0.5
