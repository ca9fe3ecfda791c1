"""The chapter's exact MD and its cosines are the library's, and its slider draws them."""

import dataclasses

import numpy as np
import pytest
from tests.chapters.marks import Marks, stretched

import probebook as pb
from probebook.probes.losses import text_lambda
from probebook_app.chapter import interactive


def unlabelled(cell):
    return dataclasses.replace(cell, X=cell.X[..., :16], y=np.full_like(cell.y, -1))


def only(method):
    return lambda frame: frame[frame["method"] == method]


def slider_steps(run, slider="lambda_slider"):
    """Each step's label, and the (x, y) of each trace that it moves."""
    (control,) = getattr(run, slider)()[interactive.MIME]["layout"]["sliders"]
    return [
        (step["label"], list(zip(*(step["args"][0][axis] for axis in "xy"), strict=True)))
        for step in control["steps"]
    ]


def test_cosines_and_accuracies_are_those_of_the_tables(chapter):
    run = chapter("md_loss")
    methods = {"CCS": "CCS", "PCA": "PCA", "MD": pb.MD(text_lambda(0.9))}
    tables = pb.compare_cells(run.cell, methods, cosine=True, epochs=5).set_index("method")
    probes = run.probes
    rows = {
        "CCS": probes["method"] == "CCS",
        "PCA": probes["lambda"] == 0,
        "MD": probes["lambda"] == 0.9,
    }
    for method, row in rows.items():
        for column in ("cosine", "accuracy"):
            assert probes[row][column].item() == pytest.approx(tables[column][method], abs=1e-4)
    found = run.shown["finding-md-likeness"][0].set_index("quantity")["value"]
    assert found["ccs"] == pytest.approx(tables["cosine"]["CCS"], abs=1e-4)


def test_on_the_texts_scale_lambda_is_that_of_the_equation(chapter):
    run = chapter("md_loss", unlabelled, lambda_scale="text")
    direction = pb.MD(run.lambdas[8]).fit(run.cell.X_train).direction_
    assert abs(run.md[8] @ direction) == pytest.approx(1)


def test_no_probe_lies_beyond_the_curve(chapter):
    probes = chapter("md_loss").probes
    md = only("MD")(probes)
    for row in probes.itertuples():
        assert not ((row.sigma_d > md["sigma_d"]) & (row.sigma_m < md["sigma_m"])).any()


def test_the_figures_draw_their_frames(chapter):
    shown = chapter("md_loss").shown
    for half in ("negative", "positive"):
        marks = Marks(half, lambda row, h=half: 1 / (1 + np.exp(-row[h])), ("logit", "output"))
        marks.check(*shown["saturation"])
    labels = {"MD": "MD, along λ", "reference": "CCS references", "random": "random"}
    for method, label in labels.items():
        marks = Marks("sigma_m", "sigma_d", ("σ_m", "σ_d"), series=label, rows=only(method))
        marks.check(*shown["md-frontier"])
    for panel, column in enumerate(["cosine", "accuracy"]):
        for method, x in {"MD": stretched, "CCS": 0}.items():
            marks = Marks(x, column, ("λ", column), panel, method, rows=only(method))
            marks.check(*shown["along-lambda"])


def test_turning_starts_at_pca_and_its_lowest_loss_is_the_planes_eigenvector(chapter):
    run = chapter("md_loss")
    cell, turning = run.pictured, run.shown["turning"][0]
    pca = cell.fit(pb.DisplacementPCA())
    assert turning["sigma_d2"][0] == pytest.approx(pca.decision_function(cell.X_train).var())
    assert turning["accuracy"][0] == pb.sign_free_accuracy(cell.y_test, pca.predict(cell.X_test))
    negative, positive = (cell.normalisation(cell.X_train)[:, 0] @ run.plane).swapaxes(0, 1)
    x, y = np.linalg.eigh(negative.T @ positive + positive.T @ negative)[1][:, 0]
    lowest = turning["angle"][turning["loss"].argmin()]
    assert abs(np.sin(np.arctan2(y, x) - np.radians(lowest))) <= np.sin(np.radians(2.5))


def test_the_slider_draws_each_angle(chapter):
    run = chapter("md_loss")
    rows = run.shown["turning"][0].to_dict("records")
    for row, (_, traces) in zip(rows, slider_steps(run, "turning_slider"), strict=True):
        (_, x), (_, y) = traces[0]
        assert np.degrees(np.arctan2(y, x)) == pytest.approx(row["angle"], abs=0.1)
        expected = [row[column] for column in ("sigma_d2", "sigma_m2", "loss", "accuracy")]
        assert [y[0] for _, y in traces[-4:]] == pytest.approx(expected, abs=6e-4)


def test_the_slider_draws_each_lambda(chapter):
    run = chapter("md_loss")
    rows = only("MD")(run.probes).to_dict("records")
    steps = slider_steps(run)
    for row, theta, (label, (arrow, cosine, accuracy)) in zip(rows, run.md, steps, strict=True):
        drawn = [float(label), arrow[0][1], cosine[1][0], accuracy[1][0]]
        expected = [row["lambda"], abs(theta @ run.average), row["cosine"], row["accuracy"]]
        assert drawn == pytest.approx(expected, abs=6e-4)  # The slider rounds.
    (_, x), (_, y) = steps[0][1][0]
    assert np.hypot(x, y) == pytest.approx(1, abs=1e-3)  # PCA lies in the plane.


def test_the_sliders_dotted_lines_are_all_random_as_its_legend_says(chapter):
    traces = chapter("md_loss").lambda_slider()[interactive.MIME]["data"]
    assert {one["name"] for one in traces if one["line"].get("dash") == "dot"} == {"random"}


def test_without_labels_only_the_cosine_is_shown(chapter):
    run = chapter("md_loss", unlabelled, lambda_scale="text")
    assert "finding-md-accuracy" not in run.shown
    assert len(run.shown["along-lambda"][1].axes) == 1
    assert len(slider_steps(run)[0][1]) == 2
