# frozencal: which way of training a classifier on frozen features gives trustworthy confidences?
#
# Every job is planned, and named by a key, before any runs (scripts/frozencal/plan/). A rule looks
# its job up in that plan and hands it to a script.

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")
sys.path.insert(0, str(Path(workflow.current_basedir.get_path_or_uri(secret_free=True), "scripts")))


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/features.smk"
include: "rules/probing.smk"
include: "rules/prompting.smk"
include: "rules/analysis.smk"
include: "rules/publishing.smk"
include: "rules/targets.smk"


rule all:
    default_target: True
    input:
        lambda wildcards: RUN.targets(),


onstart:
    RUN.console.install(logger)


onsuccess:
    RUN.finish()


onerror:
    RUN.fail()
