"""Apply a study's heads to its validation, test and shifted sets."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.analysis.predict import predict_study

    predict_study(output=snakemake.output[0], **snakemake.params.arguments)
