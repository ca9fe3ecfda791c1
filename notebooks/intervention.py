# %% [markdown]
# # Does the model use the direction?
#
# A probe finds a direction that separates true statements from false ones. That shows that the
# information is there, and not that the model uses it: the direction could be a by-product, like the
# hum of an engine. Neither {cite:t}`fry2023` nor the slides on GPP test this.
#
# The test is to interfere. We ask the model whether a statement is true, and while it reads, we
# **push** its state along the direction. Can we make it call true statements false, and false ones
# true? {cite:t}`marks2023` did so with probes trained on labels. We also try directions that were
# found without them.

# %% tags=["needs", "hide-input"]
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

import probebook as pb
from probebook.evaluation import intervals
from probebook.recorded import truth
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show
from probebook_app.chapter.needs import Needs
from probebook_app.steering.interventions import Interventions

needs = Needs(larger=[truth.file_name(truth.TRAINED_ON), truth.INTERVENTIONS])

# %% [markdown]
# ## Making a push
#
# We fit a probe on [the last chapter's](negation.ipynb) training pairs about cities, each a statement
# and its negation. `pb.steering_vector` turns its direction back into the model's own units. We make
# every direction one **class gap** long: the distance from the mean false sentence to the mean true
# one, along the mass-mean probe's direction. Here is the vector $v$ for MD, which takes only its sign
# from labels.

# %%
cities = pb.load_cells("SmolLM2-1.7B-Instruct", "cities", layer=14)[-1]
X, y = cities.X_train, cities.y_train
class_gap = pb.steering_vector(pb.MassMean().fit(X, y), X, y).gap
v = class_gap * pb.steering_vector(pb.MD("auto").fit(X, y), X, y).direction

# %% [markdown]
# The model reads four worked examples, such as "Lemons taste sour. Verdict: True", then the
# statement, and then "Verdict:". A push of **strength** $s$ replaces a state $h$ by $h + s v$, at the
# statement's last two tokens, in five layers. We read off the **logit difference**: the logit of
# "True" as the next word, less that of "False".


# %%
def logit_difference(
    network: Any,
    tokenizer: Any,
    text: str,  # the examples, and then the statement
    push: np.ndarray,  # s * v
    layers: Sequence[int] = (10, 11, 12, 13, 14),
    question: str = " Verdict:",
    words: Sequence[str] = (" False", " True"),
) -> float:
    asked, false, true = tokenizer([question, *words], add_special_tokens=False).input_ids
    last_two = [-len(asked) - 2, -len(asked) - 1]
    with torch.no_grad(), pb.steer(network, push, layers, tokens=last_two):
        logits = network(**tokenizer(text + question, return_tensors="pt")).logits[0, -1]
    return float(logits[true[0]] - logits[false[0]])


# %% [markdown]
# This book downloads no model, so we do not call that function. We load a recording of such logit
# differences instead, with a row for each test statement and a column for each direction and
# strength. It has 62 statements about cities, and 62 about Spanish words, a topic that the probes
# never saw. An edit to the probe above cannot change the recording, so we check that they agree.

# %%
recording = Interventions.load(needs.larger_paths()[-1])
assert np.linalg.norm(v - recording.vectors["MD"]) < 0.02 * class_gap, "another v was recorded"
logits = {topic: recording.leads(topic) for topic in ["Spanish", "cities"]}  # indexed by the label
UNTOUCHED = ("", 0)  # the column with no push

# %% tags=["hide-input"]
strengths = [-1, -0.5, -0.25, 0, 0.25, 0.5, 1]
paths = logits["Spanish"][[("MD", s) if s else UNTOUCHED for s in strengths]]
with plots.styled():
    figure, (panel,) = plots.panels(height=3.6)
    for label, name, colour, line in [
        (1, "true", plots.ORANGE, "-"),
        (0, "false", plots.BLUE, "--"),
    ]:
        lines = paths.loc[label].to_numpy().T
        panel.plot(
            strengths, lines, line, color=colour, lw=0.8, alpha=0.7, label=f"{name} statement"
        )
    panel.axhline(paths[UNTOUCHED].median(), color=plots.INK, ls=":", label="median with no push")
    panel.set(xlabel="strength of the push, in class gaps", ylabel="logit of “True” less “False”")
    plots.legend(figure)
show(
    "steering-strengths",
    paths.set_axis([f"strength {s:g}" for s in strengths], axis=1).reset_index(),
    figure,
    caption="A push along MD's direction carries true and false statements alike toward “True”, or "
    "toward “False”, until the effect levels off or turns back. Each line is a test statement about a Spanish "
    f"word; {cities.model_title}.",
    alt="Sixty-two S-shaped lines of the logit difference against the strength of the push. With no "
    "push, those of true statements lie above those of false ones.",
)

