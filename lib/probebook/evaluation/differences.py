"""Train each method both ways where the paper's text and its authors' code differ."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.special
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from probebook.evaluation.cells import Cell
from probebook.evaluation.tradeoff import describe
from probebook.probes import losses, slopes
from probebook.probes.descent import Objective
from probebook.probes.inputs import Floats, Labels
from probebook.probes.metrics import hits, sign_free
from probebook.probes.normalisation import Normalisation
from probebook.probes.protocol import (
    ACCURACY_INTERVAL,
    RESTARTS,
    Protocol,
    grid_search,
    train_ccs,
    train_methods,
)
from probebook.probes.training import Trainer
from probebook.store.cache import cached_map
from probebook.store.tensorfile import Tensors

# A typical λ of MD-CCS in the paper's Tables 11–14.
PRINTED_LAMBDA = 0.98
CONVERGENCE_LAMBDAS = (0.0, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999)


@dataclass(frozen=True)
class Variants:
    """Directions by name, each trained on `cell` in one of the two ways."""

    cell: Cell
    found: Tensors

    def table(self, *names: str, like: str = "references") -> pd.DataFrame:
        """Each variant's σ_d, test accuracy and cosine to the direction called `like`."""
        normalise = self.cell.normalisation
        directions = np.concatenate([self.found[name] for name in names])
        frame = describe(self.cell, normalise, directions, self.found[like]).drop(columns="sigma_m")
        frame.insert(0, "variant", list(names))
        cosine = f"cosine to {'CCS' if like == 'references' else like}"
        return frame.rename(columns={"sigma_d": "σ_d", "cosine": cosine})

    def searches(self) -> pd.DataFrame:
        names = ["MA, fresh seeds", "MA, one probe trained on"]
        frame = self.table(*names)
        frame.insert(1, "lambda", [float(self.found[f"{name} lambda"]) for name in names])
        return frame

    def normalisations(self) -> pd.DataFrame:
        rows = []
        for name, pairs in {"training pairs": self.cell.X_train, "all pairs": self.cell.X}.items():
            u = Normalisation.of(pairs.astype(np.float64)).displacements(self.cell.X_test)
            right = hits(self.found[f"normalised by {name}"], u, self.cell.y_test)
            rows.append((name, *sign_free(right.mean(1))))
        return pd.DataFrame(rows, columns=["statistics from", "CCS accuracy", "PCA accuracy"])

    def convergence(self) -> pd.DataFrame:
        """At each λ, Adam's direction against the exact one."""
        normalise, references = self.cell.normalisation, self.found["references"]
        columns = {
            "lambda": CONVERGENCE_LAMBDAS,
            "cosine of Adam to exact": np.abs((self.found["Adam"] * self.found["exact"]).sum(1)),
        }
        for solver in ("exact", "Adam"):
            described = describe(self.cell, normalise, self.found[solver], references)
            columns[f"{solver} accuracy"] = described["accuracy"]
        return pd.DataFrame(columns)


def variants(cell: Cell, protocol: Protocol) -> Variants:
    (methods,) = cached_map(train_methods, [(cell.X_train, cell.y_train, protocol)])
    call = (cell.X_train, cell.y_train, cell.X.astype(np.float64), protocol)
    (found,) = cached_map(train_variants, [call])
    found["MA, fresh seeds"], found["MA, fresh seeds lambda"] = methods["MA"], methods["MA lambda"]
    found["squared error on both halves"] = methods["Supervised"]
    return Variants(cell, found)


def train_variants(pairs: Floats, y: Labels, all_pairs: Floats, protocol: Protocol) -> Tensors:
    trainer = protocol.trainer(pairs)
    ccs, references = train_ccs(trainer)

    def best(loss: Callable[[Tensor], Tensor]) -> Floats:
        return trainer.minimise(Objective(loss), trainer.random(RESTARTS)).best().directions

    def md(lam: float) -> Floats:
        return trainer.md_exact([lam]).directions

    lams = [losses.text_lambda(lam) for lam in CONVERGENCE_LAMBDAS]
    adam = trainer.md_gradient(np.repeat(lams, RESTARTS).tolist())
    leaky = protocol.trainer(pairs, Normalisation.of(all_pairs))
    u = trainer.normalisation.displacements(pairs)
    rows, labels = np.concatenate(u[y >= 0]), y[y >= 0].repeat(pairs.shape[1])
    # Every pair is also given reversed, so both classes are there whatever the labels.
    logistic = LogisticRegression(fit_intercept=False, C=0.5, tol=1e-8, max_iter=5000)
    weights = logistic.fit(
        np.concatenate([rows, -rows]), np.concatenate([labels, 1 - labels])
    ).coef_
    warm_lambda, warm = _warm_search(trainer, u, y)
    return {
        "references": references,
        "MA as printed": best(lambda s: -losses.ma(s, 0.0)),
        "MA as coded": best(lambda s: losses.ma(s, 0.0)),
        f"equation 6 at {PRINTED_LAMBDA}": md(PRINTED_LAMBDA),
        f"the code at {PRINTED_LAMBDA}": md(losses.text_lambda(PRINTED_LAMBDA)),
        "SMR as printed": best(lambda s: losses.smr(s, 0.0, "root-mean-square")),
        "SMR as coded": best(lambda s: losses.smr(s, 0.0, "square-mean-root")),
        "PCA": md(0.0),
        "least variance": best(lambda s: (s**2).mean(-1)),
        "normalised by training pairs": np.concatenate([ccs.directions, md(0.0)]),
        "normalised by all pairs": np.concatenate(
            [train_ccs(leaky)[0].directions, leaky.md_exact([0.0]).directions]
        ),
        "MA, one probe trained on": warm,
        "MA, one probe trained on lambda": np.array(warm_lambda),
        "logistic regression on u": weights / np.linalg.norm(weights),
        "exact": trainer.md_exact(lams).directions,
        "Adam": np.concatenate(
            [adam[k : k + RESTARTS].best().directions for k in range(0, len(adam.loss), RESTARTS)]
        ),
    }


def log10_chance_of_cosine(cosine: float, dimensions: int) -> float:
    """For two uniform unit vectors, P(their cosine ≥ `cosine`) = ½·I(1 − cosine²; (d − 1)/2, ½)."""
    return float(np.log10(scipy.special.betainc((dimensions - 1) / 2, 0.5, 1 - cosine**2) / 2))


def _warm_search(trainer: Trainer, u: Floats, y: Labels) -> tuple[float, Floats]:
    """MA's search with one probe that goes on training from each grid point to the next."""
    probe = trainer.random(1)

    def accuracy(lam: float) -> float:
        nonlocal probe
        column = torch.tensor([[lam]])
        objective = Objective(
            lambda s: losses.ma(s, lam), lambda s: slopes.ma(s, column.to(s.device))
        )
        probe = trainer.minimise(objective, probe)
        return sign_free(hits(probe.directions, u, y).mean())

    lam = grid_search(
        lambda grid: np.array([accuracy(float(lam)) for lam in grid]), ACCURACY_INTERVAL
    )
    return lam, trainer.ma([lam] * RESTARTS).best().directions
