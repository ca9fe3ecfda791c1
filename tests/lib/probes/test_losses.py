"""The losses against values worked out by hand, and against what follows from their equations."""

import math

import pytest
import torch

from probebook.probes import losses

SEPARATION = torch.tensor([1.0, -4.0, 9.0, -4.0], dtype=torch.float64)
# |θᵀu| is 1, 4, 9, 4: mean 4.5, mean square 28.5, mean root 2.
SIGMA = math.sqrt(28.5 - 4.5**2)


@pytest.mark.parametrize(
    ("negative", "positive", "expected"),
    [(0.0, 1.0, 0.0), (1.0, 0.0, 0.0), (0.5, 0.5, 0.25), (0.2, 0.7, 0.05), (1.0, 1.0, 2.0)],
)
def test_ccs(negative, positive, expected):
    value = losses.ccs(torch.tensor([negative] * 3), torch.tensor([positive] * 3))
    assert value.item() == pytest.approx(expected)


def test_md():
    assert losses.md(torch.tensor(3.0), torch.tensor(5.0), 0.25).item() == -0.75 * 3 + 0.25 * 5


def test_ma_rewards_large_and_even_separations():
    assert losses.ma(SEPARATION, 0.25).item() == pytest.approx(0.25 * SIGMA - 0.75 * 4.5)


@pytest.mark.parametrize(
    ("mean", "mu"), [("root-mean-square", math.sqrt(28.5)), ("square-mean-root", 4.0)]
)
def test_smr(mean, mu):
    assert losses.smr(SEPARATION, 0.25, mean).item() == pytest.approx(0.25 * SIGMA - 0.75 * mu)


def test_supervised_targets_y_on_the_positive_half():
    value = losses.supervised(torch.tensor([0.3]), torch.tensor([0.9]), torch.tensor([1.0]))
    assert value.item() == pytest.approx(0.3**2 + 0.1**2)


@pytest.mark.parametrize("separation", [[0.0, 1.0, -2.0], [1.0, -1.0, 1.0], [0.0, 0.0, 0.0]])
@pytest.mark.parametrize("mean", ["root-mean-square", "square-mean-root"])
def test_gradients_are_finite_where_a_root_is_zero(separation, mean):
    values = torch.tensor(separation, requires_grad=True)
    (losses.smr(values, 0.5, mean) + losses.ma(values, 0.5)).backward()
    assert values.grad.isfinite().all()


@pytest.mark.parametrize("lam", [0.0, 0.3, 0.98, 1.0])
def test_the_authors_loss_is_a_positive_multiple_of_equation_6(lam):
    sigma_d2, sigma_m2 = torch.tensor([3.0, 0.2]), torch.tensor([5.0, 7.0])
    authors = (lam - 1) * sigma_d2 + lam * sigma_m2 / 4
    ours = losses.md(sigma_d2, sigma_m2, losses.text_lambda(lam))
    torch.testing.assert_close(authors, ours * (1 - 0.75 * lam))
