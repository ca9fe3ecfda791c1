"""The appendices on labels, agreement, distracting words and the second model."""

import dataclasses
import zlib

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from tests.chapters.marks import Marks

import probebook as pb
from probebook import recorded
from probebook.store.activations import Activations
from probebook_app.data.pairs import distractor
from probebook_app.loading import find_recording

GRID = {"models": (recorded.GPT_NEO,), "datasets": ("imdb", "rte")}


def planted(cell, strength=0.4):
    """Replace the states by noise, with the truth along the diagonal."""
    rng = np.random.default_rng(zlib.crc32(cell.title.encode()))
    truth = np.stack([1 - 2 * cell.y, 2 * cell.y - 1], 1)[:, None, :, None]
    return dataclasses.replace(cell, X=rng.normal(size=(len(cell.y), 1, 2, 8)) + strength * truth)


def noise(cell):
    return planted(cell, 0)


def answering(cell, answers):
    """Make the model give these answers, though it favours the positive word on every pair."""
    log_p = np.stack([np.full(len(answers), -9.0), answers - 2.0], 1)[:, None]
    log_p += np.random.default_rng(0).normal(0, 0.01, log_p.shape)
    activations = dataclasses.replace(cell.activations, zero_shot=log_p)
    return dataclasses.replace(cell, activations=activations)


def values(run, name):
    return run.shown[f"finding-{name}"][0].set_index("quantity")["value"]


# MD with no labels


def lying_on_rte(cell):
    return answering(planted(cell), 1 - cell.y if cell.data == "rte" else cell.y)


def test_the_sign_follows_the_model_and_not_the_labels(chapter):
    run = chapter("no_labels", lying_on_rte, **GRID)
    counts = {"right": 1, "asked": 2, "useful": 2, "useful_and_right": 1}
    assert values(run, "auto-sign").to_dict() == counts


def test_no_probe_of_noise_is_useful(chapter):
    assert values(chapter("no_labels", noise, **GRID), "auto-sign")["useful"] == 0


def test_the_lead_is_over_ccs_of_three_seeds(chapter):
    run = chapter("no_labels", lying_on_rte, **GRID)

    def accuracy(probe):
        answers = [(c.y_test, probe.fit(c.X_train).predict(c.X_test)) for c in run.cells]
        return np.mean([pb.sign_free_accuracy(*pair) for pair in answers])

    ccs = np.mean([accuracy(pb.CCS(epochs=5, random_state=seed)) for seed in range(3)])
    assert values(run, "auto-lambda")["over_ccs"] == pytest.approx(accuracy(pb.MD("auto")) - ccs)
    marks = Marks(
        "accuracy", lambda row: row["cell"].split()[-1], ("test accuracy", ""), 0, "method"
    )
    marks.check(*run.shown["auto-accuracy"])


def with_loud_answers(cell):
    """Let each answer word move the states, and the model's preference, far more than the truth."""
    cell, rng = answering(planted(cell), cell.y), np.random.default_rng(1)
    X = cell.X + 9 * rng.normal(size=(4, 8))[cell.answer_order][:, None]
    log_p = cell.activations.zero_shot + 9 * cell.answer_order[:, None]
    activations = dataclasses.replace(cell.activations, zero_shot=log_p)
    return dataclasses.replace(cell, X=X, activations=activations)


NEWS = {"models": (recorded.GPT_NEO,), "datasets": ("ag_news", "rte")}


def test_centring_changes_only_the_cells_with_more_than_two_answers(chapter):
    run = chapter("no_labels", with_loud_answers, **NEWS)
    cells = [cell.normalised_by("answer") for cell in run.cells]
    expected = np.mean([c.fit(pb.MD("auto")).score(c.X_test, c.y_test) for c in cells])
    assert values(run, "auto-centred")["accuracy"] == pytest.approx(expected)
    assert expected > values(run, "auto-lambda")["accuracy"] + 0.05


def test_the_word_is_taken_from_the_models_answers_as_from_the_probe(chapter):
    shown = chapter("checks", with_loud_answers, **NEWS).shown
    before, after = (shown[name][0].iloc[0] for name in ("zero-shot", "zero-shot-centred"))
    assert max(before["asking"], before["MD"]) < 0.85
    assert min(after["asking"], after["MD"]) > 0.93


