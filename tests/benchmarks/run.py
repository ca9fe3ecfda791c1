"""`make bench`: the library beside its plain baselines, on the recorded activations."""

import argparse
import functools
import os
import sys
import tempfile
from pathlib import Path

import baselines
import numpy as np
import torch
from measure import command, megabytes, seconds

import probebook as pb
from probebook import recorded
from probebook.book.needs import Needs
from probebook.hardware import describe_device
from probebook.probes.descent import product
from probebook.probes.protocol import Protocol, train_methods
from probebook.vision.embedded import load_images

RNG = np.random.default_rng(0)


def report(what, ours, other, unit="s"):
    print(
        f"{what}: {ours:.4g} {unit} and {other:.4g} {unit}, a ratio of {other / ours:.3g}",
        flush=True,
    )


@functools.cache
def pairs(times=1, width=None):
    """The training pairs of one cell; or more of them, or wider ones, with noise for full rank."""
    cell = Needs([recorded.T5], ["boolq"]).cell()
    X = np.tile(cell.X_train[:, 0], (times, 1, 6))[..., : width or cell.X.shape[-1]]
    noise = 0.1 * X.std(0) * RNG.normal(size=X.shape) if times > 1 or width else 0
    return X + noise, np.tile(cell.y_train, times)


def eight_methods(**size):
    X, y = pairs(**size)
    return lambda: train_methods(X[:, None], y, Protocol(), wide=False)


def bare_products():
    """The protocol's two products an epoch, with the same kernel and nothing between them."""
    n, _, d = pairs()[0].shape
    for rows, count in [(2 * n, 30), (2 * n, 10), *[(n, 33), (n, 33), (n, 10)] * 2]:
        matrix, theta = torch.randn(rows, d), torch.randn(count, d)
        forward, backward = product(matrix, count), product(matrix.T, count)
        for _ in range(1000):
            backward(forward(theta))


def probes(_):
    X, y = pairs()
    kinds = [functools.partial(baselines.one_probe, kind, X, y) for kind in baselines.PROBES]
    ours, bare, *each = seconds(eight_methods(), bare_products, *kinds)
    report(
        "eight methods, and 354 probes one at a time",
        ours,
        np.dot(each, list(baselines.PROBES.values())),
    )
    report("their bare products, and the eight methods", bare, ours)
    for lam in (0.5, 0.95):
        (exact,) = seconds(functools.partial(pb.MD(lam).fit, X, y), repeats=10)
        report(f"one exact MD fit at {lam}, and one probe by gradient", exact, each[2])


def scaling(_):
    usual, longer, wider = seconds(
        eight_methods(), eight_methods(times=10), eight_methods(width=4096), repeats=1
    )
    report("eight methods on 600 pairs, and on 6,000", usual, longer)
    report("eight methods in 768 dimensions, and in 4,096", usual, wider)


def gpp_call(observations=128, queries=1024):
    view = load_images("").networks["M1"]
    seen, asked = (RNG.integers(len(view.X), size=count) for count in (observations, queries))
    A, y, Q = view.X[seen], view.concepts["warm floor"][seen].astype(int), view.X[asked]
    return (lambda: pb.GPP().fit(A, y).measures(Q)), (lambda: baselines.gpp_by_sampling(A, y, Q))


def gpp(_):
    ours, plain = gpp_call()
    np.testing.assert_allclose(ours()[:3], plain(), atol=0.02)  # The draws' own error.
    usual, seen, asked = seconds(ours, gpp_call(1280)[0], gpp_call(queries=10240)[0], repeats=30)
    report("GPP, and 100,000 draws a query", usual, *seconds(plain, repeats=1))
    report("GPP on 128 observations, and on 1,280", usual, seen)
    report("GPP on 1,024 queries, and on 10,240", usual, asked)


