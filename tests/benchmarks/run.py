"""`make bench`: the library beside its plain baselines, on the recorded activations."""

import argparse
import functools
import tempfile
from pathlib import Path

import baselines
import commands
import lda
import numpy as np
import torch
from measure import megabytes, report, seconds

import probebook as pb
from probebook import recorded
from probebook.evaluation import intervals
from probebook.evaluation.comparison import train_papers_methods
from probebook.probes import losses
from probebook.probes.protocol import Protocol, listed_methods
from probebook.probes.training import Trainer
from probebook.settings import CACHE, environment
from probebook_app.extracting.machine import describe_device
from probebook_app.vision.embedded import load_images

RNG = np.random.default_rng(0)


@functools.cache
def pairs(times=1, width=None):
    """The training pairs of one cell; or more of them, or wider ones, with noise for full rank."""
    cell = pb.load_cells(recorded.T5, "boolq")[-1]
    X = np.tile(cell.X_train[:, 0], (times, 1, 6))[..., : width or cell.X.shape[-1]]
    noise = 0.1 * X.std(0) * RNG.normal(size=X.shape) if times > 1 or width else 0
    return X + noise, np.tile(cell.y_train, times)


def eight_methods(epochs=1000, **size):
    """A call that trains the paper's methods on these pairs, from an empty cache."""
    X, y = pairs(**size)
    rows = np.arange(len(y) + 1)  # A cell needs a test row.
    cell = pb.Cell("m", "", "d", X[rows % len(y), None], y[rows % len(y)], rows < len(y))
    names = [method.name for method in listed_methods()]

    def train():
        with tempfile.TemporaryDirectory() as folder, environment(**{CACHE: folder}):
            train_papers_methods([cell], [names], Protocol(epochs))

    return train


def probes(_):
    X, y = pairs()
    kinds = [functools.partial(baselines.one_probe, kind, X, y) for kind in baselines.PROBES]
    ours, *each = seconds(eight_methods(), *kinds)
    plain = np.dot(each, list(baselines.PROBES.values()))
    report("eight methods, and 354 probes one at a time", ours, plain)
    whole = min(commands.probebook("compare", commands.CELL)[0] for _ in range(3))
    report("`probebook compare`, and the same (floor: 22)", whole, plain)
    for lam in (0.5, 0.95):
        (exact,) = seconds(functools.partial(pb.MD(lam).fit, X, y), repeats=10)
        report(f"one exact MD fit at {lam}, and one probe by gradient", exact, each[2])
    lams = [losses.text_lambda(lam) for lam in np.linspace(0, 0.999, 50)]
    (path,) = seconds(lambda: pb.MD()._train_at(Trainer(X[:, None]), lams))
    report("a path of 50 λ, and a probe by gradient at each", path, 50 * each[2])


def scaling(_):
    usual, longer, wider = seconds(
        eight_methods(), eight_methods(times=10), eight_methods(width=4096), repeats=1
    )
    report("eight methods on 600 pairs, and on 6,000", usual, longer)
    report("eight methods in 768 dimensions, and in 4,096", usual, wider)


def bootstrap_calls(rows):
    """The bootstrap of an accuracy on single statements, and the same with all resamples held."""
    y = RNG.integers(2, size=rows)
    cell = pb.Cell("m", "", "d", np.zeros((rows, 1, 1, 1)), y, np.arange(rows) < 0.6 * rows)
    hits = cell.y_test[None].astype(float)
    return (
        lambda: intervals.resample(hits, cell.data),
        lambda: hits[0][np.array(list(intervals.resamples(hits.size, cell.data)))].mean(1),
    )


def bootstrap(_):
    (usual, _), (longer, plain) = bootstrap_calls(10_000), bootstrap_calls(100_000)
    np.testing.assert_allclose(longer()[:, 0], plain())
    report("the bootstrap on 10,000 statements, and on 100,000", *seconds(usual, longer))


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
    import extraction  # Imports transformers.

    extraction.main(arguments.data_dir)


def discriminant(_):
    lda.main()


def large(_):
    """`compare` at a researcher's size: a recorded cell, repeated with noise."""
    X, y = pairs(times=17, width=4096)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "large.npz"), X=X[:10_000].astype(np.float32), y=y[:10_000])
        del X
        pairs.cache_clear()
        commands.show("compare on 10,000 × 4,096", commands.probebook("compare", file))
        commands.show("fit on the same", commands.probebook("fit", file, "--out", "p"))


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
    both = map(megabytes, bootstrap_calls(100_000))
    report("the bootstrap on 100,000 statements, and with all resamples held", *both, "MB")
    short = [eight_methods(epochs=5), eight_methods(epochs=5, times=10)]
    report("eight methods on 600 pairs, and on 6,000", *map(megabytes, short), "MB")


if __name__ == "__main__":
    pieces = (probes, scaling, discriminant, bootstrap, gpp, extraction)
    whole = (commands.fit, commands.own_book, commands.book, large)
    parts = {part.__name__: part for part in (*pieces, *whole, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of {', '.join(parts)}")
    parser.add_argument("--data-dir", type=Path)
    parsed = parser.parse_args()
    if unknown := set(parsed.only) - set(parts):
        parser.error(f"there is no benchmark {unknown.pop()}")
    print(f"{describe_device(torch.device('cpu'))}, {torch.get_num_threads()} threads")
    for name in (name for name in parts if name in (parsed.only or parts)):
        parts[name](parsed)
