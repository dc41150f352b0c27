"""A run's model against the one that it replaces, by the test decisions that each keeps.

That encodes no image, so the backbones may differ and the old images may be gone.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from frozencal.arrays import Array
from frozencal.data.manifest import read_manifest
from frozencal.errors import InputError
from frozencal.model.checking import Decided
from frozencal.model.comparing import in_common, judge
from frozencal.model.memory import after_learning, content_ids, group_ids
from frozencal.model.model import Model, load_model
from frozencal.model.recommendation import read_finalist
from frozencal.model.rules import Decisions

_ADVICE = "On other images: frozencal compare OLD_MODEL NEW_MODEL LABELLED_IMAGES"


def with_memory(model: Model, manifest: str | None, finalist: str) -> Model:
    """Add the images outside test to what it learnt from, and its decisions on the test set."""
    if manifest is None or (found := read_finalist(finalist)) is None:
        return model
    dataset, test = read_manifest(manifest), found.images["test"]
    rows = dataset.rows.set_index("id")
    learnt = rows[rows["split"] != "test"]
    groups = group_ids(learnt["group"], (dataset.classes[label] for label in learnt["label"]))
    model = after_learning(model, np.union1d(content_ids(learnt["hash"]), groups[groups != 0]))
    rows = rows[rows["split"] == "test"]
    ids = pd.Series(content_ids(rows["hash"]), rows.index)
    if model.pooling:  # a case is the same if all its images are
        ids = ids.groupby(rows["group"].where(rows["group"] != "", rows.index)).sum()
    return replace(model, tested=_packed(replace(test, ids=ids[test.ids].to_numpy())))


def _packed(rows: Decided) -> Array:
    columns = rows.ids, rows.labels, rows.groups, rows.decisions.predicted, rows.decisions.abstain
    return np.column_stack(columns).astype(np.int64)


def _unpacked(model: Model) -> Decided | None:
    """None also if the threshold was set by hand, since that came after the test."""
    if model.tested is None or not model.promise.images:
        return None
    ids, labels, groups, predicted, abstain = model.tested.T
    not_kept = np.zeros(len(ids))
    return Decided(ids, labels, groups, Decisions(predicted, not_kept, abstain > 0, not_kept > 0))


def describe_replacement(folder: Path, new: Model) -> str:
    """For the end of a run. It is empty unless `folder` holds another model, or another test."""
    try:
        old = load_model(folder)
    except InputError:
        return ""
    is_same = old.classes == new.classes and np.array_equal(old.head.weight, new.head.weight)
    is_same_test = np.array_equal(np.asarray(old.tested), np.asarray(new.tested))
    if is_same and is_same_test and old.rules == new.rules:
        return ""
    heading = f"\n{folder.name}: the new model against the one that it replaces"
    return "\n  ".join([heading, *_on_shared_tests(old, new)]) + "\n"


def _on_shared_tests(old: Model, new: Model) -> list[str]:
    if old.promise.answer_for != new.promise.answer_for:
        return ["One answers for images and the other for groups, so they were not compared."]
    before, after = _unpacked(old), _unpacked(new)
    if before is None or after is None:
        return [
            "The old one has no record of a test as it stands, so they were not compared.",
            _ADVICE,
        ]
    changes = {
        "added": len(np.setdiff1d(after.ids, before.ids)),
        "removed": len(np.setdiff1d(before.ids, after.ids)),
    }
    figures = []
    if pair := in_common(before, after):
        before, after = pair
        truth = pd.Index(old.classes).get_indexer(np.array(new.classes, object)[after.labels])
        changes["relabelled"] = int((truth != before.labels).sum())
        before = replace(before, labels=np.where(truth < 0, len(old.classes), truth))
        figures = str(judge(old, new, before, after, [])).splitlines()
    if told := ", ".join(f"{count:,} {how}" for how, count in changes.items() if count):
        changed = f"The test set changed ({told}), so the two runs' own scores do not compare."
        return [changed, *figures, _ADVICE]
    return ["The test set is the same.", *figures]
