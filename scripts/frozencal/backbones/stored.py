"""The weights file: all that a later job or an exported model needs to run a backbone offline."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from frozencal.backbones.preprocessing import Preprocessing
from frozencal.records.arrays import Array
from frozencal.storage.arrays import read_arrays, write_arrays
from frozencal.storage.files import PathLike, Record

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
