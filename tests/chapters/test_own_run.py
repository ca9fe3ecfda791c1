"""The chapters result, layers and checks, on files such as a user has."""

import dataclasses

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tests.app.book.own_books import saved, states
from tests.chapters.marks import Marks

from probebook.errors import NotApplicable


def whole(cell):
    return cell


class Names(list):
    """A list that the fixture `chapter` can remember its run by."""

    def __hash__(self):
        return hash(tuple(self))


@pytest.fixture
def on_files(chapter, tmp_path):
    def run(name, *files):
        return chapter(name, whole, models=Names([""]), datasets=Names(saved(tmp_path, *files)))

    return run


def panel(row):
    return f"{row['cell']}\n{row['part']}"


def test_the_result_draws_its_scores(on_files):
    shown = on_files("result", states([0.6]), states([0.4], seed=1)).shown
    Marks("value", "reader", ("accuracy", ""), "cell", band="x").check(*shown["result"])
    Marks("x", "y", ("margin", "component"), lambda row: f"{panel(row)} layer 0").check(
        *shown["result-states"]
    )
    frame, figure = shown["result"]
    assert [axes.lines[0].get_xdata()[0] for axes in figure.axes] == list(frame["chance"][::2])
    assert (shown["result-transfer"][0]["low"] > 0.5).all()


@pytest.mark.parametrize(("signal", "lowest", "highest"), [(0, 0.3, 0.7), (4, 0.9, 1)])
def test_the_picture_separates_only_labels_that_the_states_hold(on_files, signal, lowest, highest):
    # With so many features, an axis would separate the rows that it was fitted on.
    file = states([0, signal, 0], single=True, d=150)
    points, _ = on_files("result", file).shown["result-states"]
    assert points["label"].tolist() == file.labels[~file.train].tolist()
    assert lowest < roc_auc_score(points["label"], points["x"]) <= highest
    assert signal == 0 or set(points["layer"]) == {1}


def test_states_on_one_line_get_no_axis_of_rounding_error(on_files):
    file = states([2], single=True)
    file.states["decoder"][:] = file.states["decoder"][..., :1]
    _, figure = on_files("result", file).shown["result-states"]
    assert np.ptp(figure.axes[0].get_ylim()) > 0.01


def test_the_result_survives_states_that_hold_only_the_label(on_files):
    file = states([0], single=True)
    file.states["decoder"][:] = file.labels[:, None, None, None, None]
    assert on_files("result", file).shown["result-methods-1"][0]["accuracy"].min() == 1


def test_at_chance_nothing_is_carried_over(on_files):
    assert "result-transfer" not in on_files("result", states([0]), states([0], seed=1)).shown


@pytest.mark.parametrize("single", [False, True])
def test_the_result_pictures_states_without_labels(on_files, single):
    shown = on_files("result", states([2], labelled=False, single=single)).shown
    assert set(shown["result-states"][0]["label"]) == {-1}
    assert ("result" in shown) == (not single)


def test_the_result_survives_states_that_hold_nothing(on_files):
    file = states([0, 0])
    file.states["decoder"][:] = 1
    assert set(on_files("result", file).shown) == {"result-setting", "finding-result-1"}


@pytest.mark.parametrize("name", ["result", "layers", "checks"])
def test_few_pairs_in_two_templates_with_some_labels_missing(on_files, name):
    file = states([0, 3, 3], rows=60)
    X = np.concatenate([file.states["decoder"], 2 * file.states["decoder"]], axis=1)
    file.labels[::4] = -1
    files = (
        dataclasses.replace(file, states={"decoder": X}),
        states([0, 3, 3], labelled=False, seed=1),
    )
    frame, _ = on_files(name, *files).shown["flatness" if name == "checks" else name]
    column = {"result": "value", "layers": "test accuracy", "checks": "accuracy"}[name]
    assert frame[column].max() == 1


def test_layers_reads_every_file_and_lists_the_firmest_mistakes(on_files):
    files = [states([0, 1, 0], single=True), states([1, 0, 0], single=True, seed=1)]
    shown = on_files("layers", *files).shown
    sweep, figure = shown["layers"]
    Marks("layer", "test accuracy", ("layer", "accuracy"), panel, "probe").check(sweep, figure)
    assert sweep[sweep["chosen"]]["layer"].tolist() == [1, 0]

    X, y = files[1].states["decoder"][:, 0, 0, 0], files[1].labels
    plain = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:120], y[:120])
    assert sweep["test accuracy"].iloc[3] == pytest.approx(plain.score(X[120:], y[120:]))
    rightness = plain.decision_function(X[120:]) * (2 * y[120:] - 1)
    assert shown["examples-2"][0]["row"].tolist()[:3] == (121 + rightness.argsort()[:3]).tolist()


def test_without_labels_layers_finds_the_contrast(on_files):
    sweep, _ = on_files("layers", states([0, 2, 0], labelled=False)).shown["layers"]
    assert sweep["held-out contrast"].tolist() == pytest.approx([0.5, 0.95, 0.5], abs=0.15)
    assert sweep["chosen"].tolist() == [False, True, False]


def test_one_layer_leaves_nothing_to_choose(on_files):
    with pytest.raises(NotApplicable, match="only one layer"):
        on_files("layers", states([2]))


def test_calibration_removes_a_bias_for_one_answer(on_files):
    file = states([0.3])
    file.labels[:] = np.arange(200) % 2
    preference = 5 + (2.0 * file.labels - 1)
    biased = np.stack([0 * preference, preference], 1)[:, None]
    shown = on_files("checks", dataclasses.replace(file, zero_shot=biased)).shown
    row = shown["zero-shot"][0].iloc[0]
    assert (row["pairs"], row["asking"]) == ("80 test", 1)
    assert shown["finding-asking"][0]["value"].item() == pytest.approx(row["MD"] - 1)


def test_a_second_feature_flattens_the_spectrum(on_files):
    one, two = states([3], rows=1000), states([3], rows=1000, seed=1)
    other = np.random.default_rng(2).choice([-3, 3], 1000)[:, None] * np.array([-1, 1])
    two.states["decoder"][..., 2:4] += other[:, None, :, None, None]
    flatness = on_files("checks", one, two).shown["flatness"][0]["flatness"]
    assert flatness.tolist() == pytest.approx([0, 1], abs=0.15)


def test_checks_draws_each_cell_and_finds_that_weak_features_are_flat(on_files):
    files = [states([signal], seed=k) for k, signal in enumerate(np.linspace(0.1, 1.2, 10))]
    shown = on_files("checks", *files).shown
    Marks("flatness", "accuracy", ("flatness", "accuracy")).check(*shown["flatness"])
    expected = shown["flatness"][0][["flatness", "accuracy"]].corr("spearman").iloc[0, 1]
    found = shown["finding-flatness"][0]["value"].item()
    assert found == pytest.approx(expected, abs=1e-6)
    assert found < -0.5
