"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from probebook import commands
from probebook.errors import ProbebookError
from probebook.options import DataOptions, ExtractionOptions, flag

_DATA = "a benchmark's name, 'reviews', a hub dataset or a file"
_MODEL = "a hub name or a local folder"


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = parser().parse_args(arguments)
    try:
        parsed.run(parsed)
    except BrokenPipeError:  # As in `probebook pairs | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ProbebookError, OSError) as error:
        print(f"probebook: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("probebook: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    return 0


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="probebook", description="Build the book, or run one of its stages."
    )
    subparsers = top.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str) -> argparse.ArgumentParser:
        run = getattr(commands, name)
        sub = subparsers.add_parser(
            name, help=run.__doc__, description=run.__doc__, allow_abbrev=False
        )
        sub.set_defaults(run=run)
        return sub

    build = command("build")
    build.add_argument("--preset", choices=("full", "quick", "paper"), default="full")
    build.add_argument("--model", metavar="M", help=_MODEL)
    build.add_argument("--data", metavar="D", help=_DATA)
    build.add_argument(
        "-p", dest="parameters", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"),
        help="set a parameter in every chapter that has it",
    )  # fmt: skip
    for sub in (build, command("render")):
        sub.add_argument("--out", type=Path, default=Path("_build"), metavar="DIR")
    _add_options(build, ExtractionOptions)

    pairs = command("pairs")
    pairs.add_argument("--data", required=True, metavar="D", help=_DATA)
    _add_options(pairs, DataOptions)

    extract = command("extract")
    extract.add_argument("--model", required=True, metavar="M", help=_MODEL)
    extract.add_argument("--data", required=True, metavar="D", help=_DATA)
    extract.add_argument("--out", required=True, type=Path, metavar="FILE")
    extract.add_argument(
        "--layer", type=_layer, default=-1, help="0 is the embeddings; or 'all' (default: the last)"
    )
    extract.add_argument("--part", choices=("encoder", "decoder"), help="default: both")
    _add_options(extract, ExtractionOptions)

    compare = command("compare")
    compare.add_argument("file", type=Path, help="from `probebook extract`, or an .npz of X and y")
    compare.add_argument("--json", action="store_true", help="print a list of objects")
    compare.add_argument("--layer", type=int, default=-1, help="default: the last in the file")
    compare.add_argument("--part", choices=("encoder", "decoder"), help="default: the decoder")
    compare.add_argument("--seed", type=int, default=0, help="seeds the probes")
    compare.add_argument("--epochs", type=int, default=1000)

    record = command("record")
    record.add_argument("--out", required=True, type=Path, metavar="FOLDER")
    record.add_argument("names", nargs="*", metavar="NAME", help="only the files that contain NAME")

    record.add_argument("--shapes", type=Path, metavar="FILE", help="the real 3dshapes.h5")

    audit = command("audit")
    audit.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help="default: the recordings"
    )
    audit.add_argument("--rows", type=int, default=8, metavar="N", help="rows to extract again")
    audit.add_argument("--seed", type=int, help="chooses the rows (default: anew each time)")
    audit.add_argument("--model", metavar="M", help="where the model is, if it is a local folder")
    audit.add_argument("--data", metavar="D", help="where the data is, if it is a file")
    _add_options(record, DataOptions, only=["data_dir"])
    _add_options(audit, DataOptions, only=["data_dir", "split"])
    return top


def _add_options(
    command: argparse.ArgumentParser, options: type[DataOptions], only: Sequence[str] = ()
) -> None:
    for option in fields(options):
        if not only or option.name in only:
            default = "" if option.default in (None, ()) else f" (default: {option.default})"
            settings = {**option.metadata, "help": option.metadata["help"] + default}
            command.add_argument(flag(option.name), **settings)


def _layer(text: str) -> int | str:
    if text != "all" and not text.removeprefix("-").isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number or 'all', not {text!r}")
    return text if text == "all" else int(text)
