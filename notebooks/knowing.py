# %% [markdown]
# # Can a truth probe tell when it is right?
#
# A **truth probe** reads a language model's hidden state, and gives the probability that a statement
# is true. But a model does not know everything. Ask about a town that it has hardly met, and the probe
# must guess. Does it know when it is guessing? If so, we can keep the answers of which it is sure, and
# send the rest to be checked.
#
# This joins the book's two halves: {cite:t}`fry2023` probe for truth, and {cite:t}`wang2023` build the
# [Gaussian Process Probe](beta_gp.ipynb), **GPP**, which says how unsure it is.

# %% tags=["parameters"]
target_error: float = 0.05  # the share of wrong answers that we would accept
sure_at: float = 0.9  # a fixed threshold of confidence, above 0.5 and below 1
seed: int = 0  # for the other splits of the cities

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import probebook as pb
from probebook.recorded import truth
from probebook.store.tensorfile import KNOWING
from probebook_app.chapter import interactive, plots
from probebook_app.chapter.display import finding, require, show, table
from probebook_app.chapter.needs import Needs

needs = Needs(larger=[truth.KNOWING, truth.PROBE, *truth.TOPIC_FILES])

# %% [markdown]
# ## The cities and the probe
#
# SmolLM2-1.7B-Instruct, an open language model, read "The city of X is located in Y." and its negation
# for 600 cities. The list and its labels are from {cite:t}`savcisens2025`. Of the cities 400 are real,
# many of them little known, and half of their statements are true. The other 200 are invented: half
# in an invented country, and half that we put in a real one.
#
# `X` holds each pair's states at layer 14 of 24, `y` its label, and `real` marks the real cities. We also
# **asked** the model itself, [after four examples](intervention.ipynb): `asked` is its logit, or score, for the
# answer "True" less that for "False".

# %% tags=["hide-input"]
require(0.5 < sure_at < 1, "sure_at must lie between 0.5 and 1")
require(0 <= target_error < 1, "target_error must be a share, such as 0.05")
recording_file, ready_made_file, *topic_files = needs.larger_paths()
about, stored = KNOWING.read(recording_file)
cities = pd.DataFrame(about["cities"])
y, real = cities["label"].to_numpy(), (cities["kind"] == "real").to_numpy()
X = stored["states"][:, None].astype(float)  # (city, template, negation or statement, feature)
asked = stored["answer"][:, 1].astype(float)

# %% [markdown]
# We fit GPP on the training pairs of [six topics](negation.ipynb) of statements and negations. One
# topic is cities, but none of these 600. Each topic is centred on its own mean, and each new pair on the
# nearest of those means. GPP reads a pair's **displacement**: the statement's state less the negation's.

# %%
topics = pb.load_cells(datasets=topic_files, layer=14)
means = np.array([topic.X_train.mean(0) for topic in topics])
X_topics = np.concatenate([topic.X_train - topic.X_train.mean(0) for topic in topics])
y_topics = np.concatenate([topic.y_train for topic in topics])
displacements = pb.Displacements().fit(X_topics)
gpp = pb.GPP().fit(displacements.transform(X_topics), y_topics)

# %%
distances = [np.square((X - mean) / X_topics.std(0)).sum((1, 2, 3)) for mean in means]
centred = X - means[np.argmin(distances, axis=0)]
judged = gpp.measures(displacements.transform(centred)).judged_probability
confidence, right = np.maximum(judged, 1 - judged), (judged > 0.5) == y

# %% tags=["summary", "hide-input"]
ROWS = ["real city,\ntrue", "real city,\nfalse", "invented\ncity"]
row = np.where(real, 1 - y, 2)
outcome = np.where(real, np.where(right, "right", "wrong"), "no right answer")
by_city = pd.DataFrame({"kind": cities["kind"], "judged probability": judged, "outcome": outcome})
with plots.styled():
    figure, (axes,) = plots.panels(height=3.7)
    height = row + np.random.RandomState(0).uniform(-0.33, 0.33, len(row))
    axes.axvspan(*logit([1 - sure_at, sure_at]), color=plots.PALE, label="too unsure to answer")
    for name, colour, marker in [
        ("right", plots.BLUE, "."),
        ("wrong", plots.RED, "x"),
        ("no right answer", plots.GREEN, "+"),
    ]:
        some = outcome == name
        axes.plot(logit(judged[some]), height[some], marker, color=colour, ms=5, label=name)
    axes.axvline(0, color=plots.GREY, linestyle=":")
    ticks = [0.001, 0.1, 0.5, 0.9, 0.999]
    axes.set_xticks(logit(ticks), [f"{tick:g}" for tick in ticks])
    axes.set_xlabel("the probe's probability that the statement is true")
    plots.rows_axis(axes, ROWS)
    plots.legend(figure)
