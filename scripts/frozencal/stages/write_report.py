"""Write the report page."""

from frozencal.files import write_text
from frozencal.report.page import render_page
from frozencal.report.style import read_figures
from frozencal.stages.report_inputs import read_contents


def run(output: str, *, experiment: str, tables: str, figures: str) -> None:
    write_text(output, render_page(read_contents(experiment, tables), read_figures(figures)))
