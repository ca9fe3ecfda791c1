"""Record and audit the six topics' statements, their negations, and the interventions on them."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probebook import recorded
from probebook.errors import ProbebookError
from probebook.probes.baselines import Logistic, MassMean
from probebook.probes.estimators import CCS, MD, DisplacementPCA
from probebook.probes.inputs import Floats
from probebook.probes.steering_vector import steering_vector
from probebook.recorded import truth
from probebook.splits import TRAIN_SHARE
from probebook.store.activations import Activations
from probebook.store.tensorfile import ACTIVATIONS
from probebook_app.data.pairs import Pair
from probebook_app.data.sampling import Sample, group_numbers
from probebook_app.data.source import Source, open_source
from probebook_app.extracting.audit import Audit
from probebook_app.extracting.audit import audit as audit_states
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.jobs import extract_pairs, model_from_provenance
from probebook_app.extracting.writing import hashes_as_bytes, save_activations
from probebook_app.options import DataOptions, ExtractionOptions
from probebook_app.recording import questions
from probebook_app.steering.experiment import statement_of
from probebook_app.steering.interventions import INTERVENTIONS, Interventions
from probebook_app.steering.true_false import TOLERANCES, Question, TrueFalseTask

_PROBES = {
    "CCS": CCS(random_state=recorded.SEED, device="cpu"),
    "MD": MD("auto"),
    "PCA": DisplacementPCA(),
    "Mass-mean": MassMean(),
    "Logistic": Logistic(),
}
_PROVENANCE = ("model", "revision", "dtype", "device", "chat_template", "seed", "versions")


def topic_file(name: str, data_dir: str | None) -> Path:
    """Find the file `name`, in `data_dir` or in its folder statements/."""
    places = [Path(data_dir, folder, name) for folder in ("", "statements")] if data_dir else []
    found = [place for place in places if place.is_file()]
    if not found:
        raise ProbebookError(
            f"--data-dir must hold {name}, as the folder datasets/ of "
            "github.com/sciai-lab/Truth_is_Universal does."
        )
    return found[0]


def open_topic(topic: str, data_dir: str | None) -> Source:
    """Open a topic's statements, each paired with its negation."""
    statements = topic_file(f"{topic}.csv", data_dir)
    negations = topic_file(f"neg_{topic}.csv", data_dir)
    return open_source(str(statements), DataOptions(negations=str(negations)))


def subject(pair: Pair) -> str:
    """Give the words with which a statement and its negation both open: "The city of Lodz is"."""
    negation, statement = pair.texts[0]
    shared = []
    for word, other in zip(negation.split(), statement.split(), strict=False):
        if word != other:
            break
        shared.append(word)
    return " ".join(shared)


