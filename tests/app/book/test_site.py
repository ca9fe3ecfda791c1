"""The parts of the site that need no browser: cards, folds, buttons and Status."""

import html
import re

import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import probebook_site
from probebook import recorded
from probebook.errors import ProbebookError
from probebook.evaluation.intervals import Estimate
from probebook.store.tensorfile import ACTIVATIONS
from probebook_app.book import chapters
from probebook_app.chapter import display, numbers
from probebook_site import pages, provenance, summaries
from probebook_site.executed import Run


@pytest.fixture
def run_of(monkeypatch):
    """Gives the published run of one chapter, whose one cell calls this function."""

    def make(cell):
        outputs = []
        monkeypatch.setattr(
            display, "display", lambda data, **_: outputs.append(new_output("display_data", data))
        )
        cell()
        cells = [new_markdown_cell("# A"), new_code_cell(outputs=outputs)]
        notebook = new_notebook(cells=cells, metadata={"probebook": {"left_out": None}})
        return Run({"a": notebook}, published=True)

    return make


def html_of(run):
    (output,) = pages.chapter_page(run.notebooks["a"], published=True).cells[1].outputs
    return output.data["text/html"]


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ({"above": 0.3}, "We see it"),
        ({"above": 0.45}, "Undecided"),
        ({"above": 0.7}, "We do not see it"),
        ({"below": 0.7}, "We see it"),
        ({"below": 0.55}, "Undecided"),
        ({"below": 0}, "We do not see it"),
    ],
)
def test_a_verdict_needs_the_whole_interval_and_the_scorecard_leads_to_it(run_of, rule, verdict):
    ours = Estimate(0.5, 0.4, 0.6)
    run = run_of(lambda: display.card("c", "C", paper="p", quantity="Q", ours=ours, **rule))
    card, scorecard = html_of(run), summaries.scorecard(run)
    assert f">{verdict}<" in card
    assert f">{verdict}<" in scorecard
    assert "Q is 0.500 (0.400 to 0.600)" in card
    (anchor,) = re.findall(r'href="notebooks/a.html#(.*?)"', scorecard)
    assert f'id="{anchor}"' in card


def test_a_finding_gives_its_numbers_and_keeps_a_users_text_as_text(run_of):
    row = pd.Series({"accuracy": 0.9, "lead": -0.051, "low": -0.1, "high": 0.004})
    sentence = "**{name} trails** by {lead:.2f}, or {lead.value:.0%}, in {cells} cells."
    name = "<i>{gpt}-2 **x**"
    run = run_of(lambda: display.finding("f", sentence, name=name, lead=row, cells=20))
    written = html_of(run)
    assert (written.count("<b>"), written.count("<i>")) == (1, 0)
    assert html.unescape(re.sub("<.*?>", "", written)) == (
        f"{name} trails by −0.05 (−0.10 to 0.00), or −5%, in 20 cells."
    )
    assert summaries.fill_in("{{f.lead:.3f}} in {{f.cells:.0f}}", {}, run) == "−0.051 in 20"
    for missing in ("{{f.other:.1f}}", "{{g.lead:.1f}}"):
        with pytest.raises(ProbebookError, match="no chapter's finding"):
            summaries.fill_in(missing, {}, run)


def test_folded_code_that_shows_nothing_shares_the_next_fold():
    def folded(source, *outputs):
        return new_code_cell(source, outputs=list(outputs), metadata={"tags": ["hide-input"]})

    said = new_output("stream", text="1")
    cells = [folded("import a"), folded("b"), folded("c"), folded("d", said), folded("e")]
    cells = [new_markdown_cell("# A"), *cells, new_code_cell("f")]
    notebook = new_notebook(cells=cells, metadata={"probebook": {"left_out": None}})
    _, *page = pages.chapter_page(notebook, published=True).cells
    expected = [["import", "a"], ["b", "c", "d"], ["e"], ["f"]]
    assert [cell.source.split() for cell in page] == expected
    assert page[1].outputs == [said]


def test_no_two_published_results_share_a_name():
    run = Run.read(chapters.SOURCES / "notebooks", published=True)
    names = [
        data[numbers.MIME]["name"]
        for notebook in run.notebooks.values()
        for data in numbers.outputs_with_numbers(notebook)
    ]
    assert len(set(names)) == len(names) > 50


@pytest.mark.parametrize(
    ("address", "published", "buttons"),
    [
        ("", True, []),
        ("https://github.com/a/b.git", True, ["use_repository_button", "launch_buttons"]),
        ("https://github.com/a/b", False, ["use_repository_button"]),
        ("https://git.example.org/a/b", True, ["use_repository_button"]),
    ],
)
def test_buttons_need_an_address(monkeypatch, address, published, buttons):
    monkeypatch.setenv(probebook_site.REPOSITORY_VARIABLE, address)
    options = probebook_site.repository_buttons(published=published)
    assert [name for name in options if "button" in name] == buttons


def test_a_bad_address_is_named_in_one_line(run, monkeypatch, tmp_path):
    monkeypatch.setenv(probebook_site.REPOSITORY_VARIABLE, "git@github.com:a/b")
    status, _, errors = run("render", "--out", tmp_path / "out")
    assert (status, errors.count("\n")) == (1, 1)
    assert "must be https://HOST/OWNER/NAME" in errors


def test_status_says_of_the_larger_recordings_what_their_headers_do():
    facts, folder = provenance.larger_headers(), recorded.larger_folder()
    at_hand = [name for name in facts if (folder / name).exists()]
    assert at_hand
    for name in at_hand:
        header = ACTIVATIONS.header(folder / name)
        header["versions"] = {n: header["versions"][n] for n in facts[name]["versions"]}
        assert {key: header[key] for key in facts[name]} == facts[name], name


def test_status_is_whole_without_the_larger_recordings(monkeypatch, tmp_path):
    status = provenance.recordings()
    monkeypatch.setenv(recorded.LARGER_FOLDER, str(tmp_path))
    assert provenance.recordings() == status
    assert all(revision in status for revision in recorded.REVISIONS.values())
    assert all(f"SHA-256 of {data}.jsonl" in status for data in recorded.GRID_DATASETS)
