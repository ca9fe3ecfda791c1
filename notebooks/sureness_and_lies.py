# %% [markdown]
# # Other measures of sureness, and lies
#
# [A truth probe is nearly always right where it is surest](knowing.ipynb). That probe is a Gaussian
# Process Probe, GPP. Would a plainer one do as well? And can any of them catch a lie, which is why
# {cite:t}`fry2023` probe for truth?

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** logistic regression and MD pick out their right answers as well as GPP
# > does. On lies, no probe is shown to beat a classifier that counts words.

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import scale

import probebook as pb
from probebook.gpp.posterior import Measures
from probebook.gpp.probe import GPPProbe
from probebook.recorded import truth
from probebook.store.tensorfile import KNOWING
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show
from probebook_app.chapter.needs import Needs

needs = Needs(larger=[truth.KNOWING, *truth.TOPIC_FILES])

# %% [markdown]
# The model, SmolLM2-1.7B-Instruct, the 600 cities and the probe are [the chapter's](knowing.ipynb), and the
# folded cell repeats its set-up. We fixed the methods and the controls before we saw any result of this
# recording, after a pilot on the same lies and on cities from the same list. What we added afterwards
# is marked. One method beats another if the 95% interval of their difference excludes zero.
#
# An **AUROC** is the chance that a score ranks one kind of case above another. Guessing gives ½.

# %% tags=["hide-input"]
recording_file, *topic_files = needs.larger_paths()
about, stored = KNOWING.read(recording_file)
cities = pd.DataFrame(about["cities"])
y, real = cities["label"].to_numpy(), (cities["kind"] == "real").to_numpy()

topics = pb.load_cells(datasets=topic_files, layer=14)
means = np.array([topic.X_train.mean(0) for topic in topics])
X_topics = np.concatenate([topic.X_train - topic.X_train.mean(0) for topic in topics])
y_topics = np.concatenate([topic.y_train for topic in topics])
probe = GPPProbe().fit(X_topics, y_topics)  # pb.GPP on the pairs' displacements, with a direction

X, gain = stored["states"][:, None].astype(float), 1 / X_topics.std(0)
distances = [np.square((X - mean) * gain).sum((1, 2, 3)) for mean in means]
X = X - means[np.argmin(distances, axis=0)]
measures = probe.measures(X)
judged = measures.judged_probability


def auroc(higher: np.ndarray, lower: np.ndarray) -> float:
    return np.sign(higher[:, None] - lower).mean() / 2 + 0.5


# %% [markdown]
# ## Is GPP needed?
#
# A method gives an answer, and a number for how sure it is. GPP offers three such numbers: its
# confidence, the probability of its answer; its [episteme](beta_gp.ipynb), which is high where it is sure of the probability; and its
# [latent variance](uncertainty.ipynb), which is high far from the training pairs. Logistic regression and
# MD, the [Midpoint-Displacement loss](md_loss.ipynb), which takes only its sign from labels, offer the size of their **margin**: the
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
# **Asking** takes the model's own answer, after [four examples](intervention.ipynb). Three more
# are logistic regressions: on its answers on both sentences ("recalibrated"), on their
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
    both = zip(pb.intervals.resamples(len(draws)), pb.intervals.resamples(real.sum()), strict=True)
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
estimate = pb.intervals.Estimate.from_resamples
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
    "On the surer half, GPP's lead over logistic regression is {logistic:.3f}, or {logistic_32:.3f} with "
    "32 labels. Over MD it is {md:.3f}. Over asking the model it is {asking:.3f}, or {recalibrated:.3f} "
    "once recalibrated. GPP loses {variance:.3f} if it goes by latent variance in place of confidence.",
    logistic=estimate(gpp - on_surer["Logistic"]),
    logistic_32=estimate(few_gpp - on_surer["Logistic, 32 labels"]),
    md=estimate(gpp - on_surer["MD"]),
    variance=estimate(gpp - on_surer["GPP: latent variance"]),
    asking=estimate(gpp - on_surer["Asking"]),
    recalibrated=estimate(gpp - on_surer["Asking, recalibrated"]),
)

# %% [markdown] tags=["published"]
# > **In the published run:** the size of the margin does the work, whichever probe gives it, although MD is the least accurate of
# > the three on all the cities. With all the training labels, the surer half is too near perfect to
# > rank them. With 32 labels it is not, and GPP still ties with logistic regression. Episteme does as
# > well as confidence, since it too grows with the margin. Latent variance, which does not, hardly
# > notices ignorance.
# >
# > Asking the model is as accurate on all the cities, and close behind on the
# > surer half. Invented names do look odd: log-probability spots them better than any probe. But among
# > real cities it is a poor guide to which answers are right.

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
    np.concatenate([scenarios[k] for k in some]) for some in pb.intervals.resamples(len(scenarios))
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
figure = plots.dot_plot(lies, "auroc", "method", level=0.5)
figure.axes[0].set_xlabel("AUROC, honest replies against lies")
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
    "Over {scenarios} scenarios, GPP's direction tells honest replies from lies with an AUROC of "
    "{gpp:.2f}. Of the random directions {luckier:.1%} do as well, and of the random mixtures "
    "{luckier_mixtures:.0%}. Word counts get {words.value:.2f}, and {no_reply.value:.2f} without reading "
    "the reply. GPP's lead over word counts is {lead:.2f}. MD's is {md_lead:.2f}, and mass-mean's "
    "{mass_mean_lead:.2f}.",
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
# > **In the published run:** all four directions beat 95% of the random ones, but only MD's and
# > mass-mean's beat 95% of the mixtures, and only just. (The figure's bars reach further, to 97.5%.)
# > None is shown to beat word counts, so none counts as a lie detector. The scenario alone gives most lies
# > away, so a probe may be reading the motive and not the lie.

# %% [markdown]
# ## Limits
#
# [The chapter's limits](knowing.ipynb) hold here too. Our model only read the lies, and did not tell
# them. Many scenarios come in two versions, with and without a reason to lie, which the intervals treat
# as independent.
