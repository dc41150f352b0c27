"""From a study's logits to its results: calibrate on validation, then score every set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from frozencal.analysis.predictions import Block
from frozencal.analysis.results import (
    VALIDATION_SCORES,
    Evaluation,
    Outcomes,
    Results,
    label_of,
    make_candidate,
    mark_selected,
)
from frozencal.analysis.studies import AnalysisSettings, Study
from frozencal.arrays import Array
from frozencal.calibrators import CALIBRATORS, Calibrator, CrossFit, fit_calibrators
from frozencal.features import Examples
from frozencal.findings import Finding
from frozencal.heads import Run
from frozencal.metrics import METRICS, Answers, automatic_criterion, score
from frozencal.registry import calibrators_for

# The runs of a study that share a calibrator, and their validation rows.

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
        rows = rows_of_trained_classes(self.study, self.examples.labels, self.examples.folds)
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


def rows_of_trained_classes(study: Study, labels: Array, folds: Array) -> Array:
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


# From a study's logits to its results: calibrate on validation, then score every set.


def score_study(
    study: Study,
    blocks: Sequence[Block[Array]],
    settings: AnalysisSettings,
    warnings: Sequence[Finding] = (),
) -> Results:
    """`warnings` were raised on the way to the logits, and are passed on."""
    scorer = _Scorer(study, blocks, settings)
    for group in calibration_groups(study, blocks):
        scorer.add(group)
    return scorer.results(
        [*warnings, *_missing_classes(blocks), *_classes_in_one_fold(study, blocks)]
    )


def outcomes_of(answers: Answers, *, with_loss: bool = False) -> Outcomes:
    confidence = answers.confidence.astype(np.float32)
    loss = answers.nll if with_loss else None
    return Outcomes(answers.labels, answers.groups, answers.predicted, confidence, loss)


class _Scorer:
    """Collects the evaluations of one study."""

    def __init__(
        self, study: Study, blocks: Sequence[Block[Array]], settings: AnalysisSettings
    ) -> None:
        self.study, self.blocks, self.settings = study, blocks, settings
        self.calibrators: dict[str, tuple[str, int]] = {}  # by candidate: its kind and size
        self.evaluations: list[Evaluation] = []
        self.warned: dict[Finding, list[str]] = {}  # the titles of the methods that each concerns

    def add(self, group: CalibrationGroup) -> None:
        for kind, fit in group.calibrate(list(self._calibrators_for(group))).items():
            label = label_of(group.members[0].run, kind)
            self.calibrators[label] = kind, fit.calibrator.size if fit.calibrator else 0
            if fit.warning:
                title = self.study.title_of(group.members[0].run.method, kind)
                self.warned.setdefault(fit.warning, []).append(title)
            for member, held_out in zip(group.members, group.by_member(fit.held_out), strict=True):
                self.evaluations += self._evaluate(label, member, fit.calibrator, held_out)

    def results(self, warnings: list[Finding]) -> Results:
        validation = [each for each in self.evaluations if each.eval_set == "val"]
        candidates = [
            make_candidate(*calibrator, [each for each in validation if each.candidate == label])
            for label, calibrator in self.calibrators.items()
        ]
        for finding, titles in self.warned.items():
            warnings.append(finding.with_fields(methods=list(dict.fromkeys(titles))))
        select_on = self._criterion()
        by_label = {each.candidate: each for each in mark_selected(candidates, select_on)}
        classes = [list(block.examples.classes) for block in self.blocks]
        return Results(by_label, self.evaluations, classes, select_on, warnings)

    def _calibrators_for(self, group: CalibrationGroup) -> Iterator[str]:
        first, classes = group.members[0], len(group.examples.classes)
        listed = [self.study.method(kind) for kind in self.settings.calibrators]
        for_drift = [each for each in listed if CALIBRATORS[each.name].needs_new_classes]
        if first.drift:
            yield from (each.name for each in for_drift)
        fitted = [each for each in listed if each not in for_drift]
        method = self.study.method(first.run.method)
        for each in calibrators_for(method, fitted, self.settings.ts_on_all):
            most = CALIBRATORS[each.name].most_classes
            if most is None or classes <= most:
                yield each.name
            else:
                finding = Finding("calibrator_left_out", calibrator=each.title, most_classes=most)
                self.warned.setdefault(finding, []).append(method.title)

    def _evaluate(
        self, label: str, member: PredictedRun, calibrator: Calibrator | None, held_out: Array
    ) -> Iterator[Evaluation]:
        for index, logits in member.logits.items():
            block = self.blocks[index]
            examples, is_validation = block.examples, index == member.val_block
            if is_validation:
                logits = held_out
            elif calibrator and calibrator.needs_new_classes and index in member.drift:
                logits = calibrator.with_drift(member.drift[index]).apply(logits)
            elif calibrator:
                matched = calibrator.for_classes(member.val_examples.classes, examples.classes)
                if matched is None:
                    continue
                logits = matched.apply(logits)
            answers = Answers(logits, examples.labels, examples.groups, self.settings.bins)
            if is_validation:
                scores = {name: METRICS[name](answers) for name in VALIDATION_SCORES}
            else:
                scores = score(answers) | {"temperature": getattr(calibrator, "temperature", None)}
            outcomes = outcomes_of(answers, with_loss=is_validation)
            del answers, logits  # frees the probabilities before the next set's are made
            yield Evaluation(
                label, member.run, block.eval_set, block.subset, index, scores, outcomes
            )

    def _criterion(self) -> str:
        if self.settings.select_on != "auto":
            return self.settings.select_on
        ids = [block.examples.ids for block in self.blocks if block.eval_set == "val"]
        examples = len(set().union(*ids)) if self.study.folds else max(map(len, ids), default=0)
        return automatic_criterion(examples)


def _missing_classes(blocks: Sequence[Block[Array]]) -> Iterator[Finding]:
    for eval_set in ("val", "test"):
        sets = [block.examples for block in blocks if block.eval_set == eval_set]
        present = {each.classes[label] for each in sets for label in np.unique(each.labels)}
        if absent := sorted({name for each in sets for name in each.classes} - present):
            yield Finding("set_lacks_classes", eval_set=eval_set, classes=absent)


def _classes_in_one_fold(study: Study, blocks: Sequence[Block[Array]]) -> Iterator[Finding]:
    if not (held_out := [block.examples for block in blocks if block.eval_set == "val"]):
        return
    labels = np.concatenate([each.labels for each in held_out])
    is_telling = rows_of_trained_classes(
        study, labels, np.concatenate([each.folds for each in held_out])
    )
    if lone := [held_out[0].classes[label] for label in np.unique(labels[~is_telling])]:
        yield Finding("classes_in_one_fold", classes=lone)
