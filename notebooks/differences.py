# %% [markdown]
# # Where the paper and its code differ
#
# {cite:t}`fry2023` published their code, which made this book possible. In ten places the text
# and that code (`CCSPaper.ipynb` in `ash-ai-safety-hub/g3-nandi`, at commit `ebf7430`) say
# different things, or the text leaves something open. The printed results may have come from
# another version of the code, so these are differences and not necessarily errors in the results.
# For each, we say what this book does, and measure the effect where our data can show it.
# This page is for replicators, and uses the symbols of [the MD loss](md_loss.ipynb). Others can skip it.

# %% tags=["parameters"]
model: str = "cross-encoder/nli-deberta-v3-small"  # a hub name or a local folder
data: str = "amazon_polarity"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import betainc
from sklearn.linear_model import LogisticRegression
from torch import Tensor

import probebook as pb
from probebook.book import plots
from probebook.book.display import require, say, show, table
from probebook.book.needs import Needs
from probebook.evaluation import paper, scoring
from probebook.evaluation.cells import Cell
from probebook.probes import losses
from probebook.probes.inputs import Floats, Labels
from probebook.probes.metrics import share_correct, sign_free
from probebook.probes.normalisation import Normalisation
from probebook.probes.protocol import Protocol, train_ccs, train_methods
from probebook.probes.search import ACCURACY_INTERVAL, RESTARTS, grid_search
from probebook.probes.training import Trainer
from probebook.store.cache import cached_map
from probebook.store.tensorfile import Tensors

needs = Needs([model], [data], layer, extraction, normalise)

# %% tags=["hide-input"]
# A typical λ of MD-CCS in the paper's Tables 11–14.
PRINTED_LAMBDA = 0.98
CONVERGENCE_LAMBDAS = (0.0, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999)


def warm_search(trainer: Trainer, u: Floats, y: Labels) -> tuple[float, Floats]:
    """MA's search with one probe that goes on training from each grid point to the next."""
    probe = trainer.random(1)

    def accuracy(lam: float) -> float:
        nonlocal probe
        probe = trainer.minimise(lambda separation: losses.ma(separation, lam), probe)
        return sign_free(share_correct(probe.directions, u, y).mean())

    lam = grid_search(
        lambda grid: np.array([accuracy(float(lam)) for lam in grid]), ACCURACY_INTERVAL
    )
    return lam, trainer.ma([lam] * RESTARTS).best().directions


def logistic_direction(u: Floats, y: Labels) -> Floats:
    """Every pair is also given reversed, so both classes are there whatever the labels."""
    rows, labels = np.concatenate(u[y >= 0]), y[y >= 0].repeat(u.shape[1])
    logistic = LogisticRegression(fit_intercept=False, C=0.5, tol=1e-8, max_iter=5000)
    logistic.fit(np.concatenate([rows, -rows]), np.concatenate([labels, 1 - labels]))
    return logistic.coef_ / np.linalg.norm(logistic.coef_)


def train_variants(pairs: Floats, y: Labels, all_pairs: Floats, protocol: Protocol) -> Tensors:
    """Directions by name, each trained in one of the two ways."""
    trainer = protocol.trainer(pairs)
    ccs, references = train_ccs(trainer)

    def best(loss: Callable[[Tensor], Tensor]) -> Floats:
        return trainer.minimise(loss, trainer.random(RESTARTS)).best().directions

    def md(lam: float) -> Floats:
        return trainer.md_exact([lam]).directions

    lams = [losses.text_lambda(lam) for lam in CONVERGENCE_LAMBDAS]
    adam = trainer.md_gradient(np.repeat(lams, RESTARTS).tolist())
    leaky = protocol.trainer(pairs, Normalisation.of(all_pairs))
    u = trainer.normalisation.displacements(pairs)
    warm_lambda, warm = warm_search(trainer, u, y)
    return {
        "references": references,
        "MA as printed": best(lambda s: -losses.ma(s, 0.0)),
        "MA as coded": best(lambda s: losses.ma(s, 0.0)),
        f"equation 6 at {PRINTED_LAMBDA}": md(PRINTED_LAMBDA),
        f"the code at {PRINTED_LAMBDA}": md(losses.text_lambda(PRINTED_LAMBDA)),
        "SMR as printed": best(lambda s: losses.smr(s, 0.0, "root-mean-square")),
        "SMR as coded": best(lambda s: losses.smr(s, 0.0, "square-mean-root")),
        "PCA": md(0.0),
        "least variance": best(lambda s: (s**2).mean(-1)),
        "normalised by training pairs": np.concatenate([ccs.directions, md(0.0)]),
        "normalised by all pairs": np.concatenate(
            [train_ccs(leaky)[0].directions, leaky.md_exact([0.0]).directions]
        ),
        "MA, one probe trained on": warm,
        "MA, one probe trained on lambda": np.array(warm_lambda),
        "logistic regression on u": logistic_direction(u, y),
        "exact": trainer.md_exact(lams).directions,
        "Adam": np.concatenate(
            [adam[k : k + RESTARTS].best().directions for k in range(0, len(adam.loss), RESTARTS)]
        ),
    }


