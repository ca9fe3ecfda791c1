"""A user's program, written against commit 75af7e7. It must keep working unedited.

`python program_75af7e7.py`, run with that commit, wrote all of `stored/`. Every path is relative
to the working folder, which holds the rows and `model`, a tiny Llama with random weights.
"""

import contextlib
import io
import json
import pickle
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

import probebook as pb

STORED = Path(__file__).with_name("stored")
WORDS = ["the", "a", "cat", "dog", "bird", "sat", "ran", "flew", "on", "under", "mat", "tree"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }} : {{ m.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}assistant : {% endif %}"
)
NO_YES = ["--template", "{statement} is it", "--answers", "no", "yes"]
RIGHT_WRONG = ["--template", "{statement} is it", "--right", "right", "--wrong", "wrong"]
THREE_ANSWERS = [*NO_YES, "not", "--label-column", "choice"]

# Each activation file, with its rows and the flags of `extract`.
ACTIVATIONS = {
    "chats-last": ["chats.jsonl"],
    "chats-mean": ["chats.jsonl", "--pool", "mean"],
    "statements-last": ["rows.csv"],
    "statements-mean": ["rows.csv", "--pool", "mean"],
    "statements-templated": ["rows.csv", "--chat-template"],
    "pairs-plain": ["rows.csv", *NO_YES, "--group", "group"],
    "pairs-other": ["other.csv", *NO_YES],
    "pairs-templated": ["rows.csv", *NO_YES, "--chat-template"],
    "pairs-templated-mean": ["rows.csv", *NO_YES, "--chat-template", "--pool", "mean"],
    "pairs-plain-mean": ["rows.csv", *NO_YES, "--pool", "mean"],
    "right-wrong": ["rows.csv", *RIGHT_WRONG],
    "three-answers": ["rows.csv", *THREE_ANSWERS],
}
# Each probe, with its activation files and the flags of `fit`.
PROBES = {name: ([name], []) for name in ACTIVATIONS if name != "pairs-other"} | {
    "three-answers-centred": (["three-answers"], ["--normalise", "answer"]),
    "chats-gpp": (["chats-mean"], ["--method", "gpp"]),
    "several-md": (["pairs-plain", "pairs-other"], ["--method", "md"]),
    "several-gpp": (["pairs-plain", "pairs-other"], ["--method", "gpp"]),
}
ATTRIBUTES = ["direction_", "norm_", "bias_", "lam_", "eps_", "strength_", "classes_"]
METHODS = ["project", "decision_function", "predict", "logits", "predict_proba", "transform"]
MEASURES = ["judged_probability", "alea", "episteme", "latent_mean", "latent_variance"]


