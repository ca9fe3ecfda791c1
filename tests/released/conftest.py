"""The changelog's steps that restore what the released programs computed from arrays."""

import numpy as np
import pytest

import probebook as pb


def first_rows(X):
    return np.arange(len(X)) < round(0.6 * len(X))


@pytest.fixture
def earlier_split_and_scores(monkeypatch):
    """Train on the first 60%, score by max(a, 1 − a), and take a cell's interval from resamples."""
    savez, compare, compare_cells = np.savez, pb.compare, pb.compare_cells

    def savez_with_split(file, **arrays):
        split = {"train": first_rows(arrays["X"])} if "X" in arrays else {}
        savez(file, **arrays, **split)

    def compare_sign_free(X, y, **options):
        table = compare(X, y, train=first_rows(X), **options)
        return table.assign(accuracy=table["sign_free_accuracy"].fillna(table["accuracy"]))

    def compare_cells_by_bootstrap(*arguments, **options):
        table = compare_cells(*arguments, **options, arrays=True)
        _, low, high = zip(
            *map(pb.intervals.Estimate.from_resamples, table["resamples"]), strict=True
        )
        return table.assign(low=low, high=high)

    monkeypatch.setattr(np, "savez", savez_with_split)
    monkeypatch.setattr(pb, "compare", compare_sign_free)
    monkeypatch.setattr(pb, "compare_cells", compare_cells_by_bootstrap)
