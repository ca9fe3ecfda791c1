# %% [markdown]
# # The Midpoint-Displacement loss
#
# Which direction does [CCS](contrast_pairs.ipynb) look for? Draw a contrast pair as a line between its
# two states. CCS [answers by the line's **displacement** alone](hyperplane.ipynb), the step from one
# end to the other. So it might simply seek the direction in which displacements are largest.
#
# {cite:t}`fry2023` argue that it wants one more thing: the lines' **midpoints** should stay near zero.
# Their **Midpoint-Displacement** (MD) loss asks for just those two things. If they are right, it should
# find the same direction as CCS.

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
from probebook import recorded
from probebook.probes.inputs import check_choice
from probebook_app.chapter import interactive, pair_lines, plots
from probebook_app.chapter.display import finding, show
from probebook_app.chapter.needs import Needs

check_choice("lambda_scale", lambda_scale, ("authors", "text"))
needs = Needs([model], [data], layer, extraction, normalise)

# %% [markdown]
# ## Why midpoints matter
#
# CCS's loss is low when one output of a pair is near 0 and the other near 1. A large displacement is
# not enough for that. The sigmoid is steep only near zero, and **saturates**, or flattens, on both
# sides. A pair whose midpoint lies far out gets two nearly equal outputs, however long its line is.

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
# ## Scoring a direction
#
# A pair's two normalised states are $\phi^-$ and $\phi^+$. Write $u = \phi^+ - \phi^-$ for its
# displacement, and $v = \phi^+ + \phi^-$ for twice its midpoint. A **direction** $\theta$ is a vector of
# length 1, and $\theta^\top u$ is the length of the shadow that $u$ casts on it. The two terms of
# {eq}`md_loss-loss` are the mean squares of such shadows, over the $n$ training pairs:
#
# $$
# \begin{aligned}
# \sigma_d^2 &= \frac1n \sum_i (\theta^\top u_i)^2 , \\
# \sigma_m^2 &= \frac1n \sum_i (\theta^\top v_i)^2 .
# \end{aligned}
# $$ (md_loss-sizes)
#
# Neither needs a label. Like CCS, a direction picks the positive half when $\theta^\top u > 0$. If
# there are labels we measure its test accuracy, with whichever sign scores better, as the paper does.
# The states come as a **cell**: one model's states on one data set.


