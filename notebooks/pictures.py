# %% [markdown]
# # GPP on your own pictures
#
# You have a few pictures with a concept, a few without, and a folder of others. Which of those have
# it, which are borderline, and which are unlike anything that you labelled? This notebook answers with
# a vision model and a [Gaussian Process Probe](beta_gp.ipynb) (GPP). Nothing is trained.
#
# ```bash
# papermill notebooks/pictures.ipynb out.ipynb \
#   -p model facebook/dinov2-small \
#   -p examples EXAMPLES -p queries QUERIES \
#   -p csv scores.csv
# ```
#
# `EXAMPLES` holds two folders of pictures, and **the second by name is the concept**. Ten pictures in
# each is a start. `QUERIES` is any folder of pictures. Paths start where you type the command. Then
# open `out.ipynb`. Or set the same parameters in Jupyter, where paths start at the notebook's folder.

# %% tags=["parameters", "not-for-build"]
model: str = "facebook/dinov2-small"  # a vision model: a hub name or a local folder
examples: str = ""  # a folder that holds two folders of pictures; by default our scenes stand in
queries: str = ""  # a folder of pictures to ask about
csv: str = ""  # a file to write each query's measures to
probe: str = ""  # a file to save the probe in, such as gpp.safetensors
eps: float = 0.1  # the prior is about Beta(eps, eps)
strength: float = 5.0  # the counts that one observation adds
seed: int = 0

# %% tags=["needs", "hide-input"]
import numpy as np
import pandas as pd
import PIL.ImageOps
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

import probebook as pb
from probebook.extraction.image_files import open_image
from probebook_app.chapter import own_pictures, plots
from probebook_app.chapter.display import finding, say, show
from probebook_app.chapter.needs import Needs

needs = Needs(only_with={"examples": "it is about pictures, and not about this model or data"})

# %% [markdown]
# ## The pictures
#
# Folders are read with their sub-folders, and without hidden files. Each picture is taken as a viewer
# shows it: turned upright, and over white where it is transparent. All are opened first, so a damaged
# one is named before any model loads. When it saves results, the notebook overwrites only a CSV or a
# probe of the kind that it writes itself.

# %% tags=["summary", "hide-input"]
csv, probe = own_pictures.destinations(csv, probe)
pictures, recorded = own_pictures.choose(model, examples, queries)
y, (without, concept) = pictures.labels, pictures.classes
if recorded is not None:
    say(own_pictures.STAND_IN)
say(
    f"The concept is “{concept}”, with {y.sum()} examples, against “{without}”, with "
    f"{len(y) - y.sum()}. There are {len(pictures.queries):,} queries."
)

# %% [markdown]
# ## Embed, observe, ask
#
# The model turns each picture into its **embedding**, a few hundred numbers. GPP observes the examples'
# embeddings with their labels `y`, and is asked about the queries'.

# %%
X = recorded  # Only the stand-in has recorded embeddings.
if X is None:
    X = pb.extract(str(model), [*pictures.examples, *pictures.queries])
A, Q = X[: len(y)], X[len(y) :]

gpp = pb.GPP(eps, strength).fit(A, y)
scores = pd.DataFrame({"file": pictures.names} | gpp.measures(Q)._asdict())

# %% [markdown]
# | Measure | It is high where |
# |---|---|
# | `judged_probability` | The picture probably has the concept |
# | `latent_variance` | No example is like the picture |
# | `alea` | Similar examples have mixed labels. Trust it only where the latent variance is low |
# | `episteme` | GPP is sure of the probability |
#
# Two of them sort the queries. To learn what variance is usual, we hold out some examples at a time, and
# ask about those. A query is **unlike the examples** if its variance is above nine in ten of theirs. Any
# other goes by its probability, and is **borderline** from 0.4 to 0.6.

# %%
usual = [
    pb.GPP(eps, strength).fit(A[kept], y[kept]).measures(A[held]).latent_variance
    for kept, held in KFold(min(5, len(y)), shuffle=True, random_state=seed).split(A)
]
limit = np.quantile(np.concatenate(usual), 0.9)

p, variance = scores["judged_probability"], scores["latent_variance"]
familiar = p[variance <= limit]
sheets = {
    "probably yes": familiar[familiar > 0.6].nlargest(6).index,
    "probably no": familiar[familiar < 0.4].nsmallest(6).index,
    "borderline": (familiar[familiar.between(0.4, 0.6)] - 0.5).abs().nsmallest(6).index,
    "unlike the examples": variance[variance > limit].nlargest(6).index,
}


