"""The runs of a study that share a calibrator, and their validation rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from frozencal.analysis.candidates import label_of
from frozencal.calibrators.cross_fitting import CrossFit, fit_calibrators
from frozencal.records.arrays import Array
from frozencal.records.features import Examples
from frozencal.records.heads import Run
from frozencal.records.predictions import Block
from frozencal.records.studies import Study

# A converged head brings a temperature that allows for few errors. Minimising plain NLL again on
# the same rows would undo that, and after one or two narrow errors make it wildly overconfident.
_LEAST_TEMPERATURE_OF_CONVERGED = 0.8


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
    study: Study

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
        is_converged = self.study.method(self.members[0].run.method).role == "converged"
        least = _LEAST_TEMPERATURE_OF_CONVERGED if is_converged else 0
        rows = telling_rows(self.study, self.examples.labels, self.examples.folds)
        labels, groups = self.examples.labels[rows], self.examples.groups[rows]
        if rows.all():
            return fit_calibrators(kinds, logits, labels, groups, least)
        fits = fit_calibrators(kinds, logits[rows], labels, groups, least)
        for kind, fit in fits.items():
            held_out = fit.calibrator.apply(logits) if fit.calibrator else logits.copy()
            held_out[rows] = fit.held_out
            fits[kind] = replace(fit, held_out=held_out)
        return fits

    def by_member(self, rows: Array) -> list[Array]:
        """Cut an array over `examples` into each member's part."""
        ends = np.cumsum([len(each.val_examples.labels) for each in self.members])
        return np.split(rows, ends[:-1])


def telling_rows(study: Study, labels: Array, folds: Array) -> Array:
    """A mask of the held-out rows that can judge a head.

    A class that lies in one fold was unknown to the head that held it out. Its rows reward only
    bluntness, so they take no part in calibrating or choosing, unless there are no others.
    """
    if not study.folds or len(np.unique(folds)) < 2:
        return np.ones(len(labels), bool)
    folds_of_class = np.bincount(np.unique(np.stack([labels, folds]), axis=1)[0])
    is_known: Array = folds_of_class[labels] > 1
    return is_known if is_known.any() else ~is_known


def calibration_groups(study: Study, blocks: Sequence[Block[Array]]) -> list[CalibrationGroup]:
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
        groups += [members] if study.folds else [[member] for member in members]
    return [CalibrationGroup(members, study) for members in groups]
