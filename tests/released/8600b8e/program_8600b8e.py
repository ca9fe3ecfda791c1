"""A user's program, written against commit 8600b8e. It must keep working unedited.

`python program_8600b8e.py`, run with that commit, wrote the activations, probes, exports, pickles
and `answers.json` in `stored/`. `stored/model` is a tiny Llama with random weights.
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
import pandas as pd
from sklearn.pipeline import make_pipeline

import probebook as pb

STORED = Path(__file__).with_name("stored")
MODEL = STORED / "model"
BASELINES = ["mass-mean", "lda", "logistic", "gpp"]
PAIR_METHODS = ["md", "ccs", "ma", "smr", "pca", "vinc", "supervised", *BASELINES]
# Each kind of input to `fit`, with each method that takes it.
FITS = [
    *(f"pairs.{method}" for method in PAIR_METHODS),
    *(f"centred.{method}" for method in PAIR_METHODS),
    *(f"statements.{method}" for method in BASELINES),
]
# The flags that read each kind of row from a table in `stored/`.
ROWS = {
    "pairs": ["--template", "{statement} is it", "--answers", "no", "yes", "--group", "group"],
    "statements": [],
}
METHODS_OF_PROBES = [
    "fit",
    "orient",
    "project",
    "decision_function",
    "predict",
    "score",
    "raw_weights",
    "logits",
    "outputs",
    "predict_proba",
    "partial_fit",
    "measures",
    "latent_covariance",
    "sample",
    "transform",
]
ATTRIBUTES = ["direction_", "norm_", "bias_", "lam_", "eps_", "strength_", "labels_", "classes_"]


def arrays(kind):
    """Return the arrays of an .npz with a planted direction: pairs, centred or statements."""
    rng = np.random.RandomState(0)
    y = np.arange(60) % 2
    signs = np.stack([1 - 2 * y, 2 * y - 1], axis=1)
    truth = signs[:, None, :, None] * rng.normal(size=5) / 2
    X = truth + rng.normal(size=(60, 2, 2, 5)) + 5 * rng.normal(size=(2, 2, 5))
    if kind == "statements":
        return {"X": X[:, 0, 1], "y": y}
    if kind == "pairs":
        return {"X": X, "y": y}
    order = np.array([rng.permutation(3)[:2] for _ in y])
    answer_words = 3 * rng.normal(size=(3, 5))
    return {"X": X + answer_words[order][:, None], "y": y, "answer_order": order}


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


def own_loss(negative, positive, lam):
    midpoints = (positive + negative).square().mean(-1)
    displacements = (positive - negative).square().mean(-1)
    return lam * midpoints - (1 - lam) * displacements


def estimators():
    """Return every public estimator, fitted. A name starts with the kind of its input."""
    short = {"restarts": 2, "epochs": 20, "learning_rate": 0.02, "random_state": 0, "device": "cpu"}
    unfitted = {
        "pairs.CCS": pb.CCS(**short),
        "pairs.MD": pb.MD(lam="auto"),
        "pairs.MD-gradient": pb.MD(0.3, solver="gradient", **short),
        "pairs.MA": pb.MA(0.2, **short),
        "pairs.SMR": pb.SMR(0.2, mean="square-mean-root", **short),
        "pairs.DisplacementPCA": pb.DisplacementPCA(),
        "pairs.VINC": pb.VINC(variance=0.2, negation=0.6),
        "pairs.RandomProbe": pb.RandomProbe(random_state=1),
        "pairs.SupervisedProbe": pb.SupervisedProbe(**short),
        "pairs.MassMean": pb.MassMean(),
        "pairs.LossProbe": pb.LossProbe(own_loss, 0.4, **short),
        "pairs.Displacements": pb.Displacements(),
        "pairs.ClusterNormalisation": pb.ClusterNormalisation(min_cluster_size=3),
        "pairs.pipeline-GPP": make_pipeline(pb.Displacements(), pb.GPP()),
        "pairs.pipeline-MD": make_pipeline(pb.ClusterNormalisation(min_cluster_size=3), pb.MD()),
        "centred.MD": pb.MD(),
        "centred.MassMean": pb.MassMean(),
        "statements.MassMean": pb.MassMean(),
    }
    fitted = {name: one.fit(**arrays(name.split(".")[0])) for name, one in unfitted.items()}
    # A pickle would otherwise name this program.
    fitted["pairs.LossProbe"].set_params(loss=None)

    X, y = arrays("statements").values()
    return fitted | {
        "statements.GPP-empty": pb.GPP((0.1, 0.3)).fit(X[:0], y[:0]),
        "statements.GPP-wide": pb.GPP().fit(X[:4], y[:4]),
        "statements.GPP-tall": pb.GPP(0.2, 3.0).fit(X[:30], y[:30]),
        "statements.GPP-centre-wide": pb.GPP(centre=True).fit(X[:4], y[:4]),
        "statements.GPP-centre-tall": pb.GPP(centre=True).fit(X[:30], y[:30]),
        "statements.GPP-learn-symmetric": pb.GPP(learn_prior="symmetric").fit(X[:4], y[:4]),
        "statements.GPP-learn-asymmetric": pb.GPP(learn_prior="asymmetric").fit(X[:30], y[:30]),
        "statements.GPP-DataFrame": pb.GPP().fit(as_frame(X[:30]), y[:30]),
    }


def as_frame(rows):
    return pd.DataFrame(rows, columns=list("abcde"))


def as_lists(found):
    return {name: np.asarray(values).tolist() for name, values in found.items()}


def answers(name, estimator):
    """Return an estimator's attributes, and what each of its methods gives on a few rows."""
    found = {key: getattr(estimator, key) for key in ATTRIBUTES if hasattr(estimator, key)}
    if isinstance(estimator, pb.GPP):
        return as_lists(found | gpp_answers(name, estimator))
    data = {key: values[-4:] for key, values in arrays(name.split(".")[0]).items()}
    X, y = data.pop("X"), data.pop("y")
    for method in ("project", "decision_function", "predict", "logits", "outputs", "predict_proba"):
        if hasattr(estimator, method):
            found[method] = getattr(estimator, method)(X, **data)
    if hasattr(estimator, "transform"):
        found["transform"] = estimator.transform(X)
    else:
        found["score"] = estimator.score(X, y, **data)
    if hasattr(estimator, "measures"):
        found["measures"] = estimator.measures(X, **data)
    if hasattr(estimator, "raw_weights"):
        found["weights"], found["offsets"] = estimator.raw_weights()
        found["steering"] = pb.steering_vector(estimator, X, y, **data).vector
    return as_lists(found)