def extraction(arguments):
    """Times the middle shard of the BoolQ sample, and counts the padding of all of it."""
    import transformers

    from probebook.extraction import batching, shards
    from probebook.extraction.model import Model
    from probebook.extraction.pairs import extract_states
    from probebook.extraction.record import recorded_sample

    sample = recorded_sample(recorded.find(recorded.T5, "boolq"), arguments.data_dir).pairs
    multiply, rows = product(torch.randn(3072, 768), 2048), torch.randn(2048, 768)
    rate = 2 * 2048 * 768 * 3072 / seconds(lambda: multiply(rows), repeats=20)[0]
    for name in recorded.GRID_MODELS:
        model, plain = Model(name), transformers.AutoModel.from_pretrained(name).eval()
        tokens = [list(map(len, model.tokenize(pair.texts[0]))) for pair in sample]
        lengths, padded = [2 * max(both) for both in tokens], []
        order = batching.longest_first(lengths)
        groups = [order[k : k + shards.SHARD_SIZE] for k in range(0, len(order), shards.SHARD_SIZE)]

        def count(batch, padded=padded):
            padded.append(max(batch) * len(batch))
            return {"lengths": torch.tensor(batch)}

        for group in groups:
            model.batcher.run(count, *[[lengths[k] for k in group]] * 2)
        chosen = [sample[k] for k in groups[len(groups) // 2]]
        texts = [text for pair in chosen for text in pair.texts[0]]
        layers = {part: model.layers(part, -1) for part in model.parts}
        ours = functools.partial(extract_states, model, chosen, layers, cache=False)
        slow = functools.partial(baselines.one_text_at_a_time, plain, model.tokenizer, texts)
        operations = []
        for module in model.network.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_hook(
                    lambda m, _, out, o=operations: o.append(2 * out.numel() * m.in_features)
                )
        states = ours()[model.parts[-1]].reshape(len(texts), -1)
        np.testing.assert_allclose(states[:2], slow.func(*slow.args[:2], texts[:2]), atol=1e-3)
        total, (fast, plainly) = sum(operations), seconds(ours, slow, repeats=1)
        report(f"{name}, and one text at a time", fast, plainly)
        padding = 1 - np.sum(tokens) / sum(padded)
        print(f"  padding {padding:.1%}; {total / fast / rate:.0%} of {rate / 1e9:.0f} GFLOP/s")


def commands(_):
    os.environ.pop("PROBEBOOK_CACHE", None)
    with tempfile.TemporaryDirectory() as folder:
        runs = {
            "--help": ["--help"],
            "cold build": ["build", "--out", f"{folder}/full"],
            "build with nothing changed": ["build", "--out", f"{folder}/full"],
            "render": ["render", "--out", f"{folder}/render"],
            "quick preset": ["build", "--preset", "quick", "--out", f"{folder}/quick"],
        }
        for name, words in runs.items():
            print(
                "{}: {:.2f} s, {:.2f} GB".format(
                    name, *command(sys.executable, "-m", "probebook", *words)
                ),
                flush=True,
            )


def memory(_):
    ours, plain = gpp_call()
    ours()
    usual = megabytes(ours)
    report("GPP, and 100,000 draws a query", usual, megabytes(plain), "MB")
    report("GPP on 128 observations, and on 1,280", usual, megabytes(gpp_call(1280)[0]), "MB")
    report(
        "GPP on 1,024 queries, and on 10,240", usual, megabytes(gpp_call(queries=10240)[0]), "MB"
    )
    A = RNG.standard_normal((100_000, 768), np.float32)
    beyond = megabytes(lambda: pb.GPP().fit(A, A[:, 0] > 0))
    print(f"GPP on 100,000 × 768, beyond the input: {beyond:.0f} MB")
    short = [
        functools.partial(train_methods, X[:, None], y, Protocol(epochs=5))
        for X, y in (pairs(), pairs(times=10))
    ]
    report("eight methods on 600 pairs, and on 6,000", *map(megabytes, short), "MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (probes, scaling, gpp, extraction, commands, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of {', '.join(parts)}")
    parser.add_argument("--data-dir", type=Path)
    parsed = parser.parse_args()
    if unknown := set(parsed.only) - set(parts):
        parser.error(f"there is no benchmark {unknown.pop()}")
    print(f"{describe_device(torch.device('cpu'))}, {torch.get_num_threads()} threads")
    for name in (name for name in parts if name in (parsed.only or parts)):
        parts[name](parsed)
