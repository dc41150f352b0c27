"""A network of any library, reduced to what probing needs: final and middle features."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from frozencal.errors import InputError

Pool = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Taps:
    """Where a network's middle feature can be taken."""

    layers: list[nn.Module]  # a transformer's blocks or a CNN's stages, in order
    default: int  # counted from 1
    pool: Pool  # a layer's output -> [batch, width]
    class_token_only: bool = False  # nothing reads the last block's other tokens


def stage_taps(stages: Iterable[nn.Module], *, channels_last: bool = False) -> Taps:
    """The global average of a stage, by default the last but one."""

    def average(output: Tensor) -> Tensor:
        if channels_last or output.ndim == 3:
            return output.flatten(1, -2).mean(1)
        return output.mean((2, 3))

    layers = list(stages)
    return Taps(layers, max(len(layers) - 1, 1), average)


def block_taps(blocks: Iterable[nn.Module], norm: Pool, *, class_token_only: bool = False) -> Taps:
    """The class token after a block, by default the middle one, through the final norm."""
    layers = list(blocks)
    return Taps(layers, max(len(layers) // 2, 1), lambda out: norm(out[:, 0]), class_token_only)


def mean_token_taps(blocks: Iterable[nn.Module], norm: Pool) -> Taps:
    """For a transformer without a class token: the mean of its tokens, through the final norm."""
    layers = list(blocks)
    return Taps(layers, max(len(layers) // 2, 1), lambda out: norm(out.mean(1)))


@dataclass(frozen=True)
class Tower:
    network: nn.Module
    pooled: Pool  # [batch, 3, size, size] -> [batch, final width]
    taps: Taps

    def features(self, pixels: Tensor, middle: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the final and the middle features from one pass."""
        layers = self.taps.layers
        middle = self.taps.default if middle is None else middle
        if not 1 <= middle <= len(layers):
            raise InputError(
                f"`middle` is {middle}, but this backbone has {len(layers)} blocks or stages. "
                f"Choose from 1 to {len(layers)}."
            )
        taken: list[Tensor] = []

        def take(_layer: nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
            taken.append(self.taps.pool(output if torch.is_tensor(output) else output[0]))

        hooks = [layers[middle - 1].register_forward_hook(take)]
        last_mlp = getattr(layers[-1], "mlp", None)
        if self.taps.class_token_only and last_mlp is not None:
            # An MLP sees each token alone and is two thirds of a block's work. The class token's
            # result is broadcast onto the other tokens, which are then thrown away.
            hooks.append(last_mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1]))
        try:
            return self.pooled(pixels), taken[-1]
        finally:
            for hook in hooks:
                hook.remove()
