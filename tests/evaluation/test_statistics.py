"""Intervals, verdicts and tables, against independent computations."""

import numpy as np
import pytest
import scipy.stats

from probebook import recorded
from probebook.evaluation import intervals, paper, tables
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.evaluation.comparison import Comparison
from probebook.probes.protocol import Protocol, listed_methods


@pytest.fixture
def cell(planted):
    def make(model="mine", part="decoder", data="boolq", n=200, signal=0.5, **options):
        X, y = planted(n, templates=1, signal=signal, **options)
        return Cell(model, part, data, X, y, np.arange(n) < 0.6 * n)

    return make


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    return lambda cells: Comparison(cells, Protocol(epochs=8))


def test_the_bootstrap_agrees_with_scipys():
    values = np.random.default_rng(0).exponential(size=400)
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", random_state=0)
    # Two Monte Carlo estimates of the ends of an interval that is 0.2 wide.
    assert intervals.mean(values) == pytest.approx(
        (values.mean(), *expected.confidence_interval), abs=0.01
    )


@pytest.mark.parametrize(
    ("low", "high", "above", "below"),
    [
        (0.6, 0.9, "holds", "does not hold"),
        (0.1, 0.4, "does not hold", "holds"),
        (0.4, 0.6, "inconclusive", "inconclusive"),
        (0.5, 0.5, "inconclusive", "inconclusive"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, above, below):
    ours = intervals.Estimate((low + high) / 2, low, high)
    assert [Claim("", "", "", side, 0.5, ours).verdict for side in ("above", "below")] == [
        above,
        below,
    ]


def test_the_signed_accuracy_cannot_peek_at_test_labels(cell, compare):
    betrayed = cell(signal=3)
    betrayed.y[~betrayed.train] ^= 1
    row = compare([betrayed]).frame.set_index("method").loc["PCA"]
    assert (row["accuracy"], row["signed accuracy"]) == (1, 0)


def test_the_fourteen_tables_carry_the_papers_numbers(cell, compare):
    states = [(recorded.T5, "encoder"), (recorded.T5, "decoder")]
    states += [(recorded.DEBERTA, "encoder"), (recorded.GPT_NEO, "decoder")]
    cells = [cell(model, part, data) for model, part in states for data in recorded.GRID_DATASETS]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Cell, "model_title", property(lambda c: paper.model_name(c.model_name, c.part))
        )
        comparison = compare(cells)
        made = [tables.summary_table(comparison, quantity) for quantity in ("accuracy", "cosine")]
    for quantity in ("accuracy", "cosine", "lambda"):
        made += tables.model_tables(comparison, quantity)
    assert [table.name for table in made] == [f"table-{k:02}" for k in range(1, 15)]
    for number, table in enumerate(made, 1):
        printed = paper.printed().query("table == @number")
        printed = printed.set_index(["model" if number < 3 else "dataset", "method"])
        ours = table.frame.set_index(["row", "method"])["paper"]
        assert set(ours.index) == set(printed.index)
        assert table.printed == list(printed["digits"][ours.index])
        assert list(ours) == list(printed["value"][ours.index])
    best = made[0].frame.query("row == 'Average' and method != 'Supervised'")
    assert set(best.query("best").index) == set(best.query("ours == ours.max()").index)


def test_a_users_model_gets_no_values_of_the_papers(cell, compare):
    (table,) = tables.model_tables(compare([cell()]), "accuracy")
    assert (table.name, tuple(table.frame["method"])) == (
        "accuracy-1",
        tuple(m.name for m in listed_methods()),
    )
    assert table.frame["paper"].isna().all()
