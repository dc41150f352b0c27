"""Retrain the chosen configurations and keep their heads."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0], gpu=True):
    from frozencal.probing.fit import fit_selected

    fit_selected(output=snakemake.output[0], **snakemake.params.arguments)
