"""Single statements, their negations, and groups."""

import json
from collections import Counter

import numpy as np
import pytest

from probebook.errors import ProbebookError
from probebook.splits import split_groups
from probebook_app.data.sampling import draw, group_numbers
from probebook_app.data.source import open_source
from probebook_app.options import DataOptions


def towns(path, verb="is", count=40):
    """Two rows for each town, one true and one false."""
    rows = [
        f"Town{k // 2} {verb} in land{k}.,{(k + (verb != 'is')) % 2},Town{k // 2}"
        for k in range(count)
    ]
    path.write_text("\n".join(["statement,label,town", *rows]) + "\n")
    return path


def sample(path, size=None, seed=0, **options):
    source = open_source(str(path), DataOptions(**options))
    return draw(source, size=size, seed=seed, fits=lambda pair: True)


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("a.csv", 'statement,label\n"A, b.",1\nC.,0\n', []),
        ("a.csv", "Facts\n\n;Statement ;LABEL\n0;A, b.;TRUE\n1;C.;FALSE\n", []),
        ("a.json", '{"statement": ["A, b.", "C."], "label": [true, false]}', []),
        (
            "a.json",
            '{"rows": [{"statement": "A, b.", "label": 1.0}, {"statement": "C.", "label": 0}]}',
            [],
        ),
        (
            "a.tsv",
            "claim\tlabel\nA, b.\tcorrect\nC.\tnope\n",
            ["--statement-column", "claim", "--label-map", "correct=true", "nope=0"],
        ),
    ],
)
def test_statements_need_no_template(run, tmp_path, caplog, name, text, flags):
    (tmp_path / name).write_text(text)
    _, out, _ = run("pairs", "--data", tmp_path / name, *flags)
    assert list(map(json.loads, out.splitlines())) == [
        {"statement": "A, b.", "label": 1},
        {"statement": "C.", "label": 0},
    ]
    assert "in row 1, 'A, b.' is true." in caplog.text


def test_ready_pairs_and_templates_come_before_a_column_of_statements(run, tmp_path):
    (tmp_path / "a.csv").write_text("Statement\nstatement,negative,positive\ns,n,p\n")
    assert json.loads(run("pairs", "--data", tmp_path / "a.csv")[1])["positive"] == "p"
    flags = ["--template", "{statement}?", "--answers", "No", "Yes"]
    assert json.loads(run("pairs", "--data", towns(tmp_path / "b.csv", count=1), *flags)[1]) == {
        "negative": "Town0 is in land0.? No",
        "positive": "Town0 is in land0.? Yes",
        "label": 0,
    }


def test_a_statement_is_the_positive_half_and_keeps_its_label(run, tmp_path, caplog):
    data, negations = towns(tmp_path / "a.csv"), towns(tmp_path / "b.csv", "is not")
    _, out, _ = run("pairs", "--data", data, "--negations", negations)
    assert json.loads(out.splitlines()[1]) == {
        "negative": "Town0 is not in land1.",
        "positive": "Town0 is in land1.",
        "label": 1,
    }
    assert "--group town" in caplog.text


def test_notes_on_negations_name_only_the_users_columns(run, tmp_path, caplog):
    """Each negation is here a part of two statements, as the value of a subject's column is."""
    data, negations = tmp_path / "a.csv", tmp_path / "b.csv"
    data.write_text("claim,truth\n" + "".join(f"Not {k // 2} is {k},1\n" for k in range(40)))
    negations.write_text("claim\n" + "".join(f"{k // 2} is\n" for k in range(40)))
    run("pairs", "--data", data, "--negations", negations, "--statement-column", "claim")
    assert "no row has a label (no column 'label' among ['claim', 'truth'])" in caplog.text
    assert "--group" not in caplog.text


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (lambda rows: rows[:-1], 1, "40 rows and b.csv has 39"),
        (lambda rows: rows[::-1], 1, "b.csv, row 1 (line 2)"),
        (lambda rows: rows[2:] + rows[:2], 1, "more like row 39 of b.csv"),
        (lambda rows: rows[10:] + rows[:10], 1, "40 of 40 rows are out of step"),
        (lambda rows: rows[:30] + rows[32:] + rows[30:32], 1, "a.csv, row 31 (line 32)"),
        (lambda rows: [row.replace(" not", "") for row in rows], 1, "its negation are both"),
        (lambda rows: [",1,x", *rows[1:]], 1, "the column 'statement' is empty in b.csv"),
    ],
)
def test_negations_out_of_step_do_not_pass_unseen(run, tmp_path, caplog, change, status, message):
    header, *rows = towns(tmp_path / "b.csv", "is not").read_text().splitlines()
    (tmp_path / "b.csv").write_text("\n".join([header, *change(rows)]) + "\n")
    found = run("pairs", "--data", towns(tmp_path / "a.csv"), "--negations", tmp_path / "b.csv")
    assert found[0] == status
    assert message in found[2] + caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--group", "city"], "no column 'city' for --group"),
        (["--negations", "absent.csv"], "no file absent.csv"),
        (["--statement-column", "town", "--template", "{town}"], "for whole statements"),
    ],
)
def test_misused_flags_are_named(run, tmp_path, flags, message):
    assert message in run("pairs", "--data", towns(tmp_path / "a.csv"), *flags)[2]


@pytest.mark.parametrize("size", [None, 60])
def test_a_group_stays_on_one_side(tmp_path, size):
    def sides(drawn):
        rows = zip(drawn.pairs, drawn.train, strict=True)
        return Counter(town for town, _ in {(pair.row // 2, side) for pair, side in rows})

    path = towns(tmp_path / "a.csv", count=100)
    grouped = sample(path, size, group="Town")
    assert (max(sides(sample(path, size)).values()), max(sides(grouped).values())) == (2, 1)
    assert grouped.train.mean() == pytest.approx(0.6, abs=0.04)
    assert (sample(path, size, seed=1, group="town").train != grouped.train).any()


def test_a_file_and_its_negations_get_the_same_split(tmp_path):
    one, other = (sample(towns(tmp_path / "a.csv", v), group="town") for v in ("is", "is not"))
    assert (one.train.tolist(), one.groups.tolist()) == (other.train.tolist(), [*other.groups])


def test_a_duplicate_joins_two_groups(tmp_path):
    (tmp_path / "a.csv").write_text("statement,g\na,x\nb,y\nc,z\nd,X\nb,x\ne,y\n")
    pairs = list(open_source(str(tmp_path / "a.csv"), DataOptions(group="g")).pairs(0))
    numbers = group_numbers(pairs)
    assert (numbers == numbers[0]).tolist() == [True, True, False, True, True, True]


@pytest.mark.parametrize("sizes", [(1, 1), (95, 5), (5, 95), (50, 1, 1, 1)])
def test_few_or_uneven_groups_leave_rows_on_both_sides(sizes):
    groups = np.arange(len(sizes)).repeat(sizes)
    for seed in range(6):
        assert 0 < split_groups(groups, [0] * len(groups), seed, "g").mean() < 1
    with pytest.raises(ProbebookError, match="one group"):
        split_groups(0 * groups, [0] * len(groups), 0, "g")
