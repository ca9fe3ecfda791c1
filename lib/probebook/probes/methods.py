"""The table of methods. The comparison, the label-free sets, `fit` and saving all read it."""

from dataclasses import dataclass, replace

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
from probebook.probes.search import ACCURACY_INTERVAL, COSINE_INTERVAL, RESTARTS, Interval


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
