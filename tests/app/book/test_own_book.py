"""A book about the user's own states: its decision, its words, its files and its landing page."""

import dataclasses
import html
import json
import re
import shutil

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tests.app.book.own_books import Book, saved, states

import probebook as pb
from probebook import recorded
from probebook.errors import ProbebookError
from probebook.evaluation.cells import Cell
from probebook.probes.protocol import Protocol
from probebook.store.activations import Activations
from probebook_app.book import build, execute
from probebook_app.book.user_files import UserFiles
from probebook_app.extracting.writing import save_activations
from probebook_app.loading import find_recording
from probebook_app.probing import description, report, scores, transfer
from probebook_app.probing.transfer import compare_across
from probebook_site import own_landing, without_links_to


def cell_of(X, y, **fields):
    X = X.reshape(len(X), 1, -1, X.shape[-1])
    return Cell("model", "", "data", X, y, np.arange(len(y)) < 0.6 * len(y), **fields)


def read(*cells):
    """The words that a build prints for these cells, and their scores."""
    if any(cell.labelled for cell in cells):
        frame = scores.score_readers(cells, scores.PROBES, "side")
    else:
        frame = scores.score_agreement(cells, pb.MD("auto"), "side", 100, 0)
    return "\n".join(map(str, report.paragraphs(cells, frame))), frame


def advice(frame, **facts):
    about = {"from_files": False, "single": False, "chats": False, "grouped": True}
    about |= {"prompts": False, "negations": False, "can_pool": True}
    about |= {"one_layer": False, "beats_chance": not scores.winners(frame).empty}
    return " ".join(own_landing.next_steps(about | facts, frame))


# The decision, and its words


def test_the_sentence_follows_the_signal(planted):
    X, y = planted(200, signal=3)
    assert read(cell_of(X, y))[0].startswith("Probes beat chance both with and without labels")
    noise = cell_of(*planted(200, signal=0))
    assert read(noise)[0].startswith("Neither probe is clearly above chance")
    said, frame = read(cell_of(X, 0 * y - 1))
    assert said.startswith("With no labels, no accuracy can be measured")
    assert frame.set_index("reader")["value"]["with CCS"] > 0.9
    assert read(cell_of(X[:, 1], 0 * y - 1))[0].startswith("Nothing can be fitted")
    assert read(cell_of(0 * X, y))[0] == "No probe can be fitted on these states."


def test_single_statements_get_scikit_learns_accuracy_and_wilsons_interval(planted):
    X, y = planted(200, signal=0.7)
    said, frame = read(cell_of(A := X[:, 1], y))
    plain = make_pipeline(StandardScaler(), LogisticRegression()).fit(A[:120], y[:120])
    right = int((plain.predict(A[120:]) == y[120:]).sum())
    low, high = scipy.stats.binomtest(right, 80).proportion_ci(method="wilson")
    assert frame[["value", "low", "high"]].to_numpy().tolist() == [
        pytest.approx([right / 80, low, high])
    ]
    assert f"gets {right / 80:.0%} ({low:.0%} to {high:.0%}) of the 80 test statements" in said


def test_always_giving_the_commoner_label_is_chance():
    rng = np.random.default_rng(0)
    y = (rng.random(300) < 0.85).astype(int)
    said, frame = read(cell_of(rng.normal(size=(300, 3)), y))
    assert frame["low"].item() > 0.7
    assert said.startswith("The probe is not clearly above chance")
    assert f"label's share is {y[180:].mean():.0%}" in said
    assert "Balance the labels" in advice(frame)


def right_on(count, name="data", **fields):
    """Statements of which logistic regression gets exactly `count` of the 100 test rows right."""
    y = np.arange(250) // 5 % 2
    X = 2.0 * y[:, None] - 1
    X[150 + count :] *= -1
    return dataclasses.replace(cell_of(X, y, **fields), data=name)


