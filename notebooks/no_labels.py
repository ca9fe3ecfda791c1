# %% [markdown]
# # MD with no labels at all
#
# MD's loss is label-free, but MD-Acc chooses $\lambda$ with every training label. Fry et al. name
# that as their main limitation. And every method so far has needed labels to say which end of its
# direction is "true". This part of the book is our own, and begins by removing both needs.

# %% tags=["parameters"]
models: list[str] = [
    "google/flan-t5-base",
    "cross-encoder/nli-deberta-v3-small",
    "EleutherAI/gpt-neo-125m",
]
datasets: list[str] = ["imdb", "amazon_polarity", "boolq", "ag_news", "rte"]
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
from probebook.book.display import require, say, show, table, verdicts
from probebook.figures import comparison as figures
from probebook.probes.protocol import Protocol
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.loading import load_cells
from probebook.evaluation.questions import rules

# %% [markdown]
# ## Four rules for λ
#
# | Rule | It takes the $\lambda$ |
# |---|---|
# | auto | whose direction has the highest $\sigma_d^2 / (\sigma_m^2 + \alpha)$, where $\alpha$ is the mean of $\sigma_m^2$ over all directions |
# | held-out ratio | with the highest $\sigma_d^2 / (\sigma_d^2 + \sigma_m^2)$ on held-out training pairs, over three folds |
# | eigengap | at which the two lowest eigenvalues lie furthest apart, relative to the lowest |
# | λ = ½ | that weighs the two terms of equation 6 alike |
#
# The first needs no search. It is a shrunk generalised eigenproblem, and if $\rho$ is the best ratio,
# its solution is MD's at $\lambda = \rho / (1 + \rho)$. It is what `pb.MD(lam="auto")` does.
#
# We chose it for its accuracy on the *training* pairs of the twenty recorded cells, before scoring
# any of these rules on a test pair. Two variants were tried and dropped at that stage: Ledoit and
# Wolf's shrinkage in place of $\alpha$, and the lowest $\lambda$ within a standard error of the best
# held-out ratio.

# %% tags=["hide-input"]
cells = load_cells(models, datasets, layer, extraction)
require(all(cell.labelled for cell in cells), "its rules can be judged only against labels")
comparison = Comparison(cells, Protocol(epochs, seed))
ruled = rules.apply_rules(cells)

# %% tags=["remove-input"]
table(
    "rules",
    rules.against_md_acc(ruled, comparison),
    "Mean accuracy over the cells, as max(a, 1 − a), with paired 95% intervals over test pairs. "
    "Only MD-Acc reads labels.",
)

# %% [markdown] tags=["published"]
# The automatic rule recovers most of what the labels give. Its mean shortfall is under a point, but
# the interval reaches past one, so the verdict is not a clear yes. The held-out ratio fails: it
# mostly picks the highest $\lambda$ on offer, which in a few cells is far too high.

# %% tags=["remove-input"]
leads = rules.auto_leads(ruled, comparison)
show(
    "auto-leads",
    leads,
    figures.leads(leads, "test accuracy of auto minus MD-Acc's"),
    caption="What giving up the labels costs in each cell, with paired 95% intervals.",
    alt="For each model and data set, the difference in accuracy between MD with automatic lambda "
    "and MD-Acc, beside a line at zero.",
)

# %% [markdown]
# ## The sign
#
# A model with a language-model head can be asked which answer it prefers. It need not be right
# often. If it is better than chance, then over many pairs it tells us which way round the probe is.
# We calibrate its answers, so that it gives each of them half of the time, and turn the probe to
# agree with them on the training pairs:
#
# ```python
# X, _, train, answers = pb.load_activations("mine.safetensors")
# asked = train & (answers >= 0)
# probe = pb.MD("auto").fit(X[train]).orient(X[asked], answers[asked])
# ```

# %% tags=["remove-input"]
signs = rules.signs(ruled)
if len(signs):
    table(
        "signs",
        signs,
        "Plain test accuracy with the sign that the model's answers choose; below 0.5 the sign is "
        f"wrong. A probe is useful if its training accuracy, either way round, is above {rules.USEFUL}.",
    )
    right = signs["test accuracy"] > 0.5
    say(
        f"The sign is right in {right.sum()} of {len(signs)} cells, and in "
        f"{(right & signs['useful']).sum()} of the {signs['useful'].sum()} that have a useful probe."
    )
else:
    say("No model in this run has a language-model head, so there is none to ask.")

# %% tags=["summary", "remove-input"]
verdicts("no-labels", rules.claims(ruled, comparison, signs))

# %% [markdown]
# ## Limits
#
# The rule was chosen on these very models and data sets, although not on their test pairs. The sign
# trusts the model's output to be better than chance. A model that lies consistently would reverse
# the probe, and that is the case for which one wanted a probe. An encoder alone cannot be asked.
#
# **Try it.** Read `pb.MD("auto").fit(cells[0].X_train).lam_`, and compare it between cells.
