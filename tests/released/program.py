"""A user's program, written against commit 9596a98. It must keep working unedited.

`python program.py FOLDER`, run with that commit, wrote the files in `files/`.
"""

import contextlib
import inspect
import io
import json
import pickle
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.pipeline import make_pipeline

import probebook as pb


def arrays():
    rng = np.random.RandomState(0)
    y = np.arange(60) % 2
    truth = np.stack([1 - 2 * y, 2 * y - 1], 1)[:, None, :, None] * rng.normal(size=6)
    return truth + rng.normal(size=(60, 2, 2, 6)) + 5 * rng.normal(size=(2, 2, 6)), y


def fitted():
    X, y = arrays()
    short = {"restarts": 2, "epochs": 20, "learning_rate": 0.02, "random_state": 0, "device": "cpu"}
    probes = {
        "ccs": pb.CCS(**short),
        "md": pb.MD(lam="auto"),
        "md-gradient": pb.MD(0.3, solver="gradient", **short),
        "ma": pb.MA(0.2, **short),
        "smr": pb.SMR(0.2, mean="square-mean-root", **short),
        "pca": pb.DisplacementPCA(),
        "random": pb.RandomProbe(random_state=1),
        "supervised": pb.SupervisedProbe(**short),
        "clustered": make_pipeline(pb.ClusterNormalisation(min_cluster_size=4), pb.MD()),
    }
    rows = X[:, 0, 1]
    return {name: probe.fit(X, y) for name, probe in probes.items()} | {
        "gpp": pb.GPP(0.2, 3.0).fit(rows[:30], y[:30]),
        "gpp-few": pb.GPP(learn_prior="symmetric").fit(rows[:4], y[:4]),
    }


def answers(name, estimator):
    X, y = arrays()
    if name.startswith("gpp"):
        before = np.ravel(estimator.measures(X[-3:, 0, 1]))
        more = estimator.partial_fit(X[30:40, 0, 1], y[30:40]).predict_proba(X[-3:, 0, 1])
        return [*before.tolist(), *more.ravel().tolist()]
    outputs = estimator.predict_proba(X[:3]).ravel() if name in ("ccs", "supervised") else []
    return [*estimator.decision_function(X[:5]).tolist(), estimator.score(X, y), *outputs]


def command(*words):
    with (
        mock.patch.object(sys, "argv", ["probebook", *map(str, words)]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        try:
            runpy.run_module("probebook", run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, words
    return printed.getvalue()


def commands(folder):
    """What `compare`, `fit` and `export` give for an .npz."""
    X, y = arrays()
    np.savez(folder / "pairs.npz", X=X, y=y)
    found = {}
    for row in json.loads(command("compare", folder / "pairs.npz", "--json", "--epochs", 20)):
        found[f"compare {row['method']}"] = [row["lambda"] or 0, row["accuracy"], row["cosine"]]
    for method in ("md", "ccs", "pca", "supervised"):
        probe, exported = folder / f"fit-{method}.safetensors", folder / f"fit-{method}.npz"
        command("fit", folder / "pairs.npz", "--method", method, "--seed", 1, "--out", probe)
        command("export", probe, "--out", exported)
        found[f"export {method}"] = np.load(exported)["direction"].tolist()
    (folder / "pairs.npz").unlink()
    return found


def signatures():
    """Every public function, class and method, with its arguments."""
    found = {}
    for name in pb.__all__:
        thing = getattr(pb, name)
        members = inspect.getmembers(thing, inspect.isfunction) if inspect.isclass(thing) else []
        for label, function in [(name, thing), *((f"{name}.{n}", f) for n, f in members)]:
            ours = function.__module__.startswith("probebook") and name != "ProbebookError"
            if ours and "._" not in label and "_request" not in label:
                found[label] = [
                    [argument.name, argument.kind.name, repr(argument.default)]
                    for argument in inspect.signature(function).parameters.values()
                ]
    return found


if __name__ == "__main__":
    out = Path(sys.argv[1])
    estimators = fitted()
    (out / "estimators.pickle").write_bytes(pickle.dumps(estimators))
    for name, estimator in estimators.items():
        if hasattr(estimator, "direction_"):
            pb.save_probe(estimator, out / f"{name}.safetensors", {"layer": 3})
    expected = {
        "answers": {name: answers(name, estimator) for name, estimator in estimators.items()},
        "commands": commands(out),
        "signatures": signatures(),
    }
    (out / "expected.json").write_text(json.dumps(expected) + "\n")
