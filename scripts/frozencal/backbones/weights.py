"""A backbone's weights: fetching them from their library, and the file that runs offline."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from frozencal.arrays import Array, read_arrays, write_arrays
from frozencal.backbones.views import Preprocessing
from frozencal.errors import InputError, did_you_mean
from frozencal.files import PathLike, Record

# The weights file: all that a later job or an exported model needs to run a backbone offline.

VOCABULARY_FILES = ("tokenizer.json", "spiece.model", "tokenizer.model", "vocab.json", "vocab.txt")
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "merges.txt", "added_tokens.json", "special_tokens_map.json", "tokenizer_config.json",
    "config.json",
)  # fmt: skip


@dataclass(frozen=True)
class WeightsSpec:
    """Which weights to fetch. docs/backbones.md explains each field."""

    library: str
    model: str
    pretrained: str | None = None
    revision: str | None = None
    prefix: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Weights:
    library: str
    model: str
    architecture: Record  # whatever the library needs to build the network
    preprocessing: Preprocessing  # as published with the weights
    state: dict[str, Array]
    head: tuple[Array, Array] | None = None  # its own classifier: [classes, width] and [classes]
    tokenizer: Mapping[str, bytes] = field(default_factory=dict)  # its files, by name
    built_size: int | None = None  # the input size at which a timm network needs no resizing


def write_weights(path: PathLike, weights: Weights) -> None:
    arrays = dict(weights.state)
    if weights.head is not None:
        arrays["head/weight"], arrays["head/bias"] = weights.head
    for name, content in weights.tokenizer.items():
        arrays[f"tokenizer/{name}"] = np.frombuffer(content, np.uint8)
    metadata = {
        "library": weights.library,
        "model": weights.model,
        "architecture": weights.architecture,
        "preprocessing": asdict(weights.preprocessing),
        "built_size": weights.built_size,
    }
    write_arrays(path, "weights", arrays, metadata)


def read_weights(path: PathLike) -> Weights:
    state, metadata = read_arrays(path, "weights")
    head = (state.pop("head/weight"), state.pop("head/bias")) if "head/weight" in state else None
    preprocessing = Preprocessing(**metadata.pop("preprocessing"))
    files = [name for name in TOKENIZER_FILES if f"tokenizer/{name}" in state]
    tokenizer = {name: state.pop(f"tokenizer/{name}").tobytes() for name in files}
    return Weights(
        preprocessing=preprocessing, state=state, head=head, tokenizer=tokenizer, **metadata
    )


# What the libraries' modules share for a download, with errors that say what to do.

# One repository may hold the same weights in several formats, and for several libraries.
HUB_NAMES = ("model.safetensors", "model-*.safetensors", "pytorch_model*.bin")
OPEN_CLIP_NAMES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # every library and HTTP client has its own exceptions
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Could not download {name} ({type(error).__name__}: {cause}).\n"
            "Check the name and the connection; a gated model needs `hf auth login`. "
            "Or fetch the weights elsewhere and set the backbone's `checkpoint` to them."
        ) from error


def hub_folder(repository: str, revision: str | None, names: Iterable[str] = HUB_NAMES) -> Path:
    """Download a Hugging Face model's settings and tokenizer, and the first of `names` in it."""
    from huggingface_hub import snapshot_download

    with downloading(repository):
        for name in names:
            wanted = ["*config.json", *TOKENIZER_FILES, name]
            folder = Path(snapshot_download(repository, revision=revision, allow_patterns=wanted))
            if any(folder.glob(name)):
                break
    return folder


def tokenizer_in(folder: Path) -> dict[str, bytes]:
    """The files of the tokenizer that was saved in a folder, if there is one."""
    files = {name: folder / name for name in TOKENIZER_FILES if (folder / name).is_file()}
    has_vocabulary = any(name in files for name in VOCABULARY_FILES)
    return {name: file.read_bytes() for name, file in files.items()} if has_vocabulary else {}


def require_known(what: str, name: str, known: Iterable[str]) -> None:
    known = list(known)
    if name not in known:
        nearest = did_you_mean(name, known)
        choices = f" Choose from: {', '.join(known)}." if 0 < len(known) <= 12 else ""
        raise InputError(f'There is no {what} "{name}"{nearest}.{choices}')


# The libraries and their versions. Each takes seconds to import, so a job imports only its own.

LIBRARIES = ("timm", "open_clip", "transformers", "torchvision", "cifar")


def load_library(name: str) -> ModuleType:
    """Return a module with `fetch(spec, checkpoint) -> Weights` and `build(weights, size)`."""
    require_known("library", name, LIBRARIES)
    # Import statements, not importlib: cache keys follow them to the code that a job runs.
    if name == "timm":
        from frozencal.backbones import from_timm as timm_models

        return timm_models
    if name == "open_clip":
        from frozencal.backbones import from_open_clip as open_clip_models

        return open_clip_models
    if name == "transformers":
        from frozencal.backbones import from_transformers as transformers_models

        return transformers_models
    if name == "torchvision":
        from frozencal.backbones import from_torchvision as torchvision_models

        return torchvision_models
    from frozencal.backbones import from_cifar as cifar_models

    return cifar_models


def fetch_weights(spec: WeightsSpec, checkpoint: Path | None = None) -> Weights:
    """Download the weights, or read them from `checkpoint`."""
    weights: Weights = load_library(spec.library).fetch(spec, checkpoint)
    for name, array in weights.state.items():
        if np.isnan(array).any():
            raise InputError(
                f"{checkpoint or spec.model} has NaN in {name}, so its training diverged. "
                "Use an earlier checkpoint."
            )
    return weights


_COMMON_PACKAGES = ("torch", "pillow")
_PACKAGES = {
    "timm": ("timm",),
    "open_clip": ("open_clip_torch", "timm"),
    "transformers": ("transformers",),
    "torchvision": ("torchvision",),
}


@cache
def installed_versions(library: str) -> dict[str, str]:
    """Builds of one version for different devices count as the same."""
    versions = {}
    for name in (*_COMMON_PACKAGES, *_PACKAGES.get(library, ())):
        with suppress(metadata.PackageNotFoundError):  # jobs may have it in their conda env
            versions[name] = metadata.version(name).partition("+")[0]
    return versions


@cache
def pinned_versions(library: str, envs: Path) -> list[str]:
    """What jobs get in the conda envs of the folder `envs`."""
    names = "|".join((*_COMMON_PACKAGES, *_PACKAGES.get(library, ())))
    text = "".join(file.read_text("utf-8") for file in sorted(envs.glob("torch-*.yaml")))
    return re.findall(rf"(?:{names})[\w-]*=+[\w.]+", text)
