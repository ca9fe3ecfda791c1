"""Time extraction against plain transformers, on the same BoolQ pairs and in the same run.

Each ratio is printed beside its floor, and each contender's states are checked against a plain
pass on one text at a time. On one thread the clock is the process's own, which other work on the
machine hardly moves.
"""

import argparse
import importlib.util
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

import probebook as pb
from probebook import recorded
from probebook_app.data.source import open_source
from probebook_app.extracting.job_model import JobModel
from probebook_app.extracting.jobs import extract_states
from probebook_app.extracting.machine import describe_device
from probebook_app.loading import find_recording
from probebook_app.options import DataOptions
from probebook_app.recording.texts import recorded_sample

SMOL_LM = "HuggingFaceTB/SmolLM2-135M"

# The floors, as how many times faster we must be. We may take 5% longer than sorted batches.
FLOOR_ANY_MODEL = 1 / 1.05
FLOOR_CAUSAL_PAIRS = 1.4
FLOOR_HALF_DEPTH = 1.6
# The mean over a text's tokens may take 10% longer than reading its last token.
FLOOR_MEAN_POOLING = 1 / 1.1

# The tokens in another contender's batch, as in ours.
TOKEN_BUDGET = 1024
# How many texts also run one at a time, to check the contenders' states.
CHECKED_TEXTS = 4
# For steering-vectors: the blocks of each model's first stack, and the norm that follows them.
BLOCKS = {
    recorded.GPT_NEO: ("h.{num}", "ln_f"),
    SMOL_LM: ("layers.{num}", "norm"),
    recorded.T5: ("block.{num}", "final_layer_norm"),
    recorded.DEBERTA: ("encoder.layer.{num}", None),
}
NO_STEERING_VECTORS = (
    "steering-vectors is not installed, so it is left out. It asks for an older transformers than "
    "it needs: pip install --no-deps steering-vectors"
)


def best_times(contenders, turns):
    """Return each contender's best time and result. They take turns, so a busy spell hits all."""
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    times, results = dict.fromkeys(contenders, np.inf), {}
    for _ in range(turns):
        for name, run in contenders.items():
            start = clock()
            results[name] = run()
            times[name] = min(times[name], clock() - start)
    return times, results


def beside_floor(ratio, floor):
    outcome = "holds" if ratio >= floor else "BROKEN"
    return f"{ratio:.2f} times as fast; the floor of {floor:.2f} {outcome}"


def ours(model, pairs):
    """Return each part's states `(texts, d)`, from probebook."""
    layers = {part: model.layers(part, -1) for part in model.parts}
    states = extract_states(model, pairs, layers, cache=False)
    return [np.array(states[part]).reshape(2 * len(pairs), -1) for part in model.parts]


@torch.inference_mode()
def sorted_batches(network, tokenizer, texts, size):
    """Return each part's states `(texts, d)`, from plain transformers with no head or cache."""
    order = np.argsort([-len(ids) for ids in tokenizer(texts).input_ids], kind="stable")
    config, found = network.config, []
    for start in range(0, len(texts), size):
        batch = [texts[k] for k in order[start : start + size]]
        inputs = tokenizer(batch, padding=True, padding_side="right", return_tensors="pt")
        last = torch.arange(len(batch)), inputs.attention_mask.sum(1) - 1
        if config.is_encoder_decoder:
            starts = torch.full((len(batch), 1), config.decoder_start_token_id)
            output = network(**inputs, decoder_input_ids=starts, use_cache=False)
            found.append([output.encoder_last_hidden_state[last], output.last_hidden_state[:, 0]])
        else:
            found.append([network(**inputs, use_cache=False).last_hidden_state[last]])
    return [torch.cat(part)[order.argsort()].numpy() for part in zip(*found, strict=True)]


@torch.inference_mode()
def steering_vectors(network, tokenizer, texts, size, blocks, norm):
    """Return the first part's states, from sorted pairs. It runs no decoder after an encoder."""
    from steering_vectors import extract_activations

    stack = network.encoder if network.config.is_encoder_decoder else network
    order = np.argsort([-len(ids) for ids in tokenizer(texts[::2]).input_ids], kind="stable")
    pairs = [(texts[2 * k], texts[2 * k + 1]) for k in order]
    settings = {"layers": [-1], "layer_config": {"decoder_block": blocks}, "batch_size": size}
    halves = extract_activations(stack, tokenizer, pairs, **settings)
    states = torch.stack([torch.cat(*half.values()) for half in halves], 1)[order.argsort()]
    if norm:
        states = getattr(stack, norm)(states)
    return [states.flatten(0, 1).numpy()]


def largest_error(found, expected):
    """Return the largest distance of a state from the expected one, as a share of its length."""
    length = partial(np.linalg.norm, axis=-1)
    parts = zip(found, expected, strict=False)
    return max((length(ours[: len(plain)] - plain) / length(plain)).max() for ours, plain in parts)


