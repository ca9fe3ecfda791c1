"""How to get from a data set to activations: the options that commands and chapters share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from probebook.data.source import Source, open_source
from probebook.errors import ProbebookError


def _option(default: Any, text: str, **argparse: Any) -> Any:
    return field(default=default, metadata={"help": text, **argparse})


@dataclass(frozen=True)
class DataOptions:
    """Each field is a flag of the command line, described by its metadata."""

    data_dir: str | None = _option(
        None, "read the benchmarks from NAME.jsonl or NAME.parquet here", metavar="FOLDER"
    )
    template: tuple[str, ...] = _option(
        (), r"a prompt with {column} placeholders and \n for a line break; may be repeated",
        action="append", type=lambda text: text.replace(r"\n", "\n"), metavar="TEXT",
    )  # fmt: skip
    answers: tuple[str, ...] = _option(
        (), "what follows the prompt: the right answer for label 0, for label 1, …",
        nargs="+", metavar="ANSWER",
    )  # fmt: skip
    split: str = _option("train", "the split of a hub dataset that is not a benchmark")
    sample_seed: int = _option(
        0, "seeds the sample, the split and the order of answers", type=int, metavar="N"
    )

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.default == ():
                valid = isinstance(value, list | tuple) and all(isinstance(v, str) for v in value)
                wanted = "a list of texts"
            elif option.metadata.get("type") is int:
                valid = type(value) is int and (option.default != 0) <= value < 2**32
                wanted = f"a whole number, at least {int(option.default != 0)}"
            else:
                valid, wanted = isinstance(value, str), "text"
            if not valid and value is not option.default:
                raise ProbebookError(f"{flag(option.name)} must be {wanted}, not {value!r}.")

    def open(self, data: str) -> Source:
        return open_source(
            data,
            data_dir=Path(self.data_dir) if self.data_dir else None,
            templates=self.template,
            answers=self.answers,
            split=self.split,
        )


@dataclass(frozen=True)
class ExtractionOptions(DataOptions):
    pairs: int | None = _option(
        None, "draw a balanced sample of this size (default: 1000 of a benchmark, else every row)",
        type=int, metavar="N",
    )  # fmt: skip
    max_tokens: int = _option(512, "leave out rows longer than this", type=int, metavar="N")
    revision: str | None = _option(None, "the model's branch, tag or commit")
    dtype: str = _option("float32", "float32, bfloat16 or float16")
    device: str | None = _option(None, "such as cpu or cuda:1 (default: CUDA, MPS, CPU)")

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "ExtractionOptions":
        known = [option.name for option in fields(cls)]
        if unknown := [name for name in values if name not in known]:
            raise ProbebookError(f"{unknown[0]!r} is not an extraction option; those are {known}.")
        return cls(**values)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
