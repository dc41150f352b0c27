"""Draw the figures from the tables."""

from typing import Any

from frozencal.report.figures import draw_figures
from frozencal.storage.files import read_json


def run(output: str, **arguments: Any) -> None:
    experiment = read_json(arguments["experiment"], "experiment")
    draw_figures(arguments["tables"], output, experiment)
