"""Options of the model, failures that a user meets, and running beyond one process."""

import errno
import json
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow
import pytest
import transformers

import probebook as pb
from probebook.store.activations import Activations
from probebook_app.extracting import shards
from probebook_app.extracting.job_model import JobModel

CHAT = "{% for m in messages %}{{ 'cat' if m.role == 'user' else 'dog' }} "
CHAT += "{{ m.content }} tree {% endfor %}"


@pytest.fixture
def extract(run, pairs_file, tmp_path):
    def call(model, *flags):
        out = tmp_path / "out"
        status, _, errors = run(
            "extract", "--model", model, "--data", pairs_file, "--out", out, *flags
        )
        return errors.splitlines()[-1] if status else Activations.load(out)

    return call


def test_a_chat_template_ends_on_the_answer(extract, tiny, tmp_path, pairs_file):
    assert "no chat template" in extract(tiny("llama"), "--chat-template")
    model = shutil.copytree(tiny("gpt2"), tmp_path / "chat")
    (model / "chat_template.jinja").write_text(CHAT)
    question = pairs_file.read_text().splitlines()[1].partition(" no,")[0]
    expected = pb.extract(model, [f"cat {question} tree dog {answer}" for answer in ("no", "yes")])
    np.testing.assert_allclose(
        extract(model, "--chat-template").select()[0, 0], expected, atol=1e-4
    )


def test_a_chat_template_is_told_a_fixed_date(extract, tiny, tmp_path):
    model = shutil.copytree(tiny("gpt2"), tmp_path / "chat")
    (model / "chat_template.jinja").write_text("bird " + CHAT)
    expected = extract(model, "--chat-template").select()
    dated = "{{ 'bird' if strftime_now('%d %b %Y %-m %%d') == '26 Jul 2024 7 %d' else 'mat' }} "
    (model / "chat_template.jinja").write_text(dated + CHAT)
    found = extract(model, "--chat-template")
    np.testing.assert_array_equal(found.select(), expected)
    assert found.provenance["chat_date"] == "2024-07-26"
    (model / "chat_template.jinja").write_text("{{ raise_exception('System turn first') }}" + CHAT)
    assert "System turn first" in extract(model, "--chat-template")


@pytest.mark.parametrize("name", ["bert", "roberta", "deberta", "gpt2", "llama", "t5", "bloom"])
def test_a_folder_without_its_tokenizer_is_refused(tiny, tmp_path, name):
    model = shutil.copytree(tiny(name), tmp_path / "bare", ignore=shutil.ignore_patterns("tok*"))
    with pytest.raises(pb.ProbebookError, match="no tokenizer files"):
        JobModel(model)


def test_a_token_without_an_embedding_is_refused(tiny, tmp_path):
    model = shutil.copytree(tiny("gpt2"), tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens(["fish"])
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(model)
    texts = ["the cat sat", "a dog"]
    np.testing.assert_array_equal(pb.extract(model, texts), pb.extract(tiny("gpt2"), texts))
    with pytest.raises(pb.ProbebookError, match="'fish'"):
        pb.extract(model, ["a fish"])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (pd.DataFrame({"text": ["a cat", "a dog"]}), "one of its columns"),
        (pyarrow.table({"text": ["a cat"]}), "one of its columns"),
        ({"text": ["a cat"]}, "one of its columns"),
        ({"a cat", "a dog"}, "no order"),
        (np.array([["a cat"], ["a dog"]]), "one column"),
        (np.zeros((8, 8, 3), np.uint8), "a list of images"),
    ],
)
def test_extract_refuses_what_does_not_iterate_over_rows(tiny, inputs, message):
    with pytest.raises(pb.ProbebookError, match=message):
        pb.extract(tiny("gpt2"), inputs)


def test_extract_takes_a_column(tiny):
    column = pd.Series(["a cat", "a dog"], index=[7, 0])
    np.testing.assert_array_equal(
        pb.extract(tiny("gpt2"), column), pb.extract(tiny("gpt2"), [*column])
    )


