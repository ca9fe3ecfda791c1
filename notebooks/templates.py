# %% [markdown]
# # MD and CCS with ten templates
#
# {cite:t}`fry2023` say that their MD loss finds nearly the same direction as CCS.
# [Our comparison](comparison.ipynb) tests that with one wording, or **template**, for each question.
# The authors' code has ten for the data set BoolQ. Does that change the answer?

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** **it widens the gap.** With ten templates, runs of CCS agree with one another
# > almost perfectly, and MD comes no closer to the direction that they share. With one template MD is
# > not far behind a single run of CCS, but that is partly because single runs are noisy.

# %% tags=["parameters"]
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.linalg import eigh

import probebook as pb
from probebook import recorded
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show
from probebook_app.chapter.needs import Needs

needs = Needs(larger=[one.file_name for one in recorded.TEN_TEMPLATES])

# %% tags=["hide-input"]
_ = needs.larger_paths()  # If one is missing, the chapter is left out.

# %% [markdown]
# ## The experiment
#
# flan-t5-large, an encoder and a decoder, stands in for the paper's UnifiedQA. BoolQ asks yes-or-no
# questions about short passages. The model read 1,000 of them in ten templates
# of our own, so that 600 training questions make 6,000 pairs. We train on all ten, and on the first
# alone.
#
# CCS ends somewhere else from each random start, so no single run is *the* CCS direction. We use
# the runs' **consensus**, the direction closest to them all, to which a perfect stand-in would have a
# cosine of 1. Each run is left out in turn. It and MD are then measured against the consensus of
# the rest. [MD](md_loss.ipynb) is solved exactly, at several values of its
# weight $\lambda$.

# %%
LAMBDAS = (0.5, 0.9, 0.95, 0.97, 0.98, 0.985, 0.995)


def md_directions(cell: pb.Cell) -> list[np.ndarray]:
    """Solve MD on the training pairs at each λ."""
    halves = cell.normalisation(cell.X_train).reshape(-1, 2, cell.X.shape[-1])
    u, v = halves[:, 1] - halves[:, 0], halves[:, 1] + halves[:, 0]
    if lambda_scale == "authors":
        v = v / 2
    D, M = u.T @ u, v.T @ v
    return [eigh((lam - 1) * D + lam * M, subset_by_index=[0, 0])[1][:, 0] for lam in LAMBDAS]


def ccs_runs(cell: pb.Cell, count: int) -> np.ndarray:
    """Train `pb.CCS(restarts=1)` from `count` seeds. All at once is much quicker than one by one."""
    phi = torch.tensor(cell.normalisation(cell.X_train), dtype=torch.float32).flatten(0, 1)
    halves = torch.cat(phi.unbind(1)).T.contiguous()
    start = np.array([np.random.RandomState(seed + k).randn(len(halves)) for k in range(count)])
    theta = torch.nn.functional.normalize(torch.tensor(start).float()).requires_grad_()
    bias = torch.zeros(count, 1, requires_grad=True)
    optimiser = torch.optim.AdamW([theta, bias], lr=0.01, fused=True)
    for _ in range(epochs):
        negative, positive = torch.sigmoid(theta @ halves + bias).chunk(2, dim=1)
        loss = (1 - negative - positive) ** 2 + torch.minimum(negative, positive) ** 2
        optimiser.zero_grad()
        loss.mean(1).sum().backward()
        optimiser.step()
    return torch.nn.functional.normalize(theta).detach().double().numpy()


# %%
def cosines(cell: pb.Cell, runs: int) -> list[tuple[str, float, float, float, float]]:
    """Measure single CCS runs, and MD at each λ, against the consensus of the other runs."""
    ccs = ccs_runs(cell, runs)
    others = [np.delete(ccs, k, axis=0) for k in range(runs)]
    consensus = np.array([np.linalg.svd(rest, full_matrices=False).Vh[0] for rest in others])

    rows = [("CCS", np.nan, *pb.intervals.mean(abs((ccs * consensus).sum(1))))]
    for lam, md in zip(LAMBDAS, md_directions(cell), strict=True):
        rows.append(("MD", lam, *pb.intervals.mean(abs(consensus @ md))))
    return rows


# %%
rows = []
for cell in pb.load_cells("flan-t5-large", "boolq"):
    for templates, runs in ((1, 10), (10, 4)):  # Ten templates are slow, and need fewer runs.
        chosen = replace(cell, X=cell.X[:, :templates])
        rows += [(cell.part, templates, *row) for row in cosines(chosen, runs)]
columns = ["part", "templates", "method", "lambda", "cosine", "low", "high"]
results = pd.DataFrame(rows, columns=columns)
# MD gets its best λ, as the paper's MD-CCS does.
best = results.sort_values("cosine").groupby(["part", "templates", "method"]).last()


# %% tags=["hide-input"]
@plots.styled()
def cosine_plot() -> Figure:
    figure, axes = plots.panels(2, sharey=True)
    for panel, (part, both) in zip(axes, results.groupby("part", sort=False), strict=True):
        for templates, words, colour in (
            (1, "one template", plots.ORANGE),
            (10, "ten", plots.BLUE),
        ):
            md = both[(both["templates"] == templates) & (both["method"] == "MD")]
            x = plots.lambda_position(md["lambda"])
            panel.plot(x, md["cosine"], "o-", color=colour, markersize=4, label=f"MD, {words}")
            ccs = best.loc[(part, templates, "CCS"), "cosine"]
            panel.axhline(ccs, color=colour, linestyle="--", label=f"a CCS run, {words}")
        plots.lambda_axis(panel)
        panel.set(title=part, ylim=(0, 1.02))
    axes[0].set_ylabel("cosine to CCS's consensus")
    plots.legend(figure, columns=2)
    return figure


show(
    "template-cosines",
    results,
    cosine_plot(),
    caption="How close MD and single runs of CCS come to CCS's consensus, with one template and "
    "with ten. flan-t5-large, trained on BoolQ's training questions.",
    alt="MD's cosine to CCS's consensus against λ, under dashed lines for single runs of CCS, for "
    "the encoder and the decoder.",
)

# %% tags=["summary", "hide-input"]
finding(
    "ten-templates",
    "On flan-t5-large's decoder, ten templates take a CCS run's cosine to the other runs' consensus "
    "from {decoder_CCS_1.value:.2f} to **{decoder_CCS_10.value:.2f}**. MD's best goes from "
    "{decoder_MD_1.value:.2f} to **{decoder_MD_10.value:.2f}**. On the encoder, CCS goes from "
    "{encoder_CCS_1.value:.2f} to {encoder_CCS_10.value:.2f}. MD goes from {encoder_MD_1.value:.2f} "
    "to {encoder_MD_10.value:.2f}.",
    **{f"{part}_{method}_{count}": row for (part, count, method), row in best.iterrows()},
)

# %% [markdown]
# ## Limits
#
# This is one stand-in model on one data set, and the intervals in the figure's CSV cover only CCS's
# random starts. We
# placed the values of λ around MD's peak after seeing where it lies. The paper finds a smaller gap
# on UnifiedQA and BoolQ, though [its tables may not use ten templates](differences.ipynb). It
# measures cosines to single runs of CCS. On the decoder it has 0.869 for MD, beside 0.985 for CCS.
# On the encoder it has 0.800, beside 0.808.
#
# **Try it.** Replace `cell.X[:, :templates]` with `cell.X[:, -templates:]`, so that the single
# template is one answered with False or True.