show(
    "knowing-judged",
    by_city,
    figure,
    caption="The probe's mistakes gather in the middle, where it is unsure. Each mark is a statement that "
    f"a city lies in a country, and the grey band is a confidence below {sure_at:g}. The axis stretches "
    "toward 0 and 1. GPP on SmolLM2-1.7B-Instruct, layer 14, for 600 cities that it was not fitted on.",
    alt="Probabilities in three rows: true and false statements about real cities, and statements about "
    "invented ones. Most wrong answers lie in a grey band around one half.",
)

# %% [markdown] tags=["summary"]
# **The rule.** If the probe gives a statement the probability $p$, its **confidence** is the
# probability of the answer that it prefers. Let it answer only where that reaches a **threshold** $t$:
#
# $$ \max(p,\ 1 - p) \ge t. $$ (knowing-rule)
#
# The share of statements that it then answers is its **coverage**.

# %% [markdown]
# We fixed the probe, its rivals, the split and a target of 5% errors before we saw any result of
# this recording. But a pilot came first, on cities from the same list, which may overlap ours. What we added
# afterwards is marked. Brackets hold 95% intervals over the cities.
#
# ## Fewer answers, and better ones
#
# Raise the threshold in {eq}`knowing-rule`, and the coverage falls. If confidence means anything, the
# accuracy rises. The rival needs no probe: ask the model, and call it sure where `asked` is far from zero.


# %%
def on_surest(right: np.ndarray, sureness: np.ndarray, coverage: float = 0.5) -> float:
    """The accuracy on this share of the rows, taking the surest first."""
    return right[sureness >= np.quantile(sureness, 1 - coverage)].mean()


by_probe = right[real], confidence[real]
by_asking = ((asked > 0) == y)[real], abs(asked[real])
surer = pb.intervals.bootstrap(on_surest, *by_probe)
surer_asking = pb.intervals.bootstrap(on_surest, *by_asking)

# %% tags=["hide-input"]
curve = pd.DataFrame({"coverage": np.linspace(1, 0.1, 19)})
curve["threshold"] = np.quantile(confidence[real], 1 - curve["coverage"])
curve["accuracy"] = [on_surest(*by_probe, share) for share in curve["coverage"]]
curve["asking"] = [on_surest(*by_asking, share) for share in curve["coverage"]]
curve["invented answered"] = [(confidence[~real] >= step).mean() for step in curve["threshold"]]
lowest = min(curve["accuracy"].min(), curve["asking"].min(), 1 - target_error) - 0.03
with plots.styled():
    figure, (axes,) = plots.panels()
    axes.plot(curve["coverage"], curve["accuracy"], "o-", markersize=4, label="the probe")
    axes.plot(curve["coverage"], curve["asking"], "s-", markersize=4, label="asking the model")
    axes.axhline(1 - target_error, color=plots.INK, linestyle="--", linewidth=1, label="target")
    axes.set(xlabel="coverage", ylabel="accuracy of the answers given")
    axes.set(xlim=(0, 1.02), ylim=(lowest, 1.01))
    plots.legend(figure)

trace = interactive.trace
moving = interactive.row(
    {
        "title": "",
        "x": {"title": "coverage", "range": [0, 1.02]},
        "y": {"title": "accuracy of the answers given", "range": [lowest, 1.01]},
    }
)
moving.add_trace(trace(0, curve["coverage"], curve["accuracy"], plots.BLUE, "the probe"))
moving.add_trace(trace(0, curve["coverage"], curve["asking"], plots.ORANGE, "asking the model"))
moving.add_trace(trace(0, [0, 1], [1 - target_error] * 2, plots.INK, "target", line_dash="dash"))
positions = []
for coverage, step, accuracy, _, of_invented in curve.itertuples(index=False):
    reading = (
        f"threshold {step:.3f}\nanswers {coverage:.0%} of real cities, {accuracy:.1%} of them "
        f"rightly\nanswers {of_invented:.0%} of invented cities"
    )
    dot = trace(0, [coverage], [accuracy], plots.BLUE, mode="markers", marker_size=11)
    positions.append(interactive.Step(f"{step:.3f}", reading, [dot]))