def gpp_answers(name, gpp):
    """Question a GPP, add observations to it, and question it again."""
    X, y = arrays("statements").values()
    if name.endswith("DataFrame"):
        X = as_frame(X)
    queries = X[-4:]
    measures = gpp.measures(queries)
    fields = ("judged_probability", "alea", "episteme", "latent_mean", "latent_variance")
    found = {field: getattr(measures, field) for field in fields}
    found["predict"] = gpp.predict(queries)
    found["score"] = gpp.score(queries, y[-4:])
    found["latent_covariance"] = gpp.latent_covariance(queries)
    found["mean of samples"] = gpp.sample(queries, draws=20_000, random_state=0).mean(0)
    found["one more"] = gpp.partial_fit(X[30:31], y[30:31]).predict_proba(queries)
    found["ten more"] = gpp.partial_fit(X[31:41], y[31:41], classes=[0, 1]).predict_proba(queries)
    return found


def fit(name, folder):
    """Run `probebook fit` on arrays, and return the saved probe's path."""
    kind, method = name.split(".")
    inputs, probe = folder / "inputs.npz", folder / f"{name}.safetensors"
    np.savez(inputs, **arrays(kind))
    normalise = "answer" if kind == "centred" else "side"
    flags = ["--method", method, "--normalise", normalise, "--seed", 1, "--device", "cpu"]
    command("fit", inputs, *flags, "--out", probe)
    inputs.unlink()
    return probe


def comparison():
    """Return the accuracies from `pb.compare`, by method."""
    found = {}
    for kind in ("pairs", "statements"):
        table = pb.compare(**arrays(kind), methods={"Mine": pb.MassMean()}, epochs=20, seed=0)
        assert {"method", "lambda", "accuracy", "cosine", "auroc"} <= set(table.columns)
        for method, accuracy in zip(table["method"], table["accuracy"], strict=True):
            found[f"{kind} {method}"] = accuracy
    found["sign-free"] = pb.sign_free_accuracy([0, 1, 1, 1], [1, 0, 0, 1])
    return as_lists(found)


