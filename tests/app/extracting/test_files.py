"""Activation files and their shards: resuming, cache keys, damage, and the audit."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import probebook as pb
from probebook.extraction.batching import Batcher, progress_bar
from probebook.store.activations import Activations
from probebook_app.extracting import jobs, shards
from probebook_app.extracting import writing as format_module
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.writing import save_activations


@pytest.fixture
def extract(run, tiny, pairs_file, tmp_path, monkeypatch):
    """Runs `probebook extract`. `extract.computed` counts the pairs that reached the model."""
    monkeypatch.setattr(shards, "SHARD_SIZE", 16)
    run_batch = jobs._batch_states

    def counted(model, batch, **options):
        if call.computed >= call.stop_after:
            raise KeyboardInterrupt
        call.computed += len(batch)
        return run_batch(model, batch, **options)

    def call(*flags, model=None, stop_after=np.inf):
        call.computed, call.stop_after, out = 0, stop_after, tmp_path / "out.safetensors"
        model = model or tiny("t5")
        call.status, _, call.errors = run(
            "extract", "--model", model, "--data", pairs_file, "--out", out, *flags
        )
        return out

    monkeypatch.setattr(jobs, "_batch_states", counted)
    return call


def test_a_killed_run_resumes_and_gives_the_same_bytes(extract, private_cache):
    whole = extract().read_bytes()
    extract().unlink()
    shutil.rmtree(private_cache)
    assert not extract(stop_after=32).exists()
    assert extract.status == 130
    assert extract().read_bytes() == whole
    assert extract.computed == 60 - 32


@pytest.mark.parametrize(
    "damage",
    [lambda old: old[:-5], lambda old: old[:-1] + bytes([old[-1] ^ 64])],
    ids=["cut short", "one flipped bit"],
)
def test_a_damaged_shard_is_computed_again(extract, private_cache, damage):
    whole = extract().read_bytes()
    for shard in private_cache.glob("shards/*"):
        shard.write_bytes(damage(shard.read_bytes()))
    assert extract().read_bytes() == whole
    assert extract.computed == 60


@pytest.mark.parametrize(
    "change", ["layer", "part", "dtype", "text", "weights", "version", "source"]
)
def test_the_cache_key_covers(change, extract, tiny, pairs_file, tmp_path, monkeypatch):
    model = shutil.copytree(tiny("t5"), tmp_path / "model")
    extract(model=model)
    extract(model=model)
    assert extract.computed == 0
    flags = {
        "layer": ["--layer", 1],
        "part": ["--part", "encoder"],
        "dtype": ["--dtype", "bfloat16"],
    }
    if change == "text":
        pairs_file.write_text(pairs_file.read_text().replace(" yes,", " is,"))
    elif change == "weights":
        weights = safetensors.torch.load_file(model / "model.safetensors")
        safetensors.torch.save_file(
            {k: 2 * v for k, v in weights.items()}, model / "model.safetensors"
        )
    elif change == "version":
        monkeypatch.setattr(shards, "EXTRACTOR_VERSION", -1)
    elif change == "source":
        monkeypatch.setattr(shards, "_SOURCE_DIGEST", "edited")
    extract(*flags.get(change, []), model=model)
    assert extract.computed == 60


def test_the_revision_covers_weights_of_any_name(tiny, tmp_path):
    model = shutil.copytree(tiny("gpt2"), tmp_path / "model")
    weights = (model / "model.safetensors").rename(model / "part-1.safetensors")
    index = {"weight_map": dict.fromkeys(safetensors.torch.load_file(weights), weights.name)}
    (model / "model.safetensors.index.json").write_text(json.dumps(index | {"metadata": {}}))
    before = JobModel(model)
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0?")
    assert JobModel(model).revision != before.revision
    with pytest.raises(pb.ProbebookError, match="changed while in use"):
        _ = before.network


def test_what_another_kind_of_worker_made_is_not_cached(extract, private_cache, monkeypatch):
    compute = shards._compute_shard
    monkeypatch.setattr(shards, "_compute_shard", lambda *call: (compute(*call)[0], "another"))
    assert len(Activations.load(extract()).rows) == 60
    assert not list(private_cache.glob("shards/*"))


def test_a_file_holds_the_states_of_its_rows_and_none_of_their_text(extract, tiny, pairs_file):
    path = extract("--layer", "all", "--max-tokens", 12)
    stored = Activations.load(path)
    rows = [line.split(",") for line in pairs_file.read_text().splitlines()[1:]]
    assert list(stored.rows) == [k for k, row in enumerate(rows) if len(row[0].split()) + 2 <= 12]
    assert f"{60 - len(stored.rows)} of the 60 rows examined were too long" in extract.errors
    expected = pb.extract(tiny("t5"), [rows[k][1] for k in stored.rows], part="encoder", layer=1)
    np.testing.assert_allclose(stored.select("encoder", 1)[:, 0, 1], expected, atol=1e-4)
    assert rows[stored.rows[0]][0].encode() not in path.read_bytes()


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_half_precision_neither_overflows_nor_flushes(extract, size):
    path = extract()
    stored = Activations.load(path)
    states = stored.states["decoder"] * np.float32(size)
    save_activations(
        dataclasses.replace(stored, states=stored.states | {"decoder": states}), path, half=True
    )
    loaded = Activations.load(path).states["decoder"]
    np.testing.assert_allclose(loaded, states, rtol=2**-11, atol=1e-7 * size)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "damaged"),
        (lambda content: b"", "damaged"),
        (lambda content: content[:-999] + bytes([content[-999] ^ 1]) + content[-998:], "checksum"),
        (lambda content: content.replace(b'"seed\\": 0', b'"seed\\": 1'), "checksum"),
        (lambda content: safetensors.torch.save({"X": torch.ones(1)}), "not an activation file"),
    ],
)
def test_a_damaged_file_is_refused(extract, damage, message):
    path = extract()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(pb.ProbebookError, match=message):
        Activations.load(path)


def test_a_file_from_a_later_version_is_refused(extract, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(
            format_module, "ACTIVATIONS", dataclasses.replace(format_module.ACTIVATIONS, version=99)
        )
        path = extract()
    with pytest.raises(pb.ProbebookError, match=r"version 99.*Upgrade"):
        Activations.load(path)


def test_extract_never_replaces_another_kind_of_file(run, tiny, pairs_file):
    before = pairs_file.read_bytes()
    status, _, errors = run(
        "extract", "--model", tiny("t5"), "--data", pairs_file, "--out", pairs_file
    )
    assert (status, pairs_file.read_bytes()) == (1, before)
    assert "not an activation file" in errors


@pytest.mark.parametrize("model", ["t5", "gpt2", "bert"])
def test_the_audit_passes_a_true_file_and_fails_a_false_one(model, extract, run, tiny, pairs_file):
    path = extract(model=tiny(model))
    stored = Activations.load(path)

    def audit():
        status, report, _ = run("audit", path, "--model", tiny(model), "--data", pairs_file)
        assert status == report.startswith("FAILED")
        return report

    save_activations(stored, path, half=True)
    assert audit().startswith("ok")
    shifted = {part: np.roll(states, 1, axis=0) for part, states in stored.states.items()}
    save_activations(dataclasses.replace(stored, states=shifted), path)
    assert audit().startswith("FAILED")
    save_activations(dataclasses.replace(stored, labels=1 - stored.labels), path)
    assert "labels are not those" in audit()
    save_activations(stored, path)
    pairs_file.write_text(pairs_file.read_text().removesuffix("yes,1\n") + "is,1\n")
    assert "Row 60 of pairs.csv is not the row" in audit()
    path.write_bytes(path.read_bytes()[:-1])
    assert "damaged" in audit()


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("MPS out of memory"),
        RuntimeError("Invalid buffer size: 18.00 GB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_the_budget_shrinks_until_a_batch_fits(error):
    def run(batch):
        if len(batch) * max(batch) > room:
            raise error
        return {"out": torch.tensor(batch)}

    lengths, room = [3, 9, 4, 8, 5, 7, 1, 2], 20
    found = {}
    for indices, outputs in Batcher(999).batches(run, lengths, lengths, progress_bar(0, "")):
        found |= dict(zip(indices, outputs["out"].tolist(), strict=True))
    assert found == dict(enumerate(lengths))
    room = 8
    with pytest.raises(pb.ProbebookError, match="single input of 9 tokens"):
        list(Batcher(999).batches(run, lengths, lengths, progress_bar(0, "")))


def test_states_that_overflow_are_an_error(tiny, tmp_path):
    model = shutil.copytree(tiny("gpt2"), tmp_path / "model")
    weights = safetensors.torch.load_file(model / "model.safetensors")
    weights["transformer.ln_f.weight"] *= 1e5
    safetensors.torch.save_file(weights, model / "model.safetensors")
    assert np.isfinite(pb.extract(model, ["the cat"])).all()
    with pytest.raises(pb.ProbebookError, match="NaN or infinite"):
        pb.extract(model, ["the cat"], dtype="float16")
