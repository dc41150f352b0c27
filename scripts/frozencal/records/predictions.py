"""Logits of every run of a study on every set: the one way out of training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from frozencal.records.arrays import Array, Streamed
from frozencal.records.features import Examples
from frozencal.records.heads import Run

Values = TypeVar("Values", Array, Streamed)


@dataclass(frozen=True)
class Block(Generic[Values]):
    """Some runs on the same examples. `val` has several blocks if runs hold out different rows."""

    eval_set: str  # val, test, or a shifted set
    subset: str  # the classes competing: all, base or new
    examples: Examples  # its `classes` are the logits' columns
    runs: Sequence[Run]
    logits: Values  # [runs, rows, classes] float32
    # On new classes, by the position of a trained prompt's run: how tuning moved each class.
    drift: Mapping[int, Array] = field(default_factory=dict)