# %% tags=["hide-input"]
def thumbnail(row: int) -> np.ndarray:
    picture = open_image(pictures.queries[row])
    return np.asarray(PIL.ImageOps.pad(picture, (144, 144), color="white"))


def short_name(row: int) -> str:
    name = pictures.names[row]
    name = name if len(name) <= 28 else f"…{name[-27:]}"
    return name if len(name) <= 14 else f"{name[: len(name) // 2]}\n{name[len(name) // 2 :]}"


# %% tags=["summary", "hide-input"]
with plots.styled():
    figure, axes = plots.panels(1, len(sheets), height=8.4)
    for panel, (title, rows) in zip(axes, sheets.items(), strict=True):
        for place, row in enumerate(rows):
            panel.imshow(thumbnail(row), extent=(place + 0.04, place + 0.96, 0, 0.92))
            numbers = f"p {p[row]:.2f}\nv {variance[row]:.2f}"
            panel.text(place + 0.5, -0.04, numbers, ha="center", va="top", size=9)
            style = {"ha": "center", "va": "top", "size": 7.5, "color": plots.GREY}
            panel.text(place + 0.5, -0.36, short_name(row), **style)
        if rows.empty:
            panel.text(3, 0.4, "No query is of this kind.", ha="center")
        panel.set(xlim=(0, 6), ylim=(-0.66, 0.94), aspect="equal", title=title.capitalize())
        panel.set_axis_off()
on_sheets = [scores.loc[rows].assign(sheet=title) for title, rows in sheets.items()]
show(
    "picture-sheets",
    pd.concat(on_sheets)[["sheet", "file", "judged_probability", "latent_variance"]],
    figure,
    caption=f"Is it “{concept}”? Under each query are its judged probability p, its latent variance v "
    "and its name. Each row has up to six of its kind, the clearest first. Borderline is a p from 0.4 to "
    f"0.6, and unlike the examples is a v above {limit:.2f}.",
    alt="Four rows of small pictures: the queries that probably have the concept, probably lack it, are "
    "borderline, and are unlike the examples.",
)

# %% tags=["hide-input"]
with plots.styled():
    figure, (panel,) = plots.panels(height=4.8)
    span = max(variance.max() - variance.min(), 0.01)
    bottom, top = variance.min() - 0.08 * span, variance.min() + 1.08 * span
    panel.scatter(p, variance, 12, plots.BLUE, alpha=0.6, linewidths=0)
    placed = np.empty((0, 2))
    for row in variance.sort_values(ascending=False).index:  # A picture wherever there is room.
        place = np.array([p[row] / 0.078, variance[row] / span / 0.11])
        if (np.abs(placed - place).max(axis=1) > 1).all():
            placed = np.vstack([placed, place])
            picture = OffsetImage(thumbnail(row), zoom=0.19)
            panel.add_artist(AnnotationBbox(picture, (p[row], variance[row]), frameon=False))
    panel.set(xlim=(-0.05, 1.05), ylim=(bottom, top))
    panel.set(xlabel="judged probability", ylabel="latent variance")
show(
    "picture-map",
    scores.drop(columns="latent_mean"),
    figure,
    caption=f"Every query, as its picture where there is room and otherwise as a dot. “{concept}” is to "
    f"the right, “{without}” to the left, and the unfamiliar towards the top. With no example like it, a "
    f"query would keep the prior's variance of {2 * np.log1p(1 / eps):.1f}.",
    alt="A scatter plot of the queries' judged probability against their latent variance, with small "
    "pictures in place of some dots.",
)

# %% [markdown]
# ## How often is it right?
#
# The queries have no labels, so we test on the examples. Split them into up to five parts, and predict
# each part from the others.

# %%
parts = min(5, *np.bincount(y))
if parts > 1:
    split = StratifiedKFold(parts, shuffle=True, random_state=seed)
    right = cross_val_predict(pb.GPP(eps, strength), A, y, cv=split) == y

# %% tags=["summary", "hide-input"]
if parts > 1:
    accuracy, chance = pb.intervals.share(right), np.bincount(y).max() / len(y)
    finding(
        "pictures-accuracy",
        "On examples that it has not seen, GPP's accuracy is **{accuracy:.2f}**. Always answering with "
        "the larger class would get {chance:.2f}.",
        accuracy=accuracy,
        chance=chance,
    )
    if accuracy.value < 0.8 or accuracy.low <= chance:
        say(own_pictures.ADD_EXAMPLES)