def command(*words):
    """Run a command in this process, and return its standard output."""
    with (
        mock.patch.object(sys, "argv", ["probebook", *map(str, words)]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        try:
            runpy.run_module("probebook", run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, words
    return printed.getvalue()


def as_lists(found):
    return {name: np.asarray(values).tolist() for name, values in found.items()}


def columns(table, *names):
    """Return these columns of a table, under the name of each method."""
    by_method = table.groupby("method")
    return {f"{method} {name}": rows[name] for method, rows in by_method for name in names}


# The model and the rows.


def write_model():
    import tokenizers
    import torch
    import transformers

    words = ["<pad>", "<s>", "</s>", "<unk>", "system", "user", "assistant", ":", *WORDS]
    words += ["is", "it", "yes", "no", "not", "very", "good", "bad"]
    vocabulary = {word: index for index, word in enumerate(words)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=128, chat_template=CHAT_TEMPLATE, **special
    ).save_pretrained("model")
    config = transformers.LlamaConfig(
        vocab_size=len(words),
        hidden_size=8,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        pad_token_id=0,
        initializer_range=0.3,  # At the usual 0.02, context hardly moves a state.
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained("model")


def write_rows():
    rng = np.random.RandomState(0)

    def text():
        return " ".join(rng.choice(WORDS, rng.randint(3, 7)))

    def row(index):
        label = index % 2
        right, wrong = rng.permutation(["very good", "not bad", "a good cat"])[:2]
        statement = f"{text()} {('bad', 'good')[label]} {rng.choice(WORDS)}"
        cells = {"statement": statement, "label": label, "group": index // 2}
        return cells | {"choice": index % 3, "right": right, "wrong": wrong}

    def chat(index):
        turns = {"system": text()} if index % 3 == 0 else {}
        turns |= {"user": text(), "assistant": row(index)["statement"]}
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        return json.dumps({"messages": messages, "label": index % 2}) + "\n"

    for name, count in {"rows": 40, "other": 30, "new": 8}.items():
        table = pd.DataFrame(map(row, range(count)))
        if name == "other":
            table["statement"] = "very very " + table["statement"]
        if name == "new":  # Half are like the rows of each file.
            table.loc[4:, "statement"] = "very very " + table["statement"]
            table["group"] += 100
        table.to_csv(f"{name}.csv", index=False)
    for name, count in {"chats": 40, "new-chats": 8}.items():
        Path(f"{name}.jsonl").write_text("".join(map(chat, range(count))))


# Writing files.


def extract(name):
    flags = ["--model", "model", "--layer", "all", "--device", "cpu"]
    command("extract", *flags, "--data", *ACTIVATIONS[name], "--out", f"{name}.safetensors")


def fit(name):
    names, flags = PROBES[name]
    files = [f"{one}.safetensors" for one in names]
    out = f"{name}.probe.safetensors"
    command("fit", *files, *flags, "--layer", 1, "--device", "cpu", "--out", out)


def export(name, out):
    command("export", f"{name}.probe.safetensors", "--out", out)


# Reading them.


def read_activations(name):
    """Return what `load_activations` gives, with a sum over each row in place of most states."""
    X, y, train, model_answers = pb.load_activations(f"{name}.safetensors")
    found = {"shape": X.shape, "first": X[0], "y": y, "train": train, "answers": model_answers}
    for layer in range(3):
        X = pb.load_activations(f"{name}.safetensors", layer=layer).X.reshape(len(y), -1)
        found[f"layer {layer}"] = X @ np.linspace(1, 2, X.shape[1])
    return as_lists(found)


def audit(name):
    flags = ["--model", "model", "--data", ACTIVATIONS[name][0], "--device", "cpu"]
    command("audit", f"{name}.safetensors", *flags, "--rows", 2, "--seed", 0)


def read_probe(name):
    """Return what a loaded probe makes of a few rows of its first activation file."""
    probe = pb.load_probe(f"{name}.probe.safetensors")
    X = pb.load_activations(f"{PROBES[name][0][0]}.safetensors", layer=1).X[:4]
    order = {"answer_order": [[0, 1], [2, 0], [1, 2], [1, 0]]} if "centred" in name else {}
    found = answers(probe, X, **order)
    return found | as_lists({"steering": pb.steering_vector(probe).vector})


def score(name):
    """Return the lines of `probebook score` on new rows, which the probe says how to read."""
    data = "new-chats.jsonl" if name.startswith("chats") else "new.csv"
    words = ["score", f"{name}.probe.safetensors", "--data", data, "--model", "model"]
    centres = {"default": []} | ({"own": ["--centre", "own"]} if "several" in name else {})
    printed = {key: command(*words, "--device", "cpu", *flags) for key, flags in centres.items()}
    return {key: list(map(json.loads, text.splitlines())) for key, text in printed.items()}


# Estimators.


def arrays(name):
    """Return X and y with a planted direction: statements for a GPP, and otherwise pairs."""
    rng = np.random.RandomState(0)
    y = np.arange(40) % 2
    truth = np.stack([1 - 2 * y, 2 * y - 1], axis=1)[..., None] * rng.normal(size=5) / 2
    X = truth + rng.normal(size=(40, 2, 5)) + 5 * rng.normal(size=(2, 5))
    return (X[:, 1] if name.startswith("GPP") else X), y


def opposite(negative, positive):
    return (negative.tanh() * positive.tanh()).mean(-1)


def estimators():
    """Return every public estimator, fitted."""
    short = {"restarts": 2, "epochs": 20, "random_state": 0, "device": "cpu"}
    unfitted = {
        "CCS": pb.CCS(**short),
        "MD": pb.MD(),
        "MD-auto": pb.MD("auto"),
        "MA": pb.MA(**short),
        "SMR": pb.SMR(**short),
        "DisplacementPCA": pb.DisplacementPCA(),
        "VINC": pb.VINC(),
        "RandomProbe": pb.RandomProbe(random_state=1),
        "SupervisedProbe": pb.SupervisedProbe(**short),
        "MassMean": pb.MassMean(),
        "LossProbe": pb.LossProbe(opposite, **short),
        "Displacements": pb.Displacements(),
        "ClusterNormalisation": pb.ClusterNormalisation(min_cluster_size=3),
        "pipeline": make_pipeline(pb.Displacements(), pb.GPP()),
        "GPP": pb.GPP(),
        "GPP-centred": pb.GPP(centre=True),
    }
    fitted = {name: one.fit(*arrays(name)) for name, one in unfitted.items()}
    fitted["LossProbe"].set_params(loss=None)  # A pickle would otherwise name this program.
    return fitted


def answers(estimator, X, **order):
    """Return an estimator's attributes, and what each of its methods gives on X."""
    found = {key: getattr(estimator, key) for key in ATTRIBUTES if hasattr(estimator, key)}
    for method in METHODS:
        if hasattr(estimator, method):
            found[method] = getattr(estimator, method)(X, **order)
    if hasattr(estimator, "measures"):
        measures = estimator.measures(X, **order)
        found |= {name: getattr(measures, name) for name in MEASURES}
    if hasattr(estimator, "raw_weights"):
        found["weights"], found["offsets"] = estimator.raw_weights()
    return as_lists(found)


def estimator_answers(name, estimator):
    return answers(estimator, arrays(name)[0][:4])


# Experiments on the stored activations and model.


def cells():
    loaded = pb.load_cells(datasets=["pairs-plain.safetensors", "pairs-other.safetensors"])
    methods = {"CCS": "CCS", "PCA": "PCA", "MD": pb.MD(0.9)}
    methods["Mine"] = pb.LossProbe(lambda negative, positive: (negative * positive).mean(-1))
    table = pb.compare_cells(loaded, methods, epochs=20)
    found = columns(table, "accuracy", "low", "high", "signed accuracy", "auroc", "training rows")
    means = pb.mean_over_cells(table, against="CCS").reset_index()
    found |= {f"mean {key}": one for key, one in columns(means, "accuracy", "lead").items()}

    (cell,) = pb.load_cells(datasets=["three-answers.safetensors"], layer=1)
    found |= {"chance": cell.chance, "labelled": cell.labelled, "test": cell.test}
    found |= {"X_train": cell.X_train[0], "X_test": cell.X_test[0]}
    found |= {"y_train": cell.y_train, "y_test": cell.y_test}
    found["fit"] = cell.fit(pb.MD(0.5)).decision_function(cell.X_test)
    altered = {
        "fewer": cell.subset(train=12),
        "narrower": replace(cell, X=cell.X[..., :4]),
        "by answer": cell.normalised_by("answer"),
    }
    for name, one in altered.items():
        found[name] = pb.compare_cells(one, ["PCA"])[["training rows", "accuracy", "auroc"]]
    (extracted,) = pb.load_cells(models="model", datasets="rows.csv", layer=1, pool="mean")
    found["extracted"] = extracted.X[:2]
    return as_lists(found)


def comparison():
    X, y = arrays("pairs")
    table = pb.compare(X, y, methods={"Mine": pb.VINC()}, baselines=True, epochs=20)
    found = columns(table, "accuracy", "auroc")
    report = pd.DataFrame(json.loads(command("compare", "chats-mean.safetensors", "--json")))
    found |= {f"chats {key}": one for key, one in columns(report, "accuracy", "auroc").items()}
    found["sign-free"] = pb.sign_free_accuracy([0, 1, 1, 1], [1, 0, 0, 1])
    return as_lists(found)


def states():
    chats = pd.read_json("new-chats.jsonl", lines=True)["messages"][:2]
    texts = ["the cat sat", "a very good dog ran under the tree"]
    found = {}
    for name, inputs in {"chats": chats, "texts": texts}.items():
        found[f"{name} last"] = pb.extract("model", inputs)
        found[f"{name} mean"] = pb.extract("model", inputs, layer=[1, 2], pool="mean")
        found[f"{name} tokens"] = pb.extract("model", inputs, layer=1, pool=None)[0]
    return as_lists(found)


def steering():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    path = "pairs-plain.probe.safetensors"
    probe = pb.load_probe(path)
    vector = pb.steering_vector(probe).vector
    network = AutoModelForCausalLM.from_pretrained("model")
    tokens = AutoTokenizer.from_pretrained("model")("the cat sat", return_tensors="pt")["input_ids"]
    found = {}
    pushes = {"added": {}, "ablated": {"ablate": True}, "from two": {"tokens": slice(2, None)}}
    for name, options in pushes.items():
        with pb.steer(network, 0.5 * vector, layers=[probe.about_["layer"]], **options):
            found[name] = network(tokens).logits[0, -1].tolist()
    data = ["--model", "model", "--data", "rows.csv", "--device", "cpu", "--rows", 10]
    question = ["--question", "is it", "--words", "bad", "good", "--strengths", 1, "--layers", 1]
    report = json.loads(command("steer", path, *data, *question, "--json"))
    found["shifts"] = [row["shift"] for row in report[1:]]
    return as_lists(found)


EXPERIMENTS = {"cells": cells, "comparison": comparison, "states": states, "steering": steering}


def store():
    """Write the stored files, and what this release makes of them."""
    write_model()
    write_rows()
    for name in ACTIVATIONS:
        extract(name)
    for name in PROBES:
        fit(name)
        export(name, f"{name}.npz")
    fitted = estimators()
    pb.save_probe(fitted["MD"], "python.probe.safetensors", about={"layer": 1, "pool": "mean"})
    # Each is pickled apart, so that one that fails to load does not hide the others.
    pickles = {name: pickle.dumps(estimator) for name, estimator in fitted.items()}
    Path("pickles.pickle").write_bytes(pickle.dumps(pickles))
    expected = {
        "activations": {name: read_activations(name) for name in ACTIVATIONS},
        "probes": {name: read_probe(name) for name in PROBES},
        "scores": {name: score(name) for name in PROBES},
        "estimators": {name: estimator_answers(name, one) for name, one in fitted.items()},
        "experiments": {name: run() for name, run in EXPERIMENTS.items()},
    }
    rounded = json.loads(json.dumps(expected), parse_float=lambda text: float(f"{float(text):.8g}"))
    Path("answers.json").write_text(json.dumps(rounded, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    STORED.mkdir()
    with contextlib.chdir(STORED):
        store()
