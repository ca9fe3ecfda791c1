"""A file of arrays comes back as it was given, or is not written at all."""

import os

import numpy as np
import pytest
import safetensors.numpy

from probebook.disk import write_atomically
from probebook.errors import ProbebookError
from probebook.store.tensorfile import PROBE


def test_arrays_of_any_layout_come_back_equal(tmp_path):
    grid = np.arange(12.0).reshape(3, 4)
    arrays = {
        "transposed": grid.T,
        "strided": grid[::-1, ::2],
        "broadcast": np.broadcast_to(np.array([True, False]), (3, 2)),
        "half": grid.astype(np.float16),
        "scalar": np.array(0.5),
        "empty": np.empty((0, 4)),
    }
    PROBE.write(tmp_path / "file", {}, arrays)
    _, loaded = PROBE.read(tmp_path / "file")
    for name, values in arrays.items():
        np.testing.assert_array_equal(loaded[name], values, strict=True)


def test_a_file_has_the_permissions_of_any_other(tmp_path):
    PROBE.write(tmp_path / "file", {}, {"a": np.ones(1)})
    (tmp_path / "other").touch()
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "other").stat().st_mode


def test_a_full_disk_keeps_the_old_file_and_leaves_no_other(tmp_path, monkeypatch):
    def fill_the_disk(_, path, __):
        path.write_bytes(b"half")
        raise safetensors.SafetensorError("I/O error: No space left on device")

    PROBE.write(tmp_path / "file", {}, {"a": np.ones(1)})
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(ProbebookError, match=r"Cannot write to .*file: .*No space left"):
        PROBE.write(tmp_path / "file", {}, {"a": np.zeros(1)})
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    assert PROBE.read(tmp_path / "file")[1]["a"] == 1


@pytest.mark.parametrize(
    "write",
    [
        lambda path: PROBE.write(path, {}, {"a": np.ones(1)}),
        lambda path: write_atomically(path, b"a"),
    ],
)
def test_a_link_a_pipe_and_a_mode_outlive_a_write(tmp_path, write):
    link, target, pipe = tmp_path / "link", tmp_path / "new" / "target", tmp_path / "pipe"
    link.symlink_to(target)
    write(link)
    expected = target.read_bytes()
    for mode in (0o600, 0o660):
        target.write_bytes(b"old")
        target.chmod(mode)
        write(link)
        assert (link.is_symlink(), target.read_bytes()) == (True, expected)
        assert target.stat().st_mode & 0o777 == mode
    os.mkfifo(pipe)
    for refused in (write, PROBE.check_destination):
        with pytest.raises(ProbebookError, match="a pipe"):
            refused(pipe)
    assert pipe.is_fifo()
