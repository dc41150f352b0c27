"""Remove the cached files that no plan lists."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.plan.cleaning import clean_cache

    print(clean_cache(), file=sys.__stdout__, flush=True)
