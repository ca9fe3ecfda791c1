"""The arrays that users bring: sorted, misnamed, damaged, or with few labels."""

import json
import re
import zipfile

import numpy as np
import pytest
from sklearn.model_selection import train_test_split

import probebook as pb
from probebook.errors import ProbebookError


def test_sorted_rows_are_split_at_random_in_scikit_learns_shares(planted, tmp_path):
    y = np.repeat([1, 0], [130, 70])
    np.savez(file := tmp_path / "a.npz", X=planted(200)[0], y=y)
    train = pb.load_activations(file).train
    expected, _ = train_test_split(y, train_size=0.6, stratify=y)
    assert np.bincount(y[train]).tolist() == np.bincount(expected).tolist()
    assert all(0.35 < block.mean() < 0.85 for block in np.split(train, 4))
    assert train.tolist() == pb.load_activations(file).train.tolist()


@pytest.mark.parametrize("groups", [{}, {"groups": np.arange(200) // 2}])
def test_identical_rows_stay_on_one_side(planted, tmp_path, groups):
    X, y = planted(100)
    copies = np.concatenate([X[:50], X[50:, ::-1]])  # Some are the other way round.
    np.savez(file := tmp_path / "a.npz", X=[*X, *copies], y=[*y, *y[:50], *1 - y[50:]], **groups)
    train = pb.load_activations(file).train
    assert train[:100].tolist() == train[100:].tolist()
    assert train.mean() == pytest.approx(0.6, abs=0.03)


def test_noise_saved_twice_scores_chance_also_across_files(run, tmp_path, caplog):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 150)), np.arange(100) % 2
    assert pb.compare(np.tile(X, (2, 1)), np.tile(y, 2))["accuracy"].max() < 0.7
    order = rng.permutation(100)
    np.savez(tmp_path / "a.npz", X=X, y=y)
    np.savez(tmp_path / "b.npz", X=X[order], y=y[order])
    assert run("compare", tmp_path / "a.npz", tmp_path / "b.npz")[0] == 0
    assert "left out of the transfer" in caplog.text


def test_a_stored_split_stays(planted, tmp_path):
    X, y = planted()
    np.savez(tmp_path / "a.npz", X=X, y=y, train=np.arange(120) < 30)
    loaded = pb.load_activations(tmp_path / "a.npz")
    assert np.flatnonzero(loaded.train).tolist() == list(range(30))
    assert loaded.X.flags.writeable


def test_pairs_of_one_label_are_refused_by_compare_and_fit(run, planted, tmp_path):
    X, y = planted()
    with pytest.raises(ProbebookError, match="have the same label, 0"):
        pb.compare(X, y, train=y == 0, epochs=1)
    np.savez(file := tmp_path / "a.npz", X=X, y=np.ones(120))
    for command in (["compare", file], ["fit", file, "--out", tmp_path / "p"]):
        status, _, errors = run(*command)
        assert (status, "Flip half" in errors) == (1, True)
    assert not (tmp_path / "p").exists()


def test_the_test_labels_do_not_choose_the_sign(planted):
    X, y = planted(signal=4)
    train = np.arange(120) < 72
    table = pb.compare(X, np.where(train, y, 1 - y), train=train, epochs=1).set_index("method")
    assert table.loc["MD-Acc", ["accuracy", "sign_free_accuracy"]].tolist() == [0, 1]


def test_each_score_of_a_transfer_stands_under_its_method_and_files(run, planted, tmp_path):
    files = [tmp_path / name for name in ("z.npz", "a.npz", "m.npz")]
    for seed, file in enumerate(files):
        X, y = planted(seed=seed, signal=0.5)
        np.savez(file, X=X[:, 1], y=y)
    rows = json.loads(run("compare", *files, "--json")[1])
    printed = run("compare", *files)[1].partition("tested on")[2]
    assert printed.split()[:3] == ["z.npz", "a.npz", "m.npz"]
    expected = [f"{row['accuracy']:.3f} ({row['auroc']:.3f})" for row in rows]
    methods = list(dict.fromkeys(row["method"] for row in rows))
    order = sorted(range(27), key=lambda k: methods.index(rows[k]["method"]))
    assert re.findall(r"\d\.\d+ \(.+?\)", printed) == [expected[k] for k in order]
    assert re.findall("|".join(methods), printed) == methods


@pytest.mark.parametrize("name", ["labels", "Y", "y_true", "target"])
def test_labels_under_another_name_are_refused(planted, tmp_path, name):
    np.savez(tmp_path / "a.npz", **dict(zip(["X", name], planted(), strict=True)))
    with pytest.raises(ProbebookError, match=f"holds '{name}' but no y"):
        pb.load_activations(tmp_path / "a.npz")


def test_other_arrays_are_named_as_unread_unless_they_would_change_the_split(
    planted, tmp_path, caplog
):
    X, y = planted()
    np.savez(tmp_path / "a.npz", X=X, y=y, lengths=y)
    pb.load_activations(tmp_path / "a.npz")
    assert "not read: lengths" in caplog.text
    for name in ("is_train", "test_mask", "group"):
        np.savez(tmp_path / "a.npz", X=X, y=y, **{name: y > 0})
        with pytest.raises(ProbebookError, match=f"holds '{name}' but no"):
            pb.load_activations(tmp_path / "a.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_any_damaged_byte_is_refused_or_harmless(planted, tmp_path, save):
    X, y = planted(6, 2)
    save(file := tmp_path / "a.npz", X=X, y=y)
    whole, refused = file.read_bytes(), 0
    for k in range(len(whole)):
        file.write_bytes(whole[:k] + bytes([whole[k] ^ 0x41]) + whole[k + 1 :])
        try:
            found = pb.load_activations(file)
        except ProbebookError:
            refused += 1
        else:
            assert (found.X[:, 0].tolist(), found.y.tolist()) == (X.tolist(), y.tolist()), k
    assert refused > len(whole) / 2


def test_a_file_is_known_by_its_contents(run, tiny, pairs_file, planted, tmp_path, caplog):
    run("extract", "--model", tiny("gpt2"), "--data", pairs_file, "--out", tmp_path / "a.npz")
    assert "is safetensors" in caplog.text
    assert run("fit", tmp_path / "a.npz", "--layer", 2, "--out", tmp_path / "p")[0] == 0
    with (tmp_path / "b.safetensors").open("wb") as file:
        np.savez(file, X=planted()[0])
    assert len(pb.load_activations(tmp_path / "b.safetensors").X) == 120
    np.save(tmp_path / "c.npy", planted()[0])
    assert "numpy.savez(file, X=X" in run("compare", tmp_path / "c.npy")[2]
    with zipfile.ZipFile(tmp_path / "d.pt", "w") as archive:
        archive.writestr("data.pkl", "")
    assert "must hold an array X" in run("compare", tmp_path / "d.pt")[2]


@pytest.mark.parametrize("rows", [[0, 1], [198, 199], [0, 199], [5]])
def test_a_few_labels_choose_the_sign_wherever_they_lie(run, planted, tmp_path, rows):
    X, y = planted(200, signal=4)
    for truth in (y, 1 - y):
        few = np.where(np.isin(np.arange(200), rows), truth, -1)
        np.savez(tmp_path / "a.npz", X=X, y=few)
        assert run("fit", tmp_path / "a.npz", "--out", tmp_path / "p")[0] == 0
        assert pb.load_probe(tmp_path / "p").score(X, truth) > 0.95


def test_labels_on_one_side_train_a_probe_but_give_no_accuracy(run, planted, tmp_path, caplog):
    X, y = planted(200, signal=4)
    rows = np.arange(200)
    np.savez(file := tmp_path / "a.npz", X=X, y=np.where(rows < 30, y, -1), train=rows < 120)
    assert run("fit", file, "--method", "supervised", "--out", tmp_path / "p")[0] == 0
    assert pb.load_probe(tmp_path / "p").score(X, y) > 0.95
    rows = json.loads(run("compare", file, "--json", "--epochs", 2)[1])
    assert {row["accuracy"] for row in rows} == {None}
    assert "no test accuracy" in caplog.text
    assert "labels are not used" in caplog.text
