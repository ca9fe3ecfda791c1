# %% [markdown]
# # Why does it work?
#
# {cite:t}`fry2023` give two explanations that they do not test. We test each by taking the supposed
# cause away.
#
# Their section 3.2 says that CCS avoids large midpoints *because the sigmoid saturates*, or
# flattens, whatever the length $c$ of its weights. So we swap the sigmoid for a straight line. A
# probe that still avoids midpoints will be more like [MD](md_loss.ipynb) at $\lambda = 0.9$, which
# avoids them, than at $\lambda = 0$, which ignores them. Their section 5 says that CCS succeeds
# because of the paired data, and not the loss. So we shuffle the pairs. Both results are means over
# [cells](../book/glossary.md).

# %% [markdown] tags=["published", "summary"]
# **CCS avoids large midpoints even with no sigmoid.** It does need the pairing, but we cannot say
# that this matters more than the choice of loss.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from probebook.book import plots
from probebook.book.display import require, show, table, verdicts
from probebook.book.needs import Needs
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import Comparison, train_lambda_rules
from probebook.probes import losses
from probebook.probes.inputs import Floats
from probebook.probes.metrics import cosines
from probebook.probes.protocol import (
    MD_AUTO,
    Protocol,
    methods_without_search,
    train_without_search,
)
from probebook.probes.search import AUTO
from probebook.store.cache import cached_map
from probebook.store.tensorfile import Tensors

needs = Needs(models, datasets, layer, extraction, normalise)

# %% [markdown]
# ## Take the saturation away
#
# Fix the length of the weights, $\lVert\theta\rVert = c$, and train only their direction. Do that
# twice: with the sigmoid, and with its tangent $p = \frac12 + \frac14\theta^\top\phi$, a straight line
# that never saturates. The states $\phi$ are centred, so we leave the bias out. Then ask which MD
# direction each probe resembles. The more it avoids midpoints, the higher the $\lambda$ that it
# matches.

# %% tags=["hide-input"]
LINKS = {"sigmoid": torch.sigmoid, "straight line": lambda logits: 0.5 + logits / 4}
LENGTHS, STARTS = (0.01, 0.1, 1.0, 10.0), 2
LAMBDAS = (0.0, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99)
VARIANTS = list(itertools.product(LINKS, LENGTHS))


def train_at_lengths(pairs: Floats, protocol: Protocol) -> Tensors:
    """The cosines `(variants, λ)` between CCS at each link and length, and MD at each λ."""
    trainer, best = protocol.trainer(pairs), []
    length = trainer.tensor(np.repeat(LENGTHS, STARTS))[:, None]
    for link in LINKS.values():  # Both links have the same starts.
        probes = trainer.reseeded(protocol.seed).minimise_on_halves(
            lambda *halves, link=link: losses.ccs(*(link(length * half) for half in halves)),
            len(length),
        )
        best += [probes[k : k + STARTS].best().directions[0] for k in range(0, len(length), STARTS)]
    path = trainer.md_exact([protocol.text_lambda(lam) for lam in LAMBDAS]).directions
    return {"cosines": cosines(np.array(best), path)}


