"""Any table, written out and read back, gives the pairs that it holds or a one-line refusal."""

import csv
import io
import json
import random

import pandas as pd
import pytest

from probebook import ProbebookError
from probebook_app.data.source import open_source
from probebook_app.options import DataOptions

PIECES = [*",;\t|\"'\n\\ {}=#é語a1", '" ', ' "', '""', "\t1\n", ",0\n", "{q}", "label", "NA", "007"]
LABELS = [(0, 1), ("0.0", "1.0"), ("no", "YES"), (False, True), (2, 1), (-1, 1), ("b", "a")]


def delimited(**dialect):
    def write(rows):
        text = io.StringIO()
        csv.writer(text, **dialect).writerows([rows[0], *map(dict.values, rows)])
        return text.getvalue().encode()

    return write


def workbook(rows):
    pd.DataFrame(rows).to_excel(content := io.BytesIO(), index=False)
    return content.getvalue()


WRITERS = {
    "a.csv": delimited(),
    "quoted.csv": delimited(delimiter=";", quoting=csv.QUOTE_ALL),
    "a.tsv": delimited(delimiter="\t", lineterminator="\n"),
    "a.jsonl": lambda rows: "\n".join(map(json.dumps, rows)).encode(),
    "wrapped.json": lambda rows: json.dumps({"by": [{"name": "x"}], "data": rows}).encode(),
    "columns.json": lambda rows: pd.DataFrame(rows).to_json().encode(),
    "a.parquet": lambda rows: pd.DataFrame(rows).to_parquet(),
    "a.xlsx": workbook,
}


def case(rng, pieces):
    """Rows, the options to read them with, and each row's (false, true) statements."""

    def text(mark):
        return f"{mark}{''.join(rng.choices(pieces, k=rng.randrange(6)))}{mark}"

    prompt, x, y = rng.choice([("q", "x", "y"), ("First", "second", "a.b"), ("the Q", "1", "2")])
    labels, glue = rng.choice(LABELS), text("~")
    template = glue.replace("{", "{{").replace("}", "}}") + f"{{{prompt.lower()}}}"
    options = {"template": [template + rng.choice(["", " "])]}
    kind = rng.choice(["fixed", "own", "right"])
    if kind == "right":
        options |= {"right": y, "wrong": x}
    else:
        options["answers"] = [" No", "Yes"] if kind == "fixed" else [f"{{{x}}}", f"{{{y}}}"]
        evident = ["0", "0.0", "no", "False"][: 4 if kind == "fixed" else 2]
        if str(labels[0]) not in evident:
            options["label_map"] = [f"{label}={k}" for k, label in enumerate(labels)]
    rows, expected, columns = [], [], rng.sample([prompt, x, y, "label"], 4)
    for _ in range(rng.choice([1, 2, 8])):
        truth = 1 if kind == "right" else rng.randrange(2)
        row = {prompt: text("?"), x: text("x"), y: text("y"), "label": labels[truth]}
        answers = ["No", "Yes"] if kind == "fixed" else [row[x], row[y]]
        rows.append({name: row[name] for name in columns})
        expected.append([f"{glue}{row[prompt]} {answers[k]}" for k in (1 - truth, truth)])
    return rows, DataOptions(**options), expected


def read(path, options):
    try:
        pairs = list(open_source(str(path), options).pairs(0))
    except ProbebookError as error:
        assert "\n" not in str(error)
        return None
    for pair in pairs:
        prompt, answers = pair.turns(0)
        assert pair.texts[0] == tuple(f"{prompt} {answer}" for answer in answers)
    return [[pair.texts[0][1 - pair.label], pair.texts[0][pair.label]] for pair in pairs]


@pytest.mark.parametrize("name", WRITERS)
def test_what_a_program_wrote_is_read_back(tmp_path, name):
    seeds, refused = range(20 if name == "a.xlsx" else 100), 0
    for seed in seeds:
        rows, options, expected = case(random.Random(seed), PIECES)
        (tmp_path / name).write_bytes(WRITERS[name](rows))
        found = read(tmp_path / name, options)
        assert found in (expected, None), seed
        refused += found is None
    # Only a quoted text that looks like whole rows is in doubt.
    assert refused <= (2 if name.endswith("sv") else 0)


def test_tabs_without_quoting_never_lose_a_row(tmp_path):
    outcomes = set()
    for seed in range(400):
        rng = random.Random(seed)
        rows, options, expected = case(rng, ["a", " ", ",", '"'])
        lines = [
            [rng.choice(['"{}', '{}"', *["{}"] * 6]).format(cell) for cell in row.values()]
            for row in rows
        ]
        for line, row in zip(lines, rows, strict=True):
            line[list(row).index("label")] = str(row["label"])
        (tmp_path / "a.tsv").write_text("".join("\t".join(x) + "\n" for x in [rows[0], *lines]))
        found = read(tmp_path / "a.tsv", options)
        outcomes.add(found is None)
        assert found is None or unquoted(found) == unquoted(expected), seed
    assert outcomes == {True, False}


def unquoted(pairs):
    return [[text.replace('"', "") for text in pair] for pair in pairs]
