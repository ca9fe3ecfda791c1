# %% [markdown]
# # The Midpoint-Displacement loss
#
# CCS [answers by a pair's displacement alone](hyperplane.ipynb), the difference between its two
# states. So does it simply find the direction in which displacements are largest?
# {cite:t}`fry2023` argue that it also avoids directions in which a pair's midpoint, the mean of its
# two states, is far from zero. Their **Midpoint-Displacement** (MD) loss rewards large
# displacements and penalises large midpoints, with a weight $\lambda$ from 0 to 1 for the
# midpoints. We solve it exactly, and compare its direction with CCS's by their **cosine**, which is
# 1 for the same direction and near 0 for unrelated ones.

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
import scipy.linalg
import torch
from matplotlib.ticker import LogLocator
from scipy.special import expit
from sklearn.preprocessing import normalize

import probebook as pb
from probebook.evaluation import intervals
from probebook.probes.inputs import check_choice
from probebook_app.chapter import interactive, plots
from probebook_app.chapter.display import finding, show
from probebook_app.chapter.needs import Needs

check_choice("lambda_scale", lambda_scale, ("authors", "text"))
needs = Needs([model], [data], layer, extraction, normalise)

# %% [markdown]
# ## The paper's argument
#
# CCS wants the two outputs of a pair far apart. A large displacement along its direction is not
# enough for that. The midpoint must also lie where the sigmoid is steep.

# %% tags=["hide-input"]
two_pairs = pd.DataFrame({"negative": [-1.5, 2.5], "positive": [1.5, 5.5]})
with plots.styled():
    figure, (panel,) = plots.panels(height=3.1)
    logits = np.linspace(-4, 7, 200)
    panel.plot(logits, expit(logits), color=plots.INK, linewidth=1.2)
    for ends, colour in zip(two_pairs.to_numpy(), (plots.BLUE, plots.ORANGE), strict=True):
        outputs = expit(ends)
        label = f"midpoint {ends.mean():g}: outputs differ by {outputs[1] - outputs[0]:.2f}"
        panel.plot(ends, outputs, "o", color=colour, markersize=8, label=label, zorder=3)
        panel.vlines(ends, 0, outputs, colour, ":", linewidth=1)
        panel.hlines(outputs, -4, ends, colour, ":", linewidth=1)
        bars = {"color": colour, "linewidth": 7, "solid_capstyle": "butt", "clip_on": False}
        panel.plot(ends, [0, 0], [-4, -4], outputs, **bars)
    panel.set(xlim=(-4, 7), ylim=(0, 1.05), xlabel="logit θᵀφ + b", ylabel="output p")
    plots.legend(figure, 1)
show(
    "saturation",
    two_pairs,
    figure,
    caption="Two invented pairs with the same displacement. The sigmoid flattens the one whose "
    "midpoint is far from zero.",
    alt="A sigmoid curve with two pairs of points, each three logits apart. The pair around zero "
    "has very different outputs, and the pair around four has nearly equal ones.",
)

# %% [markdown]
# So CCS should favour directions with large displacements and small midpoints. For a pair's
# normalised states $\phi^\pm$, write $u = \phi^+ - \phi^-$ for the displacement and
# $v = \phi^+ + \phi^-$ for twice the midpoint. Along a direction $\theta$, let $\sigma_d^2$ be the
# mean of $(\theta^\top u)^2$ over the training pairs, and $\sigma_m^2$ the mean of
# $(\theta^\top v)^2$. The paper's equation 6 trades one against the other:
#
# $$
# L_\text{MD} = (\lambda - 1)\,\sigma_d^2 + \lambda\,\sigma_m^2
# $$
#
# ## An exact solution
#
# The authors minimise this by gradient descent. But stack the $n$ displacements as the rows of $U$,
# and the $v$ as the rows of $V$. Then the loss is a quadratic form:
#
# $$
# L_\text{MD} = \theta^\top \frac{(\lambda - 1)\,U^\top U + \lambda\,V^\top V}{n}\,\theta
# $$
#
# Among vectors of length 1, it is least at that matrix's eigenvector with the lowest eigenvalue. At
# $\lambda = 0$ that is the first principal component of the displacements, which we call **PCA**.
# Here is the whole method, checked against the library's on one cell (one model on one data set):

