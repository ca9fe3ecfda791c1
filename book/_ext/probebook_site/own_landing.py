"""The landing page of a book about the user's own model or data: its result, and what to try."""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from nbformat import NotebookNode

from probebook_app.book.chapters import RESULT
from probebook_app.book.parameters import LAYERS
from probebook_app.chapter import markup
from probebook_app.data.source import IMBALANCED
from probebook_app.probing import scores
from probebook_site import pages, summaries
from probebook_site.executed import Run

# The user's text is never typeset as mathematics, and a long word in it wraps.
_NO_MATH = "tex2jax_ignore mathjax_ignore"
_WRAP = "overflow-wrap: anywhere"
_AT_CHANCE = "So this book leaves out the chapters that would draw conclusions from these states."
_OTHER_LAYERS = (
    "**Look at other layers.** Layers differ a great deal. Run `probebook extract --layer "
    "all`, and give its file to `probebook build --activations`."
)


def page(run: Run) -> str:
    """Return the landing page as Markdown. Unless a probe beats chance, the advice comes first."""
    result = run.notebooks[RESULT]
    opening = [_heading(run.build["title"]), _tagged_outputs(result, "summary")]
    figure = _tagged_outputs(result, "scores")
    advice = "\n".join(f"- {step}" for step in next_steps(run.build, run.frame(RESULT)))
    if run.build["beats_chance"]:
        opening.append(figure)
        if LAYERS not in run.left_out:
            opening.append("See [every layer, and the probe's mistakes](notebooks/layers.ipynb).")
        sections = {
            "The states": _tagged_outputs(result, "states"),
            "What to try next": advice,
            "Transfer": _tagged_outputs(result, "transfer"),
            "Other probes": _tagged_outputs(result, "methods"),
        }
    else:
        if run.build["beats_chance"] is False:  # It is None where there are no labels.
            opening.append(_AT_CHANCE)
        sections = {"What to try next": advice, "The scores": figure}
    sections |= {
        "What was read": _facts(dict(run.build["facts"])),
        "Warnings and notes": _notes(run.build["notes"]),
        "The rest of this book": _rest_of_the_book(run),
    }
    blocks = [f"## {heading}\n\n{body}" for heading, body in sections.items() if body]
    return "\n\n".join([*opening, *blocks]) + "\n"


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


def _notes(notes: Sequence[str]) -> str:
    if not notes:
        return "The build gave none."
    items = "".join(f"<li>{markup.text(note)}</li>" for note in notes)
    return f'<ul class="{_NO_MATH}" style="{_WRAP}">{items}</ul>'


