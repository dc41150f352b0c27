"""The time, the memory and the share of a GPU that a job asks for."""

import math

from frozencal.plan.jobs import Job

GPU_SHARES = 4  # of one GPU: a cell takes one, and a whole network all four

# Slow on purpose: a time limit that is too short costs more than one that is too long.
_FLOPS_PER_THREAD = 1e10
_FLOPS_PER_GPU = 5e11
_START_UP_MINUTES = 5
_CUDA_MB = 2000  # of the host, for CUDA's context and libraries
_SHORT_SECONDS = 120
_LONG_SECONDS = 1200


def minutes_allowed(job: Job, on_gpu: bool) -> int:
    return math.ceil(_START_UP_MINUTES + _seconds_at_most(job, on_gpu) / 60)


def megabytes_allowed(job: Job, on_gpu: bool) -> int:
    return math.ceil(job.cost.memory_mb + (_CUDA_MB if on_gpu and job.takes_device else 0))


def is_short(job: Job, on_gpu: bool) -> bool:
    """Whether it should share a cluster's allocation with others."""
    return _seconds_at_most(job, on_gpu) < _SHORT_SECONDS


def is_long(job: Job, on_gpu: bool) -> bool:
    """Whether its imports are a negligible part of its time."""
    return _seconds_at_most(job, on_gpu) > _LONG_SECONDS


def _seconds_at_most(job: Job, on_gpu: bool) -> float:
    rate = _FLOPS_PER_GPU if on_gpu and job.takes_device else _FLOPS_PER_THREAD * job.cost.threads
    return 3 * job.cost.seconds + job.cost.flops / rate
