"""What `fit`, `score` and `export` give with no flags."""

import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import fisher_exact

import probebook as pb
from probebook.store.activations import Activations
from probebook.store.tensorfile import PROBE
from probebook_app.book.chapters import all_chapters
from probebook_app.book.parameters import check_parameters
from probebook_app.extracting.writing import save_activations
from probebook_app.probing import scores


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, X, y, zero_shot=None, **provenance):
    """Write an activation file of states `(n, halves, layers, d)`. The first 60% train."""
    n, rows = len(y), np.arange(len(y))
    save_activations(
        Activations(
            {"decoder": X[:, None].astype(np.float32)},
            {"decoder": list(range(X.shape[2]))},
            y.astype(np.int8),
            rows < 0.6 * n,
            rows,
            [f"{ord(name[0]):02x}{k:014x}" for k in rows],
            np.tile([0, 1], (n, 1)),
            zero_shot,
            {"model": "m", "data": name, "kind": "decoder", **provenance},
        ),
        Path(name),
    )


def accuracy(errors):
    return float(re.search(r"Test accuracy: (\S+)", errors)[1])


def lines(out):
    return [json.loads(line) for line in out.splitlines()]


# Centring by answer


def test_a_users_book_centres_by_answer_and_the_papers_does_not():
    def normalise(**given):
        return check_parameters(given, all_chapters())[1].get("normalise")

    assert normalise(data="reviews") == "auto"
    assert normalise(data="reviews", normalise="side") == "side"
    assert normalise() is normalise(preset="paper", data="imdb") is None


def test_answers_that_hardly_recur_are_centred_by_side(run, planted):
    X, y = planted()
    np.savez("a.npz", X=X, y=y, answer_order=np.arange(240).reshape(120, 2))
    assert accuracy(run("fit", "a.npz", "--out", "probe")[2]) > 0.9


@pytest.mark.parametrize("word_tells_label", [False, True])
def test_a_rows_own_answers_are_centred_by_word(run, tiny, word_tells_label):
    rng, words = np.random.default_rng(0), ["cat", "dog", "bird", "tree"]
    answers = [("good", "bad") if word_tells_label else rng.permutation(words) for _ in range(40)]
    rows = [f"{' '.join(rng.choice(words, 6))},{one[0]},{one[1]}" for one in answers]
    Path("a.csv").write_text("\n".join(["text,right,wrong", *rows]))
    model = ["--model", tiny("llama"), "--data", "a.csv"]
    run(
        "extract",
        *model,
        "--template",
        "{text}",
        "--right",
        "right",
        "--wrong",
        "wrong",
        "--out",
        "x",
    )
    run("fit", "x", "--method", "mass-mean", "--out", "probe")
    printed = lines(run("score", "probe", *model)[1])

    X, y, train, _ = pb.load_activations("x")
    printed = [printed[row] for row in Activations.load(Path("x")).rows]
    last = np.array(
        [[row[half].split()[-1] for half in ("negative", "positive")] for row in printed]
    )
    X = X[:, 0].astype(float)
    for word in () if word_tells_label else words:
        X[last == word] -= X[train][last[train] == word].mean(0)
    expected = pb.MassMean().fit(X[train], y[train]).decision_function(X)
    np.testing.assert_allclose([row["margin"] for row in printed], expected, atol=1e-3)


# The sign


@pytest.mark.parametrize(("agreement", "known"), [(0.9, True), (0.1, True), (0.53, False)])
def test_the_models_answers_set_the_sign_only_beyond_chance(run, planted, caplog, agreement, known):
    X, y = planted(200, signal=4)
    answers = np.where(np.arange(200) % 30 < 30 * agreement, y, 1 - y)
    zero_shot = np.stack([1 - answers, answers], 1) + np.random.default_rng(0).random((200, 2)) / 9
    save("a", X[:, :, None], np.full(200, -1), zero_shot[:, None].astype(np.float32))
    run("fit", "a", "--out", "probe")
    caplog.clear()
    probe = pb.load_probe("probe")
    assert ("sign of probe is unknown" in caplog.text) != known
    assert ("sign is unknown" in run("export", "probe", "--out", "e.npz")[2]) != known
    if known:
        assert probe.score(X, y) == pytest.approx(round(agreement), abs=0.05)
    assert "sign" not in probe.orient(X, y).about_


