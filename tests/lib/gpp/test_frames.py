import numpy as np
import pandas as pd
import pytest

import probebook as pb


@pytest.fixture(params=[["a", "b", "c"], ["a", 1, 2]])
def frame(request):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=request.param)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_reordered_columns_are_refused(frame):
    y = frame.iloc[:, 0] > 0
    gpp, reordered = pb.GPP().fit(frame, y), frame.iloc[:, ::-1]
    assert gpp.score(frame, y) == gpp.score(frame.to_numpy(), y) > 0.9
    for call in (gpp.predict, gpp.sample, gpp.latent_covariance, lambda X: gpp.partial_fit(X, y)):
        with pytest.raises(ValueError, match="in the same order"):
            call(reordered)
    assert gpp.fit(reordered, y).score(reordered, y) > 0.9


def test_a_score_refuses_the_labels_that_fit_refuses(frame):
    y = (frame.iloc[:, 0] > 0).astype(int)
    with pytest.raises(ValueError, match="holds -1"):
        pb.GPP().fit(frame, y).score(frame, 2 * y - 1)
