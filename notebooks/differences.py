# %% [markdown]
# # Where the paper and its code differ
#
# Fry et al. published their code, which is what made this book possible. In ten places the text
# and that code (`CCSPaper.ipynb` in `ash-ai-safety-hub/g3-nandi`, at commit `ebf7430`) say
# different things, or the text leaves something open. The printed results may have come from
# another version of the code, so these are differences and not necessarily errors in the results.
# For each, we say what this book does, and measure the effect where our data can show it.

# %% tags=["parameters"]
model: str = "cross-encoder/nli-deberta-v3-small"  # a hub name or a local folder
data: str = "amazon_polarity"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
import probebook as pb
from probebook.book.display import require, say, show, table
from probebook.figures import md as figures
from probebook.probes.protocol import Protocol
from probebook.evaluation import differences, hyperplane
from probebook.evaluation.loading import load_cell

# %% tags=["hide-input"]
cell = load_cell(model, data, layer, extraction)
require(cell.labelled, "it needs labels, and the data has none")
variants = differences.variants(cell, Protocol(epochs=epochs, seed=seed))

# %% tags=["remove-input"]
say(
    f"Every measurement below is on {cell.title}. Accuracy is max(a, 1 − a) on the test pairs, and "
    "σ_d is the root mean square displacement of the training pairs along the direction."
)

# %% [markdown]
# ## The losses
#
# ### 1. The sign of the mean in MA and SMR
#
# Appendix B prints $(1 - \lambda)\mu + \lambda\sigma$, and minimising that *shrinks* the
# displacements. The code minimises $\lambda\sigma - (1 - \lambda)\mu$. We follow the code.

# %% tags=["remove-input"]
table("difference-sign", variants.table("MA as printed", "MA as coded"), "MA at λ = 0.")

# %% [markdown]
# ### 2. The scale of λ in MD
#
# Equation 5 takes $\sigma_m^2$ from $v = \phi^+ + \phi^-$. The code takes it from the midpoint
# $v/2$, which makes it four times smaller. The solutions are the same, under other names:
#
# $$
# \lambda_\text{text} = \frac{\lambda_\text{code}}{4 - 3\lambda_\text{code}}
# $$
#
# `pb.MD(lam)` is equation 6. The searches and tables use the authors' scale, so that they compare
# with the printed ones.

# %% tags=["remove-input"]
lam = differences.PRINTED_LAMBDA
table(
    "difference-scale",
    variants.table(f"the code at {lam}", f"equation 6 at {lam}"),
    "A typical λ from the paper's tables, converted and taken at face value.",
)

# %% [markdown]
# ### 3. The mean in SMR
#
# The text defines $\mu_\text{SMR}$ as the root of the mean square of $\theta^\top u$. The code
# squares the mean root of its size, as the name says. By the text, SMR at $\lambda = 0$ would be
# PCA. In the paper's Table 7 it is not, which agrees with the code. `pb.SMR` offers both. Its
# default is the text's, and the tables use the code's.

# %% tags=["remove-input"]
table(
    "difference-smr",
    variants.table("SMR as printed", "SMR as coded", like="PCA"),
    "SMR at λ = 0, both with the code's sign.",
)

# %% [markdown]
# ### 4. PCA
#
# The text takes the first principal component of the displacements, which has the most variance.
# The code minimises that variance. The printed tables look unaffected, since their PCA matches MD
# at $\lambda = 0$. We take the first component.

# %% tags=["remove-input"]
table("difference-pca", variants.table("PCA", "least variance"), "The two ends of the spectrum.")

# %% [markdown]
# ## The experiments
#
# ### 5. Figure 1
#
# The caption describes training statements, coloured by their truth, against the first principal
# component. The code plots test statements and gives both halves of a pair their question's label,
# so half of the colours are not the statement's truth. Its horizontal axis is the direction of
# point 4, made orthogonal to $\theta$. We [draw the figure as described](hyperplane.ipynb), with
# the other colouring beside it.

