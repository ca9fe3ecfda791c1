"""Whole commands, as a user runs them. Each starts from an empty cache."""

import itertools
import os
import random
import sys
import tempfile
from pathlib import Path

from measure import command, report

from probebook import recorded

CELL = recorded.FOLDER / "flan-t5-base--boolq.safetensors"
SMALL = "HuggingFaceTB/SmolLM2-135M"


def cold(*words):
    """The seconds and gigabytes of `python WORDS`."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"PROBEBOOK_CACHE": f"{folder}/cache"}
        return command(sys.executable, *words, cwd=folder, env=os.environ | variables)


def probebook(*words):
    return cold("-m", "probebook", *map(str, words))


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
        data = Path(folder, "pairs.csv")
        data.write_text(
            "negative,positive,label\n" + "".join(f"{q} no,{q} yes,{y}\n" for q, y in asked)
        )
        words = ("build", "--model", SMALL, "--data", data)
        probebook("extract", *words[1:], "--pairs", 40, "--out", "a")  # Downloads the model.
        show("a user's book", probebook(*words))


def book(_):
    with tempfile.TemporaryDirectory() as folder:
        show("a cold build (at most 4 GB)", probebook("build", "--out", folder))
        show("a build with nothing changed", probebook("build", "--out", folder))
    show("render", probebook("render"))
    show("the quick preset", probebook("build", "--preset", "quick"))
