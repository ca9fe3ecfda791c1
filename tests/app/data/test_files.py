"""A file as people really save it gives the pairs of a clean one, or a clear error."""

import csv
import io
import json
import random
import unicodedata
import zipfile

import openpyxl
import pandas as pd
import pytest

from probebook import ProbebookError
from probebook_app.data import files, rows
from probebook_app.data.recipes import Recipe
from probebook_app.data.sanity import check_pairs
from probebook_app.data.source import open_source
from probebook_app.options import DataOptions

HEADER = ["negative", "positive", "label"]
ROWS = [
    ['Café, "so" {x}; no', 'Café, "so" {x}; yes', 1],
    ["NA", "None", 0],
    ["007", "1.10", 1],
    ["two\nlines no", "two\nlines yes", 0],
]


def table(lines=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(lines or [HEADER, *ROWS])
    return text.getvalue()


def labelled(*words):
    return table([HEADER, *([*row[:2], words[row[2]]] for row in ROWS)])


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
    book.save(content)
    return content.getvalue()


FRAME = pd.DataFrame(ROWS, columns=HEADER)
SAVED = {
    "plain.csv": table(),
    "macos.csv": unicodedata.normalize("NFD", table()),
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.txt": table(delimiter="\t").encode("utf-16"),
    "utf16-unmarked.csv": table().encode("utf-16-be"),
    "windows.csv": table().encode("cp1252"),
    "semicolons.CSV": "sep=;\n" + table(delimiter=";"),
    "crlf.csv": table().replace("\n", "\r\n"),
    "blank-rows.csv": table([[], HEADER, ["", "", ""], *ROWS[:2], [], *ROWS[2:], [" "]]),
    "title.csv": table([["My pairs, 2026"], [], HEADER, *ROWS]),
    "header.csv": table([[" Negative", "POSITIVE ", "Label", ""], *ROWS]),
    "joined.csv": table([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "fenced.csv": f"Here they are:\n\n```csv\n{table()}```\n\nAsk if you need more",
    "closing-fence.csv": table() + "```",
    "fenced.txt": f"```json\n{FRAME.to_json(orient='records', indent=1)}\n```\n",
    "index.csv": FRAME.to_csv(),
    "floats.csv": labelled("0.0", "1.000000e+00"),
    "commas.csv": labelled("0,0", "1,0"),
    "booleans.csv": labelled("FALSE", "True"),
    "words.csv": labelled("no", " Yes"),
    "list.json": FRAME.to_json(orient="records", indent=1),
    "columns.json": FRAME.to_json(),
    "wrapped.json": json.dumps({"version": 1, "data": FRAME.to_dict("records")}),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True).replace('"1.10"', "1.10"),
    "lines.txt": FRAME.rename(columns=str.title).to_json(orient="records", lines=True),
    "a.parquet": FRAME.astype({"label": float}).to_parquet(),
    "a.xlsx": workbook(Notes=[["Read me"]], Pairs=[["Title"], [], HEADER, *ROWS]),
    "workbook.csv": workbook(Pairs=[HEADER, *([*row[:2], bool(row[2])] for row in ROWS)]),
}


@pytest.fixture
def read(tmp_path):
    def call(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        source = open_source(str(tmp_path / name), DataOptions(**options))
        pairs = list(source.pairs(0))
        check_pairs(source, pairs)
        return [[*pair.texts[0], pair.label] for pair in pairs]

    return call


@pytest.mark.parametrize("name", SAVED)
def test_gives_the_same_pairs(read, name):
    assert read(name, SAVED[name]) == ROWS


@pytest.mark.parametrize("seed", range(30))
def test_any_text_survives_any_dialect(read, seed):
    rng = random.Random(seed)
    pieces = [",", ";", "\t", "|", '"', '" ', ' "', "\n", "\\", " ", "é", "語", "{", "a", "label"]
    lines = [
        [f"<{k}{''.join(rng.choices(pieces, k=8))}>" for k in "np"] + [row % 2] for row in range(20)
    ]
    dialect = {"delimiter": rng.choice(",;\t|"), "quoting": rng.choice([0, 1])}
    assert read("a.csv", table([HEADER, *lines], **dialect)) == lines


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "negative,positive,label\na,b,1\nc,d,maybe\n",
            r"row 2 \(line 3\).*'label'.*maybe",
        ),
        ("a.csv", "negative,positive,label\na,b,0.5\n", r"'label' holds '0.5'"),
        ("a.csv", "negative,positive\na, b,c\n", r"line 2 has a value beyond"),
        ("a.csv", 'negative,positive\n"a,b\nc,d\n', r"line 2.*quotation mark"),
        ("a.csv", "negative,positive,label\na,b,1\nc,half a wo", r"line 3 stops short"),
        ("a.csv", "negative,positive\na,a\n", r"row 1.*identical"),
        ("a.csv", "negative,positive\na,\n", r"row 1.*'positive' is empty"),
        ("a.csv", "negative,positive,label,label\na,b,1,0\n", r"'label' is in the header twice"),
        ("a.csv", "negative,positive,Label,LABEL\na,b,1,0\n", r"could each be 'label'"),
        ("a.csv", "negative,positive,label\na,b,1\nc,d,-1\n", r"row 2.*only −1 and 1"),
        ("a.csv", "text,label\na,1\n", r"--template"),
        ("a.csv", "negative,positive\nнеправда,правда\n".encode("cp1251"), "--encoding"),
        ("a.csv", "negative,positive\né,b\n".encode() + b"\xe9,c\n", "--encoding"),
        ("a.csv", "", "no rows"),
        ("a.xlsx", SAVED["a.xlsx"][:-99], "not a readable"),
        ("a.xlsx", workbook(A=[HEADER, *ROWS], B=[HEADER, *ROWS]), "--sheet"),
        ("a.xlsx", workbook(A=[HEADER, ["a", "b", "=1*1"]]), r"sheet row 2.*never calculated"),
        ("a.xlsx", workbook(A=[HEADER, ["a", pd.Timestamp(0), 1]]), r"'positive' holds a datetime"),
        ("a.parquet", SAVED["a.parquet"][:-9], "damaged Parquet"),
        ("a.jsonl", '{"negative": "a", "positive": "b"}\n{"negative": "a",', "line 2 is not JSON"),
        ("a.jsonl", '{"negative": "a", "positive": ["b"]}', "'positive' holds a list"),
        ("a.jsonl", '{"negative": "a", "positive": "b", "label": 1, "label": 0}', "given twice"),
        ("a.json", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_what_is_ambiguous_is_refused(read, name, content, message):
    with pytest.raises(ProbebookError, match=message):
        read(name, content)


def test_options_settle_what_is_ambiguous(read):
    russian = "negative,positive,Верно\nнет,да,1\n".encode("cp1251")
    assert read("a.csv", russian, encoding="cp1251", label_column="верно") == [["нет", "да", 1]]
    assert (
        read("a.xlsx", workbook(A=[HEADER, ROWS[0]], B=[HEADER, ROWS[1]]), sheet="B") == ROWS[1:2]
    )
    with pytest.raises(ProbebookError, match="no column 'truth'"):
        read("a.csv", table(), label_column="truth")


def test_windows_1252_is_named_and_a_row_cannot_choose_the_encoding(read, caplog):
    text = "negative,positive\ncharset=cp1252,café\n"
    expected = [["charset=cp1252", "café", None]]
    assert read("a.csv", text.encode("utf-8")) == expected
    assert "Windows-1252" not in caplog.text
    assert read("a.csv", text.encode("cp1252")) == expected
    assert "read as Windows-1252" in caplog.text
    read("a.csv", "negative,positive\nno,yes\nAnkara is no city,Muğla is a city\n".encode("cp1254"))
    assert "line 3 has 'Ankara is no city,Muðla is a city'" in caplog.text


@pytest.mark.parametrize("ending", ["", "é"])
def test_code_and_latex_are_utf_8(read, caplog, ending):
    texts = [r"$\frac{\{a\}^{2}}{|b|}$&&[]<>#@!~" * 9 + end for end in ("=0", f"=1{ending}")]
    assert read("a.csv", table([HEADER, [*texts, 1]])) == [[*texts, 1]]
    assert "UTF-8" not in caplog.text


STATEMENTS = ["Paris, France is a city.", '"Emma" is a novel.', "2 is odd."]


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("a.txt", "statement\n{}\n{}\n{}\n"),
        ("a.txt", "```\nstatement\n{}\n{}\n{}\n```"),
        ("a.md", "statement\n```text\n{}\n```\nAnd more:\n```\n{}\n{}\n```\nEnjoy!\n"),
        ("a.md", "Statement\n=========\n\n- {}\n- {}\n\n## Numbers\n- {}\n"),
        ("a.txt", "statement\n1. {}\n2. {}\n3. {}\n"),
        ("a.md", "# Facts\n\n| statement | label |\n|:---|---:|\n| {} | |\n| {} | |\n| {} | |\n"),
    ],
)
def test_typed_statements_are_read_without_their_markdown(read, name, layout):
    assert read(name, layout.format(*STATEMENTS)) == [[text, None] for text in STATEMENTS]


@pytest.mark.parametrize(("version", "word"), [(2, "Cafe\u0301"), (3, "Caf\u00e9")])
def test_accents_are_joined_unless_an_earlier_extractor_kept_them_apart(tmp_path, version, word):
    chat = [{"role": "user", "content": "Cafe\u0301"}]
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": chat}))
    about = Recipe(messages="messages").as_provenance() | {"extractor_version": version}
    source = open_source(str(tmp_path / "a.jsonl"), DataOptions(), Recipe.stored_in(about))
    assert source.pair(0, 0).chat == [{"role": "user", "content": word}]


def test_a_fence_within_a_field_is_text(read):
    lines = [[f"Run:\n```\nx = {k}\n```" for k in (0, 1)] + [1]]
    assert read("a.csv", f"```\n{table([HEADER, *lines])}```\n") == lines


def test_a_labelled_row_whose_text_is_a_fence_is_kept(read):
    assert read("a.csv", "statement,label\nA cat.,1\n```,0\nA dog.,1\n") == [
        ["A cat.", 1],
        ["```", 0],
        ["A dog.", 1],
    ]


def test_unquoted_tabs_and_formatted_numbers(read):
    assert read("a.tsv", 'negative\tpositive\n"No" he said\tb\n') == [['"No" he said', "b", None]]
    book, content = (
        openpyxl.load_workbook(io.BytesIO(workbook(A=[HEADER, [7, 0.25, 1]]))),
        io.BytesIO(),
    )
    book["A"]["A2"].number_format, book["A"]["B2"].number_format = "000", "0%"
    book.save(content)
    assert read("a.xlsx", content.getvalue()) == [["007", "25%", 1]]


@pytest.mark.parametrize("answers", [("No", "Yes"), ("Yes", "No")])
@pytest.mark.parametrize("label", ["true", "yes"])
def test_true_means_yes_in_either_order(read, answers, label):
    ((*texts, side),) = read(
        "a.csv", f"My Claim,label\nx,{label}\n", template=["{my_claim}?"], answers=answers
    )
    assert texts[side] == "x? Yes"


def test_limits(read, monkeypatch):
    with pytest.raises(ProbebookError, match=r"line 2.*limit"):
        read("a.csv", table([HEADER, ["a" * (rows.MAX_FIELD + 1), "b", 1]]))
    with pytest.raises(ProbebookError, match="'negative' passes the limit"):
        read("a.json", json.dumps([{"negative": "a" * (rows.MAX_FIELD + 1), "positive": "b"}]))
    units = {"MAX_BYTES": "bytes", "MAX_ROWS": "rows", "MAX_ROW_CHARACTERS": "characters"}
    for limit, unit in units.items():
        with (
            monkeypatch.context() as patch,
            pytest.raises(ProbebookError, match=f"limit of 3 {unit}"),
        ):
            patch.setattr(files, limit, 3)
            read("a.csv", table())
    monkeypatch.setattr(files, "MAX_BYTES", 50_000)
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 60_000)
    with pytest.raises(ProbebookError, match="unpacked"):
        read("a.xlsx", bomb.getvalue())


def test_oddities_are_reported(read, caplog):
    lines = [[f"{k} no", f"{k} yes", int(k > 1)] for k in range(9)]
    lines += [["0 yes", "0 no", 1], ["1 no", "1 yes", 1], ["x no", "x yes", -1]]
    assert len(read("a.csv", table([["Title"], HEADER, *lines]))) == 12
    for note in (
        "Skipped 1 row above",
        "row 12 has no label",
        "imbalanced (9 of 11 are 1)",
        "2 rows (10, 11) have an earlier duplicate",
        "row 11 has a label that contradicts",
        "12 pairs are too few",
    ):
        assert note in caplog.text
