"""Run a decoder on contrast pairs, and find the probability that a model gives to each answer.

A pair's two texts share a prefix, and each ends in its own answer. In a causal model no token sees
a later one, so the prefix has the same keys and values in both texts. It runs once, and both
endings go on from its cache. The states are those that `states` gives for each text alone.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from probebook.errors import ProbebookError, notify
from probebook.extraction import states
from probebook.extraction.architecture import forward_arguments
from probebook.extraction.batching import Outputs, in_groups
from probebook.extraction.model import Reading, Shortcuts, Tokens
from probebook.extraction.states import Layers, pad, safe_shortcuts
from probebook_app.extracting.job_model import JobModel

# The shared prefix


@torch.inference_mode()
def pair_states(
    model: JobModel, texts: Sequence[Reading], layers: Layers, *, zero_shot: bool
) -> Outputs:
    """Return a decoder's state at each text's last token, as `states.pooled_states` would.

    Texts 2i and 2i + 1 are a pair. With `zero_shot`, a causal model adds the entry "zero_shot": the
    log-probability of each text's answer, which is whatever follows the pair's shared prefix.
    """
    if not is_causal(model):
        return states.pooled_states(model, texts, layers, "last")
    zero_shot = zero_shot and model.has_lm_head
    names = ["padding", "pairs_in_one_pass", "prefix_cache"]
    if not zero_shot:  # An answer needs every block.
        names = ["early_stop", *names]
    run = partial(_run_pairs, zero_shot=zero_shot)
    shortcuts = safe_shortcuts(model, texts, layers, names, run)
    outputs = run(model, texts, layers, shortcuts)
    if zero_shot and shortcuts.pairs_in_one_pass:
        # That pass has scored every answer but those that open their text.
        answers = _find_answers(model, texts)
        left = [k for k, answer in enumerate(answers) if answer.start == 0]
        if left:
            outputs["zero_shot"][left] = _score_answers(model, [answers[k] for k in left])
    elif zero_shot:
        scores = [_score_answers(model, [answer]) for answer in _find_answers(model, texts)]
        outputs["zero_shot"] = torch.cat(scores)
    return outputs


def is_causal(model: JobModel) -> bool:
    """Tell whether no token of a decoder sees a later one, by trying, whatever its config says."""
    if model.causal is None:
        texts, last_layer = states.trial_texts(model)[:2], {"decoder": [model.depths["decoder"]]}
        ((_, found),) = states.forward_pass(model, texts, last_layer, early_stop=False)["decoder"]
        first, second = found[:, :-2].float()  # The two texts differ in their last two tokens.
        model.causal = states.agree(first, second, model.dtype)
        if not model.causal:
            notify(f"The tokens of {model.name} see later ones, so it gives no zero-shot answers.")
    return model.causal


def _run_pairs(
    model: JobModel, texts: Sequence[Reading], layers: Layers, shortcuts: Shortcuts, zero_shot: bool
) -> Outputs:
    """Run the pairs' prefixes and then their endings, as far as the shortcuts allow.

    The whole batch is cut at its shortest shared prefix. That leaves no padding before the cut, so
    it needs no position ids, and is right for sliding windows and relative positions too.
    """
    if not shortcuts.pairs_in_one_pass:
        return states.run_batch(model, texts, layers, shortcuts)
    ids, mask = pad(model, texts)
    answers = _find_answers(model, texts)
    wanted = layers["decoder"]

    # The last shared token runs with the endings, because its logits predict the answer.
    cut = min(answer.start for answer in answers) - 1
    if shortcuts.prefix_cache and cut > 0:
        cache = _prefix_cache(model, ids[::2, :cut], wanted, shortcuts.early_stop)
    else:
        cut, cache = 0, {}
    endings = [Reading(one.ids[cut:], one.start - cut, one.stop - cut) for one in answers]
    ids = ids[:, cut:]
    inputs = {"input_ids": ids, "attention_mask": mask, "output_hidden_states": True, **cache}

    if not zero_shot:
        run_stack = partial(model.stack, **inputs)
        found = states.run_to_layers(model, "decoder", run_stack, wanted, shortcuts.early_stop)
        return {"decoder": states.pool_layers(model, found, endings)}
    output = model.network(**inputs)
    found = states.select_layers(model, "decoder", output, wanted)
    scores = _log_probability(output.logits, ids, endings)
    return {"decoder": states.pool_layers(model, found, endings), "zero_shot": scores}


def _prefix_cache(
    model: JobModel, prefixes: Tensor, layers: Sequence[int], early_stop: bool
) -> dict[str, DynamicCache]:
    """Run each pair's prefix, and return its keys and values, twice, as a keyword argument."""
    cache = DynamicCache(config=model.network.config)
    argument = {cache_argument(model.network): cache}
    inputs = {"input_ids": prefixes, "attention_mask": torch.ones_like(prefixes), **argument}
    run_stack = partial(model.stack, **inputs, use_cache=True, output_hidden_states=True)
    states.run_to_layers(model, "decoder", run_stack, layers, early_stop)
    plain_layers = (DynamicLayer, DynamicSlidingWindowLayer)
    is_plain = all(type(layer) in plain_layers for layer in cache.layers)
    if not is_plain or cache.get_seq_length() != prefixes.shape[1]:
        raise TypeError("The model keeps more than keys and values, such as a recurrent state.")
    cache.reorder_cache(torch.arange(len(prefixes), device=model.device).repeat_interleave(2))
    return argument


