"""The landing page of a book about the user's own model or data: its result, and what to try."""

import re
import string
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd
from nbformat import NotebookNode

from probebook.book import markup
from probebook.book.chapters import RESULT
from probebook.book.report import (
    LABEL_FREE,
    SUPERVISED,
    WITH_CCS,
    WORD_COUNTS,
    ZERO_SHOT,
    given_away_by_words,
)
from probebook_site import pages, summaries
from probebook_site.executed import Run

# The user's text is never typeset as mathematics, and a long word in it wraps.
_NO_MATH = "tex2jax_ignore mathjax_ignore"
_WRAP = "overflow-wrap: anywhere"


def page(run: Run) -> str:
    """Return the landing page as Markdown."""
    result = run.notebooks[RESULT]
    summary = _tagged_outputs(result, "summary")
    bold_summary = summary.replace("<p ", '<p style="font-weight: 600" ', 1)
    blocks = [_heading(run.build["title"]), _facts(dict(run.build["facts"])), bold_summary]
    sections = {
        "The best layer": _best_layer(run),
        "Transfer": _tagged_outputs(result, "transfer"),
        "Warnings and notes": _notes(run.build["notes"]),
        "What to try next": "\n".join(f"- {step}" for step in next_steps(run)),
        "Every method": _tagged_outputs(result, "methods"),
        "The rest of this book": _rest_of_the_book(run),
    }
    blocks += [f"## {heading}\n\n{body}" for heading, body in sections.items() if body]
    return "\n\n".join(blocks) + "\n"


def _heading(title: str) -> str:
    """Return the page's heading, with the user's text escaped for Markdown."""
    title = " ".join(title.split())
    if re.search(r"[<>&$\\]", title):  # The theme copies a title into the page unescaped.
        title = "The result"
    escaped = re.sub(f"([{re.escape(string.punctuation)}])", r"\\\1", title)
    return f"# {escaped}"


def _facts(facts: Mapping[str, str]) -> str:
    """Return a line for each fact about the inputs. Facts with the same value share a line."""
    names_by_value: dict[str, list[str]] = {}
    for name, value in facts.items():
        names_by_value.setdefault(value, []).append(name)
    lines = "".join(
        f"<b>{', '.join(names).capitalize()}</b>"
        f'<span style="{_WRAP}; white-space: pre-line">{markup.text(value)}</span>'
        for value, names in names_by_value.items()
    )
    grid = "display: grid; gap: 0 0.8rem; grid-template-columns: fit-content(40%) 1fr"
    return f'<p class="legend {_NO_MATH}" style="{grid}">{lines}</p>'


def _tagged_outputs(notebook: NotebookNode, tag: str) -> str:
    """Return the outputs of the cells with this tag, as their chapter's page shows them."""
    html = ""
    for cell in pages.chapter_page(notebook, published=False).cells:
        if tag in pages.tags(cell):
            html += "".join(output.data["text/html"] for output in cell.get("outputs", ()))
    if not html:
        return ""
    # Their links start from notebooks/, and the landing page is one folder up.
    html = html.replace('="../', '="')
    return f'<div class="cell_output">{html}</div>'


def _best_layer(run: Run) -> str:
    if "layers" in run.left_out:
        return markup.paragraph(f"No layer can be chosen, because {run.left_out['layers']}.")
    summary = _tagged_outputs(run.notebooks["layers"], "summary")
    return f"{summary}\n\nSee [every layer](notebooks/layers.ipynb)."


def _notes(notes: Sequence[str]) -> str:
    if not notes:
        return "The build gave none."
    items = "".join(f"<li>{markup.text(note)}</li>" for note in notes)
    return f'<ul class="{_NO_MATH}" style="{_WRAP}">{items}</ul>'


