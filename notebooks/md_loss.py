# %% [markdown]
# # The Midpoint-Displacement loss
#
# If CCS answers by displacements alone, why does it not simply find the direction in which they are
# largest? The paper blames the sigmoid, and turns that idea into a loss with no sigmoid at all.
# That loss has an exact solution, which the paper does not use.

# %% tags=["parameters"]
model: str = "google/flan-t5-base"  # a hub name or a local folder
data: str = "boolq"  # a benchmark's name, a hub dataset or a file
layer: int = -1  # an index into the hidden states
extraction: dict = {}  # options of `probebook extract`, such as {"pairs": 200}
lambda_scale: str = "authors"  # "authors", as in the paper's tables, or "text", as in equation 6
epochs: int = 1000
seed: int = 0

# %% tags=["remove-input"]
import numpy as np
import pandas as pd

import probebook as pb
from probebook.book.display import say, show
from probebook.figures import md as figures
from probebook.probes.protocol import Protocol
from probebook.evaluation import tradeoff
from probebook.evaluation.loading import load_cell

# %% [markdown]
# ## The sigmoid saturates
#
# Describe a pair by its **displacement** $u = \phi^+ - \phi^-$ and by $v = \phi^+ + \phi^-$, which
# is twice its **midpoint**. CCS wants the two outputs far apart. A large displacement along
# $\theta$ is not enough for that: the midpoint must also lie where the sigmoid is steep.

# %% tags=["remove-input"]
two_pairs = pd.DataFrame({"negative": [-1.5, 2.5], "positive": [1.5, 5.5]})
show(
    "saturation",
    two_pairs,
    figures.saturation(two_pairs),
    caption="Two invented pairs with the same displacement. The sigmoid flattens the one whose "
    "midpoint is far from zero.",
    alt="A sigmoid curve with two pairs of points, each three logits apart. The pair around zero "
    "has very different outputs, and the pair around four has nearly equal ones.",
)

# %% [markdown]
# So CCS should favour directions with large displacements and small midpoints. For a unit vector
# $\theta$, let $\sigma_d^2$ be the mean of $(\theta^\top u)^2$ and $\sigma_m^2$ the mean of
# $(\theta^\top v)^2$. The paper's equation 6 trades one against the other:
#
# $$
# L_\text{MD} = (\lambda - 1)\,\sigma_d^2 + \lambda\,\sigma_m^2
# $$
#
# ## An exact solution
#
# The authors minimise this by gradient descent. But stack the $n$ displacements as the rows of $U$,
# and the sums as the rows of $V$. Then the loss is a quadratic form:
#
# $$
# L_\text{MD} = \theta^\top \frac{(\lambda - 1)\,U^\top U + \lambda\,V^\top V}{n}\,\theta
# $$
#
# Among unit vectors, its minimum is the eigenvector with the lowest eigenvalue. At $\lambda = 0$
# that is the first principal component of the displacements. The whole method fits in a few lines,
# which we can check against the library:

# %%
cell = load_cell(model, data, layer, extraction)
X, lam = cell.X_train, 0.5

phi = (X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1)
phi = phi.reshape(-1, 2, X.shape[-1])
U, V = phi[:, 1] - phi[:, 0], phi[:, 1] + phi[:, 0]
theta = np.linalg.eigh((lam - 1) * U.T @ U + lam * V.T @ V).eigenvectors[:, 0]

print(f"cosine: {abs(theta @ pb.MD(lam).fit(X).direction_):.6f}")

# %% [markdown]
# ## Where CCS sits in the trade
#
# As $\lambda$ goes from 0 to 1, the exact solution traces the edge of what is possible: no
# direction has both larger displacements and smaller midpoints. If the paper's idea is right, CCS
# probes should lie near that edge, and random directions far from it.

# %%
protocol = Protocol(epochs=epochs, seed=seed, lambda_scale=lambda_scale)
probes = tradeoff.along_lambda(cell, protocol)

# %% tags=["remove-input"]
scale = "the authors' scale" if lambda_scale == "authors" else "the scale of equation 6"
show(
    "md-frontier",
    probes[["method", "lambda", "sigma_m", "sigma_d"]],
    figures.frontier(probes),
    caption="No direction lies above the MD curve. Twenty CCS probes and ten random directions, on "
    f"the training pairs of {cell.title}; λ is on {scale}.",
    alt="The size of the displacements against the size of the midpoints, on logarithmic axes: a "
    "curve for MD along lambda, and points for CCS probes and random directions.",
)

# %% [markdown]
# The authors' code measures the midpoint $v/2$ where the text has $v$. So a $\lambda$ on **the
# authors' scale**, as printed in their tables, is $\lambda / (4 - 3\lambda)$ in equation 6.
#
# ## Likeness and accuracy along λ
#
# Sharing two spreads with CCS is not yet sharing its direction. The test of that is the cosine.

# %% tags=["remove-input"]
show(
    "along-lambda",
    probes.drop(columns=["sigma_m", "sigma_d"]),
    figures.along_lambda(probes),
    caption=f"λ decides how like CCS the MD direction is: {cell.title}, with λ on {scale}. Cosines "
    "are to twenty CCS probes, and the dashed line is their own mean.",
    alt="The cosine between MD and CCS, and MD's test accuracy where there are labels, against "
    "lambda. Horizontal lines mark CCS and random directions.",
)

# %% tags=["summary", "remove-input"]
md, ccs = (probes[probes["method"] == method] for method in ("MD", "CCS"))
closest = md.loc[md["cosine"].idxmax()]
say(
    f"On {cell.title}, MD's cosine to CCS is {md['cosine'].iloc[0]:.2f} at λ = 0 and peaks at "
    f"{closest['cosine']:.2f}, at λ = {closest['lambda']:.2f} on {scale}. CCS probes from different "
    f"seeds have a cosine of {ccs['cosine'].mean():.2f} with one another."
)

# %% [markdown]
# ## Limits
#
# This is one model on one data set, and the accuracy curve looks at test pairs, so it must not be
# used to choose $\lambda$. [The next chapter](comparison.ipynb) chooses $\lambda$ on training pairs.
# Gradient descent need not reach the exact solution:
# [a later chapter](differences.ipynb) measures by how much it misses.
#
# **Try it.** Change `lam` to 0 in the code above, and compare `theta` with
# `pb.DisplacementPCA().fit(X).direction_`.
