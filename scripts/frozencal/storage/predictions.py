"""Logits of every run of a study on every set: the one way out of training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from frozencal.storage.arrays import Array, Streamed, read_arrays, write_arrays
from frozencal.storage.features import Examples
from frozencal.storage.files import PathLike, Record

Values = TypeVar("Values", Array, Streamed)


@dataclass(frozen=True)
class Block(Generic[Values]):
    """Some runs on the same examples. `val` has several blocks if runs hold out different rows."""

    eval_set: str  # val, test, or a shifted set
    subset: str  # the classes competing: all, base or new
    examples: Examples  # its `classes` are the logits' columns
    runs: Sequence[Record]
    logits: Values  # [runs, rows, classes] float32


def write_predictions(
    path: PathLike,
    blocks: Sequence[Block[Array]] | Sequence[Block[Streamed]],
    warnings: Sequence[str] = (),
) -> None:
    arrays: dict[str, Array | Streamed] = {}
    entries = []
    for index in range(len(blocks)):
        block = blocks[index]
        arrays |= {f"{index}/logits": block.logits, **block.examples.to_arrays(f"{index}/")}
        entries.append({"eval_set": block.eval_set, "subset": block.subset, "runs": [*block.runs]})
    write_arrays(path, "predictions", arrays, {"blocks": entries, "warnings": list(warnings)})


def read_predictions(path: PathLike) -> tuple[list[Block[Array]], list[str]]:
    """Return the blocks, and the warnings raised on the way to them."""
    arrays, metadata = read_arrays(path, "predictions")
    blocks = [
        Block(
            examples=Examples.from_arrays(arrays, f"{index}/"),
            logits=arrays[f"{index}/logits"],
            **entry,
        )
        for index, entry in enumerate(metadata["blocks"])
    ]
    return blocks, metadata["warnings"]