def extract_and_fit(kind, folder):
    """Write the tiny model's activations on the table, and a probe of its first layer."""
    activations = folder / f"{kind}-activations.safetensors"
    data = ["--model", MODEL, "--data", STORED / "rows.csv", *ROWS[kind]]
    command("extract", *data, "--layer", "all", "--device", "cpu", "--out", activations)
    probe = folder / f"{kind}-probe.safetensors"
    command("fit", activations, "--layer", 1, "--method", "mass-mean", "--out", probe)


def use_files(kind, folder):
    """Read, audit, score and steer with the files that `extract_and_fit` wrote."""
    activations = folder / f"{kind}-activations.safetensors"
    probe = folder / f"{kind}-probe.safetensors"
    data = ["--model", MODEL, "--data", STORED / "rows.csv", "--device", "cpu"]
    loaded = pb.load_activations(activations, part="decoder", layer=1)
    found = {"shape": loaded.X.shape, "X": loaded.X[:2], "y": loaded.y, "train": loaded.train}
    found["model_answers"] = loaded.model_answers
    found["last layer"] = pb.load_activations(activations).X[-2:]
    found["steering"] = pb.steering_vector(pb.load_probe(probe)).vector
    command("audit", activations, *data, "--rows", 2, "--seed", 0)
    scores = command("score", probe, *data).splitlines()
    found["margins"] = [json.loads(line)["margin"] for line in scores]
    question = ["--question", "is it", "--words", "bad", "good", "--rows", 10, "--strengths", 1]
    report = json.loads(command("steer", probe, *data, *question, "--layers", 1, "--json"))
    found["shifts"] = [row["shift"] for row in report[1:]]
    return as_lists(found)


def states():
    """Return states from `pb.extract`, and logits under `pb.steer`."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    texts = ["the cat sat", "a very good dog ran under the tree"]
    found = {"last": pb.extract(MODEL, texts), "all": pb.extract(str(MODEL), texts, layer="all")}
    network = AutoModelForCausalLM.from_pretrained(MODEL)
    inputs = AutoTokenizer.from_pretrained(MODEL)(texts[0], return_tensors="pt")
    vector = np.linspace(-1, 1, 16)
    pushes = {"added": {}, "ablated": {"ablate": True}, "one token": {"tokens": [1]}}
    for name, options in pushes.items():
        with pb.steer(network, vector, layers=[1], **options):
            found[name] = network(inputs["input_ids"]).logits[0, -1].tolist()
    return as_lists(found)


def signatures():
    """Return the arguments of every public function, class and documented method."""
    functions = {}
    for name in pb.__all__:
        if name == "ProbebookError":
            continue
        functions[name] = getattr(pb, name)
        for method in METHODS_OF_PROBES:
            if hasattr(functions[name], method):
                functions[f"{name}.{method}"] = getattr(functions[name], method)
    return {
        name: [
            [argument.name, argument.kind.name, repr(argument.default)]
            for argument in inspect.signature(function).parameters.values()
        ]
        for name, function in functions.items()
    }


def store():
    """Write the stored files, and what this release makes of them."""
    kept = estimators()
    for name in ("pairs.LossProbe", "centred.MD", "statements.MassMean"):
        pb.save_probe(kept[name], STORED / f"{name}.safetensors", about={"layer": 3})
    for name in FITS:
        probe = fit(name, STORED)
        command("export", probe, "--out", STORED / f"{name}.npz")
        kept[name] = pb.load_probe(probe)
    for kind in ROWS:
        extract_and_fit(kind, STORED)

    # Each is pickled apart, so that one that fails to load does not hide the others.
    pickles = {name: pickle.dumps(estimator) for name, estimator in kept.items()}
    (STORED / "pickles.pickle").write_bytes(pickle.dumps(pickles))
    vector = pb.steering_vector(kept["pairs.md"])
    (STORED / "steering-vector.pickle").write_bytes(pickle.dumps(vector))
    expected = {
        "estimators": {name: answers(name, estimator) for name, estimator in kept.items()},
        "steering vector": as_lists({"direction": vector.direction, "gap": vector.gap}),
        "comparison": comparison(),
        "files": {kind: use_files(kind, STORED) for kind in ROWS},
        "states": states(),
        "signatures": signatures(),
    }
    (STORED / "answers.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    store()
