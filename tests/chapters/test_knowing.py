"""The chapter on cities that the model may not know, and its appendix on lies."""

import numpy as np
import pytest
from scipy.special import logit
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


@pytest.fixture(scope="module")
def appendix(chapter):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intervals, "RESAMPLES", 100)
        return chapter("sureness_and_lies", states=lambda cell: cell)


def found(knowing, name):
    return knowing.shown[f"finding-{name}"][0].set_index("quantity")["value"]


def test_the_probe_is_the_one_that_fit_saves(knowing, run, tmp_path):
    run("fit", *knowing.topic_files, "--method", "gpp", "--layer", 14, "--out", tmp_path / "probe")
    measures = pb.load_probe(tmp_path / "probe").measures(knowing.stored["states"][:, None])
    shown = knowing.shown["knowing-judged"][0]["judged probability"]
    np.testing.assert_allclose(shown, measures.judged_probability, atol=2e-3)


def test_the_appendix_tests_the_chapters_probe(knowing, appendix):
    np.testing.assert_allclose(appendix.judged, knowing.judged, atol=2e-3)
    again = pb.GPP().fit(appendix.U_topics, appendix.y_topics).predict_proba(appendix.U)[:, 1]
    np.testing.assert_allclose(again, knowing.judged, atol=2e-3)
    assert appendix.topics[0].data == "cities.csv"
    methods, summary = appendix.methods.set_index("method"), found(knowing, "knowing")
    for name, keys in {"GPP: confidence": "", "Asking": "asking_"}.items():
        assert methods.loc[name, "all"] == pytest.approx(summary[f"{keys}all"])
        assert methods.loc[name, "surer half"] == pytest.approx(summary[f"{keys}surer"])


def test_the_advice_counts_each_probes_sure_answers(knowing):
    advice, labels = found(knowing, "knowing-advice"), knowing.y[knowing.real]
    ready_made = pb.load_probe(knowing.ready_made_file).predict_proba(knowing.X)[:, 1]
    for key, judged in {"": knowing.judged, "ready_": ready_made}.items():
        yes, no = labels[judged[knowing.real] >= 0.9], labels[judged[knowing.real] <= 0.1]
        answers = len(yes) + len(no)
        assert advice[f"{key}coverage"] == pytest.approx(answers / 400)
        assert advice[f"{key}error"] == pytest.approx((sum(yes == 0) + sum(no == 1)) / answers)


def test_the_auroc_within_countries_is_scikit_learns(knowing):
    cities = knowing.cities.assign(judged=knowing.judged)[knowing.real]
    each = [
        (roc_auc_score(some["label"], some["judged"]), some["label"].value_counts().prod())
        for _, some in cities.groupby("country")
        if some["label"].nunique() == 2
    ]
    aurocs, pairs = np.transpose(each)
    reported = found(knowing, "knowing-country")
    assert reported["within"] == pytest.approx(np.average(aurocs, weights=pairs))
    assert reported["pairs"] == pairs.sum()


def test_the_picture_marks_the_wrong_answers(knowing):
    wrong = knowing.judged[knowing.real & ((knowing.judged > 0.5) != knowing.y)]
    lines = {line.get_label(): line for line in knowing.shown["knowing-judged"][1].axes[0].lines}
    np.testing.assert_allclose(lines["wrong"].get_xdata(), logit(wrong))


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


def test_the_surer_half_is_that_of_each_draw(appendix):
    shown = appendix.shown["knowing-methods"][0].set_index("method")["surer half"]
    labels = appendix.y[appendix.real]
    for name in ("GPP: confidence", "Logistic, 32 labels"):
        shares = []
        for margin, _ in appendix.runs[name]:
            surer = np.argsort(-abs(margin[appendix.real]))[:200]
            shares.append(((margin[appendix.real] > 0) == labels)[surer].mean())
        assert shown[name] == pytest.approx(np.mean(shares))
    assert len(shares) == 20


def test_the_aurocs_are_scikit_learns(knowing, appendix):
    rows = knowing.cities["kind"] != "invented city and country"
    expected = roc_auc_score(knowing.real[rows], knowing.confidence[rows])
    assert found(knowing, "knowing-invented")["city_only"] == pytest.approx(expected, abs=1e-4)
    lies = appendix.shown["knowing-lies"][0].set_index("method")["auroc"]
    for name, scores in appendix.scores.items():
        assert lies[name] == pytest.approx(roc_auc_score(appendix.honest, scores))
    # A reply is read as the positive half of a pair.
    pairs = appendix.stored["reply_states"][:, None, None].repeat(2, axis=2)
    projections = appendix.probe.project(pairs)[:, 0, 1]
    assert lies["GPP"] == pytest.approx(roc_auc_score(appendix.honest, projections), abs=1e-3)


def test_cross_validation_finds_a_planted_label_but_cannot_memorise(appendix):
    noise = np.random.RandomState(0).randn(600, 500)
    planted = noise[:, :2] + 4 * appendix.y[:, None]
    for features, expected in ((noise, 0.5), (planted, 1)):
        right = (appendix.cross_validated(features) > 0) == appendix.y
        assert right[appendix.real].mean() == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("coverage", Marks("coverage", "accuracy", ("coverage", "accuracy"))),
        ("coverage", Marks("coverage", "asking", ("coverage", ""), series="asking the model")),
        ("methods", Marks("surer half", "method", ("accuracy", ""), band="x")),
        ("methods", Marks("all", "method", ("accuracy", ""), series="all real cities")),
        ("lies", Marks("auroc", "method", ("AUROC", ""), band="x")),
    ],
)
def test_a_figure_draws_its_frame(knowing, appendix, name, marks):
    marks.check(*(knowing.shown | appendix.shown)[f"knowing-{name}"])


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
