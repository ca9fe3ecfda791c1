"""The chapter on fuzzy concepts and unfamiliar inputs."""

import functools

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from tests.chapters.marks import Marks

import probebook as pb
from probebook import recorded
from probebook_app.vision.embedded import Embedded, load_images
from probebook_app.vision.photographs import load_imagenet


def invented(shift):
    """Embeddings in which the concept, an unseen kind and noise each lie `shift` along an axis."""
    rng = np.random.RandomState(0)
    has, unseen = rng.uniform(size=(2, 600)) < [[0.5], [0.2]]
    X, noise = rng.normal(size=(600, 8)), rng.normal(size=(100, 8))
    X[:, 0] += shift * (2 * has - 1)
    X[:, 1] += 3 * shift * unseen
    noise[:, 2] += 3 * shift
    return Embedded("invented", X, noise, {"concept": has, "unseen": unseen})


def test_every_distance_finds_planted_strangers_and_no_method_finds_absent_ones(chapter):
    detect = functools.partial(chapter("uncertainty").detect, concept="concept", unseen="unseen")
    planted = detect(invented(4)).groupby("method")["AUROC"].mean()
    assert (planted.drop(["LPE", "MaxProb"]) > 0.9).all()
    absent = detect(invented(0)).groupby("method")["AUROC"].mean()
    assert absent.between(0.42, 0.58).all()


def test_a_probe_that_ignores_the_fuzziness_gets_no_correlation(chapter):
    run = chapter("uncertainty")
    assert run.shown["card-fuzzy-labels"][0]["verdict"].item() == "seen"
    blind = run.fuzzy.assign(GPP=np.random.RandomState(0).uniform(0.9, 1, len(run.fuzzy)))
    assert abs(run.correlation(blind, "GPP").value) < 0.05
    assert set(run.fuzzy["true"]) == {0.25, 0.5, 0.75, 1}  # No image lacks the concept.


def test_the_cards_are_plain_means_of_the_draws_and_of_the_eight_tests(chapter):
    run = chapter("uncertainty")
    draws = run.fuzzy.groupby(["images", "observations", "repeat"])
    r = np.mean([np.corrcoef(draw["true"], draw["GPP"])[0, 1] for _, draw in draws])
    assert run.shown["card-fuzzy-labels"][0]["value"].item() == pytest.approx(r)
    tests = run.shown["unfamiliar"][0].groupby("method")["AUROC"]
    assert set(tests.size()) == {8}
    lead = tests.mean()["GPP"] - tests.mean()[["LPE", "MaxProb", "Mahalanobis"]].max()
    assert run.shown["card-unfamiliar-inputs"][0]["value"].item() == pytest.approx(lead)


def test_the_share_of_positive_labels_passes_the_card_and_fails_the_error(chapter):
    scores = chapter("uncertainty").shown["fuzzy-errors"][0].set_index("method")
    blind = scores.loc["share of positive labels"]
    assert blind["correlation"] > 0.8
    # It says half of the true probability, whose mean is 0.625.
    assert blind["error with 128"] == pytest.approx(0.625 / 2, abs=0.03)
    assert scores.loc["GPP", "error"] < blind["error"]


def test_the_lead_over_each_tests_best_is_a_plain_mean(chapter):
    shown = chapter("uncertainty").shown
    tests = shown["unfamiliar"][0].pivot_table("AUROC", ["images", "unfamiliar"], "method")
    leads = tests["GPP"] - tests[["LPE", "MaxProb", "Mahalanobis"]].max(axis=1)
    assert shown["finding-unfamiliar-each"][0]["value"].item() == pytest.approx(leads.mean())


def plain_auroc_on_noise(model, concept, unseen, counts, **settings):
    familiar, aurocs = ~model.concepts[unseen], []
    Q = np.vstack([model.X[1::2][familiar[1::2]], model.noise])
    is_noise = np.arange(len(Q)) >= len(Q) - len(model.noise)
    for count in counts:
        for repeat in range(2):
            rng = np.random.RandomState([0, count, repeat])
            gpp = pb.GPP(**settings).fit(*model.balanced(concept, count, rng, among=familiar))
            aurocs.append(roc_auc_score(is_noise, gpp.measures(Q).latent_variance))
    return np.mean(aurocs)


def test_the_auroc_on_noise_is_that_of_the_latent_variance(chapter):
    said = chapter("uncertainty").shown["common-direction"][0].set_index("images")
    m1, resnet = load_images().networks["M1"], load_imagenet()[1]
    plain = plain_auroc_on_noise(m1, "warm floor", "capsule", (8, 32, 128))
    assert said.loc[m1.title, "AUROC: GPP"] == pytest.approx(plain)
    centred = [
        plain_auroc_on_noise(resnet, *problem, (8, 32, 60), centre=True)
        for problem in [("dog", "object"), ("bird", "object"), ("food or plant", "animal")]
    ]
    assert said.loc[resnet.title, "AUROC: GPP, centred"] == pytest.approx(np.mean(centred))


def test_each_thumbnail_lies_at_its_own_measures(chapter):
    run = chapter("uncertainty")
    frame, figure = run.shown["garments-placed"]
    boxes = figure.axes[0].artists
    drawn = {tuple(box.xy): box.offsetbox.get_data() for box in boxes}
    points = frame[["judged_probability", "latent_variance"]].to_numpy()
    for point, pixels in zip(points, run.pixels, strict=True):
        np.testing.assert_array_equal(drawn[tuple(point)], pixels)
    variance = frame.groupby("kind")["latent_variance"].mean()
    assert variance[["bag", "noise"]].min() > 2 * variance["trouser"]


def test_the_figures_draw_their_frames(chapter):
    shown = chapter("uncertainty").shown
    Marks(
        "observations",
        "mean",
        ("observations", "mean"),
        lambda row: f"{row['measure']}\n{row['images']}",
        "labels",
        "y",
    ).check(*shown["fuzzy-measures"])
    Marks(
        "AUROC",
        "method",
        ("AUROC", ""),
        lambda row: f"{row['images']}\n{row['unfamiliar']}",
        band="x",
    ).check(*shown["unfamiliar"])


def test_without_the_larger_recordings_it_runs_on_the_packages(chapter, monkeypatch, tmp_path):
    monkeypatch.setenv(recorded.LARGER_FOLDER, str(tmp_path))
    run = chapter("uncertainty", repeats=1)
    assert (run.needs.lacking, run.needs.file_digests()) == (None, [])
    assert run.shown["card-unfamiliar-inputs"][0]["quantity"].item().startswith("Over 4 tests")
    assert "finding-centring" not in run.shown
