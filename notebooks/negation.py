# %% [markdown]
# # Statements and their negations
#
# Show a language model "Gold has the symbol Au", and a simple probe can tell from its hidden state
# that the sentence is true. Or so it seems. The probe may only have learnt that "gold" and "Au"
# belong together, and then "Gold does not have the symbol Au" will fool it. {cite:t}`burger2024` found
# just that in larger models. Does it happen in a small one? And is there a direction for truth that
# survives both the word "not" and a change of topic?

# %% tags=["parameters"]
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression

import probebook as pb
from probebook.evaluation import intervals
from probebook.recorded import truth
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show
from probebook_app.chapter.needs import Needs

needs = Needs(larger=truth.TOPIC_FILES)

# %% [markdown]
# ## What the states look like
#
# {cite:t}`burger2024` collected true and false statements on six topics, two of them from
# {cite:t}`marks2023`. We recorded each sentence's state at its last token, in a middle layer. A
# sentence has one of two **forms**: a plain statement, or its negation. The two make a
# [contrast pair](contrast_pairs.ipynb), as exactly one is true. Each topic's states are one cell, with
# 94 pairs for training and 62 for testing. No city, word or animal is in both splits.

# %%
cells = pb.load_cells("SmolLM2-1.7B-Instruct", layer=14)  # one for each topic
names = ["cities", "Spanish", "inventors", "animals", "elements", "facts"]
topics = dict(zip(names, cells, strict=True))


