"""Choose a study's best candidate, build it into a model, and only then try it on the test sets."""

from collections.abc import Sequence

from frozencal.analysis.predictions import read_predictions
from frozencal.analysis.results import read_results
from frozencal.analysis.studies import AnalysisSettings, Study
from frozencal.features import read_features
from frozencal.files import require_unchanged
from frozencal.model.choosing import build_model, choose_candidate, runs_to_export
from frozencal.model.recommendation import make_finalist, try_on, write_finalist
from frozencal.model.rules import Policy
from frozencal.registry import load_plugins
from frozencal.stages.built_models import pack_built_model
from frozencal.stages.inputs import StoredSet, features_for, read_study_heads


def run(
    output: str,
    *,
    heads: Sequence[str],
    predictions: str,
    results: str,
    train: Sequence[StoredSet],
    val: Sequence[StoredSet],
    sets: Sequence[StoredSet],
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
        write_finalist(output, None)
        return

    winner = choose_candidate(study, scored, blocks, settings.alpha)
    group = runs_to_export(study, winner.candidate, blocks)
    trained = read_study_heads(heads, seeds, val[0])
    training, validation = (features_for(group.members[0].run, each) for each in (train, val))
    assert validation
    model = build_model(group, winner.candidate.calibrator, trained, training, validation, policy)

    set_results = {
        each.eval_set: try_on(
            model.classifier, read_features(each.features), each.eval_set, settings.bins
        )
        for each in sets
    }
    finalist = make_finalist(study, scored, winner, model, validation, set_results)
    write_finalist(output, finalist, pack_built_model(model))
