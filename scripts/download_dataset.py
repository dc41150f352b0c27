"""Download, verify and unpack a catalogue dataset."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.data.download import fetch_dataset

    fetch_dataset(output_dir=snakemake.output[0], **snakemake.params.arguments)
