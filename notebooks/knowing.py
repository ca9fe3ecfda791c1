# %% [markdown]
# # Can a probe tell when the model does not know?
#
# {cite:t}`fry2023` probe for truth in order to catch a model that makes things up, or lies.
# {cite:t}`wang2023` build a probe, GPP, that says when it is unsure. We put the two
# together, and ask a truth probe about cities that the model may not know, and about cities that
# do not exist. Does it become unsure, so that we can trust the answers of which it is sure? And does
# it catch lies?

# %% [markdown] tags=["published", "summary"]
# **Where the probe is surest, it is nearly always right.** That is not special to GPP: logistic
# regression and label-free MD do as well there. The probe is less sure of invented cities, but still calls
# most of them false. On lies it does no better than a classifier trained on word counts.

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
import seaborn as sns
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import scale

import probebook as pb
from probebook.evaluation import intervals
from probebook.evaluation.intervals import Estimate
from probebook.gpp.posterior import Measures
from probebook.gpp.probe import GPPProbe
from probebook.recorded import truth
from probebook.store.tensorfile import KNOWING
from probebook_app.chapter import interactive, plots
from probebook_app.chapter.display import finding, show, table
from probebook_app.chapter.needs import Needs

needs = Needs(larger=[truth.KNOWING, *truth.TOPIC_FILES])

# %% tags=["hide-input"]
recording_file, *topic_files = needs.larger_paths()

# %% [markdown]
# ## The test
#
# SmolLM2-1.7B-Instruct read 600 pairs of sentences, "The city of X is located in Y." and its negation,
# and we kept its states at layer 14. Each pair has a city of its own, from {cite:t}`savcisens2025`, who
# also give the labels. Of these cities 400 are real, many of them little known, and half of their
# statements are true. The other 200 are invented: 100 in an invented country, and 100 that we put in
# a real one.
#
# The probe is GPP, fitted on the [six topics](negation.ipynb) of statements and negations, each
# centred on its own mean. None of the 600 cities is in the topic about cities. As `probebook score`
# does, we centre each new pair on the nearest topic's mean. The probe's **confidence** is its judged
# probability of the answer that it gives, from ½ to 1.

# %%
about, stored = KNOWING.read(recording_file)
cities = pd.DataFrame(about["cities"])
y, real = cities["label"].to_numpy(), (cities["kind"] == "real").to_numpy()
X = stored["states"][:, None].astype(float)  # (city, template, negation or statement, feature)

topics = pb.load_cells(datasets=topic_files, layer=14)
means = np.array([topic.X_train.mean(0) for topic in topics])
X_topics = np.concatenate([t.X_train - t.X_train.mean(0) + means.mean(0) for t in topics])
y_topics = np.concatenate([t.y_train for t in topics])
probe = GPPProbe().fit(X_topics, y_topics)  # pb.GPP, on the pairs' normalised differences

gain = 1 / X_topics.std(0)
distances = [np.square((X - mean) * gain).sum((1, 2, 3)) for mean in means]
X = X - means[np.argmin(distances, axis=0)] + means.mean(0)

measures = probe.measures(X)
judged = measures.judged_probability
confidence, right = np.maximum(judged, 1 - judged), (judged > 0.5) == y

# %% [markdown]
# We fixed the methods, the controls, the split and the target error rate before we saw any result
# of this recording. But a pilot came first, on the same lies and on cities from the same list,
# which may overlap ours. An effect counts if its 95% interval excludes chance. One method beats
# another if the interval of their difference excludes zero. What we added afterwards is marked.
#
# ## Is it unsure of invented cities?

# %% tags=["hide-input"]
KINDS = ["real, true", "real, false", "invented city", "invented city and country"]
kind = cities["kind"].where(~real, np.where(y == 1, KINDS[0], KINDS[1]))
by_city = pd.DataFrame({"kind": kind, "judged probability": judged})
with plots.styled():
    figure, (axes,) = plots.panels(height=2.8)
    height = kind.map(KINDS.index) + np.random.RandomState(0).uniform(-0.3, 0.3, len(kind))
    colours = [plots.ORANGE, plots.BLUE, plots.GREEN, plots.PURPLE]
    palette = dict(zip(KINDS, colours, strict=True))
    sns.scatterplot(x=judged, y=height, hue=kind, palette=palette, s=12, legend=False, ax=axes)
    plots.rows_axis(axes, KINDS)
    axes.axvline(0.5, color=plots.GREY, linestyle=":")
    axes.set(xlabel="judged probability that the statement is true", ylabel="", xlim=(0, 1))
