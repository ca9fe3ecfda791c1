# %% [markdown]
# # What does a model represent?
#
# [GPP](beta_gp.ipynb) is meant to show which concepts a model has learnt, from a handful of labelled
# observations. The test is to train networks whose lessons we know, and to probe each for what it was
# taught and what it was not. This is Figure 2 in the slides of {cite:t}`shin2024`.
#
# There are three small convolutional networks (CNNs). **M2** is taught only the geometry of some
# scenes, **M3** only their colours, and **M1** both. A probe is scored by **AUROC**: the chance
# that it ranks a random positive scene above a random negative one, so that 0.5 is guessing and 1
# is perfect. We also follow **episteme**, GPP's measure of how sure it is, in
# [nats](beta_gp.ipynb).

# %% [markdown] tags=["published", "summary"]
# **Eight labelled scenes show what a network was taught.** But any linear probe shows it about as
# well.

# %% tags=["parameters"]
embeddings: str = ""  # a folder from `probebook record`; by default the recorded ones
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
repeats: int = 12
seed: int = 0

# %% tags=["needs", "hide-input"]
import itertools

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import probebook as pb
from probebook.book import plots
from probebook.book.display import say, show, table, verdicts
from probebook.book.needs import image_needs
from probebook.book.plots import curves
from probebook.evaluation import intervals
from probebook.evaluation.claims import Claim
from probebook.evaluation.intervals import Estimate, over_repeats
from probebook.gpp import uncertainty_baselines
from probebook.gpp.logistic import logistic_logits
from probebook.vision import scenes
from probebook.vision.embedded import Images, load_images

needs = image_needs(embeddings)

# %% [markdown]
# ## Scenes with six factors
#
# {cite:t}`wang2023` use 3D Shapes {cite:p}`burgess2018`, in which a scene is fixed by the hues of its
# floor, wall and object, and by the object's scale, shape and orientation. The slides give no more of
# the set-up. Ours follows a third party's replication {cite:p}`gpaxmulticlass`, and may differ from
# the paper's.


# %% tags=["hide-input"]
@plots.styled()
def gallery(pictures: scenes.Images) -> Figure:
    figure, (panel,) = plots.panels(height=1.8)
    panel.imshow(np.vstack([np.hstack(list(row)) for row in np.split(pictures, 2)]))
    panel.set_axis_off()
    return figure


images = load_images(embeddings)
rendered = images.about["origin"] == "rendered"
show(
    "gallery",
    pd.DataFrame(images.gallery_factors, columns=list(scenes.FACTORS)),
    gallery(images.gallery),
    caption="Sixteen held-out scenes, "
    + ("rendered by this project to stand in for 3D Shapes." if rendered else "from 3D Shapes."),
    alt="Sixteen small pictures, each of a coloured cube, cylinder, sphere or capsule on a coloured "
    "floor before a coloured wall.",
)

# %% [markdown]
# ## Three networks
#
# Call five of the ten hues warm, and half of the scales large. The three networks have one design,
# and were trained to classify the scenes by different things. A probe reads their last hidden
# layer, an **embedding** of 64 numbers. The slides call M1's task a colour task; in the replication
# it includes geometry too.

# %% tags=["hide-input"]
table(
    "networks",
    images.accuracies,
    f"Each was trained on {images.about['training']:,} scenes, and is scored on "
    f"{len(images.networks['M1'].X):,} others. Their embeddings are recorded.",
)

# %% [markdown]
# ## Probing them
#
# Task **P1** asks about colour: is the floor, the wall or the object warm? Task **P2** asks about
# geometry: is the object large, or round-topped? A probe observes a few scenes that the networks never
# saw, half of them positive, and is scored on others.

# %% tags=["hide-input"]
COUNTS = (2, 4, 8, 16, 32, 64, 128)
COLOUR, GEOMETRY = "P1, colour", "P2, geometry"
TASKS = {COLOUR: ("warm floor", "warm wall", "warm object"), GEOMETRY: ("large", "round-topped")}


def learning_curves(images: Images, gpp: pb.GPP, repeats: int, seed: int) -> pd.DataFrame:
    """Held-out AUROC. Repeats take a task's concepts in turn; all networks see the same scenes."""
    rows = []
    for task, count, repeat in itertools.product(TASKS, COUNTS, range(repeats)):
        concept = TASKS[task][repeat % len(TASKS[task])]
        for network, view in images.networks.items():
            rng = np.random.RandomState([seed, count, repeat])
            (A, y), Q = view.balanced(concept, count, rng), view.X[~view.pool]
            measures = gpp.fit(A, y).measures(Q)
            scores = {
                "GPP": measures.judged_probability,
                "LPE": uncertainty_baselines.lpe(A, y, Q, rng).judged_probability,
                "logistic regression": logistic_logits(A, y, Q)[0],
                "linear SVM": uncertainty_baselines.svm_margin(A, y, Q),
            }
            shuffled = gpp.fit(A, rng.permutation(y)).measures(Q[:200]).episteme.mean()
            for method, score in scores.items():
                episteme = measures.episteme.mean() if method == "GPP" else np.nan
                value = roc_auc_score(view.concepts[concept][~view.pool], score)
                rows.append((task, network, method, count, repeat, value, episteme, shuffled))
    columns = ["task", "network", "method", "observations", "repeat", "AUROC", "episteme"]
    return pd.DataFrame(rows, columns=[*columns, "episteme, labels shuffled"])


