"""Whatever the extractor batches, pads or shares equals plain transformers on one text."""

import functools

import numpy as np
import pytest
import torch
import transformers

from probebook.extraction.model import Shortcuts
from probebook.extraction.states import extract
from probebook_app.data.pairs import Pair
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.jobs import extract_answers, extract_states

KINDS = {
    **dict.fromkeys(["bert", "roberta", "deberta"], "encoder"),
    **dict.fromkeys(["gpt2", "headless", "neo", "mistral", "llama", "bloom", "mamba"], "decoder"),
    **dict.fromkeys(["t5", "bart"], "encoder-decoder"),
}
PROMPTS = [
    "the cat sat on the mat is it good",
    "a dog ran under a tree the bird flew on the very good cat is it bad",
    "a bird flew under the mat is it",
]
ANSWERS = [("no", "yes"), ("not very good", "good"), ("bad", "very bad")]
PAIRS = [
    Pair(k, ((f"{prompt} {first}", f"{prompt} {second}"),), 1, (0, 1), (prompt,))
    for k, (prompt, (first, second)) in enumerate(zip(PROMPTS, ANSWERS, strict=True))
]
# float32 sums in another order; a padding or position fault moves a state by 0.01 or more.
CLOSE = {"atol": 3e-5, "rtol": 1e-4}


@functools.cache
def plain(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer, transformers.AutoModel.from_pretrained(folder).eval()


@torch.no_grad()
def alone(folder, texts):
    """Per part, (texts, layers, d), with no code of ours."""
    tokenizer, network = plain(folder)
    states = {"encoder": [], "decoder": []}
    for text in texts:
        ids = tokenizer(text, return_tensors="pt").input_ids
        if network.config.is_encoder_decoder:
            start = torch.tensor([[network.config.decoder_start_token_id]])
            out = network(ids, decoder_input_ids=start, output_hidden_states=True)
            stacks = out.encoder_hidden_states, out.decoder_hidden_states
        else:
            stacks = [network(ids, output_hidden_states=True).hidden_states] * 2
        for part, stack in zip(states, stacks, strict=True):
            states[part].append([layer[0, -1].numpy() for layer in stack])
    return {part: np.array(values) for part, values in states.items()}


@pytest.mark.parametrize("name", KINDS)
def test_kind_comes_from_the_config(tiny, name):
    assert JobModel(tiny(name)).kind == KINDS[name]


@pytest.mark.parametrize(("side", "pad_token"), [("left", True), ("right", False)])
@pytest.mark.parametrize("name", KINDS)
def test_mixed_batch_equals_each_text_alone(tiny, name, side, pad_token):
    folder, texts = tiny(name, side, pad_token), [*PROMPTS, "cat"]
    expected = alone(folder, texts)
    for part in KINDS[name].split("-"):
        states = extract(folder, texts, layer="all", part=part)
        np.testing.assert_allclose(states, expected[part], **CLOSE)


@pytest.mark.parametrize(("name", "part"), [("bert", "encoder"), ("t5", "decoder")])
@pytest.mark.parametrize("layer", [-1, -2, 0, 1])
def test_one_layer_of_the_default_part(tiny, name, part, layer):
    expected = alone(tiny(name), PROMPTS)[part][:, layer]
    np.testing.assert_allclose(extract(tiny(name), PROMPTS, layer=layer), expected, **CLOSE)


@pytest.mark.parametrize("name", KINDS)
def test_pairs_equal_each_half_alone(tiny, name):
    """With long prefixes, with none, and where one half begins the other."""
    model = JobModel(tiny(name))
    layers = {part: model.layers(part, "all") for part in model.parts}
    for extra in [[], [("cat is bad", "dog is bad")], [("the cat sat", "the cat sat on it")]]:
        pairs = PAIRS + [Pair(9, (halves,), 0, (0, 1), halves) for halves in extra]
        expected = alone(tiny(name), [text for pair in pairs for text in pair.texts[0]])
        for zero_shot in (False, True):
            states = extract_states(model, pairs, layers, cache=False, zero_shot=zero_shot)
            for part in model.parts:
                np.testing.assert_allclose(
                    states[part].reshape(expected[part].shape), expected[part], **CLOSE
                )


@pytest.mark.parametrize("name", ["gpt2", "neo", "llama", "mamba", "t5", "bart"])
@torch.no_grad()
def test_zero_shot_is_the_models_own_loss_on_the_answer(tiny, name):
    model = JobModel(tiny(name), device="cpu")
    if model.kind == "decoder":
        ours = extract_states(model, PAIRS, {"decoder": [1]}, cache=False, zero_shot=True)[
            "zero_shot"
        ]
    else:
        ours = extract_answers(model, PAIRS, cache=False)
    for prompt, answers, values in zip(PROMPTS, ANSWERS, ours[:, 0], strict=True):
        for answer, value in zip(answers, values, strict=True):
            ids = model.tokenizer(prompt, return_tensors="pt").input_ids
            labels = model.tokenizer(
                answer, add_special_tokens=False, return_tensors="pt"
            ).input_ids
            count = labels.numel()
            if model.kind == "decoder":
                ids, labels = torch.cat([ids, labels], 1), torch.cat([0 * ids - 100, labels], 1)
            loss = model.network(input_ids=ids, labels=labels).loss
            assert value == pytest.approx(-loss.item() * count, abs=1e-4)


def test_a_causal_model_reads_the_shared_prefix_once(tiny):
    model, seen = JobModel(tiny("gpt2")), []
    extract_states(model, PAIRS[:1], {"decoder": [2]}, cache=False)  # Tries the shortcuts.
    model.network.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: seen.append(inputs[0].numel())
    )
    extract_states(model, PAIRS[:1], {"decoder": [2]}, cache=False)
    assert seen == [8, 4]  # Of nine prompt tokens and one answer token in each half.