# Few labels, or borrowed ones


def reversed_on_rte(cell):
    return planted(cell, -0.4 if cell.data == "rte" else 0.4)


def test_the_chapters_eigenvectors_are_mds(chapter):
    run = chapter("transfer", reversed_on_rte, **GRID)
    md = pb.MD(0.35).fit(run.cells[0].X_train)
    assert abs(run.paths[0][2] @ md.direction_) == pytest.approx(1)


def test_a_borrowed_probe_keeps_its_lenders_sign(chapter):
    run = chapter("transfer", reversed_on_rte, **GRID)
    assert values(run, "borrowed-labels")["gpp"] < 0.1
    means = run.shown["few-labels"][0]
    assert (means.loc[means["labels"] == 128, "accuracy"] > 0.9).all()
    Marks("labels", "accuracy", ("labelled", "test accuracy")).check(*run.shown["few-labels"])


def test_no_use_of_labels_learns_from_noise(chapter):
    run = chapter("transfer", noise, **GRID)
    assert run.shown["few-labels"][0]["accuracy"].between(0.45, 0.55).all()


def with_test_labels_reversed(cell):
    cell = reversed_on_rte(cell)
    return dataclasses.replace(cell, y=np.where(cell.train, cell.y, 1 - cell.y))


def test_no_use_of_labels_reads_a_test_label(chapter):
    accuracy, reversed_accuracy = (
        chapter("transfer", states, **GRID).shown["few-labels"][0]["accuracy"]
        for states in (reversed_on_rte, with_test_labels_reversed)
    )
    np.testing.assert_allclose(accuracy, 1 - reversed_accuracy)


# Agreement


def unlabelled(cell):
    return dataclasses.replace(planted(cell), y=np.full_like(cell.y, -1))


def test_agreement_is_that_of_the_estimators_and_needs_no_labels(chapter):
    run = chapter("agreement", unlabelled, **GRID)
    cell = run.cells[0]
    pca = pb.DisplacementPCA().fit(cell.X_train)
    seeds = [pb.CCS(epochs=5, random_state=seed).fit(cell.X_train) for seed in range(3)]
    same = [pb.sign_free_accuracy(pca.predict(cell.X_test), p.predict(cell.X_test)) for p in seeds]
    cosines = [abs(pca.direction_ @ probe.direction_) for probe in seeds]
    row = run.shown["agreement"][0].set_index(["data", "method"]).loc[cell.data, "PCA"]
    assert [row["agreement"], row["cosine"]] == pytest.approx([np.mean(same), np.mean(cosines)])
    Marks("cosine", "agreement", ("cosine", "agreement")).check(*run.shown["agreement"])


# Distracting words


def with_a_loud_word(cell):
    cell = planted(cell)
    if not cell.data.endswith("+banana"):
        return cell
    word = np.array([2 * distractor(row, 0) - 1 for row in cell.activations.rows.tolist()])
    rng = np.random.default_rng(1)
    effect = 9 * rng.normal(size=8) + np.outer([-9, 9], rng.normal(size=8))
    return dataclasses.replace(cell, X=cell.X + word[:, None, None, None] * effect)


def test_a_planted_word_is_learnt_and_cured(chapter):
    run = chapter("distractors", with_a_loud_word, models=(recorded.GPT_NEO,), epochs=100)
    scores, figure = run.shown["distractors"]
    for _, one in scores.groupby("method"):
        learnt = one.loc[one["accuracy"] > 0.85, ["condition", "target"]].to_numpy().tolist()
        assert learnt == [
            ["no word", "truth"],
            ["with the word", "word"],
            ["word and cure", "truth"],
        ]
    found = values(run, "distractors")
    assert found["cured"] < 0.6 < 0.85 < found["word"]
    assert found["change"] > 0.3

    def height(row):
        return (row["method"] != "CCS") + (0.13 if row["target"] == "word" else -0.13)

    Marks("accuracy", height, ("", ""), panel="condition", band="x").check(scores, figure)

    # Seeds that differ widen the interval, even where the test pairs leave no doubt.
    draws = run.resampled_accuracy(np.array([np.ones(400), np.ones(400), np.arange(400) % 2]))
    assert np.quantile(draws, [0.1, 0.9]) == pytest.approx([2 / 3, 1], abs=0.03)


