"""A user's comparison, transfer between files, and the choice of a layer."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score

import probebook as pb
from probebook.evaluation.cells import Cell
from probebook.probes.baselines import Logistic
from probebook.probes.protocol import Protocol
from probebook.store.activations import Activations
from probebook_app.extracting.writing import save_activations
from probebook_app.loading import extracted_path
from probebook_app.probing import transfer
from probebook_app.probing.chance import chance_p_value
from probebook_app.probing.layers import choose_layer, cross_validate, folds
from probebook_app.probing.transfer import compare_across

BASELINES = ["Mass-mean", "LDA", "Logistic"]


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)


def stored(layers, y, groups=None, name="d"):
    """From one array `(n, halves, d)` for each layer. The first 60% train."""
    n = len(y)
    return Activations(
        {"decoder": np.stack(layers, 2)[:, None]}, {"decoder": list(range(len(layers)))}, y,
        np.arange(n) < 0.6 * n, np.arange(n), [f"{name}{k}" for k in range(n)],
        np.tile([0, 1], (n, 1)), None, {"model": "m", "data": name, "kind": "decoder"}, groups,
    )  # fmt: skip


def choice_in(file, probe):
    return choose_layer([Cell.from_activations(file)], file.layers["decoder"], probe)


def test_baselines_join_the_eight_and_auroc_is_scikit_learns(planted):
    X, y = planted(signal=0.5)
    frame = pb.compare(X, y, train=np.arange(120) < 72, baselines=True, epochs=5).set_index(
        "method"
    )
    assert (len(frame), list(frame.index[8:])) == (11, BASELINES)
    for name, probe in {"PCA": pb.DisplacementPCA(), "Mass-mean": pb.MassMean()}.items():
        margins = probe.fit(X[:72], y[:72]).decision_function(X[72:])
        assert frame["auroc"][name] == pytest.approx(roc_auc_score(y[72:], margins))


def test_single_statements_get_the_baselines_and_any_classifier(planted):
    X, y = planted(signal=1)
    A, ridge = X[:, 1], RidgeClassifier()
    y[72:] = 1 - y[72:]  # An accuracy below chance must show.
    frame = pb.compare(A, y, train=np.arange(120) < 72, methods={"Ridge": ridge}).set_index(
        "method"
    )
    assert list(frame.index) == [*BASELINES, "Ridge"]
    assert frame["accuracy"]["Ridge"] == ridge.fit(A[:72], y[:72]).score(A[72:], y[72:]) < 0.4
    with pytest.raises(pb.ProbebookError, match="--negations"):
        pb.compare(A)


@pytest.mark.parametrize("single", [True, False])
def test_transfer_shows_a_reversed_direction_and_forgives_an_offset(run, planted, tmp_path, single):
    X, y = planted(240, signal=4)
    X = X[:, 1] if single else X
    np.savez(tmp_path / "a.npz", X=X[:120], y=y[:120])
    np.savez(tmp_path / "b.npz", X=X[120:] + 30 * X[0], y=1 - y[120:])
    command = ["compare", tmp_path / "a.npz", tmp_path / "b.npz", "--epochs", 60]
    rows = json.loads(run(*command, "--json")[1])
    assert len(rows) == 4 * (3 if single else 11)
    for row in (row for row in rows if row["method"] != "Random"):
        expected = float(row["trained_on"] == row["tested_on"])
        assert [row["accuracy"], row["auroc"]] == pytest.approx([expected] * 2, abs=0.2), row
    last = run(*command)[1].splitlines()[-1].split()
    assert last[:2] == ["b.npz", f"{rows[-2]['accuracy']:.3f}"]


def test_transfer_leaves_out_rows_whose_group_trained(planted):
    X, y = planted(100)
    cells = [
        Cell.from_activations(stored([X[:, 1:]], y, groups, name))
        for name, groups in (("a", np.arange(100)), ("b", (np.arange(100) + 10) % 100))
    ]
    frame = transfer.table(compare_across(cells, Protocol(), {}, baselines=True))
    assert frame.query("method == 'LDA'")["test rows"].tolist() == [40, 30, 30, 40]


def test_models_and_files_of_one_name_are_told_apart(planted, tmp_path):
    X, y = planted()
    models, datasets = ["alice/gpt2", "bob/gpt2", "eve/bert"], ["a/x.csv", "b/x.csv"]
    for model, data in itertools.product(models, datasets):
        file = stored([X], y, name="x.csv")
        file.provenance["model"] = model
        save_activations(
            replace(file, hashes=[f"{k:032x}" for k in range(len(y))]),
            extracted_path(tmp_path, model, data, -1),
        )
    cells = pb.load_cells(models, datasets, folder=tmp_path)
    assert [cell.title for cell in cells[1::2]] == [
        f"{model} on b/x.csv" for model in ("alice/gpt2", "bob/gpt2", "bert")
    ]


def test_the_choice_of_a_layer_is_cached(planted, private_cache):
    X, y = planted()
    cell = Cell.from_activations(stored([X, 2 * X], y))
    first, again = (cross_validate(cell, pb.MD(), "side") for _ in range(2))
    assert first.equals(again)
    assert len(list(private_cache.rglob("*.safetensors"))) == 1


def test_arrays_are_split_by_their_groups(run, planted, tmp_path):
    X, y = planted()
    groups = np.array(list("abcdefghijkl")).repeat(10)
    np.savez(tmp_path / "a.npz", X=X, y=y, groups=groups)
    train = pb.load_activations(tmp_path / "a.npz").train
    assert (train.sum(), set(groups[train]) & set(groups[~train])) == (70, set())
    with pytest.raises(pb.ProbebookError, match="both sides"):
        pb.compare(X, y, groups=groups, train=np.arange(120) < 72)


def test_every_inner_split_keeps_groups_whole(planted):
    X, y = planted()
    cell = Cell.from_activations(stored([X], y, np.arange(120) // 4))
    assert (np.sum(folds(cell), 0) == cell.train).all()
    for held in (fold[cell.train] for fold in folds(cell)):
        assert 16 <= held.sum() <= 32
        assert not np.ptp(held.reshape(-1, 4).astype(int), axis=1).any()


@pytest.mark.parametrize("probe", [pb.MD("auto"), Logistic()], ids=["MD", "Logistic"])
def test_the_layer_is_chosen_on_training_rows_alone(planted, probe):
    (none, y), (clear, _) = planted(signal=0), planted(signal=2)
    on_test, on_training = none.copy(), none.copy()
    on_test[72:], on_training[:72] = clear[72:], clear[:72]
    choice = choice_in(stored([0 * none, on_test, on_training, none], y), probe)
    assert (choice.layer, choice.beats_chance) == (2, True)
    assert choice.frame["accuracy"].isna().tolist() == [True, False, False, False]


def test_the_best_of_many_layers_of_noise_is_called_chance():
    rng, y = np.random.default_rng(1), np.arange(100) % 2
    choice = choice_in(stored(list(rng.normal(size=(30, 100, 1, 5))), y), pb.MassMean())
    assert choice.frame["p"].min() < 0.05  # Alone, it would pass for a signal.
    assert choice.beats_chance is False
    assert "at chance on all of the 30 layers" in str(choice)


def test_the_test_of_chance_keeps_its_level_where_groups_are_near_duplicates():
    rng, groups = np.random.default_rng(0), np.arange(200) // 5
    draws = rng.integers(2, size=(200, 2, 40))[..., groups]
    rows, whole = (np.mean([chance_p_value(*d, g) < 0.05 for d in draws]) for g in (None, groups))
    assert whole <= 0.05 < 0.15 < rows
    y = np.arange(200) % 2  # Two large groups that each hold both labels lose nothing.
    assert chance_p_value(y, y, groups // 20) == chance_p_value(y, y)


def test_a_layer_that_only_memorises_groups_is_not_chosen():
    rng, groups = np.random.default_rng(0), np.arange(200) // 5
    y = groups % 2
    memorable = rng.normal(size=(40, 1, 60))[groups]
    truthful = rng.normal(size=(200, 1, 60)) + 0.45 * y[:, None, None]
    file = stored([memorable, truthful], y, groups)
    assert choice_in(replace(file, groups=None), Logistic()).layer == 0
    assert choice_in(file, Logistic()).layer == 1


def test_without_labels_the_contrast_chooses_and_says_so(planted):
    layers = [planted(signal=signal)[0] for signal in (0, 3, 0.5)]
    choice = choice_in(stored(layers, np.full(120, -1)), pb.MD("auto"))
    assert (choice.layer, choice.beats_chance) == (1, None)
    assert "may be at chance" in str(choice)


def test_a_method_named_like_a_baseline_stands_beside_it_and_gets_its_sign(planted):
    class Backwards(pb.MassMean):
        def fit(self, X, y):
            super().fit(X, y).direction_ *= -1
            return self

    frame = pb.compare(*planted(), methods={"LDA": Backwards()}, baselines=True, epochs=2)
    assert (frame.set_index("method").loc[["LDA", "LDA (baseline)"], "auroc"] > 0.9).all()