def time_pairs(name, pairs, turns):
    """Print how long each contender takes for the last layer of these pairs."""
    model = JobModel(name, device="cpu")
    network = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    network.config.use_cache = False
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = [text for pair in pairs for text in pair.texts[0]]
    lengths = [len(ids) for ids in tokenizer(texts).input_ids]
    arguments = (network, tokenizer, texts, TOKEN_BUDGET // max(lengths))
    contenders = {
        "ours": partial(ours, model, pairs),
        "sorted batches": partial(sorted_batches, *arguments),
    }
    if importlib.util.find_spec("steering_vectors"):
        contenders["steering-vectors"] = partial(steering_vectors, *arguments, *BLOCKS[name])
    if has_bfloat16():
        rounded = JobModel(name, device="cpu", dtype="bfloat16")
        contenders["ours in bfloat16"] = partial(ours, rounded, pairs)
        ours(rounded, pairs[:1])
    ours(model, pairs[:1])  # Loads the weights, and tries the shortcuts.
    expected = sorted_batches(network, tokenizer, texts[:CHECKED_TEXTS], size=1)

    times, results = best_times(contenders, turns)
    print(f"{name}, {model.kind}: {len(pairs)} pairs, {np.mean(lengths):.0f} tokens a text")
    for contender, seconds in times.items():
        error = largest_error(results[contender], expected)
        assert error < 1e-3 or "bfloat16" in contender, f"{contender} is off by {error:.1e}"
        ratio = seconds / times["ours"]
        print(f"  {contender:20}{seconds:6.2f} s, {ratio:.2f} times ours; error {error:.1e}")
    floor = FLOOR_CAUSAL_PAIRS if model.kind == "decoder" else FLOOR_ANY_MODEL
    speedup = times["sorted batches"] / times["ours"]
    print(f"  Against sorted batches, ours is {beside_floor(speedup, floor)}", flush=True)


def time_half_depth(name, texts):
    """Print how long `pb.extract` takes, loading included, at the middle layer and at the last.

    Of an encoder-decoder it reads the encoder, since the decoder needs all of that.
    """
    model = JobModel(name)
    part = model.parts[0]
    depth = model.depths[part]
    extract = partial(pb.extract, name, texts, part=part, device="cpu")
    times, _ = best_times({k: partial(extract, layer=k) for k in (depth // 2, depth)}, turns=1)
    half, whole = times.values()
    print(
        f"  pb.extract on {len(texts)} texts: {half:.2f} s at layer {depth // 2} and {whole:.2f} s "
        f"at {depth}, so {beside_floor(whole / half, FLOOR_HALF_DEPTH)}",
        flush=True,
    )


def time_mean_pooling(name, texts, turns):
    """Print how long the mean takes against the last token, in every layer of a loaded model."""
    network = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    part = JobModel(name).parts[0]
    extract = partial(pb.extract, network, tokenizer=tokenizer, part=part, layer="all")
    extract(texts[:1])  # Brings the weights into memory.
    contenders = {pool: partial(extract, texts, pool=pool) for pool in ("last", "mean")}
    times, _ = best_times(contenders, turns)
    print(
        f"  In all layers of {len(texts)} texts: {times['last']:.2f} s for the last token and "
        f"{times['mean']:.2f} s for the mean, which is "
        f"{beside_floor(times['last'] / times['mean'], FLOOR_MEAN_POOLING)}",
        flush=True,
    )


def has_bfloat16():
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and "bf16" in cpuinfo.read_text()


def of_middle_length(pairs, count, tokenize):
    by_length = sorted(pairs, key=lambda pair: len(tokenize(pair.texts[0])[0]))
    start = (len(pairs) - count) // 2
    return by_length[start : start + count]


def main(data_dir, count=16, turns=2):
    """`data_dir` is a local copy of the benchmarks; without one, BoolQ comes from the hub."""
    transformers.logging.set_verbosity_error()
    if not importlib.util.find_spec("steering_vectors"):
        print(NO_STEERING_VECTORS)
    if not has_bfloat16():
        print("This processor is not known to have bfloat16, so that is left out.")
    sample = recorded_sample(find_recording(recorded.T5, "boolq"), data_dir).pairs
    for name in recorded.GRID_MODELS:
        tokenize = JobModel(name).tokenize
        time_pairs(name, of_middle_length(sample, count, tokenize), turns)
        pairs = of_middle_length(sample, 4 * count, tokenize)
        texts = [pair.texts[0][0] for pair in pairs]
        time_half_depth(name, texts)
        time_mean_pooling(name, texts[:count], turns)
    # Questions without their passages are short, so they gain the least from a shared prefix.
    folder = str(data_dir) if data_dir else None
    bare = DataOptions(folder, template=("{question}?\nAnswer:",), answers=("No", "Yes"))
    questions = open_source("boolq", bare)
    time_pairs(SMOL_LM, [questions.pair(pair.row, 0) for pair in sample[: 4 * count]], turns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--pairs", type=int, default=16, help="of middle length")
    parser.add_argument("--turns", type=int, default=2, help="of which the best counts")
    parsed = parser.parse_args()
    print(f"{describe_device(torch.device('cpu'))}, {torch.get_num_threads()} threads")
    main(parsed.data_dir, parsed.pairs, parsed.turns)
