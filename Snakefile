# frozencal: which way of training a classifier on frozen features gives trustworthy confidences?
#
# Every job is planned, and named by a key, before any runs. A rule looks its job's files up in that
# plan, and runs the stage of its own name. scripts/frozencal/workflow/ has a module for each file in
# rules/, with its stages and their planning.

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")
SCRIPTS = str(Path(workflow.current_basedir.get_path_or_uri(secret_free=True), "scripts"))
sys.path.insert(0, SCRIPTS)


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/features.smk"
include: "rules/race.smk"
include: "rules/probing.smk"
include: "rules/prompting.smk"
include: "rules/analysis.smk"
include: "rules/publishing.smk"
include: "rules/model.smk"
include: "rules/targets.smk"


rule all:
    default_target: True
    input:
        lambda wildcards: RUN.targets(),


onstart:
    RUN.start(logger)


onsuccess:
    RUN.finish()


onerror:
    RUN.fail()
