"""What the chapters write out is the library's, their cards lead somewhere, and sliders move."""

import re

import numpy as np
import pytest
import scipy.stats
from scipy.special import logit

import probebook as pb
from probebook.book import chapters, interactive
from probebook.probes import losses

JUDGING = ["hyperplane", "comparison", "mechanism", "answer_word", "representations", "uncertainty"]
JUDGING += ["learning_the_prior", "two_papers", "no_labels", "transfer", "agreement", "distractors"]


def test_the_written_out_ccs_and_md_are_the_librarys(chapter):
    ccs, md = chapter("contrast_pairs"), chapter("md_loss")
    assert abs(ccs.direction @ ccs.library.direction_) == pytest.approx(1, abs=1e-6)
    assert abs(md.theta @ pb.MD(md.lam).fit(md.X).direction_) == pytest.approx(1, abs=1e-6)


def test_the_written_out_ma_and_smr_are_the_librarys(chapter):
    one = chapter("comparison")
    assert one.ma == pytest.approx(losses.ma(one.along, one.lam).item())
    assert one.smr == pytest.approx(losses.smr(one.along, one.lam, "square-mean-root").item())


def test_the_written_out_gpp_is_the_librarys(chapter):
    frame, _ = chapter("beta_gp").shown["gpp-by-hand"]
    np.testing.assert_allclose(frame["the lines above"], frame["pb.GPP"], atol=1e-7)


@pytest.mark.parametrize("name", JUDGING)
def test_a_claim_names_its_quantity_and_a_figure_of_its_chapter(chapter, name):
    shown = chapter(name).shown
    assert [c.text for c in shown["claims"] if not c.quantity or c.shown_in not in shown] == []


def positions(slider):
    """Each step's label, and the (x, y) of each trace that it moves."""
    (control,) = slider[interactive.MIME]["layout"]["sliders"]
    return [
        (step["label"], list(zip(*(step["args"][0][axis] for axis in "xy"), strict=True)))
        for step in control["steps"]
    ]


def test_the_lambda_slider_draws_each_row(chapter):
    one = chapter("md_loss")
    rows = one.probes.query("method == 'MD'").to_dict("records")
    steps = positions(one.lambda_slider(one.probes))
    for row, (label, (arrow, cosine, accuracy)) in zip(rows, steps, strict=True):
        drawn = [float(label), arrow[0][1], arrow[1][1], cosine[1][0], accuracy[1][0]]
        names = ["lambda", "along CCS", "towards PCA", "cosine", "accuracy"]
        assert drawn == pytest.approx([row[name] for name in names], abs=6e-4)  # Rounding.
    assert np.hypot(rows[0]["along CCS"], rows[0]["towards PCA"]) == pytest.approx(1)
    unlabelled = one.lambda_slider(one.probes.drop(columns="accuracy"))
    assert len(positions(unlabelled)[0][1]) == 2


def test_the_observation_slider_draws_each_posterior(chapter):
    one = chapter("beta_gp")
    for label, traces in positions(one.observation_slider(one.measures)):
        row = one.measures.query(f"share == 0.75 and observations == {label}").iloc[0]
        (g, height), *dots = traces[4:8]
        expected = row[["judged", "alea", "episteme"]].tolist()
        assert [y for _, (y,) in dots] == pytest.approx(expected, abs=6e-4)
        if int(label):  # The prior's ends round to 0 and 1.
            g, deviation = np.array(g), np.sqrt(row["latent variance"])
            density = scipy.stats.norm.pdf(logit(g), row["latent mean"], deviation) / (g * (1 - g))
            np.testing.assert_allclose(height, density / density.max(), atol=0.03)


def test_the_recipe_for_a_few_labels_is_the_one_measured(chapter):
    one, few = chapter("transfer"), np.arange(16)
    (recipe,) = re.findall(
        r"```python\n(.*?)```",
        "".join(cell.source for cell in chapters.Chapter("transfer", "").read().cells),
        re.DOTALL,
    )
    cell = one.rule_results[0].cell
    names = {name: getattr(cell, name) for name in ("X_train", "y_train", "X_test")}
    names |= {"pb": pb, "few": few}
    *fit, predict = recipe.splitlines()
    exec("\n".join(fit), names)
    measured = one.margins_by_use(one.rule_results[0], np.flatnonzero(cell.train)[few])["GPP"]
    np.testing.assert_array_equal(eval(predict, names), measured[cell.test] > 0)