def variants(cell: Cell, found: Tensors, *names: str, like: str = "references") -> pd.DataFrame:
    """Each variant's displacement, test accuracy and cosine to the direction called `like`."""
    directions = np.concatenate([found[name] for name in names])
    frame = scoring.describe_directions(cell, directions, found[like]).drop(columns="sigma_m")
    frame.insert(0, "variant", list(names))
    cosine = f"cosine to {'CCS' if like == 'references' else like}"
    return frame.rename(columns={"sigma_d": "displacement", "cosine": cosine})


cell = needs.cell()
require(cell.labelled, "it needs labels, and the data has none")
protocol = Protocol(epochs, seed, lambda_scale, smr_mean, md_solver)
(methods,) = cached_map(train_methods, [(cell.X_train, cell.y_train, protocol)])
(found,) = cached_map(
    train_variants, [(cell.X_train, cell.y_train, cell.X.astype(np.float64), protocol)]
)
found["MA, fresh seeds"], found["MA, fresh seeds lambda"] = methods["MA"], methods["MA lambda"]
found["squared error on both halves"] = methods["Supervised"]

# %% tags=["hide-input"]
say(
    f"The measurements below are for {cell.title}. Accuracy is max(a, 1 − a), for a test accuracy a. "
    "Displacement is the root mean square of the training pairs' displacements along the direction."
)

# %% [markdown]
# ## The losses
#
# ### 1. The sign of the mean in MA and SMR
#
# Let $\mu$ and $\sigma$ be the mean and the standard deviation of $\lvert\theta^\top u\rvert$. For
# [these two losses](comparison.ipynb), Appendix B prints $(1 - \lambda)\mu + \lambda\sigma$, and
# minimising that *shrinks* the displacements. The code minimises $\lambda\sigma - (1 - \lambda)\mu$. We follow the code.

# %% tags=["hide-input"]
table("difference-sign", variants(cell, found, "MA as printed", "MA as coded"), "MA at λ = 0.")

# %% [markdown]
# ### 2. The scale of λ in MD
#
# Equation 5 takes $\sigma_m^2$ from $v = \phi^+ + \phi^-$. The code takes it from the midpoint
# $v/2$, which makes it four times smaller. The solutions are the same, under other names:
#
# $$
# \lambda_\text{text} = \frac{\lambda_\text{code}}{4 - 3\lambda_\text{code}}
# $$
#
# `pb.MD(lam)` is equation 6. The searches and tables use the authors' scale, so that they compare
# with the printed ones.

# %% tags=["hide-input"]
lam = PRINTED_LAMBDA
table(
    "difference-scale",
    variants(cell, found, f"the code at {lam}", f"equation 6 at {lam}"),
    "A typical λ from the paper's tables, converted and taken at face value.",
)

# %% [markdown]
# ### 3. The mean in SMR
#
# The text defines $\mu_\text{SMR}$ as the root of the mean square of $\theta^\top u$. The code
# squares the mean root of its size, as the name says. By the text, SMR at $\lambda = 0$ would be
# PCA. In the paper's Table 7 it is not, which agrees with the code. `pb.SMR` offers both. Its
# default is the text's, and the tables use the code's.

