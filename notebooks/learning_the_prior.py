# %% [markdown]
# # Learning the prior
#
# A [Gaussian Process Probe](beta_gp.ipynb) (GPP) learns a concept from a few labelled inputs, its
# **observations**. It leaves two numbers to the researcher, which we call its **prior**:
# $\varepsilon$, the count that each label has before any observation, and the strength $s$ that one
# observation adds. Their defaults are $\varepsilon = 0.1$ and $s = 5$. The slides of
# {cite:t}`shin2024` end by asking whether such numbers could be learnt. Can they, and from how many
# observations? This experiment is ours.

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** they can, from a few dozen observations, and it matters most when labels
# > are noisy. With eight it gains nothing on average.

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
from sklearn.metrics import log_loss

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show
from probebook_app.chapter.needs import image_needs
from probebook_app.vision.embedded import load_images

needs = image_needs(embeddings)

# %% [markdown]
# A Gaussian process is usually tuned by the probability that it gives to its targets, the values that
# it regresses on. That will not do here: GPP's targets change with $\varepsilon$ and $s$. The labels do not.
# So `learn_prior` maximises the probability of each label $y_i$ given all the others, $y_{-i}$:
#
# $$
# \sum_i \log p\,(y_i \mid y_{-i};\, \varepsilon, s) ,
# $$ (learning_the_prior-objective)
#
# with a weak pull towards the starting values.

# %%
given = pb.GPP(eps, strength)
learnt = pb.GPP(eps, strength, learn_prior="symmetric")  # One ε for both labels.

# %% [markdown]
# We use two image models: our small network [M1](representations.ipynb) on rendered scenes, and the
# pretrained vision model DINOv2 on Fashion-MNIST, a set of small grey pictures of clothes. On each we try
# a balanced concept, a rare one, and the balanced one with a fifth of its labels flipped.
#
# We score held-out images by **log loss**, the mean
# of minus the logarithm of the probability given to their labels. The **gain** is how far learning
# lowers it.

# %%
images, problems = load_images(embeddings), []
for model, balanced, rare in [
    (images.networks["M1"], "warm object", "all warm"),
    (images.fashion, "pullover, coat or footwear", "shirt"),
]:
    flipped = np.random.RandomState(seed).uniform(size=len(model.X)) < 0.2
    problems.append((model, "balanced", model.concepts[balanced]))
    problems.append((model, "rare", model.concepts[rare]))
    problems.append((model, "noisy", model.concepts[balanced] ^ flipped))

# %%
rows = []
for (model, concept, y), count, repeat in itertools.product(problems, [8, 32, 128], range(repeats)):
    rng = np.random.RandomState([seed, count, repeat])
    observed = rng.permutation(np.flatnonzero(model.pool))[:count]
    losses = []
    for gpp in (given, learnt):
        gpp.fit(model.X[observed], y[observed])
        losses.append(log_loss(y[model.test], gpp.predict_proba(model.X[model.test])))
    rows.append((model.title, concept, count, repeat, *losses, learnt.strength_))

columns = ["images", "concept", "observations", "repeat", "given", "learnt", "s"]
results = pd.DataFrame(rows, columns=columns).eval("gain = given - learnt")
gains = pb.intervals.over_repeats(results, ["images", "concept", "observations"], "gain")
overall = pb.intervals.over_repeats(results, ["observations"], "gain").set_index("observations")
most = results.query("observations == 128")
by_concept = pb.intervals.over_repeats(most, ["concept"], "gain").set_index("concept")
strengths = most.groupby("concept")["s"].median()

# %% tags=["hide-input"]
gains = gains.rename(columns={"gain": "gain in log loss"})
show(
    "prior-log-loss",
    gains,
    plots.curves(gains, "observations", "gain in log loss", "concept", split=["images"], level=0),
    caption="Above the dotted line, the learnt prior predicts held-out labels better than the given "
    f"one. Bands are 95% intervals over {repeats} draws of the observations.",
    alt="The gain in log loss against the number of observations, for a balanced, a rare and a noisy "
    "concept, on scenes and on Fashion-MNIST.",
)

# %% tags=["hide-input"]
finding(
    "prior-noisy",
    "With 128 observations the gain is {noisy:.3f} on noisy labels, and {balanced:.3f} on the same "
    "labels without noise. On the rare concepts it is {rare:.3f}. The median learnt strength is "
    "{s_noisy:.1f} with noise and {s_balanced:.1f} without.",
    noisy=by_concept.loc["noisy"],
    balanced=by_concept.loc["balanced"],
    rare=by_concept.loc["rare"],
    s_noisy=strengths["noisy"],
    s_balanced=strengths["balanced"],
)

# %% [markdown] tags=["published"]
# > **In the published run:** GPP meets noise as it should, by trusting each label less. On
# > Fashion-MNIST, learning helps only with the noisy labels. With eight observations of a rare concept,
# > it does harm.

# %% tags=["summary", "hide-input"]
finding(
    "prior-gain",
    "Log loss is the error of held-out probabilities. Over six concepts, learning ε and s lowers it by "
    "{few:.3f} with eight observations. With 32 the gain is {some:.3f}. With 128 it is {many:.3f}, "
    "from a log loss of {given:.2f}.",
    few=overall.loc[8],
    some=overall.loc[32],
    many=overall.loc[128],
    given=most["given"].mean(),
)

# %% [markdown]
# ## Limits
#
# The intervals cover the draw of the observations, and not the choice of concepts. A change in
# $\varepsilon$ can make up for one in $s$, so neither learnt value says much by itself.

# %% [markdown]
# ## Exercise
#
# `learn_prior="asymmetric"` gives each label its own $\varepsilon$. For the rare concept "shirt", which
# label should get the smaller one? Does it lower the log loss, on one draw of 128 observations?

# %% tags=["solution"]
model, y = images.fashion, images.fashion.concepts["shirt"]
observed = np.random.RandomState(seed).permutation(np.flatnonzero(model.pool))[:128]
for how in (None, "symmetric", "asymmetric"):
    gpp = pb.GPP(eps, strength, learn_prior=how).fit(model.X[observed], y[observed])
    loss = log_loss(y[model.test], gpp.predict_proba(model.X[model.test]))
    print(
        f"{how}: ε is {gpp.eps_[0]:.2f} for shirts, {gpp.eps_[1]:.2f} for others; loss {loss:.3f}"
    )
