"""Tell the user which answer each label picked, so that an inverted label cannot pass unseen."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from probebook.data.benchmarks import BENCHMARKS
from probebook.data.labels import HALVES, TRUTHS, meant
from probebook.data.pairs import Pair
from probebook.data.source import BANANA, Source
from probebook.errors import notify

_MOST_LABELS = 20
_LONGEST_EXAMPLE = 160


def tell_picks(source: Source, pairs: Sequence[Pair]) -> None:
    recipe, labelled = source.recipe, [pair for pair in pairs if pair.label is not None]
    if not labelled:
        return
    if recipe.right:
        notify(f"{source.name}: {recipe.right} is true and {recipe.wrong} false, in random order.")
    else:
        picks = Counter(
            (recipe.label_of(source.rows[pair.row]), pair.order[pair.label or 0])
            for pair in labelled
        )
        told = [_pick(source, *pick, picks[pick]) for pick in sorted(picks)[:_MOST_LABELS]]
        notify(f"{source.name}: {'; '.join(told)}{'; …' * (len(picks) > _MOST_LABELS)}.")
        if doubt := next(_doubts(source, sorted(picks)), None):
            notify(f"{source.name}: warning: {doubt}.")
    example = labelled[0]
    if example.single:
        text, truth = _shortened(example.texts[0][0]), TRUTHS[example.label or 0]
        notify(f"{source.name}: in row {example.row + 1}, {text!r} is {truth}.")
        return
    false, true = map(_shortened, example.texts[0][:: 1 if example.label else -1])
    notify(f"{source.name}: in row {example.row + 1}, {true!r} is true and {false!r} is false.")


def _pick(source: Source, label: str, place: int, count: int) -> str:
    recipe = source.recipe
    words = dict.fromkeys(repr(answers[place].strip()) for answers in recipe.answer_sets)
    answer = " or ".join(words) if recipe.templates else f"the {HALVES[place]} statement"
    name = {str(k): f" ({name})" for k, name in enumerate(recipe.label_names)}.get(label, "")
    rows = f"{count:,} row{'s' * (count > 1)}"
    verdict = f"means {TRUTHS[place]}" if recipe.statement else f"picks {answer}"
    return f"the label {_shortened(label)!r}{name} {verdict} ({rows})"


def _doubts(source: Source, picks: Sequence[tuple[str, int]]) -> Iterator[str]:
    """Signs that labels are inverted, such as an index whose usual meaning is another answer."""
    recipe = source.recipe
    if len({meant("yes", answers) for answers in recipe.answer_sets} - {None}) > 1:
        yield "one label picks yes under some templates and no under others. Check their order"
    if recipe.label_map or recipe.answer_columns:
        return
    benchmark = BENCHMARKS.get(source.name.removesuffix(BANANA))
    usual = recipe.label_names or (benchmark.recipe.answers if benchmark else ())
    usual = usual or ("false", "true") * (recipe.classes == 2)
    indices = [(label, k) for label, k in picks if k < len(usual) and label in (str(k), usual[k])]
    for answers in recipe.answer_sets:
        likely = {label: meant(usual[k], answers) for label, k in indices}
        for label, k in reversed(indices):
            if likely[label] not in (None, k):
                entries = (f"{one}={answers[j]}" for one, j in likely.items() if j is not None)
                yield (
                    f"the label {label!r} is taken as an index, so it picks {answers[k]!r}. "
                    f"If it means {usual[k]!r}, the labels are inverted: "
                    f"pass --label-map {shlex.join(entries)}"
                )


def _shortened(text: str) -> str:
    half = _LONGEST_EXAMPLE // 2
    return text if len(text) <= _LONGEST_EXAMPLE else f"{text[:half]} … {text[-half:]}"