def test_remote_code_runs_only_when_asked(tiny, tmp_path, monkeypatch):
    model, ran = shutil.copytree(tiny("gpt2"), tmp_path / "custom"), tmp_path / "ran"
    (model / "mine.py").write_text(
        f"import transformers\nopen({str(ran)!r}, 'w').close()\n"
        "class Config(transformers.GPT2Config):\n    model_type = 'mine'\n"
        "class Network(transformers.GPT2LMHeadModel):\n    config_class = Config\n"
    )
    config = json.loads((model / "config.json").read_text())
    config |= {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    config["auto_map"]["AutoModelForCausalLM"] = "mine.Network"
    (model / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(pb.ProbebookError, match="--trust-remote-code"):
        JobModel(model)
    assert not ran.exists()
    assert JobModel(model, trust_remote_code=True).kind == "decoder"
    assert ran.exists()
    states = pb.extract(model, ["the cat"], trust_remote_code=True)
    np.testing.assert_allclose(states, pb.extract(tiny("gpt2"), ["the cat"]), atol=1e-5)


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_model_offloaded_by_accelerate_gives_the_same_states(extract, tiny, private_cache, name):
    whole = extract(tiny(name))
    shutil.rmtree(private_cache)
    spread = extract(tiny(name), "--device", "auto", "--max-memory", "cpu=12KB")
    np.testing.assert_allclose(spread.select(), whole.select(), atol=1e-4)
    placed = JobModel(tiny(name), device="auto", max_memory=["cpu=12KB"]).network.hf_device_map
    assert "disk" in placed.values()


def test_each_failure_is_one_line(extract, tiny, tmp_path, monkeypatch):
    assert "Layer 9 is out of range" in extract(tiny("gpt2"), "--layer", 9)
    assert "Cannot load the model" in extract(tmp_path)
    broken = shutil.copytree(tiny("gpt2"), tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut")
    assert "Cannot load the model" in extract(broken)

    def gated(*_, **__):
        raise OSError("You are trying to access a gated repo.\nMake sure to have access.")

    monkeypatch.setattr("probebook.extraction.location.cached_file", gated)
    assert "hf auth login" in extract("owner/gated")


def test_a_full_disk_loses_no_finished_shard(extract, tiny, private_cache, monkeypatch):
    def fsync(_):
        if list(private_cache.glob("shards/*.safetensors")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fsync)
        assert "No space left on device" in extract(tiny("gpt2"))
    (kept,) = private_cache.glob("shards/*")
    written = kept.stat().st_mtime_ns
    assert len(extract(tiny("gpt2")).rows) == 60
    assert kept.stat().st_mtime_ns == written


def test_the_states_are_never_all_in_memory(run, tiny, tmp_path, monkeypatch):
    def wide(model, forward, items, lengths):
        return {"encoder": np.ones((len(items), 2, 1, 20_000), np.float32)}, "uncached"

    monkeypatch.setattr(shards, "_compute_shard", wide)
    model, peaks = tiny("bert"), []
    for count in (60, 60, 600):
        (tmp_path / "a.csv").write_text("negative,positive\n" + "cat no,cat yes\n" * count)
        tracemalloc.start()
        run("extract", "--model", model, "--data", tmp_path / "a.csv", "--out", tmp_path / "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    size = (tmp_path / "out").stat().st_size
    assert size > 90e6
    assert peaks[2] - peaks[1] < size / 5


@pytest.mark.journey
def test_two_runs_share_a_cache(extract, tiny, pairs_file, tmp_path, private_cache):
    command = [
        sys.executable,
        "-m",
        "probebook",
        "extract",
        "--model",
        tiny("t5"),
        "--data",
        pairs_file,
    ]
    runs = [subprocess.Popen([*command, "--out", tmp_path / name]) for name in "ab"]
    assert [process.wait() for process in runs] == [0, 0]
    shared = extract(tiny("t5"))
    shutil.rmtree(private_cache)
    for other in (extract(tiny("t5")), *(Activations.load(tmp_path / name) for name in "ab")):
        np.testing.assert_allclose(other.select(), shared.select(), atol=1e-5)


@pytest.mark.journey
def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(
    extract, run, tiny, tmp_path, private_cache, monkeypatch
):
    import distributed

    monkeypatch.setattr(shards, "SHARD_SIZE", 4)
    here = extract(tiny("t5"))
    table = json.loads(run("compare", tmp_path / "out", "--json", "--epochs", 20)[1])
    shutil.rmtree(private_cache)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(2, **settings) as cluster, distributed.Client(cluster) as client:
        pids, write, killed = client.run(os.getpid), shards.write_cached, []

        def kill_a_busy_worker(*arguments):
            if not killed:
                busy = next(worker for worker, tasks in client.processing().items() if tasks)
                killed.append(pids[busy])
                os.kill(pids[busy], 9)
            write(*arguments)

        monkeypatch.setattr(shards, "write_cached", kill_a_busy_worker)
        flags = ["--scheduler", cluster.scheduler_address]
        there = extract(tiny("t5"), *flags)
        remote = json.loads(run("compare", tmp_path / "out", "--json", "--epochs", 20, *flags)[1])
    assert killed
    assert there.provenance["device"] == "a Dask cluster"
    np.testing.assert_allclose(there.select(), here.select(), atol=1e-5)
    np.testing.assert_allclose(there.zero_shot, here.zero_shot, atol=1e-5)
    assert remote == [pytest.approx(row, abs=1e-3) for row in table]
