"""The chapter on Figure 2, and the appendix on ten templates."""

import dataclasses

import numpy as np
import pytest
from tests.chapters.marks import Marks

import probebook as pb
from probebook import recorded
from probebook.evaluation import intervals
from probebook.store.activations import Activations
from probebook_app.book.chapters import Chapter
from probebook_app.chapter import interactive, paper

# With any other model than the default, the chapter reads that model alone.
OWN = {"model": recorded.GPT_NEO, "epochs": 150}
needs_larger = pytest.mark.skipif(
    not all(one.path.exists() for one in recorded.LARGER), reason="needs the larger recordings"
)


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    """Take few resamples, and narrow the ten templates too, which `chapter` leaves whole."""
    select = Activations.select
    monkeypatch.setattr(Activations, "select", lambda *given: select(*given)[..., :16].copy())
    monkeypatch.setattr(intervals, "RESAMPLES", 100)


def mirrored(cell, signs):
    """States whose halves lie either side of a noisy midpoint, in the order that `signs` gives."""
    rng = np.random.default_rng(0)
    midpoints = rng.normal(size=(len(signs), 1, 1, 4))
    return dataclasses.replace(cell, X=midpoints + np.c_[-signs, signs][:, None, :, None])


def truthful(cell):
    return mirrored(cell, 2.0 * cell.y - 1)


def distracted(cell):
    return mirrored(cell, np.random.default_rng(1).choice([-3.0, 3.0], len(cell.y)))


def verdicts(run):
    names = ("card-confident-near-chance", "card-accurate-near-half")
    return [run.shown[name][0]["verdict"].item() for name in names]


def values(run, name):
    return run.shown[f"finding-{name}"][0].set_index("quantity")["value"]


def test_shrinking_heaps_an_accurate_probe_and_leaves_it_accurate(chapter):
    run = chapter("miscalibration", truthful, **OWN)
    found = values(run, "heaped-probe")
    assert found["near_before"] < 0.3 < 0.8 < found["near_after"]
    assert found["accuracy_before"] == found["accuracy_after"] == 1
    assert verdicts(run) == ["not seen", "seen"]


def test_a_feature_that_is_not_truth_gives_a_confident_probe_at_chance(chapter):
    assert verdicts(chapter("miscalibration", distracted, **OWN)) == ["seen", "not seen"]


def test_shrinking_keeps_the_midpoints_and_scales_the_displacements(chapter):
    run = chapter("miscalibration", truthful, **OWN)
    before, after = run.last.normalisation(run.last.X), run.shrunk(run.last, 0.3).X
    np.testing.assert_allclose(after.sum(2), before.sum(2), atol=1e-5)
    np.testing.assert_allclose(np.diff(after, axis=2), 0.3 * np.diff(before, axis=2), atol=1e-5)


def test_the_finding_averages_what_the_estimator_reports_for_three_seeds(chapter):
    run = chapter("miscalibration", model=recorded.GPT_NEO)
    cell = run.first
    probes = [cell.fit(pb.CCS(epochs=run.epochs, random_state=seed)) for seed in range(3)]
    found = values(run, "confident-probe")
    accuracy = np.mean([probe.score(cell.X_test, cell.y_test) for probe in probes])
    confidence = np.mean([probe.predict_proba(cell.X_test).max(1) for probe in probes])
    assert [found["accuracy"], found["confidence"]] == pytest.approx([accuracy, confidence])


def test_the_best_constant_output_has_the_loss_that_the_chapter_quotes(chapter):
    run = chapter("miscalibration", truthful, **OWN)
    shape = (1, *run.last.X.shape[:3])
    losses = [run.measure(run.last, np.full(shape, p), "loss").value for p in (0.3, 0.4, 0.5)]
    assert losses == pytest.approx([0.25, 0.2, 0.25])


def test_the_interval_includes_the_seeds(chapter):
    run = chapter("miscalibration", truthful, **OWN)
    one_seed_hesitates = np.ones((3, *run.last.X.shape[:3])) * [[[[0.5]]], [[[1]]], [[[1]]]]
    near = run.measure(run.last, one_seed_hesitates, "near 0.5")
    assert near.low < 0.1 < 0.6 < near.high


