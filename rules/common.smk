import shlex
import sys

from frozencal.workflow.jobs import RUN_PLANS_VARIABLE
from frozencal.workflow.run import Invocation, Lookup
from frozencal.workflow.snakemake_internals import Internals

SNAKEMAKE = Internals(workflow)
RUN = Invocation(SNAKEMAKE, config)


envvars:
    RUN_PLANS_VARIABLE,


wildcard_constraints:
    name=r"(?!cache/)[^/]+",


resource_scopes:
    gpu_shares="local",


# Through these a rule asks the plan for its inputs, its needs, and its group on a cluster.
LOOKUP = Lookup(RUN, ancient)
planned, latest_plan, finished_jobs = LOOKUP.planned, LOOKUP.latest_plan, LOOKUP.finished_jobs
planned_threads, memory, minutes = LOOKUP.threads, LOOKUP.memory, LOOKUP.minutes
planned_shares, one_at_a_time_in_group = LOOKUP.gpu_shares, LOOKUP.one_at_a_time_in_group
short_cells, short_jobs_of_setting = LOOKUP.short_cells, LOOKUP.short_jobs_of_setting
GPUS = int(RUN.plans.asks_for_gpus)

DATA_ENV = "../envs/data.yaml"
TORCH_ENV = f"../envs/torch-{RUN.plans.torch_build}.yaml"
ANALYSIS_ENV = "../envs/analysis.yaml"
PYTHON = "python" if SNAKEMAKE.uses_conda else sys.executable


def python_command(script, arguments, options=()):
    command = shlex.join([PYTHON, *options, str(Path(SCRIPTS, script))])
    return " ".join([command.replace("{", "{{").replace("}", "}}"), arguments])


# A job runs its rule's stage with the arguments in the plan, which its key covers. It is a shell
# command because `script:` takes longer to start than a small cell to train.
RUN_STAGE = python_command("run_stage.py", "{output:q} {log:q} {threads}", options=["-S"])
