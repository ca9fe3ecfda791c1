"""What the search page needs to rank pages and quote them: each page's prose, as plain text."""

import html
import json
import re
from pathlib import Path
from typing import Any

from docutils import nodes
from docutils.utils.math import MathError, latex2mathml
from sphinx.application import Sphinx

_TEXTS = "search-texts.js"


class Search:
    """Sphinx would fetch each page to quote it: with its TeX and its code, and not from a disk."""

    def __init__(self, app: Sphinx) -> None:
        self._texts: dict[str, str] = {}
        app.connect("doctree-read", self._name_page)
        app.connect("html-page-context", self._read_page)
        app.connect("build-finished", self._write)

    def _name_page(self, app: Sphinx, tree: nodes.document) -> None:
        """A page is also found by the name of its file."""
        words = re.findall("[a-z]+", app.env.docname.rpartition("/")[2])
        tree.insert(0, nodes.meta(name="keywords", content=", ".join(words)))

    def _read_page(self, app: Sphinx, page: str, _: str, context: Any, tree: Any) -> None:
        if page == "search":
            for script in (_TEXTS, "search.js"):
                app.add_js_file(script, loading_method="defer")
        elif tree is not None:
            title = app.env.titles[page].astext()
            self._texts[page] = " ".join(plain(tree).split()).removeprefix(title).strip()

    def _write(self, app: Sphinx, failure: Exception | None) -> None:
        if not failure:
            script = f"const PAGE_TEXTS = {json.dumps(self._texts)};\n"
            Path(app.outdir, "_static", _TEXTS).write_text(script, "utf-8")


def plain(node: nodes.Node) -> str:
    """Without code, tables of results and displayed formulas. Formulas in a line become symbols."""
    if isinstance(node, nodes.Text):
        return node.astext()
    if isinstance(node, nodes.literal_block | nodes.math_block | nodes.comment):
        return " "
    if isinstance(node, nodes.math):
        try:
            return "".join(_untagged(latex2mathml.tex2mathml(node.astext())).split())
        except (MathError, SyntaxError):
            return "…"
    if isinstance(node, nodes.raw):
        shown = re.findall(
            r'<p class="(?:said|legend).*?</p>|<div class="claim"><b>.*?</b>', node.astext()
        )
        return (
            _untagged(" ".join(re.sub('<a class="numbers".*?</a>', "", one) for one in shown)) + " "
        )
    words = "".join(map(plain, node.children))
    return words if isinstance(node, nodes.Inline) else f"{words} "


def _untagged(markup: str) -> str:
    return html.unescape(re.sub("<[^>]*>", "", markup))
