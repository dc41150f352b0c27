"""Draw the figures from the tables."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.report.figures import draw_figures
    from frozencal.storage.files import read_json

    experiment = read_json(snakemake.params.arguments["experiment"], "experiment")
    draw_figures(snakemake.params.arguments["tables"], snakemake.output[0], experiment)
