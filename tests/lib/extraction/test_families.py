"""Tiny random models of the widely used families, each against its own plain forward pass."""

import json

import numpy as np
import PIL.Image
import pytest
import torch
import transformers

import probebook as pb
from probebook_app.data.pairs import Pair
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.jobs import extract_answers, extract_states

# What each size becomes, under any of its names, in a config and in those nested inside it.
SIZES = {
    32: "hidden_size d_model n_embd dim emb_dim embed_dim embedding_size word_embed_proj_dim "
    "out_hidden_size projection_dim projection_size pooler_hidden_size cross_attention_hidden_size",
    24: "intermediate_size d_ff d_inner ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim "
    "moe_intermediate_size shared_expert_intermediate_size intermediate_size_mlp ffn_hidden_size",
    2: "num_hidden_layers num_layers n_layer n_layers depth encoder_layers num_attention_heads "
    "num_key_value_heads num_heads n_head n_heads encoder_attention_heads decoder_attention_heads "
    "num_experts_per_tok",
    3: "num_decoder_layers decoder_layers",
    # The windows are shorter than the test texts, so padding in the wrong place would show.
    4: "sliding_window attention_chunk_size num_experts num_local_experts n_routed_experts",
    8: "rotary_dim hidden_size_per_layer_input",
    16: "head_dim d_kv d_head global_head_dim",
    64: "vocab_size vocab_size_per_layer_input",
}
SMALL = {name: size for size, names in SIZES.items() for name in names.split()}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
HYBRID |= {f"linear_num_{name}_heads": 2 for name in ("key", "value")}
HYBRID |= {f"linear_{name}_head_dim": 8 for name in ("key", "value")}
WINDOWS = {"layer_types": ["sliding_attention", "full_attention"]}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}}
GEMMA_3N = WINDOWS | {"num_kv_shared_layers": 0, "activation_sparsity_pattern": [0.0, 0.0]}

