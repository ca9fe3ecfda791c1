"""The shipped files: whole, as the manual describes them, and what the extractor gives today."""

import numpy as np
import pytest

import probebook as pb
from probebook import recorded
from probebook.store.activations import Activations
from probebook_app.loading import find_recording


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


@pytest.mark.parametrize("chat", recorded.CONFIRMATION_CHAT, ids=lambda r: r.data)
def test_a_chat_recording_repeats_the_first_pairs_and_is_not_taken_for_the_whole(chat):
    (cell,) = pb.load_cells(chat.model, chat.data)
    assert cell.X.shape == (1000, 1, 2, 960)
    assert not find_recording(chat.model, chat.data).chat
    whole, again = cell.activations, Activations.load(chat.path)
    assert (whole.provenance["chat_template"], again.provenance["chat_template"]) == (False, True)
    hashes, repeated = np.array(whole.hashes), np.array(again.hashes)
    np.testing.assert_array_equal(repeated[again.train], hashes[whole.train][:50])
    np.testing.assert_array_equal(repeated[~again.train], hashes[~whole.train][:100])


def test_the_confirmation_set_is_read_only_when_asked_for_as_it_was_recorded(monkeypatch):
    def extract_all(*_):
        raise LookupError

    monkeypatch.setattr("probebook_app.extracting.jobs.extract_all", extract_all)
    asked = recorded.CONFIRMING, "rte"
    assert pb.load_cells(*asked, layer=21, sample_seed=1)[0].X.shape == (1000, 1, 2, 960)
    for options in [{"sample_seed": 2}, {"sample_seed": 1, "chat_template": True}]:
        with pytest.raises(LookupError):
            pb.load_cells(*asked, layer=21, **options)
    with pytest.raises(LookupError):
        pb.load_cells(*asked, sample_seed=1)  # The last layer was not recorded.


def test_the_ten_templates_share_their_questions_labels_and_split():
    first, *others = (Activations.load(one.path) for one in recorded.TEN_TEMPLATES)
    assert (first.train.sum(), first.labels.sum(), len(set(first.rows))) == (600, 500, 1000)
    for other in others:
        for name in ("rows", "labels", "train"):
            np.testing.assert_array_equal(getattr(other, name), getattr(first, name))
    assert len({one.hashes[0] for one in (first, *others)}) == 10


@pytest.mark.journey
def test_the_bundled_recording_passes_the_audit(run):
    status, report, _ = run("audit", find_recording(recorded.SMALL, "reviews").path, "--seed", 0)
    assert (status, report[:2]) == (0, "ok")