# %%
def u_and_v(cell: pb.Cell, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    phi = np.concatenate(cell.normalisation(X))  # Each template counts as a pair.
    return phi[:, 1] - phi[:, 0], phi[:, 1] + phi[:, 0]


def right_answers(cell: pb.Cell, thetas: np.ndarray) -> np.ndarray:
    """Return the share of templates that are right, as (test pairs, directions)."""
    along = cell.normalisation(cell.X_test) @ thetas.T
    right = ((along[:, :, 1] > along[:, :, 0]) == cell.y_test[:, None, None]).mean(axis=1)
    return np.where(right.mean(axis=0) >= 0.5, right, 1 - right)


def measure(cell: pb.Cell, thetas: np.ndarray) -> pd.DataFrame:
    U, V = u_and_v(cell, cell.X_train)  # Their means are zero.
    sizes = pd.DataFrame({"sigma_d": (U @ thetas.T).std(0), "sigma_m": (V @ thetas.T).std(0)})
    if cell.labelled:
        sizes["accuracy"] = right_answers(cell, thetas).mean(axis=0)
    return sizes


cell = pb.load_cells(model, data, layer=layer, **extraction)[-1].normalised_by(normalise)

# %% tags=["summary", "hide-input"]
# With the default parameters we draw the first chapter's reviews, whose picture is plainer.
pictured = cell
if (model, data, layer, extraction, normalise) == (recorded.T5, "boolq", -1, {}, "side"):
    pictured = pb.load_cells(recorded.SMALL, "reviews")[-1]
states = pictured.normalisation(pictured.X)
plane = pair_lines.plane(pictured, states)
pairs = pair_lines.halves(pictured, states @ plane, 30)
places = pairs[["x", "y"]].to_numpy()
reach = 1.05 * np.linalg.norm(places, axis=1).max()

angles = np.arange(0, 180, 5)
turns = np.column_stack([np.cos(np.radians(angles)), np.sin(np.radians(angles))])
turning = measure(pictured, turns @ plane.T).eval("""
    sigma_d2 = sigma_d ** 2
    sigma_m2 = sigma_m ** 2
    loss = (sigma_m2 - sigma_d2) / 2
""")
turning = turning.drop(columns=["sigma_d", "sigma_m"]).assign(angle=angles)
CURVES = {  # Each column's panel, colour and name.
    "sigma_d2": (1, plots.GREEN, "displacements"),
    "sigma_m2": (1, plots.PURPLE, "midpoints"),
    "loss": (2, plots.INK, "loss"),
    "accuracy": (3, plots.INK, "accuracy"),
}
CURVES = {column: curve for column, curve in CURVES.items() if column in turning}
SMALL_PANELS = ["mean square", "loss at λ = ½", "test accuracy"][: len(CURVES) - 1]


def turning_slider() -> dict:
    """Draw the pairs, a direction that turns among them, and the halves' shadows on it."""
    square = {"range": [-reach, reach], "constrain": "domain", "visible": False}
    x_axis = {"title": "angle", "tickvals": [0, 90, 180], "range": [-8, 188]}
    below = [{"title": title, "x": x_axis} for title in SMALL_PANELS]
    sizes = np.log10(turning[["sigma_d2", "sigma_m2"]].to_numpy())
    below[0]["y"] = {"type": "log", "dtick": 1, "range": [sizes.min() - 0.3, sizes.max() + 0.3]}
    figure = interactive.panels({"x": square, "y": square}, *below)
    figure.update_layout(height=640, yaxis={"scaleanchor": "x", "domain": [0.39, 1]})

    trace = interactive.trace
    for ends in places.reshape(-1, 2, 2):
        figure.add_trace(trace(0, *ends.T, plots.GREY, line_width=1))
    kinds = {1: ("true", plots.ORANGE), 0: ("false", plots.BLUE), -1: ("half", plots.GREY)}
    groups = [
        (*kinds[truth], part[["x", "y"]].to_numpy()) for truth, part in pairs.groupby("truth")
    ]
    for name, colour, points in groups:
        symbol = "x" if name == "false" else "circle"
        figure.add_trace(trace(0, *points.T, colour, name, mode="markers", marker_symbol=symbol))
    for column, (panel, colour, name) in CURVES.items():
        entry = name if panel == 1 else ""
        figure.add_trace(trace(panel, angles, turning[column], colour, entry))
    if pictured.labelled:
        figure.add_trace(
            trace(3, [0, 180], [pictured.chance] * 2, plots.GREY, "chance", line_dash="dot")
        )

    steps = []
    for turn, row in zip(turns, turning.to_dict("records"), strict=True):
        moving = [trace(0, *np.outer(turn, [-reach, reach]), plots.INK)]
        for _, colour, points in groups:
            shadows = np.outer(turn, points @ turn)
            moving.append(trace(0, *shadows, colour, mode="markers", marker_size=5, opacity=0.7))
        for column, (panel, colour, _) in CURVES.items():
            dot = {"mode": "markers", "marker_size": 11}
            moving.append(trace(panel, [row["angle"]], [row[column]], colour, **dot))
        reading = (
            f"Mean squares: displacements {row['sigma_d2']:.1f}, midpoints {row['sigma_m2']:.1f}\n"
            f"At {row['angle']}° the loss is {row['loss']:.1f}"
        )
        if pictured.labelled:
            reading += f", and the accuracy {row['accuracy']:.2f}"
        steps.append(interactive.Step(f"{row['angle']}°", reading, moving))
    guide = (
        "Slide to turn the black line, which is the direction θ. The small dots on it are the halves' "
        "shadows. MD wants each pair's two shadows far apart, and all the pairs near the centre."
    )
    return interactive.slider(figure, "angle", steps, guide)


lowest = turning["loss"].argmin()
with plots.styled():
    figure, axes = plots.panels(2, 2, height=5.8)
    pair_lines.draw(axes[0], pairs)
    for k, name, colour in [
        (0, "largest displacements", plots.GREY),
        (lowest, "lowest loss", plots.RED),
    ]:
        axes[0].plot(*np.outer(turns[k], [-reach, reach]), "--", color=colour)
        for panel in axes[1:]:
            panel.axvline(angles[k], color=colour, linestyle="--", linewidth=1, label=name)
    axes[0].set(xlabel=pair_lines.X_LABEL, ylabel=pair_lines.Y_LABEL, aspect="equal")
    for column, (panel, colour, name) in CURVES.items():
        axes[panel].plot(angles, turning[column], color=colour, label=name if panel == 1 else None)
        axes[panel].set(xlabel="angle of θ, in degrees", ylabel=SMALL_PANELS[panel - 1])
        axes[panel].set_xticks(range(0, 181, 45))
    axes[1].set_yscale("log")
    axes[1].yaxis.set_major_formatter("{x:g}")
    axes[1].minorticks_off()
    if pictured.labelled:
        plots.mark_chance(axes[3], [pictured], "y")
    axes[3].set_visible(pictured.labelled)
    plots.legend(figure, 3)
show(
    "turning",
    turning,
    figure,
    caption=f"One direction θ turns in a plane through the states of {pictured.title}. At 0° it lies "
    f"along the largest displacements, and MD's loss is lowest at {angles[lowest]}°. Each grey line is "
    "a test pair. The mean squares and the loss come from the training pairs, "
    "and use no label.",
    alt="Contrast pairs as lines in a plane, and a direction through them. Curves give the sizes of "
    "the displacements and the midpoints, the loss and the accuracy against the direction's angle.",
    slider=turning_slider(),
)

# %% [markdown] tags=["summary"]
# **The rule to remember.** Along a direction, let $\sigma_d^2$ be the mean square size of the
# displacements, and $\sigma_m^2$ that of twice the midpoints. MD rewards the first and penalises the
# second, with a weight $\lambda$ from 0 to 1. This is the paper's equation 6:
#
# $$
# L_\text{MD} = (\lambda - 1)\,\sigma_d^2 + \lambda\,\sigma_m^2
# $$ (md_loss-loss)

# %% [markdown] tags=["published"]
# > **In the published run:** the opening picture shows the first chapter's reviews. We chose them from
# > four cells, because there MD's two aims plainly differ. At 0°, θ runs partly along the cloud
# > of pairs, so the midpoints are large. Turned across the cloud, it has the lowest loss, and is more
# > accurate too. That gain is not a rule. From here on we use flan-t5-base's decoder on BoolQ, a set of
# > yes-or-no questions about short passages, and there we will see no gain.

# %% [markdown]
# ## An exact solution
#
# In a plane we can try every angle. In hundreds of dimensions we cannot, and the authors use gradient
# descent. But there is a formula. Stack the $u_i$ as the rows of a matrix $U$, and the $v_i$ as the rows
# of $V$. Then
#
# $$
# \begin{aligned}
# L_\text{MD} &= \theta^\top A\,\theta , \\
# A &= \big((\lambda - 1)\,U^\top U + \lambda\,V^\top V\big) / n .
# \end{aligned}
# $$ (md_loss-matrix)
#
# An **eigenvector** of $A$ is a direction that $A$ only stretches, and does not turn:
# $A\theta = a\theta$. The factor $a$ is its **eigenvalue**, and by {eq}`md_loss-matrix` it is also that
# direction's loss. A symmetric matrix such as $A$ has a full set of perpendicular eigenvectors. Every
# other direction is a mix of them, and its loss is a weighted average of their eigenvalues. So nothing
# beats the eigenvector with the lowest eigenvalue.
#
# Here is the whole method, checked against the library's:

# %%
U, V = u_and_v(cell, cell.X_train)
UU, VV = U.T @ U, V.T @ V


def solve_md(lam: float) -> np.ndarray:
    _, eigenvectors = scipy.linalg.eigh((lam - 1) * UU + lam * VV, subset_by_index=[0, 0])
    return eigenvectors[:, 0]


print(f"cosine to pb.MD: {abs(solve_md(0.5) @ pb.MD(0.5).fit(cell.X_train).direction_):.6f}")

# %% [markdown]
# At $\lambda = 0$ only the displacements count, and the solution is their first principal component,
# which we call **PCA**. The eigenvector is not our idea. At $\lambda = \frac12$ it is the contrastive
# eigenproblem of {cite:t}`schouten2025`, and with one template also an earlier probe called VINC
# {cite:p}`vinc2023`.
#
# ## Where CCS sits in the trade-off
#
# We solve MD at 25 values of $\lambda$, most of them near 1. The authors' code uses $v/2$ in place of
# $v$, which changes what $\lambda$ means. By default we quote $\lambda$ on
# [**the authors' scale**](differences.ipynb), as their tables do, and put
# $\lambda / (4 - 3\lambda)$ into {eq}`md_loss-loss`.

# %%
lambdas = (1 - np.logspace(0, -3, 25)).round(4)
in_equation = lambdas / (4 - 3 * lambdas) if lambda_scale == "authors" else lambdas
md = np.array([solve_md(lam) for lam in in_equation])

# %% [markdown]
# CCS ends in a different direction from each random start, so we train thirty probes side by side,
# with [the first chapter's loop](contrast_pairs.ipynb). As in the paper, "CCS" is the one of the first
# ten with the lowest loss. The other twenty are the **reference probes**. Ten more starts stay
# untrained, as random directions.

# %%
starts = normalize(np.random.RandomState(seed).standard_normal((40, U.shape[1])))
weights = torch.tensor(starts[:30], dtype=torch.float32, requires_grad=True)
biases = torch.zeros(30, requires_grad=True)
optimiser = torch.optim.AdamW([weights, biases], lr=0.01)
halves = torch.tensor(np.concatenate(cell.normalisation(cell.X_train)), dtype=torch.float32)
for _ in range(epochs):
    p_neg, p_pos = torch.sigmoid(halves @ weights.T + biases).unbind(1)
    losses = ((1 - p_pos - p_neg) ** 2 + torch.minimum(p_pos, p_neg) ** 2).mean(0)
    optimiser.zero_grad()
    losses.sum().backward()
    optimiser.step()

trained = normalize(weights.detach().double().numpy())
ccs, references, random = trained[losses[:10].argmin()], trained[10:], starts[30:]

# %% [markdown]
# The **cosine** of two directions is 1 if they are the same, and near 0 if they are unrelated. A
# direction's **cosine to CCS** is its mean cosine with the reference probes, ignoring signs. We measure
# that too.

# %%
directions = {"MD": md, "CCS": ccs[None], "reference": references, "random": random}
probes = pd.concat(
    measure(cell, thetas).assign(method=name, cosine=np.abs(thetas @ references.T).mean(axis=1))
    for name, thetas in directions.items()
).reset_index(drop=True)
probes["lambda"] = pd.Series(lambdas)  # MD's rows come first.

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
    panel.set(xscale="log", xlabel="σ_m, the size of the midpoints", xmargin=0.3)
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
# > **In the published run:** the CCS probes lie below that edge, but much nearer to it than random
# > directions do. Compared with PCA, at $\lambda = 0$, they have given up most of the displacement for
# > far smaller midpoints.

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
cosines = {name: pb.intervals.mean(np.abs(references @ theta)) for name, theta in compared.items()}
if cell.labelled:
    before, after = right_answers(cell, md[[0, closest]]).T
    change = pb.intervals.mean(after - before)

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
    "MD comes closest at λ = {lam:.3f}, with a cosine to CCS of {md:.2f}. For comparison, the best of "
    "ten runs of CCS has {ccs.value:.2f}, and the average direction {ceiling.value:.2f}. The interval "
    "is over the reference probes.",
    lam=lambdas[closest],
    **{name: cosines[name] for name in ("md", "ccs", "ceiling")},
)
if cell.labelled:
    verdict = "These test pairs cannot tell that from no change."
    if change.low > 0 or change.high < 0:
        verdict = f"So here, being more like CCS {'gains' if change.low > 0 else 'costs'} accuracy."
    finding(
        "md-accuracy",
        "From λ = 0 to that λ, MD's test accuracy changes by {change:.3f}. {verdict}",
        verdict=verdict,
        change=change,
    )

