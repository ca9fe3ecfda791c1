"""The ready-made probe is what the manual's command makes."""

import re
import subprocess

import numpy as np

import probebook as pb
from probebook.recorded import truth
from probebook_app.book.chapters import SOURCES

COMMITTED = SOURCES / "recordings" / truth.PROBE


def test_the_manuals_command_makes_the_committed_probe(run, tmp_path, monkeypatch):
    page = (SOURCES / "book/manual/truth-probe.md").read_text("utf-8")
    (command,) = re.findall(r"^probebook (fit .*)$", page, re.M)
    # The shell expands the braces.
    *arguments, out = subprocess.check_output(["bash", "-c", f"echo {command}"], text=True).split()
    monkeypatch.chdir(SOURCES)
    assert out == f"recordings/{truth.PROBE}"
    assert run(*arguments, tmp_path / "again")[0] == 0

    committed, again = pb.load_probe(COMMITTED), pb.load_probe(tmp_path / "again")
    assert [file["file"] for file in committed.about_["files"]] == truth.TOPIC_FILES
    assert committed.about_["trained_on"] == again.about_["trained_on"]
    means = [[file["training_mean"] for file in one.about_["files"]] for one in (committed, again)]
    np.testing.assert_allclose(*means, atol=1e-4)
    # Another processor may round some of the float16 observations the other way.
    X = np.concatenate([cell.X_test for cell in pb.load_cells(truth.MODEL)])
    judged = [one.measures(X).judged_probability for one in (committed, again)]
    np.testing.assert_allclose(*judged, atol=1e-3)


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
