"""A build removes only what a build wrote, and reuses only what it ran. No kernel starts here."""

import shutil

import nbformat
import pytest

from probebook.disk import write_atomically
from probebook.errors import ProbebookError
from probebook_app.book import build, execute, folder
from probebook_app.book.chapters import Chapter


def replace(path, files):
    with folder.replacing(path):
        for name, text in files.items():
            write_atomically(path / name, text.encode())


def texts(path):
    return {str(f.relative_to(path)): f.read_text() for f in path.rglob("*") if f.is_file()}


@pytest.mark.parametrize("last", [{"rows.csv": "last"}, {}])
def test_a_kill_and_then_a_refusal_keep_the_last_books_files(tmp_path, last):
    inputs, killed = tmp_path / "out" / "inputs", tmp_path / "killed"
    inputs.parent.mkdir()
    replace(inputs, last)
    with folder.replacing(inputs):
        write_atomically(inputs / "rows.csv", b"edited")
        shutil.copytree(inputs.parent, killed)  # This is what a kill would leave.
    with pytest.raises(ProbebookError), folder.replacing(killed / "inputs"):
        raise ProbebookError("Too few rows.")
    assert texts(killed / "inputs") == last
    replace(killed / "inputs", {"other.csv": "new"})
    assert texts(killed / "inputs") == {"other.csv": "new"}
    assert sorted(path.name for path in killed.iterdir()) == [".inputs.json", "inputs"]


def test_a_kill_while_the_old_folder_is_removed_keeps_the_new_one(tmp_path, monkeypatch):
    results = tmp_path / "results"
    replace(results, {"a": "old"})
    (results / "mine").write_text("mine")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(shutil, "rmtree", None)
        replace(results, {"a": "new"})
    with pytest.raises(ProbebookError), folder.replacing(results):
        raise ProbebookError("Too few rows.")
    assert texts(results) == {"a": "new", "mine": "mine"}


def test_a_users_files_stay_and_their_edits_are_kept_aside(tmp_path, caplog):
    results = tmp_path / "results"
    replace(results, {"stale/a.csv": "1", "edited.csv": "1"})
    for name in ("edited.csv", "taken.csv", "notes/mine.txt"):
        write_atomically(results / name, b"mine")
    (results / "empty").mkdir()
    for text in "23":
        replace(results, {"edited.csv": text, "taken.csv": text})
    assert texts(results) == {"edited.csv": "3", "taken.csv": "3", "notes/mine.txt": "mine"}
    assert [(results / name).exists() for name in ("empty", "stale")] == [True, False]
    assert texts(tmp_path / "kept/results") == {"edited.csv": "mine", "taken.csv": "mine"}
    assert caplog.text.count("2 in all") == 1


def test_nothing_is_lost_from_a_folder_without_a_list_or_behind_a_link(tmp_path):
    for name in ("results/same", "results/other", "site/page"):
        write_atomically(tmp_path / name, b"old")
    (tmp_path / "html").symlink_to(tmp_path / "site")
    replace(tmp_path / "results", {"same": "old"})
    replace(tmp_path / "html", {"page": "new"})
    assert texts(tmp_path / "kept/results") == {"other": "old"}
    assert texts(tmp_path / "site") == {"page": "old"}


def test_out_may_be_a_link_to_a_new_folder(tmp_path):
    (tmp_path / "out").symlink_to(tmp_path / "elsewhere")
    with folder.claim(tmp_path / "out"):
        assert (tmp_path / "elsewhere" / folder.MARKER).exists()


def test_an_edited_notebook_runs_again_and_is_kept_and_a_copied_one_is_reused(
    tmp_path, monkeypatch
):
    chapter, ran = Chapter("result", ""), []

    def pretend(changes, _):
        for one in changes:
            ran.append(one)
            notebook = execute.title_only(one, None)
            output = nbformat.v4.new_output("stream", text="0.7\n0.8\n")
            notebook.cells.append(nbformat.v4.new_code_cell("accuracy()", outputs=[output]))
            yield one, notebook

    def runs(out):
        ran.clear()
        build._execute_outdated({chapter: {}}, {chapter: "source"}, "cpu", out)
        return bool(ran)

    monkeypatch.setattr(build, "execute_all", pretend)
    monkeypatch.setattr(build, "_shared_digest", lambda *_: "shared")
    assert runs(tmp_path / "first")
    out = shutil.copytree(tmp_path / "first", tmp_path / "out")  # As `make refresh` starts.
    path = out / "notebooks" / "result.ipynb"
    opened = nbformat.read(path, 4)
    opened.metadata.language_info.version = "3.11"
    opened.cells[1].metadata["collapsed"] = True
    nbformat.write(opened, path)
    assert not runs(out)
    for old, new, kept in [("0.7", "0.99", "kept"), ("accuracy()", "mine()", "kept-2")]:
        edited = path.read_text().replace(old, new)
        path.write_text(edited)
        assert runs(out)
        assert path.with_suffix(f".{kept}.ipynb").read_text() == edited
        assert new not in path.read_text()