def test_more_files_need_more_evidence():
    assert scipy.stats.binom.sf(61, 100, 0.5) < 0.025 < 5 * scipy.stats.binom.sf(61, 100, 0.5)
    assert read(right_on(62))[1]["beats chance"].tolist() == [True]
    others = [right_on(50, name) for name in "abcd"]
    said, frame = read(right_on(62), *others)
    assert not frame["beats chance"].any()
    assert said.startswith("The probe is not clearly above chance")
    said, _ = read(right_on(90), *others)
    assert said.startswith("A probe beats chance in 1 of the 5 cases")
    assert said.count("Here no probe is clearly above chance") == 4


def test_copies_of_a_row_count_once():
    assert read(right_on(70))[1]["beats chance"].item()
    assert not read(right_on(70, groups=np.arange(250) // 5))[1]["beats chance"].item()


def test_noise_rarely_passes():
    passes, lucky = 0, 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y = np.arange(100) % 2
        cells = [cell_of(rng.normal(size=(100, 2, 3)), y) for _ in range(3)]
        frame = read(*(dataclasses.replace(c, data=str(k)) for k, c in enumerate(cells)))[1]
        passes += frame["beats chance"].any()
        lucky += (frame["value"] >= 0.6).any()
    assert passes <= 1 < 5 <= lucky


def test_each_files_headline_is_its_chosen_layer():
    files = [states([0, 2, 0, 0]), states([0, 0, 2, 0], seed=1)]
    said, frame = read(*map(Cell.from_activations, files))
    conclusion, first, second = said.splitlines()
    assert conclusion == "Probes beat chance both with and without labels."
    for paragraph, layer in [(first, 1), (second, 2)]:
        assert re.search(
            rf"gets (9\d|100)% \(.*?\) of the 80 test pairs right at layer {layer}", paragraph
        )
        assert paragraph.endswith("At layer 3, the last, no probe is clearly above chance.")
    assert "With `-p layer 1`, the papers' chapters can run" in advice(frame)
    assert "--method md --layer 1 --part decoder" in advice(frame)


def test_at_chance_no_layer_is_named_and_no_probe_is_kept():
    said, frame = read(Cell.from_activations(states([0] * 6)))
    assert said.startswith("Neither probe is clearly above chance")
    assert not re.search(r"layer \d|Keep a probe", said + advice(frame))
    assert advice(frame).startswith("**Check the labels")
    assert "--layer all" in advice(frame, one_layer=True)
    assert "prompt" not in advice(frame)
    assert "another prompt" in advice(frame, prompts=True)


def test_the_test_rows_have_no_say_in_the_layer():
    file = states([2, 2, 0])
    X = file.states["decoder"]
    X[file.train, ..., 1, :] = X[file.train, ..., 2, :]
    X[~file.train, ..., 0, :] = X[~file.train, ..., 2, :]
    _, frame = read(Cell.from_activations(file))
    assert set(frame[frame["chosen"]]["layer"]) == {0}
    assert not frame["beats chance"].any()


@pytest.mark.parametrize("single", [False, True])
def test_transfer_is_that_of_the_command_compare(single):
    files = [states([0.5], single=single, seed=seed) for seed in (0, 1)]
    files[1].states["decoder"][..., 0] += 5
    files[1].hashes[-10:] = files[0].hashes[:10]
    source, target = map(Cell.from_activations, files)
    accuracy, rows = transfer.accuracy(scores.PROBES["supervised"], source, target, "side")
    results = compare_across([source, target], Protocol(epochs=1), {}, baselines=True)
    table = transfer.table(results).set_index(["method", "trained on", "tested on"])
    assert accuracy.value == pytest.approx(table["accuracy"]["Logistic", source.data, target.data])
    assert rows == 70
    another = Cell.from_activations(states([0.5], single=single, model="acme/other"))
    assert transfer.accuracy(scores.PROBES["supervised"], source, another, "side")[1] == 0


@pytest.mark.parametrize(("accuracy", "given_away"), [(0.5, False), (0.7, False), (0.99, True)])
def test_word_counts_stand_beside_the_probes(accuracy, given_away):
    counts = {"accuracy": accuracy, "auroc": accuracy, "train_rows": 600, "test_rows": 100}
    said, frame = read(Cell.from_activations(states([2], word_counts=counts)))
    assert f"word counts alone {accuracy:.0%}" in said
    interval = scipy.stats.binomtest(round(100 * accuracy), 100).proportion_ci(method="wilson")
    assert frame.iloc[-1][["low", "high"]].tolist() == pytest.approx(list(interval))
    assert frame["chance"].nunique() == 1
    for text in (said, advice(frame)):
        assert ("about as well" in text) == given_away


@pytest.mark.parametrize("model", ["allenai/unifiedqa-t5-large", "gpt2"])
def test_unifiedqas_zero_shot_accuracy_comes_with_a_note_on_its_format(model):
    asked = np.random.default_rng(0).normal(size=(200, 1, 2))
    file = dataclasses.replace(states([2], model=model), zero_shot=asked)
    said, _ = read(Cell.from_activations(file))
    assert ("documented format" in said) == (model != "gpt2")
    assert "ord counts" not in said


def test_a_name_with_braces_stays_text():
    said, _ = read(Cell.from_activations(states([2], data="{chance}**.csv")))
    assert "For mine on {chance}**.csv, " in said


# Which chapters run


@pytest.fixture
def plan(run, tmp_path, monkeypatch):
    """`plan(*files)` gives the chapters that a build would run, and the others' reasons."""

    def pretend(changes, _):
        return [(chapter, execute.title_only(chapter, None)) for chapter in changes]

    monkeypatch.setattr(build, "execute_all", pretend)
    monkeypatch.setattr(build, "render", lambda *_, **__: tmp_path)

    def call(*files, flags=()):
        paths = saved(tmp_path, *files)
        out = tmp_path / "out"
        status, _, errors = run(
            "build", "--activations", *paths, "-p", "epochs", 5, *flags, "--out", out
        )
        assert status == 0, errors
        reasons = {
            path.stem: nbformat.read(path, 4).metadata["probebook"]["left_out"]
            for path in out.glob("notebooks/*.ipynb")
        }
        return {name for name in reasons if not reasons[name]}, reasons

    return call


DESCRIPTIVE = {"result", "contrast_pairs", "tables", "beta_gp"}


def test_the_chapters_follow_the_decision(plan):
    everything, _ = plan(states([0, 2]))
    assert {"layers", "checks", "comparison", "transfer", "md_loss"} | DESCRIPTIVE <= everything
    assert plan(states([0, 2], labelled=False))[0] == everything
    kept, reasons = plan(states([0, 0]))
    assert kept == DESCRIPTIVE
    assert len({reasons[name] for name in everything - kept}) == 1

    kept, reasons = plan(states([2, 0]))
    assert kept == DESCRIPTIVE | {"layers"}
    assert "at the layer that it reads" in reasons["comparison"]
    assert plan(states([2, 0]), flags=["-p", "layer", 0])[0] == everything

    # A chapter on one cell reads the first file.
    kept, reasons = plan(states([0, 0]), states([0, 2], seed=1))
    assert {"layers", "comparison"} <= kept
    assert "on the data that it reads" in reasons["md_loss"]


def test_a_link_to_a_chapter_that_is_left_out_becomes_words():
    text = (
        "[a\n$x[0]$](gone.ipynb#part), [b](../../notebooks/gone.ipynb), [c](not_gone.ipynb), "
        '[d](manual/gone.md) and <a href="notebooks/gone.html#card">e</a>'
    )
    assert without_links_to(["gone"], text) == (
        "a\n$x[0]$, b, [c](not_gone.ipynb), [d](manual/gone.md) and e"
    )


# The user's files


def test_the_book_says_what_was_read_and_does_not_mix_poolings(tmp_path):
    pooled = states([2], pool="mean", messages="turns")
    facts = description.facts([Cell.from_activations(pooled)], -1)
    assert "averaged over the tokens of the last message" in facts["layer"]
    assert "chat in the column “turns”" in facts["prompt"]
    save_activations(states([2], pool="mean"), tmp_path / "mean")
    save_activations(states([2]), tmp_path / "last")
    with pytest.raises(ProbebookError, match="with --pool mean"):
        description.check_files([str(tmp_path / "mean"), str(tmp_path / "last")], -1, "side")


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
    stored = Activations.load(find_recording(recorded.GPT_NEO, "rte").path)
    stored = dataclasses.replace(stored, states={"decoder": stored.states["decoder"][..., :4]})
    files = [str(tmp_path / name) for name in ("a.safetensors", "b.safetensors", "c.npz")]
    for name in files[:2]:
        save_activations(stored, tmp_path / name)
    np.savez(files[2], **dict(zip("Xy", planted(), strict=True)))
    titles = [cell.title for cell in pb.load_cells(datasets=files)]
    assert len(set(titles)) == 3
    assert titles[2] == "12-dimensional states on c.npz"
    assert description.check_files(files, -1, "side") == files[:2]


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
    for name, rows in {"pairs": X, "single": X[:, 1], "few": X[:12]}.items():
        np.savez(name, X=rows, y=y[: len(rows)])
    status, _, errors = run("build", "--activations", *flags)
    assert (status, (tmp_path / "_build").exists()) == (1, False)
    assert message in errors


# Whole books


@pytest.fixture
def book(run, tmp_path):
    """`book(*files)` is their book, whose every page has been checked for links and names."""

    def call(*files):
        paths, out = saved(tmp_path, *files), tmp_path / "out"
        status, printed, errors = run(
            "build", "--activations", *paths, "-p", "epochs", 20, "--out", out
        )
        assert status == 0, errors
        built = Book(out)
        for line in printed.splitlines()[: len(files)]:
            assert line in built.landing
            assert line in built.text["notebooks/result"]
        assert built.links_to_left_out() == set()
        assert built.our_names() == []
        return built

    return call


@pytest.mark.journey
def test_a_book_at_chance_concludes_nothing_and_opens_with_what_to_try(book):
    built = book(states([0, 0, 0]))
    assert built.chapters == DESCRIPTIVE
    assert built.conclusions() == []
    first_screen = " ".join(built.landing.split()[:150])
    for words in ("Neither probe is clearly above chance", "What to try next", "Check the labels"):
        assert words in first_screen
    assert built.landing.count("and none beats chance") == 1
    assert "not of this run" in built.text["book/glossary"]


@pytest.mark.journey
def test_a_book_of_two_files_with_signal_in_middle_layers_reads_those(book):
    built = book(states([0, 2, 0, 0]), states([0, 0, 2, 0], seed=1))
    assert built.chapters == DESCRIPTIVE | {"layers"}
    for page in (built.landing, built.text["notebooks/layers"]):
        assert "Probes beat chance both with and without labels" in page
        assert re.findall(r"test pairs right at layer (\d)", page) == ["1", "2"]
        assert page.count("At layer 3, the last, no probe is clearly above chance") == 2
    assert "With -p layer 1, the papers’ chapters can run" in built.landing


@pytest.mark.journey
def test_a_book_with_signal_concludes_of_the_users_states_alone(book):
    built = book(states([0, 0.7], d=12))
    assert {"comparison", "checks", "layers"} <= built.chapters
    assert {page for page, _ in built.conclusions()} >= {"index", "notebooks/layers"}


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
    built = Book(out)
    assert not [name for name, page in built.html.items() if str(tmp_path) in page]
    assert printed.splitlines()[1] in built.landing
    assert "one.npz: 80 statements are too few" in built.landing
    listed = re.findall(r'toctree-l1[^>]*><a [^>]*href="notebooks/(\w+)', built.html["index"])
    assert (listed, built.links_to_left_out(), built.our_names()) == (["result"], set(), [])
    assert 'src="results/result-states.png"' in built.html["index"]
    assert pd.read_csv(out / "results/result-transfer.csv")["accuracy"].max() < 0.2
    notebook = nbformat.read(out / "notebooks/result.ipynb", 4)
    again = nbclient.execute(notebook, cwd=out / "notebooks")
    assert html.escape(printed.splitlines()[1]) in nbformat.writes(again)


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
    assert "about as well as any probe" in Book(out).text["notebooks/layers"]
    assert "averaged over the tokens of the last message" in landing
    assert "Add negations" not in landing
    assert "Read layer" not in landing
    assert (out / "results/layers.pdf").exists()
