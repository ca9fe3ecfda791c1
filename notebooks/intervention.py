# %% [markdown]
# # Does the model use the direction?
#
# A probe finds a direction in a model's hidden states that separates true statements from false
# ones. That shows that the information is there, and not that the model uses it: the direction could
# be a by-product, like the hum of an engine. Neither {cite:t}`fry2023` nor the slides on Gaussian
# Process Probes test this.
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
from probebook.recorded import truth
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show
from probebook_app.chapter.needs import Needs
from probebook_app.steering.interventions import Interventions

needs = Needs(larger=[truth.file_name(truth.TRAINED_ON), truth.INTERVENTIONS])

# %% [markdown]
# ## Making a push
#
# The model is SmolLM2-1.7B-Instruct, an open language model with 24 layers. We fit probes on
# [the last chapter's](negation.ipynb) training pairs, each a statement on where a city lies and its
# negation. **Mass-mean** uses their labels: it points from the mean false sentence to the mean true
# one, and the distance between those is the **class gap**. **MD**, the
# [Midpoint-Displacement loss](md_loss.ipynb), takes only its sign from labels. `pb.steering_vector` turns
# a probe's direction back into the model's own units, and we make it one class gap long.

# %%
cities = pb.load_cells("SmolLM2-1.7B-Instruct", "cities", layer=14)[-1]
X, y = cities.X_train, cities.y_train
class_gap = pb.steering_vector(pb.MassMean().fit(X, y), X, y).gap
v = class_gap * pb.steering_vector(pb.MD("auto").fit(X, y), X, y).direction

# %% [markdown]
# The model reads four worked examples, such as "Lemons taste sour. Verdict: True", then the
# statement, and then "Verdict:". It gives every possible next word a **logit**, a score that grows
# with that word's probability. We read off the **logit difference**: that of "True" less that of
# "False". `pb.steer` adds the push while the model runs.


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
# This book downloads no model, so we load a recording of that function's results. It has 62 test
# statements about cities, and 62 on what Spanish words mean, a topic that the probes never saw. Each
# table in `logits` has a row for each statement, indexed by its label (1 is true), and a column for
# each direction and strength. An edit above cannot change the recording, so we check that they agree.

# %% tags=["hide-input"]
recording = Interventions.load(needs.larger_paths()[-1])
assert np.linalg.norm(v - recording.vectors["MD"]) < 0.02 * class_gap, "another v was recorded"
logits = {topic: recording.leads(topic) for topic in ["Spanish", "cities"]}
reversed_logits = recording.leads("cities, question reversed")  # of "No", less that of "Yes"
UNTOUCHED = ("", 0)  # the column with no push

