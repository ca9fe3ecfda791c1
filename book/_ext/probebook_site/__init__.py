"""The Sphinx extension that turns executed notebooks and pages of prose into the book's site.

_config.yml names it. It changes each page as Sphinx reads it, and never writes to the sources.

    executed      the notebooks of one run, and what they record about it
    pages         a chapter's page: folded code, figures, tables and claims
    summaries     the scorecard and the other parts that fill a page's `<!-- NAME -->` lines
    commands      one such part: the reference of the command line
    provenance    another: where the recordings came from
    own_landing   the landing page of a book about the user's own model or data
    attachments   the files that a reader can download
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
import yaml
from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx_external_toc.api import SiteMap
from sphinxcontrib.bibtex.plugin import register_plugin
from sphinxcontrib.bibtex.style.referencing import BracketStyle
from sphinxcontrib.bibtex.style.referencing.author_year import AuthorYearReferenceStyle

from probebook.errors import ProbebookError
from probebook_app.book.chapters import RESULT
from probebook_app.chapter import interactive, markup, numbers
from probebook_site import attachments, commands, own_landing, pages, summaries
from probebook_site.executed import Run

REPOSITORY_VARIABLE = "PROBEBOOK_REPOSITORY"
# A book about the user's own model or data does not list the pages on our own work.
_PAGES_ON_OUR_WORK = [
    "book/manual/recordings",
    "book/manual/reproducing",
    "book/manual/speed",
    "book/manual/contributing",
]
# In such a book, a page that is not about the user's run says so under its heading.
_PAGES_WITH_OUR_EXAMPLES = ("book/manual/", "book/glossary")
_NOT_THE_USERS_PAGE = (
    "This page comes with probebook. Any models, data and results that it names are those of the "
    "published book, and not of this run."
)
_NOT_THE_USERS_CHAPTER = "This chapter does not read this run's model or data."
# Sphinx warns of a page that no table of contents lists, unless it is marked as an orphan.
_UNLISTED_METADATA = {"orphan": True, "nosearch": True}
_LIST_OF_PAGES = "```{tableofcontents}\n```"
_COMMANDS_PAGE = "book/manual/commands"


def setup(app: Sphinx) -> None:
    """Register the extension. `probebook_app.book.render` and _config.yml give its settings."""
    app.add_config_value("probebook_published", True, "env")
    app.add_config_value("probebook_search_words", {}, "env")
    register_plugin("sphinxcontrib.bibtex.style.referencing", "round", RoundCitations, force=True)
    # After sphinx-external-toc, which reads _toc.yml at priority 900.
    app.connect("config-inited", _start, priority=950)
    app.connect("object-description-transform", _index_short_name)
    app.connect("html-page-context", _fill_in_chapter_number)


def _start(app: Sphinx, config: Config) -> None:
    """Read the executed notebooks, and fit the sidebar, the buttons and the pages to them."""
    run = Run.read(Path(app.srcdir, "notebooks"), published=config.probebook_published)
    site = Site(run)
    site.arrange_sidebar(config.external_site_map)
    config.html_theme_options.update(repository_buttons(published=run.published))
    app.connect("source-read", site.rewrite_page)
    app.connect("doctree-read", site.add_index_entries)
    app.connect("build-finished", site.write_files)


class Site:
    """The site of one run. Sphinx names a page by its path without a suffix, its docname."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.parts = summaries.all_parts(run)
        # These stay out of the sidebar. They keep their pages, for a reader who has the address.
        self.unlisted = [f"notebooks/{name}" for name in run.left_out]
        if run.is_users_own:
            self.unlisted += _PAGES_ON_OUR_WORK
        self.prose_pages: dict[str, str] = {}

    def arrange_sidebar(self, contents: SiteMap) -> None:
        """Remove the unlisted pages. In a user's own book, put the part with its result first."""
        for docname, page in contents.items():
            # A page that only lists others, as that of the appendices does, goes when they all do.
            listed = page.child_files()
            if listed and page is not contents.root and set(listed) <= set(self.unlisted):
                self.unlisted.append(docname)
        for page in contents.values():
            for part in page.subtrees:
                part.items = [item for item in part.items if item not in self.unlisted]
            page.subtrees = [part for part in page.subtrees if part.items]
        for docname in self.unlisted:
            contents.pop(docname, None)
        if self.run.is_users_own:
            contents.root.subtrees.sort(key=lambda part: f"notebooks/{RESULT}" not in part.items)

    def rewrite_page(self, app: Sphinx, docname: str, source: list[str]) -> None:
        """Replace the text that Sphinx has just read, which is the one item of `source`."""
        if docname.startswith("notebooks/"):
            source[0] = self._chapter(docname)
        else:
            source[0] = without_links_to(self.run.left_out, self._prose(docname, source[0]))
            self.prose_pages[docname] = source[0]

    def add_index_entries(self, app: Sphinx, doctree: nodes.document) -> None:
        """Put a page first in a search for its words in _config.yml, its tables or its flags."""
        docname = app.env.docname
        anchors = dict.fromkeys(app.config.probebook_search_words.get(docname, ()), "")
        if docname == _COMMANDS_PAGE:
            anchors |= commands.flags()
        if docname.startswith("notebooks/"):
            notebook = self.run.notebooks[docname.removeprefix("notebooks/")]
            for data in numbers.outputs_with_numbers(notebook):
                name = data[numbers.MIME]["name"]
                if number := pages.number_in_paper(name):
                    anchors[f"Table {number}"] = markup.anchor(name)
        entries = [("single", words, anchor, "main", None) for words, anchor in anchors.items()]
        doctree += addnodes.index(entries=entries)

    def write_files(self, app: Sphinx, failure: Exception | None) -> None:
        """Add the figures, the downloads and the sliders' script to the finished site."""
        if failure:
            return
        html = Path(app.outdir)
        attachments.write_results(self.run, html / "results")
        attachments.write_narrow_figures(self.run, html / pages.NARROW_FOLDER)
        interactive.copy_plotly_script(self.run.notebooks.values(), html / "_static")
        # A page's download button serves the file in _sources, which Sphinx copied unchanged.
        bibliography = Path(app.srcdir, "book", "references.bib")
        attachments.write_notebooks(self.run, bibliography, html / "_sources" / "notebooks")
        for docname, text in self.prose_pages.items():
            (html / "_sources" / f"{docname}.md").write_text(text, "utf-8")

    def _chapter(self, docname: str) -> str:
        name = docname.removeprefix("notebooks/")
        page = pages.chapter_page(self.run.notebooks[name], published=self.run.published, name=name)
        for cell in page.cells:
            if cell.cell_type == "markdown":
                cell.source = without_links_to(self.run.left_out, cell.source)
        if docname in self.unlisted:
            page.metadata.update(_UNLISTED_METADATA)
        elif self.run.is_users_own and name in self.run.build["on_no_states"]:
            page.cells.insert(1, nbformat.v4.new_markdown_cell(_note(_NOT_THE_USERS_CHAPTER)))
        return nbformat.writes(page)

    def _prose(self, docname: str, text: str) -> str:
        if docname == "index" and self.run.is_users_own:
            return own_landing.page(self.run)
        text = summaries.fill_in(text, self.parts, self.run)
        if self.run.is_users_own and docname.startswith(_PAGES_WITH_OUR_EXAMPLES):
            heading, _, body = text.partition("\n")
            text = f"{heading}\n\n{_note(_NOT_THE_USERS_PAGE)}\n\n{body}"
        if docname in self.unlisted:
            text = text.replace(_LIST_OF_PAGES, "")
            return f"---\n{yaml.safe_dump(_UNLISTED_METADATA)}---\n{text}"
        return text


