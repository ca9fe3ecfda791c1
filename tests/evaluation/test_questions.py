"""The experiments of the later chapters, on planted data whose answer is known."""

import dataclasses

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import probebook as pb
from probebook import recorded
from probebook.evaluation import checks, layers
from probebook.evaluation.cells import Cell
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.gpp import meeting
from probebook.evaluation.loading import load_cell
from probebook.evaluation.questions import agreement, distractors, few_labels, rules, transfer
from probebook.probes.protocol import Protocol
from probebook.store import cache
from probebook.store.activations import Activations
from probebook.vision import embedded as images


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(cache.joblib, "cpu_count", lambda: 1)


@pytest.fixture
def cell(planted):
    X, y = planted(200, templates=1, signal=0.7)
    return Cell("m", "decoder", "a", X, y, np.arange(200) < 120)


def test_a_direction_carries_its_own_sign(cell):
    opposite = dataclasses.replace(cell, data="b", y=1 - cell.y)
    accuracy = transfer.directions(rules.apply_rules([cell, opposite])).set_index(["from", "to"])[
        "accuracy"
    ]
    home = cell.fit(pb.MD("auto")).score(cell.X_test, cell.y_test)
    assert list(accuracy) == pytest.approx([home, 1 - home, 1 - home, home])


def test_a_borrowed_lambda_and_the_advice_ignore_test_labels(cell, planted):
    X, y = planted(200, templates=1, signal=0.4, seed=1)
    cells, reports = [cell, dataclasses.replace(cell, data="b", X=X, y=y)], []
    for _ in range(2):
        ruled = rules.apply_rules(cells)
        left_out = transfer.lambdas(ruled, Comparison(cells, Protocol(epochs=2)))
        advice = few_labels.spend(ruled, 2, 0).advice()
        reports.append(
            (
                *left_out.loc[0, ["lowest λ", "highest λ"]],
                *advice["spend them on"],
                left_out["test"][0],
            )
        )
        cells = [dataclasses.replace(c, y=np.where(c.train, c.y, np.roll(c.y, 1))) for c in cells]
    assert reports[0][:-1] == reports[1][:-1]
    assert reports[0][-1] > reports[1][-1]


def test_few_labels_are_training_labels(cell):
    draws = cell.label_draws(3, seed=0)
    assert [(count, len(set(chosen))) for count, _, chosen in draws[::3]] == [
        (2**k, 2**k) for k in range(1, 7)
    ]
    assert all(cell.train[chosen].all() for *_, chosen in draws)


def test_agreement_is_that_of_the_estimators(cell):
    frame = agreement.pairwise(Comparison([cell], Protocol(epochs=5))).set_index(
        ["first", "second"]
    )
    ccs, pca = (
        cell.fit(p).predict(cell.X_test)
        for p in (pb.CCS(epochs=5, random_state=0), pb.DisplacementPCA())
    )
    assert frame["agreement"]["CCS", "PCA"] == pytest.approx(pb.sign_free_accuracy(ccs, pca))


def test_platt_scaling_is_scikit_learns():
    rng = np.random.default_rng(0)
    scores = 20 * rng.normal(size=(40, 1))
    y = (scores[:, 0] + 15 * rng.normal(size=40) > 0).astype(int)
    judge = CalibratedClassifierCV(FrozenEstimator(LogisticRegression().fit(scores, y))).fit(
        scores, y
    )
    np.testing.assert_allclose(
        meeting.platt(scores, y, scores), judge.predict_proba(scores)[:, 1], atol=1e-3
    )


def test_the_layer_is_chosen_without_the_test_pairs(planted):
    (noise, _), (signal, y) = planted(200, templates=1, signal=0, seed=3), planted(200, templates=1)
    train = np.arange(200) < 120
    only_in_test = np.where(train[:, None, None, None], noise, signal)
    only_in_training = np.where(train[:, None, None, None], signal, noise)
    states = np.stack([np.ones_like(noise), only_in_training, only_in_test], axis=3)
    about = {"model": "m", "data": "d"}
    stored = Activations(
        {"decoder": states}, {"decoder": [0, 1, 2]}, y, train, y, [], y, None, about
    )
    for labels in (y, 0 * y - 1):
        sweep = layers.sweep(dataclasses.replace(stored, labels=labels), Protocol(epochs=100))
        assert set(sweep["layer"]) == {1, 2}
        assert set(layers.chosen(sweep)["layer"]) == {1}


def test_calibration_removes_a_bias_for_one_answer():
    cell = load_cell(recorded.GPT_NEO, "imdb", -1, {})
    lead = 5 + (2.0 * cell.y - 1)
    biased = dataclasses.replace(cell.activations, zero_shot=np.stack([0 * lead, lead], 1)[:, None])
    cell = dataclasses.replace(Cell.of(biased), X=cell.X[..., :9])
    row = checks.zero_shot(rules.apply_rules([cell])).iloc[0]
    assert (row["pairs"], row["zero-shot"], row["calibrated"]) == ("400\ntest", 0.5, 1)


def test_the_recorded_word_is_in_the_states_and_says_nothing_of_the_label():
    cell = load_cell(recorded.T5, "amazon_polarity+banana", -1, {})
    words, midpoints = distractors.words_of(cell), cell.normalisation(cell.X).mean((1, 2))
    judge = LogisticRegression(max_iter=500).fit(midpoints[cell.train], words[cell.train])
    assert judge.score(midpoints[cell.test], words[cell.test]) > 0.95
    assert abs(np.corrcoef(words, cell.y)[0, 1]) < 0.1  # Three standard errors.


def test_observations_are_balanced_and_never_queries():
    view = images.load_images("").fashion
    A, y = view.balanced("footwear", 64, np.random.RandomState(0))
    assert y.sum() == 32
    assert not {row.tobytes() for row in A} & {row.tobytes() for row in view.X[~view.pool]}
    with pytest.raises(pb.ProbebookError, match="no file"):
        images.load_images("nowhere")
