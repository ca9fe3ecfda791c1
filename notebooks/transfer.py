# %% [markdown]
# # Few labels, or borrowed ones
#
# [The MD loss](md_loss.ipynb) has one setting, $\lambda$, and the paper's most accurate method,
# MD-Acc, chooses it with every training label. {cite:t}`fry2023` suggest choosing it with only a few,
# or on another data set. Is that the best use of such labels?

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** no. On average we did better by training a probe on them. We advise a
# > [Gaussian Process Probe](beta_gp.ipynb) (GPP) on the pairs' displacements, as in the code below.
# > Labels spent on $\lambda$, whether few or borrowed, gain next to nothing over
# > [the rule that needs none](no_labels.ipynb).

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
repeats: int = 12  # draws of the labelled pairs
seed: int = 0

# %% tags=["needs", "hide-input"]
import itertools

import numpy as np
import pandas as pd
import scipy.linalg
import seaborn
from sklearn.linear_model import LogisticRegression

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, require, say, show
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction, normalise)

# %% [markdown]
# ## Four ways to spend them
#
# A **cell** is one model's states on one data set. In each, we solve MD at five values of $\lambda$,
# as [an eigenvector](md_loss.ipynb), and at the automatic one. None of that reads a label.

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
fewest = min(cell.labelled_train.sum() for cell in cells)
require(fewest >= 2, "it needs labels, and the data has too few")


def md_directions(cell: pb.Cell) -> np.ndarray:
    negative, positive = np.moveaxis(cell.normalisation(cell.X_train), 2, 0)
    u, v = np.vstack(positive - negative), np.vstack(positive + negative)
    D, M = u.T @ u, v.T @ v
    losses = [(lam - 1) * D + lam * M for lam in (0, 0.1, 0.35, 0.65, 0.9)]
    return np.hstack([scipy.linalg.eigh(A, subset_by_index=[0, 0])[1] for A in losses]).T


paths = [md_directions(cell) for cell in cells]
autos = pb.compare_cells(cells, {"MD, auto": pb.MD("auto")}, seed=seed, arrays=True)

# %% [markdown]
# A direction found without labels has no **sign**: it does not say which of its ends is true. A few
# labels can set just the sign of the automatic direction, or choose among the five too. Or they can
# train a probe on the **displacements** `u`, the differences of each pair's normalised states:
# [GPP](beta_gp.ipynb), or logistic regression. The latter also sees each pair reversed, and has no
# intercept, which so few labels would fit badly.


