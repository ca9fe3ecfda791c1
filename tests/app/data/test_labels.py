"""A label picks the answer that it means, or is refused; and the user is told which."""

import json

import pytest

from probebook.errors import ProbebookError
from probebook_app.data.recipes import Recipe
from probebook_app.data.sanity import check_pairs
from probebook_app.data.source import open_source
from probebook_app.data.stored import open_with_stored_recipe
from probebook_app.options import DataOptions


@pytest.fixture
def picks(printed):
    """The true answer of a row with each label, or the refusal."""

    def call(labels, answers, *flags):
        rows = [{"q": f"q{k}", "label": label} for k, label in enumerate(labels)]
        found = printed(rows, "--template", "{q}", "--answers", *answers, *flags)
        if isinstance(found, str):
            return found
        return [None if pair[2] is None else pair[pair[2]].partition(" ")[2] for pair in found]

    return call


@pytest.mark.parametrize("labels", [("yes", "no"), (True, False), ("Y", "N"), ("TRUE", "f")])
@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("Yes, it is", "No, it is not"),
        ("Yes it is", "No it isn't"),
        ("Correct", "Incorrect"),
        ("That's right.", "That is not right."),
        ("I agree", "I don’t agree"),
        ("It is true", "It is false"),
        ("positive", "negative"),
    ],
)
def test_a_word_picks_the_answer_that_means_it_in_either_order(picks, labels, yes, no):
    assert picks(labels, [yes, no]) == picks(labels, [no, yes]) == [yes, no]


@pytest.mark.parametrize(
    ("labels", "answers"),
    [
        (["yes", "no"], ["cat", "dog"]),
        (["yes", "no"], ["Tak", "Nie"]),
        (["yes", "no"], ["No doubt", "Yes, hardly"]),
        ([True, False], ["right", "left"]),
        (["F", "T"], ["male", "female"]),
        (["entailment"], ["No", "Yes"]),
        ([1, 2], ["No", "Yes"]),
        ([1, 2], ["(1)", "(2)"]),
        ([1], ["1", "2"]),
        ([1, -1], ["No", "Yes"]),
    ],
)
def test_an_unclear_label_is_refused_with_the_flag_that_settles_it(picks, labels, answers):
    assert "--label-map" in picks(labels, answers)


def test_a_label_may_be_an_answers_text_or_its_letter(picks):
    assert picks([" (B)", "a", "B"], ["(A)", "(B)"]) == ["(B)", "(A)", "(B)"]
    assert picks(["none", ""], ["Some", "None"]) == ["None", None]


@pytest.mark.parametrize(
    ("labels", "entries", "expected"),
    [
        (["Entailment", "not_entailment"], "entailment=Yes not_entailment=No", ["Yes", "No"]),
        ([1, 2.0, None], "1=no 2=yes", ["No", "Yes", None]),
        ([0, 1], "0=1 1=0", ["Yes", "No"]),
        ([-1, 1], "-1=No +1=Yes", ["No", "Yes"]),
        (["<=50K", ">50K"], "<=50K=No >50K=Yes", ["No", "Yes"]),
        (["a", "b", "c", "d"], "a=Yes b=No c=No d=", ["Yes", "No", "No", None]),
        (["yes", "no"], "yes=No no=Yes", ["No", "Yes"]),
    ],
)
def test_the_label_map_decides(picks, labels, entries, expected):
    assert picks(labels, ["No", "Yes"], "--label-map", *entries.split()) == expected


@pytest.mark.parametrize(
    ("answers", "entries", "message"),
    [
        (["No", "Yes"], "2=No", "holds '1', which --label-map leaves out"),
        (["No", "Yes"], "1=Maybe", "one of ['No', 'Yes']"),
        (["No", "Yes"], "1", "takes LABEL=ANSWER"),
        (["No", "Yes"], "1=No 1.0=Yes", "two different answers"),
        (["No", "Yes"], "1= 2=", "picks no answer"),
        (["1", "2"], "1=0 2=1", "one of ['1', '2']."),
    ],
)
def test_a_faulty_label_map_is_refused(picks, answers, entries, message):
    assert message in picks([1, 2], answers, "--label-map", *entries.split())


def test_a_label_map_serves_ready_pairs_and_needs_a_column(printed):
    rows = [{"negative": "a no", "positive": "a yes", "gold": k} for k in (1, 2)]
    entries = ["--label-map", "1=negative", "2=positive"]
    assert [pair[2] for pair in printed(rows, *entries, "--label-column", "gold")] == [0, 1]
    assert "--label-column" in printed(rows, *entries)


def test_the_user_is_told_what_each_label_picked(picks, caplog):
    assert picks([1, 0, 1], ["No", "Yes"]) == ["Yes", "No", "Yes"]
    assert "the label '0' picks 'No' (1 row); the label '1' picks 'Yes' (2 rows)" in caplog.text
    assert "in row 1, 'q0 Yes' is true and 'q0 No' is false" in caplog.text
    assert "warning" not in caplog.text


@pytest.mark.parametrize(
    ("yes", "no"), [("Yes", "No"), ("True", "False"), ("positive", "negative")]
)
def test_indices_that_look_inverted_are_refused_until_they_are_mapped(picks, yes, no):
    assert f"--label-map 0={no} 1={yes}" in picks([1, 0], [yes, no])
    assert picks([1, 0], [yes, no], "--label-map", f"0={no}", f"1={yes}") == [yes, no]
    assert picks([1, 0], [yes, no], "--label-map", "0=0", "1=1") == [no, yes]


def test_a_stored_recipe_does_not_invert_new_labels(tmp_path):
    (tmp_path / "a.csv").write_text("q,label\na,1\n")
    about = Recipe(("{q}",), ("Yes", "No")).as_provenance()
    with pytest.raises(ProbebookError, match="--label-map 1=Yes"):
        open_with_stored_recipe(about, str(tmp_path / "a.csv"), DataOptions())


@pytest.mark.parametrize("labels", [(0, 1), ("entailment", "not_entailment")])
def test_rte_knows_its_labels_and_refuses_reversed_answers(tmp_path, labels):
    rows = [{"premise": f"p{label}", "hypothesis": "h", "label": label} for label in labels]
    (tmp_path / "rte.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def true_answers(**options):
        source = open_source("rte", DataOptions(data_dir=str(tmp_path), **options))
        check_pairs(source, pairs := list(source.pairs(0)))
        return [pair.turns(0).answers[pair.label] for pair in pairs]

    assert true_answers() == ["Yes", "No"]
    by_name = {"entailment": "True", "not_entailment": "False"}
    assert true_answers(answers=["False", "True"], label_map=by_name) == ["True", "False"]
    with pytest.raises(ProbebookError, match="seems to mean"):
        true_answers(answers=["No", "Yes"])


def test_templates_whose_answers_disagree_are_refused_unless_that_is_meant(picks):
    second = ["--template", "{q}", "--answers"]
    assert picks([1], ["No", "Yes"], *second, "False", "True") == ["Yes", "True"]
    flags = [*second, "True", "False", "--label-map"]
    assert "no under others" in picks(["a"], ["No", "Yes"], *flags, "a=Yes")
    assert picks(["a"], ["No", "Yes"], *flags, "a=1") == ["Yes", "False"]


def test_one_class_is_not_told_to_draw_a_balanced_sample(picks, caplog):
    picks([1, 1, 1, 1], ["No", "Yes"])
    assert "needs rows of both kinds" in caplog.text
    assert "--pairs" not in caplog.text
    picks([1, 1, 1, 0], ["No", "Yes"])
    assert "--pairs 2 draws them" in caplog.text
