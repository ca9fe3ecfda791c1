"""Compare a notebook's outputs with the committed ones, number by number.

An output that carries its numbers is judged by them alone. Any other is judged by its text, in
which numbers may move too. notebooks/conftest.py hands this comparison to nbval, and
notebooks/tolerances.toml holds the rules.
"""

import math
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from probebook_app.chapter import numbers

DECIMAL = re.compile(r"[-−]?\d+(?:(?:\.\d+)?e[-−+]\d+|\.\d+)")
# A resample can hold one test pair five times. So a pair that changes sides moves the end of an
# interval several times as far as it moves the estimate.
END_ALLOWANCE = 0.02
# What float32's rounding may do to a difference that should be zero.
ROUNDING = 1e-5


@dataclass(frozen=True)
class Rule:
    """A tolerance for the values whose table, row and column each match one of the patterns.

    A row is matched by its texts, written as "|first|second|".
    """

    name: str
    tolerance: float
    tables: Sequence[str] = ("*",)
    rows: Sequence[str] = ("*",)
    columns: Sequence[str] = ("*",)

    def covers(self, table, row_texts, column):
        """Return whether the rule applies to this value."""
        row = f"|{'|'.join(row_texts)}|"
        return (
            any(fnmatchcase(table, pattern) for pattern in self.tables)
            and any(fnmatchcase(row, pattern) for pattern in self.rows)
            and any(fnmatchcase(column, pattern) for pattern in self.columns)
        )


EXACT = Rule("structure", 0)


@dataclass(frozen=True)
class Change:
    """One value, as it was committed and as it is in this run.

    `allowance` is what rounding or resampling adds to the rule's tolerance.
    """

    where: str
    old: Any
    new: Any
    rule: Rule
    allowance: float = 0

    @property
    def size(self):
        """How far the value moved beyond its allowance. Any change to a non-number is infinite."""
        values = (self.old, self.new)
        if all(pd.isna(value) for value in values):
            return 0
        if any(isinstance(value, str | bool) or pd.isna(value) for value in values):
            return 0 if self.old == self.new else math.inf
        return max(abs(self.old - self.new) - self.allowance, 0)

    @property
    def tolerated(self):
        """Whether the change is within its rule's tolerance."""
        return self.size <= self.rule.tolerance * (1 + 1e-6)  # The excess is for rounding.

    def __str__(self):
        limit = self.rule.tolerance + self.allowance
        return (
            f"{self.where} was {self.old!r} and is {self.new!r} "
            f"({limit:g} allowed: {self.rule.name})"
        )


def read_rules(path):
    """Read the rules from a TOML file. The first rule that covers a value is its rule."""
    return [Rule(**rule) for rule in tomllib.loads(path.read_text("utf-8"))["rule"]]


def changes(old_outputs, new_outputs, rules):
    """Yield a `Change` for every value in one cell's outputs, whether it moved or not."""
    old_outputs = [output for output in old_outputs if output.get("name") != "stderr"]
    new_outputs = [output for output in new_outputs if output.get("name") != "stderr"]
    old_kinds, new_kinds = _mime_types(old_outputs), _mime_types(new_outputs)
    yield Change("the kinds of output", old_kinds, new_kinds, EXACT)
    if old_kinds != new_kinds:
        return
    for old, new in zip(old_outputs, new_outputs, strict=True):
        if numbers.MIME in old.get("data", ()):
            yield from _table_changes(old["data"][numbers.MIME], new["data"][numbers.MIME], rules)
        else:
            yield from _text_changes(_text(old), _text(new), rules)


def _mime_types(outputs):
    return repr([sorted(output.get("data", ["stream"])) for output in outputs])


def _table_changes(old_packed, new_packed, rules):
    name = old_packed["name"]
    old_frame, new_frame = numbers.unpack(old_packed), numbers.unpack(new_packed)
    old_shape = f"{name}: {len(old_frame)} rows of {list(old_frame)}"
    new_shape = f"{new_packed['name']}: {len(new_frame)} rows of {list(new_frame)}"
    yield Change("the table", old_shape, new_shape, EXACT)
    if old_shape != new_shape:
        return
    rows = zip(old_frame.to_dict("records"), new_frame.to_dict("records"), strict=True)
    for row_number, (old, new) in enumerate(rows, start=1):
        row_texts = [value for value in old.values() if isinstance(value, str)]
        for column in old:
            rule = next(rule for rule in rules if rule.covers(name, row_texts, str(column)))
            if column == "verdict" and _crossed_threshold(old, new):
                continue
            where = f"{name}, row {row_number} ({', '.join(row_texts)[:80]}), {column}"
            allowance = END_ALLOWANCE if column in ("low", "high") else 0
            yield Change(where, old[column], new[column], rule, allowance)


def _crossed_threshold(old, new):
    """Return whether an end of a claim's interval has crossed the claim's threshold.

    Its verdict may then turn to or from "undecided". The ends themselves are still compared.
    """
    if "threshold" not in old or "undecided" not in (old["verdict"], new["verdict"]):
        return False
    for end in ("low", "high"):
        old_margin = old[end] - old["threshold"]
        new_margin = new[end] - old["threshold"]
        if old_margin != new_margin and old_margin * new_margin <= 0:
            return True
    return False


def _text_changes(old_text, new_text, rules):
    if DECIMAL.sub("#", old_text) != DECIMAL.sub("#", new_text):
        yield Change("the text", old_text, new_text, EXACT)
        return
    rule = next(rule for rule in rules if rule.covers("text", [old_text], ""))
    without_tags = re.sub("<.*?>", "", old_text)
    where = f"a number in {without_tags[:60]!r}"
    for old, new in zip(DECIMAL.findall(old_text), DECIMAL.findall(new_text), strict=True):
        # Rounding can move the last digit by one.
        last_digit = 10.0 ** Decimal(old.replace("−", "-")).as_tuple().exponent
        # Many digits are printed to show that two computations agree, so they are held to those.
        as_printed = replace(rule, tolerance=min(rule.tolerance, max(10 * last_digit, ROUNDING)))
        yield Change(where, _to_float(old), _to_float(new), as_printed, allowance=last_digit)


def _to_float(decimal):
    return float(decimal.replace("−", "-"))


def _text(output):
    if "data" not in output:
        return output["text"]
    return "".join(output["data"][mime_type] for mime_type in sorted(output["data"]))
