"""Check a chat, which is a list of messages, and find what they say.

Messages go whole to the model's chat template, which decides what roles and keys it takes.
"""

import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from probebook.errors import EmptyText, ProbebookError

Message = dict[str, Any]

MAX_MESSAGE_CHARACTERS = 1_000_000
MAX_CHAT_CHARACTERS = 4_000_000
EXAMPLE_MESSAGE = '{"role": "user", "content": "Hello."}'

# ShareGPT's names, and others in common use, for the keys and roles that templates know.
_KEYS = {"role": "role", "from": "role", "content": "content", "value": "content"}
_ROLES = {"human": "user", "observation": "tool"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bot", "ai", "model"), "assistant")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")


def check_chat(messages: Any, *, legacy: bool = False) -> list[Message]:
    """Return a chat in plain lists and dicts. With `legacy`, keep only roles and contents.

    The error for a malformed chat gives the cause, and the caller puts the row in front of it.
    """
    try:
        text = json.dumps(messages, ensure_ascii=False, default=_as_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise ProbebookError(f"the chat cannot be written as JSON ({error}).") from None
    if len(text) > MAX_CHAT_CHARACTERS:
        raise ProbebookError(f"the chat passes the limit of {MAX_CHAT_CHARACTERS:,} characters.")
    messages = json.loads(text)
    if not isinstance(messages, list):
        raise ProbebookError(
            f"a chat must be a list of messages such as {EXAMPLE_MESSAGE}, not {messages!r:.60}."
        )
    if not messages:
        raise EmptyText("the chat has no messages.")
    chat = [_check_message(message, number) for number, message in enumerate(messages, 1)]
    if legacy:
        chat = [{"role": message["role"], "content": text_of(message)} for message in chat]
    _, reply = split_reply(chat[-1], legacy=legacy)
    if not reply.strip():
        raise EmptyText(
            "the last message is empty, or has only reasoning or tool calls, and its text is what "
            "is read."
        )
    return chat


def _as_plain(value: Any) -> Any:
    """Convert what JSON cannot hold, such as the array that pandas makes of a list in Parquet."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _check_message(given: Any, number: int) -> Message:
    """Return a message under the usual names of its keys and its role. `number` counts from 1."""
    if not isinstance(given, dict):
        raise ProbebookError(f"message {number} must be like {EXAMPLE_MESSAGE}, not {given!r:.60}.")
    message = {}
    for key, value in _without_nulls(given).items():
        usual = _KEYS.get(key.strip().lower(), key)
        message[key if given.get(usual) is not None else usual] = value
    role, content = message.get("role"), message.setdefault("content", None)
    if not isinstance(role, str) or not role.strip():
        raise ProbebookError(f"message {number} has no 'role'. Write it like {EXAMPLE_MESSAGE}.")
    if content is None and not what_is_said(message) and "content" not in given:
        raise ProbebookError(f"message {number} has no 'content'. Write it like {EXAMPLE_MESSAGE}.")
    for part in content if isinstance(content, list) else ():
        if isinstance(part, dict) and re.search("image|audio|video|file", str(part.get("type"))):
            raise ProbebookError(f"message {number} holds {part['type']!r}. Only text is read.")
    if len(text_of(message)) > MAX_MESSAGE_CHARACTERS:
        raise ProbebookError(
            f"message {number} passes the limit of {MAX_MESSAGE_CHARACTERS:,} characters."
        )
    if re.search("[\x00\ud800-\udfff]", text_of(message) + _as_json(message)):
        raise ProbebookError(f"message {number} holds a NUL or half of a surrogate pair.")
    role = unicodedata.normalize("NFKC", role).strip().rstrip(".:").lower()
    return message | {"role": _ROLES.get(role, role)}


def _without_nulls(value: Any) -> Any:
    """Drop the null keys that Parquet gives each message for the keys of the others."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if item is not None}
    return {key: item if key == "arguments" else _without_nulls(item) for key, item in kept.items()}


# What a message says


def is_text_part(part: Any) -> bool:
    """Tell whether an item of a content that is a list is like {"type": "text", "text": "Hi."}."""
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def text_of(message: Mapping[str, Any]) -> str:
    """Return a message's content as one text, with a line for each part."""
    content = message["content"]
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and any(map(is_text_part, content)):
        return "\n".join(part["text"] if is_text_part(part) else _as_json(part) for part in content)
    return _as_json(content) if content != [] else ""


def what_is_said(message: Mapping[str, Any]) -> str:
    """Return a message's content, reasoning and tool calls, without the likes of ids and dates."""
    calls = message.get("tool_calls") or []
    others = [message[key] for key in (*_REASONING_KEYS, "function_call") if message.get(key)]
    for call in calls if isinstance(calls, list) else [calls]:
        others.append(call.get("function", call) if isinstance(call, dict) else call)
    return f"{text_of(message)} {_as_json(others)}" if others else text_of(message)


def split_reply(message: Mapping[str, Any], *, legacy: bool = False) -> tuple[str, str]:
    """Split a message's text into its <think> block, if it has one, and the reply after that."""
    content = message["content"]
    if isinstance(content, list):
        content = [part for part in content if is_text_part(part)]
    text = text_of({"content": content})
    if legacy or message["role"] != "assistant" or "</think>" not in text:
        return "", text
    reply = text.rpartition("</think>")[2].lstrip()
    return text[: len(text) - len(reply)], reply


def with_mark(value: Any, mark: str, key: str = "") -> Any:
    """Put a mark after each text of a message: its content, its reasoning, each tool's name."""
    if isinstance(value, list):
        return [with_mark(item, mark, key) for item in value]
    if isinstance(value, dict):
        speaker = {"name": value["name"]} if "role" in value and "name" in value else {}
        return {name: with_mark(item, mark, name) for name, item in value.items()} | speaker
    is_said = key in ("content", "text", "name", *_REASONING_KEYS)
    return value + mark if is_said and isinstance(value, str) and value.strip() else value


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
