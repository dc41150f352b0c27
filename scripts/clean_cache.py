"""Remove the cached files that no plan lists: python clean_cache.py LOG"""

import sys

from frozencal.plan.cleaning import clean_cache
from frozencal.runtime.job import run_logged
from frozencal.runtime.orders import current_orders


def clean() -> None:
    print(clean_cache(current_orders().plans.values()), file=sys.__stdout__)


if __name__ == "__main__":
    sys.exit(run_logged(sys.argv[1], clean))
