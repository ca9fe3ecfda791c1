"""The two chapters on the larger recordings, and what their prose says of the committed run."""

import nbformat
import numpy as np
import pandas as pd
import pytest

import probebook as pb
from probebook import recorded
from probebook.book import chapters, markup, numbers
from probebook.book.needs import Needs
from probebook.store.activations import Activations

FIRM = {"holds", "does not hold"}


@pytest.fixture(scope="module")
def both_verdicts():
    run = [nbformat.read(c.source.with_suffix(".ipynb"), 4) for c in chapters.all_chapters()]
    tables = [
        data[numbers.MIME] for notebook in run for data in numbers.outputs_with_numbers(notebook)
    ]
    first = pd.concat(numbers.unpack(t) for t in tables if t["name"].startswith("claims-"))
    second = numbers.second_verdicts(run)
    assert first["claim"].is_unique
    assert set(second["claim"]) <= set(first["claim"])
    return numbers.with_second_verdicts(first, second)


def test_no_firm_verdict_was_reversed(both_verdicts):
    firm = both_verdicts[both_verdicts[["verdict", "again verdict"]].isin(FIRM).all(axis=1)]
    assert len(firm) >= 10
    assert firm["verdict"].tolist() == firm["again verdict"].tolist()


def test_a_card_shows_its_own_second_verdict_or_none(both_verdicts):
    for _, claim in both_verdicts.iterrows():
        card = markup.claims_html(claim.to_frame().T)
        again = isinstance(claim["again verdict"], str)
        assert ("Again, on" in card) == again
        assert not again or markup.number(claim["again value"]) in card.split("Again, on")[1]


def test_the_confirmation_set_is_read_only_when_asked_for_as_it_was_recorded(monkeypatch):
    def extract_all(*_):
        raise LookupError

    monkeypatch.setattr("probebook.extraction.jobs.extract_all", extract_all)
    asked = [recorded.CONFIRMING], ["rte"]
    assert Needs(*asked, 21, {"sample_seed": 1}).cell().X.shape == (1000, 1, 2, 960)
    for layer, extraction in [(21, {}), (-1, {"sample_seed": 1})]:
        with pytest.raises(LookupError):
            Needs(*asked, layer, extraction).cell()


def test_the_ten_templates_share_their_questions_labels_and_split():
    first, *others = (Activations.load(one.path) for one in recorded.TEN_TEMPLATES)
    assert (first.train.sum(), first.labels.sum(), len(set(first.rows))) == (600, 500, 1000)
    for other in others:
        for name in ("rows", "labels", "train"):
            np.testing.assert_array_equal(getattr(other, name), getattr(first, name))
    assert len({one.hashes[0] for one in (first, *others)}) == 10


def test_each_size_of_group_uses_every_template_once(chapter):
    run = chapter("templates")
    whole = run.cells[0].X
    for count in run.COUNTS:
        mine = [g.X for g in run.groups if g.part == "encoder" and g.X.shape[1] == count]
        np.testing.assert_array_equal(np.sort(np.concatenate(mine, 1), 1), np.sort(whole, 1))


def test_the_sweep_reports_what_the_public_estimator_gives(chapter):
    run = chapter("templates")
    cell = run.cells[1]
    ccs = pb.CCS(epochs=run.epochs, random_state=0).fit(cell.X_train)
    negative, positive = np.moveaxis(ccs.outputs(cell.X_test), 2, 0)
    loss = np.mean((positive + negative - 1) ** 2 + np.minimum(positive, negative) ** 2)
    shown = run.shown["template-counts"][0].set_index(["measure", "part", "templates"])["value"]
    assert shown["test loss", "decoder", 10] == pytest.approx(loss, abs=1e-6)
