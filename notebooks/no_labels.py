# %% [markdown]
# # MD with no labels at all
#
# [The MD loss](md_loss.ipynb) reads no label, but its best version, MD-Acc, chooses the weight
# $\lambda$ by accuracy on the training labels. {cite:t}`fry2023` name that first among their limitations.
# Labels also set every probe's **sign**: which end of its direction means "true". Can we do without
# them for both?

# %% [markdown] tags=["published", "summary"]
# > **In the published run:** **for $\lambda$, yes; for the sign, not always.** A rule that reads only the
# > states does nearly as well as MD-Acc, and better still once the answer word is taken out. The model's
# > own answers give the right sign if they beat chance. Where they do not, they can turn a good probe
# > backwards.

# %% tags=["parameters"]
from probebook import recorded

models: list[str] = recorded.GRID_MODELS  # hub names or local folders
datasets: list[str] = recorded.GRID_DATASETS  # benchmarks, hub datasets or files
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
normalise: str = "side"  # or "answer", to centre each half by its answer word first
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
md_solver: str = "exact"  # MD-Acc's, or "gradient", as in the paper
epochs: int = 1000
seed: int = 0

# %% tags=["needs", "hide-input"]
import pandas as pd
from sklearn.base import clone

import probebook as pb
from probebook_app.chapter import plots
from probebook_app.chapter.display import finding, require, say, show, table
from probebook_app.chapter.needs import Needs

needs = Needs(models, datasets, layer, extraction, normalise)

# %% [markdown]
# ## A rule for λ
#
# Along a direction, $\sigma_d^2$ is the mean square of the pairs' displacements $\phi^+ - \phi^-$,
# and $\sigma_m^2$ that of their sums $\phi^+ + \phi^-$. MD wants the first large and the second
# small. Our rule, **MD, auto**, takes the direction with the highest ratio
#
# $$
# \rho = \frac{\sigma_d^2}{\sigma_m^2 + \alpha},
# $$ (no-labels-ratio)
#
# where $\alpha$ is the mean of $\sigma_m^2$ over all directions. Without $\alpha$, it would favour
# any direction in which the training sums happen to vanish. No search is needed: the highest $\rho$
# in {eq}`no-labels-ratio` has [an exact solution, as MD has](md_loss.ipynb), and its direction is MD's own
# at $\lambda = \rho / (1 + \rho)$.
#
# We try it in each **cell**, which is one model's states on one data set.

# %%
cells = pb.load_cells(models, datasets, layer=layer, **extraction)
cells = [cell.normalised_by(normalise) for cell in cells]
require(all(cell.labelled for cell in cells), "its rule can be judged only against labels")

auto = pb.MD("auto")
settings = {"epochs": epochs, "seed": seed, "lambda_scale": lambda_scale, "md_solver": md_solver}


def train(cells: list[pb.Cell]) -> pd.DataFrame:
    """Score CCS from three seeds, and the other methods from one."""
    ccs = pb.compare_cells(cells, {"CCS": pb.CCS()}, epochs=epochs, seed=range(seed, seed + 3))
    others = {"MD, auto": auto, "MD-Acc": "MD-Acc", "Supervised": "Supervised"}
    return pd.concat([ccs, pb.compare_cells(cells, others, **settings)])


scores = train(cells)
over_md_acc = pb.mean_over_cells(scores, against="MD-Acc").loc["MD, auto"]
over_ccs = pb.mean_over_cells(scores, against="CCS").loc["MD, auto"]

# %% tags=["hide-input"]
means = scores.groupby(["cell", "method"], sort=False, as_index=False)["accuracy"].mean()
means = means[means["method"] != "Supervised"]
drawn = means.rename(columns={"accuracy": "test accuracy"})
drawn["model"] = drawn["cell"].map({cell.title: cell.model_title for cell in cells})
drawn["data"] = drawn["cell"].map({cell.title: cell.data_title for cell in cells})
drawn["chance"] = drawn["cell"].map({cell.title: cell.chance for cell in cells})
layout = {"by": "method", "split": "model", "level": "chance", "columns": 2, "share": "xy"}
show(
    "auto-accuracy",
    means,
    plots.dot_plot(drawn, "test accuracy", "data", **layout),
    caption="What giving up the labels costs in each cell. An accuracy a is shown as max(a, 1 − a), "
    "which ignores the sign. CCS's is the mean of three seeds.",
    alt="For each model and data set, the test accuracies of MD with automatic lambda, of MD-Acc "
    "and of CCS, beside a line at chance.",
)

# %% tags=["summary", "hide-input"]
finding(
    "auto-lambda",
    "With λ chosen without labels, MD's mean test accuracy is {accuracy:.3f}. It differs from "
    "MD-Acc's by **{over_md_acc:.3f}**. It differs from CCS's by {over_ccs:.3f}. Any 95% interval "
    "is over models and data sets.",
    accuracy=over_ccs["accuracy"],
    over_md_acc=over_md_acc,
    over_ccs=over_ccs,
)

