"""The cache reuses the library's results, and never returns a stale or a damaged one."""

import errno
import importlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import torch

import probebook as pb
from probebook.store import cache
from probebook.store.cache import cached_map

CHAPTER = """
import os
import numpy as np

FACTOR = 2

def helper(value):
    return FACTOR * value

def experiment(value):
    return {"out": np.array(helper(value)), "process": np.array(os.getpid())}
"""


def run_cells(source, monkeypatch):
    """Define things in `__main__`, as a kernel does, and return that module."""
    main = type(sys)("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    exec(source, vars(main))
    return main


def stamped(value, transform=None):
    if value < 0:
        raise KeyboardInterrupt
    out = transform(value) if transform else 2 * value
    return {"out": np.array([out]), "stamp": np.frombuffer(os.urandom(8), np.int64)}


@pytest.fixture(autouse=True)
def as_if_in_the_library(monkeypatch):
    """This file's functions count as the library's, and run in this process."""
    package = __name__.partition(".")[0]
    monkeypatch.setattr(cache, "_COVERED_BY_KEY", (*cache._COVERED_BY_KEY, package))
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)


def test_an_interrupted_run_keeps_what_it_finished(private_cache):
    with pytest.raises(KeyboardInterrupt):
        cached_map(stamped, [(1,), (2,), (-1,)])
    assert [path.suffix for path in (private_cache / "results").iterdir()] == [".safetensors"] * 2
    first, again = (cached_map(stamped, [(3,), (2,), (1,), (3,)]) for _ in range(2))
    assert [result["out"][0] for result in first] == [6, 4, 2, 6]
    assert [result["stamp"] for result in first] == [result["stamp"] for result in again]
    assert len(list(private_cache.rglob("*.safetensors"))) == 3


def test_a_file_system_without_locks_still_caches(private_cache, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    first, again = (cached_map(stamped, [(1,)])[0] for _ in range(2))
    assert first["stamp"] == again["stamp"]
    assert not list(private_cache.rglob("*.lock"))


@pytest.mark.parametrize("where", [0, 20, -1])
def test_a_damaged_entry_is_computed_again(private_cache, where):
    cached_map(stamped, [(1,)])
    (path,) = private_cache.rglob("*.safetensors")
    content = bytearray(path.read_bytes())
    content[where] ^= 1
    path.write_bytes(content)
    assert cached_map(stamped, [(1,)])[0]["out"] == 2
    assert path.read_bytes() != content


@pytest.mark.parametrize(
    ("old", "new", "right"),
    [("FACTOR = 2", "FACTOR = 5", 15), ("FACTOR * value", "FACTOR + value", 5)],
)
def test_an_edited_chapter_is_never_served_stale(monkeypatch, old, new, right):
    for source, expected in [(CHAPTER, 6), (CHAPTER.replace(old, new), right)]:
        chapter = run_cells(source, monkeypatch)
        assert cached_map(chapter.experiment, [(3,)])[0]["out"] == expected
        assert cached_map(stamped, [(3, chapter.helper)])[0]["out"] == expected


def test_an_edit_of_the_library_computes_again(monkeypatch, private_cache):
    (before,) = cached_map(stamped, [(1,)])
    monkeypatch.setattr(cache, "source_digest", lambda _: "edited")
    # This process still runs the old code, so its result must not be stored as the new code's.
    (during,) = cached_map(stamped, [(1,)])
    assert len(list(private_cache.rglob("*.safetensors"))) == 1
    monkeypatch.setitem(cache._IMPORTED, "probebook", cache._package_digest("probebook"))
    (after,) = cached_map(stamped, [(1,)])
    assert len({result["stamp"][0] for result in (before, during, after)}) == 3


APPLICATION = """
import os
import numpy as np
from probebook.store.cache import cacheable

@cacheable
def stamped():
    return {"stamp": np.frombuffer(os.urandom(8), np.int64)}
"""


def test_an_edit_of_an_application_computes_its_results_again_and_keeps_the_librarys(
    tmp_path, monkeypatch, private_cache, planted
):
    source = tmp_path / "application" / "__init__.py"
    source.parent.mkdir()
    source.write_text(APPLICATION)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(cache, "_IMPORTED", dict(cache._IMPORTED))
    application = importlib.import_module("application")
    cell = pb.Cell("m", "", "d", *planted(templates=1), np.arange(120) < 72)

    def stamp_and_entries():
        pb.compare_cells(cell, "PCA")
        (result,) = cached_map(application.stamped, [()])
        return result["stamp"][0], len(list(private_cache.rglob("*.safetensors")))

    before = stamp_and_entries()
    assert stamp_and_entries() == before
    source.write_text(APPLICATION + "EDITED = True")
    during = stamp_and_entries()  # This process still runs the old code, so nothing is stored.
    del cache._IMPORTED["application"]  # As after a restart.
    importlib.reload(application)
    after = stamp_and_entries()
    assert stamp_and_entries() == after
    # An edit of the library reaches the results of both.
    digest_of = cache.source_digest
    monkeypatch.setattr(
        cache, "source_digest", lambda path: "new" if path.name == "probebook" else digest_of(path)
    )
    cache._IMPORTED["probebook"] = cache._package_digest("probebook")
    stamps, entries = zip(before, during, after, stamp_and_entries(), strict=True)
    assert (len(set(stamps)), entries) == (4, (2, 2, 3, 5))


def test_another_process_finds_the_same_trained_probes(private_cache):
    code = """
import numpy as np
from probebook.probes.protocol import Protocol, train_group
from probebook.store.cache import cached_map
pairs = np.random.default_rng(0).normal(size=(20, 1, 2, 4)).astype(np.float32)
cached_map(train_group, [(pairs, np.arange(20) % 2, Protocol(epochs=2), ("CCS", "Random"))])
"""
    exec(code, {})
    (entry,) = private_cache.rglob("*.safetensors")
    written = entry.stat().st_mtime_ns
    subprocess.run([sys.executable, "-c", code], check=True)
    assert list(private_cache.rglob("*.safetensors")) == [entry]
    assert entry.stat().st_mtime_ns == written


def test_workers_run_a_chapters_function_unless_their_library_differs(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    names = {"__name__": "__main__"}
    exec(CHAPTER, names)
    for library, on_workers in [(cache._IMPORTED["probebook"], True), ("an older one", False)]:
        monkeypatch.setitem(cache._IMPORTED, "probebook", library)
        results = cached_map(names["experiment"], [(1,), (2,)])
        assert [result["out"] for result in results] == [2, 4]
        assert [result["process"] != os.getpid() for result in results] == [on_workers] * 2


CALLS_MADE, FIRST_BEGUN, SECOND_MADE = [], threading.Event(), threading.Event()


def wait_for_the_second(number):
    CALLS_MADE.append(number)
    if number == 0:
        FIRST_BEGUN.set()
    else:
        SECOND_MADE.set()
    assert SECOND_MADE.wait(60)
    return {"out": np.array(number)}


def test_chapters_side_by_side_share_the_calls_between_them():
    """The first call lasts until the other caller has passed it over, and made the second."""
    with ThreadPoolExecutor() as pool:
        first = pool.submit(cached_map, wait_for_the_second, [(0,), (1,)])
        assert FIRST_BEGUN.wait(60)
        both = [cached_map(wait_for_the_second, [(0,), (1,)]), first.result()]
    assert CALLS_MADE == [0, 1]
    assert [[result["out"] for result in results] for results in both] == [[0, 1]] * 2
