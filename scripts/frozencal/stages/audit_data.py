"""Audit a study's data through its best model."""

from collections.abc import Sequence

from frozencal.features import read_features
from frozencal.model.audit import audit_data, write_audit
from frozencal.registry import load_plugins
from frozencal.stages.built_models import read_built_model
from frozencal.stages.inputs import StoredSet, features_for


def run(
    output: str,
    *,
    finalist: str,
    train: Sequence[StoredSet],
    val: Sequence[StoredSet],
    test: str,
    bins: int,
    plugins: Sequence[str] = (),
) -> None:
    load_plugins(plugins)
    if (model := read_built_model(finalist)) is None:
        write_audit(output, None)
        return
    training, validation = (features_for(model.classifier.head.run, each) for each in (train, val))
    assert validation
    held_out = (model.held_out_rows, model.held_out_logits)
    audit = audit_data(model.classifier, training, validation, read_features(test), *held_out, bins)
    write_audit(output, audit)
