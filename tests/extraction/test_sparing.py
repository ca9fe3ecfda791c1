"""The work that is left out is really left out, and the states are those of a plain pass."""

import copy
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

import probebook as pb
from probebook.data.pairs import Pair
from probebook.extraction import states
from probebook.extraction.fast_cpu import use_fast_kernels
from probebook.extraction.jobs import extract_states
from probebook.extraction.model import Model
from probebook.extraction.states import last_states
from probebook.hardware import has_one_dnn
from probebook.store.activations import Activations

PROMPTS = ["the cat sat on the mat is it", "the cat sat under a tree", "a dog ran"]
PAIRS = [Pair(k, ((f"{p} no", f"{p} yes"),), 1, (0, 1), (p,)) for k, p in enumerate(PROMPTS)]
TEXTS = [[4, 5, 6, 7, 8], [4, 5, 9], [10, 11]]


def rows_in(model, run):
    """How many rows each linear layer computes, by name, once the shortcuts have been tried."""
    run()
    rows = Counter()

    def counting(name, forward):
        return lambda x: rows.update({name: x[..., 0].numel()}) or forward(x)

    for name, module in model.network.named_modules():
        if module in states.linear_layers([module]):
            module.forward = counting(name, module.forward)
    run()
    return rows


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
    model = Model(tiny(name))
    rows = rows_in(model, lambda: last_states(model, TEXTS, {part: [0, 1]}))
    assert any(skipped.replace("1", "0") in name for name in rows)
    assert not any(skipped in name for name in rows)


def test_mamba_which_lists_its_layers_one_later_does_not_stop(tiny):
    model = Model(tiny("mamba"))
    every = last_states(model, TEXTS, {"decoder": [0, 1, 2]})["decoder"]
    one = last_states(model, TEXTS, {"decoder": [1]})["decoder"]
    torch.testing.assert_close(one[:, 0], every[:, 1])
    assert not any("stop" in safe for safe in model.shortcuts.values())


def test_a_causal_model_computes_each_opening_once_and_logits_only_for_answers(tiny):
    model = Model(tiny("gpt2"), device="cpu")
    layers = {"decoder": [2]}
    rows = rows_in(model, lambda: extract_states(model, PAIRS, layers, cache=False, zero_shot=True))
    texts = [text.split() for pair in PAIRS for text in pair.texts[0]]
    openings = {tuple(text[: k + 1]) for text in texts for k in range(len(text))}
    assert rows["transformer.h.0.mlp.c_fc"] == len(openings)
    assert rows["transformer.h.1.mlp.c_fc"] <= 2 * len(texts) + 1
    assert rows["lm_head"] == len(texts)


def test_an_encoder_skips_padding_and_ends_on_the_tokens_that_are_read(tiny):
    model = Model(tiny("bert"), device="cpu")
    rows = rows_in(model, lambda: last_states(model, TEXTS, {"encoder": [2]}))
    assert rows["encoder.layer.1.attention.self.key"] == sum(map(len, TEXTS))
    assert rows["encoder.layer.1.intermediate.dense"] == len(TEXTS)


def test_a_model_that_reads_what_would_be_left_out_runs_whole(tiny):
    model, seen = Model(tiny("bert"), dtype="bfloat16"), []

    def mix(_, __, out):
        """So faintly that no tolerance would show it."""
        seen.append(out[:, 0].isfinite().all())
        return out + 1e-6 * out[:, :1]

    model.network.encoder.layer[1].output.register_forward_hook(mix)
    assert last_states(model, TEXTS, {"encoder": [2]})["encoder"].isfinite().all()
    assert seen[-1]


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
    texts = [[4 + (k * step) % 19 for k in range(30)] for step in range(1, 9)]
    found = last_states(Model(folder), texts, {"encoder": [2]})["encoder"][:, 0]
    expected = network.encoder(torch.tensor(texts)).last_hidden_state[:, -1]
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


@pytest.mark.skipif(not has_one_dnn(), reason="Only DeBERTa's own attention runs here")
@pytest.mark.parametrize("length", [1, 5, 40])
@pytest.mark.parametrize(
    "settings",
    [{"position_buckets": 8, "share_att_key": True}, {"max_relative_positions": 6}],
    ids=["buckets", "clamped"],
)
@torch.no_grad()
def test_debertas_attention_by_distance_is_its_own(tiny, settings, length):
    config = transformers.AutoConfig.from_pretrained(tiny("deberta"))
    config.update(settings | {"max_position_embeddings": 48})
    torch.manual_seed(0)
    plain = transformers.AutoModel.from_config(config).eval()
    use_fast_kernels(fast := copy.deepcopy(plain))
    assert len({type(one.encoder.layer[0].attention.self) for one in (plain, fast)}) == 2
    ids = torch.randint(20, (3, length))
    mask = torch.arange(length) < torch.tensor([[length], [3], [1]])
    ours, theirs = (one(ids, mask.long()).last_hidden_state[mask] for one in (fast, plain))
    torch.testing.assert_close(ours, theirs, atol=3e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["deberta", "t5", "neo"])
def test_bfloat16_is_near_float32(tiny, name):
    exact, rounded = (pb.extract(tiny(name), PROMPTS, dtype=d) for d in ("float32", "bfloat16"))
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)
