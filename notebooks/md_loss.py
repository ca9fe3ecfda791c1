# %% [markdown]
# # The Midpoint-Displacement loss
#
# CCS answers by a pair's **displacement** alone, the difference between its two states. So why does
# it not simply find the direction in which displacements are largest? {cite:t}`fry2023` argue that
# the sigmoid also makes it avoid directions in which a pair's **midpoint**, the mean of its two
# states, is far from zero. Their **Midpoint-Displacement** (MD) loss makes that trade with no
# sigmoid, and a weight $\lambda$ from 0 to 1 sets how much the midpoints count. We solve it
# exactly, which the paper does not, and compare its direction with CCS's by their cosine, which is
# 1 for the same direction.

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
from probebook.book import interactive, plots
from probebook.book.display import say, show
from probebook.book.needs import Needs
from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.probes import losses
from probebook.probes.inputs import Floats, check_choice
from probebook.probes.protocol import train_ccs
from probebook.probes.training import Trainer

needs = Needs([model], [data], layer, extraction, normalise)

# %% [markdown]
# ## The sigmoid saturates
#
# Describe a pair of normalised states by its displacement $u = \phi^+ - \phi^-$ and its sum
# $v = \phi^+ + \phi^-$, which is twice its midpoint. CCS wants the two outputs far apart. A large
# displacement along its weights $\theta$ is not enough for that: the midpoint must also lie where
# the sigmoid is steep.


