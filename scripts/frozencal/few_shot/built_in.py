"""The built-in few-shot heads."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from frozencal.few_shot.registry import Affine, FewShotTask, few_shot_head

# CLAP: Silva-Rodriguez et al. 2024, "A closer look at the few-shot adaptation of large VLMs".

EPOCHS = 300
BATCH_SIZE = 256
RATE = 0.1
MOMENTUM = 0.9


@few_shot_head(title="CLAP", role="few_shot")
def clap(task: FewShotTask) -> Affine:
    """Tunes the text vectors, holding each as firmly as zero-shot is sure of its class."""
    right = task.zero_shot(task.features).softmax(1).gather(1, task.labels[:, None])
    firmness = task.class_means(right).squeeze(1)

    def head_of(vectors: Tensor) -> Affine:
        weight = task.logit_scale * functional.normalize(vectors, dim=1)
        return Affine(weight, weight.new_zeros(task.classes))

    def loss(vectors: Tensor, rows: Tensor) -> Tensor:
        fit = functional.cross_entropy(head_of(vectors)(task.features[rows]), task.labels[rows])
        return fit + (firmness * (vectors - task.text_vectors).square().sum(1)).mean()

    random = torch.Generator().manual_seed(task.seed)
    vectors, velocity = task.text_vectors, torch.zeros_like(task.text_vectors)
    for epoch in range(EPOCHS):
        rate = RATE * (1 + math.cos(math.pi * epoch / EPOCHS)) / 2
        for rows in torch.randperm(len(task.labels), generator=random).split(BATCH_SIZE):
            vectors = vectors.detach().requires_grad_()
            velocity = MOMENTUM * velocity + torch.autograd.grad(loss(vectors, rows), vectors)[0]
            vectors = vectors.detach() - rate * velocity
    return head_of(vectors)


# GDA: Wang et al. 2024, "A hard-to-beat baseline for training-free CLIP-based adaptation".

ALPHAS = (1e-4, 1e-3, 1e-2, 1e-1, 1, 10, 100)


@few_shot_head(title="GDA", role="few_shot")
def gda(task: FewShotTask) -> Affine:
    """Adds Gaussian discriminant analysis of the shots to the zero-shot logits."""
    gaussian, zero_shot = discriminant(task), task.zero_shot
    mixes = (Affine(zero_shot.weight + a * gaussian.weight, a * gaussian.bias) for a in ALPHAS)
    return max(mixes, key=task.right_on_validation)  # a tie goes to the smallest alpha


def discriminant(task: FewShotTask) -> Affine:
    """Equal priors, and the shared precision d ((N - 1) S + trace(S) I)^-1."""
    features = task.features.double()
    count, width = features.shape
    means = task.class_means(features)
    residuals = features - means[task.labels]
    squares = float(residuals.square().sum())
    # One shot a class has no scatter. A trace of 1 then gives the nearest class mean.
    trace = squares / (count - 1) if squares > 1e-10 else 1
    ridge = trace * torch.eye(min(count, width), dtype=features.dtype)
    if count < width:  # Woodbury's identity, for a system of the shots' size
        amounts = torch.linalg.solve(residuals @ residuals.T + ridge, residuals @ means.T)
        weight = width * (means - amounts.T @ residuals) / trace
    else:
        weight = width * torch.linalg.solve(residuals.T @ residuals + ridge, means.T).T
    return Affine(weight.float(), -(weight * means).sum(1).float() / 2)


# LP++: Huang et al. 2024, "LP++: a surprisingly strong linear probe for few-shot CLIP".

STEPS = 300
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
