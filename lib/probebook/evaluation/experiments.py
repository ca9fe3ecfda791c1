"""Compare methods on many cells, and average over those cells."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probebook.errors import ProbebookError, notify
from probebook.evaluation import intervals
from probebook.evaluation.arrays import checked_labels
from probebook.evaluation.cells import Cell
from probebook.evaluation.comparison import Methods, Result, train_and_score
from probebook.evaluation.intervals import Estimate
from probebook.parallel import using_scheduler
from probebook.probes.baselines import BASELINES
from probebook.probes.custom import as_estimator
from probebook.probes.inputs import Floats, as_numbers, check_choice
from probebook.probes.losses import SmrMean
from probebook.probes.protocol import Protocol, listed_methods

# The columns of `compare_cells` that lie from 0 to 1.
_SHARES = ("accuracy", "signed accuracy", "auroc", "cosine")

# Comparing.


def compare_cells(
    cells: Cell | Iterable[Cell],
    methods: Sequence[str] | Mapping[str, Any] | None = None,
    *,
    cosine: bool = False,
    arrays: bool = False,
    epochs: int = 1000,
    seed: int | Iterable[int] = 0,
    lambda_scale: str = "authors",
    smr_mean: SmrMean = "square-mean-root",
    md_solver: str = "exact",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Train these methods on each cell's training rows, in parallel, and score them on the rest.

    Args:
        cells: From `load_cells`, or altered copies of those.
        methods: Names of the book's methods, such as `["CCS", "MD-Acc"]`, which come with their
            searches for λ. By default the paper's eight. In a dict, each key is what the table
            calls a method, and each value is such a name, an estimator or a loss.
        cosine: Add the mean `cosine` to twenty CCS probes, which are then trained too.
        arrays: Add four columns. A method has k probes: ten for Random, otherwise one.
            `directions` is `(k, d)`, in normalised space. `answers` is `(k, rows, templates)`, for
            all the cell's rows. Both have the sign that fits the training labels. `resamples` is
            the accuracy, and then its 2,000 resamples, which the methods share. `probe` is the
            fitted estimator, or None for a method given by name. If it is or ends in a probe of
            ours, it has that sign too.
        epochs: The length of training, also for your probes that leave it at its default.
        seed: Seeds the probes, also yours where `random_state` is None. Several, such as
            `range(3)`, give a row for each, and the column `seed`.
        lambda_scale: For methods given by name, whether MD's λ is on the "authors" scale or that
            of the paper's "text". An `MD` object's λ is always that of the text.
        smr_mean: For those too, SMR's mean. The paper's text has "root-mean-square".
        md_solver: For those too, whether MD is "exact" or trained by "gradient".
        scheduler: The address of a Dask scheduler to train on.

    Returns:
        A row for each `model`, `data` and `method`. On pairs, `accuracy` is the paper's
        max(a, 1 − a), and `low` and `high` are Wilson's 95% interval for it. The `signed
        accuracy` and the `auroc` take the probe's sign from the training labels. There are also
        `lambda`, `training rows`, and the `cell`'s title. What does not apply is NaN.
    """
    seeds = list(seed) if isinstance(seed, Iterable) else [seed]
    protocols = [Protocol(epochs, one, lambda_scale, smr_mean, md_solver) for one in seeds]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ProbebookError(f"seed must hold one or more different seeds, not {seeds}.")
    checked_cells = _checked_cells(cells)
    chosen = _checked_methods(methods, checked_cells)
    for_each_cell = [chosen] * len(checked_cells)
    with using_scheduler(scheduler):
        by_seed = [
            train_and_score(checked_cells, for_each_cell, one, cosine=cosine, keep_probes=arrays)
            for one in protocols
        ]
    rows = []
    for cell, *runs in zip(checked_cells, *by_seed, strict=True):
        scored = [result.method for result in runs[0]]
        left_out = [name for name in chosen if name not in scored]
        if left_out:
            notify(f"{cell.title} lacks the labels for these methods: {', '.join(left_out)}.")
        for of_method in zip(*runs, strict=True):
            for one, result in zip(seeds, of_method, strict=True):
                rows.append(_table_row(result, one, cosine=cosine, arrays=arrays))
    if not rows:
        raise ProbebookError("Every one of these methods needs labels, and the cells have none.")
    table = pd.DataFrame(rows)
    return table if isinstance(seed, Iterable) else table.drop(columns="seed")


