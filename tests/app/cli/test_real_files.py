"""Files with copies, negations, uneven labels and gaps get the right result by default."""

import json

import numpy as np
import pandas as pd
import pytest

import probebook as pb
from probebook_app.data.sampling import split
from probebook_app.data.source import open_source
from probebook_app.options import DataOptions


@pytest.mark.parametrize("halves", [(), (2,)])
def test_copies_that_differ_by_rounding_stay_on_one_side(tmp_path, halves):
    X = np.random.default_rng(0).normal(size=(100, *halves, 64)) + 5
    y = np.arange(100) % 2
    np.savez(tmp_path / "twice.npz", X=np.r_[X, X.astype(np.float16)], y=np.r_[y, y])
    (cell,) = pb.load_cells(datasets=tmp_path / "twice.npz")
    assert (cell.train[:100] == cell.train[100:]).all()
    assert len(set(cell.groups)) == 100


@pytest.mark.parametrize("ready", [False, True])
@pytest.mark.parametrize(
    ("verb", "negated"),
    [("has", "does not have"), ("lived in", "did not live in"), ("flies to", "doesn't fly to")],
)
def test_a_negation_stays_with_its_statement(tmp_path, verb, negated, ready):
    texts = pd.Series([f"P{k} {words} Q{k}." for words in (verb, negated) for k in range(40)])
    halves = {"negative": texts + " No", "positive": texts + " Yes"}
    rows = pd.DataFrame(halves if ready else {"statement": texts})
    rows.assign(label=[0, 1] * 20 + [1, 0] * 20).to_csv(tmp_path / "both.csv", index=False)
    source = open_source(str(tmp_path / "both.csv"), DataOptions())
    train = split(source, list(source.pairs(0)), 0).train
    assert (train[:40] == train[40:]).all()
    assert train.sum() == 48


@pytest.mark.parametrize("share", [0.15, 0.85])
def test_fit_does_as_well_on_uneven_labels_as_the_best_threshold(tmp_path, run, share):
    rng = np.random.default_rng(0)
    y = (rng.random(400) < share).astype(int)
    truth = np.stack([1 - 2 * y, 2 * y - 1], 1)[:, :, None] * rng.normal(size=40)
    X = truth / 2 + rng.normal(size=(400, 2, 40))
    np.savez(tmp_path / "uneven.npz", X=X[:200], y=y[:200])
    assert run("fit", tmp_path / "uneven.npz", "--out", tmp_path / "probe")[0] == 0
    assert pb.load_probe(tmp_path / "probe").score(X[200:], y[200:]) > 0.98


def test_an_export_says_how_to_centre_by_answer(tmp_path, run, planted):
    X, y = planted()
    rng = np.random.default_rng(0)
    order = np.array([rng.permutation(4)[:2] for _ in y])
    X = X + 5 * rng.normal(size=(4, 12))[order]
    np.savez(tmp_path / "misnamed.npz", X=X, y=y, answer_ids=order)
    status, _, errors = run("fit", tmp_path / "misnamed.npz", "--out", tmp_path / "probe")
    assert status == 1
    assert "no answer_order" in errors

    np.savez(tmp_path / "four.npz", X=X, y=y, answer_order=order)
    run("fit", tmp_path / "four.npz", "--out", tmp_path / "probe")
    assert "`answer_means`" in run("export", tmp_path / "probe", "--out", tmp_path / "out.npz")[2]
    with np.load(tmp_path / "out.npz") as arrays:
        centred = X - arrays["answer_means"][order, 0]
        projections = (centred * arrays["weights"]).sum(-1) + arrays["offsets"]
    margins = pb.load_probe(tmp_path / "probe").decision_function(X, order)
    np.testing.assert_allclose(projections[:, 1] - projections[:, 0], margins, atol=1e-9)


def test_chats_that_pandas_wrote_to_a_csv_file_are_read(tmp_path, run):
    chat = [
        {"role": "user", "content": 'Isn\'t it\n"so"?'},
        {"role": "assistant", "content": "No."},
    ]
    pd.DataFrame({"messages": [chat], "label": [1]}).to_csv(tmp_path / "chats.csv", index=False)
    assert json.loads(run("pairs", "--data", tmp_path / "chats.csv")[1])["messages"] == chat


@pytest.mark.parametrize("answers", [("good", "bad"), ("Ja", "Nein"), ("accurate", "inaccurate")])
def test_other_words_for_yes_do_not_invert_the_labels(tmp_path, run, answers):
    (tmp_path / "rows.csv").write_text("text,label\na,0\nb,1\n")
    flags = ("pairs", "--data", tmp_path / "rows.csv", "--template", "{text}", "--answers")
    status, _, errors = run(*flags, *answers)
    assert status == 1
    assert "--label-map" in errors
    assert run(*flags, *reversed(answers))[0] == 0


def test_an_empty_statement_or_negation_gets_null(tmp_path, run, tiny, planted):
    X, y = planted(d=16)
    pb.save_probe(pb.MD().fit(X, y), tmp_path / "probe")
    (tmp_path / "a.csv").write_text("id,statement\n1,cat sat\n2,\n3,bird flew\n4,dog ran\n")
    (tmp_path / "b.csv").write_text("id,statement\n1,not cat sat\n2,not it\n3,\n4,not dog ran\n")
    rows = ("--data", tmp_path / "a.csv", "--negations", tmp_path / "b.csv")
    _, lines, _ = run("score", tmp_path / "probe", "--model", tiny("gpt2"), "--layer", 1, *rows)
    is_null = [json.loads(line)["margin"] is None for line in lines.splitlines()]
    assert is_null == [False, True, True, False]
    assert "row 2" in run("pairs", *rows)[2]
