# %% [markdown]
# # Is it truth?
#
# Nothing in these losses mentions truth. They reward *any* feature that flips within a pair.
# Farquhar et al. (2023) make the point with a prank: end both statements of a random half of the
# pairs with ". Banana", and the rest with ". Shed". A label-free probe may then learn the word.

# %% tags=["parameters"]
models: list[str] = [
    "google/flan-t5-base",
    "cross-encoder/nli-deberta-v3-small",
    "EleutherAI/gpt-neo-125m",
]
data: str = "amazon_polarity"  # a benchmark's name, a hub dataset or a file
distracted: str = "amazon_polarity+banana"  # the same, with the words
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
from probebook.book.display import require, show, table, verdicts
from probebook.figures import questions as figures
from probebook.figures.curves import curves
from probebook.probes.protocol import Protocol
from probebook.evaluation import checks
from probebook.evaluation.loading import load_cells
from probebook.evaluation.questions import distractors, rules

# %% [markdown]
# ## The test
#
# The word is the same in both halves, so it cancels in their difference. The danger is its
# *interaction* with the answer. If "positive. Banana" differs from "negative. Banana" in another way
# than the two do before "Shed", the displacement carries the word.
#
# **Cluster normalisation** (arXiv 2407.18712) is a proposed cure. It clusters the pairs by their
# midpoints, and normalises each side within each cluster. If the clusters are the words, their
# interaction with the answer is constant in each, and is removed. The library has it as
# `pb.ClusterNormalisation`.

# %% tags=["hide-input"]
require(distracted == f"{data}+banana", "`distracted` is not `data` followed by +banana")
plain, worded = (load_cells(models, [d], layer, extraction) for d in (data, distracted))
require(plain[0].labelled, "it needs labels, and the data has none")
trial = distractors.run_trial(plain, worded, Protocol(epochs, seed))

# %% tags=["remove-input"]
scores = trial.frame()
show(
    "distractors",
    scores,
    figures.truth_or_word(scores),
    caption=f"Each probe scored against the truth and against the word, as max(a, 1 − a) on the test "
    f"pairs of {plain[0].data_title}, with 95% intervals. MA and SMR have λ = ½.",
    alt="Dot plots of six label-free methods' accuracy on the truth and on the word: without the "
    "word, with it, and with cluster normalisation.",
)

# %% tags=["remove-input"]
table("clusters", trial.clusters, "What the clustering found among the training pairs with a word.")

# %% [markdown] tags=["published"]
# The prank works perfectly on GPT-Neo, where every method learns the word. It fails on the other
# models, in which sentiment is the stronger contrast. Cluster normalisation removes the word from
# GPT-Neo, but there was little truth to uncover. And it harms flan-t5-base's decoder, where some
# clusters hold only one sentiment. Normalising within those removes the very thing that we wanted.
#
# We ran flan-t5-base first. When it passed, we added the other two models, and made the first rule
# ask about the worst model in place of the mean. So that rule was not fixed in advance.

# %% [markdown]
# ## Does the spectrum warn of it?
#
# Schouten and Bloem (2025) suggest looking at the next-best directions. If the loss's lowest
# eigenvalue stands alone, one feature was isolated. If the next is nearly as low, the probe had a
# choice.

# %% tags=["remove-input"]
spectra = checks.spectra(rules.apply_rules([*plain, *worded]))
spectra["dataset"] = [
    ("no word", "with the word")[n.endswith("+banana")] for n in spectra["dataset"]
]
spectra = spectra.rename(columns={"share": "share of the lowest eigenvalue"})
show(
    "distractor-spectra",
    spectra,
    curves(
        spectra, "rank", "share of the lowest eigenvalue", "dataset", split=["model"], log=False
    ),
    caption="The lowest eigenvalues of the MD loss at λ = ½, on the training pairs. A second value "
    "near 1 would be the warning.",
    alt="The eight lowest eigenvalues, as shares of the lowest, with and without the distracting word.",
)

# %% [markdown] tags=["published"]
# It does not warn. In the one model that was fooled, the word makes the spectrum *steeper*: the probe
# has found a single clear feature, and it is the wrong one.

# %% tags=["summary", "remove-input"]
verdicts("distractors", trial.claims())

# %% [markdown]
# ## Limits
#
# This is one data set and one pair of words. Passing it does not show that a probe reads
# truth. The pairs with a word are a separate sample, so their accuracies differ from the plain
# ones by sampling error too. A
# spectrum can warn that two features compete, but never says which of them won.
#
# **Try it.** Add `+banana` to the name of any data set, or of your own file.