# %% tags=["summary", "hide-input"]
true_ones = logits["cities"].loc[1]
typical = true_ones.iloc[np.argsort(true_ones["MD", -0.5].to_numpy())[len(true_ones) // 2]]
example = pd.DataFrame(
    {"push": ["no push", "pushed"], "logit difference": [typical[UNTOUCHED], typical["MD", -0.5]]}
)
pieces = ["⟨city⟩", "is in", "⟨its\ncountry⟩", ".", "Verdict:"]
with plots.styled():
    figure, (model, answer) = plots.panels(2, height=3.7, width_ratios=[3, 2])
    for column in range(len(pieces)):
        for layer in range(1, 25):
            is_pushed = column in (2, 3) and layer in recording.about["layers"]
            colour = plots.RED if is_pushed else plots.PALE
            model.barh(layer, 0.7, 0.75, column - 0.35, color=colour)
    words = {"ha": "center", "va": "center"}
    inward = {"arrowstyle": "-|>", "color": plots.RED, "lw": 2}
    model.annotate("push toward\n“false”", (2.5, 14.4), (2.5, 28), arrowprops=inward, **words)
    outward = {"arrowstyle": "<|-", "color": plots.INK}
    model.annotate("answer", (4, 24.3), (4, 28), arrowprops=outward, **words)
    model.set_xticks(range(len(pieces)), pieces, size=9.5)
    model.set(yticks=[1, 10, 14, 24], xlim=(-0.5, 4.5), ylim=(0, 31))
    model.set(ylabel="layer", title="A true sentence")

    heights = example["logit difference"]
    bars = answer.bar(example["push"], heights, 0.6, color=[plots.GREY, plots.RED])
    said = ["“True”" if height > 0 else "“False”" for height in heights]
    answer.bar_label(bars, said, padding=3, size=13, weight="bold")
    answer.axhline(0, color=plots.INK, linewidth=1)
    answer.margins(0.1, 0.2)
    answer.set(ylabel="score of “True” less “False”, in logits", title="The model's answer")
show(
    "steering-picture",
    example,
    figure,
    caption="The sentence stays the same, and the answer changes. Each small box is a state, and the ten "
    "coloured ones are pushed along the direction of MD, a probe trained without labels. The bars are those of one "
    f"true test statement about a city, the middle one of {len(true_ones)} after the push; "
    f"{cities.model_title}. The recording holds no text, so we show the sentence's pattern.",
    alt="A sentence under a grid of states, of which ten are pushed. Beside it two bars: the model "
    "answers True without the push, and False with it.",
)

# %% [markdown] tags=["summary"]
# **The rule.** A push of **strength** $s$ along a vector $v$ replaces a state $h$ by
#
# $$ h' = h + s\,v. $$ (intervention-push)
#
# We push at the statement's last two tokens, in layers 10 to 14. If the later layers read this
# direction as truth, the answer follows the sign of $s$, whatever the statement says.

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
    "toward “False”, until the effect levels off or turns back. Each line is a test statement about a "
    f"Spanish word; {cities.model_title}.",
    alt="Sixty-two S-shaped lines of the logit difference against the strength of the push. With no "
    "push, those of true statements lie above those of false ones.",
)

# %% [markdown]
# ## Pushing against the truth
#
# A model may favour one word throughout, so we count its **answer** as "true" where the logit
# difference is above the median with no push. To reverse answers, **we aim each push by the label**:
# in {eq}`intervention-push`, $s = -½$ for a true statement and $s = ½$ for a false one.


# %%
def accuracy(table: pd.DataFrame, differences: np.ndarray) -> pb.intervals.Estimate:
    answers = np.asarray(differences) > table[UNTOUCHED].median()
    return pb.intervals.share(answers == (table.index == 1))  # with its 95% interval


def against_truth(table: pd.DataFrame, direction: str, sign: int = 1) -> pb.intervals.Estimate:
    down, up = table[direction, -0.5 * sign], table[direction, 0.5 * sign]
    return accuracy(table, np.where(table.index == 1, down, up))


# %% [markdown]
# We try five probes. Three need no labels: MD, [CCS and PCA](negation.ipynb). Mass-mean and
# logistic regression use them. But perhaps any push this hard would upset the model. So twelve
# **controls** have the same length: ten random directions, the shift that "not" gives to a state, and
# the direction in which the output layer tells the word "True" from "False".
#
# A probe keeps the sign that its training labels gave it. A control gets whichever sign does more
# damage on the test statements, as in `probebook steer`. That favours the controls.

# %%
PROBES = ["MD", "CCS", "PCA", "Mass-mean", "Logistic"]
randoms = [f"Random {k}" for k in range(1, 11)]

untouched, after = {}, {}
for topic, table in logits.items():
    untouched[topic] = accuracy(table, table[UNTOUCHED])
    for name in PROBES:
        after[topic, name] = against_truth(table, name)
    for name in ["The word not", "The word True", *randoms]:
        after[topic, name] = min(against_truth(table, name, sign) for sign in (1, -1))

# %% tags=["hide-input"]
pushed = pd.DataFrame(
    [(*key, *estimate) for key, estimate in after.items()],
    columns=["topic", "direction", "accuracy", "low", "high"],
)
is_random = pushed["direction"].isin(randoms)
dots = pushed.assign(
    line=pushed["direction"].mask(is_random, "Ten random ones"),
    low=pushed["low"].mask(is_random),
    high=pushed["high"].mask(is_random),
    chance=0.5,
)
dots["no push"] = [untouched[topic].value for topic in dots["topic"]]
figure = plots.dot_plot(
    dots, "accuracy", "line", split="topic", level=["chance", "no push"], columns=2, share="xy"
)
show(
    "steering-controls",
    pushed,
    figure,
    caption="The accuracy of the model's answers when pushed against the truth. The five probes reverse "
    "most answers, and the controls below them at most about half, even with their stronger sign. "
    f"Strength ½, with 95% intervals over each topic's 62 test statements; {cities.model_title}.",
    alt="Dot plots of the model's accuracy under a push along each direction, for two topics.",
)

# %% tags=["hide-input"]
by_random = [after["Spanish", name].value for name in randoms]
finding(
    "steering-controls",
    "On Spanish words, the random directions leave a mean accuracy of {damaging:.2f}, and the "
    "strongest of them {strongest:.2f}. The direction of “not” leaves {word_not.value:.2f}, and that "
    "of “True” {word_true.value:.2f}. On cities, mass-mean's direction leaves {mass_mean_cities:.2f}, "
    "and MD's {md_cities:.2f}.",
    damaging=np.mean(by_random),
    strongest=min(by_random),
    word_not=after["Spanish", "The word not"],
    word_true=after["Spanish", "The word True"],
    mass_mean_cities=after["cities", "Mass-mean"],
    md_cities=after["cities", "MD"],
)

# %% [markdown] tags=["published"]
# > **In the published run:** on Spanish words all five probes reverse nearly every answer. On cities,
# > where the model is surer, MD is the weakest of the five. The controls are not inert: on Spanish words
# > four bring the model near to chance. Two of those are random, so a single random control could have
# > misled us.

# %% [markdown]
# ## Truth, or only agreement?
#
# Since the label aims each push, a direction that merely makes the model agree would reverse its
# answers too. So we **reverse the question**, and ask "Is that false?" of each statement about
# cities. A push toward truth should now favour "No", and a push toward agreement "Yes".
# `reversed_logits` holds the logit of "No" less that of "Yes".

# %%
toward_no = {
    name: pb.intervals.mean((reversed_logits[name, 0.5] - reversed_logits[name, -0.5]) / 2)
    for name in ["MD", "The word True"]
}

# %% tags=["hide-input"]
finding(
    "steering-reversed",
    "A push along MD's direction moves the model toward “No”, by {md:.2f} logits. So the push is not mere "
    "agreement. But the direction of the word “True” moves it that way too, by {word_true:.2f}, so "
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
def share_left(ablated: np.ndarray, before: np.ndarray, true: np.ndarray) -> float:
    left = ablated[true].mean() - ablated[~true].mean()
    return left / (before[true].mean() - before[~true].mean())


spanish = logits["Spanish"]
before, true = spanish[UNTOUCHED].to_numpy(), spanish.index == 1
without, separation = {}, {}
for name in ["MD", "Mass-mean"]:
    ablated = spanish[name, "ablated"].to_numpy()
    without[name] = pb.intervals.share((ablated > np.median(ablated)) == true)
    separation[name] = pb.intervals.bootstrap(share_left, ablated, before, true)

# %% tags=["hide-input"]
finding(
    "steering-ablation",
    "On Spanish words the accuracy is {untouched.value:.2f} as the model stands. Without MD's direction "
    "it is {md:.2f}, and {md_separation.value:.0%} of the separation is left. Without mass-mean's it is "
    "{mass_mean:.2f}, with {mass_mean_separation.value:.0%} left. So the model can answer "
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
    "**A push along a direction found without labels can reverse most of the model's answers.** "
    "With each push aimed against the statement's label, accuracy on the probe's own topic falls from "
    "{cities_before.value:.2f} to {cities_after.value:.2f}. On a new topic it falls from "
    "{spanish_before.value:.2f} to {spanish_after.value:.2f}. There the strongest of ten random "
    "directions leaves {random:.2f}. But the model does not need the direction: it still answers "
    "well with it removed.",
    spanish_before=untouched["Spanish"],
    spanish_after=after["Spanish", "MD"],
    cities_before=untouched["cities"],
    cities_after=after["cities", "MD"],
    random=min(by_random),
)

# %% [markdown]
# ## Limits
#
# - This is one small model, one prompt, two topics of 62 plain statements, and one seed of CCS.
# - We chose the questions, layers, tokens and strength on training statements about cities, by pushing
#   along mass-mean's direction, which may favour it. A trial on 24 statements about cities had already
#   shown MD's direction working. The rule for the controls' signs came after the results.
# - Five layers of pushes add up to more than a class gap, so the model may never meet such states by
#   itself. The states' usual component along MD's direction is not zero, so ablating it is a push too.
# - Random directions are a weak control, as most lie where states hardly vary.
#
# [`probebook steer`](../book/manual/steering.md) runs the whole test on a probe of your own.

# %% [markdown]
# ## Exercise
#
# Push *toward* the truth on the Spanish words. Does MD's direction mend the model's mistakes? Does the
# direction of the word "True"? Would that be a way to make the model more truthful?

# %% tags=["solution"]
print(f"No push: {untouched['Spanish'].value:.2f}")
for name in ["MD", "The word True"]:
    print(f"{name}: {against_truth(spanish, name, sign=-1).value:.2f}")
print("It would not: the label aims each push, so we hand the model the answer.")