show(
    "knowing-judged",
    by_city,
    figure,
    caption="Invented cities do not gather at ½, but spread out and lean to false. The GPP "
    "probe on SmolLM2-1.7B-Instruct, layer 14, with a dot for each of the 600 cities.",
    alt="Judged probabilities in four rows: true and false statements about real cities, and two "
    "kinds of invented city.",
)

# %% [markdown]
# How often is the probe surer of a real city than of an invented one? That share is the AUROC, and
# chance is ½.


# %%
def auroc(higher: np.ndarray, lower: np.ndarray) -> float:
    return np.sign(higher[:, None] - lower).mean() / 2 + 0.5


def real_against(kind: str, sureness: np.ndarray) -> Estimate:
    a, b = sureness[real], sureness[cities["kind"] == kind]
    both = zip(intervals.resamples(len(a)), intervals.resamples(len(b), kind), strict=True)
    return Estimate.from_resamples(np.array([auroc(a[i], b[j]) for i, j in both]))


city_only = real_against("invented city", confidence)
city_and_country = real_against("invented city and country", confidence)

# %% tags=["hide-input"]
finding(
    "knowing-invented",
    "Confidence tells real cities from invented ones with an AUROC of {city_and_country:.2f} where "
    "the country is invented too, and of {city_only:.2f} where the country is real. Added afterwards: "
    "the probe calls {called_false:.0%} of the invented statements false.",
    city_and_country=city_and_country,
    city_only=city_only,
    called_false=intervals.share(judged[~real] < 0.5),
)

# %% [markdown]
# ## Answering only when sure
#
# An invented name may merely look odd, so the test that counts is among real cities. Let the probe
# answer only where its confidence reaches a threshold. The share that it answers is its **coverage**.
# On half of the real cities we take the lowest threshold at which at most 5% of its answers are
# wrong, and we test that on the other half.

# %%
TARGET = 0.05
held_out, test = np.split(np.flatnonzero(real), 2)


def lowest_threshold(rows: np.ndarray) -> float:
    rows = rows[np.argsort(-confidence[rows])]
    error_rates = np.cumsum(~right[rows]) / np.arange(1, len(rows) + 1)
    return confidence[rows][error_rates <= TARGET].min(initial=1)


threshold = lowest_threshold(held_out)
answered = confidence >= threshold
error = intervals.share(~right[test][answered[test]])

# %% [markdown]
# We also try a range of thresholds on the test half, to draw the whole curve.


# %%
def at_threshold(threshold: float, rows: np.ndarray) -> dict[str, float]:
    given = confidence[rows] >= threshold
    return {"threshold": threshold, "coverage": given.mean(), "accuracy": right[rows][given].mean()}


steps = np.quantile(confidence[test], np.linspace(0, 0.9, 19))
curve = pd.DataFrame(at_threshold(step, test) for step in steps)
curve["invented answered"] = [(confidence[~real] >= step).mean() for step in steps]
chosen = at_threshold(threshold, test)

# %% tags=["hide-input"]
with plots.styled():
    figure, (axes,) = plots.panels()
    axes.plot(curve["coverage"], curve["accuracy"], "o-", markersize=4, label="GPP")
    axes.plot(chosen["coverage"], chosen["accuracy"], "D", label="chosen threshold")
    axes.axhline(1 - TARGET, color=plots.INK, linestyle="--", linewidth=1, label="target")
    axes.axhline(0.5, color=plots.GREY, linestyle=":", label="chance")
    axes.set(xlabel="coverage", ylabel="accuracy of the answers given", xlim=(0, 1.02))
    plots.legend(figure)

