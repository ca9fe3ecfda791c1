import shutil
import types
from pathlib import Path

import numpy as np
import pytest

from probebook import probes
from probebook.probes.protocol import Protocol
from probebook.store import cache

CALLS = []


def doubled(values, protocol):
    if values[0] < 0:
        raise KeyboardInterrupt
    CALLS.append(values[0])
    return {"out": 2 * values, "scalar": np.array(0.5)}


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(cache.joblib, "cpu_count", lambda: 1)
    CALLS.clear()


def calls(*values, protocol=None):
    return [(np.array([value]), protocol or Protocol()) for value in values]


def test_an_interrupted_run_keeps_what_it_finished():
    with pytest.raises(KeyboardInterrupt):
        cache.cached_map(doubled, calls(1, 2, -1))
    results = cache.cached_map(doubled, calls(3, 2, 1))
    assert [(result["out"][0], result["scalar"].shape) for result in results] == [
        (6, ()),
        (4, ()),
        (2, ()),
    ]
    assert CALLS == [1, 2, 3]


def test_other_settings_or_an_edited_loss_are_never_served_stale(tmp_path, monkeypatch):
    copy = shutil.copytree(Path(probes.__file__).parent, tmp_path / "probes")
    monkeypatch.setattr(cache, "probes", types.SimpleNamespace(__file__=copy / "__init__.py"))
    cache.cached_map(doubled, calls(1))
    cache.cached_map(doubled, calls(1))
    assert len(CALLS) == 1
    cache.cached_map(doubled, calls(1, protocol=Protocol(seed=1)))
    assert len(CALLS) == 2
    (copy / "losses.py").write_text((copy / "losses.py").read_text().replace("** 2", "** 4"))
    cache.cached_map(doubled, calls(1))
    assert len(CALLS) == 3
