"""Write the tables, the papers' among them, and the closing summary."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.analysis.tables import write_tables
    from frozencal.report.paper_tables import write_paper_tables
    from frozencal.report.terminal import closing_summary
    from frozencal.storage.files import read_json, write_text

    experiment = read_json(snakemake.params.arguments["experiment"], "experiment")
    folder = snakemake.output[0]
    write_tables(experiment["studies"], folder, settings=experiment["settings"])
    write_paper_tables(folder, experiment)
    write_text(f"{folder}/summary.txt", closing_summary(folder, experiment) + "\n")