def topic_sample(source: Source, size: int, seed: int) -> Sample:
    """Draw `size` different statements, half of them true, and split them by subject."""
    rng = np.random.RandomState(seed)
    room: dict[int | None, int] = dict.fromkeys((0, 1), size // 2)
    chosen: dict[str, Pair] = {}
    for index in rng.permutation(len(source.rows)).tolist():
        pair = source.pair(index, seed)
        if room.get(pair.label) and pair.hash not in chosen:
            room[pair.label] -= 1
            chosen[pair.hash] = replace(pair, group=subject(pair))
    if len(chosen) < size:
        raise ProbebookError(f"{source.name} lacks {size // 2} true statements, or as many false.")
    pairs = list(chosen.values())
    return Sample(source, seed, pairs, _split(pairs, rng), size, 0, group_numbers(pairs))


def _split(pairs: Sequence[Pair], rng: np.random.RandomState) -> NDArray[np.bool_]:
    """Mark the training rows: subjects in random order, while neither label passes its share."""
    subjects = np.array([pair.group for pair in pairs])
    labels = np.array([pair.label for pair in pairs])
    train = np.zeros(len(pairs), bool)
    for one in rng.permutation(np.unique(subjects)):
        wider = train | (subjects == one)
        if max(Counter(labels[wider]).values()) <= round(TRAIN_SHARE * len(pairs) / 2):
            train = wider
    return train


def sources_for(names: Sequence[str], data_dir: str | None) -> dict[str, Source]:
    """Open the topics that the files `names` are made from."""
    topics = [topic for topic in truth.TOPICS if truth.file_name(topic) in names]
    if truth.INTERVENTIONS in names:
        topics += [truth.TRAINED_ON, *(run.topic for run in questions.RUNS.values())]
    return {topic: open_topic(topic, data_dir) for topic in dict.fromkeys(topics)}


def record(names: Sequence[str], sources: dict[str, Source], out: Path) -> Iterator[Path]:
    """Write the files `names`, and any states that they need. Yields each one's path."""
    if not sources:
        return
    model = JobModel(truth.MODEL, revision=truth.REVISION, dtype=truth.DTYPE)
    for topic, source in sources.items():
        path = out / truth.file_name(topic)
        if path.name in names or not path.exists():
            save_activations(_extract(model, source), path, half=True)
            yield path
    if truth.INTERVENTIONS in names:
        stored = {topic: Activations.load(out / truth.file_name(topic)) for topic in sources}
        _intervene(model, sources, stored, out / truth.INTERVENTIONS)
        yield out / truth.INTERVENTIONS


def _extract(model: JobModel, source: Source) -> Activations:
    """Extract one topic's sample, and keep the recorded layers."""
    sample = topic_sample(source, truth.PAIRS, recorded.SEED)
    whole = extract_pairs(model, sample, max_tokens=recorded.MAX_TOKENS, layer="all")
    states = whole.states["decoder"][..., truth.LAYERS, :]
    return replace(whole, states={"decoder": states}, layers={"decoder": truth.LAYERS})


def _vectors(model: JobModel, stored: Activations) -> dict[str, Floats]:
    """Compute the probes' directions and the controls, each as long as mass-mean's class gap."""
    X, y = stored.select(layer=truth.READ_AT)[stored.train, 0], stored.labels[stored.train]
    found = {name: steering_vector(probe.fit(X, y), X, y) for name, probe in _PROBES.items()}
    vectors = {name: one.direction for name, one in found.items()}
    vectors["The word not"] = (X[:, 0] - X[:, 1]).mean(0, np.float64)
    usual = [f" {word}" for word in next(iter(questions.RUNS.values())).words]
    words = [ids[0] for ids in model.tokenize(usual, special=False)]
    false, true = model.network.get_output_embeddings().weight[words].detach().cpu().double()
    vectors["The word True"] = (true - false).numpy()
    random = np.random.RandomState(recorded.SEED).randn(questions.RANDOM_DIRECTIONS, X.shape[-1])
    vectors |= {f"Random {k + 1}": vector for k, vector in enumerate(random)}
    return {name: v * found["Mass-mean"].gap / np.linalg.norm(v) for name, v in vectors.items()}


def _pushes(run: questions.Run, directions: Sequence[str]) -> Iterator[tuple[str, float | None]]:
    """List a run's (direction, strength), as `Interventions` stores them."""
    yield "", 0
    for name in directions:
        if run.whole or not name.startswith("Random"):
            strengths = run.strengths if name in _PROBES else [questions.STRENGTH]
            for strength in strengths:
                yield name, -strength
                yield name, strength
        if run.whole:
            yield name, None


def _intervene(
    model: JobModel, sources: dict[str, Source], stored: dict[str, Activations], path: Path
) -> None:
    """Push the test statements of every run along every direction, and write the answers."""
    trained_on = stored[truth.TRAINED_ON]
    vectors = _vectors(model, trained_on)
    about = {name: trained_on.provenance[name] for name in _PROVENANCE} | {
        "trained_on": truth.TRAINED_ON,
        "read_at": truth.READ_AT,
        "layers": questions.PUSHED_LAYERS,
        "span": questions.SPAN,
        "strength": questions.STRENGTH,
        "examples": questions.EXAMPLES,
        "directions": list(vectors),
        "runs": {
            name: run._asdict() | {"pushes": list(_pushes(run, list(vectors)))}
            for name, run in questions.RUNS.items()
        },
    }
    made = Interventions(about, {"vectors": np.array(list(vectors.values()), np.float32)})
    for name, run in questions.RUNS.items():
        rows = stored[run.topic].rows[~stored[run.topic].train]
        pairs = [sources[run.topic].pair(row, recorded.SEED) for row in rows.tolist()]
        statements = list(map(statement_of, pairs))
        leads = _task_of(model, about, name).run(statements, made.pushes(name))
        made.tensors[f"{name}/leads"] = leads.astype(np.float32)
        made.tensors[f"{name}/rows"] = rows
        made.tensors[f"{name}/labels"] = _labels(pairs)
        made.tensors[f"{name}/hashes"] = _hashes(pairs)
    INTERVENTIONS.write(path, about, made.tensors)


def _task_of(model: JobModel, about: dict[str, Any], name: str) -> TrueFalseTask:
    run = about["runs"][name]
    question = Question(run["question"], tuple(run["words"]), about["examples"])
    return TrueFalseTask(model, question, about["layers"], about["span"])


def _labels(pairs: Sequence[Pair]) -> np.ndarray:
    return np.array([pair.label for pair in pairs], np.int8)


def _hashes(pairs: Sequence[Pair]) -> np.ndarray:
    return hashes_as_bytes(pair.hash for pair in pairs)


@dataclass(frozen=True)
class PushAudit:
    """How many rows were compared, how many pushes were repeated, and the largest difference."""

    hashed: int
    pushed: int
    difference: float
    tolerance: float

    def __str__(self) -> str:
        return (
            f"{self.hashed} rows match; on {self.pushed} pushes the largest difference is "
            f"{self.difference:.1e} in the answers' logits (limit {self.tolerance:.0e})"
        )

    @property
    def passed(self) -> bool:
        return self.difference <= self.tolerance


def audit(
    path: Path, *, data: str | None, options: ExtractionOptions, **chosen: Any
) -> Audit | PushAudit:
    """Audit one of the recording's files, against the data in --data-dir."""
    if path.name == truth.INTERVENTIONS:
        return _audit_pushes(Interventions.load(path), options, **chosen)
    data = data or str(topic_file(ACTIVATIONS.header(path)["data"], options.data_dir))
    return audit_states(path, data=data, options=options, **chosen)


def _audit_pushes(
    stored: Interventions,
    options: ExtractionOptions,
    rows: int,
    seed: int | None,
    model: str | None,
) -> PushAudit:
    """Compare every statement's hash with the data, and repeat `rows` random pushes.

    Each is repeated by one whole forward pass through `steer`, with no cache.
    """
    statements = {}
    for name, run in stored.about["runs"].items():
        source = open_topic(run["topic"], options.data_dir)
        indices = stored.tensors[f"{name}/rows"].tolist()
        pairs = [source.pair(k, stored.about["seed"]) for k in indices if k < len(source.rows)]
        fresh = {"hashes": _hashes(pairs), "labels": _labels(pairs)}
        if not all(np.array_equal(stored.tensors[f"{name}/{k}"], fresh[k]) for k in fresh):
            raise ProbebookError(f"The rows of {source.name} are not those that were pushed.")
        statements[name] = list(map(statement_of, pairs))
    loaded = model_from_provenance(stored.about, model, options)
    rng = np.random.default_rng(seed)
    worst = 0.0
    for name in itertools.islice(itertools.cycle(statements), rows):
        leads = stored.tensors[f"{name}/leads"]
        row, column = rng.integers(leads.shape)
        task = _task_of(loaded, stored.about, name)
        push = stored.pushes(name)[column]
        (again,) = task.by_whole_passes(statements[name][row], [push])
        worst = float(np.maximum(worst, abs(again - leads[row, column])))
    return PushAudit(sum(map(len, statements.values())), rows, worst, TOLERANCES[loaded.dtype])
