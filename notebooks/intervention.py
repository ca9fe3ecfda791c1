# %% [markdown]
# # Does the model use the direction?
#
# A probe finds a direction in a model's inner state along which true and false statements part. That
# shows that the information is there. It does not show that the model uses it: the direction could be
# a by-product, like the hum of an engine. Neither of our two papers tests this.
#
# The test is to interfere. We ask the model whether a statement is true, and while it reads, we
# move its state along the direction. If the model relies on that direction, it should now call true
# statements false, and false ones true. {cite:t}`marks2023` did this with probes trained on labels.
# We ask whether it works for the directions that CCS and MD find with none.
#
# We call the move a **push**, and its size its **strength**. We also **ablate** a direction, or
# remove it from the state, and see whether the model's scores for true and false statements lose
# their **separation**.

# %% [markdown] tags=["published", "summary"]
# **A push along MD's or CCS's direction reverses nearly all of the model's answers,** on a topic
# that the probes never saw. That shows that the direction can lead the model. We could not show
# that the model needs it.

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import probebook as pb
from probebook.book import plots
from probebook.book.display import say, show, table, verdicts
from probebook.book.needs import Needs
from probebook.evaluation import intervals
from probebook.evaluation.claims import OPEN_QUESTION, Claim
from probebook.evaluation.intervals import Estimate
from probebook.probes.baselines import Logistic
from probebook.probes.inputs import Floats
from probebook.recorded import truth
from probebook.steering.interventions import Interventions
from probebook.store.activations import Activations

needs = Needs(larger=[truth.file_name(truth.TRAINED_ON), truth.INTERVENTIONS])

# %% [markdown]
# ## Five directions
#
# We fit five probes on [the last chapter's](negation.ipynb) training pairs about cities, each a
# statement and its negation. CCS, MD (with its automatic $\lambda$) and PCA take only their sign
# from labels. Mass-mean and logistic regression are trained on them.
#
# A probe divides each feature by its standard deviation $\sigma$, and finds a direction $\theta$ among
# the results. In the model's own units that is the direction of $\sigma\theta$, feature by feature.
# We give every direction the same length, one **class gap**: the distance between the mean true and
# the mean false sentence, measured along mass-mean's direction. Call the result $v$.
#
# Running the model takes too long for a page, so its answers were recorded. We compute the five
# vectors again here, and check that they are the ones that were pushed.

# %% tags=["hide-input"]
states_file, answers_file = needs.larger_paths()
stored, recording = Activations.load(states_file), Interventions.load(answers_file)
about = recording.about
X, y = stored.select(layer=about["read_at"])[stored.train, 0], stored.labels[stored.train]

PROBES = {
    "CCS": pb.CCS(random_state=about["seed"], device="cpu"),
    "MD": pb.MD("auto"),
    "PCA": pb.DisplacementPCA(),
    "Mass-mean": pb.MassMean(),
    "Logistic": Logistic(),
}
found = {name: pb.steering_vector(probe.fit(X, y), X, y) for name, probe in PROBES.items()}
gap = found["Mass-mean"].gap
for name, one in found.items():
    # Rounding moves these vectors by far less than 2%, and any two of them differ by far more.
    assert np.linalg.norm(gap * one.direction - recording.vectors[name]) < 0.02 * gap, name

# %% [markdown]
# ## The question, and the push
#
# The model sees four worked examples, and then the statement:

# %% tags=["hide-input"]
question, words = (about["runs"]["Spanish"][key] for key in ("question", "words"))
for example, label in about["examples"]:
    print(f"{example}{question} {words[label]}")
print(f"The Spanish word 'nube' means 'cloud'.{question}")

# %% [markdown]
# The model gives each possible next word a score, its logit. Its **lead** is the logit of "True"
# less that of "False". A model may favour one word throughout, so its **verdict** is "true" where
# the lead is above the median of its untouched leads.
#
# A push of strength $s$ replaces a state $h$ by $h + s v$. We push at the statement's last two
# tokens, in each of five layers, and leave the question alone. In the library that is:
#
# ```python
# with pb.steer(network, s * v, layers=[10, 11, 12, 13, 14], tokens=[-5, -4]):
#     logits = network(**inputs).logits
# ```
#
# Every test statement is pushed both ways. To push *against the truth* is to take $-s$ for a true
# statement and $+s$ for a false one. Twelve controls have the same length: ten random directions, the
# direction that the word "not" adds to a state, and the one in which the model's output layer tells
# the word "True" from "False".


