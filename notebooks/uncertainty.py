# %% [markdown]
# # Fuzzy concepts and unfamiliar inputs
#
# A probe that says "one half" may mean that images of this kind get the label half of the time, or
# that it has never seen such an image. [GPP](beta_gp.ipynb) promises to tell the two apart. Does it, on
# real networks? We test each doubt alone here, and [the next chapter](disagreement.ipynb) sets one against
# the other. Below, GPP has been shown a few labelled images, the **observations**, and is asked about
# new ones, the **queries**.

# %% tags=["parameters"]
embeddings: str = ""  # a folder from `probebook record`; by default the recorded ones
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
repeats: int = 12
seed: int = 0

# %% tags=["needs", "hide-input"]
import itertools

import numpy as np
import pandas as pd
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu
from sklearn.preprocessing import normalize

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import card, finding, say, show, table
from probebook_app.chapter.needs import image_needs
from probebook_app.chapter.uncertainty_baselines import (
    entropy,
    lpe,
    mahalanobis,
    max_prob,
    nearest_cosine,
)
from probebook_app.vision.embedded import SECOND_CNNS, Embedded, load_images, load_thumbnails
from probebook_app.vision.photographs import imagenet_paths, load_imagenet

needs = image_needs(embeddings, imagenet_paths(embeddings))

# %% [markdown]
# ## Three networks
#
# A network turns an image into a list of numbers, its **embedding**, and the probe sees only that.
#
# | Network | Images |
# |---|---|
# | [M1](representations.ipynb), our small convolutional network | Our rendered scenes: a coloured solid on a floor |
# | **DINOv2** (`facebook/dinov2-small`), a transformer trained without labels | **Fashion-MNIST**: small grey pictures of ten kinds of clothing {cite:p}`xiao2017` |
# | DINOv2, and **ResNet-50** (`microsoft/resnet-50`), a convolutional network trained on ImageNet's labels | **ImageNet**: one photograph of each of its 1,000 classes {cite:p}`russakovsky2015` |
#
# Half of each set may be observed, and the other half are the queries. The slides do not show these
# experiments. The set-up on scenes comes from a third party's replication {cite:p}`gpaxmulticlass`,
# and the pretrained networks are our addition.

# %%
images, imagenet = load_images(embeddings), load_imagenet(embeddings)
m1, fashion = images.networks["M1"], images.fashion
gpp = pb.GPP(eps, strength)

# %% [markdown]
# The picture at the top takes one fit. GPP observes 40 pullovers with the label 0, 40 sneakers with
# the label 1, and 40 trousers of which every other one has the label 1.

# %%
observed = [
    fashion.X[fashion.pool & fashion.concepts[kind]][:40]
    for kind in ["pullover", "sneaker", "trouser"]
]
gpp.fit(np.vstack(observed), [0] * 40 + [1] * 40 + [0, 1] * 20)

pixels, pictured, kinds = load_thumbnails(
    fashion, ["pullover", "sneaker", "trouser", "bag", "noise"]
)
placed = pd.DataFrame({"kind": kinds} | gpp.measures(pictured)._asdict())

# %% tags=["summary", "hide-input"]
NOTES = {
    "pullover": "pullovers: no",
    "trouser": "trousers: half yes, half no",
    "sneaker": "sneakers: yes",
    "bag": "bags: never seen",
    "noise": "noise: never seen",
}
with plots.styled():
    figure, (panel,) = plots.panels(height=4.6)
    for (kind, note), colour in zip(NOTES.items(), plots.COLOURS, strict=False):
        rows = placed[placed["kind"] == kind]
        points = rows[["judged_probability", "latent_variance"]].to_numpy()
        panel.scatter(*points.T, color=colour, marker="s", label=note)
        for image, point in zip(pixels[rows.index], points, strict=True):
            thumbnail = OffsetImage(image, zoom=0.7, cmap="gray_r")
            frame = {"edgecolor": colour, "linewidth": 1.5}
            panel.add_artist(AnnotationBbox(thumbnail, point, pad=0.1, bboxprops=frame))
    panel.set(xlabel="judged probability of yes", ylabel="latent variance", xlim=(-0.05, 1.05))
    panel.set_ylim(0, 1.1 * placed["latent_variance"].max())
    plots.legend(figure, 3)