def forms(X: np.ndarray, y: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Split pairs into each form's states, and whether those sentences are true."""
    return {"statements": (X[:, 0, 1], y == 1), "negations": (X[:, 0, 0], y == 0)}


def mass_mean(X: np.ndarray, y: np.ndarray, form: str) -> np.ndarray:
    states, true = forms(X, y)[form]
    return states[true].mean(0) - states[~true].mean(0)


# %% [markdown]
# The **mass-mean** probe points from the mean false sentence to the mean true one. Call it $a$ for
# the statements and $b$ for the negations. If the model had one direction for truth, they would be
# equal. Split them into the part that they share, the **general** direction $g = (a + b)/2$, and the
# part that "not" reverses, the **polar** direction $p = (a - b)/2$. We find these on the training
# pairs, and draw the test sentences in their plane. Each form is centred on its own training mean,
# which hides the shift that "not" gives to every sentence alike.

# %%
points, boundaries = [], {}
for topic, cell in topics.items():
    a = mass_mean(cell.X_train, cell.y_train, "statements")
    b = mass_mean(cell.X_train, cell.y_train, "negations")
    g, p = (a + b) / 2, (a - b) / 2
    across = p - g * (p @ g) / (g @ g)  # the part of p at right angles to g
    plane = np.column_stack([g / np.linalg.norm(g), across / np.linalg.norm(across)])
    boundaries[topic] = a @ plane
    centred = cell.X_test - cell.X_train.mean(0)  # each form on its own mean
    for form, (states, true) in forms(centred, cell.y_test).items():
        place = pd.DataFrame(states @ plane / np.linalg.norm(a), columns=["general", "polar"])
        points.append(place.assign(topic=topic, form=form, true=true.astype(int)))
points = pd.concat(points, ignore_index=True)

# %% tags=["hide-input"]
setting = f"{cells[0].model_title}, layer {cells[0].layer}"
looks = {
    ("statements", 1): ("true statement", plots.ORANGE, "o"),
    ("statements", 0): ("false statement", plots.BLUE, "o"),
    ("negations", 1): ("true negation", plots.ORANGE, "x"),
    ("negations", 0): ("false negation", plots.BLUE, "x"),
}
with plots.styled():
    figure, panels = plots.panels(3, 2, height=5.1)
    for panel, topic in zip(panels, topics, strict=True):
        kinds = points[points["topic"] == topic].groupby(["form", "true"])
        for kind, (label, colour, marker) in looks.items():
            x, y = kinds.get_group(kind)[["general", "polar"]].to_numpy().T
            panel.plot(x, y, marker, color=colour, markersize=3.5, alpha=0.7, label=label)
        along, up = boundaries[topic]
        panel.axline((0, 0), slope=-along / up, color=plots.INK, linestyle="--", linewidth=1)
        panel.set_title(topic)
    figure.supxlabel("along the general direction g", fontsize=10.5)
    figure.supylabel("along the polar direction p, at right angles to g", fontsize=10.5)
    plots.legend(figure)
show(
    "negation-plane",
    points,
    figure,
    caption="True sentences (orange) tend to lie to the right in both forms, but “not” swaps top and bottom. "
    "The dashed line is the boundary of a, the probe that saw only statements. The unit is the "
    f"length of a. Test sentences, each topic in its own plane; {setting}.",
    alt="Six scatter plots, one for each topic, of true and false statements and negations in the "
    "plane of the general and the polar direction. A dashed line parts the statements by truth.",
)

# %% [markdown] tags=["published"]
# Cities show it best: four arms, one for each kind of sentence. Left to right is truth. Bottom to
# top is whether city and country belong together, whatever the sentence claims of them. A probe of
# statements learns $a = g + p$, where negations call for $b = g - p$. So its boundary parts the
# dots, but among the crosses $g$ and $p$ pull against each other. For animals $g$ wins, for cities
# they tie, and for Spanish words and elements $p$ wins.

# %% [markdown]
# ## A probe that never saw "not"
#
# We measure a direction by its **AUROC**: the chance that it scores a true sentence above a false
# one. That is 1 for a perfect probe, ½ for guessing, and 0 for one that has everything backwards. We
# score each form on its own, so merely spotting the word "not" earns nothing.


# %%
def aurocs(direction: np.ndarray, cell: pb.Cell) -> dict[str, float]:
    found = {}
    for form, (states, true) in forms(cell.X_test, cell.y_test).items():
        scores = states @ direction
        found[form] = np.mean(scores[true][:, None] > scores[~true])
    return found


def transfer(method: Callable) -> pd.DataFrame:
    """Train on each topic, and test on every topic."""
    rows = []
    for source, cell in topics.items():
        direction = method(cell.X_train, cell.y_train)
        for target, other in topics.items():
            rows.append({"source": source, "target": target, **aurocs(direction, other)})
    return pd.DataFrame(rows)


# %%
def over_topics(scores: np.ndarray | pd.DataFrame) -> intervals.Estimate:
    """The mean of a table with a row for each topic, and its 95% interval."""
    return intervals.Estimate(*np.clip(intervals.over_grid(np.asarray(scores)), 0, 1))


statements_only = partial(mass_mean, form="statements")
plain = transfer(statements_only)
at_home = plain.query("source == target")
on_statements = over_topics(at_home[["statements"]])
on_negations = over_topics(at_home[["negations"]])

# %% tags=["hide-input"]
with plots.styled():
    figure, panels = plots.panels(2, height=3.7, sharey=True)
    for panel, form in zip(panels, ["statements", "negations"], strict=True):
        grid = plain.pivot_table(form, "source", "target", sort=False)
        plots.annotated_grid(panel, grid, "RdBu", 0, form)
    figure.supxlabel("tested on", fontsize=10.5)
    figure.supylabel("trained on statements about", fontsize=10.5)
show(
    "negation-transfer",
    plain,
    figure,
    caption="A probe trained on statements reads other statements, and can have their negations "
    f"backwards. Mass-mean's test AUROC: white is chance, and red is worse. {setting}.",
    alt="Two heat maps of AUROC by training topic and test topic, for statements and for negations.",
)

# %% [markdown] tags=["published"]
# On statements the probe carries to every topic. On negations about Spanish words and elements it is
# almost exactly backwards, wherever it was trained. So there it reads whether the two things named
# belong together, and not whether the sentence is true.

# %% [markdown]
# ## Training on both forms
#
# With labels, we can train logistic regression on both forms, or mass-mean, which then gives $g$.
# Without labels, we can give the pairs
# to CCS, to [MD](md_loss.ipynb) with $\lambda$ [set automatically](no_labels.ipynb), or to PCA of
# the differences between the halves. Labels then settle only the sign, as they do for our control, a
# random direction.


# %%
def general(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (mass_mean(X, y, "statements") + mass_mean(X, y, "negations")) / 2


def logistic(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    states, true = zip(*forms(X, y).values(), strict=True)
    return LogisticRegression(max_iter=1000).fit(np.vstack(states), np.hstack(true)).coef_[0]


def label_free(probe: BaseEstimator) -> Callable:
    """Average the two halves' weights, so that one direction reads both forms."""
    return lambda X, y: probe.fit(X, y).raw_weights()[0].mean((0, 1))


# %% [markdown]
# A probe must pass in both forms, so from here on its score is its AUROC in the **worse form**. On a
# new topic we first average the AUROCs of the five other topics' probes in each form, which is a
# little kinder than taking each one's worse form. CCS and the control depend on a seed, so we run
# six. Each 95% interval allows for the choice of test topics and of seeds.

# %%
seeds = range(seed, seed + 6)
methods = {
    "Statements only": [statements_only],
    "Mass-mean": [general],
    "Logistic": [logistic],
    "MD": [label_free(pb.MD("auto"))],
    "PCA": [label_free(pb.DisplacementPCA())],
    "CCS": [label_free(pb.CCS(epochs=epochs, random_state=s)) for s in seeds],
    "Random": [label_free(pb.RandomProbe(random_state=s)) for s in seeds],
}
runs = pd.concat(
    transfer(method).assign(method=name, run=k)
    for name, variants in methods.items()
    for k, method in enumerate(variants)
)

# %%
runs["trained on"] = np.where(runs["source"] == runs["target"], "the same topic", "another topic")
by_run = runs.groupby(["trained on", "method", "target", "run"], sort=False)
worse = by_run[["statements", "negations"]].mean().min(axis=1).rename("AUROC")
elsewhere = {name: worse["another topic"][name].unstack("run") for name in methods}

# %% tags=["hide-input"]
by_topic = worse.groupby(["trained on", "method", "target"], sort=False).mean().reset_index()
with plots.styled():
    figure, panels = plots.panels(2, height=3.7, sharey=True)
    for panel, (trained_on, some) in zip(
        panels, by_topic.groupby("trained on", sort=False), strict=True
    ):
        grid = some.pivot_table("AUROC", "method", "target", sort=False)[names]
        plots.annotated_grid(panel, grid, "RdBu", 0, f"trained on {trained_on}")
    figure.supxlabel("tested on", fontsize=10.5)
show(
    "negation-methods",
    by_topic,
    figure,
    caption="A probe trained on both forms is far less misled, but carries only partly to a new topic. "
    "Test AUROC in the worse form; white is chance. On the right, each square averages the probes "
    f"of the five other topics. {setting}.",
    alt="Two heat maps of seven methods' AUROC on six topics, trained on the same or another topic.",
)

# %% tags=["hide-input"]
finding(
    "negation-new-topic",
    "Trained on one topic and tested on another, mass-mean on both forms scores {mass_mean:.2f}. "
    "Without labels, MD scores {md:.2f} and CCS {ccs:.2f}. CCS's mean runs from {worst_seed:.2f} to "
    "{best_seed:.2f} with the seed alone. Random directions score {random:.2f}, as the worse of two "
    "forms tends to lie below ½.",
    mass_mean=over_topics(elsewhere["Mass-mean"]),
    md=over_topics(elsewhere["MD"]),
    ccs=over_topics(elsewhere["CCS"]),
    worst_seed=elsewhere["CCS"].mean().min(),
    best_seed=elsewhere["CCS"].mean().max(),
    random=over_topics(elsewhere["Random"]),
)

# %% [markdown] tags=["published"]
# Without labels, all three methods find truth almost perfectly within cities, Spanish words and
# animals. Within inventors and facts they find little or nothing, although labels show that it is
# there. On a new topic MD does about as well as the probes with labels. CCS carries some truth over
# too, and how much depends on its seed. None is reliable there.

# %% [markdown]
# ## Five topics at once
#
# More varied training should help, so we pool five topics and test on the sixth. But each topic's
# states have a mean of their own, and so does what "not" adds to them. In a pool these offsets vary
# from pair to pair, and a label-free probe can read them in place of truth. **Centring** each
# topic, by subtracting each form's mean, removes them, and needs no labels.


# %%
def pooled(method: Callable, *, centre: bool) -> intervals.Estimate:
    scores = []
    for target in cells:
        others = [cell for cell in cells if cell is not target]
        X = [cell.X_train - cell.X_train.mean(0) if centre else cell.X_train for cell in others]
        direction = method(np.vstack(X), np.hstack([cell.y_train for cell in others]))
        scores.append([min(aurocs(direction, target).values())])
    return over_topics(np.array(scores))


md_as_it_is = pooled(methods["MD"][0], centre=False)
centred = {name: pooled(methods[name][0], centre=True) for name in ["MD", "Mass-mean", "Logistic"]}

# %% tags=["hide-input"]
finding(
    "negation-pooled",
    "On the sixth topic MD scores {md_uncentred:.2f} if the five are pooled as they are, and "
    "**{md:.2f} if each is centred first**. With labels, on the same centred pool, mass-mean scores "
    "{mass_mean:.2f} and logistic regression {logistic:.2f}.",
    md_uncentred=md_as_it_is,
    md=centred["MD"],
    mass_mean=centred["Mass-mean"],
    logistic=centred["Logistic"],
)

# %% tags=["summary", "hide-input"]
finding(
    "negation",
    "**A probe trained on plain statements can be misled by their negations.** Over six topics its "
    "AUROC, the chance that it ranks a true sentence above a false one, is {statements:.2f} on "
    "statements and {negations:.2f} on negations. MD, trained on both in five topics with each "
    "topic's mean removed, reaches {md.value:.2f} on the sixth. It uses labels only for its sign.",
    statements=on_statements,
    negations=on_negations,
    md=centred["MD"],
)

# %% [markdown]
# ## Limits
#
# This is one small model, and six topics of short, simple sentences. The intervals treat the test
# topics as a sample, and leave out the luck of the training topics. We chose the layer, and the
# centring of topics, after trials on statements from the same files. We added logistic regression to the
# pool after seeing it beat mass-mean there. We did not try CCS on the pool.
#
# AUROC forgives a shifted threshold. To *classify* a new topic's sentences, you must also find its
# threshold. And "true" here cannot be told from "often said", as these topics hold no popular
# falsehoods. Nor need a direction that can be read be one that the model uses:
# [the next chapter](intervention.ipynb) tests that.
#
# **Try it.** Load `layer=24`, the last layer, which most of this book probes. How much still
# carries to a new topic? Layer 6 is recorded too.
