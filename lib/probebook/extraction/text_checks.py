"""Notice when a model runs on texts without an error, but does not read them as they are meant."""

from collections.abc import Iterable, Sequence

from probebook.errors import ProbebookError, notify
from probebook.extraction.chats import what_is_said
from probebook.extraction.model import Chat, Model

# For each input, where it is (such as "row 3"), its text or chat, and its token ids.
Inputs = Iterable[tuple[str, str | Chat, Sequence[int]]]


def check_tokens(model: Model, inputs: Inputs) -> None:
    """Warn of unknown tokens, and refuse different texts that they make into one."""
    tokenizer = model.tokenizer
    unknown_id = tokenizer.unk_token_id
    # A tokenizer of bytes knows every text. It may still give this name to its start or end token.
    if unknown_id in (None, tokenizer.bos_token_id, tokenizer.eos_token_id):
        return
    count = 0
    with_unknown = []
    first_with_ids: dict[tuple[int, ...], tuple[str, str]] = {}
    for where, content, ids in inputs:
        count += 1
        if unknown_id not in ids:
            continue
        with_unknown.append(where)
        text = content if isinstance(content, str) else "\n".join(map(what_is_said, content))
        other_where, other_text = first_with_ids.setdefault(tuple(ids), (where, text))
        # Many tokenizers ignore case and spacing by design.
        if text.lower().split() != other_text.lower().split():
            raise ProbebookError(
                f"Different texts are the same tokens to {model.name}, which does not know the "
                f"words or characters that they differ in: {other_text[:60]!r} ({other_where}) and "
                f"{text[:60]!r} ({where}). Leave them out, or use a model that knows them."
            )
    if with_unknown:
        notify(
            f"{len(with_unknown)} of {count} texts have words or characters that are unknown to "
            f"{model.name}, the first in {with_unknown[0]}. It reads each as {tokenizer.unk_token}."
        )


def check_chats_differ(model: Model, inputs: Inputs) -> None:
    """Refuse two chats that would get one state, since the template drops what they differ in."""
    first_with_ids: dict[int, tuple[str, list[str]]] = {}
    for where, chat, ids in inputs:
        if isinstance(chat, str):
            continue
        words = " ".join(map(what_is_said, chat)).lower().split()
        other_where, other_words = first_with_ids.setdefault(hash(tuple(ids)), (where, words))
        if words != other_words:
            raise ProbebookError(
                f"Different chats are the same tokens to {model.name} ({other_where} and {where}): "
                "what they differ in, such as reasoning or tool calls, never reaches the model. "
                "Write that into a message's content, or use a model whose template keeps it."
            )