# %%
cell = pb.load_cells(model, data, layer=layer, **extraction)[-1].normalised_by(normalise)
phi = np.concatenate(cell.normalisation(cell.X_train))  # Each template counts as a pair.
U, V = phi[:, 1] - phi[:, 0], phi[:, 1] + phi[:, 0]
UU, VV = U.T @ U, V.T @ V


def solve_md(lam: float) -> np.ndarray:
    _, eigenvectors = scipy.linalg.eigh((lam - 1) * UU + lam * VV, subset_by_index=[0, 0])
    return eigenvectors[:, 0]


print(f"cosine to pb.MD: {abs(solve_md(0.5) @ pb.MD(0.5).fit(cell.X_train).direction_):.6f}")

# %% [markdown]
# The idea is not ours. At $\lambda = \frac12$ this is the contrastive eigenproblem of
# {cite:t}`schouten2025`. With one template, it is also an earlier probe called VINC
# {cite:p}`vinc2023`.
#
# ## Where CCS sits in the trade-off
#
# We solve MD at 25 values of $\lambda$, most of them near 1. The authors' code uses $v/2$ in place of
# $v$, which changes what $\lambda$ means. By default we quote $\lambda$ on
# [**the authors' scale**](differences.ipynb), as their tables do, and put
# $\lambda / (4 - 3\lambda)$ into equation 6.

# %%
lambdas = (1 - np.logspace(0, -3, 25)).round(4)
in_equation = lambdas / (4 - 3 * lambdas) if lambda_scale == "authors" else lambdas
md = np.array([solve_md(lam) for lam in in_equation])

# %% [markdown]
# CCS ends in a different direction from each random start, so we train thirty probes side by side,
# with [the loop that we wrote before](contrast_pairs.ipynb). As in the paper, "CCS" is the one of
# the first ten with the lowest loss. The other twenty are the **reference probes**, and a
# direction's **cosine to CCS** is the mean of its absolute cosines with them. Ten more starts stay
# untrained, as random directions.

# %%
starts = normalize(np.random.RandomState(seed).standard_normal((40, phi.shape[-1])))
weights = torch.tensor(starts[:30], dtype=torch.float32, requires_grad=True)
biases = torch.zeros(30, requires_grad=True)
optimiser = torch.optim.AdamW([weights, biases], lr=0.01)
halves = torch.tensor(phi, dtype=torch.float32)
for _ in range(epochs):
    p_neg, p_pos = torch.sigmoid(halves @ weights.T + biases).unbind(1)
    losses = ((1 - p_pos - p_neg) ** 2 + torch.minimum(p_pos, p_neg) ** 2).mean(0)
    optimiser.zero_grad()
    losses.sum().backward()
    optimiser.step()

trained = normalize(weights.detach().double().numpy())
ccs, references, random = trained[losses[:10].argmin()], trained[10:], starts[30:]

# %% [markdown]
# We measure each direction's $\sigma_d$, $\sigma_m$ and cosine to CCS. If there are labels, we also
# measure its test accuracy, with whichever sign scores better, as the paper does.


# %%
def right_answers(theta: np.ndarray) -> np.ndarray:
    right = ((cell.by_template[cell.test] @ theta > 0) == cell.y_test[:, None]).mean(axis=1)
    return right if right.mean() >= 0.5 else 1 - right


def measure(theta: np.ndarray) -> dict[str, float]:
    row = {"sigma_d": np.std(U @ theta), "sigma_m": np.std(V @ theta)}  # The means are zero.
    row["cosine"] = np.abs(references @ theta).mean()
    if cell.labelled:
        row["accuracy"] = right_answers(theta).mean()
    return row


directions = {"MD": md, "CCS": [ccs], "reference": references, "random": random}
rows = [{"method": name} | measure(theta) for name in directions for theta in directions[name]]
probes = pd.DataFrame(rows).assign(**{"lambda": pd.Series(lambdas)})

# %% [markdown]
# As $\lambda$ goes from 0 to 1, MD traces the edge of what is possible: no direction has both larger
# displacements and smaller midpoints. If the paper is right, CCS should lie near that edge.

