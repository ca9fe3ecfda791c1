"""The steps of `probebook export`: a probe as plain arrays."""

from collections.abc import Mapping
from typing import Any

import scipy.linalg

from probebook.probes.estimators import PairProbe
from probebook.probes.steering_vector import steering_direction, steering_vector


def export_arrays(probe: PairProbe) -> dict[str, Any]:
    """Return a probe as plain arrays, for use without probebook. `readme` explains them."""
    weights, offsets = probe.raw_weights()
    reading = weights.mean((0, 1))
    about = getattr(probe, "about_", {})
    single_statements = weights.shape[1] == 1
    arrays: dict[str, Any] = {
        "format_version": 3 if single_statements else 1,
        "direction": reading / scipy.linalg.norm(reading),
        "weights": weights,
        "offsets": offsets,
        "steering_direction": steering_direction(probe),
    }
    means = probe._answer_means
    if means:
        arrays |= {"format_version": 2, "answers": means.answers, "answer_means": means.means}
    lines = [
        "For reading: project a state on `direction`, or use `weights` and `offsets` for the "
        "probe's exact margin.",
        "For steering: add `steering_direction` to the states. Both point to what the probe calls "
        "true.",
    ]
    files = probe._file_means
    if files:
        arrays |= {"format_version": 4, "file_means": files.means, "gain": files.gain}
        arrays["either_order"] = files.either_order
        lines.append(
            "Before reading a state X, find the m of `file_means` with the least "
            "(((X - m) * gain) ** 2).sum(), and take X - m + file_means.mean(0)."
        )
    if files and files.either_order:
        lines.append(
            "If that distance is less with the halves exchanged, read them so, and negate the "
            "margin."
        )
    if means:
        lines.append(
            "Before applying `weights`, subtract from each half the row of `answer_means` for its "
            "answer in `answers`, or their mean for a new answer."
        )
    if hasattr(probe, "slope_"):
        arrays["slope"] = probe.slope_
        lines.append("The probability of true is 1 / (1 + exp(-slope * margin)).")
    if about.get("sign") == "unknown":
        arrays |= {"format_version": 4, "sign": "unknown"}
        lines.append("The sign is unknown: what the probe calls true may be the false statements.")
    if hasattr(probe, "class_difference_"):
        arrays["class_gap"] = steering_vector(probe).gap
        lines[1] += (
            f" The classes' means lie `class_gap` apart along it: {arrays['class_gap']:.4g}."
        )
    for name in ("model", "revision", "part"):
        if isinstance(about.get(name), str):
            arrays[name] = about[name]
    if about.get("pool") == "mean":
        arrays["pool"] = "mean"
        lines.append("A state is the mean over the tokens of a text, or of a chat's last message.")
    layer = about.get("layer")
    if isinstance(layer, int) and layer >= 0:
        arrays |= {"layer": layer, "block": layer - 1}
        lines.append(_describe_layer(layer, about))
    return arrays | {"readme": "\n".join(lines)}


def _describe_layer(layer: int, about: Mapping[str, Any]) -> str:
    """Say where in the model a layer's states are found, for someone who will hook it."""
    start = f"Layer {layer} is hidden_states[{layer}]"
    if layer == 0:
        return f"{start}: the embeddings, before the first block."
    block = f"the output of the block with the index {layer - 1}, as in layers[{layer - 1}]"
    depth = about.get("depths", {}).get(about.get("part"))
    if depth is None:
        return f"{start}: {block}. The last layer has also passed the model's final norm."
    if depth == layer:
        return f"{start}: {block}, after the model's final norm. Hook that norm, not the block."
    return f"{start}: {block}."
