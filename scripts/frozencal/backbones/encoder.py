"""A frozen backbone on a device, from images to final and middle features."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from frozencal.arrays import Array
from frozencal.backbones.cpu_kernels import CpuKernels, has_cpu_kernels
from frozencal.backbones.views import Preprocessing
from frozencal.backbones.weights import load_library, read_weights
from frozencal.devices import is_out_of_memory, memory_format, pick_device, repeatable, tuned_cpu
from frozencal.errors import InputError
from frozencal.files import PathLike, Record

# A tower: a network of any library, reduced to its final and middle features.

Pool = Callable[[Tensor], Tensor]

# The parts of a block that come after attention has mixed the tokens, and see each token alone:
# the MLP, and attention's output projection under each library's name. That is most of its work.
_TOKENWISE_PARTS = {"mlp", "attn.proj", "attn.out_proj", "attention.o_proj", "self_attn.out_proj"}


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
        if self.taps.class_token_only:
            # The class token's result is broadcast onto the others, which are then thrown away.
            hooks += [
                part.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
                for name, part in layers[-1].named_modules()
                if name in _TOKENWISE_PARTS
            ]
        try:
            return self.pooled(pixels), taken[-1]
        finally:
            for hook in hooks:
                hook.remove()


# The encoder, which runs a tower on batches of images.

# Pixels in a batch. A CPU is quickest while activations fit its cache; a GPU needs filling.
_BATCH_PIXELS = {"cpu": 8 * 224**2, "mps": 32 * 224**2, "cuda": 128 * 224**2}

# How far a feature vector may move, relative to its length, with the device or the batch size.
_ROUNDING = {"float32": 1e-4, "tf32": 3e-3, "float16": 3e-3, "bfloat16": 2e-2}


class Encoder:
    def __init__(
        self, tower: Tower, preprocessing: Preprocessing, options: Record, device: torch.device
    ) -> None:
        self.preprocessing: Record = asdict(preprocessing)
        self.fit = preprocessing.fit
        self.tower, self.device = tower, device
        self.batch_size = min(max(_BATCH_PIXELS[device.type] // preprocessing.size**2, 1), 256)
        self._middle = options.get("middle")
        precision = options.get("precision") or "float32"
        self._dtype = getattr(torch, precision)
        self._tf32 = bool(options.get("tf32"))
        self.rounding = _ROUNDING["tf32" if self._tf32 else precision]
        self._mean, self._std = (
            255 * torch.tensor(values, device=device).view(3, 1, 1)
            for values in (preprocessing.mean, preprocessing.std)
        )
        self._layout = memory_format(device)
        tower.network.eval().requires_grad_(False).to(device).to(memory_format=self._layout)
        blank = np.zeros((1, preprocessing.size, preprocessing.size, 3), np.uint8)
        self._kernels: AbstractContextManager[object] = nullcontext()
        if device.type == "cpu" and precision == "float32" and has_cpu_kernels():
            self._kernels = CpuKernels(tower.network, lambda: self._forward(blank))
        self.final_width = self._forward(blank)[0].shape[1]

    def encode(self, images: Sequence[Image.Image]) -> Array:
        """Return float32 [images, final + middle]."""
        fitted = [np.asarray(self.fit(image.convert("RGB"))) for image in images]
        return self.encode_pixels(np.stack(fitted))

    def encode_pixels(self, pixels: Array, *, pad: bool = False) -> Array:
        """Encode uint8 [images, size, size, 3], halving the batch whenever memory runs out.

        Kernels round differently for each batch size. With `pad` all batches have one size, so an
        image's features do not depend on which others came with it.
        """
        done = []
        while len(pixels):
            batch = pixels[: self.batch_size]
            count = len(batch)
            if pad and count < self.batch_size:
                batch = np.resize(batch, (self.batch_size, *batch.shape[1:]))
            try:
                done.append(torch.cat(self._forward(batch), 1)[:count].cpu().numpy())
                pixels = pixels[count:]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or len(batch) == 1:
                    raise
                self.batch_size = len(batch) // 2
                print(f"out of memory: going on with batches of {self.batch_size}")
        features = np.concatenate(done)
        if not np.isfinite(features).all():
            raise InputError(
                f"The backbone gives features that are not finite in {self._dtype}. "
                "Use `precision: float32` or bfloat16, and check the weights."
            )
        return features

    @torch.inference_mode()
    def _forward(self, pixels: Array) -> tuple[torch.Tensor, torch.Tensor]:
        # Bytes travel to the device, and are already laid out as channels_last.
        batch = torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2)
        batch = (
            batch.contiguous(memory_format=self._layout).float().sub_(self._mean).div_(self._std)
        )
        mixed = self._dtype != torch.float32
        with (
            torch.autocast(self.device.type, self._dtype if mixed else None, enabled=mixed),
            repeatable(self.device, self._tf32),
            tuned_cpu(),
            self._kernels,
        ):
            final, middle = self.tower.features(batch, self._middle)
        return final.float(), middle.float()


def load_encoder(weights: PathLike, options: Record, device: str = "auto") -> Encoder:
    """`options` may hold image_size, resize, mean, std, middle, precision and tf32."""
    stored = read_weights(weights)
    preprocessing = stored.preprocessing.with_options(options)
    try:
        with torch.random.fork_rng(devices=[]):  # a network is born with random weights
            tower = load_library(stored.library).build(stored, preprocessing.size)
        return Encoder(tower, preprocessing, options, pick_device(device))
    except (RuntimeError, AssertionError) as error:  # how the libraries refuse a size
        if preprocessing.size == stored.preprocessing.size or is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{stored.model} cannot run at {preprocessing.size} px ({cause}). Change `image_size`."
        ) from error
