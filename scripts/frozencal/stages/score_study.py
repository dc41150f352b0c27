"""Calibrate and score a study's predictions."""

from collections.abc import Sequence

from frozencal.analysis.scoring import score_study
from frozencal.methods.registry import load_plugins
from frozencal.records.studies import AnalysisSettings, Study
from frozencal.storage.freshness import require_unchanged
from frozencal.storage.predictions import read_predictions
from frozencal.storage.results import write_results


def run(
    output: str,
    *,
    predictions: str,
    study: Study,
    settings: AnalysisSettings,
    plugins: Sequence[str] = (),
) -> None:
    load_plugins(plugins)
    require_unchanged(*plugins)
    blocks, warnings = read_predictions(predictions)
    write_results(output, score_study(study, blocks, settings, warnings))
