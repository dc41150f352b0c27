"""Inputs that several stages take."""

from collections.abc import Sequence
from dataclasses import dataclass

from frozencal.analysis.predictions import SetUse, join_heads
from frozencal.analysis.studies import identity_heads
from frozencal.features import FeatureSet, read_features
from frozencal.heads import Heads, Run, read_heads

NO_MODEL = "no_model.txt"  # what the folder of a study without a model holds


@dataclass(frozen=True, kw_only=True)
class StoredSet(SetUse):
    features: str  # the file
    zero_shot: str | None = None  # a heads file, for a set of new classes


def read_study_heads(files: Sequence[str], seeds: Sequence[int], val: StoredSet) -> Heads:
    """A study without `files` is one of a user's own predictions."""
    if not files:
        return identity_heads(read_features(val.features).examples.classes)
    return join_heads([read_heads(file) for file in files], seeds)


def features_for(run: Run, sets: Sequence[StoredSet]) -> FeatureSet | None:
    return next((read_features(each.features) for each in sets if each.is_for(run)), None)
