"""The public calls on many cells, and the checks on cells that are used together."""

import functools
import importlib
import json
import os
import re
import tracemalloc
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import probebook as pb
from probebook import recorded
from probebook.evaluation import intervals
from probebook.probes.protocol import Protocol
from probebook.store.activations import Activations
from probebook_app.loading import find_recording
from probebook_app.probing.matching import check_same_model
from probebook_app.probing.transfer import compare_across

ROOT = Path(__file__).parents[3]
EIGHT = ["CCS", "MD-CCS", "MD-Acc", "MA", "SMR", "PCA", "Random", "Supervised"]


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)


@pytest.fixture
def cells(planted):
    train = np.arange(120) < 72
    return [
        pb.Cell("m", "", data, *planted(templates=1, signal=0.5, seed=seed), train)
        for seed, data in enumerate("ab")
    ]


def from_file(cell, layer=0, part="decoder", keys=None, **provenance):
    """The cell, as if it came from an activation file with this provenance."""
    rows = np.arange(len(cell.y))
    file = Activations(
        states={part: cell.X[..., None, :]},
        layers={part: [layer]},
        labels=cell.y,
        train=cell.train,
        rows=rows,
        hashes=[f"{cell.data}{row}" for row in rows],
        answer_order=np.tile([0, 1], (len(rows), 1)),
        zero_shot=None,
        provenance={"model": "final", "revision": "1", "data": cell.data, "kind": part}
        | provenance,
        content_keys=keys,
    )
    return pb.Cell.from_activations(file)


def test_the_twenty_cells_are_in_the_books_order_and_can_be_narrowed():
    cells = pb.load_cells()
    assert [cell.data for cell in cells] == recorded.GRID_DATASETS * 4
    assert [cell.part for cell in cells[::5]] == ["encoder", "decoder", "encoder", "decoder"]
    assert len({(cell.model, cell.data) for cell in cells}) == 20
    (again,) = pb.load_cells(cells[6].model, cells[6].data)
    assert (again.X == cells[6].X).all()
    assert pb.compare_cells(again, ["PCA"])["model"].tolist() == ["google/flan-t5-base decoder"]
    (one,) = pb.load_cells(models="gpt-neo-125m", datasets="BoolQ")
    (same,) = pb.load_cells(datasets=[find_recording(recorded.GPT_NEO, "boolq").path])
    assert (one.X == cells[17].X).all() and (same.X == one.X).all()
    with pytest.raises(pb.ProbebookError, match="takes no model"):
        pb.load_cells("gpt2", "mine.safetensors")


def test_the_larger_recordings_are_cells_too(monkeypatch, tmp_path):
    assert [cell.layer for cell in pb.load_cells("SmolLM2-360M-Instruct")] == [21] * 5
    assert [cell.layer for cell in pb.load_cells("SmolLM2-1.7B-Instruct")] == [14] * 6
    assert [cell.X.shape for cell in pb.load_cells("flan-t5-large")] == [(1000, 10, 2, 1024)] * 2
    monkeypatch.setenv(recorded.LARGER_FOLDER, str(tmp_path))
    with pytest.raises(pb.ProbebookError, match="Clone the repository"):
        pb.load_cells("flan-t5-large")


def test_a_copy_of_a_cell_keeps_its_test_rows(cells):
    cell = cells[0]
    for fewer in (cell.subset(train=30), replace(cell, train=np.arange(120) < 30)):
        assert len(fewer.X_train) == 30
        np.testing.assert_array_equal(replace(fewer, data="copy").X_test, cell.X_test)
    assert not (cell.subset(train=30).train & ~cell.subset(train=50).train).any()
    assert len(replace(cell, train=~cell.train, held_out=cell.train).y_test) == 72
    with pytest.raises(pb.ProbebookError, match="give held_out"):
        replace(cell, train=~cell.train)
    with pytest.raises(pb.ProbebookError, match="from 2 to 72"):
        cell.subset(train=73)


