"""Extraction beside its peers, on the same BoolQ pairs and in the same run.

Every side's states are checked against plain transformers on one text at a time. On one thread the
clock is the process's own, which other work on the machine hardly moves.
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
from probebook.data.source import open_source
from probebook.extraction.jobs import extract_states
from probebook.extraction.model import Model
from probebook.extraction.recording import recorded_sample
from probebook.hardware import describe_device
from probebook.options import DataOptions
from probebook.probes.descent import product

SMALL = "HuggingFaceTB/SmolLM2-135M"
# For steering-vectors: the blocks of each model's first stack, and the norm that follows them.
BLOCKS = {
    recorded.GPT_NEO: ("h.{num}", "ln_f"),
    SMALL: ("layers.{num}", "norm"),
    recorded.T5: ("block.{num}", "final_layer_norm"),
    recorded.DEBERTA: ("encoder.layer.{num}", None),
}
# The tokens in a peer's batch, as in ours.
BUDGET = 2048
NO_PEER = (
    "steering-vectors is not installed, so it is left out. It asks for an older transformers than "
    "it needs: pip install --no-deps steering-vectors"
)


def race(sides, turns):
    """Each side's best time, and its result. They take turns, so a busy spell hits them all."""
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    times, results = dict.fromkeys(sides, np.inf), {}
    for _ in range(turns):
        for name, side in sides.items():
            start = clock()
            results[name] = side()
            times[name] = min(times[name], clock() - start)
    return times, results


def product_rate():
    """The operations a second of one large matrix product, with the fastest kernel at hand."""
    matrix, rows = torch.randn(3072, 768), torch.randn(BUDGET, 768)
    multiply = product(matrix, BUDGET)
    times, _ = race({"product": partial(multiply, rows)}, 20)
    return 2 * BUDGET * matrix.numel() / times["product"]


@torch.inference_mode()
def sorted_batches(network, tokenizer, texts, size):
    """Plain transformers, with no head and no cache. Per stack, the states `(texts, d)`."""
    order = np.argsort([-len(ids) for ids in tokenizer(texts).input_ids], kind="stable")
    config, found = network.config, []
    for start in range(0, len(texts), size):
        some = [texts[k] for k in order[start : start + size]]
        inputs = tokenizer(some, padding=True, padding_side="right", return_tensors="pt")
        last = torch.arange(len(some)), inputs.attention_mask.sum(1) - 1
        if config.is_encoder_decoder:
            starts = torch.full((len(some), 1), config.decoder_start_token_id)
            output = network(**inputs, decoder_input_ids=starts, use_cache=False)
            found.append([output.encoder_last_hidden_state[last], output.last_hidden_state[:, 0]])
        else:
            found.append([network(**inputs, use_cache=False).last_hidden_state[last]])
    return [torch.cat(stack)[order.argsort()].numpy() for stack in zip(*found, strict=True)]


@torch.inference_mode()
def steering_vectors(network, tokenizer, texts, size, blocks, norm):
    """It gets the pairs sorted. It cannot run a decoder after an encoder, and is spared that."""
    from steering_vectors import extract_activations

    stack = network.encoder if network.config.is_encoder_decoder else network
    order = np.argsort([-len(ids) for ids in tokenizer(texts[::2]).input_ids], kind="stable")
    pairs = [(texts[2 * k], texts[2 * k + 1]) for k in order]
    settings = {"layers": [-1], "layer_config": {"decoder_block": blocks}, "batch_size": size}
    halves = extract_activations(stack, tokenizer, pairs, **settings)
    states = torch.stack([torch.cat(*half.values()) for half in halves], 1)[order.argsort()]
    return [(getattr(stack, norm)(states) if norm else states).flatten(0, 1).numpy()]


def ours(model, pairs):
    layers = {part: model.layers(part, -1) for part in model.parts}
    states = extract_states(model, pairs, layers, cache=False)
    return [np.array(states[part]).reshape(2 * len(pairs), -1) for part in model.parts]


def error(found, expected):
    """The largest distance of a state from the expected one, as a share of that one's length."""
    length = partial(np.linalg.norm, axis=-1)
    return max((length(a - b) / length(b)).max() for a, b in zip(found, expected, strict=False))


