"""Named sets of parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from probebook import recorded
from probebook.data import reviews
from probebook.evaluation import paper


@dataclass(frozen=True)
class Preset:
    """`values` go to every chapter. With `live`, the recordings are not used."""

    values: Mapping[str, Any] = field(default_factory=dict)
    by_chapter: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    live: bool = False

    def values_for(self, chapter: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Naming one model or data set also narrows the chapters that take a list of them."""
        values: dict[str, Any] = {}
        for layer in (self.values, self.by_chapter.get(chapter, {}), given):
            lists = {"models": layer.get("model"), "datasets": layer.get("data")}
            values |= {name: [one] for name, one in lists.items() if one is not None} | dict(layer)
        return values


PRESETS = {
    "full": Preset(),
    "quick": Preset(
        {
            "model": recorded.SMALL,
            "data": reviews.NAME,
            "epochs": 200,
            "repeats": 2,
            "distracted": "reviews+banana",
        },
        live=True,
    ),
    "paper": Preset(
        {"model": paper.UNIFIEDQA, "models": list(paper.MODELS)},
        {
            "hyperplane": {"model": recorded.FIGURE_1, "models": list(paper.MODELS)},
            "differences": {"model": paper.DEBERTA},
        },
        live=True,
    ),
}
