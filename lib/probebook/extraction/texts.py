"""`pb.extract`: the hidden states of plain texts."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from probebook.errors import ProbebookError
from probebook.extraction.batching import Batcher, progress_bar
from probebook.extraction.forward import last_states
from probebook.extraction.model import Model


def extract(
    model: str | Path,
    texts: Iterable[str],
    *,
    layer: int | Literal["all"] = -1,
    part: Literal["encoder", "decoder"] | None = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str = "float32",
) -> NDArray[np.float32]:
    """The hidden state at each text's last token, the tokenizer's special tokens included.

    Args:
        model: A hub name or a local folder.
        texts: None is cut: one that is too long for the model is an error.
        layer: An index into `hidden_states`, where 0 is the embeddings, or "all".
        part: For an encoder-decoder. By default the text goes to the encoder and the state is the
            decoder's, at its start token.
        revision: A branch, tag or commit on the hub.
        device: By default CUDA, else MPS, else the CPU.
        dtype: What the model computes in: "float32", "bfloat16" or "float16".

    Returns:
        A float32 array `(texts, d)`, or `(texts, layers, d)` for `layer="all"`.
    """
    strings = [] if isinstance(texts, str) else list(texts)
    if not strings or not all(isinstance(text, str) for text in strings):
        raise ProbebookError("texts must be a list of one or more strings.")
    loaded = Model(model, revision=revision, device=device, dtype=dtype)
    stack = part or loaded.parts[-1]
    layers = {stack: loaded.layers(stack, layer)}
    tokens = loaded.tokenize(strings)
    lengths = [len(text) for text in tokens]
    for index, length in enumerate(lengths):
        if not 0 < length <= loaded.max_tokens:
            raise ProbebookError(
                f"texts[{index}] has {length} tokens; {loaded.name} takes 1 to {loaded.max_tokens}."
            )
    with progress_bar(sum(lengths), loaded.name) as bar:
        states = Batcher.for_device(loaded.device).run(
            lambda batch: last_states(loaded, batch, layers), tokens, lengths, bar
        )[stack]
    return (states if layer == "all" else states[:, 0]).numpy()
