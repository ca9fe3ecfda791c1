"""Store a build's executed notebooks, and tell them from those that the user has edited."""

import sys
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from tqdm import tqdm

from probebook.disk import digest, write_atomically, writing
from probebook_app.book.chapters import Chapter
from probebook_app.book.folder import move_to_free_name


def store(out: Path, chapter: Chapter, notebook: NotebookNode, key: str) -> None:
    """Write a chapter's notebook, with its key and a checksum. An edited one is kept beside it."""
    path = _path(out, chapter)
    if path.exists() and read_unedited(out, chapter) is None:
        with writing(path):
            kept = move_to_free_name(path, path.with_suffix(".kept.ipynb"))
        tqdm.write(f"{path.name} may hold your edits, so it is kept as {kept}.", sys.stderr)
    as_read = nbformat.reads(nbformat.writes(notebook), as_version=4)
    notebook.metadata["probebook"].update(key=key, checksum=_checksum(as_read))
    write_atomically(path, f"{nbformat.writes(notebook)}\n".encode())


def read_unedited(out: Path, chapter: Chapter) -> NotebookNode | None:
    """Return a chapter's notebook, or None unless its cells are as a build stored them."""
    try:
        notebook = nbformat.read(_path(out, chapter), as_version=4)
        is_unedited = notebook.metadata["probebook"]["checksum"] == _checksum(notebook)
    except Exception:  # A damaged notebook fails anywhere in nbformat.
        return None
    return notebook if is_unedited else None


def _path(out: Path, chapter: Chapter) -> Path:
    return out / "notebooks" / f"{chapter.name}.ipynb"


def _checksum(notebook: NotebookNode) -> str:
    """Return a digest of what the cells say, without the metadata that Jupyter adds on opening."""
    return digest(
        [
            [cell.cell_type, cell.source, cell.metadata.get("tags", []), cell.get("outputs", [])]
            for cell in notebook.cells
        ]
    )
