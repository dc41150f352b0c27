"""Jobs that give each study's features and logits fixed names, for a user's own rules."""

from frozencal.plan.experiment import PlannedExperiment
from frozencal.plan.jobs import Job, Jobs, as_path


def plan_links(experiment: PlannedExperiment) -> list[Job]:
    """An experiment that is rebuilt from an archive has neither."""
    jobs, name = experiment.jobs, experiment.config.name
    logits = {as_path(s.study.id): s.predictions for s in experiment.studies if s.predictions}
    if not logits:
        return []
    features = {
        f"{study}/{as_path(name.replace('/', '_'))}": job
        for study, predictions in logits.items()
        for name, job in _features_behind(predictions, jobs).items()
    }
    return [
        jobs.add("link_features", name, {"files": features}),
        jobs.add("link_logits", name, {"files": logits}),
    ]


def _features_behind(predictions: Job, jobs: Jobs) -> dict[str, Job]:
    """The sets that a study is scored on, and those that its probes train and validate on."""
    sets = [each for each in predictions.arguments["sets"] if each["eval_set"] != "val"]
    named = {each["eval_set"]: jobs.by_output[each["features"]] for each in sets}
    for heads in map(jobs.by_output.__getitem__, predictions.inputs_in("heads")):
        if heads.rule == "fit_probes":
            train, val = (jobs.by_output[heads.arguments[each]] for each in ("train", "val"))
            named |= {"pool": train} if train is val else {"train": train, "val": val}
    return named
