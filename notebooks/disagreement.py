# %% [markdown]
# # Does the probe doubt where people do?
#
# [The last chapter](uncertainty.ipynb) made a concept fuzzy by flipping labels at random. Real ambiguity
# is in the picture: some blurred animals look like a deer to one person, and like a horse to the next.
# Shown only plain labels, does GPP hesitate over the same images as people? And can it tell those from a
# class that it has never seen? We ask on CIFAR-10's small photographs, each with the votes of about fifty people.

# %% tags=["parameters"]
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
repeats: int = 6
seed: int = 0

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
from matplotlib.offsetbox import AnnotationBbox, DrawingArea
from matplotlib.patches import Rectangle
from numpy.typing import NDArray
from scipy.special import expit, xlogy
from scipy.stats import percentileofscore, zscore
from sklearn.preprocessing import normalize

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, show, table
from probebook_app.chapter.logistic import logistic_logits, tuned_penalty
from probebook_app.chapter.needs import Needs
from probebook_app.chapter.uncertainty_baselines import lpe, mahalanobis, nearest_cosine
from probebook_app.vision.photographs import CIFAR, load_cifar

needs = Needs(larger=[CIFAR])

# %% [markdown]
# ## Fifty votes for each image
#
# **CIFAR-10** has photographs of ten classes, each 32 pixels wide {cite:p}`krizhevsky2009`. For
# **CIFAR-10H**, {cite:t}`peterson2019` asked about fifty people to classify each of its 10,000 test images.
# Their votes are under [CC BY-NC-SA 4.0](https://creativecommons.org/licenses/by-nc-sa/4.0/). The pretrained
# network **DINOv2** (`facebook/dinov2-small`) turned each image, enlarged to 112 pixels, into an
# **embedding** of 384 numbers.
#
# A probe learns to tell a pair of classes apart. It **observes** 64 embeddings of each, with CIFAR-10's
# labels, and never sees a vote. An image's **share** is the second class's part of the votes for either.
# The probe is then asked about held-out images, its **queries**:
#
# | Kind | The image is |
# |---|---|
# | **agreed** | of the pair, and only one of the two classes got any vote |
# | **disputed** | of the pair, and each of the two got a share above 15% |
# | between | any other of the pair |
# | **unseen** | of another class in the same study |
#
# There are two studies. We chose every method and threshold on six classes, the **pilot**. We then
# committed the rules below, and only then ran them on the other four, the **confirmation**.

# %%
cifar = load_cifar(*needs.larger_paths())
STUDIES = {
    "pilot": [("cat", "dog"), ("deer", "horse"), ("automobile", "truck")],
    "confirmation": [("airplane", "bird"), ("airplane", "ship"), ("bird", "frog")],
}
may_observe = np.arange(len(cifar.X)) % 4 == 0  # The other three quarters are queries.


def observe(pair: tuple[str, str], rng: np.random.RandomState) -> tuple[NDArray, NDArray]:
    rows = [rng.permutation(np.flatnonzero(may_observe & (cifar.label == c)))[:64] for c in pair]
    return cifar.X[np.concatenate(rows)], np.repeat([0, 1], 64)


def queries_for(pair: tuple[str, str], study: str) -> pd.DataFrame:
    first, second = (cifar.votes[name] for name in pair)
    share = second / (first + second)
    minority = np.minimum(first, second) / (first + second)
    conditions = [~cifar.label.isin(pair), minority > 0.15, minority == 0, minority > 0]
    kind = np.select(conditions, ["unseen", "disputed", "agreed", "between"], "no votes")
    images = pd.DataFrame({"label": cifar.label, "share": share, "kind": kind})
    return images[cifar.label.isin(np.ravel(STUDIES[study])) & ~may_observe & (kind != "no votes")]


# %% [markdown]
# The picture at the top takes one fit.

# %%
gpp = pb.GPP(eps, strength).fit(*observe(("deer", "horse"), np.random.RandomState(seed)))
animals = queries_for(("deer", "horse"), "pilot")
animals = animals.assign(**gpp.measures(cifar.X[animals.index])._asdict())