show(
    "garments-placed",
    placed,
    figure,
    caption="Two ways to be unsure. From left to right is GPP's answer, and upwards is how little it has "
    "to go on. It observed 120 of DINOv2's embeddings of Fashion-MNIST, labelled as the legend says. "
    "These are the first ten held-out images of each kind.",
    alt="Thumbnails of pullovers, trousers, sneakers, bags and noise, placed by GPP's judged "
    "probability and latent variance.",
)

# %% [markdown] tags=["summary"]
# **The rule to remember.** GPP's answer, the **judged probability**, follows the labels of similar
# observations. Its **latent variance**, the variance of that probability's logit $f$, asks only
# whether there are any:
#
# $$
# \begin{aligned}
# \operatorname{Var} f(a) &= 2\,k(a, a) \\
# &\quad - \mathbf{k}^\top (K_\alpha^{-1} + K_\beta^{-1})\,\mathbf{k} .
# \end{aligned}
# $$ (uncertainty-variance)
#
# The first term is the prior's variance, the same for every query $a$. The observations take away the
# second. The vector $\mathbf{k}$ holds the kernel $k$, a scaled **cosine**, between the query and each
# observation. The matrices $K$ hold it between the observations, plus their noise. So to GPP, a query is
# familiar if it *points the way that the observations do*.

# %% [markdown]
# ## A fuzzy concept
#
# We ask M1 whether the floor has a warm colour, and DINOv2 whether a garment is footwear. To make such
# a concept fuzzy, keep each positive label with some probability, and otherwise set it to 0. For an
# image that has the concept, that is then the **true probability** of label 1.
#
# GPP's rival is **LPE**, the linear probe ensemble: the mean of a hundred logistic regressions, each
# fitted to a resample of the observations.

# %%
COUNTS = [8, 32, 128]  # How many labelled images a probe observes.


def judge_fuzzy(model: Embedded, concept: str) -> pd.DataFrame:
    Q, frames = model.X[model.test & model.concepts[concept]], []
    for count, repeat, true in itertools.product(COUNTS, range(repeats), [0.25, 0.5, 0.75, 1]):
        rng = np.random.RandomState([seed, count, repeat, int(100 * true)])
        A, crisp = model.balanced(concept, count, rng)
        y = np.zeros_like(crisp)
        while not y.any():  # LPE needs a positive label.
            y = crisp * (rng.uniform(size=count) < true)
        said = gpp.fit(A, y).measures(Q)._asdict()
        said |= {"GPP": said["judged_probability"], "LPE": lpe(A, y, Q, rng).judged_probability}
        said["share of positive labels"] = y.mean()  # A baseline that ignores the image.
        draw = {"images": model.title, "observations": count, "repeat": repeat, "true": true}
        frames.append(pd.DataFrame(draw | said))
    return pd.concat(frames, ignore_index=True)


fuzzy = pd.concat(
    [judge_fuzzy(m1, "warm floor"), judge_fuzzy(fashion, "footwear")], ignore_index=True
)

# %% [markdown]
# Two more measures say what kind of doubt GPP has. **Alea** is the entropy that it expects in the
# label: 0 for a sure label, and 0.69 nats for a coin's toss. Ideally it settles at the labels' true
# entropy. **Episteme** is high when GPP is sure *of the probability*, even if that is one half.
# Ideally it rises with the observations.

# %% tags=["hide-input"]
MEASURES = {"GPP": "judged probability", "alea": "alea", "episteme": "episteme"}
tables = []
for column, measure in MEASURES.items():
    means = pb.intervals.over_repeats(fuzzy, ["images", "true", "observations"], column)
    tables.append(means.rename(columns={column: "mean"}).assign(measure=measure))
