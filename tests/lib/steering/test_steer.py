"""`pb.steer` on tiny random models, against plain hooks and against what `extract` reads."""

import copy

import numpy as np
import pytest
import torch
import transformers

import probebook as pb
from probebook.extraction.architecture import forward_arguments
from probebook_app.extracting.job_model import JobModel

IDS = torch.tensor([[1, 4, 6, 9, 12, 7], [1, 5, 7, 10, 13, 8]])
VECTOR = torch.tensor(np.random.default_rng(0).normal(size=16), dtype=torch.float32)
# float32 sums in another order; a push in the wrong place is off by about 1.
CLOSE = {"atol": 1e-4, "rtol": 1e-4}
# The blocks and the final norm, by name.
PLACES = {
    "gpt2": ("transformer.h", "transformer.ln_f"),
    "neo": ("transformer.h", "transformer.ln_f"),
    "bloom": ("transformer.h", "transformer.ln_f"),
    "llama": ("model.layers", "model.norm"),
    "mistral": ("model.layers", "model.norm"),
}


@pytest.fixture
def llama(tiny):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny("llama")).requires_grad_(False)


def states(network, layer, **inputs):
    return network(**inputs or {"input_ids": IDS}, output_hidden_states=True).hidden_states[layer]


@pytest.mark.parametrize("name", [*PLACES, "headless", "mamba", "bert", "deberta", "t5", "bart"])
def test_the_layer_that_extract_reads_moves_by_the_vector_and_no_lower_one(tiny, name):
    model = JobModel(tiny(name))

    def extract(part):
        texts, options = ["the cat sat on it", "a dog ran"], {"layer": "all", "part": part}
        return torch.tensor(pb.extract(model.network, texts, tokenizer=model.tokenizer, **options))

    for part in model.parts:
        before = extract(part)
        for layer in range(before.shape[1]):
            with pb.steer(model.network, VECTOR, [layer], part=part):
                moved = extract(part) - before
            torch.testing.assert_close(moved[:, layer], VECTOR.expand(2, -1), **CLOSE)
            assert not moved[:, :layer].any()
            assert (moved[:, layer:].norm(dim=-1) > 1e-3).all()
        assert extract(part).equal(before)


@pytest.mark.parametrize("name", PLACES)
@pytest.mark.parametrize("layers", [[0], [1], [-1], [0, 1, 2]])
@pytest.mark.parametrize("ablate", [False, True])
@torch.no_grad()
def test_the_logits_are_those_of_a_plain_hook(tiny, name, layers, ablate):
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny(name))
    untouched = network(IDS).logits
    with pb.steer(network, VECTOR.numpy(), layers=layers, ablate=ablate):
        ours = network(IDS).logits

    def push(h):
        return h - (h @ VECTOR)[..., None] * VECTOR / (VECTOR @ VECTOR) if ablate else h + VECTOR

    blocks, norm = map(network.get_submodule, PLACES[name])
    for layer in layers:
        if layer in (-1, 2):
            norm.register_forward_hook(lambda _, __, h: push(h))
        else:
            blocks[layer].register_forward_pre_hook(lambda _, given: (push(given[0]), *given[1:]))
    torch.testing.assert_close(ours, network(IDS).logits, **CLOSE)
    assert (ours - untouched).abs().max() > 0.01


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (-1, [[5], [5]]),
        (slice(1, 3), [[1, 2], [1, 2]]),
        ([0, -2], [[0, 4], [0, 4]]),
        (IDS == 7, [[5], [2]]),
        ((IDS == 7).long(), [[5], [2]]),
        (torch.arange(6) == torch.tensor([[5], [3]]), [[5], [3]]),
    ],
)
def test_only_the_chosen_tokens_move(llama, tokens, expected):
    before = states(llama, 1)
    with pb.steer(llama, VECTOR, [1], tokens=tokens):
        moved = (states(llama, 1) != before).any(-1)
    assert [row.nonzero()[:, 0].tolist() for row in moved] == expected


