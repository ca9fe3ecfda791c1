"""The flags of every command: one function for each, then the flags that several share."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from probebook_app.cli import build_commands, probe_commands, saved_probe_commands
from probebook_app.options import DataOptions, ExtractionOptions, flag

_DATA_HELP = "a benchmark's name, 'reviews', a hub dataset or a file"
_MODEL_HELP = "a hub name or a local folder"
_LOCAL_MODEL_HELP = "where the model is, if it is a local folder"
_PART_HELP = "which half of an encoder-decoder to read (default: the decoder)"
_PROBE_HELP = "a saved probe, from `probebook fit`"
_ACTIVATIONS_HELP = "activations from `probebook extract`, or an .npz of X and y"

# The options that a saved probe or an activation file does not settle, so the user may give them.
_UNSTORED_OPTIONS = (
    "data_dir",
    "label_column",
    "label_map",
    "encoding",
    "sheet",
    "subset",
    "split",
    "device",
    "max_memory",
    "trust_remote_code",
    "statement_column",
    "negations",
)


def parsers() -> tuple[ArgumentParser, Mapping[str, ArgumentParser]]:
    """Return the parser of the whole command line, and each command's parser by name."""
    parser = ArgumentParser(
        prog="probebook", description="Build the book, or run one of its stages."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for run, add_flags in (
        (build_commands.build, _build_flags),
        (build_commands.render, _render_flags),
        (build_commands.pairs, _pairs_flags),
        (build_commands.extract, _extract_flags),
        (probe_commands.compare, _compare_flags),
        (probe_commands.fit, _fit_flags),
        (saved_probe_commands.score, _score_flags),
        (saved_probe_commands.export, _export_flags),
        (saved_probe_commands.steer, _steer_flags),
        (build_commands.record, _record_flags),
        (build_commands.audit, _audit_flags),
    ):
        command = subparsers.add_parser(
            run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False
        )
        command.set_defaults(run=run)
        add_flags(command)
    return parser, subparsers.choices


def _build_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--preset",
        choices=("full", "quick", "paper"),
        help="the book's own run, a small and quick one, or the paper's models (default: full)",
    )
    add(
        "-f",
        "--parameters-file",
        type=Path,
        metavar="FILE",
        help="parameters in YAML, as for papermill",
    )
    add("--model", metavar="M", help=_MODEL_HELP)
    add("--data", metavar="D", help=_DATA_HELP)
    add(
        "--activations",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="in place of a model and data: files from `probebook extract`, or .npz files",
    )
    add(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter in every chapter that has it",
    )
    add(
        "--recordings",
        type=Path,
        metavar="FOLDER",
        help="a clone's recordings/, which the package lacks (default: this clone's)",
    )
    _render_flags(command)
    _add_options(command, ExtractionOptions)
    _add_own_methods(command)
    _add_normalise(command, default=None)
    _add_scheduler(command)


def _render_flags(command: ArgumentParser) -> None:
    command.add_argument(
        "--out",
        type=Path,
        default=Path("_build"),
        metavar="DIR",
        help="the folder for the book, whose first page is html/index.html (default: _build)",
    )


def _pairs_flags(command: ArgumentParser) -> None:
    command.add_argument("--data", required=True, metavar="D", help=_DATA_HELP)
    _add_options(command, DataOptions)


def _extract_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--model", required=True, metavar="M", help=_MODEL_HELP)
    add("--data", required=True, metavar="D", help=_DATA_HELP)
    add("--out", required=True, type=Path, metavar="FILE", help="the activation file to write")
    add(
        "--layer",
        type=_layer_or_all,
        default=-1,
        help="the layer to keep, where 0 is the embeddings; or 'all' (default: the last)",
    )
    add(
        "--part",
        choices=("encoder", "decoder"),
        help="which half of an encoder-decoder to keep (default: both)",
    )
    add(
        "--no-zero-shot",
        dest="zero_shot",
        action="store_false",
        help="leave out the model's own answers, so that it runs only as far as --layer",
    )
    _add_options(command, ExtractionOptions)
    _add_scheduler(command)


def _compare_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help=f"{_ACTIVATIONS_HELP}; several add transfer",
    )
    add("--layer", type=_layer_or_all, default=-1, help="one layer (default: the last in the file)")
    _add_training_flags(command)
    add("--json", action="store_true", help="print the table as JSON, a list of objects")
    add(
        "--baselines",
        action="store_true",
        help="add mass-mean, LDA and logistic regression, as single statements or several files do",
    )
    add("--epochs", type=int, default=1000, help="steps of gradient descent (default: 1000)")
    _add_own_methods(command)
    _add_normalise(command, default="auto")
    _add_scheduler(command)


def _fit_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help=f"{_ACTIVATIONS_HELP}; several are each centred on their own mean",
    )
    add(
        "--layer",
        type=_layer_or_all,
        default=-1,
        help="the layer to read; or 'all', to choose one on the training rows "
        "(default: the last in the file)",
    )
    _add_training_flags(command)
    add(
        "--method",
        help="md, ccs, ma, smr, pca, vinc, supervised, mass-mean, lda, logistic, gpp or "
        "FILE.py:NAME (default: md for pairs, logistic for single statements)",
    )
    _add_normalise(command, default="auto")
    add("--lam", type=float, help="lambda; for md that of equation 6 (default: automatic)")
    add("--out", required=True, type=Path, metavar="PROBE", help="the probe file to write")


