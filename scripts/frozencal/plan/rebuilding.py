"""The experiment that rebuilds tables and figures from an archive alone."""

from frozencal.analysis.archive import EXPERIMENT_MEMBER, member_of
from frozencal.config.loading import load_config
from frozencal.config.schema import Config
from frozencal.migrations.archives import read_index
from frozencal.plan.experiment import PlannedExperiment
from frozencal.plan.jobs import Cost, Job, Jobs
from frozencal.plan.stored import plan_file, read_plan
from frozencal.plan.studies import PlannedStudy, plan_comparisons


def name_for_rebuild(archive: str, chosen: str | None = None) -> str:
    """The chosen name, or else the archived one. A rebuild never takes an experiment's place."""
    name = chosen or load_config({"archive": archive, "name": read_index(archive)[0].name}).name
    while plan_file(name).exists() and not read_plan(plan_file(name)).archive:
        name += ".rebuilt"
    return name


def plan_rebuild(config: Config) -> PlannedExperiment:
    assert config.archive
    jobs = Jobs()
    experiment, checksums = read_index(config.archive)

    def unpack(member: str) -> Job:
        arguments = {"member": member, "checksum": checksums[member]}
        return jobs.add("unpack_archive", member, arguments, unkeyed={"archive": config.archive})

    studies = []
    for index, study in enumerate(experiment.studies):
        members = {kind: member_of(index, kind, path) for kind, path in study.files.items()}
        files = {kind: unpack(member) for kind, member in members.items() if member in checksums}
        cost = Cost(seconds=60, memory_mb=4000)
        files["significance"] = plan_comparisons(jobs, study, files["results"], cost)
        studies.append(PlannedStudy(study, files))
    return PlannedExperiment(config, jobs, studies, recorded=unpack(EXPERIMENT_MEMBER))
