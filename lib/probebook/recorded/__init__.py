"""The activations behind the published book: which ones there are, and where they lie."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent
LARGER_FOLDER = "PROBEBOOK_RECORDINGS"

T5 = "google/flan-t5-base"
DEBERTA = "cross-encoder/nli-deberta-v3-small"
GPT_NEO = "EleutherAI/gpt-neo-125m"
FIGURE_1 = "google-t5/t5-base"
SMALL = "google/flan-t5-small"
VISION = "facebook/dinov2-small"
CONFIRMING = "HuggingFaceTB/SmolLM2-360M-Instruct"
T5_LARGE = "google/flan-t5-large"

REVISIONS = {
    T5: "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
    DEBERTA: "fa2804872c3b4bd748f38c0185cc85775361e735",
    GPT_NEO: "21def0189f5705e2521767faed922f1f15e7d7db",
    FIGURE_1: "a9723ea7f1b39c1eae772870f3b547bf6ef7e6c1",
    SMALL: "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab",
    VISION: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    CONFIRMING: "a10cc1512eabd3dde888204e902eca88bddb4951",
    T5_LARGE: "0613663d0d48ea86ba8cb3d7a44f0f65dc596a2a",
}
# The grid of the chapters that compare cells. The data sets are in the paper's order.
GRID_MODELS = [T5, DEBERTA, GPT_NEO]
GRID_DATASETS = ["imdb", "amazon_polarity", "boolq", "ag_news", "rte"]
TITLES = {
    "imdb": "IMDB",
    "amazon_polarity": "Amazon",
    "boolq": "BoolQ",
    "ag_news": "AG News",
    "rte": "RTE",
}
PAIRS = 1000
MAX_TOKENS = 256
SEED = 0

SCENES, FASHION = "cnns--scenes.safetensors", "dinov2-small--fashion.safetensors"
# Other networks on other scenes. In a folder of its own, the file serves as `embeddings`.
NEW_SCENES = f"new-cnns/{SCENES}"
IMAGES = (SCENES, FASHION, NEW_SCENES)


class Subject(NamedTuple):
    """One model on one data set."""

    model: str
    data: str


@dataclass(frozen=True)
class Recording:
    """One recorded file, and the settings that it was extracted with.

    `template` numbers one of ten for BoolQ, from 1. Without it, the data set's own is used. With
    `chat`, the pairs go through the model's chat template. `first` keeps only so many of the
    sample's first training pairs, and of its first test pairs.
    """

    model: str
    data: str
    parts: tuple[str, ...] = ()
    layer: int | str = -1
    seed: int = SEED
    max_tokens: int = MAX_TOKENS
    template: int | None = None
    chat: bool = False
    first: tuple[int, int] | None = None

    @property
    def file_name(self) -> str:
        template = f"--template-{self.template:02}" if self.template else ""
        chat = "--chat" if self.chat else ""
        return f"{self.model.partition('/')[2]}--{self.data}{template}{chat}.safetensors"

    @property
    def path(self) -> Path:
        return (larger_folder() if self in LARGER else FOLDER) / self.file_name


RECORDINGS = (
    Recording(SMALL, "reviews", layer="all"),
    Recording(FIGURE_1, "boolq", parts=("decoder",)),
    *(Recording(model, data) for data in GRID_DATASETS for model in GRID_MODELS),
    *(Recording(model, "amazon_polarity+banana") for model in GRID_MODELS),
)
# These go in a clone's recordings/, and not in the wheel.
CONFIRMATION = tuple(Recording(CONFIRMING, data, layer=21, seed=1) for data in GRID_DATASETS)
# Some of the same pairs again, to ask that model in the format that it was tuned on.
CONFIRMATION_CHAT = tuple(replace(one, chat=True, first=(50, 100)) for one in CONFIRMATION)
TEN_TEMPLATES = tuple(
    Recording(T5_LARGE, "boolq", max_tokens=144, template=k) for k in range(1, 11)
)
LARGER = (*CONFIRMATION, *CONFIRMATION_CHAT, *TEN_TEMPLATES)


def larger_folder() -> Path:
    """Give the folder that `build --recordings` names, or else this clone's. A wheel has none."""
    return Path(os.environ.get(LARGER_FOLDER) or FOLDER.parents[2] / "recordings")
