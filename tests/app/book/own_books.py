"""Activation files such as a user has, and the text of the book that is built from them."""

import dataclasses
import html
import re
from pathlib import Path

import nbformat
import numpy as np

from probebook import recorded
from probebook.store.activations import Activations
from probebook_app.extracting.writing import save_activations
from probebook_app.loading import find_recording

OUR_NAMES = re.compile(
    r"flan-t5|T5-base|GPT-Neo|DeBERTa|SmolLM|IMDB|BoolQ|AG News|Amazon|\bRTE\b|"
    r"\bour (recordings|models)",
    re.IGNORECASE,
)
# The paper used some of the same data sets. These pages list what it and others did.
LISTS_OF_NAMES = ("book/references", "genindex", "notebooks/differences")
CONCLUSIONS = re.compile(
    r"Probes beat chance|can be read from|Only the \S+ probe|Keep a probe|Read layer|"
    r"judged on this run|gets these test rows wrong|With this many labels"
)


def states(signals, *, rows=200, d=6, single=False, labelled=True, seed=0, **provenance):
    """A file of the model acme/mine. Its layer k holds the labels with the strength signals[k]."""
    stored = Activations.load(find_recording(recorded.GPT_NEO, "rte").path)
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % 2)
    X = rng.normal(size=(rows, 1, 2, len(signals), d))
    truth = np.stack([1 - 2 * y, 2 * y - 1], 1)
    X[..., 0] += truth[:, None, :, None] * np.array(signals)
    X[..., 1] += truth[:, None, :, None] * np.array(signals)
    return dataclasses.replace(
        stored,
        states={"decoder": (X[:, :, 1:] if single else X).astype(np.float32)},
        layers={"decoder": list(range(len(signals)))},
        labels=(y if labelled else 0 * y - 1).astype(np.int8),
        train=np.arange(rows) < 0.6 * rows,
        rows=np.arange(rows),
        hashes=[rng.bytes(len(stored.hashes[0]) // 2).hex() for _ in range(rows)],
        answer_order=np.tile(np.array([0, 1], np.int16), (rows, 1)),
        zero_shot=None,
        content_keys=None,
        provenance=stored.provenance
        | {"model": "acme/mine", "data": f"rows-{seed}.csv", "origin": "a file"}
        | provenance,
    )


def saved(folder, *files):
    """Save activations, and return their paths."""
    paths = [folder / f"file-{k}.safetensors" for k in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        save_activations(file, path)
    return tuple(map(str, paths))


def words(markup):
    """The text that a reader sees, without the code."""
    without_code = re.sub(r"(?s)<(pre|script|style)\b.*?</\1>", " ", markup)
    inline = re.sub(r"</?(?:b|i|a|em|strong|code|span|sub)\b[^>]*>", "", without_code)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", inline)).split())


def _names_ours(sentence):
    is_of_the_paper = re.search(r"Their Figure|[Tt]he paper['’]s", sentence)
    return OUR_NAMES.search(sentence) and not is_of_the_paper


class Book:
    """A built book. `text` has the words of each page, such as "notebooks/result"."""

    def __init__(self, out: Path):
        self.html = {
            path.relative_to(out / "html").as_posix().removesuffix(".html"): path.read_text()
            for folder in ("*.html", "notebooks/*.html", "book/**/*.html")
            for path in (out / "html").glob(folder)
        }
        articles = {
            name: re.search(r"(?s)<article.*</article>", page) for name, page in self.html.items()
        }
        self.text = {name: words(found[0]) for name, found in articles.items() if found}
        self.landing = self.text["index"]
        reasons = {
            path.stem: nbformat.read(path, 4).metadata["probebook"]["left_out"]
            for path in out.glob("notebooks/*.ipynb")
        }
        self.chapters = {name for name, reason in reasons.items() if not reason}
        self.left_out = set(reasons) - self.chapters

    def links_to_left_out(self):
        """Each (page, chapter) where a page links to a chapter that is left out."""
        return {
            (name, target)
            for name, page in self.html.items()
            for target in re.findall(
                r'<a [^>]*href="(?:[./]*notebooks/|(?=\w+\.))(\w+)\.html', page
            )
            if target in self.left_out
            and name != f"notebooks/{target}"
            and (f"notebooks/{target}.html" in page or name.startswith("notebooks/"))
        }

    def our_names(self):
        """The sentences that name our models or data, on pages that do not say whose they are."""
        found = []
        for name, text in self.text.items():
            if "not of this run" in text or "does not read this run's" in text:
                continue
            if name not in LISTS_OF_NAMES:
                sentences = re.split(r"(?<=\.) ", text)
                found += [(name, one) for one in sentences if _names_ours(one)]
        return found

    def conclusions(self):
        """The conclusions and the cards on the landing page and in the chapters."""
        names = ["index", *(f"notebooks/{name}" for name in self.chapters)]
        about_the_run = [
            name for name in names if "does not read this run's" not in self.text[name]
        ]
        found = [
            (name, one) for name in about_the_run for one in CONCLUSIONS.findall(self.text[name])
        ]
        return found + [
            (name, "card") for name in about_the_run if 'class="claim ' in self.html[name]
        ]