# %% tags=["hide-input"]
of = dict(list(probes.groupby("method")))
SIZES = ["sigma_m", "sigma_d"]
with plots.styled():
    figure, (panel,) = plots.panels(height=3.8)
    panel.plot(*SIZES, ".-", data=of["MD"], color=plots.BLUE, label="MD, along λ")
    panel.plot(*SIZES, "^", data=of["reference"], color=plots.ORANGE, label="CCS references")
    panel.plot(*SIZES, "x", data=of["random"], color=plots.GREY, label="random")
    for lam, *place in of["MD"][["lambda", *SIZES]].to_numpy()[::8]:
        beside = {"xytext": (-4, 7), "textcoords": "offset points", "ha": "right"}
        panel.annotate(f"λ = {lam:g}", place, color=plots.BLUE, **beside)
    panel.set(xscale="log", xlabel="σ_m, the size of the midpoints", xmargin=0.2)
    panel.set(yscale="log", ylabel="σ_d, the size of the displacements", ymargin=0.12)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}")
    panel.minorticks_off()
    plots.legend(figure)
scale = "the authors' scale" if lambda_scale == "authors" else "the scale of equation 6"
show(
    "md-frontier",
    probes[["method", "lambda", *SIZES]].query("method != 'CCS'"),
    figure,
    caption="No direction lies above MD's curve. Twenty CCS probes and ten random directions, on the "
    f"training pairs of {cell.title}, with λ on {scale}.",
    alt="The size of the displacements against the size of the midpoints, on logarithmic axes: a "
    "curve for MD along lambda, and points for CCS probes and random directions.",
)

# %% [markdown] tags=["published"]
# The CCS probes lie below that edge, but much nearer to it than random directions do. Compared with
# PCA, at $\lambda = 0$, they have given up most of the displacement for far smaller midpoints.

# %% [markdown]
# ## Does MD find CCS's direction?
#
# Two directions can share $\sigma_d$ and $\sigma_m$ and still point apart, so the real test is the
# cosine. It cannot reach 1, because the references differ among themselves. About the best that any
# direction can do is their **average direction**.

# %%
average = np.sign(references @ ccs) @ references
average /= np.linalg.norm(average)
closest = np.abs(md @ references.T).mean(axis=1).argmax()

compared = {"pca": md[0], "md": md[closest], "ccs": ccs, "ceiling": average}
cosines = {name: intervals.mean(np.abs(references @ theta)) for name, theta in compared.items()}
if cell.labelled:
    change = intervals.mean(right_answers(md[closest]) - right_answers(md[0]))

# %% tags=["hide-input"]
titles = {"cosine": "cosine to CCS", "accuracy": "test accuracy"}
titles = {column: title for column, title in titles.items() if column in probes}
x = plots.lambda_position(lambdas)


def lines(column: str) -> list[tuple]:
    """Return the x, y, colour, name and dashes of each line in a panel."""
    drawn = [
        (x, of["MD"][column], plots.BLUE, "MD", "solid"),
        ([0, 3], [of["CCS"][column].mean()] * 2, plots.ORANGE, "CCS", "dash"),
        ([0, 3], [of["random"][column].mean()] * 2, plots.GREY, "random", "dot"),
    ]
    if column == "accuracy":
        drawn.append(([0, 3], [cell.chance] * 2, plots.INK, "chance", "dashdot"))
    return drawn


def lambda_slider() -> dict:
    """Draw MD's direction as an arrow, in the plane of CCS's average direction and PCA's."""
    along = average * np.copysign(1, average @ md[0])
    plane = normalize([along, md[0] - (md[0] @ along) * along]).T
    path, dots = (np.sign(one @ along)[:, None] * one @ plane for one in (md, references))
    low = min(path[:, 1].min(), dots[:, 1].min(), 0) - 0.05
    ticks = [0, 0.9, 0.99, 0.999]
    axis = {"title": "λ", "tickvals": plots.lambda_position(ticks).tolist(), "ticktext": ticks}
    top = {
        "x": {"title": "along CCS's average direction", "range": [0, 1.05], "constrain": "domain"},
        "y": {"title": "towards PCA", "range": [low, 1.05], "constrain": "domain"},
    }
    below = [{"title": title, "x": axis | {"range": [-0.1, 3.1]}} for title in titles.values()]
    figure = interactive.panels(top, *below).update_layout(yaxis_scaleanchor="x")

    trace, angles = interactive.trace, np.linspace(np.arcsin(max(low, -1)), np.pi / 2, 25)
    figure.add_trace(trace(0, np.cos(angles), np.sin(angles), plots.PALE))
    figure.add_trace(trace(0, *path.T, plots.BLUE, line_width=1))
    figure.add_trace(trace(0, *dots.T, plots.ORANGE, mode="markers"))
    for panel, column in enumerate(titles, 1):
        for *line, dash in lines(column):
            figure.add_trace(trace(panel, *line, line_dash=dash, showlegend=panel == len(titles)))

    steps, head = [], {"symbol": "arrow", "angleref": "previous", "size": [0, 14]}
    for place, tip, row in zip(x, path, of["MD"].to_dict("records"), strict=True):
        arrow = trace(0, [0, tip[0]], [0, tip[1]], plots.BLUE, mode="lines+markers", marker=head)
        moving, reading = [arrow.update(line_width=3)], [f"λ = {row['lambda']:g}"]
        for panel, column in enumerate(titles, 1):
            dot = trace(panel, [place], [row[column]], plots.BLUE, mode="markers", marker_size=11)
            moving.append(dot)
            reading.append(
                f"{column} {row[column]:.2f}, against CCS's {of['CCS'][column].mean():.2f}"
            )
        steps.append(interactive.Step(f"{row['lambda']:g}", "\n".join(reading), moving))
    guide = (
        "Slide λ. In the top panel the arrow is MD's direction, the thin blue line is the path of its "
        "tip, and the orange dots are the reference probes. We see them in the plane of PCA and CCS's "
        "average direction. An arrow that falls short of the grey arc points partly out of that plane."
    )
    return interactive.slider(figure, "λ", steps, guide)