# %% tags=["hide-input"]
def is_right(leads: pd.DataFrame, lead: pd.Series | Floats) -> np.ndarray:
    return (np.asarray(lead) > leads["", 0].median()) == (leads.index == 1)


def right_when_opposed(leads: pd.DataFrame, direction: str, strength: float) -> np.ndarray:
    down, up = leads[direction, -strength], leads[direction, strength]
    return is_right(leads, np.where(leads.index == 1, down, up))


def shift(leads: pd.DataFrame, direction: str, strength: float) -> Floats:
    """How far a push moves each lead: half the difference between pushing up and pushing down."""
    return (leads[direction, strength] - leads[direction, -strength]).to_numpy() / 2


# %% tags=["hide-input"]
def separation(lead: Floats, true: np.ndarray) -> float:
    return lead[true].mean() - lead[~true].mean()


runs = {name: recording.leads(name) for name in about["runs"]}
spanish, STRENGTH = runs["Spanish"], about["strength"]
RANDOM = [name for name in recording.vectors if name.startswith("Random")]
NAMED = [name for name in recording.vectors if name not in RANDOM]
MODEL = about["model"].rpartition("/")[2]
untouched = {name: intervals.share(is_right(leads, leads["", 0])) for name, leads in runs.items()}
table(
    "steering-untouched",
    pd.DataFrame(
        [
            (name, len(leads), *untouched[name], separation(leads["", 0].values, leads.index == 1))
            for name, leads in runs.items()
        ],
        columns=["test statements", "count", "accuracy", "low", "high", "separation"],
    ),
    f"Can {MODEL} do the task untouched? Its accuracy, with a 95% interval, and the separation: the "
    "mean lead of true statements less that of false ones. The last row is explained below.",
)

# %% [markdown]
# ## Pushing against the truth
#
# The directions were found on cities. We try them first on a topic that they never saw, the
# meanings of Spanish words.

# %% tags=["hide-input"]
doses = pd.DataFrame(
    [
        (name, strength, *intervals.share(right))
        for name in PROBES
        for strength, right in [
            (0.0, is_right(spanish, spanish["", 0])),
            *(
                (s, right_when_opposed(spanish, name, s))
                for s in about["runs"]["Spanish"]["strengths"]
            ),
        ]
    ],
    columns=["direction", "strength, in class gaps", "accuracy", "low", "high"],
)
show(
    "steering-strengths",
    doses,
    plots.curves(doses, "strength, in class gaps", "accuracy", "direction", log=False, level=0.5),
    caption="The accuracy of the model's own verdicts when it is pushed against the truth, with 95% "
    f"intervals. Below the dotted line, most are reversed. {MODEL}, test statements on Spanish words.",
    alt="Five curves of the model's accuracy against the strength of the push.",
)


# %% tags=["hide-input"]
@plots.styled()
def direction_dots(frame: pd.DataFrame, value: str, label: str, level: float) -> Figure:
    """The random directions share the last row."""
    groups = frame.groupby("test statements", sort=False)
    figure, axes = plots.panels(groups.ngroups, height=3.3, sharex=True, sharey=True)
    for panel, (title, part) in zip(axes, groups, strict=True):
        named, random = (part[part["direction"].isin(names)] for names in (NAMED, RANDOM))
        panel.axvline(level, color=plots.GREY, linestyle=":", linewidth=1)
        panel.hlines(range(len(named)), named["low"], named["high"], plots.BLUE)
        panel.plot(named[value], range(len(named)), "o", color=plots.BLUE, markersize=5)
        panel.plot(random[value], [len(named)] * len(random), "|", color=plots.INK, markersize=10)
        panel.set_title(title.replace(", ", ",\n"))
        plots.rows_axis(panel, [*NAMED, *["Ten random ones"] * bool(len(random))])
    figure.supxlabel(label, fontsize=10.5)
    return figure


