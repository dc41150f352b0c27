"""Rough sizes of networks and jobs. They set resources and estimates, never a result."""

from dataclasses import dataclass, replace

from frozencal.config.schema import Backbone
from frozencal.plan.jobs import Cost

MB = 1e6
TORCH_MB = 1000
MAX_THREADS = 8
_FLOPS_PER_THREAD = 2e12  # with less to do, a thread is better spent on another job
_WITH_VALIDATION = 1.5  # rows held for each training row; few datasets validate on more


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
_TEXT_FLOPS_PER_TOKEN = 2.3e8  # CLIP's text tower, forward and backward
_TOKENS_PER_NAME = 4
_FEW_SHOT_EPOCHS = 300
_SIGLIP_FLOPS_PER_NAME = 64 * 3.4e8  # its prompts are padded to 64 tokens, and share none


def network(backbone: Backbone) -> Network:
    model = backbone.model.lower()
    if backbone.library == "cifar" and not model.startswith("wrn"):
        model = "resnet110"
    return next(known for pattern, known in _NETWORKS.items() if pattern in model)


def image_flops(backbone: Backbone) -> float:
    known = network(backbone)
    return known.gigaflops * 1e9 * ((backbone.image_size or known.pixels) / known.pixels) ** 2


def encoding(backbone: Backbone, images: int, dataset_rows: int) -> Cost:
    flops = images * image_flops(backbone)
    return replace(
        gathering(backbone, images, dataset_rows),
        flops=flops,
        seconds=3 + images / 1000,
        threads=min(1 + int(flops / _FLOPS_PER_THREAD), MAX_THREADS),
    )


def gathering(backbone: Backbone, images: int, dataset_rows: int) -> Cost:
    """With memory for the network, which it loads if a shard turns out damaged."""
    known = network(backbone)
    return Cost(
        seconds=1 + images / 10_000,
        memory_mb=2 * TORCH_MB + 4 * known.megabytes + dataset_rows / 1000,
        disk_mb=images * (known.width + known.middle_width) * 4 / MB,
    )


def cnn_training(backbone: Backbone, rows: int, epochs: int) -> Cost:
    flops = 3 * image_flops(backbone) * rows * epochs
    return Cost(flops, 30, 6000, 3 * network(backbone).megabytes, threads=MAX_THREADS)


def sweep(rows: int, width: int, classes: int, head_epochs: int, heads: int, budget: int) -> Cost:
    per_logit = 4 * width + 100  # two matrix products, and the loss
    stack_mb = min(budget, 100 + heads * classes * (6 * width + 4096) * 4 / MB)
    return Cost(
        flops=rows * classes * head_epochs * per_logit,
        seconds=1,
        memory_mb=TORCH_MB + _WITH_VALIDATION * rows * width * 4 / MB + stack_mb,
    )


def prompt_cell(backbone: Backbone, classes: int, steps: int, fisher: bool, budget: int) -> Cost:
    if "siglip" in backbone.model.lower():
        per_step = classes * _SIGLIP_FLOPS_PER_NAME
        megabytes = network(backbone).megabytes + min(1.5 * budget, 110 * classes)
    else:
        per_step = (16 + classes * _TOKENS_PER_NAME) * _TEXT_FLOPS_PER_TOKEN
        megabytes = min(4 * budget, 6 * classes)
    flops = steps * per_step * (2.5 if fisher else 1) * (0.005 if backbone.miniature else 1)
    return Cost(flops, 3, 2 * TORCH_MB + megabytes, classes * 0.004)


def few_shot_cell(classes: int, shots: int, width: int) -> Cost:
    logits = classes**2 * shots  # of all shots, in each epoch
    return Cost(_FEW_SHOT_EPOCHS * 4 * logits * width, 1, TORCH_MB + 40 * logits / MB)


def analysis(runs: int, rows: int, classes: int, *, stores_logits: bool = False) -> Cost:
    return Cost(
        seconds=3 + runs * rows * (classes + 100) / 2e7,
        memory_mb=1000 + (10 * rows * classes + 6 * runs * rows) * 8 / MB,
        disk_mb=runs * rows * (classes if stores_logits else 3) * 4 / MB,
    )
