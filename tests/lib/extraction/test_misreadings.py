"""A text that a model would misread is noticed, and loading leaves nothing behind."""

import gc
import shutil

import numpy as np
import pytest
import torch
import transformers

import probebook as pb
from probebook_app.data.pairs import Pair
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.jobs import (
    extract_states,
    model_from_provenance,
)
from probebook_app.options import ExtractionOptions


def pair_of(negative, positive, **options):
    return Pair(0, ((negative, positive),), 1, (0, 1), (positive,), **options)


def with_tokenizer(weights, tokens, folder, **options):
    """Copy one tiny model, with the tokenizer of another."""
    shutil.copytree(weights, folder)
    transformers.AutoTokenizer.from_pretrained(tokens, **options).save_pretrained(folder)
    return folder


def test_unknown_tokens_are_counted_and_texts_that_become_one_are_refused(tiny, tmp_path, caplog):
    model = with_tokenizer(tiny("t5"), tiny("t5"), tmp_path / "model", unk_token="<unk>")
    pb.extract(model, ["a cat", "A  cat"])
    assert not caplog.text
    pb.extract(model, ["a cat", "the 猫", "The 猫", "a 狗 ran"])
    assert "3 of 4 texts have words or characters that are unknown" in caplog.text
    with pytest.raises(pb.ProbebookError, match=r"same tokens.*inputs\[0\].*inputs\[2\]"):
        pb.extract(model, ["the 猫", "a cat", "the 狗"])


@pytest.mark.parametrize(
    ("name", "text"), [("llama", "<s> a cat"), ("bert", "a cat </s>"), ("bert", "<s> a cat </s>")]
)
@torch.no_grad()
def test_a_special_token_that_a_text_has_is_not_added_again(tiny, tmp_path, name, text):
    special = {"bos_token": "<s>", "eos_token": "</s>"}
    model = with_tokenizer(tiny(name), tiny(name), tmp_path / "model", **special)
    ids = transformers.AutoTokenizer.from_pretrained(model)("a cat", return_tensors="pt").input_ids
    (expected,) = transformers.AutoModel.from_pretrained(model)(ids).last_hidden_state
    np.testing.assert_allclose(pb.extract(model, [text])[0], expected[-1], atol=1e-4)
    mean = pb.extract(model, [text], pool="mean")[0]
    np.testing.assert_allclose(mean, expected[1:3].mean(0), atol=1e-4)


@pytest.mark.parametrize("tokens", ["gpt2", "llama", "bert"])  # Adds nothing, a start, or both.
@pytest.mark.parametrize("name", ["gpt2", "mamba"])
@torch.no_grad()
def test_a_likelihood_is_that_of_the_texts_own_tokens(tiny, tmp_path, name, tokens):
    model = JobModel(with_tokenizer(tiny(name), tiny(tokens), tmp_path / "model"), device="cpu")
    longest = " ".join(["cat"] * (64 - len(model.tokenizer("").input_ids)))
    texts = [("not a bird flew", "a bird flew"), ("the cat", "a very good dog"), ("no", longest)]
    pairs = [pair_of(*both) for both in [*texts, ("it is not good", "it is good")]]
    found = extract_states(model, pairs, {"decoder": [2]}, cache=False, zero_shot=True)

    def log_probability(context, text):
        own = model.tokenizer(text, add_special_tokens=False).input_ids
        logits = model.network(torch.tensor([context + own])).logits[0, len(context) - 1 : -1]
        return logits.log_softmax(-1)[range(len(own)), own].sum().item()

    expected = [[log_probability([1], text) for text in both] for both in texts]
    prompt = [token for token in model.tokenizer("it is").input_ids if token != 2]
    expected.append([log_probability(prompt, answer) for answer in ("not good", "good")])
    np.testing.assert_allclose(found["zero_shot"][:, 0], expected, rtol=1e-4)
    states = pb.extract(model.location, [text for pair in pairs for text in pair.texts[0]])
    np.testing.assert_allclose(found["decoder"].reshape(states.shape), states, atol=1e-4)


@torch.no_grad()
def test_each_offloaded_model_has_a_folder_that_goes_with_it(tiny, tmp_path, private_cache):
    ids = torch.tensor([[4, 5, 6]])
    models, expected = [], []
    for scale in (1, 2):
        folder = shutil.copytree(tiny("llama"), tmp_path / f"model{scale}")
        network = transformers.AutoModelForCausalLM.from_pretrained(folder)
        network.load_state_dict({key: scale * w for key, w in network.state_dict().items()})
        torch.save(network.state_dict(), folder / "pytorch_model.bin")
        expected.append(network(ids).logits)
        (folder / "model.safetensors").unlink()
        models.append(JobModel(folder, device="auto", max_memory=["cpu=12KB"]))
        assert "disk" in models[-1].network.hf_device_map.values()
    for model, logits in zip(models, expected, strict=True):
        torch.testing.assert_close(model.network(ids.to(model.device)).logits.cpu(), logits)
    assert len(list((private_cache / "offload").iterdir())) == 2
    for model in models:
        model.unload()
    gc.collect()
    assert not list((private_cache / "offload").iterdir())


@pytest.mark.parametrize("shown", [False, True])
def test_progress_bars_stay_as_the_user_had_them(tiny, capsys, shown):
    folder = tiny("gpt2")
    try:
        if not shown:
            transformers.logging.disable_progress_bar()
        capsys.readouterr()
        pb.extract(folder, ["a cat"])
        assert "Loading weights" not in capsys.readouterr().err
        transformers.AutoModel.from_pretrained(folder)
        assert ("Loading weights" in capsys.readouterr().err) == shown
    finally:
        transformers.logging.enable_progress_bar()


def test_another_model_of_the_same_name_is_told_apart_by_its_folder(tiny, tmp_path):
    used = JobModel(shutil.copytree(tiny("gpt2"), tmp_path / "run1" / "final"))
    other = shutil.copytree(tiny("llama"), tmp_path / "run2" / "final")
    provenance = {"model": used.name, "revision": used.revision}
    with pytest.raises(pb.ProbebookError, match=rf"run2.final is not.*{used.revision[:12]}"):
        model_from_provenance(provenance, str(other), ExtractionOptions())
