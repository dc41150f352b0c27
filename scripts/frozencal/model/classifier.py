"""A head, its calibrator and its rules: everything between features and decisions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from frozencal.arrays import Array
from frozencal.calibrators import Calibrator, calibrator_from_card
from frozencal.features import FeatureSet
from frozencal.files import PathLike, from_plain, to_plain
from frozencal.heads import Head, Run
from frozencal.model.familiarity import reference_rows, unfamiliarity, unit_length
from frozencal.model.promise import Promise
from frozencal.model.rules import Decisions, HeldOut, Policy, Rules, ShareShift, decide, fit_rules

# A head, its calibrator and its rules: everything between features and decisions.

# How much held-out evidence a model keeps: at most 8 MB up to 1,000 classes.
_KEPT_LOGITS, _KEPT_ROWS = 2_000_000, (2_000, 20_000)
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Classifier:
    """It takes features [rows, width] as the head was trained on them."""

    classes: Sequence[str]
    head: Head
    calibrator: Calibrator | None
    rules: Rules
    reference: Array | None = None  # [rows, final width] training features of length 1
    held_out: HeldOut | None = None
    shift: ShareShift | None = None

    @property
    def promise(self) -> Promise:
        return self.rules.promise

    def logits(self, features: Array) -> Array:
        """Calibrated."""
        return self.calibrated(self.head_logits(features))

    def head_logits(self, features: Array) -> Array:
        """Summed in float64, so that a row's logits do not depend on the rows beside it."""
        precise = replace(self.head, weight=self.head.weight.astype(np.float64))
        pieces = np.array_split(features, 1 + len(features) // _ROWS_AT_ONCE)
        return np.concatenate([precise.logits(piece) for piece in pieces])

    def calibrated(self, logits: Array) -> Array:
        for step in (self.calibrator, self.shift):
            logits = logits if step is None else step.apply(logits)
        return logits

    def unfamiliarity(self, features: Array) -> Array | None:
        return None if self.reference is None else unfamiliarity(features, self.reference)

    def decide(self, features: Array) -> Decisions:
        return decide(self.rules, self.logits(features), self.unfamiliarity(features))


def fit_classifier(
    head: Head,
    calibrator: Calibrator | None,
    train: FeatureSet | None,
    val: FeatureSet,
    held_out_rows: Array,
    held_out_logits: Array,
    policy: Policy,
) -> Classifier:
    """Add rules to a trained head and its calibrator.

    `held_out_logits` belong to the rows `held_out_rows` of `val`, and are already calibrated by
    cross-fitting. Under folds `train` and `val` are the same pool, and they are out-of-fold.
    Without `train`, as for zero-shot, there is no unfamiliar flag.
    """
    is_pool = train is not None and list(train.examples.ids) == list(val.examples.ids)
    classes = tuple(val.examples.classes)
    labels, groups = val.examples.labels[held_out_rows], val.examples.groups[held_out_rows]
    reference = scores = None
    if train is not None and policy.unfamiliar_rate is not None:
        kept = reference_rows(train.examples.labels)
        reference = unit_length(final_features(train)[kept])
        own_groups = (groups, train.examples.groups[kept]) if is_pool else None
        scores = unfamiliarity(final_features(val)[held_out_rows], reference, own_groups)
    rules = fit_rules(
        held_out_logits,
        labels,
        groups,
        classes,
        policy,
        evidence="out_of_fold" if is_pool else "validation",
        unfamiliarity=scores,
    )
    held_out = kept_sample(HeldOut(held_out_logits, labels, groups, scores))
    return Classifier(classes, head, calibrator, rules, reference, held_out)


def kept_sample(held_out: HeldOut) -> HeldOut:
    """All rows, or a fixed draw that keeps the model small."""
    rows, classes = held_out.logits.shape
    most = np.clip(_KEPT_LOGITS // classes, *_KEPT_ROWS)
    kept = held_out.take(np.sort(np.random.default_rng(0).permutation(rows)[:most]))
    groups = np.unique(kept.groups, return_inverse=True)[1]
    logits, labels = kept.logits.astype(np.float32), kept.labels.astype(np.int64)
    return HeldOut(logits, labels, groups, kept.unfamiliarity)


def final_features(features: FeatureSet) -> Array:
    """Of the first view, if the images were augmented."""
    values = features.values[0] if features.values.ndim == 3 else features.values
    return values[:, : features.final_width]


# A classifier as the arrays and metadata of a safetensors file.

_EXTRAS, _HELD_OUT = "extras/", "held_out/"


def pack_classifier(classifier: Classifier) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and the metadata of a safetensors file."""
    head, calibrator = classifier.head, classifier.calibrator
    arrays = {"weight": head.weight, "bias": head.bias, **pack_examples(classifier)}
    arrays |= {_EXTRAS + name: array for name, array in head.extras.items()}
    metadata = {
        "classes": list(classifier.classes),
        "run": to_plain(head.run),
        "unit_length": head.unit_length,
        "calibrator": None if calibrator is None else calibrator.to_card(),
        "rules": to_plain(classifier.rules),
        "shift": classifier.shift and to_plain(classifier.shift),
    }
    return arrays, metadata


def unpack_classifier(
    arrays: Mapping[str, Array], metadata: Mapping[str, Any], path: PathLike
) -> Classifier:
    run, extras = from_plain(Run, metadata["run"], path), _under(_EXTRAS, arrays)
    return Classifier(
        tuple(metadata["classes"]),
        Head(run, arrays["weight"], arrays["bias"], metadata["unit_length"], extras),
        metadata["calibrator"] and calibrator_from_card(metadata["calibrator"]),
        from_plain(Rules, metadata["rules"], path),
        *unpack_examples(arrays),
        shift=metadata["shift"] and from_plain(ShareShift, metadata["shift"], path),
    )


def pack_examples(classifier: Classifier) -> dict[str, Array]:
    """What a classifier keeps of its labelled rows: the reference and the held-out logits."""
    held_out = vars(classifier.held_out) if classifier.held_out else {}
    arrays = {"reference": classifier.reference} | {_HELD_OUT + n: a for n, a in held_out.items()}
    return {name: array for name, array in arrays.items() if array is not None}


def unpack_examples(arrays: Mapping[str, Array]) -> tuple[Array | None, HeldOut | None]:
    held_out = _under(_HELD_OUT, arrays)
    return arrays.get("reference"), HeldOut(**held_out) if held_out else None


def _under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
