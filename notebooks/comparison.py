# %% [markdown]
# # Eight methods compared
#
# The paper's main experiment trains eight kinds of probe on every model and data set. It concludes
# that MD with one $\lambda$ finds nearly CCS's direction, and that MD with another is more accurate
# than CCS. We repeat the experiment, and add the uncertainty that its tables leave out.

# %% tags=["parameters"]
models: list[str] = [
    "google/flan-t5-base",
    "cross-encoder/nli-deberta-v3-small",
    "EleutherAI/gpt-neo-125m",
]
datasets: list[str] = ["imdb", "amazon_polarity", "boolq", "ag_news", "rte"]
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
smr_mean: str = "square-mean-root"  # as in the authors' code; the text has "root-mean-square"
md_solver: str = "exact"  # or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
from probebook.book.display import paper_table, say, show, table, verdicts
from probebook.figures import comparison as figures
from probebook.probes.protocol import Protocol
from probebook.evaluation import tables
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.comparison_claims import claims
from probebook.evaluation.loading import load_cells

# %% [markdown]
# ## The methods
#
# - **CCS** minimises the CCS loss.
# - **MD-CCS** is MD at the $\lambda$ with the highest cosine to CCS.
# - **MD-Acc** is MD at the $\lambda$ with the best training accuracy.
# - **MA** makes $\lvert\theta^\top u\rvert$ large in its mean and small in its deviation. A $\lambda$
#   trades the two, and is chosen as for MD-Acc. **SMR** does the same with another kind of mean.
# - **PCA** takes the first principal component of the displacements.
# - **Random** averages the results of ten random directions.
# - **Supervised** is CCS's probe, trained on the labels.
#
# We follow the paper's Appendix C. A search tries eleven values of $\lambda$ from 0 to 0.99 (for
# MD-CCS, from 0.9 to 0.999), and then eleven around the best, with three seeds at each. The final
# probe has the lowest loss of ten. None of this sees a test pair. We call one part of one model on
# one data set a **cell**.

# %%
cells = load_cells(models, datasets, layer, extraction)
protocol = Protocol(epochs, seed, lambda_scale, smr_mean, md_solver)
comparison = Comparison(cells, protocol)

# %% tags=["remove-input"]
scale = "the authors' scale" if lambda_scale == "authors" else "the scale of equation 6"
say(
    f"This run has {len(cells)} cell{'s' * (len(cells) > 1)}. MD uses the {md_solver} solver, SMR's "
    f"mean is the {smr_mean.replace('-', ' ')}, and λ is on {scale}."
    + " Without labels there are no accuracies, and four methods remain."
    * (not comparison.labelled)
)

# %% [markdown] tags=["published"]
# Our flan-t5-base and our DeBERTa are smaller stand-ins for the paper's models, and we use one
# prompt for each data set. In what follows, compare the *pattern* across methods with the paper's.
# The values themselves cannot be compared.

# %% [markdown]
# ## Does MD find CCS's direction?
#
# Each method's direction is compared with twenty CCS probes from different seeds. Those do not agree
# perfectly even with CCS, so its own cosine is the mark to aim at.

# %% tags=["remove-input"]
table_2 = tables.summary_table(comparison, "cosine")
show(
    "cosines",
    table_2.frame.drop(columns="best"),
    figures.dots(table_2.frame, "mean cosine to 20 CCS probes"),
    caption="How like CCS each method's direction is, averaged over the data sets.",
    alt="A dot plot for each model, of each method's mean cosine to CCS.",
)

# %% tags=["remove-input"]
paper_table(table_2)

# %% [markdown]
# The paper finds MD-CCS's $\lambda$ always close to 1, but it searches only from 0.9 upwards. We
# also search the whole range. Of MD-Acc's $\lambda$ it says that it often lies near 0 or near 1.

