"""Calibrate and score a study's predictions."""

from collections.abc import Sequence

from frozencal.analysis.predictions import read_predictions
from frozencal.analysis.results import write_results
from frozencal.analysis.scoring import score_study
from frozencal.analysis.studies import AnalysisSettings, Study
from frozencal.files import require_unchanged
from frozencal.registry import load_plugins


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
