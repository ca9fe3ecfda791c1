# %% [markdown]
# # What does a network represent?
#
# Can a handful of labelled examples tell us which concepts a network has learnt?
# {cite:t}`wang2023` say that [GPP](beta_gp.ipynb) can. To test that, we need to know what a network
# was taught. So we teach one network only colours, another only shapes and sizes, and a third both,
# and then probe each for what it was taught and for what it was not.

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
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import card, finding, show, table
from probebook_app.chapter.needs import image_needs
from probebook_app.vision import scenes
from probebook_app.vision.embedded import SECOND_CNNS, Images, load_images

needs = image_needs(embeddings)

# %% [markdown]
# ## Three networks
#
# The paper uses 3D Shapes {cite:p}`burgess2018`, a set of pictures in which each **scene** is fixed
# by six factors: the hues of its floor, wall and object, and the object's size, shape and
# orientation. The slides of {cite:t}`shin2024` show the result, as their Figure 2, and little of the
# set-up. Our set-up comes from a third party's replication {cite:p}`gpaxmulticlass`, and may differ
# from the paper's.

# %%
images = load_images(embeddings)

# %% tags=["hide-input"]
with plots.styled():
    figure, (panel,) = plots.panels(height=1.8)
    panel.imshow(np.vstack([np.hstack(list(row)) for row in np.split(images.gallery, 2)]))
    panel.set_axis_off()
origin = "from 3D Shapes"
if images.about["origin"] == "rendered":
    origin = "rendered by this project to stand in for 3D Shapes"
show(
    "gallery",
    pd.DataFrame(images.gallery_factors, columns=list(scenes.FACTORS)),
    figure,
    caption=f"Sixteen held-out scenes, {origin}.",
    alt="Sixteen small pictures, each of a coloured cube, cylinder, sphere or capsule on a coloured "
    "floor before a coloured wall.",
)

# %% [markdown]
# Call five of the ten hues warm, and half of the sizes large. We trained three small convolutional
# networks (the usual kind for pictures), all of one design, to classify the scenes. **M3** had to say
# which surfaces are warm, **M2** the object's shape and whether it is large, and **M1** all of
# that. (The slides call M1's task a colour task. In the replication it includes geometry too.) A
# probe reads a network's last hidden layer, an **embedding** of 64 numbers.

# %% tags=["hide-input"]
table(
    "networks",
    images.accuracies,
    f"Each network was trained on {images.about['training']:,} scenes, and is scored on "
    f"{len(images.networks['M1'].X):,} others. Chance is one over the number of classes.",
)

# %% [markdown]
# To see what teaching did, draw each embedding in its first two **principal components**, the
# directions in which it varies most. They use no label.

# %%
planes = {
    name: PCA(2, svd_solver="full").fit_transform(images.networks[name].X[:300])
    for name in ("M3", "M2")
}

# %% tags=["summary", "hide-input"]
SHOWN = ["warm floor", "large"]
TAUGHT = {"M3": "colour", "M2": "shape and size"}
flags = {concept: images.networks["M2"].concepts[concept][:300].astype(int) for concept in SHOWN}
with plots.styled():
    figure, axes = plots.panels(2, 2, height=5.4)
    for panel, (concept, name) in zip(axes, itertools.product(SHOWN, planes), strict=True):
        plots.scatter_by_label(panel, *planes[name].T, flags[concept], size=14, names=("no", "yes"))
        panel.set(
            title=f"Taught {TAUGHT[name]} ({name}).\n{concept.capitalize()}?", xticks=[], yticks=[]
        )
        panel.set(xlabel="first component", ylabel="second component")
    plots.legend(figure)
points = {f"{name} {axis}": planes[name][:, k] for name in planes for k, axis in enumerate("xy")}
show(
    "taught-planes",
    pd.DataFrame(points | flags),
    figure,
    caption="The same 300 held-out scenes, as two networks embed them. Each panel shows one network, "
    "and colours the scenes by one question. Where the colours lie apart, a few labels can find "
    "the answer. The plane shows two of the embedding's 64 dimensions.",
    alt="Four scatter plots of the embeddings of the networks M3 and M2, coloured by whether the "
    "floor is warm and by whether the object is large.",
)