growth = pd.concat(tables, ignore_index=True)
growth["labels"] = [f"true probability {true:g}" for true in growth["true"]]
figure = plots.curves(
    growth, "observations", "mean", "labels", split=["measure", "images"], share="row"
)
truths = growth["true"].unique()
for panel, levels in zip(figure.axes, [truths] * 2 + [entropy(truths)] * 2, strict=False):
    for level, colour in zip(levels, plots.COLOURS, strict=False):
        panel.axhline(level, color=colour, linestyle=":", linewidth=1)
show(
    "fuzzy-measures",
    growth,
    figure,
    caption="GPP's three measures as observations grow, for four degrees of fuzziness. Dotted lines are "
    "the true probability and the true entropy, which is the same for 0.25 and 0.75. Means over held-out "
    f"images that have the concept, with 95% intervals over {repeats} draws.",
    alt="Judged probability, alea and episteme against the number of observations, on scenes and on "
    "Fashion-MNIST, with a line for each share of positive labels that is kept.",
)

# %% tags=["hide-input"]
tossed = fuzzy.query("true == 0.5").groupby(["observations", "images"])
tossed = tossed[["alea", "episteme", "latent_variance"]].mean().groupby("observations").mean()
finding(
    "fuzzy-doubt",
    "Take the labels that are a coin's toss, on both networks. From 8 to 128 observations, alea goes from {alea_few:.2f} "
    "to {alea_many:.2f}. Episteme goes from {episteme_few:.2f} to {episteme_many:.2f}. The latent "
    "variance goes from {latent_variance_few:.2f} to {latent_variance_many:.2f}.",
    **tossed.loc[8].add_suffix("_few"),
    **tossed.loc[128].add_suffix("_many"),
)

# %% [markdown] tags=["published"]
# > **In the published run:** eight observations put the mean probabilities in order, and 128 bring them
# > close. Alea needs dozens to tell a fuzzy concept from a crisp one, and still falls short of the true entropy.
# > Episteme rises clearly only for crisp labels, although the latent variance falls for fuzzy ones too.
# > That is because episteme is also high wherever the probability is near 0 or 1, where a few noisy labels
# > often put it. To ask how much GPP has seen, read the latent variance.

# %% [markdown]
# A correct mean can hide much scatter between images. So the **card** below, the box that tests the claim,
# correlates the true and the judged probability over single images. We use only images that have the
# concept: with the others, a probe that found the concept and ignored its fuzziness would already score
# well. The card is still a weak test: a baseline that ignores the image, and always gives the share of
# positive labels, can pass it. So we afterwards added
# the **mean absolute error**, the mean distance from the true probability.


# %%
def correlation(fuzzy: pd.DataFrame, method: str) -> pb.intervals.Estimate:
    draws = fuzzy.groupby(["repeat", "images", "observations"])
    r = draws["true"].corr(fuzzy[method])
    return pb.intervals.mean(r.groupby("repeat").mean())


METHODS = ["GPP", "LPE", "share of positive labels"]
r = {method: correlation(fuzzy, method) for method in METHODS}
errors = fuzzy[METHODS].sub(fuzzy["true"], axis=0).abs()
errors = errors.groupby([fuzzy["observations"], fuzzy["images"]]).mean()

