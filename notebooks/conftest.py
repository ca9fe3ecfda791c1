"""Teach nbval to compare numbers within the tolerances of tolerances.toml."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
from nbval.plugin import IPyNbCell

from probebook.book import regression

RULES = regression.read_rules(Path(__file__).with_name("tolerances.toml"))


def compare_outputs(cell: Any, test: Sequence[Any], ref: Sequence[Any], **_: Any) -> bool:
    moved = [str(change) for change in regression.changes(ref, test, RULES) if not change.tolerated]
    cell.comparison_traceback = moved[:20] + [f"… and {len(moved) - 20} more"] * (len(moved) > 20)
    return not moved


IPyNbCell.compare_outputs = compare_outputs


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """nbval would run an unexecuted cell, compare nothing, and pass."""
    if isinstance(item, IPyNbCell) and item.cell.execution_count is None:
        pytest.fail("This cell was never executed. Run `make refresh`.", pytrace=False)


def pytest_configure(config: pytest.Config) -> None:
    """Start from an empty cache. xdist's workers inherit it, and so share what they train."""
    if not hasattr(config, "workerinput"):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, PROBEBOOK_CACHE=cache))
