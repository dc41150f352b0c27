"""Print what a run will take on this machine: python show_plan.py LOG CORES"""

import sys

from frozencal.devices import matmul_rate
from frozencal.workflow.jobs import current_run_plans
from frozencal.workflow.targets import Machine, overview
from frozencal.workflow.worker import run_logged


def show() -> None:
    run = current_run_plans()
    # A cluster's login node has no GPU, and the plan gives an estimate for one.
    rate, device = matmul_rate("auto" if run.asks_for_gpus else run.device)
    machine = Machine(device, rate, cores=int(sys.argv[2]))
    parts = [plan for part, plan in run.plans.items() if part]
    for plan in parts or run.plans.values():
        print(overview(plan, machine), file=sys.__stdout__)


if __name__ == "__main__":
    sys.exit(run_logged(sys.argv[1], show))
