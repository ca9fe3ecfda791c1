"""Check a chat, which is a list of messages that each have a role and a content."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from probebook.data.rows import MAX_FIELD, Row, Unreadable, find_value, required_text
from probebook.errors import ProbebookError

# A chat template may leave out a message with any other role, and say nothing.
ROLES = ("system", "user", "assistant")

_EXAMPLE = '{"role": "user", "content": "Hello."}'


def check_chat(messages: Any) -> list[dict[str, str]]:
    """Return a chat as a list of plain messages, each with only its "role" and "content".

    The error for a malformed chat gives the cause, and the caller puts the row in front of it.
    """
    if isinstance(messages, np.ndarray):  # As pandas reads a list from Parquet.
        messages = messages.tolist()
    if not isinstance(messages, list | tuple):
        raise ProbebookError(
            f"a chat must be a list of messages such as {_EXAMPLE}, not {messages!r:.60}."
        )
    if not messages:
        raise ProbebookError("the chat has no messages.")
    chat = [_check_message(message, number) for number, message in enumerate(messages, 1)]
    if not chat[-1]["content"].strip():
        raise ProbebookError("the last message is empty, and it is the one that is read.")
    return chat


def _check_message(message: Any, number: int) -> dict[str, str]:
    """Return a message's role and content. `number` counts from 1."""
    if not isinstance(message, Mapping):
        raise ProbebookError(f"message {number} must be like {_EXAMPLE}, not {message!r:.60}.")
    for key in ("role", "content"):
        value = message.get(key)
        if value is None:
            raise ProbebookError(f"message {number} has no {key!r}. Write it like {_EXAMPLE}.")
        if isinstance(value, Unreadable):
            raise ProbebookError(f"the {key} of message {number} {value}.")
        if not isinstance(value, str):
            raise ProbebookError(f"the {key} of message {number} must be text, not {value!r:.60}.")
    role, content = message["role"], message["content"]
    if role not in ROLES:
        raise ProbebookError(
            f"message {number} has the unknown role {role[:40]!r}. "
            f"The roles are {', '.join(ROLES)}."
        )
    if len(content) > MAX_FIELD:
        raise ProbebookError(f"message {number} passes the limit of {MAX_FIELD:,} characters.")
    if re.search("[\x00\ud800-\udfff]", content):
        raise ProbebookError(f"message {number} holds a NUL or half of a surrogate pair.")
    return {"role": role, "content": content}


def required_chat(row: Row, name: str) -> list[dict[str, str]]:
    """Return the chat in a row's column, which holds a list or, as in a CSV file, JSON text."""
    found = find_value(row, name)
    if found is not None and isinstance(found[1], list | Mapping):
        return check_chat(found[1])
    text = required_text(row, name)
    try:
        messages = json.loads(text)
    except (ValueError, RecursionError):
        raise ProbebookError(
            f"the column {name!r} holds {text[:40]!r}, which is not JSON. Write each chat with "
            f"json.dumps, as in [{_EXAMPLE}], or save the rows as JSON Lines."
        ) from None
    return check_chat(messages)
