"""Write the tables, the papers' among them, and the closing summary."""

from typing import Any

from frozencal.analysis.tables import write_tables
from frozencal.report.paper_tables import write_paper_tables
from frozencal.report.terminal import closing_summary
from frozencal.storage.files import read_json, write_text


def run(output: str, **arguments: Any) -> None:
    experiment = read_json(arguments["experiment"], "experiment")
    folder = output
    write_tables(experiment["studies"], folder, settings=experiment["settings"])
    write_paper_tables(folder, experiment)
    write_text(f"{folder}/summary.txt", closing_summary(folder, experiment) + "\n")
