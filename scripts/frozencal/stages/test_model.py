"""Try a study's finished model on the test sets."""

from collections.abc import Sequence
from pathlib import Path

from frozencal.analysis.predictions import read_predictions
from frozencal.analysis.results import read_results
from frozencal.analysis.studies import AnalysisSettings, Study
from frozencal.features import read_features
from frozencal.model.model import load_model
from frozencal.model.recommendation import make_finalist, write_finalist
from frozencal.registry import load_plugins
from frozencal.stages.inputs import NO_MODEL, StoredSet


def run(
    output: str,
    *,
    model: str,
    predictions: str,
    results: str,
    sets: Sequence[StoredSet],
    study: Study,
    settings: AnalysisSettings,
    plugins: Sequence[str] = (),
) -> None:
    load_plugins(plugins)
    if Path(model, NO_MODEL).exists():
        write_finalist(output, None)
        return
    scored, (blocks, _) = read_results(results), read_predictions(predictions)
    features = ((each.eval_set, read_features(each.features)) for each in sets)
    finalist = make_finalist(study, scored, blocks, load_model(model), features, settings.bins)
    write_finalist(output, finalist)
