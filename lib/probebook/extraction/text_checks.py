"""Notice when a model runs on texts without an error, but does not read them as they are meant."""

from collections.abc import Iterable, Sequence

from probebook.errors import ProbebookError, notify
from probebook.extraction.model import Chat, Model


def check_tokens(model: Model, inputs: Iterable[tuple[str, str | Chat, Sequence[int]]]) -> None:
    """Warn of unknown tokens and doubled special tokens. Refuse different texts that become one.

    Args:
        model: The model that is to read the inputs.
        inputs: For each, where it is (such as "row 3"), its text or chat, and its token ids.
    """
    tokenizer = model.tokenizer
    unknown_id = tokenizer.unk_token_id
    # A tokenizer of bytes knows every text. It may still give this name to its start or end token.
    if unknown_id in (tokenizer.bos_token_id, tokenizer.eos_token_id):
        unknown_id = None
    opening, closing = model.added_tokens

    count = 0
    with_unknown = []
    first_with_ids: dict[tuple[int, ...], tuple[str, str]] = {}
    doubled: dict[str, list[str]] = {"start": [], "end": []}
    for where, content, ids in inputs:
        count += 1
        if opening and list(ids[: len(opening) + 1]) == [*opening, opening[0]]:
            doubled["start"].append(where)
        if closing and list(ids[-len(closing) - 1 :]) == [closing[-1], *closing]:
            doubled["end"].append(where)
        if unknown_id is None or unknown_id not in ids:
            continue
        with_unknown.append(where)
        text = _plain_text(content)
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
    for side, places in doubled.items():
        if places:
            notify(
                f"{len(places)} of {count} texts already have the {side} token that the tokenizer "
                f"of {model.name} adds, the first in {places[0]}. The second one changes their "
                "states. Take it out, or give a chat as its list of messages."
            )


def _plain_text(content: str | Chat) -> str:
    """Return a text as it is, and a chat with a line for each message."""
    if isinstance(content, str):
        return content
    return "\n".join(message["content"] for message in content)
