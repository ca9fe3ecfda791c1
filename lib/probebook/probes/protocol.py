"""The paper's protocol (Appendix C): which methods are compared, and how each is trained.

`METHOD_TABLE` lists the methods. `Protocol` holds a run's settings. `train_methods` trains the
methods on one set of training pairs, with their searches for λ. Nothing here is handed a test pair.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from sklearn.base import clone

from probebook.errors import ProbebookError
from probebook.hardware import map_on_threads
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

# The arrays that training gives, by name. `train_methods` lists the names.
TrainedArrays = dict[str, Floats]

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
        stream: The number of the random stream that its starts come from. Methods that share a
            stream draw from it one after another. By default a method has its own.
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


# The comparison, `probebook fit` and saved probes all read this table.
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
        if not 0 <= self.seed < 2**32:
            raise ProbebookError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        check_choice("lambda_scale", self.lambda_scale, ("authors", "text"))
        check_choice("smr_mean", self.smr_mean, get_args(losses.SmrMean))
        check_choice("md_solver", self.md_solver, ("exact", "gradient"))

    def trainer(self, pairs: Floats, normalisation: Normalisation | None = None) -> Trainer:
        """Make a trainer of these pairs, with this run's epochs and seed."""
        return Trainer(
            pairs, epochs=self.epochs, random_state=self.seed, normalisation=normalisation
        )

    def text_lambda(self, lam: float) -> float:
        """Convert a λ of MD from this run's scale to that of equation 6."""
        return losses.text_lambda(lam) if self.lambda_scale == "authors" else lam

    def estimator(self, method: Method) -> PairProbe:
        """Return a copy of the method's estimator, with this run's MD solver and SMR mean."""
        estimator = clone(method.estimator)
        if isinstance(estimator, MD) and method.interval:
            estimator.set_params(solver=self.md_solver)
        if isinstance(estimator, SMR):
            estimator.set_params(mean=self.smr_mean)
        return estimator


def train_methods(pairs: Floats, y: Labels, protocol: Protocol) -> TrainedArrays:
    """Train the listed methods, with their searches for λ, as the paper does.

    A negative label marks an unlabelled pair. With no labels at all, the methods that need them are
    left out.

    Returns:
        Under each method's name its unit directions, `(1, d)`, or `(10, d)` for Random. Under
        "METHOD lambda" the λ that its search chose. "references" are the directions of twenty
        other CCS probes.
    """
    has_labels = (y >= 0).any()
    methods = [method for method in listed_methods() if has_labels or not method.needs_labels]
    return train_in_streams(methods, protocol.trainer(pairs), y, protocol)


def train_ccs(trainer: Trainer) -> tuple[Probes, Floats]:
    """Return the best of ten CCS probes, and twenty more directions to measure cosines against."""
    probes = CCS(restarts=RESTARTS + REFERENCES)._train(trainer, None)
    return probes[:RESTARTS].best(), probes[RESTARTS:].directions


def train_in_streams(
    methods: Sequence[Method], trainer: Trainer, y: Labels, protocol: Protocol
) -> TrainedArrays:
    """Train each method from its own random stream, and different streams on different threads.

    Stream 0 is the trainer's own, and begins with CCS. The number of threads changes no start.
    """
    trainers = {0: trainer}
    for stream in {_stream(method) for method in methods} - {0}:
        trainers[stream] = trainer.reseeded(np.random.RandomState([protocol.seed, stream]))

    # Searches take the longest, so their threads start first.
    queues: dict[int, list[Method]] = {}
    for method in sorted(methods, key=lambda method: (method.interval is None, _stream(method))):
        if not _trains_last(method):
            queues.setdefault(_stream(method), []).append(method)

    def train_stream(stream: int) -> TrainedArrays:
        found: TrainedArrays = {}
        if stream == 0:
            best, references = train_ccs(trainer)
            found["CCS"] = best.directions
            found["references"] = references
        remaining = [method for method in queues[stream] if method.name not in found]
        return found | _train_in_order(remaining, trainers[stream], y, protocol)

    found: TrainedArrays = {}
    for part in map_on_threads(train_stream, list(queues)):
        found |= part
    for method in methods:
        if _trains_last(method):
            stream_trainer = trainers[_stream(method)]
            found |= _train_method(method, stream_trainer, y, protocol, earlier=found)
    return found


def _stream(method: Method) -> int:
    if method.stream is None:
        return zlib.crc32(method.name.encode())
    return method.stream


def _trains_last(method: Method) -> bool:
    """Tell whether a method has to wait until the threads have finished.

    A search by cosine needs CCS's references. An eigensolver holds Python's global lock, and would
    stop the other threads.
    """
    searches_by_cosine = method.interval is not None and not method.needs_labels
    return searches_by_cosine or isinstance(method.estimator, MD | VINC | DisplacementPCA)


def _train_in_order(
    methods: Sequence[Method], trainer: Trainer, y: Labels, protocol: Protocol
) -> TrainedArrays:
    found: TrainedArrays = {}
    for method in methods:
        found |= _train_method(method, trainer, y, protocol, earlier=found)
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
        if isinstance(estimator, MD):
            lams = [protocol.text_lambda(lam) for lam in lams]
        return estimator._train_at(trainer, lams)

    def measure(directions: Floats) -> Floats:
        if method.needs_labels:
            return trainer.accuracy(directions, y)
        return cosines(directions, earlier["references"]).mean(1)

    lam = search_lambda(train, measure, method.interval)
    best = train([lam] * RESTARTS).best()
    return {method.name: best.directions, f"{method.name} lambda": np.array(lam)}
