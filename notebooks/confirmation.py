# %% [markdown]
# # Do the verdicts hold on new data?
#
# We chose this book's rules, and remedies such as `lam="auto"`, after seeing results on the very
# states that they judge. That flatters them, and no interval allows for it. So we fixed the rules,
# and then ran them once on a language model and on networks that had played no part. Each claim's
# card in the other chapters shows what came out, beside its first verdict.

# %% [markdown] tags=["published", "summary"]
# **No firm verdict was reversed.** Of the fourteen that were "holds" or "does not hold", eleven
# recur and three become inconclusive. MD again finds CCS's direction. The answer word again hides
# the truth from CCS, in the one cell that can show it. GPP again needs centred embeddings to notice
# unfamiliar images.
#
# **MD's lead over CCS is again inconclusive, and smaller.** It was four to five points of accuracy.
# On the new model it is about one point, and next to nothing once the answer word is removed or
# $\lambda$ is chosen without labels. The other losses also come much nearer to CCS's direction than
# they did, so that likeness is less special to MD than the first run suggests.
#
# The two claims on calibration had no verdict, and get one here: CCS is far from calibrated, and its
# outputs are not near 0.5.

# %% tags=["parameters"]
epochs: int = 1000
repeats: int = 12
seed: int = 0

# %% tags=["needs", "hide-input"]
from typing import Any

import pandas as pd
from IPython.utils.capture import capture_output

from probebook import recorded
from probebook.book import numbers
from probebook.book.chapters import Chapter
from probebook.book.display import table
from probebook.book.needs import Needs
from probebook.evaluation.claims import Claim, claims_frame

ON_TEXT = ["hyperplane", "miscalibration", "comparison", "mechanism", "answer_word", "two_papers"]
ON_TEXT += ["no_labels", "transfer", "agreement", "checks"]
ON_IMAGES = ["representations", "uncertainty", "learning_the_prior"]
needs = Needs(
    larger=[one.file_name for one in recorded.CONFIRMATION],
)

# %% [markdown]
# ## What is new
#
# **For the claims on text:** `HuggingFaceTB/SmolLM2-360M-Instruct`, a model of another family, read
# at layer 21 of 32. We fixed that layer beforehand. It has a fresh sample of 1,000 pairs from each
# of the five data sets, which makes five cells where the first run had twenty.
#
# **For the claims on images:** the three CNNs, trained again from another seed on another draw of
# scenes.
#
# We run the other chapters' own code with these inputs, and keep their verdicts.

# %% tags=["hide-input"]
needs.larger_paths()  # Stops here if one is missing.
first = recorded.CONFIRMATION[0]
new_inputs = {
    "model": first.model,
    "models": [first.model],
    "layer": first.layer,
    "extraction": {"sample_seed": first.seed},
    "embeddings": str((recorded.FOLDER / recorded.NEW_SCENES).parent),
}


def claims_of(chapter: Chapter, parameters: dict[str, Any]) -> list[Claim]:
    """Run a chapter here, showing nothing."""
    claims: list[Claim] = []
    quiet = {"show": lambda *_, **__: None, "verdicts": lambda _, found: claims.extend(found)}
    names = {"__name__": "__main__"}
    with capture_output(stderr=False):
        for cell in chapter.read().cells:
            if cell.cell_type == "code":
                exec(cell.source, names)
                names |= quiet
            if "parameters" in cell.metadata.get("tags", ()):
                names |= chapter.changes(parameters)
    names.clear()  # Its functions refer back to it, so its arrays would stay in memory.
    return claims


parameters = new_inputs | {"epochs": epochs, "repeats": repeats, "seed": seed}
claims = {name: claims_of(Chapter(name, ""), parameters) for name in needs.reruns}

# %% [markdown]
# ## The second verdicts

# %% tags=["hide-input"]
COLUMNS = ["claim", "verdict", "quantity", "value", "low", "high", "on"]
frames = [
    claims_frame(found).assign(on="new CNNs" if name in ON_IMAGES else "a new model")
    for name, found in claims.items()
]
table(
    numbers.CONFIRMATION_TABLE,
    pd.concat(frames, ignore_index=True)[COLUMNS],
    "Every claim on the new data, with 95% intervals. Its rule is on its card, in its own chapter.",
)

# %% [markdown]
# ## Limits
#
# - **One model.** Five cells give wide intervals, which speak of other data sets for this model and
#   not of other models. With so few, even five cells of five leave a share inconclusive. An interval
#   is symmetric, so that of an AUROC can pass 1.
# - **The same five data sets.** The samples are fresh draws from the same pools of rows, so some rows
#   recur. The templates are the same too, and there is one for each.
# - **Half of the image tests are not new.** Those on Fashion-MNIST use the same DINOv2 embeddings,
#   and the concepts are the same throughout.
# - **Not run again:** the claims about [distracting words](distractors.ipynb), about moving
#   $\lambda$ to another model, and those of the chapters that have a recording of their own.
