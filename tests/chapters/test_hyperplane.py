"""The hyperplane, ranking and Figure 1's colourings, on states whose answers are known."""

import dataclasses
import zlib

import numpy as np
import pytest
from tests.chapters.marks import Marks, cell_name

import probebook as pb

GRID = {"datasets": ("rte",), "epochs": 40}


def synthetic(cell, signal):
    rng = np.random.default_rng(zlib.crc32(cell.title.encode()))
    truth = np.stack([1 - 2 * cell.y, 2 * cell.y - 1], 1)[:, None, :, None]
    return dataclasses.replace(cell, X=rng.normal(size=(len(cell.y), 2, 2, 8)) + signal * truth)


def noise(cell):
    return synthetic(cell, 0)


def signal(cell):
    return synthetic(cell, 0.3)


def verdict(run):
    return run.shown["card-hyperplane"][0]["verdict"].item()


def values(run, name):
    return run.shown[f"finding-{name}"][0].set_index("quantity")["value"]


def test_a_planted_truth_is_seen_and_noise_is_not(chapter):
    assert verdict(chapter("hyperplane", signal, **GRID)) == "seen"
    assert verdict(chapter("hyperplane", noise, **GRID)) != "seen"


def test_the_accuracies_follow_from_the_probes_outputs(chapter):
    run = chapter("hyperplane", signal, **GRID)
    cell, hyperplane, ranking = run.example, [], []
    for seed in range(3):
        probe = cell.fit(pb.CCS(epochs=40, random_state=seed))
        p_negative, p_positive = probe.outputs(cell.X_test).T
        hyperplane += [(p_positive > 0.5) == cell.y_test, (p_negative < 0.5) == cell.y_test]
        ranking.append((p_positive + 1 - p_negative > 1) == cell.y_test)
    expected = {"hyperplane": np.mean(hyperplane), "ranking": np.mean(ranking)}
    expected["chance"] = np.bincount(cell.y_test).max() / len(cell.y_test)
    assert values(run, "figure-1-cell").to_dict() == pytest.approx(expected, abs=1e-4)


def test_a_perfect_probe_looks_mixed_by_label_and_a_bias_hurts_only_the_hyperplane(chapter):
    run = chapter("hyperplane", signal, **GRID)
    cell = run.example
    perfect = np.where(cell.y[:, None] == [0, 1], 1.0, -1.0)[None, :, None]
    scores = run.score(cell, perfect).iloc[0]
    assert scores.to_dict() == pytest.approx(
        {"hyperplane": 1, "by label": 0.5, "ranking": 1, "one side": 0, "gain": 0}
    )
    shifted = run.score(cell, perfect - 2).iloc[0]
    assert list(shifted[["hyperplane", "ranking", "one side"]]) == [0.5, 1, 1]
    points = run.statements(cell, perfect)
    assert ((points["logit"] > 0) == points["truth"]).all()
    assert ((points["logit"] > 0) == points["label"]).mean() == 0.5


def test_the_gain_is_what_ranking_gets_right_on_one_side(chapter):
    run = chapter("hyperplane", signal, **GRID)
    one_side, right = [], []
    for cell, logits in zip(run.cells, run.grid_logits, strict=True):
        negative, positive = np.moveaxis(logits[:, cell.test], -1, 0)
        one_side.append(negative * positive > 0)
        right.append((positive > negative) == cell.y_test[:, None])
    expected = {"share": np.mean(one_side), "right": np.array(right)[np.array(one_side)].mean()}
    assert values(run, "one-side").to_dict() == pytest.approx(expected)


def test_another_probe_changes_every_result(chapter, monkeypatch):
    before = chapter("hyperplane", signal, **GRID).shown
    monkeypatch.setattr(pb, "CCS", pb.SupervisedProbe)
    after = chapter.__wrapped__("hyperplane", signal, **GRID).shown
    assert [name for name in before if before[name][0].equals(after[name][0])] == []


def test_the_figures_draw_their_frames(chapter):
    run = chapter("hyperplane", signal, **GRID)
    legends = {
        "truth": ("false statement", "true statement"),
        "label": ("pair's label is 0", "pair's label is 1"),
    }
    for column, words in {"truth": "statement's truth", "label": "pair's label"}.items():
        marks = Marks(
            "component",
            "logit",
            ("component", "logit"),
            panel=lambda row, words=words: f"{row['cell']},\nby the {words}",
            series=lambda row, column=column: legends[column][row[column]],
            rows=lambda frame: frame[::7],
        )
        marks.check(*run.shown["figure-1"])
    Marks(
        "place",
        "logit",
        ("pairs", "logit"),
        series=lambda row: ("false half", "true half")[row["truth"]],
    ).check(*run.shown["one-side"])
    Marks("value", cell_name, ("accuracy", ""), band="x").check(*run.shown["hyperplane-gains"])
