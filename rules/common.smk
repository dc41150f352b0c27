import shlex
import sys

from snakemake.settings.types import DeploymentMethod

from frozencal.runtime.orders import ORDERS_VARIABLE
from frozencal.runtime.resources import GPU_SHARES
from frozencal.runtime.rules import Lookup
from frozencal.runtime.run import Invocation
from frozencal.runtime.scheduling import Scheduling, drop_default_rate_limit

if workflow.is_main_process:
    RUN = Invocation.lead(
        config, workflow.overwrite_configfiles, is_dry=workflow.output_settings.dryrun
    )
else:
    RUN = Invocation.follow()


envvars:
    ORDERS_VARIABLE,


wildcard_constraints:
    name=r"(?!cache/)[^/]+",


# What a rule asks the plan about its job.
LOOKUP = Lookup(
    RUN,
    ancient,
    force=lambda file: workflow.dag.forcefiles.add(file),
    is_forcing=lambda: workflow.dag_settings.forceall or workflow.dag_settings.forcerun,
)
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

# What a job takes of a GPU, and which jobs share an allocation on a cluster.
SCHEDULING = Scheduling(workflow, RUN)
GPUS, WHOLE_GPU = int(RUN.orders.asks_for_gpus), GPU_SHARES
cell_share, taking_turns = SCHEDULING.cell_share, SCHEDULING.taking_turns
short_cells, short_jobs_of_setting = SCHEDULING.short_cells, SCHEDULING.short_jobs_of_setting


resource_scopes:
    gpu_shares="local",


def requested_targets():
    return workflow.dag_settings.targets
