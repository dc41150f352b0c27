"""Choose a study's best candidate, build it into a model, and only then try it on the test sets."""

from collections.abc import Sequence

from frozencal.analysis.building import build_model, runs_to_export
from frozencal.analysis.choosing import choose_candidate
from frozencal.analysis.finalists import make_finalist, try_on
from frozencal.methods.registry import load_plugins
from frozencal.records.decisions import Policy
from frozencal.records.studies import AnalysisSettings, Study
from frozencal.stages.built_models import pack_built_model
from frozencal.stages.inputs import StoredSet, features_for, read_study_heads
from frozencal.storage.features import read_features
from frozencal.storage.finalists import write_finalist
from frozencal.storage.freshness import require_unchanged
from frozencal.storage.predictions import read_predictions
from frozencal.storage.results import read_results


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