# %% tags=["hide-input"]
finding(
    "fuzzy-correlation",
    "GPP's correlation grows from {few.value:.2f} with eight observations to {many.value:.2f} with 128. "
    "Over all the counts it is {gpp.value:.2f}, and LPE's is {lpe.value:.2f}.",
    few=correlation(fuzzy.query("observations == 8"), "GPP"),
    many=correlation(fuzzy.query("observations == 128"), "GPP"),
    gpp=r["GPP"],
    lpe=r["LPE"],
)
card(
    "fuzzy-labels",
    "GPP's judged probability follows fuzzy labels",
    paper="no number in the slides",
    quantity="Over both models and 8 to 128 observations, its correlation with the true probability",
    ours=r["GPP"],
    above=0.5,
)
fuzzy_scores = {
    "correlation": {method: r[method].value for method in METHODS},
    "error": errors.mean(),
    "error with 128": errors.loc[128].mean(),
}
table(
    "fuzzy-errors",
    pd.DataFrame(fuzzy_scores).reset_index(names="method"),
    "The correlation with the true probability, and the mean absolute error, over both networks and all "
    "the counts of observations. The last column is the error with 128 alone.",
)

# %% [markdown] tags=["published"]
# > **In the published run:** the baseline that ignores the image correlates better than GPP, so the card
# > alone shows little. The error tells them apart. That baseline says about half of the true probability,
# > however many labels it gets, while GPP's error falls.

# %% [markdown]
# ## Unfamiliar inputs
#
# Now keep some classes out of the observations. Can a probe tell them from the classes that it has
# observed? Can it tell random noise? Each method scores how familiar a query is.
#
# | Method | It calls a query familiar if |
# |---|---|
# | **GPP** | its latent variance {eq}`uncertainty-variance` is low |
# | **GPP, centred** | the same holds once the observations' mean is taken from every embedding |
# | **LPE** | the hundred regressions agree |
# | **MaxProb** | one logistic regression is confident |
# | **Mahalanobis** | it is near a class's mean, in units of the observations' spread |
# | **Mahalanobis, length 1** | the same holds once every embedding is scaled to that length |
# | **Nearest cosine** | some observation points nearly the same way |
#
# LPE, MaxProb and Mahalanobis are the baselines in the authors' code, and the last two rows are ours.
# A few observations estimate a spread badly, so we shrink it towards an equal spread in all directions
# (Ledoit and Wolf's rule), where the authors use a pseudo-inverse.


# %%
def familiarity(A: NDArray, y: NDArray, Q: NDArray, rng: np.random.RandomState) -> dict:
    centred = pb.GPP(eps, strength, centre=True)
    return {
        "GPP": -gpp.fit(A, y).measures(Q).latent_variance,
        "GPP, centred": -centred.fit(A, y).measures(Q).latent_variance,
        "LPE": lpe(A, y, Q, rng).episteme,
        "MaxProb": max_prob(A, y, Q),
        "Mahalanobis": mahalanobis(A, y, Q),
        "Mahalanobis, length 1": mahalanobis(normalize(A), y, normalize(Q)),
        "nearest cosine": nearest_cosine(A, Q),
    }


# %% [markdown]
# We measure each by its **AUROC**: the chance that a familiar image scores higher than an unfamiliar
# one, so that 0.5 is guessing. M1's probe never sees a capsule, and Fashion-MNIST's no bag or
# trouser. On ImageNet a probe learns "dog" or "bird" among the animals and then meets objects, by which
# we mean all the rest. Or it learns "food or plant" among the objects and then meets animals.


# %%
def detect(model: Embedded, concept: str, unseen: str, counts: list[int] = COUNTS) -> pd.DataFrame:
    is_unseen, rows = model.concepts[unseen], []
    Q = np.vstack([model.X[model.test], model.noise])
    kinds = np.where(is_unseen[model.test], "unseen classes", "familiar")
    kinds = np.append(kinds, ["noise"] * len(model.noise))
    for count, repeat in itertools.product(counts, range(repeats)):
        rng = np.random.RandomState([seed, count, repeat])
        scores = familiarity(*model.balanced(concept, count, rng, among=~is_unseen), Q, rng)
        S = np.column_stack(list(scores.values()))
        for kind in ["unseen classes", "noise"]:
            familiar, strange = S[kinds == "familiar"], S[kinds == kind]
            wins = mannwhitneyu(familiar, strange).statistic / (len(familiar) * len(strange))
            draw = (model.title, concept, kind, count, repeat)
            rows += [(*draw, *result) for result in zip(scores, wins, strict=True)]
    columns = ["images", "concept", "unfamiliar", "observations", "repeat", "method", "AUROC"]
    return pd.DataFrame(rows, columns=columns)


