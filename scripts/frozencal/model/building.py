"""Build a study's best candidate into a model. Nothing here sees test data."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from frozencal.analysis.predictions import Block
from frozencal.analysis.results import Results, label_of
from frozencal.analysis.scoring import calibration_groups
from frozencal.analysis.studies import Study
from frozencal.arrays import Array
from frozencal.calibrators import Calibrator
from frozencal.features import FeatureSet
from frozencal.findings import Finding
from frozencal.heads import Head, Heads, Run
from frozencal.model.cases import Cases, fit_cases, labelled_cases
from frozencal.model.change import PARTS, ChangeByFold, fit_damage_axes, fit_look, judged_columns
from frozencal.model.choosing import choose_candidate, held_out_losses
from frozencal.model.familiarity import (
    final_features,
    reference_rows,
    rival_distance,
    unfamiliarity,
)
from frozencal.model.folder import BackboneCard, Card, FeatureLayout
from frozencal.model.memory import learnt_rows
from frozencal.model.model import Model
from frozencal.model.promise import Evidence
from frozencal.model.rehearsal import calibrated_copies, changed_copies
from frozencal.model.rule_fitting import fit_rules
from frozencal.model.rules import HeldOut, Policy
from frozencal.neighbours import unit_length
from frozencal.probing.selection import clearly_below_class_shares

UNINFORMATIVE = Finding("uninformative")


def build_model(
    study: Study,
    results: Results,
    blocks: Sequence[Block[Array]],
    trained: Heads,
    features_of: Callable[[Run], tuple[FeatureSet | None, FeatureSet]],
    policy: Policy,
    alpha: float,
    damaged: FeatureSet | None = None,
) -> Model:
    """Choose a candidate, average its heads, calibrate on its held-out logits, and set the rules.

    Under folds it takes all of the candidate's runs, and otherwise that of its first seed.
    `features_of` gives a run's training and validation features. `damaged` are copies of
    validation images, for rehearsal.
    """
    chosen, reason, warnings = choose_candidate(study, results, blocks, alpha)
    group = next(
        each
        for each in calibration_groups(study, blocks)
        if label_of(each.members[0].run, chosen.calibrator) == chosen.candidate
    )
    runs = [member.run for member in group.members]
    heads = [head for head in trained.heads if head.run in runs]
    fit = group.calibrate([chosen.calibrator] if chosen.calibrator else [])[chosen.calibrator]
    train, val = features_of(runs[0])
    rows = pd.Index(val.examples.ids).get_indexer(group.examples.ids)
    once = ~pd.Index(rows).duplicated()  # with more seeds than folds, several hold an image out
    held_out = rows[once], fit.held_out[once]
    rehearsal = _held_out_copies(damaged, val, heads) if damaged else None
    model = fit_model(
        average_heads(heads), fit.calibrator, train, val, *held_out, policy, rehearsal
    )

    nll = held_out_losses(study, results, blocks)[chosen.candidate].losses.mean()
    if not nll <= clearly_below_class_shares(np.bincount(group.examples.labels)):
        warnings.append(UNINFORMATIVE)
    model.about = replace(
        model.about,
        dataset=study.dataset,
        track=study.track,
        backbone=BackboneCard(name=study.backbone),
        method=chosen.method,
        reason=reason,
        scores={"validation": chosen.validation},
        warnings=warnings,
    )
    return model


def _held_out_copies(
    damaged: FeatureSet, val: FeatureSet, heads: Sequence[Head]
) -> tuple[FeatureSet, Array]:
    """The copies whose originals some head never saw, and that head's logits."""
    folds = damaged.examples.folds
    parts = [np.flatnonzero((folds == head.run.fold) | (head.run.fold is None)) for head in heads]
    logits = np.concatenate(
        [head.logits(damaged.values[rows]) for head, rows in zip(heads, parts, strict=True)]
    )
    rows = np.concatenate(parts)
    examples = damaged.examples.take(rows)
    # Each set numbers its groups anew. With few shots, `val` lacks some of the originals.
    group_of = dict(zip(val.examples.ids, val.examples.groups, strict=True))
    examples = replace(examples, groups=np.array([group_of.get(id_, -1) for id_ in examples.ids]))
    return replace(damaged, values=damaged.values[rows], examples=examples), logits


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


