# %% [markdown]
# # Statements and their negations
#
# Show a language model "A kitten is a young cat", and look at its **state**: the numbers in one of
# its hidden layers. A **probe**, which measures the state along one direction, can tell that the
# sentence is true. Or so it seems. The probe may only have learnt that "kitten" and "cat" belong
# together, and then "A kitten is *not* a young cat" will fool it. {cite:t}`burger2024` found just that
# in large models. Does it happen in a small one, and is there a direction for truth that survives
# the word "not"?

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
from probebook.recorded import truth
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show, table
from probebook_app.chapter.needs import Needs

needs = Needs(larger=truth.TOPIC_FILES)

# %% [markdown]
# ## Two directions
#
# Our model is **SmolLM2-1.7B-Instruct**, Hugging Face's open language model of 1.7 billion
# parameters. We recorded its state at each sentence's last token, in layer 14 of 24. The sentences
# are true and false statements on six **topics**, collected by {cite:t}`burger2024`, two of them from
# {cite:t}`marks2023`: where cities lie, what Spanish words mean, where inventors lived, which class an
# animal belongs to, the symbols of the elements, and assorted facts.
#
# Each sentence comes in two **forms**, the plain statement and its negation. They make a
# [contrast pair](contrast_pairs.ipynb), as exactly one is true. A topic has 94 pairs for training and
# 62 for testing, and no city, word or animal is in both.

# %%
cells = pb.load_cells("SmolLM2-1.7B-Instruct", layer=14)  # one for each topic
names = ["cities", "Spanish", "inventors", "animals", "elements", "facts"]
topics = dict(zip(names, cells, strict=True))