def test_embeddings_that_the_caller_gives_are_steered_too(llama):
    embedded = llama.get_input_embeddings()(IDS)
    with pb.steer(llama, VECTOR, [0]):
        ours = states(llama, 2, inputs_embeds=embedded)
    torch.testing.assert_close(ours, states(llama, 2, inputs_embeds=embedded + VECTOR), **CLOSE)


def test_generation_is_steered_at_every_step(llama):
    with pb.steer(llama, 3 * VECTOR, [1]):
        text = llama.generate(IDS[:1], max_new_tokens=4, do_sample=False, eos_token_id=None)
        assert llama(text).logits[0, 5:-1].argmax(-1).equal(text[0, 6:])
    assert not llama(text).logits[0, 5:-1].argmax(-1).equal(text[0, 6:])


def test_an_error_inside_leaves_the_network_as_it_was(llama):
    before = llama(IDS).logits
    llama.train()
    with pytest.raises(pb.ProbebookError, match="2 texts and 6 tokens"):  # noqa: SIM117
        with pb.steer(llama, VECTOR, [1], tokens=[9]):
            llama(IDS)
    assert all(module.training for module in llama.modules())
    assert llama.eval()(IDS).logits.equal(before)


def test_half_precision_stays_half_precision(llama):
    with pb.steer(llama.bfloat16(), VECTOR, [1], ablate=True):
        left = states(llama, 1)
    assert left.dtype == torch.bfloat16
    assert (left.float() @ VECTOR).abs().max() < 0.05 * (
        states(llama, 1).float() @ VECTOR
    ).abs().max()


@pytest.mark.parametrize(
    ("vector", "layers", "options", "words"),
    [
        (VECTOR[:5], [1], {}, r"shape \(16,\), not \(5,\)"),
        (VECTOR * np.nan, [1], {}, "NaN"),
        (VECTOR, [3], {}, "from 0 .* to 2"),
        (VECTOR, [], {}, "must be a list"),
        (VECTOR, 1, {}, "must be a list"),
        (VECTOR, [2, -1], {}, "twice"),
        (0 * VECTOR, [1], {"ablate": True}, "no direction"),
        (VECTOR, [1], {"part": "encoder"}, "only decoder"),
    ],
)
def test_bad_arguments_are_refused(llama, vector, layers, options, words):
    with pytest.raises(pb.ProbebookError, match=words), pb.steer(llama, vector, layers, **options):
        pass


def test_a_name_is_not_a_network():
    with pytest.raises(pb.ProbebookError, match="not a str"), pb.steer("gpt2", VECTOR, [1]):
        pass


def test_a_block_that_serves_several_layers_is_refused():
    sizes = {"embedding_size": 8, "hidden_size": 16, "intermediate_size": 8, "vocab_size": 20}
    config = transformers.AlbertConfig(num_hidden_layers=3, num_attention_heads=2, **sizes)
    albert = transformers.AlbertModel(config)
    with pytest.raises(pb.ProbebookError, match=r"can: \[0\]"), pb.steer(albert, VECTOR, [1]):
        pass


@pytest.mark.parametrize(
    "tokens",
    [
        [[5], [3]],
        [[1], [0]],
        np.array([[5, 2], [3, 1]]),
        [[5], [3, 1]],
        IDS,
        IDS / 20,
        IDS[None],
        [0, 0, 1, 1, 1, 1],
        "last",
    ],
)
def test_tokens_that_could_be_misread_are_refused(llama, tokens):
    with pytest.raises(pb.ProbebookError, match="booleans"):  # noqa: SIM117
        with pb.steer(llama, VECTOR, [1], tokens=tokens):
            llama(IDS)


def load(tiny, name):
    if name != "t5":
        return JobModel(tiny(name), device="cpu").network
    # transformers makes too small a cache for a T5 whose decoder is the deeper part.
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny(name), num_decoder_layers=2)