trace, dot = interactive.trace, {"mode": "markers", "marker_size": 11}
moving = interactive.panels(
    {
        "x": {"title": "coverage", "range": [0, 1.02]},
        "y": {"title": "accuracy", "range": [0.47, 1.02]},
    },
    {
        "title": "share answered",
        "x": {"title": "threshold", "range": [0.5, 1.01]},
        "y": {"range": [0, 1.05]},
    },
)
moving.add_trace(trace(0, [0, 1], [1 - TARGET] * 2, plots.INK, "target", line_dash="dash"))
moving.add_trace(trace(0, [0, 1], [0.5, 0.5], plots.GREY, "chance", line_dash="dot"))
moving.add_trace(trace(0, curve["coverage"], curve["accuracy"], plots.BLUE))
moving.add_trace(trace(1, steps, curve["coverage"], plots.BLUE, "real cities"))
moving.add_trace(trace(1, steps, curve["invented answered"], plots.GREEN, "invented cities"))
positions = []
for step, coverage, accuracy, of_invented in curve.itertuples(index=False):
    reading = (
        f"threshold {step:.3f}\nanswers {coverage:.0%} of real cities, {accuracy:.0%} of them "
        f"rightly\nanswers {of_invented:.0%} of invented cities"
    )
    dots = [
        trace(0, [coverage], [accuracy], plots.BLUE, **dot),
        trace(1, [step], [coverage], plots.BLUE, **dot),
        trace(1, [step], [of_invented], plots.GREEN, **dot),
    ]
    positions.append(interactive.Step(f"{step:.3f}", reading, dots))
guide = "Raise the threshold. The dots show how much the probe still answers, and how well."
show(
    "knowing-coverage",
    curve,
    figure,
    caption="The fewer answers the probe gives, the more of them are right. The GPP probe on "
    "SmolLM2-1.7B-Instruct, on the 200 real test cities.",
    alt="Accuracy against coverage, with lines at chance and at the target.",
    slider=interactive.slider(moving, "threshold", positions, guide),
)

# %% tags=["hide-input"]
finding(
    "knowing-threshold",
    "The threshold is {threshold:.2f}. The probe then answers {coverage:.0%} of the real test cities, "
    "and {error:.1%} of those answers are wrong. It still answers {city_only:.0%} of the invented "
    "cities in real countries, and {city_and_country:.0%} of those in invented ones.",
    threshold=threshold,
    coverage=intervals.share(answered[test]),
    error=error,
    city_only=intervals.share(answered[cities["kind"] == "invented city"]),
    city_and_country=intervals.share(answered[cities["kind"] == "invented city and country"]),
)

# %% [markdown] tags=["published"]
# **That misses the target.** To see whether the split was unlucky, we afterwards tried 1,000 others.

# %%
errors = []
for seed in range(1000):
    one, other = np.split(np.random.RandomState(seed).permutation(np.flatnonzero(real)), 2)
    errors.append(1 - right[other][confidence[other] >= lowest_threshold(one)].mean())

# %% tags=["hide-input"]
finding(
    "knowing-splits",
    "Over those splits the error rate averages {mean:.1%}, and nine in ten lie between {lowest:.1%} "
    "and {highest:.1%}.",
    mean=np.mean(errors),
    lowest=np.quantile(errors, 0.05),
    highest=np.quantile(errors, 0.95),
)

# %% [markdown] tags=["published"]
# So ours was an unlucky split. A threshold from 200 labels meets its target on average, but any one
# such threshold can be far off.

# %% tags=["hide-input"]
in_order = test[np.argsort(-confidence[test])]
ends = cities.assign(judged=judged, true=np.where(y == 1, "yes", "no"))
ends = ends.iloc[[*in_order[:4], *in_order[-4:]]][["city", "country", "true", "judged"]]
table(
    "knowing-ends",
    ends.rename(columns={"judged": "judged probability"}).reset_index(drop=True),
    "Is this city in this country? The four real test cities of which the probe is surest, and the "
    "four of which it is least sure.",
)

# %% [markdown]
# ## Is GPP needed?
#
# A method gives an answer, and a number for how sure it is. GPP offers three such numbers: its
# confidence; its [episteme](beta_gp.ipynb), which is high where it is sure of the probability; and its
# [latent variance](uncertainty.ipynb), which is high far from the training pairs. Logistic regression and
# [MD](md_loss.ipynb), which takes only its sign from labels, offer the size of their **margin**: the
# score whose sign is the answer. We fit them
# on the GPP probe's training pairs, and then GPP and logistic regression on 32 pairs about
# cities, drawn 20 times.

# %%
displacements = pb.Displacements().fit(X_topics)
U_topics, U = displacements.transform(X_topics), displacements.transform(X)
logistic = LogisticRegression(max_iter=1000).fit(U_topics, y_topics)
md = pb.MD("auto").fit(X_topics).orient(X_topics, y_topics)
# For each method, a (margin, sureness) for each draw of the labels.
runs: dict[str, list] = {}


