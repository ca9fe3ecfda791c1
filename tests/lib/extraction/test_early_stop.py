"""The blocks after the layer wanted do not run, and the states are those of a plain pass."""

import shutil

import numpy as np
import pytest
import torch
import transformers

import probebook as pb
from probebook.store.activations import Activations
from probebook_app.data.pairs import Pair
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.jobs import extract_states

PROMPTS = ["the cat sat on the mat is it", "the cat sat under a tree", "a dog ran"]
PAIRS = [Pair(k, ((f"{p} no", f"{p} yes"),), 1, (0, 1), (p,)) for k, p in enumerate(PROMPTS)]


def modules_run(model, run):
    """The name of each module that runs, once the shortcuts have been tried."""
    run()
    ran = []
    for name, module in model.network.named_modules():
        module.register_forward_hook(lambda *_, name=name: ran.append(name))
    run()
    return ran


@pytest.mark.parametrize(
    ("name", "part", "skipped"),
    [
        ("llama", "decoder", "layers.1."),
        ("neo", "decoder", "h.1."),
        ("deberta", "encoder", "layer.1."),
        ("t5", "encoder", "block.1."),
        ("t5", "decoder", "decoder.block.1."),
    ],
)
def test_no_block_runs_after_the_deepest_layer(tiny, name, part, skipped):
    model = JobModel(tiny(name))
    ran = []  # The modules that run in the last pass, which comes after the shortcuts' trials.
    for path, module in model.network.named_modules():
        module.register_forward_hook(lambda *_, path=path: ran.append(path))
    embeddings = model.stack.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda *_: ran.clear())
    pb.extract(model.network, PROMPTS, tokenizer=model.tokenizer, layer=[0, 1], part=part)
    assert any(skipped.replace("1", "0") in name for name in ran)
    assert not any(skipped in name for name in ran)


def test_pairs_stop_early_in_their_prefix_and_in_their_endings(tiny):
    model = JobModel(tiny("llama"))
    ran = modules_run(model, lambda: extract_states(model, PAIRS, {"decoder": [1]}, cache=False))
    assert ran.count("model.layers.0.mlp") == 2
    assert not any("layers.1." in name for name in ran)


@pytest.mark.parametrize("layers", [[0], [1], [0, 1]])
@pytest.mark.parametrize("name", ["gpt2", "neo", "mistral"])
def test_pairs_that_stop_early_have_the_states_of_a_whole_pass(tiny, name, layers):
    model = JobModel(tiny(name))
    whole = extract_states(model, PAIRS, {"decoder": [0, 1, 2]}, cache=False)["decoder"]
    stopped = extract_states(model, PAIRS, {"decoder": layers}, cache=False)["decoder"]
    np.testing.assert_allclose(stopped, whole[..., layers, :], atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_mamba_which_lists_its_layers_one_later_does_not_stop(tiny, dtype):
    every = pb.extract(tiny("mamba"), PROMPTS, layer="all", dtype=dtype)
    one = pb.extract(tiny("mamba"), PROMPTS, layer=1, dtype=dtype)
    torch.testing.assert_close(one, every[:, 1])


@torch.no_grad()
def test_tokens_that_compete_for_an_expert_all_reach_it(tiny, tmp_path):
    folder = shutil.copytree(tiny("t5"), tmp_path / "switch")
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
    config = transformers.SwitchTransformersConfig(
        **sizes, vocab_size=32, num_experts=2, expert_capacity=20, num_sparse_encoder_layers=2
    )
    torch.manual_seed(0)
    network = transformers.SwitchTransformersForConditionalGeneration(config).eval()
    network.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = tokenizer.batch_decode([[4 + k * step % 19 for k in range(28)] for step in range(1, 9)])
    found = torch.tensor(pb.extract(folder, texts, part="encoder"))
    expected = network.encoder(torch.tensor(tokenizer(texts).input_ids)).last_hidden_state[:, -1]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_the_command_can_leave_out_the_answers(run, tiny, pairs_file, tmp_path, name):
    flags = ["--model", tiny(name), "--data", pairs_file]
    for out, more in (("with", []), ("without", ["--no-zero-shot"])):
        run("extract", *flags, "--layer", 1, "--out", tmp_path / out, *more)
    answered, bare = (Activations.load(tmp_path / out) for out in ("with", "without"))
    assert (answered.zero_shot is None, bare.zero_shot) == (False, None)
    np.testing.assert_allclose(bare.select(layer=1), answered.select(layer=1), atol=1e-4)
    assert run("audit", tmp_path / "without", *flags)[0] == 0


@pytest.mark.parametrize("name", ["deberta", "t5", "neo"])
def test_bfloat16_is_near_float32(tiny, name):
    exact, rounded = (pb.extract(tiny(name), PROMPTS, dtype=d) for d in ("float32", "bfloat16"))
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)
