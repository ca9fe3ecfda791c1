"""Check a chat, which is a list of messages that each have a role and a content."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from probebook.errors import ProbebookError

# A chat template may leave out a message with any other role, and say nothing.
ROLES = ("system", "user", "assistant")
MAX_CHARACTERS = 1_000_000
EXAMPLE_MESSAGE = '{"role": "user", "content": "Hello."}'


def check_chat(messages: Any) -> list[dict[str, str]]:
    """Return a chat as a list of plain messages, each with only its "role" and "content".

    The error for a malformed chat gives the cause, and the caller puts the row in front of it.
    """
    if isinstance(messages, np.ndarray):  # As pandas reads a list from Parquet.
        messages = messages.tolist()
    if not isinstance(messages, list | tuple):
        raise ProbebookError(
            f"a chat must be a list of messages such as {EXAMPLE_MESSAGE}, not {messages!r:.60}."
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
        raise ProbebookError(
            f"message {number} must be like {EXAMPLE_MESSAGE}, not {message!r:.60}."
        )
    for key in ("role", "content"):
        value = message.get(key)
        if value is None:
            raise ProbebookError(
                f"message {number} has no {key!r}. Write it like {EXAMPLE_MESSAGE}."
            )
        if not isinstance(value, str):
            raise ProbebookError(f"the {key} of message {number} must be text, not {value!r:.60}.")
    role, content = message["role"], message["content"]
    if role not in ROLES:
        raise ProbebookError(
            f"message {number} has the unknown role {role[:40]!r}. "
            f"The roles are {', '.join(ROLES)}."
        )
    if len(content) > MAX_CHARACTERS:
        raise ProbebookError(f"message {number} passes the limit of {MAX_CHARACTERS:,} characters.")
    if re.search("[\x00\ud800-\udfff]", content):
        raise ProbebookError(f"message {number} holds a NUL or half of a surrogate pair.")
    return {"role": role, "content": content}