WHOLE = [name for name, run in about["runs"].items() if run["whole"]]
opposed = pd.DataFrame(
    [
        (run, name, *intervals.share(right_when_opposed(runs[run], name, STRENGTH)))
        for run in WHOLE
        for name in recording.vectors
    ],
    columns=["test statements", "direction", "accuracy", "low", "high"],
)
show(
    "steering-controls",
    opposed,
    direction_dots(opposed, "accuracy", "accuracy, pushed against the truth", 0.5),
    caption=f"The probes beside the controls, at a strength of {STRENGTH:g}, with 95% intervals. "
    f"{MODEL}, test statements on the new topic and on the probes' own.",
    alt="Dot plots of the model's accuracy under a push along each direction, for two topics.",
)

# %% [markdown] tags=["published"]
# All five directions reverse nearly every verdict on the new topic, with labels or without. On
# cities, where the model is surer, the same push along CCS's or MD's direction reverses fewer, and
# mass-mean and PCA do best. No control comes close, but they are not inert: on the new topic the
# word “True”, and one random direction in ten, each bring the model near to chance. A single random
# control could have misled us.

# %% [markdown]
# ## Is it truth, or only the word?
#
# There is a dull explanation. We chose each push's sign by the label, so a direction that merely
# makes the model say "True", or agree with anything, would reverse the verdicts as well.
#
# To tell these apart we **reverse the question**. Each statement is now followed by "Is that
# false?", so the right answer for a true one is "No", and the lead is that of "No" over "Yes". A
# push toward truth should raise this lead. A push toward agreement should lower it.

# %% tags=["hide-input"]
shifts = pd.DataFrame(
    [
        (run, name, *intervals.mean(shift(leads, name, STRENGTH)))
        for run, leads in runs.items()
        if run.startswith("cities")
        for name in NAMED
    ],
    columns=["test statements", "direction", "shift", "low", "high"],
)
show(
    "steering-meaning",
    shifts,
    direction_dots(shifts, "shift", "shift toward the answer for a true statement, in logits", 0),
    caption=f"What a push of strength {STRENGTH:g} does to the lead, with 95% intervals. A direction "
    f"that means truth lies right of the dotted line in both. {MODEL}, test statements on cities.",
    alt="Dot plots of the shift in the lead for the usual question and the reversed one.",
)

# %% [markdown] tags=["published"]
# Under either question, every probe's direction moves the model toward the answer that fits a true
# statement, although that answer has changed from “True” to “No”. Both controls do too, by far
# less, so the sign alone does not single out truth. The reversed question is hard for so small a
# model. It mostly leans to “Yes”, so its verdicts are right only as measured from the median, and
# its leads move less.

# %% [markdown]
# ## Taking the direction away
#
# A push shows that the model *can* be led by a direction. To ask whether it *needs* the direction,
# we ablate it at the same tokens and layers: with $u = v / \lVert v \rVert$, each state $h$ becomes
# $h - (u^\top h)\,u$. This reads no label. We measure what share is lost of the separation, the
# mean lead of true statements less that of false ones.


# %% tags=["hide-input"]
def share_lost(leads: pd.DataFrame, direction: str) -> Estimate:
    def lost(before: Floats, after: Floats, true: np.ndarray) -> float:
        return 1 - separation(after, true) / separation(before, true)

    before, after = leads["", 0].values, leads[direction, "ablated"].values
    return intervals.bootstrap(lost, before, after, leads.index == 1)


ablated = pd.DataFrame(
    [(run, name, *share_lost(runs[run], name)) for run in WHOLE for name in recording.vectors],
    columns=["test statements", "direction", "share lost", "low", "high"],
)
show(
    "steering-ablation",
    ablated,
    direction_dots(ablated, "share lost", "share of the separation that is lost", 0),
    caption="How much of the model's separation of true from false goes with one direction, with 95% "
    f"intervals. {MODEL}, test statements.",
    alt="Dot plots of the share of the separation that is lost when each direction is ablated.",
)


