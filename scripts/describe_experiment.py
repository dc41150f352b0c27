"""Record what was run, on what, and at what cost."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.runtime.provenance import describe_experiment

    describe_experiment(output=snakemake.output[0], **snakemake.params.arguments)
