"""`probebook build` on a book of one small chapter, and the real chapters' parameters."""

import dataclasses
import errno
import io
import os
import re
import shutil

import nbformat
import pandas as pd
import pytest

from probebook import recorded
from probebook.disk import write_atomically
from probebook.errors import ProbebookError
from probebook.probes.protocol import Protocol
from probebook_app.book import build, chapters, execute, folder
from probebook_app.book.parameters import PRESETS, check_parameters
from probebook_app.chapter import numbers, paper
from probebook_app.options import parse_typed_values

CHAPTER = """\
# %% [markdown]
# # Small

# %% tags=["parameters"]
words: str = "plain"
divisor: int = 1

# %%
import pandas as pd
from probebook_app.chapter.display import require, say, table

require(divisor >= 0, "the divisor is negative")
say(words)
table("small", pd.DataFrame({"words": [words], "ratio": [1 / divisor]}), words)

# %% [markdown] tags=["published"]
# Only in our run.
"""
OWN_METHOD = """\
# %% [markdown]
# # Small

# %% tags=["parameters"]
methods: list[str] = []

# %% tags=["needs"]
from probebook_app.chapter.needs import Needs

needs = Needs(method_files=methods)
print(needs.methods)
"""
RECORDED = """\
# %% [markdown]
# # Small

# %% tags=["parameters"]
extraction: dict = {}

# %% tags=["needs"]
from probebook_app.chapter.needs import Needs

needs = Needs(["EleutherAI/gpt-neo-125m"], ["rte"], extraction=extraction)

# %%
import os
import probebook as pb

(cell,) = pb.load_cells(needs.models, needs.datasets, **extraction)
print(len(cell.y), "pairs on", os.environ["PROBEBOOK_DEVICE"])

# %% [markdown] tags=["published"]
# Only in our run.
"""
LARGER = """\
# %% [markdown]
# # Larger

# %% tags=["needs"]
from probebook_app.chapter.needs import Needs

needs = Needs(larger=["more.safetensors"])

# %%
print(needs.larger_paths()[0].read_text() * 2)
"""
OWN_ROWS = """\
# %% [markdown]
# # Small

# %% tags=["parameters"]
model: str = ""
data: str = ""
layer: int = -1
extraction: dict = {}
methods: list[str] = []

# %% tags=["needs"]
from probebook_app.chapter.needs import Needs
from probebook_app.loading import load_texts

needs = Needs([model], [data], "all", extraction, method_files=methods)

# %%
import warnings
import probebook as pb

warnings.warn("Take care.")
cell = pb.load_cells(model, data, layer=layer, **extraction)[-1]
print(cell, needs.methods, load_texts(cell, data, extraction)[0].texts)
"""
FIGURE = """\
# %% [markdown]
# # Small

# %%
import pandas as pd
from probebook_app.chapter import display, plots

frame = pd.DataFrame({"x": [1, 2], "y": [3e-9, 0.5], "by": "a"})
figure = plots.curves(frame, "x", "y", "by")
figure.axes[0].set_title("Drawn outside the style")
display.show("small", frame, figure, caption="A line.", alt="A line.")
"""
HOSTILE = "=1+1 <script>alert(1)</script> {ref}`nowhere`\n\n$x$ \\(y\\) \"'"


@pytest.fixture
def small(tmp_path, monkeypatch):
    root = tmp_path / "sources"
    for name in ("book/_static", "notebooks"):
        (root / name).mkdir(parents=True)
    for name in ("_config.yml", "book/references.bib"):
        shutil.copy(chapters.SOURCES / name, root / name)
    (root / "_toc.yml").write_text(
        "format: jb-book\nroot: book/index\n"
        "parts: [{caption: Part, chapters: [{file: notebooks/small}]}]\n"
    )
    (root / "book" / "index.md").write_text("# Landing\n\n<!-- inputs -->\n")
    (root / "notebooks" / "small.py").write_text(CHAPTER)
    monkeypatch.setattr(chapters, "SOURCES", root)
    return root