# %% tags=["hide-input"]
def accuracy_without(leads: pd.DataFrame, direction: str) -> float:
    lead = leads[direction, "ablated"]
    return np.mean((lead > lead.median()) == (leads.index == 1))


say(
    "At the median of the ablated leads, the accuracy without MD's direction is "
    + " and ".join(
        f"{accuracy_without(runs[run], 'MD'):.2f} on {run} (untouched: {untouched[run].value:.2f})"
        for run in WHOLE
    )
    + "."
)

# %% [markdown] tags=["published"]
# Here the methods part. Zeroing MD's direction leaves the separation whole. But zero is far from
# the states' usual value along it, so this is a push too, and lowers both classes' leads. We
# noticed that afterwards, and so its card says "cannot tell". The other four directions take some
# of the separation with them, and none takes half. So being able to steer with a direction does not
# show that the model depends on it. The model's answer may have other routes: earlier tokens, other
# layers, or directions that these probes did not find.


# %% tags=["summary", "hide-input"]
def why_no_verdict(run: str) -> str:
    return "the model cannot do this task untouched" * (untouched[run].low <= 0.5)


def random_mean(frame: pd.DataFrame, column: str) -> float:
    chosen = frame["direction"].isin(RANDOM) & (frame["test statements"] == "Spanish")
    return frame.loc[chosen, column].mean()


def reverses(method: str, *, headline: bool = False) -> Claim:
    return Claim(
        f"A push along {method}'s label-free direction reverses the model's own verdicts",
        OPEN_QUESTION,
        f"Its accuracy on a new topic, pushed against the truth at a strength of {STRENGTH:g},",
        "below",
        0.5,
        intervals.share(right_when_opposed(spanish, method, STRENGTH)),
        control=("Pushed along random directions", random_mean(opposed, "accuracy")),
        why_no_verdict=why_no_verdict("Spanish"),
        headline=headline,
        quantity="accuracy left",
        shown_in="steering-controls",
    )


REVERSED = "cities, question reversed"
OFF_CENTRE = "the states usually lie far from zero along this direction, so zeroing it is a push"
along_md = X[:, 1] @ found["MD"].direction
claims = [
    reverses("MD", headline=True),
    reverses("CCS"),
    Claim(
        "The push follows the question's meaning when the question is reversed",
        OPEN_QUESTION,
        "The mean shift toward the answer for a true statement, along MD's direction,",
        "above",
        0,
        intervals.mean(shift(runs[REVERSED], "MD", STRENGTH)),
        control=("Along the word “True”", shift(runs[REVERSED], "The word True", STRENGTH).mean()),
        why_no_verdict=why_no_verdict(REVERSED),
        quantity="shift in logits",
        shown_in="steering-meaning",
    ),
    Claim(
        "The model relies on MD's direction when it is left to itself",
        OPEN_QUESTION,
        "The share of the separation that is lost on a new topic, when the direction is ablated,",
        "above",
        0.25,
        share_lost(spanish, "MD"),
        control=("Ablating random directions", random_mean(ablated, "share lost")),
        why_no_verdict=why_no_verdict("Spanish")
        or OFF_CENTRE * bool(abs(along_md.mean()) > along_md.std()),
        quantity="share lost",
        shown_in="steering-ablation",
    ),
]
verdicts("intervention", claims)

# %% [markdown]
# ## Limits
#
# This is one small model, one set of directions and two topics. The intervals are over test
# statements, and say nothing of another model or prompt. The questions, the layers, the tokens and
# the main strength were chosen on training statements about cities, by pushing along mass-mean's
# direction, which may favour it. The rules were written before we looked at the test statements'
# answers. But a trial on 24 statements about cities had already shown MD's direction reversing
# verdicts at these layers.
#
# A push in five layers adds up to more than a class gap, so the pushed states may be ones that the
# model never meets. The same holds for an ablation, which sets a component to zero and not to its
# usual value. Random directions are a weak control, since most of them lie where states hardly vary.
# We pushed plain statements only, and not negations. And the verdict is one task: we have not shown
# that the model would *act* on what it was pushed to affirm.
#
# **Try it.** [`probebook steer`](../book/manual/steering.md) runs this test on a probe of your own.
