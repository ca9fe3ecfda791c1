"""Serve the library's source with the book, and link each use of a library name to it."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer
from sphinx.application import Sphinx

from probebook.book.names import Place, Scope, locate, path_of, scope_of

# A dotted name as Pygments marks it. An attribute of an expression, or a keyword, is none.
_DOT = '<span class="o">.</span>'
_NAME = r'<span class="n[nd]?">[\w.@]+</span>'
_CHAIN = re.compile(
    rf'(?<!{_DOT}){_NAME}(?:{re.escape(_DOT)}{_NAME})*+(?!<span class="o">=</span>)'
)
_IN_PROSE = re.compile(
    r'<code class="docutils literal[^>]*><span class="pre">pb\.([\w.]+)[^<]*</span>.*?</code>'
)


class Listings:
    """One for each build, since it gathers the modules that the pages link to."""

    def __init__(self, app: Sphinx) -> None:
        self._app, self._wanted = app, set[str]()
        self._contents: dict[str, str] = {}
        app.connect("html-page-context", self._link_page)
        app.connect("html-page-context", self._share_contents, priority=0)
        app.connect("html-collect-pages", self._pages)
        app.connect("builder-inited", self._link_reference)

    def _link_reference(self, app: Sphinx) -> None:
        def resolve(_: str, about: dict[str, str]) -> str | None:
            place = locate(f"{about['module']}.{about['fullname']}".removeprefix("."))
            return place and self._address(app.env.docname, place)

        app.config.linkcode_resolve = resolve

    def _share_contents(self, _: Sphinx, page: str, __: str, context: Any, tree: Any) -> None:
        """Every listing has the same sidebar, which takes longer to make than the listing."""
        make = context["toctree"]

        def once(**options: Any) -> str:
            if (key := repr(options)) not in self._contents:
                self._contents[key] = make(**options)
            return self._contents[key]

        if page.startswith("source/"):
            context["toctree"] = once

    def _link_page(self, app: Sphinx, page: str, _: str, context: Any, tree: Any) -> None:
        if tree is None:
            return

        def in_prose(code: re.Match[str]) -> str:
            return self._linked(page, locate(f"probebook.{code[1]}"), code[0])

        if (source := Path(app.env.doc2path(page))).suffix == ".ipynb":
            cells = nbformat.read(source, as_version=4).cells
            scope = Scope("\n".join(cell.source for cell in cells if cell.cell_type == "code"))
        else:
            scope = Scope("import probebook as pb")
        context["body"] = _IN_PROSE.sub(in_prose, self._code(page, context["body"], scope))

    def _pages(self, _: Sphinx) -> Iterator[tuple[str, dict[str, str], str]]:
        """A listing links to further modules, until none is new."""
        done = set[str]()
        while waiting := sorted(self._wanted - done):
            for module in waiting:
                done.add(module)
                yield (
                    f"source/{module}",
                    {"title": module, "body": self._listing(module)},
                    "page.html",
                )

    def _listing(self, module: str) -> str:
        scope = scope_of(module)
        lines = self._code(f"source/{module}", _highlighted(module), scope).split("\n")
        for name, number in scope.lines.items():
            lines[number - 1] = f'<span class="defined" id="{name}"></span>{lines[number - 1]}'
        title, code = module.replace(".", ".<wbr>"), "\n".join(lines)
        return f'<h1>{title}</h1><div class="listing highlight"><pre>{code}</pre></div>'

    def _code(self, page: str, html: str, scope: Scope) -> str:
        def link(chain: re.Match[str]) -> str:
            spans = chain[0].split(_DOT)
            parts = [re.sub("<.*?>|@", "", span) for span in spans]
            # An import's module, and a decorator, are one span with dots inside.
            whole = ".".join(parts).split(".")
            places = [locate(parts[0])] if whole[0] == "probebook" and len(parts) == 1 else []
            places = places or scope.follow(whole)[-len(parts) :]
            return _DOT.join(self._linked(page, *one) for one in zip(places, spans, strict=True))

        return _CHAIN.sub(link, html)

    def _linked(self, page: str, place: Place | None, html: str) -> str:
        if place is None:
            return html
        return f'<a class="source" href="{self._address(page, place)}">{html}</a>'

    def _address(self, page: str, place: Place) -> str:
        self._wanted.add(place.module)
        address = self._app.builder.get_relative_uri(page, f"source/{place.module}")
        return address + f"#{place.name}" * bool(place.name)


@functools.cache
def _highlighted(module: str) -> str:
    return highlight(path_of(module).read_text("utf-8"), PythonLexer(), HtmlFormatter(nowrap=True))