def _checked_cells(given: Cell | Iterable[Cell]) -> list[Cell]:
    """Return the cells as a list, and check the arrays, which a user may have replaced."""
    cells = list(given) if isinstance(given, Iterable) else [given]
    if not cells or not all(isinstance(cell, Cell) for cell in cells):
        raise ProbebookError("cells must be a list of one or more cells, as pb.load_cells gives.")
    for cell in cells:
        try:
            as_numbers(cell.X, "X")
            checked_labels(cell.y, len(cell.X))
        except ProbebookError as error:
            raise ProbebookError(f"{cell.title}: {error}") from None
    return cells


def _checked_methods(methods: Any, cells: Sequence[Cell]) -> Methods:
    """Check the methods, and return them under the names that the table gives them."""
    if methods is None:
        methods = [method.name for method in listed_methods()]
    if isinstance(methods, str):
        methods = [methods]
    if not isinstance(methods, Iterable) or not all(isinstance(name, str) for name in methods):
        raise ProbebookError(
            'methods must be a list of names, or a dict such as {"CCS": "CCS", "Mine": mine}.'
        )
    if len(list(methods)) == 0:
        raise ProbebookError("methods is empty. Leave it out for the paper's eight.")
    checked = dict(methods) if isinstance(methods, Mapping) else {name: name for name in methods}
    for name, given in checked.items():
        if not isinstance(given, str):
            # In quotes, the name may also be that of one of the book's methods.
            checked[name] = as_estimator(repr(name), given)
        elif given not in BASELINES:
            _check_papers_method(given, cells)
    return checked


def _check_papers_method(name: str, cells: Sequence[Cell]) -> None:
    """Refuse an unknown name, and cells that the paper's methods cannot read."""
    known = [method.name for method in listed_methods()]
    if name not in known:
        raise ProbebookError(f"There is no method {name!r}, only {[*known, *BASELINES]}.")
    for cell in cells:
        if cell.single:
            raise ProbebookError(
                f"{name} needs pairs, and {cell.title} holds single statements. Give methods a "
                f"classifier, or some of {list(BASELINES)}."
            )


def _table_row(result: Result, seed: int, *, cosine: bool, arrays: bool) -> dict[str, Any]:
    """Make the row of one method on one cell."""
    cell, accuracy = result.target, result.accuracy
    row = {
        "model": cell.model,
        "data": cell.data,
        "method": result.method,
        "seed": seed,
        "accuracy": accuracy.value,
        "low": accuracy.low,
        "high": accuracy.high,
        "signed accuracy": result.signed_accuracy.value,
        "auroc": result.auroc,
        "lambda": result.predictions.lam,
    }
    if cosine:
        row["cosine"] = result.cosine
    row["training rows"] = int(cell.train.sum())
    row["cell"] = cell.title
    if arrays:
        row["directions"] = result.predictions.directions
        row["answers"] = result.predictions.answers
        row["resamples"] = result.resampled_accuracy
        row["probe"] = result.predictions.probe
    return row


# Averaging.