# %% [markdown] tags=["published"]
# > **In the published run:** for flan-t5-base on BoolQ, MD comes most of the way to CCS's direction once
# > the midpoints weigh heavily, as the paper says. Its accuracy there stays much the same while it swings
# > round. So two directions can be nearly perpendicular, and answer about equally well.

# %% [markdown]
# The paper gives MD two names, by how $\lambda$ is chosen. **MD-CCS** takes the $\lambda$ with the highest
# cosine to CCS, as we just did. **MD-Acc** takes the one with the best training accuracy, which needs
# labels. [The main comparison](comparison.ipynb) tries both on more cells.

# %% tags=["summary", "hide-input"]
finding(
    "md-likeness",
    "The cosine of two directions is 1 if they are the same, and near 0 if they are unrelated. For "
    "{cell}, the direction of the largest displacements has a cosine to CCS of {pca.value:.2f}. With "
    "the λ that brings it closest, MD has **{md.value:.2f}**. Another run of CCS itself has "
    "{ccs.value:.2f}.",
    cell=cell.title,
    **{name: cosines[name] for name in ("pca", "md", "ccs")},
)

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** MD comes close to CCS, as the paper says. These states have one template,
# > or wording of the question. [With ten](templates.ipynb), the gap is wider.

# %% [markdown]
# ## Limits
#
# This is one cell, and we chose $\lambda$ by the very cosine that we report. The accuracy curves look at
# test pairs, so they must not be used to choose $\lambda$. A high cosine does not show that [the sigmoid
# is the cause](mechanism.ipynb), and the paper's gradient descent [can stop far
# from](differences.ipynb) the exact solution.
#
# ## Exercise
#
# Does MD need the midpoints, or would any penalty do? Replace $V^\top V$ by the identity
# matrix, so that every direction pays the same. Which direction do you expect now, as $\lambda$ grows?

# %% tags=["solution"]
for lam in (0.1, 0.5, 0.9):
    _, eigenvectors = np.linalg.eigh((lam - 1) * UU + lam * np.eye(len(UU)))
    print(f"λ = {lam}: the cosine to PCA is {abs(eigenvectors[:, 0] @ md[0]):.2f}")
print("The identity adds the same to every eigenvalue, so the lowest eigenvector stays PCA's.")
