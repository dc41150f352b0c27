"""What a prompt minimises: CoOp's loss with CalShift's penalties, or a probing objective."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.storage.files import PathLike
from frozencal.training.logits import Batch, Logits
from frozencal.training.objectives import misalignment
from frozencal.training.registry import load_objective

LAMBDAS = {
    "coop": [],
    "coop_fim": ["lambda1"],
    "coop_cmp": ["lambda2"],
    "calshift": ["lambda1", "lambda2"],
}


class PromptLoss:
    def __init__(
        self,
        method: str,
        params: Mapping[str, float],
        recipe: Mapping[str, Any],
        seed: int,
        objective_file: PathLike | None = None,
    ) -> None:
        self.params, self.recipe, self.seed = params, recipe, seed
        in_family = method in LAMBDAS and objective_file is None
        self.objective = None if in_family else load_objective(method, objective_file)
        lambdas = {name: params[name] for name in LAMBDAS[method]} if in_family else {}
        self.lambda1, self.lambda2 = lambdas.get("lambda1", 0), lambdas.get("lambda2", 0)

    @property
    def order(self) -> int:
        """How often a step differentiates the text tower."""
        return 2 if self.lambda1 else 1

    def terms(
        self, logits: Tensor, labels: Tensor, context: Tensor, step: int
    ) -> dict[str, Tensor]:
        """The "loss" of [batch, classes] logits and, where it is a sum, its unweighted terms."""
        if self.objective:
            loss = self.objective.mean_loss(
                logits, labels, self.params, self.recipe, seed=self.seed, step=step
            )
            return {"loss": loss}
        kind = self.recipe.get("loss", "cross_entropy")
        loss = (symmetric_loss if kind == "symmetric" else functional.cross_entropy)(logits, labels)
        terms = {kind: loss}
        if self.lambda1:
            trace = fisher_estimate(logits, context, self._signs(logits, step))
            undivided = self.recipe.get("fisher_scale") == "sum"
            terms["fisher"] = trace if undivided else trace / context.numel()
            loss = loss + self.lambda1 * terms["fisher"]
        if self.lambda2:
            stack_of_one = Logits(logits.T.unsqueeze(0), Batch(labels))
            form = self.recipe.get("cmp_form", "published")
            terms["cmp"] = misalignment(stack_of_one, form).mean()
            loss = loss + self.lambda2 * terms["cmp"]
        return {"loss": loss, **terms}

    def _signs(self, logits: Tensor, step: int) -> Tensor:
        """Drawn from the seed and step alone: the same on every device, and on a second try."""
        random = np.random.default_rng([self.seed, step, 2])
        signs = random.choice(np.array([-1, 1], np.float32), tuple(logits.shape))
        return torch.from_numpy(signs).to(logits.device, non_blocking=True)


def symmetric_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """CLIP's loss over the batch, each image paired with its own class's prompt."""
    pairs = functional.embedding(labels, logits.T)  # [prompts, images]
    return -(pairs.log_softmax(0) + pairs.log_softmax(1)).diagonal().mean() / 2


def fisher_estimate(logits: Tensor, parameters: Tensor, signs: Tensor) -> Tensor:
    """A differentiable, unbiased estimate of the trace of the parameters' Fisher information.

    The trace is the sum over classes of p |grad log p|^2, which is |grad 2 sqrt(p)|^2. Random
    `signs` let one backward pass serve every sample and class: the cross terms average to 0.
    """
    roots = (logits.log_softmax(1) / 2).exp()  # sqrt(p), without its infinite slope at 0
    (gradient,) = torch.autograd.grad(2 * (signs * roots).sum(), parameters, create_graph=True)
    return gradient.square().sum() / len(logits)
