"""Four chapters on GPP: their numbers, their figures, and what they say of noise."""

import dataclasses
import functools

import numpy as np
import pytest
import scipy.stats
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from tests.chapters.marks import Marks

import probebook as pb
from probebook import recorded
from probebook.errors import NotApplicable
from probebook.store.tensorfile import EMBEDDINGS
from probebook_app.chapter import interactive
from probebook_app.vision.embedded import load_images


def found(run, name):
    return run.shown[f"finding-{name}"][0].set_index("quantity")["value"]


def verdict(run, name):
    return run.shown[f"card-{name}"][0]["verdict"].item()


def check_curves(run, name, x, y, series, *split):
    def title(row):
        return "\n".join(row[column] for column in split)

    Marks(x, y, (x, y), title, series, "y").check(*run.shown[name])


def auroc(positives, negatives):
    wins = scipy.stats.mannwhitneyu(positives, negatives, method="asymptotic").statistic
    return wins / (len(positives) * len(negatives))


# beta_gp


@pytest.mark.parametrize("prior", [{}, {"eps": 0.5, "strength": 1.0}])
def test_the_written_out_gpp_is_the_librarys(chapter, prior):
    frame, _ = chapter("beta_gp", **prior).shown["gpp-by-hand"]
    np.testing.assert_allclose(frame["the lines above"], frame["pb.GPP"], atol=1e-7)


def test_episteme_tells_a_fuzzy_query_from_an_unknown_one(chapter):
    said = found(chapter("beta_gp"), "fuzzy-or-unknown")
    assert [said["mixed"], said["far"]] == pytest.approx([0.5, 0.5])
    assert said["mixed_episteme"] > said["far_episteme"] + 1


def test_the_two_doubts_share_a_probability_and_differ_in_variance(chapter):
    run = chapter("beta_gp")
    said = found(run, "two-doubts")
    assert [said["fuzzy"], said["unknown"]] == pytest.approx([0.5, 0.5], abs=0.1)
    assert said["ratio"] > 5
    labels = ("judged probability", "latent variance")
    Marks("judged_probability", "latent_variance", labels, 0, "shape").check(
        *run.shown["two-doubts"]
    )


def test_each_grey_line_is_where_a_drawn_probe_says_one_half(chapter):
    run = chapter("beta_gp")
    frame, figure = run.shown["prior-to-posterior"]
    for panel, gpp in zip(figure.axes, run.after.values(), strict=True):
        for k in (0, 19):
            on_line = gpp.sample(panel.lines[k].get_xydata(), draws=20, random_state=0)[k]
            np.testing.assert_allclose(on_line, 0.5, atol=1e-6)
    assert frame["latent variance"].is_monotonic_decreasing
    assert frame["latent variance"].iloc[0] == pytest.approx(2 * np.log(11))


def test_the_observation_slider_draws_each_posterior(chapter):
    run = chapter("beta_gp")
    (control,) = run.observation_slider(run.measures)[interactive.MIME]["layout"]["sliders"]
    assert len(control["steps"]) == 7
    for step in control["steps"]:
        row = run.measures.query(f"share == 0.75 and observations == {step['label']}").iloc[0]
        points = step["args"][0]
        g, (height, *dots) = np.array(points["x"][4]), points["y"][4:8]
        assert np.ravel(dots) == pytest.approx(row[["judged", "alea", "episteme"]], abs=6e-4)
        if row["observations"]:  # The prior's ends round to 0 and 1.
            belief = scipy.stats.norm(row["latent mean"], np.sqrt(row["latent variance"]))
            density = belief.pdf(logit(g)) / (g * (1 - g))
            np.testing.assert_allclose(height, density / density.max(), atol=0.03)


@pytest.mark.parametrize(("panel", "column"), list(enumerate(["judged", "alea", "episteme"])))
def test_each_measure_is_drawn_in_its_own_panel(chapter, panel, column):
    shown = chapter("beta_gp").shown
    Marks(
        lambda row: [0, 4, 8, 16, 32, 64, 128].index(row["observations"]),
        column,
        ("observations", ""),
        panel,
        lambda row: f"{row['share']:.0%} positive",
    ).check(*shown["gpp-figure-1"])

    frame, figure = shown["gpp-plane"]
    filled, top = figure.axes[panel].collections[0], frame.loc[frame[column].idxmax()]
    assert figure.axes[panel].get_title().startswith(column)
    assert (filled.zmin, filled.zmax) == (frame[column].min(), frame[column].max())
    corners = [path.vertices for path in filled.get_paths() if len(path.vertices)][-1]
    assert np.abs(corners - [top["x"], top["y"]]).max(1).min() < 0.21  # One step of the grid.


# representations


def test_a_learning_curve_is_the_auroc_of_a_plain_fit(chapter):
    run, network = chapter("representations"), load_images().networks["M3"]
    aurocs = []
    for repeat, concept in enumerate(["large", "round-topped"]):
        A, y = network.balanced(concept, 32, np.random.RandomState([0, 32, repeat]))
        margins = LogisticRegression(max_iter=1000).fit(A, y).decision_function(network.X[1::2])
        has = network.concepts[concept][1::2]
        aurocs.append(auroc(margins[has], margins[~has]))
    curves = run.shown["gpp-figure-2"][0].set_index(["method", "task", "network", "observations"])
    drawn = curves["AUROC"]["logistic regression", "geometry", "M3", 32]
    assert drawn == pytest.approx(np.mean(aurocs))
    check_curves(run, "gpp-figure-2", "observations", "AUROC", "network", "task", "method")


