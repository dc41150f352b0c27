"""The CIFAR ResNets of He et al., and the wide ones of Zagoruyko and Komodakis."""

import re
from collections.abc import Callable
from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional as F

from frozencal.backbones.checkpoints import (
    checked_state,
    pop_head,
    read_checkpoint,
    strip_prefix,
    to_tensors,
)
from frozencal.backbones.encoder import Tower, stage_taps
from frozencal.backbones.views import Preprocessing
from frozencal.backbones.weights import Weights, WeightsSpec
from frozencal.errors import InputError, did_you_mean

PREPROCESSING = Preprocessing(32, 32, "bicubic", (0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616))


def _conv(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return conv


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, outputs, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs), nn.BatchNorm2d(outputs)
        self.new_channels = (outputs - inputs) // 2

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.new_channels:  # the shortcut has no parameters: subsample, and pad with zeros
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.new_channels, self.new_channels))
        return F.relu(residual + x)


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, outputs, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), _conv(outputs, outputs)
        self.shortcut = _conv(inputs, outputs, stride, kernel=1) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = F.relu(self.bn1(x))
        residual = self.conv2(F.relu(self.bn2(self.conv1(activated))))
        return residual + (x if self.shortcut is None else self.shortcut(activated))


class CifarNetwork(nn.Module):
    """Three stages of `blocks` blocks. A wide network activates before each convolution."""

    def __init__(self, blocks: int, widen: int | None, classes: int) -> None:
        super().__init__()
        self.wide = widen is not None
        block: Callable[[int, int, int], nn.Module] = WideBlock if self.wide else BasicBlock
        first, second, third = (width * (widen or 1) for width in (16, 32, 64))

        def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            rest = (block(outputs, outputs, 1) for _ in range(blocks - 1))
            return nn.Sequential(block(inputs, outputs, stride), *rest)

        self.conv1 = _conv(3, 16)
        self.bn1 = nn.BatchNorm2d(third if self.wide else 16)
        self.layer1 = stage(16, first, 1)
        self.layer2 = stage(first, second, 2)
        self.layer3 = stage(second, third, 2)
        self.linear = nn.Linear(third, classes) if classes else nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        """Return logits, or the pooled features if there are no classes."""
        x = self.conv1(pixels)
        x = x if self.wide else F.relu(self.bn1(x))
        x = self.layer3(self.layer2(self.layer1(x)))
        x = F.relu(self.bn1(x)) if self.wide else x
        return self.linear(x.mean((2, 3)))


def cifar_network(model: str, classes: int = 0) -> CifarNetwork:
    if match := re.fullmatch(r"resnet(\d+)|wrn(\d+)_([1-9]\d*)", model):
        widen = int(match[3]) if match[3] else None
        blocks, rest = divmod(int(match[2]) - 4 if widen else int(match[1]) - 2, 6)
        if blocks > 0 and rest == 0:
            return CifarNetwork(blocks, widen, classes)
    usual = ["resnet20", "resnet32", "resnet56", "resnet110", "wrn16_8", "wrn28_10", "wrn40_2"]
    raise InputError(
        f'There is no cifar model "{model}"{did_you_mean(model, usual)}. '
        "Names are resnet<6n+2> and wrn<6n+4>_<width>."
    )


def fetch(spec: WeightsSpec, checkpoint: Path | None) -> Weights:
    model = spec.model
    network = cifar_network(model)
    if checkpoint is None:
        raise InputError(f"{model} has no published weights. Give it `train` or `checkpoint`.")
    state = strip_prefix(read_checkpoint(checkpoint, spec.prefix), network, checkpoint)
    head = pop_head(state, "linear") or pop_head(state, "fc")
    arrays = checked_state(network, state, checkpoint, model)
    return Weights("cifar", model, {}, PREPROCESSING, arrays, head)


def build(weights: Weights, size: int) -> Tower:
    network = cifar_network(weights.model)
    network.load_state_dict(to_tensors(weights.state))
    return Tower(network, network, stage_taps([network.layer1, network.layer2, network.layer3]))