runs = [detect(m1, "warm floor", "capsule"), detect(fashion, "footwear", "bag or trouser")]
for model in imagenet:
    for concept, unseen in {"dog": "object", "bird": "object", "food or plant": "animal"}.items():
        runs.append(detect(model, concept, unseen, [8, 32, 60]))  # Only 30 birds may be observed.
detected = pd.concat(runs, ignore_index=True)
aurocs = pb.intervals.over_repeats(detected, ["images", "unfamiliar", "method"], "AUROC")

# %% tags=["hide-input"]
if not imagenet:
    say(
        "This run has no tests on ImageNet, whose embeddings are among the larger recordings and not in "
        "the package. Clone the repository, and give build --recordings its folder recordings/."
    )
WHOSE = dict.fromkeys(["GPP", "GPP, centred"], "GPP")
WHOSE |= dict.fromkeys(["LPE", "MaxProb", "Mahalanobis"], "the authors' baselines")
aurocs["family"] = aurocs["method"].map(WHOSE).fillna("our baselines")
figure = plots.dot_plot(
    aurocs,
    "AUROC",
    "method",
    by="family",
    split=["images", "unfamiliar"],
    level=0.5,
    columns=2,
    share="xy",
)
show(
    "unfamiliar",
    aurocs,
    figure,
    caption="How well each method tells familiar images from unfamiliar ones, with a panel for each test. "
    "Left of the dotted line, it takes the unfamiliar ones for the more familiar. Held-out images, in "
    f"the mean over the counts of observations and the concepts, with 95% intervals over {repeats} draws.",
    alt="A panel for each network and kind of unfamiliar image, with the AUROC of GPP, centred GPP and "
    "five baselines.",
)

# %% [markdown]
# The next card counts each of those tests once. It sets plain GPP against whichever of the authors' three
# baselines has the best mean, and takes "as well" to mean no more than 0.02 behind.

# %%
AUTHORS = ["LPE", "MaxProb", "Mahalanobis"]
OURS = ["Mahalanobis, length 1", "nearest cosine"]


def by_test(detected: pd.DataFrame) -> pd.DataFrame:
    keys = ["images", "unfamiliar", "method", "repeat"]
    return detected.groupby(keys, sort=False, as_index=False)["AUROC"].mean()


def resampled_lead(detected: pd.DataFrame, rivals: list[str]) -> NDArray:
    """GPP's mean AUROC over the tests, minus that of the best rival."""
    means = pb.intervals.resampled_means(by_test(detected), ["method"], "AUROC")
    return means[("GPP",)] - np.max([means[(rival,)] for rival in rivals], axis=0)


def lead(detected: pd.DataFrame, rivals: list[str]) -> pb.intervals.Estimate:
    return pb.intervals.Estimate.from_resamples(resampled_lead(detected, rivals))


def lead_over_each_best(detected: pd.DataFrame) -> pb.intervals.Estimate:
    """GPP's mean lead, where each test picks its own best of the authors' baselines."""
    tests = detected.groupby(["images", "unfamiliar"])
    return pb.intervals.Estimate.from_resamples(
        np.mean([resampled_lead(test, AUTHORS) for _, test in tests], axis=0)
    )


# %% tags=["hide-input"]
card(
    "unfamiliar-inputs",
    "GPP's latent variance notices unfamiliar inputs as well as the authors' baselines do",
    paper="no number in the slides",
    quantity=f"Over {aurocs['method'].eq('GPP').sum()} tests, its lead in AUROC over the best of them",
    ours=lead(detected, AUTHORS),
    above=-0.02,
)
finding(
    "unfamiliar-each",
    "If each test may pick its own best of the three, with hindsight, the lead is {lead:.2f}. We added "
    "this comparison after the card.",
    lead=lead_over_each_best(detected),
)
is_photograph = detected["images"].str.endswith("ImageNet")
parts = {"all": detected, "scenes and Fashion-MNIST": detected[~is_photograph]}
if imagenet:
    parts["ImageNet"] = detected[is_photograph]