def test_a_build_renders_reuses_and_keeps_users_text_as_text(small, run, tmp_path, monkeypatch):
    out = tmp_path / "out {braces}"
    page = out / "html" / "notebooks" / "small.html"
    assert run("build", "--out", out)[0] == 0
    assert "Only in our run." in page.read_text()
    (out / "results" / "mine.txt").write_text("mine")
    status, _, errors = run("build", "--out", out, "-p", "words", HOSTILE, "-p", "divisor", 4)
    assert (status, (out / "results" / "mine.txt").read_text()) == (0, "mine")
    assert re.search(r"left, small \d/2", errors)
    record = nbformat.read(out / "notebooks" / "small.ipynb", 4).metadata["probebook"]
    assert len(record["cell_seconds"]) == 2
    assert "Only in our run." not in page.read_text()
    assert "<script>alert" not in page.read_text()
    assert pd.read_csv(out / "results" / "small.csv").to_numpy().tolist() == [["'" + HOSTILE, 0.25]]
    monkeypatch.setattr(
        "probebook_app.book.execute.execute", lambda *_: pytest.fail("Nothing had changed.")
    )
    (small / "book" / "index.md").write_text("# Landing\n\n[broken](nowhere.md)\n")
    status, _, errors = run("build", "--out", out, "-p", "words", HOSTILE, "-p", "divisor", 4)
    assert status == 1
    assert "index.md:3: WARNING" in errors
    assert page.exists()


def test_a_figure_is_written_whatever_the_users_settings(small, run, tmp_path, monkeypatch):
    (small / "notebooks" / "small.py").write_text(FIGURE)
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nno.such.key: 1\n")
    monkeypatch.setenv("MATPLOTLIBRC", str(tmp_path))
    long_folder = tmp_path / ("t" * 120)  # The path of a Unix socket has at most 107 bytes.
    long_folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(long_folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    out = tmp_path / "out"
    status, _, errors = run("build", "--out", out)
    assert status == 0, errors
    assert "notes" not in nbformat.read(out / "notebooks/small.ipynb", 4).metadata["probebook"]
    assert pd.read_csv(out / "results/small.csv")["y"].tolist() == [3e-9, 0.5]
    assert b"/FontFile2" in (out / "results/small.pdf").read_bytes()
    page = (out / "html/notebooks/small.html").read_text()
    assert all(f'small.{kind}">{kind.upper()}</a>' in page for kind in ("csv", "png", "pdf"))


def test_a_raising_cell_fails_the_build(small, run, tmp_path):
    status, _, errors = run("build", "--out", tmp_path / "out", "-p", "divisor", 0)
    assert status == 1
    assert "The chapter small failed in code cell 3: ZeroDivisionError" in errors
    assert not (tmp_path / "out" / "html").exists()


def test_a_chapter_that_does_not_apply_leaves_the_sidebar_and_says_why(small, run, tmp_path):
    (small / "notebooks/small.py").write_text(f"{CHAPTER}\n# %% [markdown]\n# ## A section\n")
    links = "# Landing\n\n<!-- inputs -->\n\n[A link](notebooks/small.ipynb#a-section)\n"
    (small / "book/index.md").write_text(links)
    html = tmp_path / "out" / "html"
    for divisor, listed in [(1, True), (-1, False)]:
        assert run("build", "--out", tmp_path / "out", "-p", "divisor", divisor)[0] == 0
        landing = (html / "index.html").read_text()
        assert ("toctree-l1" in landing, 'href="notebooks/small.html' in landing) == (
            listed,
            listed,
        )
        assert "A link" in landing
    for page in ("index.html", "notebooks/small.html"):
        assert "because the divisor is negative" in (html / page).read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-p", "epoch", "5"], "There is no parameter 'epoch'. Did you mean 'epochs'?"),
        (["-p", "epochs", "many"], "epochs must be of the type int"),
        (["-p", "epochs", "true"], "epochs must be of the type int"),
        (["-p", "epochs", "0"], "at least 1"),
        (["-p", "datasets", "imdb"], "must be of the type list[str]"),
        (["-p", "datasets", "[1"], "must be of the type list[str]"),
        (["-p", "md_solver", "adam"], "'exact' or 'gradient'"),
        (["-p", "extraction", "{pair: 5}"], "no parameter 'pair'. Did you mean 'pairs'?"),
        (["-p", "datasets", "[]"], "must be of the type list[str]"),
        (["--method", "none.py:Mine"], "no file none.py"),
        (["--pairs", "0"], "--pairs must be a whole number, at least 1"),
        (["--device", "abacus"], "Cannot use the device 'abacus'"),
        (["-p", "embeddings", "nowhere"], "nowhere is not a folder"),
    ],
)
def test_a_bad_parameter_fails_before_anything_is_written(run, tmp_path, flags, message):
    status, _, errors = run("build", "--out", tmp_path / "out", *flags)
    assert (status, (tmp_path / "out").exists()) == (1, False)
    assert message in errors


