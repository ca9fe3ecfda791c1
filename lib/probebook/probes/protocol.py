"""The paper's protocol (Appendix C): which methods are compared, and how each is trained.

`METHOD_TABLE` lists the methods. `Protocol` holds a run's settings. `training_rounds` divides the
methods into groups, and `train_group` trains one group, with its searches for λ. Nothing here is
handed a test pair.
"""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
import torch
from sklearn.base import clone

from probebook.probes import losses
from probebook.probes.estimators import (
    CCS,
    MA,
    MD,
    SMR,
    VINC,
    DisplacementPCA,
    PairProbe,
    RandomProbe,
    SupervisedProbe,
)
from probebook.probes.inputs import Floats, Labels, check_choice, check_count, check_seed
from probebook.probes.metrics import cosines
from probebook.probes.search import (
    ACCURACY_INTERVAL,
    COSINE_INTERVAL,
    RESTARTS,
    Interval,
    search_lambda,
)
from probebook.probes.training import Probes, Trainer

# The arrays that training gives, by name. `train_group` lists the names.
TrainedArrays = dict[str, Floats]
# The names of methods that train one after another, from one stream of random starts.
Group = tuple[str, ...]

# How many further CCS probes are trained, for other directions to be compared with.
REFERENCES = 20


@dataclass(frozen=True)
class Method:
    """One of the methods that the book compares.

    Attributes:
        name: What tables and figures call it.
        estimator: How it trains. The estimator's own λ is used where there is no search.
        interval: Where λ is searched, or None for no search.
        needs_labels: Whether training or the search reads labels. A search then maximises the
            training accuracy, and otherwise the cosine to CCS.
        flag: Its name after `probebook fit --method`.
        stream: The number of the random stream that its starts come from. Stream 0 is the seed's
            own. By default the number is made from the method's name.
        draws: How many probes are trained and averaged over. More than one makes it a control.
        listed: Whether it has a column in the tables.
    """

    name: str
    estimator: PairProbe
    interval: Interval | None = None
    needs_labels: bool = False
    flag: str | None = None
    stream: int | None = None
    draws: int = 1
    listed: bool = True

    @property
    def searches_by_cosine(self) -> bool:
        """Whether its search for λ needs CCS's reference probes."""
        return self.interval is not None and not self.needs_labels


# The comparison, `probebook fit` and saved probes all read this table.
# A comparison searches for λ, whatever the estimator here has; `fit` uses the estimator as it is.
METHOD_TABLE = (
    Method("CCS", CCS(), flag="ccs", stream=0),
    Method("MD-CCS", MD(), COSINE_INTERVAL, stream=0),
    Method("MD-Acc", MD("auto"), ACCURACY_INTERVAL, needs_labels=True, flag="md", stream=0),
    Method("MA", MA(), ACCURACY_INTERVAL, needs_labels=True, flag="ma", stream=2),
    Method("SMR", SMR(), ACCURACY_INTERVAL, needs_labels=True, flag="smr", stream=1),
    Method("PCA", DisplacementPCA(), flag="pca", stream=0),
    Method("VINC", VINC(), flag="vinc", stream=0, listed=False),
    Method("Random", RandomProbe(), stream=0, draws=RESTARTS),
    Method("Supervised", SupervisedProbe(), needs_labels=True, flag="supervised", stream=3),
)


def listed_methods() -> list[Method]:
    """Return the methods that have a column in the tables."""
    return [method for method in METHOD_TABLE if method.listed]


def method_named(name: str) -> Method:
    """Return the row of the table that has this name."""
    return next(method for method in METHOD_TABLE if method.name == name)


