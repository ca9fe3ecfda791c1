"""The paper's tables in LaTeX: their values, their escaping, and that they compile."""

import os
import re
import shutil
import subprocess

import nbformat
import pandas as pd
import pytest

from probebook_app.book import chapters
from probebook_app.chapter import markup, numbers
from probebook_app.chapter.tables import Table

AWKWARD = r"[a_b] & \input{x} $%#~^<>|* σ é"


def made(row="IMDB", methods=("CCS", "Mine"), printed=("0.775", ""), drift=None):
    frame = pd.DataFrame({"row": row, "method": methods, "ours": 0.5678})
    frame["best"] = frame["method"] == "CCS"
    drift = drift or [0] * len(methods)
    return Table("t", f"Table 3. Chosen λ: {row}.", "data set", frame, list(printed), drift)


def test_the_papers_values_stand_under_ours_as_it_printed_them():
    ours, papers = r"IMDB & \textbf{0.57} & 0.57 \\", r"the paper} & \textit{0.775} &  \\"
    assert f"{ours}\n\\quad\\textit{{{papers}" in markup.paper_table_latex(made())
    assert "<b>0.57</b><small>0.775</small>" in markup.paper_table_html(made())
    assert "textit" not in markup.paper_table_latex(made(printed=("", "")))


def test_an_unsteady_value_gets_a_dagger_and_only_the_digits_that_hold():
    table = made(methods=("CCS", "MA", "SMR"), printed=[""] * 3, drift=[0.005, 0.02, 0.29])
    latex, html = markup.paper_table_latex(table), markup.paper_table_html(table)
    assert r"\textbf{0.57} & $^\dagger$0.57 & $^\dagger$0.6 \\" in latex
    assert re.findall(r'<td class="number">(.*?)</td>', html) == ["<b>0.57</b>", "†0.57", "†0.6"]
    assert "by about 0.3" in latex and "by about 0.3" in html
    assert "dagger" not in markup.paper_table_latex(made())
    assert "†" not in markup.paper_table_html(made())


def test_text_stays_text():
    assert r"{[}a\_b] \& \textbackslash{}input\{x\} \$\%" in markup.paper_table_latex(made(AWKWARD))


@pytest.mark.journey
def test_every_table_compiles_and_fits_the_page(tmp_path):
    assert shutil.which("pdflatex"), "This test needs pdflatex, with booktabs, on the PATH."
    notebooks = (nbformat.read(p, 4) for p in chapters.SOURCES.glob("notebooks/*.ipynb"))
    packed = [data[numbers.MIME] for one in notebooks for data in numbers.outputs_with_numbers(one)]
    tables = [one["latex"] for one in packed if "latex" in one]
    assert len(tables) >= 14
    wide = made(AWKWARD, [f"{AWKWARD}{k}" for k in range(9)], ["0.1234"] * 9, [0.3] * 9)
    body = "\\clearpage\n".join(
        [*tables, markup.paper_table_latex(wide), markup.paper_table_latex(made())]
    )
    (tmp_path / "all.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs, graphicx}}\begin{{document}}{body}"
        r"\end{document}",
        "utf-8",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    environment = os.environ | {"TEXMFVAR": str(tmp_path)}  # Where it keeps the fonts it makes.
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log
    assert "Overfull" not in log
    assert f"({len(tables) + 2} pages" in log
