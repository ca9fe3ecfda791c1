"""The parts of the site that need no browser: cards, folds, buttons and Status."""

import html
import re
import subprocess

import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from safetensors import safe_open
from sphinx_external_toc.parsing import parse_toc_yaml

import probebook_site
from probebook import recorded
from probebook.errors import ProbebookError
from probebook.evaluation.intervals import Estimate
from probebook.store.tensorfile import ACTIVATIONS, EMBEDDINGS
from probebook_app.book import chapters
from probebook_app.chapter import display, numbers, plots
from probebook_app.cli.parser import parsers
from probebook_site import commands, pages, provenance, summaries
from probebook_site.executed import Run


@pytest.fixture
def run_of(monkeypatch):
    """Gives the published run of one chapter, whose one cell calls this function."""

    def make(cell):
        outputs = []

        def keep(data, metadata=None, **_):
            outputs.append(new_output("display_data", data, metadata=metadata or {}))

        monkeypatch.setattr(display, "display", keep)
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


def test_the_summary_shows_first_and_its_code_stays_where_it_runs():
    def cell(source, *tags):
        said = new_output("stream", text=source)
        return new_code_cell(source, outputs=[said], metadata={"tags": list(tags)})

    cells = [cell("x"), cell("answer", "summary", "hide-input"), cell("worked", "solution")]
    cells = [new_markdown_cell("# A"), *cells]
    notebook = new_notebook(cells=cells, metadata={"probebook": {"left_out": None}})
    _, *page = pages.chapter_page(notebook, published=True).cells
    shown = [(one.source, [output.text for output in one.outputs]) for one in page]
    assert shown == [("...", ["answer"]), ("x", ["x"]), ("answer", []), ("worked", ["worked"])]
    assert "hide-cell" in page[-1].metadata.tags
    assert page[-1].metadata.mystnb["code_prompt_show"] == "Solution"


def draw(name):
    frame = pd.DataFrame({"x": [1], "y": ["a"]})
    display.show(name, frame, plots.dot_plot(frame, "x", "y"), caption="Dots.", alt="A <dot>.")


def test_results_are_numbered_in_order_and_the_papers_tables_keep_their_numbers(run_of):
    def cell():
        frame = pd.DataFrame({"x": [1]})
        display.table("first", frame, "One.")
        display.table("table-03", frame, "Table 3. Theirs.")
        draw("dots")
        display.table("second", frame, "Two.")

    page = pages.chapter_page(run_of(cell).notebooks["a"], published=True, name="a")
    written = "".join(output.data["text/html"] for output in page.cells[-1].outputs)
    written = written.replace(pages.CHAPTER_NUMBER, "4.")
    assert re.findall(r'"label">(.*?)</b> (\w+)', written) == [
        ("Table 4.1.", "One"),
        ("Our version of the paper's Table 3.", "Theirs"),
        ("Figure 4.1.", "Dots"),
        ("Table 4.2.", "Two"),
    ]


def test_a_page_shows_a_chapters_figure_by_name(run_of):
    run = run_of(lambda: draw("dots"))
    written = summaries.fill_in("<!-- figure dots -->", {}, run)
    addresses = re.findall(r'(?:href|src|srcset)="(.*?)"', written)
    assert addresses == [
        "notebooks/a.html#result-dots",
        "_images/narrow/dots.png",
        "results/dots.png",
    ]
    assert 'alt="A &lt;dot&gt;."' in written
    with pytest.raises(ProbebookError, match="no chapter draws"):
        summaries.fill_in("<!-- figure other -->", {}, run)
    another_run = Run(run.notebooks, published=False)
    assert summaries.fill_in("<!-- figure other -->", {}, another_run) == ""


def test_the_commands_page_describes_every_flag_under_its_command():
    sections = dict(part.split("\n", 1) for part in commands.reference().split("## ")[1:])
    assert not re.search(r"(?m)^: (None|default.*)$", "".join(sections.values()))
    for name, command in parsers()[1].items():
        section = sections[name]
        for title in ("Data options", "Model options"):
            if f"all the [{title.lower()}]" in section:
                section += sections[title]
        flags = set(re.findall(r"--[a-z-]+", command.format_usage()))
        assert flags <= set(re.findall(r"--[a-z-]+", section)), name


def test_status_names_the_commit_of_a_clone_and_of_no_folder_inside_one(monkeypatch, tmp_path):
    def git(*words):
        author = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", *author, *words], cwd=tmp_path, text=True).strip()

    (tmp_path / "page").write_text("One.")
    git("init")
    git("add", "page")
    git("commit", "-m", "First")
    monkeypatch.setattr(summaries, "SOURCES", tmp_path)
    assert summaries.commit().endswith(f"`{git('rev-parse', 'HEAD')}`.")
    (tmp_path / "page").write_text("Two more.")
    assert "not committed" in summaries.commit()
    monkeypatch.setattr(summaries, "SOURCES", tmp_path / "installed")
    assert "commit" not in summaries.commit()


@pytest.mark.parametrize("kept", [["result"], ["result", "agreement"]])
def test_the_appendices_leave_the_sidebar_when_none_applies(monkeypatch, kept):
    def notebook(name):
        record = {"left_out": None if name in kept else "no", "build": {"own": True}}
        return new_notebook(metadata={"probebook": record})

    monkeypatch.setattr(summaries, "all_parts", lambda run: {})
    run = Run({one.name: notebook(one.name) for one in chapters.all_chapters()}, published=False)
    contents = parse_toc_yaml(chapters.SOURCES / "_toc.yml")
    probebook_site.Site(run).arrange_sidebar(contents)
    listed = [page for parent in contents.values() for page in parent.child_files()]
    assert [page for page in listed if "notebooks/" in page] == [f"notebooks/{n}" for n in kept]
    assert ("book/appendices" in listed) == ("agreement" in kept)
    assert "notebooks/result" in contents.root.subtrees[0].items
    assert ("book/manual/commands" in listed, "book/manual/contributing" in listed) == (True, False)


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
        with safe_open(folder / name, "np") as stored:
            header["kept"] = len(stored.get_tensor("rows"))
        drawn = header["examined"] - header["too_long"]
        assert facts[name].get("kept", drawn) == header["kept"], name
        header["versions"] = {n: header["versions"][n] for n in facts[name]["versions"]}
        assert {key: header[key] for key in facts[name]} == facts[name], name


def test_status_says_of_the_photographs_what_their_headers_do():
    status = provenance.recordings()
    for name, facts in provenance.photograph_headers().items():
        header = EMBEDDINGS.header(recorded.larger_folder() / name)
        header["versions"] = {n: header["versions"][n] for n in facts["versions"]}
        assert {key: header[key] for key in facts} == facts, name
        assert all(digest in status for digest in header["sha256"].values())
    assert "Russakovsky (2019), under CC BY-NC-SA 4.0" in status


def test_status_is_whole_without_the_larger_recordings(monkeypatch, tmp_path):
    status = provenance.recordings()
    monkeypatch.setenv(recorded.LARGER_FOLDER, str(tmp_path))
    assert provenance.recordings() == status
    assert all(revision in status for revision in recorded.REVISIONS.values())
    assert all(f"SHA-256 of {data}.jsonl" in status for data in recorded.GRID_DATASETS)
