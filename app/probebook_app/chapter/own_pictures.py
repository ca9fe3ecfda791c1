"""What the chapter `pictures` reads and writes: the user's pictures or a stand-in, and the CSV."""

from pathlib import Path

import numpy as np
import pandas as pd

from probebook import recorded
from probebook.disk import check_writable, write_atomically
from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats
from probebook.store.tensorfile import PROBE
from probebook_app.chapter.numbers import to_csv
from probebook_app.vision import scenes
from probebook_app.vision.embedded import load_images
from probebook_app.vision.folders import Pictures, read_folders

COLUMNS = ["file", "judged_probability", "alea", "episteme", "latent_variance"]
STAND_IN = (
    "No folders were given, so scenes that we rendered stand in for your pictures, and recorded "
    "embeddings from our small network M2 for the model. Spheres are filed as round, cylinders as "
    "not, and capsules under both. No example is a cube. We made up this case to show each kind of "
    "answer, so it is no test of GPP."
)
ADD_EXAMPLES = (
    "That is too low, or too uncertain, to rely on. Add more examples to both folders, and check "
    "that each is in the right one. If the accuracy stays low, the concept may be fuzzy, or hidden "
    "from this model."
)


def choose(model: str, examples: str, queries: str) -> tuple[Pictures, Floats | None]:
    """Give the user's pictures or, if they set nothing, the stand-in with its embeddings."""
    if (model, examples, queries) != (recorded.VISION, "", ""):
        return read_folders(examples, queries), None
    images = load_images()
    shapes = np.array(scenes.SHAPES)[scenes.factors_of(images.indices)[:, 4]]
    of_shape = {shape: np.flatnonzero(shapes == shape) for shape in scenes.SHAPES}
    shown = np.r_[of_shape["cylinder"][:12], of_shape["capsule"][:16], of_shape["sphere"][:12]]
    asked = np.arange(1000, 1060)
    pictures = Pictures(
        classes=["not round", "round"],
        examples=list(scenes.render(images.indices[shown])),
        labels=np.repeat([0, 1], 20),  # So the capsules are split between the two.
        queries=list(scenes.render(images.indices[asked])),
        names=[f"{shapes[row]} {number}" for number, row in enumerate(asked, 1)],
    )
    return pictures, images.networks["M2"].X[np.concatenate([shown, asked])]


def destinations(csv: str | Path | None, probe: str | Path | None) -> list[Path | None]:
    """Give the paths of the CSV and of the probe, and refuse now those that cannot be written."""
    # papermill reads a name such as 2024 as a number.
    paths = [None if name in ("", None) else Path(str(name)).expanduser() for name in (csv, probe)]
    csv_path, probe_path = paths
    if csv_path:
        _check_csv(csv_path)
    if probe_path:
        PROBE.check_destination(probe_path)
    if csv_path and probe_path and csv_path.resolve() == probe_path.resolve():
        raise ProbebookError(f"csv and probe are both {csv_path}. Give each a file of its own.")
    return paths


def write_scores(scores: pd.DataFrame, path: Path) -> None:
    """Write the queries' measures, whole or not at all."""
    _check_csv(path)
    write_atomically(path, to_csv(scores[COLUMNS]).encode())


def _check_csv(path: Path) -> None:
    """Refuse to replace anything but an empty file, or one with exactly our columns."""
    check_writable(path)
    if path.is_file():
        with path.open("rb") as file:
            if file.readline(200) in (b"", f"{','.join(COLUMNS)}\n".encode()):
                return
    if path.exists():
        raise ProbebookError(f"{path} exists and is not this notebook's CSV. Choose another.")