def test_both_stacks_come_from_one_encoder_pass(tiny):
    model, calls = JobModel(tiny("t5")), []
    layers = {"encoder": [2], "decoder": [3]}
    extract_states(model, PAIRS[:1], layers, cache=False)  # Tries the shortcuts.
    model.network.get_encoder().register_forward_hook(lambda *_: calls.append(1))
    states = extract_states(model, PAIRS, layers, cache=False)
    assert set(states) == {"encoder", "decoder"}
    assert len(calls) == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", ["neo", "llama"])
def test_rounding_costs_no_shortcut(tiny, name, dtype):
    model = JobModel(tiny(name), dtype=dtype, device="cpu")
    extract_states(model, PAIRS[:1], {"decoder": [1]}, cache=False)
    (safe,) = model.shortcuts.values()
    assert safe == Shortcuts(
        early_stop=True, padding=True, pairs_in_one_pass=True, prefix_cache=True
    )


def test_a_decoder_that_sees_ahead_gives_its_states_and_no_answers(tiny):
    model = JobModel(tiny("llama"))
    model.network.model.norm.register_forward_hook(lambda _, __, out: out + out[:, -1:])
    found = extract_states(model, PAIRS, {"decoder": [2]}, cache=False, zero_shot=True)
    expected = alone(tiny("llama"), [text for pair in PAIRS for text in pair.texts[0]])
    np.testing.assert_allclose(
        found["decoder"].reshape(6, -1), 2 * expected["decoder"][:, 2], **CLOSE
    )
    assert "zero_shot" not in found


@pytest.mark.parametrize(("name", "is_embedding"), [("llama", True), ("mamba", False)])
def test_layer_0_is_as_the_manual_says(tiny, name, is_embedding):
    first, second = extract(tiny(name), ["the cat sat", "a dog sat"], layer=0)
    assert np.allclose(first, second) == is_embedding
