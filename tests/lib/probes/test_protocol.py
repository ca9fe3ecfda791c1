import numpy as np
import pytest
import torch

import probebook as pb
from probebook.probes.protocol import Protocol, train_group
from probebook.probes.search import grid_search

METHODS = ("CCS", "MD-CCS", "MD-Acc", "MA", "SMR", "PCA", "Random", "Supervised")


def compared(X, y, methods=METHODS, **options):
    """The table of these methods, by name, with all of X to train on and a copy to test on."""
    train = np.arange(2 * len(y)) < len(y)
    cell = pb.Cell("m", "", "d", np.concatenate([X, X]), np.tile(y, 2), train)
    return pb.compare_cells(cell, methods, arrays=True, **options).set_index("method")


@pytest.mark.parametrize(
    ("peak", "second", "best"),
    [(0.42, (0.297, 0.495), 0.4158), (0.0, (0, 0.099), 0.0), (2.0, (0.891, 0.99), 0.99)],
)
def test_the_search_has_appendix_cs_two_grids(peak, second, best):
    grids = []
    found = grid_search(lambda grid: grids.append(grid) or -abs(grid - peak), (0, 0.99))
    np.testing.assert_allclose(grids, [np.arange(11) * 0.099, np.linspace(*second, 11)])
    assert found == best


def test_a_tie_goes_to_the_first_lambda_despite_rounding():
    assert grid_search(lambda grid: np.where(grid < 0.5, 0.3, 0.1 + 0.2), (0, 0.99)) == 0


def test_md_searches_equal_a_plain_loop_over_estimators(planted):
    X, y = planted(signal=0.4)
    found = compared(X[:, None], y, epochs=60)
    references = train_group(X[:, None], y, Protocol(epochs=60), ("CCS",))["references"]

    def fit(lam):
        return pb.MD(lam / (4 - 3 * lam)).fit(X, y)

    for name, score, (low, high) in [
        ("MD-Acc", lambda lam: fit(lam).score(X, y), (0, 0.99)),
        ("MD-CCS", lambda lam: abs(references @ fit(lam).direction_).mean(), (0.9, 0.999)),
    ]:
        rough, step = max(np.linspace(low, high, 11), key=score), (high - low) / 10
        best = max(np.linspace(max(rough - step, low), min(rough + step, high), 11), key=score)
        assert found["lambda"][name] == pytest.approx(best)
        assert abs(found["directions"][name][0] @ fit(best).direction_) == pytest.approx(1)
    ccs = pb.CCS(epochs=60, random_state=0).fit(X, y)
    assert found["directions"]["CCS"][0] @ ccs.direction_ == pytest.approx(1, abs=1e-6)
    assert [len(one) for one in (*found["directions"], references)] == [1] * 6 + [10, 1, 20]


def test_three_seeds_a_point_then_the_best_of_ten(planted, monkeypatch):
    batches, train = [], pb.MA._train_at

    def spy(self, trainer, lams):
        batches.append((lams, train(self, trainer, lams)))
        return batches[-1][1]

    monkeypatch.setattr(pb.MA, "_train_at", spy)
    X, y = planted(templates=1)
    found = train_group(X, y, Protocol(epochs=5), ("MA",))
    assert [(len(lams), len(set(lams))) for lams, _ in batches] == [(33, 11), (33, 11), (10, 1)]
    final = batches[-1][1]
    assert len(set(final.loss)) == 10
    np.testing.assert_allclose(found["MA"][0], final.directions[final.loss.argmin()])


def test_without_labels_the_label_free_methods_are_unchanged(planted):
    X, y = planted(templates=2)
    told, blind = (compared(X, labels, epochs=5) for labels in (y, 0 * y - 1))
    assert list(blind.index) == ["CCS", "MD-CCS", "PCA", "Random"]
    assert blind["lambda"]["MD-CCS"] == told["lambda"]["MD-CCS"]
    for name, directions in blind["directions"].items():  # Labels only choose the sign.
        np.testing.assert_allclose(abs((directions * told["directions"][name]).sum(1)), 1)


def test_sign_free_accuracy():
    assert pb.sign_free_accuracy([1, 1, 0, 0], [0, 0, 1, 0]) == 0.75
    assert pb.sign_free_accuracy([1, 1, 0, 0], [1, 1, 0, 1]) == 0.75


def test_the_number_of_threads_changes_no_result_and_is_restored(planted, tmp_path, monkeypatch):
    X, y = planted(templates=1)
    before, runs = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        monkeypatch.setenv("PROBEBOOK_CACHE", str(tmp_path / str(threads)))
        runs.append(compared(X, y, epochs=30))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    np.testing.assert_array_equal(runs[0]["lambda"], runs[1]["lambda"])
    for name, directions in runs[0]["directions"].items():
        np.testing.assert_allclose(directions, runs[1]["directions"][name], atol=1e-9)
