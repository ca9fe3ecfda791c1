"""Say on the Status page where the recordings came from.

The facts are in the recordings' headers, and in provenance.toml.
"""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from probebook import recorded
from probebook.recorded import truth
from probebook.store.tensorfile import ACTIVATIONS, EMBEDDINGS
from probebook_app.chapter import markup
from probebook_app.vision import photographs

Facts = Mapping[str, Any]
_FACTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_ON_THE_ROWS = """\
The benchmarks were read from the copies below, in the hub's columns. Each SHA-256 is that of our
copy, which this project does not redistribute. Where it is a sample, its classes are balanced.
[Any copy that holds the same rows](/book/manual/reproducing.md#auditing-the-recordings) serves for
an audit. The project writes its own reviews and renders its own scenes, and Fashion-MNIST is from
Debian's `dataset-fashion-mnist` (copyright 2017 Zalando SE, under the MIT licence)."""


def recordings() -> str:
    """Describe the recordings in the package and in recordings/, their models and their rows."""
    packaged = [ACTIVATIONS.header(recording.path) for recording in recorded.RECORDINGS]
    packaged += [EMBEDDINGS.header(recorded.FOLDER / name) for name in recorded.IMAGES]
    larger = [*larger_headers().values(), knowing_header() | {"data": "cities and replies"}]
    larger += photograph_headers().values()
    revisions = {header["model"]: header["revision"] for header in packaged + larger}
    revision_links = {
        model: [_link(f"https://huggingface.co/{model}/tree/{revision}", revision)]
        for model, revision in revisions.items()
        if revision
    }
    row_sources = {name: _source_lines(source) for name, source in _FACTS["rows"].items()}
    blocks = [
        _file_tables(packaged),
        "### In a clone's `recordings/`",
        _file_tables(larger),
        "### Model revisions",
        _definition_list(revision_links),
        "### Where the rows came from",
        _ON_THE_ROWS,
        _definition_list(row_sources),
    ]
    return "\n\n".join(blocks)


def larger_headers() -> dict[str, Facts]:
    """Return what the header of each file of states in recordings/ says, by the file's name.

    The files are not opened, because a wheel does not have them.
    """
    facts = _FACTS["larger"]
    machine = {"device": facts["device"], "versions": facts["versions"]}
    headers: dict[str, Facts] = {}
    for recording in recorded.LARGER:
        too_long, examined = facts["too_long"][recording.model][recording.data]
        headers[recording.file_name] = machine | {
            "model": recording.model,
            "revision": recorded.REVISIONS[recording.model],
            "data": recording.data,
            "dtype": "float32",
            "chat_template": recording.chat,
            "seed": recording.seed,
            "too_long": too_long,
            "examined": examined,
        }
        if recording.first:
            headers[recording.file_name] = {
                **headers[recording.file_name],
                "kept": sum(recording.first),
            }
    for topic in truth.TOPICS:
        headers[truth.file_name(topic)] = machine | {
            "model": truth.MODEL,
            "revision": truth.REVISION,
            "data": f"{topic}.csv",
            "dtype": truth.DTYPE,
            "seed": recorded.SEED,
            "too_long": 0,
            "examined": truth.PAIRS,
        }
    return headers


def knowing_header() -> dict[str, Any]:
    """Return the same for the recording of cities and replies, which has a format of its own."""
    return {
        "model": truth.MODEL,
        "revision": truth.REVISION,
        "dtype": "float32",
        "seed": recorded.SEED,
        "device": _FACTS["larger"]["device"],
        "versions": _FACTS["larger"]["versions"],
    }


def photograph_headers() -> dict[str, Facts]:
    """Return the same for the embeddings of photographs, by the file's name."""
    return {
        name: {
            "model": model,
            "revision": photographs.REVISIONS[model],
            "data": "CIFAR-10H" if name == photographs.CIFAR else "ImageNet",
            "dtype": "float32",
            "seed": recorded.SEED,
            "device": _FACTS["larger"]["device"],
            "versions": _FACTS["larger"]["versions"],
        }
        for name, model in photographs.FILES.items()
    }


def _file_tables(headers: Iterable[Facts]) -> str:
    """Return a table of the files for each environment in which some were recorded."""
    rows_by_caption: dict[str, list[tuple[Any, ...]]] = {}
    for header in headers:
        versions = header["versions"]
        caption = (
            f"Computed in {header['dtype']} on {header['device']}, "
            f"with torch {versions['torch']} and transformers {versions['transformers']}."
        )
        model = header["model"].split("/")[-1]
        data = header["data"].replace("_", " ").replace("+", " + ")  # So that it can wrap.
        if header.get("chat_template"):
            data += ", as a chat"
        row = (model, data, header["seed"], *_row_counts(header))
        rows_by_caption.setdefault(caption, []).append(row)

    columns = ["model", "data", "seed", "rows kept", "rows too long"]
    tables = []
    for caption, rows in rows_by_caption.items():
        frame = pd.DataFrame(rows, columns=columns)
        if frame.duplicated().any():
            frame = frame.groupby(columns, sort=False).size().reset_index(name="files")
        tables.append(markup.paragraph(caption, "legend above") + markup.frame_html(frame))
    return "\n\n".join(tables)


def _row_counts(header: Facts) -> tuple[str, str]:
    """Say how many rows a file holds, and how many were passed over for their length."""
    if "examined" not in header:
        return "", ""
    drawn = header["examined"] - header["too_long"]
    if "kept" in header:  # Its header counts the rows of the whole sample, which has its own line.
        return f"{header['kept']:,} of the {drawn:,}", ""
    return f"{drawn:,}", f"{header['too_long']:,} of {header['examined']:,}"


def _source_lines(source: Facts) -> list[str]:
    """Say how our copy of a data set was made, from which files, and what its checksums are."""
    repository = source["repository"]
    commit = source["commit"]
    paths = " and ".join(
        _link(f"https://github.com/{repository}/tree/{commit}/{path}", path)
        for path in source["paths"]
    )
    lines = [
        markup.text(source["made"]),
        f"From {paths} in {repository}, at commit <code>{commit}</code>",
    ]
    for name, digest in source["sha256"].items():
        lines.append(f"SHA-256 of {name}: <code>{digest}</code>")
    return lines


def _link(address: str, words: str) -> str:
    return f'<a href="{address}"><code>{words}</code></a>'


def _definition_list(lines_by_term: Mapping[str, list[str]]) -> str:
    html = ""
    for term, lines in lines_by_term.items():
        html += f"<dt>{term}</dt>" + "".join(f"<dd>{line}</dd>" for line in lines)
    return f'<dl class="sources">{html}</dl>'
