"""The study of a user's own predictions, which trains nothing."""

from frozencal.analysis.studies import GIVEN
from frozencal.files import Record
from frozencal.plan.features import FeaturePlanner, Setting
from frozencal.plan.studies import PlannedStudy, describe, plan_study, scored_sets


def plan_given(planner: FeaturePlanner, setting: Setting) -> PlannedStudy:
    scored = scored_sets(planner, setting)
    features = {"val": planner.features(setting, "val", {"splits": ["val"]}), **scored}
    sets: list[Record] = [{"eval_set": name, "features": job} for name, job in features.items()]
    study = describe(planner.config, setting, "probing", scored, methods=[GIVEN])
    return plan_study(planner, setting, study, planner.config.probing, [], sets, runs=1)
