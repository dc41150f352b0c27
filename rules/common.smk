from frozencal.runtime.rules import Planned
from frozencal.runtime.run import Run

RUN = Run(config, workflow.overwrite_configfiles, workflow.is_main_process)

DATA_ENV = "../envs/data.yaml"
TORCH_ENV = f"../envs/torch-{RUN.torch_build}.yaml"
ANALYSIS_ENV = "../envs/analysis.yaml"

# Cells take one share of a GPU, and whole networks all four (see profiles/workstation).
GPU_SHARES = 4


wildcard_constraints:
    name=r"(?!cache/)[^/]+",


def planned(rule_name):
    return Planned(RUN, rule_name, ancient)


def requested_targets():
    return workflow.dag_settings.targets