# %% tags=["hide-input"]
@plots.styled()
def saturation(pairs: pd.DataFrame) -> Figure:
    """`pairs` has two rows, of the logits `negative` and `positive`."""
    figure, (panel,) = plots.panels(height=3.1)
    logits = np.linspace(-4, 7, 200)
    panel.plot(logits, expit(logits), color=plots.INK, linewidth=1.2)
    for ends, colour in zip(
        pairs[["negative", "positive"]].to_numpy(), (plots.BLUE, plots.ORANGE), strict=True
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
    plots.legend(figure, 1)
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
# $\theta$, let $\sigma_d^2$ be the mean of $(\theta^\top u)^2$ over the training pairs, and
# $\sigma_m^2$ the mean of $(\theta^\top v)^2$. The paper's equation 6 trades one against the other:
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
# that is the first principal component of the displacements (**PCA**). The whole method fits in a
# few lines, which we can check against the library:

# %%
cell = needs.cell()
X, lam = cell.X_train, 0.5

phi = (X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1)
phi = phi.reshape(-1, 2, X.shape[-1])
U, V = phi[:, 1] - phi[:, 0], phi[:, 1] + phi[:, 0]
theta = np.linalg.eigh((lam - 1) * U.T @ U + lam * V.T @ V).eigenvectors[:, 0]

print(f"cosine between the two directions: {abs(theta @ pb.MD(lam).fit(X).direction_):.6f}")

# %% [markdown]
# Solving such a problem exactly is not our idea. At $\lambda = \frac12$ it is the contrastive
# eigenproblem of {cite:t}`schouten2025`. With one template, it is also an earlier probe called VINC
# {cite:p}`vinc2023`.

# %% [markdown]
# ## Where CCS sits in the trade
#
# As $\lambda$ goes from 0 to 1, the exact solution traces the edge of what is possible: no
# direction has both larger displacements and smaller midpoints. If the paper's idea is right, CCS
# probes should lie near that edge, and random directions far from it.
#
# The authors' code measures the midpoint $v/2$ where their text has $v$. So a $\lambda$ on **the
# authors' scale**, as printed in their tables, is $\lambda / (4 - 3\lambda)$ in equation 6. Both
# scales run from 0 to 1, and each figure says which it uses.

# %% tags=["hide-input"]
# Evenly spaced in log(1 − λ), since nearly everything happens close to 1.
LAMBDAS = (1 - np.logspace(0, -3, 25)).round(4)


def shadows(directions: Floats, references: Floats, pca: Floats) -> Floats:
    """Coordinates `(k, 2)` in the plane of the references' average direction and PCA's."""
    along = np.linalg.svd(references, full_matrices=False).Vh[0]
    along *= np.sign(along @ pca) or 1
    across = pca - (pca @ along) * along
    plane = np.column_stack([along, across / (np.linalg.norm(across) or 1)])
    return np.where(directions @ along < 0, -1, 1)[:, None] * directions @ plane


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
        frame = scoring.describe_directions(cell, found, references)
        if method == "CCS":  # Leave out each probe's cosine of 1 with itself.
            frame["cosine"] = (frame["cosine"] * len(found) - 1) / (len(found) - 1)
        if method != "Random":
            frame[["along CCS", "towards PCA"]] = shadows(found, references, directions["MD"][0])
        frame.insert(0, "lambda", LAMBDAS if method == "MD" else np.nan)
        frame.insert(0, "method", method)
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


# %% tags=["hide-input"]
probes = along_lambda(cell, lambda_scale, epochs, seed)


# %% tags=["hide-input"]
@plots.styled()
def frontier(probes: pd.DataFrame) -> Figure:
    figure, (panel,) = plots.panels(height=3.8)
    md, ccs, random = (probes[probes["method"] == name] for name in ("MD", "CCS", "Random"))
    panel.plot(md["sigma_m"], md["sigma_d"], ".-", color=plots.BLUE, label="exact MD, along λ")
    for _, row in md[md["lambda"].isin([0, 0.9, 0.99, 0.999])].iterrows():
        panel.annotate(
            f"λ = {row['lambda']:g}", (row["sigma_m"], row["sigma_d"]), (-4, 7),
            textcoords="offset points", ha="right", color=plots.BLUE,
        )  # fmt: skip
    panel.scatter(
        ccs["sigma_m"], ccs["sigma_d"], 30, plots.ORANGE, marker="^", label="CCS", zorder=3
    )
    panel.scatter(random["sigma_m"], random["sigma_d"], 24, plots.GREY, marker="x", label="random")
    panel.set(xscale="log", yscale="log", ylabel="σ_d, the size of the displacements")
    panel.margins(0.2, 0.12)
    ticks = [digit * 10.0**power for power in range(-6, 4) for digit in (1, 3)]
    (left, right), (bottom, top) = panel.get_xlim(), panel.get_ylim()
    plots.log_axis(
        panel, [t for t in ticks if left <= t <= right], "σ_m, the size of the midpoints"
    )
    panel.set_yticks(shown := [t for t in ticks if bottom <= t <= top], [f"{t:g}" for t in shown])
    plots.legend(figure)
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

# %% [markdown] tags=["published"]
# The CCS probes lie a little below MD's edge, and far from the random directions.

# %% [markdown]
# ## Likeness and accuracy along λ
#
# Two directions can share $\sigma_d$ and $\sigma_m$ and still point apart. The test of that is the
# cosine. We also score each direction as the paper does, by $\max(a, 1 - a)$ for its test accuracy
# $a$, so that its sign does not matter.


# %% tags=["hide-input"]
@plots.styled()
def likeness_and_accuracy(probes: pd.DataFrame) -> Figure:
    labels = {"cosine": "mean cosine to CCS", "accuracy": "test accuracy"}
    columns = [column for column in labels if column in probes]
    figure, axes = plots.panels(len(columns), height=3.3)
    md, ccs, random = (probes[probes["method"] == name] for name in ("MD", "CCS", "Random"))
    for panel, column in zip(axes, columns, strict=True):
        panel.plot(
            plots.lambda_position(md["lambda"]),
            md[column],
            ".-",
            color=plots.BLUE,
            label="exact MD",
        )
        panel.axhline(ccs[column].mean(), color=plots.ORANGE, linestyle="--", label="CCS")
        panel.axhline(random[column].mean(), color=plots.GREY, linestyle=":", label="random")
        panel.set_ylabel(labels[column])
        plots.lambda_axis(panel)
    axes[0].set_ylim(0, 1.02)
    plots.legend(figure)
    return figure


def lambda_slider(probes: pd.DataFrame) -> dict:
    titles = {"cosine": "mean cosine to CCS", "accuracy": "test accuracy"}
    columns = [column for column in titles if column in probes]
    md, ccs, random = (probes[probes["method"] == name] for name in ("MD", "CCS", "Random"))
    x, ticks = plots.lambda_position(md["lambda"]), [0, 0.9, 0.99, 0.999]
    axis = {"title": "λ", "tickvals": plots.lambda_position(ticks).tolist(), "ticktext": ticks}
    figure = interactive.panels(
        {
            "x": {"title": "along CCS's average direction", "range": [0, 1.05], "constrain": "domain"},
            "y": {"title": "towards PCA", "scaleanchor": "x", "constrain": "domain"},
        },
        *({"title": titles[column], "x": axis | {"range": [-0.1, 3.1]}} for column in columns),
    )  # fmt: skip
    trace, plane = interactive.trace, ["along CCS", "towards PCA"]
    low = min(probes["towards PCA"].min(), 0) - 0.05
    angles = np.linspace(np.arcsin(max(low, -1)), np.pi / 2, 25)
    figure.update_layout(yaxis_range=[low, 1.05])
    figure.add_trace(trace(0, np.cos(angles), np.sin(angles), plots.PALE))
    figure.add_trace(trace(0, *md[plane].T.to_numpy(), plots.SKY, line_dash="dot"))
    figure.add_trace(trace(0, *ccs[plane].T.to_numpy(), plots.ORANGE, mode="markers"))
    for panel, column in enumerate(columns, 1):
        lines = [
            (x, md[column], plots.BLUE, "exact MD", "solid"),
            ([0, 3], [ccs[column].mean()] * 2, plots.ORANGE, "CCS", "dash"),
            ([0, 3], [random[column].mean()] * 2, plots.GREY, "random", "dot"),
        ]
        for *line, name, dash in lines:
            figure.add_trace(trace(panel, *line, name * (panel == 1), line_dash=dash))

    steps, dot = [], {"mode": "markers", "marker_size": 11}
    for place, row in zip(x, md.to_dict("records"), strict=True):
        arrow = {"symbol": "arrow", "angleref": "previous", "size": [0, 14]}
        ends = ([0, row[name]] for name in plane)
        moving = [trace(0, *ends, plots.BLUE, mode="lines+markers", marker=arrow, line_width=3)]
        moving += [trace(k, [place], [row[c]], plots.BLUE, **dot) for k, c in enumerate(columns, 1)]
        values = "\n".join(f"{c} {row[c]:.2f}, against CCS's {ccs[c].mean():.2f}" for c in columns)
        tick = f"{row['lambda']:g}"
        steps.append(interactive.Step(tick, f"λ = {tick}\n{values}", moving))
    guide = (
        "Slide λ. The arrow is MD's direction, and the dots are twenty CCS probes. We see them in the "
        "plane of PCA and CCS's average direction. An arrow short of the arc points partly out of it."
    )
    return interactive.slider(figure, "λ", steps, guide)


show(
    "along-lambda",
    probes.drop(columns=["sigma_m", "sigma_d"]),
    likeness_and_accuracy(probes),
    caption=f"λ decides how like CCS the MD direction is: {cell.title}, with λ on {scale}. Cosines "
    "are to twenty CCS probes from different seeds. Dashed lines are those probes' own means.",
    alt="The cosine between MD and CCS, and MD's test accuracy where there are labels, against "
    "lambda. Horizontal lines mark CCS and random directions.",
    slider=lambda_slider(probes),
)

# %% [markdown] tags=["published"]
# Near $\lambda = 0.98$, MD is almost as like the CCS probes as they are like one another. Accuracy
# tells a different story: it moves by only four points along the whole path, and is not at its best
# there.

# %% tags=["summary", "hide-input"]
md, ccs = (probes[probes["method"] == method] for method in ("MD", "CCS"))
say(
    f"On {cell.title}, MD's cosine to CCS is {md['cosine'].iloc[0]:.2f} at λ = 0, and "
    f"{md['cosine'].max():.2f} at the λ that suits it best. CCS probes from different random starts "
    f"have a cosine of {ccs['cosine'].mean():.2f} with one another."
)

# %% [markdown]
# ## Limits
#
# This is one model on one data set, and the accuracy curve looks at test pairs, so it must not be
# used to choose $\lambda$. [The main comparison](comparison.ipynb) chooses $\lambda$ on training pairs.
# Later chapters test [whether the sigmoid is really the cause](mechanism.ipynb), and [by how much
# gradient descent misses](differences.ipynb) the exact solution.
#
# **Try it.** Change `lam` to 0 in the code above, and compare `theta` with
# `pb.DisplacementPCA().fit(X).direction_`.
