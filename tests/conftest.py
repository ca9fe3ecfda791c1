"""Tiny, randomly initialised models of every kind, saved as a user's local folder would be."""

import functools

import numpy as np
import pytest
import torch

WORDS = "the a cat dog bird sat ran flew on under mat tree is it yes no not very good bad".split()  # noqa: SIM905
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
LLAMA = {**SIZES, "num_key_value_heads": 1, "intermediate_size": 24}
ARCHITECTURES = {
    "bert": ("BertForMaskedLM", {**SIZES, "intermediate_size": 24}),
    "roberta": ("RobertaModel", {**SIZES, "intermediate_size": 24}),
    "deberta": (
        "DebertaV2ForSequenceClassification",
        {**SIZES, "intermediate_size": 24, "relative_attention": True, "pos_att_type": "c2p|p2c"},
    ),
    "gpt2": ("GPT2LMHeadModel", SIZES),
    "headless": ("GPT2Model", SIZES),
    # The windows are shorter than the test texts, so padding in the wrong place would show.
    "neo": (
        "GPTNeoForCausalLM",
        {
            "hidden_size": 16,
            "num_layers": 2,
            "num_heads": 2,
            "attention_types": [[["global", "local"], 1]],
            "window_size": 4,
        },
    ),
    "mistral": ("MistralForCausalLM", {**LLAMA, "sliding_window": 4}),
    "llama": ("LlamaForCausalLM", LLAMA),
    "bloom": ("BloomForCausalLM", SIZES),
    "mamba": ("MambaForCausalLM", {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4}),
    "t5": (
        "T5ForConditionalGeneration",
        {
            "d_model": 16,
            "d_kv": 8,
            "d_ff": 24,
            "num_layers": 2,
            "num_decoder_layers": 3,
            "num_heads": 2,
            "decoder_start_token_id": 0,
        },
    ),
    "bart": (
        "BartForConditionalGeneration",
        {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "init_std": 0.2}
        | {f"{part}_attention_heads": 2 for part in ("encoder", "decoder")}
        | {f"{part}_ffn_dim": 24 for part in ("encoder", "decoder")},
    ),
}


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBEBOOK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny("gpt2")` is the folder of a model that knows WORDS and takes 64 tokens."""
    import tokenizers
    import transformers

    @functools.cache
    def make(name, padding_side="right", pad_token=True):
        class_name, options = ARCHITECTURES[name]
        vocabulary = {w: k for k, w in enumerate(["<pad>", "<s>", "</s>", "<unk>", *WORDS])}
        backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
        backend.normalizer = tokenizers.normalizers.Lowercase()
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        if name in ("bert", "roberta", "deberta", "t5", "bart", "llama"):
            backend.post_processor = tokenizers.processors.TemplateProcessing(
                single="<s> $A" if name == "llama" else "<s> $A </s>",
                special_tokens=[("<s>", 1), ("</s>", 2)],
            )
        folder = tmp_path_factory.mktemp(name)
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend,
            padding_side=padding_side,
            pad_token="<pad>" if pad_token else None,
            model_max_length=64,
        ).save_pretrained(folder)
        architecture = getattr(transformers, class_name)
        config = architecture.config_class(
            vocab_size=len(vocabulary), pad_token_id=0, bos_token_id=1, eos_token_id=2, **options
        )
        config.initializer_range = 0.2  # At the usual 0.02, context hardly moves a state.
        torch.manual_seed(0)
        architecture(config).save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def planted():
    """`planted()` is pairs X and labels y, with truth along one direction of each half.

    Each side has its own offset and scale, and both halves share a large nuisance.
    """

    def make(n=120, d=12, templates=None, seed=0, signal=2.0):
        rng = np.random.default_rng(seed)
        y = rng.permutation(np.arange(n) % 2)
        shape = (n, templates or 1, 2, d)
        truth = np.stack([1 - 2 * y, 2 * y - 1], 1)[:, None, :, None] * rng.normal(size=d)
        X = signal * truth / 2 + rng.normal(size=shape) + 2 * rng.normal(size=(n, 1, 1, d))
        X = X * rng.uniform(0.5, 2, shape[1:]) + 10 * rng.normal(size=shape[1:])
        return X if templates else X[:, 0], y

    return make


@pytest.fixture
def pairs_file(tmp_path):
    """A CSV of 60 ready pairs in the tiny models' words."""
    rng = np.random.default_rng(0)
    lines = ["negative,positive,label"]
    for k in range(60):
        text = " ".join([*rng.choice(WORDS[:12], rng.integers(3, 12)), ("bad", "good")[k % 2]])
        lines.append(f"{text} no,{text} yes,{k % 2}")
    (tmp_path / "pairs.csv").write_text("\n".join(lines) + "\n")
    return tmp_path / "pairs.csv"


@pytest.fixture
def run(capsys):
    """`run("pairs", "--data", path)` gives the command's exit status, output and errors."""
    from probebook_app.cli import main

    def call(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), *capsys.readouterr()

    return call
