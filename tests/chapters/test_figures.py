"""Each figure draws the numbers that it carries, in the right panel and on the right axes."""

from dataclasses import dataclass, field, replace

import nbformat
import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import Rectangle, StepPatch

from probebook import recorded
from probebook.book import chapters, numbers
from probebook.store.tensorfile import EMBEDDINGS


def stretched(row):
    return -np.log10(1 - row["lambda"])


def cell_name(row):
    return f"{row['model']}, {row['dataset']}"


def pick(row, what):
    """A function of the row, one of its columns, or a fixed value."""
    return what(row) if callable(what) else row.get(what, what)


@dataclass(frozen=True)
class Marks:
    """For each row there is a mark at (x, y). A text is looked up among the axis's ticks.

    `labels` are parts of the axes' labels, `panel` is a title or an index, `series` is the label in
    the legend, and `band` the axis along which low and high are drawn.
    """

    x: object
    y: object
    labels: tuple
    panel: object = 0
    series: object = None
    band: str = ""
    rows: object = field(default=lambda frame: frame)

    def check(self, frame, figure):
        rows = self.rows(frame).to_dict("records")
        assert rows
        for row in rows:
            axes = panel_of(figure, pick(row, self.panel))
            x, y = (
                place(axis, pick(row, what))
                for axis, what in ((axes.xaxis, self.x), (axes.yaxis, self.y))
            )
            assert has(axes, x, y, self.series and str(pick(row, self.series))), row
            for end in ("low", "high") if self.band else ():
                assert has(axes, *((row[end], y) if self.band == "x" else (x, row[end]))), row
        xlabel = axes.get_xlabel() or figure.get_supxlabel()
        ylabel = axes.get_ylabel() or figure.get_supylabel() or figure.axes[0].get_ylabel()
        assert (self.labels[0] in xlabel, self.labels[1] in ylabel) == (True, True)


@dataclass(frozen=True)
class Squares:
    """A heat map with `value` in the row `y` and the column `x`."""

    x: object
    y: object
    value: str
    panel: object

    def check(self, frame, figure):
        for row in frame.to_dict("records"):
            axes = panel_of(figure, pick(row, self.panel))
            x, y = place(axes.xaxis, pick(row, self.x)), place(axes.yaxis, pick(row, self.y))
            assert axes.collections[0].get_array()[int(y), int(x)] == pytest.approx(row[self.value])


def panel_of(figure, which):
    if isinstance(which, int):
        return figure.axes[which]
    (axes,) = (axes for axes in figure.axes if axes.get_title().lower() == which.lower())
    return axes


def place(axis, value):
    if not isinstance(value, str):
        return value
    ticks = axis.get_major_formatter().format_ticks(axis.get_majorticklocs())
    return axis.get_majorticklocs()[ticks.index(value)]


def has(axes, x, y, label=None):
    if not hasattr(axes, "marks"):
        axes.marks = [
            (a.get_label(), points(a)) for a in (*axes.lines, *axes.collections, *axes.patches)
        ]
    found = np.vstack([marks for name, marks in axes.marks if label in (None, name)])
    return np.isclose(found, [x, y], atol=1e-7).all(1).any()


def points(artist):
    if isinstance(artist, Rectangle):
        return [(artist.get_x(), artist.get_height())]
    if isinstance(artist, StepPatch):
        return np.column_stack([artist.get_data().edges[:-1], artist.get_data().values])
    if hasattr(artist, "get_xydata"):
        return artist.get_xydata()
    if type(artist).__name__ == "PathCollection":
        return np.asarray(artist.get_offsets())
    return np.vstack([np.empty((0, 2)), *(path.vertices for path in artist.get_paths())])


def lines(x, y, series, *split, band="y"):
    panel = (lambda row: "\n".join(row[column] for column in split)) if split else 0
    return [Marks(x, y, (x, y), panel, series, band)]


def dots(label):
    ours = Marks("ours", "method", (label, ""), "row", lambda _: "ours")
    ours = replace(ours, rows=lambda frame: frame.query("row != 'Average'"))
    return [ours, replace(ours, x="paper", series="the paper's")]


def leads(label):
    return [Marks("value", cell_name, (label, ""), band="x")]


def pushes(value, label):
    def title(row):
        return row["test statements"].replace(", ", ",\n")

    def random(wanted):
        return lambda frame: frame[frame["direction"].str.startswith("Random") == wanted]

    return [
        Marks(value, "direction", (label, ""), title, band="x", rows=random(False)),
        Marks(value, "Ten random ones", (label, ""), title, rows=random(True)),
    ]


def only(method):
    return lambda frame: frame[frame["method"] == method]


def truth(column):
    return lambda row: ("false", "true")[int(row[column])]


def true_half(column):
    return lambda row: f"{('negative', 'positive')[row[column]]} is true"


def by_pair(frame):
    halves = frame["projection"].to_numpy().reshape(-1, 2)
    label = frame["question's label"].to_numpy()[::2]
    return pd.DataFrame(halves, columns=["negative", "positive"]).assign(label=label)


