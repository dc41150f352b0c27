"""The runs of a study that share a calibrator, and their validation rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from frozencal.analysis.candidates import label_of
from frozencal.calibrators.cross_fitting import CrossFit, fit_calibrators
from frozencal.records.arrays import Array
from frozencal.records.features import Examples
from frozencal.records.heads import Run
from frozencal.records.predictions import Block


@dataclass(frozen=True)
class PredictedRun:
    """One trained head. Its logits may stay in a mapped file until they are read."""

    run: Run
    logits: dict[int, Array]  # by block
    drift: dict[int, Array]  # by block, for those of new classes
    val_block: int
    val_examples: Examples


@dataclass(frozen=True)
class CalibrationGroup:
    """One run, or under folds all of a configuration's, whose out-of-fold rows are pooled."""

    members: Sequence[PredictedRun]

    @cached_property
    def examples(self) -> Examples:
        parts = [each.val_examples for each in self.members]
        return Examples(
            [name for part in parts for name in part.ids],
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.groups for part in parts]),
            np.concatenate([part.folds for part in parts]),
            parts[0].classes,
        )

    def calibrate(self, kinds: Sequence[str]) -> dict[str, CrossFit]:
        logits = np.concatenate([each.logits[each.val_block] for each in self.members])
        return fit_calibrators(kinds, logits, self.examples.labels, self.examples.groups)

    def by_member(self, rows: Array) -> list[Array]:
        """Cut an array over `examples` into each member's part."""
        ends = np.cumsum([len(each.val_examples.labels) for each in self.members])
        return np.split(rows, ends[:-1])


def calibration_groups(blocks: Sequence[Block[Array]], *, folds: bool) -> list[CalibrationGroup]:
    """In the order of their configurations, and then of their seeds."""
    logits: dict[str, dict[int, dict[int, Array]]] = {}
    drifts: dict[tuple[str, int], dict[int, Array]] = defaultdict(dict)
    validated: dict[tuple[str, int], tuple[Run, int]] = {}
    for index, block in enumerate(blocks):
        if not len(block.examples.labels):
            continue
        for position, (run, values) in enumerate(zip(block.runs, block.logits, strict=True)):
            label = label_of(run)
            logits.setdefault(label, {}).setdefault(run.seed, {})[index] = values
            if position in block.drift:
                drifts[label, run.seed][index] = block.drift[position]
            if block.eval_set == "val":
                validated[label, run.seed] = run, index

    groups = []
    for label, by_seed in logits.items():
        members = []
        for seed in sorted(by_seed):
            run, index = validated[label, seed]
            examples = blocks[index].examples
            members.append(PredictedRun(run, by_seed[seed], drifts[label, seed], index, examples))
        groups += [members] if folds else [[member] for member in members]
    return [CalibrationGroup(members) for members in groups]
