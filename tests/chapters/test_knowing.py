"""The chapter on cities that the model may not know, and on lies."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from tests.chapters.marks import Marks

import probebook as pb
from probebook.evaluation import intervals
from probebook.recorded import truth
from probebook_app.chapter import interactive
from probebook_site import provenance


@pytest.fixture(scope="module")
def knowing(chapter):
    """The chapter on all the features, since a saved probe reads them all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intervals, "RESAMPLES", 100)
        return chapter("knowing", states=lambda cell: cell)


def found(knowing, name):
    return knowing.shown[f"finding-{name}"][0].set_index("quantity")["value"]


def test_the_probe_is_the_one_that_fit_saves(knowing, run, tmp_path):
    run("fit", *knowing.topic_files, "--method", "gpp", "--layer", 14, "--out", tmp_path / "probe")
    measures = pb.load_probe(tmp_path / "probe").measures(knowing.stored["states"][:, None])
    shown = knowing.shown["knowing-judged"][0]["judged probability"]
    np.testing.assert_allclose(shown, measures.judged_probability, atol=2e-3)


def test_the_other_probes_get_the_same_training_rows(knowing):
    again = pb.GPP().fit(knowing.U_topics, knowing.y_topics).predict_proba(knowing.U)[:, 1]
    np.testing.assert_allclose(again, knowing.judged, atol=2e-3)
    assert knowing.topics[0].data == "cities.csv"


def test_the_threshold_is_the_lowest_that_meets_the_target_on_other_cities(knowing):
    assert not set(knowing.cities["city"][knowing.held_out]) & set(
        knowing.cities["city"][knowing.test]
    )
    order = knowing.held_out[np.argsort(-knowing.confidence[knowing.held_out])]
    error_rates = np.cumsum(~knowing.right[order]) / np.arange(1, len(order) + 1)
    threshold = knowing.confidence[order[np.flatnonzero(error_rates <= 0.05)[-1]]]
    answered = [city for city in knowing.test if knowing.confidence[city] >= threshold]
    reported = found(knowing, "knowing-threshold")
    assert reported["threshold"] == pytest.approx(threshold, abs=1e-4)
    assert reported["error"] == pytest.approx(1 - knowing.right[answered].mean(), abs=1e-4)


def test_the_surer_half_is_that_of_each_draw(knowing):
    shown = knowing.shown["knowing-methods"][0].set_index("method")["surer half"]
    labels = knowing.y[knowing.real]
    for name in ("GPP: confidence", "Logistic, 32 labels"):
        shares = []
        for margin, _ in knowing.runs[name]:
            surer = np.argsort(-abs(margin[knowing.real]))[:200]
            shares.append(((margin[knowing.real] > 0) == labels)[surer].mean())
        assert shown[name] == pytest.approx(np.mean(shares))
    assert len(shares) == 20


def test_the_aurocs_are_scikit_learns(knowing):
    rows = knowing.cities["kind"] != "invented city and country"
    expected = roc_auc_score(knowing.real[rows], knowing.confidence[rows])
    assert found(knowing, "knowing-invented")["city_only"] == pytest.approx(expected, abs=1e-4)
    lies = knowing.shown["knowing-lies"][0].set_index("method")["auroc"]
    for name, scores in knowing.scores.items():
        assert lies[name] == pytest.approx(roc_auc_score(knowing.honest, scores))
    # A reply is read as the positive half of a pair.
    pairs = knowing.stored["reply_states"][:, None, None].repeat(2, axis=2)
    projections = knowing.probe.project(pairs)[:, 0, 1]
    assert lies["GPP"] == pytest.approx(roc_auc_score(knowing.honest, projections), abs=1e-3)


def test_cross_validation_finds_a_planted_label_but_cannot_memorise(knowing):
    noise = np.random.RandomState(0).randn(600, 500)
    planted = noise[:, :2] + 4 * knowing.y[:, None]
    for features, expected in ((noise, 0.5), (planted, 1)):
        right = (knowing.cross_validated(features) > 0) == knowing.y
        assert right[knowing.real].mean() == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("coverage", Marks("coverage", "accuracy", ("coverage", "accuracy"))),
        ("methods", Marks("surer half", "method", ("accuracy", ""), band="x")),
        ("methods", Marks("all", "method", ("accuracy", ""), series="all real cities")),
        ("lies", Marks("auroc", "method", ("AUROC", ""), band="x")),
    ],
)
def test_a_figure_draws_its_frame(knowing, name, marks):
    marks.check(*knowing.shown[f"knowing-{name}"])


def test_the_slider_moves_along_the_curve(knowing):
    slider = interactive.slider(knowing.moving, "threshold", knowing.positions, "")
    (control,) = slider[interactive.MIME]["layout"]["sliders"]
    dots = [[step["args"][0][axis][0][0] for axis in "xy"] for step in control["steps"]]
    curve = knowing.shown["knowing-coverage"][0]
    np.testing.assert_allclose(dots, curve[["coverage", "accuracy"]], atol=1e-3)


def test_status_says_of_the_recording_what_its_header_does(knowing):
    facts = provenance.knowing_header()
    assert {key: knowing.about[key] for key in facts} == facts
    assert knowing.about["layer"] == knowing.topics[0].layer == truth.READ_AT
