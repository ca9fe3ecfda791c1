"""An adapter gives the states that peft's own model gives, or is refused."""

import json
import shutil
import sys

import huggingface_hub
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers

import probebook as pb
from probebook.store.activations import Activations
from probebook_app.extracting.job_model import JobModel

TEXTS = ["the cat sat on the mat", "a dog ran"]
CLOSE = {"atol": 3e-5, "rtol": 1e-4}  # float32 sums in another order.
CAUSAL = transformers.AutoModelForCausalLM


def lora(**options):
    return peft.LoraConfig(r=2, init_lora_weights=False, **options)


@torch.no_grad()
def train(base, folder, config=None, auto=CAUSAL):
    """Save a random adapter, and give the adapted model's states of TEXTS."""
    torch.manual_seed(0)
    network = peft.get_peft_model(auto.from_pretrained(base), config or lora()).eval()
    for values in filter(lambda values: values.requires_grad, network.parameters()):
        values += 0.2 * torch.randn_like(values)
    network.save_pretrained(folder)
    tokenizer, states = transformers.AutoTokenizer.from_pretrained(base), []
    for text in TEXTS:
        inputs = {"input_ids": tokenizer(text, return_tensors="pt").input_ids}
        if network.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = torch.tensor([[0]])
        out = network(**inputs, output_hidden_states=True)
        states.append((out.get("hidden_states") or out.decoder_hidden_states)[-1][0, -1].numpy())
    return np.array(states)


def edit(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize(
    ("name", "config", "auto"),
    [
        ("llama", lora, CAUSAL),
        ("llama", lambda: lora(use_dora=True, modules_to_save=["embed_tokens"]), CAUSAL),
        ("llama", peft.IA3Config, CAUSAL),
        ("llama", lora, transformers.AutoModel),
        ("t5", lora, transformers.AutoModelForSeq2SeqLM),
        (
            "bert",
            lambda: lora(task_type="SEQ_CLS"),
            transformers.AutoModelForSequenceClassification,
        ),
    ],
    ids=["LoRA", "DoRA and embeddings", "IA3", "headless", "T5", "classifier"],
)
def test_the_states_are_the_adapted_models(tiny, tmp_path, name, config, auto, beside):
    folder = tmp_path / "adapter"
    expected = train(tiny(name), folder, config(), auto)
    if beside:
        shutil.copytree(tiny(name), folder, dirs_exist_ok=True)
        edit(folder, base_model_name_or_path="/gone")
    np.testing.assert_allclose(pb.extract(folder, TEXTS), expected, **CLOSE)
    assert np.abs(pb.extract(tiny(name), TEXTS) - expected).max() > 0.05


def test_an_adapter_is_spread_with_its_base_but_not_offloaded(tiny, tmp_path):
    expected = train(tiny("llama"), folder := tmp_path / "adapter")
    np.testing.assert_allclose(pb.extract(folder, TEXTS, device="auto"), expected, **CLOSE)
    with pytest.raises(pb.ProbebookError, match="offloaded"):
        _ = JobModel(folder, device="auto", max_memory=["cpu=12KB"]).network


def test_the_cache_and_the_audit_follow_the_adapter_and_its_base(tiny, tmp_path, run, pairs_file):
    base, folder = shutil.copytree(tiny("llama"), tmp_path / "base"), tmp_path / "adapter"
    train(base, folder)

    def extract(model, out):
        run("extract", "--model", model, "--data", pairs_file, "--out", tmp_path / out)
        return Activations.load(tmp_path / out)

    plain, adapted = extract(base, "a"), extract(folder, "b")
    assert np.abs(plain.select() - adapted.select()).max() > 0.05
    assert adapted.provenance["base_revision"] == plain.provenance["revision"]
    audit = ("audit", tmp_path / "b", "--model", folder, "--data", pairs_file)
    assert run(*audit)[0] == 0
    weights = safetensors.torch.load_file(base / "model.safetensors")
    safetensors.torch.save_file({k: 2 * v for k, v in weights.items()}, base / "model.safetensors")
    assert np.abs(extract(folder, "c").select() - adapted.select()).max() > 0.05
    assert "is not the version" in run(*audit)[1]


def test_an_adapter_and_its_base_on_the_hub_each_have_their_commit(tiny, tmp_path, monkeypatch):
    """The hub is its cache, offline."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    folders = {}
    for name, commit in {"base": "a" * 40, "adapter": "b" * 40}.items():
        (refs := tmp_path / f"models--lab--{name}" / "refs").mkdir(parents=True)
        (refs / "main").write_text(commit)
        folders[name] = refs.parent / "snapshots" / commit
    shutil.copytree(tiny("llama"), folders["base"])
    expected = train(tiny("llama"), folders["adapter"])
    edit(folders["adapter"], base_model_name_or_path="lab/base")
    np.testing.assert_allclose(pb.extract("lab/adapter", TEXTS), expected, **CLOSE)
    model = JobModel("lab/adapter")
    assert (model.revision, model.provenance["base_revision"]) == ("b" * 40, "a" * 40)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/no/such/folder"}, "cannot be found"),
        ({"target_modules": ["c_attn"]}, "c_attn"),
        ({"alora_invocation_tokens": [5]}, "through the prompt"),
        ({"peft_type": "PROMPT_TUNING", "num_virtual_tokens": 4}, "through the prompt"),
    ],
)
def test_refused_before_the_weights_load(tiny, tmp_path, changes, message):
    train(tiny("llama"), tmp_path)
    edit(tmp_path, **changes)
    with pytest.raises(pb.ProbebookError, match=message):
        JobModel(tmp_path)


def test_an_adapter_on_an_adapter_is_refused(tiny, tmp_path):
    for name in "ab":
        train(tiny("llama"), tmp_path / name)
    shutil.copytree(tiny("llama"), tmp_path / "a", dirs_exist_ok=True)
    edit(tmp_path / "b", base_model_name_or_path=str(tmp_path / "a"))
    with pytest.raises(pb.ProbebookError, match="an adapter of its own"):
        JobModel(tmp_path / "b")


@pytest.mark.parametrize("targets", [["q_proj"], ["q_proj", "k_proj", "v_proj"]])
def test_no_weight_of_an_adapter_is_dropped_or_made_up(tiny, tmp_path, targets):
    train(tiny("llama"), tmp_path)
    edit(tmp_path, target_modules=targets)
    with pytest.raises(pb.ProbebookError, match="does not fit its base model"):
        pb.extract(tmp_path, TEXTS)


def test_an_adapter_hides_no_missing_base_weight(tiny, tmp_path):
    train(tiny("llama"), tmp_path)
    shutil.copytree(tiny("llama"), tmp_path, dirs_exist_ok=True)
    weights = safetensors.torch.load_file(tiny("llama") / "model.safetensors")
    del weights["model.norm.weight"]
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(pb.ProbebookError, match="lacks 1 weights"):
        pb.extract(tmp_path, TEXTS)


def test_without_peft_the_base_weights_are_not_used_alone(tiny, tmp_path, monkeypatch):
    train(tiny("llama"), tmp_path)
    shutil.copytree(tiny("llama"), tmp_path, dirs_exist_ok=True)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(pb.ProbebookError, match=r"extra \[peft\]"):
        JobModel(tmp_path)
