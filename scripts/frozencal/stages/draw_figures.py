"""Draw the figures from the tables."""

from frozencal.report.figures import draw_figures
from frozencal.report.style import write_figures
from frozencal.stages.report_inputs import read_contents


def run(output: str, *, experiment: str, tables: str) -> None:
    write_figures(output, draw_figures(read_contents(experiment, tables)))
