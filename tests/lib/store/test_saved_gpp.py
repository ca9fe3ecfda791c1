"""A `pb.GPP` comes back from its file as it was."""

import numpy as np
import pandas as pd
import pytest

import probebook as pb

A = np.random.RandomState(0).normal(2, size=(40, 6)).astype(np.float32)
Y = (A[:, 0] > 2).astype(int)
SETTINGS = [{}, {"eps": (0.2, 0.5), "strength": 2}, {"centre": True}, {"learn_prior": "symmetric"}]


@pytest.mark.parametrize("count", [0, 4, 20], ids=["none", "rows", "sums"])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_loaded_gpp_measures_and_goes_on_as_the_saved_one(settings, count, tmp_path):
    gpp = pb.GPP(**settings).fit(A[:count], Y[:count])
    pb.save_probe(gpp, tmp_path / "p", {"model": "m"})
    loaded = pb.load_probe(tmp_path / "p")
    assert (loaded.get_params(), loaded.about_) == (gpp.get_params(), {"model": "m"})
    np.testing.assert_allclose(loaded.measures(A), gpp.measures(A), atol=1e-12)
    more = [one.partial_fit(A[30:], Y[30:]).measures(A) for one in (loaded, gpp)]
    np.testing.assert_allclose(*more, atol=1e-6)
    assert not hasattr(loaded.fit(A, Y), "about_")


def test_it_keeps_its_column_names_and_not_its_device(tmp_path):
    frame = pd.DataFrame(A, columns=list("abcdef"))
    pb.save_probe(pb.GPP(device="cpu").fit(frame, Y), tmp_path / "p")
    loaded = pb.load_probe(tmp_path / "p")
    assert loaded.device is None
    with pytest.raises(pb.ProbebookError, match="feature names"):
        loaded.measures(frame[list("bacdef")])


def test_what_needs_a_direction_refuses_it(run, pairs_file, tmp_path):
    path = tmp_path / "p"
    pb.save_probe(pb.GPP().fit(A, Y), path)
    for command, *flags in [
        ("score", "--data", pairs_file),
        ("steer", "--data", pairs_file),
        ("export", "--out", tmp_path / "raw.npz"),
    ]:
        status, _, error = run(command, path, *flags)
        assert (status, "holds a pb.GPP" in error) == (1, True), error
    with pytest.raises(pb.ProbebookError, match="GPP"):
        pb.steering_vector(pb.load_probe(path))
