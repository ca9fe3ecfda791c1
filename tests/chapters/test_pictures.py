"""The chapter `pictures`: on its stand-in, on folders as people keep them, and in a build."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import transformers
from tests.chapters.marks import Marks

import probebook as pb
from probebook_app.book import chapters, parameters
from probebook_app.chapter import display, own_pictures
from probebook_app.vision.folders import Pictures, read_folders

RED, BLUE = (200, 20, 20), (20, 20, 200)


def paint(colours):
    for name, colour in colours.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (20, 12), colour).save(name, "png")


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paint({"seen/blue/a.png": BLUE, "seen/Red/a.PNG": RED, "asked/a.png": RED})


def test_the_stand_ins_sheets_hold_the_shapes_that_they_should(chapter):
    run = chapter("pictures")
    sheets = run.shown["picture-sheets"][0].groupby("sheet", sort=False)["file"]
    shapes = [{name.split()[0] for name in names} for _, names in sheets]
    assert shapes == [{"sphere"}, {"cylinder"}, {"capsule"}, {"cube"}]
    axes = ("judged probability", "latent variance")
    Marks("judged_probability", "latent_variance", axes).check(*run.shown["picture-map"])

    growth = run.shown["picture-growth"][0].set_index("examples")
    assert growth.loc[0, "judged_probability"].to_numpy() == pytest.approx(0.5)
    at_the_end = run.scores.loc[list(run.followed.values()), "episteme"]
    assert growth.loc[40, "episteme"].to_numpy() == pytest.approx(at_the_end.to_numpy())


def test_a_few_queries_are_each_shown_once_under_a_true_heading(chapter, monkeypatch):
    names = ["yes", "no", "between", "strange"]
    X = np.repeat([[1, 0, 0], [0, 1, 0]], 10, axis=0) + np.random.RandomState(0).rand(20, 3) / 5
    X[:6] = X[-6:] = [1, 1, 0]  # Examples that are filed under both classes.
    Q = [X[10:14].mean(0), X[6:10].mean(0), [1, 1, 0], [0, 0, 1]]
    paths = ["asked/a.png"] * 4
    pictures = Pictures(["a", "b"], [], np.repeat([0, 1], 10), paths, names)
    monkeypatch.setattr(own_pictures, "choose", lambda *_: (pictures, np.vstack([X, Q])))
    said = []
    monkeypatch.setattr(display, "say", said.append)
    sheets = chapter("pictures", queries="four").shown["picture-sheets"][0]
    assert list(sheets["file"]) == names
    assert list(sheets["sheet"]) == [
        "probably yes",
        "probably no",
        "borderline",
        "unlike the examples",
    ]
    assert own_pictures.ADD_EXAMPLES in said  # Twelve of the twenty are a coin's toss.


def test_a_users_folders_give_the_csv_and_the_probe(chapter, capsys):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.set_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes, image_size=28)).save_pretrained("m")
    Path("m/preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 28, "width": 28}}'
    )
    paint({"asked/=1+1.png": BLUE, "asked/more/$x^$, <b>.png": RED})
    given = {"model": "m", "examples": "seen", "queries": "asked"}
    run = chapter("pictures", **given, csv="out/scores.csv", probe="gpp.safetensors")

    assert "judged_probability is that of “Red”" in capsys.readouterr().out
    written = pd.read_csv("out/scores.csv")
    assert list(written) == ["file", "judged_probability", "alea", "episteme", "latent_variance"]
    assert list(written["file"]) == ["'=1+1.png", "a.png", "more/$x^$, <b>.png"]
    assert list(written["judged_probability"] > 0.5) == [False, True, True]
    A = pb.extract("m", ["seen/blue/a.png", "seen/Red/a.PNG"])
    for gpp in (pb.GPP().fit(A, [0, 1]), pb.load_probe("gpp.safetensors")):
        said = gpp.measures(A[[0, 1, 1]])
        for column in list(written)[1:]:
            np.testing.assert_allclose(written[column], getattr(said, column), atol=1e-4)
    assert "finding-pictures-accuracy" not in run.shown  # One example of each allows none.
    own_pictures.destinations("out/scores.csv", "gpp.safetensors")  # A second run replaces them.


def test_folders_are_read_as_people_keep_them(caplog):
    paint({"seen/Red/2024/b.JPeG": RED, "seen/Red/.cache/c.png": RED, "elsewhere/d.png": RED})
    paint({"seen/__MACOSX/a.png": RED, "seen/loose.png": RED, os.fsdecode(b"asked/\xe9.png"): RED})
    for name in ("seen/Red/Thumbs.db", "seen/Red/._a.PNG", "seen/.DS_Store", "asked/notes.txt"):
        Path(name).write_text("no picture")
    Path("asked/linked").symlink_to("../elsewhere")
    Path("asked/loop").symlink_to(".")
    pictures = read_folders("seen", "asked")
    assert (pictures.classes, list(pictures.labels)) == (["blue", "Red"], [0, 1, 1])
    assert pictures.names == ["a.png", "linked/d.png", "\\xe9.png"]
    passed_over = ("notes.txt", "loose.png", "Thumbs.db")
    assert [name in caplog.text for name in passed_over] == [True, True, False]


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        (["seen/green/a.png"], {}, "two folders.*has 3: 'blue', 'green', 'Red'"),
        (["one/red/a.png"], {"examples": "one"}, "two folders.*has 1: 'red'"),
        ([], {"examples": "asked"}, "two folders.*has none"),
        (["two/a/a.png", "two/b/a.txt"], {"examples": "two"}, "two/b holds no picture"),
        (["empty/Thumbs.db"], {"queries": "empty"}, "empty holds no picture"),
        ([], {"queries": 2024}, "2024 is not one"),
        ([], {"queries": ""}, "parameter queries"),
        ([], {"examples": "", "queries": ""}, "parameter examples"),
        (["seen/Red/cut.jpg", "asked/b.HEIC"], {}, r"(?s)2 of 5 pictures.*cut\.jpg.*b\.HEIC"),
    ],
)
def test_what_is_wrong_with_a_folder_is_named(files, given, message):
    for name in files:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("no picture")
    with pytest.raises(pb.ProbebookError, match=message):
        own_pictures.choose(**{"model": "m", "examples": "seen", "queries": "asked"} | given)


def test_nothing_of_the_users_is_replaced():
    Path("annotated.csv").write_text(",".join([*own_pictures.COLUMNS, "my label\n"]))
    for name in ("annotated.csv", "asked/a.png", "asked"):
        for given in ((name, ""), ("", name)):
            with pytest.raises(pb.ProbebookError, match="exists and is not"):
                own_pictures.destinations(*given)
    with pytest.raises(pb.ProbebookError, match="of its own"):
        own_pictures.destinations("new", "./new")


def test_a_build_sets_none_of_its_parameters():
    everything = chapters.all_chapters()
    (pictures,) = (chapter for chapter in everything if chapter.name == "pictures")
    assert pictures.changes({"model": "gpt2", "seed": 1}) == {}
    with pytest.raises(pb.ProbebookError, match="examples"):
        parameters.check_parameters({"examples": "seen"}, everything)
