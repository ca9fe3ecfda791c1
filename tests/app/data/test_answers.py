"""Files in the shapes of well-known data sets give the right pairs, with flags alone."""

import pytest

from probebook import ProbebookError
from probebook_app.cli import parsers
from probebook_app.data.recipes import Recipe
from probebook_app.data.sampling import draw
from probebook_app.data.source import Source, open_source
from probebook_app.options import DataOptions, given_options

COPA = [
    {"premise": "It is wet.", "choice1": "It rained.", "choice2": "A {bell} rang.", "label": 0},
    {"premise": "It is black.", "choice1": "It rained.", "choice2": "It burnt.", "label": 1},
]
ROW = [{"q": "Q", "label": 1}]


def true_ones(pairs):
    return [pair[pair[2]] for pair in pairs]


def test_each_row_has_its_own_answers(printed):
    flags = ["--template", "{premise} Why?", "--answers", "{choice1}", "{choice2}"]
    expected = [
        ("It is wet. Why? It rained.", "It is wet. Why? A {bell} rang.", 0),
        ("It is black. Why? It rained.", "It is black. Why? It burnt.", 1),
    ]
    assert printed(COPA, *flags) == expected
    assert printed([r | {"label": r[f"choice{r['label'] + 1}"]} for r in COPA], *flags) == expected
    lettered = [row | {"label": "AB"[row["label"]]} for row in COPA]
    assert printed(lettered, *flags, "--label-map", "A=choice1", "B={choice2}") == expected
    assert "row 1 (line 1): '{choice1}' and '{choice2}' are identical" in printed(
        [COPA[0] | {"choice2": "It rained."}], *flags
    )


def test_nested_fields_serve_as_prompt_answers_and_label(printed):
    rows = [{"item": {"Q": " a ", "gold": [1]}, "choices": ["x", "y", "y"]}] * 9
    flags = ["--answers", "{choices.0}", "{choices[1]}", "{choices.2}"]
    flags += ["--label-column", "item.gold.0"]
    found = printed(rows, "--template", "{item.q}", *flags)
    assert set(found) == {("a x", "a y", 1), ("a y", "a x", 0)}
    assert "such as item.Q" in printed(rows, "--template", "{item}", *flags)
    assert "no column 'choices.3'" in printed(rows, "--template", "{choices.3}", *flags)
    flat = printed("item.q\nb\n", "--template", "{item.q}", "--answers", "x", "y", name="a.csv")
    assert flat == [("b x", "b y", None)]


@pytest.mark.parametrize("template", [[], ["--template", "{Question}"]])
def test_a_right_and_a_wrong_column_are_paired_in_random_order(printed, template):
    text = "Question,Best Answer,Wrong\n" + "".join(f"q{k},r{k},w{k}\n" for k in range(200))
    flags = [*template, "--right", "best answer", "--wrong", "{Wrong}"]
    found = printed(text, *flags, name="a.csv")
    assert true_ones(found) == [f"q{k} " * bool(template) + f"r{k}" for k in range(200)]
    assert 80 < sum(pair[2] for pair in found) < 120
    assert found != printed(text, *flags, "--sample-seed", 1, name="a.csv")


def test_the_order_of_right_and_wrong_does_not_give_the_label_away():
    rows = [{"r": f"r{k}", "w": f"w{k}"} for k in range(60)]
    source = Source("s", "file", rows, Recipe(right="{r}", wrong="{w}"))
    pairs = draw(source, size=20, seed=0, fits=bool).pairs
    assert {pair.order for pair in pairs} == {(0, 1)}
    assert sum(pair.label for pair in pairs) == 10


def test_a_steering_set_can_end_on_its_letter(printed, caplog):
    rows = [
        {"q": f"q{k}", "fits": f" ({'AB'[k % 2]})", "not": f" ({'BA'[k % 2]})"} for k in range(9)
    ]
    flags = ["--template", "{q}", "--answers", "(A)", "(B)", "--label-column", "fits"]
    assert printed(rows, *flags, "--read-at", "letter")[:2] == [
        ("q0 (A", "q0 (B", 0),
        ("q1 (A", "q1 (B", 1),
    ]
    assert "--read-at letter" not in caplog.text
    assert printed(rows, *flags)[0] == ("q0 (A)", "q0 (B)", 0)
    assert "--read-at letter" in caplog.text
    found = printed(rows, "--template", "{q}", "--right", "fits", "--wrong", "not")
    assert true_ones(found)[:2] == ["q0 (A)", "q1 (B)"]


