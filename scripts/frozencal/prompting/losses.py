"""What a prompt minimises: CoOp's loss with CalShift's penalties, or a probing objective."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.prompting.methods import Penalties, penalties_of
from frozencal.records.heads import Run
from frozencal.records.prompts import PromptRecipe
from frozencal.training.devices import send
from frozencal.training.logits import Batch, Logits
from frozencal.training.objectives import misalignment
from frozencal.training.registry import Objective


class PromptLoss:
    def __init__(self, run: Run, recipe: PromptRecipe, objective: Objective | None = None) -> None:
        self.run, self.recipe, self.objective = run, recipe, objective
        self.penalties = Penalties() if objective else penalties_of(run)

    @property
    def order(self) -> int:
        """How often a step differentiates the text tower."""
        return 2 if self.penalties.fisher else 1

    def terms(
        self, logits: Tensor, labels: Tensor, context: Tensor, step: int
    ) -> dict[str, Tensor]:
        """The "loss" of [batch, classes] logits and, where it is a sum, its unweighted terms."""
        if self.objective:
            loss = self.objective.mean_loss(
                logits, labels, self.run.params, vars(self.recipe), seed=self.run.seed, step=step
            )
            return {"loss": loss}
        kind = self.recipe.loss
        loss = (symmetric_loss if kind == "symmetric" else functional.cross_entropy)(logits, labels)
        terms: dict[str, Tensor] = {kind: loss}
        if self.penalties.fisher:
            trace = fisher_estimate(logits, context, self._signs(logits, step))
            undivided = self.recipe.fisher_scale == "sum"
            terms["fisher"] = trace if undivided else trace / context.numel()
            loss = loss + self.penalties.fisher * terms["fisher"]
        if self.penalties.misalignment:
            stack_of_one = Logits(logits.T.unsqueeze(0), Batch(labels))
            terms["cmp"] = misalignment(stack_of_one, self.recipe.cmp_form).mean()
            loss = loss + self.penalties.misalignment * terms["cmp"]
        return {"loss": loss, **terms}

    def _signs(self, logits: Tensor, step: int) -> Tensor:
        """Drawn from the seed and step alone: the same on every device, and on a second try."""
        random = np.random.default_rng([self.run.seed, step, 2])
        signs = random.choice(np.array([-1, 1], np.float32), tuple(logits.shape))
        return send(torch.from_numpy(signs), logits.device)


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