# %% tags=["summary", "hide-input"]
KINDS = ["agreed", "disputed", "unseen"]
drawn = animals[animals["kind"].isin(KINDS)].groupby("kind").head(25)
votes = cifar.votes.loc[drawn.index]
votes = votes.div(votes.sum(axis=1), axis=0)
drawn = drawn[["kind", "judged_probability", "latent_variance"]].assign(
    deer=votes["deer"], horse=votes["horse"], other=1 - votes["deer"] - votes["horse"]
)
VOTE_COLOURS = {"deer": plots.BLUE, "horse": plots.ORANGE, "other": plots.PALE}
with plots.styled():
    figure, (panel,) = plots.panels(height=4.4)
    for _, image in drawn.iterrows():
        bar, left = DrawingArea(24, 7), 0  # In points.
        for name, colour in VOTE_COLOURS.items():
            bar.add_artist(Rectangle((left, 0), 24 * image[name], 7, color=colour, linewidth=0))
            left += 24 * image[name]
        point = image["judged_probability"], image["latent_variance"]
        panel.add_artist(AnnotationBbox(bar, point, pad=0, bboxprops={"linewidth": 0.8}))
    for name, colour in VOTE_COLOURS.items():
        panel.scatter([], [], color=colour, marker="s", label=f"votes for {name}")
    panel.set(xlabel="judged probability of horse", ylabel="latent variance", xlim=(-0.05, 1.05))
    panel.set_ylim(0.9 * drawn["latent_variance"].min(), 1.05 * drawn["latent_variance"].max())
    plots.legend(figure)
show(
    "votes-placed",
    drawn,
    figure,
    caption="Each bar is one held-out image of CIFAR-10, coloured by people's votes, and placed by a GPP "
    "that observed DINOv2's embeddings of deer and horses. If GPP doubted where people do, bars of two "
    "colours would lie low in the middle, and grey ones (cats, dogs, cars and trucks) at the top. These "
    "are the first 25 agreed, disputed and unseen images. Votes: Peterson et al. (2019), CC BY-NC-SA 4.0.",
    alt="Small bars of people's votes for deer, horse and other classes, placed by GPP's judged "
    "probability and latent variance.",
)

# %% [markdown] tags=["summary"]
# **The rule to remember.** [GPP](beta_gp.ipynb) holds a distribution over the probability $g$ that an
# image is a horse. Its mean is the **judged probability**. With $H$ for the entropy of a label, the doubt in
# that one number has two parts:
#
# $$
# \begin{aligned}
# H(\mathbb{E}[g]) &= \underbrace{\mathbb{E}[H(g)]}_{\text{alea}} \\
# &+ \underbrace{H(\mathbb{E}[g]) - \mathbb{E}[H(g)]}_{\text{not knowing } g} .
# \end{aligned}
# $$ (disagreement-parts)
#
# **Alea** would remain even if $g$ were known, so it should be high where people disagree. The rest comes
# from the spread of $g$, which we read from the variance of its logit, the **latent variance**. That should
# be high for a class that the probe has never seen. An ordinary probe has only the left-hand side.

# %% [markdown]
# ## The rivals
#
# Each method says which way an image **leans**, how **fuzzy** it is, and how **strange**.
#
# | Method | Leans | Fuzzy if | Strange if |
# |---|---|---|---|
# | GPP | judged probability | alea is high | the latent variance is high |
# | Logistic regression | its probability | that is near one half | that is near one half |
# | **LPE**: a hundred of those, on resampled observations | their mean | their mean entropy is high | they disagree |
# | Nearest cosine | to the nearer class | both classes are equally near | no observation is near |
# | [Mahalanobis](uncertainty.ipynb), on embeddings of length 1 | | | both classes' means are far |
#
# The regressions choose their penalty by cross-validation on the observations. "Near" is the mean cosine to
# the five nearest observations, which beat the single nearest in the pilot. GPP is not tuned.


# %%
def ask(A: NDArray, y: NDArray, Q: NDArray, rng: np.random.RandomState) -> dict[str, pd.DataFrame]:
    said = pb.GPP(eps, strength).fit(A, y).measures(Q)
    C = tuned_penalty(A, y)
    (logit,), ensemble = logistic_logits(A, y, Q, C=C), lpe(A, y, Q, rng, C)
    margin = nearest_cosine(A[y == 1], Q, 5) - nearest_cosine(A[y == 0], Q, 5)
    answers = {
        "GPP": (said.judged_probability, said.alea, said.latent_variance),
        "logistic": (expit(logit), -abs(logit), -abs(logit)),
        "LPE": (ensemble.judged_probability, ensemble.alea, -ensemble.episteme),
        "nearest cosine": (margin, -abs(margin), -nearest_cosine(A, Q, 5)),
    }
    leans, fuzzy, strange = (pd.DataFrame({m: a[k] for m, a in answers.items()}) for k in range(3))
    strange["Mahalanobis"] = -mahalanobis(normalize(A), y, normalize(Q))
    return {"leans": leans, "fuzzy": fuzzy, "strange": strange}


