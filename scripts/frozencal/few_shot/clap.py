"""Silva-Rodriguez et al. 2024, "A closer look at the few-shot adaptation of large VLMs"."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from frozencal.few_shot.registry import Affine, FewShotTask, few_shot_head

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