means = {
    name: by_test(part).groupby("method", sort=False)["AUROC"].mean()
    for name, part in parts.items()
}
table("unfamiliar-means", pd.DataFrame(means).reset_index(), "The mean AUROC over the tests.")

# %% tags=["summary", "hide-input"]
finding(
    "uncertainty",
    "On fuzzy labels, GPP's probabilities have a correlation of {correlation.value:.2f} with the true "
    "ones. It rates a familiar image as more familiar than a strange one {gpp:.0%} of the time, where "
    "the best of its authors' baselines gets {authors:.0%}. The plain cosine to the nearest observation "
    "gets {nearest:.0%}.",
    correlation=r["GPP"],
    gpp=means["all"]["GPP"],
    authors=means["all"][AUTHORS].max(),
    nearest=means["all"]["nearest cosine"],
)

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** GPP follows fuzzy labels, and usually notices unfamiliar inputs. At that it beats
# > each of its authors' baselines on average, but not the best one for each test. Two simple methods that
# > also go by direction do as well or better, and on our small network GPP takes noise for more familiar than
# > real scenes.

# %% tags=["hide-input"]
if imagenet:
    finding(
        "unfamiliar-photographs",
        "On ImageNet alone, GPP's lead over the best of the authors' baselines is {authors:.2f}. Over "
        "the better of ours it is {ours:.2f}.",
        authors=lead(parts["ImageNet"], AUTHORS),
        ours=lead(parts["ImageNet"], OURS),
    )

# %% [markdown] tags=["published"]
# > **In the published run:** the photographs decide the card, which the other four tests alone would
# > fail. And the lead there is the cosine's, and not the Gaussian process's. The authors' Mahalanobis
# > depends on an embedding's length. Scaled to length 1, it overtakes GPP.

# %% [markdown]
# ## Where it fails, and what centring costs
#
# By {eq}`uncertainty-variance`, an input fools GPP if it points the way that many observations do. So
# compare real images and noise by their cosine to the **common direction**, the mean of the familiar
# images' embeddings. Centring removes that direction, whether it misleads or helps.

# %%
rows = []
unseen_by = ["capsule", "bag or trouser"] + ["object"] * len(imagenet)
for model, unseen in zip([m1, fashion, *imagenet], unseen_by, strict=True):
    familiar = ~model.concepts[unseen]
    common = model.X[model.pool & familiar].mean(0, keepdims=True)
    real, noise = (nearest_cosine(common, Q) for Q in (model.X[model.test & familiar], model.noise))
    rows.append((model.title, real.mean(), noise.mean()))
geometry = pd.DataFrame(rows, columns=["images", "cosine: familiar", "cosine: noise"])

# %% tags=["hide-input"]
on_noise = aurocs.query("unfamiliar == 'noise'").pivot(index="images", columns="method")["AUROC"]
table(
    "common-direction",
    geometry.join(on_noise[["GPP", "GPP, centred"]].add_prefix("AUROC: "), on="images"),
    "The mean cosine to the common direction, and the AUROC on noise. On ImageNet the cosines are those "
    "of the tests in which the probe observed animals.",
)

