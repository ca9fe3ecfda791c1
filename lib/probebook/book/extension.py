"""The book's Sphinx extension, which _config.yml names."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from sphinx.application import Sphinx
from sphinxcontrib.bibtex.plugin import register_plugin
from sphinxcontrib.bibtex.style.referencing import BracketStyle
from sphinxcontrib.bibtex.style.referencing.author_year import AuthorYearReferenceStyle

from probebook.book.listings import Listings
from probebook.book.search import Search
from probebook.errors import ProbebookError

REPOSITORY = "PROBEBOOK_REPOSITORY"


def _round() -> BracketStyle:
    return BracketStyle(left="(", right=")", sep="; ")


@dataclass
class _Citations(AuthorYearReferenceStyle):
    bracket_parenthetical: BracketStyle = field(default_factory=_round)
    bracket_textual: BracketStyle = field(default_factory=_round)


def setup(app: Sphinx) -> None:
    register_plugin("sphinxcontrib.bibtex.style.referencing", "round", _Citations, force=True)
    app.setup_extension("sphinx.ext.linkcode")
    Listings(app)
    Search(app)


def buttons(*, published: bool) -> dict[str, Any]:
    """The theme's options for a repository's buttons, if the environment gives its address.

    Binder opens the committed notebooks, so only the published book has its button.
    """
    if not (address := os.environ.get(REPOSITORY, "").removesuffix("/").removesuffix(".git")):
        return {}
    if not (parts := re.fullmatch(r"https://([\w.:-]+)/[\w.-]+/[\w.-]+", address)):
        raise ProbebookError(f"{REPOSITORY} must be https://HOST/OWNER/NAME, not {address!r}.")
    options: dict[str, Any] = {
        "repository_url": address,
        "repository_branch": "main",
        "repository_provider": "gitlab" if "gitlab" in parts[1] else "github",
        "use_repository_button": True,
    }
    if published and parts[1] == "github.com":
        binder = {"binderhub_url": "https://mybinder.org", "notebook_interface": "jupyterlab"}
        options["launch_buttons"] = binder
    return options
