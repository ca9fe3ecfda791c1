import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import torch

from probebook.probes import losses
from probebook.probes.protocol import Protocol, train_methods
from probebook.store import cache
from probebook.store.cache import cached_map
from probebook.store.fingerprint import fingerprint

CHAPTER = """
import functools, os
from dataclasses import dataclass
import numpy as np

FACTOR = 2

@dataclass
class Shift:
    by: int = 0

    @functools.cached_property
    def twice(self):
        return 2 * self.by

@functools.cache
def helper(value, power=1):
    return [FACTOR * v**power for v in [value]][0]

def experiment(value):
    return {"out": np.array(helper(value) + Shift().twice), "process": np.array(os.getpid())}
"""


def defined(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names["experiment"]


def stamped(value):
    if value < 0:
        raise KeyboardInterrupt
    return {"out": np.array([2 * value]), "stamp": np.frombuffer(os.urandom(8), np.int64)}


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)


def test_an_interrupted_run_keeps_what_it_finished(private_cache):
    with pytest.raises(KeyboardInterrupt):
        cached_map(stamped, [(1,), (2,), (-1,)])
    assert len(list(private_cache.rglob("*.safetensors"))) == 2
    first, again = (cached_map(stamped, [(3,), (2,), (1,)]) for _ in range(2))
    assert [result["out"][0] for result in first] == [6, 4, 2]
    assert [result["stamp"] for result in first] == [result["stamp"] for result in again]
    assert len(list(private_cache.rglob("*.safetensors"))) == 3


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
    [("helper(value) +", "1 + helper(value) +", 7), ("FACTOR = 2", "FACTOR = 5", 15),
     ("power=1", "power=2", 18), ("v**power", "v**0", 2), ("int = 0", "int = 1", 8),
     ("2 * self.by", "2 + self.by", 8)],
)  # fmt: skip
def test_an_edited_chapter_is_never_served_stale(old, new, right):
    assert cached_map(defined(CHAPTER), [(3,)])[0]["out"] == 6
    assert cached_map(defined(CHAPTER.replace(old, new)), [(3,)])[0]["out"] == right


def test_an_edit_elsewhere_in_a_chapter_keeps_the_cache():
    assert fingerprint(defined(f"other = 1\n\n{CHAPTER}")) == fingerprint(defined(CHAPTER))


def test_the_key_follows_the_loss_that_is_loaded_and_the_settings(monkeypatch):
    before = fingerprint(train_methods)
    assert fingerprint(train_methods) == before
    assert fingerprint(Protocol()) == fingerprint(Protocol()) != fingerprint(Protocol(seed=1))
    monkeypatch.setattr(losses, "TINY", 1e-3)
    assert fingerprint(train_methods) != before


def test_what_cannot_be_read_is_never_reused():
    lock = threading.Lock()
    assert fingerprint(lock) != fingerprint(lock)


def test_another_process_finds_the_same_key():
    code = "from probebook.probes.protocol import train_methods as f; import probebook as pb; "
    code += "from probebook.store.fingerprint import fingerprint as p; print(p([f, pb.MD(0.3)]))"
    here = {}
    exec(code.replace("print(", "key = ("), here)
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == here["key"]


def test_workers_run_a_chapters_function_unless_their_library_differs(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    # functools' caches cannot be pickled, so with them the function would run here.
    source = CHAPTER.replace("@functools.cache\n", "").replace("functools.cached_", "")
    source = source.replace("FACTOR * v", "losses.TINY * v") + "from probebook.probes import losses"
    for tiny, on_workers in ((losses.TINY, True), (5.0, False)):
        monkeypatch.setattr(losses, "TINY", tiny)  # As if the file had changed since its import.
        results = cached_map(defined(source), [(1,), (2,)])
        assert [result["out"] for result in results] == [tiny, 2 * tiny]
        assert [result["process"] != os.getpid() for result in results] == [on_workers] * 2


def test_processes_with_one_core_share_the_calls_between_them(monkeypatch):
    """The first call lasts until the other caller has passed it over, and made the second."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(cache, "fingerprint", repr)
    made, begun, passed = [], threading.Event(), threading.Event()

    def work(k):
        made.append(k)
        (passed if k else begun).set()
        assert passed.wait(60)
        return {"out": np.array(k)}

    with ThreadPoolExecutor() as pool:
        first = pool.submit(cached_map, work, [(0,), (1,)])
        assert begun.wait(60)
        both = [cached_map(work, [(0,), (1,)]), first.result()]
    assert made == [0, 1]
    assert [[result["out"] for result in results] for results in both] == [[0, 1]] * 2
