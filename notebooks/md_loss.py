# %% [markdown]
# # The Midpoint-Displacement loss
#
# If CCS answers by displacements alone, why does it not simply find the direction in which they are
# largest? The paper blames the sigmoid, and turns that idea into a loss with no sigmoid at all.
# That loss has an exact solution, which the paper does not use.

# %% tags=["parameters"]
model: str = "google/flan-t5-base"  # a hub name or a local folder
data: str = "boolq"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit

import probebook as pb
from probebook.book import style
from probebook.book.display import say, show
from probebook.book.needs import Needs
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.probes import losses
from probebook.probes.inputs import check_choice
from probebook.probes.protocol import train_ccs
from probebook.probes.training import Trainer

needs = Needs([model], [data], layer, extraction, normalise)

# %% [markdown]
# ## The sigmoid saturates
#
# Describe a pair by its **displacement** $u = \phi^+ - \phi^-$ and by $v = \phi^+ + \phi^-$, which
# is twice its **midpoint**. CCS wants the two outputs far apart. A large displacement along
# $\theta$ is not enough for that: the midpoint must also lie where the sigmoid is steep.


# %% tags=["hide-input"]
@style.styled()
def saturation(pairs: pd.DataFrame) -> Figure:
    """`pairs` has two rows, of the logits `negative` and `positive`."""
    figure, (panel,) = style.panels(height=3.1)
    logits = np.linspace(-4, 7, 200)
    panel.plot(logits, expit(logits), color=style.INK, linewidth=1.2)
    for ends, colour in zip(
        pairs[["negative", "positive"]].to_numpy(), (style.BLUE, style.ORANGE), strict=True
    ):
        outputs = expit(ends)
        label = f"midpoint {ends.mean():g}: outputs differ by {outputs[1] - outputs[0]:.2f}"
        panel.plot(ends, outputs, "o", color=colour, markersize=8, label=label, zorder=3)
        panel.vlines(ends, 0, outputs, colour, ":", linewidth=1)
        panel.hlines(outputs, -4, ends, colour, ":", linewidth=1)
        panel.plot(
            ends,
            [0, 0],
            [-4, -4],
            outputs,
            color=colour,
            linewidth=7,
            solid_capstyle="butt",
            clip_on=False,
        )
    panel.set(xlim=(-4, 7), ylim=(0, 1.05), xlabel="logit θᵀφ + b", ylabel="output p")
    style.legend(figure, 1)
    return figure


two_pairs = pd.DataFrame({"negative": [-1.5, 2.5], "positive": [1.5, 5.5]})
show(
    "saturation",
    two_pairs,
    saturation(two_pairs),
    caption="Two invented pairs with the same displacement. The sigmoid flattens the one whose "
    "midpoint is far from zero.",
    alt="A sigmoid curve with two pairs of points, each three logits apart. The pair around zero "
    "has very different outputs, and the pair around four has nearly equal ones.",
)

# %% [markdown]
# So CCS should favour directions with large displacements and small midpoints. For a unit vector
# $\theta$, let $\sigma_d^2$ be the mean of $(\theta^\top u)^2$ and $\sigma_m^2$ the mean of
# $(\theta^\top v)^2$. The paper's equation 6 trades one against the other:
#
# $$
# L_\text{MD} = (\lambda - 1)\,\sigma_d^2 + \lambda\,\sigma_m^2
# $$
#
# ## An exact solution
#
# The authors minimise this by gradient descent. But stack the $n$ displacements as the rows of $U$,
# and the sums as the rows of $V$. Then the loss is a quadratic form:
#
# $$
# L_\text{MD} = \theta^\top \frac{(\lambda - 1)\,U^\top U + \lambda\,V^\top V}{n}\,\theta
# $$
#
# Among unit vectors, its minimum is the eigenvector with the lowest eigenvalue. At $\lambda = 0$
# that is the first principal component of the displacements. Solving such a problem exactly is not
# our idea: at $\lambda = \frac12$ it is the contrastive eigenproblem of Schouten and Bloem (2025), and
# EleutherAI's earlier VINC (`pb.VINC`) with one template. The whole method fits in a few lines,
# which we can check against the library:

# %%
cell = needs.cell()
X, lam = cell.X_train, 0.5

phi = (X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1)
phi = phi.reshape(-1, 2, X.shape[-1])
U, V = phi[:, 1] - phi[:, 0], phi[:, 1] + phi[:, 0]
theta = np.linalg.eigh((lam - 1) * U.T @ U + lam * V.T @ V).eigenvectors[:, 0]

print(f"cosine: {abs(theta @ pb.MD(lam).fit(X).direction_):.6f}")

# %% [markdown]
# ## Where CCS sits in the trade
#
# As $\lambda$ goes from 0 to 1, the exact solution traces the edge of what is possible: no
# direction has both larger displacements and smaller midpoints. If the paper's idea is right, CCS
# probes should lie near that edge, and random directions far from it.

# %% tags=["hide-input"]
# Evenly spaced in log(1 − λ), since nearly everything happens close to 1.
LAMBDAS = (1 - np.logspace(0, -3, 25)).round(4)


def along_lambda(cell: Cell, lambda_scale: str, epochs: int, seed: int) -> pd.DataFrame:
    """A row for exact MD at each λ, then one for each of the twenty CCS probes and ten random."""
    check_choice("lambda_scale", lambda_scale, ("authors", "text"))
    lams = losses.text_lambda(LAMBDAS) if lambda_scale == "authors" else LAMBDAS
    trainer = Trainer(cell.X_train, epochs=epochs, random_state=seed)
    _, references = train_ccs(trainer)
    directions = {
        "MD": trainer.md_exact(lams).directions,
        "CCS": references,
        "Random": trainer.random(10).directions,
    }
    frames = []
    for method, found in directions.items():
        frame = scoring.describe(cell, found, references)
        if method == "CCS":  # Leave out each probe's cosine of 1 with itself.
            frame["cosine"] = (frame["cosine"] * len(found) - 1) / (len(found) - 1)
        frame.insert(0, "lambda", LAMBDAS if method == "MD" else np.nan)
        frame.insert(0, "method", method)
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


