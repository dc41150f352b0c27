"""The built-in objectives. Each returns the loss of every sample, as [heads, batch].

They train probes and prompts alike: see `Objective.mean_loss`. Positional parameters are swept
over a grid; keyword-only ones are options of the recipe.
"""

from torch import Tensor, sigmoid

from frozencal.training.logits import Logits
from frozencal.training.registry import objective

STEEPNESS = 5.0
CENTRE = 0.5


@objective(title="Cross-entropy", role="baseline")
def ce(logits: Logits) -> Tensor:
    """The usual loss for a classifier, with nothing added for calibration."""
    return logits.cross_entropy


@objective(title="V1", role="paper_proposal")
def v1(logits: Logits, gamma: Tensor, tau: Tensor) -> Tensor:
    """Cross-entropy weighted by 1 - margin at temperature tau."""
    q = logits.at(tau)
    # 1 - margin is written as a sum, so that nothing cancels.
    return logits.focused(q.true_class_deficit + q.rival, gamma)


@objective(title="V2", role="paper_proposal")
def v2(logits: Logits, gamma: Tensor, tau: Tensor) -> Tensor:
    """Cross-entropy weighted by the true class's deficit at temperature tau."""
    return logits.focused(logits.at(tau).true_class_deficit, gamma)


@objective(title="V3", role="paper_proposal")
def v3(logits: Logits, gamma: Tensor, tau: Tensor) -> Tensor:
    """Cross-entropy behind a soft gate on the true class's probability at temperature tau."""
    return logits.focused(gate(logits.at(tau).true_class - CENTRE), gamma)


@objective(title="V4", role="paper_proposal")
def v4(logits: Logits, gamma: Tensor, tau: Tensor) -> Tensor:
    """Cross-entropy behind the geometric mean of V3's gate and a gate on the margin."""
    q = logits.at(tau)
    return logits.focused(gate(q.true_class - CENTRE) * gate(q.margin), gamma / 2)


@objective(title="Focal loss", role="paper")
def focal(logits: Logits, gamma: Tensor) -> Tensor:
    """Cross-entropy that counts easy images less."""
    return logits.focused(logits.true_class_deficit, gamma)


@objective(title="Label smoothing", role="paper")
def label_smoothing(logits: Logits, epsilon: Tensor) -> Tensor:
    """Cross-entropy with a share epsilon of the target spread over all classes."""
    z = logits.values
    return logits.cross_entropy + epsilon * (logits.pick(z) - z.mean(1))


@objective(title="Mixup", role="paper")
def mixup(logits: Logits, alpha: Tensor) -> Tensor:
    """Cross-entropy on pairs of samples, mixed in a ratio drawn from Beta(alpha, alpha)."""
    mixed, share, partner_labels = logits.mixed(alpha)
    log_p = mixed.log_probabilities
    return -(share * mixed.pick(log_p) + (1 - share) * mixed.pick(log_p, partner_labels))


@objective(title="BCalErr", role="paper_rival")
def bcalerr(logits: Logits, lambda_: Tensor) -> Tensor:
    """Cross-entropy plus the gap between confidence and correctness."""
    return logits.cross_entropy + lambda_ * abs(logits.confidence - logits.correct)


@objective(title="MDFL", role="paper", caveat="depends on our definition of mdfl")
def mdfl(logits: Logits, gamma: Tensor) -> Tensor:
    """Cross-entropy weighted by the deficit plus the strongest rival: V1 at tau = 1."""
    return logits.focused(logits.true_class_deficit + logits.rival, gamma)


@objective(title="Dual focal loss")
def dual_focal(logits: Logits, gamma: Tensor) -> Tensor:
    """Tao et al.'s dual focal loss, whose rival is the strongest class below the true one."""
    return logits.focused(logits.true_class_deficit + logits.weaker_rival, gamma)


@objective(title="CMP penalty")
def cmp(logits: Logits, lambda2: Tensor, *, cmp_form: str = "published") -> Tensor:
    """Cross-entropy plus the confidence misalignment penalty."""
    return logits.cross_entropy + lambda2 * misalignment(logits, cmp_form)


@objective(title="Fisher penalty")
def fisher(logits: Logits, lambda1: Tensor, *, fisher_scale: str = "mean") -> Tensor:
    """Cross-entropy plus the trace of a linear head's Fisher information."""
    return logits.cross_entropy + lambda1 * information(logits, fisher_scale)


@objective(title="CalShift's penalties")
def calshift(
    logits: Logits,
    lambda1: Tensor,
    lambda2: Tensor,
    *,
    fisher_scale: str = "mean",
    cmp_form: str = "published",
) -> Tensor:
    """Cross-entropy plus both of CalShift's penalties."""
    return (
        logits.cross_entropy
        + lambda1 * information(logits, fisher_scale)
        + lambda2 * misalignment(logits, cmp_form)
    )


def gate(x: Tensor) -> Tensor:
    """A soft step from 1 down to 0 as x passes 0."""
    return sigmoid(-STEEPNESS * x)


def misalignment(logits: Logits, form: str = "published") -> Tensor:
    """CMP: p_y over the sum of the probabilities that exceed it, and 0 for a right prediction.

    As published, minimising it lowers p_y. The "complement" form is 1 - CMP on errors.
    """
    z = logits.values.detach()
    exceeds = (z - logits.pick(z).unsqueeze(1)).sign_().relu_()
    wrong = exceeds.amax(1)
    ratio = logits.true_class / ((logits.probabilities * exceeds).sum(1) + (1 - wrong))
    return wrong * (1 - ratio if form == "complement" else ratio)


def information(logits: Logits, scale: str) -> Tensor:
    """The Fisher trace: per entry of the head ("mean"), or undivided ("sum")."""
    return logits.fisher_trace / (logits.head_entries if scale == "mean" else 1)