# Several files


@pytest.mark.parametrize("method", ["logistic", "mass-mean"])
@pytest.mark.parametrize(("share", "offset"), [(0.75, 0), (0.97, 0), (1, 0), (0.75, 20)])
def test_centring_does_not_remove_the_label(run, share, offset, method):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=200) * 0.45
    for name, ones, shift in (("a", share, 0), ("b", 1 - share, offset * rng.normal(size=200))):
        y = (np.arange(200) * 0.618 % 1 < ones).astype(int)
        X = rng.normal(size=(200, 200)) + y[:, None] * truth + shift
        np.savez(f"{name}.npz", X=X, y=y, train=np.arange(200) < 120)
    assert accuracy(run("fit", "a.npz", "b.npz", "--method", method, "--out", "probe")[2]) > 0.97
    y = np.arange(400) % 2  # New rows, in which the file says nothing of the label.
    X = rng.normal(size=(400, 200)) + y[:, None] * truth + shift
    assert pb.load_probe("probe").score(X, y) > 0.97


@pytest.mark.parametrize("method", ["md", "ccs", "logistic", "gpp"])
def test_python_and_the_export_centre_by_file_and_take_either_order(run, planted, method):
    X, y = planted(240)
    X[120:] += 20 * np.random.default_rng(1).normal(size=X.shape[-1])
    for name, rows in (("a", slice(120)), ("b", slice(120, None))):
        save(name, X[rows, :, None], y[rows], negations=f"not-{name}")
    run("fit", "a", "b", "--method", method, "--out", "probe")
    run("export", "probe", "--out", "export.npz")
    probe, arrays = pb.load_probe("probe"), np.load("export.npz")
    margins = probe.decision_function(X)
    assert ((margins > 0) == y).mean() > 0.9
    np.testing.assert_allclose(probe.decision_function(X[:, ::-1]), -margins)
    if method == "gpp":
        one, other = (probe.measures(pairs).judged_probability for pairs in (X, X[:, ::-1]))
        np.testing.assert_allclose(one + other, 1)

    means = arrays["file_means"]
    for pair, margin in zip(X[::20, None, ::-1], -margins[::20], strict=True):
        tried = [(sign, pair[:, ::sign] - mean) for sign in (1, -1) for mean in means]
        sign, centred = min(tried, key=lambda one: ((one[1] * arrays["gain"]) ** 2).sum())
        halves = ((centred + means.mean(0)) * arrays["weights"]).sum(-1) + arrays["offsets"]
        assert sign * (halves[0, 1] - halves[0, 0]) == pytest.approx(margin)
    assert (arrays["format_version"], arrays["either_order"]) == (4, True)


def test_the_header_does_not_grow_with_the_features(run, planted):
    for name in "ab":
        X, y = planted(20, d=500, templates=3)
        np.savez(f"{name}.npz", X=X, y=y)
    run("fit", "a.npz", "b.npz", "--method", "mass-mean", "--out", "probe")
    header, tensors = PROBE.read(Path("probe"))
    assert (len(json.dumps(header)) < 2000, tensors["file_means"].shape) == (True, (2, 3, 2, 500))


@pytest.mark.parametrize(
    ("changed", "cause"), [({"messages": "messages"}, "chats"), ({"dtype": "bfloat16"}, "--dtype")]
)
def test_unlike_files_are_not_joined(run, planted, changed, cause):
    X, y = planted()
    save("a", X[:, 1:, None], y, dtype="float32")
    save("b", X[:, 1:, None], y, **{"dtype": "float32"} | changed)
    status, _, errors = run("fit", "a", "b", "--out", "probe")
    assert (status, cause in errors) == (1, True), errors


# Chance


def test_fit_and_the_build_use_fishers_test(run):
    y = (np.arange(300) % 10 < 7).astype(int)
    answers = np.where((np.arange(300) >= 180) & (np.arange(300) % 3 == 0), 1 - y, y)
    np.savez("a.npz", X=answers[:, None] * 1.0, y=y, train=np.arange(300) < 180)
    table = [[((y == a) & (answers == b))[180:].sum() for a in (0, 1)] for b in (0, 1)]
    assert fisher_exact(table, alternative="greater").pvalue < 0.001

    errors = run("fit", "a.npz", "--out", "probe")[2]
    assert errors.endswith("Commoner label's share: 0.700\nTest accuracy: 0.667\n")
    frame = scores.score_readers(pb.load_cells(datasets="a.npz"), scores.PROBES, "auto")
    assert frame[["chance", "beats chance"]].to_numpy().tolist() == [[0.7, True]]


