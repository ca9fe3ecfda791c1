"""A model's states and answers on one batch of token ids, by the shortcuts that are safe for it."""

from collections.abc import Sequence
from functools import partial

import torch

from probebook.extraction import passes
from probebook.extraction.batching import Outputs, in_groups
from probebook.extraction.model import Model
from probebook.extraction.passes import Layers, Tokens
from probebook.extraction.shortcuts import is_causal, safe_for


@torch.inference_mode()
def last_states(model: Model, texts: Sequence[Tokens], layers: Layers) -> Outputs:
    """Per part, the states `(texts, layers, d)` at the last token, or a decoder's start token."""
    return passes.states(model, texts, layers, safe_for(model, texts, layers))


@torch.inference_mode()
def pair_states(
    model: Model, pairs: Sequence[Sequence[Tokens]], layers: Layers, *, zero_shot: bool
) -> Outputs:
    """Per part, the states `(pairs, 2, layers, d)`; if asked, a causal model adds `zero_shot`."""
    texts = [text for pair in pairs for text in pair]
    zero_shot = zero_shot and model.has_lm_head and is_causal(model)
    safe = safe_for(model, texts, layers, paired=True, zero_shot=zero_shot)
    if "one pass" in safe:
        flat = passes.causal_pairs(model, texts, layers, safe, zero_shot=zero_shot)
    else:
        flat = passes.states(model, texts, layers, safe)
        if zero_shot:
            flat["zero_shot"] = passes.causal_answers(model, texts)
    return {name: values.unflatten(0, (len(pairs), 2)) for name, values in flat.items()}


@torch.inference_mode()
def answer_log_probabilities(model: Model, questions: Sequence[Sequence[Tokens]]) -> Outputs:
    """An encoder-decoder's `zero_shot`, `(n, 2)`, for n of (prompt, answer, answer)."""
    prompts = [prompt for prompt, *_ in questions]
    pads = "padding" in safe_for(model, prompts, {"decoder": [model.depths["decoder"]]})
    forward = partial(passes.decoder_answers, model)
    return in_groups(forward, questions, lambda one: pads or len(one[0]))