# %% tags=["remove-input"]
ccs = cell.fit(pb.CCS(epochs=epochs, random_state=seed))
statements = hyperplane.statements(cell, ccs)
above = statements["projection"] > hyperplane.boundary(ccs)
truth, label = ((above == statements[c]).mean() for c in ("statement is true", "question's label"))
say(
    f"Coloured by truth, {truth:.3f} of the training statements are on their colour's side of the "
    f"line. Coloured by the question's label, {label:.3f} are."
)

# %% [markdown]
# ### 6. Whose mean and deviation?
#
# The text normalises each side. The code takes the statistics from all the pairs, test pairs
# included, for each template. No label leaks that way, but a pair's answer then depends on the
# other test pairs. We use the training pairs only.

# %% tags=["remove-input"]
table(
    "difference-normalisation", variants.normalisations(), "The same seeds, normalised both ways."
)

# %% [markdown]
# ### 7. Seeds in the grid search
#
# Appendix C trains three probes from random seeds at each $\lambda$. The code keeps one probe and
# trains it further from point to point, so later points have had more training. We use fresh seeds.

# %% tags=["remove-input"]
table(
    "difference-search",
    variants.searches(),
    "MA's search run both ways. Each final probe is the best of ten fresh ones at the chosen λ.",
)

# %% [markdown]
# ### 8. Templates
#
# The text does not mention prompt templates. The code uses every PromptSource template of a data
# set, and counts accuracy over every example under every template. The library takes any number of
# templates, and its tables count in the same way. The recorded activations have one template each,
# so they cannot show the effect.
#
# ### 9. The supervised probe
#
# The text says that it has the structure of a CCS probe, and names no loss. The code uses squared
# error on both halves. So do we, with the label as the positive half's target.

# %% tags=["remove-input"]
table(
    "difference-supervised",
    variants.table("squared error on both halves", "logistic regression on u"),
    "The paper's supervised probe, beside the one that a reader might have assumed.",
)

# %% [markdown]
# ### 10. The chance of a cosine of 0.63
#
# Section 4 puts the chance that two random directions in 1,024 dimensions have a cosine of 0.63 or
# more at about $10^{-237}$. For a cosine $c$ in $d$ dimensions it is
# $\frac12 I_{1 - c^2}\!\left(\frac{d - 1}{2}, \frac12\right)$, where $I$ is the regularised
# incomplete beta function. The paper's point stands either way.

# %%
print(f"10 to the power {differences.log10_chance_of_cosine(0.63, 1024):.2f}")

# %% [markdown]
# ## Gradient descent at high λ
#
# Here the text and the code agree: MD is trained by gradient descent for a fixed number of epochs.
# But near $\lambda = 1$ the directions worth telling apart differ by tiny amounts of loss, while the
# midpoints make other directions very steep. We can hold Adam's result against
# [the exact one](md_loss.ipynb).

# %% tags=["remove-input"]
convergence = variants.convergence()
show(
    "convergence",
    convergence,
    figures.convergence(convergence),
    caption=f"A cosine below 1 means that Adam has not reached the minimum. The best of ten runs of "
    f"{epochs:,} epochs on {cell.title}, with λ on the authors' scale.",
    alt="Against lambda: the cosine between the direction found by Adam and the exact one, and the "
    "test accuracy of each.",
)

# %% [markdown]
# ## Limits
#
# One cell can show that a difference matters, but not that it never does. Two remarks concern the
# printed tables alone. Table 4 gives CCS an accuracy of 0.5924 on AG News, which is also its cosine
# in Table 8 and may be a slip; we show it as printed. And MD-Acc's mean lead over CCS in Tables 3
# to 6 rests on a few cells:

# %% tags=["remove-input"]
from probebook.evaluation import paper

printed = paper.cells("accuracy")
lead = printed["MD-Acc"] - printed["CCS"]
say(
    f"In the paper's {len(lead)} cells the lead is {lead.mean():.4f} in the mean and "
    f"{lead.median():.4f} in the median. Without the four largest it is "
    f"{lead.nsmallest(len(lead) - 4).mean():.4f} in the mean."
)