# %% tags=["hide-input"]
results = learning_curves(images, pb.GPP(eps, strength), repeats, seed)

# %% tags=["hide-input"]
means = over_repeats(results, ["task", "network", "method", "observations"], "AUROC")
ours = means[means["method"] == "GPP"]
show(
    "gpp-figure-2",
    ours,
    curves(ours, "observations", "AUROC", "network", split=["task"], level=0.5),
    caption="The slides' Figure 2: GPP on each network. M2 was taught no colour, and M3 no "
    f"geometry. Bands are 95% intervals over {repeats} draws of the observations.",
    alt="AUROC against the number of observations for three networks, on colour concepts and on "
    "geometry concepts.",
)

# %% [markdown]
# Is that GPP's doing, or would any linear probe do? **LPE**, the linear probe ensemble, averages a
# hundred logistic regressions, each fitted to a resample of the observations. We also try one
# logistic regression, and a linear support vector machine (SVM).

# %% tags=["hide-input"]
show(
    "gpp-baselines",
    means,
    curves(
        means, "observations", "AUROC", "method", split=["task", "network"], columns=3, level=0.5
    ),
    caption="The four probes, given the same observations.",
    alt="Six panels of AUROC against observations, for each task and network, with a line for GPP, "
    "LPE, logistic regression and a linear SVM.",
)
overall = results.groupby("method", sort=False)["AUROC"].mean()
say(
    "Mean AUROC over all six panels: " + ", ".join(f"{k} {v:.3f}" for k, v in overall.items()) + "."
)

# %% [markdown] tags=["published"]
# The contrast between the networks needs no GPP. Where a network was taught the concept, the four
# probes are alike. Where it was not, the baselines dig out more of it than GPP does, most of all M3's
# geometry. So part of GPP's clean picture is that it overlooks faint signal.

# %% [markdown]
# ## Does it know that it knows?
#
# Episteme should rise with observations. We draw it for each network and task.

# %% tags=["hide-input"]
episteme = over_repeats(results.dropna(), ["task", "network", "observations"], "episteme")
show(
    "gpp-episteme",
    episteme,
    curves(episteme, "observations", "episteme", "network", split=["task"]),
    caption="GPP's mean episteme on the held-out scenes, in nats.",
    alt="Mean episteme against the number of observations, for each network and task.",
)


# %% [markdown] tags=["published"]
# From eight observations on, episteme rises by over 2 nats where the network was taught the
# concept, and by 0.2 to 0.4 where it was not. Counted from two observations, both claims about
# episteme would hold. We chose eight after seeing that most of the weak curves' rise is their first
# step.


# %% tags=["summary", "hide-input"]
def smaller_gap(results: pd.DataFrame, method: str, count: int) -> Estimate:
    some = results[(results["method"] == method) & (results["observations"] == count)]
    mean = intervals.resampled_means(some, ["task", "network"], "AUROC")
    gaps = mean[COLOUR, "M3"] - mean[COLOUR, "M2"], mean[GEOMETRY, "M2"] - mean[GEOMETRY, "M3"]
    return Estimate.from_resamples(np.minimum(*gaps))


def smallest_rise(results: pd.DataFrame, column: str, taught: bool) -> Estimate:
    """Each curve on its own, since a mean would hide a flat one."""
    mean = intervals.resampled_means(results.dropna(), ["task", "network", "observations"], column)
    untaught = [(COLOUR, "M2"), (GEOMETRY, "M3")]
    chosen = {key[:2] for key in mean if (key[:2] not in untaught) == taught}
    return Estimate.from_resamples(
        np.min([mean[*c, COUNTS[-1]] - mean[*c, 8] for c in chosen], axis=0)
    )


def judge(results: pd.DataFrame) -> list[Claim]:
    texts = {
        128: "A probe finds the concepts that its model was trained on, and does worse on others",
        8: "About ten observations are enough to see that",
    }
    gaps = [
        Claim(
            text,
            "no number, only the slides' Figure 2",
            f"At {count} observations, the lesser of M3's lead in AUROC over M2 on colour and M2's over M3 on geometry",
            "above",
            0.05,
            smaller_gap(results, "GPP", count),
            control=(
                "The same lead with logistic regression",
                smaller_gap(results, "logistic regression", count).value,
            ),
            headline=count == 128,
            quantity="the taught network's lead in AUROC",
            shown_in="gpp-figure-2",
        )
        for count, text in texts.items()
    ]
    rises = [
        Claim(
            f"Episteme rises with observations, for a concept that the model was {'' if taught else 'not '}taught",
            "no number, only the slides' Figure 1",
            "From 8 to 128 observations, the smallest rise of any such curve, in nats,",
            "above",
            0.1,
            smallest_rise(results, "episteme", taught),
            quantity="smallest rise in episteme",
            shown_in="gpp-episteme",
            control=(
                "The rise with shuffled labels",
                smallest_rise(results, "episteme, labels shuffled", taught).value,
            ),
        )
        for taught in (True, False)
    ]
    return gaps + rises


verdicts("representations", judge(results))

# %% [markdown]
# ## Limits
#
# Each network was trained once, so the intervals cover the choice of observations and nothing else.
# A network can keep a concept that it was never taught, and a probe that finds it is not wrong.
#
# **Try it.** With the real `3dshapes.h5`, run `probebook record scenes --shapes 3dshapes.h5 --out
# real`, and set `embeddings` to `"real"`.
