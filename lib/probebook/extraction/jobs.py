"""From the names of models and data sets to activations."""

from collections.abc import Iterator, Mapping

from probebook import recorded
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.sampling import draw
from probebook.data.sanity import check_pairs
from probebook.data.source import BANANA, open_source
from probebook.errors import ProbebookError
from probebook.extraction.model import Model
from probebook.extraction.pairs import Fits, check_reading, extract_pairs
from probebook.options import ExtractionOptions
from probebook.store.activations import Activations


def default_size(data: str) -> int | None:
    """A benchmark is sampled as in the recordings. Of anything else, every row is taken."""
    return recorded.PAIRS if data.removesuffix(BANANA) in BENCHMARKS else None


def extract_all(
    jobs: Mapping[recorded.Subject, int | str],
    options: ExtractionOptions,
    *,
    part: str | None = None,
    needs_layer: int = -1,
    fewest: int = 1,
    zero_shot: bool = True,
) -> Iterator[Activations]:
    """Each job's activations in turn, at its layer. The models of one data set share its sample.

    Everything that can be checked without the weights is checked first: also that each model has
    `needs_layer`, and that each sample has `fewest` different pairs.
    """
    problems, sources, models = [], {}, {}
    for data in dict.fromkeys(data for _, data in jobs):
        try:
            source = sources[data] = open_source(data, options)
            if source.origin == "file":
                check_pairs(source, list(source.pairs(options.sample_seed)))
        except ProbebookError as error:
            problems.append(str(error))
    for name, layer in {name: layer for (name, _), layer in jobs.items()}.items():
        try:
            model = models[name] = Model(name, **options.for_model())
            for stack in [part] if part else model.parts:
                model.layers(stack, needs_layer if layer == "all" else layer)
        except ProbebookError as error:
            problems.append(str(error))
    if problems:
        raise ProbebookError("\n".join(problems))
    samples = {}
    for data, source in sources.items():
        size = options.pairs or default_size(data)
        readers = [models[name] for name, other in jobs if other == data]
        short, seed = Fits(readers, options.max_tokens), options.sample_seed
        samples[data] = draw(source, size=size, seed=seed, fits=short, advice=short.advice)
        for model in readers:
            check_reading(model, source, samples[data].pairs[0])
        if source.origin != "file":
            check_pairs(source, samples[data].pairs)
        if (count := len({pair.question for pair in samples[data].pairs})) < fewest:
            raise ProbebookError(
                f"{source.name} gives too few {source.noun}: {count} different ones, of {fewest} "
                "needed."
            )
    # One model is in memory at a time. Results that wait for their turn are mapped from disk.
    waiting, ready, parts = list(jobs), {}, [part] if part else []
    for name, model in models.items():
        own = [job for job in jobs if job[0] == name]
        for job in own:
            ready[job] = extract_pairs(
                model,
                samples[job[1]],
                max_tokens=options.max_tokens,
                layer=jobs[job],
                parts=parts,
                zero_shot=zero_shot,
            )
            if job == own[-1]:
                model.unload()
            while waiting and waiting[0] in ready:
                yield ready.pop(waiting.pop(0))