def _score_flags(command: ArgumentParser) -> None:
    _add_probe_and_data(command)
    command.add_argument(
        "--centre",
        choices=("nearest", "own"),
        default="nearest",
        help="for a probe of several files: centre each row on the nearest file's mean, or all "
        "the rows on their own (default: nearest)",
    )
    _add_options(command, ExtractionOptions, only=[*_UNSTORED_OPTIONS, "max_tokens"])
    _add_what_a_probe_may_lack(command)


def _export_flags(command: ArgumentParser) -> None:
    command.add_argument("probe", type=Path, help=_PROBE_HELP)
    command.add_argument(
        "--out", required=True, type=Path, metavar="FILE", help="the .npz file to write"
    )


def _steer_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    _add_probe_and_data(command)
    layers = saved_probe_commands.STEERED_LAYERS
    add(
        "--layers",
        type=int,
        nargs="+",
        metavar="N",
        help=f"where to push (default: the {layers} layers that end at the probe's)",
    )
    add(
        "--strengths",
        type=float,
        nargs="+",
        default=[0.25, 0.5, 1.0],
        metavar="GAPS",
        help="how far to push at each layer, in class gaps (default: 0.25 0.5 1)",
    )
    add(
        "--tokens",
        type=int,
        default=2,
        metavar="N",
        help="push at this many of a statement's last tokens (default: 2)",
    )
    add(
        "--question",
        default="Verdict:",
        metavar="TEXT",
        help="what follows each statement (default: 'Verdict:')",
    )
    add(
        "--words",
        nargs=2,
        default=["False", "True"],
        metavar=("FALSE", "TRUE"),
        help="its answer for a false statement, and for a true one (default: False True)",
    )
    add("--rows", type=int, default=40, metavar="N", help="the most rows to try (default: 40)")
    add("--seed", type=int, default=0, help="seeds the rows and the controls")
    add("--json", action="store_true", help="print the table as JSON, a list of objects")
    _add_options(command, ExtractionOptions, only=[*_UNSTORED_OPTIONS, "max_tokens"])
    _add_what_a_probe_may_lack(command)


def _record_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--out", required=True, type=Path, metavar="FOLDER", help="where to write the files")
    add("names", nargs="*", metavar="NAME", help="only the files that contain NAME")
    add("--larger", action="store_true", help="record the larger files, which are not in the wheel")
    add("--shapes", type=Path, metavar="FILE", help="the real 3dshapes.h5, in place of our scenes")
    _add_options(command, DataOptions, only=["data_dir"])
    _add_scheduler(command)


def _audit_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="the activation files to check (default: the recordings)",
    )
    add("--rows", type=int, default=8, metavar="N", help="rows to extract again (default: 8)")
    add("--seed", type=int, help="chooses the rows (default: anew each time)")
    add("--model", metavar="M", help=_LOCAL_MODEL_HELP)
    add("--data", metavar="D", help="where the data is, if it is a file")
    _add_options(command, ExtractionOptions, only=_UNSTORED_OPTIONS)


# Flags that several commands share.


def _add_training_flags(command: ArgumentParser) -> None:
    command.add_argument("--part", choices=("encoder", "decoder"), help=_PART_HELP)
    command.add_argument("--seed", type=int, default=0, help="seeds the probes")
    command.add_argument("--device", help="where to train, such as cpu (default: CUDA, else CPU)")


def _add_probe_and_data(command: ArgumentParser) -> None:
    command.add_argument("probe", type=Path, help=_PROBE_HELP)
    command.add_argument("--data", required=True, metavar="D", help=_DATA_HELP)
    command.add_argument(
        "--model", metavar="M", help=f"{_LOCAL_MODEL_HELP}; or which, if the probe does not say"
    )


def _add_what_a_probe_may_lack(command: ArgumentParser) -> None:
    group = command.add_argument_group("if the probe does not say, as one fitted on an .npz")
    group.add_argument(
        "--layer", type=int, metavar="N", help="the layer to read, if the probe does not say"
    )
    group.add_argument("--part", choices=("encoder", "decoder"), help=_PART_HELP)
    recipe = ("template", "answers", "right", "wrong", "read_at")
    _add_options(group, ExtractionOptions, only=[*recipe, *saved_probe_commands.READING_OPTIONS])


def _add_own_methods(command: ArgumentParser) -> None:
    command.add_argument(
        "--method",
        action="append",
        default=[],
        metavar="FILE.py:NAME",
        help="add your own estimator or loss, under that name; may be repeated",
    )


def _add_normalise(command: ArgumentParser, default: str | None) -> None:
    command.add_argument(
        "--normalise",
        choices=("auto", "side", "answer"),
        default=default,
        help="side centres each side of the pairs, as the paper does; answer first centres each "
        "half by its answer word (default: auto, which is answer where the words vary)",
    )


def _add_scheduler(command: ArgumentParser) -> None:
    command.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def _add_options(command: Any, options: type[DataOptions], only: Sequence[str] = ()) -> None:
    """Add to a parser, or a group of it, a flag for each field of `options`, or of `only`."""
    # Before Python 3.14, argparse takes the -1=No of --label-map for a flag.
    command._negative_number_matcher = re.compile(r"-\.?\d")
    for option in fields(options):
        if only and option.name not in only:
            continue
        settings = dict(option.metadata)
        if option.default not in (None, ()) and option.default is not False:
            settings["help"] += f" (default: {option.default})"
        command.add_argument(flag(option.name), **settings)


def _layer_or_all(text: str) -> int | str:
    if text == "all":
        return text
    if not text.removeprefix("-").isdecimal():
        raise ArgumentTypeError(f"expected a whole number or 'all', not {text!r}")
    return int(text)
