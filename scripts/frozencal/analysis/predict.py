"""Apply a study's heads to its sets. No job before this one reads test features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from frozencal.errors import InputError
from frozencal.records.arrays import Array, Streamed
from frozencal.records.features import Examples, base_class_count
from frozencal.records.heads import Head
from frozencal.records.predictions import Block
from frozencal.storage.features import read_features
from frozencal.storage.files import PathLike, Record
from frozencal.storage.heads import read_heads
from frozencal.storage.predictions import write_predictions

_ROWS_AT_ONCE = 8192


def predict_study(
    heads: Sequence[PathLike], output: PathLike, *, sets: Sequence[Record], seeds: Sequence[int]
) -> None:
    """Write the logits of every head on every set.

    A set has `eval_set` and `features`, and optionally `subset` (the classes that compete), `fold`
    (only those rows) and `runs` (only the heads whose run has these values).
    """
    stored = [read_heads(path) for path in heads]
    classes = list(stored[0].classes)
    warnings = [warning for file in stored for warning in file.warnings]
    # Zero-shot draws nothing at random, so its one head stands for every seed.
    every_head = [
        replace(head, run=replace(head.run, seed=seed))
        for file in stored
        for head in file.heads
        for seed in (seeds if head.run.method == "zero_shot" else [head.run.seed])
    ]

    blocks = []
    for entry in sets:
        features, subset = read_features(entry["features"]), entry.get("subset", "all")
        warnings += features.warnings
        if unknown := sorted(set(features.examples.classes) - set(classes)):
            warnings.append(
                f"{entry['eval_set']} has classes that were not trained on, so their images are "
                f"left out: {', '.join(unknown[:10])}."
            )
        columns = _competing(classes, subset, features.examples.classes)
        rows, examples = _relabelled(features.examples, [classes[c] for c in columns], entry)
        wanted = entry.get("runs", {}).items()
        chosen = [head for head in every_head if wanted <= vars(head.run).items()]
        if any(head.weight.shape[1] > features.values.shape[1] for head in chosen):
            raise InputError(
                f"{entry['eval_set']} has fewer features than the set trained on. "
                "Extract both with the same backbone."
            )
        shape = (len(chosen), len(rows), len(columns))
        logits = Streamed(shape, np.float32, _logits(chosen, columns, features.values, rows))
        blocks.append(Block(entry["eval_set"], subset, examples, [h.run for h in chosen], logits))
    write_predictions(output, blocks, list(dict.fromkeys(warnings)))


def _competing(classes: list[str], subset: str, present: Sequence[str]) -> list[int]:
    """The heads' rows that compete on a set: those in `subset` whose class the set has."""
    base, known = base_class_count(len(classes)), set(present)
    span = {"all": range(len(classes)), "base": range(base), "new": range(base, len(classes))}
    return [index for index in span[subset] if classes[index] in known]


def _relabelled(examples: Examples, classes: list[str], entry: Record) -> tuple[Array, Examples]:
    position = {name: index for index, name in enumerate(classes)}
    labels = np.array([position.get(name, -1) for name in examples.classes])[examples.labels]
    keep = labels >= 0
    if "fold" in entry:
        keep &= examples.folds == entry["fold"]
    if len(classes) < 2 or not keep.any():
        raise InputError(
            f"The set {entry['eval_set']} ({entry.get('subset', 'all')} classes) has no images of "
            "two or more classes that were trained on. Classes are matched by folder name or "
            "label; check those, or add images."
        )
    rows = np.flatnonzero(keep)
    return rows, replace(examples.take(rows), labels=labels[rows], classes=classes)


def _logits(heads: list[Head], columns: list[int], values: Array, rows: Array) -> Iterator[Array]:
    for head in heads:
        narrowed = replace(head, weight=head.weight[columns], bias=head.bias[columns])
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            yield narrowed.logits(values[rows[start : start + _ROWS_AT_ONCE]])
