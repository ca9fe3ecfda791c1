"""The recipe that made a file reaches the model, and is kept by `fit`, `score` and `audit`."""

import json
import shutil

import numpy as np
import pytest

import probebook as pb
from probebook import ProbebookError
from probebook.store.activations import Activations
from probebook_app.book import build
from probebook_app.book.chapters import all_chapters
from probebook_app.book.parameters import check_parameters
from probebook_app.data.recipes import Recipe
from probebook_app.data.source import Source
from probebook_app.data.stored import stored_pairs
from probebook_app.options import DataOptions
from probebook_app.probing.lines import score_line

NOUNS = ["cat", "dog", "bird", "mat", "tree"]
ROWS = [
    {"q": f"the {one} sat on {other}", "a": one, "b": f"not {other}", "gold": k % 2}
    for k, (one, other) in enumerate((one, other) for one in NOUNS for other in NOUNS)
]
GOLD = ["--label-column", "gold"]
CHAT = (
    "{% for m in messages %}{{ 'cat' if m.role == 'user' else 'dog' }} {{ m.content }} tree "
    "{% endfor %}"
)


@pytest.fixture
def write(tmp_path):
    def call(rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return call


@pytest.fixture
def extract(run, tiny, write, tmp_path):
    """The activations, or the refusal."""

    def call(rows, *flags, model=None, data=None):
        model, data = model or tiny("gpt2"), data or write(rows)
        status, _, errors = run(
            "extract", "--model", model, "--data", data, "--out", tmp_path / "a", *flags
        )
        return errors if status else Activations.load(tmp_path / "a")

    return call


@pytest.fixture
def score(run, tiny, write, tmp_path):
    """Fit on what was last extracted, and score these rows."""

    def call(rows):
        assert run("fit", tmp_path / "a", "--method", "pca", "--out", tmp_path / "p")[0] == 0
        data = write(rows, "new.jsonl")
        status, out, errors = run("score", tmp_path / "p", "--data", data, "--model", tiny("gpt2"))
        assert status == 0, errors
        return list(map(json.loads, out.splitlines()))

    return call


@pytest.mark.parametrize(
    "flags",
    [
        "--template {q} --template is_{q} --answers no yes --template {q}_is --answers bad good "
        "--label-column gold --label-map 0=yes 1=no",
        "--template {q} --answers {a} {b} --label-column gold",
        "--template {q} --right a --wrong b",
        "--template {q} --answers (cat) (dog) --label-column gold --read-at letter",
    ],
)
def test_fit_score_and_audit_keep_the_recipe(extract, score, run, tiny, tmp_path, flags):
    flags = [word.replace("_", " ") for word in flags.split()]
    stored, data = extract(ROWS, *flags), tmp_path / "rows.jsonl"
    lines = list(map(json.loads, run("pairs", "--data", data, *flags)[1].splitlines()))
    texts = [line[half] for line in lines for half in ("negative", "positive")]
    X = pb.extract(tiny("gpt2"), texts).reshape(stored.select().shape)
    np.testing.assert_allclose(stored.select(), X, atol=1e-4)
    assert (stored.answer_order == [0, 1]).all()
    assert run("audit", tmp_path / "a", "--data", data, "--model", tiny("gpt2"))[0] == 0
    scored = score(ROWS)
    assert [line["label"] for line in scored] == stored.labels.tolist()
    margins = pb.load_probe(tmp_path / "p").decision_function(X)
    np.testing.assert_allclose([line["margin"] for line in scored], margins, atol=1e-2)


def test_a_parameters_file_gives_each_template_its_answers(run, tiny, write, tmp_path, monkeypatch):
    (tmp_path / "p.yml").write_text(
        "template: ['{q}', '{q} is']\nanswers: [[No, Yes], [Bad, Good]]\n"
        "label_column: gold\nlabel_map: {0: Yes, 1: No}\n"
    )
    given = []
    monkeypatch.setattr(
        build, "_execute_outdated", lambda changes, *_: given.extend(changes.values())
    )
    for step in ("_repeat_stored_warnings", "_record_build", "render"):
        monkeypatch.setattr(build, step, lambda *_, **__: None)
    flags = ["--model", tiny("gpt2"), "--data", write(ROWS), "--out", tmp_path / "book"]
    status, _, errors = run("build", "-f", tmp_path / "p.yml", *flags)
    assert status == 0, errors
    stored = Activations.load(next((tmp_path / "book/activations").iterdir()))
    pair = stored_pairs(stored, str(tmp_path / "rows.jsonl"), DataOptions())[0]
    assert [texts[pair.label] for texts in pair.texts] == [
        "the cat sat on cat Yes",
        "the cat sat on cat is Good",
    ]
    assert given[0]["extraction"]["answers"] == [["No", "Yes"], ["Bad", "Good"]]


def test_rows_without_labels_are_scored(extract, score):
    extract(ROWS, "--template", "{q}", "--answers", "no", "yes", *GOLD)
    (line,) = score([{"q": "a cat"}])
    assert (line["positive"], line["label"], line["prediction"] in (0, 1)) == ("a cat yes", None, 1)
    rows = [row | {"gold": k % 3} for k, row in enumerate(ROWS)]
    extract(rows, "--template", "{q}", "--answers", *NOUNS[:3], *GOLD)
    unlabelled, labelled = score([{"q": "a cat"}, {"q": "a dog", "gold": 2}])
    assert f"a cat {unlabelled['answer']}" in (unlabelled["negative"], unlabelled["positive"])
    assert labelled[("negative", "positive")[labelled["label"]]] == "a dog bird"


@pytest.mark.parametrize("best", range(3))
def test_among_many_answers_the_one_that_beats_the_others_wins(best):
    source = Source("rows", "file", [{"q": "Q"}], Recipe(("{q}",), ("a", "b", "c")))
    pairs = source.pairs_to_score(0, 0)
    worth = np.roll([5.0, 1.0, 0.0], best)
    margins = {pair: worth[pair.order[1]] - worth[pair.order[0]] for pair in pairs}
    line = score_line(source, 0, pairs, margins, {})
    assert (line["answer"], abs(line["margin"])) == ("abc"[best], 4)
    assert line[("negative", "positive")[line["prediction"]]] == f"Q {'abc'[best]}"
    assert score_line(source, 0, pairs, {}, {})["answer"] is None


@pytest.fixture
def chat(tiny, tmp_path):
    model = shutil.copytree(tiny("gpt2"), tmp_path / "chat")
    (model / "chat_template.jinja").write_text(CHAT)
    return model


def test_the_assistant_says_the_whole_answer(extract, chat):
    flags = ["--template", "{q}", "--answers", "it is bad", "it is good", "--chat-template"]
    texts = [f"cat {ROWS[0]['q']} tree dog it is {word}" for word in ("bad", "good")]
    found = extract(ROWS, *flags, model=chat).select()[0, 0]
    np.testing.assert_allclose(found, pb.extract(chat, texts), atol=1e-4)


def test_a_ready_pair_shows_its_turns_and_none_is_empty(extract, chat, caplog):
    rows = [{"negative": "is it bad no", "positive": "is it bad yes"}]
    extract(rows, "--chat-template", model=chat)
    assert "the user's turn ends 'is it bad', and the assistant's begins 'no'" in caplog.text
    rows.append({"negative": "cat sat", "positive": "dog sat"})
    refusal = extract(rows, "--chat-template", model=chat)
    assert "Row 2: in the chat format the user's turn would be empty" in refusal


def test_an_encoder_decoder_is_asked_for_the_whole_answer(extract, tiny):
    import torch
    import transformers

    flags = ["--template", "{q}", "--answers", "it is bad", "it is good"]
    stored = extract(ROWS[:5], *flags, model=tiny("t5"))
    row = int(stored.train.argmax())
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("t5"))
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny("t5"))
    answer = torch.tensor([tokenizer.encode("it is good", add_special_tokens=False)])
    loss = network(torch.tensor([tokenizer.encode(ROWS[row]["q"])]), labels=answer).loss
    assert stored.zero_shot[row, 0, 1] == pytest.approx(-3 * loss.item(), abs=1e-4)


