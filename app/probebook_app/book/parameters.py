"""A build's parameters: the presets, the checks of what the user gave, each chapter's values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from probebook import recorded
from probebook.errors import ProbebookError
from probebook.evaluation.cells import NORMALISATIONS
from probebook.probes.inputs import check_choice, check_count, check_positive
from probebook.probes.protocol import Protocol
from probebook_app.book.chapters import RESULT, Chapter
from probebook_app.chapter import paper
from probebook_app.data import reviews
from probebook_app.loading import FROM_FILES, LOADING_OPTIONS
from probebook_app.options import Parameter, declared_options, flag, parse_typed_values
from probebook_app.probing.description import check_files

Values = Mapping[str, Any]

# The chapter that chooses a layer, for whatever the chapter `result` reads.
LAYERS = "layers"
# The parameters that take one name, each with the parameter that takes a list of such names.
_PLURALS = {"model": "models", "data": "datasets"}
# The parameters that say what to extract.
_SUBJECTS = ("model", "models", "data", "datasets", "distracted")
# The parameters of the build itself, which no chapter declares.
_OF_THE_BUILD = {"preset": Parameter("str", "full"), "activations": Parameter("list[str]", [])}


@dataclass(frozen=True)
class Preset:
    """A named set of parameters.

    Attributes:
        values: What every chapter gets.
        by_chapter: What one chapter gets in their place, by its name.
        live: Whether to extract even the activations that are recorded.
        extraction: Its extraction options, which a user's own model or data does not get.
    """

    values: Values = field(default_factory=dict)
    by_chapter: Mapping[str, Values] = field(default_factory=dict)
    live: bool = False
    extraction: Values = field(default_factory=dict)

    def values_for(self, chapter: str, given: Values) -> dict[str, Any]:
        """Return a chapter's parameters: the preset's, overridden by those that the user gave.

        Naming one model or data set also narrows the chapters that take a list of them.
        """
        values: dict[str, Any] = {}
        for overrides in (self.values, self.by_chapter.get(chapter, {}), given):
            for singular, plural in _PLURALS.items():
                if overrides.get(singular) is not None:
                    values[plural] = [overrides[singular]]
            values.update(overrides)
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
        extraction={"max_tokens": 512, "chat_template": False},
    ),
}


def check_parameters(
    parameters: Values, chapters: list[Chapter]
) -> tuple[Preset, Values, dict[str, Any]]:
    """Check the parameters, and return the preset, the chapters' values and extraction options."""
    options = declared_options()
    declared = _OF_THE_BUILD | options
    for chapter in chapters:
        declared |= chapter.parameters
    given = parse_typed_values(_with_template_list(parameters), declared)

    # An extraction option may come under "extraction" or by its own name, which wins.
    extraction = parse_typed_values(_with_template_list(given.pop("extraction", {})), options)
    for name in options:
        if name in given:
            extraction[name] = given.pop(name)

    preset = given.pop("preset", "full")
    check_choice("preset", preset, tuple(PRESETS))
    _check_ranges(given)

    files = given.pop("activations", None)
    if files:
        needless = [name for name in _SUBJECTS if name in given]
        needless += [name for name in extraction if name not in LOADING_OPTIONS]
        if needless:
            raise ProbebookError(
                f"With --activations nothing is extracted, so leave out {flag(needless[0])}."
            )
        given |= {"model": FROM_FILES, "data": files[0], "datasets": files}

    if is_own_book(given):
        if preset != "paper":
            given.setdefault("normalise", "auto")
        for singular, plural in _PLURALS.items():
            if plural in given:
                given.setdefault(singular, given[plural][0])
    else:
        extraction = {**PRESETS[preset].extraction, **extraction}
    return PRESETS[preset], given, extraction


def _with_template_list(values: Values) -> Values:
    """Turn a single template into a list of one."""
    if isinstance(values.get("template"), str):
        return {**values, "template": [values["template"]]}
    return values


def _check_ranges(given: Values) -> None:
    """Refuse now the values that a chapter would refuse after minutes of work."""
    Protocol(**{name: given[name] for name in Protocol.__annotations__ if name in given})
    check_choice("normalise", given.get("normalise", "side"), NORMALISATIONS)
    check_count("repeats", given.get("repeats", 1))
    check_positive("eps", given.get("eps", 1))
    check_positive("strength", given.get("strength", 1))


def is_own_book(given: Values) -> bool:
    """Say whether the book is about the user's own model or data."""
    return "model" in given or "data" in given


def values_by_chapter(
    chapters: list[Chapter], preset: Preset, given: Values
) -> dict[Chapter, Values]:
    """Return each chapter's parameters.

    The chapters `result` and `layers` read all of the user's activation files. The others read only
    those that hold every model on every data set.
    """
    for_others = given
    if given.get("model") == FROM_FILES:
        files = given.get("datasets") or [given.get("data", "")]
        usable = check_files(files, given.get("layer", -1), given.get("normalise", "side"))
        for_others = {**given, "datasets": usable}
    values: dict[Chapter, Values] = {
        chapter: preset.values_for(chapter.name, given if chapter.name == RESULT else for_others)
        for chapter in chapters
    }
    by_name = {chapter.name: chapter for chapter in chapters}
    if LAYERS in by_name:
        # In our own book it keeps to its one model and data set, whose every layer is recorded.
        layers = by_name[LAYERS]
        lists: dict[str, list[str]] = {"models": [], "datasets": []}
        if is_own_book(given) and RESULT in by_name:
            of_result = by_name[RESULT].resolve(values[by_name[RESULT]])
            lists = {name: of_result[name] for name in lists}
        values[layers] = {**values[layers], **lists}
    return values
