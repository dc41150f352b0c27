"""Wang et al. 2024, "A hard-to-beat baseline for training-free CLIP-based adaptation"."""

import torch

from frozencal.few_shot.registry import Affine, FewShotTask, few_shot_head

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
    scatter = residuals.T @ residuals
    # One shot a class has no scatter. A trace of 1 then gives the nearest class mean.
    trace = scatter.trace() / (count - 1) if scatter.trace() > 1e-10 else 1
    weight = width * torch.linalg.solve(scatter + trace * torch.eye(width).double(), means.T).T
    return Affine(weight.float(), -(weight * means).sum(1).float() / 2)
