"""A saved probe as plain arrays, for use without probebook. See the manual's file formats."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probebook.probes.estimators import PairProbe
from probebook.probes.steering_vector import steering_direction, steering_vector


def exported(probe: PairProbe) -> dict[str, Any]:
    """The arrays. `readme` says in words which is for what."""
    weights, offsets = probe.raw_weights()
    reading, about = weights.mean((0, 1)), getattr(probe, "about_", {})
    arrays: dict[str, Any] = {
        "format_version": 3 if weights.shape[1] == 1 else 1,
        "direction": reading / np.linalg.norm(reading),
        "weights": weights,
        "offsets": offsets,
        "steering_direction": steering_direction(probe),
    }
    if means := probe._answer_means:
        arrays |= {"format_version": 2, "answers": means.answers, "answer_means": means.means}
    lines = [
        "For reading: project a state on `direction`, or use `weights` and `offsets` for the "
        "probe's exact margin.",
        "For steering: add `steering_direction` to the states. Both point to what the probe calls "
        "true.",
    ]
    if hasattr(probe, "class_difference_"):
        arrays["class_gap"] = steering_vector(probe).gap
        lines[-1] += (
            f" The classes' means lie `class_gap` apart along it: {arrays['class_gap']:.4g}."
        )
    arrays |= {k: about[k] for k in ("model", "revision", "part") if isinstance(about.get(k), str)}
    if isinstance(layer := about.get("layer"), int) and layer >= 0:
        arrays |= {"layer": layer, "block": layer - 1}
        lines.append(_where(layer, about))
    return arrays | {"readme": "\n".join(lines)}


def _where(layer: int, about: Mapping[str, Any]) -> str:
    start = f"Layer {layer} is hidden_states[{layer}]"
    if not layer:
        return f"{start}: the embeddings, before the first block."
    block = f"the output of the block with the index {layer - 1}, as in layers[{layer - 1}]"
    depth = about.get("depths", {}).get(about.get("part"))
    if depth is None:
        return f"{start}: {block}. The last layer has also passed the model's final norm."
    if depth == layer:
        return f"{start}: {block}, after the model's final norm. Hook that norm, not the block."
    return f"{start}: {block}."
