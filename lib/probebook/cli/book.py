"""The commands that make the book."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from probebook.errors import ProbebookError
from probebook.options import environment, given_options
from probebook.recorded import LARGER_FOLDER


def build(arguments: Namespace) -> None:
    """Execute the chapters and render them."""
    values = _read_parameters(arguments.parameters_file) if arguments.parameters_file else {}
    named = {name: getattr(arguments, name) for name in ("preset", "model", "data", "normalise")}
    values |= dict(arguments.parameters) | given_options(arguments)
    values |= {name: text for name, text in named.items() if text is not None}
    values |= {"methods": arguments.method} if arguments.method else {}
    values |= {"activations": arguments.activations} if arguments.activations else {}
    from probebook.book.build import build_book

    larger = {}
    if folder := arguments.recordings:
        if not any(folder.glob("*.safetensors")):
            raise ProbebookError(f"{folder} is not a folder that holds .safetensors files.")
        larger[LARGER_FOLDER] = str(folder.resolve())
    with environment(**larger):
        print(f"The book is at {build_book(arguments.out, values, arguments.helps())}")


def render(arguments: Namespace) -> None:
    """Render the published results without executing anything."""
    from probebook.book.render import render_published

    print(f"The book is at {render_published(arguments.out, arguments.helps())}")


def _read_parameters(path: Path) -> dict[str, Any]:
    """Every value stays text until its parameter's type is known, so the answer No is not False."""
    import yaml

    try:
        values = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ProbebookError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise ProbebookError(f"{path} must hold lines of the form `name: value`.")
    return values