# %% [markdown]
# ## Three questions
#
# 1. **Does the judged probability follow the share of votes?** Any good classifier would seem to, since most
#    shares are 0 or 1. So we take the **rank correlation** *within* each class: do the more horse-like deer get
#    more votes for horse? The **cross-entropy** to the votes, in nats, then scores the probabilities
#    themselves. Lower is better, and always saying one half gets 0.69.
# 2. **Does alea find the disputed images?** The **AUROC** is the chance that a disputed image is rated as
#    fuzzier than an agreed one, so 0.5 is guessing.
# 3. **Does the latent variance tell them from an unseen class?** Here it is the chance that an unseen image is
#    rated as stranger than a disputed one.
#
# Each measure is a mean over images, so `score` keeps a value for each image, to resample.

# %%
RANK, LOSS = "1. rank correlation", "1. cross-entropy"
DISPUTED, UNSEEN = "2. AUROC for disputed", "3. AUROC for unseen"


def beats(scores: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """For each image and method, the part of the others that score lower."""
    return pd.DataFrame({m: percentileofscore(others[m], scores[m], "mean") / 100 for m in scores})


def score(said: dict[str, pd.DataFrame], queries: pd.DataFrame) -> dict[str, pd.DataFrame]:
    agreed, disputed, unseen = (queries["kind"].to_numpy() == kind for kind in KINDS)
    share, label = (queries[column].to_numpy()[~unseen] for column in ["share", "label"])
    leans = said["leans"][~unseen]
    ranks = leans.assign(votes=share).groupby(label).rank().groupby(label).transform(zscore)
    p, share = leans.drop(columns="nearest cosine"), share[:, None]  # A margin is no probability.
    return {
        RANK: ranks[leans.columns].mul(ranks["votes"], axis=0),
        LOSS: -xlogy(share, p) - xlogy(1 - share, 1 - p),
        DISPUTED: beats(said["fuzzy"][disputed], said["fuzzy"][agreed]),
        UNSEEN: 1 - beats(said["strange"][disputed], said["strange"][unseen]),
    }


# %% [markdown]
# We draw the observations several times. The intervals resample those draws and the images, which for
# questions 2 and 3 are the disputed ones. A study's mean counts each image of its three pairs once.


# %%
def ask_repeatedly(pair: tuple[str, str], study: str) -> tuple[pd.DataFrame, list[dict]]:
    queries = queries_for(pair, study)
    rngs = [np.random.RandomState([seed, repeat]) for repeat in range(repeats)]
    return queries, [ask(*observe(pair, rng), cifar.X[queries.index], rng) for rng in rngs]


asked = {pair: ask_repeatedly(pair, study) for study in STUDIES for pair in STUDIES[study]}


def run(study: str) -> pd.DataFrame:
    rows = []
    for pair in STUDIES[study]:
        queries, answers = asked[pair]
        name, scores = ", ".join(pair), [score(said, queries) for said in answers]
        for measure, first in scores[0].items():
            if len(first):  # A pair may have no disputed image.
                resampled = pb.intervals.resample([one[measure].T for one in scores], name)
                draws = pb.intervals.over_seeds(resampled, name)
                rows += [
                    (study, name, measure, m, len(first), d)
                    for m, d in zip(first, draws, strict=True)
                ]
    return pd.DataFrame(rows, columns=["study", "pair", "measure", "method", "images", "draws"])


results = pd.concat([run(study) for study in STUDIES], ignore_index=True)
pooled = {
    key: np.average(np.stack(part["draws"]), axis=0, weights=part["images"])
    for key, part in results.groupby(["study", "measure", "method"], sort=False)
}

# %% tags=["hide-input"]
estimate = pb.intervals.Estimate.from_resamples
means = pd.DataFrame(
    [(*key, *estimate(draws)) for key, draws in pooled.items()],
    columns=["study", "measure", "method", "value", "low", "high"],
)
figure = plots.dot_plot(means, "value", "method", by="study", split="measure", columns=2, share="")
for panel, guessing in zip(figure.axes, [0, np.log(2), 0.5, 0.5], strict=True):
    panel.axvline(guessing, color=plots.GREY, linestyle=":", zorder=1)
show(
    "disagreement",
    means,
    figure,
    caption="The three questions, on DINOv2's embeddings of held-out CIFAR-10 images. Further right is "
    "better, except for the cross-entropy, and the dotted line is guessing. Means over each study's three "
    f"pairs, with 95% intervals over images and {repeats} draws of 128 observations.",
    alt="Four panels with each method's rank correlation, cross-entropy and two AUROCs, in the pilot "
    "and in the confirmation.",
)

# %% tags=["hide-input"]
of_gpp = results[results["method"] == "GPP"].set_index("pair")
SHORT = {RANK: "correlation", LOSS: "cross-entropy", DISPUTED: "AUROC 2", UNSEEN: "AUROC 3"}
by_pair = pd.DataFrame(
    {"disputed": of_gpp.query("measure == @DISPUTED")["images"]}
    | {
        short: of_gpp.loc[of_gpp["measure"] == measure, "draws"].str[0]
        for measure, short in SHORT.items()
    }
)
table(
    "disagreement-pairs",
    by_pair.reset_index(),
    "GPP on each pair, and how many of the pair's 1,500 or so held-out images are disputed. The AUROCs "
    "are those of questions 2 and 3. The last three pairs are the confirmation.",
)

# %% [markdown]
# ## The rules, and how they fared
#
# A rule is **confirmed** if its whole interval, on the four new classes, is above its threshold. It is
# **refuted** if the whole interval is below, and otherwise undecided. A lead is over the best of the rivals
# named. "As low" and "as well" allow a lead of −0.02. From the pilot, we expected all but the fourth to hold.


# %%
def judge(study: str) -> dict[str, tuple[NDArray, float]]:
    def of(measure: str, *methods: str) -> NDArray:
        return np.array([pooled[study, measure, method] for method in methods])

    def lead(measure: str, *rivals: str) -> NDArray:
        return of(measure, "GPP")[0] - of(measure, *rivals).max(0)

    loss_saved = of(LOSS, "logistic", "LPE").min(0) - of(LOSS, "GPP")[0]
    return {
        "The judged probability follows the votes": (of(RANK, "GPP")[0], 0),
        "Its cross-entropy is as low as the regressions'": (loss_saved, -0.02),
        "Alea finds disputed images": (of(DISPUTED, "GPP")[0], 0.5),
        "It leads every rival at that": (lead(DISPUTED, "logistic", "LPE", "nearest cosine"), 0),
        "The variance tells unseen from disputed": (of(UNSEEN, "GPP")[0], 0.7),
        "It leads the regressions at that": (lead(UNSEEN, "logistic", "LPE"), 0),
        "It leads the nearest cosine": (lead(UNSEEN, "nearest cosine"), 0),
        "It does as well as Mahalanobis": (lead(UNSEEN, "Mahalanobis"), -0.02),
    }


pilot, rows = judge("pilot"), []
for rule, (draws, threshold) in judge("confirmation").items():
    value, low, high = pb.intervals.Estimate.from_resamples(draws)
    outcome = "confirmed" if low > threshold else "refuted" if high < threshold else "undecided"
    rows.append((rule, threshold, pilot[rule][0][0], value, low, high, outcome))

# %% tags=["hide-input"]
rules = pd.DataFrame(
    rows, columns=["rule", "above", "pilot", "confirmation", "low", "high", "outcome"]
)
table(
    "disagreement-rules",
    rules.round(3),
    "The eight rules, with 95% intervals for the confirmation. The column “above” is the threshold.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** six rules are confirmed and none is refuted. The two that would put GPP ahead of
# > its best rival are undecided, though we had expected its lead over the nearest cosine to hold. Alea does
# > better on the new classes than in the pilot, and so does every rival. Logistic regression's doubt is no
# > guide to question 3: on the new classes it is *surer* of an unseen class than of a disputed image. With
# > `seed = 1` the fourth rule is just refuted, and the other outcomes stay.

# %% [markdown]
# ## Three checks, added afterwards
#
# These came after the outcomes above, and change no rule. Can the probes tell the classes apart where
# people agree? Does question 3 hold for each unseen class alone? And would alea alone tell a disputed image
# from an unseen one?

# %% tags=["hide-input"]
checks, of_class = [], []
for pair, (queries, answers) in asked.items():
    agreed, disputed, unseen = (queries["kind"].to_numpy() == kind for kind in KINDS)
    label, name = queries["label"].to_numpy(), ", ".join(pair)
    for said in answers:
        right = (said["leans"] > 0.5).eq(label == pair[1], axis=0)[agreed].mean()
        alea, variance = said["fuzzy"][["GPP"]], said["strange"][["GPP"]]
        above = beats(alea[disputed], alea[unseen])["GPP"].mean()
        checks.append((name, right["GPP"], right["logistic"], above))
        for other in np.unique(label[unseen]):
            below = beats(variance[disputed], variance[label == other])["GPP"].mean()
            of_class.append((name, other, 1 - below))
checks = pd.DataFrame(checks, columns=["pair", "GPP right", "logistic right", "alea alone"])
of_class = pd.DataFrame(of_class, columns=["pair", "unseen", "AUROC"])
of_class = of_class.groupby(["pair", "unseen"])["AUROC"].mean().groupby("pair")
checks = checks.groupby("pair", sort=False).mean()
checks = checks.assign(**{"worst class": of_class.min(), "best class": of_class.max()})
table(
    "disagreement-checks",
    checks.reset_index(),
    "The share of agreed images that each probe gets right. Then the chance that alea rates a disputed "
    "image above an unseen one, and question 3's AUROC for GPP on the worst and the best unseen class. "
    f"Means over {repeats} draws. The last three pairs are the confirmation.",
)

# %% tags=["summary", "hide-input"]
confirmed = means[means["study"] == "confirmation"].set_index(["measure", "method"])
in_pilot = means[means["study"] == "pilot"].set_index(["measure", "method"])
finding(
    "disagreement",
    "On four classes kept for confirmation, GPP's probability has a rank correlation of {rank.value:.2f} "
    "with people's votes within a class. Alea rates an image that people dispute above one that they agree on "
    "{alea.value:.0%} of the time, and {pilot.value:.0%} on the other six classes. The latent variance "
    "rates an unseen class as stranger than a disputed image {variance.value:.0%} of the time, where "
    "logistic regression's doubt gets {logistic.value:.0%}. The cosine to the nearest observations gets "
    "{nearest.value:.0%}.",
    rank=confirmed.loc[RANK, "GPP"],
    alea=confirmed.loc[DISPUTED, "GPP"],
    pilot=in_pilot.loc[DISPUTED, "GPP"],
    variance=confirmed.loc[UNSEEN, "GPP"],
    logistic=confirmed.loc[UNSEEN, "logistic"],
    nearest=confirmed.loc[UNSEEN, "nearest cosine"],
)

# %% tags=["summary", "hide-input"]
finding(
    "disagreement-ranges",
    "Over all six pairs, and for one unseen class at a time, the variance's success runs from {worst:.0%} to "
    "{best:.0%}. Alea rates a disputed image above an unseen one {alea_least:.0%} to {alea_most:.0%} of the "
    "time, by pair. Where people agree, GPP is right on {least:.0%} to {most:.0%} of a pair's images.",
    alea_least=checks["alea alone"].min(),
    alea_most=checks["alea alone"].max(),
    worst=checks["worst class"].min(),
    best=checks["best class"].max(),
    least=checks["GPP right"].min(),
    most=checks["GPP right"].max(),
)

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** GPP doubts where people do no better than a tuned logistic regression. Both do
# > so only weakly, which is partly the fault of our coarse embeddings. GPP's variance usually tells "never
# > seen" from "people disagree", which that regression cannot, though a plain distance does about as well.
# > GPP gives both doubts from one untuned fit, but alea is often as high for an unseen class as for a
# > disputed image. So read the variance first.

# %% [markdown]
# ## Limits
#
# - **The main limit is the embeddings.** People saw the original images, and the network saw JPEG copies at
#   half of its usual size. The probes get many images wrong that are plain to people, and doubt those too.
#   In a check outside the book, which no cell here repeats, we embedded 428 cats and dogs again at 224 pixels.
#   In that one draw, GPP's accuracy on agreed images rose from 66% to 85%, and alea's AUROC from 0.56 to 0.69.
#   Logistic regression's rose to 0.71, so GPP led at neither size.
# - This is one network, with 128 observations.
# - Few images are disputed, and only three pairs confirm. Those share classes, but the intervals treat them as
#   independent, and take the agreed and unseen images of questions 2 and 3 as fixed.
# - A split vote can be a slip of the hand as well as an ambiguous picture. Most shares are tied at 0 or 1,
#   which lowers any probe's rank correlation.
# - An unseen class is new only to the probe, and question 3 depends on how far it is from the pair. One that
#   looks like the observed classes can slip through, as the exercise shows.
#
# ## Exercise
#
# A probe has observed cats and dogs. Which unseen class will its latent variance notice best, and
# which worst? Compute question 3's AUROC for each class alone.

# %% tags=["solution"]
gpp.fit(*observe(("cat", "dog"), np.random.RandomState(seed)))
pets = queries_for(("cat", "dog"), "pilot")
variance = pd.DataFrame({"GPP": gpp.measures(cifar.X[pets.index]).latent_variance}, pets.index)
for label in ["automobile", "truck", "horse", "deer"]:
    auroc = beats(variance[pets["label"] == label], variance[pets["kind"] == "disputed"])
    print(f"{label}: {auroc['GPP'].mean():.2f}")
