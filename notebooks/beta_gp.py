# %% [markdown]
# # The Beta GP
#
# A probe that says 0.5 may mean "this is a borderline case" or "I have no idea". Gaussian Process
# Probes (GPP; Wang et al., 2023) tell the two apart, by keeping a whole distribution over linear
# probes in place of one. There is nothing to train: the posterior has a closed form.
#
# We did not have the body of that paper. This part follows Shin Yun Seop's seminar slides on it,
# which give the posterior in full, and the authors' code in `google-research/gpax`.

# %% tags=["parameters"]
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds

# %% tags=["remove-input"]
import probebook as pb
from probebook.book.display import say, show, table
from probebook.figures import gpp as figures
from probebook.evaluation.gpp import beta

# %% [markdown]
# ## The prior
#
# Let $g(a)$ be the probability that an input with activations $a$ has label 1. A natural belief
# about a probability is a Beta distribution, and a Beta variable is $x_\alpha / (x_\alpha + x_\beta)$
# for two Gamma variables. GPP replaces each Gamma by the log-normal with the same mean and variance:
#
# $$
# g = \sigma(f_\alpha - f_\beta), \qquad f_\alpha, f_\beta \sim \mathcal{GP}(\mu, k)
# $$
#
# To imitate $\text{Beta}(\varepsilon, \varepsilon)$ it takes $v = \log(1/\varepsilon + 1)$ and
# $\mu = \log\varepsilon - v/2$. The kernel is a cosine, so a draw is a linear probe:
#
# $$
# k(a, a') = v\,\frac{a^\top a' + 1}{\sqrt{\lVert a\rVert^2 + 1}\,\sqrt{\lVert a'\rVert^2 + 1}}
# $$

# %% tags=["remove-input"]
priors = beta.priors([0.01, 0.1, 1.0])
show(
    "gpp-priors",
    priors,
    figures.priors(priors),
    caption="A small ε expects g near 0 or 1. The imitation is close at ε = 1, and much less "
    "extreme than the Beta distribution for a small ε.",
    alt="Histograms of GPP's prior over the probability g for three values of epsilon, each with "
    "the outline of the Beta distribution that it imitates.",
)

# %% [markdown]
# ## What an observation does
#
# A positive label would turn $\text{Beta}(\varepsilon, \varepsilon)$ into
# $\text{Beta}(\varepsilon + s, \varepsilon)$, where the **strength** $s$ says how much one label
# counts. GPP takes the log-normal of each of those two Gammas as a noisy observation of $f_\alpha$
# or $f_\beta$. What remains is ordinary Gaussian process regression, done twice.

# %% tags=["remove-input"]
updated = beta.one_observation(eps)
show(
    "gpp-strength",
    updated,
    figures.strength(updated),
    caption=f"The strength sets how far one positive label moves the belief at that same input. ε = {eps:g}.",
    alt="The mean of g after one positive label rises from one half towards one with the strength, "
    "for GPP and for the exact Beta update.",
)

# %% [markdown]
# ## Three measures
#
# At a query, the posterior is a distribution over $g$. GPP sums it up in three numbers:
#
# - The **judged probability** is the mean of $g$.
# - **Alea** is the label's expected entropy. It is high when the concept itself is fuzzy there.
# - **Episteme** is minus the entropy of $g$. Mind the sign: it is high when the probe is *sure*.
#
# The slides' Figure 1 follows them as observations accumulate. We observe one input again and
# again, with a fixed share of positive labels.

# %%
gpp = pb.GPP(eps=eps, strength=strength)
measures = beta.accumulating(gpp)

# %% tags=["remove-input"]
show(
    "gpp-figure-1",
    measures,
    figures.accumulating(measures),
    caption="After the slides' Figure 1. Observations raise episteme whatever they say, while alea "
    "settles at a level that depends on how mixed they are. Entropies are in nats.",
    alt="Judged probability, alea and episteme against the number of observations, for labels that "
    "are 50, 75 and 100 per cent positive.",
)
last = measures.query("share == 0.75").iloc[-1]
say(
    f"GPP averages logits and not labels, so it need not converge to the true share. With 75% of "
    f"{last['observations']:.0f} labels positive, it judges the probability to be {last['judged']:.2f}."
)

# %% [markdown]
# ## Fuzzy is not the same as unknown
#
# Put observations along a line in the plane: label 0 on the left, 1 on the right, and a mixture
# in the middle. Then ask about A, in the mixture, and about B, far from everything.

# %%
observed = beta.strip()
gpp.fit(observed[["x", "y"]], observed["label"])
places = beta.measures_at(gpp, beta.places())

# %% tags=["remove-input"]
grid = beta.measures_at(gpp, beta.plane())
show(
    "gpp-plane",
    grid,
    figures.plane(grid, observed, places),
    caption="Alea peaks where labels were seen to disagree. Episteme is lowest where none were "
    "seen. The observations are invented, and lie on the line through A; the two labels are drawn apart.",
    alt="Three maps of a plane, of judged probability, alea and episteme, with a horizontal strip "
    "of observations and two marked queries.",
)

# %% tags=["remove-input"]
table("gpp-places", places.drop(columns=["x", "y"]), "The three measures at the two queries.")

# %% tags=["summary", "remove-input"]
a, b = places.to_dict("records")
say(
    f"In the example below, GPP judges two queries alike, at {a['judged']:.2f} and {b['judged']:.2f}. "
    f"Its episteme tells them apart: {a['episteme']:.2f} among mixed labels, and {b['episteme']:.2f} "
    "far from any."
)

# %% [markdown]
# ## Limits
#
# The kernel sees only the direction of $[a, 1]$, so an input can be far away and still look
# familiar. And episteme is high near $g = 0$ or $1$ partly because the sigmoid squeezes any
# distribution there. The variance of $f_\alpha - f_\beta$, the **latent variance**, is free of that.
#
# The authors estimate the measures from 100,000 draws. Each is a one-dimensional Gaussian integral,
# so the library uses quadrature.
#
# **Try it.** Set `strength` to 1, and see how the judged probability of the 75% labels changes.
