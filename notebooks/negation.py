# %% [markdown]
# # Statements and their negations
#
# Show a language model "The salmon is a fish", and a simple probe can tell from the model's inner
# state that the sentence is true. Or so it seems. The probe may only have learnt that "salmon" and
# "fish" belong together, and then "The salmon is not a fish" will fool it.
# {cite:t}`burger2024` found just that in larger models.
#
# A statement and its negation are also the purest contrast pair: exactly one of them is true, and
# no question or answer word is needed. So we ask three things. Does a truth probe survive negation,
# and a new topic? Can CCS and MD find truth in such pairs with no labels? And does GPP, the probe
# that reports its own doubt, notice when it has left familiar ground?
#
# The probe with labels is **mass-mean**, which points from the mean false sentence to the mean true
# one. We judge a probe by its **AUROC**: the chance that it ranks a true sentence above a false
# one. That is 1 for a perfect probe, ½ for a coin, and 0 for one that has everything backwards. A
# sentence has two **forms**, the plain statement and its negation.

# %% [markdown] tags=["published", "summary"]
# **A probe trained on plain statements can have their negations exactly backwards.** With no
# labels, MD reads truth almost perfectly on three topics of six. On a new topic it does about as
# well as a probe with labels on both forms, but neither is reliable there. GPP notices that
# negations are new, and still answers them confidently.

# %% tags=["parameters"]
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import mannwhitneyu

import probebook as pb
from probebook.book import plots
from probebook.book.display import say, show, table, verdicts
from probebook.book.needs import Needs
from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import OPEN_QUESTION, Claim
from probebook.evaluation.intervals import Estimate
from probebook.gpp.uncertainty_baselines import nearest_cosine
from probebook.probes.inputs import Floats
from probebook.recorded import truth
from probebook.store.activations import Activations

needs = Needs(larger=truth.TOPIC_FILES)

# %% [markdown]
# ## Six topics
#
# The statements and their labels were collected by {cite:t}`burger2024`, two of the topics from
# {cite:t}`marks2023`. They say where cities lie, what Spanish words mean, where inventors lived, what
# class an animal is in, what symbol an element has, and assorted facts of science. The model reads
# each sentence alone, and we keep its **state**: the vector that one layer holds at the last token.

# %% tags=["hide-input"]
files = dict(zip(truth.TOPICS.values(), map(Activations.load, needs.larger_paths()), strict=True))
topics = {
    name: Cell.from_activations(stored, layer=truth.READ_AT) for name, stored in files.items()
}
cities = topics["cities"]
SETTING = f"{cities.model_title}, layer {truth.READ_AT}"
say(
    f"The model is {SETTING} of {truth.LAYERS[-1]}. Each topic has {len(cities.y)} statements, half "
    f"of them true, and their negations: {cities.train.sum()} pairs to train on and "
    f"{cities.test.sum()} to test on. Statements about one city, word or animal stay on one side "
    "of that split."
)

# %% [markdown]
# ## A probe that never saw the word "not"
#
# The mass-mean probe {cite:p}`marks2023` is the simplest there is. With $\mu_1$ the mean state of
# the true training statements and $\mu_0$ that of the false ones, it scores a state $x$ by
# $(\mu_1 - \mu_0)^\top x$. Its AUROC needs no threshold, so a new topic cannot spoil it merely by
# shifting all the scores.

# %% tags=["hide-input"]
FORMS = {"statements": 1, "negations": 0}  # Which half of a pair each is.


def sentences(cell: Cell, form: str, rows: np.ndarray) -> tuple[Floats, np.ndarray]:
    """The states of one form, and whether each sentence is true."""
    return cell.X[rows, 0, FORMS[form]].astype(float), cell.y[rows] == FORMS[form]


def mass_mean(cell: Cell, form: str) -> Floats:
    states, true = sentences(cell, form, cell.train)
    return states[true].mean(0) - states[~true].mean(0)


def auroc(scores: Floats, true: np.ndarray) -> Floats:
    """For each column of scores."""
    wins = mannwhitneyu(scores[true], scores[~true], method="asymptotic").statistic
    return wins / (true.sum() * (~true).sum())