def by_count(row):
    return [0, 4, 8, 16, 32, 64, 128].index(row["observations"])


class Maps:
    """Each map's colours span its own measure, and its top band holds the highest point."""

    def check(self, frame, figure):
        for axes, column in zip(figure.axes, ("judged", "alea", "episteme"), strict=False):
            filled, top = axes.collections[0], frame.loc[frame[column].idxmax()]
            assert axes.get_title().startswith(column)
            assert (filled.zmin, filled.zmax) == (frame[column].min(), frame[column].max())
            corners = [path.vertices for path in filled.get_paths() if len(path.vertices)][-1]
            assert np.abs(corners - [top["x"], top["y"]]).max(1).min() < 0.21  # One grid step.


class Gallery:
    def check(self, frame, figure):
        stored = EMBEDDINGS.read(recorded.FOLDER / recorded.SCENES)[1]["gallery"]
        drawn, size = figure.axes[0].images[0].get_array(), stored.shape[1]
        np.testing.assert_array_equal(drawn[:size, size : 2 * size], stored[1])
        assert len(frame) == len(stored)


SPECTRA = lines("rank", "share of the lowest eigenvalue", "dataset", "model", band="")
FIGURES = {
    "contrast_pairs": {
        "normalisation-outputs": [
            Marks(
                "negative", "positive", ("negative", "positive"), "normalised", true_half("label")
            )
        ],
    },
    "hyperplane": {
        "figure-1": [
            Marks("first component", "projection", ("component", "projection"), k, truth(column))
            for k, column in enumerate(["statement is true", "question's label"])
        ],
        "hyperplane-gains": leads("displacement rule's gain"),
        "pairs-and-rules": [
            Marks(
                "negative", "positive", ("negative", "positive"), 0, true_half("label"), "", by_pair
            )
        ],
    },
    "mechanism": {
        "mechanism": [
            Marks(stretched, "cosine", ("λ", "cosine"), "link", lambda r: f"c = {r['length']:g}")
        ],
    },
    "answer_word": {
        "answer-cure": [
            Marks(
                "accuracy",
                "method",
                ("accuracy", ""),
                lambda r: f"{r['model']}\n{r['dataset']}",
                "normalised",
                "x",
            )
        ],
    },
    "miscalibration": {
        "figure-2": [Marks("from", "share", ("output", "share"), "states")],
        "reliability": [Marks("stated", "observed", ("given", "true"), "states", band="y")],
        "rescaled": [
            Marks("factor", "confidence", ("factor", ""), series="mean confidence"),
            Marks("factor", "accuracy", ("factor", ""), series=lambda _: "accuracy"),
        ],
    },
    "templates": {
        "template-counts": lines("templates", "value", "part", "measure"),
        "figure-2-ten": [Marks("from", "share", ("output", "share"), "states")],
        "template-methods": lines("templates", "test accuracy", "method", "part"),
    },
    "md_loss": {
        "saturation": [
            Marks(half, lambda row, h=half: 1 / (1 + np.exp(-row[h])), ("logit", "output"))
            for half in ("negative", "positive")
        ],
        "md-frontier": [
            Marks(
                "sigma_m",
                "sigma_d",
                ("σ_m", "σ_d"),
                series=label,
                rows=only(method),
            )
            for method, label in {
                "MD": "exact MD, along λ",
                "CCS": "CCS",
                "Random": "random",
            }.items()
        ],
        "along-lambda": [
            Marks(stretched, column, ("λ", column), k, "exact MD", rows=only("MD"))
            for k, column in enumerate(["cosine", "accuracy"])
        ],
    },
    "comparison": {
        "cosines": dots("cosine"),
        "accuracies": dots("accuracy"),
        "lambdas": [Marks(stretched, cell_name, ("λ", ""), series="method")],
        "leads": leads("MD-Acc's test accuracy minus CCS's"),
        "ccs-seeds": [
            Marks(column, cell_name, ("accuracy", ""), series=label)
            for column, label in [
                ("lowest", "range of 20 seeds"),
                ("highest", "range of 20 seeds"),
                ("median", "their median"),
                ("best of ten", "best of ten by loss"),
            ]
        ],
    },
    "tables": {
        "cells": [
            Squares("method", cell_name, "accuracy", "Ours"),
            Squares("method", cell_name, "paper", "The paper's"),
        ],
        "cell-cosines": [
            Squares("method", cell_name, "ours", "Ours"),
            Squares("method", cell_name, "paper", "The paper's"),
        ],
    },
    "differences": {
        "convergence": [
            Marks(stretched, "cosine of Adam to exact", ("λ", "cosine")),
            *(
                Marks(stretched, f"{s} accuracy", ("λ", "accuracy"), 1, s)
                for s in ("exact", "Adam")
            ),
        ],
    },
    "beta_gp": {
        "gpp-priors": [
            Marks("from", column, ("g", "probability"), lambda row: f"ε = {row['eps']:g}", label)
            for column, label in {"GPP": "GPP's prior", "Beta": "Beta(ε, ε)"}.items()
        ],
        "gpp-strength": [
            Marks("strength", "GPP", ("strength", "mean"), series=lambda _: "GPP"),
            Marks("strength", "Beta", ("strength", "mean"), series="Beta(ε + s, ε)"),
        ],
        "gpp-figure-1": [
            Marks(
                by_count,
                column,
                ("observations", ""),
                title,
                lambda r: f"{r['share']:.0%} positive",
            )
            for column, title in [
                ("judged", "judged probability"),
                ("alea", "alea (fuzziness)"),
                ("episteme", "episteme (sureness)"),
            ]
        ],
        "gpp-plane": [Maps()],
    },
    "representations": {
        "gallery": [Gallery()],
        "gpp-figure-2": lines("observations", "AUROC", "network", "task"),
        "gpp-baselines": lines("observations", "AUROC", "method", "task", "network"),
        "gpp-episteme": lines("observations", "episteme", "network", "task"),
    },
    "uncertainty": {
        "fuzzy-judged": lines("true probability", "judged probability", "method", "images"),
        "fuzzy-correlation": lines("observations", "correlation", "method", "images"),
        "fuzzy-episteme": [
            Marks(
                "judged",
                "episteme",
                ("judged", "episteme"),
                "method",
                lambda r: f"{r['observations']} observations",
            )
        ],
        "unfamiliar": lines("observations", "AUROC", "method", "images", "unfamiliar"),
    },
    "learning_the_prior": {
        "prior-log-loss": lines("observations", "log loss", "prior", "images", "concept"),
        "prior-calibration": lines(
            "observations", "calibration error", "prior", "images", "concept"
        ),
    },
    "two_papers": {
        "brier": lines("labels", "Brier score", "method", "model"),
        "abstention": lines("share of pairs answered", "accuracy", "abstaining by"),
        "elsewhere": leads("AUROC"),
    },
    "no_labels": {"auto-leads": leads("auto minus MD-Acc's")},
    "transfer": {
        "transfer-direction": [Squares("to", "from", "accuracy", "model")],
        "few-labels": lines("labels", "test accuracy", "use"),
    },
    "agreement": {
        "agreement": [
            Squares("first", "second", column, lambda _, c=column: c)
            for column in ("cosine", "agreement")
        ],
    },
    "negation": {
        "negation-transfer": [Squares("tested on", "trained on", "AUROC", "form")],
        "negation-plane": [Marks("general", "polar", ("general", "polar"), "form", truth("true"))],
        "negation-methods": [
            Marks(
                "AUROC",
                lambda r: r["row"] + (0.15 if r["form"] == "negations" else -0.15),
                ("AUROC", ""),
                "topic",
                "form",
                "x",
                lambda frame: frame.assign(row=pd.factorize(frame["method"])[0]),
            )
        ],
    },
    "intervention": {
        "steering-strengths": lines("strength, in class gaps", "accuracy", "direction"),
        "steering-controls": pushes("accuracy", "accuracy"),
        "steering-meaning": pushes("shift", "logits")[:1],
        "steering-ablation": pushes("share lost", "separation"),
    },
    "distractors": {
        "distractors": [
            Marks(
                "accuracy",
                lambda r: (
                    ["CCS", "MD-CCS", "MD, auto", "MA", "SMR", "PCA"].index(r["method"])
                    + (0.12 if r["target"] == "word" else -0.12)
                ),
                ("accuracy", ""),
                lambda r: f"{r['states']}\n{r['condition'].split(', ')[-1]}",
                lambda r: f"the {r['target']}",
                "x",
            )
        ],
        "distractor-spectra": SPECTRA,
    },
    "result": {
        "result": [Marks("value", "reader", ("accuracy", ""), "cell", band="x")],
        "result-transfer": [Squares("tested on", "trained on", "accuracy", "method")],
    },
    "layers": {"layers": lines("layer", "test accuracy", "method", "part")},
    "checks": {
        "spectra": SPECTRA,
        "flatness": [Marks("flatness", "accuracy", ("eigenvalue", "accuracy"), series="model")],
    },
}


@pytest.mark.parametrize("name", [chapter.name for chapter in chapters.all_chapters()])
def test_every_published_figure_is_listed(name):
    carried = numbers.outputs_with_numbers(
        nbformat.read(chapters.SOURCES / f"notebooks/{name}.ipynb", 4)
    )
    published = {data[numbers.MIME]["name"] for data in carried if "image/png" in data}
    assert published == set(FIGURES.get(name, ()))


@pytest.mark.parametrize(("name", "figure"), [(n, f) for n in FIGURES for f in FIGURES[n]])
def test_a_figure_draws_its_own_numbers(chapter, name, figure):
    for expected in FIGURES[name][figure]:
        expected.check(*chapter(name).shown[figure])


@pytest.mark.parametrize(
    "wrong", [{"x": "observed", "y": "stated"}, {"panel": 1}, {"labels": ("true", "given")}]
)
def test_swapped_axes_panels_or_labels_would_fail(chapter, wrong):
    (right,) = FIGURES["miscalibration"]["reliability"]
    with pytest.raises(AssertionError):
        replace(right, **wrong).check(*chapter("miscalibration").shown["reliability"])
