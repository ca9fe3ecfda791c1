"""Draw a figure again for a phone: narrower, so that its text keeps its size."""

import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

from probebook.book import style

# Where a figure's output keeps this drawing, and the variable by which a build asks for one.
KEY, WANTED = "probebook/phone", "PROBEBOOK_PHONE_FIGURES"
# In inches. On a screen of 390 px, text of 10.5 pt is then 11.6 or 10 px.
_WIDTHS = (4.5, 5.2)
_NARROWEST_PANEL = 0.8
_NUMBER = re.compile(r"−?[\d.,]+")


def png(figure: Figure) -> bytes | None:
    """After `style.png`. It changes the figure, and gives None if texts would collide."""
    with style.styled():
        texts = {text: text.get_text() for text in _headings(figure)}
        known, height = _collisions(figure), figure.get_figheight()
        for width in _WIDTHS:
            for text, words in texts.items():
                text.set_text(words)
            figure.set_size_inches(width, height)
            _fit_legends(figure)
            figure.draw_without_rendering()
            if _wrap_headings(figure):
                figure.draw_without_rendering()
            _thin_numbers(figure)
            _pull_in_notes(figure)
            if _has_room(figure) and _collisions(figure) <= known:
                return style.compact(style.drawn(figure))
    return None


def _fit_legends(figure: Figure) -> None:
    """Fewer columns, until each fits. The figure grows by what they grow."""
    for legend in list(figure.legends):
        labels = [text.get_text() for text in legend.get_texts()]
        handles, before = legend.legend_handles, legend.get_window_extent().height
        rows = 1
        while legend.get_window_extent().width > figure.bbox.width and rows < len(labels):
            rows += 1
            legend.remove()
            legend = style.legend_of(figure, handles, labels, -(-len(labels) // rows))
        grown = (legend.get_window_extent().height - before) / figure.dpi
        figure.set_figheight(figure.get_figheight() + grown)


def _headings(figure: Figure) -> Iterator[Text]:
    yield from figure.texts
    for axes in figure.axes:
        yield from (axes.title, axes.xaxis.label)


def _wrap_headings(figure: Figure) -> bool:
    """Break the titles and labels that are wider than their panel. Whether there were any."""
    changed = False
    rooms = {text: figure.bbox.width for text in figure.texts if not text.get_rotation()}
    for axes in figure.axes:
        rooms |= dict.fromkeys((axes.title, axes.xaxis.label), 1.1 * axes.bbox.width)
    for text, room in rooms.items():
        lines, width = text.get_text().split("\n"), text.get_window_extent().width
        if width > room and not text.get_parse_math():
            most = max(int(max(map(len, lines)) * room / width), 1)
            text.set_text("\n".join(textwrap.fill(s, most, break_long_words=False) for s in lines))
            changed = True
    return changed


def _thin_numbers(figure: Figure) -> None:
    """A number on an axis that would touch the one before it goes. A name never does."""
    for axes in figure.axes:
        labels = [one for one in _tick_labels(axes.xaxis) if one.get_visible() and one.get_text()]
        if axes.axison and all(_NUMBER.fullmatch(label.get_text()) for label in labels):
            kept = labels[:1]
            for label in labels[1:]:
                if _ink(label).padded(5).overlaps(_ink(kept[-1])):
                    label.set_visible(False)
                else:
                    kept.append(label)


def _pull_in_notes(figure: Figure) -> None:
    """A point's label that sticks out of its panel moves sideways until it is inside."""
    for axes in figure.axes:
        for note in axes.texts:
            if isinstance(note, Annotation) and note.anncoords == "offset points":
                box = _ink(note)
                shift = max(axes.bbox.x0 - box.x0, 0) - max(box.x1 - axes.bbox.x1, 0)
                note.set_x(note.get_position()[0] + shift * 72 / figure.dpi)


def _has_room(figure: Figure) -> bool:
    """Pictures and colour bars may be narrow."""
    plots = [
        a for a in figure.axes if a.get_visible() and not a.images and a.get_label() != "<colorbar>"
    ]
    return all(axes.bbox.width >= _NARROWEST_PANEL * figure.dpi for axes in plots)


def _collisions(figure: Figure) -> set[frozenset[str]]:
    """The texts that overlap one another, and those that cross the figure's edge."""
    texts = [*figure.texts, *(t for legend in figure.findobj(Legend) for t in legend.get_texts())]
    for axes in (axes for axes in figure.axes if axes.get_visible()):
        texts += [axes.title, *axes.texts]
        for axis in (axes.xaxis, axes.yaxis) if axes.axison else ():
            texts += [axis.label, *_tick_labels(axis)]
    boxes = [(t.get_text(), _ink(t)) for t in texts if t.get_visible() and t.get_text().strip()]
    found = {frozenset([words]) for words, box in boxes if box.x0 < 0 or box.x1 > figure.bbox.x1}
    pairs = itertools.combinations(boxes, 2)
    return found | {frozenset([a, b]) for (a, one), (b, other) in pairs if one.overlaps(other)}


def _tick_labels(axis: Axis) -> Sequence[Text]:
    """Matplotlib also keeps labels for ticks beyond the limits."""
    low, high = sorted(axis.get_view_interval())
    ticks = zip(axis.get_majorticklocs(), axis.get_major_ticks(), strict=False)
    return [tick.label1 for at, tick in ticks if low <= at <= high]


def _ink(text: Text) -> Bbox:
    """Without an annotation's arrow, and with a little space at each end of the line."""
    text.get_window_extent()  # An annotation finds its place.
    box = Text.get_window_extent(text)
    return box.padded(-2, 1) if text.get_rotation() == 90 else box.padded(1, -2)