@dataclass(frozen=True)
class Protocol:
    """The settings of a run. The defaults follow the authors' code, so that results compare.

    Attributes:
        epochs: Full-batch AdamW steps for each probe.
        seed: Seeds every random start.
        lambda_scale: Whether MD's λ is that of the "authors" code, or of the paper's "text".
        smr_mean: Which mean SMR uses; see `losses.smr`.
        md_solver: Whether MD's searches solve it "exact" or by "gradient" descent.
    """

    epochs: int = 1000
    seed: int = 0
    lambda_scale: str = "authors"
    smr_mean: losses.SmrMean = "square-mean-root"
    md_solver: str = "exact"

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        check_seed(self.seed)
        object.__setattr__(self, "seed", int(self.seed))  # NumPy's would be another cache key.
        check_choice("lambda_scale", self.lambda_scale, ("authors", "text"))
        check_choice("smr_mean", self.smr_mean, get_args(losses.SmrMean))
        check_choice("md_solver", self.md_solver, ("exact", "gradient"))

    def trainer(self, pairs: Floats, method: Method) -> Trainer:
        """Make a trainer of these pairs, with this run's epochs and the method's random stream."""
        stream = zlib.crc32(method.name.encode()) if method.stream is None else method.stream
        starts = np.random.RandomState(self.seed if stream == 0 else [self.seed, stream])
        return Trainer(pairs, epochs=self.epochs, random_state=starts)

    def estimator(self, method: Method) -> PairProbe:
        """Return a copy of the method's estimator, with this run's MD solver and SMR mean."""
        estimator = clone(method.estimator)
        if isinstance(estimator, MD) and method.interval:
            estimator.set_params(solver=self.md_solver)
        if isinstance(estimator, SMR):
            estimator.set_params(mean=self.smr_mean)
        return estimator


def training_rounds(names: Collection[str], protocol: Protocol) -> tuple[list[Group], list[Group]]:
    """Return the groups that these methods need, in two rounds. A round's groups can train at once.

    A method's group does not depend on what else is asked for, so neither do its random starts.
    CCS, Random and MD by gradient draw from one random stream, in that order, so asking for one
    of them trains all. Any other method is alone.

    The second round has the searches that need CCS's references. It also has the eigensolvers,
    which hold Python's global lock and would stop the threads of the first.
    """
    with_ccs: Group = ("CCS", "Random")
    if protocol.md_solver == "gradient":
        with_ccs += ("MD-CCS", "MD-Acc")
    methods = [method for method in METHOD_TABLE if method.name in names]
    first: list[Group] = []
    second: list[Group] = []
    # Searches take the longest, so they start first.
    for method in sorted(methods, key=lambda method: method.interval is None):
        is_eigenproblem = isinstance(method.estimator, MD | VINC | DisplacementPCA)
        if (method.name in with_ccs or method.searches_by_cosine) and with_ccs not in first:
            first.append(with_ccs)
        if method.name not in with_ccs:
            its_round = second if method.searches_by_cosine or is_eigenproblem else first
            its_round.append((method.name,))
    return first, second


def train_group(
    pairs: Floats, y: Labels, protocol: Protocol, group: Group, references: Floats | None = None
) -> TrainedArrays:
    """Train a group's methods in order, with their searches for λ, as the paper does.

    A negative label marks an unlabelled pair. With no labels at all, the methods that need them are
    left out. A search by cosine needs `references`, unless it follows CCS in the group.

    Returns:
        Under each method's name its unit directions, `(1, d)`, or `(10, d)` for Random. Under
        "METHOD lambda" the λ that its search chose. With CCS come "references", the directions of
        twenty other CCS probes.
    """
    methods = [method_named(name) for name in group]
    trainer = protocol.trainer(pairs, methods[0])
    found = {} if references is None else {"references": references}
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More could round differently, and MA and SMR amplify rounding.
    try:
        for method in methods:
            if method.name == "CCS":
                probes = CCS(restarts=RESTARTS + REFERENCES)._train(trainer, None)
                found["CCS"] = probes[:RESTARTS].best().directions
                found["references"] = probes[RESTARTS:].directions
            elif (y >= 0).any() or not method.needs_labels:
                found |= _train_method(method, trainer, y, protocol, earlier=found)
    finally:
        torch.set_num_threads(threads)
    return found


def _train_method(
    method: Method, trainer: Trainer, y: Labels, protocol: Protocol, earlier: TrainedArrays
) -> TrainedArrays:
    """Train one method, after its search for λ if it has one, and keep the best restart."""
    estimator = protocol.estimator(method)
    if method.interval is None:
        draws = [estimator._train(trainer, y).best() for _ in range(method.draws)]
        return {method.name: np.concatenate([probe.directions for probe in draws])}

    def train(lams: Sequence[float]) -> Probes:
        if isinstance(estimator, MD) and protocol.lambda_scale == "authors":
            lams = [losses.text_lambda(lam) for lam in lams]
        return estimator._train_at(trainer, lams)

    def measure(directions: Floats) -> Floats:
        if method.needs_labels:
            return trainer.accuracy(directions, y)
        return cosines(directions, earlier["references"]).mean(1)

    lam = search_lambda(train, measure, method.interval)
    best = train([lam] * RESTARTS).best()
    return {method.name: best.directions, f"{method.name} lambda": np.array(lam)}