def generate(network, **options):
    """Return the texts and each step's logits, which show a push that the texts may hide."""
    options |= {"max_new_tokens": 4, "eos_token_id": None, "output_logits": True}
    output = network.generate(IDS, return_dict_in_generate=True, **options)
    return output.sequences, torch.stack(output.logits)


@pytest.mark.parametrize(
    ("name", "part", "tokens"),
    [
        *(("llama", None, tokens) for tokens in (0, 5, [0, 3], slice(6, None), slice(1, 8, 2))),
        ("llama", None, [[True]]),
        ("gpt2", None, slice(6, None)),
        ("mamba", None, slice(7, 9)),
        ("mistral", None, slice(7, 8)),
        ("t5", "decoder", 0),
        ("t5", "decoder", slice(2, None)),
        ("t5", "encoder", -1),
        ("bart", "decoder", slice(1, None)),
        ("bart", "encoder", IDS == 7),
    ],
)
@pytest.mark.parametrize("beams", [1, 2])
def test_a_cache_does_not_change_what_is_generated(tiny, name, part, tokens, beams):
    network = load(tiny, name)
    with pb.steer(network, 3 * VECTOR, [0, 1], tokens=tokens, part=part):
        whole = generate(network, num_beams=beams, use_cache=False)
        cached = generate(network, num_beams=beams)
    torch.testing.assert_close(cached, whole, **CLOSE)
    assert not torch.allclose(cached[1], generate(network, num_beams=beams)[1], atol=1e-3)


@pytest.mark.parametrize("options", [{"cache_implementation": "static"}, {"prefill_chunk_size": 4}])
def test_other_ways_of_caching_push_the_same_tokens(llama, options):
    with pb.steer(llama, 3 * VECTOR, [1], tokens=slice(5, 8)):
        whole = generate(llama, use_cache=False)
        torch.testing.assert_close(generate(llama, **options), whole, **CLOSE)


@pytest.mark.parametrize(("tokens", "count"), [(-1, 1), ([-2, -1], 2), (slice(-2, None), 2)])
def test_the_last_token_under_generate_is_each_new_one(llama, tokens, count, caplog):
    with pb.steer(llama, 3 * VECTOR, [1], tokens=slice(IDS.shape[1] - count, None)):
        expected = generate(llama, use_cache=False)
    with pb.steer(llama, 3 * VECTOR, [1], tokens=tokens):
        torch.testing.assert_close(generate(llama), expected, **CLOSE)
    assert caplog.text.count("every new token is pushed") == 1


@pytest.mark.parametrize("tokens", [-2, [0, -2], slice(None, -1)])
def test_what_a_cache_cannot_give_is_refused_and_works_without_one(tiny, tokens):
    network = load(tiny, "llama")
    with pb.steer(network, VECTOR, [1], tokens=tokens):
        whole = generate(network, use_cache=False)
        with pytest.raises(pb.ProbebookError, match="use_cache=False"):
            generate(network)
    assert not torch.allclose(whole[1], generate(network)[1], atol=1e-3)


@pytest.mark.parametrize("tokens", [IDS == 7, IDS[0] == 7, 7])
@pytest.mark.parametrize("use_cache", [False, True])
def test_tokens_that_fit_only_some_steps_of_generate_are_refused(llama, tokens, use_cache):
    with pytest.raises(pb.ProbebookError, match="Under generate"):  # noqa: SIM117
        with pb.steer(llama, VECTOR, [1], tokens=tokens):
            generate(llama, use_cache=use_cache)


def test_a_cache_from_before_serves_only_if_none_of_its_tokens_is_chosen(llama):
    name = "cache" if "cache" in forward_arguments(llama) else "past_key_values"
    first = {name: llama(IDS[:, :4])[name]}
    second = copy.deepcopy(first)
    with pb.steer(llama, VECTOR, [1], tokens=-2):
        ours = llama(IDS[:, 4:], **first).logits
        torch.testing.assert_close(ours, llama(IDS).logits[:, 4:], **CLOSE)
    with pytest.raises(pb.ProbebookError, match="in the cache before"):  # noqa: SIM117
        with pb.steer(llama, VECTOR, [1], tokens=1):
            llama(IDS[:, 4:], **second)


