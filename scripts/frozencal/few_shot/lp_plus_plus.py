"""Huang et al. 2024, "LP++: a surprisingly strong linear probe for few-shot CLIP"."""

from collections.abc import Iterator

import torch
from torch.nn import functional

from frozencal.few_shot.registry import Affine, FewShotTask, few_shot_head

STEPS = 300
MOMENTUM = 0.9
STEPS_PER_TEXT_STEP = 10
FIRST_TEXT_GAIN_PER_COSINE = 250


@few_shot_head(title="LP++", role="few_shot")
def lp_plus_plus(task: FewShotTask) -> Affine:
    """A linear probe plus a learned multiple of each class's text vector."""
    # A tie goes to the latest step, as in the authors' code.
    scored = ((task.right_on_validation(head), step, head) for step, head in enumerate(steps(task)))
    return max(scored)[-1]


def steps(task: FewShotTask) -> Iterator[Affine]:
    """The head after each full-batch step. Both rates come from bounds on the loss's curvature."""
    features, texts, count = task.features, task.unit_texts, len(task.labels)
    cosines, targets = features @ texts.T, functional.one_hot(task.labels, task.classes)
    rate = 4 * count / torch.linalg.matrix_norm(features, 2) ** 2
    text_rate = count / (4 * cosines.square().sum(0).max())

    weight, bias = task.class_sums(features), features.new_zeros(task.classes)
    text_gain = FIRST_TEXT_GAIN_PER_COSINE * (cosines * targets).sum(1).mean().expand(task.classes)
    weight_velocity, bias_velocity = torch.zeros_like(weight), torch.zeros_like(bias)
    for step in range(1, STEPS + 1):
        logits = Affine(weight, bias)(features) + text_gain * cosines
        slopes = (logits.softmax(1) - targets) / count  # of the cross-entropy, by logit
        weight_velocity = MOMENTUM * weight_velocity + slopes.T @ features
        bias_velocity = MOMENTUM * bias_velocity + slopes.sum(0)
        weight, bias = weight - rate * weight_velocity, bias - rate * bias_velocity
        if step % STEPS_PER_TEXT_STEP == 0:
            text_gain = text_gain - text_rate * (slopes * cosines).sum(0)
        yield Affine(weight + text_gain[:, None] * texts, bias)