@plots.styled()
def likeness_lines(frame: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(2, height=3.5, sharey=True)
    for panel, (link, lines) in zip(axes, frame.groupby("link", sort=False), strict=True):
        for (c, line), marker in zip(lines.groupby("length"), plots.MARKERS, strict=False):
            x = plots.lambda_position(line["lambda"])
            panel.plot(x, line["cosine"], marker=marker, markersize=4, label=f"c = {c:g}")
        plots.lambda_axis(panel)
        panel.set(title=link, xlim=(-0.1, 2.1), ylim=(0, 1.02))
    axes[0].set_ylabel("cosine to MD")
    plots.legend(figure)
    return figure


cells, protocol = needs.cells(), Protocol(epochs, seed, lambda_scale, smr_mean, md_solver)
require(all(cell.labelled for cell in cells), "it needs labels, and some of the data has none")
found = cached_map(train_at_lengths, [(cell.X_train, protocol) for cell in cells])
likeness = np.array([one["cosines"] for one in found])
means = pd.DataFrame(
    [
        (*variant, lam, cosine)
        for variant, row in zip(VARIANTS, likeness.mean(0), strict=True)
        for lam, cosine in zip(LAMBDAS, row, strict=True)
    ],
    columns=["link", "length", "lambda", "cosine"],
)
scale = "the authors' scale" if lambda_scale == "authors" else "the scale of equation 6"
show(
    "mechanism",
    means,
    likeness_lines(means),
    caption=f"A curve peaks at the λ that CCS of that length matches, on {scale}. Means over the cells, from the training pairs.",
    alt="Cosine to MD against lambda, with a line for each length of the probe, with and without the sigmoid.",
)

# %% [markdown] tags=["published"]
# Saturation is not needed. At $c = 0.1$ the two panels agree, and at $c = 1$ the straight line too
# matches a $\lambda$ above 0.9, if less closely. At $c = 10$ its outputs run far outside 0 to 1, and it
# resembles no MD direction. The trade weakens as the probe shortens: at $c = 0.01$ the best match is
# $\lambda = 0.5$, and $\lambda = 0$ is nearly as good.

# %% [markdown]
# There is another source for the trade in the loss itself. With the straight line, CCS's
# consistency term is exactly
#
# $$
# (1 - p^+ - p^-)^2 = \tfrac1{16}\left(\theta^\top(\phi^+ + \phi^-)\right)^2 ,
# $$
#
# whose mean is $c^2\sigma_m^2 / 16$. That is MD's penalty on midpoints, $\sigma_m^2$, and it grows as
# $c^2$. The confidence term's reward for large displacements starts out growing only as $c$. So the
# penalty weighs more as the probe grows.

# %% [markdown]
# ## Take the pairing away
#
# Shuffle the positive halves among the training pairs. Every statement is still there, and each
# side is normalised as before, but the two halves of a pair no longer belong together. We train
# three losses on the true pairs and on the shuffled ones, and score all of them on true test pairs.
# If the data matters more than the loss, shuffling should cost more than choosing the worst loss
# does. "MD, auto" sets its $\lambda$ [without labels](no_labels.ipynb).

# %% tags=["hide-input"]
LOSSES = ("CCS", MD_AUTO, "PCA")


def unpaired(pairs: Floats, seed: int) -> Floats:
    others = np.random.RandomState(seed).permutation(len(pairs))
    return np.stack([pairs[:, :, 0], pairs[others][:, :, 1]], axis=2)


def accuracies(cells: Sequence[Cell], found: Sequence[Tensors]) -> pd.DataFrame:
    return pd.DataFrame(
        {loss: scoring.resampled_sign_free_accuracy(cell, one[loss])[0] for loss in LOSSES}
        for cell, one in zip(cells, found, strict=True)
    )


comparison = Comparison(cells, protocol)
trained = [
    one.trained | {MD_AUTO: rule_results.trained[AUTO]}
    for one, rule_results in zip(comparison.results, train_lambda_rules(cells), strict=True)
]
calls = [
    (unpaired(cell.X_train, seed), cell.y_train, protocol, methods_without_search(*LOSSES))
    for cell in cells
]
paired, shuffled = (
    accuracies(cells, trained),
    accuracies(cells, cached_map(train_without_search, calls)),
)
table(
    "unpaired",
    pd.DataFrame({"true pairs": paired.mean(), "shuffled pairs": shuffled.mean()}).reset_index(
        names="loss"
    ),
    f"Mean test accuracy over the cells, as max(a, 1 − a). A random direction scores {comparison.accuracies('Random').mean():.3f}.",
)


# %% [markdown] tags=["published"]
# Shuffling costs about ten points, which leaves all three losses no better than a random direction.
# So the pairing is needed. But within a cell, the best and the worst loss are on average nearly
# seven points apart. Over cells, we cannot say that shuffling costs more than that.


# %% tags=["summary", "hide-input"]
def trade(likeness: Floats, link: str, length: float) -> Floats:
    """In each cell, how much more a probe resembles MD at λ = 0.9 than at λ = 0."""
    row = likeness[:, VARIANTS.index((link, length))]
    return row[:, LAMBDAS.index(0.9)] - row[:, 0]


doubt = comparison.why_no_verdict("CCS", "PCA")
with_sigmoid = ("The same with the sigmoid", trade(likeness, "sigmoid", 1.0).mean())
spread = paired.max(axis=1) - paired.min(axis=1)
claims = [
    Claim.over_cells(
        "CCS avoids large midpoints only because the sigmoid saturates",
        "no number, only an argument",
        "With a straight line at c = 1, the cosine to MD at λ = 0.9 minus that at λ = 0, in the mean over cells,",
        "below",
        0,
        cells,
        trade(likeness, "straight line", 1.0),
        control=with_sigmoid,
        why_no_verdict=doubt,
        headline=True,
        quantity="with no sigmoid, extra cosine to the MD that avoids midpoints",
        shown_in="mechanism",
    ),
    Claim.over_cells(
        "The paired data matters more than the loss",
        "no number, only a conclusion",
        "The accuracy lost by shuffling, less the gap between the best and the worst loss, in the mean over cells,",
        "above",
        0,
        cells,
        (paired - shuffled).mean(axis=1) - spread,
        control=("The accuracy between the best and the worst loss", spread.mean()),
        quantity="accuracy lost by shuffling, beyond that lost by the worst loss",
        shown_in="unpaired",
        why_no_verdict=doubt,
    ),
]
verdicts("mechanism", claims)

# %% [markdown]
# ## Limits
#
# These probes have a fixed length and no bias, and ordinary CCS has neither limit. Probes trained on
# shuffled pairs are scored on true ones, so they still gain from the pairing at test time.

# %% [markdown] tags=["published"]
# The two rules were written before this chapter first ran, but with the book's other results in
# view. We dropped a third, about short probes, which asked for more than the paper claims.

# %% [markdown]
# **Try it.** Add 100 to `LENGTHS`, and see which $\lambda$ a fully saturated probe matches.
