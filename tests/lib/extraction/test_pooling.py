"""`pb.extract` on chats, loaded models and lists of layers equals a plain pass on each input."""

import copy
import functools

import numpy as np
import peft
import pytest
import tokenizers
import torch
import transformers

import probebook as pb
from probebook.extraction.model import LoadedModel

CLOSE = {"atol": 3e-5, "rtol": 1e-4}
TEXTS = ["a dog ran", "the cat sat on the mat under a very good tree is it bad", "cat", "it is bad"]
# Each message is <s>, a word for its role, its content and </s>.
TEMPLATE = (
    "{% for m in messages %}<s> {{ 'yes' if m.role == 'assistant' else 'no' }} "
    "{{ m.content | trim }} </s>{% endfor %}"
)


def chat(*contents):
    roles = ["system", "user", "assistant"][-len(contents) :]
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=True)]


CHATS = [chat("a cat", "yes"), chat("the dog ran", "is it the dog ran", " the dog ran\n")]


def load(folder, auto=transformers.AutoModel):
    special = {"bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **special)
    tokenizer.chat_template = TEMPLATE
    return auto.from_pretrained(folder), tokenizer


@torch.no_grad()
def plain(network, ids):
    """The states `(tokens, layers, d)` of one input, in the stack that reads it."""
    stack = network.get_encoder() if network.config.is_encoder_decoder else network
    states = stack(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states
    return torch.stack(states, dim=2)[0].float().numpy()


def check_every_pooling(extract, own_tokens, last_tokens, averaged=None):
    for found, expected in zip(extract(pool=None), own_tokens, strict=True):
        np.testing.assert_allclose(found, expected, **CLOSE)
    means = [tokens.mean(0) for tokens in averaged or own_tokens]
    np.testing.assert_allclose(extract(pool="mean"), means, **CLOSE)
    np.testing.assert_allclose(extract(), last_tokens, **CLOSE)


@pytest.mark.parametrize(("layer", "index"), [(1, 1), ([2, 0], [2, 0]), (range(2), [0, 1])])
@pytest.mark.parametrize(
    ("name", "part", "own"),
    [
        ("gpt2", "decoder", slice(None)),
        ("llama", "decoder", slice(1, None)),
        ("bert", "encoder", slice(1, -1)),
        ("t5", "encoder", slice(1, -1)),
    ],
)
def test_a_text_is_pooled_over_its_own_tokens(tiny, name, part, own, layer, index):
    network, tokenizer = load(tiny(name))
    states = [plain(network, tokenizer(text).input_ids)[:, index] for text in TEXTS]
    extract = functools.partial(pb.extract, tiny(name), TEXTS, layer=layer, part=part)
    # GPT-2's own tokens begin at position 0, which is averaged only in the text of one token.
    averaged = [one[1:] if len(one) > 1 else one for one in states] if name == "gpt2" else None
    last = [one[-1] for one in states]
    check_every_pooling(extract, [one[own] for one in states], last, averaged)


@pytest.mark.parametrize(
    ("name", "part"), [("llama", "decoder"), ("bert", "encoder"), ("t5", "encoder")]
)
def test_a_chat_is_pooled_over_its_last_content(tiny, name, part):
    network, tokenizer = load(tiny(name))
    own = []
    for messages in CHATS:
        ids = tokenizer.apply_chat_template(messages)["input_ids"]
        words = len(messages[-1]["content"].split())
        own.append(plain(network, ids)[-1 - words : -1])
    extract = functools.partial(
        pb.extract, network, CHATS, tokenizer=tokenizer, layer="all", part=part
    )
    check_every_pooling(extract, own, [tokens[-1] for tokens in own])


def test_inputs_that_cannot_be_padded_are_pooled_alike(tiny):
    network, tokenizer = load(tiny("llama"))
    network.norm.register_forward_hook(lambda _, __, states: states + states.shape[1])
    states = [plain(network, tokenizer(text).input_ids)[:, -1] for text in TEXTS]
    extract = functools.partial(pb.extract, network, TEXTS, tokenizer=tokenizer)
    check_every_pooling(extract, [one[1:] for one in states], [one[-1] for one in states])


def test_an_encoder_decoder_is_pooled_in_its_encoder(tiny):
    np.testing.assert_array_equal(
        pb.extract(tiny("t5"), TEXTS, pool="mean"),
        pb.extract(tiny("t5"), TEXTS, pool="mean", part="encoder"),
    )
    with pytest.raises(pb.ProbebookError, match="reads only its start token"):
        pb.extract(tiny("t5"), TEXTS, pool=None, part="decoder")


@pytest.mark.parametrize(
    ("message", "content", "expected"),
    [
        ("[{{ m.content }}]", "ab", ["a", "b"]),
        ("[{{ m.content }}]", " a\n", [" a", "\n"]),
        ("[{{ m.content | trim }}]", " a\n", ["a"]),
        ("[{{ m.content | lower }}]", "AB", ["a", "b"]),
        ("[{{ m.content }}|{{ m.content }}]", "ab", ["a", "b"]),  # The template repeats it.
        ("[{{ m.content }}]ab", "ab", ["a", "b"]),  # The template's own words are the same.
        ("[ {{ m.content }}\n]", "ab.", [" a", "b", ".\n"]),  # Both edges merge.
        ("[\n{{ m.content }}]", "\nb", ["b"]),  # The merged token has only white space of it.
    ],
)
def test_the_content_is_found_whatever_the_template_does(tiny, message, content, expected):
    merges = [(" ", "a"), (".", "\n"), ("\n", "\n")]
    pieces = [*"ab. \n[]|", *("".join(merge) for merge in merges)]
    vocabulary = {piece: k for k, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    tokenizer.chat_template = "{% for m in messages %}" + message + "{% endfor %}"
    model = LoadedModel(load(tiny("gpt2"))[0], tokenizer)
    ids, start, stop, last = model.read(chat(content, content))
    assert tokenizer.convert_ids_to_tokens(ids[start:stop]) == expected
    assert last == stop - 1
    after = tokenizer.convert_ids_to_tokens(ids[stop:])
    assert after[0] == "]" and after.count("]") == 1


@pytest.mark.parametrize(
    ("name", "auto"),
    [
        ("llama", transformers.AutoModelForCausalLM),
        ("llama", transformers.AutoModel),
        ("llama", transformers.AutoModelForSequenceClassification),
        ("bert", transformers.AutoModelForMaskedLM),
        ("t5", transformers.AutoModelForSeq2SeqLM),
        ("t5", transformers.AutoModel),
        ("bart", transformers.AutoModel),
    ],
)
def test_a_loaded_model_gives_the_states_of_its_folder(tiny, name, auto):
    network, tokenizer = load(tiny(name), auto)
    found = pb.extract(network, TEXTS, tokenizer=tokenizer, layer=[0, -1])
    np.testing.assert_allclose(found, pb.extract(tiny(name), TEXTS, layer=[0, -1]), **CLOSE)


def test_an_encoder_loaded_without_its_decoder_is_an_encoder(tiny):
    network, tokenizer = load(tiny("t5"), transformers.T5EncoderModel)
    found = pb.extract(network, TEXTS, tokenizer=tokenizer, part="encoder")
    np.testing.assert_allclose(found, pb.extract(tiny("t5"), TEXTS, part="encoder"), **CLOSE)


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_half_of_an_encoder_decoder_is_refused(tiny, name):
    network, tokenizer = load(tiny(name))
    for half in (network.get_encoder(), network.get_decoder()):
        with pytest.raises(pb.ProbebookError, match="Pass the whole model"):
            pb.extract(half, TEXTS, tokenizer=tokenizer, pool="mean")


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_model_in_training_runs_without_dropout_and_stays_as_it_was(tiny, dtype):
    network, tokenizer = load(tiny("gpt2"))
    network.to(dtype).h[0].register_forward_hook(lambda _, __, states: 2 * states)
    ids = tokenizer(TEXTS[1]).input_ids
    expected = plain(network, ids)[1:, 1].mean(0)
    network.train().h[1].eval()
    modes = [module.training for module in network.modules()]
    weights = copy.deepcopy(network.state_dict())

    (found,) = pb.extract(network, [TEXTS[1]], tokenizer=tokenizer, layer=1, pool="mean")
    np.testing.assert_allclose(found, expected, **CLOSE)
    assert [module.training for module in network.modules()] == modes
    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)
    np.testing.assert_array_equal(plain(network.eval(), ids)[1:, 1].mean(0), expected)


@pytest.mark.parametrize("on_input", [False, True])
@pytest.mark.parametrize(
    ("name", "part", "path"),
    [
        ("llama", "decoder", "layers"),
        ("gpt2", "decoder", "h"),
        ("bert", "encoder", "encoder.layer"),
        ("t5", "encoder", "encoder.block"),
    ],
)
def test_a_hook_added_after_a_first_pass_is_seen(tiny, name, part, path, on_input):
    network, tokenizer = load(tiny(name))
    extract = functools.partial(pb.extract, network, TEXTS[:1], tokenizer=tokenizer, part=part)
    before = extract(layer=1)

    def doubled(value):
        return (2 * value[0], *value[1:]) if isinstance(value, tuple) else 2 * value

    first, second = network.get_submodule(path)
    if on_input:
        second.register_forward_pre_hook(lambda _, inputs: doubled(inputs))
    else:
        first.register_forward_hook(lambda _, __, output: doubled(output))
    received = []
    with second.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0])):
        plain(network, tokenizer(TEXTS[0]).input_ids)
    np.testing.assert_allclose(received[0][:, -1], 2 * before, **CLOSE)
    np.testing.assert_allclose(extract(layer=1), 2 * before, **CLOSE)
    np.testing.assert_allclose(extract(layer="all")[:, 1], 2 * before, **CLOSE)


