"""The commands' flags. A command's docstring is its help text."""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path

from probebook.cli import book, comparing, data, probes, steer
from probebook.options import DataOptions, ExtractionOptions, environment, flag

_DATA = "a benchmark's name, 'reviews', a hub dataset or a file"
# The options that a stored file does not settle.
_WHERE = (
    "data_dir", "label_column", "label_map", "encoding", "sheet", "subset", "split", "device",
    "max_memory", "trust_remote_code", "statement_column", "negations",
)  # fmt: skip
_MODEL = "a hub name or a local folder"


def parsers() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """The whole command line's, and each command's."""
    top = argparse.ArgumentParser(
        prog="probebook", description="Build the book, or run one of its stages."
    )
    subparsers = top.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(
            run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False
        )
        sub.set_defaults(run=run)
        return sub

    build = command(book.build)
    build.add_argument("--preset", choices=("full", "quick", "paper"), help="default: full")
    build.add_argument(
        "-f", "--parameters-file", type=Path, metavar="FILE", help="YAML, as for papermill"
    )
    build.add_argument("--model", metavar="M", help=_MODEL)
    build.add_argument("--data", metavar="D", help=_DATA)
    build.add_argument(
        "--activations", nargs="+", action="extend", metavar="FILE",
        help="in place of a model and data: files from `probebook extract`, or .npz files",
    )  # fmt: skip
    build.add_argument(
        "-p", dest="parameters", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"),
        help="set a parameter in every chapter that has it",
    )  # fmt: skip
    build.add_argument(
        "--recordings", type=Path, metavar="FOLDER",
        help="a clone's recordings/, which the package lacks (default: this clone's)",
    )  # fmt: skip
    for sub in (build, command(book.render)):
        sub.add_argument("--out", type=Path, default=Path("_build"), metavar="DIR")
        sub.set_defaults(helps=helps)
    _add_options(build, ExtractionOptions)

    pairs = command(data.pairs)
    pairs.add_argument("--data", required=True, metavar="D", help=_DATA)
    _add_options(pairs, DataOptions)

    extract = command(data.extract)
    extract.add_argument("--model", required=True, metavar="M", help=_MODEL)
    extract.add_argument("--data", required=True, metavar="D", help=_DATA)
    extract.add_argument("--out", required=True, type=Path, metavar="FILE")
    extract.add_argument(
        "--layer", type=_layer, default=-1, help="0 is the embeddings; or 'all' (default: the last)"
    )
    extract.add_argument("--part", choices=("encoder", "decoder"), help="default: both")
    extract.add_argument(
        "--no-zero-shot", dest="zero_shot", action="store_false",
        help="leave out the model's own answers, so that it runs only as far as --layer",
    )  # fmt: skip
    _add_options(extract, ExtractionOptions)

    compare = command(comparing.compare)
    fit = command(probes.fit)
    stored = "from `probebook extract`, or an .npz of X and y"
    compare.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help=f"{stored}; several add transfer"
    )
    compare.add_argument("--layer", type=int, default=-1, help="default: the last in the file")
    fit.add_argument("file", type=Path, help=stored)
    fit.add_argument(
        "--layer", type=_layer, default=-1,
        help="or 'all', to choose one on the training rows (default: the last in the file)",
    )  # fmt: skip
    for sub in (compare, fit):
        sub.add_argument("--part", choices=("encoder", "decoder"), help="default: the decoder")
        sub.add_argument("--seed", type=int, default=0, help="seeds the probes")
        sub.add_argument("--device", help="where to train, such as cpu (default: CUDA, else CPU)")
    compare.add_argument("--json", action="store_true", help="print a list of objects")
    compare.add_argument(
        "--baselines", action="store_true",
        help="add mass-mean, LDA and logistic regression, as single statements or several files do",
    )  # fmt: skip
    compare.add_argument("--epochs", type=int, default=1000)
    for sub in (build, compare):
        sub.add_argument(
            "--method", action="append", default=[], metavar="FILE.py:NAME",
            help="add your own estimator or loss, under that name; may be repeated",
        )  # fmt: skip
    fit.add_argument(
        "--method",
        help="md, ccs, ma, smr, pca, vinc, supervised, mass-mean, lda, logistic, gpp or "
        "FILE.py:NAME (default: md for pairs, logistic for single statements)",
    )
    for sub in (build, compare, fit):
        sub.add_argument(
            "--normalise", choices=("side", "answer"), default=None if sub is build else "side",
            help="answer centres each half by its answer word first (default: side)",
        )  # fmt: skip
    fit.add_argument("--lam", type=float, help="λ; for md that of equation 6 (default: automatic)")
    fit.add_argument("--out", required=True, type=Path, metavar="PROBE")

    score, export = command(probes.score), command(probes.export)
    for sub in (score, export):
        sub.add_argument("probe", type=Path, help="from `probebook fit`")
    score.add_argument("--data", required=True, metavar="D", help=_DATA)
    score.add_argument("--model", metavar="M", help="where the model is, if it is a local folder")
    _add_options(score, ExtractionOptions, only=[*_WHERE, "max_tokens"])
    export.add_argument("--out", required=True, type=Path, metavar="FILE")

    push = command(steer.steer)
    push.add_argument("probe", type=Path, help="from `probebook fit`")
    push.add_argument("--data", required=True, metavar="D", help=_DATA)
    push.add_argument("--model", metavar="M", help="where the model is, if it is a local folder")
    steer.add_arguments(push)
    _add_options(push, ExtractionOptions, only=[*_WHERE, "max_tokens"])

    record = command(data.record)
    record.add_argument("--out", required=True, type=Path, metavar="FOLDER")
    record.add_argument("names", nargs="*", metavar="NAME", help="only the files that contain NAME")
    record.add_argument("--larger", action="store_true", help="those that are not in the wheel")
    record.add_argument("--shapes", type=Path, metavar="FILE", help="the real 3dshapes.h5")

    audit = command(data.audit)
    audit.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help="default: the recordings"
    )
    audit.add_argument("--rows", type=int, default=8, metavar="N", help="rows to extract again")
    audit.add_argument("--seed", type=int, help="chooses the rows (default: anew each time)")
    audit.add_argument("--model", metavar="M", help="where the model is, if it is a local folder")
    audit.add_argument("--data", metavar="D", help="where the data is, if it is a file")
    _add_options(record, DataOptions, only=["data_dir"])
    _add_options(audit, ExtractionOptions, only=_WHERE)
    for sub in (build, extract, compare, record):
        sub.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    return top, subparsers.choices


def helps() -> dict[str, str]:
    """Each command's help, as the manual shows it."""
    with environment(COLUMNS="84", NO_COLOR="1"):
        return {name: command.format_help() for name, command in parsers()[1].items()}


def _add_options(
    command: argparse.ArgumentParser, options: type[DataOptions], only: Sequence[str] = ()
) -> None:
    # Before Python 3.14, argparse takes the -1=No of --label-map for a flag.
    command._negative_number_matcher = re.compile(r"-\.?\d")
    for option in fields(options):
        if not only or option.name in only:
            default = (
                ""
                if option.default in (None, ()) or option.default is False
                else f" (default: {option.default})"
            )
            settings = {**option.metadata, "help": option.metadata["help"] + default}
            command.add_argument(flag(option.name), **settings)


def _layer(text: str) -> int | str:
    if text != "all" and not text.removeprefix("-").isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number or 'all', not {text!r}")
    return text if text == "all" else int(text)