def cache_argument(network: Any) -> str:
    """Name the argument that takes cached keys and values. It depends on transformers' version."""
    return "cache" if "cache" in forward_arguments(network) else "past_key_values"


def shared_prefix_length(first: Tokens, second: Tokens) -> int:
    """Count the tokens of the prefix that two texts share."""
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))


# The model's own answers


def _find_answers(model: JobModel, texts: Sequence[Reading]) -> list[Reading]:
    """Mark each text's answer: its own tokens after those that it shares with its pair's other."""
    # The tokenizer may add an end token to a text, but adds none to a chat.
    end_tokens = 0 if model.chat_template else len(model.added_tokens[1])
    answers = []
    for first, second in zip(texts[::2], texts[1::2], strict=True):
        shared = shared_prefix_length(first.ids, second.ids)
        answers += [Reading(ids, shared, len(ids) - end_tokens) for ids in (first.ids, second.ids)]
    return answers


def _log_probability(logits: Tensor, ids: Tensor, answers: Sequence[Reading]) -> Tensor:
    """Return the log-probability of each text's answer, from the logits of a forward pass.

        log p(answer | prompt) = Σₜ log p(xₜ | x₁ … xₜ₋₁) = Σₜ log softmax(logitsₜ₋₁)[xₜ]

    The sum is over the answer's tokens t. Nothing predicts a text's first, so that never counts.
    """
    is_answer = torch.zeros(ids.shape, dtype=torch.bool)
    for row, answer in enumerate(answers):
        is_answer[row, answer.start : max(answer.stop, 0)] = True
    counted = is_answer[:, 1:]
    predictions = logits[:, : counted.shape[1]][counted].float()
    targets = ids[:, 1:][counted].to(logits.device)
    per_token = torch.zeros(counted.shape)
    per_token[counted] = -nn.functional.cross_entropy(predictions, targets, reduction="none").cpu()
    return per_token.sum(1)


def _score_answers(model: JobModel, answers: Sequence[Reading]) -> Tensor:
    """Return each answer's log-probability under a decoder, from a pass over its whole text."""
    answers = [_after_start_token(model, answer) for answer in answers]
    ids, mask = pad(model, answers)
    # A start token can make a text one too long, but its last token predicts nothing.
    fits = slice(model.max_tokens)
    logits = model.network(input_ids=ids[:, fits], attention_mask=mask[:, fits]).logits
    return _log_probability(logits, ids, answers)


def _after_start_token(model: JobModel, answer: Reading) -> Reading:
    """Put a start token before an answer that opens its text, to predict its first token from."""
    if answer.start > 0:
        return answer
    if model.text_start_token is None:
        raise ProbebookError(
            f"The texts of a pair differ in their first token, and {model.name} has no start token "
            "to predict that from. Give them the same opening, or use --no-zero-shot."
        )
    return Reading([model.text_start_token, *answer.ids], 1, answer.stop + 1)


@torch.inference_mode()
def encoder_decoder_answers(model: JobModel, questions: Sequence[Sequence[Tokens]]) -> Outputs:
    """Return "zero_shot", `(questions, 2)`: log p(answer | prompt) under an encoder-decoder.

    Each question is a prompt, which the encoder reads once, and two answers for the decoder.
    """

    def run(batch: Sequence[Sequence[Tokens]]) -> Outputs:
        prompts = [Reading.whole(prompt) for prompt, *_ in batch]
        ids, mask = pad(model, prompts)
        encoded = model.stack(input_ids=ids, attention_mask=mask)
        encoded["last_hidden_state"] = encoded.last_hidden_state.repeat_interleave(2, dim=0)
        answers = []
        for start, (_, *both) in zip(states.decoder_starts(model, prompts), batch, strict=True):
            answers += [Reading.whole([*start.ids, *answer]) for answer in both]
        answer_ids, _ = pad(model, answers)
        width = max(answer_ids.shape[1] - 1, 1)  # The last token predicts nothing that counts.
        logits = model.network(
            encoder_outputs=encoded,
            attention_mask=mask.repeat_interleave(2, dim=0),
            decoder_input_ids=answer_ids[:, :width],
            use_cache=False,
        ).logits
        return {"zero_shot": _log_probability(logits, answer_ids, answers).view(-1, 2)}

    all_prompts = [Reading.whole(prompt) for prompt, *_ in questions]
    if safe_shortcuts(model, all_prompts, {"decoder": [model.depths["decoder"]]}).padding:
        return run(questions)
    return in_groups(run, questions, key=lambda question: len(question[0]))