# %% [markdown]
# ## Take out the answer word as well
#
# Where a question has more than two answers, a probe can read [the answer word](answer_word.ipynb) in
# place of the truth. **Centring by answer** subtracts each word's mean state, and it reads no label
# either. So we train again on those cells. The others do not change.

# %%
centred = [cell.normalised_by("answer") for cell in cells if cell.mixes_answers]
if normalise == "answer":  # Then the scores above are already of centred states.
    centred = []
if centred:
    again = train(centred)
    after = pd.concat([scores[~scores["cell"].isin(again["cell"])], again])

# %% tags=["hide-input"]
if centred:
    accuracies = pd.DataFrame(
        {
            "before centring": scores.groupby("method", sort=False)["accuracy"].mean(),
            "after centring": after.groupby("method", sort=False)["accuracy"].mean(),
        }
    )
    table(
        "auto-centred",
        accuracies.reset_index(),
        "Mean test accuracy over all the cells, as max(a, 1 − a). CCS and “MD, auto” read no label. "
        "The supervised probe is trained on them.",
    )
else:
    say("In this run, no cell has an answer word left to take out.")

# %% tags=["summary", "hide-input"]
if centred:
    finding(
        "auto-centred",
        "After centring by answer, MD with no labels scores **{accuracy:.3f}** but for its sign, against "
        "{supervised:.3f} for a probe trained on labels. Its lead over CCS, centred likewise, is "
        "{over_ccs:.3f}.",
        accuracy=accuracies["after centring"]["MD, auto"],
        supervised=accuracies["after centring"]["Supervised"],
        over_ccs=pb.mean_over_cells(after, against="CCS").loc["MD, auto"],
    )

# %% [markdown] tags=["published"]
# > **In the published run:** the whole gain is on AG News, our only data set with more than two answers.
# > It closes about half of the gap to the supervised probe. CCS gains about as much, so MD's lead over it
# > hardly changes.

# %% [markdown]
# ## A sign from the model
#
# A model that writes text can be asked which answer it finds likelier. We shift that preference
# until it gives each answer on half of the training pairs, and turn the probe to agree with it. The
# sign is right if the probe then gets more than half of the test pairs right.


# %%
def signs_of(cells: list[pb.Cell]) -> pd.DataFrame:
    """Score the probe with the model's sign, in each cell whose model was asked."""
    rows = []
    for cell in cells:
        answers = cell.model_answers(calibrated=True)  # −1 where the model was not asked
        asked = cell.train & (answers >= 0)
        if asked.any():
            probe = clone(auto).fit(cell.X_train).orient(cell.X[asked], answers[asked])
            known = cell.labelled_train
            training = pb.sign_free_accuracy(cell.y[known], probe.predict(cell.X[known]))
            rows.append((probe.score(cell.X_test, cell.y_test), training > 0.6))
    scored = pd.DataFrame(rows, columns=["accuracy", "useful"])
    return scored.assign(right=scored["accuracy"] > 0.5)


signs, centred_signs = signs_of(cells), signs_of(centred)

# %% tags=["hide-input"]
if len(signs):
    finding(
        "auto-sign",
        "The sign is right in **{right} of {asked}** cells whose model can be asked. In {useful} of "
        "them the probe is useful, with a training accuracy above 0.6. There the sign is right in "
        "{useful_and_right}.",
        right=signs["right"].sum(),
        asked=len(signs),
        useful=signs["useful"].sum(),
        useful_and_right=(signs["useful"] & signs["right"]).sum(),
    )
else:
    say("No answers of a model are stored with these states, so there is none to ask.")
if len(centred_signs):
    finding(
        "auto-sign-centred",
        "In the cells that centring changes, it is then right in {right} of {asked}. With the "
        "model's sign, the lowest test accuracy among them is {lowest:.2f}.",
        lowest=centred_signs["accuracy"].min(),
        right=centred_signs["right"].sum(),
        asked=len(centred_signs),
    )

# %% [markdown] tags=["published"]
# > **In the published run:** the failure is GPT-Neo on AG News. After centring, its states tell the
# > topics apart, but its own answers are at chance, and they point the probe the wrong way. So the sign
# > failed in the one cell where the probe is far ahead of [asking the model](checks.ipynb).

# %% [markdown]
# ## Limits
#
# The sign trusts the model's answers to be better than chance. A model that lied consistently would
# reverse the probe, and that is the case for which one wanted a probe. An encoder alone cannot be
# asked.

# %% [markdown] tags=["published"]
# > **In the published run:** we chose the rule among six, by its accuracy on the training pairs of these
# > same cells. A few cells supply its lead over CCS, and [on a second model](confirmation.ipynb) that
# > lead is gone. We knew the results of the rule and of centring before we put the two together.

# %% [markdown]
# **Try it.** Set `auto` to `pb.MD(0.5)`, which weighs the two terms alike in every cell.
