"""Where the recordings came from, for the Status page."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from probebook import recorded
from probebook.book import markup
from probebook.recorded import truth
from probebook.store.tensorfile import ACTIVATIONS, EMBEDDINGS

Facts = Mapping[str, Any]
FACTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_ROWS = """\
The benchmarks were read from the copies below, in the hub's columns. Each SHA-256 is that of our
copy, which this project does not redistribute. Where it is a sample, its classes are balanced.
[Any copy that holds the same rows](/book/manual/reproducing.md#auditing-the-recordings) serves for
an audit. The project writes its own reviews and renders its own scenes, and Fashion-MNIST is from
Debian's `dataset-fashion-mnist`."""


def recordings() -> str:
    """The files in the package, the larger ones, their models, and their rows."""
    packaged = [ACTIVATIONS.header(recording.path) for recording in recorded.RECORDINGS]
    packaged += [EMBEDDINGS.header(recorded.FOLDER / name) for name in recorded.IMAGES]
    outside = list(larger().values())
    revisions = {about["model"]: about["revision"] for about in packaged + outside}
    parts = [
        _files(packaged),
        "### In a clone's `recordings/`",
        _files(outside),
        "### Model revisions",
        _listed(
            (model, [_link(f"https://huggingface.co/{model}/tree/{revision}", revision)])
            for model, revision in revisions.items()
            if revision
        ),
        "### Where the rows came from",
        _ROWS,
        _listed((name, _source(about)) for name, about in FACTS["rows"].items()),
    ]
    return "\n\n".join(parts)


def larger() -> dict[str, Facts]:
    """What the header of each file of states in recordings/ says, even if it is not at hand."""
    common = {name: FACTS["larger"][name] for name in ("device", "versions")} | {"dtype": "float32"}
    headers: dict[str, Facts] = {}
    for one in recorded.LARGER:
        too_long, examined = FACTS["larger"]["too_long"][one.model][one.data]
        about: dict[str, Any] = {
            "model": one.model,
            "revision": recorded.REVISIONS[one.model],
            "data": one.data,
        }
        about |= {"seed": one.seed, "too_long": too_long, "examined": examined}
        headers[one.file_name] = common | about
    for topic in truth.TOPICS:
        about = {"model": truth.MODEL, "revision": truth.REVISION, "data": f"{topic}.csv"}
        about |= {"dtype": truth.DTYPE, "seed": recorded.SEED, "too_long": 0}
        headers[truth.file_name(topic)] = common | about | {"examined": truth.PAIRS}
    return headers


def _files(headers: Iterable[Facts]) -> str:
    """A table for each environment that recorded some."""
    tables: dict[str, list[tuple[Any, ...]]] = {}
    for about in headers:
        libraries = " and ".join(f"{n} {about['versions'][n]}" for n in ("torch", "transformers"))
        how = "Computed in {dtype} on {device}".format(**about)
        too_long = "{too_long:,} of {examined:,}".format(**about) if "examined" in about else ""
        data = about["data"].replace("_", " ").replace("+", " + ")  # So that it can wrap.
        row = (about["model"].rpartition("/")[2], data, about["seed"], too_long)
        tables.setdefault(f"{how}, with {libraries}.", []).append(row)
    parts = []
    for how, rows in tables.items():
        frame = pd.DataFrame(rows, columns=["model", "data", "seed", "rows too long"])
        frame = frame.groupby(list(frame), sort=False).size().reset_index(name="files")
        frame = frame if frame["files"].max() > 1 else frame.drop(columns="files")
        parts.append(markup.paragraph(how, "legend above") + markup.frame_html(frame))
    return "\n\n".join(parts)


def _source(about: Facts) -> list[str]:
    tree = "https://github.com/{repository}/tree/{commit}".format(**about)
    paths = " and ".join(_link(f"{tree}/{path}", path) for path in about["paths"])
    return [
        markup.text(about["made"]),
        f"From {paths} in {about['repository']}, at commit <code>{about['commit']}</code>",
        *(f"SHA-256 of {name}: <code>{digest}</code>" for name, digest in about["sha256"].items()),
    ]


def _link(address: str, words: str) -> str:
    return f'<a href="{address}"><code>{words}</code></a>'


def _listed(entries: Iterable[tuple[str, list[str]]]) -> str:
    items = (f"<dt>{term}</dt><dd>{'</dd><dd>'.join(lines)}</dd>" for term, lines in entries)
    return f'<dl class="sources">{"".join(items)}</dl>'