@pytest.mark.parametrize("solver", ["exact", "gradient"])
def test_each_method_alone_gives_the_books_numbers(cells, solver):
    options = {"epochs": 4, "seed": 3, "md_solver": solver}
    alone = pd.concat(pb.compare_cells(cells[0], name, cosine=True, **options) for name in EIGHT)
    book = pb.compare_cells(cells[0], cosine=True, **options)
    columns = ["accuracy", "low", "high", "signed accuracy", "lambda", "cosine"]
    np.testing.assert_allclose(alone[columns], book[columns], rtol=1e-12)


def test_only_what_is_asked_and_not_yet_stored_is_trained(cells, monkeypatch):
    pb.compare_cells(cells[0], epochs=2)
    pb.compare_cells(cells[1], ["Random"], epochs=2)
    monkeypatch.delattr(torch.autograd, "grad")  # Nothing can train by gradient any more.
    assert list(pb.compare_cells(cells[0], ["MA", "CCS"], epochs=2)["method"]) == ["MA", "CCS"]
    assert len(pb.compare(cells[0].X, cells[0].y, train=cells[0].train, epochs=2)) == 8
    assert len(pb.compare_cells(cells[1], ["CCS", "MD-CCS", "MD-Acc", "PCA"], epochs=2)) == 4
    with pytest.raises(AttributeError, match="grad"):
        pb.compare_cells(cells[1], ["MA"], epochs=2)


def test_an_estimator_under_any_name_scores_as_it_does_alone(cells):
    table = pb.compare_cells(cells, {"CCS": pb.MD(0.3), "Theirs": "PCA"}, arrays=True)
    assert list(table["method"]) == ["CCS", "Theirs"] * 2
    for row, probe in zip(
        table.iloc[2:].itertuples(), (pb.MD(0.3), pb.DisplacementPCA()), strict=True
    ):
        cell = cells[1]
        predicted = probe.fit(cell.X_train, cell.y_train).predict(cell.X_test)
        assert row.accuracy == row.resamples[0] == pb.sign_free_accuracy(cell.y_test, predicted)
        np.testing.assert_allclose(row.directions[0], probe.direction_)
        np.testing.assert_array_equal(row.answers[0, cell.test, 0], predicted)


def test_cells_without_labels_or_without_pairs(cells, caplog):
    unlabelled = replace(cells[0], y=np.full(120, -1))
    table = pb.compare_cells([unlabelled, cells[1]], ["PCA", "MD-Acc", "LDA"], arrays=True)
    assert table["accuracy"].isna().tolist() == [True, False, False, False]
    assert "lacks the labels for these methods: MD-Acc, LDA" in caplog.text
    single = replace(cells[0], X=cells[0].X[:, :, 1:])
    expected = pb.MassMean().fit(single.X_train, single.y_train).score(single.X_test, single.y_test)
    assert pb.compare_cells(single, "Mass-mean")["accuracy"][0] == pytest.approx(expected)
    with pytest.raises(pb.ProbebookError, match="CCS needs pairs"):
        pb.compare_cells(single)


@pytest.mark.parametrize(
    ("methods", "message"),
    [(["MD"], "no method 'MD'"), ([pb.MD()], "or a dict"), ({}, "empty"), ({"a": 3}, "not int")],
)
def test_bad_methods_are_refused(cells, methods, message):
    with pytest.raises(pb.ProbebookError, match=message):
        pb.compare_cells(cells, methods)


def test_a_cell_whose_false_rows_are_minus_one_is_refused(cells):
    with pytest.raises(pb.ProbebookError, match="Use 0 for false"):
        pb.compare_cells(replace(cells[0], y=2 * cells[0].y - 1), "PCA")


def test_a_classifier_of_rows_is_told_how_to_read_pairs(cells):
    with pytest.raises(pb.ProbebookError, match="Displacements"):
        pb.compare_cells(cells[0], {"Mine": LogisticRegression()})
    mine = make_pipeline(pb.Displacements(), LogisticRegression())
    accuracy = pb.compare_cells(cells[0], {"Mine": mine})["signed accuracy"][0]
    mine.fit(cells[0].X_train, cells[0].y_train)
    assert accuracy == pytest.approx(mine.score(cells[0].X_test, cells[0].y_test))