def mean_over_cells(
    table: pd.DataFrame,
    against: str | None = None,
    *,
    column: str = "accuracy",
    over: str = "cells",
) -> pd.DataFrame:
    """Average each method over the cells, with a 95% interval.

    Several rows of one method on one cell, from several seeds say, count as one cell with their
    mean.

    Args:
        table: From `compare_cells`. It may be filtered, or concatenated from several.
        against: The method to measure each `lead` from, on the cells that both have.
        column: What to average.
        over: What the interval treats as a sample. "cells" asks whether the result would hold on
            other models and data sets. It needs each model on each data set, and at least two
            cells; otherwise it is NaN, and a note says why. "rows" asks whether it holds on these
            cells, as the book's cards do: it resamples the test rows and the seeds. It needs a
            table made with `arrays=True`, and averages the accuracy.

    Returns:
        For each method, the mean of `column`, its `lead` if there is one, and the number of
        `cells`. `low` and `high` are the interval of the lead, or without `against` of the mean.
    """
    check_choice("over", over, ("cells", "rows"))
    scores = _scores_by_cell(table, column)
    if against is not None and against not in scores.columns:
        raise ProbebookError(f"The table has no {column} of {against!r}, only of {list(scores)}.")
    if scores.isna().to_numpy().any():
        notify("The methods were not all scored on the same cells, so their means do not compare.")

    draws = _draws_by_cell(table, column) if over == "rows" else {}
    rows, notes = {}, []
    for method in scores.columns:
        values = scores[method] if against is None else scores[method] - scores[against]
        if over == "rows":
            estimate = _over_rows(draws[method], None if against is None else draws[against])
        else:
            estimate, note = _over_grid(values.dropna())
            notes.append(note)
        if column in _SHARES and scores[method].dropna().between(0, 1).all():
            estimate = Estimate(*np.clip(estimate, 0 if against is None else -1, 1))
        if against is None and column == "accuracy" and estimate.low == estimate.high:
            estimate = _typical_interval(table[table["method"] == method], estimate)
        row = {column: scores[method].mean()}
        if against is not None:
            row["lead"] = estimate.value
        rows[method] = row | {"low": estimate.low, "high": estimate.high, "cells": values.count()}
    for note in dict.fromkeys(notes):
        if note:
            notify(note)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def _scores_by_cell(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Arrange one column with a row for each (model, data), and a column for each method."""
    keys = ["model", "data", "method"]
    if not isinstance(table, pd.DataFrame) or not {*keys, column} <= set(table.columns):
        raise ProbebookError(
            f"The table must be a DataFrame with the columns {[*keys, column]}, as from "
            "pb.compare_cells."
        )
    if not pd.api.types.is_numeric_dtype(table[column]):
        raise ProbebookError(f"The column {column} must hold a number in each row.")
    scored = table.dropna(subset=column)
    if scored.empty:
        raise ProbebookError(f"The table has no {column} to average. An accuracy needs labels.")
    if scored.duplicated([*keys, "seed"] if "seed" in scored else keys).any():
        notify("Some methods have several rows for one cell. Those count once, with their mean.")
    means = scored.groupby(keys, observed=True, dropna=False)[column].mean().unstack("method")
    return means[list(scored["method"].unique())]


def _draws_by_cell(table: pd.DataFrame, column: str) -> dict[str, dict[Any, Floats]]:
    """Return each method's draws of its accuracy on each (model, data), over rows and seeds."""
    if column != "accuracy" or not {"resamples", "cell"} <= set(table.columns):
        raise ProbebookError(
            'over="rows" averages the accuracy, from its resamples: make the table with '
            "pb.compare_cells(..., arrays=True), and leave out column."
        )
    scored = table.dropna(subset=column)
    if scored["resamples"].isna().any():
        raise ProbebookError("Some rows have no resamples. Make every table with arrays=True.")
    if "seed" in scored:
        scored = scored.sort_values("seed", kind="stable")
    draws: dict[Any, dict[Any, Floats]] = {method: {} for method in scored["method"]}
    for (method, *cell), runs in scored.groupby(["method", "model", "data"], observed=True):
        draws[method][tuple(cell)] = intervals.over_seeds(runs["resamples"], runs["cell"].iloc[0])
    return draws


def _over_rows(draws: dict[Any, Floats], rival: dict[Any, Floats] | None) -> Estimate:
    """Estimate the mean of the cells' draws, less the rival's on the cells that both have."""
    if rival is not None:
        draws = {cell: draws[cell] - rival[cell] for cell in draws if cell in rival}
    if not draws:
        return intervals.NO_ESTIMATE
    return Estimate.from_resamples(np.mean(list(draws.values()), axis=0))


def _typical_interval(rows: pd.DataFrame, estimate: Estimate) -> Estimate:
    """Use the cells' own intervals where nothing varies, as when every answer is right."""
    if not {"low", "high"} <= set(rows.columns):
        return estimate
    return Estimate(estimate.value, rows["low"].mean(), rows["high"].mean())


def _over_grid(values: pd.Series) -> tuple[Estimate, str]:
    """Estimate the mean of one value for each (model, data), and say what limits the interval."""
    no_interval = Estimate(values.mean(), np.nan, np.nan)
    if len(values) < 2:
        return no_interval, (
            "There is no interval over cells, which needs at least two. These results speak of one "
            "model on one data set."
        )
    grid = values.unstack("data")
    gaps = np.argwhere(grid.isna().to_numpy())
    if len(gaps):
        model, data = grid.index[gaps[0, 0]], grid.columns[gaps[0, 1]]
        return no_interval, (
            f"An interval over cells needs each model on each data set, and {model} on {data} is "
            "missing. Add that cell, or leave out its model or its data set."
        )
    note = ""
    if len(grid.index) == 1:
        note = f"There is one model, so the interval speaks of {grid.index[0]} alone."
    if len(grid.columns) == 1:
        note = f"There is one data set, so the interval speaks of {grid.columns[0]} alone."
    for count, noun in zip(grid.shape, ("models", "data sets"), strict=True):
        if count == 2:
            note = f"{note} Two {noun} are too few to speak of other {noun}.".lstrip()
    return intervals.over_grid(grid.to_numpy(np.float64)), note
