"""The weights file: all that a later job or an exported model needs to run a backbone offline."""

from dataclasses import asdict, dataclass

from frozencal.backbones.preprocessing import Preprocessing
from frozencal.records.arrays import Array
from frozencal.storage.arrays import read_arrays, write_arrays
from frozencal.storage.files import PathLike, Record


@dataclass(frozen=True)
class Weights:
    library: str
    model: str
    architecture: Record  # whatever the library needs to build the network
    preprocessing: Preprocessing  # as published with the weights
    state: dict[str, Array]
    head: tuple[Array, Array] | None = None  # its own classifier: [classes, width] and [classes]


def write_weights(path: PathLike, weights: Weights) -> None:
    arrays = dict(weights.state)
    if weights.head is not None:
        arrays["head/weight"], arrays["head/bias"] = weights.head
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
    return Weights(preprocessing=preprocessing, state=state, head=head, **metadata)
