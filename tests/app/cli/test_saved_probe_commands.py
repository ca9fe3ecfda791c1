"""What `score` and `steer` know of a saved probe: its training rows, its model and its pooling."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import transformers

import probebook as pb
from probebook.store.activations import Activations
from probebook_app.extracting.writing import save_activations

TEXTS = [
    f"{article} {animal} {verb} is {word}"
    for article in ("the", "a")
    for animal in ("cat", "dog", "bird", "tree")
    for verb in ("sat", "ran", "flew")
    for word in ("bad", "good")
]
ASK = ["--question", "is it", "--words", "no", "yes", "--rows", 10, "--strengths", 1]
ASK += ["--layers", 1]
RECIPES = {
    "statements": [],
    "negations": ["--negations", "not-rows.csv"],
    "template": ["--template", "{statement}", "--answers", "no", "yes"],
    "three answers": ["--template", "{statement}", "--answers", "no", "yes", "mat"],
    "right and wrong": ["--template", "{statement}", "--right", "right", "--wrong", "wrong"],
}


def write(name, texts):
    for prefix, verb in (("", " is "), ("not-", " is not ")):
        lines = [
            f"{text.replace(' is ', verb)},{int(('good' in text) != bool(prefix))},yes,no"
            for text in texts
        ]
        Path(prefix + name).write_text("\n".join(["statement,label,right,wrong", *lines]))


@pytest.fixture
def model(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("rows.csv", TEXTS)
    return ["--model", tiny("llama")]


def fit(run, model, *flags, with_keys=True):
    """Extract and fit, and return the number of training rows."""
    assert run("extract", *model, "--data", "rows.csv", "--layer", 1, "--out", "x", *flags)[0] == 0
    stored = Activations.load(Path("x"))
    if not with_keys:
        save_activations(replace(stored, content_keys=None), Path("x"))
    assert run("fit", "x", "--method", "mass-mean", "--out", "probe")[0] == 0
    return stored.train.sum()


def margins(out):
    return [json.loads(line)["margin"] for line in out.splitlines()]


@pytest.mark.parametrize("with_keys", [True, False])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_training_row_is_known_wherever_it_stands(run, model, recipe, with_keys):
    trained = fit(run, model, *RECIPES[recipe], with_keys=with_keys)
    write("copy.csv", ["the mat is good", *reversed(TEXTS)])
    flags = ["--negations", "not-copy.csv"] if recipe == "negations" else []
    errors = run("score", "probe", *model, "--data", "copy.csv", *flags)[2]
    assert f"trained on {trained} of them" in errors
    assert "cannot be told" not in errors


def test_a_ready_pair_is_known_when_a_template_makes_it(run, model):
    recipe = RECIPES["template"]
    write("texts.csv", reversed(TEXTS))
    lines = [f"{text} no,{text} yes,{int('good' in text)}" for text in TEXTS]
    Path("rows.csv").write_text("\n".join(["negative,positive,label", *lines]))
    trained = fit(run, model)
    errors = run("score", "probe", *model, "--data", "texts.csv", *recipe)[2]
    assert f"trained on {trained} of them" in errors


def test_a_statement_is_known_without_its_negation_or_said_not_to_be(run, model, caplog):
    write("copy.csv", ["the mat is good", *reversed(TEXTS)])
    arguments = ["probe", *model, "--data", "copy.csv"]
    trained = fit(run, model, *RECIPES["negations"])
    assert f"trained on {trained} of them" in run("score", *arguments)[2]
    out = run("steer", *arguments, *ASK, "--rows", 100)[1]
    assert int(re.search(r"(\d+) held-out rows", out)[1]) <= len(TEXTS) + 1 - trained

    fit(run, model, *RECIPES["negations"], with_keys=False)
    assert "cannot be told" in run("score", *arguments)[2]
    assert "held-out" not in run("steer", *arguments, *ASK)[1]
    assert "cannot be told" in caplog.text


def test_flags_supply_what_a_probe_does_not_say(run, model, tiny):
    X, y = pb.extract(tiny("llama"), TEXTS, layer=1), np.arange(len(TEXTS)) % 2
    probe = pb.MassMean().fit(X, y)
    arguments = ["probe", "--data", "rows.csv"]
    pb.save_probe(probe, "probe", {"model": str(tiny("llama")), "layer": 1})
    expected = probe.decision_function(X)
    np.testing.assert_allclose(margins(run("score", *arguments)[1]), expected, atol=1e-3)
    assert "one class gap is" in run("steer", *arguments, *ASK)[1]
    assert "Leave out --layer" in run("score", *arguments, "--layer", 2)[2]

    np.savez("a.npz", X=X, y=y)
    run("fit", "a.npz", "--out", "probe")
    for command, flags in (("score", []), ("steer", ASK)):
        assert "Give --model and --layer." in run(command, *arguments, *flags)[2]
        assert "Give --layer." in run(command, *arguments, *model, *flags)[2]
        assert run(command, *arguments, *model, "--layer", 1, *flags)[0] == 0

    np.savez("a.npz", X=X[:, :9], y=y)
    run("fit", "a.npz", "--out", "probe")
    for command, flags in (("score", []), ("steer", ASK)):
        status, _, errors = run(command, *arguments, *model, "--layer", 1, *flags)
        assert (status, "9" in errors, "16" in errors) == (1, True, True), errors


def test_a_template_is_supplied_for_a_probe_of_bare_pairs(run, model, tiny):
    halves = [[f"{text} {word}" for text in TEXTS] for word in ("no", "yes")]
    X = np.stack([pb.extract(tiny("llama"), texts, layer=1) for texts in halves], 1)
    pb.save_probe(probe := pb.MD().fit(X), "probe")
    flags = [*model, "--layer", -2, "--data", "rows.csv", *RECIPES["template"]]
    out = run("score", "probe", *flags)[1]
    np.testing.assert_allclose(margins(out), probe.decision_function(X), atol=1e-2)


@pytest.mark.parametrize("data", ["rows.csv", "chats.jsonl"])
def test_score_pools_and_reads_chats_as_extract_did(run, model, tiny, data):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("llama"))
    tokenizer.chat_template = "{% for m in messages %}under {{ m.content }} mat {% endfor %}"
    tokenizer.save_pretrained("chat")
    transformers.AutoModelForCausalLM.from_pretrained(tiny("llama")).save_pretrained("chat")
    chats = [
        [{"role": "user", "content": "is it"}, {"role": "assistant", "content": text}]
        for text in TEXTS
    ]
    lines = [{"messages": chat, "label": k % 2} for k, chat in enumerate(chats)]
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = ["--model", "chat", "--data", data]
    assert run("extract", *flags, "--layer", 1, "--pool", "mean", "--out", "x")[0] == 0
    run("fit", "x", "--out", "probe")
    X, _, train, _ = pb.load_activations("x")
    _, out, errors = run("score", "probe", *flags)
    np.testing.assert_allclose(margins(out), pb.load_probe("probe").decision_function(X), atol=1e-3)
    assert f"trained on {train.sum()} of them" in errors
    assert "Leave out --pool" in run("score", "probe", *flags, "--pool", "last")[2]
    if data == "chats.jsonl":
        assert json.loads(out.splitlines()[0])["messages"] == chats[0]
        assert json.loads(run("pairs", "--data", data)[1].splitlines()[0]) == lines[0]
        assert "holds chats" in run("steer", "probe", *flags, *ASK)[2]


def test_word_counts_stand_beside_the_probes(run, model):
    fit(run, model)  # The label is the last word, so counting words finds it.
    assert "Word counts alone: accuracy 1.000" in run("fit", "x", "--out", "probe")[2]
    assert "Word counts alone: accuracy 1.000" in run("compare", "x")[1].splitlines()[0]
    rows = json.loads(run("compare", "x", "--json")[1])
    assert [(row["method"], row["word_counts_accuracy"]) for row in rows] == [
        ("Mass-mean", 1),
        ("LDA", 1),
        ("Logistic", 1),
    ]
    X, y, train, _ = pb.load_activations("x")
    np.savez("bare.npz", X=X, y=y, train=train)
    rows = json.loads(run("compare", "x", "bare.npz", "--json")[1])
    found = {(row["tested_on"], row["word_counts_auroc"]) for row in rows}
    assert found == {("rows.csv", 1), ("bare.npz", None)}
