"""The shipped files: whole, as the manual describes them, and what the extractor gives today."""

import numpy as np
import pytest

from probebook import recorded
from probebook.store.activations import Activations


@pytest.mark.parametrize("data", recorded.GRID_DATASETS)
def test_one_balanced_sample_and_split_serve_every_model(data):
    first, *others = (Activations.load(r.path) for r in recorded.RECORDINGS if r.data == data)
    assert len(set(first.rows)) == 1000
    assert (first.train.sum(), first.labels.sum(), first.labels[first.train].sum()) == (
        600,
        500,
        300,
    )
    assert len(others) >= 2
    for other in others:
        assert other.hashes == first.hashes
        np.testing.assert_array_equal(other.train, first.train)


@pytest.mark.parametrize("recording", recorded.RECORDINGS, ids=lambda r: r.file_name)
def test_a_recording_is_what_its_name_says(recording):
    stored = Activations.load(recording.path)
    about = stored.provenance
    assert (about["model"], about["data"]) == (recording.model, recording.data)
    assert about["revision"] == recorded.REVISIONS[recording.model]
    assert all(np.isfinite(states).all() for states in stored.states.values())
    answered = 0 if stored.zero_shot is None else np.isfinite(stored.zero_shot).all((1, 2)).sum()
    assert answered == {"encoder": 0, "decoder": 1000, "encoder-decoder": 200}[about["kind"]]


@pytest.mark.journey
def test_the_bundled_recording_passes_the_audit(run):
    status, report, _ = run("audit", recorded.find(recorded.SMALL, "reviews").path, "--seed", 0)
    assert (status, report[:2]) == (0, "ok")
