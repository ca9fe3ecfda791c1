import numpy as np
import pytest

import probebook as pb


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 8))
    return X + 50, (X[:, 0] > 0).astype(int)


@pytest.mark.parametrize("count", [5, 40])
def test_it_is_gpp_on_inputs_less_the_observations_mean(rows, count):
    (X, y), mean = rows, rows[0][:count].mean(0)
    plain = pb.GPP().fit(X[:count] - mean, y[:count]).measures(X - mean)
    np.testing.assert_allclose(pb.GPP(centre=True).fit(X[:count], y[:count]).measures(X), plain)
    stepwise = pb.GPP(centre=True).fit([], [])
    for part in np.array_split(np.arange(count), 3):
        stepwise.partial_fit(X[part], y[part])
    np.testing.assert_allclose(stepwise.measures(X), plain)


def test_it_sees_past_a_large_common_part(rows):
    X, y = rows
    plain, centred = (pb.GPP(centre=c).fit(X[:40], y[:40]).measures(X[40:]) for c in (False, True))
    assert np.ptp(plain.judged_probability) < 0.1 < 0.8 < np.ptp(centred.judged_probability)


def test_it_cannot_be_switched_on_halfway(rows):
    with pytest.raises(pb.ProbebookError, match="Call fit"):
        pb.GPP().fit(*rows).set_params(centre=True).partial_fit(*rows)
