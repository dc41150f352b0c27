"""Remove the cached files that no plan lists: python clean_cache.py LOG"""

import sys

from frozencal.workflow.jobs import current_run_plans
from frozencal.workflow.targets import clean_cache
from frozencal.workflow.worker import run_logged


def clean() -> None:
    print(clean_cache(current_run_plans().plans.values()), file=sys.__stdout__)


if __name__ == "__main__":
    sys.exit(run_logged(sys.argv[1], clean))
