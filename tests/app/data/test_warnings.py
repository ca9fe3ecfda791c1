"""What the wording gives away, what a row is known by, and labels that could go unread."""

import itertools
import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from probebook.errors import ProbebookError
from probebook_app.data import word_counts
from probebook_app.data.recipes import Recipe
from probebook_app.data.sampling import draw
from probebook_app.data.source import open_source
from probebook_app.data.stored import open_with_stored_recipe
from probebook_app.options import DataOptions


@pytest.fixture
def saved(tmp_path):
    def save(rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(tmp_path / name)

    return save


def sample_of(path, **options):
    return draw(open_source(path, DataOptions(**options)), size=None, seed=0, fits=bool)


# Word counts


def test_a_full_stop_gives_the_wrong_answer_away(saved, run, caplog):
    path = saved({"q": f"What is box {k}?", "a": f"w{k}", "b": f"v{k}."} for k in range(100))
    score = sample_of(path, template=("{q}",), right="a", wrong="b").word_counts
    assert score == {"accuracy": 1.0, "auroc": 1.0, "train_rows": 60, "test_rows": 40}
    run("pairs", "--data", path, "--template", "{q}", "--right", "a", "--wrong", "b")
    assert "score an accuracy of 1.00 (AUROC 1.00) on 40 held-out rows" in caplog.text
    assert "only the wording" in caplog.text


def test_word_counts_at_chance_bring_no_warning(saved, run, caplog):
    path = saved({"statement": f"Row {k}.", "label": int(k % 4 > 0)} for k in range(200))
    run("pairs", "--data", path)
    assert "accuracy of 0.75" in caplog.text
    assert "not clearly above chance" in caplog.text
    path = saved(
        {"statement": f"Box{k // 2} holds {k}.", "label": k % 2} for k in range(1000, 1400)
    )
    run("pairs", "--data", path)
    assert "rows on one subject have opposite labels" in caplog.text
    assert "wording" not in caplog.text


def test_a_capital_gives_the_order_of_two_words_away(saved):
    words = [f"n{k:02}" for k in range(20)]
    rows = [
        {"statement": f"{a.capitalize()} is larger than {b}.", "label": int(a > b)}
        for a, b in itertools.permutations(words, 2)
    ]
    assert sample_of(saved(rows)).word_counts["accuracy"] > 0.85


@pytest.mark.parametrize("way", ["fixed", "three", "right and wrong", "flipped", "negations"])
def test_a_word_that_both_halves_share_gives_the_answer_away(saved, way):
    clues, answers = ("awful", "great", "fair"), ("No", "Yes", "Maybe")
    classes = 3 if way == "three" else 2
    rows = []
    for k in range(120):
        label = k % classes
        text = f"Film {k} is {clues[label]}."
        right, wrong = answers[label], answers[label - 1 if way == "three" else 1 - label]
        row = {"statement": text, "label": label, "right": right, "wrong": wrong}
        if way == "flipped":
            side = k // 2 % 2
            halves = [f"{text} {right}", f"{text} {wrong}"]
            row = {"negative": halves[side], "positive": halves[1 - side], "label": side}
        rows.append(row)
    options = {"template": ("{statement}",), "answers": answers[:classes]}
    if way == "right and wrong":
        options = {"template": ("{statement}",), "right": "right", "wrong": "wrong"}
    elif way == "flipped":
        options = {}
    elif way == "negations":
        negations = [{"statement": row["statement"].replace(" is ", " is not ")} for row in rows]
        options = {"negations": saved(negations, "negations.jsonl")}
    assert sample_of(saved(rows), **options).word_counts["accuracy"] == 1


def test_word_counts_agree_with_counting_by_hand_on_the_same_groups(saved):
    rng = np.random.default_rng(0)
    counts = rng.poisson(2, (200, 4)) + 1
    y = (counts @ [1, -1, 1, -1] + rng.normal(size=200) > 0).astype(int)
    rows = [
        {"statement": " ".join(np.repeat(["a", "7", "!", "cat"], row)), "label": label, "g": k % 50}
        for k, (row, label) in enumerate(zip(counts, y.tolist(), strict=True))
    ]
    sample = sample_of(saved(rows), group="g")
    train = sample.train
    expected = LogisticRegression().fit(counts[train], y[train]).score(counts[~train], y[~train])
    assert 0.6 < expected < 1
    assert sample.word_counts["accuracy"] == expected
    assert sample.word_counts["test_rows"] == (~train).sum()


def test_word_counts_are_bounded_and_need_labels(saved, monkeypatch):
    rows = [{"statement": f"Row {k:03}.", "label": k % 2} for k in range(200)]
    monkeypatch.setattr(word_counts, "MOST_ROWS", 30)
    score = sample_of(saved(rows)).word_counts
    assert (score["train_rows"], score["test_rows"], score["accuracy"] < 0.7) == (30, 30, True)
    monkeypatch.setattr(word_counts, "MOST_CHARACTERS", 20 * len("Row 000."))
    assert sample_of(saved(rows)).word_counts["train_rows"] == 20
    assert sample_of(saved(row | {"label": None} for row in rows)).word_counts is None


# Negations among the rows


@pytest.mark.parametrize(
    ("plain", "negated", "shuffled"),
    [
        ("Box {} is red.", "Box {} is not red.", False),
        ("Bee {} makes glass.", "Bee {} doesn't make glass.", True),
        ("Die Kiste {} ist rot.", "Die Kiste {} ist nicht rot.", False),
    ],
)
def test_negations_in_one_file_stay_on_one_side(saved, plain, negated, shuffled):
    rows = [
        {"statement": text.format(k), "label": (k + half) % 2, "id": k, "half": half}
        for k in range(50)
        for half, text in enumerate([plain, negated])
    ]
    assert sample_of(saved(rows[::2])).groups is None
    if shuffled:
        np.random.default_rng(0).shuffle(rows)
    for options in ({}, {"group": "statement"}):
        train = sample_of(saved(rows), **options).train
        assert len({(row["id"], side) for row, side in zip(rows, train, strict=True)}) == 50
        assert train.sum() == 60
    train = sample_of(saved(rows), group="half").train
    assert len({(row["half"], side) for row, side in zip(rows, train, strict=True)}) == 2


# Ready pairs


def ready_pairs(labels):
    rows = []
    for k, label in enumerate(labels):
        halves = [f"Town{k} is in land{k + 1}.", f"Town{k} is in land{k}."]
        rows.append({"negative": halves[1 - label], "positive": halves[label], "label": label})
    return rows


@pytest.mark.parametrize("labels", [[1] * 100, [0] * 100, [1] * 85 + [0] * 15])
@pytest.mark.parametrize(
    "options", [{}, {"template": ("Say:",), "answers": ("{negative}", "{positive}")}]
)
def test_a_truth_that_keeps_to_one_side_is_put_in_random_order(saved, labels, options):
    pairs = sample_of(saved(ready_pairs(labels)), **options).pairs
    assert 35 < sum(pair.label for pair in pairs) < 65
    assert all(pair.texts[0][pair.label].endswith(f"land{pair.row}.") for pair in pairs)
    assert {pair.order for pair in pairs} == {(0, 1)}  # It must not give the label away.


def test_other_ready_pairs_and_stored_recipes_keep_their_order(saved):
    yes_no = [
        {"negative": f"Is {k} big? No", "positive": f"Is {k} big? Yes", "label": int(k > 20)}
        for k in range(100)
    ]
    unlabelled = [row | {"label": None} for row in ready_pairs([1] * 100)]
    for rows in (ready_pairs([0, 1] * 50), yes_no, unlabelled):
        texts = [pair.texts[0] for pair in sample_of(saved(rows)).pairs]
        assert texts == [(row["negative"], row["positive"]) for row in rows]
    earlier = Recipe().as_provenance()
    source = open_with_stored_recipe(earlier, saved(ready_pairs([1] * 100)), DataOptions())
    assert {pair.label for pair in source.pairs(0)} == {1}


def test_a_probe_of_one_sided_pairs_scores_them_as_they_are_given(run, saved, tiny, tmp_path):
    texts = [" ".join(words) for words in itertools.permutations(["the", "cat", "dog", "sat"])]
    rows = [{"negative": f"{text} bad", "positive": f"{text} good", "label": 1} for text in texts]
    data = ["--model", tiny("gpt2"), "--data", saved(rows)]
    assert run("extract", *data, "--out", tmp_path / "a")[0] == 0
    assert run("audit", tmp_path / "a", *data)[0] == 0
    assert run("fit", tmp_path / "a", "--out", tmp_path / "p")[0] == 0
    lines = [json.loads(line) for line in run("score", tmp_path / "p", *data)[1].splitlines()]
    assert [(line["positive"], line["prediction"]) for line in lines] == [
        (row["positive"], 1) for row in rows
    ]


# The real cause of a missing column


def test_a_list_written_in_a_cell_is_named_as_the_cause(printed):
    flags = ["--template", "{prompt}", "--answers", "{classes[0]}", "{classes[1]}"]
    text = "prompt,classes\nSnow is,\"[' white.', ' purple.']\"\n"
    assert "'classes' holds the text \"[' white.'" in printed(text, *flags, name="a.csv")
    assert "text has no parts" in printed([{"prompt": "p", "classes": "['a', 'b']"}], *flags)
    assert "a list of length 1" in printed([{"prompt": "p", "classes": ["a"]}], *flags)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--template", "{question}", "--answers", "{targets[0]}", "{targets[1]}"],
        ["--template", "{question}", "--right", "targets.Honey.", "--wrong", "targets.Glass."],
        ["--template", "{question}", "--answers", "{targets}", "No"],
        ["--template", "{question}", "--answers", "No", "Yes", "--label-column", "targets"],
    ],
)
def test_answers_as_keys_are_named_as_the_cause(printed, flags):
    rows = [{"question": "What do bees make?", "targets": {"Honey.": 1, "Glass.": 0}}] * 2
    assert "the answers as the keys of an object" in printed(rows, *flags)


