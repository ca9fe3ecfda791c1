"""The chapter on people's votes: its measures against SciPy's and scikit-learn's, and on noise."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import log_loss, roc_auc_score
from tests.chapters.marks import Marks

import probebook as pb

PAIR = ("deer", "horse")


@pytest.fixture(scope="module")
def run(chapter):
    return chapter("disagreement", repeats=1)


def test_the_kinds_follow_the_votes_and_no_query_is_observed(run):
    queries = run.queries_for(PAIR, "pilot")
    votes = run.cifar.votes.loc[queries.index, list(PAIR)]
    fewer, both = votes.min(axis=1), votes.sum(axis=1)
    of_pair = queries["label"].isin(PAIR)
    assert ((queries["kind"] == "disputed") == (of_pair & (20 * fewer > 3 * both))).all()
    assert ((queries["kind"] == "agreed") == (of_pair & (fewer == 0))).all()
    assert set(queries["label"][queries["kind"] == "unseen"]) == {
        "cat",
        "dog",
        "automobile",
        "truck",
    }
    A, _ = run.observe(PAIR, np.random.RandomState(0))
    assert not {row.tobytes() for row in A} & {row.tobytes() for row in run.cifar.X[queries.index]}
    pilot, confirmation = (set(np.ravel(pairs)) for pairs in run.STUDIES.values())
    assert not pilot & confirmation


def test_the_measures_are_the_usual_ones(run):
    queries = run.queries_for(PAIR, "pilot")
    gpp = pb.GPP().fit(*run.observe(PAIR, np.random.RandomState([0, 0])))
    queries = queries.assign(**gpp.measures(run.cifar.X[queries.index])._asdict())
    said = run.shown["disagreement-pairs"][0].set_index("pair").loc["deer, horse"]

    for column, measure, kinds in [
        ("AUROC 2", "alea", ["disputed", "agreed"]),
        ("AUROC 3", "latent_variance", ["unseen", "disputed"]),
    ]:
        rows = queries[queries["kind"].isin(kinds)]
        assert said[column] == pytest.approx(roc_auc_score(rows["kind"] == kinds[0], rows[measure]))
    rows = queries[queries["kind"] != "unseen"]
    p, share = rows["judged_probability"], rows["share"]
    loss = log_loss(np.repeat([1, 0], len(p)), [*p, *p], sample_weight=[*share, *(1 - share)])
    assert said["cross-entropy"] == pytest.approx(loss)
    classes = [part for _, part in rows.groupby("label")]
    ranks = [spearmanr(part["judged_probability"], part["share"]).statistic for part in classes]
    assert said["correlation"] == pytest.approx(np.average(ranks, weights=list(map(len, classes))))


def test_the_later_checks_are_plain_accuracies_and_aurocs(run):
    queries = run.queries_for(PAIR, "pilot")
    gpp = pb.GPP().fit(*run.observe(PAIR, np.random.RandomState([0, 0])))
    queries = queries.assign(**gpp.measures(run.cifar.X[queries.index])._asdict())
    agreed, disputed, unseen = (queries[queries["kind"] == kind] for kind in run.KINDS)
    said = run.shown["disagreement-checks"][0].set_index("pair").loc["deer, horse"]

    def auroc(higher, lower, measure):
        is_higher = np.repeat([1, 0], [len(higher), len(lower)])
        return roc_auc_score(is_higher, [*higher[measure], *lower[measure]])

    right = gpp.predict(run.cifar.X[agreed.index]) == (agreed["label"] == "horse")
    assert said["GPP right"] == pytest.approx(right.mean())
    assert said["alea alone"] == pytest.approx(auroc(disputed, unseen, "alea"))
    each = [auroc(part, disputed, "latent_variance") for _, part in unseen.groupby("label")]
    assert [said["worst class"], said["best class"]] == pytest.approx([min(each), max(each)])


def test_a_probe_that_knows_only_the_label_scores_as_guessing(run):
    queries, rng = run.queries_for(PAIR, "pilot"), np.random.RandomState(0)
    noise = pd.DataFrame(rng.uniform(size=(len(queries), 2)), columns=["GPP", "nearest cosine"])
    leans = (0.1 * noise).add(0.9 * (queries["label"] == "horse").to_numpy(), axis=0)
    scores = run.score({"leans": leans, "fuzzy": noise, "strange": noise}, queries)
    assert scores[run.RANK]["GPP"].mean() == pytest.approx(0, abs=0.07)
    for measure in (run.DISPUTED, run.UNSEEN):
        assert scores[measure]["GPP"].mean() == pytest.approx(0.5, abs=0.1)


def test_a_rule_is_judged_on_the_confirming_pairs_alone(run):
    pairs = run.shown["disagreement-pairs"][0].tail(3)
    rules = run.shown["disagreement-rules"][0].set_index("rule")
    rule = rules.loc["The variance tells unseen from disputed"]
    expected = np.average(pairs["AUROC 3"], weights=pairs["disputed"])
    assert rule["confirmation"] == pytest.approx(expected, abs=1e-3)
    assert rule["outcome"] == "confirmed"
    assert rules.loc["It leads every rival at that", "outcome"] != "confirmed"


def test_each_bar_shows_its_images_votes_at_its_measures(run):
    frame, figure = run.shown["votes-placed"]
    for box, (row, image) in zip(figure.axes[0].artists, frame.iterrows(), strict=True):
        assert box.xy == (image["judged_probability"], image["latent_variance"])
        widths = np.array([part.get_width() for part in box.offsetbox.get_children()])
        votes = run.cifar.votes.loc[row]
        assert list(widths[:2] / widths.sum()) == pytest.approx(
            list(votes[list(PAIR)] / votes.sum())
        )


def test_the_figure_of_the_three_questions_draws_its_frame(run):
    measures = [run.RANK, run.LOSS, run.DISPUTED, run.UNSEEN]
    assert [panel.get_xlabel() for panel in run.shown["disagreement"][1].axes] == measures
    Marks(
        "value", "method", ("", ""), lambda row: measures.index(row["measure"]), "study", "x"
    ).check(*run.shown["disagreement"])