def next_steps(build: Mapping[str, Any], result: pd.DataFrame | None) -> Iterator[str]:
    """Yield advice as Markdown, with no text of the user's in it.

    `build` is what the build recorded, and `result` the scores that the chapter `result` shows.
    """
    verb = "Extract" if build["from_files"] else "Build"
    add_negations = f"{verb} again with `--negations FILE`"
    can_be_negated = build["single"] and not build["chats"]

    if build["beats_chance"] is None:
        yield (
            "**Label some rows.** A hundred give an accuracy to within about 15 points, and let "
            "the book choose a layer. Until then, nothing shows that a probe reads the truth."
        )
        if can_be_negated:
            yield f"**Or make pairs.** {add_negations}, and the label-free probes can run."
        return
    if result is None or not build["beats_chance"]:
        yield from _steps_at_chance(build, result)
        return

    winners = scores.winners(result)
    given_away = scores.given_away_by_words(result)
    if given_away:
        yield (
            "**Take the clue out of the wording.** Word counts alone do about as well as the "
            "probes. Write true and false rows with the same words, length and punctuation."
        )

    # Of the first data set that has one, the label-free probe if it beats chance.
    of_first = winners[winners["cell"] == winners["cell"].iloc[0]]
    best = of_first.drop_duplicates("reader").iloc[-1]
    given = result[result["given"] & (result["cell"] == best["cell"])]
    if not build["single"] and not best["given"] and (given["part"] == best["part"]).all():
        layer = f"{best['layer']:.0f}"
        if scores.winners(given).empty:
            yield f"**Read layer {layer}.** With `-p layer {layer}`, the papers' chapters can run."
        elif best["cell"] not in given_away:
            yield f"**Read layer {layer}.** With `-p layer {layer}`, the papers' chapters read it."
    if build["one_layer"]:
        yield _OTHER_LAYERS

    if can_be_negated:
        yield (
            f"**Add negations.** {add_negations}. The label-free probes can then run, and a probe "
            "that fails on negated statements has not found truth."
        )
    elif not build["single"] and scores.LABEL_FREE not in set(winners["reader"]):
        ways = ["another prompt"] if build["prompts"] else []
        if not build["negations"]:
            ways.append("pairs of statements and their negations")
        yield (
            "**Give the label-free probes a clearer contrast.** They find whatever differs most "
            f"within a pair. Try {', or '.join(ways) or 'a larger model'}."
        )
    if not build["grouped"]:
        yield (
            "**Keep related rows together.** If rows share a subject, a probe can pass the test "
            "by remembering it. `--group COLUMN`, or `groups` in an `.npz` file, prevents that."
        )
    if result["cell"].nunique() == 1:
        yield (
            "**Test it on another topic.** Extract a second data set with the same model, and run "
            "`probebook build --activations FIRST SECOND`."
        )

    flags = "--method md" if best["reader"] == scores.LABEL_FREE else "--method logistic"
    if best["part"]:  # An .npz file has none.
        flags += f" --layer {best['layer']:.0f} --part {best['part']}"
    yield (
        f"**Keep a probe.** `probebook fit FILE {flags} --out probe.safetensors` saves one from a "
        "file of activations. [The tutorial](book/manual/tutorial.md) goes on from there."
    )


def _steps_at_chance(build: Mapping[str, Any], result: pd.DataFrame | None) -> Iterator[str]:
    yield (
        "**Check the labels.** They must belong to their rows. `probebook pairs` prints what the "
        "model reads, and which statement each label calls true."
    )
    if build["one_layer"]:
        yield _OTHER_LAYERS
    if result is not None and result["chance"].max() > IMBALANCED:
        yield "**Balance the labels.** With so many of one kind, always giving it is hard to beat."
    beat_chance = set() if result is None else set(result[result["beats chance"]]["reader"])
    if scores.ZERO_SHOT in beat_chance:
        yield "**Give it more rows.** The model beats chance when it is asked."
    elif scores.WORD_COUNTS in beat_chance and build["can_pool"]:
        yield (
            "**Read more of each text.** Word counts beat chance, so the label is in the wording. "
            "`--pool mean` averages the states over all its tokens."
        )
    elif build["prompts"]:
        yield "**Try a larger model, another prompt or more rows.** The model may not know."
    else:
        yield "**Try a larger model, or more rows.** The model may not know."


def _rest_of_the_book(run: Run) -> str:
    paragraphs = [
        "[The first chapter](notebooks/result.ipynb) has the code and the limits of these numbers. "
        "[Status](book/status.md) says what ran, and where."
    ]
    if any(chapter not in run.build["on_no_states"] for chapter, _, _ in run.cards()):
        cards = summaries.scorecard(run)
        paragraphs += [
            "The later chapters repeat the experiments of {cite:t}`fry2023` on these states.",
            f"<details><summary>The papers' claims, judged on this run</summary>{cards}</details>",
        ]
    paragraphs.append(_left_out(run))
    return "\n\n".join(paragraphs)


def _left_out(run: Run) -> str:
    """Give each reason for leaving chapters out once, with those chapters' titles."""
    titles_by_reason: dict[str, list[str]] = {}
    for name, reason in run.left_out.items():
        titles_by_reason.setdefault(reason, []).append(f"“{run.title(name)}”")
    reasons = ""
    for reason, titles in titles_by_reason.items():
        subject = titles[0] if len(titles) == 1 else f"Each of {', '.join(titles)}"
        reasons += markup.paragraph(f"{subject} is left out, because {reason}.")
    if not reasons:
        return ""
    return f"<details><summary>The chapters that are left out</summary>{reasons}</details>"
