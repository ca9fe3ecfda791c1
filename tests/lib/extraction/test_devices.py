"""Memory, kernels and devices. What needs a GPU or the hub is mocked."""

import http.server
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
import transformers

import probebook as pb
from probebook.extraction.batching import Batcher
from probebook.extraction.checkpoint import Checkpoint
from probebook.recorded import Subject
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.jobs import extract_all
from probebook_app.options import ExtractionOptions


def test_no_kernel_is_fetched_from_the_hub(tiny, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *__: asked.append(use)
    )
    model = shutil.copytree(tiny("llama"), tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"attn_implementation": "lab/kernel"}))
    assert JobModel(model, device="auto").network.config._attn_implementation == "sdpa"
    assert asked == [False]


def test_importing_a_models_code_fetches_no_kernel(tiny, tmp_path):
    """In a new process, since a module is imported once. A local server stands in for the hub."""
    pytest.importorskip("kernels")
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    program = (
        "import sys, kernels, probebook\n"
        "print(probebook.extract(sys.argv[1], ['a cat']).shape)\n"
        "kernels.get_kernel('lab/afterwards', version=1)"
    )
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": "127.0.0.1",
        }
        command = [sys.executable, "-c", program, tiny("neo")]
        finished = subprocess.run(command, env=os.environ | settings, capture_output=True)
        server.shutdown()
    assert finished.stdout == b"(1, 16)\n"
    assert any("/lab" in path for path in requests)  # So the server does see such requests.
    assert not any("kernels-community" in path for path in requests)


def test_bin_weights_load_and_are_not_sent_for_conversion(tiny, tmp_path, monkeypatch):
    model = shutil.copytree(tiny("gpt2"), tmp_path / "model")
    weights = transformers.AutoModelForCausalLM.from_pretrained(model).state_dict()
    torch.save(weights, model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    utils, seen = transformers.modeling_utils, []
    resolve = utils._get_resolved_checkpoint_files

    def watched(*arguments, **options):
        seen.append(utils.is_env_variable_true("DISABLE_SAFETENSORS_CONVERSION"))
        return resolve(*arguments, **options)

    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(utils, "_get_resolved_checkpoint_files", watched)
    np.testing.assert_allclose(
        pb.extract(model, ["a cat"]), pb.extract(tiny("gpt2"), ["a cat"]), atol=1e-6
    )
    assert seen == [True, True]


def test_unload_frees_the_weights_and_then_cudas_cache(tiny, monkeypatch):
    model, freed = JobModel(tiny("gpt2")), []
    model.network.cycle = [model.network]
    network = weakref.ref(model.network)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: freed.append(network() is None))
    model.unload()
    assert freed == [True]


def test_one_model_is_in_memory_at_a_time(tiny, pairs_file, monkeypatch):
    load, networks = Checkpoint.load_network, []

    def watched(*arguments):
        assert all(network() is None for network in networks)
        networks.append(weakref.ref(network := load(*arguments)))
        return network

    monkeypatch.setattr(Checkpoint, "load_network", watched)
    other = pairs_file.with_name("other.csv")
    other.write_text(pairs_file.read_text().replace("cat", "dog"))
    jobs = [(tiny(name), data) for data in (pairs_file, other) for name in ("gpt2", "bert", "t5")]
    found = extract_all({Subject(*map(str, job)): -1 for job in jobs}, ExtractionOptions())
    named = [(one.provenance["model"], one.provenance["data"]) for one in found]
    assert named == [(model.name, data.name) for model, data in jobs]
    assert len(networks) == 3


def test_weights_that_do_not_fit_are_tried_once_and_blamed(tiny, monkeypatch):
    folder, tries = tiny("gpt2"), []

    def move(*_):
        tries.append(1)
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(transformers.PreTrainedModel, "to", move)
    with pytest.raises(pb.ProbebookError, match=r"weights of .* do not fit in memory"):
        pb.extract(folder, ["a cat"] * 40)
    assert len(tries) == 1


def test_any_other_failure_of_a_pass_is_one_line():
    def forward(_):
        raise IndexError("index out of range\nin self")

    with pytest.raises(pb.ProbebookError, match=r"IndexError: index out of range$"):
        list(Batcher(9).batches(forward, [1, 2], [1, 1]))


def test_a_clusters_client_needs_no_gpu(tiny, run, pairs_file, tmp_path, monkeypatch):
    folder = tiny("gpt2")
    with pytest.raises(pb.ProbebookError, match="Cannot use the device"):
        JobModel(folder, device="cuda:99")
    asked = []

    def on_workers(_, task, calls):
        """They get the model by pickle, and have the device."""
        with monkeypatch.context() as worker:
            worker.setattr(
                "probebook.extraction.checkpoint.choose_device",
                lambda name: asked.append(name) or torch.device("cpu"),
            )
            return [task(*pickle.loads(pickle.dumps(call))) for call in calls]

    monkeypatch.setattr("probebook.parallel._on_cluster", on_workers)
    flags = ["--data", pairs_file, "--out", tmp_path / "out", "--device", "cuda:99"]
    status, _, errors = run("extract", "--model", folder, *flags, "--scheduler", "mocked")
    assert (status, asked) == (0, ["cuda:99"]), errors