def fit_model(
    head: Head,
    calibrator: Calibrator | None,
    train: FeatureSet | None,
    val: FeatureSet,
    held_out_rows: Array,
    held_out_logits: Array,
    policy: Policy,
    rehearsal: tuple[FeatureSet, Array] | None = None,
) -> Model:
    """Add rules to a trained head and its calibrator.

    `held_out_logits` belong to the rows `held_out_rows` of `val`, and are already calibrated by
    cross-fitting. Under folds `train` and `val` are the same pool, and they are out-of-fold.
    Without `train`, as for zero-shot, there is no unfamiliar flag. `rehearsal` holds damaged
    copies of held-out images, and their logits before calibration.
    """
    is_pool = train is not None and list(train.examples.ids) == list(val.examples.ids)
    classes = list(val.examples.classes)
    reference = reference_groups = reference_labels = None
    if train is not None and policy.unfamiliar_rate is not None:
        kept = reference_rows(train.examples.labels)
        reference = unit_length(final_features(train)[kept])
        reference_groups = train.examples.groups[kept] if is_pool else None
        reference_labels = train.examples.labels[kept] if rehearsal else None

    def folds_of(images: FeatureSet) -> Array:
        return images.examples.folds if is_pool else images.examples.groups % PARTS

    folds = folds_of(val)
    if is_pool or train is None:
        change = ChangeByFold.fit(val, folds)
    else:
        change = ChangeByFold({0: fit_look(judged_columns(train.values, train.final_width))})
    if rehearsal:
        copies = rehearsal[0]
        axes = fit_damage_axes(val.values, folds, copies.values, folds_of(copies))
        change = change.with_axes(axes, val, folds)

    def as_if_new(images: FeatureSet, rows: Array, logits: Array) -> HeldOut:
        """The distances of these rows leave out their own group and fold."""
        labels, groups = images.examples.labels[rows], images.examples.groups[rows]
        final, scores, rival = final_features(images)[rows], None, None
        if reference is not None:
            own_groups = None if reference_groups is None else (groups, reference_groups)
            scores = unfamiliarity(final, reference, own_groups)
            if reference_labels is not None:
                rival = rival_distance(final, reference, reference_labels, own_groups)
        changes = change.of(images, folds_of(images))[rows]
        return HeldOut(logits, labels, groups, scores, changes, rows, rival)

    held_out = as_if_new(val, held_out_rows, held_out_logits)
    pooling, rehearsed, unnoticed = None, None, 1.0
    if policy.answer_for == "group":  # from here on, a row is a case
        held_out, pooling = fit_cases(held_out, val.examples.take(held_out_rows))
    if rehearsal:
        assert held_out.change is not None
        copies, logits = rehearsal
        every = np.arange(len(logits))
        cases = labelled_cases(copies.examples)[0] if pooling else Cases(every)
        scored = as_if_new(copies, every, logits)
        rehearsed = changed_copies(scored, cases, held_out.change)
        unnoticed = 1 - len(rehearsed) / max(1, len(logits))
    on_copies = calibrated_copies(rehearsed, calibrator, pooling)
    look, damage_axis = change.for_new_rows()
    evidence: Evidence = "out_of_fold" if is_pool else "validation"
    layout = FeatureLayout(
        width=head.weight.shape[1],
        final_width=val.final_width,
        middle_width=val.values.shape[-1] - val.final_width,
        columns=val.columns,
    )
    return Model(
        classes=classes,
        head=head,
        calibrator=calibrator,
        rules=fit_rules(
            held_out, classes, policy, evidence, rehearsed=on_copies, unnoticed=unnoticed
        ),
        about=Card(features=layout, class_names=list(val.class_names or classes)),
        reference=reference,
        reference_labels=reference_labels,
        look=look,
        damage_axis=damage_axis,
        held_out=held_out.sample(),
        rehearsed=rehearsed,
        pooling=pooling,
        learnt_from=learnt_rows(None if is_pool else train, val),
    )