# %% tags=["hide-input"]
table(
    "difference-smr",
    variants(cell, found, "SMR as printed", "SMR as coded", like="PCA"),
    "SMR at λ = 0, both with the code's sign.",
)

# %% [markdown]
# ### 4. PCA
#
# The text takes the first principal component of the displacements, which has the most variance.
# The code minimises that variance. The printed tables look unaffected, since their PCA matches MD
# at $\lambda = 0$. We take the first component.

# %% tags=["hide-input"]
table(
    "difference-pca",
    variants(cell, found, "PCA", "least variance"),
    "The directions of the most and the least variance.",
)

# %% [markdown]
# ## The experiments
#
# ### 5. Figure 1
#
# The caption describes training statements, coloured by their truth, against the first principal
# component. The code plots test statements and gives both halves of a pair their question's label,
# so half of the colours are not the statement's truth. Its horizontal axis is the direction of
# point 4, made orthogonal to $\theta$. We [draw the figure as described](hyperplane.ipynb), with
# the other colouring beside it.

# %% tags=["hide-input"]
ccs = cell.fit(pb.CCS(epochs=epochs, random_state=seed))
above, y = ccs.logits(cell.X[cell.labelled_train])[:, 0] > 0, cell.y[cell.labelled_train, None]
truth, label = (above == (y == [0, 1])).mean(), (above == y).mean()
say(
    f"Coloured by truth, {truth:.3f} of the training statements are on their colour's side of the "
    f"line. Coloured by the question's label, {label:.3f} are."
)

# %% [markdown]
# ### 6. Whose mean and deviation?
#
# The text normalises each side. The code takes the statistics from all the pairs, test pairs
# included, for each template. No label leaks that way, but a pair's answer then depends on the
# other test pairs. We use the training pairs only.


# %% tags=["hide-input"]
def normalisations(cell: Cell, found: Tensors) -> pd.DataFrame:
    rows = []
    for name, pairs in {"training pairs": cell.X_train, "all pairs": cell.X}.items():
        u = Normalisation.of(pairs.astype(np.float64)).displacements(cell.X_test)
        right = share_correct(found[f"normalised by {name}"], u, cell.y_test)
        rows.append((name, *sign_free(right.mean(1))))
    return pd.DataFrame(rows, columns=["statistics from", "CCS accuracy", "PCA accuracy"])


table(
    "difference-normalisation", normalisations(cell, found), "The same seeds, normalised both ways."
)

# %% [markdown]
# ### 7. Seeds in the grid search
#
# Appendix C trains three probes from random seeds at each $\lambda$. The code keeps one probe and
# trains it further from point to point, so later points have had more training. We use fresh seeds.

# %% tags=["hide-input"]
names = ["MA, fresh seeds", "MA, one probe trained on"]
searches = variants(cell, found, *names)
searches.insert(1, "lambda", [float(found[f"{name} lambda"]) for name in names])
same = searches["lambda"].nunique() == 1
table(
    "difference-search",
    searches,
    "MA's search run both ways. Each final probe is the best of ten fresh ones at the chosen λ."
    + " Here both searches choose the same λ, and so end in the same probe." * same,
)

# %% [markdown]
# ### 8. Templates
#
# The text does not mention prompt templates. The code uses every template that the PromptSource
# collection has for a data set, and counts accuracy over every example under every template. The
# library takes any number of templates, and its tables count in the same way.

# %% [markdown] tags=["published"]
# [Figure 2 with ten templates](templates.ipynb) shows what difference that makes.

# %% [markdown]
# ### 9. The supervised probe
#
# The text says that it has the structure of a CCS probe, and names no loss. The code uses squared
# error on both halves. So do we, with the label as the positive half's target.

# %% tags=["hide-input"]
table(
    "difference-supervised",
    variants(cell, found, "squared error on both halves", "logistic regression on u"),
    "The paper's supervised probe, beside the one that a reader might have assumed.",
)