def test_the_gallery_draws_the_recorded_scenes(chapter):
    _, figure = chapter("representations").shown["gallery"]
    stored = EMBEDDINGS.read(recorded.FOLDER / recorded.SCENES)[1]["gallery"]
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array()[:64, 64:128], stored[1])


def test_the_planes_show_the_taught_concept_and_not_the_other(chapter):
    frame, figure = chapter("representations").shown["taught-planes"]
    panels = [("warm floor", "M3"), ("warm floor", "M2"), ("large", "M3"), ("large", "M2")]
    for panel, (concept, name) in enumerate(panels):
        axes = [f"{name} x", f"{name} y"]
        answer = functools.partial(lambda concept, row: ["no", "yes"][row[concept]], concept)
        Marks(*axes, ("first", "second"), panel, answer).check(frame, figure)
        right = (
            LogisticRegression().fit(frame[axes], frame[concept]).score(frame[axes], frame[concept])
        )
        assert (right > 0.7) == (panel in (0, 3))


def test_a_network_that_is_better_at_everything_makes_no_gap(chapter):
    run = chapter("representations")
    assert verdict(run, "taught-concepts") == "seen"
    networks = run.images.networks
    noise = np.random.RandomState(0).normal(size=networks["M2"].X.shape)
    unequal = {"M3": networks["M1"], "M2": dataclasses.replace(networks["M2"], X=noise)}
    scores = run.probe_networks(dataclasses.replace(run.images, networks=unequal), [8])
    assert run.gap(scores, "GPP", 8).high < 0


# learning_the_prior


def test_the_gain_is_the_fall_in_held_out_log_loss(chapter):
    run, model = chapter("learning_the_prior"), load_images().fashion
    y, gains = model.concepts["shirt"], []
    for repeat in range(2):
        rows = np.random.RandomState([0, 32, repeat]).permutation(np.arange(0, 1000, 2))[:32]
        given, learnt = (
            pb.GPP(learn_prior=how).fit(model.X[rows], y[rows]).predict_proba(model.X[1::2])
            for how in (None, "symmetric")
        )
        gains.append(np.log(learnt / given)[np.arange(500), y[1::2].astype(int)].mean())
    drawn = run.shown["prior-log-loss"][0].set_index(["images", "concept", "observations"])
    assert drawn["gain in log loss"][model.title, "rare", 32] == pytest.approx(np.mean(gains))
    check_curves(run, "prior-log-loss", "observations", "gain in log loss", "concept", "images")


def test_flipped_labels_are_met_with_a_lower_strength(chapter):
    said = found(chapter("learning_the_prior"), "prior-noisy")
    assert said["s_noisy"] < said["s_balanced"] / 3


# two_papers


def test_the_brier_scores_are_those_of_plain_fits(chapter):
    """Logistic regression on the swapped pairs must equal that on the pairs as they came."""
    run = chapter("two_papers", datasets=("imdb",))
    cell, drawn = run.cells[1], run.shown["brier-cells"][0].iloc[1]
    rows = np.random.RandomState([0, 32, 0]).permutation(np.flatnonzero(cell.train))[:32]
    u = pb.Displacements().fit(cell.X_train).transform(cell.X)
    logistic = LogisticRegression(fit_intercept=False).fit(u[rows], cell.y[rows])
    ccs = [pb.CCS(epochs=5, random_state=s).fit(cell.X_train, cell.y_train) for s in (0, 1)]
    stated = {
        "logistic": logistic.predict_proba(u[cell.test]),
        "CCS": np.array([one.predict_proba(cell.X_test) for one in ccs]),
    }
    for method, p in stated.items():
        assert drawn[method] == pytest.approx(np.mean((p[..., 1] - cell.y_test) ** 2), abs=1e-4)

    for panel, rival in enumerate(["CCS", "logistic, tuned"]):
        Marks(rival, "GPP", (rival, "GPP"), panel).check(*run.shown["brier-cells"])
    leads = run.shown["brier-cells"][0].eval("CCS - GPP")
    assert found(run, "brier-leads")["ccs"] == pytest.approx(leads.mean())


def few_labels(count, signal):
    """Make a cell's states noise plus `signal` in each feature, with `count` training labels."""

    def change(cell):
        X = np.random.RandomState(0).normal(size=(len(cell.y), 2, 2, 6))
        X[:, :, 1] += signal * (2 * cell.y[:, None, None] - 1)
        y = cell.y.copy()
        y[np.flatnonzero(cell.train)[count:]] = -1
        return dataclasses.replace(cell, X=X, y=y)

    return change


ONE_CELL = {"models": (recorded.GPT_NEO,), "datasets": ("imdb",)}


@pytest.mark.parametrize(("signal", "low", "high"), [(0, 0.245, 0.5), (5, 0, 0.15)])
def test_a_few_labels_find_a_planted_truth_and_nothing_in_noise(chapter, signal, low, high):
    run = chapter("two_papers", few_labels(20, signal), **ONE_CELL)
    means = run.shown["brier"][0]
    assert means["labels"].tolist() == [8]
    assert means[["GPP", "logistic", "logistic, tuned"]].iloc[0].between(low, high).all()


@pytest.mark.parametrize("count", [0, 7])
def test_two_papers_is_left_out_without_eight_labels(chapter, count):
    with pytest.raises(NotApplicable, match="eight labelled training pairs"):
        chapter("two_papers", few_labels(count, 0), **ONE_CELL)