@pytest.mark.parametrize("how", ["wrapped", "in place", "forward", "blocks"])
def test_a_compiled_model_that_has_run_is_steered(llama, how):
    plain = copy.deepcopy(llama)
    with pb.steer(plain, VECTOR, [0, 1], tokens=[2]):
        expected = plain(IDS).logits
    torch.compiler.reset()
    if how == "wrapped":
        llama = torch.compile(llama, backend="eager")
    elif how == "in place":
        llama.compile(backend="eager")
    elif how == "forward":
        llama.forward = torch.compile(llama.forward, backend="eager")
    else:
        for k, block in enumerate(llama.model.layers):
            llama.model.layers[k] = torch.compile(block, backend="eager")
    untouched = llama(IDS).logits
    with pb.steer(llama, VECTOR, [0, 1], tokens=[2]):
        torch.testing.assert_close(llama(IDS).logits, expected, **CLOSE)
    assert llama(IDS).logits.equal(untouched)
    assert not torch.allclose(untouched, expected, atol=1e-3)


def test_a_pass_that_goes_round_the_layer_is_an_error(llama):
    with pb.steer(llama, VECTOR, [1]):
        llama(IDS)
        del llama.model.layers[0]
        with pytest.raises(pb.ProbebookError, match="was not steered"):
            llama(IDS)


def test_a_context_that_changes_nothing_says_so(llama, caplog):
    other = copy.deepcopy(llama)
    with pb.steer(llama, VECTOR, [1], tokens=slice(5, None)):
        llama(IDS)
    assert "changed nothing" not in caplog.text
    with pb.steer(llama, VECTOR, [1], tokens=slice(6, None)):
        llama(IDS)
    with pb.steer(llama, VECTOR, [1]):
        other(IDS)
    assert caplog.text.count("changed nothing") == 2


def test_a_cache_that_does_not_count_its_tokens_is_refused():
    config = transformers.RwkvConfig(vocab_size=20, hidden_size=16, num_hidden_layers=2)
    rwkv = transformers.RwkvForCausalLM(config).eval()
    with pb.steer(rwkv, VECTOR, [1], tokens=slice(6, None)):
        generate(rwkv, use_cache=False)
        with pytest.raises(pb.ProbebookError, match="does not count its tokens"):
            generate(rwkv)


def test_a_cache_whose_first_layer_stays_empty_is_counted_by_the_others():
    sizes = {"hidden_size": 16, "lru_width": 16, "intermediate_size": 24, "vocab_size": 20}
    config = transformers.RecurrentGemmaConfig(num_hidden_layers=3, num_attention_heads=2, **sizes)
    torch.manual_seed(0)
    hybrid = transformers.RecurrentGemmaForCausalLM(config).eval()
    with pb.steer(hybrid, 3 * VECTOR, [1], tokens=slice(7, None)):
        whole = generate(hybrid, use_cache=False)
        torch.testing.assert_close(generate(hybrid), whole, **CLOSE)
    assert not torch.allclose(whole[1], generate(hybrid)[1], atol=1e-3)


def test_a_network_whose_embeddings_are_offloaded_is_steered_alike(tiny, llama, tmp_path):
    places = dict.fromkeys(["model.layers", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    offloaded = transformers.AutoModelForCausalLM.from_pretrained(
        tiny("llama"), device_map=places | {"model.embed_tokens": "disk"}, offload_folder=tmp_path
    )
    assert offloaded.device.type == "meta"
    with torch.no_grad(), pb.steer(llama, VECTOR, [0, 1]), pb.steer(offloaded, VECTOR, [0, 1]):
        torch.testing.assert_close(offloaded(IDS).logits, llama(IDS).logits, **CLOSE)
