"""The logits of every run of a study on every set: the one way out of training."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from frozencal.arrays import Array, Streamed, read_arrays, write_arrays
from frozencal.calibrators import text_drift
from frozencal.errors import InputError
from frozencal.features import (
    Examples,
    FeatureSet,
    base_class_count,
    pack_examples,
    unpack_examples,
)
from frozencal.files import PathLike, from_plain, to_plain
from frozencal.findings import Finding, pack_findings, unpack_findings
from frozencal.heads import Head, Heads, Run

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


# The predictions file.


def write_predictions(
    path: PathLike,
    blocks: Sequence[Block[Array]] | Sequence[Block[Streamed]],
    warnings: Sequence[Finding] = (),
) -> None:
    arrays: dict[str, Array | Streamed] = {}
    entries = []
    for index in range(len(blocks)):
        block = blocks[index]
        arrays |= {f"{index}/logits": block.logits, **pack_examples(block.examples, f"{index}/")}
        arrays |= {f"{index}/drift/{run}": drift for run, drift in block.drift.items()}
        runs = [to_plain(run) for run in block.runs]
        entries.append(
            {
                "eval_set": block.eval_set,
                "subset": block.subset,
                "runs": runs,
                "drift": list(block.drift),
            }
        )
    write_arrays(
        path, "predictions", arrays, {"blocks": entries, "warnings": pack_findings(warnings)}
    )


def read_predictions(path: PathLike) -> tuple[list[Block[Array]], list[Finding]]:
    """Return the blocks, and the warnings raised on the way to them."""
    arrays, metadata = read_arrays(path, "predictions")
    blocks = [
        Block(
            entry["eval_set"],
            entry["subset"],
            unpack_examples(arrays, f"{index}/"),
            from_plain(list[Run], entry["runs"], path),
            arrays[f"{index}/logits"],
            {run: arrays[f"{index}/drift/{run}"] for run in entry["drift"]},
        )
        for index, entry in enumerate(metadata["blocks"])
    ]
    return blocks, unpack_findings(metadata["warnings"])


def read_logits(path: PathLike) -> list[Block[Array]]:
    """The blocks of a file under results/NAME/logits/."""
    return read_predictions(path)[0]


# Apply a study's heads to its sets.

_ROWS_AT_ONCE = 8192


@dataclass(frozen=True, kw_only=True)
class SetUse:
    """How a study uses one set of features."""

    eval_set: str = ""  # val, test, or a shifted set
    subset: str = "all"  # the classes that compete: all, base or new
    fold: int | None = None  # only these rows
    runs: Mapping[str, int] = field(default_factory=dict)  # only heads whose run has these values

    def is_for(self, run: Run) -> bool:
        return self.runs.items() <= vars(run).items()


def join_heads(parts: Sequence[Heads], seeds: Sequence[int]) -> Heads:
    """A study's heads as one. A head with no shots drew nothing, so it stands for every seed."""
    heads = [
        replace(head, run=replace(head.run, seed=seed))
        for part in parts
        for head in part.heads
        for seed in (seeds if head.run.shots == 0 else [head.run.seed])
    ]
    return Heads(heads, parts[0].classes, [warning for part in parts for warning in part.warnings])


def predict(
    trained: Heads, features: FeatureSet, use: SetUse, zero_shot: Head | None = None
) -> Block[Streamed]:
    """The logits of the heads on one set, made as they are read.

    With `zero_shot`, the block also says how far each prompt has drifted from it.
    """
    columns = _competing(trained.classes, use.subset, features.examples.classes)
    rows, examples = relabel(features.examples, [trained.classes[c] for c in columns], use)
    chosen = [head for head in trained.heads if use.is_for(head.run)]
    if any(head.weight.shape[1] > features.values.shape[1] for head in chosen):
        raise InputError(
            f"{use.eval_set} has fewer features than the set trained on. "
            "Extract both with the same backbone."
        )
    shape = (len(chosen), len(rows), len(columns))
    logits = Streamed(shape, np.float32, _logits(chosen, columns, features.values, rows))
    drifts = [text_drift(zero_shot, head) for head in chosen] if zero_shot else []
    drift = {run: each[columns] for run, each in enumerate(drifts) if each is not None}
    return Block(use.eval_set, use.subset, examples, [head.run for head in chosen], logits, drift)


def in_memory(block: Block[Streamed]) -> Block[Array]:
    logits = np.concatenate([*block.logits.pieces]).reshape(block.logits.shape)
    return Block(block.eval_set, block.subset, block.examples, block.runs, logits, block.drift)


def set_warnings(trained: Heads, features: FeatureSet, use: SetUse) -> Iterator[Finding]:
    yield from features.warnings
    if unknown := sorted(set(features.examples.classes) - set(trained.classes)):
        yield Finding("untrained_classes", eval_set=use.eval_set, classes=unknown)


def relabel(examples: Examples, classes: Sequence[str], use: SetUse) -> tuple[Array, Examples]:
    """The rows that are of one of `classes`, and those examples with labels that index them."""
    position = {name: index for index, name in enumerate(classes)}
    labels = np.array([position.get(name, -1) for name in examples.classes])[examples.labels]
    keep = labels >= 0
    if use.fold is not None:
        keep &= examples.folds == use.fold
    if len(classes) < 2 or not keep.any():
        raise InputError(
            f"The set {use.eval_set} ({use.subset} classes) has no images of two or more classes "
            "that were trained on. Classes are matched by folder name or label; check those, or "
            "add images."
        )
    rows = np.flatnonzero(keep)
    return rows, replace(examples.take(rows), labels=labels[rows], classes=list(classes))


def _competing(classes: Sequence[str], subset: str, present: Sequence[str]) -> list[int]:
    """The heads' rows that compete on a set: those in `subset` whose class the set has."""
    base, known = base_class_count(len(classes)), set(present)
    span = {"all": range(len(classes)), "base": range(base), "new": range(base, len(classes))}
    return [index for index in span[subset] if classes[index] in known]


def _logits(heads: list[Head], columns: list[int], values: Array, rows: Array) -> Iterator[Array]:
    for head in heads:
        narrowed = replace(head, weight=head.weight[columns], bias=head.bias[columns])
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            yield narrowed.logits(values[rows[start : start + _ROWS_AT_ONCE]])