def next_steps(run: Run) -> Iterator[str]:
    """Yield advice that follows from the result, as Markdown. No text of the user's is in it."""
    build = run.build
    result = run.frame("result")
    verb = "Extract" if build["from_files"] else "Build"
    add_negations = f"{verb} again with `--negations FILE`"
    can_be_negated = build["single"] and not build.get("chats")

    # With no labels there is no result, or only the probes' agreement with CCS.
    if result is None or WITH_CCS in set(result["reader"]):
        yield (
            "**Label some rows.** A hundred give an accuracy to within about 15 points, and let "
            "the book choose a layer. Until then, nothing shows that a probe reads the truth."
        )
        if can_be_negated:
            yield f"**Or make pairs.** {add_negations}, and the label-free probes can run."
        return

    given_away = given_away_by_words(result)
    if given_away:
        yield (
            "**Take the clue out of the wording.** Word counts alone do about as well as the "
            "probes. Write true and false rows with the same words, length and punctuation."
        )

    layers = run.frame("chosen-layers")
    best = _recommended_layer(layers)
    if best is not None and best["part"] == build["part"] and best["layer"] != build["layer"]:
        word_counts = result[result["reader"] == WORD_COUNTS]
        if not given_away or best["low"] > word_counts["value"].max():
            yield f"**Read layer {best['layer']}.** Build again with `-p layer {best['layer']}`."
    if layers is None and build["layer"] is not None:
        yield (
            "**Look at the other layers.** The last is often not the best. Run `probebook extract "
            "--layer all`, and give its file to `probebook build --activations`."
        )

    beats_chance = result.groupby("reader")["beats chance"].any()
    if best is None and not beats_chance[SUPERVISED] and not beats_chance[LABEL_FREE]:
        yield (
            "**Check the labels.** `probebook pairs` prints what the model reads, and which "
            "statement each label calls true."
        )
        if beats_chance[ZERO_SHOT]:
            yield "**Give it more rows.** The model beats chance when it is asked."
        else:
            yield "**Try a larger model, another prompt or more rows.** The model may not know."
        return

    if can_be_negated:
        yield (
            f"**Add negations.** {add_negations}. The label-free probes can then run, and a probe "
            "that fails on negated statements has not found truth."
        )
    elif not build["single"] and not beats_chance[LABEL_FREE]:
        yield (
            "**Give the label-free probes a clearer contrast.** They find whatever differs most "
            "within a pair. Try another prompt, or pairs of statements and their negations."
        )
    if not build["grouped"]:
        yield (
            "**Keep related rows together.** If rows share a subject, a probe can pass the test "
            "by remembering it. `--group COLUMN`, or `groups` in an `.npz` file, prevents that."
        )
    if run.frame("result-transfer") is None:
        yield (
            "**Test it on another topic.** Extract a second data set with the same model, and run "
            "`probebook build --activations FIRST SECOND`."
        )

    if best is None:
        method = "md" if beats_chance[LABEL_FREE] else "logistic"
        flags = f"--method {method}"
    else:
        method = "logistic" if best["method"] == "Logistic" else "md"
        flags = f"--method {method} --layer {best['layer']} --part {best['part']}"
    yield (
        f"**Keep a probe.** `probebook fit FILE {flags} --out probe.safetensors` saves one from a "
        "file of activations. [The tutorial](book/manual/tutorial.md) goes on from there."
    )


def _recommended_layer(layers: pd.DataFrame | None) -> pd.Series | None:
    """Return the last recommended row, which is the label-free probe's if that has one."""
    if layers is None or not layers["recommended"].any():
        return None
    return layers[layers["recommended"]].iloc[-1]


def _rest_of_the_book(run: Run) -> str:
    paragraphs = [
        "[The first chapter](notebooks/result.ipynb) has the code and the limits of these numbers. "
        "[Status](book/status.md) says what ran, and where."
    ]
    cards = summaries.scorecard(run)
    if cards:
        paragraphs += [
            "The later chapters repeat the experiments of {cite:t}`fry2023` and {cite:t}`wang2023` "
            "on these states.",
            f"<details><summary>The papers' claims, judged on this run</summary>{cards}</details>",
        ]
    paragraphs.append(summaries.reasons_left_out(run))
    return "\n\n".join(paragraphs)
