"""Write the report page."""

from typing import Any

from frozencal.report.page import write_report
from frozencal.storage.files import read_json


def run(output: str, **arguments: Any) -> None:
    experiment = read_json(arguments["experiment"], "experiment")
    write_report(arguments["tables"], arguments["figures"], output, experiment)