guide = "Raise the threshold. The dot shows how much the probe still answers, and how well."
show(
    "knowing-coverage",
    curve,
    figure,
    caption="Leaving out the least sure answers removes most mistakes, for the probe and for the model "
    "itself. Chance is 0.5, far below the axis. SmolLM2-1.7B-Instruct on the 400 real cities.",
    alt="Two curves of accuracy against coverage, which both fall as the coverage nears 1.",
    slider=interactive.slider(moving, "threshold", positions, guide),
)

# %% [markdown] tags=["published"]
# > **In the published run:** down to a coverage of about 0.7, asking the model does as well as the probe.
# > Below that, asking stops improving and the probe goes on. That is not special to GPP: logistic
# > regression, and a probe trained without labels, do as well on their surer halves.
# > [The appendix](sureness_and_lies.ipynb) compares them.

# %% [markdown]
# ## Choosing a threshold
#
# Suppose that we accept a share `target_error` of wrong answers. The obvious recipe is to label some
# statements, and take the lowest threshold that meets the target on them. We do so on half of the
# real cities, and count the errors on the other half.


# %%
def lowest_threshold(rows: np.ndarray) -> float:
    rows = rows[np.argsort(-confidence[rows])]
    error_rates = np.cumsum(~right[rows]) / np.arange(1, len(rows) + 1)
    return confidence[rows][error_rates <= target_error].min(initial=confidence[real].max())


held_out, test = np.split(np.flatnonzero(real), 2)
threshold = lowest_threshold(held_out)
answered = test[confidence[test] >= threshold]
error = pb.intervals.wilson(np.mean(~right[answered]), len(answered))

# %% [markdown]
# How much of that is the luck of the split? Afterwards, we tried 1,000 others.

# %%
rng, errors = np.random.RandomState(seed), []
for _ in range(1000):
    one, other = np.split(rng.permutation(np.flatnonzero(real)), 2)
    errors.append(np.mean(~right[other][confidence[other] >= lowest_threshold(one)]))

# %% tags=["hide-input"]
finding(
    "knowing-threshold",
    "The recipe picks a threshold of {threshold:.2f}. The probe then answers {coverage:.0%} of the other "
    "half, and {error:.1%} of those answers are wrong. Over the other splits the error rate averages "
    "{mean:.1%}. Nine in ten lie between {lowest:.1%} and {highest:.1%}.",
    threshold=threshold,
    coverage=len(answered) / len(test),
    error=error,
    mean=np.nanmean(errors),
    lowest=np.nanquantile(errors, 0.05),
    highest=np.nanquantile(errors, 0.95),
)

# %% [markdown] tags=["published"]
# > **In the published run:** that misses the target, by a factor of two. Ours was an unlucky split. A
# > threshold from 200 labels meets its target on average, but any one such threshold can be far off.

# %% [markdown]
# A fixed, stricter threshold leaves more room. We added this table afterwards, with a second probe:
# the [ready-made one](../book/manual/truth-probe.md) that you can run on your own statements. **It is not the
# GPP of this chapter.** It is [mass-mean](negation.ipynb) on the same six topics, a method that carried better
# to a topic left out. These cities had no say in its choice or its probabilities.

# %%
probes = {"GPP": judged, "ready-made": pb.load_probe(ready_made_file).predict_proba(X)[:, 1]}
rows = []
for name, p in probes.items():
    for t in sorted({0.5, 0.7, 0.9, 0.99, sure_at}):
        sure, wrong = np.maximum(p, 1 - p) >= t, (p > 0.5) != y
        errs = pb.intervals.wilson(wrong[real & sure].mean(), (real & sure).sum())
        rows.append((name, t, sure[real].mean(), *errs, sure[~real].mean()))

# %% tags=["hide-input"]
columns = ["probe", "threshold", "coverage", "error rate", "low", "high", "invented answered"]
fixed = pd.DataFrame(rows, columns=columns)
table(
    "knowing-fixed",
    fixed,
    "What each threshold buys on the 400 real cities, with the error rate's 95% interval, and the share of "
    "the 200 invented ones that still get an answer. At 0.5 the probe answers everything.",
)

# %% [markdown]
# ## Cities that do not exist
#
# The model can know nothing of an invented city, so a good probe should be unsure. How often is it
# surer of a real city than of an invented one? That share is the **AUROC**, and chance is ½.


# %%
def auroc(scores: np.ndarray, higher: np.ndarray) -> float:
    return np.mean(scores[higher][:, None] > scores[~higher])