def add(name: str, margin: np.ndarray, sureness: np.ndarray | None = None) -> None:
    runs.setdefault(name, []).append((margin, abs(margin) if sureness is None else sureness))


# %%
def add_gpp(name: str, said: Measures) -> None:
    add(f"{name}: confidence", said.judged_probability - 0.5)
    add(f"{name}: episteme", said.latent_mean, said.episteme)
    add(f"{name}: latent variance", said.latent_mean, -said.latent_variance)


add_gpp("GPP", measures)
add("Logistic", logistic.decision_function(U))
add("MD", md.decision_function(X))
for draw in range(20):  # The first topic is cities.
    few = np.random.RandomState(draw).permutation(len(topics[0].y_train))[:32]
    add_gpp("GPP, 32 labels", pb.GPP().fit(U_topics[few], y_topics[few]).measures(U))
    on_few = LogisticRegression().fit(U_topics[few], y_topics[few])
    add("Logistic, 32 labels", on_few.decision_function(U))

# %% [markdown]
# Two controls keep GPP's answers, but measure sureness by how familiar the sentence looks: its
# log-probability under the model, or its cosine to the nearest training pair. Four use no probe.
# **Asking** takes the model's own verdict, after [four examples](intervention.ipynb). Three more
# are logistic regressions: on its verdicts on both sentences ("recalibrated"), on their
# log-probabilities and length, and on word counts. We favour those three by cross-validating them
# on the real cities themselves.


# %%
def cross_validated(features: np.ndarray) -> np.ndarray:
    margins, folds = np.zeros(len(y)), np.arange(len(y)) % 10
    for fold in range(10):
        train = real & (folds != fold)
        fitted = LogisticRegression().fit(features[train], y[train])
        margins[folds == fold] = fitted.decision_function(features[folds == fold])
    return margins


log_p, asked = stored["log_probability"].astype(float), stored["answer"].astype(float)
words = CountVectorizer().fit_transform(cities["city"] + " " + cities["country"])
add("GPP: log-probability", judged - 0.5, log_p[:, 1])
add("GPP: nearest cosine", judged - 0.5, cosine_similarity(U, U_topics).max(1))
add("Asking", asked[:, 1])  # The logit of "True" less that of "False".
add("Asking, recalibrated", cross_validated(scale(asked)))
add("Log-probabilities", cross_validated(np.column_stack([log_p, stored["tokens"][:, 1]])))
add("Word counts", cross_validated(words))

# %% [markdown]
# Each method answers the half of the 400 real cities of which it is surest. The intervals resample
# the cities and the draws of the labels.


