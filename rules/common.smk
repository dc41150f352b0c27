import shlex
import sys

from snakemake.settings.types import DeploymentMethod

from frozencal.runtime.gpus import visible_gpus
from frozencal.runtime.orders import ORDERS_VARIABLE
from frozencal.runtime.resources import GPU_SHARES
from frozencal.runtime.rules import Lookup
from frozencal.runtime.run import Invocation
from frozencal.runtime.scheduling import drop_default_rate_limit

if workflow.is_main_process:
    RUN = Invocation.lead(
        config,
        workflow.overwrite_configfiles,
        is_dry=workflow.output_settings.dryrun,
        on_cluster=workflow.resource_settings.nodes is not None,
    )
else:
    RUN = Invocation.follow()


envvars:
    ORDERS_VARIABLE,


wildcard_constraints:
    name=r"(?!cache/)[^/]+",


# What a rule asks the plan about its job.
LOOKUP = Lookup(RUN, ancient, force=lambda file: workflow.dag.forcefiles.add(file))
planned, outputs_of, argument = LOOKUP.planned, LOOKUP.outputs_of, LOOKUP.argument
planned_threads, memory, minutes = LOOKUP.threads, LOOKUP.memory, LOOKUP.minutes

DATA_ENV = "../envs/data.yaml"
TORCH_ENV = f"../envs/torch-{RUN.orders.torch_build}.yaml"
ANALYSIS_ENV = "../envs/analysis.yaml"

# A job calls scripts/frozencal/stages/<rule>.py with the arguments in the plan, which its key
# covers. It is a shell command because `script:` takes longer to start than a small cell to train.
USES_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
PYTHON = "python" if USES_CONDA else sys.executable


def python_command(script, arguments, options=()):
    command = shlex.join([PYTHON, *options, str(Path(SCRIPTS, script))])
    return " ".join([command.replace("{", "{{").replace("}", "}}"), arguments])


RUN_STAGE = python_command("run_stage.py", "{output:q} {log:q} {threads}", options=["-S"])

# On one machine, four cells share a GPU. On a cluster a cell takes all of its allocation's shares,
# so the cells of a group take turns, and the group asks for one GPU and the sum of their times.
GPUS = int(RUN.orders.device == "cuda")
WHOLE_GPU = GPU_SHARES
CELL_SHARE = GPU_SHARES if RUN.orders.on_cluster else 1


resource_scopes:
    gpu_shares="local",


if RUN.orders.on_cluster:
    workflow.register_resource("gpu_shares", GPU_SHARES)
elif RUN.orders.torch_build == "cuda" and "gpu_shares" not in workflow.global_resources:
    workflow.register_resource("gpu_shares", GPU_SHARES * max(1, len(visible_gpus())))


def short_cells(wildcards):
    """The group in which short cells share a cluster's allocation, and one start-up."""
    if not workflow.is_main_process:
        # A cluster job is not told these settings. Without them, Slurm's would start a Snakemake
        # for each cell, and give up at the first that fails.
        workflow.group_settings.group_components = {"short_cells": sys.maxsize}
        workflow.execution_settings.keep_going = True
    return "short_cells" if LOOKUP.is_short(wildcards) else None


def requested_targets():
    return workflow.dag_settings.targets
