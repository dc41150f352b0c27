"""Rough sizes of networks, and the time and memory that a job asks for. They never set a result."""

import math
from dataclasses import dataclass

from frozencal.config.schema import Backbone
from frozencal.workflow.jobs import Job

MB = 1e6
TORCH_MB = 1000
MAX_THREADS = 8


@dataclass(frozen=True)
class Network:
    gigaflops: float  # one image forward, at `pixels`
    width: int
    middle_width: int
    megabytes: int
    pixels: int = 224


# The first whose pattern is part of the model's name applies.
_NETWORKS = {
    "resnet110": Network(0.5, 64, 32, 7, pixels=32),
    "wrn": Network(10.5, 640, 320, 146, pixels=32),
    "resnet18": Network(3.6, 512, 256, 47),
    "miniature": Network(0.5, 128, 256, 60),
    "resnet": Network(8.2, 2048, 1024, 102),
    "rn50": Network(12, 1024, 1024, 408),
    "dinov2-small": Network(12, 384, 384, 88),
    "siglip": Network(35, 768, 768, 813),
    "vit-b-16": Network(35, 512, 768, 599),
    "": Network(46, 768, 768, 346),
}


def network(backbone: Backbone) -> Network:
    model = backbone.model.lower()
    if backbone.library == "cifar" and not model.startswith("wrn"):
        model = "resnet110"
    return next(known for pattern, known in _NETWORKS.items() if pattern in model)


def image_flops(backbone: Backbone) -> float:
    known = network(backbone)
    return known.gigaflops * 1e9 * ((backbone.image_size or known.pixels) / known.pixels) ** 2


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
