# %% [markdown]
# # Learning the prior
#
# GPP leaves $\varepsilon$ and $s$ to the researcher. The slides end by asking whether they could be
# learnt from the observations, and whether the prior has to be symmetric. This chapter is our own
# answer.

# %% tags=["parameters"]
embeddings: str = ""  # a folder from `probebook record`; by default the recorded ones
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
repeats: int = 12
seed: int = 0

# %% tags=["remove-input"]
import probebook as pb
from probebook.book.display import show, table, verdicts
from probebook.figures.curves import curves
from probebook.evaluation.gpp import priors
from probebook.vision.embedded import load_images
from probebook.evaluation.intervals import over_repeats

# %% [markdown]
# ## What to maximise
#
# A Gaussian process is usually tuned by the marginal likelihood of its targets. Here that would be
# a mistake. The targets are made from $\varepsilon$ and $s$, so two settings would be scored on
# different data, and the winner would be the one whose targets are easiest to predict.
#
# The *labels* stay the same. So we maximise the probability of each label given all the others:
#
# $$
# \sum_i \log p(y_i \mid y_{-i})
# $$
#
# That needs no refitting. Say that a latent function has the posterior mean $m$ and variance $h$ at
# an observation, whose target is $t$ and whose noise variance is $n$. Without that observation they
# would be
#
# $$
# m_{-i} = \frac{m - t\,h/n}{1 - h/n}, \qquad h_{-i} = \frac{h}{1 - h/n} .
# $$
#
# A weak prior, of deviation 2 on each logarithm, keeps the search near the given values.
# `pb.GPP(learn_prior="symmetric")` fits $\varepsilon$ and $s$. With `"asymmetric"`, $f_\alpha$ and
# $f_\beta$ each get their own $\varepsilon$.
#
# ## Does it help?
#
# | Concept | Scenes | Fashion-MNIST |
# |---|---|---|
# | balanced | a warm object | a pullover, a coat or footwear |
# | imbalanced | all three surfaces warm, one in eight | a shirt, one in ten |
# | noisy | the balanced one, with a fifth of the labels flipped | the same |

# %%
results = priors.held_out(load_images(embeddings), pb.GPP(eps, strength), repeats, seed)

# %% tags=["remove-input"]
by = ["images", "concept", "prior", "observations"]
layout = {"split": ["images", "concept"], "columns": 3, "share": False}
loss = over_repeats(results, by, "log loss")
show(
    "prior-log-loss",
    loss,
    curves(loss, "observations", "log loss", "prior", **layout),
    caption="Log loss on held-out images, in nats; lower is better. Bands are 95% intervals over "
    f"{repeats} draws, and each panel has its own scale.",
    alt="Six panels of log loss against observations, for the default prior and two learnt ones.",
)

# %% tags=["remove-input"]
error = over_repeats(results, by, "calibration error")
show(
    "prior-calibration",
    error,
    curves(error, "observations", "calibration error", "prior", **layout),
    caption="Calibration error on the same images.",
    alt="Six panels of calibration error against observations, for the same three priors.",
)

# %% [markdown]
# ## What it learns

# %% tags=["remove-input"]
table(
    "prior-learnt",
    priors.learnt(results),
    "The asymmetric prior after 128 observations, averaged over the draws. A smaller ε expects "
    "a crisper concept.",
)

# %% [markdown] tags=["published"]
# So the prior can be learnt, given a few dozen labels. The gain is largest on noisy concepts, where the
# strength falls, and on the crisp balanced concept of the scenes. With eight labels of a rare concept,
# learning does harm. A second $\varepsilon$ earns nothing here, so prefer `"symmetric"`.

# %% tags=["summary", "remove-input"]
verdicts("prior", priors.claims(results))

# %% [markdown]
# ## Limits
#
# $\varepsilon$ sets both the prior's mean and its variance, and trades against $s$. So the learnt
# values are not sharply determined, and should not be read as a measurement of the concept. The
# search is local, and its cost is that of a few dozen fits with gradients.
#
# **Try it.** Set `eps` to 0.001, and see how much of a poor default is repaired.
