"""A book about the user's own states: its sentence, its files and its landing page."""

import dataclasses
import html
import json
import re
import shutil
from types import SimpleNamespace

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from probebook import recorded
from probebook.book import chapters, report
from probebook.book.user_files import UserFiles
from probebook.errors import ProbebookError
from probebook.evaluation.cells import Cell
from probebook.evaluation.loading import load_cells
from probebook.store.activations import Activations
from probebook_site import own_landing, summaries
from probebook_site.executed import Run


def score_readers(X, y):
    X = X.reshape(len(X), 1, -1, X.shape[-1])
    cell = Cell("model", "", "data", X, y, np.arange(len(y)) < 0.6 * len(y))
    frame = report.score_readers([cell], 100, 0)
    return report.sentence([cell], frame), frame.set_index("reader")


def test_the_sentence_follows_the_signal(planted):
    X, y = planted(200, signal=3)
    said, frame = score_readers(X, y)
    assert said.startswith("Probes beat chance both with and without labels")
    assert frame["beats chance"].tolist() == [True, True, False]
    assert score_readers(*planted(200, signal=0))[0].startswith(
        "Neither probe is clearly above chance"
    )
    said, frame = score_readers(X, 0 * y - 1)
    assert said.startswith("With no labels, no accuracy can be measured")
    assert frame["value"]["with CCS"] > 0.9
    assert score_readers(X[:, 1], 0 * y - 1)[0].startswith("Nothing can be fitted")


def test_single_statements_get_scikit_learns_accuracy_and_wilsons_interval(planted):
    X, y = planted(200, signal=0.7)
    said, frame = score_readers(A := X[:, 1], y)
    plain = make_pipeline(StandardScaler(), LogisticRegression()).fit(A[:120], y[:120])
    right = int((plain.predict(A[120:]) == y[120:]).sum())
    interval = scipy.stats.binomtest(right, 80).proportion_ci(method="wilson")
    assert frame.loc["supervised", ["value", "low", "high"]].tolist() == pytest.approx(
        [right / 80, *interval]
    )
    assert f"gets {right / 80:.0%} of the 80 test statements right" in said
    assert frame["note"]["label-free"] == "needs pairs"


def test_always_giving_the_commoner_label_is_chance():
    rng = np.random.default_rng(0)
    said, frame = score_readers(rng.normal(size=(300, 3)), (rng.random(300) < 0.85).astype(int))
    assert frame["low"]["supervised"] > 0.7
    assert said.startswith("The probe is not clearly above chance")


def recorded_with(**provenance):
    """A few dimensions of a recording, with a planted signal and this in its header."""
    stored = Activations.load(recorded.find(recorded.GPT_NEO, "rte").path)
    states = np.random.default_rng(0).normal(size=stored.states["decoder"][..., :4].shape)
    states[stored.labels == 1, :, 1] += 2
    return dataclasses.replace(
        stored,
        states={"decoder": states.astype(np.float32)},
        provenance=stored.provenance | provenance,
    )


@pytest.mark.parametrize(("accuracy", "given_away"), [(0.5, False), (0.7, False), (0.97, True)])
def test_word_counts_stand_beside_the_probes(accuracy, given_away):
    counts = {"accuracy": accuracy, "auroc": accuracy, "train_rows": 600, "test_rows": 100}
    cell = Cell.from_activations(recorded_with(word_counts=counts))
    frame = report.score_readers([cell], 100, 0)
    said = report.sentence([cell], frame)
    assert f"word counts alone {accuracy:.0%}" in said
    interval = scipy.stats.binomtest(round(100 * accuracy), 100).proportion_ci(method="wilson")
    assert frame.iloc[-1][["low", "high"]].tolist() == pytest.approx(list(interval))
    at_best_layer = report.note_on_word_counts(cell, frame.head(2))
    assert f"Word counts alone get {accuracy:.0%}" in at_best_layer
    build = {"from_files": False, "single": False, "grouped": True, "part": "decoder", "layer": 8}
    run = SimpleNamespace(frame={"result": frame}.get, build=build)
    for text in (said, at_best_layer, next(own_landing.next_steps(run))):
        assert ("about as well" in text) == given_away