# %% [markdown] tags=["summary"]
# **The rule to remember.** Give a probe a few labels, and compare networks on one concept. If teaching
# made the concept easy to read, the network that was taught it should lead, and on another concept the
# lead should change sides.

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** yes, eight labelled pictures show what a network was taught. But that is
# > not special to GPP. Logistic regression, the ordinary linear probe, shows it as well.

# %% [markdown]
# ## Probing them
#
# A **concept** is a question about a scene, with the answer yes or no. We ask three about colour and
# two about geometry (spheres and capsules are round-topped). The probes are GPP and, to see whether
# GPP matters, **logistic regression**, which fits the one linear probe that best suits the labels.

# %%
CONCEPTS = {
    "colour": ["warm floor", "warm wall", "warm object"],
    "geometry": ["large", "round-topped"],
}
probes = {"GPP": pb.GPP(eps, strength), "logistic regression": LogisticRegression(max_iter=1000)}

# %% [markdown]
# A probe is fitted to a few labelled scenes, its **observations**. The networks never saw them, and
# half of them have the concept. The probe is then scored on other scenes by **AUROC**: the chance
# that it ranks a scene with the concept above one without, so that 0.5 is guessing and 1 is
# perfect. We repeat this with new observations, taking the concepts in turn. Every network and
# probe gets the same scenes: `balanced` draws them, and `test` marks those that it never draws.


# %%
def probe_networks(images: Images, counts: list[int]) -> pd.DataFrame:
    rows = []
    for task, count, repeat in itertools.product(CONCEPTS, counts, range(repeats)):
        concept = CONCEPTS[task][repeat % len(CONCEPTS[task])]
        for name, network in images.networks.items():
            A, y = network.balanced(concept, count, np.random.RandomState([seed, count, repeat]))
            for method, probe in probes.items():
                p = probe.fit(A, y).predict_proba(network.X[network.test])[:, 1]
                auroc = roc_auc_score(network.concepts[concept][network.test], p)
                rows.append((method, task, name, count, repeat, auroc))
    columns = ["method", "task", "network", "observations", "repeat", "AUROC"]
    return pd.DataFrame(rows, columns=columns)


scores = probe_networks(images, [2, 4, 8, 16, 32, 64, 128])
curves = pb.intervals.over_repeats(scores, ["method", "task", "network", "observations"], "AUROC")

