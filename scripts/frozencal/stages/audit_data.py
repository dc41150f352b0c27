"""Audit a study's data through its best model."""

from collections.abc import Sequence
from pathlib import Path

from frozencal.features import read_features
from frozencal.model.audit import audit_data, write_audit
from frozencal.model.model import load_model
from frozencal.registry import load_plugins
from frozencal.stages.inputs import NO_MODEL, StoredSet, features_for


def run(
    output: str,
    *,
    model: str,
    train: Sequence[StoredSet],
    val: Sequence[StoredSet],
    test: str,
    bins: int,
    plugins: Sequence[str] = (),
) -> None:
    load_plugins(plugins)
    if Path(model, NO_MODEL).exists():
        write_audit(output, None)
        return
    built = load_model(model)
    training, validation = (features_for(built.head.run, each) for each in (train, val))
    assert validation
    write_audit(output, audit_data(built, training, validation, read_features(test), bins))
