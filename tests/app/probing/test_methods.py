"""`--method` files that import modules of their own."""

import sys
from pathlib import Path

import numpy as np
import pytest

import probebook as pb
from probebook.probes.custom import train_user_method
from probebook_app.probing.methods import load_methods

# For each way to import: the method's file, the module that holds its VALUE, and other modules.
LAYOUTS = {
    "at the top": ("import utils\ndef f(): return utils.VALUE", "utils.py", {}),
    "in a function": ("def f():\n from utils import VALUE\n return VALUE", "utils.py", {}),
    "by name": (
        "import importlib\ndef f(): return importlib.import_module('utils').VALUE",
        "utils.py",
        {},
    ),
    "a package": (
        "def f():\n from pk import sub\n return sub.VALUE",
        "pk/sub.py",
        {"pk/__init__.py": ""},
    ),
    "a bare folder": ("def f():\n import pk.sub\n return pk.sub.VALUE", "pk/sub.py", {}),
    "relative": (
        "def f():\n import pk\n return pk.VALUE",
        "pk/sub.py",
        {"pk/__init__.py": "from .sub import VALUE"},
    ),
}


@pytest.fixture(params=LAYOUTS)
def write(request, tmp_path):
    """`write(name, value)` makes a folder whose method returns that value, and gives its entry."""
    method, module, others = LAYOUTS[request.param]

    def write(name, value):
        files = {"m.py": f"{method}\n{name} = f", module: f"VALUE = {value}", **others}
        for file, text in files.items():
            path = Path(tmp_path, name, file)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return f"{tmp_path / name / 'm.py'}:{name}"

    return write


def values(*entries):
    return [probe.loss() for probe in load_methods(entries).values()]


def test_two_different_modules_of_one_name_are_refused(write):
    with pytest.raises(pb.ProbebookError, match=r"would get .*/A/.* its own .*/B/.*Rename"):
        load_methods([write("A", 1), write("B", 2)])


def test_copies_of_one_module_are_no_clash(write):
    assert values(write("A", 1), write("B", 1)) == [1, 1]


def test_a_later_load_sees_an_edit_or_another_folder(write):
    assert values(write("A", 1)) == [1]
    assert values(write("A", 20)) == [20]
    assert values(write("B", 3)) == [3]


def test_a_module_that_an_installed_one_hides_is_refused(tmp_path):
    (tmp_path / "statistics.py").write_text("VALUE = 1")
    (tmp_path / "m.py").write_text("def f():\n import statistics")
    with pytest.raises(pb.ProbebookError, match="imports statistics"):
        load_methods([f"{tmp_path / 'm.py'}:f"])


@pytest.mark.parametrize("lam", [None, "auto", [0.1, 0.2]])
def test_a_lambda_that_is_no_number_is_left_out(lam, planted):
    class Mine(pb.DisplacementPCA):
        lam_ = lam

    X, y = planted(templates=1)
    found = train_user_method("Mine", Mine(), X, y, X)
    assert "lambda" not in found
    assert np.mean(found["answers"].ravel() == y) > 0.9


@pytest.mark.parametrize("add", ["insert(0, folder)", "append(folder)"])
def test_modules_in_folders_that_the_files_add_themselves_clash_too(tmp_path, monkeypatch, add):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name in "AB":
        folder = tmp_path / name / "src"
        folder.mkdir(parents=True)
        (folder / "utils.py").write_text(f"VALUE = {name!r}")
        (tmp_path / name / "m.py").write_text(
            f"import sys\nfolder = {str(folder)!r}\nsys.path.{add}\n"
            f"def {name}():\n import utils\n return utils.VALUE"
        )
    with pytest.raises(pb.ProbebookError, match="in place of its own"):
        load_methods([f"{tmp_path / name / 'm.py'}:{name}" for name in "AB"])