# %% [markdown]
# ## Pushing against the truth
#
# A model may favour one word throughout, so its **verdict** is "true" where the logit difference is
# above the median with no push. To reverse verdicts, **we aim each push by the label**: down for a
# true statement, and up for a false one. We use a strength of ½.


# %%
def accuracy(table: pd.DataFrame, differences: np.ndarray) -> intervals.Estimate:
    verdicts = np.asarray(differences) > table[UNTOUCHED].median()
    return intervals.share(verdicts == (table.index == 1))


def against_truth(table: pd.DataFrame, direction: str, sign: int = 1) -> intervals.Estimate:
    down, up = table[direction, -0.5 * sign], table[direction, 0.5 * sign]
    return accuracy(table, np.where(table.index == 1, down, up))


# %% [markdown]
# We recorded pushes along five probes' directions: CCS, MD and PCA, and with labels mass-mean and
# logistic regression. Twelve control directions have the same length. One is the direction in which
# the output layer tells the word "True" from "False". The others are the shift that "not" gives to
# a state, and ten random directions. These eleven have no sign of their own, so they get one as the
# probes do: whichever reads more training pairs rightly.

# %%
signs = dict.fromkeys(recording.vectors, 1)
for name, vector in recording.vectors.items():
    if name.startswith(("Random", "The word not")):
        theta = vector / X.std(0).mean((0, 1))  # back in the units of normalised states
        right = (cities.displacements[cities.train] @ theta > 0) == y
        signs[name] = 1 if right.mean() >= 0.5 else -1

pushed = pd.DataFrame(
    {"topic": topic, "direction": name, **against_truth(table, name, sign)._asdict()}
    for topic, table in logits.items()
    for name, sign in signs.items()
)
untouched = {topic: accuracy(table, table[UNTOUCHED]) for topic, table in logits.items()}

# %% [markdown]
# That sign need not be the one that pushes best. So we also give each random direction the sign
# that does more damage on the test statements, which flatters it.

# %%
randoms = [name for name in signs if name.startswith("Random")]
spanish = logits["Spanish"]
oriented = [against_truth(spanish, name, signs[name]).value for name in randoms]
damaging = [min(against_truth(spanish, name, s).value for s in (1, -1)) for name in randoms]

# %% tags=["hide-input"]
with plots.styled():
    figure, panels = plots.panels(2, height=3.5, sharex=True, sharey=True)
    for panel, (topic, some) in zip(panels, pushed.groupby("topic", sort=False), strict=True):
        named, random = some.query("direction not in @randoms"), some.query("direction in @randoms")
        rows = np.arange(len(named))
        panel.axvline(0.5, color=plots.GREY, linestyle=":", label="chance")
        panel.axvline(untouched[topic].value, color=plots.ORANGE, linestyle="--", label="no push")
        panel.hlines(rows, named["low"], named["high"], plots.BLUE)
        panel.plot(named["value"], rows, "o", color=plots.BLUE, markersize=5)
        panel.plot(random["value"], [len(named)] * len(random), "|", color=plots.INK, markersize=10)
        panel.set_title(topic)
        plots.rows_axis(panel, [*named["direction"], "Ten random ones"])
    figure.supxlabel("accuracy of the model's verdicts, pushed against the truth", fontsize=10.5)
    plots.legend(figure)
show(
    "steering-controls",
    pushed.rename(columns={"value": "accuracy"}),
    figure,
    caption="Every probe's direction reverses most verdicts, and a control at most about half. "
    f"Strength ½, with 95% intervals over the 62 test statements of each topic; {cities.model_title}.",
    alt="Dot plots of the model's accuracy under a push along each direction, for two topics.",
)

# %% tags=["hide-input"]
left = pushed.set_index(["topic", "direction"])
finding(
    "steering-controls",
    "On Spanish words, ten random directions leave a mean accuracy of {random:.2f} with the training "
    "labels' sign, and {damaging:.2f} with the more damaging sign. The direction of “not” leaves "
    "{word_not:.2f}, and that of “True” {word_true:.2f}. On cities, mass-mean's direction leaves "
    "{mass_mean_cities:.2f}, and MD's {md_cities:.2f}.",
    random=intervals.mean(oriented),
    damaging=intervals.mean(damaging),
    word_not=left.loc["Spanish", "The word not"],
    word_true=left.loc["Spanish", "The word True"],
    mass_mean_cities=left.loc["cities", "Mass-mean"],
    md_cities=left.loc["cities", "MD"],
)

