"""A model's tokenizer, made to give the same tokens on every day."""

import functools
from datetime import datetime
from typing import Any

import transformers

from probebook.errors import ProbebookError, first_line
from probebook.extraction.checkpoint import Checkpoint

# What a chat template is told the date is. Llama 3's templates fall back on this one.
CHAT_DATE = datetime(2024, 7, 26)
# With no files to read, transformers makes a tokenizer of special tokens and a word mark or two.
_FEWEST_WORDS = 4


def load_tokenizer(model: Checkpoint) -> Any:
    missing = ProbebookError(
        f"{model.name} has no tokenizer files, or they hold no vocabulary. "
        "Save its tokenizer beside the weights, with save_pretrained."
    )
    try:
        tokenizer = model.load(transformers.AutoTokenizer, "tokenizer_config.json")
    except ProbebookError:
        if model.base.is_whole_folder and model.base.read("tokenizer_config.json") is None:
            raise missing from None
        raise
    special = {*tokenizer.all_special_ids, *getattr(tokenizer, "added_tokens_decoder", ())}
    if len(tokenizer) - len(special) < _FEWEST_WORDS:
        raise missing
    render = tokenizer.apply_chat_template

    def apply_chat_template(*chats: Any, **options: Any) -> Any:
        try:
            return render(*chats, chat_template=_dated(tokenizer.get_chat_template()), **options)
        except Exception as error:  # A template can raise anything.
            raise ProbebookError(
                f"The chat template of {name} fails on a question and its answer: "
                f"{first_line(error)}"
            ) from None

    name, tokenizer.apply_chat_template = model.name, apply_chat_template
    return tokenizer


@functools.cache
def _dated(template: str) -> str:
    """A macro hides transformers' `strftime_now`, since a template can be handed no function."""
    if "strftime_now" not in template:
        return template
    codes = {f"%{c}": CHAT_DATE.strftime(f"%{c}") for c in "aAbBcCdDeFfGHIjmMpRSTuUVwWxXyYzZ"}
    codes |= {f"%-{c}": str(int(codes[f"%{c}"])) for c in "dHIjmMS"}
    steps = [("%%", "\0"), *codes.items(), ("\0", "%")]
    filters = "".join(f" | replace({old!r}, {new!r})" for old, new in steps)
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n" + template