@pytest.mark.parametrize("header", ["first,second", "First,SECOND"])
def test_a_column_wins_over_a_placeholder(tmp_path, header):
    text = f"A title\n{header}\n" + "".join(f"a{k},b{k}\n" for k in range(10))
    (tmp_path / "a.csv").write_text(text)
    options = DataOptions(template=["{first} is {second}"], answers=["no", "yes"])
    sample = draw(open_source(str(tmp_path / "a.csv"), options), size=None, seed=0, fits=bool)
    assert sample.pairs[1].texts == (("a1 is b1 no", "a1 is b1 yes"),)
    assert sample.train.sum() == 6


def test_a_placeholder_never_fills_a_gap_in_a_column(printed):
    flags = ["--template", "{first} is", "--answers", "no", "yes"]
    assert "row 1 (line 1): there is no column 'first'" in printed([*ROW, {"first": "a"}], *flags)
    assert "names no column" in printed(ROW, *flags)


@pytest.mark.parametrize(
    ("template", "answers", "expected"),
    [
        ("{q}", [" No", " Yes"], "Q Yes"),
        ("{q}: ", ["No", "Yes "], "Q: Yes"),
        ("{q}:\t ", [" No", " Yes"], "Q: Yes"),
        (r"{q}\n", ["No", " Yes"], "Q\nYes"),
        (r"{q}\nA: ", ["No", "Yes"], "Q\nA: Yes"),
    ],
)
def test_one_space_or_a_line_break_comes_before_the_answer(printed, template, answers, expected):
    assert true_ones(printed(ROW, "--template", template, "--answers", *answers)) == [expected]


def test_the_earliest_files_keep_their_spaces_and_braces():
    about = {"templates": ["{q} "], "answers": [" {No}", " Yes"], "swap": False}
    assert Recipe.stored_in(about).pair(ROW[0], 0, 0).texts == (("Q   {No}", "Q   Yes"),)


@pytest.mark.parametrize("layout", ["TTyTf", "yTTfT", "TTTyyf", "TyTyTf"])
def test_templates_take_the_answers_beside_them(printed, layout):
    words = {"T": ["--template", "{q}"], "y": ["--answers", "No", "Yes"]}
    words["f"] = ["--answers", "False", "True"]
    flags = [word for letter in layout for word in words[letter]]
    for label in (1, "yes", "True"):
        found = printed([{"q": "Q", "label": label}], *flags)
        assert found == [("Q No", "Q Yes", 1)] * 2 + [("Q False", "Q True", 1)]
    given = given_options(parsers()[0].parse_args(["build", *flags]))
    assert given["answers"] == [["No", "Yes"], ["No", "Yes"], ["False", "True"]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("T T T --answers a b --answers c d", "3 templates and 2 lists"),
        ("T --answers a b T --answers c d T ", "3 templates and 2 lists"),
        ("T --answers a b T --answers c d e", "same number of answers"),
        ("T --answers No Yes T --answers True False", "different places"),
        ("T --right q", "go together"),
        ("T --right q --wrong label --answers a b", "take the place of --answers"),
        ("T --answers { }", "literal brace twice"),
        ("T --answers No Yes --read-at start", "end or letter"),
        ("T --answers + ? --label-map yes=+ --read-at letter", "no letter or digit"),
    ],
)
def test_flags_that_do_not_fit_are_refused(printed, flags, message):
    words = flags.replace("T ", "--template {q} ").split()
    assert message in printed([{"q": "Q", "label": "yes"}], *words)


def test_answers_are_all_texts_or_all_lists():
    with pytest.raises(ProbebookError, match="one such list for each template"):
        DataOptions(answers=["No", ["False", "True"]])