# Memory


def test_one_layer_is_read_without_the_others(run, monkeypatch):
    monkeypatch.setattr("probebook.store.tensorfile._BLOCK", 2**16)
    X = np.random.default_rng(0).standard_normal((100, 1, 100, 200), np.float32)
    save("a", X, np.arange(100) % 2)
    arguments = ["fit", "a", "--layer", 7, "--method", "mass-mean", "--out", "probe"]
    run(*arguments)  # This imports what it needs.
    tracemalloc.start()
    run(*arguments)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.nbytes / 3
    np.testing.assert_array_equal(pb.load_activations("a", layer=7).X, X[:, 0, 7])

    content = bytearray(Path("a").read_bytes())
    content[len(content) // 2] ^= 1
    Path("a").write_bytes(content)
    assert "damaged" in run(*arguments)[2]


def test_a_layer_of_a_halved_file_has_its_own_scale():
    X = np.random.default_rng(0).normal(size=(20, 1, 3, 4)) * [[1], [1e3], [1e6]]
    save("a", X, np.arange(20) % 2)
    save_activations(Activations.load(Path("a")), Path("a"), half=True)
    np.testing.assert_allclose(pb.load_activations("a", layer=1).X, X[:, 0, 1], rtol=1e-3)


# The lines of `score`


@pytest.mark.parametrize("chats", [False, True])
def test_a_line_has_its_row_and_unread_columns_and_an_empty_row_gets_null(run, chats):
    stored = Path(__file__).parents[2] / "released/75af7e7/stored"
    probe = stored / f"{'chats' if chats else 'statements'}-last.probe.safetensors"

    def scored(texts):
        rows = []
        for k, text in enumerate(texts):
            chat = [{"role": "user", "content": "a cat"}, {"role": "assistant", "content": text}]
            row = {"messages": chat} if chats else {"statement": text}
            rows.append(row | {"id": 70 + k, "margin": "wide", "label": k % 2})
        Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return lines(run("score", probe, "--model", stored / "model", "--data", "a.jsonl")[1])

    whole, holed = (scored(["a dog", second, "a bird"]) for second in ("a tree", " "))
    assert [(line["row"], line["id"]) for line in holed] == [(1, 70), (2, 71), (3, 72)]
    assert {line["data_margin"] for line in holed} == {"wide"}
    assert (holed[1]["prediction"], holed[1]["margin"]) == (None, None)
    assert holed[2]["margin"] == pytest.approx(whole[2]["margin"], abs=1e-4)


def test_a_calibrated_probe_gives_one_probability_in_either_order(run, tiny):
    texts = [f"the {one} {verb}" for one in ("cat", "dog", "bird") for verb in ("sat", "ran", "on")]
    for name, verb, labels in (("a", "is", "01"), ("b", "is not", "10")):
        rows = [
            f"{text} {verb} {word},{label}"
            for text in texts
            for word, label in zip(("bad", "good"), labels, strict=True)
        ]
        Path(name).write_text("\n".join(["statement,label", *rows]))
    model = ["--model", tiny("llama")]
    run("extract", *model, "--data", "a", "--negations", "b", "--out", "x")
    run("fit", "x", "--method", "mass-mean", "--out", "probe")
    probe = pb.load_probe("probe")
    probe.slope_ = 0.3
    pb.save_probe(probe, "probe")

    def judged(data, negations):
        out = run("score", "probe", *model, "--data", data, "--negations", negations)[1]
        return np.array([line["judged_probability"] for line in lines(out)])

    margins = probe.decision_function(pb.load_activations("x").X)
    np.testing.assert_allclose(judged("a", "b"), 1 / (1 + np.exp(-0.3 * margins)), atol=1e-3)
    np.testing.assert_allclose(judged("b", "a"), 1 - judged("a", "b"), atol=1e-3)
