"""The executed notebooks of one run, and what they record about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import nbformat
import pandas as pd
from nbformat import NotebookNode

from probebook_app.book import chapters
from probebook_app.chapter import numbers


@dataclass(frozen=True)
class Run:
    """Every chapter's executed notebook, by the chapter's name and in the book's order.

    `published` says that this is our own run: the default parameters, on our recordings.
    """

    notebooks: Mapping[str, NotebookNode]
    published: bool

    @classmethod
    def read(cls, folder: Path, *, published: bool) -> Self:
        """Read the notebook of each chapter from a folder."""
        notebooks = {
            chapter.name: nbformat.read(folder / f"{chapter.name}.ipynb", as_version=4)
            for chapter in chapters.all_chapters()
        }
        return cls(notebooks, published)

    @cached_property
    def records(self) -> dict[str, Mapping[str, Any]]:
        """What each chapter recorded as it ran: its parameters, hardware, versions and seconds."""
        return {name: notebook.metadata["probebook"] for name, notebook in self.notebooks.items()}

    @cached_property
    def build(self) -> Mapping[str, Any]:
        """What the build recorded about its inputs. The published notebooks record nothing."""
        for record in self.records.values():
            if record.get("build"):
                return record["build"]
        return {"own": False, "notes": [], "cells": [], "files": {}}

    @property
    def is_users_own(self) -> bool:
        """Whether the book is about the user's own model or data."""
        return self.build["own"]

    @cached_property
    def left_out(self) -> dict[str, str]:
        """The reason why each chapter that does not apply is left out, by the chapter's name."""
        return {
            name: record["left_out"] for name, record in self.records.items() if record["left_out"]
        }

    def title(self, name: str) -> str:
        """Return the title of the chapter of this name."""
        return chapters.title_of(self.notebooks[name])

    def frame(self, name: str) -> pd.DataFrame | None:
        """Return the numbers of a table or a figure, or None if no chapter shows it."""
        for notebook in self.notebooks.values():
            for data in numbers.outputs_with_numbers(notebook):
                if data[numbers.MIME]["name"] == name:
                    return numbers.unpack(data[numbers.MIME])
        return None

    def cards(self) -> list[tuple[str, str, dict[Any, Any]]]:
        """Return every card, as the name of its chapter, its own name and its row."""
        found = []
        for chapter, notebook in self.notebooks.items():
            for data in numbers.outputs_with_numbers(notebook):
                packed = data[numbers.MIME]
                if packed["name"].startswith("card-"):
                    (row,) = numbers.unpack(packed).to_dict("records")
                    found.append((chapter, packed["name"], row))
        return found
