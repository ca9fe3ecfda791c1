"""The published book's main finding, in words and a picture, from the comparison's numbers."""

import base64

import pandas as pd
from matplotlib.figure import Figure

from probebook.book import style

_NAMES = {"CCS": "CCS", "MD-CCS": "MD", "Random": "random", "Supervised": "with labels"}


def averages(table: pd.DataFrame) -> pd.DataFrame:
    """Of Table 1 or 2, the mean over models of the four methods that the landing page names."""
    return table[table["row"] == "Average"].set_index("method").loc[list(_NAMES)]


def words(cosines: pd.DataFrame, accuracies: pd.DataFrame) -> str:
    """Markdown."""
    like, right = cosines["ours"], accuracies["ours"]
    return (
        "**MD can mimic CCS, but both stay far behind a probe that is given labels.** "
        f"CCS answers {right['CCS']:.0%} of the test questions rightly and MD "
        f"{right['MD-CCS']:.0%}. A probe trained on labels gets {right['Supervised']:.0%}, and "
        f"even a random one {right['Random']:.0%}. MD's weights have a cosine of "
        f"{like['MD-CCS']:.2f} with CCS's, where 1 means the same direction and two runs of CCS "
        f"have {like['CCS']:.2f}."
    )


@style.styled()
def picture(cosines: pd.DataFrame, accuracies: pd.DataFrame) -> Figure:
    figure, panels = style.panels(2, height=2.2, sharey=True)
    figure.set_figwidth(4.8)  # So that its text is legible on a phone.
    sides = [
        (accuracies, "accuracy", (0.5, 0.75, 1)),
        (cosines, "likeness to CCS (cosine)", (0, 0.5, 1)),
    ]
    for panel, (frame, label, ticks) in zip(panels, sides, strict=True):
        y = range(len(frame))
        panel.plot(frame["paper"], y, "s", color=style.GREY, fillstyle="none", label="the paper")
        panel.plot(frame["ours"], y, "o", color=style.BLUE, label="this book")
        margin = (ticks[-1] - ticks[0]) / 20
        panel.set(xlabel=label, xlim=(ticks[0] - margin, ticks[-1] + margin))
        panel.set_xticks(ticks, [f"{t:.0%}" if frame is accuracies else f"{t:g}" for t in ticks])
        style.rows_axis(panel, list(_NAMES.values()))
    style.legend(figure)
    return figure


def section(cosines: pd.DataFrame, accuracies: pd.DataFrame) -> str:
    means = averages(cosines), averages(accuracies)
    alt = "Dots for four probes: their accuracy and their cosine to CCS, ours beside the paper's."
    encoded = base64.b64encode(style.png(picture(*means))).decode()
    shown = f'<img src="data:image/png;base64,{encoded}" alt="{alt}" width="480">'
    caption = (
        '<p class="legend">Means over the models and data sets of <a '
        'href="notebooks/comparison.html">the main comparison</a>. MD is tuned here to resemble '
        "CCS. As in the paper, a probe may be reversed if that scores better, so a random one "
        "exceeds 50%.</p>"
    )
    return f'{words(*means)}\n\n<div style="text-align: center">{shown}</div>{caption}'
