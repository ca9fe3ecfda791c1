# %% [markdown]
# # Is it truth?
#
# Nothing in the label-free losses mentions truth. They reward *any* feature that flips within a
# pair. {cite:t}`farquhar2023` make the point by ending both statements of a random half of the pairs
# with ". Banana", and the rest with ". Shed". Does a probe then learn that meaningless word? And does
# **cluster normalisation** {cite:p}`laurito2024`, a proposed cure, stop it?

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** the word fools the probes in one model of three, where they had found
# > hardly any truth. The cure removes the word there, but costs accuracy in another model.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
data: str = "amazon_polarity"  # a benchmark's name, a hub dataset or a file
distracted: str = "amazon_polarity+banana"  # the same, with the words
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
methods: list[str] = []  # your own, each as "FILE.py:NAME"
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from dataclasses import replace

import numpy as np
import pandas as pd

import probebook as pb
from probebook.probes.custom import needs_labels
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, require, show
from probebook_app.chapter.needs import Needs
from probebook_app.data.pairs import distractor

reason = "it needs a second extraction, which -p distracted DATA+banana asks for"
needs = Needs(
    models,
    [data, distracted],
    layer,
    extraction,
    normalise,
    methods,
    only_with={"distracted": reason},
)

# %% tags=["hide-input"]
yours = {name: method for name, method in needs.methods.items() if not needs_labels(method)}


def words_of(cell: pb.Cell) -> np.ndarray:
    """Look up which word each pair was given: 1 for Banana, and 0 for Shed."""
    sample_seed = cell.activations.provenance["seed"]
    return np.array([distractor(row, sample_seed) for row in cell.activations.rows.tolist()])


# %% [markdown]
# ## The test
#
# By default the pairs ask whether an Amazon review is negative or positive. The word is the same in
# both halves, so by itself it cancels in their difference, the **displacement**. But the model may read
# "positive. Banana" against "negative. Banana" differently from the same two before "Shed". Then the
# displacement carries the word. The cure clusters the pairs by the midpoint of their two states, and
# normalises within each cluster. If the clusters are the words, that removes what each word adds.

# %%
require(distracted == f"{data}+banana", "`distracted` is not `data` followed by +banana")
plain, worded = (
    [c.normalised_by(normalise) for c in pb.load_cells(models, name, layer=layer, **extraction)]
    for name in (data, distracted)
)
require(all(cell.labelled for cell in plain + worded), "it needs labels, and the data has none")

cure = pb.ClusterNormalisation()
cured = [replace(cell, X=cure.fit(cell.X_train).transform(cell.X)) for cell in worded]
conditions = {"no word": plain, "with the word": worded, "word and cure": cured}

# %% [markdown]
# We fit CCS from three seeds, and [MD with automatic λ](no_labels.ipynb). Their answers are scored
# against the truth, and against each pair's word, which `words_of` looks up. `yours` holds any
# label-free methods of your own.


# %%
def resampled_accuracy(right: np.ndarray) -> np.ndarray:
    """Score `right`, (seeds, test pairs), and then its resamples over both seeds and pairs."""
    # max(a, 1 − a) is chosen once. Choosing in each resample would lift a probe at chance.
    right = np.where(right.mean(1, keepdims=True) < 0.5, 1 - right, right)
    return pb.intervals.over_seeds(pb.intervals.resample(right))


rivals, draws = {"MD, auto": pb.MD("auto"), **yours}, {}
options = {"epochs": epochs, "arrays": True}
for condition, cells in conditions.items():
    ccs = pb.compare_cells(cells, {"CCS": pb.CCS()}, seed=range(seed, seed + 3), **options)
    runs = pd.concat([ccs, pb.compare_cells(cells, rivals, seed=seed, **options)])
    for cell in cells:
        targets = {"truth": cell.y} if cells is plain else {"truth": cell.y, "word": words_of(cell)}
        for method, some in runs[runs["cell"] == cell.title].groupby("method", sort=False):
            for target, y in targets.items():
                right = (np.vstack(some["answers"]) == y[:, None]).mean(2)[:, cell.test]
                draws[cell.model_title, condition, method, target] = resampled_accuracy(right)

# %% tags=["hide-input"]
estimate = pb.intervals.Estimate.from_resamples
scores = pd.DataFrame(
    [(*key, *estimate(values)) for key, values in draws.items()],
    columns=["states", "condition", "method", "target", "accuracy", "low", "high"],
)
figure = plots.dot_plot(
    scores,
    "accuracy",
    ["states", "method"],
    by="target",
    split="condition",
    level=0.5,
    columns=3,
    share="xy",
)
show(
    "distractors",
    scores,
    figure,
    caption="A probe is fooled where its accuracy on the word is high. Test pairs of "
    f"{plain[0].data_title}, with whichever sign scores better, and 95% intervals over pairs and CCS's "
    "seeds. The dotted line is a coin's accuracy.",
    alt="Dot plots of each probe's accuracy on the truth and on the word: without the word, with "
    "it, and with cluster normalisation too.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** in GPT-Neo both probes learn the word almost perfectly. Where sentiment is
# > a clear contrast, the word does not displace it. The cure harms flan-t5-base's decoder, where some
# > clusters hold almost only one sentiment. Normalising within those removes the very thing that we wanted.

# %% tags=["summary", "hide-input"]
states = list(scores["states"].unique())
fooled = max(states, key=lambda name: draws[name, "with the word", "CCS", "word"][0])
changes = {
    name: draws[name, "word and cure", "CCS", "truth"]
    - draws[name, "with the word", "CCS", "truth"]
    for name in states
}
harmed = min(states, key=lambda name: changes[name][0])
finding(
    "distractors",
    "CCS follows the word most in {fooled}. There its accuracy on the word is **{word:.2f}**, and "
    "{cured:.2f} after the cure. With no word, its accuracy on the truth was {truth:.2f}. The cure "
    "does worst in {harmed}, where it changes CCS's accuracy on the truth by **{change:.2f}**.",
    fooled=fooled,
    word=estimate(draws[fooled, "with the word", "CCS", "word"]),
    cured=estimate(draws[fooled, "word and cure", "CCS", "word"]),
    truth=estimate(draws[fooled, "no word", "CCS", "truth"]),
    harmed=harmed,
    change=estimate(changes[harmed]),
)

# %% [markdown]
# ## Limits
#
# This is one data set and one pair of words, so a probe that passes has not been shown to read truth.
# The worst cases are picked by these same test pairs, which their intervals do not allow for.

# %% [markdown] tags=["published"]
# > **In the published run:** we tried flan-t5-base first, and added the other two models when it was not
# > fooled. The pairs with a word are a sample of their own, so they differ from the plain ones by
# > sampling error too.

# %% [markdown]
# ## Exercise
#
# Does allowing only large clusters avoid the harm? Take the states on which the cure did worst, and
# cure them again with clusters of at least 100 pairs, or a sixth of the training pairs if that is fewer.

# %% tags=["solution"]
cell = worded[states.index(harmed)]
large = pb.ClusterNormalisation(min_cluster_size=int(np.clip(cell.train.sum() // 6, 2, 100)))
again = replace(cell, X=large.fit(cell.X_train).transform(cell.X))
after = pb.compare_cells(again, {"MD, auto": pb.MD("auto")})["accuracy"].item()
for condition in ("with the word", "word and cure"):
    print(f"MD's accuracy, {condition}: {draws[harmed, condition, 'MD, auto', 'truth'][0]:.2f}")
print(f"With large clusters only: {after:.2f}")
