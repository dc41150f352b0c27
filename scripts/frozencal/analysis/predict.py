"""Apply a study's heads to its sets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from frozencal.calibrators.dac import text_drift
from frozencal.errors import InputError
from frozencal.findings import Finding
from frozencal.records.arrays import Array, Streamed
from frozencal.records.features import Examples, FeatureSet, base_class_count
from frozencal.records.heads import Head, Heads, Run
from frozencal.records.predictions import Block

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
