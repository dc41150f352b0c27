"""Choose a study's best candidate, and build it into a model without its backbone."""

from collections.abc import Sequence
from pathlib import Path

from frozencal.analysis.predictions import read_predictions
from frozencal.analysis.results import read_results
from frozencal.analysis.studies import AnalysisSettings, Study
from frozencal.features import FeatureSet
from frozencal.files import require_unchanged, write_text
from frozencal.heads import Run
from frozencal.model.building import build_model
from frozencal.model.rules import Policy
from frozencal.registry import load_plugins
from frozencal.stages.inputs import NO_MODEL, StoredSet, features_for, read_study_heads


def run(
    output: str,
    *,
    heads: Sequence[str],
    predictions: str,
    results: str,
    train: Sequence[StoredSet],
    val: Sequence[StoredSet],
    seeds: Sequence[int],
    study: Study,
    settings: AnalysisSettings,
    policy: Policy,
    plugins: Sequence[str] = (),
) -> None:
    load_plugins(plugins)
    require_unchanged(*plugins)
    scored, (blocks, _) = read_results(results), read_predictions(predictions)
    if not scored.candidates:
        write_text(Path(output, NO_MODEL), "No run of this study is left.\n")
        return

    def features_of(run: Run) -> tuple[FeatureSet | None, FeatureSet]:
        validation = features_for(run, val)
        assert validation
        return features_for(run, train), validation

    trained = read_study_heads(heads, seeds, val[0])
    build_model(study, scored, blocks, trained, features_of, policy, settings.alpha).save(output)
