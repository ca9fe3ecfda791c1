"""Appendix C: how the paper trains its methods and chooses their λ.

Nothing here is handed a test pair.
"""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from sklearn.base import clone

from probebook.errors import ProbebookError
from probebook.hardware import side_by_side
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
from probebook.probes.inputs import Floats, Labels, check_choice, check_count
from probebook.probes.metrics import cosines
from probebook.probes.normalisation import Normalisation
from probebook.probes.search import (
    ACCURACY_INTERVAL,
    COSINE_INTERVAL,
    RESTARTS,
    Interval,
    search_lambda,
)
from probebook.probes.training import Probes, Trainer

# The table of methods. The comparison, the label-free sets, `fit` and saving all read it.


@dataclass(frozen=True)
class Method:
    """One row of the table.

    Attributes:
        estimator: How it trains. Its own λ is the one used where there is no search.
        interval: Where λ is searched: for training accuracy if it `needs_labels`, and otherwise
            for the cosine to CCS.
        flag: Its name after `probebook fit --method`.
        stream: Methods of one stream draw their starts in turn. By default each has its own.
        draws: How many probes are trained and averaged over. More than one makes it a control.
        listed: Whether it has a column in the tables.
        plain_name: What it is called without its search, if that differs.
    """

    name: str
    estimator: PairProbe
    interval: Interval | None = None
    needs_labels: bool = False
    flag: str | None = None
    stream: int | None = None
    draws: int = 1
    listed: bool = True
    plain_name: str | None = None

    def plain(self) -> "Method":
        """The method at its estimator's own λ."""
        needs_labels = self.estimator.needs_labels()
        name = self.plain_name or self.name
        return replace(self, name=name, interval=None, needs_labels=needs_labels)


MD_AUTO = "MD, auto"
# MD-CCS's search again, without the paper's assumption that its λ is high.
WIDE_SEARCH = "MD-CCS, any λ"

TABLE = (
    Method("CCS", CCS(), flag="ccs", stream=0),
    Method("MD-CCS", MD(), COSINE_INTERVAL, stream=0),
    Method(WIDE_SEARCH, MD(), (0.0, 0.999), stream=0, listed=False),
    Method("MD-Acc", MD("auto"), ACCURACY_INTERVAL, True, "md", stream=0, plain_name=MD_AUTO),
    Method("MA", MA(), ACCURACY_INTERVAL, True, "ma", stream=2),
    Method("SMR", SMR(), ACCURACY_INTERVAL, True, "smr", stream=1),
    Method("PCA", DisplacementPCA(), flag="pca", stream=0),
    Method("VINC", VINC(), flag="vinc", stream=0, listed=False),
    Method("Random", RandomProbe(), stream=0, draws=RESTARTS),
    Method("Supervised", SupervisedProbe(), needs_labels=True, flag="supervised", stream=3),
)


def listed() -> list[Method]:
    return [method for method in TABLE if method.listed]


def label_free() -> list[Method]:
    """Every method that can do without labels, those that search with them at their own λ."""
    methods = (m.plain() if m.needs_labels else m for m in listed() if m.draws == 1)
    return [method for method in methods if not method.needs_labels]


def plain(*names: str) -> list[Method]:
    """These methods without their searches."""
    methods = {method.name: method for method in map(Method.plain, TABLE)}
    return [methods[name] for name in names]


Found = dict[str, Floats]

REFERENCES = 20


@dataclass(frozen=True)
class Protocol:
    """The defaults are the options of the authors' code, so that results compare with theirs."""

    epochs: int = 1000
    seed: int = 0
    lambda_scale: str = "authors"
    smr_mean: losses.SmrMean = "square-mean-root"
    md_solver: str = "exact"

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        if not 0 <= self.seed < 2**32:
            raise ProbebookError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        check_choice("lambda_scale", self.lambda_scale, ("authors", "text"))
        check_choice("smr_mean", self.smr_mean, get_args(losses.SmrMean))
        check_choice("md_solver", self.md_solver, ("exact", "gradient"))

    def trainer(self, pairs: Floats, normalisation: Normalisation | None = None) -> Trainer:
        return Trainer(
            pairs, epochs=self.epochs, random_state=self.seed, normalisation=normalisation
        )

    def text_lambda(self, lam: float) -> float:
        return losses.text_lambda(lam) if self.lambda_scale == "authors" else lam

    def estimator(self, method: Method) -> PairProbe:
        """The method's estimator, with this protocol's choices between the text and the code."""
        estimator = clone(method.estimator)
        if isinstance(estimator, MD) and method.interval:
            estimator.set_params(solver=self.md_solver)
        return estimator.set_params(mean=self.smr_mean) if isinstance(estimator, SMR) else estimator


