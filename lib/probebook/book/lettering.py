"""Fit a figure's texts to it, whatever a model or a data set is called.

A figure whose texts fit, and are in its font, is left as it is.
"""

import functools
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Sequence

import matplotlib
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text

from probebook.errors import notify

FONT = "DejaVu Sans"
# The share of the figure's width that a tick's label may take from the panels; upright, less.
_LEVEL_TICK, _UPRIGHT_TICK = 0.44, 0.22
_MOST_LINES, _FEWEST_CHARACTERS = 3, 8
_SUBSCRIPT = re.compile(r"\bσ_([a-z])\b")
_WORD = re.compile(r"\\u[0-9a-f]{4}|[^\W_]+[-_.,/ ]*|.", re.DOTALL)


def prepare(figure: Figure) -> None:
    """Before the figure is drawn: find a font for every character, and shorten long ticks."""
    for text in figure.findobj(Text):
        _write(text, text.get_text())
    for axes in figure.axes:
        _fit_ticks(figure, axes.xaxis)
        _fit_ticks(figure, axes.yaxis)


def make_room(figure: Figure) -> bool:
    """After it was drawn: wrap titles and legends that collide. Whether to draw it again."""
    panels = [axes for axes in figure.axes if axes.get_visible()]
    titles = [axes.title for axes in panels if axes.get_title()]
    entries = [text for legend in figure.legends for text in legend.get_texts()]
    rows = len({round(axes.get_position().y0, 2) for axes in panels})
    changed = _wrap(figure, titles, titles, rows)
    return _wrap(figure, entries, figure.legends, 0) or changed


def _wrap(figure: Figure, texts: Sequence[Text], boxes: Sequence[Artist], rows: int) -> bool:
    """Narrow the texts until the boxes are clear. The figure grows by what they grow."""
    if not _collide(figure, boxes):
        return False

    def tallest() -> float:
        return max(box.get_window_extent().height for box in boxes) / figure.dpi

    lines = [text.get_text().split("\n") for text in texts]
    whole = list(dict.fromkeys(itertools.chain(*lines)))
    width, height, before = min(max(map(len, whole)), 80), figure.get_figheight(), tallest()
    while width > _FEWEST_CHARACTERS and _collide(figure, boxes):
        width = width * 7 // 8
        short = dict(zip(whole, _shortened(whole, _MOST_LINES * width), strict=True))
        for text, own in zip(texts, lines, strict=True):
            text.set_text("\n".join(_filled(short[line], width) for line in own))
        figure.set_figheight(height + max(rows, 1) * (tallest() - before))
        figure.draw_without_rendering()
    return True


def _filled(line: str, width: int) -> str:
    """Broken between words, which an underscore or a stop also ends."""
    lines = [""]
    for word in _WORD.findall(line):
        for piece in textwrap.wrap(word, width, drop_whitespace=False):
            if lines[-1] and len(lines[-1] + piece.rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return "\n".join(map(str.rstrip, lines))


def _collide(figure: Figure, artists: Sequence[Artist]) -> bool:
    boxes = [artist.get_window_extent() for artist in artists]
    outside = any(box.x0 < 0 or box.x1 > figure.bbox.x1 for box in boxes)
    spaced = (box.padded(1, 0) for box in boxes)
    return outside or any(one.overlaps(other) for one, other in itertools.combinations(spaced, 2))


def _fit_ticks(figure: Figure, axis: Axis) -> None:
    if not (labels := axis.get_ticklabels()):
        return
    given = list(map(str, axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))))
    label, upright = labels[0], labels[0].get_rotation() == 90
    room = (_UPRIGHT_TICK if upright else _LEVEL_TICK) * figure.bbox.width
    ruler = Text(fontproperties=label.get_fontproperties(), parse_math=False)
    ruler.set_figure(figure)

    def length(name: str) -> float:
        _write(ruler, name)
        return ruler.get_window_extent().width

    names = whole = list(map(_spelt, given))
    most = min(max(map(len, whole), default=0), 80)
    while most > _FEWEST_CHARACTERS and (longest := max(map(length, names))) > room:
        most = min(most - 1, int(max(map(len, names)) * room / longest))
        names = _shortened(whole, max(most, _FEWEST_CHARACTERS))
    if names != given:
        axis.set_ticks(axis.get_majorticklocs(), names)
    for label in axis.get_ticklabels():
        _write(label, label.get_text())


def _shortened(names: Sequence[str], most: int) -> list[str]:
    """At most this long, and as distinct as they were. The words that many share go first."""
    distinct = list(dict.fromkeys(names))
    shared = Counter(word for name in distinct for word in set(_WORD.findall(name)))

    def cut(name: str, most: int) -> str:
        words = _WORD.findall(name)
        order = sorted(
            range(len(words)), key=lambda k: (shared[words[k]], -abs(k - len(words) / 2))
        )
        while len(name) > most and len(order) > 1:
            words[order.pop()] = "…"
            name = re.sub(r"\.?…+", "…", "".join(words))
        half = (most - 1) // 2
        return name if len(name) <= most else f"{name[:half]}…{name[-half:]}"

    if len(set(short := [cut(name, most) for name in names])) == len(distinct):
        return short
    return [f"{cut(name, most - 4)} #{distinct.index(name) + 1}" for name in names]


def _write(text: Text, words: str) -> None:
    words = _spelt(words)
    if not {"$", "\\"} & set(words) and _SUBSCRIPT.search(words):
        words = _SUBSCRIPT.sub(r"$\\mathregular{\\sigma_\1}$", words)
        text.set_parse_math(True)
    text.set_text(words)
    if others := sorted({font for c in words if (font := _font_for(c)) and font != FONT}):
        text.set_fontfamily([FONT, *others])


def _spelt(words: str) -> str:
    """A character that no font has is written as its escape, where it would be an empty box."""
    if not all(map(_font_for, words)):
        _advise_a_font()
    return "".join(c if _font_for(c) else c.encode("unicode_escape").decode() for c in words)


@functools.cache
def _font_for(character: str) -> str | None:
    if character.isascii():
        return FONT if character.isprintable() or character == "\n" else None
    entries = font_manager.fontManager.ttflist
    installed = sorted({e.name for e in entries if (e.weight, e.style) == (400, "normal")})
    # Matplotlib's Last Resort has every character, as a box.
    usable = (name for name in installed if "lastresort" not in name.lower().replace(" ", ""))
    families = [FONT, *sorted(usable, key=lambda name: "Sans" not in name)]
    return next((name for name in families if _has(name, character)), None)


def _has(family: str, character: str) -> bool:
    wanted = font_manager.FontProperties(family=[family])
    try:
        font = font_manager.get_font(font_manager.findfont(wanted, fallback_to_default=False))
    except (OSError, RuntimeError, ValueError):
        return False
    return font.scalable and bool(font.get_char_index(ord(character)))


@functools.cache
def _advise_a_font() -> None:
    notify(
        "No installed font has some characters of a name, so the figures show their codes. Install "
        "one, such as Noto Sans CJK, and "
        f"delete fontlist-*.json in {matplotlib.get_cachedir()}."
    )
