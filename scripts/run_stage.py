"""Run a rule's stage: the module of the rule's name in frozencal/stages/."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0], gpu="gpu_shares" in dict(snakemake.resources.items())):
    from frozencal.runtime.stage import run_stage

    run_stage(snakemake.rule, snakemake.output[0], snakemake.threads, snakemake.params.arguments)