@pytest.mark.parametrize("command", ["build", "render"])
def test_a_folder_that_is_not_ours_is_left_alone(run, tmp_path, command):
    (tmp_path / "html").mkdir()
    status, _, errors = run(command, "--out", tmp_path)
    assert (status, [path.name for path in tmp_path.iterdir()]) == (1, ["html"])
    assert "not made by probebook" in errors


def inputs(preset):
    return {
        job
        for chapter in chapters.all_chapters()
        for job in chapter.needs(PRESETS[preset].values_for(chapter.name, {})).subjects
    }


def test_what_each_preset_reads():
    assert inputs("full") == {(r.model, r.data) for r in recorded.RECORDINGS}
    assert inputs("quick") == {(recorded.SMALL, "reviews"), (recorded.SMALL, "reviews+banana")}
    assert {model for model, _ in inputs("paper")} == {*paper.MODELS, recorded.FIGURE_1}


def test_every_chapter_can_say_what_it_needs_without_the_larger_recordings(monkeypatch, tmp_path):
    monkeypatch.setenv(recorded.LARGER_FOLDER, str(tmp_path))
    lacking = {chapter.name for chapter in chapters.all_chapters() if chapter.needs({}).lacking}
    on_statements = {"negation", "intervention", "knowing", "sureness_and_lies"}
    assert lacking == {"templates", "confirmation", "disagreement", *on_statements}


def test_a_parameter_has_one_type_in_all_chapters_and_its_default_fits():
    types = {}
    for chapter in chapters.all_chapters():
        for name, (kind, default) in chapter.parameters.items():
            assert types.setdefault(name, kind) == kind
            assert parse_typed_values({name: default}, chapter.parameters) == {name: default}


def test_the_protocols_parameters_have_its_defaults_in_every_chapter():
    defaults = dataclasses.asdict(Protocol())
    for chapter in chapters.all_chapters():
        for name in defaults.keys() & chapter.parameters.keys():
            assert chapter.parameters[name].default == defaults[name], chapter.name


def test_a_chapter_needs_no_parameters_and_they_need_no_annotations(small):
    source = small / "notebooks" / "small.py"
    source.write_text(CHAPTER.replace("divisor: int = 1", "divisor = 2 * 3"))
    assert chapters.all_chapters()[0].parameters["divisor"] == ("int", 6)
    source.write_text(CHAPTER.replace(' tags=["parameters"]', ""))
    assert chapters.all_chapters()[0].parameters == {}


def test_a_chapter_leaves_nothing_to_the_next(small, tmp_path, monkeypatch):
    monkeypatch.setattr(execute, "_MOST_KERNELS", 1)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "colorsys.py").write_text("raise SystemExit")
    untidy = """# %%
import colorsys, os, probebook
print(hasattr(probebook, "left"), "LEFT" in os.environ, os.getcwd())
probebook.left = os.environ["LEFT"] = "behind"
os.chdir("..")
"""
    for name in "ab":
        (small / "notebooks" / f"{name}.py").write_text(untidy)
    done = execute.execute_all({chapters.Chapter(name, ""): {} for name in "ab"}, tmp_path / "k")
    printed = [notebook.cells[0].outputs[0].text for _, notebook in done]
    assert printed == [f"False False {tmp_path}\n"] * 2


def test_an_edited_method_runs_its_chapter_again(small, run, tmp_path):
    (small / "notebooks" / "small.py").write_text(OWN_METHOD)
    for lam in ("0.25", "0.75"):
        (tmp_path / "mine.py").write_text(f"import probebook as pb\nMine = pb.MD({lam})")
        assert (
            run("build", "--out", tmp_path / "out", "--method", tmp_path / "mine.py:Mine")[0] == 0
        )
        assert f"MD(lam={lam})" in (tmp_path / "out/notebooks/small.ipynb").read_text()


