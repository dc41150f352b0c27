"""Training a CIFAR network. It resumes after any epoch to the result of an unbroken run."""

import hashlib
import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from frozencal.arrays import Array, read_arrays, write_arrays
from frozencal.backbones.checkpoints import to_arrays, to_tensors
from frozencal.backbones.extraction import prefetched
from frozencal.backbones.from_cifar import PREPROCESSING, cifar_network
from frozencal.data.images import open_image
from frozencal.data.manifest import Manifest, select_rows
from frozencal.devices import memory_format, pick_device, repeatable
from frozencal.errors import DamagedFileError, InputError

_MOMENTUM = 0.9
_PADDING = 4


@dataclass(frozen=True, kw_only=True)
class SgdRecipe:
    epochs: int
    batch_size: int
    learning_rate: float
    nesterov: bool
    weight_decay: float
    milestones: list[int]  # the epochs at which the rate is multiplied by `decay`
    decay: float


def train_cnn(
    manifest: Manifest,
    model: str,
    recipe: SgdRecipe,
    *,
    state_dir: Path,
    seed: int = 0,
    device: str = "auto",
    threads: int = 1,
) -> dict[str, Array]:
    """Train on the manifest's training rows, and return a checkpoint for library cifar.

    Each epoch's state is kept in `state_dir`, under a name made from these images and this recipe.
    """
    train = select_rows(manifest, splits=["train"])
    where = pick_device(device)
    torch.manual_seed(seed)
    network = cifar_network(model, len(train.classes))
    network.to(where).to(memory_format=memory_format(where))
    optimiser = torch.optim.SGD(
        network.parameters(),
        recipe.learning_rate,
        _MOMENTUM,
        weight_decay=recipe.weight_decay,
        nesterov=recipe.nesterov,
    )
    decoded = _decode(train, threads)
    checksum = zlib.crc32(decoded.data)
    saved = state_dir / f"{_fingerprint(train, model, recipe, seed)}.safetensors"
    done = _resume(saved, network, optimiser, checksum)
    pixels = torch.from_numpy(decoded).to(where)
    labels = torch.tensor(train.rows["label"].to_numpy(np.int64), device=where)

    epochs = recipe.epochs
    for epoch in tqdm(range(done, epochs), model, epochs, initial=done, unit="epoch", disable=None):
        optimiser.param_groups[0]["lr"] = learning_rate(recipe, epoch)
        random = np.random.default_rng([seed, epoch])  # so that no generator has to be saved
        with repeatable(where, tf32=True):
            loss = _train_epoch(network, optimiser, pixels, labels, recipe.batch_size, random)
        if not np.isfinite(loss):
            raise InputError(f"{model} diverged in epoch {epoch + 1}. Lower its `learning_rate`.")
        _save(saved, network, optimiser, {"done": epoch + 1, "pixels": checksum})
        print(f"epoch {epoch + 1} of {epochs}: loss {loss:.4f}", flush=True)
    return to_arrays(network.state_dict())


def learning_rate(recipe: SgdRecipe, epoch: int) -> float:
    passed = sum(epoch >= milestone for milestone in recipe.milestones)
    return recipe.learning_rate * recipe.decay**passed


def crop_and_flip(pixels: Tensor, draws: Tensor) -> Tensor:
    """Crop padded [batch, side, side, 3] images. `draws` [batch, 3] holds top, left and flip."""
    steps = torch.arange(pixels.shape[1], device=pixels.device)
    top, left, flip = draws.split(1, dim=1)
    rows, columns = top + steps, left + torch.where(flip == 1, steps.flip(0), steps)
    padded = F.pad(pixels, (0, 0, *[_PADDING] * 4))
    each = torch.arange(len(pixels), device=pixels.device)
    return padded[each[:, None, None], rows[:, :, None], columns[:, None, :]]


def _train_epoch(
    network: nn.Module,
    optimiser: torch.optim.SGD,
    pixels: Tensor,
    labels: Tensor,
    batch_size: int,
    random: np.random.Generator,
) -> float:
    """Return the mean loss. Nothing waits for the device until then."""
    device, offsets = pixels.device, 2 * _PADDING + 1
    order = torch.from_numpy(random.permutation(len(labels))).to(device)
    draws = torch.from_numpy(random.integers([offsets, offsets, 2], size=(len(labels), 3)))
    draws = draws.to(device)
    mean, std = 255 * torch.tensor([PREPROCESSING.mean, PREPROCESSING.std], device=device)
    total = torch.zeros((), device=device)
    for batch in order.split(batch_size):
        images = (crop_and_flip(pixels[batch], draws[batch]) - mean) / std
        images = images.permute(0, 3, 1, 2).contiguous(memory_format=memory_format(device))
        loss = F.cross_entropy(network(images), labels[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        total += loss.detach() * len(batch)
    return total.item() / len(labels)


def _decode(train: Manifest, threads: int) -> Array:
    def fitted(source: tuple[str, int]) -> Array:
        return np.asarray(PREPROCESSING.fit(open_image(*source, train.rendering)))

    sources = zip(train.rows["image"], train.rows["row"], strict=True)
    return np.stack(list(prefetched(fitted, sources, threads)))


def _fingerprint(train: Manifest, model: str, recipe: SgdRecipe, seed: int) -> str:
    """Keep a run from resuming the state of one with other data or settings."""
    examples = [train.rows["hash"].tolist(), train.rows["label"].tolist(), train.classes]
    text = json.dumps([examples, model, asdict(recipe), seed], sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _save(
    path: Path, network: nn.Module, optimiser: torch.optim.SGD, progress: dict[str, int]
) -> None:
    momenta = {
        f"momentum/{name}": optimiser.state[parameter]["momentum_buffer"]
        for name, parameter in network.named_parameters()
    }
    write_arrays(path, "training state", to_arrays(network.state_dict() | momenta), progress)


def _resume(path: Path, network: nn.Module, optimiser: torch.optim.SGD, checksum: int) -> int:
    """Restore the saved state, if there is one, and return the number of finished epochs."""
    try:
        arrays, metadata = read_arrays(path, "training state")
    except FileNotFoundError:
        return 0
    except DamagedFileError:
        print(f"{path} is damaged; training starts again")
        return 0
    if metadata["pixels"] not in (checksum, None):
        print("the same files now give other pixels; training starts again")
        return 0
    state = to_tensors(arrays)
    for name, parameter in network.named_parameters():
        momentum = torch.empty_like(parameter).copy_(state.pop(f"momentum/{name}"))
        optimiser.state[parameter]["momentum_buffer"] = momentum
    network.load_state_dict(state)
    print(f"resuming after epoch {metadata['done']}")
    return metadata["done"]
