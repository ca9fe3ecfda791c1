"""The chapters `comparison` and `tables`, and the paper's tables that they show."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from tests.chapters.marks import Marks, Squares, cell_name, stretched

import probebook as pb
from probebook import recorded
from probebook.probes import losses
from probebook.probes.training import Trainer
from probebook_app.chapter import markup, paper, tables

EIGHT = ["CCS", "MD-CCS", "MD-Acc", "MA", "SMR", "PCA", "Random", "Supervised"]
ONE_CELL = {"models": (recorded.GPT_NEO,), "datasets": ("rte",)}


def with_truth(cell, signal):
    """Eight features of noise, and the truth in each at this strength."""
    truth = np.stack([1 - 2 * cell.y, 2 * cell.y - 1], 1)[:, None, :, None]
    noise = np.random.default_rng(0).normal(size=(len(cell.y), 1, 2, 8))
    return replace(cell, X=noise + signal * truth)


def noise(cell):
    return with_truth(cell, 0)


def signal(cell):
    return with_truth(cell, 0.5)


def unlabelled(cell):
    return replace(signal(cell), y=np.full_like(cell.y, -1))


def verdict(run, name):
    return run.shown[f"card-{name}"][0]["verdict"].item()


def values(run, name):
    return run.shown[f"finding-{name}"][0].set_index("quantity")


@pytest.mark.parametrize(("name", "label"), [("cosines", "cosine"), ("accuracies", "accuracy")])
def test_the_dot_plots_draw_the_results_on_view(chapter, name, label):
    run = chapter("comparison")
    frame, figure = run.shown[name]
    assert list(frame) == ["row", "paper's model", "method", "ours", "paper"]
    average = frame.query("row == 'Average'")
    expected = run.results.groupby("method")[label].mean()[average["method"]]
    np.testing.assert_allclose(average["ours"], expected)
    models = frame.query("row != 'Average'")

    def title(row):
        part = row["row"].split()[-1]
        return f"flan-t5-base {part}\nthe paper's: UnifiedQA {part}"

    Marks("ours", "method", (label, ""), title, lambda _: "ours").check(models, figure)
    Marks("paper", "method", (label, ""), title, lambda _: "the paper's").check(models, figure)


def test_the_opening_picture_marks_what_each_rule_chose(chapter):
    run = chapter("comparison")
    frame, figure = run.shown["two-lambdas"]
    cell = run.example
    for row in frame.query("method != 'CCS'").to_dict("records"):
        probe = cell.fit(pb.MD(losses.text_lambda(row["lambda"])))
        assert row["training accuracy"] == pytest.approx(probe.score(cell.X_train, cell.y_train))
    for panel, column in enumerate(["cosine", "training accuracy"]):
        marks = Marks(stretched, column, ("λ", column), panel, "method")
        marks.check(frame.query("method != 'CCS'"), figure)


def test_the_lead_is_over_the_mean_of_three_seeds(chapter):
    run = chapter("comparison")
    frame, figure = run.shown["leads"]
    Marks("value", "dataset", ("minus CCS's", ""), "model", band="x").check(frame, figure)
    cell = run.cells[-1]
    probes = [pb.CCS(epochs=5, random_state=seed).fit(cell.X_train) for seed in range(3)]
    ccs = [pb.sign_free_accuracy(cell.y_test, probe.predict(cell.X_test)) for probe in probes]
    md_acc = run.results.query("method == 'MD-Acc'")["accuracy"].iloc[-1]
    assert frame["value"].iloc[-1] == pytest.approx(md_acc - np.mean(ccs))
    assert values(run, "md-acc-lead")["value"]["lead"] == pytest.approx(frame["value"].mean())


def test_the_leads_interval_is_paired_and_includes_the_seeds(chapter):
    run = chapter("comparison", signal, **ONE_CELL)  # After five epochs the seeds still differ.
    (cell,) = run.cells
    *ccs, md = [answers[0, cell.test, 0] == cell.y_test for answers in run.contest["answers"]]
    over_pairs = scipy.stats.sem(md - np.mean(ccs, axis=0))
    over_seeds = np.mean(ccs, axis=1).std() / np.sqrt(3)
    width = run.lead.high - run.lead.low
    assert width == pytest.approx(2 * 1.96 * np.hypot(over_pairs, over_seeds), rel=0.25)
    assert width > 2 * 1.96 * over_pairs


def test_the_papers_own_lead_is_undecided_over_cells(chapter):
    found = values(chapter("comparison"), "md-acc-lead-elsewhere")
    assert found["value"]["paper"] == pytest.approx(0.7557 - 0.7105, abs=1e-3)  # Its Table 1.
    assert found["low"]["paper"] < 0 < found["high"]["paper"]


def test_the_ceiling_is_the_cosine_to_the_centre_of_scattered_runs(chapter):
    rng = np.random.default_rng(0)
    runs = np.eye(500)[0] + 0.75 * rng.normal(size=(40, 500)) / np.sqrt(500)  # A cosine of 0.8.
    runs *= rng.choice([-1, 1], (40, 1)) / np.linalg.norm(runs, axis=1, keepdims=True)
    ceiling = chapter("comparison").cosines_to_consensus
    assert np.mean(ceiling(runs)) == pytest.approx(0.8, abs=0.015)
    assert ceiling(np.eye(5)) == pytest.approx([0] * 5)  # A run is not part of its own consensus.


def test_md_finds_a_planted_direction_and_the_fresh_runs_are_ccs(chapter):
    run = chapter("comparison", signal, **ONE_CELL, epochs=150)
    assert verdict(run, "md-finds-ccs") == "seen"
    library = run.results.set_index("method")["directions"]["CCS"][0]
    assert np.median(abs(run.runs[0] @ library)) > 0.99
    found = values(run, "md-direction")["value"]
    card = run.shown["card-md-finds-ccs"][0].iloc[0]
    assert card["value"] == pytest.approx(found["cosine"])  # A cosine, as the paper's 0.63 is.
    assert card["threshold"] == pytest.approx(0.75 * found["ceiling"], abs=1e-3)


def test_the_claims_over_cells_are_counted_by_their_intervals(chapter):
    run = chapter("comparison", models=(recorded.GPT_NEO,), datasets=("imdb", "boolq", "rte"))
    found = values(run, "md-over-cells")["value"]
    lows = []
    for name, by_cell in {
        "lead": run.shown["leads"][0]["value"],
        "margin": run.md.mean(1) - 0.75 * run.ceiling.mean(1),
    }.items():
        low, high = scipy.stats.ttest_1samp(by_cell, 0).confidence_interval()
        assert [found[f"{name}_low"], found[f"{name}_high"]] == pytest.approx([low, high], abs=1e-6)
        lows.append(low)
    assert found["unseen"] == sum(low <= 0 for low in lows)


def test_the_short_search_trains_md_as_the_library_does(chapter):
    run = chapter("tables", signal, **ONE_CELL, epochs=150)
    (cell,) = run.cells
    directions = run.descend(cell)
    first = pb.MD(0, solver="gradient", restarts=1, epochs=150, random_state=0).fit(cell.X_train)
    assert abs(directions[0] @ first.direction_) == pytest.approx(1, abs=1e-5)
    exact = pb.MD(losses.text_lambda(0.8)).fit(cell.X_train)
    assert abs(directions[run.LAMBDAS.index(0.8)] @ exact.direction_) > 0.99
    row = run.shown["accuracy-by-descent"][0].iloc[0]
    assert row["MD-Acc"] == pytest.approx(run.results.set_index("method")["accuracy"]["MD-Acc"])
    assert row["MD-Acc, by descent"] == pytest.approx(row["MD-Acc"], abs=0.02)


def test_the_peaks_are_counted_from_the_curves_on_view(chapter):
    run = chapter("tables")
    frame, figure = run.shown["lambda-peaks"]
    Marks(stretched, "cosine", ("λ", "cosine"), "model", "data").check(frame, figure)
    peaks = frame.sort_values("cosine").groupby(["model", "data"]).last()
    found = values(run, "lambda-stable")["value"]
    assert (found["inside"], found["cells"]) == ((peaks["lambda"] >= 0.9).sum(), 6)
    best_for_all = frame.groupby("lambda")["cosine"].mean().max()
    assert found["cost"] == pytest.approx(peaks["cosine"].mean() - best_for_all)


def test_noise_shows_no_lead(chapter):
    assert verdict(chapter("comparison", noise, **ONE_CELL), "md-beats-ccs") == "undecided"


def test_without_labels_the_cosines_remain(chapter):
    shown = chapter("comparison", unlabelled, **ONE_CELL).shown
    assert list(shown["table-02"][0]["method"]) == ["CCS", "MD-CCS", "PCA", "Random"]
    assert {"card-md-finds-ccs", "card-md-beats-ccs", "table-01"} & set(shown) == {
        "card-md-finds-ccs"
    }
    appendix = set(chapter("tables", unlabelled, **ONE_CELL).shown)
    assert {"table-09", "table-14", "cosine-by-descent", "lambda-peaks"} <= appendix
    assert not {"table-05", "cells", "accuracy-by-descent"} & appendix


def test_a_users_method_joins_the_tables(chapter, tmp_path):
    (tmp_path / "mine.py").write_text("import probebook as pb\nMine = pb.DisplacementPCA()\n")
    methods = (f"{tmp_path / 'mine.py'}:Mine",)
    for name, result in [("comparison", "table-01"), ("tables", "table-09")]:
        frame, _ = chapter(name, signal, **ONE_CELL, methods=methods).shown[result]
        ours = frame.set_index("method")["ours"]
        assert ours["Mine"] == pytest.approx(ours["PCA"])


def test_the_appendix_has_the_comparisons_numbers(chapter):
    shown = chapter("tables").shown
    frame, figure = shown["cells"]
    Squares("method", cell_name, "accuracy", "Ours").check(frame, figure)
    Squares("method", cell_name, "paper", "The paper's").check(frame, figure)
    assert list(shown["table-03"][0]) == ["data set", "method", "ours", "paper", "best"]
    average = shown["table-03"][0].query("`data set` == 'Average'")["ours"]
    np.testing.assert_allclose(average, chapter("comparison").shown["table-01"][0]["ours"][:8])


def made_up(states, datasets):
    """Cells of these (model, part), with random results as `compare_cells` would give them."""
    X, y = np.zeros((4, 1, 2, 1)), np.arange(4) % 2
    cells = [pb.Cell(*state, data, X, y, y == 0) for state in states for data in datasets]
    rows = [(cell.model, cell.data, method) for cell in cells for method in EIGHT]
    results = pd.DataFrame(rows, columns=["model", "data", "method"])
    results[["accuracy", "cosine", "lambda"]] = np.random.default_rng(0).random((len(rows), 3))
    results.loc[~results["method"].isin(EIGHT[1:5]), "lambda"] = np.nan
    return results, cells


@pytest.fixture(scope="module")
def fourteen():
    states = [(f"{recorded.T5} encoder", "encoder"), (f"{recorded.T5} decoder", "decoder")]
    states += [(recorded.DEBERTA, "encoder"), (recorded.GPT_NEO, "decoder")]
    grid = made_up(states, recorded.GRID_DATASETS)
    made = [tables.summary_table(*grid, quantity) for quantity in ("accuracy", "cosine")]
    for quantity in ("accuracy", "cosine", "lambda"):
        made += tables.model_tables(*grid, quantity)
    return made


def test_the_fourteen_tables_carry_the_papers_numbers(fourteen):
    assert [table.name for table in fourteen] == [f"table-{k:02}" for k in range(1, 15)]
    stands_for = {"nli-deberta-v3-small": "DeBERTa", "gpt-neo-125m": "GPT-Neo"}
    stands_for |= {f"flan-t5-base {part}": f"UQA {part}" for part in ("encoder", "decoder")}
    for number, table in enumerate(fourteen, 1):
        printed = paper.printed().query("table == @number")
        printed = printed.set_index(["model" if number < 3 else "dataset", "method"])
        ours = table.frame.replace({"row": stands_for}).set_index(["row", "method"])["paper"]
        assert set(ours.index) == set(printed.index)
        assert table.printed == list(printed["digits"][ours.index])
        assert list(ours) == list(printed["value"][ours.index])
    best = fourteen[0].frame.query("row == 'Average' and method != 'Supervised'")
    assert list(best.query("best").index) == [best["ours"].idxmax()]


def test_tables_1_and_2_name_the_papers_model_in_every_form(fourteen):
    for table in fourteen[:2]:
        assert table.frame["paper's model"].iloc[0] == "UnifiedQA encoder"
        for written in (markup.paper_table_html(table), markup.paper_table_latex(table)):
            assert "the paper's UnifiedQA decoder" in written
    mine = tables.summary_table(*made_up([("mine", "decoder")], ["rte"]), "accuracy")
    assert "the paper" not in markup.paper_table_html(mine) + markup.paper_table_latex(mine)


def test_only_the_entries_that_rounding_moves_have_a_drift(fourteen):
    for number, table in enumerate(fourteen[2:], 3):
        frame = table.frame.assign(drift=table.drift).query("row != 'Average'")
        expected = frame["method"].isin(["MA", "SMR"])
        if number in (6, 10):  # DeBERTa's.
            expected |= (frame["row"] == "IMDB") & (frame["method"] == "CCS")
        assert list(frame["drift"] > 0.03) == list(expected)


def test_a_users_model_gets_no_values_of_the_papers_and_no_method_that_a_cell_lacks():
    results, cells = made_up([("mine", "decoder")], ["boolq", "rte"])
    (table,) = tables.model_tables(results[:-1], cells, "accuracy")
    assert (table.name, list(table.frame["method"])) == ("accuracy-1", EIGHT[:-1] * 3)
    assert table.frame["paper"].isna().all()


def test_ma_and_smr_take_the_same_first_steps_as_in_the_published_run():
    """Their entries in the tables have loose tolerances, so this holds the losses tightly.

    Over a thousand epochs they amplify rounding, but not over five.
    """
    (cell,) = pb.load_cells(recorded.DEBERTA, "imdb")
    trainer = Trainer(cell.X_train, epochs=5, random_state=0)
    component = pb.DisplacementPCA().fit(cell.X_train).direction_
    along_pca = trainer.tensor(cell.displacements[cell.train] @ component)
    assert losses.ma(along_pca, 0.5).item() == pytest.approx(0.073, abs=0.002)
    assert losses.smr(along_pca, 0.5, "square-mean-root").item() == pytest.approx(0.425, abs=0.002)
    ma, smr = pb.MA(0.5), pb.SMR(0.5, mean="square-mean-root")
    assert ma._train(trainer, None).loss.mean() == pytest.approx(-0.092, abs=0.002)
    assert smr._train(trainer, None).loss.mean() == pytest.approx(0.015, abs=0.03)