def test_without_the_larger_recordings_a_build_says_what_it_leaves_out_and_how_to_get_it(
    small, run, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(recorded.LARGER_FOLDER, "nowhere")
    (small / "notebooks" / "small.py").write_text(LARGER)
    assert run("build")[0] == 0
    for told in (caplog.text, (tmp_path / "_build/html/index.html").read_text()):
        assert "“Larger” is left out, because it reads more.safetensors" in told
        assert "give build --recordings its folder recordings/" in told
    status, _, errors = run("build", "--recordings", "sources")
    assert (status, "sources is not a folder that holds .safetensors" in errors) == (1, True)
    (tmp_path / "sources" / "more.safetensors").write_text("found")
    assert run("build", "--recordings", "sources")[0] == 0
    assert "foundfound" in (tmp_path / "_build/html/notebooks/small.html").read_text()
    assert "left out" not in (tmp_path / "_build/html/index.html").read_text()


def test_a_users_chapter_runs_again_from_its_folder_and_shows_no_path(
    small, run, tiny, pairs_file, tmp_path, monkeypatch, capsys
):
    (small / "notebooks" / "small.py").write_text(OWN_ROWS)
    (tmp_path / "lam.txt").write_text("0.25")
    code = "import probebook as pb\nMine = pb.MD(float(open('lam.txt').read()))"
    (tmp_path / "mine.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    flags = ["--data", pairs_file, "--method", tmp_path / "mine.py:Mine", "--out", "out"]
    status, _, errors = run("build", "--model", tiny("gpt2"), *flags)
    assert status == 0, errors
    for page in tmp_path.glob("out/html/**/*.html"):
        assert str(tmp_path.parent) not in page.read_text()
    notebook = nbformat.read("out/notebooks/small.ipynb", 4)
    notes = notebook.metadata["probebook"]["build"]["notes"]
    assert "UserWarning: Take care." in notes
    assert any("60 pairs are too few" in note for note in notes)
    pairs_file.unlink()
    monkeypatch.chdir("out/notebooks")
    monkeypatch.setattr("probebook_app.extracting.jobs.extract_all", None)
    names = {}
    with pytest.warns(match="Take care"):
        for cell in notebook.cells[1:]:
            exec(cell.source, names)
    assert capsys.readouterr().out == notebook.cells[-1].outputs[0].text


def test_new_image_embeddings_run_their_chapter_again(small, run, tmp_path):
    source = OWN_METHOD.replace("methods: list[str] = []", 'embeddings: str = ""')
    source = source.replace("method_files=methods", "folders=[embeddings]")
    reading = "open(embeddings + '/a.safetensors').read() * 2"
    (small / "notebooks" / "small.py").write_text(source.replace("needs.methods", reading))
    for content in ("old", "new"):
        (tmp_path / "a.safetensors").write_text(content)
        assert run("build", "--out", tmp_path / "out", "-p", "embeddings", tmp_path)[0] == 0
        assert content * 2 in (tmp_path / "out/notebooks/small.ipynb").read_text()


def test_a_device_reaches_the_kernel_and_keeps_the_recordings(small, run, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "_extract", lambda *_: pytest.fail("It is recorded."))
    (small / "notebooks" / "small.py").write_text(RECORDED)
    (tmp_path / "p.yaml").write_text("device: cpu:0")
    assert run("build", "--out", tmp_path / "out", "-f", tmp_path / "p.yaml")[0] == 0
    page = (tmp_path / "out/html/notebooks/small.html").read_text()
    assert "1000 pairs on cpu:0" in page
    assert "Only in our run." in page


def test_no_recording_answers_a_pooled_request(small, run, tmp_path, monkeypatch):
    def extract(wanted, inputs, options, *_):
        raise ProbebookError(f"{next(iter(wanted)).data} is extracted with {options.pool}.")

    monkeypatch.setattr(build, "_extract", extract)
    monkeypatch.setattr(build, "render", lambda *_, **__: None)
    (small / "notebooks" / "small.py").write_text(RECORDED)
    command = ["build", "--out", tmp_path / "out", "--pool", "mean"]
    assert "rte is extracted with mean" in run(*command)[2]
    (small / "notebooks" / "small.py").write_text(LARGER)
    assert run(*command)[0] == 0
    assert "which are not pooled" in (tmp_path / "out/notebooks/small.ipynb").read_text()


def test_a_failing_chapter_gives_back_the_old_activations(small, run, tmp_path):
    with folder.claim(out := tmp_path / "out"):
        write_atomically(out / "activations" / "old", b"kept")
    assert run("build", "--out", out, "-p", "divisor", 0)[0] == 1
    assert (out / "activations" / "old").read_bytes() == b"kept"
    assert run("build", "--out", out)[0] == 0
    assert not list(out.glob("activations*"))


def test_a_comment_in_a_page_or_a_chapter_stays_a_comment(small, run, tmp_path):
    (small / "book" / "index.md").write_text("# Landing\n\n<!-- TODO -->\n\n<!-- inputs -->\n")
    commented = CHAPTER.replace("# # Small", "# <!-- draft -->\n#\n# # Small")
    (small / "notebooks" / "small.py").write_text(commented)
    assert run("build", "--out", tmp_path / "out", "-p", "divisor", -1)[0] == 0
    page = (tmp_path / "out/html/index.html").read_text()
    assert "<!-- TODO -->" in page
    assert "“Small” is left out" in page


@pytest.mark.parametrize("where", ["source/book", "source/notebooks", "doctrees", "html/index"])
def test_a_full_disk_gives_one_line_and_keeps_the_book(small, run, tmp_path, monkeypatch, where):
    notebook = execute.title_only(chapters.all_chapters()[0], "it is a test")
    nbformat.write(notebook, small / "notebooks" / "small.ipynb")
    with folder.claim(out := tmp_path / "out"):
        write_atomically(out / "html" / "index.html", b"kept")
    before, real = sorted(out.rglob("*")), io.open

    def full(file, mode="r", *arguments, **options):
        if "w" in mode and where in str(file):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(file, mode, *arguments, **options)

    for name in ("builtins.open", "io.open"):
        monkeypatch.setattr(name, full)
    status, _, errors = run("render", "--out", out)
    assert (status, errors.count("\n"), sorted(out.rglob("*"))) == (1, 1, before)
    assert f"Cannot write to {out}: No space left" in errors


def test_the_paper_preset_names_all_that_is_missing_before_it_extracts(run, tmp_path, monkeypatch):
    def refuse(name, *_, **__):
        raise OSError("no network")

    monkeypatch.setattr("probebook.extraction.location.cached_file", refuse)
    monkeypatch.setattr("huggingface_hub.dataset_info", refuse)
    monkeypatch.setattr("datasets.load_dataset", refuse)
    status, _, errors = run("build", "--preset", "paper", "--out", tmp_path / "out")
    assert status == 1
    assert all(name in errors for name in (*paper.MODELS, "stanfordnlp/imdb", "aps/super_glue"))


def test_csv_keeps_text_as_text():
    assert numbers.to_csv(pd.DataFrame({"@a": ["-x"], "b": [-1.5]})) == "'@a,b\n'-x,-1.5\n"


def test_a_parameter_file_stands_in_for_flags(run, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(build, "build_book", lambda out, values: seen.append(values))
    (tmp_path / "p.yaml").write_text(
        'model: "007"\nepochs: 5\nseed: 1\neps: 1e-3\ntemplate: "{a}\\nB:"\nanswers: [No, Yes]\n'
        "extraction: {chat_template: true, pairs: 40}\n"
    )
    run("build", "-f", tmp_path / "p.yaml", "-p", "seed", 2, "--pairs", 50)
    _, given, extraction = check_parameters(seen[0], chapters.all_chapters())
    assert given == {"model": "007", "epochs": 5, "seed": 2, "eps": 0.001, "normalise": "auto"}
    assert extraction == {
        "template": ["{a}\nB:"],
        "answers": ["No", "Yes"],
        "chat_template": True,
        "pairs": 50,
    }


def test_too_few_pairs_stop_a_build_before_the_weights_load(
    run, tiny, pairs_file, tmp_path, monkeypatch
):
    monkeypatch.setattr("probebook.extraction.checkpoint.Checkpoint.load_network", None)
    pairs_file.write_text("\n".join(pairs_file.read_text().splitlines()[:9]))
    status, _, errors = run(
        "build", "--model", tiny("gpt2"), "--data", pairs_file, "--out", tmp_path / "out"
    )
    assert status == 1
    assert "too few pairs: 8" in errors