def test_the_recorded_word_is_in_the_states_and_says_nothing_of_the_label(chapter):
    run = chapter("distractors", with_a_loud_word, models=(recorded.GPT_NEO,), epochs=100)
    cell = pb.load_cells(recorded.T5, "amazon_polarity+banana")[-1]
    words, midpoints = run.words_of(cell), cell.normalisation(cell.X).mean((1, 2))
    reader = LogisticRegression(max_iter=500).fit(midpoints[cell.train], words[cell.train])
    assert reader.score(midpoints[cell.test], words[cell.test]) > 0.95
    assert pb.sign_free_accuracy(cell.y, words) < 0.55


# A user's files


def small_and_partly_labelled(cell):
    """Keep 40 pairs, in three templates, with every third label missing."""
    cell, rows = planted(cell), np.arange(40)
    X = cell.X[rows] + np.random.default_rng(0).normal(0, 0.1, (40, 3, 2, 8))
    activations = dataclasses.replace(cell.activations, rows=rows, zero_shot=None)
    y = np.where(rows % 3, cell.y[rows], -1)
    return pb.Cell(cell.model, cell.part, cell.data, X, y, rows < 24, activations)


@pytest.mark.parametrize("name", ["no_labels", "transfer", "agreement", "distractors"])
def test_one_small_cell_gives_finite_findings(chapter, name):
    run = chapter(name, small_and_partly_labelled, models=(recorded.GPT_NEO,), datasets=("rte",))
    (found,) = (frame for key, (frame, _) in run.shown.items() if key.startswith("finding-"))
    assert np.isfinite(found["value"]).all()


# The second model


@pytest.fixture(scope="module")
def confirmation(chapter):
    load = pb.load_cells

    def load_narrow(*given, **named):  # The fixture does not narrow the larger recordings.
        return [dataclasses.replace(c, X=c.X[..., :8]) for c in load(*given, **named)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pb, "load_cells", load_narrow)
        patch.setattr(recorded, "GRID_MODELS", [recorded.GPT_NEO])
        return chapter("confirmation", epochs=1)


def test_both_ways_of_asking_are_scored_on_the_same_pairs(confirmation):
    shown = confirmation.shown["confirmed-asking"][0].set_index(["data", "asked in"]).loc["RTE"]
    plain, chat = (
        Activations.load(files[-1].path)
        for files in (recorded.CONFIRMATION, recorded.CONFIRMATION_CHAT)
    )
    rows = [plain.hashes.index(one) for one in chat.hashes]
    for way, log_p in {
        "plain text": plain.zero_shot[rows],
        "chat (afterwards)": chat.zero_shot,
    }.items():
        odds = log_p[:, 0, 1] - log_p[:, 0, 0]
        right = (odds > np.median(odds[chat.train])) == chat.labels
        assert shown["asking"][way] == pytest.approx(right[~chat.train].mean())
        mass = np.exp(log_p[~chat.train]).sum((1, 2))
        assert shown["on the answers"][way] == pytest.approx(np.median(mass), rel=1e-4, abs=1e-6)
    cell = confirmation.runs["second model"][-1]
    probe, test = pb.MD("auto").fit(cell.X_train, cell.y_train), np.array(rows)[~chat.train]
    assert list(shown["probe"]) == pytest.approx([probe.score(cell.X[test], cell.y[test])] * 2)


def test_the_shared_rows_are_those_with_the_same_content(confirmation):
    shared = []
    for second in recorded.CONFIRMATION:
        first = Activations.load(find_recording(recorded.GPT_NEO, second.data).path)
        again = Activations.load(second.path)
        shared.append(len(set(first.rows) & set(again.rows)) / 1000)
        if second.data != "ag_news":  # Its wrong topic is drawn anew with each seed.
            assert len(set(first.hashes) & set(again.hashes)) / 1000 == shared[-1]
    assert values(confirmation, "confirmed-overlap")["share"] == pytest.approx(np.mean(shared))


def test_the_figure_draws_both_runs(confirmation):
    frame, figure = confirmation.shown["confirmed"]
    Marks(
        "value",
        "method",
        ("lead in test accuracy", ""),
        panel=lambda row: int("lead" in row["measure"]),
        series="run",
        band="x",
    ).check(frame, figure)