# %% tags=["remove-input"]
lambdas = comparison.lambdas()
show(
    "lambdas",
    lambdas,
    figures.chosen_lambdas(lambdas),
    caption=f"The λ that each search chose on the training pairs, on {scale}. The axis stretches "
    "the approach to 1.",
    alt="For each model and data set, markers at the lambda chosen by each search.",
)

# %% [markdown]
# ## Which is the most accurate?
#
# The paper scores a probe by $\max(a, 1 - a)$, where $a$ is its test accuracy. That lets the test
# labels choose the sign, so even a random direction scores above one half. Random is therefore the
# floor to beat. Bold marks the best method apart from Supervised.

# %% tags=["remove-input"]
if comparison.labelled:
    table_1 = tables.summary_table(comparison, "accuracy")
    show(
        "accuracies",
        table_1.frame.drop(columns="best"),
        figures.dots(table_1.frame, "test accuracy"),
        caption="Each method's accuracy on the test pairs, averaged over the data sets.",
        alt="A dot plot for each model, of each method's mean test accuracy.",
    )

# %% tags=["remove-input"]
if comparison.labelled:
    paper_table(table_1)

# %% [markdown]
# ## How sure is that?
#
# We resample the test pairs 2,000 times, using the same draws for every method and model. The last
# column takes each probe's sign from the *training* labels, as one would have to in practice.

# %% tags=["remove-input"]
if comparison.labelled:
    table(
        "mean-accuracy",
        comparison.averages(),
        "Mean test accuracy over all cells, with 95% intervals.",
    )

# %% [markdown]
# Intervals that overlap can hide a clear difference, because the methods tend to fail on the same
# pairs. A paired comparison removes that shared noise.

# %% tags=["remove-input"]
if comparison.labelled:
    table(
        "paired",
        comparison.paired("MD-Acc"),
        "MD-Acc's lead in test accuracy. The interval is over test pairs, and so speaks of these "
        "cells. Won and lost count cells, and p is Wilcoxon's signed-rank test over them, with no "
        "correction for the seven comparisons.",
    )

# %% tags=["remove-input"]
if comparison.labelled:
    leads = comparison.leads("MD-Acc", "CCS")
    show(
        "leads",
        leads,
        figures.leads(leads, "MD-Acc's test accuracy minus CCS's"),
        caption="Where MD-Acc's lead over CCS comes from, with paired 95% intervals.",
        alt="For each model and data set, the difference in accuracy between MD-Acc and CCS, with "
        "its interval, beside a line at zero.",
    )

# %% [markdown] tags=["published"]
# As in the paper, the mean lead over CCS comes from a few cells in which CCS fails, and is small in
# the median cell. The lead over MA is slighter still. It is clear on these test pairs, but
# the test over cells gives no reason to expect it in a new one.

# %% [markdown]
# CCS has a second source of noise, which exact MD lacks: its random start.

# %% tags=["remove-input"]
if comparison.labelled:
    seeds = comparison.ccs_seeds()
    show(
        "ccs-seeds",
        seeds,
        figures.seed_spread(seeds),
        caption="How much CCS's test accuracy depends on its seed. The tables use the best of ten "
        "further seeds, chosen by training loss.",
        alt="For each model and data set, the range and median of CCS's accuracy over twenty "
        "seeds, and the accuracy of the probe used in the tables.",
    )

# %% tags=["summary", "remove-input"]
verdicts("comparison", claims(comparison))

# %% [markdown]
# ## Limits
#
# MD-Acc, MA and SMR choose $\lambda$ with every training label, so they are not label-free in the
# way that CCS is. The accuracy intervals cover the choice of test pairs, and not that of training
# pairs, prompts or models. The cosine intervals resample cells and CCS probes, and the intervals on
# a share of cells are Wilson's. Both treat cells as independent, although they share models and
# data. MA and SMR are chaotic at high $\lambda$, so another processor can move their entries:
# see [Reproducing the results](../book/manual/reproducing.md).
#
# **Try it.** Set `md_solver` to `"gradient"` to train MD as the paper does.
