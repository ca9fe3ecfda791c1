"""Teach nbval to compare numbers within the tolerances of tolerances.toml."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest
from nbval.plugin import IPyNbCell

# The comparison itself is tests/regression.py.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
import regression

RULES = regression.read_rules(Path(__file__).with_name("tolerances.toml"))
MOST_REPORTED = 20


def compare_outputs(cell: Any, test: Sequence[Any], ref: Sequence[Any], **_: Any) -> bool:
    """Return whether a cell's new outputs, `test`, match the committed ones, `ref`."""
    moved = [str(change) for change in regression.changes(ref, test, RULES) if not change.tolerated]
    cell.comparison_traceback = moved[:MOST_REPORTED]
    if len(moved) > MOST_REPORTED:
        cell.comparison_traceback.append(f"… and {len(moved) - MOST_REPORTED} more")
    return not moved


IPyNbCell.compare_outputs = compare_outputs


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Fail on an unexecuted cell, which nbval would run and pass with nothing to compare."""
    if isinstance(item, IPyNbCell) and item.cell.execution_count is None:
        pytest.fail("This cell was never executed. Run `make refresh`.", pytrace=False)


def pytest_configure(config: pytest.Config) -> None:
    """Start from an empty cache. xdist's workers inherit it, and so share what they train."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        environment = pytest.MonkeyPatch()
        config.add_cleanup(environment.undo)
        environment.setenv("PROBEBOOK_CACHE", cache.name)