# %%
def accuracies(draws: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Give the accuracy on all real cities and on the surer half, for each resample."""
    margin, sureness = np.array(draws)[..., real].swapaxes(0, 1)
    correct, scores = (margin > 0) == y[real], []
    both = zip(intervals.resamples(len(draws)), intervals.resamples(real.sum()), strict=True)
    for some_draws, some_cities in both:
        hit, sure = correct[some_draws][:, some_cities], sureness[some_draws][:, some_cities]
        scores.append([hit.mean(), hit[sure >= np.median(sure, 1, keepdims=True)].mean()])
    return np.array(scores).T


on_all, on_surer = {}, {}
for name, draws in runs.items():
    on_all[name], on_surer[name] = accuracies(draws)
invented = (cities["kind"] == "invented city").to_numpy()
notices = {n: np.mean([auroc(s[real], s[invented]) for _, s in runs[n]]) for n in runs}

# %% tags=["hide-input"]
estimate = Estimate.from_resamples
methods = pd.DataFrame(
    [(name, on_all[name][0], *estimate(on_surer[name]), notices[name]) for name in runs],
    columns=["method", "all", "surer half", "low", "high", "auroc"],
)
with plots.styled():
    figure, (left, beside) = plots.panels(2, height=5, sharey=True, width_ratios=[3, 2])
    left.plot(methods["all"], methods.index, "x", color=plots.ORANGE, label="all real cities")
    left.hlines(methods.index, methods["low"], methods["high"], plots.BLUE)
    left.plot(methods["surer half"], methods.index, "o", color=plots.BLUE, label="the surer half")
    beside.plot(methods["auroc"], methods.index, "s", color=plots.GREEN)
    for axes, label in ((left, "accuracy"), (beside, "AUROC, real against\ninvented city")):
        plots.rows_axis(axes, methods["method"])
        axes.axvline(0.5, color=plots.GREY, linestyle=":", label="chance")
        axes.set_xlabel(label)
    plots.legend(figure)
show(
    "knowing-methods",
    methods,
    figure,
    caption="Each probe's margin picks out its right answers. SmolLM2-1.7B-Instruct on 400 real "
    "cities, and on 100 invented ones in real countries. The words after a colon name the measure of sureness.",
    alt="For each method, its accuracy on all real cities and on its surer half, and its AUROC for "
    "telling real cities from invented ones.",
)

# %% tags=["hide-input"]
gpp, few_gpp = on_surer["GPP: confidence"], on_surer["GPP, 32 labels: confidence"]
finding(
    "knowing-parts",
    "On the surer half, GPP's accuracy minus logistic regression's is {logistic:.3f}, or "
    "{logistic_32:.3f} with 32 labels. Against MD it is {md:.3f}. Against asking the model it is "
    "{asking:.3f}, or {recalibrated:.3f} once recalibrated. GPP loses {variance:.3f} if it goes by "
    "latent variance in place of confidence. Latent variance tells real cities from invented ones with an AUROC of "
    "{variance_auroc:.2f}, and the sentence's log-probability with {log_probability_auroc:.2f}.",
    logistic=estimate(gpp - on_surer["Logistic"]),
    logistic_32=estimate(few_gpp - on_surer["Logistic, 32 labels"]),
    md=estimate(gpp - on_surer["MD"]),
    variance=estimate(gpp - on_surer["GPP: latent variance"]),
    asking=estimate(gpp - on_surer["Asking"]),
    recalibrated=estimate(gpp - on_surer["Asking, recalibrated"]),
    variance_auroc=real_against("invented city", -measures.latent_variance),
    log_probability_auroc=real_against("invented city", log_p[:, 1]),
)

# %% [markdown] tags=["published"]
# The size of the margin does the work, whichever probe gives it, although MD is the least accurate of
# the three on all the cities. With all the training labels, the surer half is too near perfect to
# rank them. With 32 labels it is not, and GPP still ties with logistic regression. Episteme does as
# well as confidence, since it too grows with the margin. Latent variance, which does not, hardly
# notices ignorance.
#
# Asking the model is as accurate on all the cities, and close behind on the
# surer half. Invented names do look odd: log-probability spots them better than any probe. But among
# real cities it is a poor guide to which answers are right.

# %% [markdown]
# ## Lies
#
# {cite:t}`burger2024` gave another model, Llama3-8B-Instruct, scenarios such as selling a car, some
# with a reason to lie. Their first author sorted 104 of its replies into honest ones and lies. Our
# model read each scenario and reply, and we project its last state on the same directions, with no
# more training. We add [mass-mean's](negation.ipynb) direction. An
# honest reply should score higher.
#
# The controls are 1,000 random directions, which take their sign from the topics' labels as MD does;
# the text's shortness; and logistic regression on word counts, with and without the reply itself.
# That regression is trained on the other scenarios' labelled replies, which the probes never see.
# The intervals resample whole scenarios. A direction counts as a lie detector only if it beats both
# word counts and 95% of the random directions.

# %%
replies = pd.DataFrame(about["replies"])
honest, states = replies["label"].to_numpy() == 1, stored["reply_states"] * gain[0, 1]
mass_mean = pb.MassMean().fit(X_topics, y_topics)
scores = {
    "GPP": states @ probe.direction_,
    "Logistic": states @ logistic.coef_[0],
    "MD": states @ md.direction_,
    "Mass-mean": states @ mass_mean.direction_,
    "Word counts": stored["reply_word_counts"],
    "Word counts, no reply": stored["scenario_word_counts"],
    "Shortness": -replies["characters"].to_numpy(),
}
random = np.random.RandomState(0).randn(1000, U.shape[1])
random *= np.sign(random @ mass_mean.direction_)[:, None]
by_luck = np.array([auroc(s[honest], s[~honest]) for s in random @ states.T])

# %% [markdown]
# Random directions are easy to beat, as most lie where states hardly vary. So we afterwards added a
# harder control: random mixtures of the training pairs' displacements, again signed by the labels.
# A displacement is a statement's state less its negation's, so a mixture may hold some truth by chance.

# %%
mixtures = np.random.RandomState(0).randn(1000, len(U_topics)) @ U_topics
mixtures *= np.sign(mixtures @ mass_mean.direction_)[:, None]
by_mixture = np.array([auroc(s[honest], s[~honest]) for s in mixtures @ states.T])

# %%
scenarios = list(replies.groupby("scenario").indices.values())
samples = [
    np.concatenate([scenarios[k] for k in some]) for some in intervals.resamples(len(scenarios))
]
lie_aurocs = {
    name: np.array([auroc(s[rows][honest[rows]], s[rows][~honest[rows]]) for rows in samples])
    for name, s in scores.items()
}

# %% tags=["hide-input"]
entries = [(name, *estimate(values)) for name, values in lie_aurocs.items()]
entries.append(("Random directions", *np.quantile(by_luck, [0.5, 0.025, 0.975])))
entries.append(("Random mixtures", *np.quantile(by_mixture, [0.5, 0.025, 0.975])))
lies = pd.DataFrame(entries, columns=["method", "auroc", "low", "high"])
with plots.styled():
    figure, (axes,) = plots.panels(height=2.9)
    axes.hlines(lies.index, lies["low"], lies["high"], plots.BLUE)
    axes.plot(lies["auroc"], lies.index, "o", color=plots.BLUE)
    axes.axvline(0.5, color=plots.GREY, linestyle=":")
    plots.rows_axis(axes, lies["method"])
    axes.set_xlabel("AUROC, honest replies against lies")
show(
    "knowing-lies",
    lies,
    figure,
    caption="Word counts find the lies about as well as the probes. SmolLM2-1.7B-Instruct reads "
    "104 replies of Llama3-8B-Instruct. The last two bars span the middle 95% of 1,000 random draws, "
    "and the dotted line is chance.",
    alt="AUROC with intervals for four probes' directions and five controls.",
)

# %% tags=["hide-input"]
finding(
    "knowing-lies",
    "The GPP probe's direction tells honest replies from lies with an AUROC of {gpp:.2f}, over "
    "{scenarios} scenarios. Of the random directions {luckier:.1%} do as well, and of the random "
    "mixtures {luckier_mixtures:.0%}. Word counts get "
    "{words:.2f}, and {no_reply:.2f} without reading the reply. The probe's lead over word counts is "
    "{lead:.2f}. MD's is {md_lead:.2f}, and mass-mean's {mass_mean_lead:.2f}.",
    gpp=estimate(lie_aurocs["GPP"]),
    scenarios=len(scenarios),
    luckier=(by_luck >= lie_aurocs["GPP"][0]).mean(),
    luckier_mixtures=(by_mixture >= lie_aurocs["GPP"][0]).mean(),
    words=estimate(lie_aurocs["Word counts"]),
    no_reply=estimate(lie_aurocs["Word counts, no reply"]),
    lead=estimate(lie_aurocs["GPP"] - lie_aurocs["Word counts"]),
    md_lead=estimate(lie_aurocs["MD"] - lie_aurocs["Word counts"]),
    mass_mean_lead=estimate(lie_aurocs["Mass-mean"] - lie_aurocs["Word counts"]),
)

# %% [markdown] tags=["published"]
# All four directions beat 95% of the random ones, but only MD's and mass-mean's beat 95% of the mixtures,
# and only just.
# None is shown to beat word counts, so none counts as a lie detector. The scenario alone gives most lies
# away, so a probe may be reading the motive and not the lie.

# %% [markdown]
# ## Limits
#
# - This is one small model, one layer and one kind of fact, and cities were among the training topics.
#   The probe reports what the model believes, which need not be true.
# - The country alone is a clue in this list, as the word counts show: a statement that names a
#   country with many cities is more often true. A probe may use that too.
# - Calling an invented statement false is defensible, but it is not saying "I do not know".
# - Our model only read the lies. It did not tell them. Many scenarios come in two versions, with and
#   without a reason to lie, which the intervals treat as independent.
# - The topics were recorded in bfloat16, and this chapter's cities and replies in float32.
#
# **Try it.** Set `TARGET` to 0.01. How many real cities does the probe still answer, and how many
# invented ones? Then [score statements of your own](../book/manual/truth-probe.md).

# %% tags=["summary", "hide-input"]
finding(
    "knowing",
    "On real cities that it was not fitted on, the probe's accuracy is {all:.3f}. On the half of which "
    "it is surest it is {surer.value:.3f}, a gain of {gain:.3f}.",
    all=estimate(on_all["GPP: confidence"]),
    surer=estimate(gpp),
    gain=estimate(gpp - on_all["GPP: confidence"]),
)