def train_ccs(trainer: Trainer) -> tuple[Probes, Floats]:
    """The best of ten CCS probes, and twenty more directions to measure cosines against."""
    probes = trainer.ccs(RESTARTS + REFERENCES)
    return probes[:RESTARTS].best(), probes[RESTARTS:].directions


def train_methods(pairs: Floats, y: Labels, protocol: Protocol) -> Found:
    """Each method's unit directions `(k, d)`, the "references", and each "METHOD lambda".

    k is 1, or 10 for Random. "CCS weights" and "CCS bias" are that probe as trained. A negative
    label marks an unlabelled pair. With no labels at all, the methods that need them are left out.
    """
    shown = [method for method in TABLE if method.listed or method.interval]  # Or its λ is.
    return _by_protocol(shown, protocol.trainer(pairs), y, protocol)


def train_plain(pairs: Floats, y: Labels, protocol: Protocol, methods: Sequence[Method]) -> Found:
    """Methods that need no search, one after another, for where many cells must be tried."""
    return _in_turn(_possible(methods, y), protocol.trainer(pairs), y, protocol)


def train_label_free(pairs: Floats, protocol: Protocol) -> Found:
    """Every method of `label_free`. Those that lost their search start from the seed again."""
    trainer, y = protocol.trainer(pairs), np.full(len(pairs), -1)
    as_listed = {method.name for method in _possible(TABLE, y)}
    kept, plain = ([m for m in label_free() if (m.name in as_listed) == f] for f in (True, False))
    return _by_protocol(kept, trainer, y, protocol) | _in_turn(
        plain, trainer.reseeded(protocol.seed), y, protocol
    )


def _possible(methods: Sequence[Method], y: Labels) -> list[Method]:
    return [method for method in methods if (y >= 0).any() or not method.needs_labels]


def _in_turn(methods: Sequence[Method], trainer: Trainer, y: Labels, protocol: Protocol) -> Found:
    found: Found = {}
    for method in methods:
        found |= _train(method, trainer, y, protocol, found)
    return found


def _by_protocol(
    methods: Sequence[Method], trainer: Trainer, y: Labels, protocol: Protocol
) -> Found:
    """The streams train side by side, the longest first. Stream 0 begins with CCS."""

    def stream(method: Method) -> int:
        return zlib.crc32(method.name.encode()) if method.stream is None else method.stream

    def waits(method: Method) -> bool:
        """For CCS's references, or for the threads to end: LAPACK holds Python's lock."""
        by_cosine = method.interval and not method.needs_labels
        return bool(by_cosine) or isinstance(method.estimator, MD | VINC | DisplacementPCA)

    def run(number: int) -> Found:
        found: Found = {}
        if number == 0:
            best, references = train_ccs(trainer)
            found = {"CCS": best.directions, "CCS weights": best.weights, "CCS bias": best.bias}
            found["references"] = references
        mine = [m for m in first if stream(m) == number and m.name not in found]
        return found | _in_turn(mine, trainers[number], y, protocol)

    methods = _possible(methods, y)
    trainers = {
        n: trainer.reseeded(np.random.RandomState([protocol.seed, n])) if n else trainer
        for n in map(stream, methods)
    }
    first = sorted((m for m in methods if not waits(m)), key=lambda m: (not m.interval, stream(m)))
    found: Found = {}
    for part in side_by_side(
        [functools.partial(run, n) for n in dict.fromkeys(map(stream, first))]
    ):
        found |= part
    for method in filter(waits, methods):
        found |= _train(method, trainers[stream(method)], y, protocol, found)
    return found


def _train(method: Method, trainer: Trainer, y: Labels, protocol: Protocol, found: Found) -> Found:
    estimator = protocol.estimator(method)
    if method.interval is None:
        probes = [estimator._train(trainer, y).best() for _ in range(method.draws)]
        return {method.name: np.concatenate([probe.directions for probe in probes])}

    def train(lams: Sequence[float]) -> Probes:
        scale = protocol.text_lambda if isinstance(estimator, MD) else float
        return estimator._train_at(trainer, list(map(scale, lams)))

    def measure(directions: Floats) -> Floats:
        if method.needs_labels:
            return trainer.accuracy(directions, y)
        return cosines(directions, found["references"]).mean(1)

    lam = search_lambda(train, measure, method.interval)
    best = train([lam] * RESTARTS).best()
    return {method.name: best.directions, f"{method.name} lambda": np.array(lam)}