def without_links_to(chapters: Iterable[str], text: str) -> str:
    """Turn every link to one of these chapters, in Markdown or in HTML, into its plain words."""
    names = "|".join(map(re.escape, chapters))
    if not names:
        return text
    page = rf"(?:[\w./]*/)?(?:{names})"
    words = r"(?:[^\[\]]|\[[^\[\]]*\])*"  # They may hold brackets of their own.
    text = re.sub(rf"\[({words})\]\({page}\.ipynb(?:#[\w-]+)?\)", r"\1", text)
    return re.sub(rf'(?s)<a href="{page}\.html(?:#[\w-]+)?">(.*?)</a>', r"\1", text)


def _note(words: str) -> str:
    return f'<p class="legend"><i>{words}</i></p>'


def repository_buttons(*, published: bool) -> dict[str, Any]:
    """Return the theme's options for links to the repository, if the environment names one.

    Binder opens the committed notebooks, so only the published book has its button.
    """
    address = os.environ.get(REPOSITORY_VARIABLE, "").removesuffix("/").removesuffix(".git")
    if not address:
        return {}
    match = re.fullmatch(r"https://(?P<host>[\w.:-]+)/[\w.-]+/[\w.-]+", address)
    if not match:
        raise ProbebookError(
            f"{REPOSITORY_VARIABLE} must be https://HOST/OWNER/NAME, not {address!r}."
        )
    options: dict[str, Any] = {
        "repository_url": address,
        "repository_branch": "main",
        "repository_provider": "gitlab" if "gitlab" in match["host"] else "github",
        "use_repository_button": True,
    }
    if published and match["host"] == "github.com":
        options["launch_buttons"] = {
            "binderhub_url": "https://mybinder.org",
            "notebook_interface": "jupyterlab",
        }
    return options


def hide_transformers(code: str) -> tuple[str, str]:
    """Return a block of code, and the same without its imports of transformers.

    sphinx-codeautolink looks up names in the second. To look up one from transformers, it would
    import every model in that package, which takes a third of the time of rendering.
    """
    return code, re.sub(r"(?m)^( *)(from|import) transformers\b.*", r"\1pass", code)


def _index_short_name(app: Sphinx, domain: str, kind: str, content: addnodes.desc_content) -> None:
    """Index the entry for `probebook.MD` as `pb.MD` too, which is what a reader searches for."""
    signature = content.parent.next_node(addnodes.desc_signature)
    if signature.get("module") == "probebook":
        entry = ("single", f"pb.{signature['fullname']}", signature["ids"][0], "main", None)
        content += addnodes.index(entries=[entry])


def _fill_in_chapter_number(
    app: Sphinx, docname: str, template: str, context: dict[str, Any], doctree: Any
) -> None:
    """Begin the numbers of a page's figures and tables as Sphinx begins those of its equations."""
    if "body" in context:
        chapter = "".join(
            f"{part}." for part in app.env.toc_secnumbers.get(docname, {}).get("", ())
        )
        context["body"] = context["body"].replace(pages.CHAPTER_NUMBER, chapter)


def _round_brackets() -> BracketStyle:
    return BracketStyle(left="(", right=")", sep="; ")


@dataclass
class RoundCitations(AuthorYearReferenceStyle):
    """Citations read "Fry et al. (2023)". The stock style has square brackets."""

    bracket_parenthetical: BracketStyle = field(default_factory=_round_brackets)
    bracket_textual: BracketStyle = field(default_factory=_round_brackets)
