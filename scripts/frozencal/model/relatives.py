"""Related rows among the labelled ones that a user hands to the estimator or to a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from frozencal.arrays import Array
from frozencal.data.appearance import appearance
from frozencal.data.relatives import path_clues
from frozencal.errors import InputError
from frozencal.features import FeatureSet
from frozencal.files import PathLike
from frozencal.findings import Finding, warn
from frozencal.inputs import on_host
from frozencal.model.familiarity import REFERENCE_ROWS, copies, final_features
from frozencal.model.memory import group_ids, recognised
from frozencal.neighbours import unit_length
from frozencal.relatives import LEAST_UNRELATED, WIDE_ENOUGH, find_families, joined

if TYPE_CHECKING:
    from frozencal.model.model import Model

_STRAY_COPIES = 0.01  # the share of new rows that may repeat a training row by accident
_GO_ON = "To count them all the same, pass find_relatives=False (--no-find-relatives)."


def independent_rows(
    model: "Model",
    rows: FeatureSet,
    pictures: Sequence[PathLike | Image.Image] | None,
    group_names: Any = None,
) -> FeatureSet:
    """The rows that are new to the model, with relatives in one group."""
    labels = rows.examples.labels
    if pictures is None:
        families = find_families(final_features(rows), labels)
    else:
        looks = [appearance(Image.fromarray(model.images().pixels(each))) for each in pictures]
        paths = ["" if isinstance(each, Image.Image) else str(each) for each in pictures]
        clues = path_clues(paths, [[rows.examples.classes[label]] for label in labels])
        families = find_families(np.stack(looks), labels, clues, are_looks=True)
    groups, findings = joined(rows.examples.groups, families)
    is_known = recognised(model, model.learnt_from, rows.values, pictures)
    if group_names is not None and model.learnt_from is not None:
        names = np.asarray(on_host(group_names), object).ravel()
        ids = group_ids(names, (rows.examples.classes[label] for label in labels))
        is_known |= np.isin(ids, model.learnt_from)
    is_new = ~_already_seen(model, rows, groups, is_known)
    if not is_new.all():
        findings.append(Finding("seen_rows_not_counted", seen=(~is_new).sum(), rows=len(labels)))
    for finding in findings:
        warn(finding, stacklevel=4)
    kept = np.flatnonzero(is_new)
    examples = replace(rows.examples, groups=groups).take(kept)
    return replace(rows, values=rows.values[kept], examples=examples)


def _already_seen(model: "Model", rows: FeatureSet, groups: Array, is_known: Array) -> Array:
    """Which rows the model remembers, or finds relatives of in the flag's reference."""
    reference, count = model.reference, len(groups)
    is_copy = is_related = is_known
    if reference is not None and reference.shape[1] >= WIDE_ENOUGH:
        is_copy = is_known | copies(rows.values, reference)
        # A large reference is a sample, so the copies that only it finds stand for more.
        if len(reference) >= REFERENCE_ROWS and (is_copy & ~is_known).mean() > _STRAY_COPIES:
            raise InputError(
                f"The model was fitted on at least {is_copy.sum():,} of these {count:,} images. It "
                f"remembers only some of its own, so others may be too. Use new images. {_GO_ON}"
            )
        both = np.concatenate([unit_length(final_features(rows)), reference])
        families = find_families(both, _likely_labels(model, both, rows))
        is_related = is_copy | np.isin(families[:count], families[count:])
    is_seen = np.isin(groups, groups[is_related])
    if is_seen.all() or (~is_seen).sum() < LEAST_UNRELATED * (~is_copy).sum():
        raise InputError(
            f"The model was fitted on {is_seen.sum():,} of these {count:,} images, or on their "
            f"relatives, so they cannot show how it does on new ones. Use other images. {_GO_ON}"
        )
    return is_seen


def _likely_labels(model: "Model", directions: Array, rows: FeatureSet) -> Array:
    """The reference keeps no labels, so the head gives them. `rows` lend what else it takes."""
    values = np.tile(rows.values.mean(axis=0), (len(directions), 1))
    length = np.median(np.linalg.norm(final_features(rows), axis=1))
    values[:, : directions.shape[1]] = length * directions
    labels: Array = model.head_logits(values).argmax(axis=1)
    return labels