# %%
probes = along_lambda(cell, lambda_scale, epochs, seed)


# %% tags=["hide-input"]
@style.styled()
def frontier(probes: pd.DataFrame) -> Figure:
    figure, (panel,) = style.panels(height=3.8)
    md, ccs, random = (probes[probes["method"] == name] for name in ("MD", "CCS", "Random"))
    panel.plot(md["sigma_m"], md["sigma_d"], ".-", color=style.BLUE, label="exact MD, along λ")
    for _, row in md[md["lambda"].isin([0, 0.9, 0.99, 0.999])].iterrows():
        panel.annotate(
            f"λ = {row['lambda']:g}", (row["sigma_m"], row["sigma_d"]), (-4, 7),
            textcoords="offset points", ha="right", color=style.BLUE,
        )  # fmt: skip
    panel.scatter(
        ccs["sigma_m"], ccs["sigma_d"], 30, style.ORANGE, marker="^", label="CCS", zorder=3
    )
    panel.scatter(random["sigma_m"], random["sigma_d"], 24, style.GREY, marker="x", label="random")
    panel.set(xscale="log", yscale="log", ylabel="σ_d, the size of the displacements")
    panel.margins(0.2, 0.12)
    ticks = [digit * 10.0**power for power in range(-6, 4) for digit in (1, 3)]
    (left, right), (bottom, top) = panel.get_xlim(), panel.get_ylim()
    style.log_axis(
        panel, [t for t in ticks if left <= t <= right], "σ_m, the size of the midpoints"
    )
    panel.set_yticks(shown := [t for t in ticks if bottom <= t <= top], [f"{t:g}" for t in shown])
    style.legend(figure)
    return figure


scale = "the authors' scale" if lambda_scale == "authors" else "the scale of equation 6"
show(
    "md-frontier",
    probes[["method", "lambda", "sigma_m", "sigma_d"]],
    frontier(probes),
    caption="No direction lies above the MD curve. Twenty CCS probes and ten random directions, on "
    f"the training pairs of {cell.title}; λ is on {scale}.",
    alt="The size of the displacements against the size of the midpoints, on logarithmic axes: a "
    "curve for MD along lambda, and points for CCS probes and random directions.",
)

# %% [markdown]
# The authors' code measures the midpoint $v/2$ where the text has $v$. So a $\lambda$ on **the
# authors' scale**, as printed in their tables, is $\lambda / (4 - 3\lambda)$ in equation 6.
#
# ## Likeness and accuracy along λ
#
# Sharing two spreads with CCS is not yet sharing its direction. The test of that is the cosine.


# %% tags=["hide-input"]
@style.styled()
def likeness_and_accuracy(probes: pd.DataFrame) -> Figure:
    labels = {"cosine": "mean cosine to CCS", "accuracy": "test accuracy"}
    columns = [column for column in labels if column in probes]
    figure, axes = style.panels(len(columns), height=3.3)
    md, ccs, random = (probes[probes["method"] == name] for name in ("MD", "CCS", "Random"))
    for panel, column in zip(axes, columns, strict=True):
        panel.plot(
            style.lambda_position(md["lambda"]),
            md[column],
            ".-",
            color=style.BLUE,
            label="exact MD",
        )
        panel.axhline(ccs[column].mean(), color=style.ORANGE, linestyle="--", label="CCS")
        panel.axhline(random[column].mean(), color=style.GREY, linestyle=":", label="random")
        panel.set_ylabel(labels[column])
        style.lambda_axis(panel)
    axes[0].set_ylim(0, 1.02)
    style.legend(figure)
    return figure


show(
    "along-lambda",
    probes.drop(columns=["sigma_m", "sigma_d"]),
    likeness_and_accuracy(probes),
    caption=f"λ decides how like CCS the MD direction is: {cell.title}, with λ on {scale}. Cosines "
    "are to twenty CCS probes, and the dashed line is their own mean.",
    alt="The cosine between MD and CCS, and MD's test accuracy where there are labels, against "
    "lambda. Horizontal lines mark CCS and random directions.",
)

# %% tags=["summary", "hide-input"]
md, ccs = (probes[probes["method"] == method] for method in ("MD", "CCS"))
closest = md.loc[md["cosine"].idxmax()]
say(
    f"On {cell.title}, MD's cosine to CCS is {md['cosine'].iloc[0]:.2f} at λ = 0 and peaks at "
    f"{closest['cosine']:.2f}, at λ = {closest['lambda']:.2f} on {scale}. CCS probes from different "
    f"seeds have a cosine of {ccs['cosine'].mean():.2f} with one another."
)

# %% [markdown]
# ## Limits
#
# This is one model on one data set, and the accuracy curve looks at test pairs, so it must not be
# used to choose $\lambda$. [The next chapter](comparison.ipynb) chooses $\lambda$ on training pairs.
# [Another](mechanism.ipynb) tests whether the sigmoid is really the cause.
# Gradient descent need not reach the exact solution:
# [a later chapter](differences.ipynb) measures by how much it misses.
#
# **Try it.** Change `lam` to 0 in the code above, and compare `theta` with
# `pb.DisplacementPCA().fit(X).direction_`.
