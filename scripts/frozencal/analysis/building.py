"""Build a study's best candidate into a classifier. Nothing here sees test data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from frozencal.analysis.candidates import label_of
from frozencal.analysis.validation import CalibrationGroup, calibration_groups
from frozencal.decisions.classifier import Classifier, fit_classifier
from frozencal.records.arrays import Array
from frozencal.records.decisions import Policy
from frozencal.records.features import FeatureSet
from frozencal.records.heads import Head, Heads
from frozencal.records.predictions import Block
from frozencal.records.results import Candidate
from frozencal.records.studies import Study


@dataclass(frozen=True)
class BuiltModel:
    classifier: Classifier
    held_out_rows: Array  # of the validation features
    held_out_logits: Array  # of those rows, each by a head and a calibrator that never saw it


def runs_to_export(
    study: Study, candidate: Candidate, blocks: Sequence[Block[Array]]
) -> CalibrationGroup:
    """Under folds all of a candidate's runs, and otherwise that of its first seed."""
    return next(
        group
        for group in calibration_groups(study, blocks)
        if label_of(group.members[0].run, candidate.calibrator) == candidate.candidate
    )


def build_model(
    group: CalibrationGroup,
    calibrator: str,
    trained: Heads,
    train: FeatureSet | None,
    val: FeatureSet,
    policy: Policy,
) -> BuiltModel:
    """Average the group's heads, calibrate on its held-out logits, and set the rules."""
    runs = [member.run for member in group.members]
    head = average_heads([head for head in trained.heads if head.run in runs])
    fit = group.calibrate([calibrator] if calibrator else [])[calibrator]
    rows = pd.Index(val.examples.ids).get_indexer(group.examples.ids)
    classifier = fit_classifier(head, fit.calibrator, train, val, rows, fit.held_out, policy)
    return BuiltModel(classifier, rows, fit.held_out)


def average_heads(heads: Sequence[Head]) -> Head:
    """Heads are affine, so the mean of their weights gives the mean of their logits."""
    if len(heads) == 1:
        return heads[0]
    return replace(
        heads[0],
        run=replace(heads[0].run, fold=None),
        weight=np.mean([head.weight for head in heads], axis=0),
        bias=np.mean([head.bias for head in heads], axis=0),
    )
