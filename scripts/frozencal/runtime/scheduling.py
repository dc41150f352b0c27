"""Keep Snakemake's scheduler from taking the cores that it hands out."""

from typing import Any

_DEFAULT_LIMIT = (100, 1)  # jobs, seconds


def drop_default_rate_limit(scheduler: Any) -> None:
    """A limit that the user chose stays.

    Under any limit, each scheduling pass sets a timer for another. So every finished job adds a
    pass a second, and each pass works out the resources of all ready jobs anew.
    """
    limit = scheduler.job_rate_limiter
    if limit and (limit.max_jobs, limit.timespan) == _DEFAULT_LIMIT:
        scheduler.job_rate_limiter = None