def test_workers_train_a_users_code_as_it_is_now(cells, tmp_path, monkeypatch, private_cache):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.syspath_prepend(tmp_path)
    source = (
        "import os\nimport probebook as pb\n"
        "class Mine(pb.MD):\n"
        "    def fit(self, X, y):\n"
        "        super().fit(X, y).lam_ = {}\n"
    )
    found = []
    for value in ("os.getpid()", "-1"):
        (tmp_path / "edited_method.py").write_text(source.format(value))
        module = importlib.reload(importlib.import_module("edited_method"))
        found.append(pb.compare_cells(cells, {"Mine": module.Mine()})["lambda"][0])
    assert found[0] != os.getpid()
    assert found[1] == -1
    assert not list(private_cache.rglob("*.safetensors"))


def test_a_lambda_trains_on_dask_as_it_does_here(cells):
    distributed = pytest.importorskip("distributed")
    methods = {"Mine": lambda negative, positive: (negative * positive).mean(-1), "PCA": "PCA"}
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", **settings
    ) as cluster:
        there = pb.compare_cells(cells, methods, epochs=5, scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 4
    pd.testing.assert_frame_equal(there, pb.compare_cells(cells, methods, epochs=5))


def test_dask_workers_train_a_users_loss_as_it_is_now(cells, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_loss.py").write_text(
        "import my_sign\ndef loss(n, p):\n    return my_sign.SIGN * (n * p).mean(-1)\n"
    )
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    found = []
    with distributed.LocalCluster(n_workers=1, **settings) as cluster:
        for sign in ("1", "-1"):
            (tmp_path / "my_sign.py").write_text(f"SIGN = {sign}")
            importlib.reload(importlib.import_module("my_sign"))
            methods = {"Mine": importlib.import_module("my_loss").loss}
            there, here = (
                pb.compare_cells(cells[0], methods, epochs=50, arrays=True, scheduler=address)
                for address in (cluster.scheduler_address, None)
            )
            found.append(there["probe"][0].direction_)
            np.testing.assert_allclose(found[-1], here["directions"][0][0], atol=1e-4)
    assert abs(found[0] @ found[1]) < 0.9


def test_a_negative_layer_counts_from_the_models_last():
    names = "SmolLM2-1.7B-Instruct", "cities"
    (cell,) = pb.load_cells(*names, layer=-11, device="cpu")  # It has the layers 0 to 24.
    assert cell.layer == 14
    np.testing.assert_array_equal(cell.X, pb.load_cells(*names, layer=14)[0].X)
    for model, data, layer in [(*names, -2), ("SmolLM2-360M-Instruct", "rte", -1)]:
        with pytest.raises(pb.ProbebookError, match="There is no layer"):
            pb.load_cells(model, data, layer=layer)


@pytest.mark.parametrize("states", [np.ones((9, 2, 3)), torch.ones(9, 2, 3), np.ones(9)])
def test_an_array_is_no_name(states):
    with pytest.raises(pb.ProbebookError, match="names"):
        pb.load_cells(states)


def published(name):
    """One of the tables that the published chapter `comparison` stores."""
    notebook = json.loads((ROOT / "notebooks/comparison.ipynb").read_text())
    outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", ())]
    stored = [one.get("data", {}).get("application/vnd.probebook.numbers+json") for one in outputs]
    (table,) = [json.loads(one["table"]) for one in stored if one and one["name"] == name]
    return pd.DataFrame(**table)


@pytest.fixture
def books_leads():
    """A table with MD-Acc's lead over CCS in each of the twenty cells."""
    frame = published("leads").rename(columns={"dataset": "data"})
    ccs = frame.assign(method="CCS", accuracy=0.5)
    return pd.concat([ccs, frame.assign(method="MD-Acc", accuracy=0.5 + frame["value"])])


def test_the_interval_is_the_books(books_leads):
    lead = published("finding-md-acc-lead-elsewhere").set_index("quantity").loc["lead"]
    twice_and_shuffled = pd.concat([books_leads] * 2).sample(frac=1, random_state=0)
    for table in (books_leads, twice_and_shuffled):
        row = pb.mean_over_cells(table, against="CCS").loc["MD-Acc"]
        assert list(row[["lead", "low", "high", "cells"]]) == pytest.approx(
            [*lead[["value", "low", "high"]], 20], abs=1e-7
        )


def test_one_model_gets_students_interval_and_a_gap_gets_none(books_leads, caplog):
    table = books_leads.query("model == 'gpt-neo-125m' and method == 'MD-Acc'")
    expected = scipy.stats.ttest_1samp(table["accuracy"], 0).confidence_interval()
    assert list(pb.mean_over_cells(table).loc["MD-Acc", ["low", "high"]]) == pytest.approx(expected)
    assert "gpt-neo-125m alone" in caplog.text
    for some, note in [(table[:1], "at least two"), (books_leads[:-1], "gpt-neo-125m on RTE")]:
        row = pb.mean_over_cells(some).loc["MD-Acc"]
        assert row.isna().tolist() == [False, True, True, False]
        assert note in caplog.text
    with pytest.raises(pb.ProbebookError, match="no accuracy of 'CCS'"):
        pb.mean_over_cells(table, against="CCS")


def test_the_manuals_recipe_runs(monkeypatch):
    page = (ROOT / "book/manual/cells.md").read_text()
    recipe, altering = re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)
    assert len(recipe.splitlines()) < 10
    narrowed = pb.load_cells("gpt-neo-125m", ["imdb", "rte"])
    monkeypatch.setattr(pb, "load_cells", lambda: narrowed)
    monkeypatch.setattr(pb, "compare_cells", functools.partial(pb.compare_cells, epochs=5))
    printed = []
    exec(recipe + altering, {"print": printed.append})
    means, altered = printed
    assert means["low"]["Mine"] < means["lead"]["Mine"] < means["high"]["Mine"]
    assert list(altered["training rows"]) == [300, 600, 600]


