"""Files of chats and of pooled states, against a plain forward pass, and the manual's recipe."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
import torch
import transformers

import probebook as pb
from probebook.errors import ProbebookError
from probebook.store.activations import Activations
from probebook.store.tensorfile import ACTIVATIONS
from probebook_app.book import chapters
from probebook_app.data.stored import stored_pairs
from probebook_app.options import DataOptions

# Each message is one word for its role, its content, and "tree".
TEMPLATE = (
    "{% for m in messages %}{{ {'system': 'bird', 'user': 'cat', 'assistant': 'dog'}[m.role] }} "
    "{{ m.content }} tree {% endfor %}"
)


@pytest.fixture
def model(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "chat")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture
def extract(run, tmp_path):
    def call(model, data, *flags):
        out = tmp_path / "out"
        status, _, errors = run("extract", "--model", model, "--data", data, "--out", out, *flags)
        return errors if status else Activations.load(out)

    return call


def write_chats(path, labels, seed=0):
    """Write chats whose replies say "bad" where the label is 1, and return the replies."""
    rng = np.random.default_rng(seed)
    replies = []
    with path.open("w") as file:
        for label in labels:
            words = rng.choice(["the", "sat", "ran", "on", "mat"], rng.integers(2, 6))
            replies.append(" ".join([*words, *[("good", "bad")[label]] * 3]))
            turns = {"system": "very good", "user": "is it", "assistant": replies[-1]}
            messages = [{"role": role, "content": text} for role, text in turns.items()]
            print(json.dumps({"messages": messages, "label": label}), file=file)
    return replies


def token_states(folder, text, *, special):
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, add_special_tokens=special)
    network = transformers.AutoModel.from_pretrained(folder)
    with torch.no_grad():
        return network(torch.tensor([ids["input_ids"]])).last_hidden_state[0].numpy()


def test_chats_are_read_at_the_last_message_and_audited(model, extract, run, tmp_path):
    data = tmp_path / "chats.jsonl"
    replies = write_chats(data, [0, 1] * 10)
    text = f"bird very good tree cat is it tree dog {replies[3]} tree"
    reply = token_states(model, text, special=False)[9:-1]
    for pool, expected in [("last", reply[-1]), ("mean", reply.mean(0))]:
        stored = extract(model, data, "--pool", pool)
        np.testing.assert_allclose(stored.select()[3, 0, 0], expected, atol=1e-4)
        header = ACTIVATIONS.header(tmp_path / "out")
        assert (header["format_version"], header["messages"]) == (4, "messages")
        assert header.get("pool", "last") == pool
        assert header["word_counts"]["accuracy"] == 1
        assert run("audit", tmp_path / "out", "--model", model, "--data", data)[0] == 0


def test_pairs_are_averaged_over_their_own_tokens(model, extract, run, pairs_file, tmp_path):
    positive = pairs_file.read_text().splitlines()[1].split(",")[1]
    last = extract(model, pairs_file)
    assert not {"pool", "messages"} & last.provenance.keys()
    assert ACTIVATIONS.header(tmp_path / "out")["format_version"] == 4
    pairs = stored_pairs(last, str(pairs_file), DataOptions())
    assert last.content_keys == [pair.content_keys for pair in pairs]

    mean = extract(model, pairs_file, "--pool", "mean")
    expected = token_states(model, positive, special=True)[1:].mean(0)
    np.testing.assert_allclose(mean.select()[0, 0, 1], expected, atol=1e-4)
    np.testing.assert_array_equal(mean.zero_shot, last.zero_shot)
    assert ACTIVATIONS.header(tmp_path / "out")["format_version"] == 4
    assert run("audit", tmp_path / "out", "--model", model, "--data", pairs_file)[0] == 0

    answer = extract(model, pairs_file, "--pool", "mean", "--chat-template").select()[0, 0, 1]
    text = f"cat {positive.removesuffix(' yes')} tree dog yes"
    np.testing.assert_allclose(answer, token_states(model, text, special=False)[-1], atol=1e-4)
    for layer in ("all", 2.0, None, True):
        with pytest.raises(ProbebookError, match="must be a whole number"):
            mean.select(layer=layer)


def test_an_encoder_decoder_is_pooled_in_its_encoder(tiny, extract, tmp_path):
    data = tmp_path / "statements.csv"
    data.write_text("statement,label\nthe cat sat,1\na dog ran on the mat,0\n")
    assert list(extract(tiny("t5"), data, "--pool", "mean").states) == ["encoder"]
    assert "Use --part encoder" in extract(tiny("t5"), data, "--pool", "mean", "--part", "decoder")
    assert "must be last or mean" in extract(tiny("t5"), data, "--pool", "max")


def test_chats_need_a_chat_template(tiny, extract, tmp_path):
    write_chats(tmp_path / "chats.jsonl", [0, 1])
    assert re.search("Row 1: .* no chat template", extract(tiny("gpt2"), tmp_path / "chats.jsonl"))


def test_the_tokens_of_a_file_are_checked(model, extract, tmp_path, caplog):
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        model, unk_token="<unk>", bos_token="<s>"
    )
    tokenizer.save_pretrained(model)
    data = tmp_path / "statements.csv"
    data.write_text("statement\nthe cat sat\nthe zebra sat\n<s> a dog ran\n")
    extract(model, data)
    assert re.search("1 of 3 texts .* unknown .* row 2", caplog.text)
    data.write_text("statement\nthe zebra sat\nthe okapi sat\n")
    assert "Different texts are the same tokens" in extract(model, data, "--pool", "mean")


def test_a_prompt_goes_through_the_chat_template_by_default(model, extract, run, tmp_path):
    data = tmp_path / "rows.csv"
    data.write_text("statement,label\nthe cat sat,1\na dog ran,0\n")
    prompt = ["--template", "{statement} is it", "--answers", "no", "yes"]
    for flags, text, special in [
        (prompt, "cat the cat sat is it tree dog yes", False),
        ([*prompt, "--no-chat-template"], "the cat sat is it yes", True),
        ([], "the cat sat", True),
    ]:
        stored = extract(model, data, *flags)
        expected = token_states(model, text, special=special)[-1]
        np.testing.assert_allclose(stored.select()[0, 0, -1], expected, atol=1e-4)
        assert stored.provenance["chat_template"] is not special
        assert run("audit", tmp_path / "out", "--model", model, "--data", data)[0] == 0


def test_rows_are_limited_by_the_model_and_labels_counted_after(model, extract, tmp_path, caplog):
    transformers.AutoTokenizer.from_pretrained(model, model_max_length=700).save_pretrained(model)
    texts = ["cat " * 600, "dog " * 800, "bird " * 800, "the mat"]
    data = tmp_path / "rows.csv"
    data.write_text("statement,label\n" + "".join(map("{},{}\n".format, texts, [1, 1, 1, 0])))
    stored = extract(model, data)
    assert stored.rows.tolist() == [0, 3]
    expected = token_states(model, texts[0], special=True)[-1]
    np.testing.assert_allclose(stored.select()[0, 0, 0], expected, atol=1e-4)
    assert "2 rows left out as too long" in caplog.text
    assert "the label '1' means true (1 row)" in caplog.text


def test_the_page_on_chats_runs(model, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_chats(tmp_path / "chats.jsonl", [0, 1] * 40)
    write_chats(tmp_path / "benign.jsonl", [0] * 300, seed=1)
    write_chats(tmp_path / "new.jsonl", [0] * 40 + [1] * 10, seed=2)
    page = (chapters.SOURCES / "book/manual/chats.md").read_text()
    page = page.replace("HuggingFaceTB/SmolLM2-360M-Instruct", str(model))
    page = re.sub(r"(layer[ =])16", r"\g<1>1", page)

    for line in re.findall(r"^probebook (.*)", page, re.M):
        arguments = shlex.split(line) + (["--model", model] if line.startswith("score") else [])
        status, printed, errors = run(*arguments)
        assert status == 0, errors
    scored = [json.loads(line) for line in printed.splitlines()]
    assert [line["prediction"] for line in scored] == [0] * 40 + [1] * 10

    names = {}
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)), names)
    assert 0 < (names["benign_scores"] >= names["threshold"]).mean() < 0.05
    assert (names["benign_scores"] > names["threshold"]).mean() <= 0.01
    assert names["flagged"][40:].all()
    assert names["flagged"][:40].sum() <= 2
    noise = np.random.default_rng(0).normal(size=names["X_new"].shape)
    assert names["gpp"].measures(noise).latent_variance.min() > np.median(names["unfamiliarity"])
    margins = pb.load_probe("detector.safetensors").decision_function(names["X_new"])
    np.testing.assert_allclose([line["margin"] for line in scored], margins, atol=1e-2)
