"""What 75af7e7 extracted or fitted is still read by its rules, and is not joined with new files."""

import hashlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import probebook as pb
from probebook.store.activations import Activations
from probebook.store.tensorfile import PROBE
from probebook_app.extracting.revisions import HashedLocation
from probebook_app.extracting.writing import save_activations

STORED = Path(__file__).with_name("75af7e7") / "stored"
NO_YES = ["--template", "{statement} is it", "--answers", "no", "yes"]


@pytest.fixture(autouse=True)
def copy_of_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.fixture
def margins(run):
    def call(probe, data, *flags, model="model"):
        status, printed, errors = run("score", probe, "--data", data, "--model", model, *flags)
        return errors if status else [json.loads(line)["margin"] for line in printed.splitlines()]

    return call


@torch.no_grad()
def plain(model, text):
    ids = transformers.AutoTokenizer.from_pretrained(model)(text, return_tensors="pt").input_ids
    network = transformers.AutoModel.from_pretrained(model)
    return network(ids, output_hidden_states=True).hidden_states[1][0].numpy()


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("statements-mean", ["rows.csv", "--pool", "mean"]),
        ("chats-last", ["chats.jsonl"]),
        ("pairs-plain", ["rows.csv", *NO_YES]),
    ],
)
def test_the_two_kinds_of_file_are_not_joined(run, name, flags):
    assert (
        run("extract", "--model", "model", "--layer", 1, "--out", "new", "--data", *flags)[0] == 0
    )
    status, _, errors = run("fit", f"{name}.safetensors", "new", "--layer", 1, "--out", "probe")
    assert status and "Extract" in errors


def test_position_0_is_averaged_only_for_an_earlier_probe(margins):
    """The stored model's position 0 is a start token, so the probe is moved to one without."""
    header, tensors = PROBE.read(Path("statements-mean.probe.safetensors"))
    model = shutil.copytree("model", "bare")
    tokenizer = json.loads(Path("bare/tokenizer.json").read_text()) | {"post_processor": None}
    Path("bare/tokenizer.json").write_text(json.dumps(tokenizer))
    Path("a.csv").write_text("statement\nthe cat sat\n")
    states = plain(model, "the cat sat")
    assert len(states) == 3

    recorded = header["about"] | {"revision": HashedLocation.find(model, None).revision}
    for about in (recorded, {"layer": 1, "pool": "mean"}):
        replace(PROBE, version=4).write(Path("old"), header | {"about": about}, tensors)
        probe = pb.load_probe("old")
        pb.save_probe(probe, "saved again")
        expected = probe.decision_function(states.mean(0)[None])
        for path in ("old", "saved again"):
            np.testing.assert_allclose(margins(path, "a.csv", model=model), expected, atol=1e-3)

    X, y, *_ = pb.load_activations("statements-mean.safetensors", layer=1)
    pb.save_probe(probe.fit(X, y), "new", about={"layer": 1, "pool": "mean"})
    expected = probe.decision_function(states[1:].mean(0)[None])
    np.testing.assert_allclose(margins("new", "a.csv", model=model), expected, atol=1e-3)


def test_an_earlier_file_of_chats_still_drops_the_other_keys(run, margins):
    for name in ("chats", "new-chats"):
        rows = list(map(json.loads, Path(f"{name}.jsonl").read_text().splitlines()))
        for row in rows:
            row["messages"][-1]["reasoning_content"] = "very bad"
        Path(f"more-{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--model", "model", "--data", "more-chats.jsonl", "--rows", 2]
    assert run("audit", "chats-mean.safetensors", *flags)[0] == 0

    # A probe from Python names no version of its model, so the template can be made to read them.
    template = Path("model/chat_template.jinja")
    reasoning = "{{ m.reasoning_content }} {{ m.content }}"
    template.write_text(template.read_text().replace("{{ m.content }}", reasoning))
    header, tensors = PROBE.read(Path("chats-mean.probe.safetensors"))
    about = {"layer": 1, "pool": "mean"}
    replace(PROBE, version=4).write(Path("old"), header | {"about": about}, tensors)
    lines = json.loads(Path("answers.json").read_text())["scores"]["chats-mean"]["default"]
    expected = [line["margin"] for line in lines]
    np.testing.assert_allclose(margins("old", "more-new-chats.jsonl"), expected, 1e-3, 1e-3)


def test_an_earlier_probe_keeps_its_limit_of_512_tokens(margins):
    tokenizer = transformers.AutoTokenizer.from_pretrained("model", model_max_length=1000)
    tokenizer.save_pretrained("model")
    probe = pb.load_probe("statements-last.probe.safetensors")
    pb.save_probe(
        probe, "old", probe.about_ | {"revision": HashedLocation.find("model", None).revision}
    )
    Path("a.csv").write_text(f"statement\nthe cat\n{'cat ' * 600}\n")
    assert [margin is None for margin in margins("old", "a.csv")] == [False, True]
    assert None not in margins("old", "a.csv", "--max-tokens", 1000)


def test_a_probe_that_does_not_name_the_chat_format_is_not_guessed_at(margins):
    X, y, *_ = pb.load_activations("pairs-plain.safetensors", layer=1)
    probe = pb.MassMean().fit(X, y)
    pb.save_probe(probe, "new", about={"layer": 1})
    assert "--chat-template or --no-chat-template" in margins("new", "rows.csv", *NO_YES)
    expected = probe.decision_function(X)
    found = margins("new", "rows.csv", *NO_YES, "--no-chat-template")
    np.testing.assert_allclose(found, expected, 1e-3, 1e-3)

    header, tensors = PROBE.read(Path("new"))
    del header["extractor_version"]
    replace(PROBE, version=4).write(Path("old"), header, tensors)
    np.testing.assert_allclose(margins("old", "rows.csv", *NO_YES), expected, 1e-3, 1e-3)


def test_only_the_files_that_are_loaded_make_a_models_version(run):
    def audit(path):
        return run("audit", path, "--model", "model", "--data", "rows.csv", "--rows", 1)[0]

    # 75af7e7 hashed all of these, the trainer's state too.
    Path("model/trainer_state.json").write_text("{}")
    os.utime("model/trainer_state.json", (0, 0))
    total = hashlib.sha256()
    for file in sorted(Path("model").iterdir()):
        total.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
    stored = Activations.load(Path("statements-last.safetensors"))
    assert HashedLocation.find("model", None).revision == stored.provenance["revision"]
    save_activations(
        replace(stored, provenance=stored.provenance | {"revision": total.hexdigest()}), Path("old")
    )

    for name in ("eval_results.json", "notes.txt", "train.py", "best_model.bin"):
        Path("model", name).write_text("{}")
    assert HashedLocation.find("model", None).revision == stored.provenance["revision"]
    assert audit("statements-last.safetensors") == audit("old") == 0
    Path("model/chat_template.jinja").write_text("{{ messages }}")
    assert audit("statements-last.safetensors") == audit("old") != 0
