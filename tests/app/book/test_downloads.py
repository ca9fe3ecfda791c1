"""The notebooks that a reader downloads, or edits in Jupyter."""

import shutil
import subprocess
import sys

import jupytext
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from probebook_app.book import chapters
from probebook_site import attachments

REFERENCES = attachments.read_references(chapters.SOURCES / "book" / "references.bib")


def downloaded(*cells, published=True):
    executed = new_notebook(cells=list(cells))
    notebook = attachments.standalone_notebook(executed, REFERENCES, published=published)
    return [cell.source for cell in notebook.cells]


def test_prose_reads_without_sphinx():
    prose = (
        "{cite:t}`fry2023` {cite:p}`ledoit2004, shin2024` [a](../book/manual/data.md#x) "
        "[b](tables.ipynb) [c](https://example.org/c.md) {eq}`md-loss`"
    )
    assert downloaded(new_markdown_cell(prose), new_code_cell(prose)) == [
        "[Fry et al. (2023)](<https://arxiv.org/abs/2311.00488>) "
        "([Ledoit and Wolf, 2004](<https://doi.org/10.1016/S0047-259X(03)00096-4>); Shin, 2024) a "
        "[b](tables.ipynb) [c](https://example.org/c.md) (md-loss)",
        prose,
    ]


def test_another_run_loses_our_prose_and_none_of_its_code():
    ours = {"metadata": {"tags": ["published"]}}
    cells = new_markdown_cell("Ours.", **ours), new_code_cell("x = 1", **ours)
    assert downloaded(*cells, published=False) == ["x = 1"]
    assert downloaded(*cells) == ["Ours.", "x = 1"]


def test_every_published_work_has_an_address():
    linked = {"eprint", "doi", "url"}
    assert [k for k, one in REFERENCES.items() if not linked & set(one.fields)] == ["shin2024"]


@pytest.mark.journey
def test_an_edit_to_a_notebook_reaches_its_source_and_changes_nothing_else(tmp_path):
    folder = chapters.SOURCES / "notebooks"
    for name in ("jupytext.toml", "md_loss.py"):
        shutil.copyfile(folder / name, tmp_path / name)
    notebook = jupytext.read(folder / "md_loss.py")
    notebook.metadata = nbformat.read(folder / "md_loss.ipynb", 4).metadata
    notebook.cells.append(new_code_cell("edited = True", metadata={"scrolled": True}))
    nbformat.write(notebook, tmp_path / "md_loss.ipynb")
    command = [sys.executable, "-m", "jupytext", "--sync", "md_loss.ipynb"]
    subprocess.run(command, cwd=tmp_path, check=True)
    before, after = ((place / "md_loss.py").read_text("utf-8") for place in (folder, tmp_path))
    assert after == f"{before}\n# %%\nedited = True\n"