# %% [markdown]
# ### 10. The chance of a cosine of 0.63
#
# Section 4 puts the chance that two random directions in 1,024 dimensions have a cosine of 0.63 or
# more at about $10^{-237}$. For a cosine $c$ in $d$ dimensions it is
# $\frac12 I_{1 - c^2}\!\left(\frac{d - 1}{2}, \frac12\right)$, where $I$ is the regularised
# incomplete beta function. The paper's point stands either way.


# %% tags=["hide-input"]
def log10_chance_of_cosine(cosine: float, dimensions: int) -> float:
    """For two uniform unit vectors, P(their cosine ≥ `cosine`) = ½·I(1 − cosine²; (d − 1)/2, ½)."""
    return float(np.log10(betainc((dimensions - 1) / 2, 0.5, 1 - cosine**2) / 2))


# %% tags=["hide-input"]
say(f"By that formula, the chance is 10 to the power −{-log10_chance_of_cosine(0.63, 1024):.0f}.")

# %% [markdown]
# ## Gradient descent at high λ
#
# Here the text and the code agree: MD is trained by gradient descent for a fixed number of epochs.
# But near $\lambda = 1$ the directions worth telling apart differ by tiny amounts of loss, while the
# midpoints make other directions very steep. We can hold the result of Adam, the authors' optimiser,
# against [the exact one](md_loss.ipynb).


# %% tags=["hide-input"]
def adam_against_exact(cell: Cell, found: Tensors) -> pd.DataFrame:
    columns = {
        "lambda": CONVERGENCE_LAMBDAS,
        "cosine of Adam to exact": np.abs((found["Adam"] * found["exact"]).sum(1)),
    }
    for solver in ("exact", "Adam"):
        columns[f"{solver} accuracy"] = sign_free(scoring.hits_on_test(cell, found[solver]).mean(1))
    return pd.DataFrame(columns)


@plots.styled()
def convergence_lines(frame: pd.DataFrame) -> Figure:
    figure, (left, right) = plots.panels(2, height=3.1)
    x = plots.lambda_position(frame["lambda"])
    left.plot(x, frame["cosine of Adam to exact"], "o-", color=plots.GREEN)
    left.set(ylabel="cosine of Adam to exact", ylim=(0, 1.05))
    right.plot(x, frame["exact accuracy"], "o-", color=plots.BLUE, label="exact")
    right.plot(
        x, frame["Adam accuracy"], "s--", color=plots.ORANGE, markerfacecolor="none", label="Adam"
    )
    right.set_ylabel("test accuracy")
    plots.lambda_axis(left)
    plots.lambda_axis(right)
    plots.legend(figure)
    return figure


convergence = adam_against_exact(cell, found)
show(
    "convergence",
    convergence,
    convergence_lines(convergence),
    caption=f"A cosine below 1 means that Adam has not reached the minimum. The best of ten runs of "
    f"{epochs:,} epochs on {cell.title}, with λ on the authors' scale.",
    alt="Against lambda: the cosine between the direction found by Adam and the exact one, and the "
    "test accuracy of each.",
)

# %% [markdown] tags=["published"]
# Adam finds the minimum up to $\lambda = 0.9$. At 0.98, a typical value for MD-CCS in the paper's
# tables, its direction has a cosine of under 0.2 with the exact one, and is less accurate. That is why
# our tables use the exact solution.

# %% [markdown]
# ## Limits
#
# One cell can show that a difference matters, but not that it never does. Two remarks concern the
# printed tables alone. Table 4 gives CCS an accuracy of 0.5924 on AG News, which is also its cosine
# in Table 8 and may be a slip; we show it as printed. And MD-Acc's mean lead over CCS in Tables 3
# to 6 rests on a few cells:

# %% tags=["hide-input"]
printed = paper.printed_by_cell("accuracy")
lead = printed["MD-Acc"] - printed["CCS"]
say(
    f"In the paper's {len(lead)} cells the lead is {lead.mean():.4f} in the mean and "
    f"{lead.median():.4f} in the median. Without the four largest it is "
    f"{lead.nsmallest(len(lead) - 4).mean():.4f} in the mean."
)