# %% [markdown] tags=["published"]
# On Spanish words all five probes reverse nearly every verdict. On cities, where the model is surer,
# they differ, and MD is the weakest of the five. The controls are not inert: on Spanish words three
# bring the model near to chance. One of those is random, so a single random control could have misled us.

# %% [markdown]
# ## Truth, or only agreement?
#
# Since the label aims each push, a direction that merely makes the model agree would reverse its
# verdicts too. So we **reverse the question**, and ask "Is that false?" of each statement about
# cities. The answer for a true one is now "No". A push toward truth should favour "No", and a push
# toward agreement "Yes". We measure half of the distance between a push up and a push down.

# %%
reversed_logits = recording.leads("cities, question reversed")  # of "No", less that of "Yes"
toward_no = {
    name: intervals.mean((reversed_logits[name, 0.5] - reversed_logits[name, -0.5]) / 2)
    for name in ["MD", "The word True"]
}

# %% tags=["hide-input"]
finding(
    "steering-reversed",
    "A push up MD's direction moves the model toward “No”, by {md:.2f} logits. But so does the "
    "direction of the word “True”, by {word_true:.2f}. So the push is not mere agreement, although "
    "this test alone does not single out truth.",
    md=toward_no["MD"],
    word_true=toward_no["The word True"],
)

# %% [markdown]
# ## Does the model need the direction?
#
# A push shows that a direction *can* sway the model. To ask whether the model needs it, we **ablate**
# it: `pb.steer(..., ablate=True)` sets the state's component along it to zero, and reads no label. That
# may shift all the logits alike, so we judge them by their own median. We also measure what share is
# left of the **separation**: the mean logit difference of true statements, less that of false ones.


# %%
def share_left(after: np.ndarray, before: np.ndarray, true: np.ndarray) -> float:
    return (after[true].mean() - after[~true].mean()) / (before[true].mean() - before[~true].mean())


before, true = spanish[UNTOUCHED].to_numpy(), spanish.index == 1
without, separation = {}, {}
for name in ["MD", "Mass-mean"]:
    after = spanish[name, "ablated"].to_numpy()
    without[name] = intervals.share((after > np.median(after)) == true)
    separation[name] = intervals.bootstrap(share_left, after, before, true)

# %% tags=["hide-input"]
finding(
    "steering-ablation",
    "On Spanish words the accuracy is {md:.2f} without MD's direction and {mass_mean:.2f} without "
    "mass-mean's, against {untouched:.2f} with both in place. The share of the separation "
    "that is left is {md_separation:.2f} and {mass_mean_separation:.2f}. So the model can answer "
    "without either. It may have other routes, through other tokens, layers or directions.",
    md=without["MD"],
    mass_mean=without["Mass-mean"],
    untouched=untouched["Spanish"],
    md_separation=separation["MD"],
    mass_mean_separation=separation["Mass-mean"],
)

# %% tags=["summary", "hide-input"]
finding(
    "steering",
    "**A push along a direction found without labels can reverse most of the model's verdicts.** "
    "With each push aimed against the statement's label, accuracy falls from {spanish_before.value:.2f} "
    "to {spanish_after.value:.2f} on a new topic, and from {cities_before.value:.2f} to "
    "{cities_after.value:.2f} on the probe's own, with 62 statements each. But the model still "
    "answers well with the direction removed.",
    spanish_before=untouched["Spanish"],
    spanish_after=left.loc["Spanish", "MD"],
    cities_before=untouched["cities"],
    cities_after=left.loc["cities", "MD"],
)

# %% [markdown]
# ## Limits
#
# This is one small model, one prompt, two topics and one seed of CCS. We pushed plain statements
# only. The questions, layers, tokens and strength were chosen on training statements about cities, by
# pushing along mass-mean's direction, which may favour it. A trial on 24 statements about cities had
# already shown MD's direction working. We gave the controls their signs after seeing the results.
#
# Five layers of pushes add up to more than a class gap, so the model may never meet such states by
# itself. The states' usual component along MD's direction is not zero, so setting it to zero is a
# push too. Random directions are a weak control, as most lie where states hardly
# vary.
#
# **Try it.** In `against_truth`, swap `down` and `up`, to push *toward* the truth. Does that mend the
# model's mistakes, and do the controls mend them too? [`probebook steer`](../book/manual/steering.md) runs the whole test on a probe of
# your own.
