# %% [markdown]
# # Is there a separating hyperplane?
#
# It is tempting to picture true statements in one cluster, false ones in another, and CCS finding
# the wall between them. The paper argues that the picture is wrong: CCS only has to rank the two
# halves of each pair. Its Figure 1 shows this by eye. We redraw it, and then measure it.

# %% tags=["parameters"]
model: str = "google-t5/t5-base"  # a hub name or a local folder
data: str = "boolq"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
import probebook as pb
from probebook.book.display import require, show, table, verdicts
from probebook.figures import ccs as figures
from probebook.evaluation import hyperplane
from probebook.evaluation.loading import load_cell

# %% [markdown]
# ## The bias cancels
#
# CCS chooses the positive statement when $\bar p > \frac12$, that is, when $p^+ > p^-$. The sigmoid
# only ever rises, so this is the same as
#
# $$
# \theta^\top(\phi^+ - \phi^-) > 0 .
# $$
#
# Call this the **displacement rule**. The bias $b$ has dropped out, and so has the place where the
# pair lies. Both halves may fall on the "false" side of the hyperplane $p = \frac12$. The answer is
# still right if the true half is the less false of the two.

# %%
cell = load_cell(model, data, layer, extraction)
require(cell.labelled, "it needs labels, and the data has none")
ccs = cell.fit(pb.CCS(epochs=epochs, random_state=seed))

# %% [markdown]
# ## The paper's Figure 1
#
# Each point is one statement. If a hyperplane separated the true from the false, the line in the
# left panel would part the two colours.

# %% tags=["remove-input"]
statements, boundary = hyperplane.statements(cell, ccs), hyperplane.boundary(ccs)
show(
    "figure-1",
    statements,
    figures.statements_and_boundary(statements, boundary),
    caption=f"Figure 1 for {cell.title}: both halves of the training pairs. The left panel is "
    "coloured as the paper describes, and the right as its code does.",
    alt="Two scatter plots of statements, by first principal component and projection on the CCS "
    "direction, with a horizontal line where CCS outputs one half.",
)

# %% [markdown]
# The right panel is a warning. The authors' code gives both halves of a pair the label of their
# question, although one half is true and the other false. Every pair then puts one colour on both
# sides of a perfect boundary, so that picture looks mixed however good the probe is.
#
# ## Measuring the claim
#
# Plot each *pair* as one point. The displacement rule is the diagonal. In the grey squares both
# halves lie on one side of the hyperplane, so the hyperplane must be wrong about one of them.

# %% tags=["remove-input"]
statements = hyperplane.statements(cell, ccs, test=True)
show(
    "pairs-and-rules",
    statements[["half", "question's label", "projection"]],
    figures.pairs_and_rules(statements, boundary),
    caption=f"Only in the grey squares can the two rules disagree. Test pairs of {cell.title}.",
    alt="A scatter plot of each pair's positive projection against its negative projection, with "
    "the diagonal, and two grey squares where both halves are on one side of the hyperplane.",
)

# %% tags=["remove-input"]
table(
    "hyperplane",
    hyperplane.accuracies(cell, ccs),
    "The share of statements judged rightly, with 95% intervals over test pairs. The parallel "
    "hyperplane has the offset that does best on the training labels.",
)

# %% [markdown] tags=["published"]
# As in the paper, the hyperplane does not separate the statements. But here the displacement rule
# does hardly any better. On this cell the colours mix because the probe is weak, and the picture is
# no evidence that CCS succeeds where a hyperplane fails.

# %% tags=["summary", "remove-input"]
verdicts("hyperplane", [hyperplane.claim(cell, ccs)])

# %% [markdown]
# ## Limits
#
# The algebra is exact: CCS never uses its hyperplane to answer. The verdict is about something
# more, namely whether that matters on these states. And it concerns hyperplanes at right angles to
# CCS's direction. Some other hyperplane may separate the statements better.
#
# **Try it.** Set `model` to `"cross-encoder/nli-deberta-v3-small"` and `data` to `"rte"`. That cell
# is recorded too, so nothing is downloaded.