def beside_peers(name, pairs, turns, rate):
    model, rounded = Model(name, device="cpu"), Model(name, device="cpu", dtype="bfloat16")
    network = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    network.config.use_cache = False
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = [text for pair in pairs for text in pair.texts[0]]
    lengths = [len(ids) for ids in tokenizer(texts).input_ids]
    given, size = (network, tokenizer, texts), BUDGET // max(lengths)
    sides = {
        "ours": partial(ours, model, pairs),
        "sorted batches": partial(sorted_batches, *given, size),
    }
    if importlib.util.find_spec("steering_vectors"):
        sides["steering-vectors"] = partial(steering_vectors, *given, size, *BLOCKS[name])
    if has_bfloat16():
        sides["ours in bfloat16"] = partial(ours, rounded, pairs)
        ours(rounded, pairs[:1])
    ours(model, pairs[:1])  # Loads the weights, and tries the shortcuts.
    sorted_batches(network, tokenizer, texts[:1], 1)

    work = []
    for layer in model.network.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(
                lambda layer, rows, _: work.append(2 * rows[0].numel() * layer.out_features)
            )
    times, results = race(sides, turns)
    slow, plain = race({"one text at a time": partial(sorted_batches, *given, 1)}, 1)
    (expected,), best = plain.values(), times["ours"]
    print(f"{name}, {model.kind}: {len(pairs)} pairs, {np.mean(lengths):.0f} tokens a text")
    for side, seconds in (times | slow).items():
        wrong = error((results | plain)[side], expected)
        assert wrong < 1e-3 or "bfloat16" in side, f"{side} is off by {wrong:.1e}"
        print(f"  {side:20}{seconds:6.2f} s, {seconds / best:.2f} times ours; error {wrong:.1e}")
    share = sum(work) / turns / best / rate
    print(f"  the linear layers' work that we do is {share:.0%} of that rate", flush=True)


def at_half_depth(name, texts):
    """The whole call, with its loading. A decoder needs all of its encoder, so that is read."""
    model = Model(name)
    part, depth = model.parts[0], model.depths[model.parts[0]]
    extract = partial(pb.extract, name, texts, part=part, device="cpu")
    times, _ = race({k: partial(extract, layer=k) for k in (depth // 2, depth)}, 1)
    half, whole = times.values()
    print(
        f"{name}, pb.extract on {len(texts)} texts: {half:.2f} s at layer {depth // 2} and "
        f"{whole:.2f} s at {depth}, a ratio of {whole / half:.2f}",
        flush=True,
    )


def has_bfloat16():
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and "bf16" in cpuinfo.read_text()


def middle(pairs, count, tokenize):
    by_length = sorted(pairs, key=lambda pair: len(tokenize(pair.texts[0])[0]))
    return by_length[(len(pairs) - count) // 2 :][:count]


def main(data_dir, count=16, turns=2):
    """`data_dir` is a local copy of the benchmarks; without one, BoolQ comes from the hub."""
    transformers.logging.set_verbosity_error()
    if not importlib.util.find_spec("steering_vectors"):
        print(NO_PEER)
    if not has_bfloat16():
        print("This processor is not known to have bfloat16, so that is left out.")
    sample = recorded_sample(recorded.find(recorded.T5, "boolq"), data_dir).pairs
    rate = product_rate()
    print(f"One large matrix product runs at {rate / 1e9:.0f} GFLOP/s")
    for name in recorded.GRID_MODELS:
        tokenize = Model(name).tokenize
        beside_peers(name, middle(sample, count, tokenize), turns, rate)
        at_half_depth(name, [pair.texts[0][0] for pair in middle(sample, 4 * count, tokenize)])
    folder = str(data_dir) if data_dir else None
    bare = DataOptions(folder, template=("{question}?\nAnswer:",), answers=("No", "Yes"))
    questions = open_source("boolq", bare)
    beside_peers(SMALL, [questions.pair(pair.row, 0) for pair in sample[: 4 * count]], turns, rate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--pairs", type=int, default=16, help="of middle length")
    parser.add_argument("--turns", type=int, default=2, help="of which the best counts")
    parsed = parser.parse_args()
    print(f"{describe_device(torch.device('cpu'))}, {torch.get_num_threads()} threads")
    main(parsed.data_dir, parsed.pairs, parsed.turns)
