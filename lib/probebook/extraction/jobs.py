"""From the names of models and data sets to activations."""

from collections.abc import Iterator, Sequence

from probebook import recorded
from probebook.activations import Activations
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.sampling import draw
from probebook.errors import ProbebookError
from probebook.extraction.model import Model
from probebook.extraction.pairs import extract_pairs, fits
from probebook.options import ExtractionOptions


def extract_all(
    jobs: Sequence[tuple[str, str]],
    options: ExtractionOptions,
    *,
    layer: int | str = -1,
    part: str | None = None,
) -> Iterator[Activations]:
    """The activations of each (model, data) in turn. The models of one data set share its sample.

    Everything that can be checked without a forward pass is checked before the first one.
    """
    problems, sources, models = [], {}, {}
    for data in dict.fromkeys(data for _, data in jobs):
        try:
            sources[data] = options.open(data)
            sources[data].pair(0, options.sample_seed)
        except ProbebookError as error:
            problems.append(str(error))
    for name in dict.fromkeys(name for name, _ in jobs):
        try:
            model = models[name] = Model(
                name, revision=options.revision, device=options.device, dtype=options.dtype
            )
            for stack in [part] if part else model.parts:
                model.layers(stack, layer)
        except ProbebookError as error:
            problems.append(str(error))
    if problems:
        raise ProbebookError("\n".join(problems))
    samples = {
        data: draw(
            source,
            size=options.pairs or (recorded.PAIRS if data in BENCHMARKS else None),
            seed=options.sample_seed,
            fits=fits([models[name] for name, other in jobs if other == data], options.max_tokens),
        )
        for data, source in sources.items()
    }
    for index, (name, data) in enumerate(jobs):
        yield extract_pairs(
            models[name],
            samples[data],
            max_tokens=options.max_tokens,
            layer=layer,
            parts=[part] if part else (),
        )
        if all(name != later for later, _ in jobs[index + 1 :]):
            models[name].unload()
