"""`probebook record`, with tiny models in the place of the recorded ones."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from transformers import AutoTokenizer

import probebook as pb
from probebook import recorded
from probebook.store.activations import Activations
from probebook_app.data.stored import stored_pairs
from probebook_app.options import DataOptions
from probebook_app.recording import texts as recording
from probebook_app.vision import photographs


@pytest.fixture
def two_models(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab").mkdir()
    for kind in ("gpt2", "bert"):
        (tmp_path / "lab" / kind).symlink_to(tiny(kind))
    models = ["lab/gpt2", "lab/bert"]
    plain = [recorded.Recording(model, "boolq", max_tokens=28) for model in models]
    larger = [
        recorded.Recording(models[0], "boolq", seed=1, max_tokens=22, template=k) for k in (1, 2)
    ]
    templates = [
        ("{passage}", ("no", "yes")),
        ("is it the very good cat {passage}", ("bad", "good")),
    ]
    monkeypatch.setattr(recorded, "RECORDINGS", plain)
    monkeypatch.setattr(recorded, "LARGER", larger)
    monkeypatch.setattr(recording, "TEMPLATES", templates)
    monkeypatch.setattr(recorded, "REVISIONS", dict.fromkeys(models))
    monkeypatch.setattr(recorded, "PAIRS", 20)
    monkeypatch.setattr("probebook.recorded.truth.FILES", [])
    monkeypatch.setattr(photographs, "FILES", {})
    rng = np.random.default_rng(0)
    texts = (" ".join(rng.choice(["cat", "dog", "sat", "ran"], 8 + k % 16)) for k in range(96))
    rows = [
        json.dumps({"passage": text, "question": "is it", "label": k // 16 % 2})
        for k, text in enumerate(texts)
    ]
    (tmp_path / "boolq.jsonl").write_text("\n".join(rows))


def test_one_sample_fits_both_models_and_its_states_are_theirs(
    two_models, run, tmp_path, monkeypatch
):
    draws, draw = [], recording.draw
    monkeypatch.setattr(recording, "draw", lambda *a, **k: draws.append(a) or draw(*a, **k))
    status, out, errors = run("record", "boolq", "--data-dir", ".", "--out", "new")
    assert (status, len(out.split()), len(draws)) == (0, 2, 1), errors
    gpt2, bert = (Activations.load(tmp_path / path) for path in out.split())
    assert gpt2.hashes == bert.hashes
    assert (gpt2.labels.sum(), gpt2.train.sum(), gpt2.provenance["too_long"] > 0) == (10, 12, True)
    texts = [
        text for pair in stored_pairs(gpt2, "boolq", DataOptions(".")) for text in pair.texts[0]
    ]
    expected = pb.extract("lab/gpt2", texts).reshape(20, 1, 2, -1)
    np.testing.assert_allclose(gpt2.select(), expected, rtol=1e-3, atol=1e-4)  # float16
    run("record", "gpt2", "--data-dir", ".", "--out", "alone")
    (alone,) = (tmp_path / "alone").iterdir()
    assert Activations.load(alone).hashes == bert.hashes


def test_templates_share_rows_that_fit_the_longest_and_pass_the_audit(two_models, run, tmp_path):
    paths = run("record", "--larger", "--data-dir", ".", "--out", "new")[1].split()
    short, long = (Activations.load(tmp_path / path) for path in paths)
    assert (short.rows.tolist(), short.train.tolist()) == (long.rows.tolist(), long.train.tolist())
    assert max(8 + short.rows % 16) == 22 - 7
    assert (long.provenance["answers"], long.provenance["seed"]) == (["bad", "good"], 1)
    assert run("audit", *paths, "--model", "lab/gpt2", "--data-dir", ".")[0] == 0


def test_a_name_that_matches_nothing_lists_the_recordings(two_models, run):
    status, _, errors = run("record", "sst", "--out", "new")
    assert (status, "bert--boolq" in errors) == (1, True)


def test_a_chat_recording_holds_the_first_pairs_of_each_split_through_the_template(
    two_models, run, tmp_path, monkeypatch
):
    shutil.copytree(tmp_path / "lab" / "gpt2", tmp_path / "lab" / "tuned")
    tokenizer = AutoTokenizer.from_pretrained("lab/tuned")
    tokenizer.chat_template = "{% for m in messages %}the dog {{ m.content }} {% endfor %}"
    tokenizer.save_pretrained("lab/tuned")
    whole = recorded.Recording("lab/tuned", "boolq", seed=1, max_tokens=28)
    monkeypatch.setattr(recorded, "LARGER", [whole, replace(whole, chat=True, first=(3, 5))])
    monkeypatch.setattr(recorded, "REVISIONS", {"lab/tuned": None})

    status, out, errors = run("record", "--larger", "tuned", "--data-dir", ".", "--out", "new")
    assert status == 0, errors
    plain, chat = (Activations.load(tmp_path / path) for path in out.split())
    assert chat.rows[chat.train].tolist() == plain.rows[plain.train][:3].tolist()
    assert chat.rows[~chat.train].tolist() == plain.rows[~plain.train][:5].tolist()
    assert not np.allclose(chat.zero_shot, plain.zero_shot[np.isin(plain.rows, chat.rows)])
    assert run("audit", *out.split(), "--model", "lab/tuned", "--data-dir", ".")[0] == 0