DECODERS = {
    "CohereForCausalLM": {},
    "DeepseekV3ForCausalLM": {"n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
    | {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 16},
    "FalconForCausalLM": {},
    "Gemma2ForCausalLM": {},
    "Gemma3ForCausalLM": WINDOWS,
    "Gemma3nForCausalLM": GEMMA_3N,
    "Gemma4ForCausalLM": WINDOWS | {"use_bidirectional_attention": "vision"},
    "GPTJForCausalLM": {},
    "GPTNeoXForCausalLM": {},
    "GptOssForCausalLM": {},
    "GraniteForCausalLM": {},
    "Lfm2ForCausalLM": {"layer_types": ["conv", "full_attention"]},
    "Llama4ForCausalLM": {},
    "Mamba2ForCausalLM": {"num_heads": 4, "n_groups": 1, "state_size": 4, "chunk_size": 4},
    "MixtralForCausalLM": {},
    "MptForCausalLM": {},
    "Olmo2ForCausalLM": {},
    "OPTForCausalLM": {},
    "Phi3ForCausalLM": {},
    "Qwen2ForCausalLM": {},
    "Qwen3MoeForCausalLM": {},
    "Qwen3_5ForCausalLM": HYBRID,
    "Qwen3NextForCausalLM": HYBRID,
    "RwkvForCausalLM": {},
    "BartForCausalLM": {"decoder_layers": 1},
    "LlavaForConditionalGeneration": {},
    "Gemma3ForConditionalGeneration": {},
    "Gemma4ForConditionalGeneration": {},
    "Llama4ForConditionalGeneration": {},
    "MllamaForConditionalGeneration": {
        "text_config": {"num_hidden_layers": 3, "cross_attention_layers": [1]}
    },
    "Qwen3_5ForConditionalGeneration": {"text_config": HYBRID},
    "Mistral3ForConditionalGeneration": {},
    "Qwen2VLForConditionalGeneration": {"text_config": MROPE},
    "Qwen2_5_VLForConditionalGeneration": {"text_config": MROPE},
    "Qwen3VLForConditionalGeneration": {"text_config": MROPE},
}
ENCODERS = {
    "AlbertModel": {},
    "CLIPModel": {},
    "ConvBertModel": {},
    "DistilBertModel": {},
    "ElectraModel": {},
    "FNetModel": {},
    "Gemma3TextModel": WINDOWS | {"use_bidirectional_attention": True},
    "LongformerModel": {"attention_window": 4},
    "ModernBertModel": {},
    "MPNetModel": {},
    "SiglipModel": {},
    "T5EncoderModel": {},
    "XLMRobertaModel": {},
    "XLNetLMHeadModel": {},
}
ENCODER_DECODERS = {
    "LongT5ForConditionalGeneration": {"decoder_start_token_id": 0},
    "M2M100ForConditionalGeneration": {},
    "MarianMTModel": {"decoder_start_token_id": 0, "decoder_vocab_size": 64},
    "MBartForConditionalGeneration": {},
    "MT5ForConditionalGeneration": {},
    "PegasusForConditionalGeneration": {},
    "T5GemmaForConditionalGeneration": {"decoder": {"num_hidden_layers": 3}},
    "T5Gemma2ForConditionalGeneration": {},
}
COMMON_DECODERS = (
    "Gemma2ForCausalLM",
    "Gemma3ForCausalLM",
    "GPTJForCausalLM",
    "GPTNeoXForCausalLM",
    "LlavaForConditionalGeneration",
    "MixtralForCausalLM",
    "OPTForCausalLM",
    "Qwen2ForCausalLM",
)
FAMILIES = DECODERS | ENCODERS | ENCODER_DECODERS
QUESTIONS = [
    ("the cat sat on the mat is it good", "no", "yes"),
    ("a dog ran under a tree the bird flew on the very good cat is it", "not very good", "good"),
    ("a bird flew under the mat is it", "bad", "very bad"),
]
PAIRS = [
    Pair(k, (tuple(f"{prompt} {answer}" for answer in answers),), 1, (0, 1), (prompt,))
    for k, (prompt, *answers) in enumerate(QUESTIONS)
]
TEXTS = [text for pair in PAIRS for text in pair.texts[0]]
# float32 sums in another order; a padding or position fault moves a state by 0.01 or more.
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def small(default, changes):
    """The settings that make the config `default` tiny."""
    known = default.to_dict()
    settings = {name: size for name, size in (SMALL | TOKENS).items() if name in known}
    settings |= {name: 0.2 for name in ("initializer_range", "init_std") if name in known}
    for name in default.sub_configs:
        if hasattr(nested := getattr(default, name, None), "sub_configs"):
            settings[name] = {"model_type": nested.model_type} if nested.model_type else {}
            settings[name] |= small(nested, changes.get(name, {}))
    return settings | {k: v for k, v in changes.items() if k not in default.sub_configs}


def build(name, changes, folder):
    architecture = getattr(transformers, name)
    config = architecture.config_class(**small(architecture.config_class(), changes))
    torch.manual_seed(0)
    network = architecture(config).eval()
    with torch.no_grad():
        for values in network.parameters():  # Many start at 0 or 1, which would hide them.
            values += 0.1 * torch.randn_like(values) * values.requires_grad
    network.save_pretrained(folder)
    return network


@pytest.fixture
def saved(tiny, tmp_path, monkeypatch):
    """Saves a model, and gives it with its tokenizer: the same words whatever the family."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("t5"))
    tokenizer.save_pretrained(tmp_path)
    # For some families AutoTokenizer insists on the family's own class.
    load = transformers.PreTrainedTokenizerFast.from_pretrained
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", load)
    return lambda name, changes: (build(name, changes, tmp_path), tokenizer)


@torch.no_grad()
def plain_states(network, ids):
    """Per part `(layers, d)`, from one text and with no code of ours."""
    options = {"input_ids": ids, "output_hidden_states": True}
    if network.config.is_encoder_decoder and "Encoder" not in type(network).__name__:
        # Given labels, the model itself chooses what its decoder starts from.
        out = network(**options, labels=ids)
        return {
            "encoder": [layer[0, -1] for layer in out.encoder_hidden_states],
            "decoder": [layer[0, 0] for layer in out.decoder_hidden_states],
        }
    out = getattr(network, "text_model", network.base_model)(**options)
    last = out.last_hidden_state if "last_hidden_state" in out else out.hidden_states[-1]
    # Of Gemma 3n's streams, the blocks read the first.
    inner = [layer[0] if layer.ndim == 4 else layer for layer in out.hidden_states[:-1]]
    states = [layer[0, ids.shape[1] - 1] for layer in [*inner, last]]
    return {"encoder": states, "decoder": states}


@torch.no_grad()
def plain_answer(network, tokenizer, prompt, answer):
    if network.config.is_encoder_decoder:
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        labels = tokenizer(answer, add_special_tokens=False).input_ids
        # mBART starts from the labels' last token, so they end as a text does.
        logits = network(input_ids=ids, labels=torch.tensor([[*labels, 2]])).logits[0]
        return logits.log_softmax(-1)[range(len(labels)), labels].sum().item()
    ids, start = tokenizer(f"{prompt} {answer}").input_ids, len(prompt.split()) + 1
    each = network(input_ids=torch.tensor([ids])).logits[0].log_softmax(-1)
    # The end token that the tokenizer adds is no part of the answer.
    return each[range(start - 1, len(ids) - 2), ids[start:-1]].sum().item()


def check(folder, network, tokenizer):
    model = JobModel(folder)
    layers = {part: model.layers(part, "all") for part in model.parts}
    found = extract_states(model, PAIRS, layers, cache=False, zero_shot=True)
    plain = [plain_states(network, tokenizer(t, return_tensors="pt").input_ids) for t in TEXTS]
    for part in model.parts:
        expected = np.array([[s.numpy() for s in one[part]] for one in plain])
        np.testing.assert_allclose(
            found[part][:, 0].reshape(6, *found[part].shape[3:]), expected, **CLOSE
        )
        inner = extract_states(model, PAIRS, {part: [1]}, cache=False)[part]
        np.testing.assert_allclose(inner.reshape(6, -1), expected[:, 1], **CLOSE)
    if model.kind == "encoder-decoder" and model.has_lm_head:
        found["zero_shot"] = extract_answers(model, PAIRS, cache=False)
    if "zero_shot" in found:
        expected = [
            [plain_answer(network, tokenizer, prompt, answer) for answer in answers]
            for prompt, *answers in QUESTIONS
        ]
        np.testing.assert_allclose(found["zero_shot"][:, 0], expected, **CLOSE)
    return model, found


@pytest.mark.parametrize("name", FAMILIES)
def test_every_layer_and_answer_is_that_of_a_plain_pass(saved, tmp_path, name):
    model, found = check(tmp_path, *saved(name, FAMILIES[name]))
    kind = "decoder" if name in DECODERS else "encoder" if name in ENCODERS else "encoder-decoder"
    assert (model.kind, "zero_shot" in found) == (kind, kind != "encoder")
    assert model.max_tokens == 64
    # The trials fall back on plain passes in silence, so see that common families do not need to.
    if name in COMMON_DECODERS:
        assert all(shortcuts.prefix_cache for shortcuts in model.shortcuts.values())
        assert any(shortcuts.early_stop for shortcuts in model.shortcuts.values())


@pytest.mark.parametrize("name", ["CanineModel", "DeepseekV4Model"])
@torch.no_grad()
def test_a_model_with_irregular_layers_gives_only_its_last(saved, tmp_path, name):
    network, tokenizer = saved(name, {})
    outputs = [network(tokenizer(text, return_tensors="pt").input_ids) for text in TEXTS]
    expected = [output.last_hidden_state[0, -1].numpy() for output in outputs]
    np.testing.assert_allclose(pb.extract(tmp_path, TEXTS), expected, **CLOSE)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(pb.ProbebookError, match="Only the last layer"):
        pb.extract(tmp_path, TEXTS, layer=1)


def test_longrope_turns_each_text_by_its_own_length(saved, tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    changes = {"rope_parameters": rope, "original_max_position_embeddings": 13}
    check(tmp_path, *saved("Phi3ForCausalLM", changes))


@pytest.mark.parametrize(
    ("name", "changes", "longest"),
    [
        ("RobertaModel", {"max_position_embeddings": 12, "pad_token_id": 1}, 10),
        ("MptForCausalLM", {"max_seq_len": 12}, 12),
    ],
)
def test_the_longest_text_is_the_longest_that_the_model_takes(
    saved, tmp_path, name, changes, longest
):
    network, _ = saved(name, changes)
    assert JobModel(tmp_path).max_tokens == longest
    pb.extract(tmp_path, ["cat " * (longest - 2)])
    with pytest.raises((IndexError, RuntimeError)):
        network(torch.full((1, longest + 1), 5))


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("WhisperConfig", ["a cat"], "a text alone"),
        ("Wav2Vec2Config", ["a cat"], "a text alone"),
        ("Blip2Config", ["a cat"], "a text alone"),
        ("IdeficsConfig", ["a cat"], "a text alone"),
        ("T5Config", ["a cat"], "which token its decoder starts from"),
        ("BertConfig", [PIL.Image.new("RGB", (8, 8))], "an image alone"),
        ("LlavaConfig", [PIL.Image.new("RGB", (8, 8))], "an image alone"),
    ],
)
def test_refused_with_no_weights_to_load(saved, tmp_path, name, inputs, message):
    config = getattr(transformers, name)
    config(**small(config(), {})).save_pretrained(tmp_path)
    with pytest.raises(pb.ProbebookError, match=message):
        pb.extract(tmp_path, inputs)


PATCHES = {"image_size": 32, "patch_size": 8}
STAGES = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [2, 2], "window_size": 2}


def class_token(output):
    return output.last_hidden_state[0, 0]


def pooled(output):
    return output.pooler_output[0]


VISION = {
    "ViTModel": (PATCHES, class_token),
    "ViTMAEModel": (PATCHES, class_token),
    "DeiTModel": (PATCHES, class_token),
    "BeitModel": (PATCHES, class_token),
    "DINOv3ViTModel": (PATCHES, pooled),
    "CLIPVisionModel": (PATCHES, class_token),
    "CLIPModel": ({"vision_config": PATCHES}, class_token),
    "SiglipVisionModel": (PATCHES, pooled),
    "SiglipModel": ({"vision_config": PATCHES}, pooled),
    "Siglip2Model": ({}, pooled),
    "IJepaModel": (PATCHES, lambda output: output.last_hidden_state[0].mean(0)),
    "SwinModel": (STAGES, pooled),
    "Swinv2Model": (STAGES, pooled),
}


@pytest.mark.parametrize("name", VISION)
@torch.no_grad()
def test_an_images_state_is_its_class_token_or_else_pooled(tmp_path, name):
    changes, state = VISION[name]
    network = build(name, changes, tmp_path)
    network.config.mask_ratio = 0.0  # ViT-MAE is to see the whole image.
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    if name == "Siglip2Model":  # It keeps an image's proportions, and pads the patches.
        settings = {"image_processor_type": "Siglip2ImageProcessor", "max_num_patches": 10}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(40, width, 3), dtype=np.uint8) for width in (40, 90)]
    tower = getattr(network, "vision_model", network)
    expected = [state(tower(**processor(image, return_tensors="pt"))).numpy() for image in images]
    np.testing.assert_allclose(pb.extract(tmp_path, images), expected, **CLOSE)
    loaded = transformers.AutoModel.from_pretrained(tmp_path).train()
    np.testing.assert_allclose(pb.extract(loaded, images, processor=processor), expected, **CLOSE)
    if name in ("IJepaModel", "SwinModel", "SiglipVisionModel"):
        out = tower(**processor(images[0], return_tensors="pt"), output_hidden_states=True)
        inner = pb.extract(tmp_path, images[:1], layer=1)
        np.testing.assert_allclose(inner, out.hidden_states[1].mean(1), **CLOSE)
