"""Objectives: the decorator that declares one, and the built-in ones."""

import inspect
from collections.abc import Callable, Mapping
from functools import update_wrapper
from importlib import import_module
from typing import Any, overload

import torch
from torch import Tensor, sigmoid

from frozencal.devices import is_out_of_memory
from frozencal.errors import InputError, did_you_mean
from frozencal.files import PathLike, require_unchanged
from frozencal.probing.logits import Batch, Logits
from frozencal.registry import Registry, Role, failure_in, run_plugin

# Declaring objectives, finding them by name, and calling them with checks.


class Objective:
    """A loss function, with the names of its grid parameters and its options."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name = function.__name__
        self.file = function.__code__.co_filename
        arguments = inspect.signature(function).parameters.values()
        swept = [each.name for each in arguments if each.kind is each.POSITIONAL_OR_KEYWORD]
        self.options = [each.name for each in arguments if each.kind is each.KEYWORD_ONLY]
        if not swept or len(swept) + len(self.options) < len(arguments):
            raise self._error(
                "must take the logits and then plain named parameters, "
                f"as in: def {self.name}(logits, gamma)"
            )
        # By config key: a key that Python reserves, such as lambda, is spelt lambda_ in code.
        self.parameters = {name.removesuffix("_"): name for name in swept[1:]}
        OBJECTIVES.add(self.name, self)

    def __call__(self, *arguments: Any, **named: Any) -> Tensor:
        """Call the bare function, so that one objective can build on another."""
        return self.function(*arguments, **named)

    def losses(
        self, logits: Logits, params: Mapping[str, Tensor], options: Mapping[str, Any]
    ) -> Tensor:
        """Every sample's loss, [heads, batch]. `params` holds a [heads, 1] column per key."""
        if params.keys() != self.parameters.keys():
            raise self._error(
                f"takes the parameters {sorted(self.parameters)}, but its grid gives "
                f"{sorted(params)}. Make the two agree"
            )
        named = {self.parameters[key]: column for key, column in params.items()}
        named |= {option: options[option] for option in self.options if option in options}
        try:
            losses = self.function(logits, **named)
        except Exception as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise failure_in(self.file, f"objective {self.name} failed", error) from error
        expected = (logits.shape[0], logits.shape[2])
        found = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        if found != expected:
            raise self._error(
                f"must return one loss per head and sample, shape {expected}, but returned "
                f"{found}. Do not average over the batch; classes are dimension 1 of the logits"
            )
        if logits.requires_grad and not losses.requires_grad:
            raise self._error("returned a loss without a gradient. Build it from the logits")
        return losses

    def mean_loss(
        self,
        values: Tensor,
        labels: Tensor,
        params: Mapping[str, float],
        recipe: Mapping[str, Any],
        *,
        seed: int = 0,
        step: int = 0,
    ) -> Tensor:
        """The scalar loss of one model's [batch, classes] logits, as a prompt needs it.

        `recipe` may hold `detach_weights` and `cmp_form`. Seed and step fix mixup's draws.
        """
        batch = Batch(labels, seed, step, recipe.get("detach_weights", False))
        columns = {key: values.new_full((1, 1), value) for key, value in params.items()}
        return torch.mean(self.losses(Logits(values.T.unsqueeze(0), batch), columns, recipe))

    def _error(self, problem: str) -> InputError:
        line = self.function.__code__.co_firstlineno
        return InputError(f"{self.file}, line {line}: objective {self.name} {problem}.")


OBJECTIVES: Registry[Objective] = Registry("objective")


@overload
def objective(function: Callable[..., Tensor]) -> Objective: ...
@overload
def objective(
    *, title: str = "", role: Role = "other", caveat: str = ""
) -> Callable[[Callable[..., Tensor]], Objective]: ...
def objective(
    function: Callable[..., Tensor] | None = None,
    *,
    title: str = "",
    role: Role = "other",
    caveat: str = "",
) -> Objective | Callable[[Callable[..., Tensor]], Objective]:
    """Declare `function(logits, <parameters>)`, which returns losses as [heads, batch].

    `title`, `role` and `caveat` are read from the source: see `frozencal.registry`.
    """
    return Objective if function is None else Objective(function)


def load_objective(name: str, file: PathLike | None = None) -> Objective:
    """Find a built-in objective, or one in a user's file."""
    members = run_plugin(file) if file else vars(import_module("frozencal.probing.objectives"))
    require_unchanged(*filter(None, [file]))
    found = {key: value for key, value in members.items() if isinstance(value, Objective)}
    if name not in found:
        raise InputError(
            f'{file or "frozencal"} has no objective "{name}"{did_you_mean(name, found)}. '
            "An objective is a top-level function marked with @objective."
        )
    return found[name]


# The built-in objectives. Each returns the loss of every sample, as [heads, batch].
#
# They train probes and prompts alike: see `Objective.mean_loss`. Positional parameters are swept
# over a grid; keyword-only ones are options of the recipe.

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
