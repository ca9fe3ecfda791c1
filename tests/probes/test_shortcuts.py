"""An edited loss is what trains, and private kernels have public stand-ins."""

import ast
import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import probebook as pb
from probebook import hardware
from probebook.extraction.fast_cpu import use_fast_kernels
from probebook.probes import descent, losses, shortcuts

NAMES = ["ccs", "supervised", "md", "ma", "smr"]
CEILING = "100 * (torch.maximum(p_negative, p_positive) - 0.995).clamp(min=0)"


def test_the_checksums_are_those_of_the_losses():
    """After changing a loss for good, change its shortcut too, and then its checksum."""
    nodes = ast.parse(inspect.getsource(losses)).body
    now = {n.name: shortcuts.checksum(n) for n in nodes if isinstance(n, ast.FunctionDef)}
    assert {name: now[name] for name in shortcuts._CHECKSUMS} == shortcuts._CHECKSUMS
    assert all(map(shortcuts.unedited, NAMES))


@pytest.mark.parametrize(
    ("name", "value", "edited"),
    [("_root", lambda v: v.sqrt(), ["ma", "smr"]), ("TINY", 0.1, ["ma", "smr"]),
     ("ccs", torch.maximum, ["ccs"])],
)  # fmt: skip
def test_an_edit_counts_for_the_losses_that_reach_it(monkeypatch, name, value, edited):
    monkeypatch.setattr(losses, name, value)
    assert [name for name in NAMES if not shortcuts.unedited(name)] == edited


def test_an_edit_in_the_file_that_bites_late_is_trained(planted, tmp_path):
    X, _ = planted(signal=4)
    np.save(tmp_path / "X.npy", X)
    assert pb.CCS(epochs=300, restarts=1, random_state=0).fit(X).outputs(X).max() > 0.999
    package = tmp_path / "probebook"
    shutil.copytree(Path(pb.__file__).parent, package, ignore=shutil.ignore_patterns("*.safe*"))
    source = inspect.getsource(losses).replace("Equation 2", "Reworded\n")
    source = source.replace("(consistency + confidence)", f"(consistency + confidence + {CEILING})")
    (package / "probes" / "losses.py").write_text(source.replace("Appendix B", "Reworded"), "utf-8")
    code = f"""
import numpy as np, probebook as pb
from probebook.probes.shortcuts import unedited
X = np.load("X.npy")
print(pb.CCS(epochs=300, restarts=1, random_state=0).fit(X).outputs(X).max())
print(*filter(unedited, {NAMES}))
"""
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=variables)
    highest, *kept = printed.decode().split()
    assert float(highest) < 0.998
    assert kept == NAMES[1:]


@pytest.mark.parametrize(
    ("name", "probe"),
    [("ccs", pb.CCS()), ("supervised", pb.SupervisedProbe()), ("md", pb.MD()), ("ma", pb.MA()),
     ("smr", pb.SMR())],
)  # fmt: skip
def test_an_edit_that_waits_for_its_hundredth_call_is_trained(planted, monkeypatch, name, probe):
    (X, y), original, calls = planted(), getattr(losses, name), []
    probe.set_params(epochs=200, restarts=1, random_state=0)
    before, component = probe.fit(X, y).direction_, pb.DisplacementPCA().fit(X).direction_

    def turning(*arguments, **named):
        calls.append(None)
        return original(*arguments, **named) * (1 if len(calls) < 100 else -1)

    monkeypatch.setattr(losses, name, turning)
    assert abs(probe.fit(X, y).direction_ @ before) < 0.99
    np.testing.assert_array_equal(pb.DisplacementPCA().fit(X).direction_, component)


def changed(*_, **__):
    raise TypeError("takes other arguments now")


@pytest.mark.parametrize("kernel", [None, changed, lambda *_, **__: None])
def test_training_survives_a_change_to_the_private_adamw(planted, monkeypatch, kernel):
    X, _ = planted()
    assert descent._can_fuse(torch.device("cpu"))
    probes = [pb.CCS(epochs=40, random_state=0), pb.MA(epochs=40, random_state=0)]
    before = [probe.fit(X).direction_ for probe in probes]
    monkeypatch.setattr(torch, "_fused_adamw_", kernel)
    if kernel is None:
        monkeypatch.delattr(torch, "_fused_adamw_")
    with torch.inference_mode():
        after = [probe.fit(X).direction_ for probe in probes]
    np.testing.assert_allclose(after, before, atol=1e-5)  # float32, rounded in another order.


@pytest.mark.parametrize("name", ["_linear_pointwise", "_reorder_linear_weight"])
@pytest.mark.parametrize("operator", [None, changed, lambda x, *_: torch.zeros_like(x)])
def test_products_survive_a_change_to_onednn(planted, monkeypatch, name, operator):
    if not hardware.has_one_dnn():
        pytest.skip("This machine does not use oneDNN.")
    (X, _), probe = planted(), pb.CCS(epochs=40, random_state=0)
    network, x = torch.nn.Sequential(torch.nn.Linear(3, 2)), torch.ones(1, 3)
    direction, output = probe.fit(X).direction_, network(x)
    monkeypatch.setattr(torch.ops.mkldnn, name, operator)
    use_fast_kernels(network)
    torch.testing.assert_close(network(x), output)
    np.testing.assert_allclose(probe.fit(X).direction_, direction, atol=1e-5)