# %% tags=["hide-input"]
show(
    "gpp-figure-2",
    curves,
    plots.curves(curves, "observations", "AUROC", "network", split=["task", "method"], level=0.5),
    caption="M2 was taught no colour and M3 no geometry, so their lines should stay low there. "
    "Held-out scenes; GPP's panels follow the slides' Figure 2. Bands are 95% intervals over "
    f"{repeats} draws of the observations, and the dotted line is guessing.",
    alt="Four panels of AUROC against the number of observations: GPP and logistic regression, on "
    "colour and on geometry, each with a line for the networks M1, M2 and M3.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** where a network was taught the concept, eight observations take either
# > probe most of the way to a perfect score. Where it was not, they leave the probe near guessing.

# %% [markdown]
# ## How large is the gap?
#
# M2 and M3 are each other's control. If one network were simply better, it would lead on both
# tasks. So we take M3's lead over M2 on colour, and M2's lead over M3 on geometry, and call the
# smaller of the two the **gap**. In AUROCs,
#
# $$
# \begin{aligned}
# &\text{gap} = \min\big( \\
# &\quad \text{colour}_\text{M3} - \text{colour}_\text{M2}, \\
# &\quad \text{geometry}_\text{M2} - \text{geometry}_\text{M3}\big) .
# \end{aligned}
# $$ (representations-gap)
#
# It is about 0.5 if each network holds only what it was taught, and at most 0 if one leads on both.
# `resampled_means` gives each mean many times over, from resampled repeats, and their spread gives the
# 95% interval.


# %%
def gap(scores: pd.DataFrame, method: str, count: int) -> pb.intervals.Estimate:
    chosen = scores[(scores["method"] == method) & (scores["observations"] == count)]
    auroc = pb.intervals.resampled_means(chosen, ["task", "network"], "AUROC")
    on_colour = auroc["colour", "M3"] - auroc["colour", "M2"]
    on_geometry = auroc["geometry", "M2"] - auroc["geometry", "M3"]
    return pb.intervals.Estimate.from_resamples(np.minimum(on_colour, on_geometry))


few = {method: gap(scores, method, 8) for method in probes}
many = {method: gap(scores, method, 128) for method in probes}

# %% tags=["hide-input"]
card(
    "taught-concepts",
    "With about ten observations, a probe shows which concepts a network was taught",
    paper="the slides' Figure 2, with no number",
    quantity="With eight observations, GPP's gap in AUROC",
    ours=few["GPP"],
    above=0.05,
)

# %% tags=["hide-input"]
finding(
    "taught-gap-many",
    "With 128 observations the gap is {gpp:.2f} for GPP, and {logistic:.2f} for logistic regression.",
    gpp=many["GPP"],
    logistic=many["logistic regression"],
)

# %% [markdown] tags=["published"]
# > **In the published run:** more labels narrow the gap. M3 was never asked about geometry, but its
# > embedding keeps some of it, and with enough labels logistic regression finds that. GPP finds less,
# > so its wider gap comes from overlooking what is there. A high score from many labels shows that a
# > concept can be read from a network. It does not show that the network was taught it.
# >
# > Could all this be the luck of one training run? We trained the three networks again, from another
# > seed and on other scenes.

# %% tags=["published"]
second = probe_networks(load_images(SECOND_CNNS), [8])
again = {method: gap(second, method, 8) for method in probes}

# %% tags=["published", "hide-input"]
finding(
    "taught-gap-second",
    "On the book's second set of networks, the gap with eight observations is {gpp:.2f} for GPP, and "
    "{logistic:.2f} for logistic regression.",
    gpp=again["GPP"],
    logistic=again["logistic regression"],
)

# %% tags=["summary", "hide-input"]
finding(
    "taught-gap",
    "We score a probe from 0.5, for guessing, to 1. With eight labelled pictures, GPP scores "
    "{gpp.value:.2f} higher on a network that was taught the concept than on one that was not. For "
    "logistic regression that gap is {logistic:.2f}.",
    gpp=few["GPP"],
    logistic=few["logistic regression"],
)

# %% [markdown]
# ## Limits
#
# This is an easy test. The networks are small, the factors are independent, and the probe reads the
# layer just before the answer, where training has made each taught concept linear. A large model
# trained on many things need not separate so cleanly. The intervals cover the draw of the
# observations, and not the training of the networks. The card's threshold is ours.
#
# What GPP adds to logistic regression is a measure of its own uncertainty, which
# [the next chapter](uncertainty.ipynb) tests.

# %% [markdown]
# ## Exercise
#
# M3 was taught no geometry. Does GPP find more of it there if it trusts each label more? Give it 128
# observations of "large", raise its `strength`, and compare it with logistic regression.

# %% tags=["solution"]
m3 = images.networks["M3"]
A, y = m3.balanced("large", 128, np.random.RandomState(seed))
rivals = {f"GPP, strength {s}": pb.GPP(eps, s) for s in (5, 100, 10_000)}
for method, probe in (rivals | {"logistic regression": LogisticRegression(max_iter=1000)}).items():
    p = probe.fit(A, y).predict_proba(m3.X[m3.test])[:, 1]
    print(f"{method}: AUROC {roc_auc_score(m3.concepts['large'][m3.test], p):.2f}")