else:
    say("There is no held-out accuracy, which needs at least two examples of each class.")

# %% [markdown]
# ## Would more examples help?
#
# Give GPP the examples a few at a time, from the two classes in turn, and follow the first picture of
# each row of the opening figure. [The Beta GP](beta_gp.ipynb) does the same for one invented input.

# %%
shuffled = pd.Series(y).sample(frac=1, random_state=seed)
order = shuffled.groupby(shuffled).cumcount().sort_values(kind="stable").index
counts = [0, *(2**k for k in range(1, 20) if 2**k < len(y)), len(y)]
followed = {title: rows[0] for title, rows in sheets.items() if len(rows)}

steps = []
for count in counts:
    so_far = pb.GPP(eps, strength).fit(A[order[:count]], y[order[:count]])
    said = so_far.measures(Q[list(followed.values())])._asdict()
    steps.append(pd.DataFrame({"query": list(followed), "examples": count} | said))

# %% tags=["hide-input"]
MEASURES = {
    "judged_probability": "judged probability",
    "alea": "alea (fuzziness)",
    "episteme": "episteme (sureness)",
}
growth = pd.concat(steps)[["query", "examples", *MEASURES]]
with plots.styled():
    figure, axes = plots.panels(3, height=3.4)
    for panel, (column, title) in zip(axes, MEASURES.items(), strict=True):
        for query, marker in zip(followed, plots.MARKERS, strict=False):
            line = growth.loc[growth["query"] == query, column]
            panel.plot(range(len(counts)), line, marker=marker, markersize=4, label=query)
        ticks = range(len(counts))[:: -1 - len(counts) // 7]
        panel.set_xticks(ticks, [counts[tick] for tick in ticks])
        panel.set(title=title, xlabel="examples")
    plots.legend(figure, 2)
show(
    "picture-growth",
    growth,
    figure,
    caption="GPP's three measures of one query of each kind, as the examples arrive in one random order. "
    "Where a judged probability still moves at the end, more examples may change the answer. Alea and "
    "episteme are in nats.",
    alt="Judged probability, alea and episteme against the number of examples, with a line for the "
    "first picture of each row of the contact sheet.",
)

# %% [markdown]
# ## Keep the results
#
# The CSV has the columns `file`, `judged_probability`, `alea`, `episteme` and `latent_variance`. The
# probability is that a picture belongs in the **second** folder of examples, in alphabetical order. A file
# is named by its path inside `queries`. To ask a saved probe about new pictures, call
# `pb.load_probe(probe).measures(pb.extract(model, paths))`.

# %% tags=["hide-input"]
if csv:
    own_pictures.write_scores(scores, csv)
    print(f"The measures of {len(scores):,} queries are in {csv}.")
    print(
        f"Its judged_probability is that of “{concept}”: near 1 is “{concept}”, near 0 “{without}”."
    )

# %%
if probe:
    reads = model if recorded is None else "the stand-in"
    pb.save_probe(gpp, probe, {"model": reads, "classes": pictures.classes})

# %% [markdown]
# ## Limits
#
# - **GPP learns whatever separates your two folders.** If one holds outdoor pictures and the other
#   indoor ones, that may be the concept. Near copies among the examples also flatter the accuracy.
# - **"Unlike" means unlike to the model.** GPP cannot notice what the embedding leaves out, and
#   [it can miss strange inputs](uncertainty.ipynb). Compare variances within one run only.
# - **The probabilities are not calibrated to your queries.** They lean towards the class with more
#   examples.
# - **Varied photographs are all fairly new to GPP** after a few dozen examples. Their variances stay near
#   the prior's, and their probabilities near 0.5, so trust the order more than the numbers.
# - Many models look only at a picture's central square.

# %% [markdown]
# ## Exercise
#
# Which picture should you label next? Try the one with the highest latent variance, and the one with the
# lowest. Give each the label that GPP expects, and see how far the queries' mean variance falls.

# %% tags=["solution"]
for which, row in {"least": variance.idxmax(), "most": variance.idxmin()}.items():
    taught = pb.GPP(eps, strength).fit(A, y).partial_fit(Q[[row]], gpp.predict(Q[[row]]))
    after = taught.measures(Q).latent_variance.mean()
    print(
        f"If you labelled {pictures.names[row]}, the {which} familiar query, the queries' mean "
        f"latent variance would fall from {variance.mean():.3f} to {after:.3f}."
    )