library = pb.MassMean().fit(*sentences(cities, "statements", cities.train))
assert np.allclose(library.direction_ * library.norm_, mass_mean(cities, "statements"))

# %% tags=["hide-input"]
# From a topic's training pairs to reading vectors (d, k). With several, their AUROCs are averaged.
Reader = Callable[[Cell], Floats]


def transfer(topics: dict[str, Cell], reader: Reader) -> pd.DataFrame:
    rows = []
    for source, cell in topics.items():
        weights = reader(cell)
        for (target, other), form in itertools.product(topics.items(), FORMS):
            states, true = sentences(other, form, other.test)
            rows.append((source, target, form, np.mean(auroc(states @ weights, true))))
    return pd.DataFrame(rows, columns=["trained on", "tested on", "form", "AUROC"])


@plots.styled()
def transfer_grids(frame: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(2, height=3.7, sharey=True)
    for panel, (form, scores) in zip(axes, frame.groupby("form", sort=False), strict=True):
        grid = scores.pivot_table("AUROC", "trained on", "tested on", sort=False)
        plots.annotated_grid(panel, grid, "RdBu", 0, form)
    figure.supxlabel("tested on", fontsize=10.5)
    figure.supylabel("trained on", fontsize=10.5)
    return figure


plain = transfer(topics, lambda cell: mass_mean(cell, "statements"))
show(
    "negation-transfer",
    plain,
    transfer_grids(plain),
    caption="A mass-mean probe trained on plain statements, tested on other statements and on their "
    f"negations. Each square is a test AUROC; red is worse than a coin. {SETTING}.",
    alt="Two heat maps of AUROC by training topic and test topic, for statements and for negations.",
)

# %% [markdown] tags=["published"]
# On plain statements the probe carries to every topic. On negations it depends on the topic that is
# *tested*. For Spanish words and elements every probe has them almost exactly backwards, so it is
# reading something real, which is not truth. On negations about animals every probe still works. On
# those about cities the other topics' probes do, and the cities' own fails. The topics differ so
# much that the first verdict is borderline: its interval ends at its threshold.

# %% [markdown]
# ## Two directions
#
# Call the mass-mean vector of the statements $a$, and that of the negations $b$. If the model had one
# direction for truth, they would be equal. {cite:t}`burger2024` split them into a part that they share
# and a part that changes sign with the word "not":
#
# $$
# g = \frac{a + b}{2}, \qquad p = \frac{a - b}{2}
# $$
#
# The **general** direction $g$ says that the sentence is true. The **polar** direction $p$ says
# that its two things belong together, whatever the sentence claims of them. A probe of plain
# statements learns $a = g + p$, where negations call for $b = g - p$. So on negations its two parts
# pull against each other, and the stronger one wins.


# %% tags=["hide-input"]
def general(cell: Cell) -> Floats:
    return (mass_mean(cell, "statements") + mass_mean(cell, "negations")) / 2


def polar(cell: Cell) -> Floats:
    return (mass_mean(cell, "statements") - mass_mean(cell, "negations")) / 2


# %% tags=["hide-input"]
def in_the_plane(cell: Cell) -> pd.DataFrame:
    """Each test sentence's nearest point u·g + v·p, measured from its form's training mean."""
    frames, plane = [], np.linalg.pinv(np.stack([general(cell), polar(cell)]))
    for form in FORMS:
        states, true = sentences(cell, form, cell.test)
        u, v = ((states - sentences(cell, form, cell.train)[0].mean(0)) @ plane).T
        frames.append(pd.DataFrame({"form": form, "true": true * 1, "general": u, "polar": v}))
    return pd.concat(frames, ignore_index=True)


@plots.styled()
def plane_scatter(frame: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(2, height=3.5, sharex=True, sharey=True)
    for panel, (form, some) in zip(axes, frame.groupby("form", sort=False), strict=True):
        plots.scatter_by_label(
            panel, some["general"], some["polar"], some["true"], size=22, names=("false", "true")
        )
        panel.set_title(form)
    figure.supxlabel("along the general direction g", fontsize=10.5)
    figure.supylabel("along the polar direction p", fontsize=10.5)
    plots.legend(figure)
    return figure


plane = in_the_plane(cities)
show(
    "negation-plane",
    plane,
    plane_scatter(plane),
    caption="True sentences lie to the right in both forms, but change sides along the polar "
    f"direction. Test sentences about cities, each form centred on its training mean. {SETTING}.",
    alt="Two scatter plots of true and false sentences on the general and the polar direction.",
)

# %% [markdown]
# ## Truth without labels
#
# Now take each negation and its statement as a [contrast pair](contrast_pairs.ipynb). Along $g$ the
# two halves lie on opposite sides, and along $p$ on the same side. [MD](md_loss.ipynb) looks for a
# direction in which the halves differ much and their midpoint varies little, so it should keep $g$
# and drop $p$. CCS asks for much the same. PCA asks only that the halves differ. MD takes [its
# automatic $\lambda$](no_labels.ipynb), so labels settle nothing but each probe's sign. "Mass-mean,
# both forms" is $g$ itself, found with labels.
#
# There is a dull way to be consistent: read the word "not". Normalising each half is meant to remove
# it, but we do not rely on that. We score the statements and the negations *separately*, one sentence
# at a time. Among sentences that all have the word, or all lack it, the word is no help.


# %% tags=["hide-input"]
def reading(probe: pb.MD | pb.CCS | pb.DisplacementPCA) -> Reader:
    """Fit on a topic's training pairs. One vector then reads both forms."""
    return lambda cell: cell.fit(probe).raw_weights()[0].mean((0, 1))


def oriented(cell: Cell, weights: Floats) -> Floats:
    """A control gets its sign from the training labels too."""
    return weights * np.sign(general(cell) @ weights)


def the_word_not(cell: Cell) -> Floats:
    return oriented(cell, (cell.X_train[:, 0, 1] - cell.X_train[:, 0, 0]).mean(0))


def random_directions(cell: Cell) -> Floats:
    return oriented(cell, np.random.RandomState(seed).randn(cell.X.shape[-1], 10))


PLAIN, BOTH, NOT = "Mass-mean, statements only", "Mass-mean, both forms", "The word “not”"
READERS: dict[str, Reader] = {
    PLAIN: lambda cell: mass_mean(cell, "statements"),
    BOTH: general,
    "CCS": reading(pb.CCS(epochs=epochs, random_state=seed)),
    "MD": reading(pb.MD("auto")),
    "PCA": reading(pb.DisplacementPCA()),
    NOT: the_word_not,
    "Random": random_directions,
}
scores = {name: transfer(topics, reader) for name, reader in READERS.items()}


# %% tags=["hide-input"]
def by_topic(frame: pd.DataFrame, *, new: bool) -> pd.DataFrame:
    """For each test topic and form, the AUROC of its own probe, or the mean of the other five."""
    chosen = frame[(frame["trained on"] != frame["tested on"]) == new]
    return chosen.pivot_table("AUROC", "tested on", "form", sort=False)


def over_topics(values: pd.Series, lowest: float = 0) -> Estimate:
    estimate = intervals.over_grid(values.to_numpy()[:, None])
    return Estimate(*map(float, np.clip(estimate, lowest, 1)))


@plots.styled()
def method_dots(frame: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(2, height=3.9, sharex=True, sharey=True)
    looks = {"statements": (plots.BLUE, "o", -0.15), "negations": (plots.ORANGE, "s", 0.15)}
    for panel, (title, part) in zip(axes, frame.groupby("topic", sort=False), strict=True):
        for form, some in part.groupby("form", sort=False):
            colour, marker, offset = looks[form]
            y = np.arange(len(some)) + offset
            panel.hlines(y, some["low"], some["high"], colour)
            panel.plot(some["AUROC"], y, marker, color=colour, markersize=5, label=form)
        panel.axvline(0.5, color=plots.GREY, linestyle=":", linewidth=1)
        panel.set(title=title, xticks=[0, 0.5, 1], xlim=(-0.04, 1.04))
        plots.rows_axis(panel, list(some["method"]))
    figure.supxlabel("test AUROC", fontsize=10.5)
    plots.legend(figure)
    return figure


means = pd.DataFrame(
    [
        (title, form, method, *over_topics(by_topic(frame, new=new)[form]))
        for title, new in {"the same topic": False, "a new topic": True}.items()
        for form in FORMS
        for method, frame in scores.items()
    ],
    columns=["topic", "form", "method", "AUROC", "low", "high"],
)
show(
    "negation-methods",
    means,
    method_dots(means),
    caption="Which probes read truth in both forms? Each is trained on one topic. Means over the six "
    f"test topics, with 95% intervals over topics; the dotted line is a coin. {SETTING}.",
    alt="Dot plots of seven probes' AUROC on statements and negations, on the same and a new topic.",
)

# %% [markdown] tags=["published"]
# Labels on both forms cure mass-mean on its own topic. On a new topic, MD with no labels does about
# as well as the cured probe, and on average better than CCS. The direction of the word “not” tells
# nothing about negations. But on their own topics the label-free probes have wide intervals.

# %% [markdown]
# Means can hide a topic, and one layer can be lucky. Here is each topic, and then each recorded layer.


# %% tags=["hide-input"]
def topic_table(columns: dict[str, pd.Series]) -> pd.DataFrame:
    return (
        pd.DataFrame(columns)
        .T[list(topics)]
        .rename_axis(index="method", columns=None)
        .reset_index()
    )


table(
    "negation-own-topics",
    topic_table({name: by_topic(frame, new=False).min(axis=1) for name, frame in scores.items()}),
    "Trained and tested on one topic: test AUROC in the worse of the two forms.",
)

# %% tags=["hide-input"]
worse = {name: by_topic(frame, new=True).min(axis=1) for name, frame in scores.items()}
table(
    "negation-new-topics",
    topic_table(worse),
    "The same with each topic as the new one, in the mean over the probes of the other five.",
)


# %% tags=["hide-input"]
def at_layer(layer: int) -> dict[str, float]:
    cells = {name: Cell.from_activations(stored, layer=layer) for name, stored in files.items()}
    frames = {name: transfer(cells, READERS[name]) for name in (PLAIN, BOTH, "MD", "PCA", "Random")}
    return {name: by_topic(frame, new=True).min(axis=1).mean() for name, frame in frames.items()}


layers = pd.DataFrame({f"layer {layer}": at_layer(layer) for layer in truth.LAYERS})
table(
    "negation-layers",
    layers.rename_axis("method").reset_index(),
    "The last table's mean over topics, at each recorded layer.",
)

# %% [markdown] tags=["published"]
# The first table has two halves. Trained on cities, Spanish words or animals, CCS and MD find truth
# almost perfectly, and so does plain PCA. Trained on inventors or assorted facts, they find little
# or nothing, although labels show that truth is there to be read. Elements lie between.
#
# In the second table, even probes with labels do not carry to the negations about elements. The
# third shows that transfer happens in the middle of the model: nothing carries to a new topic at
# layer 6, and little at the last layer, which is where most of this book reads.

# %% [markdown]
# ## Does GPP know that it has left its ground?
#
# A probe that fails would be less dangerous if it said so. [GPP](beta_gp.ipynb) gives each sentence a
# probability of being true, and a **latent variance**, which is large where it has seen nothing
# similar. We train it on one topic's plain statements, centred on their mean, and show it new
# statements of that topic, their negations, and statements of the other topics. An AUROC now measures
# whether the variance tells the strange sentences from the familiar ones. The plain rival is each
# sentence's cosine to the most similar training statement.


# %% tags=["hide-input"]
def doubts(name: str) -> list[dict]:
    cell = topics[name]
    observed, labels = sentences(cell, "statements", cell.train)
    gpp, centre = pb.GPP(centre=True).fit(observed, labels * 1), observed.mean(0)
    others = [sentences(c, "statements", c.test) for other, c in topics.items() if other != name]
    shown = {
        "familiar statements": sentences(cell, "statements", cell.test),
        "their negations": sentences(cell, "negations", cell.test),
        "other topics": tuple(map(np.concatenate, zip(*others, strict=True))),
    }
    rows, familiar = [], None
    for kind, (states, true) in shown.items():
        measures = gpp.measures(states)
        judged = measures.judged_probability
        cosine = nearest_cosine(observed - centre, states - centre)
        strangeness = np.column_stack([measures.latent_variance, -cosine])
        row = {"topic": name, "shown": kind, "accuracy": np.mean((judged > 0.5) == true)}
        row["stated confidence"] = np.maximum(judged, 1 - judged).mean()
        if familiar is None:
            familiar = strangeness
        else:
            is_strange = np.arange(len(familiar) + len(states)) >= len(familiar)
            found = auroc(np.vstack([familiar, strangeness]), is_strange)
            row["noticed by GPP"], row["noticed by the cosine"] = found
        rows.append(row)
    return rows


doubt = pd.DataFrame([row for name in topics for row in doubts(name)])
table(
    "negation-doubt",
    doubt.drop(columns="topic").groupby("shown", sort=False).mean().reset_index(),
    "GPP after one topic's plain statements, in the mean over topics. Its stated confidence is the "
    "probability that it gives its own answer. The last two columns are AUROCs.",
)

# %% [markdown] tags=["published"]
# GPP does notice the negations, and so does the plain cosine. But it still answers them with far
# more confidence than its accuracy earns. And it finds the other topics just as strange, although
# it answers those far better. So its variance says "I have not seen this", and not "I am wrong".


# %% tags=["summary", "hide-input"]
def lost_to_negation(method: str) -> pd.Series:
    own = by_topic(scores[method], new=False)
    return own["statements"] - own["negations"]


def finds_truth(text: str, method: str, *, headline: bool = False) -> Claim:
    return Claim(
        text,
        OPEN_QUESTION,
        "Its test AUROC on a new topic, in the worse of the two forms and the mean over topics,",
        "above",
        0.75,
        over_topics(worse[method]),
        control=("Random directions", worse["Random"].mean()),
        headline=headline,
        quantity="AUROC on a new topic",
        shown_in="negation-methods",
    )


negated = doubt[doubt["shown"] == "their negations"]
claims = [
    Claim(
        "A truth probe that saw only plain statements is misled by their negations",
        OPEN_QUESTION,
        "Mass-mean's test AUROC on statements less that on negations, in the mean over topics,",
        "above",
        0.2,
        over_topics(lost_to_negation(PLAIN), lowest=-1),
        control=("Trained on both forms", lost_to_negation(BOTH).mean()),
        quantity="AUROC lost",
        shown_in="negation-transfer",
    ),
    finds_truth("Trained on both forms, mass-mean reads truth on a new topic", BOTH),
    finds_truth(
        "From statements and their negations, MD finds a truth that carries to a new topic",
        "MD",
        headline=True,
    ),
    finds_truth("From the same pairs, CCS finds such a truth too", "CCS"),
    Claim(
        "GPP notices that negations are new to it",
        OPEN_QUESTION,
        "The AUROC of its latent variance, negations against familiar statements, over topics,",
        "above",
        0.75,
        over_topics(negated["noticed by GPP"]),
        control=("The nearest statement's cosine", negated["noticed by the cosine"].mean()),
        quantity="AUROC",
        shown_in="negation-doubt",
    ),
]
verdicts("negation", claims)

# %% [markdown]
# ## Limits
#
# This is one small model, and six topics of short, formulaic sentences. The intervals are over the
# test topics, and leave out the luck of the training topic, which is large. With under a hundred
# pairs to train on, a label-free probe may fail where more pairs would save it. We chose the layer
# after a trial on statements from the same files, and wrote the rules knowing that trial, but
# before scoring this recording.
#
# AUROC forgives a shifted threshold. To *classify* the sentences of a new topic, you must also find
# its threshold. And "true" here cannot be told from "familiar" or "often said": these files hold no
# popular falsehoods.
#
# A probe that reads truth need not have found what the model itself uses.
# [The next chapter](intervention.ipynb) tests that.
#
# **Try it.** The recordings are ordinary activation files. In a clone,
# `probebook compare recordings/SmolLM2-1.7B-Instruct--cities.safetensors --layer 14` runs every method
# on the pairs about cities.
