"""The source distribution, which PyPI takes only up to 100 MB."""

import tomllib
import zlib
from pathlib import Path

import yaml

from probebook_app.book.chapters import SOURCES


def test_the_source_distribution_fits_on_pypi():
    settings = tomllib.loads((SOURCES / "pyproject.toml").read_text("utf-8"))
    excluded = settings["tool"]["hatch"]["build"]["targets"]["sdist"]["exclude"]
    size = 0
    for folder in ("app", "book", "lib", "notebooks", "recordings", "tests"):
        if f"/{folder}" not in excluded:
            for path in (SOURCES / folder).rglob("*"):
                if path.is_file() and path.suffix != ".pyc":
                    size += len(zlib.compress(path.read_bytes(), level=1))
    assert size < 100_000_000


def test_the_conda_environment_has_our_pins():
    root = Path(__file__).parents[3]
    *from_conda, from_pip = yaml.safe_load((root / "environment.yml").read_text())["dependencies"]
    assert "-c constraints.txt" in from_pip["pip"]
    torch = from_conda[-1].replace("pytorch-cpu=", "torch==")
    assert torch in (root / "constraints.txt").read_text().splitlines()
