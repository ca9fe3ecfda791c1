# %% [markdown]
# # Fuzzy concepts and unfamiliar inputs
#
# Ranking well is not what GPP is for. Its promise is to know when a concept is fuzzy, and when an
# input is unlike anything that it has seen. We test both, on the scenes and on photographs.

# %% tags=["parameters"]
embeddings: str = ""  # a folder from `probebook record`; by default the recorded ones
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
repeats: int = 12
seed: int = 0

# %% tags=["remove-input"]
import probebook as pb
from probebook.book.display import show, verdicts
from probebook.figures import gpp as figures
from probebook.figures.curves import curves
from probebook.evaluation.gpp import uncertainty
from probebook.vision.embedded import load_images
from probebook.evaluation.intervals import over_repeats

# %% [markdown]
# The first model is [M1](representations.ipynb), probed for a warm floor. The second is the
# pretrained `facebook/dinov2-small` on 1,000 test images of Fashion-MNIST, probed for footwear. The
# slides do not show these experiments. We follow the replication `PatP15/gpax-multiclass`, and add
# the second model.
#
# ## A fuzzy concept
#
# Keep each positive label with a probability of 0.25, 0.5, 0.75 or 1, and otherwise flip it. The
# true probability of a label is then known: that level for a positive image, and 0 for the rest.

# %%
images, gpp = load_images(embeddings), pb.GPP(eps, strength)
queries = uncertainty.fuzzy(images, gpp, repeats, seed)

# %% tags=["remove-input"]
most = queries[queries["observations"] == 128]
most = most.rename(columns={"true": "true probability", "judged": "judged probability"})
judged = over_repeats(most, ["images", "method", "true probability"], "judged probability")
judged = judged.sort_values("true probability", kind="stable")
figure = curves(
    judged, "true probability", "judged probability", "method", split=["images"], log=False
)
for panel in figure.axes:
    panel.axline((0, 0), slope=1, color="grey", linestyle=":", linewidth=1)
show(
    "fuzzy-judged",
    judged,
    figure,
    caption="Mean judged probability on held-out images after 128 observations. The dotted line is "
    f"the truth, and bands are 95% intervals over {repeats} draws.",
    alt="Judged against true probability for GPP and LPE, on scenes and on Fashion-MNIST.",
)

# %% [markdown]
# A right mean can hide much scatter between images. The correlation, taken over single images at
# all four levels, counts that too.

# %% tags=["remove-input"]
tracked = uncertainty.correlations(queries)
correlations = over_repeats(tracked, ["images", "method", "observations"], "correlation")
show(
    "fuzzy-correlation",
    correlations,
    curves(correlations, "observations", "correlation", "method", split=["images"]),
    caption="Pearson's correlation of judged and true probability on held-out images.",
    alt="The correlation of judged and true probability against observations, for GPP and LPE.",
)

# %% [markdown]
# ## Sure of a half
#
# A probe should be able to become *sure* that a probability is one half, and it should not be sure
# of anything after two observations. LPE's episteme comes from the spread of its members.

# %% tags=["remove-input"]
first = queries["images"].iloc[0]
one = queries.query("images == @first and repeat == 0 and level == 0.5")
one = one[["method", "observations", "judged", "episteme"]]
show(
    "fuzzy-episteme",
    one,
    figures.episteme_against_judged(one),
    caption="With two observations all bootstrap samples are the same, so LPE is as sure as our "
    f"floor on its variance allows. Held-out images of {first}, at the level 0.5, in one draw.",
    alt="Scatter plots of episteme against judged probability for GPP and LPE, coloured by the "
    "number of observations.",
)

# %% [markdown]
# ## Unfamiliar inputs
#
# Now the probe observes no capsules, or no bags and trousers. Can it tell those from the kinds that
# it has seen? Can it tell images of random noise? GPP uses its latent variance. **MaxProb** uses one
# logistic regression's confidence, and **Mahalanobis** the distance to the nearer class mean.

# %%
detected = uncertainty.unfamiliar(images, gpp, repeats, seed)

# %% tags=["remove-input"]
aurocs = over_repeats(detected, ["images", "unfamiliar", "method", "observations"], "AUROC")
show(
    "unfamiliar",
    aurocs,
    curves(aurocs, "observations", "AUROC", "method", split=["images", "unfamiliar"], level=0.5),
    caption="Telling familiar held-out images from unfamiliar ones. Below the dotted line, a score "
    "takes the unfamiliar images for the more familiar.",
    alt="Four panels of AUROC against observations, for GPP, LPE, MaxProb and Mahalanobis.",
)

# %% [markdown] tags=["published"]
# The mean hides a split. GPP is among the best in three of the tests. But it takes noise for *more*
# familiar than M1's scenes, perhaps because its kernel sees an embedding's direction and not its length.
# Mahalanobis does badly with fewer observations than dimensions, since its pseudo-inverse ignores
# every direction in which they did not vary.

# %% tags=["summary", "remove-input"]
verdicts("uncertainty", uncertainty.claims(tracked, detected))

# %% [markdown]
# ## Limits
#
# LPE needs both classes, so labels are drawn again until a positive one survives. With two
# observations that removes the fuzziness altogether. The capsules are unfamiliar to the probe, but
# M1 was trained on them. The baselines keep their default settings, as GPP does.
#
# **Try it.** Set `eps` to 1, a prior that expects fuzzy concepts.
