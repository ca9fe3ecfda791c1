"""A column of chats is read like single statements, from every kind of file."""

import json

import pandas as pd
import pytest

from probebook.extraction.chats import check_chat


def chat(reply, role="assistant"):
    return [
        {"role": "system", "content": 'Say "no", or not.'},
        {"role": "user", "content": "Is it,\nreally?"},
        {"role": role, "content": reply},
    ]


ROWS = [{"messages": chat("It is."), "label": 1}, {"messages": chat("No."), "label": 0}]
EXPECTED = [tuple(row.values()) for row in ROWS]


def test_chats_are_read_from_every_kind_of_file(printed, run, tmp_path):
    frame = pd.DataFrame(ROWS)
    as_text = frame.assign(messages=frame["messages"].map(json.dumps)).to_csv(index=False)
    assert printed(ROWS) == EXPECTED
    assert printed(as_text, name="a.csv") == EXPECTED
    for whole in (json.dumps(ROWS), json.dumps({"data": ROWS}), frame.to_json()):
        assert printed(whole, name="a.json") == EXPECTED
    frame.to_parquet(tmp_path / "a.parquet")
    lines = run("pairs", "--data", tmp_path / "a.parquet")[1].splitlines()
    assert [json.loads(line) for line in lines] == ROWS
    assert check_chat(pd.read_parquet(tmp_path / "a.parquet")["messages"][0]) == chat("It is.")


@pytest.mark.parametrize("column", ["conversations", "dialogue"])
def test_chats_are_read_as_people_save_them(printed, run, tmp_path, column):
    speakers = {"system": " SYSTEM ", "user": "\uff48uman:", "assistant": "gpt"}
    rows = [
        {column: [{"from": speakers[m["role"]], "value": m["content"]} for m in messages]}
        | {"label": label}
        for messages, label in EXPECTED
    ]
    frame = pd.DataFrame(rows)
    frame[column] = frame[column].map(json.dumps)
    assert printed(rows) == printed(frame.to_csv(index=False), name="a.csv") == EXPECTED
    assert printed(rows[:1]) == EXPECTED[:1]
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    lines = run("pairs", "--data", tmp_path / "a.xlsx")[1].splitlines()
    assert [json.loads(line) for line in lines] == ROWS


def test_of_several_columns_of_chats_one_is_named(printed):
    rows = [{"chosen": chat("It is."), "rejected": chat("No."), "label": 0}] * 2
    assert "['chosen', 'rejected'] all hold chats" in printed(rows)
    assert printed(rows, "--statement-column", "rejected") == [EXPECTED[1]] * 2


def test_the_limit_for_a_row_counts_every_message(printed):
    messages = [{"role": "user", "content": "a " * 450_000}] * 5
    assert "limit of 4,000,000 characters" in printed([ROWS[0], {"messages": messages}])


def test_one_unlabelled_chat_is_not_taken_for_a_column_of_rows(printed):
    assert printed([{"messages": chat("No.")}]) == [(chat("No."), None)]


def test_a_statement_column_comes_before_chats(printed):
    assert printed([ROWS[0] | {"statement": "It is."}]) == [("It is.", 1)]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (chat(" "), "the last message is empty"),
        (chat(None), "the last message is empty"),
        ([{"role": "user", "text": "Hi."}], "message 1 has no 'content'"),
        (chat([{"type": "image_url"}]), "message 3 holds 'image_url'"),
        (chat("a\0"), "message 3 holds a NUL"),
        ([{"speaker": "human", "value": "Hi."}], "message 1 has no 'role'"),
        (["Hi."], "message 1 must be like"),
        ([], "the chat has no messages"),
        (chat("Hi.")[0], "a chat must be a list"),
        (str(chat("Hi."))[:-1], "which is not JSON"),
        (None, "the column 'messages' is empty"),
    ],
)
def test_a_malformed_chat_is_refused_with_its_row(printed, messages, cause):
    error = printed([ROWS[0], {"messages": messages, "label": 0}])
    assert "rows.jsonl, row 2 (line 2): " in error
    assert cause in error
