"""A refused command says why in one line and changes nothing. A killed one leaves nothing."""

import os
import subprocess
import sys

import numpy as np
import pytest

from probebook.disk import write_atomically
from probebook_app.book import folder


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("build --model MODEL --data typo.csv --out book", "typo.csv"),
        ("build --model MODEL --data typo.csv --out new/book", "typo.csv"),
        ("build --model MODEL --data typo.csv --out empty", "typo.csv"),
        ("build --model MODEL --data pairs.csv -p layer 9 --out book", "Layer 9"),
        ("build --device abacus --out book", "abacus"),
        ("render --out pairs.csv/book", "pairs.csv"),
        ("extract --model MODEL --data typo.csv --out new/a", "typo.csv"),
        ("extract --model MODEL --data pairs.csv --out pairs.csv/a", "is not a folder"),
        ("extract --model MODEL --data pairs.csv --out good.npz", "exists"),
        ("compare same.npz", "identical"),
        ("compare good.npz --seed -1", "seed must be"),
        ("compare good.npz --layer all", "fit --layer all"),
        ("fit good.npz good.npz --out new/p", "named twice"),
        ("compare good.npz --device abacus", "abacus"),
        ("fit good.npz --seed -1 --out new/p", "seed must be"),
        ("fit good.npz --seed 4294967296 --method pca --out new/p", "seed must be"),
        ("fit good.npz --device abacus --out new/p", "abacus"),
        ("fit good.npz --out pairs.csv", "exists"),
        ("export good.npz --out new/a.npz", "not a saved probe"),
        ("score good.npz --data pairs.csv", "not a saved probe"),
        ("audit --seed -1", "--seed"),
        ("record --out new --data-dir empty scenes rte", "rte"),
    ],
)
def test_a_refusal_changes_nothing(
    run, tiny, planted, pairs_file, tmp_path, monkeypatch, command, cause
):
    monkeypatch.chdir(tmp_path)
    X, y = planted()
    np.savez("good.npz", X=X, y=y)
    np.savez("same.npz", X=np.ones_like(X), y=y)
    (tmp_path / "empty").mkdir()
    with folder.claim(tmp_path / "book"):
        write_atomically(tmp_path / "book" / "activations" / "old", b"an hour's work")
    before = snapshot(tmp_path)
    status, _, errors = run(*(tiny("gpt2") if w == "MODEL" else w for w in command.split()))
    assert (status, errors.count("\n")) == (1, 1), errors
    assert cause in errors
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_help_is_readable_in_a_narrow_encoding(encoding):
    command = [sys.executable, "-m", "probebook", "fit", "--help"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": encoding})
    assert b"lambda; for md" in printed
