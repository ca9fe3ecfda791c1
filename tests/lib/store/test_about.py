"""What a saved probe says of itself: its class, its `about`, and its format version."""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import probebook as pb
from probebook.store.tensorfile import PROBE
from probebook_app.probing.export import export_arrays


@pytest.fixture
def probe(planted):
    return pb.MD().fit(*planted())


@pytest.mark.parametrize("kind", [pb.MD, pb.MassMean])
def test_a_fit_forgets_what_was_loaded(kind, planted, tmp_path):
    X, y = planted()
    first = kind().fit(X, y, answer_order=np.tile([0, 1], (len(y), 1)))
    first.class_difference_ = np.ones(12)
    pb.save_probe(first, tmp_path / "p", {"model": "old"})
    again = pb.load_probe(tmp_path / "p").fit(100 * X, y)
    with pytest.raises(pb.ProbebookError, match="does not hold its class gap"):
        pb.steering_vector(again)
    pb.save_probe(again, tmp_path / "again")
    pb.save_probe(kind().fit(100 * X, y), tmp_path / "fresh")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "fresh").read_bytes()


@pytest.mark.parametrize("name", ["MD", "CCS", "Mine"])
def test_a_subclass_is_refused_with_names_that_exist(name, planted, tmp_path):
    subclass = type(name, (pb.MD,), {})
    with pytest.raises(pb.ProbebookError, match="Pickle a subclass") as refusal:
        pb.save_probe(subclass().fit(*planted()), tmp_path / "p")
    offered = re.search("own (.*), and not", str(refusal.value))[1].split(", ")
    assert set(offered) <= set(pb.__all__)
    assert not (tmp_path / "p").exists()


@pytest.mark.parametrize(
    ("about", "stored"),
    [
        ({"by_layer": {2: 0.7, 10: 0.8}}, {"by_layer": {"2": 0.7, "10": 0.8}}),
        ({1: 0, "a": 0, None: 0, (1, 2): 0}, {"1": 0, "a": 0, "null": 0, "[1, 2]": 0}),
        ({"layer": np.int64(3), np.int8(2): [np.True_]}, {"layer": 3, "2": [True]}),
        ({"a": np.eye(1, dtype=np.float32), "model": Path("m")}, {"a": [[1.0]], "model": "m"}),
    ],
)
def test_about_is_stored_as_json(about, stored, probe, tmp_path):
    pb.save_probe(probe, tmp_path / "p", about)
    assert pb.load_probe(tmp_path / "p").about_ == stored


@pytest.mark.parametrize(
    ("about", "message"),
    [({"a": [0, object()]}, r"about\['a'\]\[1\] is a object"), ({1: 0, "1": 0}, "two keys")],
)
def test_what_about_cannot_hold_is_named(about, message, probe, tmp_path):
    with pytest.raises(pb.ProbebookError, match=message):
        pb.save_probe(probe, tmp_path / "p", about)


@pytest.mark.parametrize("keys", [(2, 10), (-1, -2), (2.5, 10.5)])
def test_a_file_whose_keys_were_sorted_as_numbers_opens(keys, probe, tmp_path):
    """The file is written as the releases wrote it."""
    path = tmp_path / "p"
    pb.save_probe(probe, path)
    header, tensors = PROBE.read(path)
    header |= {"format_version": 1, "about": {"by_layer": dict.fromkeys(keys, 0.7)}}
    checksum = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, values in sorted(tensors.items()):
        checksum.update(f"{name} {values.dtype} {values.shape}".encode() + values.tobytes())
    text = json.dumps(header | {"checksum": checksum.hexdigest()}, sort_keys=True)
    safetensors.numpy.save_file(tensors, path, {PROBE.key: text})
    assert pb.load_probe(path).about_ == {"by_layer": {str(key): 0.7 for key in keys}}
    safetensors.numpy.save_file(tensors, path, {PROBE.key: text.replace(": 0.7", ": 0.8")})
    with pytest.raises(pb.ProbebookError, match="damaged"):
        pb.load_probe(path)


@pytest.mark.parametrize(
    "about", [{"pool": "mean"}, {"messages": "chat"}, {"files": ["a", "b"]}, {"a": 1}]
)
def test_every_probe_is_written_as_version_4(about, probe, tmp_path):
    pb.save_probe(probe, tmp_path / "p", about)
    assert PROBE.header(tmp_path / "p")["format_version"] == 5
    loaded = pb.load_probe(tmp_path / "p")
    assert loaded.about_ == about
    assert export_arrays(loaded).get("pool") == about.get("pool")
