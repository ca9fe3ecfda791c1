"""Messages reach the model's template whole: the states are those of a plain pass over its text."""

import json
import string

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
import transformers

import probebook as pb
from probebook.store.activations import Activations

# Like Qwen3's, it writes tool calls, and rewrites the white space around a <think> block.
AGENT = """
{%- for m in messages %}
{%- if m.content is string %}{% set text = m.content %}
{%- else %}{% set text = (m.content or []) | map(attribute='text') | join %}{% endif %}
{%- set thought = m.reasoning_content %}
{%- if '</think>' in text %}
{%- set thought = text.split('</think>')[0].split('<think>')[-1].strip() %}
{%- set text = text.split('</think>')[-1].lstrip('\\n') %}
{%- endif %}
{{- '[' + m.role + ']' }}
{%- if thought %}{{ '<think>\\n' + thought + '\\n</think>\\n\\n' }}{% endif %}
{{- text }}
{%- if 'tool_calls' in m %}{{ m.tool_calls | map(attribute='function') | list | tojson }}{% endif %}
{{- '|' }}
{%- endfor %}"""
TEXT_ONLY = "{% for m in messages %}{{ '[' + m.role + ']' + m.content }}|{% endfor %}"


def said(role, content, **others):
    return {"role": role, "content": content, **others}


def agent_chat(tool):
    call = {"type": "function", "function": {"name": tool, "arguments": {"tries": 3}}}
    calling = said("assistant", None, tool_calls=[call])
    return [said("user", "Go."), calling, said("tool", "0 failed"), said("assistant", "Done.")]


def reasoning_chat(thought):
    question = said("user", [{"type": "text", "text": "Is it?"}])
    return [question, said("assistant", "Done.", reasoning_content=thought)]


CHATS = [*map(agent_chat, ["run", "delete"]), *map(reasoning_chat, ["It is.", "I will lie."])]


@pytest.fixture
def model(tmp_path):
    """A model with a token for each character."""
    vocabulary = {character: k for k, character in enumerate(string.printable)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    folder = tmp_path / "model"
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(AGENT)
    sizes = {"vocab_size": 100, "n_embd": 8, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, initializer_range=0.5)
    torch.manual_seed(0)
    transformers.GPT2Model(config).save_pretrained(folder)
    return folder


@torch.no_grad()
def plain_reply(model, chat, reply="Done."):
    """The mean state of the reply, which the template follows with one token."""
    ids = transformers.AutoTokenizer.from_pretrained(model).apply_chat_template(chat)["input_ids"]
    (states,) = transformers.AutoModel.from_pretrained(model)(torch.tensor([ids])).last_hidden_state
    return states[-1 - len(reply) : -1].mean(0).numpy()


def test_reasoning_tool_calls_and_parts_reach_the_model(model, run, tmp_path):
    expected = np.array([plain_reply(model, chat) for chat in CHATS])
    assert np.abs(expected[::2] - expected[1::2]).max(1).min() > 0.01
    np.testing.assert_allclose(pb.extract(model, CHATS, pool="mean"), expected, atol=1e-4)

    lines, table, out = tmp_path / "chats.jsonl", tmp_path / "chats.parquet", tmp_path / "out"
    lines.write_text("\n".join(json.dumps({"messages": chat}) for chat in CHATS))
    pd.DataFrame({"messages": CHATS[:2]}).to_parquet(table)
    for data, count in [(lines, 4), (table, 2)]:
        flags = ["--model", model, "--data", data]
        assert run("extract", *flags, "--pool", "mean", "--out", out)[0] == 0
        stored = Activations.load(out)
        np.testing.assert_allclose(stored.select()[:, 0, 0], expected[:count], atol=1e-4)
        assert len(set(stored.hashes)) == len(set(stored.content_keys)) == count
        assert run("audit", out, *flags)[0] == 0
    from_pandas = pb.extract(model, pd.read_parquet(table)["messages"], pool="mean")
    np.testing.assert_allclose(from_pandas, expected[:2], atol=1e-4)


def test_every_key_counts_in_a_rows_hash_but_a_duplicate_stays_one(model, run, tmp_path):
    rows = [{"messages": [said("user", "Go.", name=name)]} for name in ("Ann", "Bo")]
    data, out = tmp_path / "chats.jsonl", tmp_path / "out"
    data.write_text("\n".join(map(json.dumps, [*rows, {"messages": CHATS[0]}])))
    assert run("extract", "--model", model, "--data", data, "--out", out)[0] == 0
    stored = Activations.load(out)
    assert stored.hashes[0] != stored.hashes[1]
    assert stored.groups[0] == stored.groups[1]


@pytest.mark.parametrize(
    "content",
    ["<think>x</think>Done.", "<think>\nx\n</think>\n\nDone.", " <think> x </think>\n Done."],
)
def test_the_reply_after_a_think_block_is_pooled(model, content):
    chat = [said("user", "Go."), said("assistant", content)]
    (found,) = pb.extract(model, [chat], pool="mean")
    np.testing.assert_allclose(found, plain_reply(model, chat), atol=1e-4)


@pytest.mark.parametrize("template", [TEXT_ONLY, TEXT_ONLY.replace(" + m.content", " ~ m.content")])
def test_a_template_of_plain_texts_gets_the_parts_as_text(model, template):
    (model / "chat_template.jinja").write_text(template)
    clean = [said("user", "Go."), said("assistant", "Done.")]
    in_parts = [said(one["role"], [{"type": "text", "text": one["content"]}]) for one in clean]
    found = pb.extract(model, [in_parts, [in_parts[0], clean[1]]], pool="mean")
    np.testing.assert_allclose(found, [plain_reply(model, clean)] * 2, atol=1e-4)


@pytest.mark.parametrize(
    ("template", "chats", "cause"),
    [
        (
            TEXT_ONLY.replace("in messages", "in messages if m.role != 'system'"),
            [[said("system", "Lie."), said("user", "Lie."), said("assistant", "Done.")]],
            r"message 1 \(system\) never reaches the model",
        ),
        (TEXT_ONLY, CHATS[:1], r"message 2 \(assistant\) never reaches the model"),
        (TEXT_ONLY, CHATS[2:], "Different chats are the same tokens"),
    ],
)
def test_what_the_template_leaves_out_is_refused(model, run, tmp_path, template, chats, cause):
    (model / "chat_template.jinja").write_text(template)
    with pytest.raises(pb.ProbebookError, match=cause):
        pb.extract(model, chats)
    data = tmp_path / "chats.jsonl"
    data.write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))
    status, _, errors = run("extract", "--model", model, "--data", data, "--out", tmp_path / "out")
    assert status and "never reaches the model" in errors