@pytest.mark.parametrize("model", ["allenai/unifiedqa-t5-large", "gpt2"])
def test_unifiedqas_zero_shot_accuracy_comes_with_a_note_on_its_format(model):
    cell = Cell.from_activations(recorded_with(model=model))
    said = report.sentence([cell], report.score_readers([cell], 100, 0))
    assert ("documented format" in said) == (model != "gpt2")
    assert "ord counts" not in said


def test_the_book_says_what_was_read_and_does_not_mix_poolings(tmp_path):
    pooled = recorded_with(pool="mean", messages="turns")
    facts = report.facts([Cell.from_activations(pooled)], -1)
    assert "averaged over the tokens of the last message" in facts["layer"]
    assert "chat in the column “turns”" in facts["prompt"]
    recorded_with(pool="mean").save(tmp_path / "mean")
    recorded_with().save(tmp_path / "last")
    with pytest.raises(ProbebookError, match="with --pool mean"):
        report.check_files([str(tmp_path / "mean"), str(tmp_path / "last")], -1, "side")


def test_files_of_one_name_stay_apart_and_keep_no_path(tmp_path):
    paths = [tmp_path / folder / "rows.csv" for folder in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.write_text(path.parent.name)
    given = {"model": str(tmp_path / "a"), "datasets": [*map(str, paths), "imdb"], "seed": 1}
    given["distracted"] = f"{paths[0]}+banana"
    inputs = UserFiles([given], out := tmp_path / "out")
    (out / "notebooks").mkdir(parents=True)
    inputs.copy_and_link()
    moved = inputs.portable(given)
    assert str(tmp_path) not in repr(moved) + inputs.without_paths(f"{paths[0]} is in {tmp_path}.")
    assert [(out / "notebooks" / name).read_text() for name in moved["datasets"][:2]] == ["a", "b"]
    assert (out / "notebooks" / moved["model"]).resolve() == tmp_path / "a"
    assert (moved["distracted"], moved["datasets"][2]) == (f"{moved['datasets'][0]}+banana", "imdb")
    with pytest.raises(ProbebookError, match="A build replaces the folder"):
        UserFiles([{"data": str(out / "inputs" / "a-rows.csv")}], out)


def test_files_become_cells_that_can_be_told_apart(planted, tmp_path):
    stored = Activations.load(recorded.find(recorded.GPT_NEO, "rte").path)
    stored = dataclasses.replace(stored, states={"decoder": stored.states["decoder"][..., :4]})
    files = [str(tmp_path / name) for name in ("a.safetensors", "b.safetensors", "c.npz")]
    for name in files[:2]:
        stored.save(tmp_path / name)
    np.savez(files[2], **dict(zip("Xy", planted(), strict=True)))
    titles = [cell.title for cell in load_cells([""], files, -1, {})]
    assert len(set(titles)) == 3
    assert titles[2] == "12-dimensional states on c.npz"
    assert report.check_files(files, -1, "side") == files[:2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["pairs.npz", "--model", "gpt2"], "so leave out --model"),
        (["pairs.npz", "--group", "city"], "so leave out --group"),
        (["pairs.npz", "-p", "layer", "2"], "holds one layer"),
        (["pairs.npz", "single.npz"], "holds pairs and single.npz statements"),
        (["few.npz"], "too few pairs: 12"),
        (["nothing.safetensors"], "no file nothing.safetensors"),
    ],
)
def test_bad_activations_fail_before_anything_is_written(
    run, planted, tmp_path, monkeypatch, flags, message
):
    monkeypatch.chdir(tmp_path)
    X, y = planted()
    for name, states in {"pairs": X, "single": X[:, 1], "few": X[:12]}.items():
        np.savez(name, X=states, y=y[: len(states)])
    status, _, errors = run("build", "--activations", *flags)
    assert (status, (tmp_path / "_build").exists()) == (1, False)
    assert message in errors


@pytest.mark.parametrize(("signal", "recommended"), [(True, True), (False, False)])
def test_a_layer_is_suggested_only_if_it_is_recommended(signal, recommended):
    readers = ["supervised", "label-free", "zero-shot"]
    frames = {
        "result": pd.DataFrame({"reader": readers, "beats chance": signal}),
        "chosen-layers": pd.DataFrame(
            [{"method": "Logistic", "part": "decoder", "layer": 3, "recommended": recommended}]
        ),
    }
    build = {"from_files": False, "single": False, "grouped": True, "part": "decoder", "layer": 8}
    steps = " ".join(own_landing.next_steps(SimpleNamespace(frame=frames.get, build=build)))
    assert ("-p layer 3" in steps, "Check the labels" in steps) == (recommended, not signal)


