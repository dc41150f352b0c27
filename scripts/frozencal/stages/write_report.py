"""Write the report page."""

from frozencal.report.page import render_page
from frozencal.stages.report_inputs import read_contents
from frozencal.storage.figures import read_figures
from frozencal.storage.files import write_text


def run(output: str, *, experiment: str, tables: str, figures: str) -> None:
    write_text(output, render_page(read_contents(experiment, tables), read_figures(figures)))
