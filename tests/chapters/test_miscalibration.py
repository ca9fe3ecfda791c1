"""The chapter on Figure 2, and the appendix on ten templates."""

import dataclasses

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from tests.chapters.marks import Marks

import probebook as pb
from probebook import recorded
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
    """Narrow the ten templates too, which `chapter` leaves whole."""
    select = Activations.select
    monkeypatch.setattr(Activations, "select", lambda *given: select(*given)[..., :16].copy())


def mirrored(cell, signs):
    """States whose halves lie either side of a noisy midpoint, in the order that `signs` gives."""
    rng = np.random.default_rng(0)
    midpoints = rng.normal(size=(len(signs), 1, 1, 4))
    return dataclasses.replace(cell, X=midpoints + np.c_[-signs, signs][:, None, :, None])


def truthful(cell):
    """The halves always differ by the truth, but by less than one pair does from the next."""
    return mirrored(cell, 0.25 * (2 * cell.y - 1))


def distracted(cell):
    return mirrored(cell, np.random.default_rng(1).choice([-3.0, 3.0], len(cell.y)))


def verdicts(run):
    names = ("card-confident-near-chance", "card-accurate-near-half")
    return [run.shown[name][0]["verdict"].item() for name in names]


def values(run, name):
    return run.shown[f"finding-{name}"][0].set_index("quantity")["value"]


def test_short_displacements_give_an_accurate_probe_that_hesitates(chapter):
    run = chapter("miscalibration", truthful, **OWN)
    found = values(run, "heaped-probe")
    assert found["near_after"] > 0.8
    assert found["length_b"] == pytest.approx(0.25, abs=0.02)
    assert values(run, "miscalibration")["hesitant_accuracy"] == 1
    assert verdicts(run) == ["not seen", "seen"]


def test_a_feature_that_is_not_truth_gives_a_confident_probe_at_chance(chapter):
    assert verdicts(chapter("miscalibration", distracted, **OWN)) == ["seen", "not seen"]


def test_the_cut_keeps_the_training_states_widest_directions(chapter):
    run = chapter("miscalibration", model=recorded.GPT_NEO)
    cell = run.cells[0]
    states = cell.normalisation(cell.X_train).reshape(-1, cell.X.shape[-1])
    kept = run.cut(cell, 3).X_train.reshape(-1, 3)
    widest = np.linalg.eigvalsh(np.cov(states.T))[::-1][:3]
    np.testing.assert_allclose(np.cov(kept.T), np.diag(widest), atol=1e-3)


@pytest.fixture
def plain(chapter):
    """A run, and what the estimator itself says of the test pairs from each of three seeds."""
    run = chapter("miscalibration", model=recorded.GPT_NEO)
    cell = run.cut(run.pair["a"], run.CUT)
    probes = [cell.fit(pb.CCS(epochs=run.epochs, random_state=seed)) for seed in range(3)]
    right = np.concatenate([probe.predict(cell.X_test) == cell.y_test for probe in probes])
    return run, right, np.concatenate([probe.predict_proba(cell.X_test).max(1) for probe in probes])


def test_the_finding_averages_what_the_estimator_reports_for_three_seeds(plain):
    run, right, confidence = plain
    found = values(run, "miscalibration")
    assert [found["accuracy"], found["confidence"]] == pytest.approx(
        [right.mean(), confidence.mean()]
    )


def test_the_reliability_diagram_is_scikit_learns(plain):
    run, right, confidence = plain
    frame, figure = run.shown["reliability"]
    expected = np.column_stack(calibration_curve(right, confidence, n_bins=10))
    rows = frame[(frame["panel"] == "a") & (frame["components"] == str(run.CUT))]
    assert rows["share"].sum() > 0.9
    np.testing.assert_allclose(rows[["accuracy", "confidence"]], expected[: len(rows)], atol=1e-6)
    Marks("confidence", "accuracy", ("confidence", "right"), band="y").check(rows, figure)


def test_the_best_constant_output_has_the_loss_that_the_chapter_quotes(chapter):
    run = chapter("miscalibration", truthful, **OWN)
    cell = run.pair["b"]
    constants = [np.full((1, *cell.X.shape[:3]), p) for p in (0.3, 0.4, 0.5)]
    losses = [run.scores(cell, outputs)["loss"].mean() for outputs in constants]
    assert losses == pytest.approx([0.25, 0.2, 0.25])


def test_the_interval_includes_the_seeds(chapter):
    run = chapter("miscalibration", truthful, **OWN)
    cell = run.pair["b"]
    one_seed_differs = np.ones((3, *cell.X.shape[:2])) * [[[1]], [[0]], [[0]]]
    found = run.estimate(run.draws(cell, one_seed_differs))
    assert found.low < 0.1 < 0.6 < found.high


def test_figure_2_and_its_slider_draw_their_frame(chapter):
    run = chapter("miscalibration", model=recorded.GPT_NEO)
    frame, figure = run.shown["figure-2"]
    steps = run.components_slider()[interactive.MIME]["layout"]["sliders"][0]["steps"]
    steps = {step["label"]: step["args"][0]["y"] for step in steps}
    for (letter, size), rows in frame.groupby(["panel", "components"]):
        panel = "ab".index(letter)
        assert rows["share"].sum() == pytest.approx(1)
        series = "all dimensions" if size == "all" else f"{size} components"
        Marks("from", "share", ("output", "share"), panel, series).check(rows, figure)
        assert steps[size][panel][:-1] == pytest.approx(list(rows["share"]), abs=1e-3)


@needs_larger
def test_our_book_reads_the_larger_recordings_and_the_build_notices_them(chapter):
    run = chapter("miscalibration")
    assert (run.pair["a"].model, run.pair["b"].model) == (
        recorded.CONFIRMING,
        f"{recorded.T5_LARGE} decoder",
    )
    assert run.pair["b"].X.shape[1] == 10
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