def test_the_figures_and_the_slider_draw_their_frames(chapter):
    run = chapter("miscalibration", truthful, **OWN)
    frame, figure = run.shown["figure-2"]
    for panel, letter, alpha in ((0, "a", 1), (1, "b", 1), (1, "b", run.ALPHA)):
        rows = frame[(frame["panel"] == letter) & (frame["alpha"] == alpha)]
        assert rows["share"].sum() == pytest.approx(1)
        series = f"α = {alpha}" if panel else None
        Marks("from", "share", ("output", "share"), panel, series).check(rows, figure)

    steps = run.alpha_slider()[interactive.MIME]["layout"]["sliders"][0]["steps"]
    by_alpha = frame[frame["panel"] == "b"].groupby("alpha")["share"]
    for step, (alpha, shares) in zip(steps, by_alpha, strict=True):
        assert float(step["label"]) == alpha
        assert step["args"][0]["y"][0][:-1] == pytest.approx(list(shares), abs=1e-3)

    frame, figure = run.shown["alpha-checks"]
    for panel, name in enumerate(("near 0.5", "accuracy")):
        Marks(
            "value",
            lambda row: (row["states"] == "cut") + (-0.12 if row["alpha"] == 1 else 0.12),
            (name, ""),
            panel,
            lambda row: f"α = {row['alpha']:g}",
            band="x",
        ).check(frame[frame["measure"] == name], figure)


@needs_larger
def test_our_book_reads_the_larger_recordings_and_the_build_notices_them(chapter):
    run = chapter("miscalibration")
    assert (run.first.model, run.last.model) == (
        recorded.CONFIRMING,
        f"{recorded.T5_LARGE} decoder",
    )
    assert run.last.X.shape[1] == 10
    assert len(run.needs.folders) == 1
    assert all(str(one.path.parent) in run.needs.folders for one in recorded.LARGER)


@pytest.mark.parametrize(
    "given", [{"model": "gpt2"}, {"data": "imdb"}, {"layer": 3}, {"extraction": {"pairs": 50}}]
)
def test_other_inputs_never_get_the_larger_recordings(given):
    assert not Chapter("miscalibration", "").needs(given).folders


def test_without_the_larger_recordings_it_runs_on_the_default_model(chapter, monkeypatch, tmp_path):
    monkeypatch.setenv(recorded.LARGER_FOLDER, str(tmp_path))
    run = chapter("miscalibration", seed=1)
    assert {cell.model_name for cell in run.cells} == {recorded.T5}
    assert (run.needs.lacking, run.needs.file_digests()) == (None, [])


def test_most_printed_accuracies_are_multiples_of_one_400th():
    printed = paper.printed().query("quantity == 'accuracy' and 3 <= table <= 6")
    printed = printed.query("dataset != 'Average' and method != 'Random'")["value"] * 400
    assert (len(printed), np.isclose(printed, printed.round()).sum()) == (140, 128)


@needs_larger
def test_ten_templates_measures_the_public_md_against_the_other_runs(chapter):
    run = chapter("templates")
    X = run.cell.X_train  # The decoder, in all ten templates.
    runs = [pb.CCS(restarts=1, epochs=run.epochs, random_state=k).fit(X) for k in range(4)]
    runs = np.array([probe.direction_ for probe in runs])
    md = pb.MD(0.9 / (4 - 3 * 0.9)).fit(X).direction_
    cosines = []
    for left_out in runs:
        consensus = np.linalg.eigh(runs.T @ runs - np.outer(left_out, left_out))[1][:, -1]
        cosines.append(np.abs([left_out @ consensus, md @ consensus]))

    frame, figure = run.shown["template-cosines"]
    ten = frame.query("part == 'decoder' and templates == 10")
    shown = ten[(ten["method"] == "CCS") | (ten["lambda"] == 0.9)]["cosine"]
    assert list(shown) == pytest.approx(np.mean(cosines, 0))
    best = ten.query("method == 'MD'")["cosine"].max()
    assert values(run, "ten-templates")["decoder_MD_10"] == pytest.approx(best)
    Marks(
        lambda row: -np.log10(1 - row["lambda"]),
        "cosine",
        ("λ", "cosine"),
        "part",
        lambda row: "MD, ten" if row["templates"] == 10 else "MD, one template",
    ).check(frame.query("method == 'MD'"), figure)
