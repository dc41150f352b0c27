"""Print what a run will take on this machine: python show_plan.py LOG CORES"""

import sys

from frozencal.devices import matmul_rate
from frozencal.plan.overview import Machine, overview
from frozencal.runtime.job import run_logged
from frozencal.runtime.orders import current_orders


def show() -> None:
    orders = current_orders()
    # A cluster's login node has no GPU, and the plan gives an estimate for one.
    rate, device = matmul_rate("auto" if orders.asks_for_gpus else orders.device)
    machine = Machine(device, rate, cores=int(sys.argv[2]))
    parts = [plan for part, plan in orders.plans.items() if part]
    for plan in parts or orders.plans.values():
        print(overview(plan, machine), file=sys.__stdout__)


if __name__ == "__main__":
    sys.exit(run_logged(sys.argv[1], show))