@pytest.mark.parametrize("name", ["bert", "t5", "gpt2"])
def test_the_letter_is_read_only_where_it_is_the_last_token(extract, tiny, tmp_path, name):
    model = shutil.copytree(tiny(name), tmp_path / "closing")
    shutil.copy(tiny("bert") / "tokenizer.json", model)  # It ends every text with </s>.
    flags = ["--template", "{q}", "--answers", "(cat)", "(dog)", "--read-at", "letter"]
    assert "needs a decoder" in extract(ROWS, *flags, model=model)


def test_the_limit_that_was_passed_is_the_one_named(extract):
    flags = ["--template", "{q}", "--answers", "no", "yes"]
    assert "Raise --max-tokens: the shortest that was left out has 6" in extract(
        ROWS, *flags, "--max-tokens", 3
    )
    for limit in (3, 512):
        refusal = extract([{"q": "cat " * 70}], *flags, "--max-tokens", limit)
        assert "takes at most 64 tokens" in refusal
        assert "--max-tokens" not in refusal


@pytest.mark.parametrize("data", ["ag_news", "ag_news+banana"])
def test_recorded_rows_are_found_wherever_they_stand(extract, write, tmp_path, data):
    rows = [{"text": f"story {k}", "label": k % 4} for k in range(80)]
    write(rows, "ag_news.jsonl")
    flags = ["--data-dir", tmp_path, "--pairs", 8, "--answers", *NOUNS[:4]]
    stored = extract(None, *flags, data=data)
    before = stored_pairs(stored, data, DataOptions(data_dir=str(tmp_path)))
    for pair, order in zip(before, stored.answer_order, strict=True):
        assert [answer.partition(".")[0] for answer in pair.turns(0).answers] == [
            NOUNS[k] for k in order
        ]
    for folder, kept in {"moved": rows, "fewer": rows[: stored.rows.max()]}.items():
        (tmp_path / folder).mkdir()
        write([{"text": "another", "label": 0}, *kept[::-1]], f"{folder}/ag_news.jsonl")
    after = stored_pairs(stored, data, DataOptions(data_dir=str(tmp_path / "moved")))
    assert [pair.texts for pair in after] == [pair.texts for pair in before]
    assert [pair.row for pair in after] == [len(rows) - pair.row for pair in before]
    with pytest.raises(ProbebookError, match="lacks 1 of those rows"):
        stored_pairs(stored, data, DataOptions(data_dir=str(tmp_path / "fewer")))


def test_the_paper_preset_names_its_settings_and_a_users_book_gets_the_defaults():
    chapters = all_chapters()
    *_, of_the_paper = check_parameters({"preset": "paper"}, chapters)
    *_, of_a_user = check_parameters({"preset": "paper", "model": "mine"}, chapters)
    assert (of_the_paper, of_a_user) == ({"max_tokens": 512, "chat_template": False}, {})
