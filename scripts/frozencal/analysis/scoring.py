"""From a study's logits to its results file: calibrate on validation, then score every set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from frozencal.analysis.calibrators import apply_calibrator, can_calibrate, for_classes, to_json
from frozencal.analysis.candidates import describe, mark_selected, mean_score
from frozencal.analysis.fitting import MOST_DIRICHLET_CLASSES, Fit, fit_calibrators
from frozencal.analysis.metrics import VALIDATION_SCORES, Answers
from frozencal.metrics.criterion import automatic_criterion
from frozencal.records.arrays import Array
from frozencal.records.predictions import Block
from frozencal.records.results import Evaluation, Results
from frozencal.storage.files import PathLike, Record
from frozencal.storage.predictions import read_predictions
from frozencal.storage.results import write_results

_BASELINE_OBJECTIVES = ("ce", "coop")


@dataclass
class _Run:
    """One trained head. Its logits stay in the mapped file until they are scored."""

    record: Record
    val_block: int = -1
    logits: dict[int, Array] = field(default_factory=dict)  # by block


def score_study(
    predictions: PathLike, output: PathLike, *, study: Record, settings: Record
) -> None:
    blocks, warnings = read_predictions(predictions)
    scorer = _Scorer(blocks, settings, _criterion(blocks, study, settings))
    for seeds in _runs_by_configuration(blocks):
        # Under folds one calibrator serves all seeds, fitted on their out-of-fold rows together.
        for runs in [seeds] if study["folds"] else [[run] for run in seeds]:
            scorer.add(runs)
    write_results(output, scorer.results([*warnings, *_missing_classes(blocks)]))


def _criterion(blocks: Sequence[Block[Array]], study: Record, settings: Record) -> str:
    if settings["select_on"] != "auto":
        return str(settings["select_on"])
    ids = [block.examples.ids for block in blocks if block.eval_set == "val"]
    examples = len(set().union(*ids)) if study["folds"] else max(map(len, ids), default=0)
    return automatic_criterion(examples)


def _runs_by_configuration(blocks: Sequence[Block[Array]]) -> list[list[_Run]]:
    found: dict[str, dict[int, _Run]] = {}
    for index, block in enumerate(blocks):
        if not len(block.examples.labels):
            continue
        for record, logits in zip(map(vars, block.runs), block.logits, strict=True):
            seeds = found.setdefault(describe(record, "")["candidate"], {})
            run = seeds.setdefault(record["seed"], _Run(record))
            run.logits[index] = logits
            if block.eval_set == "val":
                run.val_block = index
    return [[seeds[seed] for seed in sorted(seeds)] for seeds in found.values()]


def _missing_classes(blocks: Sequence[Block[Array]]) -> Iterator[str]:
    for eval_set, name in {"val": "validation", "test": "test"}.items():
        sets = [block.examples for block in blocks if block.eval_set == eval_set]
        present = {each.classes[label] for each in sets for label in np.unique(each.labels)}
        if absent := sorted({name for each in sets for name in each.classes} - present):
            shown = ", ".join(absent[:5]) + (", ..." if len(absent) > 5 else "")
            yield f"The {name} set has no example of {shown}; balanced accuracy covers the rest."


class _Scorer:
    """Collects the evaluations of one study."""

    def __init__(self, blocks: Sequence[Block[Array]], settings: Record, select_on: str) -> None:
        self.blocks, self.settings, self.select_on = blocks, settings, select_on
        self.candidates: dict[str, Record] = {}
        self.exports: dict[str, Record] = {}
        self.evaluations: list[Evaluation] = []
        self.warned: dict[str, list[str]] = {}  # message -> the candidates it concerns

    def add(self, runs: Sequence[_Run]) -> None:
        """Score runs that share their calibrators."""
        val = [self.blocks[run.val_block].examples for run in runs]
        fits = fit_calibrators(
            self._calibrators(runs[0].record, len(val[0].classes)),
            np.concatenate([run.logits[run.val_block] for run in runs]),
            np.concatenate([examples.labels for examples in val]),
            np.concatenate([examples.groups for examples in val]),
        )
        starts = np.cumsum([len(examples.labels) for examples in val])[:-1]
        for kind, fit in fits.items():
            candidate = describe(runs[0].record, kind)
            label = candidate["candidate"]
            self.candidates[label] = candidate
            if fit.warning:
                self.warned.setdefault(fit.warning, []).append(label)
            for run, held_out in zip(runs, np.split(fit.held_out, starts), strict=True):
                self.evaluations += self._evaluate(label, run, fit, held_out)
                if label not in self.exports and _tells_classes_apart(run, fit):
                    self.exports[label] = {"run": run.record, "calibrator": to_json(fit.calibrator)}

    def _calibrators(self, run: Record, classes: int) -> list[str]:
        kinds = list(self.settings["calibrators"])
        if run["method"] not in _BASELINE_OBJECTIVES:
            return ["ts"] if self.settings["ts_on_all"] and "ts" in kinds else []
        if "dirichlet" in kinds and classes > MOST_DIRICHLET_CLASSES:
            kinds.remove("dirichlet")
            message = (
                f"Dirichlet calibration is left out above {MOST_DIRICHLET_CLASSES} classes: "
                f"it would fit {classes**2:,} weights on validation."
            )
            self.warned.setdefault(message, []).append(describe(run, "")["candidate"])
        return kinds

    def _evaluate(self, label: str, run: _Run, fit: Fit, held_out: Array) -> Iterator[Evaluation]:
        bins = self.settings["bins"]
        fitted_classes = self.blocks[run.val_block].examples.classes
        for index, logits in run.logits.items():
            block = self.blocks[index]
            examples = block.examples
            if index == run.val_block:
                answers = Answers(held_out, examples.labels)
                scores = answers.validation_scores(bins)
                outcomes = answers.outcomes(examples.groups, loss=self.select_on)
            elif can_calibrate(fit.calibrator, fitted_classes, examples.classes):
                calibrator = for_classes(fit.calibrator, fitted_classes, examples.classes)
                answers = Answers(apply_calibrator(calibrator, logits), examples.labels)
                scores = answers.scores(examples.groups, bins)
                scores["temperature"] = calibrator["temperature"] if calibrator else None
                outcomes = answers.outcomes(examples.groups)
            else:
                continue
            del answers  # frees the probabilities before the next set's are made
            yield Evaluation(
                label, run.record, block.eval_set, block.subset, index, scores, outcomes
            )

    def results(self, warnings: list[str]) -> Results:
        validation = [each for each in self.evaluations if each.eval_set == "val"]
        for label, candidate in self.candidates.items():
            seeds = [each for each in validation if each.candidate == label]
            candidate |= {f"val_{name}": mean_score(seeds, name) for name in VALIDATION_SCORES}
        mark_selected(self.candidates.values(), self.select_on)
        for message, labels in self.warned.items():
            first, *others = dict.fromkeys(labels)
            more = f" and {len(others)} more" if others else ""
            warnings.append(f"{first}{more}: {message}")
        classes = [list(block.examples.classes) for block in self.blocks]
        return Results(
            self.candidates, self.exports, self.evaluations, classes, self.select_on, warnings
        )


def _tells_classes_apart(run: _Run, fit: Fit) -> bool:
    """Whether the model as exported gives more than one answer on its validation rows."""
    answers = apply_calibrator(fit.calibrator, run.logits[run.val_block]).argmax(axis=1)
    return bool(answers.min() != answers.max())