# %%
def best(directions: np.ndarray, u: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Choose the direction and sign that get most pairs right. The margins break a tie."""
    signed = np.vstack([directions, -directions])
    margins = signed @ u.T * (2 * y - 1)
    return signed[np.lexsort((margins.sum(1), (margins > 0).sum(1)))[-1]]


rng, rows = np.random.default_rng(seed), []
counts = [count for count in (2, 8, 32, 128) if count <= fewest]
for cell, path, auto in zip(cells, paths, autos["directions"], strict=True):
    displace = pb.Displacements().fit(cell.X_train)  # On every training pair: it reads no label.
    u_test = displace.transform(cell.X_test)
    for count, _ in itertools.product(counts, range(repeats)):
        few = rng.choice(np.flatnonzero(cell.labelled_train), count, replace=False)
        u, y = displace.transform(cell.X[few]), cell.y[few]
        logistic = LogisticRegression(fit_intercept=False).fit(np.r_[u, -u], np.r_[y, 1 - y])
        answers = {
            "GPP": pb.GPP().fit(u, y).predict(u_test),
            "logistic regression": logistic.predict(u_test),
            "MD's λ and sign": u_test @ best(path, u, y) > 0,
            "MD's sign": u_test @ best(auto, u, y) > 0,
        }
        for method, answer in answers.items():
            rows.append((cell.model, cell.data, method, count, np.mean(answer == cell.y_test)))
draws = pd.DataFrame(rows, columns=["model", "data", "method", "labels", "accuracy"])
scores = draws.groupby(["model", "data", "method", "labels"], sort=False, as_index=False).mean()

# %% tags=["hide-input"]
means = scores.groupby(["method", "labels"], sort=False, as_index=False)["accuracy"].mean()
with plots.styled():
    figure, (panel,) = plots.panels()
    looks = {
        "hue": "method",
        "style": "method",
        "markers": list(plots.MARKERS[:4]),
        "dashes": False,
    }
    seaborn.lineplot(means, x="labels", y="accuracy", **looks, errorbar=None, ax=panel)
    plots.mark_chance(panel, cells, "y")
    plots.log_axis(panel, counts, "labelled training pairs")
    panel.set_ylabel("test accuracy")
    panel.get_legend().remove()
    plots.legend(figure, 3)
show(
    "few-labels",
    means,
    figure,
    caption=f"Four uses of the same labels, in the mean over all cells and {repeats} draws. Each "
    "probe keeps the sign that those labels gave it, right or wrong.",
    alt="Test accuracy against the number of labels, for four ways of spending them.",
)

# %% [markdown]
# ## Borrowed labels
#
# Now another data set, read by the same model, lends all its training labels. They choose $\lambda$,
# or they train GPP. Each data set keeps its own normalisation.

# %%
rows = []
for lender, lender_path in zip(cells, paths, strict=True):
    u, y = lender.displacements[lender.labelled_train], lender.y[lender.labelled_train]
    gpp = pb.GPP().fit(u, y)
    chosen = np.argmax([pb.sign_free_accuracy(y, u @ theta > 0) for theta in lender_path])
    for cell, path, auto in zip(cells, paths, autos["directions"], strict=True):
        if cell.model == lender.model and cell is not lender:
            u_test = cell.displacements[cell.test]
            rows.append((cell.model, cell.data, "GPP", gpp.score(u_test, cell.y_test)))
            for method, theta in {"λ": path[chosen], "auto": auto[0]}.items():
                accuracy = pb.sign_free_accuracy(cell.y_test, u_test @ theta > 0)
                rows.append((cell.model, cell.data, method, accuracy))
loans = pd.DataFrame(rows, columns=["model", "data", "method", "accuracy"])
borrowed = loans.groupby(["model", "data", "method"], sort=False, as_index=False).mean()

# %% tags=["hide-input"]
if len(borrowed):
    finding(
        "borrowed-labels",
        "A borrowed λ changes MD's test accuracy by {lam:.3f} from the automatic one's, with the "
        "sign ignored in both. GPP trained on borrowed labels keeps their sign, and has an "
        "accuracy of {gpp:.3f}.",
        lam=pb.mean_over_cells(borrowed, against="auto").loc["λ"],
        gpp=pb.mean_over_cells(borrowed).loc["GPP"],
    )
else:
    say("This run has one data set, so there is none to borrow from.")

# %% tags=["summary", "hide-input"]
count = min(32, counts[-1])
at_count = scores[scores["labels"] == count]
over_lambda = pb.mean_over_cells(at_count, against="MD's λ and sign").loc["GPP"]
finding(
    "few-labels",
    "With {count} labels, GPP's mean test accuracy is {accuracy:.3f}. It differs by "
    "**{over_lambda:.3f}** from that of MD with λ chosen by the same labels, and by "
    "{over_logistic:.3f} from logistic regression's. Any 95% interval is over models and data sets.",
    count=count,
    accuracy=over_lambda["accuracy"],
    over_lambda=over_lambda,
    over_logistic=pb.mean_over_cells(at_count, against="logistic regression").loc["GPP"],
)

# %% [markdown]
# ## Limits
#
# These are means over cells, and may not hold in yours. Five values of $\lambda$ are a coarser
# search than MD-Acc's. A supervised probe also answers another
# question: what *can* be read from the states, and not what stands out in them.

# %% [markdown] tags=["published"]
# > **In the published run:** our cells differ so much that the interval of GPP's lead includes zero, and
# > we chose the advice with these results in view. Logistic regression, in the form shown, does as well.
# > A probe need not transfer: on average, all of another data set's labels did no better than two of
# > one's own.

# %% [markdown]
# ## Exercise
#
# The displacements are already centred, on all the training pairs. `pb.GPP(centre=True)` centres them
# again, on the few labelled pairs alone. Does that help or harm, with eight labels?

# %% tags=["solution"]
accuracies = {False: [], True: []}
for cell, _ in itertools.product(cells, range(3)):
    few = rng.permutation(np.flatnonzero(cell.labelled_train))[:8]
    for centre, found in accuracies.items():
        gpp = pb.GPP(centre=centre).fit(cell.displacements[few], cell.y[few])
        found.append(gpp.score(cell.displacements[cell.test], cell.y_test))
for centre, found in accuracies.items():
    print(f"With centre={centre}, the mean test accuracy is {np.mean(found):.3f}.")