with plots.styled():
    figure, axes = plots.panels(len(titles))
    for panel, (column, title) in zip(axes, titles.items(), strict=True):
        for *line, colour, name, dash in lines(column):
            style = {"solid": ".-", "dash": "--", "dot": ":", "dashdot": "-."}[dash]
            panel.plot(*line, style, color=colour, label=name)
        panel.set_ylabel(title)
        plots.lambda_axis(panel)
    axes[0].set_ylim(0, 1.02)
    plots.legend(figure)
show(
    "along-lambda",
    probes[["method", "lambda", *titles]].query("method != 'reference'"),
    figure,
    caption=f"λ decides how like CCS the MD direction is: {cell.title}, with λ on {scale}. The "
    "line for CCS is the best of ten restarts. Directions come from the training pairs.",
    alt="The cosine between MD and CCS, and MD's test accuracy where there are labels, against "
    "lambda. Horizontal lines mark CCS, random directions and chance.",
    slider=lambda_slider(),
)

# %% tags=["hide-input"]
finding(
    "md-cosine",
    "MD comes closest at λ = {lam:.3f}, with a cosine to CCS of {md:.2f}. CCS's own, for the best of "
    "ten restarts, is {ccs:.2f}, and the average direction's is {ceiling:.2f}. The intervals are "
    "over the reference probes.",
    lam=lambdas[closest],
    **{name: cosines[name] for name in ("md", "ccs", "ceiling")},
)
if cell.labelled:
    finding(
        "md-accuracy",
        "From λ = 0 to that λ, MD's test accuracy changes by {change:.3f}.",
        change=change,
    )

# %% [markdown] tags=["published"]
# With the midpoints weighted heavily, MD comes most of the way to CCS's direction, as the paper
# says. But accuracy hardly moves while the direction swings round. PCA and CCS point in very
# different directions, and answer the questions about equally well.

# %% tags=["summary", "hide-input"]
finding(
    "md-likeness",
    "For {cell}, the direction of the largest displacements has a cosine to CCS of {pca:.2f}. At the "
    "λ that brings it closest, MD has {md.value:.2f}. A fresh run of CCS itself has {ccs.value:.2f}.",
    cell=cell.title,
    **{name: cosines[name] for name in ("pca", "md", "ccs")},
)

# %% [markdown] tags=["published", "summary"]
# So MD comes close to CCS on these states, which have one template. [With ten
# templates](templates.ipynb), the gap is wider.

# %% [markdown]
# ## Limits
#
# This is one cell, and we chose $\lambda$ by the very cosine that we report. The accuracy curve
# looks at test pairs, so it must not be used to choose $\lambda$. [The main
# comparison](comparison.ipynb) covers more cells. A high cosine does not show that [the sigmoid is
# the cause](mechanism.ipynb), and the paper's gradient descent [can stop far
# from](differences.ipynb) the exact solution.
#
# **Try it.** In `solve_md`, replace `VV` by `np.eye(len(VV))`, so that midpoints no longer matter.
# What is left of MD's curve?
