"""Write the report page."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.report.page import write_report
    from frozencal.storage.files import read_json

    arguments = snakemake.params.arguments
    experiment = read_json(arguments["experiment"], "experiment")
    write_report(arguments["tables"], arguments["figures"], snakemake.output[0], experiment)