def test_the_published_finding_is_the_comparisons_own():
    run = Run.read(chapters.SOURCES / "notebooks", published=True)
    tables = [run.frame("cosines"), run.frame("accuracies")]
    like, right = (
        table.query("row != 'Average'").groupby("method")["ours"].mean() for table in tables
    )
    means = list(map(summaries.finding_averages, tables))
    words, figure = summaries.finding_words(*means), summaries.finding_figure(*means)
    assert f"CCS answers {right['CCS']:.0%}" in words
    assert f"a cosine of {like['MD-CCS']:.2f}" in words
    for panel, values in zip(figure.axes, (right, like), strict=True):
        drawn = panel.lines[1].get_xdata()
        np.testing.assert_allclose(drawn, values[["CCS", "MD-CCS", "Random", "Supervised"]], 1e-6)
    # What the paragraph says in words.
    assert like["MD-CCS"] > 0.9 * like["CCS"]
    assert right["Supervised"] > max(right["CCS"], right["MD-CCS"]) + 0.1


@pytest.mark.journey
def test_a_book_of_single_statements_opens_with_its_result_and_runs_again(run, planted, tmp_path):
    X, y = planted(160, signal=4)
    (mine := tmp_path / "private").mkdir()
    np.savez(mine / "one.npz", X=X[:80, 1], y=y[:80])
    np.savez(mine / "reversed.npz", X=X[80:, 1], y=1 - y[80:])
    files = [mine / "one.npz", mine / "reversed.npz"]
    status, printed, errors = run("build", "--activations", *files, "--out", tmp_path / "out")
    assert status == 0, errors
    shutil.rmtree(mine)
    out = (tmp_path / "out").rename(tmp_path / "moved")
    pages = {
        path.relative_to(out / "html").as_posix(): html.unescape(path.read_text())
        for path in out.glob("html/**/*.html")
    }
    assert not [name for name, page in pages.items() if str(tmp_path) in page]
    assert printed.splitlines()[0] in pages["index.html"]
    assert "one.npz: 80 statements are too few" in pages["index.html"]
    listed = re.findall(r'toctree-l1[^>]*><a [^>]*href="notebooks/(\w+)', pages["index.html"])
    assert (listed, "Recorded activations" in pages["book/status.html"]) == (["result"], False)
    carried = pd.read_csv(out / "results/result-transfer.csv")
    away = carried["trained on"] != carried["tested on"]
    assert carried["accuracy"][away].max() < 0.2 < 0.8 < carried["accuracy"][~away].min()
    notebook = nbformat.read(out / "notebooks/result.ipynb", 4)
    again = nbclient.execute(notebook, cwd=out / "notebooks")
    assert html.escape(printed.splitlines()[0]) in nbformat.writes(again)


@pytest.mark.journey
def test_a_book_of_pooled_chats_says_so_and_that_their_words_give_them_away(run, tiny, tmp_path):
    model = shutil.copytree(tiny("llama"), tmp_path / "model")
    template = "{% for m in messages %}cat {{ m.content }} tree {% endfor %}"
    (model / "chat_template.jinja").write_text(template)
    rng = np.random.default_rng(0)
    lines = []
    for label in [0, 1] * 50:
        question = " ".join(rng.choice(["the", "dog", "bird", "sat", "ran", "on", "mat"], 6))
        chat = [
            {"role": "user", "content": question},
            {"role": "assistant", "content": "it is good" if label else "it is bad"},
        ]
        lines.append(json.dumps({"messages": chat, "label": label}))
    data, out = tmp_path / "chats.jsonl", tmp_path / "out"
    data.write_text("\n".join(lines))
    status, printed, errors = run(
        "build", "--model", model, "--data", data, "--pool", "mean", "--out", out
    )
    assert status == 0, errors
    landing = html.unescape((out / "html/index.html").read_text())
    for text in (printed, landing):
        assert "word counts alone 100%" in text
        assert "about as well as any probe" in text
    assert "about as well as the best layer" in landing
    assert "averaged over the tokens of the last message" in landing
    assert "Add negations" not in landing
    assert "Read layer" not in landing
    assert (out / "results/layers.pdf").exists()
