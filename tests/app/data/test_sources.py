"""Files and hub data sets that are odd, or no rows at all, and the messages that they get."""

import bz2
import io
import json
import lzma
import pickle
import tarfile
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
import safetensors.numpy

from probebook import ProbebookError
from probebook_app.data import files
from probebook_app.data.sampling import draw
from probebook_app.data.sanity import check_pairs
from probebook_app.data.source import open_source
from probebook_app.options import DataOptions

ROW = {"negative": "a no", "positive": "a yes", "label": 1}
TEXT = b"negative,positive\na,b\n"
ASK = {"template": ["{q}"], "answers": ["No", "Yes"]}


def written(write):
    write(content := io.BytesIO())
    return content.getvalue()


def zipped(content):
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("rows.csv", TEXT)


def tarred(content):
    with tarfile.open(fileobj=content, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("rows.csv"))


FOREIGN = {
    "bzip2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "Feather": written(pd.DataFrame([ROW]).to_feather),
    "safetensors": safetensors.numpy.save({"a": np.ones(3)}),
    "npz": written(lambda content: np.savez(content, X=np.ones(3))),
    "npy": written(lambda content: np.save(content, np.ones(3))),
    "zip": written(zipped),
    "tar": written(tarred),
    "pickle": pickle.dumps([ROW]),
    "PNG": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_another_format_is_refused(tmp_path, kind):
    (tmp_path / "a.csv").write_bytes(FOREIGN[kind])
    with pytest.raises(ProbebookError, match=r"Cannot read .*a\.csv: (it is|no header row)"):
        open_source(str(tmp_path / "a.csv"), DataOptions())


@pytest.mark.parametrize("gap", ["\t", ","])
def test_a_stray_quote_cannot_swallow_rows(printed, gap):
    flags = ["--template", "{q}", "--answers", "No", "Yes"]
    text = 'q,label\n"Hello",1\n"Great film,0\nbad,0\nShe said wow",1\nok,1\n'.replace(",", gap)
    assert "line 3: a quotation mark joins" in printed(text, *flags, name="a.txt")
    meant = f'q{gap}label\n"Well, yes\nand no"{gap}1\n'
    assert printed(meant, *flags, name="a.txt")[0][1] == "Well, yes\nand no Yes"


def test_the_rows_of_a_json_object_are_where_the_columns_are(printed):
    expected = [tuple(ROW.values())]
    assert printed([ROW | {"evidence": [{"url": "u"}], "more": [{"a": 1}]}]) == expected
    assert printed([{"authors": [{"name": "n"}], "data": [ROW]}]) == expected
    assert "one row, or the rows in 'like'" in printed([ROW | {"like": [ROW]}])
    assert "several lists" in printed([{"train": [ROW], "test": [ROW]}])


@pytest.mark.parametrize("data", ["boolq.parquet", "boolq"])
def test_a_wild_timestamp_matters_only_where_it_is_used(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    when = pyarrow.array([2**62], pyarrow.timestamp("us"))
    item = pyarrow.StructArray.from_arrays([when, ["R"]], ["when", "q"])
    table = pyarrow.table({"when": when, "q": ["Q"], "item": item, "label": [1]})
    pyarrow.parquet.write_table(table, "boolq.parquet")

    def text(template):
        options = DataOptions(data_dir=".", template=(template,), answers=("No", "Yes"))
        return open_source(data, options).pair(0, 0).texts[0][1]

    assert text("{q} {item.q}") == "Q R Yes"
    with pytest.raises(ProbebookError, match=r"row 1.*'when' holds a timestamp.* cannot be read"):
        text("{when}")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_too_many_rows_are_refused(printed, monkeypatch, name):
    def text(count):
        if name == "a.csv":
            return "negative,positive\n" + '"a\nb",c\n\n' * count
        return json.dumps([ROW] * count) if name == "a.json" else [ROW] * count

    monkeypatch.setattr(files, "MAX_ROWS", 3)
    assert len(printed(text(3), name=name)) == 3
    assert "limit of 3 rows" in printed(text(4), name=name)


def test_a_sample_of_one_class_is_not_told_to_ask_for_fewer(tmp_path):
    (tmp_path / "a.csv").write_text("q,label\na,1\nb,1\n")
    source = open_source(str(tmp_path / "a.csv"), DataOptions(**ASK))
    with pytest.raises(ProbebookError, match="No row's label picks 'No'"):
        draw(source, size=2, seed=0, fits=bool)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`datasets` itself loads me/set, with two subsets, from a folder that stands for the hub."""
    import datasets
    import huggingface_hub

    (folder := tmp_path / "set").mkdir()
    card = "".join(f"- config_name: {name}\n  data_files: rows.csv\n" for name in ("one", "two"))
    (folder / "README.md").write_text(f"---\nconfigs:\n{card}---\n")
    (folder / "rows.csv").write_text("q,label\na,0\nb,1\n")
    load = datasets.load_dataset
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hub")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(huggingface_hub, "is_offline_mode", lambda: False)
    monkeypatch.setattr(huggingface_hub, "dataset_info", lambda *_, **__: None)
    monkeypatch.setattr(
        datasets,
        "load_dataset",
        lambda name, *more, **named: load(
            name if datasets.config.HF_HUB_OFFLINE else str(folder), *more, **named
        ),
    )
    return lambda **options: open_source("me/set", DataOptions(**ASK, **options))


def test_a_hub_dataset_lists_its_subsets_and_splits(hub):
    for subset in (None, "three"):
        with pytest.raises(ProbebookError, match=r"--subset with one of \['one', 'two'\]"):
            hub(subset=subset)
    with pytest.raises(ProbebookError, match=r"--split: .*\['train'\]"):
        hub(subset="one", split="test")


def test_a_cached_dataset_is_read_when_the_hub_is_down(hub, tmp_path, monkeypatch):
    import datasets

    def down(*_, **__):
        raise OSError("no route")

    expected = list(hub(subset="one").pairs(0))
    (tmp_path / "hub/set").rename(tmp_path / "hub/me___set")
    monkeypatch.setattr("huggingface_hub.dataset_info", down)
    assert list(hub(subset="one").pairs(0)) == expected
    with pytest.raises(ProbebookError, match=r"no route.*cache holds only.*'one'"):
        hub(subset="two")
    assert not datasets.config.HF_HUB_OFFLINE


@pytest.mark.parametrize("names", [["entailment", "other"], ["1", "2"]])
def test_a_label_map_takes_a_hub_datasets_own_names(hub, monkeypatch, names):
    import datasets

    rows = datasets.Dataset.from_dict({"q": ["a", "b"], "label": [0, 1]})
    rows = rows.cast_column("label", datasets.ClassLabel(names=names))
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: rows)
    source = hub(label_map=[f"{names[0]}=Yes", f"{names[1]}=No"])
    assert [pair.label for pair in source.pairs(0)] == [1, 0]


@pytest.mark.parametrize(
    ("column", "options"),
    [("statement", {}), ("q", ASK), ("q", {"template": ["{q}"], "answers": ["False", "True"]})],
)
def test_a_hub_datasets_classes_go_by_their_names(hub, monkeypatch, column, options):
    import datasets

    def opened(names, stored=None):
        rows = datasets.Dataset.from_dict({column: ["a", "b", "c"], "label": [0, 1, -1]})
        rows = rows.cast_column("label", datasets.ClassLabel(names=names))
        monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: rows)
        return open_source("me/set", DataOptions(**options), stored)

    def labels(source):
        return [pair.label for pair in source.pairs(0)]

    source = opened(["True", "False"])
    check_pairs(source, list(source.pairs(0)))
    assert labels(source) == labels(opened(["True", "False"], source.recipe)) == [1, 0, None]
    assert labels(opened(["false", "true"])) == [0, 1, None]
    # A file from before the names were followed still finds its rows.
    earlier = replace(source.recipe, label_names=("True", "False"))
    assert labels(opened(["True", "False"], earlier)) == [0, 1, None]
    source = opened(["correct", "incorrect"])
    with pytest.raises(ProbebookError, match="--label-map"):
        check_pairs(source, list(source.pairs(0)))
