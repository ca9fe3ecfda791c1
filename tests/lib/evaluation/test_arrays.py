"""The arrays that users bring: sorted, misnamed, damaged, or with few labels."""

import json
import zipfile

import numpy as np
import pytest

import probebook as pb
from probebook.errors import ProbebookError


@pytest.mark.parametrize(
    "y",
    [[0] * 100 + [1] * 100, [1] * 130 + [0] * 70, [0] * 6 + [1] * 6,
     [0] * 99 + [1, 0, -1] + [1] * 98],
)  # fmt: skip
def test_sorted_labels_are_refused_unless_the_split_is_given(run, planted, tmp_path, y):
    X, _ = planted(len(y))
    np.savez(file := tmp_path / "a.npz", X=X, y=y)
    for command in (["compare", file], ["fit", file, "--out", tmp_path / "p"]):
        status, _, errors = run(*command)
        assert (status, "sorted by label" in errors) == (1, True)
    with pytest.raises(ProbebookError, match="sorted by label"):
        pb.compare(X, y)
    np.savez(file, X=X, y=y, train=np.arange(len(y)) % 2 == 0)
    assert pb.load_activations(file).y.tolist() == y


def test_shuffled_labels_are_not_taken_for_sorted(tmp_path):
    rng = np.random.default_rng(0)
    for count in np.repeat([5, 20, 50, 500], 40):
        y = rng.random(count) < rng.uniform(0.2, 0.8)
        np.savez(tmp_path / "a.npz", X=np.ones((count, 2, 1)), y=y)
        assert len(pb.load_activations(tmp_path / "a.npz").y) == count


def test_a_split_that_trains_on_one_class_is_noted_once(planted, caplog):
    X, y = planted()
    pb.compare(X, y, train=y == 0, epochs=1)
    (message,) = caplog.messages
    assert "have the same label, 0" in message


@pytest.mark.parametrize("name", ["labels", "Y", "y_true", "target"])
def test_labels_under_another_name_are_refused(planted, tmp_path, name):
    np.savez(tmp_path / "a.npz", **dict(zip(["X", name], planted(), strict=True)))
    with pytest.raises(ProbebookError, match=f"holds '{name}' but no y"):
        pb.load_activations(tmp_path / "a.npz")


def test_other_arrays_are_named_as_unread(planted, tmp_path, caplog):
    X, y = planted()
    np.savez(tmp_path / "a.npz", X=X, y=y, is_train=y > 0)
    pb.load_activations(tmp_path / "a.npz")
    assert "not read: is_train" in caplog.text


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
    np.savez(file := tmp_path / "a.npz", X=X, y=np.where(np.arange(200) < 30, y, -1))
    assert run("fit", file, "--method", "supervised", "--out", tmp_path / "p")[0] == 0
    assert pb.load_probe(tmp_path / "p").score(X, y) > 0.95
    rows = json.loads(run("compare", file, "--json", "--epochs", 2)[1])
    assert {row["accuracy"] for row in rows} == {None}
    assert "no test accuracy" in caplog.text
    assert "labels are not used" in caplog.text