@pytest.mark.parametrize(
    ("difference", "message"),
    [
        ({"model": "other"}, "different models"),
        ({"revision": "2"}, "different models"),
        ({"base_revision": "2"}, "different models"),
        ({"layer": 1}, "different layers"),
        ({"part": "encoder"}, "different layers"),
        ({"pool": "mean"}, "pooling"),
    ],
)
def test_files_of_different_models_are_refused_even_after_bare_arrays(cells, difference, message):
    first, second = cells
    check_same_model([first, from_file(first), from_file(second)])
    mixed = [first, from_file(first), from_file(second, **difference)]
    with pytest.raises(pb.ProbebookError, match=message):
        compare_across(mixed, Protocol(), {}, baselines=True)


def test_transfer_knows_a_training_row_by_any_of_its_statements(cells):
    first, second = (replace(cell, X=cell.X[:, :, 1:]) for cell in cells)
    source = from_file(first, keys=[(f"s{row}", f"not s{row}") for row in range(120)])
    target = from_file(second, keys=[(f"s{(row + 10) % 120}",) for row in range(120)])
    results = compare_across([source, target], Protocol(), {}, baselines=True)
    assert [result.test.sum() for result in results if result.method == "LDA"] == [48, 38, 38, 48]


def test_all_layers_and_no_seed_are_refused_plainly(cells):
    path = recorded.RECORDINGS[1].path
    with pytest.raises(pb.ProbebookError, match="One layer"):
        pb.load_activations(path, layer="all")
    with pytest.raises(pb.ProbebookError, match="seed must be"):
        pb.compare(cells[0].X, seed=None)


def test_a_large_bootstrap_has_the_same_resamples_and_does_not_hold_them():
    hits = np.random.default_rng(0).integers(2, size=(1, 3000)).astype(float)
    tracemalloc.start()
    means = intervals.resample(hits, "a").T
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    draws = np.random.RandomState(zlib.crc32(b"a")).randint(3000, size=(2000, 3000))
    np.testing.assert_array_equal(means[1:, 0], hits[0][draws].mean(1))
    assert peak < draws.nbytes / 20