notices = {}
for kind in ["invented city", "invented city and country"]:
    some = real | (cities["kind"] == kind).to_numpy()
    notices[kind] = pb.intervals.bootstrap(auroc, confidence[some], real[some])

# %% tags=["hide-input"]
finding(
    "knowing-invented",
    "The AUROC is {city_only:.2f} where the country is real, and {city_and_country:.2f} where it is "
    "invented too. Added afterwards: the probe calls {called_false.value:.0%} of the invented statements "
    "false. That is defensible, but it is not saying “I do not know”.",
    city_only=notices["invented city"],
    city_and_country=notices["invented city and country"],
    called_false=pb.intervals.share(judged[~real] < 0.5),
)

# %% [markdown]
# ## Is it only reading the country?
#
# This list has a shortcut: a statement that names a country with many cities is more often true. So
# we afterwards trained a classifier on the country alone, and looked at the cities where it is wrong.
# We also compared true and false statements that name the *same* country, where the shortcut is no help.

# %%
country, true, p = cities["country"].to_numpy()[real], y[real] == 1, judged[real]
misled = cross_val_predict(LogisticRegression(), pd.get_dummies(country), true, cv=10) != true
same_country = country[true][:, None] == country[~true]
within_country = (p[true][:, None] > p[~true])[same_country].mean()

# %% tags=["hide-input"]
finding(
    "knowing-country",
    "The country alone gets an accuracy of {alone:.2f}, and misleads on {count} cities. On those the "
    "probe's accuracy is {misled:.2f}, against {elsewhere:.2f} on the rest. Within a country, it ranks "
    "a true statement above a false one in {within:.0%} of {pairs} comparisons. **So the probe does not "
    "rest on the country alone.**",
    alone=1 - misled.mean(),
    count=int(misled.sum()),
    misled=pb.intervals.share(right[real][misled]),
    elsewhere=pb.intervals.share(right[real][~misled]),
    within=within_country,
    pairs=int(same_country.sum()),
)

# %% tags=["summary", "hide-input"]
at_sure = fixed[fixed["threshold"] == sure_at].set_index("probe")
finding(
    "knowing",
    "**The probe is nearly always right where it is surest.** Its accuracy is {all.value:.2f} on 400 real "
    "cities, and {surer.value:.3f} on the half of which it is surest. But simply asking the model gets "
    "{asking_all.value:.2f} and {asking_surer.value:.2f}. And a threshold that was tuned on 200 cities for "
    "an error rate of {target:.0%} gave {error.value:.1%} on the other 200.",
    all=pb.intervals.share(by_probe[0]),
    surer=surer,
    asking_all=pb.intervals.share(by_asking[0]),
    asking_surer=surer_asking,
    target=target_error,
    error=error,
)
finding(
    "knowing-advice",
    "**A threshold to start from is {threshold:g},** which we chose afterwards. There the probe answers "
    "{coverage:.0%} of the real cities, and {error:.1%} of its answers are wrong. It also answers "
    "{invented:.0%} of the invented ones, so a sure answer does not show that the model knows the city. "
    "Our ready-made probe, which is not this one, answers {ready_coverage:.0%} of the real cities at that "
    "threshold, with {ready_error.value:.1%} wrong.",
    threshold=sure_at,
    coverage=at_sure.loc["GPP", "coverage"],
    error=at_sure.loc["GPP"],
    invented=at_sure.loc["GPP", "invented answered"],
    ready_coverage=at_sure.loc["ready-made", "coverage"],
    ready_error=at_sure.loc["ready-made"],
)

# %% [markdown]
# ## Limits
#
# - This is one small model, one layer and one kind of fact, and cities were among the training topics.
#   On another topic, check the threshold against some labels of your own.
# - The probe reports what the model believes, which need not be true.
# - It is no lie detector: [the appendix](sureness_and_lies.ipynb) tests that.
# - The topics were recorded in bfloat16, and these cities in float32, which rounds less.

# %% [markdown]
# ## Exercise
#
# The probe and the model are two witnesses. Answer only where they agree. How many real cities does
# that cover, and how well? Is it better than the probe's own confidence at the same coverage?

# %% tags=["solution"]
agree = ((judged > 0.5) == (asked > 0))[real]
print(f"They agree on {agree.mean():.0%}, with an accuracy of {right[real][agree].mean():.3f}.")
print(f"The probe's surest {agree.mean():.0%} have {on_surest(*by_probe, agree.mean()):.3f}.")
