"""Apply a study's heads to its validation, test and shifted sets."""

from collections.abc import Sequence

from frozencal.analysis.predictions import predict, set_warnings, write_predictions
from frozencal.features import read_features
from frozencal.heads import read_heads
from frozencal.stages.inputs import StoredSet, read_study_heads


def run(
    output: str, *, heads: Sequence[str], sets: Sequence[StoredSet], seeds: Sequence[int]
) -> None:
    trained = read_study_heads(heads, seeds, sets[0])
    blocks, warnings = [], list(trained.warnings)
    for each in sets:
        features = read_features(each.features)
        warnings += set_warnings(trained, features, each)
        zero_shot = read_heads(each.zero_shot).heads[0] if each.zero_shot else None
        blocks.append(predict(trained, features, each, zero_shot))
    write_predictions(output, blocks, list(dict.fromkeys(warnings)))
