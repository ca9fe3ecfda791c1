"""The landing page of a book about the user's own model or data."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from nbformat import NotebookNode

from probebook.book import markup, summaries
from probebook.book.chapters import RESULT
from probebook.book.pages import Run, chapter_page
from probebook.book.result import LABEL_FREE, SUPERVISED, WITH_CCS, ZERO_SHOT


def page(run: Run, about: Mapping[str, Any]) -> str:
    """`about` is what the build says of its inputs."""
    chapters = {chapter.name: notebook for chapter, notebook in run.items()}
    result, layers = chapters[RESULT], chapters["layers"]
    title = " ".join(about["title"].split())
    if re.search(r"[<>&$\\]", title):  # The theme copies a title into the page unescaped.
        title = "The result"
    title = re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", title)
    summary = _shown(result, "summary").replace("<p ", '<p style="font-weight: 600" ', 1)
    parts = [f"# {title}", _facts(dict(about["facts"])), summary]
    if reason := layers.metadata["probebook"]["left_out"]:
        best = markup.paragraph(f"No layer can be chosen, because {reason}.")
    else:
        best = _shown(layers, "summary") + "\n\nSee [every layer](notebooks/layers.ipynb)."
    notes = "".join(f"<li>{markup.text(note)}</li>" for note in about["notes"])
    sections = {
        "The best layer": best,
        "Transfer": _shown(result, "transfer"),
        "Warnings and notes": f'<ul class="{_PLAIN}" style="{_WRAP}">{notes}</ul>'
        if notes
        else "The build gave none.",
        "What to try next": "\n".join(f"- {step}" for step in _next_steps(run, about)),
        "Every method": _shown(result, "methods"),
        "The rest of this book": _rest(run),
    }
    parts += [f"## {heading}\n\n{body}" for heading, body in sections.items() if body]
    return "\n\n".join(parts) + "\n"


_PLAIN, _WRAP = "tex2jax_ignore mathjax_ignore", "overflow-wrap: anywhere"


def _facts(facts: Mapping[str, str]) -> str:
    """A line for each. Those that say the same share one."""
    names: dict[str, list[str]] = {}
    for name, value in facts.items():
        names.setdefault(value, []).append(name)
    lines = "".join(
        f"<b>{', '.join(alike).capitalize()}</b>"
        f'<span style="{_WRAP}; white-space: pre-line">{markup.text(value)}</span>'
        for value, alike in names.items()
    )
    grid = "display: grid; gap: 0 0.8rem; grid-template-columns: fit-content(40%) 1fr"
    return f'<p class="legend {_PLAIN}" style="{grid}">{lines}</p>'


def _shown(notebook: NotebookNode, tag: str) -> str:
    """The outputs of the cells with this tag, as their chapter shows them."""
    cells = chapter_page(notebook, published=False).cells
    tagged = (cell for cell in cells if tag in cell.metadata.get("tags", ()))
    shown = "".join(out.data["text/html"] for cell in tagged for out in cell.get("outputs", ()))
    # The chapters are a folder further down.
    return f'<div class="cell_output">{shown}</div>'.replace('="../', '="') if shown else ""


def _next_steps(run: Run, about: Mapping[str, Any]) -> Iterator[str]:
    """Markdown. No text of the user's goes into it."""
    result, chosen = (summaries.frame_of(run, name) for name in ("result", "chosen-layers"))
    files = about["from_files"]
    negations = f"{'Extract' if files else 'Build'} again with `--negations FILE`"
    if result is None or WITH_CCS in set(result["reader"]):
        yield (
            "**Label some rows.** A hundred give an accuracy to within about 15 points, and let "
            "the book choose a layer. Until then, nothing shows that a probe reads the truth."
        )
        if about["single"]:
            yield f"**Or make pairs.** {negations}, and the label-free probes can run."
        return
    wins = result.groupby("reader")["beats chance"].any()
    good = chosen[chosen["recommended"]] if chosen is not None else pd.DataFrame()
    flags = f"--method {'md' if wins[LABEL_FREE] else 'logistic'}"
    if len(good):
        best = good.iloc[-1]  # The label-free probe's, if it has one.
        method = "logistic" if best["method"] == "Logistic" else "md"
        flags = f"--method {method} --layer {best['layer']} --part {best['part']}"
        if best["part"] == about["part"] and best["layer"] != about["layer"]:
            yield f"**Read layer {best['layer']}.** Build again with `-p layer {best['layer']}`."
    elif chosen is None and about["layer"] is not None:
        yield (
            "**Look at the other layers.** The last is often not the best. Run `probebook extract "
            "--layer all`, and give its file to `probebook build --activations`."
        )
    if not (wins[SUPERVISED] or wins[LABEL_FREE] or len(good)):
        yield (
            "**Check the labels.** `probebook pairs` prints what the model reads, and which "
            "statement each label calls true."
        )
        if wins[ZERO_SHOT]:
            yield "**Give it more rows.** The model beats chance when it is asked."
        else:
            yield "**Try a larger model, another prompt or more rows.** The model may not know."
        return
    if about["single"]:
        yield (
            f"**Add negations.** {negations}. The label-free probes can then run, and a probe "
            "that fails on negated statements has not found truth."
        )
    elif not wins[LABEL_FREE]:
        yield (
            "**Give the label-free probes a clearer contrast.** They find whatever differs most "
            "within a pair. Try another prompt, or pairs of statements and their negations."
        )
    if not about["grouped"]:
        yield (
            "**Keep related rows together.** If rows share a subject, a probe can pass the test "
            "by remembering it. `--group COLUMN`, or `groups` in an `.npz` file, prevents that."
        )
    if summaries.frame_of(run, "result-transfer") is None:
        yield (
            "**Test it on another topic.** Extract a second data set with the same model, and run "
            "`probebook build --activations FIRST SECOND`."
        )
    yield (
        f"**Keep a probe.** `probebook fit FILE {flags} --out probe.safetensors` saves one from a "
        "file of activations. [The tutorial](book/manual/tutorial.md) goes on from there."
    )


def _rest(run: Run) -> str:
    parts = [
        "[The first chapter](notebooks/result.ipynb) has the code and the limits of these numbers. "
        "[Status](book/status.md) says what ran, and where."
    ]
    if claims := [frame for frames in summaries.headlines(run).values() for frame in frames]:
        parts += [
            "The later chapters repeat the experiments of {cite:t}`fry2023` and {cite:t}`wang2023` "
            "on these states.",
            "<details><summary>The papers' claims, judged on this run</summary>"
            f"{markup.claims_html(pd.concat(claims))}</details>",
        ]
    return "\n\n".join([*parts, summaries.left_out(run)])
