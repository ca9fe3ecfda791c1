"""The experiments that the chapters hold, on planted data whose answer is known."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import probebook as pb
from probebook import recorded
from probebook.book.needs import Needs
from probebook.evaluation.cells import Cell
from probebook.evaluation.comparison import Comparison, train_lambda_rules
from probebook.probes.protocol import Protocol
from probebook.store.activations import Activations
from probebook.vision import embedded as images


@pytest.fixture
def cell(planted):
    X, y = planted(200, templates=1, signal=0.7)
    return Cell("m", "decoder", "a", X, y, np.arange(200) < 120)


def test_a_direction_carries_its_own_sign(chapter, cell):
    opposite = dataclasses.replace(cell, data="b", y=1 - cell.y)
    accuracy = (
        chapter("transfer")
        .carry_directions(train_lambda_rules([cell, opposite]))
        .set_index(["from", "to"])["accuracy"]
    )
    home = cell.fit(pb.MD("auto")).score(cell.X_test, cell.y_test)
    assert list(accuracy) == pytest.approx([home, 1 - home, 1 - home, home])


def test_a_borrowed_lambda_and_the_advice_ignore_test_labels(chapter, cell, planted):
    X, y = planted(200, templates=1, signal=0.4, seed=1)
    cells, reports = [cell, dataclasses.replace(cell, data="b", X=X, y=y)], []
    for _ in range(2):
        rule_results = train_lambda_rules(cells)
        left_out = chapter("transfer").borrow_lambda(
            rule_results, Comparison(cells, Protocol(epochs=2))
        )
        advice = chapter("transfer").spend(rule_results, 2, 0).advice()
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
    draws = cell.labelled_subsets(3, seed=0)
    assert [(count, len(set(chosen))) for count, _, chosen in draws[::3]] == [
        (2**k, 2**k) for k in range(1, 7)
    ]
    assert all(cell.train[chosen].all() for *_, chosen in draws)


def test_agreement_is_that_of_the_estimators(chapter, cell):
    frame = (
        chapter("agreement")
        .pairwise(Comparison([cell], Protocol(epochs=5)))
        .set_index(["first", "second"])
    )
    ccs, pca = (
        cell.fit(p).predict(cell.X_test)
        for p in (pb.CCS(epochs=5, random_state=0), pb.DisplacementPCA())
    )
    assert frame["agreement"]["CCS", "PCA"] == pytest.approx(pb.sign_free_accuracy(ccs, pca))


def test_platt_scaling_is_scikit_learns(chapter):
    rng = np.random.default_rng(0)
    scores = 20 * rng.normal(size=(40, 1))
    y = (scores[:, 0] + 15 * rng.normal(size=40) > 0).astype(int)
    judge = CalibratedClassifierCV(FrozenEstimator(LogisticRegression().fit(scores, y))).fit(
        scores, y
    )
    np.testing.assert_allclose(
        chapter("two_papers").platt(scores, y, scores), judge.predict_proba(scores)[:, 1], atol=1e-3
    )


def test_the_layer_is_chosen_without_the_test_pairs(chapter, planted):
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
        sweep, best = chapter("layers").sweep_layers(
            dataclasses.replace(stored, labels=labels), Protocol(epochs=20)
        )
        assert (set(sweep["layer"]), set(best["layer"])) == ({1, 2}, {1})
        assert not best["recommended"].any()  # That layer is at chance on the test pairs.


@pytest.mark.parametrize("halves", [slice(2), slice(1)], ids=["pairs", "statements"])
def test_a_layer_is_recommended_only_above_chance(chapter, planted, halves):
    noise = [planted(200, templates=1, signal=0, seed=seed)[0] for seed in range(1, 7)]
    signal, y = planted(200, templates=1, signal=3)
    train, about = np.arange(200) < 120, {"model": "m", "data": "d"}
    for layers, expected in [(noise, set()), ([*noise[:2], signal, *noise[3:]], {2})]:
        states = {"decoder": np.stack(layers, axis=3)[:, :, halves]}
        stored = Activations(states, {"decoder": [*range(6)]}, y, train, y, [], y, None, about)
        _, best = chapter("layers").sweep_layers(stored, Protocol(epochs=5))
        assert set(best["layer"][best["recommended"]]) == expected
        said = chapter("layers").advice(best, Cell.from_activations(stored))
        assert ("read layer 2" in said, "No layer" in said) == (bool(expected), not expected)


def test_calibration_removes_a_bias_for_one_answer(chapter):
    cell = Needs([recorded.GPT_NEO], ["imdb"]).cell()
    lead = 5 + (2.0 * cell.y - 1)
    biased = dataclasses.replace(cell.activations, zero_shot=np.stack([0 * lead, lead], 1)[:, None])
    cell = dataclasses.replace(Cell.from_activations(biased), X=cell.X[..., :9])
    row = chapter("checks").zero_shot(train_lambda_rules([cell])).iloc[0]
    assert (row["pairs"], row["zero-shot"], row["calibrated"]) == ("400\ntest", 0.5, 1)


def test_the_recorded_word_is_in_the_states_and_says_nothing_of_the_label(chapter):
    cell = Needs([recorded.T5], ["amazon_polarity+banana"]).cell()
    words, midpoints = (
        chapter("distractors").words_of(cell),
        cell.normalisation(cell.X).mean((1, 2)),
    )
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


def test_the_hyperplane_and_calibration_numbers_follow_from_the_outputs(chapter, cell):
    one, hyperplane, calibration = cell, chapter("hyperplane"), chapter("miscalibration")
    ccs = one.fit(pb.CCS(epochs=100, random_state=0))
    outputs, y = ccs.outputs(one.X_test)[:, 0], one.y_test
    test = hyperplane.accuracies(one, ccs).set_index("rule")["test"]
    assert test[hyperplane.HYPERPLANE] == pytest.approx(np.mean((outputs > 0.5) == np.c_[1 - y, y]))
    assert test[hyperplane.DISPLACEMENT] == pytest.approx(ccs.score(one.X_test, y))
    rescaled = calibration.rescale(one, ccs).set_index("factor")
    assert set(rescaled["accuracy"]) == {ccs.score(one.X_test, y)}
    assert rescaled["confidence"][1.0] == pytest.approx(ccs.predict_proba(one.X_test).max(1).mean())


def test_the_chance_of_a_cosine(chapter):
    differences = chapter("differences")
    # In three dimensions the cosine is uniform, by Archimedes' theorem.
    assert 10 ** differences.log10_chance_of_cosine(0.63, 3) == pytest.approx(0.37 / 2)
    assert 10 ** differences.log10_chance_of_cosine(0.63, 1024) / 1e-115 == pytest.approx(
        9, abs=0.5
    )


def test_a_second_model_on_the_same_pairs_does_not_narrow_the_interval(chapter, cell):
    def averages(**second):
        cells = [cell, *([dataclasses.replace(cell, **second)] if second else [])]
        return chapter("comparison").averages(Comparison(cells, Protocol(epochs=8)))

    one, other_data = averages(), averages(data="b")
    pd.testing.assert_frame_equal(one, averages(model="copy"))
    assert ((other_data.high - other_data.low) < (one.high - one.low)).all()


def test_a_paired_interval_is_that_of_the_differences(chapter, planted):
    X, y = planted(1000, templates=1, signal=0.5)
    comparison = Comparison([Cell("m", "", "boolq", X, y, np.arange(1000) < 600)], Protocol(8))
    hits = comparison.results[0].hits
    difference = (hits["MD-Acc"] - hits["PCA"])[0]
    lead = chapter("comparison").paired(comparison, "MD-Acc").set_index("against").loc["PCA"]
    assert lead["mean lead"] == pytest.approx(difference.mean())
    assert lead.high - lead.low == pytest.approx(2 * 1.96 * scipy.stats.sem(difference), rel=0.2)


def test_the_papers_numbers_go_through_the_same_rules(chapter):
    claims = chapter("comparison").claims
    assert [claim.paper.removeprefix(f"{claim.quantity} ")[:5] for claim in claims] == [
        "0.816", "0.223", "1.000", "0.045", "0.020", "0.800",
    ]  # fmt: skip


def test_the_trial_sees_a_planted_word_and_its_cure(chapter, planted):
    trial = chapter("distractors")
    X, y = planted(300, 30, templates=1, signal=1)
    about = {"model": "m", "data": "d", "kind": "decoder", "seed": 0}
    rows = np.arange(300)
    stored = Activations(
        {"decoder": X[..., None, :]}, {"decoder": [0]}, y, rows < 200, rows, [], y, None, about
    )
    bare, rng = Cell.from_activations(stored), np.random.default_rng(1)
    word = (2 * trial.words_of(bare) - 1)[:, None, None, None]
    worded = dataclasses.replace(
        bare, X=X + word * (9 * rng.normal(size=30) + np.outer([-9, 9], rng.normal(size=30)))
    )
    cured, clusters = trial.cluster(worded)
    runs = [(trial.PLAIN, bare), (trial.WORD, worded), (trial.CLUSTERED, cured)]
    found = trial.run_trial(
        runs, Protocol(epochs=150), {"Mine": pb.MD(0.2), "Told": pb.SupervisedProbe()}
    )
    assert (clusters["clusters"], clusters["purity by word"]) == (2, 1)
    assert {key[2] for key in found} == {"CCS", "MD-CCS", "MD, auto", "MA", "SMR", "PCA", "Mine"}
    for method in ("PCA", "Mine"):
        right = {key[1::2]: draws[0] > 0.85 for key, draws in found.items() if key[2] == method}
        assert [key for key in right if right[key]] == [
            (trial.PLAIN, "truth"),
            (trial.WORD, "word"),
            (trial.CLUSTERED, "truth"),
        ]
    predicted = pb.DisplacementPCA().fit(worded.X_train).predict(worded.X_test)
    assert found["m", trial.WORD, "PCA", "truth"][0] == pytest.approx(
        pb.sign_free_accuracy(y[200:], predicted)
    )
    learnt, displaced, removed, _ = trial.judge(found)
    assert (learnt.verdict, displaced.verdict, removed.ours.value < 0.6) == ("holds", "holds", True)


@pytest.mark.parametrize("solver", ["exact", "gradient"])
def test_one_book_has_one_md_acc(chapter, solver):
    options = {"md_solver": solver} if solver == "gradient" else {}
    means = chapter("comparison", **options).shown["mean-accuracy"][0].set_index("method")
    rules = chapter("no_labels", **options).shown["rules"][0].set_index("rule")
    assert rules["test"]["MD-Acc"] == means["accuracy"]["MD-Acc"]
