"""Print what a run will take on this machine: python show_plan.py LOG CORES"""

import sys

from frozencal.devices import matmul_rate, pick_device
from frozencal.workflow.jobs import current_run_plans
from frozencal.workflow.targets import Machine, overview
from frozencal.workflow.worker import run_logged


def show() -> None:
    run = current_run_plans()
    # A cluster's login node has no GPU, and the plan gives an estimate for one.
    device, cpu = pick_device("auto" if run.asks_for_gpus else run.device), pick_device("cpu")
    gpu_flops = None if device == cpu else matmul_rate(device)
    machine = Machine(int(sys.argv[2]), matmul_rate(cpu), gpu_flops)
    parts = [plan for part, plan in run.plans.items() if part]
    for plan in parts or run.plans.values():
        print(overview(plan, machine), file=sys.__stdout__)


if __name__ == "__main__":
    sys.exit(run_logged(sys.argv[1], show))
