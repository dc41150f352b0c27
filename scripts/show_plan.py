"""Print what a run will take on this machine."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.plan.overview import overview
    from frozencal.plan.stored import read_plan
    from frozencal.runtime.speed import matmul_rate

    for plan in map(read_plan, snakemake.input):
        rate, device = matmul_rate(plan.config["device"])
        print(overview(plan, rate, device, snakemake.threads), file=sys.__stdout__, flush=True)
