# %% [markdown]
# # Two checks
#
# Before relying on a probe, ask two things. Does it do any better than simply asking the model? And
# did it find one clear feature, or pick among several?

# %% tags=["parameters"]
models: list[str] = [
    "google/flan-t5-base",
    "cross-encoder/nli-deberta-v3-small",
    "EleutherAI/gpt-neo-125m",
]
datasets: list[str] = ["imdb", "amazon_polarity", "boolq", "ag_news", "rte"]
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}

# %% tags=["remove-input"]
from probebook.book.display import say, show, table
from probebook.figures import questions as figures
from probebook.figures.curves import curves
from probebook.evaluation import checks
from probebook.evaluation.loading import load_cells
from probebook.evaluation.questions.rules import apply_rules

# %% [markdown]
# ## Is the probe better than asking?
#
# The **zero-shot** answer is the one to which the model gives the higher probability. Models often
# favour one answer word whatever the question. The **calibrated** answer removes that bias, by
# putting the threshold at the median over the training pairs. Normalising does the same for a probe,
# so that is the fair rival. The probe is [MD with a label-free $\lambda$](no_labels.ipynb), signed by
# the training labels.

# %%
ruled = apply_rules(load_cells(models, datasets, layer, extraction))
asked = checks.zero_shot(ruled)

# %% tags=["remove-input"]
if len(asked):
    table(
        "zero-shot",
        asked,
        "Accuracy, and the probe's lead over the calibrated answers with its paired 95% interval. An "
        "encoder-decoder needs a second pass to answer, so it is asked only some training pairs.",
    )
else:
    say("This check needs labels, and a model with a language-model head.")

# %% tags=["summary", "remove-input"]
if len(asked):
    say(
        f"Averaged over the cells in which the model can be asked, the probe's accuracy is "
        f"{asked['MD, auto'].mean():.3f}. The model's own is {asked['zero-shot'].mean():.3f}, or "
        f"{asked['calibrated'].mean():.3f} once calibrated."
    )

# %% [markdown] tags=["published"]
# On these small models the probe does not beat the calibrated answers. That is no surprise: they have
# no reason to hide what they know.

# %% [markdown]
# ## Is there one feature?
#
# The eigenvalues of the MD loss are the losses of the best direction, of the best one at right
# angles to that, and so on. A steep drop after the first means that one feature stands out. A flat
# spectrum means that the probe had several to choose from. This check needs no labels.

# %% tags=["remove-input"]
spectra = checks.spectra(ruled).rename(columns={"share": "share of the lowest eigenvalue"})
show(
    "spectra",
    spectra,
    curves(
        spectra, "rank", "share of the lowest eigenvalue", "dataset", split=["model"], log=False
    ),
    caption="The lowest eigenvalues of the MD loss at λ = ½, on the training pairs. The lower the "
    "second point, the more clearly one feature stands out.",
    alt="The eight lowest eigenvalues, as shares of the lowest, for each model and data set.",
)

# %% tags=["remove-input"]
flatness = checks.flatness(ruled)
if len(flatness) >= 5 and "accuracy" in flatness:
    rho = flatness["flatness"].corr(flatness["accuracy"], method="spearman")
    show(
        "flatness",
        flatness,
        figures.flatness(flatness),
        caption="Does a flat spectrum go with a poor probe? Each point is a cell, with MD at λ = ½. "
        f"Spearman's correlation is {rho:.2f}.".replace("-", "−"),
        alt="A scatter plot of test accuracy against the flatness of the spectrum.",
    )
else:
    table("flatness", flatness, "Flatness is the second eigenvalue as a share of the first.")

# %% [markdown]
# ## Limits
#
# A clear feature [can be the wrong one](distractors.ipynb), so the spectrum can warn but cannot
# reassure. The probe reads its sign from labels here, and the zero-shot answers do not. Answers of
# unequal length are compared by their total log-probability.
#
# **Try it.** Set `models` and `datasets` to your own.
