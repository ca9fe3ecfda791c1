"""Compare a notebook's outputs with the committed ones, number by number.

An output that carries its numbers is judged by them alone. Any other is judged by its text, in
which numbers may move too.
"""

import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pandas as pd

from probebook.book import numbers

Output = Mapping[str, Any]
_NUMBER = re.compile(r"[-−]?\d+\.\d+")
# A resample can hold one test pair five times. So a pair that changes sides moves the end of an
# interval several times as far as it moves the estimate.
END_ALLOWANCE = 0.02


@dataclass(frozen=True)
class Rule:
    """A tolerance for the values whose table, row and column each match one of the patterns.

    `weight` names a column that holds the row's share of the pairs. A change is scaled by it.
    """

    name: str
    tolerance: float
    tables: Sequence[str] = ("*",)
    rows: Sequence[str] = ("*",)
    columns: Sequence[str] = ("*",)
    weight: str | None = None

    def covers(self, table: str, row: Sequence[str], column: str) -> bool:
        names = ((table, self.tables), (f"|{'|'.join(row)}|", self.rows), (column, self.columns))
        return all(any(fnmatchcase(name, p) for p in patterns) for name, patterns in names)


@dataclass(frozen=True)
class Change:
    """One value then and now. Where either is not a number, a difference is infinite.

    `allowance` is what rounding or resampling adds to the rule's tolerance.
    """

    where: str
    then: Any
    now: Any
    rule: Rule
    allowance: float = 0
    weight: float = 1

    @property
    def size(self) -> float:
        values = (self.then, self.now)
        if any(isinstance(value, str | bool) or pd.isna(value) for value in values):
            return 0 if all(map(pd.isna, values)) or self.then == self.now else math.inf
        return max(abs(self.then - self.now) * self.weight - self.allowance, 0)

    @property
    def tolerated(self) -> bool:
        return self.size <= self.rule.tolerance + 1e-9

    def __str__(self) -> str:
        allowed = (
            f"{(self.rule.tolerance + self.allowance) / self.weight:g} allowed: {self.rule.name}"
        )
        return f"{self.where} was {self.then!r} and is {self.now!r} ({allowed})"


def read_rules(path: Path) -> list[Rule]:
    """The first rule that covers a value is its rule."""
    return [Rule(**rule) for rule in tomllib.loads(path.read_text("utf-8"))["rule"]]


def changes(
    then: Sequence[Output], now: Sequence[Output], rules: Sequence[Rule]
) -> Iterator[Change]:
    """Every value of one cell's outputs, whether it moved or not."""
    then, now = ([out for out in outputs if out.get("name") != "stderr"] for outputs in (then, now))
    kinds = [repr([sorted(out.get("data", ["stream"])) for out in outs]) for outs in (then, now)]
    yield Change("the kinds of output", kinds[0], kinds[1], _EXACT)
    for old, new in zip(then, now, strict=True) if kinds[0] == kinds[1] else ():
        if numbers.MIME in old.get("data", ()):
            yield from _table_changes(old["data"][numbers.MIME], new["data"][numbers.MIME], rules)
        else:
            yield from _text_changes(_text(old), _text(new), rules)


_EXACT = Rule("structure", 0)


def _table_changes(then: Output, now: Output, rules: Sequence[Rule]) -> Iterator[Change]:
    name, old, new = then["name"], numbers.unpack(then), numbers.unpack(now)
    shapes = [f"{t['name']}: {len(f)} rows of {list(f)}" for t, f in ((then, old), (now, new))]
    yield Change("the table", shapes[0], shapes[1], _EXACT)
    if shapes[0] != shapes[1]:
        return
    for index, (was, is_) in enumerate(
        zip(old.to_dict("records"), new.to_dict("records"), strict=True)
    ):
        row = [value for value in was.values() if isinstance(value, str)]
        for column in was:
            rule = next(rule for rule in rules if rule.covers(name, row, str(column)))
            where = f"{name}, row {index + 1} ({', '.join(row)[:80]}), {column}"
            if column == "verdict" and _on_the_edge(was, is_):
                continue
            allowance = END_ALLOWANCE if column in ("low", "high") else 0
            weight = was[rule.weight] if rule.weight else 1
            yield Change(where, was[column], is_[column], rule, allowance, weight)


def _on_the_edge(was: Mapping[Any, Any], is_: Mapping[Any, Any]) -> bool:
    """Whether an interval's end has crossed its claim's threshold. The ends are compared anyway."""
    if "threshold" not in was or "inconclusive" not in (was["verdict"], is_["verdict"]):
        return False
    ends = ((was[end] - was["threshold"], is_[end] - was["threshold"]) for end in ("low", "high"))
    return any(then != now and then * now <= 0 for then, now in ends)


def _text_changes(then: str, now: str, rules: Sequence[Rule]) -> Iterator[Change]:
    if _NUMBER.sub("#", then) != _NUMBER.sub("#", now):
        yield Change("the text", then, now, _EXACT)
        return
    rule = next(rule for rule in rules if rule.covers("text", [then], ""))
    for old, new in zip(_NUMBER.findall(then), _NUMBER.findall(now), strict=True):
        was, is_ = (float(text.replace("−", "-")) for text in (old, new))
        last_digit = 10.0 ** -len(old.partition(".")[2])
        yield Change(f"a number in {re.sub('<.*?>', '', then)[:60]!r}", was, is_, rule, last_digit)


def _text(output: Output) -> str:
    return (
        "".join(output["data"][k] for k in sorted(output["data"]))
        if "data" in output
        else output["text"]
    )
