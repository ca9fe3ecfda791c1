"""The parts of the site that need no browser: cards, folds, buttons and Status."""

import re

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import probebook_site
from probebook import recorded
from probebook.book import chapters, markup, numbers
from probebook.evaluation.claims import Claim, claims_frame
from probebook.evaluation.intervals import Estimate
from probebook.store.tensorfile import ACTIVATIONS
from probebook_site import pages, provenance


def claims(*shown_in):
    ours = Estimate(0.5, 0.4, 0.6)
    return claims_frame([Claim("C", "", "M", "above", 0, ours, shown_in=n) for n in shown_in])


def links(html):
    return re.findall(r'<a href="(.*?)"', html)


def test_a_card_links_to_its_table_if_the_run_shows_that():
    frames = {"claims-a": claims("small", "absent", ""), "small": pd.DataFrame({"a": [1]})}
    outputs = [
        new_output("display_data", {"text/html": "<p></p>", numbers.MIME: numbers.pack(*one)})
        for one in frames.items()
    ]
    cells = [new_markdown_cell("# A"), new_code_cell(outputs=outputs)]
    notebook = new_notebook(cells=cells, metadata={"probebook": {"left_out": None}})
    page = pages.chapter_page(notebook, published=True)
    cards, table = (output.data["text/html"] for output in page.cells[1].outputs)
    assert links(cards) == ["#result-small"]
    assert 'id="result-small"' in table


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


def test_a_scorecard_links_to_the_figure_or_else_to_the_chapter():
    older = claims("").drop(columns=["quantity", "shown in"])
    cards = markup.claims_html(pd.concat([claims("small"), older]).assign(link="a.html"))
    assert links(cards) == ["a.html#result-small", "a.html"]
    assert "nan" not in cards


def test_every_published_claim_names_a_result_of_its_own_chapter():
    for chapter in chapters.all_chapters():
        notebook = nbformat.read(chapter.source.with_suffix(".ipynb"), 4)
        packed = [data[numbers.MIME] for data in numbers.outputs_with_numbers(notebook)]
        frames = [numbers.unpack(one) for one in packed if one["name"].startswith("claims-")]
        named = {name for frame in frames for name in frame.get("shown in", ()) if name}
        assert named <= {one["name"] for one in packed}, chapter.name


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
