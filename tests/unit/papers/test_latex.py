import shutil
import subprocess

import pandas as pd
import pytest

from frozencal.papers.shown import ShownTable, escape, to_latex
from tests.unit.papers.paper_runs import probing_as_published

NAMES = ["<b>50%_a&b$", r"\input{x}", "[1cm]", "*a^b~c#", "a--b|c", "two\n\nlines"]


def test_a_name_stays_text():
    assert escape("<b>50%_a&b$") == r"\textless{}b\textgreater{}50\%\_a\&b\$"
    assert escape(r"\input{x}") == r"\textbackslash{}input\{x\}"


def test_missing_entries_are_blank_and_only_wide_tables_wrap():
    def latex(text):
        frame = pd.DataFrame({"Name": [text], "Score": [float("nan")]})
        return to_latex(ShownTable("table", "Title", "Caption.", frame))

    assert "{longtable}{ll}" in latex("short")
    assert r"short &  \\" in latex("short")
    assert r"\raggedright" in latex("a long sentence " * 10)


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler"
)
def test_every_table_compiles_and_names_print_as_themselves(tmp_path):
    run = probing_as_published()
    run.paper.append("calshift")
    scores = [{"method": method, "accuracy": 80, "ece": 3} for method in ("coop", "calshift")]
    run.prompts("café_50%/clip_b16", scores)
    names = ShownTable("names", NAMES[0], NAMES[1], pd.DataFrame({NAMES[2]: NAMES}))
    for shown in [names, *(table.shown for table in run.tables().values())]:
        (tmp_path / f"{shown.name}.tex").write_text(to_latex(shown))
    tables = "".join(rf"\input{{{path.name}}}" for path in sorted(tmp_path.glob("*.tex")))
    preamble = r"\documentclass{article}\usepackage{array,booktabs,longtable}"
    (tmp_path / "all.tex").write_text(rf"{preamble}\begin{{document}}{tables}\end{{document}}")

    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        return done.stdout

    call("pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex")
    text = call("pdftotext", "all.pdf", "-")
    for printed in ["<b>50%", "a&b$", r"\input{x}", "[1cm]", "a--b|c", "two lines"]:
        assert printed in text
