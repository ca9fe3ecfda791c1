"""The ready-made probe is what `record` makes, and holds on topics that it has not seen."""

import numpy as np
import pytest

import probebook as pb
from probebook.recorded import truth
from probebook_app.book.chapters import SOURCES
from probebook_app.probing import applying
from probebook_app.recording import truth_probe

COMMITTED = SOURCES / "recordings" / truth.PROBE


def test_record_makes_the_committed_probe(run, tmp_path, monkeypatch):
    # The other methods take seconds to lose.
    monkeypatch.setattr(truth_probe, "STATEMENT_METHODS", {"mass-mean": pb.MassMean()})
    assert run("record", "--larger", "truth-probe", "--out", tmp_path)[0] == 0
    committed, again = pb.load_probe(COMMITTED), pb.load_probe(tmp_path / truth.PROBE)
    assert committed.about_["trained_on"] == again.about_["trained_on"]
    X = np.concatenate([cell.X_test for cell in pb.load_cells(truth.MODEL)])
    np.testing.assert_allclose(committed.predict_proba(X), again.predict_proba(X), atol=1e-3)


def test_on_a_left_out_topic_it_is_as_often_right_as_it_says():
    probe, topics = pb.load_probe(COMMITTED), pb.load_cells(truth.MODEL)
    margins = []
    for topic in topics:
        others = [other for other in topics if other is not topic]
        X = np.concatenate([other.X_train for other in others])
        y = np.concatenate([other.y_train for other in others])
        margins += list(pb.MassMean().fit(X, y).decision_function(topic.X))
    right = (np.array(margins) > 0) == np.concatenate([topic.y for topic in topics])
    stated = max(probe.about_["left_out_accuracy"].values())
    assert right.mean() == pytest.approx(stated, abs=0.005)
    confidence = 1 / (1 + np.exp(-probe.slope_ * np.abs(margins)))
    for rows in np.array_split(np.argsort(confidence), 3):
        assert right[rows].mean() == pytest.approx(confidence[rows].mean(), abs=0.05)


def test_the_negated_sentence_may_come_in_either_file():
    probe, topics = pb.load_probe(COMMITTED), pb.load_cells(truth.MODEL)
    X = np.concatenate([topic.X_test for topic in topics])
    y = np.concatenate([topic.y_test for topic in topics])
    assert probe.score(X[:, :, ::-1], 1 - y) == probe.score(X, y) > 0.9


def test_it_reads_the_negation_as_well_as_the_statement():
    probe, (cities,) = pb.load_probe(COMMITTED), pb.load_cells(truth.MODEL, "cities")
    for half in (0, 1):
        X = np.broadcast_to(cities.X_train.mean(0), cities.X_test.shape).copy()
        X[:, :, half] = cities.X_test[:, :, half]
        margins = probe.decision_function(X)
        assert ((margins > np.median(margins)) == cities.y_test).mean() > 0.85


def test_an_audit_of_the_folder_checks_its_checksum(run, tmp_path):
    assert run("audit", COMMITTED)[0] == 0
    content = bytearray(COMMITTED.read_bytes())
    content[-5000] ^= 1
    (tmp_path / truth.PROBE).write_bytes(content)
    assert "damaged" in run("audit", tmp_path / truth.PROBE)[1]


def test_a_probe_of_negations_reads_a_negation_alone_as_one(run, tmp_path):
    gained = 0
    for name, topic in zip(truth.TOPIC_FILES, pb.load_cells(truth.MODEL), strict=True):
        flags = ["--layer", 14, "--method", "mass-mean", "--out", tmp_path / "probe"]
        run("fit", SOURCES / "recordings" / name, *flags)
        probe, X, y = pb.load_probe(tmp_path / "probe"), topic.X_test, topic.y_test
        as_statement = topic.fit(pb.MassMean()).project(X[:, :, ::-1])[:, 0, 1]
        margins, _ = applying.margins_and_measures(probe, X[:, :, :1], None)
        gained += ((margins > 0) != y).sum() - ((as_statement > 0) != y).sum()
    assert gained > 10  # Of 372.