# %% tags=["hide-input"]
finding(
    "unfamiliar-noise",
    "On M1's noise, centring takes GPP's AUROC from {gpp:.2f} to {centred:.2f}.",
    gpp=on_noise.loc[m1.title, "GPP"],
    centred=on_noise.loc[m1.title, "GPP, centred"],
)
if imagenet:
    unseen_classes = parts["ImageNet"].query("unfamiliar == 'unseen classes'")
    among_objects = unseen_classes["concept"] == "food or plant"
    is_gpp = unseen_classes["method"] == "GPP"
    finding(
        "centring",
        "On ImageNet, centring costs {cost:.2f} in AUROC, and {classes.value:.2f} on the unseen classes "
        "alone. Unseen classes are harder to notice for a probe that observed objects (AUROC "
        "{objects:.2f}) than for one that observed animals ({animals:.2f}).",
        cost=lead(parts["ImageNet"], ["GPP, centred"]),
        classes=lead(unseen_classes, ["GPP, centred"]),
        objects=unseen_classes["AUROC"][is_gpp & among_objects].mean(),
        animals=unseen_classes["AUROC"][is_gpp & ~among_objects].mean(),
    )
    each = parts["ImageNet"].pivot_table("AUROC", ["images", "unfamiliar"], "method")
    table(
        "centring-costs",
        (each["GPP"] - each["GPP, centred"]).reset_index(name="cost"),
        "What centring costs in AUROC, in each test on ImageNet.",
    )

# %% [markdown] tags=["published"]
# > **In the published run:** GPP fails in two ways.
# >
# > - **A network can map nonsense to the middle of its data.** M1 puts noise nearer to the common
# >   direction than it puts real scenes, and centring helps. In ResNet-50 noise *lacks* that direction,
# >   which gives it away, and centring loses the clue. That test is most of centring's cost, and
# >   DINOv2 loses little. **So centring is no general cure.** We first chose it
# >   after seeing M1 fail. Leave it off, unless it wins on unfamiliar inputs of your own.
# > - **Varied observations cover little.** The objects run from volcanoes to violins, so a new object
# >   is hardly more familiar than an animal.
# >
# > To check that the first is no accident of one network, we trained M1 again from another seed.

# %% tags=["published"]
second = load_images(SECOND_CNNS).networks["M1"]
again = detect(second, "warm floor", "capsule")

# %% tags=["published", "hide-input"]
noise_again = again.query("unfamiliar == 'noise'").groupby("method")["AUROC"].mean()
finding(
    "uncertainty-second",
    "On the second M1's noise, centring takes GPP's AUROC from {gpp:.2f} to {centred:.2f}. With that "
    "network in the first one's place, the card's lead is {lead:.2f}.",
    gpp=noise_again["GPP"],
    centred=noise_again["GPP, centred"],
    lead=lead(pd.concat([again, *runs[1:]]), AUTHORS),
)

# %% [markdown]
# ## Limits
#
# - The intervals cover only the draw of the observations. The tests differ far more than the draws do, so
#   another mix of networks could reverse the second card's verdict. We added the photographs after GPP
#   had failed that card.
# - The cards' thresholds are ours, and no method was tuned. We shrank Mahalanobis's spread after seeing
#   the pseudo-inverse do badly, and scaled its inputs after seeing it fail on ResNet-50's noise. A stronger
#   penalty makes LPE's probabilities scatter less, so the correlations do not rank LPE and GPP.
# - The unseen classes are new only to the probe. M1 was trained on capsules, and both pretrained networks
#   have probably seen these very photographs.
# - Our fuzziness is the same for every positive image, and drawing again until a positive label survives
#   makes eight observations less fuzzy than we say. [The next chapter](disagreement.ipynb) uses
#   people's real doubts.

# %% [markdown]
# ## Exercise
#
# Alea is meant to be high where a concept is fuzzy. In the picture at the top, only the trousers are
# fuzzy. Would alea alone tell them from the bags and the noise? First find its value with no
# observations at all.

# %% tags=["solution"]
prior = pb.GPP(eps, strength).fit([], []).measures(pictured)
print(f"With no observations, alea is {prior.alea[0]:.2f} for every image.")
print(placed.groupby("kind", sort=False)[["alea", "latent_variance"]].mean().round(2))
print("Far from the observations, alea nears the prior's. So read the latent variance first.")