def test_a_model_wrapped_by_peft_gives_the_adapted_states(tiny):
    network, tokenizer = load(tiny("llama"), transformers.AutoModelForCausalLM)
    torch.manual_seed(0)
    adapted = peft.get_peft_model(network, peft.LoraConfig(init_lora_weights=False))
    expected = [plain(adapted, tokenizer(text).input_ids)[-1] for text in TEXTS]
    found = pb.extract(adapted, TEXTS, tokenizer=tokenizer, layer="all")
    np.testing.assert_allclose(found, expected, **CLOSE)
    assert not np.allclose(found, pb.extract(tiny("llama"), TEXTS, layer="all"), atol=0.01)

    network, _ = load(tiny("llama"), transformers.AutoModelForCausalLM)
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(pb.ProbebookError, match="through the prompt's tokens"):
        pb.extract(peft.get_peft_model(network, prompt), TEXTS, tokenizer=tokenizer)


@pytest.mark.parametrize("tokens", [None, -1, slice(-2, None), [0, 1]])
@pytest.mark.parametrize(
    ("name", "part"), [("llama", "decoder"), ("bert", "encoder"), ("t5", "encoder")]
)
def test_inside_steer_the_states_are_the_steered_ones(tiny, name, part, tokens):
    network, tokenizer = load(tiny(name))
    extract = functools.partial(pb.extract, network, TEXTS, tokenizer=tokenizer, part=part)
    before = extract(layer=1, pool="mean")
    with pb.steer(network, np.linspace(-1, 2, 16), [1], tokens=tokens, part=part):
        states = [plain(network, tokenizer(text).input_ids) for text in TEXTS]
        own = [one[1:] if name == "llama" else one[1:-1] for one in states]
        for layer in (1, 2):  # The first stops early, at the very layer that is pushed.
            last = [one[-1, layer] for one in states]
            in_layer = functools.partial(extract, layer=layer)
            check_every_pooling(in_layer, [one[:, layer] for one in own], last)
    np.testing.assert_array_equal(extract(layer=1, pool="mean"), before)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (CHATS[0], {}, r"pass \[chat\]"),
        ([CHATS[0], []], {}, r"inputs\[1\]: the chat has no messages"),
        ([[{"content": "a"}]], {}, r"inputs\[0\].*has no 'role'"),
        ([chat("a cat", "<think>a</think> ")], {}, r"inputs\[0\].*only reasoning"),
        ([chat("a" * 900_000) * 5], {}, r"inputs\[0\].*limit of 4,000,000 characters"),
        ([chat("a cat", " ")], {}, r"inputs\[0\].*last message is empty"),
        ([chat("cat " * 70, "yes")], {}, r"inputs\[0\] has 77 tokens"),
        (["a cat", None], {}, r"inputs\[1\] is None"),
        (["a cat", ""], {"pool": "mean"}, r"inputs\[1\] has no tokens of its own"),
        (TEXTS, {"pool": "max"}, "pool must be"),
        (TEXTS, {"layer": []}, "one or more numbers"),
        (TEXTS, {"layer": [1, 9]}, "Layer 9 is out of range"),
        (TEXTS, {"layer": [1, None]}, "Layer None is out of range"),
        (TEXTS, {"tokenizer": None}, "needs its tokenizer"),
        (TEXTS, {"dtype": "bfloat16"}, "leave out dtype"),
    ],
)
def test_bad_input_is_refused_with_its_place_and_cause(tiny, inputs, options, message):
    network, tokenizer = load(tiny("llama"))
    with pytest.raises(pb.ProbebookError, match=message):
        pb.extract(network, inputs, **{"tokenizer": tokenizer} | options)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ("{{ messages[0].content }}", r"message 2 \(assistant\) never reaches the model"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
    ],
)
def test_a_template_that_cannot_give_the_last_message_is_refused(tiny, template, message):
    network, tokenizer = load(tiny("llama"))
    tokenizer.chat_template = template
    with pytest.raises(pb.ProbebookError, match=rf"inputs\[0\].*{message}"):
        pb.extract(network, CHATS, tokenizer=tokenizer)


def test_a_model_and_a_tokenizer_that_do_not_go_together_are_refused(tiny):
    _, tokenizer = load(tiny("llama"))
    with pytest.raises(pb.ProbebookError, match="tokenizer is for a loaded model"):
        pb.extract(tiny("llama"), TEXTS, tokenizer=tokenizer)
    with pytest.raises(pb.ProbebookError, match="not a Linear"):
        pb.extract(torch.nn.Linear(2, 2), TEXTS, tokenizer=tokenizer)
