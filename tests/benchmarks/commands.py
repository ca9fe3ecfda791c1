"""Whole commands, beside those of the first release. Each starts from an empty cache."""

import itertools
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import command, report

from probebook import recorded
from probebook.book.chapters import SOURCES, all_chapters

RELEASE = "9596a98"
CELL = recorded.FOLDER / "flan-t5-base--boolq.safetensors"
SMALL = "HuggingFaceTB/SmolLM2-135M"
# Executes the chapters that are named, as a build does, and renders the committed ones.
SOME_CHAPTERS = """
import sys
from pathlib import Path
from probebook.book import chapters, execute
from probebook.cli import main

if __name__ == "__main__":
    list(execute.execute_all({chapters.Chapter(name, ""): {} for name in sys.argv[1:]}, Path()))
    sys.exit(main(["render", "--out", "book"]))
"""


def cold(*words, source=SOURCES):
    """The seconds and gigabytes of `python WORDS`, with the library of `source`."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"PYTHONPATH": str(source / "lib"), "PROBEBOOK_CACHE": f"{folder}/cache"}
        return command(sys.executable, *words, cwd=folder, env=os.environ | variables)


def probebook(*words, source=SOURCES):
    return cold("-m", "probebook", *map(str, words), source=source)


def released(folder):
    """A copy of the release, from the repository's history."""
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=SOURCES)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    return Path(folder)


def show(name, measured):
    print("{}: {:.2f} s, {:.2f} GB".format(name, *measured), flush=True)
    return measured[0]


def fit(_):
    fits = {method: ("fit", CELL, "--method", method, "--out", "p") for method in ("md", "gpp")}
    turns = [
        [cold("-c", "import torch, sklearn")[0], *(probebook(*w)[0] for w in fits.values())]
        for _ in range(5)
    ]
    imports, *ours = map(min, zip(*turns, strict=True))
    for method, taken in zip(fits, ours, strict=True):
        report(f"importing torch and scikit-learn, and fit --method {method}", imports, taken)
    show("--help", probebook("--help"))


def own_book(_):
    numbers = random.Random(0).sample(list(itertools.permutations(range(1, 100), 2)), 300)
    asked = [(f"Is {a} larger than {b}? Answer:", int(a > b)) for a, b in numbers]
    with tempfile.TemporaryDirectory() as folder:
        old, data = released(folder), Path(folder, "pairs.csv")
        data.write_text(
            "negative,positive,label\n" + "".join(f"{q} no,{q} yes,{y}\n" for q, y in asked)
        )
        words = ("build", "--model", SMALL, "--data", data)
        probebook("extract", *words[1:], "--pairs", 40, "--out", "a")  # Downloads the model.
        ours = show("a user's book", probebook(*words))
        report("a user's book, and the release's", ours, probebook(*words, source=old)[0])


def book(_):
    with tempfile.TemporaryDirectory() as folder:
        old = released(folder)
        before = show("the release's cold build", probebook("build", source=old))
        words = ("build", "--out", old / "book-now")
        report("a cold build, and the release's", show("a cold build", probebook(*words)), before)
        show("a build with nothing changed", probebook(*words))
        names = [c.name for c in all_chapters() if (old / "notebooks" / c.source.name).exists()]
        some = cold("-c", SOME_CHAPTERS, *names)[0]
        report(f"the release's {len(names)} chapters as they are now, and its build", some, before)
    show("render", probebook("render"))
    show("the quick preset", probebook("build", "--preset", "quick"))