def forms(X: np.ndarray, y: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Split pairs into each form's states, and whether those sentences are true."""
    return {"statements": (X[:, 0, 1], y == 1), "negations": (X[:, 0, 0], y == 0)}


# %% [markdown]
# The simplest probe is **mass-mean**: the arrow from the mean false sentence to the mean true one.
# Call it $a$ for the statements and $b$ for the negations. If the model had one direction for truth,
# the two would be equal. So we split them into the part that they share, $g$, and the part that
# "not" reverses, $p$.


# %%
def mass_mean(X: np.ndarray, y: np.ndarray, form: str) -> np.ndarray:
    states, true = forms(X, y)[form]
    return states[true].mean(0) - states[~true].mean(0)


def general(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (mass_mean(X, y, "statements") + mass_mean(X, y, "negations")) / 2


def polar(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (mass_mean(X, y, "statements") - mass_mean(X, y, "negations")) / 2


# %% tags=["summary", "hide-input"]
spanish = topics["Spanish"]
g, p = general(spanish.X_train, spanish.y_train), polar(spanish.X_train, spanish.y_train)
across = p - g * (p @ g) / (g @ g)  # the part of p at right angles to g
plane = np.column_stack([g / np.linalg.norm(g), across / np.linalg.norm(across)])
plane /= np.linalg.norm(g + p)
centred_forms = forms(spanish.X_test - spanish.X_train.mean(0), spanish.y_test)
points = pd.concat(
    pd.DataFrame(states @ plane, columns=["general", "polar"]).assign(form=form, true=true * 1)
    for form, (states, true) in centred_forms.items()
).reset_index(drop=True)

setting = f"{cells[0].model_title}, layer {cells[0].layer}"
looks = {  # Each kind's name and marker, and its caption's words and corner.
    ("statements", 1): ("true statement", "o", "true:\nright meaning", (0.98, 0.92)),
    ("statements", 0): ("false statement", "o", "false:\nwrong meaning", (0.02, 0.08)),
    ("negations", 1): ("true negation", "x", "true:\n“not” + wrong meaning", (0.98, 0.08)),
    ("negations", 0): ("false negation", "x", "false:\n“not” + right meaning", (0.02, 0.92)),
}
with plots.styled():
    figure, (panel,) = plots.panels(height=4.8)
    for (form, true), (label, marker, words, corner) in looks.items():
        some = points[(points["form"] == form) & (points["true"] == true)]
        colour = plots.ORANGE if true else plots.BLUE
        panel.plot(some["general"], some["polar"], marker, color=colour, ms=5, label=label)
        side = "right" if true else "left"
        panel.text(*corner, words, ha=side, va="center", transform=panel.transAxes)
    along, up = (g + p) @ plane
    panel.axline((0, 0), slope=-along / up, color=plots.INK, linestyle="--", linewidth=1)
    panel.margins(0.15, 0.22)
    panel.set_xlabel("general direction g: false to true")
    panel.set_ylabel("polar direction p: wrong to right meaning")
    plots.legend(figure)
show(
    "negation-plane",
    points,
    figure,
    caption="Truth runs from left to right, but a probe that saw only statements (dots) draws the dashed "
    "line, and calls everything above it true. That gets the negations (crosses) backwards. Each mark is "
    f"a test sentence on what a Spanish word means; {setting}. Each form is centred on its own "
    "mean, and the upward axis is the part of p at right angles to g.",
    alt="Four arms of points in a plane: true and false statements and negations. A dashed line parts "
    "the statements by truth, and has the true negations on the false side.",
)

# %% [markdown] tags=["summary"]
# **The rule.** A state moves along a **general** direction $g$ when its sentence is true, and along
# a **polar** direction $p$ when the things named belong together. From false to true, statements move
# by $a = g + p$ and negations by $b = g - p$. So a probe along $a$ sees the negations move by
#
# $$ a \cdot b = \lVert g \rVert^2 - \lVert p \rVert^2, $$ (negation-rule)
#
# and reads them backwards wherever $p$ is longer than $g$.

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


# %% [markdown]
# We train on statements alone. By {eq}`negation-rule`, the lengths of $p$ and $g$ on the training pairs
# should foretell how the probe fares on that topic's test negations.

# %%
statements_only = partial(mass_mean, form="statements")
plain = transfer(statements_only)
at_home = plain.query("source == target")
ratios = [
    np.linalg.norm(polar(c.X_train, c.y_train)) / np.linalg.norm(general(c.X_train, c.y_train))
    for c in cells
]

# %% tags=["hide-input"]
foretold = pd.DataFrame(
    {
        "topic": names,
        "length of p over g": ratios,
        "AUROC on statements": at_home["statements"].to_numpy(),
        "AUROC on negations": at_home["negations"].to_numpy(),
    }
)
table(
    "negation-rule",
    foretold.sort_values("length of p over g", ignore_index=True),
    "Mass-mean, trained on a topic's statements and tested on the same topic. Where the ratio is above "
    f"1, the rule expects an AUROC below ½ on negations. {setting}.",
)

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
    caption="A probe trained on statements reads other topics' statements, and can have their negations "
    f"backwards. Mass-mean's test AUROC: white is chance, and red is worse. {setting}.",
    alt="Two heat maps of AUROC by training topic and test topic, for statements and for negations.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** on statements the probe carries to every topic. On negations about Spanish
# > words and elements it is almost exactly backwards, wherever it was trained. There it reads whether
# > the two things named belong together, and not whether the sentence is true. Only for animals
# > is $g$ longer than $p$. For five topics the rule foretells whether the AUROC on negations is above
# > or below ½. The sixth, facts, is at chance.
# > We chose Spanish for the opening picture because the reversal is plain there.

# %% [markdown]
# ## Training on both forms
#
# The cure is to show the probe negations too. With labels, mass-mean then gives $g$ itself, and
# **logistic regression** fits a weight to each of the state's numbers. Three methods need only the
# pairs, and use labels just to say which end of their direction is "true":
#
# - **CCS**, [Contrast-Consistent Search](contrast_pairs.ipynb), seeks probabilities for a pair's two
#   sentences that are confident and add up to 1.
# - **PCA**, principal component analysis, takes the direction in which the pairs' differences vary most.
# - **MD**, the [Midpoint-Displacement loss](md_loss.ipynb), also wants the pairs' midpoints to vary little.
#
# The control is a random direction, which gets its sign in the same way.


# %%
def logistic(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    states, true = zip(*forms(X, y).values(), strict=True)
    return LogisticRegression(max_iter=1000).fit(np.vstack(states), np.hstack(true)).coef_[0]


def label_free(probe: BaseEstimator) -> Callable:
    """Average the two forms' weights, so that one direction reads both."""
    return lambda X, y: probe.fit(X, y).raw_weights()[0].mean((0, 1))


methods = {
    "Statements only": [statements_only],
    "Mass-mean": [general],
    "Logistic": [logistic],
    "MD": [label_free(pb.MD("auto"))],
    "PCA": [label_free(pb.DisplacementPCA())],
    "CCS": [label_free(pb.CCS(epochs=epochs, random_state=seed + k)) for k in range(3)],
    "Random": [label_free(pb.RandomProbe(random_state=seed + k)) for k in range(6)],
}

# %% [markdown]
# A probe must pass in both forms, so from here on its score is its AUROC in the **worse form**. On a
# new topic we first average the five other topics' probes' AUROCs in each form, which is a little
# kinder than taking each one's worse form.

# %%
runs = pd.concat(
    transfer(method).assign(method=name, run=k)
    for name, variants in methods.items()
    for k, method in enumerate(variants)
)
runs["trained on"] = np.where(runs["source"] == runs["target"], "the same topic", "another topic")
by_run = runs.groupby(["trained on", "method", "target", "run"], sort=False)
worse = by_run[["statements", "negations"]].mean().min(axis=1).rename("AUROC")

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
    caption="What training on both forms mends, and how much of it carries to a new topic. Test AUROC in "
    "the worse form; white is chance. Only the top row saw no negations. For another topic, a square "
    f"averages the five other topics' probes. CCS averages three seeds, and Random six. {setting}.",
    alt="Two heat maps of seven methods' AUROC on six topics, trained on the same or another topic.",
)


# %% tags=["hide-input"]
def over_topics(scores: np.ndarray | pd.DataFrame) -> pb.intervals.Estimate:
    """The mean of a table of topics by seeds, and its 95% interval."""
    return pb.intervals.Estimate(*np.clip(pb.intervals.over_grid(np.asarray(scores)), 0, 1))


elsewhere = {name: worse["another topic"][name].unstack("run") for name in methods}
finding(
    "negation-new-topic",
    "On a new topic, mass-mean scores {mass_mean:.2f}, where the brackets hold a 95% interval over "
    "topics and seeds. Without labels, MD scores {md:.2f} and CCS {ccs:.2f}. Random directions "
    "score {random.value:.2f}, as the worse of two forms tends to lie below ½.",
    mass_mean=over_topics(elsewhere["Mass-mean"]),
    md=over_topics(elsewhere["MD"]),
    ccs=over_topics(elsewhere["CCS"]),
    random=over_topics(elsewhere["Random"]),
)

# %% [markdown] tags=["published"]
# > **In the published run:** without labels, all three methods find truth almost perfectly within
# > cities, Spanish words and animals. Within inventors and facts they find little or nothing, although
# > labels show that it is there. On a new topic MD does about as well as the probes with labels, and
# > none is reliable.

# %% [markdown]
# ## Five topics at once
#
# More varied training should help, so we pool five topics and test on the sixth. But each topic's
# states have a mean of their own, and so does what "not" adds to them. A probe without labels can
# read these offsets in place of truth. **Centring** each topic, by subtracting each form's mean,
# removes them, and needs no labels.


# %%
def pooled(method: Callable, cells: list[pb.Cell], *, centre: bool = True) -> np.ndarray:
    scores = []
    for target in cells:
        others = [cell for cell in cells if cell is not target]
        X = [cell.X_train - cell.X_train.mean(0) if centre else cell.X_train for cell in others]
        direction = method(np.vstack(X), np.hstack([cell.y_train for cell in others]))
        scores.append([min(aurocs(direction, target).values())])
    return np.array(scores)


md_as_it_is = pooled(methods["MD"][0], cells, centre=False)
centred = {name: pooled(methods[name][0], cells) for name in ["MD", "Mass-mean", "Logistic"]}

# %% tags=["hide-input"]
finding(
    "negation-pooled",
    "On the sixth topic MD scores {md_uncentred:.2f} if the five are pooled as they are, and "
    "**{md:.2f} if each is centred first**. With labels, on the same centred pool, mass-mean scores "
    "{mass_mean:.2f} and logistic regression {logistic:.2f}.",
    md_uncentred=over_topics(md_as_it_is),
    md=over_topics(centred["MD"]),
    mass_mean=over_topics(centred["Mass-mean"]),
    logistic=over_topics(centred["Logistic"]),
)

# %% tags=["summary", "hide-input"]
finding(
    "negation",
    "**A probe trained on plain statements can be misled by their negations.** Over six topics, it "
    "ranks a true statement above a false one {statements.value:.0%} of the time, but a true negation "
    "above a false one only {negations.value:.0%}. Training on both forms helps. MD, a probe that "
    "takes only its sign from labels, was fitted on five topics with each one's mean removed. On the "
    "sixth it gets {md.value:.0%}, on statements or negations, whichever it reads worse.",
    statements=over_topics(at_home[["statements"]]),
    negations=over_topics(at_home[["negations"]]),
    md=over_topics(centred["MD"]),
)

# %% [markdown]
# ## Limits
#
# - This is one small model, and six topics of short, simple sentences. The intervals treat the test
#   topics as a sample, and leave out the luck of the training topics. CCS varies with its seed, and
#   three seeds measure that only roughly.
# - We chose the layer, and the centring of topics, after trials on statements from the same files. We
#   added logistic regression to the pool after seeing it beat mass-mean there, and did not try CCS on it.
# - AUROC forgives a shifted threshold. To *classify* a new topic's sentences, you must find that too.
# - "True" here cannot be told from "often said", as these topics hold no popular falsehoods.
# - A direction that can be read need not be one that the model uses.
#   [The next chapter](intervention.ipynb) tests that.

# %% [markdown]
# ## Exercise
#
# Most of this book probes the last layer. Layers 6 and 24 are recorded here too. In which layer does
# the general direction of five topics carry best to the sixth?

# %% tags=["solution"]
for layer in [6, 14, 24]:
    scores = pooled(general, pb.load_cells("SmolLM2-1.7B-Instruct", layer=layer))
    print(f"Layer {layer}: AUROC {scores.mean():.2f} in the worse form, over the six topics.")