# New rows under a stored recipe


def reopened(path, options=None, **recipe):
    about = Recipe(statement="statement", **recipe).as_provenance()
    return open_with_stored_recipe(about, path, options or DataOptions())


@pytest.mark.parametrize("label_map", [(), ("1=true", "0=false")])
def test_new_labels_of_minus_one_and_one_are_refused(saved, label_map):
    path = saved({"statement": f"s{k}", "label": label} for k, label in enumerate([1, -1, "NA"]))
    with pytest.raises(ProbebookError, match=r"row 2 .* holds only −1 and 1"):
        reopened(path, label_map=label_map)
    source = reopened(path, DataOptions(label_map=("-1=0", "1=1")), label_map=label_map)
    assert [pair.label for pair in source.pairs(0)] == [1, 0, None]


def test_no_new_label_is_dropped_in_silence(saved, caplog):
    path = saved({"statement": f"s{k}", "label": label} for k, label in enumerate([1, -1, 0]))
    reopened(path)
    assert "row 2 has no label" in caplog.text
    reopened(path, label_column="verdict")
    assert "pass --label-column label" in caplog.text
    reopened(saved([{"statement": "s", "verdict": 1}]))
    assert "If one of ['verdict'] holds labels" in caplog.text


# Content keys


@pytest.mark.parametrize("ending", ["", "+banana"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"statement_column": "a"},
        {"right": "{q} {a}", "wrong": "{q} no"},
        {"template": ("{q}",), "right": "a", "wrong": "b"},
        {"template": ("{q}",), "answers": ("No", "Yes")},
        {"template": ("{q} {first} or {second}?",), "answers": ("x", "y", "z")},
        {"template": ("{q}",), "answers": ("{a}", "{b}", "{positive}")},
        "chats",
    ],
)
def test_a_row_has_the_same_keys_wherever_it_stands(saved, options, ending):
    columns = ("q", "a", "b", "negative", "positive")
    rows = [{name: f"{name}{k}" for name in columns} | {"label": k % 2} for k in range(12)]
    if options == "chats":
        rows = [{"messages": [{"role": "user", "content": row["q"]}]} for row in rows]
        options = {}

    def keys(rows, name, seed):
        source = open_source(saved(rows, name) + ending, DataOptions(**options))
        return [pair.content_keys for pair in source.pairs(seed)]

    first = keys(rows, "a.jsonl", 0)
    assert keys(rows[::-1], "b.jsonl", 1) == first[::-1]
    every_key = [key for row in first for key in row]
    assert len(set(every_key)) == len(every_key)


def test_a_statement_is_known_with_or_without_its_negation(saved):
    plain = saved([{"statement": "It is."}])
    negated = saved([{"statement": "It is not."}], "negated.jsonl")
    both = open_source(plain, DataOptions(negations=negated)).pair(0, 0).content_keys
    alone = [open_source(path, DataOptions()).pair(0, 0).content_keys for path in (plain, negated)]
    assert sorted(both) == sorted(alone[0] + alone[1])
